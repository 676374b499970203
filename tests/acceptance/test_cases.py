"""Small inputs with answers worked out by hand, on every database."""

import pytest
from pytest import approx

from tests.world import hour


def score(project, db, actuals, models, kind="float", **source):
    """Hourly actuals, and each model's predictions for them (None where it made none)."""
    db.create("actuals", f"t instant, y {kind}", [(hour(i), y) for i, y in enumerate(actuals)])
    rows = [(hour(i), model, p) for model, own in models.items() for i, p in enumerate(own) if p is not None]
    db.create("predictions", f"t instant, model text, p {kind}", rows)
    predictions = {"table": "predictions", "key": "t", "time": "t", "value": "p", "model": "model"}
    project.configure(db, predictions=predictions, actuals={"table": "actuals", "key": "t", "value": "y"}, **source)
    return project.once().overall()


CASES = {
    "textbook": ([10, 20, 30], [12, 19, 35], {"mae": 8 / 3}),
    "sum_of_errors": ([0] * 10, [2, -1, 4, 3, -4, 2, 6, 3, 2, 9], {"sae": 36, "mae": 3.6, "max_error": 9}),
    "errors_that_cancel": ([5, 5], [7, 3], {"bias": 0, "mae": 2, "rmse": 2}),
    "a_zero_actual": ([0, 100], [5, 110], {"mae": 7.5, "mape": 0.1, "excluded": {"zero_actual": 1}}),
    "only_zero_actuals": ([0, 0], [1, 3], {"mape": None, "wape": None, "mae": 2}),
    "zero_predicted_rightly": ([0, 100], [0, 50], {"smape": 1 / 3}),
    "no_logarithm": ([1, 2, 3], [1, -2, 3], {"mae": 4 / 3, "rmsle": 0, "excluded": {"no_logarithm": 1}}),
    "constant_actuals": ([0.1] * 3, [1.1, 2.1, 3.1], {"mase": None, "r2": None, "mae": 2}),
    "one_pair": ([4], [5], {"n": 1, "mae": 1, "mape": 0.25, "r2": None, "mase": None}),
}


@pytest.mark.slow
def test_arithmetic_cases(project, any_db):
    """Each case is a series with a model of its own, so that one read covers them all."""
    rows = [
        (name, hour(i), y, p)
        for name, (ys, ps, _) in CASES.items()
        for i, (y, p) in enumerate(zip(ys, ps, strict=True))
    ]
    any_db.create("pairs", "name text, t instant, y float, p float", rows)
    predictions = {"table": "pairs", "key": ["name", "t"], "time": "t", "value": "p", "model": "name"}
    project.configure(any_db, predictions=predictions, actuals={"value": "y"}, forecast={"season": "1h"})
    found = project.once().overall()
    for name, (_, _, expected) in CASES.items():
        for key, value in expected.items():
            assert found[name][key] == (value if value is None else approx(value, abs=1e-12)), (name, key)
    assert [alert for alert in project.json("alerts", "--all") if alert["alert"] == "drift"] == []


def test_mae_and_rmse_can_rank_two_models_differently(project, any_db):
    found = score(project, any_db, [5, 8, 11, 14], {"A": [5, 8, 11, 22], "B": [2, 5, 8, 11]}, forecast={"season": "1h"})
    assert [found["A"][key] for key in ("mae", "mse", "rmse", "mase")] == approx([2, 16, 4, 2 / 3])
    assert [found["B"][key] for key in ("mae", "rmse", "bias")] == approx([3, 3, -3])


def test_integer_columns_do_not_divide_as_integers(project, any_db):
    found = score(project, any_db, [4, 5, 7], {"m": [5, 5, 5]}, kind="int")["m"]
    assert (found["mse"], found["mape"]) == approx((5 / 3, (1 / 4 + 2 / 7) / 3), rel=1e-14)


def test_mase_is_scaled_by_the_history_before_scale_until(project, any_db):
    forecast = {"season": "1h", "scale_until": hour(3).isoformat()}
    assert score(project, any_db, [10, 12, 14, 100], {"m": [None, None, None, 96]}, forecast=forecast)["m"]["mase"] == 2


def test_owa_is_taken_on_the_pairs_shared_with_the_benchmark(project, any_db):
    models = {"m": [11, 18, 99], "naive": [10, 10, None]}
    found = score(project, any_db, [10, 20, 30], models, forecast={"season": "1h", "benchmark": "naive"})
    assert found["m"]["owa"] == approx(0.3004, abs=5e-5)
    assert found["m"]["excluded"] == {"no_benchmark": 1}
    assert found["naive"]["owa"] == 1


@pytest.mark.parametrize("scale", [1e-9, 1e12, 1e90])
def test_very_small_and_very_large_values_keep_their_digits(project, db, scale):
    found = score(project, db, [scale, 3 * scale], {"m": [2 * scale, 2 * scale]})["m"]
    assert (found["mae"], found["rmse"]) == approx((scale, scale), rel=1e-12, abs=0)
    assert found["r2"] == approx(0, abs=1e-12)
    if scale < 1:
        assert found["rmsle"] == approx(scale, rel=1e-8, abs=0)


def test_r2_is_absent_where_rounding_would_make_it_wrong(project, sqlite):
    found = score(project, sqlite, [1e9 + 1, 1e9 + 2, 1e9 + 3], {"m": [1e9 + 1, 1e9 + 2, 1e9 + 4]})["m"]
    assert (found["r2"], found["mae"]) == (None, approx(1 / 3))
