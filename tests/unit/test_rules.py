"""Tables of (value, expected state), an hour apart."""

import math

import numpy as np
import pytest

from monitor.alerts.evaluate import evaluate
from monitor.alerts.evaluation import AlertState, Moments
from monitor.analysis.backtest import WholeHistory, replay
from monitor.windows import Tail
from tests.synthetic import series_of, source_settings


def history_of(settings, errors, each=1):
    errors = np.repeat(np.array(errors, dtype=float), each)
    return WholeHistory(series_of(settings, np.arange(len(errors)) // each, errors * 0, errors), {})


def states(errors, each=1, mute=(), window="1h", **rule):
    mute = [{"from": f"1970-01-01T{start:02}:00", "to": f"1970-01-01T{stop:02}:00"} for start, stop in mute]
    settings = source_settings(
        windows=[window], drift=False, mute=mute, alerts=[{"name": "r", "metric": "mae", **rule}]
    )
    history, state, seen = history_of(settings, errors, each), AlertState(), []
    for end in range(1, len(errors) + 1):
        state = evaluate(settings, "m", history, Moments(np.array([end * 3600.0]), np.array([end])), state).state
        seen.append("".join(alert.state[0] for alert in state.open.values()) or "-")
    return "".join(seen)


@pytest.mark.parametrize(
    ("errors", "rule", "expected"),
    [
        ([9, 10, 11, 10], {"above": 10}, "--f-"),
        ([11, 10, 9, 10], {"below": 10}, "--f-"),
        ([11, 11, 9, 11, 11, 11, 9], {"above": 10, "for": "2h"}, "pp-ppf-"),
        ([11, 9, 11, 9, 9, 9], {"above": 10, "keep_firing_for": "90m"}, "fffff-"),
        ([11, math.nan, math.nan, 9], {"above": 10}, "fff-"),
        ([11, math.nan, math.nan, 11], {"above": 10, "for": "1h"}, "pppf"),
        ([11, 11], {"above": 10, "min_pairs": 2}, "--"),
        ([11, 11], {"above": 10, "models": ["other-*"]}, "--"),
        ([5, 11, 10, 2, 1, 5], {"above": 10, "below": 2}, "-f--f-"),
        ([1, math.nan, 1], {"metric": "matched", "below": "50%"}, "-f-"),
    ],
)
def test_life_cycle(errors, rule, expected):
    assert states(errors, **rule) == expected


def test_muted_buckets_raise_no_alert_even_while_a_window_still_holds_them():
    errors = [1, 1, 1, 50, 50, 1, 1, 1, 50]
    assert states(errors, above=10, window="3h") == "---ffff-f"
    assert states(errors, above=10, window="3h", mute=[(3, 4), (4, 5)]) == "--------f"


def test_a_mute_closes_an_alert_and_leaves_no_hole_in_a_count():
    assert states([11, 11, 11, 11], above=10, mute=[(1, 3)]) == "f--f"
    assert states([1] * 9, metric="n", below=3, window="3h", mute=[(3, 5), (6, 7)]) == "ff-------"


def test_a_baseline_learns_nothing_from_muted_buckets():
    errors = [4, 4, 4, 40, 40, 8]
    assert states(errors, each=5, rises="25%", baseline="3h", mute=[(3, 5)]) == "-----f"


def test_a_baseline_is_frozen_so_that_it_cannot_absorb_the_incident():
    assert states([4, 4, 4, 5, 4] + [8] * 10 + [5], each=5, rises="25%", baseline="3h") == "-----" + "f" * 10 + "-"


def test_a_fall_is_judged_against_a_frozen_baseline_too():
    errors = [4, 4, 4, 3.5, 2, 2, 2, 2, 4, 8]
    assert states(errors, each=5, falls="25%", baseline="3h") == "----ffff--"
    assert states(errors, each=5, falls="25%", rises="25%", baseline="3h") == "----ffff-f"


@pytest.mark.parametrize(("answered", "expected"), [(80, []), (50, ["50% below its baseline of 100%"])])
def test_a_share_can_fall(answered, expected):
    settings = source_settings(windows=["1h"], drift=False, alerts=[{"name": "r", "metric": "matched", "falls": "25%"}])
    actuals = np.where(np.arange(400) < 300 + answered, 0, np.nan)
    history = WholeHistory(series_of(settings, np.arange(400) // 100, actuals, np.ones(400)), {})
    assert [alert.summary.split(", ")[1][:30] for alert in replay(settings, "m", history, math.inf)] == expected


@pytest.mark.parametrize(("metric", "known", "certain"), [("mae", 60, 12), ("mae", 40, None), ("rmse", 30, 13.42)])
def test_the_unsettled_tail_fires_once_its_known_error_alone_is_too_much(metric, known, certain):
    settings = source_settings(windows=["1h"], drift=False, alerts=[{"name": "r", "metric": metric, "above": 10}])
    errors = [1] * 10 + [known] * 2 + [math.nan] * 8
    history = WholeHistory(series_of(settings, np.arange(20) // 10, np.multiply(errors, 0), np.nan_to_num(errors)), {})
    run = evaluate(settings, "m", history, Moments(np.array([7200.0]), np.array([1]), Tail(2, 1)), AlertState())
    assert [alert.summary.split(",")[0] for alert in run.changes] == [f"{metric} over 1h is at least {certain}"] * bool(
        certain
    )


def test_an_alert_that_is_held_open_has_its_present_value():
    settings = source_settings(
        windows=["1h"], drift=False, alerts=[{"name": "r", "metric": "mae", "above": 5, "keep_firing_for": "1d"}]
    )
    moments = Moments(np.array([3600.0, 7200.0]), np.array([1, 2]))
    run = evaluate(settings, "m", history_of(settings, [9, 2]), moments, AlertState())
    assert {key: run.values[key] for key in run.open} == {("r", "", ""): 2}


def test_a_fixed_baseline_catches_a_creep_that_a_pooled_one_follows():
    creep = [100 * 1.05**i for i in range(8)]
    assert states(creep, each=5, rises="25%", baseline="2h") == "--------"
    assert states(creep, each=5, rises="25%", baseline={"from": "1970-01-01", "to": "1970-01-01T01:00"}) == "-----fff"


def test_a_sum_is_compared_with_a_baseline_of_the_same_length():
    assert states([1, 1, 1, 1, 3], each=100, metric="sae", rises="25%", baseline="10h") == "----f"


@pytest.mark.parametrize("metric", ["mae", "rmse"])
def test_a_rise_within_sampling_noise_does_not_fire(metric):
    settings = source_settings(drift=False, alerts=[{"name": "r", "metric": metric, "rises": "25%"}])
    random, fired = np.random.default_rng(3), {1: 0, 2: 0}
    for factor in fired:
        for _ in range(20):
            buckets = np.sort(random.integers(0, 56 * 24, 56 * 20))
            errors = random.normal(size=len(buckets)) * np.where(buckets > 35 * 24, factor, 1)
            alerts = replay(settings, "m", WholeHistory(series_of(settings, buckets, errors * 0, errors), {}), math.inf)
            fired[factor] += any(alert.fired_at > 28 * 86400 for alert in alerts)
    assert fired[1] <= 1
    assert fired[2] >= 19
