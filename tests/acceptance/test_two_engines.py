"""Predictions in one engine and actuals in another: every promise holds, and only what changed is copied."""

import shutil
import stat
import tempfile
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from monitor.base.errors import SourceError
from monitor.source.changes import audit_turns
from monitor.source.db.dialects.base import Dialect
from monitor.source.files import local_tables, table_copy
from tests.acceptance import test_any_history, test_any_sequence, test_history, test_pairing, test_staying_right
from tests.acceptance.test_staying_right import MINUTE, NOW, A, P, add, fill, totals
from tests.engines import ParquetFiles, TwoEngineProject, TwoEngines
from tests.servers import PASSWORD
from tests.world import T0, Db, hour

pytestmark = pytest.mark.slow

# All tests of those files that apply to two tables run here too, except those about one engine's own ways.
_ONE_ENGINE = (
    *("text_that_is_no_number", "nan_infinity", "values_that_differ", "several_columns", "any_precision"),
    *("epoch_milliseconds", "clocks_change", "untouched", "cannot_write", "far_future", "trino", "serial_keys"),
    *(
        "idle_cycles",
        "counts_its_repairs",
        "without_arrived",
        "replaced_sqlite",
        "only_nulls",
        "filter_added",
        "stragglers",
    ),
)
for _module in (test_pairing, test_staying_right):
    for _name, _test in vars(_module).items():
        if _name.startswith("test_") and not any(words in _name for words in _ONE_ENGINE):
            globals()[_name] = _test


@pytest.fixture
def engines(new_db, tmp_path):
    return lambda kinds: TwoEngines(
        *(ParquetFiles(tmp_path) if k == "parquet" else new_db(k) for k in kinds.split("+"))
    )


@pytest.fixture(params=["parquet+postgres", "mariadb+postgres"])
def db(request, engines):
    return engines(request.param)


@pytest.fixture
def any_db(db):
    return db


@pytest.fixture
def sqlite(engines):
    return engines("sqlite+sqlite")


@pytest.fixture
def project(tmp_path):
    project = TwoEngineProject(tmp_path / "project")
    yield project
    project.close()


@pytest.fixture
def copied(monkeypatch):
    """The rows that leave a SQLite source, as CSV."""
    rows, export = [], Dialect.export

    def note(*given):
        for batch in export(*given):
            rows.extend(batch.text.decode().splitlines())
            yield batch

    monkeypatch.setattr(Dialect, "export", note)
    return rows


def test_only_the_mapped_columns_of_what_changed_are_copied(project, sqlite, copied):
    fill(project, sqlite)
    sqlite.execute("ALTER TABLE a ADD COLUMN customer TEXT DEFAULT 'Jane'")
    project.restart()
    project.cycle(NOW)
    assert (len(copied), "Jane" in str(copied)) == (160, False)
    sqlite.insert("p", [(100, "m", hour(1), 1, 100)])
    assert project.cycle(NOW).cycle(NOW).overall()["m"]["matched"] == pytest.approx(40 / 41)
    assert len(copied) == 161


def test_a_revised_prediction_leaves_its_old_bucket_and_model(project, sqlite):
    fill(project, sqlite)
    sqlite.execute(f"UPDATE p SET t = {sqlite.literal(hour(2))}, m = 'other', stamp = 100 WHERE id = 21")
    project.cycle(NOW).cycle(NOW + 15 * MINUTE)
    assert {model: row["n"] for model, row in project.overall().items()} == {"m": 39, "other": 1}


def test_a_revised_sale_line_counts_once_and_equal_lines_all_count(project, db):
    db.create("p", "sku text, t instant, v float", [("x", T0, 10)])
    db.create("a", "id int, sku text, t instant, v float, stamp int", [(i, "x", T0 + MINUTE, 2, i) for i in range(3)])
    keys = {"key": ["sku", "t"], "arrived": None, "model": None}
    actuals = A | {"key": ["sku", "t"], "aggregate": "sum"}
    assert (
        project.configure(db, predictions=P | keys, actuals=actuals, audit="0s").cycle(NOW).overall()["s"]["bias"] == 4
    )
    db.execute("UPDATE a SET v = 5, stamp = 9 WHERE id = 0")
    db.insert("a", [(2, "x", T0 + MINUTE, 2, 2)])
    assert project.cycle(NOW).overall()["s"]["bias"] == 10 - (5 + 2 + 2 + 2)


