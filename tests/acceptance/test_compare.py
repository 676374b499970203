"""`compare`: the right pairs, an honest interval, and a plain verdict."""

import csv
import io
import os
import sqlite3
from contextlib import closing
from datetime import date, timedelta

import numpy as np
import pytest
from pytest import approx
from scipy import signal, stats
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

from monitor.analysis.compare.interval import student_quantile
from tests.world import T0, hour

FIRST_SEED = int(os.environ.get("FIRST_SEED", "0"))
PREDICTIONS = {"table": "predictions", "key": "id", "time": "t", "value": "p", "model": "model"}
ACTUALS = {"table": "actuals", "key": "id", "value": "y"}


def hourly(project, db, actuals, models, **source):
    db.create("actuals", "t instant, y float", [(hour(i), y) for i, y in enumerate(actuals)])
    rows = [(hour(i), model, p) for model, own in models.items() for i, p in enumerate(own) if p is not None]
    db.create("predictions", "t instant, model text, p float", rows)
    return project.configure(
        db, predictions=PREDICTIONS | {"key": "t"}, actuals=ACTUALS | {"key": "t"}, **source
    ).once()


def compared(project, *arguments):
    return {row["model"]: row for row in project.json("compare", *arguments)}


def test_says_why_mae_and_rmse_rank_two_models_differently(project, any_db):
    hourly(project, any_db, [5, 8, 11, 14], {"A": [5, 8, 11, 22], "B": [2, 5, 8, 11]}, forecast={"season": "1h"})
    found = compared(project, "A", "B")
    assert [found["A"][key] for key in ("mae", "rmse", "mase")] == approx([2, 4, 2 / 3])
    assert [found["B"][key] for key in ("mae", "rmse", "bias", "difference")] == approx([3, 3, -3, 1])
    assert [found["(always the mean)"][key] for key in ("n", "mae", "r2")] == approx([4, 3, 0])
    assert [found["(seasonal naive)"][key] for key in ("n", "mae", "bias")] == approx([3, 3, -3])
    text = project.call("compare", "A", "B").out
    assert text.startswith("There is no clear difference between A and B")
    assert "MAE and RMSE rank them differently: A is closer on average" in text
    assert compared(project, "A", "B", "--metric", "rmse")["A"]["against"] == "B"


def test_only_shared_pairs_count_and_the_rest_are_told(project, any_db):
    """Each model writes at its own moment, and `b` skips the hard orders, which flatters it in `report`."""
    random = np.random.default_rng(1)
    y, weight = random.uniform(10, 50, 60), random.uniform(1, 3, 60)
    a, b = y + random.normal(0, 1, 60) + 30 * (np.arange(60) >= 50), y + random.normal(0, 4, 60)
    rows = [(i, hour(i), "a", a[i], weight[i]) for i in range(60)]
    rows += [(i, hour(i) + timedelta(seconds=1), "b'; --", b[i], weight[i]) for i in range(50)]
    any_db.create("predictions", "id int, t instant, model text, p float, w float", rows + rows[:5])
    any_db.create("actuals", "id int, y float", list(enumerate(y)))
    project.configure(any_db, predictions=PREDICTIONS | {"weight": "w"}, actuals=ACTUALS).once()
    found = compared(project, "b'; --", "a")
    mean = np.full(50, np.average(y[:50], weights=weight[:50]))
    for name, p, unshared in (("a", a, 10), ("b'; --", b, 0), ("(always the mean)", mean, None)):
        assert (found[name]["n"], found[name]["unshared"]) == (50, unshared)
        for key, metric in (("mae", mean_absolute_error), ("rmse", root_mean_squared_error)):
            assert found[name][key] == approx(metric(y[:50], p[:50], sample_weight=weight[:50]))
    assert found["a"]["winner"] == "a"
    assert "10 of the 60 of a" in found["a"]["notes"][-1]


def test_repeated_predictions_meet_the_rivals_of_the_same_time(project, sqlite):
    rows = [(1, hour(0), "a", 18), (1, hour(1), "a", 13), (1, hour(2), "a", 11), (1, hour(0), "b", 15)]
    rows += [(2, hour(3), "a", 10), (2, hour(3), "b", 10)]
    sqlite.create("predictions", "id int, t instant, model text, p float", rows)
    sqlite.create("actuals", "id int, y float", [(1, 10), (2, 10)])
    found = compared(project.configure(sqlite, predictions=PREDICTIONS, actuals=ACTUALS).once(), "a", "b")
    assert [(found[name]["mae"], found[name]["unshared"]) for name in "ab"] == [(4, 2), (2.5, 0)]
    assert "too few" in found["a"]["verdict"]


