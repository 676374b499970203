"""A column for each model, a row for each quantile, and actuals that are lines to add up."""

import random
from datetime import timedelta

import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import mean_absolute_error, mean_pinball_loss

from tests.starting import figures
from tests.world import hour


def day(number):
    return hour(24 * number).date()


def refusal(project):
    result = project.call("run", "--once")
    assert result.status == 2, result.err
    return result.err


WIDE = {"table": "p", "key": ["sku", "ds"], "time": "ds", "models": ["lgbm", "naive"]}


def test_a_column_for_each_model_with_its_own_quantiles(project, any_db):
    rng = random.Random(1)
    rows = [(sku, day(d), *(rng.randrange(10, 30) for _ in range(3)), 15, 24.5) for sku in "ab" for d in range(9)]
    frame = pd.DataFrame(rows, columns=["sku", "ds", "y", "lgbm", "naive", "lo", "hi"])
    any_db.create("p", "sku text, ds date, y float, lgbm int, naive text, lgbm_lo float, lgbm_hi float")
    any_db.insert("p", frame.astype({"naive": str}))
    predictions = WIDE | {"quantiles": {0.05: "{model}_lo", 0.95: "{model}_hi"}}
    keys = {"actuals": {"value": "y"}, "bucket": "1d", "windows": "7d", "forecast": {"benchmark": "naive"}}
    project.configure(any_db, predictions=predictions, segments="sku", **keys)
    own, naive = (mean_absolute_error(frame.y, frame[model]) for model in ("lgbm", "naive"))
    loss = (mean_pinball_loss(frame.y, frame.lo, alpha=0.05) + mean_pinball_loss(frame.y, frame.hi, alpha=0.95)) / 2
    inside = {"0.9": approx(frame.y.between(15, 24.5).mean())}
    assert figures(project, "n", "mae", "rmae", "pinball", "interval_coverage") == {
        "lgbm": (18, approx(own), approx(own / naive), approx(loss), inside),
        "naive": (18, approx(naive), 1, None, None),
    }


def test_columns_of_models_follow_late_and_revised_rows(project, db):
    db.create("p", "id int, t instant, lgbm float, naive float, n int", [(1, hour(0), 11, 14, 1)], primary="id")
    db.create("a", "id int, y float, n int", [(1, 10, 1)])
    models = ["lgbm", {"name": "it's 100%:\\", "sql": "naive * 2"}]
    predictions = {"table": "p", "key": "id", "time": "t", "models": models, "arrived": "n"}
    project.configure(db, predictions=predictions, actuals={"table": "a", "value": "y", "arrived": "n"}).cycle(hour(99))
    db.insert("p", [(2, hour(50), 12, None, 2)])
    db.insert("a", [(2, 10, 2), (1, 8, 3)])
    found = project.cycle(hour(100)).overall()
    assert {model: (row["n"], row["sae"]) for model, row in found.items()} == {"lgbm": (2, 5), "it's 100%:\\": (1, 20)}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"models": ["lgbm", "nave"]}, 'Did you mean "naive"'),
        ({"value": "lgbm"}, "in place of `value`"),
        ({"quantiles": {0.1: "lgbm"}}, "{model}"),
        ({"quantiles": {0.1: "{model}_low"}}, 'no column "lgbm_low"'),
        ({"models": None, "value": "lgbm", "quantile_level": "naive"}, "never 0.5"),
    ],
)
def test_shape_that_does_not_fit_is_named(project, sqlite, keys, cause):
    sqlite.create("p", "sku text, ds date, y float, lgbm int, naive int", [("a", day(0), 1, 2, 50)])
    assert cause in refusal(project.configure(sqlite, predictions=WIDE | keys, actuals={"value": "y"}))


LEVELS = {"table": "p", "key": ["sku", "ds"], "time": "ds", "value": "v", "quantile_level": "q", "arrived": "n"}


def test_a_row_for_each_quantile(project, any_db):
    rng, levels = random.Random(2), (0.025, 0.25, 0.33, 0.5, 0.75, 0.975)
    actuals = {(sku, day(d)): rng.randrange(30) for sku in "ab" for d in range(9)}
    frame = pd.DataFrame([sorted(rng.sample(range(30), 6)) for _ in actuals], columns=levels)
    rows = [(*key, str(level), frame[level][at].item()) for at, key in enumerate(actuals) for level in levels]
    others = [("a", day(0), "large_increase", 0.4), ("c", day(0), None, 7), ("a", day(0), "3", 7)]
    rows = [("a", day(1), "0.50", 999), *others, *rows]  # the first is revised later
    any_db.create("p", "sku text, ds date, q text, v float, n int", [(*row, n) for n, row in enumerate(rows)])
    any_db.insert("p", [(*rows[-1], len(rows) - 1)])
    any_db.create("a", "sku text, ds date, y float", [(*key, y) for key, y in actuals.items() if y or key[0] == "a"])
    project.configure(any_db, predictions=LEVELS, actuals={"table": "a", "value": "y", "missing": 0})
    y = pd.Series(actuals.values())
    loss = sum(mean_pinball_loss(y, frame[level], alpha=level) for level in levels) / 6
    inside = {"0.5": y.between(frame[0.25], frame[0.75]).mean(), "0.95": y.between(frame[0.025], frame[0.975]).mean()}
    expected = (18, 1, approx(mean_absolute_error(y, frame[0.5])), approx(loss), approx(inside))
    assert figures(project, "n", "matched", "mae", "pinball", "interval_coverage") == {"s": expected}


