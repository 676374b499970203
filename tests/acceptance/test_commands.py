"""`report` and `history` as a user calls them, and mistakes that only the data can show."""

import csv
import io
from unittest import mock

import pytest

from monitor.cli.options import asking
from tests.orders import Orders
from tests.world import T0, hour

P = {"table": "predictions", "key": "id", "time": "created_at", "value": "minutes", "model": "model"}
A = {"value": "actual_minutes"}
COLUMNS = "id int, created_at instant, model text, city text, minutes float, actual_minutes float"


@pytest.fixture
def filled(project, sqlite):
    sqlite.create("predictions", COLUMNS, [(i, hour(i), "eta", "Oslo", i, 0) for i in range(48)])
    return project.configure(sqlite, predictions=P, actuals=A, segments=["city"]).once()


def test_report_at_a_time_uses_the_buckets_that_end_by_then(filled):
    (row,) = filled.json("report", "--window", "2h", "--at", "2024-03-04T10:30:00Z")
    assert (row["start"], row["end"], row["mae"]) == ("2024-03-04T08:00:00Z", "2024-03-04T10:00:00Z", 8.5)
    assert row in filled.json("history", "--window", "2h")


def test_history_of_all_buckets_accumulates(filled):
    assert [row["n"] for row in filled.json("history", "--window", "all")] == list(range(1, 49))


def test_a_time_before_all_data_says_so(filled):
    result = filled.call("report", "--at", "2020-01-01")
    assert (result.out, "no data" in result.err) == ("", True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["report", "--model", "etta"], 'Did you mean "eta"?'),
        (["report", "--by", "citty"], 'Did you mean "city"?'),
        (["report", "--window", "90m"], "not a multiple of the bucket"),
        (["report", "--at", "yesterday"], '"yesterday" is not a time'),
        (["history", "--source", "t"], 'there is no source "t"'),
        (["history", "--as-reported", "--by", "city"], "no --by"),
        (["rebuild", "nope"], 'there is no source "nope"'),
    ],
)
def test_wrong_usage_exits_2_with_the_cause(filled, arguments, expected):
    result = filled.call(*arguments)
    assert (result.status, result.out) == (2, "")
    assert expected in result.err


def test_reading_an_unfilled_store_creates_nothing(project, sqlite):
    result = project.configure(sqlite, predictions=P, actuals=A).call("report")
    assert (result.status, "run --once" in result.err) == (1, True)
    assert [path.name for path in project.directory.iterdir()] == ["monitor.yaml"]


def test_names_stay_text_in_a_spreadsheet_and_a_terminal(project, sqlite):
    names = ["=cmd|' /C calc'!A0", "@x", "a\x1b[2Jb\nc"]
    sqlite.create("predictions", COLUMNS, [(i, T0, name, "", 1, 2) for i, name in enumerate(names)])
    project.configure(sqlite, predictions=P, actuals=A, windows=["1h"]).once()
    rows = list(csv.DictReader(io.StringIO(project.call("report", "--format", "csv").out)))
    assert [(row["model"], row["bias"]) for row in rows] == [
        ("'" + names[0], "-1.0"),
        ("'@x", "-1.0"),
        ("a\\x1b[2Jb\nc", "-1.0"),
    ]
    assert "a\\x1b[2Jb\\nc" in project.call("report").out
    assert list(project.overall()) == names


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"table": "predictons"}, 'predictions.table: there is no table "predictons". Did you mean "predictions"?'),
        (
            {"value": "minuts"},
            'sources[0].predictions.value: predictions has no column "minuts". Did you mean "minutes"',
        ),
        ({"value": "city"}, "predictions.value: city holds text such as 'Oslo', not a number"),
        ({"time": "city"}, "predictions.time: city holds text such as 'Oslo', not a timestamp"),
        ({"time": "id"}, "predictions.time: id holds dates as digits"),
        ({"value": {"sql": "no_such_function(1)"}}, "predictions.value: the database rejects the expression"),
        ({"table": None, "query": "SELECT * FROM nowhere"}, "predictions.query: "),
    ],
)
def test_a_mapping_that_does_not_fit_the_data_exits_2(project, any_db, change, expected):
    any_db.create("predictions", COLUMNS, [(20240304, T0, "eta", "Oslo", 1, 0)])
    result = project.configure(any_db, predictions=P | change, actuals=A).call("run", "--once")
    assert result.status == 2
    assert expected in result.err


def test_gauges_keep_the_newest_versions_and_the_shortest_horizons(project, sqlite):
    rows = [(i, hour(20 - i), name, hour(20 - i - 4 * i), 1, 0) for i, name in enumerate(["c", "z", "a", "y"])]
    sqlite.create("p", "id int, t instant, ver text, made instant, v float, y float", rows)
    predictions = {"table": "p", "key": "id", "time": "t", "value": "v", "version": "ver", "issued": "made"}
    gauges = project.configure(sqlite, predictions=predictions, actuals={"value": "y"}, max_values=2).cycle().gauges()
    assert {(s.labels["segment"], s.labels["value"]): s.value for s in gauges.all("segment_pairs", window="24h")} == {
        **{("version", "c"): 1, ("version", "z"): 1, ("version", "(other)"): 2},
        **{("horizon", "0h"): 1, ("horizon", "4h"): 1, ("horizon", "(other)"): 2},
    }


def test_history_by_a_breakdown_can_be_refused_before_its_rows_are_loaded(project, sqlite):
    project.configure(**Orders(sqlite, cities=list("abcde"), hours=300).source()).once()
    with asking(project.config) as api:
        counts = []
        rows = sum(len(block.sums) for block in api.history(by="city", admit=counts.append))
        assert counts[0] < counts[-1] == rows == 5 * 300 * 2
        with mock.patch("monitor.history.report.series_by_value") as load, pytest.raises(OverflowError):
            list(api.history(by="city", admit=mock.Mock(side_effect=OverflowError)))
        load.assert_not_called()
