"""A column that grows past a limit does not stop its source."""

from collections import Counter

import pytest

from monitor.source.pairing import totals
from monitor.source.schema import names
from tests.world import hour

P = {"table": "p", "key": "id", "time": "t", "value": "v", "arrived": "id"}
COLUMNS = "id int, t instant, name text, v float, y float"
USES = {
    "segment": ({"segments": ["name"], "predictions": P}, ["--by", "name"], "value"),
    "version": ({"predictions": P | {"version": "name"}}, ["--by", "version"], "value"),
    "model": ({"predictions": P | {"model": "name"}}, [], "model"),
}


@pytest.fixture(params=USES)
def use(request, monkeypatch):
    """Versions and models get a limit that a test can reach."""
    monkeypatch.setattr(names, "MAX_VERSIONS", 20)
    monkeypatch.setattr(names, "MAX_MODELS", 20)
    return request.param, 1000 if request.param == "segment" else 20


def start(project, db, kind, values):
    db.create("p", COLUMNS, [(i, hour(i % 3), value, 1, 0) for i, value in enumerate(values)])
    return project.configure(db, actuals={"value": "y"}, windows=["24h"], **USES[kind][0])


def pairs_by_name(project, kind):
    _, options, column = USES[kind]
    return {row[column]: row["n"] for row in project.json("report", "--window", "all", *options)}


@pytest.mark.slow
def test_names_past_the_limit_are_merged_until_the_old_ones_are_gone(project, sqlite, use, caplog):
    kind, limit = use
    old = [f"old{i}" for i in range(limit - 1)]
    start(project, sqlite, kind, old).cycle(hour(9))
    sqlite.insert("p", [(5000 + i, hour(4), name, 1, 0) for i, name in enumerate(["rare", "busy", "busy", "old0"])])
    project.cycle(hour(9))
    expected = Counter([*old, "old0", "busy", "busy", "(other)"])
    assert pairs_by_name(project, kind) == expected
    assert "merged into (other)" in caplog.text

    project.restart()
    sqlite.insert("p", [(6000, hour(4), "later", 1, 0)])
    project.cycle(hour(9))
    assert pairs_by_name(project, kind) == expected + Counter(["(other)"])
    series = Counter((sample.name, *sorted(sample.labels.items())) for sample in project.gauges().samples)
    assert max(series.values()) == 1
    assert sum(sample.value for sample in project.gauges().all("pairs")) == limit + 4

    sqlite.insert("p", [(7000, hour(100), "next week", 1, 0)])
    assert pairs_by_name(project.cycle(hour(101)), kind) == expected + Counter(["(other)", "next week"])


def test_check_refuses_a_column_that_is_already_past_the_limit(project, sqlite, use):
    kind, limit = use
    result = start(project, sqlite, kind, [f"n{i}" for i in range(limit + 1)]).call("check")
    assert result.status == 2
    assert f"gives more than {limit:,}" in " ".join((result.out + result.err).split())
    sqlite.execute("DELETE FROM p WHERE id = 0")
    assert project.call("check").status == 0


@pytest.mark.parametrize("kind", USES)
def test_long_names_are_shortened_and_stay_apart(project, sqlite, kind):
    long = "x" * 1024
    start(project, sqlite, kind, [long, long + "a", long + "b"]).cycle(hour(9))
    sqlite.insert("p", [(9, hour(1), long + "a", 1, 0)])
    found = pairs_by_name(project.cycle(hour(9)), kind)
    assert found.pop(long) == 1
    assert sorted(found.values()) == [1, 2]
    assert all(len(name) <= 1024 and "shortened" in name for name in found)


def test_a_bucket_with_more_values_than_one_answer_holds_keeps_its_total(project, db, monkeypatch):
    monkeypatch.setattr(totals, "MAX_ROWS", 5)
    start(project, db, "segment", [f"n{i}" for i in range(30)]).cycle(hour(9))
    assert pairs_by_name(project, "segment") == {"(other)": 30}
