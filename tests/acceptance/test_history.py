"""Retention, corrections and returning rows: what counts once the source has lost it. Errors are 1 unless stated."""

from datetime import timedelta
from unittest import mock

import pandas as pd
import pytest
from pytest import approx

from monitor.metrics import point
from monitor.metrics.definition import Metric, Term
from tests.world import hour

P = {"table": "p", "key": "id", "time": "t", "value": "v", "model": "m", "arrived": "stamp"}
A = {"table": "a", "key": "id", "value": "v", "arrived": "stamp"}
DAY = 24 * 5  # ids
pytestmark = pytest.mark.slow


class Shop:
    """Two tables with `each` predictions an hour, where prediction i lies in hour i // each and is tenant i % 5's."""

    def __init__(self, project, db, is_daemon):
        self.project, self.db, self.is_daemon = project, db, is_daemon
        self.stamp, self.each, self.now = 0, 5, None
        db.create("p", "id int, m text, tenant int, t instant, v float, stamp int", primary="id")
        db.create("a", "id int, v float, stamp int", primary="id")

    def start(self, days, each=5, answered=lambda i: True, **source):
        self.each, self.now, ids = each, hour(round(24 * days)), range(round(24 * days) * each)
        self.predict(ids)
        self.answer(filter(answered, ids))
        return self.configure(**source).look()

    def configure(self, **source):
        self.project.configure(self.db, **{"predictions": P, "actuals": A, "audit": "60s"} | source)
        return self

    def predict(self, ids, error=1, at=None, model="m", stamp=None):
        self.stamp += 1
        times = [hour(i // self.each if at is None else at(i)) for i in ids]
        self.db.insert("p", [(i, model, i % 5, t, error, stamp or self.stamp) for i, t in zip(ids, times, strict=True)])

    def answer(self, ids, value=0, stamp=None):
        self.stamp += 1
        self.db.insert("a", [(i, value, stamp or self.stamp) for i in ids])

    def add(self, ids, error=1, stamp=None, **options):
        self.predict(ids, error, stamp=stamp, **options)
        self.answer(ids, stamp=stamp)
        return self

    def delete(self, where, tables="pa"):
        self.db.execute(*(f"DELETE FROM {table} WHERE {where}" for table in tables))
        return self

    def look(self):
        """`run --once`, or cycles of the daemon until any loss has lasted."""
        for _ in range(2 if self.is_daemon else 1):
            self.now += timedelta(minutes=16)
            self.project.cycle(self.now, once=not self.is_daemon)
        return self

    def figures(self, model="m"):
        row = self.project.overall()[model]
        return row["n"], approx(row["mae"])


@pytest.fixture(params=["sqlite daemon", "sqlite", "postgres", "mariadb", "duckdb", "trino"])
def shop(request, project, new_db):
    return Shop(project, new_db(request.param.split()[0]), "daemon" in request.param)


@pytest.fixture(params=["daemon", "once"])
def small_shop(request, project, sqlite):
    return Shop(project, sqlite, request.param == "daemon")


def test_actuals_that_began_late_outlive_their_purge(shop):
    shop.start(90, answered=lambda i: i >= 60 * DAY)
    assert shop.delete(f"id < {80 * DAY}", "a").look().figures() == (3600, 1)


def test_sparse_actuals_outlive_their_purge(shop):
    shop.start(30, answered=lambda i: i % 50 == 7)
    assert shop.delete(f"id < {15 * DAY}", "a").look().figures() == (72, 1)


def test_a_delete_from_every_bucket_after_a_purge_freezes_none(shop):
    rule = {"name": "high", "metric": "mae", "window": "24h", "above": 10}
    shop.start(3, each=100, answered=lambda i: i < 4800, alerts=[rule])
    shop.delete("id < 2400").look().delete("id % 100 = 3").look()
    shop.answer(range(4800, 7200), value=50)
    assert shop.look().project.gauges().value("mae", window="24h") == approx(49)
    assert shop.figures()[0] == 2400 + 48 * 99
    assert "high" in [row["alert"] for row in shop.project.json("alerts") if row["state"] == "firing"]


def test_a_purge_counts_while_it_is_part_done_and_when_it_has_finished(shop):
    shop.start(60)
    assert shop.delete(f"id < {40 * DAY} AND id % 5 < 2").look().figures() == (7200, 1)
    assert shop.delete(f"id < {40 * DAY}").look().figures() == (7200, 1)


def test_a_backfill_that_is_deleted_again_leaves_no_trace(shop):
    assert shop.start(10).add(range(-2 * DAY, 0), 1000).look().figures() == (1440, 167.5)
    assert shop.delete("id < 0").look().figures() == (1200, 1)


def test_a_load_test_that_is_deleted_stays_out_when_retention_passes(shop):
    shop.start(14).delete(f"id < {7 * DAY}").look()
    shop.add(range(10_000, 12_000), 400, at=lambda i: 13 * 24 + i % 3).look()
    assert shop.delete("id >= 10000").look().figures() == (14 * DAY, 1)
    assert "drift" not in [row["alert"] for row in shop.project.json("alerts") if row["state"] == "firing"]
    assert shop.delete(f"id < {13 * DAY}").look().delete(f"id < {13.5 * DAY}").look().figures() == (14 * DAY, 1)


def test_revisions_count_in_a_bucket_that_loses_rows_to_retention_meanwhile(shop):
    shop.start(1 / 4, each=100).delete("id < 140").db.execute(
        "UPDATE a SET v = 50, stamp = 9 WHERE id BETWEEN 140 AND 169"
    )
    rows = shop.look().project.json("history", "--window", "1h")
    assert [(row["n"], row["mae"]) for row in rows[:3]] == [(100, 1), (100, approx(15.4)), (100, 1)]


@pytest.mark.parametrize("stamp", [1, None], ids=["old_stamps", "new_stamps"])
def test_restored_rows_count_once_and_stay_when_they_are_purged_again(shop, stamp):
    shop.start(70).delete(f"id < {60 * DAY}").look()
    assert shop.add(range(60 * DAY), stamp=stamp).look().figures() == (8400, 1)
    assert shop.delete(f"id < {60 * DAY}").look().figures() == (8400, 1)


def test_new_rows_hide_no_loss_and_are_not_taken_for_returning_ones(shop):
    shop.start(3, each=10).delete("id < 24")
    shop.add(range(1000, 1004), 49, at=lambda i: 2).add([1004], 49, at=lambda i: 0).look()
    assert shop.figures() == (725, (720 + 5 * 49) / 725)
    assert shop.add([1005], 49, at=lambda i: 1).look().figures() == (726, (720 + 6 * 49) / 726)


@pytest.mark.parametrize("tables", ["pa", "a"])
def test_new_pairs_hide_no_purge_where_keys_are_text(small_shop, tables):
    text_key = {"key": {"name": "k", "sql": "'k' || id"}}
    shop = small_shop.start(3, each=10, predictions=P | text_key, actuals=A | text_key).delete("id < 27", tables)
    assert shop.add([1000, 1001], 49, at=lambda i: 2).look().figures() == (722, (720 + 2 * 49) / 722)


def test_a_longer_keep_reads_the_older_rows(shop):
    assert shop.start(40, keep="10d", windows=["24h"]).figures() == (10 * DAY, 1)
    assert shop.configure(keep="200d", windows=["24h"]).look().figures() == (40 * DAY, 1)


def test_a_longer_keep_reads_the_older_rows_of_files(project):
    rows = pd.DataFrame({"id": range(100), "t": [hour(24 * day) for day in range(100)], "v": 1, "y": 0})
    rows.to_csv(project.directory / "rows.csv", index=False)
    mapping = {"predictions": {"file": "rows.csv", "key": "id", "time": "t", "value": "v"}, "actuals": {"value": "y"}}
    for keep, pairs in (("10d", 10), ("200d", 100)):
        assert project.configure(**mapping, bucket="1d", windows=["1d"], keep=keep).once().overall()["s"]["n"] == pairs


def test_keep_waits_for_actuals_that_come_later_than_it_lasts(small_shop):
    small_shop.start(40, answered=lambda i: i < 10 * DAY, keep="5d", windows=["24h"])
    assert small_shop.figures() == (5 * DAY, 1)


def test_a_renamed_source_is_told_where_its_history_is_and_takes_it_along(shop):
    keys = {"predictions": P | {"model": None}, "alerts": [{"name": "high", "metric": "mae", "above": 0.5}]}
    project = shop.start(2, **keys).delete(f"id < {DAY}").look().configure(name="eta", **keys).project
    for command in (["check"], ["run", "--once"], ["check"]):
        result = project.call(*command)
        assert "model-monitor rename s eta" in " ".join((result.out + result.err).split())
    assert project.call("rename", "x", "eta").status == 2
    assert project.call("rename", "s", "eta").status == 0
    assert "rename" not in project.call("run", "--once").err
    assert list(project.overall()) == ["eta"]
    assert shop.figures("eta") == (2 * DAY, 1)
    assert [row["model"] for row in project.json("alerts", "--all") if row["alert"] == "high"] == ["eta"]


def test_a_new_sum_is_read_for_live_rows_and_absent_where_they_are_gone(shop):
    shop.start(4).delete(f"id < {3 * DAY - 2}").look()
    term = Term("cubed", lambda pair: pair.e * pair.e * pair.e)
    cubic = Metric("mse", "", lambda s: s.mean("cubed"), (term, point.SQUARED))
    with mock.patch.object(point, "METRICS", [cubic if metric.key == "mse" else metric for metric in point.METRICS]):
        rows = shop.configure(audit="0s").look().project.json("history", "--window", "1h")
        assert [row["mse"] for row in rows] == [None] * 72 + [1] * 24
        assert shop.project.overall()["m"]["mse"] is None
        assert shop.figures() == (4 * DAY, 1)


def test_a_tenant_may_be_kept_for_a_shorter_time_than_the_rest(small_shop):
    shop = small_shop.start(20, segments=["tenant"])
    for day in (0, 1, 2):
        shop.delete(f"id < {(3 + day) * DAY} OR (id % 5 < 2 AND id < {(12 + day) * DAY})").look()
    assert shop.delete(f"id = {8 * DAY + 4}").look().figures() == (2399, 1)  # between the two, a correction
    by_tenant = shop.project.json("report", "--window", "all", "--by", "tenant")
    assert [row["n"] for row in by_tenant] == [480, 480, 480, 480, 479]


def test_a_purge_that_starts_at_its_new_end_is_judged_again(small_shop):
    shop = small_shop.start(10)
    assert shop.delete(f"id >= {3 * DAY} AND id < {6 * DAY}").look().figures() == (7 * DAY, 1)
    assert shop.delete(f"id < {6 * DAY}").look().figures() == (10 * DAY, 1)


def test_a_purge_and_a_correction_in_one_read_are_told_apart(small_shop):
    shop = small_shop.start(6, each=20).delete("id < 960 OR id % 20 = 3")
    assert shop.look().figures() == (960 + 96 * 19, 1)


def test_a_delete_from_every_bucket_is_no_purge_while_the_audit_has_seen_only_a_part(project, sqlite):
    shop = Shop(project, sqlite, is_daemon=True).start(10, audit="1ms", predictions=P | {"arrived": None})
    assert shop.delete("id % 5 = 2", "p").look().look().figures() == (960, 1)


def test_predictions_that_are_stamped_anew_are_not_taken_for_a_loss(small_shop):
    shop = small_shop.start(3, final_after="0s")
    shop.db.execute("UPDATE p SET v = 2, stamp = 99 WHERE id >= 352")
    assert shop.look().figures() == (360, 368 / 360)


def test_a_reload_with_new_keys_is_not_counted_twice(small_shop):
    shop = small_shop.start(4).delete("id >= 0").add(range(1000, 1000 + 4 * DAY + 5), 3, at=lambda i: (i - 1000) // 5)
    assert shop.look().figures() == (4 * DAY + 5, 3)


def test_a_backfill_of_purged_days_that_is_deleted_again_brings_their_sums_back(small_shop):
    shop = small_shop.start(10).delete(f"id < {5 * DAY}").look()
    assert shop.add(range(2 * DAY), 1000).look().figures()[0] == 1200
    assert shop.delete(f"id < {5 * DAY}").look().figures() == (1200, 1)


def test_a_model_in_use_that_is_deleted_whole_goes_and_a_retired_one_that_is_purged_stays(small_shop):
    shop = small_shop
    shop.add(range(5000, 5048), model="retired", at=lambda i: i - 5000)
    shop.add(range(6000, 6240), model="wrong", at=lambda i: i - 6000)
    shop.start(10).delete(f"id < {3 * DAY} OR id BETWEEN 5000 AND 5999").look().delete("id >= 6000").look()
    assert {model: row["n"] for model, row in shop.project.overall().items()} == {"m": 1200, "retired": 48}


def test_final_after_counts_what_vanished_from_old_buckets_also_afterwards(small_shop):
    shop = small_shop.start(10).delete(f"id BETWEEN {2 * DAY} AND {3 * DAY - 1} OR id = {9 * DAY}").look()
    assert shop.figures() == (1200 - DAY - 1, 1)
    assert shop.configure(final_after="5d").look().figures() == (1199, 1)
    shop.now += timedelta(days=30)  # the young bucket has aged, but it lost its row while it was young
    assert shop.configure(final_after="4d").look().figures() == (1199, 1)
    assert shop.configure().look().figures() == (1200 - DAY - 1, 1)


def test_check_names_the_spans_that_rest_on_departed_rows_and_rebuild_overrules_one(project, sqlite):
    shop = Shop(project, sqlite, is_daemon=False)
    shop.add(range(5000, 5240), model="other", at=lambda i: i - 5000)
    shop.start(10).delete(f"id < {4 * DAY} OR id BETWEEN 5000 AND 5095 OR id = {8 * DAY}").look()
    (found,) = [finding for finding in project.json("check") if finding["check"] == "departed rows"]
    assert [tuple(row.values()) for row in found["rows"]] == [
        ("2024-03-04T00:00:00Z", "2024-03-08T00:00:00Z", 4 * DAY + 96, "retention: they count"),
        ("2024-03-12T00:00:00Z", "2024-03-12T01:00:00Z", 1, "a correction: they do not count"),
    ]
    project.restart()
    done = project.call("rebuild", "s", "--from", "2024-03-04T23:30", "--to", "2024-03-06T00:30", "--model", "m*")
    assert "from 2024-03-05T00:00:00Z to 2024-03-06T00:00:00Z there were 120 pairs, and are 0" in done.err
    assert (shop.look().figures(), shop.figures("other")) == ((1199 - DAY, 1), (240, 1))
    for arguments, words in [
        (["--from", "2024-03-05"], "both --from and --to"),
        (["--from", "2024-03-05", "--to", "2024-03-04"], "no whole bucket"),
        (["--from", "monday", "--to", "2024-03-04"], "is not a time"),
        (["--from", "2024-03-04", "--to", "2024-03-09", "--model", "othr"], 'Did you mean "other"'),
    ]:
        refused = project.call("rebuild", "s", *arguments)
        assert (refused.status, words in refused.err) == (2, True)


def forecasts(project, db, arrived="stamp", **forecast):
    """Model m is off by 1 and the benchmark by 4. The actual of hour i is i², and forecasts begin in hour 10."""
    rows = [(model, hour(i), i * i + off, 1) for i in range(10, 60) for model, off in (("m", 1), ("naive", 4))]
    db.create("p", "m text, t instant, v float, stamp int", rows)
    db.create("a", "t instant, v float, stamp int", [(hour(i), i * i, 1) for i in range(60)])
    keys = {"key": "t", "arrived": arrived}
    project.configure(db, predictions=P | keys, actuals=A | keys, forecast=forecast)
    return project.once().json("history", "--window", "1h", "--model", "m")


@pytest.mark.parametrize("season", [{}, {"season": "2h"}], ids=["rmae", "owa"])
def test_scores_against_a_benchmark_outlive_the_purge_of_its_rows(project, sqlite, season):
    before = forecasts(project, sqlite, benchmark="naive", **season)
    sqlite.execute(f"DELETE FROM p WHERE m = 'naive' AND t < {sqlite.literal(hour(40))}")
    assert project.once().json("history", "--window", "1h", "--model", "m") == before
    assert before[0]["rmae"] == 0.25


def test_mase_keeps_its_scale_while_the_actuals_behind_it_are_purged_bit_by_bit(project, sqlite):
    before = forecasts(project, sqlite, season="1h", scale_until=hour(10).isoformat())
    for last in (4, 10):
        sqlite.execute(f"DELETE FROM a WHERE t < {sqlite.literal(hour(last))}")
        after = project.once().json("history", "--window", "1h", "--model", "m")
        assert [row["mase"] for row in after] == approx([row["mase"] for row in before])
    assert before[0]["mase"] == approx(1 / 9)


@pytest.mark.parametrize("arrived", ["stamp", None])
def test_mase_keeps_its_scale_when_new_rows_come_with_the_purge_of_its_actuals(project, any_db, arrived):
    forecasts(project, any_db, arrived, season="1h", scale_until=hour(10).isoformat())
    for last in (4, 7):
        any_db.execute(f"DELETE FROM a WHERE t < {any_db.literal(hour(last))}")
        any_db.insert("a", [(hour(60 + last), 0, last)])
        assert project.once().overall()["m"]["mase"] == approx(1 / 9)  # the changes were 1, 3, … 17


def test_no_pair_is_scaled_by_what_a_purge_has_left_of_the_actuals_before_scale_until(project, sqlite):
    forecasts(project, sqlite, season="1h", scale_until=hour(10).isoformat(), benchmark="naive")
    sqlite.execute(f"DELETE FROM a WHERE t < {sqlite.literal(hour(4))}")
    sqlite.insert("p", [("m", hour(60), 90, 2), ("naive", hour(60), 4, 2)])
    sqlite.insert("a", [(hour(60), 0, 2)])
    assert "`scale_until` are gone" in " ".join(project.call("run", "--once").err.split())
    row = project.overall()["m"]
    assert (row["n"], row["mase"], row["excluded"]["no_scale"]) == (51, approx(1 / 9), 1)
    assert row["rmae"] == approx(140 / 204)
    sqlite.insert("a", [(hour(i), i * i, 3) for i in range(4)])
    assert project.once().overall()["m"]["mase"] == approx(140 / 51 / 9)


def test_a_day_keeps_its_total_when_a_purge_takes_some_of_its_lines(project, sqlite):
    sqlite.create("p", "t instant, m text, v float, stamp int", [(hour(24 * day), "m", 25, 1) for day in range(10)])
    sqlite.create("a", "t instant, v float, stamp int", [(hour(i), 1, 1) for i in range(240)])
    project.configure(sqlite, predictions=P | {"key": "t"}, actuals=A | {"key": "t", "aggregate": "sum"}, bucket="1d")
    project.once()
    for last in (12, 60, 65):
        sqlite.execute(f"DELETE FROM a WHERE t < {sqlite.literal(hour(last))}")
        row = project.once().overall()["m"]
        assert (row["n"], row["mae"]) == (10, approx(1))
