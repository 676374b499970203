"""`rank` against pandas on the same rows."""

import random

import pandas as pd
import pytest
from pytest import approx

from tests.world import hour

P = {"table": "p", "key": ["store", "sku", "ds"], "time": "ds", "models": ["lgbm", "naive"]}
KEYS = {"actuals": {"table": "a", "value": "y"}, "bucket": "1d", "windows": "7d", "forecast": {"benchmark": "naive"}}


def shop(project, db):
    """The pairs of `lgbm` in the last seven of nine days. One prediction has no actual."""
    rng = random.Random(3)
    cells = [(store, sku, hour(24 * day).date()) for store in (1, 2, 3) for sku in "aAbcd" for day in range(9)]
    rows = [(*cell, *(rng.randrange(5000) / 8 for _ in range(3)), f"aisle {cell[1] < 'b'}") for cell in cells]
    frame = pd.DataFrame(rows, columns=["store", "sku", "ds", "lgbm", "naive", "y", "aisle"])
    db.create("p", "store int, sku text, ds date, lgbm float, naive float", frame.iloc[:, :5])
    db.create("a", "store int, sku text, ds date, y float, aisle text", frame.drop(columns=["lgbm", "naive"])[:-1])
    project.configure(db, predictions=P, **KEYS).once()
    return frame[:-1].query("ds >= @cells[2][2]")


def expected(pairs, by):
    errors = pairs.assign(own=(pairs.lgbm - pairs.y).abs(), theirs=(pairs.naive - pairs.y).abs(), n=1, all=0)
    sums = errors.groupby(by or ["all"])[["n", "own", "theirs"]].sum().sort_values("own", ascending=False)
    return [
        approx(("/".join(map(str, key)) if by else None, n, own / n, own / theirs, own / sums.own.sum()))
        for *key, n, own, theirs in sums.reset_index().to_numpy(object).tolist()
    ]


def ranked(project, *options):
    rows = project.json("rank", "lgbm", *options)
    return [tuple(row[key] for key in ("value", "n", "mae", "rmae", "error_share")) for row in rows]


@pytest.mark.slow
def test_worst_series_and_groups_by_their_share_of_the_error(project, any_db):
    pairs = shop(project, any_db)
    assert ranked(project, "--top", "2") == expected(pairs, ["store", "sku"])[:2]
    assert ranked(project, "--by", "sku", "--top", "2") == expected(pairs, ["sku"])[:2]
    assert ranked(project, "--by", "aisle") == expected(pairs, ["aisle"])


@pytest.mark.slow
def test_totals_are_added_up_before_they_are_scored(project, any_db):
    pairs = shop(project, any_db)
    for by in (["store"], []):
        totals = pairs.groupby([*by, "ds"])[["lgbm", "naive", "y"]].sum().reset_index()
        assert ranked(project, "--totals", *(["--by", *by] if by else [])) == expected(totals, by)


def test_revised_actual_counts_once(project, sqlite):
    sqlite.create("p", "sku text, ds instant, lgbm float", [("a", hour(0), 10), ("b", hour(0), 10)])
    sqlite.create("a", "sku text, ds instant, y float, n int", [("a", hour(0), 99, 1), ("b", hour(0), 7, 2)])
    sqlite.insert("a", [("a", hour(0), 9, 3)])
    actuals = {"table": "a", "value": "y", "arrived": "n"}
    project.configure(sqlite, predictions=P | {"key": ["sku", "ds"], "models": ["lgbm"]}, actuals=actuals).once()
    assert ranked(project, "--top", "1") == [("b", 1, 3, None, 0.75)]
    assert ranked(project, "--totals") == [(None, 1, 20 - 9 - 7, None, 1)]


def test_versions_side_by_side_do_not_double_a_total(project, sqlite):
    rows = [(sku, hour(0), version, 11, 10) for sku in "ab" for version in (1, 2)]
    sqlite.create("p", "sku text, ds instant, version int, lgbm float, y float", rows)
    predictions = P | {"key": ["sku", "ds"], "models": ["lgbm"], "version": "version"}
    project.configure(sqlite, predictions=predictions, actuals={"value": "y"}).once()
    assert ranked(project, "--totals") == [(None, 2, 2, None, 1)]


@pytest.mark.parametrize(("options", "cause"), [(["--by", "aile"], 'Did you mean "aisle"'), (["--top", "0"], "--top")])
def test_option_that_cannot_work_is_named(project, sqlite, options, cause):
    shop(project, sqlite)
    result = project.call("rank", "lgbm", *options)
    assert (result.status, cause in result.err, options[0] in result.err) == (2, True, True)