def test_new_predictions_without_a_key_count_once_as_unmatched(project, sqlite):
    sqlite.create("p", "id int, m text, t instant, v float, stamp int", [(1, "m", T0, 1, 1), (None, "m", T0, 1, 2)])
    sqlite.create("a", "id int, v float, stamp int", [(1, 0, 1)])
    project.configure(sqlite, predictions=P, actuals=A, audit="0s").cycle(NOW)
    sqlite.execute("UPDATE p SET stamp = 3 WHERE id IS NULL")
    sqlite.insert("p", [(None, "m", T0 + MINUTE, 1, 4)])
    assert project.cycle(NOW).overall()["m"]["matched"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("stamps", ["int", "instant"])
def test_the_audit_goes_round_the_copy_range_by_range(project, db, monkeypatch, stamps):
    monkeypatch.setattr(table_copy, "_RANGE_ROWS", 7)
    fill(project, db, stamps=stamps, stamp=int if stamps == "int" else lambda i: T0 + i * MINUTE / 7, audit="10s")
    db.execute("UPDATE a SET v = 4 WHERE id IN (0, 6, 7, 39)")
    add(db, 100, hour(-500), None)
    assert totals(project.cycle(NOW)) == (41, 41 + 4 * 2)


def test_a_large_copy_is_audited_in_a_few_turns_and_other_cycles_copy_nothing(project, sqlite, copied, monkeypatch):
    monkeypatch.setattr(table_copy, "_RANGE_ROWS", 5)
    monkeypatch.setattr(audit_turns, "SMALL_ROWS", 10)
    fill(project, sqlite, audit="auto")
    sqlite.execute("UPDATE a SET v = 4 WHERE id IN (0, 20, 39)")
    busy = 0
    for _ in range(120):
        copied.clear()
        project.cycle(NOW)
        busy += bool(copied)
    assert (busy, totals(project)) == (4, (40, 40 + 3 * 2))


def test_a_purge_that_the_audit_meets_in_the_middle_is_no_correction(project, sqlite, monkeypatch):
    monkeypatch.setattr(table_copy, "_RANGE_ROWS", 8)
    fill(project, sqlite, hours=20, audit="1ms")
    copy = project.monitor.source.files.copies[1]
    while copy._next_range < 4:
        project.cycle(NOW)
    sqlite.execute("DELETE FROM a WHERE id < 48")
    copy._audit_seconds = 0
    assert totals(project.cycle(NOW).cycle(NOW + 20 * MINUTE)) == (80, 80)


def test_a_table_without_arrived_is_compared_whole(project, db):
    fill(project, db, actuals=A | {"arrived": None})
    db.execute("UPDATE a SET v = 4 WHERE id = 0")
    assert totals(project.cycle(NOW)) == (40, 42)


@pytest.mark.parametrize(
    "kinds", ["sqlite+postgres", "postgres+mariadb", "postgres+sqlite", "sqlite+duckdb", "sqlite+trino"]
)
def test_values_of_any_type_arrive_as_they_are(project, engines, kinds):
    db, names = engines(kinds), ["", " a", 'b"', "c,\r\nd", "é\\", "\\N", "NULL"]
    rows = [(name, 2**62 + at, date(2024, 3, 4)) for at, name in enumerate(names)]
    db.create("p", "name text, id int, t date, v float", [(*row, 1) for row in rows])
    db.create("a", "name text, id int, t date, v DECIMAL(9,2), stamp int", [(*row, Decimal("0.25"), 1) for row in rows])
    key = {"key": ["name", "id", "t"]}
    project.configure(db, predictions=P | key | {"model": "name", "arrived": None}, actuals=A | key).cycle(NOW).cycle(
        NOW
    )
    assert {model: row["sae"] for model, row in project.overall().items()} == dict.fromkeys(names, 0.75)


def test_a_sqlite_column_that_comes_to_hold_other_types_loses_no_row(project, sqlite):
    sqlite.create("p", "id int, m text, t instant, v float, stamp int", [(i, "m", T0, 10, i) for i in range(4)])
    sqlite.create("a", "id int, v NUMERIC, stamp int", [(0, 9, 0)])
    project.configure(sqlite, predictions=P, actuals=A).cycle(NOW)
    for key, value, expected in ((1, 9.5, (2, 1.5)), (2, "n/a", (2, 1.5)), (3, 8, (3, 3.5))):
        sqlite.insert("a", [(key, value, key)])
        assert totals(project.cycle(NOW)) == expected


def test_one_engine_down_changes_nothing_and_loses_nothing(project, engines, postgres):
    db = engines("sqlite+postgres")
    fill(project, db)
    add(db, 100, hour(1), 100)
    with postgres.stopped(), pytest.raises(SourceError, match="cannot connect") as failure:
        project.cycle(NOW)
    assert PASSWORD not in str(failure.value)
    assert (project.gauges().value("source_up"), totals(project)) == (0, (40, 40))
    assert totals(project.cycle(NOW)) == (41, 41)


def test_keys_whose_types_cannot_meet_are_named_from_both_sides(project, engines):
    db = engines("parquet+sqlite")
    db.create("p", "id date, m text, t instant, v float, stamp int", [(date(2024, 3, 4), "m", T0, 1, 1)])
    db.create("a", "ticket text, v float, stamp int", [("A-1", 0, 1)])
    result = project.configure(db, predictions=P, actuals=A | {"key": "ticket"}).call("run", "--once")
    assert result.status == 2
    assert all(part in result.err for part in ("ticket", "A-1", "id", "2024-03-04")), result.err


def test_check_names_what_makes_copying_costly(project, sqlite):
    fill(project, sqlite, predictions=P | {"arrived": None})
    said = " ".join(project.call("check").out.split())
    assert "p has no `arrived`, so each cycle copies all of it" in said
    assert ("a needs an index on stamp" in said, "a needs an index on id" in said) == (True, False)


def test_new_rows_hide_no_purge(project, db):
    test_history.test_new_rows_hide_no_loss_and_are_not_taken_for_returning_ones(test_history.Shop(project, db, True))


def in_two_sqlite_files(directory):
    return TwoEngines(*(Db("sqlite", f"sqlite:///{directory}/{name}.db") for name in "pa"))


@pytest.mark.parametrize(
    ("module", "arguments"), [(test_any_sequence, (True, 4)), (test_any_history, (3,))], ids=["writes", "losses"]
)
def test_any_sequence_of_changes_and_kills_gives_the_figures_of_a_recomputation(monkeypatch, module, arguments):
    monkeypatch.setattr(module, "Project", TwoEngineProject)
    monkeypatch.setattr(table_copy, "_RANGE_ROWS", 60)
    module.explore(in_two_sqlite_files, *arguments)


def test_a_daemon_that_is_killed_catches_up_with_what_happened_meanwhile(project, db):
    fill(project, db, interval="200ms").restart()
    daemon = project.start()
    add(db, 100, hour(9), 100, error=2)
    daemon.wait_for("pairs", 41, window="24h")
    daemon.kill()
    db.execute("DELETE FROM a WHERE id < 8", "UPDATE a SET v = 4, stamp = 101 WHERE id = 20")
    project.start().wait_for("mae", (41 + 1 + 2) / 41, window="24h")


def test_a_copy_that_outgrows_memory_is_private_and_can_be_deleted_at_any_time(project, engines, monkeypatch, tmp_path):
    db = engines("sqlite+postgres")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(local_tables, "_MEGABYTES_A_THREAD", 0)
    monkeypatch.setattr(local_tables, "_LEAST_MEGABYTES", 120)
    db.create("p", "id text, m text, t instant, v float, stamp int", [("1", "m", T0, 1, 1)])
    db.create("a", "id text, v float, stamp int", [("1", 0, 1)])
    db.execute("INSERT INTO a SELECT repeat(md5(i::text), 30), 0, -i FROM generate_series(1, 150000) AS i")
    project.configure(db, predictions=P, actuals=A, audit="0s").cycle(NOW)
    (cache,) = tmp_path.glob("model-monitor-*")
    assert (stat.S_IMODE(cache.stat().st_mode), any(map(Path.is_file, cache.rglob("*")))) == (0o700, True)
    shutil.rmtree(cache)
    add(db, "2", hour(1), 2)
    assert totals(project.cycle(NOW)) == (2, 2)
    project.restart()
    assert list(cache.iterdir()) == []


def test_a_copy_that_breaks_off_changes_nothing(project, engines):
    db = engines("sqlite+postgres")
    fill(project, db)
    db.dbs["a"].execute("ALTER TABLE a RENAME TO b", "CREATE VIEW a AS SELECT id, 0 / (v - 1) AS v, stamp FROM b")
    project.configure(db, predictions=P, actuals=A | {"arrived": None}).cycle(NOW)
    db.dbs["a"].execute("UPDATE b SET v = 1 WHERE id = 30")
    with pytest.raises(SourceError, match="division by zero"):
        project.cycle(NOW, once=True)
    assert totals(project) == (40, 40)
    db.dbs["a"].execute("UPDATE b SET v = 0")
    assert totals(project.cycle(NOW, once=True)) == (40, 40)
