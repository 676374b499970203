"""Whatever rows come, in all three shapes at once, the figures are those of the same data in plain pairs."""

from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.world import Project, hour

ITEMS, DAYS, NUMBERS = st.sampled_from("ab"), st.integers(0, 2), st.integers(-9, 9)
FORECASTS = st.lists(st.tuples(ITEMS, DAYS, st.sampled_from([0.1, 0.5, 0.5, 0.9]), NUMBERS, NUMBERS), max_size=8)
LINES = st.lists(st.tuples(ITEMS, DAYS, st.integers(0, 23), NUMBERS), max_size=8)
PREDICTIONS = {"table": "p", "key": ["item", "day"], "time": "day", "models": ["x", "z"], "quantile_level": "q"}
ACTUALS = {"table": "a", "key": ["item", "sold"], "value": "y", "aggregate": "sum"}


def expected(forecasts, lines, model):
    totals, quantiles = defaultdict(int), defaultdict(dict)
    for item, day, _, amount in lines:
        totals[item, day] += amount
    for item, day, level, *values in forecasts:
        quantiles[item, day][level] = values[model]
    pairs = [(totals[key], own) for key, own in quantiles.items() if key in totals and 0.5 in own]
    losses = [sum(max(q * (y - v), (q - 1) * (y - v)) for q, v in own.items()) / len(own) for y, own in pairs]
    return approx((len(pairs), sum(abs(own[0.5] - y) for y, own in pairs), sum(losses) / len(pairs)))


@pytest.mark.slow
@pytest.mark.parametrize("engines", [1, 2])
@settings(max_examples=8)
@given(batches=st.lists(st.tuples(FORECASTS, LINES), min_size=1, max_size=3))
def test_models_in_columns_quantiles_in_rows_and_lines_stay_right(new_db, tmp_path_factory, engines, batches):
    db, project, forecasts, lines = new_db("sqlite"), Project(tmp_path_factory.mktemp("shapes")), [], []
    db.create("p", "item text, day date, q float, x int, z int, n int")
    shop = db if engines == 1 else new_db("sqlite")
    shop.create("a", "item text, sold instant, y int, n int")
    tables = {"predictions": PREDICTIONS | {"arrived": "n"}, "actuals": ACTUALS | {"arrived": "n", "url": shop.url}}
    project.configure(db, bucket="1d", windows="1d", audit="0s", **tables)
    for step, (new, sold) in enumerate([([("a", 0, 0.5, 1, 2)], [("a", 0, 0, 1)]), *batches]):
        db.insert("p", [(i, hour(24 * d).date(), *rest, n) for n, (i, d, *rest) in enumerate(new, len(forecasts))])
        shop.insert("a", [(i, hour(24 * d + h), y, n) for n, (i, d, h, y) in enumerate(sold, len(lines))])
        forecasts, lines = forecasts + new, lines + sold
        found = project.cycle(hour(999 + step)).overall()
        for position, model in enumerate("xz"):
            assert tuple(found[model][key] for key in ("n", "sae", "pinball")) == expected(forecasts, lines, position)
    project.close()
