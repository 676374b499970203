"""`check` says what a configuration gives, and changes nothing."""

import csv
import io
import json
from datetime import timedelta

import pytest

from tests.world import hour

PREDICTIONS = {"table": "p", "key": "id", "time": "at_time", "value": "guess", "model": "model", "arrived": "written"}
ACTUALS = {"table": "a", "key": "ref", "value": "truth", "arrived": "written"}


def fill(db, key=lambda i: f"k{i}"):
    """Ten predictions, of which the first eight get their actual three hours later."""
    rows = [(f"k{i}", "eta", hour(i), 10 + i, hour(i)) for i in range(10)]
    db.create("p", "id text, model text, at_time instant, guess float, written instant", rows)
    db.create("a", "ref text, truth float, written instant", [(key(i), i, hour(i + 3)) for i in range(8)])


def configure(project, db, **keys):
    return project.configure(db, **{"predictions": PREDICTIONS, "actuals": ACTUALS, **keys})


def findings(project, *arguments):
    return {finding["check"]: finding for finding in project.json("check", *arguments)}


def test_pairs_match_rate_delay_and_repeats_on_every_database(project, any_db):
    fill(any_db)
    any_db.insert("a", [("k7", 70, hour(50))])
    any_db.insert("p", [("k1", "eta", hour(1), 99, hour(1)), ("k99", "eta", None, 1, hour(1))])
    found = findings(configure(project, any_db))
    newest = {"model": "eta", "key": "k7", "time": "2024-03-04T07:00:00Z", "prediction": 17, "actual": 70}
    assert found["pairs"]["rows"][0] == newest
    values = {name: found[name]["value"] for name in ("pairs", "matched", "delay", "conflicts", "time")}
    assert values == {"pairs": 7, "matched": 0.8, "delay": 3 * 3600, "conflicts": 1, "time": 1}
    assert found["repeated actuals"]["rows"] == [{"key": "k7", "rows": 2}]
    assert found["repeated predictions"]["rows"] == [{"key": "k1", "rows": 2}]
    assert [path.name for path in project.directory.iterdir()] == ["monitor.yaml"]


def test_keys_of_two_types_are_named_as_a_join_that_no_index_serves(project, sqlite):
    sqlite.create(
        "p", "id int, model text, at_time instant, guess float, written instant", [(7, "m", hour(0), 1, hour(0))]
    )
    sqlite.create("a", "ref TEXT, truth float, written instant", [("7", 1, hour(1))])
    configure(project, sqlite)
    assert "keys differ in type, so no index serves the join" in findings(project)["indexes"]["summary"]


@pytest.mark.parametrize("is_series", [False, True])
def test_suggested_indexes_run_and_leave_none_missing(project, db, is_series):
    db.create(
        "p", "id TEXT, model text, at_time instant, guess float, written instant", [("k", "m", hour(0), 1, hour(0))]
    )
    db.create("a", "ref TEXT, at_time instant, truth float, written instant", [("k", hour(0), 1, hour(1))])
    keys = {"predictions": PREDICTIONS | {"key": ["id", "at_time"]}, "actuals": ACTUALS | {"key": ["ref", "at_time"]}}
    configure(project, db, **(keys if is_series else {}))
    statements = [line.strip() for line in project.call("check").out.splitlines() if "CREATE INDEX" in line]
    assert len(statements) == (4 if is_series else 5)
    db.execute(*statements)
    assert (findings(project)["indexes"]["status"], findings(project)["indexes"]["rows"]) == ("ok", [])


def test_where_nothing_matches_it_shows_keys_of_both_sides(project, sqlite):
    fill(sqlite, key=lambda i: f"K-{i}\x1b")
    result = configure(project, sqlite).call("check")
    assert (result.status, '"k0"' in result.out, '"K-0\\x1b"' in result.out) == (0, True, True)
    assert findings(project)["matched"]["status"] == "warning"


