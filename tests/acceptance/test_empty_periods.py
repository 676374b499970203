"""`missing: 0` where nothing at all was sold in a period. The forecast is 3 for each day."""

import random
from datetime import UTC, datetime

import numpy as np
import pytest
from pytest import approx

from tests.world import T0, hour

TABLE = {"key": ["sku", "t"], "value": "v", "arrived": "stamp"}


def day(number):
    return hour(24 * number)


def sell(db, sales, stamp=1):
    db.insert("a", [("x", day(number), units, stamp) for number, units in sales.items()])


def shop(project, db, days, sales, aggregate=None, **source):
    db.create("p", "sku text, t instant, v float, stamp int", [("x", day(number), 3, 1) for number in days])
    db.create("a", "sku text, t instant, v float, stamp int")
    sell(db, sales)
    actuals = TABLE | {"table": "a", "missing": 0, "aggregate": aggregate}
    keys = {"predictions": TABLE | {"table": "p", "time": "t"}, "actuals": actuals, "bucket": "1d", "windows": ["1d"]}
    return project.configure(db, **keys | source)


def errors(project):
    rows = project.json("history", "--window", "1d")
    return {(datetime.fromisoformat(row["start"]) - T0).days: row["mae"] for row in rows if row["n"]}


def test_days_without_sales_are_scored_in_the_cycle_that_brings_a_later_sale(project, any_db):
    shop(project, any_db, range(9), {1: 5, 3: 4}, audit="0s").cycle()
    assert errors(project) == {1: 2, 2: 3, 3: 1}
    sell(any_db, {6: 8, -2: 1}, stamp=2)
    assert errors(project.cycle()) == {0: 3, 1: 2, 2: 3, 3: 1, 4: 3, 5: 3, 6: 5}


def test_a_lost_load_of_a_busy_shop_is_not_scored_as_a_day_without_sales(project, any_db):
    any_db.create("p", "sku text, t instant, v float, stamp int", [(s, day(d), 3, 1) for s in "wxyz" for d in range(6)])
    any_db.create(
        "a", "sku text, t instant, v float, stamp int", [(s, day(d), 4, 1) for s in "wxyz" for d in (0, 2, 3)]
    )
    actuals = TABLE | {"table": "a", "missing": 0}
    project.configure(
        any_db, predictions=TABLE | {"table": "p", "time": "t"}, actuals=actuals, bucket="1d", windows=["1d"]
    )
    assert errors(project.cycle()) == {0: 1, 2: 1, 3: 1}
    any_db.insert("a", [(s, day(5), 4, 2) for s in "wxyz"])
    assert errors(project.cycle()) == {0: 1, 2: 1, 3: 1, 5: 1}


def test_a_sale_with_a_stray_date_scores_no_other_day(project, sqlite):
    today = (datetime.now(UTC) - T0).days
    sales = {-today: 1, today - 8: 5, today - 6: 4, today + 5: 1}
    assert shop(project, sqlite, range(today - 12, today + 3), sales).once().overall()["s"]["n"] == 3


@pytest.mark.parametrize("aggregate", [None, "sum"])
@pytest.mark.parametrize("scale_until", [None, 20])
def test_mase_looks_back_to_days_without_sales(project, db, aggregate, scale_until):
    draw = random.Random(1)
    sales = {number: draw.randint(1, 9) for number in (0, 1, *draw.sample(range(2, 18), 5), 23, 24, 30, 39)}
    forecast = {"season": "7d", "scale_until": scale_until and day(scale_until).isoformat()}
    row = shop(project, db, range(20, 40), sales, aggregate, forecast=forecast).once().overall()["s"]
    y = np.array([sales.get(number, 0) for number in range(40)])
    changes = np.abs(y[7:] - y[:-7])
    assert row["n"] == 20
    assert row["mase"] == approx(np.abs(y[20:] - 3).mean() / (changes[:13] if scale_until else changes[13:]).mean())


def test_the_hours_between_daily_sales_are_no_periods_of_a_scale(project, sqlite):
    forecast = {"season": "1d", "scale_until": day(3).isoformat()}
    shop(project, sqlite, [3], {0: 2, 1: 4, 2: 8, 3: 9}, forecast=forecast, bucket="1h")
    assert project.once().overall()["s"]["mase"] == approx(6 / 3)


@pytest.mark.parametrize("straggler", [None, 0])
def test_a_purge_of_sales_changes_no_day(project, sqlite, straggler):
    sales = {number: 5 for number in range(40) if number % 7 < 4}
    shop(project, sqlite, range(40), sales).once()
    spared = "" if straggler is None else f" AND t > {sqlite.literal(day(straggler))}"
    sqlite.execute(f"DELETE FROM a WHERE t < {sqlite.literal(day(26))}{spared}")
    assert errors(project.once()) == {number: 2 if number in sales else 3 for number in range(39)}
