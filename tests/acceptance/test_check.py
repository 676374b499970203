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
