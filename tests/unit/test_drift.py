"""`drift` on seeded streams whose changes are known. Times are in buckets, and errors normal, unless a test says so."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from monitor.alerts.alert import Subject, breach
from monitor.alerts.drift.cache import DriftCache
from monitor.alerts.drift.check import check_drift
from monitor.alerts.evaluation import AlertState, Evaluation, Moments
from monitor.base.times import iso
from monitor.windows import Tail
from tests.streams import history_of, judge, replay
from tests.synthetic import source_settings

pytestmark = pytest.mark.filterwarnings("error")

HOUR, DAY, WEEK = 3600, 24, 168
PLAIN, BY_CITY = source_settings(), source_settings(segments=["city"])
MAE = np.sqrt(2 / np.pi)  # of standard normal errors


def sized(bucket):
    return source_settings(bucket=bucket, windows=[bucket])


def rows(length, *changes, per_bucket=20, seed=0):
    """Each pair's bucket and error, which is multiplied by each (start, stop, factor)."""
    bucket = np.repeat(np.arange(length), per_bucket)
    error = np.random.default_rng(seed).standard_normal(bucket.size)
    for start, stop, factor in changes:
        error[(bucket >= start) & (bucket < stop)] *= factor
    return bucket, error


def stream(length, *changes, settings=PLAIN, **options):
    return history_of(settings, *rows(length, *changes, **options))


def cities(size, shares=(0.04, 0.16, 0.3, 0.5), seed=1):
    return np.array(["Oslo", "Rome", "Bern", "Riga"])[np.random.default_rng(seed).choice(4, size, p=shares)]


def fired(alerts):
    return [alert.fired_at // HOUR for alert in alerts]


def said(alert):
    """The MAE, the pairs and the expected MAE in its first sentence."""
    found = re.search(r" is (?:at least )?([\d.]+) \(([\d,]+) pair.*?against ([\d.]+) expected", alert.summary)
    return [float(number.replace(",", "")) for number in found.groups()]


@pytest.mark.parametrize(
    ("bucket", "learn", "accept", "within"),
    [
        ("1s", 480, 1008, 20),
        ("1m", 7 * 1440, 21 * 1440, 10),
        ("5m", 10 * 288, 21 * 288, 5),
        ("1h", 240, 21 * 24, 2),
        ("6h", 40, 21 * 4, 2),
        ("1d", 21, 28, 2),
        ("7d", 12, 13, 2),
        ("1mo", 12, 12, 2),
    ],
)
def test_lasting_rise_fires_once_and_is_accepted_at_the_documented_time(bucket, learn, accept, within):
    settings, onset, length = sized(bucket), 2 * learn, 3 * learn + accept + 30
    history = stream(length, (onset, length, 3), settings=settings)
    assert [bool(judge(settings, history, [end]).notes) for end in (learn - 1, learn)] == [True, False]
    [alert] = replay(settings, history)
    began, closed = map(settings.grid.bucket, (alert.fired_at, alert.resolved_at))
    assert onset < began <= onset + within
    assert (closed, alert.is_accepted) == (began + accept, True)


def test_acceptance_says_that_the_model_is_still_worse_and_by_how_much():
    first, second = replay(PLAIN, stream(1700, (700, 1700, 2), (1500, 1700, 2)))
    assert float(re.search(r"Not recovered after 21d: the model is still (\d+)% worse", first.summary)[1]) == (
        pytest.approx(100, abs=10)
    )
    assert 1500 < second.fired_at / HOUR < 1506


def test_alert_resolves_a_day_after_the_error_comes_back_and_the_next_incident_is_seen():
    first, second = replay(PLAIN, stream(1700, (700, 800, 5), (1400, 1700, 1.5)))
    assert not first.is_accepted
    assert 820 <= first.resolved_at / HOUR <= 830
    assert 1400 < second.fired_at / HOUR < 1412


@pytest.mark.parametrize("days", [3, 10, 18])
def test_past_incident_causes_no_alert_while_it_leaves_the_reference(days):
    assert len(replay(PLAIN, stream(120 * DAY, (30 * DAY, (30 + days) * DAY, 3)))) == 1


@pytest.mark.parametrize("per_bucket", [1, 20])
def test_error_that_was_high_for_six_weeks_and_fixed_for_two_fires_when_it_breaks_again(per_bucket):
    history = stream(19 * WEEK, (10 * WEEK, 16 * WEEK, 3), (18 * WEEK, 19 * WEEK, 3), per_bucket=per_bucket)
    first, second = fired(replay(PLAIN, history))
    assert 0 < first - 10 * WEEK <= DAY
    assert 0 < second - 18 * WEEK <= DAY


@pytest.mark.parametrize("weeks", [2, 3, 4])
@pytest.mark.parametrize(("per_bucket", "factor"), [(1, 0.5), (20, 0.7)])
def test_rolling_back_a_better_version_fires(weeks, per_bucket, factor):
    back = (10 + weeks) * WEEK
    [at] = fired(replay(PLAIN, stream(back + WEEK, (10 * WEEK, back, factor), per_bucket=per_bucket)))
    assert 0 < at - back <= 2 * DAY


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("per_bucket", "factor"), [(20, 1.25), (1, 1.6)])
def test_small_rise_does_not_flap(per_bucket, factor, seed):
    assert len(replay(PLAIN, stream(1600, (700, 1600, factor), per_bucket=per_bucket, seed=seed))) == 1


