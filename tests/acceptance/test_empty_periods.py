"""`missing: 0` where a period has no actual at all. The forecast is 3 for each day."""

from datetime import datetime

from tests.world import T0, hour

TABLE = {"key": ["sku", "t"], "value": "v", "arrived": "stamp"}


def errors(project):
    rows = project.cycle().json("history", "--window", "1d")
    return {(datetime.fromisoformat(row["start"]) - T0).days: row["mae"] for row in rows if row["n"]}


def test_a_lost_load_is_not_scored_as_a_day_without_sales_until_one_row_says_so(project, db):
    columns = "sku text, t instant, v float, stamp int"
    db.create("p", columns, [(sku, hour(24 * day), 3, 1) for sku in "xy" for day in range(3)])
    db.create("a", columns, [(sku, hour(24 * day), 4, 1) for sku in "xy" for day in (0, 2)])
    tables = {"predictions": TABLE | {"table": "p", "time": "t"}, "actuals": TABLE | {"table": "a", "missing": 0}}
    project.configure(db, **tables, bucket="1d", windows=["1d"])
    assert errors(project) == {0: 1, 2: 1}
    db.insert("a", [("x", hour(24), 0, 2)])
    assert errors(project) == {0: 1, 1: 3, 2: 1}
