"""Every metric against scikit-learn, or its plain formula, on random data."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import mean_pinball_loss

from monitor.metrics import KEYS
from tests.oracle import point_metrics
from tests.world import hour

LEVELS = {0.1: "low", 0.5: "p", 0.9: "high"}


def random_forecasts():
    random = np.random.default_rng(11)
    actuals = pd.DataFrame([(s, hour(t)) for s in "abcde" for t in range(60)], columns=["series", "t"])
    actuals["y"] = np.where(random.random(300) < 0.05, 0, random.normal(8, 6, 300))
    predictions = pd.concat([actuals.assign(model=model) for model in ("m", "naive")], ignore_index=True)
    predictions["p"] = predictions.pop("y") + random.standard_t(3, 600)
    predictions["w"] = random.exponential(2, 600)
    predictions["low"], predictions["high"] = predictions["p"] - random.random(600) * 3, predictions["p"] + 1.5
    return predictions, actuals.sample(frac=0.9, random_state=1)


def expected_metrics(predictions, actuals, weighted):
    pairs = predictions.merge(actuals).merge(
        actuals.assign(t=actuals.t + pd.Timedelta(hours=3)), "left", ["series", "t"]
    )
    pairs = pairs.rename(columns={"y_x": "y", "y_y": "earlier"})
    own = pairs[pairs.model == "m"].merge(pairs[pairs.model == "naive"][["series", "t", "p"]], on=["series", "t"])
    y, p, other, w = own.y, own.p_x, own.p_y, own.w if weighted else own.w * 0 + 1
    expected, benchmark, known = point_metrics(y, p, w), point_metrics(y, other, w), own.earlier.notna()
    return expected | {
        "mase": expected["mae"] / np.average((y - own.earlier).abs()[known], weights=w[known]),
        "rmae": expected["mae"] / benchmark["mae"],
        "owa": (expected["smape"] / benchmark["smape"] + expected["mae"] / benchmark["mae"]) / 2,
        "pinball": np.mean(
            [mean_pinball_loss(y, q, alpha=a, sample_weight=w) for a, q in ((0.1, own.low), (0.5, p), (0.9, own.high))]
        ),
        "interval_coverage": {"0.8": np.average(y.between(own.low, own.high), weights=w)},
        "matched": 0.9,
    }


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
@pytest.mark.slow
def test_every_metric_agrees_with_its_reference(project, any_db, weighted):
    predictions, actuals = random_forecasts()
    any_db.create("p", "series text, t instant, model text, p float, w float, low float, high float", predictions)
    any_db.create("a", "series text, t instant, y float", actuals)
    mapping = {"table": "p", "key": ["series", "t"], "time": "t", "value": "p", "model": "model", "quantiles": LEVELS}
    project.configure(
        any_db,
        predictions=mapping | ({"weight": "w"} if weighted else {}),
        actuals={"table": "a", "value": "y"},
        forecast={"season": "3h", "benchmark": "naive"},
        segments=["series"],
    )
    found, expected = project.once().overall()["m"], expected_metrics(predictions, actuals, weighted)
    assert set(expected) == set(KEYS), "a new metric needs a reference here"
    for key in KEYS:
        assert found[key] == approx(expected[key], rel=1e-9), key

    by_series = {
        row["value"]: row for row in project.json("report", "--window", "all", "--by", "series", "--model", "m")
    }
    expected = expected_metrics(predictions[predictions.series == "c"], actuals, weighted)
    for key in set(KEYS) - {"matched"}:
        assert by_series["c"][key] == approx(expected[key], rel=1e-9), key