def test_error_that_comes_and_goes_is_held_after_its_first_relapse():
    assert len(replay(PLAIN, stream(1400, *((start, start + 12, 4) for start in range(700, 1100, 72))))) == 2


def test_alert_says_what_was_expected_and_why():
    bucket, error = rows(800, (700, 800, 2))
    [alert] = replay(PLAIN, history_of(PLAIN, bucket, error))
    mae, pairs, expected = said(alert)
    assert mae == pytest.approx(abs(error[bucket < alert.fired_at / HOUR][-int(pairs) :]).mean(), rel=1e-3)
    assert expected == pytest.approx(MAE, rel=0.05)
    assert alert.summary.endswith("expected for days like these: its usual level at these times.")

    grown = np.where(bucket >= 700, 2, 1)
    [alert] = replay(PLAIN, history_of(PLAIN, bucket, error * grown * grown, 100.0 * grown))
    _, pairs, expected = said(alert)
    assert expected == pytest.approx(MAE * grown[bucket < alert.fired_at / HOUR][-int(pairs) :].mean(), rel=0.05)
    assert "is usual, and the target is larger" in alert.summary


def test_value_is_past_the_threshold_just_when_the_alert_fires():
    history, state = stream(720, (700, 720, 2)), None
    for end in range(680, 720):
        run = judge(PLAIN, history, [end], state)
        [(subject, threshold)], state = run.watched.items(), run.state
        assert (run.values[subject.key] > threshold) == bool(run.open)
    assert run.open


def solar(days, seed=0):
    """Output that is 0 at night and six times higher in summer, with clouds; the error is in proportion."""
    rng, hour = np.random.default_rng(seed), np.arange(days * DAY)
    season = -np.cos(2 * np.pi * hour / DAY / 365)
    actual = 100 * np.maximum(0.4 * season - np.cos(2 * np.pi * hour / DAY), 0) * (1 + 0.2 * season)
    actual *= np.repeat(rng.uniform(0.5, 1, days), DAY)
    return hour, actual * rng.normal(0, 0.15, hour.size), actual


def test_solar_forecast_is_quiet_in_spring_unless_its_error_outgrows_the_output():
    hour, error, actual = solar(200)
    assert abs(error[150 * DAY :]).mean() > 3 * abs(error[: 30 * DAY]).mean()
    assert not replay(PLAIN, history_of(PLAIN, hour, error, actual))
    [at] = fired(replay(PLAIN, history_of(PLAIN, hour, error * np.where(hour >= 100 * DAY, 3, 1), actual)))
    assert 0 < at - 100 * DAY <= 3 * DAY