DAILY = {"table": "p", "key": ["sku", "ds"], "time": "ds", "value": "v"}
LINES = {"table": "a", "key": ["sku", "sold"], "value": "y", "aggregate": "sum"}


def test_lines_add_up_by_local_day_identical_ones_too(project, any_db):
    """New York's day begins at 05:00 UTC, and from day 7 on at 04:00."""
    any_db.create("p", "sku text, ds date, v float", [(sku, day(d), 10) for sku in "aA" for d in range(5, 9)])
    lines = [("a", hour(24 * d + h), "x", d) for d in range(5, 9) for h in (5, 5, 27)]
    lines += [("A", hour(24 * 7 + 4), "x", 1), ("A", hour(24 * 7 + 9), "y", 2), ("A", hour(24 * 7 + 9), "y", None)]
    any_db.create("a", "sku text, sold instant, till text, y float", lines)
    keys = {"bucket": "1d", "windows": "7d", "timezone": "America/New_York", "forecast": {"season": "1d"}}
    actuals = LINES | {"missing": 0, "timezone": "UTC"}
    project.configure(any_db, predictions=DAILY, actuals=actuals, segments="till", **keys)
    errors, changes = [5, 8, 11, 14, 10, 10, 7, 10], [3, 3, 3, 0, 3, 3]
    assert figures(project, "n", "sae", "mase") == {"s": (8, 75, approx(sum(errors) / 8 / (sum(changes) / 6)))}
    by_till = project.json("report", "--window", "all", "--by", "till")
    assert {row["value"]: row["n"] for row in by_till} == {"x": 4, "(none)": 4}


def test_lines_of_an_order_add_up_as_they_come(project, db):
    db.create("p", "id text, t instant, v float", [("k", hour(0), 10), ("k", hour(0), 10), ("K", hour(1), 10)])
    db.create("a", "id text, y text, n int", [("k", "3", 1), ("k", "3", 2), ("K", "4", 3), ("K", "n/a", 4)])
    actuals = {"table": "a", "value": "y", "aggregate": "sum", "arrived": "n"}
    project.configure(db, predictions=DAILY | {"key": "id", "time": "t"}, actuals=actuals).cycle(hour(99))
    db.insert("a", [("k", "3", 5)])
    row = project.cycle(hour(100)).overall()["s"]
    assert (row["n"], row["sae"], row["excluded"]) == (1, 1, {"not_finite": 1})


@pytest.mark.parametrize(
    ("step", "bucket", "cause"), [(24, "1h", "apart"), (1, "1d", "apart"), (168, "7d", "week_starts")]
)
def test_lines_are_not_added_up_over_another_period_than_was_predicted(project, sqlite, step, bucket, cause):
    sqlite.create("p", "sku text, ds instant, v float", [("a", hour(step * i), 10) for i in range(5)])
    sqlite.create("a", "sku text, sold instant, y float", [("a", hour(3), 10)])
    assert cause in refusal(project.configure(sqlite, predictions=DAILY, actuals=LINES, bucket=bucket, windows="7d"))


@pytest.mark.parametrize("dated", [0, 6])
def test_weeks_begin_on_the_day_that_is_named(project, db, dated):
    db.create("p", "sku text, ds date, v float", [("a", day(7 * week + dated), 0) for week in range(3)])
    db.create("a", "sku text, sold local, y float", [("a", hour(24 * d).replace(tzinfo=None), d) for d in range(21)])
    keys = {"bucket": "7d", "windows": "7d", "week_starts": "Monday", "timezone": "Europe/Oslo"}
    rows = project.configure(db, predictions=DAILY, actuals=LINES, **keys).once().json("history")
    assert (rows[0]["start"], [row["mae"] for row in rows]) == ("2024-03-03T23:00:00Z", [21, 70, 119])


def test_rmae_of_requests_is_taken_on_those_that_the_benchmark_answered(project, sqlite):
    rows = [(i, "new", hour(i), 11 + i) for i in range(3)]
    rows += [(i, "old", hour(i) + timedelta(seconds=1), 16) for i in range(2)]
    sqlite.create("p", "id int, m text, t instant, v float", rows)
    sqlite.create("a", "id int, y float", [(i, 10) for i in range(3)])
    predictions = {"table": "p", "key": "id", "time": "t", "value": "v", "model": "m"}
    project.configure(
        sqlite, predictions=predictions, actuals={"table": "a", "value": "y"}, forecast={"benchmark": "old"}
    )
    assert figures(project, "rmae", "excluded") == {"new": (0.25, {"no_benchmark": 1}), "old": (1, {})}


def test_source_without_actuals_counts_its_predictions(project, any_db):
    any_db.create("p", "sku text, ds date, v float", [("a", day(d), 10) for d in range(3)])
    assert figures(project.configure(any_db, predictions=DAILY), "n", "mae", "matched") == {"s": (0, None, 0)}