def test_without_arrived_the_delay_is_how_far_the_actuals_lag(project, sqlite):
    fill(sqlite)
    configure(project, sqlite, actuals=ACTUALS | {"arrived": None})
    assert findings(project)["delay"]["value"] == timedelta(hours=2).total_seconds()


def test_time_under_the_actuals(project, sqlite):
    fill(sqlite)
    sqlite.insert("p", [("k1", "eta", hour(1), 99, hour(2))])
    configure(project, sqlite, predictions=PREDICTIONS | {"time": None}, actuals=ACTUALS | {"time": "written"})
    found = findings(project)
    assert [found[name]["value"] for name in ("pairs", "matched", "repeated predictions")] == [8, None, 1]
    assert found["delay"]["status"] == "warning"


def test_rule_that_matches_no_model_is_named(project, sqlite):
    fill(sqlite)
    configure(project, sqlite, alerts=[{"name": "high", "metric": "mae", "above": 1, "models": ["etta"]}])
    rows = csv.DictReader(io.StringIO(project.call("check", "--format", "csv").out))
    (summary,) = [row["summary"] for row in rows if row["check"] == "rules"]
    assert 'rule "high"' in summary
    assert 'Did you mean "eta"' in summary


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"actuals": ACTUALS | {"value": "truht"}}, 'Did you mean "truth"'),
        ({"top": {"notify": ["nonsense://hunter2@nowhere"]}}, "notify[0]"),
        ({"bucket": "2h"}, "rebuild"),
        ({"bukket": "2h"}, "unknown key"),
    ],
)
def test_configuration_faults_exit_2(project, sqlite, keys, cause):
    fill(sqlite)
    configure(project, sqlite).once()
    result = configure(project, sqlite, **keys).call("check")
    assert (result.status, cause in result.err, "hunter2" in result.out + result.err) == (2, True, False)


def test_source_that_is_down_exits_1_and_hides_no_other(project, sqlite):
    fill(sqlite)
    tables = {"predictions": PREDICTIONS, "actuals": ACTUALS}
    sources = [{"name": "gone", "url": "sqlite:///absent.db", **tables}, {"name": "here", "url": sqlite.url, **tables}]
    project.config.write_text(json.dumps({"sources": sources}))
    result = project.call("check")
    assert (result.status, "source gone: " in result.err, "80.0%" in result.out) == (1, True, True)
    assert findings(project, "--source", "here")["matched"]["source"] == "here"


DAILY = {"table": "p", "key": ["sku", "day"], "time": "day", "value": "guess"}


def daily(project, db, rows, **actuals):
    """Four items with a forecast of 12 on each of five days."""
    db.create("p", "sku int, day date, guess float", [(s, hour(24 * d).date(), 12) for s in range(4) for d in range(5)])
    dated = [(sku, hour(24 * day).date(), truth, n) for n, (sku, day, truth) in enumerate(rows)]
    db.create("a", "sku int, day date, truth float, n int", dated)
    actuals = {"table": "a", "value": "truth", "arrived": "n", **actuals}
    return findings(project.configure(db, predictions=DAILY, actuals=actuals, bucket="1d", windows="7d"))


@pytest.mark.parametrize(("truth", "status"), [(1, "warning"), (11, "ok")])
def test_lines_are_told_from_revisions_and_aggregate_is_named(project, db, truth, status):
    found = daily(project, db, [(s, d, truth) for s in range(4) for d in range(5)] * 12)["repeated actuals"]
    assert (found["status"], found["value"], "`aggregate: sum`" in found["summary"]) == (status, 20, truth == 1)


def test_lines_that_are_added_up_are_no_repeats(project, sqlite):
    found = daily(project, sqlite, [(s, d, 1) for s in range(4) for d in range(5)] * 12, aggregate="sum")
    assert [name for name, finding in found.items() if finding["status"] != "ok"] == ["indexes"]
    newest = {"model": "s", "key": "0, 2024-03-08T00:00:00Z", "time": "2024-03-08T00:00:00Z"}
    assert found["pairs"]["rows"][0] == newest | {"prediction": 12, "actual": 12}