def test_versions_compare_at_equal_horizons(project, any_db):
    rows = [("v1", hour(i), hour(i - ahead), "m@x", 10 + ahead) for i in range(9) for ahead in (1, 5)]
    rows += [("v2", hour(i), hour(i - 5), "m@x", 12) for i in range(9)]
    any_db.create("predictions", "v text, t instant, made instant, model text, p float", rows)
    any_db.create("actuals", "t instant, y float", [(hour(i), 10) for i in range(9)])
    predictions = PREDICTIONS | {"key": "t", "version": "v", "issued": "made"}
    project.configure(any_db, predictions=predictions, actuals=ACTUALS | {"key": "t"}).once()
    found = compared(project, "m@x@v1", "m@x@v2")
    assert [found["m@x@v1"][key] for key in ("mae", "unshared", "winner")] == [5, 9, "m@x@v2"]
    assert 'Did you mean "v1"' in project.call("compare", "m@x@v11", "m@x@v2").err
    assert "the same predictions" in project.call("compare", "m@x", "m@x@v2").err


def test_seasonal_naive_is_shown_with_scale_until_too(project, any_db):
    forecast = {"season": "2h", "scale_until": hour(4).isoformat(), "benchmark": "Naive"}
    models = {"a": [None] * 4 + [15, 30], "Naive2": [None] * 4 + [24, 24]}
    found = compared(hourly(project, any_db, [10, 20, 12, 24, 17, 31], models, forecast=forecast), "a", "Naive2")
    assert [found["(seasonal naive)"][key] for key in ("n", "mae", "mase")] == approx([2, 6, 2])
    assert found["a"]["mase"] == approx(0.5)
    assert 'There is no benchmark model "Naive", and so no OWA. Did you mean "Naive2"?' in found["a"]["notes"]


def test_one_batch_gets_an_interval_from_its_keys(project, sqlite):
    random = np.random.default_rng(2)
    rows = [(i, hour(0), model, random.normal(0, size)) for i in range(400) for model, size in (("a", 1), ("b", 2))]
    sqlite.create("predictions", "id int, t instant, model text, p float", rows)
    sqlite.create("actuals", "id int, y float", [(i, 0) for i in range(400)])
    b = compared(project.configure(sqlite, predictions=PREDICTIONS, actuals=ACTUALS).once(), "a", "b")["b"]
    errors = np.abs([row[3] for row in rows]).reshape(-1, 2)
    low, high = stats.ttest_rel(errors[:, 1], errors[:, 0]).confidence_interval()
    assert b["difference_high"] - b["difference_low"] == approx(high - low, rel=0.35)
    assert b["winner"] == "a"


def test_series_that_are_off_all_along_are_not_taken_for_many_pairs(project, sqlite):
    """Each model is lucky in some stores. In time alone, the tiny difference would look certain."""
    offsets = np.random.default_rng(3).normal(0, 1, (2, 30))
    rows = [(s, hour(i), "ab"[m], offsets[m, s], 0) for m in (0, 1) for s in range(30) for i in range(48)]
    sqlite.create("predictions", "id int, t instant, model text, p float, y float", rows)
    project.configure(sqlite, predictions=PREDICTIONS | {"key": ["id", "t"]}, actuals={"value": "y"}).once()
    assert stats.ttest_rel(*np.abs(offsets)).pvalue > 0.2
    assert compared(project, "a", "b")["a"]["winner"] is None


def test_a_winner_among_three_has_to_beat_both(project, sqlite):
    noise = np.random.default_rng(4).normal(0, 1, 200)
    hourly(project, sqlite, [0] * 200, {"a": noise, "twin": -noise, "poor": 3 * noise, "worse": 4 * noise})
    undecided = compared(project, "poor", "a", "twin")["a"]
    assert undecided["winner"] is None
    assert undecided["verdict"].endswith("a is better than poor.")
    assert compared(project, "poor", "a", "worse")["a"]["winner"] == "a"


def test_window_and_at_choose_the_pairs(project, sqlite):
    hourly(project, sqlite, [0] * 10, {"a": range(10), "retired": [1] * 6})
    assert compared(project, "a", "retired", "--window", "2h")["a"]["mae"] == 4.5
    assert compared(project, "a", "retired", "--window", "2h", "--at", hour(3).isoformat())["a"]["mae"] == 1.5
    assert compared(project, "a", "retired", "--window", "all")["a"]["unshared"] == 4


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["early", "lat"], 2, 'Did you mean "late"'),
        (["early"], 2, "name from 2"),
        (["early", "early"], 2, "the same predictions"),
        (["early@1", "late"], 2, "has no `version`"),
        (["early", "late", "--metric", "bias"], 2, "--metric"),
        (["early", "late", "--window", "90m"], 2, "not a multiple"),
        (["early", "late"], 1, "no shared pair"),
        (["early", "late", "--at", "2020-01-01"], 1, "no data"),
        (["early", "both", "--metric", "mape"], 1, "mape is undefined"),
    ],
)
def test_a_question_without_an_answer_gets_a_message(project, sqlite, arguments, status, message):
    hourly(project, sqlite, [0, 0], {"early": [1, None], "late": [None, 1], "both": [1, 1]})
    result = project.call("compare", *arguments)
    assert (result.status, result.out) == (status, "")
    assert message in result.err


