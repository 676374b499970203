"""Late, revised, deleted and purged rows, and the daemon's own accidents."""

import sqlite3
from datetime import datetime, timedelta
from unittest import mock

import pytest
from pytest import approx

from monitor.base.errors import SourceError
from monitor.store import bucket_sums
from tests.world import T0, hour, statements_of

P = {"table": "p", "key": "id", "time": "t", "value": "v", "model": "m", "arrived": "stamp"}
A = {"table": "a", "key": "id", "value": "v", "arrived": "stamp"}
NOW, MINUTE = hour(1000), timedelta(minutes=1)


def fill(project, db, hours=10, each=4, stamps="int", stamp=lambda i: i, **source):
    """Pair i lies in hour i // each and has an error of 1."""
    ids = range(hours * each)
    db.create(
        "p",
        f"id int, m text, t instant, v float, stamp {stamps}",
        [(i, "m", hour(i // each), 1, stamp(i)) for i in ids],
        "id",
    )
    db.create("a", f"id int, v float, stamp {stamps}", [(i, 0, stamp(i)) for i in ids], "id")
    return project.configure(db, **{"predictions": P, "actuals": A, "audit": "0s"} | source).cycle(NOW)


def add(db, key, at, stamp, error=1):
    db.insert("p", [(key, "m", at, error, stamp)])
    db.insert("a", [(key, 0, stamp)])


def totals(project):
    row = project.overall()["m"]
    return row["n"], row["sae"]


def test_a_revised_actual_restates_its_bucket_and_the_gauges(project, any_db):
    fill(project, any_db)
    any_db.execute("UPDATE a SET v = 11, stamp = 100 WHERE id = 5", "UPDATE a SET v = NULL, stamp = 101 WHERE id = 0")
    assert totals(project.cycle(NOW)) == (39, 48)
    assert project.gauges().value("mae", window="24h") == approx(48 / 39)


@pytest.mark.parametrize("stamps", ["int", "instant", "text"])
@pytest.mark.slow
def test_a_late_commit_with_an_older_stamp_is_counted(project, any_db, stamps):
    db = any_db
    stamp = {"int": int, "instant": lambda i: T0 + i * MINUTE, "text": lambda i: (T0 + i * MINUTE).isoformat()}[stamps]
    fill(project, db, hours=30, each=50, stamps=stamps, stamp=stamp)
    add(db, 5000, hour(3), stamp(2000))
    project.cycle(NOW)
    add(db, 5001, hour(7), stamp(1400), error=10)
    assert totals(project.cycle(NOW + MINUTE)) == (1502, 1511)


def test_rows_are_still_found_below_a_stamp_from_the_future(project, db):
    fill(project, db)
    add(db, 100, hour(1), 10**9)
    project.cycle(NOW)
    add(db, 101, hour(2), 50)
    assert totals(project.cycle(NOW)) == (42, 42)
    db.execute("UPDATE a SET v = 5, stamp = 51 WHERE id = 7")
    assert totals(project.cycle(NOW)) == (42, 45)


def test_local_stamps_are_followed_through_the_hour_that_repeats(project, db):
    first_pass = datetime(2023, 10, 29, 2, 0)
    fill(project, db, 30, 100, "local", lambda i: first_pass + timedelta(seconds=i), timezone="Europe/Berlin")
    add(db, 5000, hour(3), first_pass + MINUTE)
    assert totals(project.cycle(NOW)) == (3001, 3001)


def test_idle_cycles_read_no_bucket_also_after_a_bulk_load(project, db):
    fill(project, db)
    db.insert("p", [(i, "m", hour(i % 50), 1, 77) for i in range(100, 3000)])
    before = project.cycle(NOW).gauges().value("matched_ratio", window="7d")
    with statements_of(project.monitor) as statements:
        for minutes in (1, 5, 11, 12):
            project.cycle(NOW + minutes * MINUTE)
    assert statements
    assert [text for text in statements if "GROUP BY" in text or "DISTINCT" in text] == []
    assert project.gauges().value("matched_ratio", window="7d") == before == 40 / (40 + 580)


@pytest.mark.parametrize("first_run", [True, False], ids=["first_run", "later"])
def test_a_kill_among_rows_of_one_stamp_counts_each_once(project, db, first_run, monkeypatch):
    monkeypatch.setattr("monitor.sync.sweep._BUNDLE_ROWS", 0)  # so that these few buckets take several writes
    fill(project, db, hours=1, each=1)
    db.insert("p", [(i, "m", hour(i // 100), 1, 5) for i in range(1, 10_001)])
    db.insert("a", [(i, 0, 5) for i in range(1, 10_001)])
    if first_run:
        project.restart()
        for file in project.directory.glob("monitor.db*"):
            file.unlink()
    writes, apply = iter(range(99)), bucket_sums.apply

    def die_at_third_write(*arguments):
        if next(writes) == 2:
            raise KeyboardInterrupt
        apply(*arguments)

    with mock.patch.object(bucket_sums, "apply", die_at_third_write), pytest.raises(KeyboardInterrupt):
        project.cycle(NOW)
    assert 1 < totals(project)[0] < 10_001
    project.restart()
    assert totals(project.cycle(NOW)) == (10_001, 10_001)


def test_a_row_updated_while_it_is_read_is_right_after_the_next_cycle(project, db):
    fill(project, db)
    db.execute("UPDATE a SET v = 3, stamp = 100 WHERE id = 5")
    apply = bucket_sums.apply

    def update_meanwhile(*arguments):
        db.execute("UPDATE a SET v = 9, stamp = 101 WHERE id = 5")
        apply(*arguments)

    with mock.patch.object(bucket_sums, "apply", update_meanwhile):
        assert totals(project.cycle(NOW)) == (40, 41)
    assert totals(project.cycle(NOW)) == (40, 47)


def test_without_arrived_each_cycle_reads_from_the_shortest_window(project, db):
    fill(project, db, hours=40, predictions=P | {"arrived": None}, actuals=A | {"arrived": None})
    db.execute("UPDATE a SET v = 2.5 WHERE id IN (20, 100)")
    add(db, 500, hour(45), None)
    assert totals(project.cycle(NOW)) == (161, 161.5)


def test_the_audit_goes_round_and_counts_its_repairs(project, db):
    fill(project, db, audit="1ms")
    db.execute("UPDATE a SET v = 4 WHERE id = 9")
    add(db, 100, hour(-500), None)
    for _ in range(30):
        project.cycle(NOW)
    assert totals(project) == (41, 43)
    assert project.gauges().value("audit_repairs_total") == 2


def test_a_delete_is_applied_once_it_has_lasted_fifteen_minutes(project, db):
    fill(project, db, audit="10s")
    db.execute("DELETE FROM a WHERE id = 21", "DELETE FROM p WHERE id BETWEEN 28 AND 31")
    assert totals(project.cycle(NOW).cycle(NOW + 14 * MINUTE)) == (40, 40)
    project.restart()
    assert totals(project.cycle(NOW + 15 * MINUTE)) == (35, 35)
    assert project.gauges().value("pairs", window="24h") == 35


def test_a_reload_caught_half_way_is_never_published(project, db):
    fill(project, db, audit="10s")
    db.execute("DELETE FROM a WHERE id > 5")
    assert totals(project.cycle(NOW)) == (40, 40)
    db.insert("a", [(i, 3, 200) for i in range(6, 40)])
    assert totals(project.cycle(NOW + MINUTE).cycle(NOW + 20 * MINUTE)) == (40, 6 + 2 * 34)


def test_an_emptied_table_is_a_failure_that_changes_nothing(project, db):
    fill(project, db)
    db.execute("DELETE FROM a")
    with pytest.raises(SourceError, match="a is empty"):
        project.cycle(NOW)
    assert (project.gauges().value("source_up"), project.gauges().value("mae", window="24h")) == (0, 1)
    assert project.call("run", "--once").status == 1
    assert totals(project) == (40, 40)


def test_a_source_that_starts_empty_is_picked_up(project, db):
    fill(project, db, hours=0)
    db.insert("p", [(1, "m", T0, 3, 1)])
    assert project.cycle(NOW).gauges().value("matched_ratio", window="24h") == 0
    db.insert("a", [(1, 1, 1)])
    assert totals(project.cycle(NOW)) == (1, 2)


@pytest.mark.parametrize("audit", ["10s", "1ms"], ids=["quick_audit", "audit_that_lags"])
@pytest.mark.slow
def test_history_outlives_a_source_that_purges_and_leaves_stragglers(project, sqlite, audit):
    fill(project, sqlite, hours=24, each=25, audit=audit)
    for now in range(24, 120):
        sqlite.insert("p", [(25 * now + i, "m", hour(now) + 2 * i * MINUTE, 1, 25 * now + i) for i in range(25)])
        sqlite.insert("a", [(25 * now + i, 0, 25 * now + i) for i in range(25)])
        sqlite.execute(*(f"DELETE FROM {table} WHERE id < {25 * (now - 20) - 18} AND id % 25 <> 3" for table in "pa"))
        sqlite.execute(
            f"UPDATE a SET stamp = {25 * now + 24} WHERE id = {25 * (now - 22) + 3}"
        )  # a straggler is touched
        project.cycle(hour(now + 1))
    assert project.gauges().value("pairs", window="30d") == 3000
    sqlite.execute("DELETE FROM a WHERE id = 2900")
    assert totals(project.once()) == (2999, 2999)


def test_mase_outlives_the_purge_of_the_actuals_that_it_looked_back_to(project, sqlite):
    sqlite.create("p", "t instant, v float", [(hour(i), i * i + 1) for i in range(60)])
    sqlite.create("a", "t instant, v float", [(hour(i), i * i) for i in range(60)])
    table = {"key": "t", "value": "v"}
    project.configure(
        sqlite,
        predictions=table | {"table": "p", "time": "t"},
        actuals=table | {"table": "a"},
        forecast={"season": "24h"},
    )
    before = project.once().json("history", "--window", "1h")
    for last in (2, 3, 30):
        sqlite.execute(*(f"DELETE FROM {name} WHERE t <= {sqlite.literal(hour(last))}" for name in "pa"))
        assert project.once().json("history", "--window", "1h") == before
    assert before[30]["mase"] == 1 / (30**2 - 6**2)


def test_filled_in_actuals_outlive_the_purge_of_the_ones_beside_them(project, sqlite):
    sqlite.create("p", "sku text, t instant, m text, v float", [("unsold", hour(i), "m", 1) for i in range(9)])
    sqlite.create("a", "sku text, t instant, v float", [("sold", hour(i), 5) for i in range(9)])
    keys = {"key": ["sku", "t"], "arrived": None}
    project.configure(sqlite, predictions=P | keys, actuals=A | keys | {"missing": 0}).once()
    sqlite.execute(f"DELETE FROM a WHERE t < {sqlite.literal(hour(3))}")
    assert totals(project.once()) == (9, 9)


def test_buckets_past_final_after_never_shrink(project, sqlite):
    fill(project, sqlite, audit="10s", final_after="995h")
    sqlite.execute("DELETE FROM a WHERE id IN (9, 33)")
    assert totals(project.cycle(NOW, once=True)) == (39, 39)


def test_keep_counts_from_the_end_of_the_windows_and_drops_what_is_older(project, sqlite):
    fill(project, sqlite, hours=40, audit="10s", windows=["2h"], keep="10h")
    assert totals(project) == (40, 40)
    add(sqlite, 500, hour(42), 500)
    assert totals(project.cycle(NOW + 120 * MINUTE).cycle(NOW + 121 * MINUTE)) == (29, 29)


def test_a_changed_mapping_rereads_the_source_and_keeps_older_history(project, sqlite):
    fill(project, sqlite, hours=20)
    sqlite.execute("DELETE FROM p WHERE id < 20")
    project.configure(
        sqlite, predictions=P | {"value": {"sql": "v * 2"}, "weight": "v"}, actuals=A, segments=["m"]
    ).cycle(NOW)
    assert totals(project) == (80, 20 + 2 * 60)


@pytest.mark.parametrize(("keep", "expected"), [("id % 4 = 0", 20), ("id % 4 > 0", 60)])
def test_a_filter_added_to_the_mapping_is_no_purge(project, sqlite, keep, expected):
    fill(project, sqlite, hours=20)
    project.configure(
        sqlite, predictions=P | {"table": None, "query": f"SELECT * FROM p WHERE {keep}"}, actuals=A
    ).cycle(NOW)
    assert totals(project) == (expected, expected)


def test_a_model_renamed_by_the_mapping_is_not_counted_twice(project, sqlite):
    fill(project, sqlite, predictions=P | {"model": None})
    project.configure(sqlite, predictions=P, actuals=A).cycle(NOW)
    assert list(project.overall()) == ["m"]
    assert {sample.labels["model"] for sample in project.gauges().all("mae")} == {"m"}


def test_a_new_bucket_size_needs_a_rebuild_which_guards_purged_history(project, sqlite):
    fill(project, sqlite).configure(sqlite, predictions=P, actuals=A, bucket="2h")
    refused = project.call("run", "--once")
    assert (refused.status, "model-monitor rebuild s" in refused.err) == (2, True)
    assert project.call("rebuild", "s").status == 0
    assert len(project.json("history", "--window", "24h")) == 5

    sqlite.execute("DELETE FROM p WHERE id < 16")
    asked = project.call("rebuild", "s")
    assert asked.status == 2
    assert "16 pairs of 1 model(s), from 2024-03-04T00:00:00Z to 2024-03-04T04:00:00Z" in asked.err
    assert totals(project) == (40, 40)
    assert project.call("rebuild", "s", "--force").status == 0
    assert totals(project) == (24, 24)
    assert project.json("history", "--as-reported", "--window", "24h")[0]["n"] == 40


def test_a_replaced_sqlite_file_is_read_anew(project, sqlite, tmp_path):
    fill(project, sqlite)
    path, copy = sqlite.url.removeprefix("sqlite:///"), tmp_path / "copy.db"
    with sqlite3.connect(path) as old, sqlite3.connect(copy) as new:
        old.backup(new)
        new.execute("UPDATE a SET v = 3, stamp = 99 WHERE id = 1")
    copy.replace(path)
    assert totals(project.cycle(NOW)) == (40, 41)


def test_actuals_are_right_in_a_column_that_held_only_nulls_at_first(project, any_db):
    any_db.create("p", "id int, m text, t instant, v float, y float, stamp int", [(1, "m", T0, 3, None, 1)])
    project.configure(any_db, predictions=P, actuals={"value": "y"}, audit="0s").cycle(NOW)
    any_db.execute("UPDATE p SET y = 5, stamp = 2")
    assert totals(project.cycle(NOW)) == (1, 2)