@pytest.mark.parametrize(("is_absent", "is_sparse"), [(lambda s, d: s == d, True), (lambda s, d: d == 4, False)])
def test_sparse_sales_are_told_from_late_ones_and_missing_is_named(project, sqlite, is_absent, is_sparse):
    found = daily(project, sqlite, [(s, d, 9) for s in range(4) for d in range(5) if not is_absent(s, d)])["matched"]
    assert (found["value"], found["status"] == "warning", "`missing: 0`" in found["summary"]) == (0.8, *[is_sparse] * 2)


def test_rows_of_quantiles_are_no_repeats(project, sqlite):
    rows = [(0, hour(0).date(), level, 2, 1) for level in ("0.1", "0.5", "0.9", "up", "down")]
    sqlite.create("p", "sku int, day date, q text, guess float, truth float", rows)
    found = findings(project.configure(sqlite, predictions=DAILY | {"quantile_level": "q"}, actuals={"value": "truth"}))
    assert (found["pairs"]["value"], found["repeated predictions"]["value"]) == (1, 0)


def test_usual_delay_is_shown_once_it_is_learnt(project, sqlite):
    times = [hour(i / 10) for i in range(2400)]
    rows = [(f"k{i}", "eta", time, 2, time) for i, time in enumerate(times)]
    sqlite.create("p", "id text, model text, at_time instant, guess float, written instant", rows)
    rows = [(f"k{i}", 1, time + timedelta(hours=5)) for i, time in enumerate(times[:-50])]
    sqlite.create("a", "ref text, truth float, written instant", rows)
    assert "usual delay" not in findings(configure(project, sqlite))
    assert findings(project.cycle(hour(240)))["usual delay"]["value"] == pytest.approx(5 * 3600, rel=0.2)


def test_spans_that_rest_on_deleted_rows_are_shown(project, sqlite):
    fill(sqlite)
    configure(project, sqlite).once()
    sqlite.execute("DELETE FROM p WHERE id < 'k3'")
    found = findings(project.once())["departed rows"]
    assert [(row["from"], row["to"], row["pairs"]) for row in found["rows"]] == [
        ("2024-03-04T00:00:00Z", "2024-03-04T03:00:00Z", 3)
    ]
    assert (found["value"], "rebuild s --from" in found["summary"]) == (3, True)


def test_numeric_ids_among_the_features_are_told_from_quantities(project, db):
    rows = [(i, hour(i / 9), 1, 5000 + i, i % 120 * 7, i * i, i / 7, i % 120) for i in range(300)]
    db.create("p", "id int, t instant, v float, ticket int, customer_id int, cents int, km float, age int", rows)
    features = ["ticket", "customer_id", "cents", "km", "age"]
    project.configure(db, predictions={"table": "p", "key": "id", "time": "t", "value": "v", "features": features})
    flaws = {row["feature"]: row["is"][:5] for row in findings(project)["features"]["rows"]}
    assert flaws == {"ticket": "an id", "customer_id": "an id"}


def test_useless_features_are_named(project, db):
    rows = [(i, hour(i / 9), 1, i % 7, "x", None, f"u{i}", "n/a" if i == 250 else str(i), hour(i)) for i in range(300)]
    db.create("p", "id int, t instant, v float, km float, same text, gap float, who text, odd text, seen instant", rows)
    features = ["km", "same", "gap", "who", "odd", "seen", "id"]
    project.configure(db, predictions={"table": "p", "key": "id", "time": "t", "value": "v", "features": features})
    flaws = {row["feature"]: row["is"] for row in findings(project)["features"]["rows"]}
    words = {"same": "constant", "gap": "NULL", "who": "an id", "odd": "type", "seen": "neither", "id": "an id"}
    assert {name: words[name] in flaw for name, flaw in flaws.items()} == dict.fromkeys(words, True)