def test_names_stay_text(project, sqlite):
    names = "=1+1", "\x1b[2Jb"
    hourly(project, sqlite, [0] * 8, {names[0]: [1] * 8, names[1]: [2] * 8})
    assert "\x1b" not in project.call("compare", *names).out
    first = next(csv.DictReader(io.StringIO(project.call("compare", *names, "--format", "csv").out)))
    assert first["model"] == first["winner"] == first["verdict"][:5] == "'=1+1"


@pytest.mark.parametrize("freedom", [1, 2, 7, 40])
def test_student_quantiles_are_scipys(freedom):
    for confidence in (0.95, 0.999):
        assert student_quantile(confidence, freedom) == approx(stats.t.ppf((1 + confidence) / 2, freedom), rel=1e-3)


def wandering(random, memory):
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=1200))[200:]


def winners(project, db, errors_of):
    """For each of 100 seeds, the winner between two models of 1,000 pairs, 15 minutes apart."""
    seeds = range(FIRST_SEED, FIRST_SEED + 100)
    db.create("predictions", "model text, id int, t int, p float, y float", primary="model, id")
    with closing(sqlite3.connect(db.url.removeprefix("sqlite:///"))) as connection, connection:
        for seed in seeds:
            for name, errors in zip("ab", errors_of(np.random.default_rng(seed), seed), strict=True):
                rows = ((f"{name}{seed}", i, T0.timestamp() + 900 * i, 50 + e) for i, e in enumerate(errors))
                connection.executemany("INSERT INTO predictions VALUES (?, ?, ?, ?, 50)", rows)
    project.configure(db, predictions=PREDICTIONS, actuals={"value": "y"}, bucket="1d", drift=False, audit="0s").once()
    return [(project.json("compare", f"a{seed}", f"b{seed}")[0]["winner"] or "-")[0] for seed in seeds]


@pytest.mark.slow
def test_equally_good_models_rarely_get_a_winner(project, sqlite):
    found = winners(project, sqlite, lambda random, seed: [wandering(random, (0.7, 0.9, 0.95)[seed % 3]) for _ in "ab"])
    print("winners:", 100 - found.count("-"))
    assert found.count("-") >= 93


@pytest.mark.slow
def test_a_model_that_is_a_tenth_worse_nearly_always_loses(project, sqlite):
    def errors(random, _):
        # Most of an error is what nobody could have known, and so is the same for both.
        common = 3 * wandering(random, 0.5)
        return common + wandering(random, 0.5), 1.1 * (common + wandering(random, 0.5))

    found = winners(project, sqlite, errors)
    print("winners:", found.count("a"))
    assert found.count("a") >= 95
    assert "b" not in found


@pytest.mark.slow
def test_every_option_at_once(project, any_db):
    """The deepest SQL there is, which some databases cannot parse or plan."""
    days = [date(2024, 3, 25) + timedelta(days=i) for i in range(10)]
    any_db.create("actuals", "id int, t date, y float, seq int", [(1, day, i, i) for i, day in enumerate(days)])
    rows = [
        (1, days[i], m, "v", days[i - 1], i + e, -9, 99, 2, i) for i in range(4, 10) for m, e in (("a", 1), ("b", 2))
    ]
    columns = "id int, t date, model text, v text, made date, p float, low float, high float, w float, seq int"
    any_db.create("predictions", columns, rows)
    shared = {"key": ["id", "t"], "arrived": "seq"}
    extras = {"version": "v", "issued": "made", "weight": "w", "quantiles": {0.1: "low", 0.9: "high"}}
    forecast = {"season": "2d", "scale_until": "2024-03-29", "benchmark": "b"}
    tables = {"predictions": PREDICTIONS | shared | extras, "actuals": ACTUALS | shared | {"missing": 0}}
    project.configure(any_db, **tables, forecast=forecast, bucket="1d", timezone="Europe/Berlin", segments="id").once()
    found = compared(project, "a", "b@v")
    assert [found["a"][key] for key in ("n", "mase", "interval_coverage")] == [6, 0.5, {"0.8": 1}]
    assert [found["(seasonal naive)"][key] for key in ("n", "mae", "pinball")] == [6, 2, None]
    assert project.json("explain", "b")[0]["worst_rows"][0]["segments"] == {"id": "1", "version": "v", "horizon": "1d"}
    assert [row["p"] for row in project.json("naive2")] == [3] * 6