@pytest.mark.parametrize("weeks_to_double", [1, 8])
def test_growing_target_is_quiet_while_the_error_is_in_proportion(weeks_to_double):
    bucket, error = rows(12 * WEEK)
    size, city = 2 ** (np.maximum(bucket - 8 * WEEK, 0) / WEEK / weeks_to_double), cities(bucket.size)
    for grown in (size, np.where(city == "Rome", size, 1)):
        actual = grown * np.random.default_rng(2).normal(100, 10, bucket.size)
        assert not replay(BY_CITY, history_of(BY_CITY, bucket, error * grown, actual, city=city))


def test_actuals_that_run_away_from_the_predictions_do_not_excuse_themselves():
    bucket, error = rows(800, (700, 800, 3))
    [at] = fired(replay(PLAIN, history_of(PLAIN, bucket, -abs(error), 0.1 + abs(error))))
    assert 700 < at <= 703


def test_doubling_is_found_in_an_error_that_wanders_but_not_when_the_target_got_as_much_harder():
    rng, hour = np.random.default_rng(3), np.arange(11 * WEEK)
    hardness = np.repeat(np.exp(rng.normal(0, 0.4, hour.size // DAY)), DAY)
    shocks = hardness * rng.standard_normal(hour.size)

    def alerts(to_error, to_target):
        error, target = (
            np.convolve(shocks * np.where(hour >= 10 * WEEK, by, 1), 0.9 ** np.arange(50))[: hour.size]
            for by in (to_error, to_target)
        )
        return replay(PLAIN, history_of(PLAIN, hour, error, 1000 + 3 * target))

    assert not alerts(2, 2)
    [at] = fired(alerts(2, 1))
    assert 0 < at - 10 * WEEK <= 3 * DAY


@pytest.mark.parametrize("seed", range(3))
def test_small_segment_that_doubles_fires_under_its_own_name_and_resolves(seed):
    bucket, error = rows(1400, seed=seed)
    city = cities(bucket.size)
    error[(city == "Oslo") & (bucket >= 1000) & (bucket < 1200)] *= 2
    [alert] = replay(BY_CITY, history_of(BY_CITY, bucket, error, city=city))
    assert (alert.segment, alert.value) == ("city", "Oslo")
    assert "for city = Oslo" in alert.summary
    assert 1000 < alert.fired_at / HOUR < 1000 + 4 * DAY
    assert 1200 < alert.resolved_at / HOUR < 1200 + 8 * DAY


@pytest.mark.parametrize("hit", [("Oslo",), ("Riga",), ("Oslo", "Rome", "Bern", "Riga")])
def test_one_cause_gives_one_alert_until_it_is_accepted_and_after(hit):
    settings, (bucket, error) = source_settings(segments=["city", "country"]), rows(2000)
    city = cities(bucket.size)
    error[np.isin(city, hit) & (bucket >= 1000)] *= 5
    [alert] = replay(settings, history_of(settings, bucket, error, city=city, country=np.char.upper(city)))
    assert alert.is_accepted
    assert alert.value.title() in ("", *hit[: len(hit) == 1])


def test_segment_that_fires_does_not_hide_a_fault_of_the_whole_model():
    bucket, error = rows(1200, (1150, 1200, 2))
    city = cities(bucket.size)
    error[(city == "Oslo") & (bucket >= 1000)] *= 3
    alerts = replay(BY_CITY, history_of(BY_CITY, bucket, error, city=city))
    assert [alert.value for alert in alerts] == ["Oslo", ""]
    assert 1150 < fired(alerts)[1] <= 1156


def test_segment_is_quiet_when_only_the_others_improve():
    bucket, error = rows(1200)
    city = cities(bucket.size)
    error[(city != "Rome") & (bucket >= 1000)] *= 0.3
    assert not replay(BY_CITY, history_of(BY_CITY, bucket, error, city=city))


@pytest.mark.parametrize("kind", ["lasting errors", "rare sales"])
def test_a_hundred_healthy_stores_with_a_pair_a_day_are_quiet(kind):
    settings, rng = source_settings(bucket="1d", windows=["1d"], segments=["store"]), np.random.default_rng(0)
    day, store = (grid.ravel() for grid in np.mgrid[:365, :100])
    error = rng.standard_normal((365, 100))
    for row in range(1, 365):
        error[row] += 0.8 * error[row - 1]
    error = error.ravel() if kind == "lasting errors" else -rng.poisson(rng.gamma(0.7, 0.3, 100)[store]) * 1.0
    assert len(replay(settings, history_of(settings, day, error, store=store))) <= 2


def test_alert_of_a_segment_that_is_gone_closes():
    bucket, error = rows(1700)
    city = cities(bucket.size)
    city[(city == "Oslo") & (bucket >= 1100)] = "Rome"
    error[(city == "Oslo") & (bucket >= 1000)] *= 3
    history = history_of(BY_CITY, bucket, error, city=city)
    [alert] = replay(BY_CITY, history)
    assert alert.summary.endswith("Closed: this city is retired.")
    [alert] = judge(PLAIN, history, [1101], judge(BY_CITY, history, [1100]).state).changes
    assert alert.summary.endswith("Closed: its breakdown was removed.")


@pytest.mark.parametrize(("factor", "says_so"), [(1, True), (3, False)])
def test_alert_says_when_traffic_moved_to_a_harder_segment_and_none_is_worse(factor, says_so):
    bucket, error = rows(1200, (1000, 1200, factor))
    city = np.where(bucket < 1000, cities(bucket.size), cities(bucket.size, (0.5, 0.1, 0.2, 0.2)))
    [alert] = replay(BY_CITY, history_of(BY_CITY, bucket, error * np.where(city == "Oslo", 4, 1), city=city))
    assert bool(re.search("Traffic moved to a harder segment.*city = Oslo", alert.summary)) == says_so


def test_first_run_fires_for_a_carrier_that_has_been_12_times_worse_for_30_hours():
    bucket, error = rows(1500, per_bucket=8)
    city = cities(bucket.size)
    error[(city == "Oslo") & (bucket >= 1470)] *= 12
    history = history_of(BY_CITY, bucket, error, city=city)
    assert [alert.state for alert in replay(BY_CITY, history)] == ["firing"]
    assert [(alert.state, alert.value) for alert in judge(BY_CITY, history, [1500]).changes] == [("firing", "Oslo")]


@pytest.mark.parametrize(("stop", "states"), [(1600, ["firing"]), (1520, [])])
def test_first_run_and_a_restart_tell_only_of_what_is_wrong_now(stop, states):
    history = stream(1600, (1500, stop, 5))
    for state in (None, judge(PLAIN, history, [1450]).state):
        assert [alert.state for alert in judge(PLAIN, history, [1600], state).changes] == states


def test_first_run_fires_for_a_rise_that_the_reference_has_begun_to_absorb():
    history = stream(5 * WEEK, (16 * DAY, 5 * WEEK, 1.25))
    assert [alert.state for alert in replay(PLAIN, history)] == ["firing"]
    assert judge(PLAIN, history, [5 * WEEK]).open


@pytest.mark.parametrize(("size", "per_bucket", "unit"), [("1h", 10, 12), ("1d", 60, 2), ("1mo", 60, 1)])
def test_one_call_per_end_gives_the_same_as_one_call_for_all(size, per_bucket, unit):
    settings = source_settings(bucket=size, windows=[size], segments=["city"])
    bucket, error = rows(120 * unit, (30 * unit, 33 * unit, 4), (72 * unit, 120 * unit, 3), per_bucket=per_bucket)
    city, kept = cities(bucket.size), (np.random.default_rng(1).random(bucket.size) > 0.1)[bucket]
    error[(city == "Rome") & (bucket >= 50 * unit) & (bucket < 56 * unit)] *= 2.5
    history = history_of(settings, bucket[kept], error[kept], city=city[kept])
    together = judge(settings, history, history.series.buckets + 1).changes
    assert any(alert.is_accepted for alert in together)
    state, cache, apart = AlertState(), DriftCache(), []
    for end in (history.series.buckets + 1).tolist():
        run = judge(settings, replace(history, series=history.series.between(0, end)), [end], state, cache)
        state, apart = AlertState(run.open, json.loads(json.dumps(run.detectors, allow_nan=False))), apart + run.changes
    assert apart == together


def test_revised_buckets_are_not_answered_from_the_cache():
    cache = DriftCache()
    state = judge(PLAIN, stream(700), [699], cache=cache).state
    cache.forget(PLAIN, range(500))
    assert not state.open
    assert judge(PLAIN, stream(700, (0, 500, 0.3)), [700], state, cache).open


@pytest.mark.parametrize("hit", ["all", "Oslo"])
def test_many_small_revisions_fire_as_soon_as_without_the_cache(hit):
    bucket, error = rows(end := 6 * WEEK + 20, per_bucket=50)
    city = cities(bucket.size)
    revised = np.flatnonzero((bucket >= 6 * WEEK) & ((city == hit) | (hit == "all")))
    cache, steps = DriftCache(), np.array_split(np.random.default_rng(2).permutation(revised), 40)
    state = judge(BY_CITY, history_of(BY_CITY, bucket, error, city=city), [end], cache=cache).state
    for step in steps:
        error[step] += np.sign(error[step]) * (4 if hit == "Oslo" else 0.5)
        history = history_of(BY_CITY, bucket, error, city=city)
        cache.forget(BY_CITY, bucket[step].tolist())
        cached, afresh = (judge(BY_CITY, history, [end], state, own).open.keys() for own in (cache, None))
        assert cached == afresh
        if afresh:
            return
    pytest.fail("it never fired")


def test_alert_resolves_at_once_when_its_cause_is_revised_away():
    cache = DriftCache()
    state = judge(PLAIN, stream(702, (700, 702, 5)), [702], cache=cache).state
    cache.forget(PLAIN, [700, 701])
    assert [alert.state for alert in judge(PLAIN, stream(702), [702], state, cache).changes] == ["resolved"]


def test_muted_span_neither_fires_nor_is_learnt():
    settings = source_settings(segments=["city"], mute=[{"from": iso(300 * HOUR), "to": iso(1000 * HOUR)}])
    bucket, error = rows(1200, (300, 1000, 3), (1100, 1200, 2))
    [at] = fired(replay(settings, history_of(settings, bucket, error, city=cities(bucket.size))))
    assert 1100 < at <= 1104


@pytest.mark.parametrize(("factor", "states"), [(3, []), (10, ["firing"])])
def test_unsettled_tail_fires_only_when_the_known_error_is_enough(factor, states):
    """A quarter of the actuals of the last 48 buckets are in."""
    bucket, error = rows(748, (724, 748, factor), per_bucket=80)
    is_in = (bucket < 700) | (np.arange(bucket.size) % 4 == 0)
    history = history_of(PLAIN, bucket[is_in], error[is_in])
    history.series["predictions"][:] = 80
    run, cache = Evaluation(PLAIN, "m", {}, {}), DriftCache()
    for end in (700, 700, 701):
        check_drift(run, history, Moments(np.array([748.0 * HOUR]), np.array([end]), Tail(748, 1)), cache)
    assert [alert.state for alert in run.changes] == states
    for alert in run.changes:
        assert "at least" in alert.summary
        assert said(alert)[0] == pytest.approx(factor * MAE / 4, rel=0.15)


def test_alert_of_an_earlier_release_stays_open_against_the_level_before_it():
    history, alert = stream(1300, (700, 1000, 3)), breach(None, Subject("m", "drift", metric="mae"), 701 * HOUR, "Old.")
    old = {"incident": {"reference": {"level": MAE}, "since": 700, "fired": 701, "relapse": False}, "calm_from": 0}
    state = AlertState({alert.key: alert}, {"judged": 900, "drift": old})
    assert not judge(PLAIN, history, [900], state).changes
    [closed] = judge(PLAIN, history, np.arange(900, 1300), state).changes
    assert (closed.fired_at, closed.is_accepted) == (alert.fired_at, False)
    assert 1020 <= closed.resolved_at / HOUR <= 1030


@pytest.mark.parametrize("gap", [100, 600, 3000])
def test_gap_neither_fires_nor_ends_an_incident(gap):
    def states(length, *changes):
        bucket, error = rows(length, *changes)
        history = history_of(PLAIN, bucket + gap * (bucket >= 720), error)
        return [alert.state for alert in replay(PLAIN, history, np.arange(length + gap) + 1)]

    assert states(1100) == []
    assert states(760, (700, 760, 3)) == ["firing"]


@pytest.mark.parametrize("per_bucket", [1, 10])
@pytest.mark.parametrize("jitter", [0, 1e-14])
@pytest.mark.parametrize("level", [0, 0.1])
def test_constant_error_fires_only_when_it_rises(level, jitter, per_bucket):
    bucket, noise = rows(1100, (800, 1100, 4), per_bucket=per_bucket)
    [at] = fired(replay(PLAIN, history_of(PLAIN, bucket, level + jitter * noise + (bucket >= 1000))))
    assert 1000 < at <= 1006


def test_one_pair_and_no_weight_are_still_learning():
    for history in (history_of(PLAIN, [5], 3.0), history_of(PLAIN, *rows(700), weight=0.0)):
        assert judge(PLAIN, history, [700]).notes == {"drift": "still learning"}


@pytest.mark.parametrize(("before", "after"), [(1e-100, 3e-100), (1e99, 3e99), (1e-100, 1e100), (0, 1e100)])
def test_extreme_values_fire_and_resolve(before, after):
    bucket, error = rows(1000)
    error *= np.where((bucket >= 700) & (bucket < 750), after, before)
    alerts = replay(BY_CITY, history_of(BY_CITY, bucket, error, 100 * before, city=cities(bucket.size)))
    assert [(alert.state, alert.is_accepted) for alert in alerts] == [("resolved", False)]


@pytest.mark.parametrize("per_bucket", [1, 20])
def test_lone_outliers_neither_fire_nor_hide_a_rise(per_bucket):
    bucket, error = rows(1100, (1000, 1100, 3), per_bucket=per_bucket)
    actual, strays = np.full(bucket.size, 100.0), np.array([100, 400, 600, 610, 800, 990]) * per_bucket
    error[strays], actual[strays] = -1e9, 1e9
    error[np.flatnonzero(bucket == 700)[:2]] = 50
    [at] = fired(replay(BY_CITY, history_of(BY_CITY, bucket, error, actual, city=cities(bucket.size))))
    assert 1000 < at < 1024


@pytest.mark.parametrize("size", ["1m", "5m", "1h"])
def test_daily_and_weekly_cycles_do_not_fire(size):
    settings = sized(size)
    bucket, error = rows(int(30 * 86400 / settings.bucket.seconds), per_bucket=5)
    days = bucket * settings.bucket.seconds / 86400
    error *= np.exp(0.6 * np.cos(2 * np.pi * days)) * np.where(days % 7 >= 5, 1.5, 1)
    assert not replay(settings, history_of(settings, bucket, error))


@pytest.mark.parametrize("seed", range(8))
def test_skewed_weights_fire_only_for_a_real_rise(seed):
    mapping = {"table": "p", "key": "id", "time": "t", "value": "p", "weight": "w"}
    settings, (bucket, error) = source_settings(predictions=mapping), rows(1400, (1300, 1400, 2), seed=seed)
    weight = np.random.default_rng(100 + seed).lognormal(0, 2, bucket.size)
    [at] = fired(replay(settings, history_of(settings, bucket, error, weight=weight)))
    assert at > 1300


def test_falling_error_never_fires():
    assert not replay(PLAIN, stream(1400, (700, 1400, 0.3)))
