"""`naive2`: the published M4 forecasts, on any calendar, as rows that load as a model."""

import io
from datetime import date, datetime, timedelta

import pandas as pd
import pytest
from pytest import approx

from tests.world import T0, hour, shared

PREDICTIONS = {"table": "predictions", "key": ["shop", "t"], "time": "t", "value": "p", "model": "name"}
PATTERN = [10, 20, 40, 30]


def with_actuals(project, db, rows, kind="instant", actuals=None, **source):
    db.create("actuals", f"store text, day {kind}, y float", rows)
    db.create("predictions", f"shop text, t {kind}, name text, p float")
    actuals = {"table": "actuals", "key": ["store", "day"], "value": "y", **(actuals or {})}
    return project.configure(db, predictions=PREDICTIONS, actuals=actuals, **source)


def forecasts(project, *arguments):
    return [(row["t"], row["p"]) for row in project.json("naive2", *arguments)]


@pytest.mark.parametrize(("frequency", "step", "season"), [("hourly", 3600, "24h"), ("weekly", 7 * 86400, "7d")])
@pytest.mark.slow
def test_the_published_m4_forecasts_are_reproduced(project, frequency, step, season):
    actuals = pd.read_csv(shared(f"data/m4/{frequency}_actuals.csv.gz"))
    published = pd.read_csv(shared(f"data/m4/{frequency}_forecasts.csv.gz"), dtype={"model": str})
    first_test = actuals[actuals.split == "test"].groupby("series").t.min()
    for name, frame in (("actuals", actuals), ("forecasts", published)):
        frame["time"] = T0 + pd.to_timedelta((frame.t - frame.series.map(first_test)) * step, unit="s")
        frame.to_csv(project.directory / f"{name}.csv", index=False)
    key = ["series", "time"]
    project.configure(
        predictions={"file": "forecasts.csv", "key": key, "time": "time", "value": "forecast", "model": "model"},
        actuals={"file": "actuals.csv", "value": "actual"},
        forecast={"season": season, "scale_until": T0.isoformat()},
    )
    result = project.call("naive2", "--format", "csv")
    ours = pd.read_csv(io.StringIO(result.out), parse_dates=["time"]).sort_values(key)
    theirs = published[published.model == "Naive2"].sort_values(key)
    assert list(ours) == ["series", "time", "model", "forecast"]
    assert ours[[*key, "model"]].to_numpy().tolist() == theirs[[*key, "model"]].to_numpy().tolist()
    assert ours.forecast.to_numpy() == approx(theirs.forecast.to_numpy(), rel=1e-6)


def test_its_rows_load_as_the_benchmark(project, any_db):
    """One shop repeats a pattern exactly. The other only grows, and is too short to test for a season."""
    rows = [("a", hour(i), PATTERN[i % 4]) for i in range(44)] + [("b", hour(i), i) for i in range(34, 44)]
    forecast = {"season": "4h", "scale_until": hour(40).isoformat(), "benchmark": "base"}
    with_actuals(project, any_db, rows, forecast=forecast)
    found = project.json("naive2")
    assert [list(row) for row in found] == [["shop", "t", "name", "p"]] * 8
    assert [row["p"] for row in found] == approx([*PATTERN, 39, 39, 39, 39])
    any_db.insert("predictions", [row.values() for row in found])
    base = project.once().overall()["base"]
    assert (base["n"], base["mae"], base["owa"]) == approx((8, (1 + 2 + 3 + 4) / 8, 1))


def test_gaps_and_a_late_start_keep_the_phase(project, sqlite):
    rows = [("a", hour(i), PATTERN[i % 4]) for i in range(198) if i != 100]
    with_actuals(project, sqlite, rows)
    found = forecasts(project, "--before", hour(201).isoformat(), "--season", "4h", "--horizon", "3")
    assert [datetime.fromisoformat(time) for time, _ in found] == [hour(201), hour(202), hour(203)]
    assert [value for _, value in found] == approx(PATTERN[1:], rel=0.01)


def test_absent_actuals_take_their_configured_value(project, sqlite):
    rows = [("a", hour(i), 5) for i in range(3)] + [("b", hour(0), 7)]
    with_actuals(project, sqlite, rows, actuals={"missing": 0})
    assert [value for _, value in forecasts(project, "--before", hour(3).isoformat(), "--season", "1h")] == [5, 0]


def test_a_phase_that_is_always_zero_does_not_erase_the_level(project, sqlite):
    with_actuals(project, sqlite, [("a", hour(i), [4, 8, 2, 0][i % 4]) for i in range(40)])
    found = forecasts(project, "--before", hour(40).isoformat(), "--season", "4h")
    assert [value for _, value in found] == approx([4, 8, 2, 0])


@pytest.mark.parametrize(
    ("kind", "times", "before", "season", "expected"),
    [
        ("date", [date(2023, m, 1) for m in (10, 11, 12)], "2024-01-01", "1y", ["2024-01-01", "2024-02-01"]),
        ("date", [date(2023, 11, 30), date(2023, 12, 31)], "2024-01-01", "12mo", ["2024-01-31", "2024-02-29"]),
        (
            "local",  # the clocks go forward on the 31st
            [datetime(2024, 3, 28, 9) + timedelta(days=i) for i in range(3)],
            "2024-03-31",
            "7d",
            ["2024-03-31T09:00:00", "2024-04-01T09:00:00"],
        ),
        ("int", [1704067200000, 1704067260000], "2024-01-01T00:02:00Z", "1h", [1704067320000, 1704067380000]),
    ],
)
def test_times_follow_the_calendar_and_the_columns_type(project, new_db, kind, times, before, season, expected):
    with_actuals(project, new_db("duckdb"), [("a", time, 1) for time in times], kind, timezone="Europe/Berlin")
    found = forecasts(project, "--before", before, "--season", season, "--horizon", "2")
    assert [time for time, _ in found] == expected


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--season", "4h"], 2, "--before"),
        (["--before", "2024-03-05"], 2, "--season"),
        (["--before", "soon", "--season", "4h"], 2, "--before"),
        (["--before", "2024-03-05", "--season", "90m"], 2, "1h apart"),
        (["--before", "2024-03-05", "--season", "4h", "--horizon", "0"], 2, "--horizon"),
        (["--before", "2024-03-05", "--season", "4h", "--horizon", "50y"], 2, "--horizon"),
        (["--before", "9999-01-01", "--season", "4h"], 2, "--before"),
        (["--before", "2020-01-01", "--season", "4h"], 1, "no data"),
        (["--before", "2024-03-04T00:30", "--season", "4h"], 1, "two actuals"),
    ],
)
def test_a_question_without_an_answer_gets_a_message(project, sqlite, arguments, status, message):
    result = with_actuals(project, sqlite, [("a", hour(i), 1) for i in range(9)]).call("naive2", *arguments)
    assert (result.status, result.out) == (status, "")
    assert message in result.err
