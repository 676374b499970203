"""The daemon's own logic, hour by hour, on models whose actuals come in different ways."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from tests.arrivals import DAY, HEALTHY, HOUR, START, Stream, Watched, deliveries, stream
from tests.synthetic import source_settings

QUIET = source_settings(drift=False, inputs=False)


def with_rule(limit, **keys):
    return source_settings(drift=False, alerts=[{"name": "high", "metric": "mae", "above": limit}], **keys)


@pytest.fixture
def random():
    return np.random.default_rng(4)


@pytest.mark.parametrize("kind", HEALTHY)
@pytest.mark.parametrize("seeded_on", [None, 30], ids=["watched", "seeded"])
@pytest.mark.slow
def test_a_healthy_source_is_never_overdue_until_its_join_breaks(random, kind, seeded_on):
    lag = 30 * ("30-day" in kind)
    rows = stream(kind, random, 48 + 2 * lag, 200 if "2%" in kind else 10).broken(39 + lag)
    watched = Watched(QUIET, rows, 48 + 2 * lag, seeded_on and seeded_on + lag)
    # Before a second batch has been watched, nothing tells a weekly one from a job that has stopped.
    assert [alert.name for alert in watched.alerts if alert.fired_at > START + 3 * DAY] == ["overdue"]
    assert watched.hours_of("overdue")[0] > (39 + 2 * lag) * 24


LOADS = {
    "nightly": lambda time: np.ceil(time / DAY) * DAY + 3 * HOUR,
    "nightly on weekdays": lambda time: (
        np.busday_offset(np.ceil(time / DAY).astype("M8[D]"), 0, "forward").astype(int) * DAY + 3 * HOUR
    ),
    "on Saturdays": lambda time: np.ceil((time - START - 5 * DAY) / (7 * DAY)) * 7 * DAY + START + 5 * DAY + 3 * HOUR,
}


@pytest.mark.parametrize("loads", LOADS)
@pytest.mark.parametrize("traffic", ["always", "office hours"])
def test_a_new_model_whose_actuals_come_in_loads_raises_nothing_until_its_join_breaks(random, traffic, loads):
    time = stream("ten minutes", random, 46, 10).time
    if traffic == "office hours":
        time = time[(time % DAY > 9 * HOUR) & (time % DAY < 17 * HOUR) & ((time - START) % (7 * DAY) < 5 * DAY)]
    came = LOADS[loads](time)
    jitter = random.uniform(-1800, 1800, 60)[((came - START) // DAY).astype(int)]
    (alert,) = Watched(QUIET, Stream(time, random.normal(size=len(time)), came + jitter).broken(35), 46).alerts
    assert (alert.name, alert.fired_at > START + 35 * DAY) == ("overdue", True)


@pytest.mark.parametrize(("kind", "usual_hours"), [("ten minutes", 1 / 6), ("a long tail", 24), ("2% labelled", 2)])
@pytest.mark.parametrize("minute", [0, 20, 40])
def test_a_break_is_found_within_the_delay_and_two_buckets_or_twenty_actuals(random, kind, usual_hours, minute):
    breaks, rows = 20.5 + minute / 1440, stream(kind, random, 23, 100)
    (found,) = Watched(QUIET, rows.broken(breaks), 23, seeded_on=19).hours_of("overdue")
    twentieth = (np.sort(rows.came[rows.since(breaks)])[19] - START) / HOUR
    assert found <= np.ceil(max(breaks * 24 + usual_hours + 2, twentieth))


@pytest.mark.parametrize(("share", "is_accepted"), [(0.4, True), (0, False)])
def test_a_lasting_lower_rate_is_accepted_but_never_a_rate_of_none(random, share, is_accepted):
    rows = stream("ten minutes", random, 45, 20).broken(10, random, share)
    (alert,) = Watched(QUIET, rows, 45).alerts
    assert (alert.name, alert.is_accepted, alert.is_open) == ("overdue", is_accepted, not is_accepted)


def test_a_change_to_nightly_loads_is_overdue_three_times_and_then_usual(random):
    rows = stream("ten minutes", random, 40, 20)
    rows = replace(rows, came=np.where(rows.since(20), np.ceil(rows.time / DAY) * DAY, rows.came))
    watched = Watched(QUIET, rows, 40)
    assert [hours // 24 for hours in watched.hours_of("overdue")] == [20, 21, 22]
    assert watched.windows[40 * 24].timing.delay == approx(12 * HOUR, rel=0.1)


@pytest.mark.parametrize("express", [0, 0.1])
def test_slow_deliveries_have_their_true_bias_and_no_alert(random, express):
    settings, rows = source_settings(inputs=False), deliveries(random, 40, express=express)
    watched = Watched(settings, rows, 40, seeded_on=28)
    for found in watched.windows.values():
        inside = (rows.time // HOUR >= found.end - 24) & (rows.time // HOUR < found.end)
        bias = settings.catalog.named("bias")(settings.catalog.sums(found.sums))[0]
        assert bias == approx(rows.error[inside].mean(), abs=1.5)
    assert watched.alerts == []


@pytest.mark.parametrize("express", [0, 0.1])
def test_deliveries_that_become_half_as_slow_again_raise_an_alert_within_two_days(random, express):
    watched = Watched(QUIET, deliveries(random, 34, express=express, slower_from=30), 34, seeded_on=28)
    assert 0 < watched.hours_of("overdue")[0] - 30 * 24 <= 48


@pytest.mark.parametrize("kind", ["a long tail", "3% take up to 90 days", "deliveries"])
@pytest.mark.parametrize(("factor", "slack"), [(100, 1), (3, 2)])
def test_waiting_does_not_delay_an_alert_by_more_than_the_stated_factor(random, kind, factor, slack):
    rows = deliveries(random, 38) if kind == "deliveries" else stream(kind, random, 38, 20)
    limit, rows = 2 * np.abs(rows.error).mean(), rows.worse(30, factor)
    (waiting,), (at_once,) = (
        Watched(with_rule(limit, settle=settle), rows, 38, seeded_on=28).hours_of("high") for settle in ("auto", "0s")
    )
    assert 0 < waiting - 30 * 24 <= slack * (at_once - 30 * 24)


def test_where_late_pairs_err_like_early_ones_half_of_them_is_enough_also_after_the_error_rose(random):
    watched = Watched(QUIET, stream("a long tail", random, 45, 20).worse(32, 10), 45, seeded_on=28)
    assert max(map(watched.behind, watched.windows)) <= 24


def test_a_longer_delay_never_moves_the_window_end_back(random):
    watched = Watched(QUIET, deliveries(random, 60, slower_from=15), 60)
    assert (np.diff([found.end for found in watched.windows.values() if found.timing]) >= 0).all()
    assert watched.windows[60 * 24].timing.delay == approx(72 * HOUR, rel=0.1)


@pytest.mark.slow
def test_drift_on_a_tripled_error_of_slow_deliveries_comes_less_than_twice_as_late_for_waiting(random):
    rows = deliveries(random, 34).worse(30, 3)
    (waiting,), (at_once,) = (
        Watched(source_settings(inputs=False, settle=settle), rows, 34, seeded_on=29).hours_of("drift")
        for settle in ("auto", "0s")
    )
    assert 0 < waiting - 30 * 24 <= 2 * (at_once - 30 * 24)
