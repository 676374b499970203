"""The drift detector, on seeded streams whose changes are known and on real forecasts."""

from __future__ import annotations

import json
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from monitor.alerts.drift import Errors, judge, span

pytestmark = pytest.mark.filterwarnings("error")

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
HOUR, DAY, WEEK, MONTH = 3600, 86400, 7 * 86400, 2629746


def sums(bucket, error, weight=None, actual=100.0):
    weight = np.ones(len(bucket)) if weight is None else weight
    buckets, starts = np.unique(bucket, return_index=True)
    terms = np.ones(len(bucket)), weight, weight * abs(error), weight * error**2, weight * error, weight * abs(actual)
    return Errors(buckets, *(np.add.reduceat(x, starts) for x in terms), np.maximum.reduceat(abs(error), starts))


def normal_rows(length, per_bucket=20, seed=0):
    bucket = np.repeat(np.arange(length), per_bucket)
    return bucket, np.random.default_rng(seed).standard_normal(bucket.size)


def stream(length, *changes, per_bucket=20, seed=0):
    """Standard normal errors, multiplied by each (start, end, factor)."""
    bucket, error = normal_rows(length, per_bucket, seed)
    for start, end, factor in changes:
        error[(bucket >= start) & (bucket < end)] *= factor
    return sums(bucket, error)


def replay(errors, seconds=HOUR):
    """The verdict at every bucket's end, gaps included, by end."""
    ends = np.arange(errors.bucket[0], errors.bucket[-1] + 1) + 1
    return dict(zip(ends.tolist(), judge(errors, seconds, ends, {}, {}), strict=True))


def at(errors, end, memory=None, cache=None):
    return judge(errors, HOUR, np.array([end]), memory or {}, {} if cache is None else cache)[0]


def story(verdicts):
    return [status for status, _ in groupby(verdict.status for verdict in verdicts.values())]


def starts(verdicts, status="drifting"):
    return [next(run) for key, run in groupby(verdicts, lambda end: verdicts[end].status) if key == status]


@pytest.mark.parametrize(
    ("seconds", "learn", "accept", "within"),
    [
        (1, 480, 1008, 20),
        (60, 7 * 1440, 21 * 1440, 10),
        (300, 10 * 288, 21 * 288, 5),
        (HOUR, 240, 21 * 24, 2),
        (6 * HOUR, 40, 21 * 4, 2),
        (DAY, 21, 28, 2),
        (WEEK, 12, 13, 2),
        (MONTH, 12, 12, 2),
    ],
)
def test_lasting_rise_fires_once_and_is_accepted_at_the_documented_time(seconds, learn, accept, within):
    onset, length = 2 * learn, 3 * learn + accept + 30
    verdicts = replay(stream(length, (onset, length, 3), per_bucket=20), seconds)
    assert story(verdicts) == ["learning", "normal", "drifting", "accepted", "normal"]
    assert starts(verdicts, "normal")[0] == learn
    [fired] = starts(verdicts)
    assert onset < fired <= onset + within
    assert [end for end, verdict in verdicts.items() if verdict.status == "accepted"] == [fired + accept]
    assert span(seconds) <= 20160


def test_further_rise_after_acceptance_fires_again():
    verdicts = replay(stream(1700, (700, 1700, 2), (1500, 1700, 2)))
    assert story(verdicts) == ["learning", "normal", "drifting", "accepted", "normal", "drifting"]
    assert 1500 < starts(verdicts)[1] < 1506


def test_alert_resolves_a_day_after_the_error_comes_back_and_the_next_incident_is_seen():
    verdicts = replay(stream(1700, (700, 800, 5), (1400, 1700, 1.5)))
    assert story(verdicts) == ["learning", "normal", "drifting", "normal", "drifting"]
    assert 820 <= starts(verdicts, "normal")[1] <= 830
    assert 1400 < starts(verdicts)[1] < 1412


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("per_bucket", "factor"), [(20, 1.25), (1, 1.6)])
def test_small_rise_does_not_flap(per_bucket, factor, seed):
    assert len(starts(replay(stream(1600, (700, 1600, factor), per_bucket=per_bucket, seed=seed)))) == 1


def test_error_that_comes_and_goes_is_held_after_its_first_relapse():
    bursts = [(start, start + 12, 4) for start in range(700, 1100, 72)]
    assert len(starts(replay(stream(1400, *bursts)))) == 2


def test_figures_describe_the_window_and_the_baseline_stays_frozen():
    errors = stream(1100, (700, 1100, 2))
    verdicts = replay(errors)
    for end in range(600, 1100):
        verdict, rows = verdicts[end], slice(end - verdicts[end].window, end)
        assert verdict.pairs == 20 * verdict.window
        assert verdict.value == pytest.approx(errors.abs_error[rows].sum() / verdict.pairs)
        assert verdict.baseline == pytest.approx(np.sqrt(2 / np.pi), rel=0.06)
        assert (verdict.value > verdict.threshold) == (verdict.status == "drifting")


def test_first_call_in_the_middle_of_an_incident_fires_and_dates_it():
    verdict = at(stream(1600, (1520, 1600, 2)), 1600)
    assert verdict.status == "drifting"
    assert abs(verdict.since - 1520) <= 2


def test_first_call_after_an_incident_is_over_stays_quiet():
    assert at(stream(1600, (1500, 1520, 5)), 1600).status == "normal"


@pytest.mark.parametrize(("seconds", "per_bucket", "unit"), [(HOUR, 3, 24), (DAY, 20, 2), (MONTH, 20, 1)])
def test_one_call_per_end_gives_the_same_as_one_call_for_all(seconds, per_bucket, unit):
    errors = stream(80 * unit, (20 * unit, 23 * unit, 4), (45 * unit, 80 * unit, 3), per_bucket=per_bucket)
    errors = errors.take(np.random.default_rng(1).random(errors.n.size) > 0.1)
    together = replay(errors, seconds)
    assert "accepted" in story(together)
    memory, cache = {}, {}
    for end, expected in together.items():
        [verdict] = judge(errors.between(end - span(seconds), end), seconds, np.array([end]), memory, cache)
        assert repr(verdict) == repr(expected)
        assert (verdict.memory is memory) == (verdict.memory == memory)
        memory = json.loads(json.dumps(verdict.memory, allow_nan=False))


def test_buckets_before_the_span_count_for_nothing():
    errors = stream(2500, (0, 500, 9))
    for end in (2400, 2423):
        assert at(errors, end) == at(errors.between(end - span(HOUR), end), end)


def test_revised_history_is_not_answered_from_the_cache():
    cache = {}
    assert at(stream(700), 700, cache=cache).status == "normal"
    assert at(stream(700, (0, 650, 0.3)), 700, cache=cache).status == "drifting"


def test_repeated_and_skipped_ends_keep_one_incident():
    errors = stream(1500, (700, 1500, 3))
    fired = at(errors, 705)
    assert at(errors, 705, fired.memory).memory is fired.memory
    accepted = at(errors, 1400, fired.memory)
    assert accepted.status == "accepted"
    assert at(errors, 1400, accepted.memory).status == "normal"


def test_alert_resolves_when_its_cause_is_revised_away():
    fired = at(stream(702, (700, 702, 5)), 702)
    assert fired.status == "drifting"
    assert judge(stream(800), HOUR, np.arange(702, 800), fired.memory, {})[-1].status == "normal"


@pytest.mark.parametrize("gap", [100, 600, 3000])
def test_gap_neither_fires_nor_ends_an_incident(gap):
    def without_gap(errors):
        return errors.take((errors.bucket < 720) | (errors.bucket >= 720 + gap))

    assert not starts(replay(without_gap(stream(1100 + gap))))
    verdicts = replay(without_gap(stream(760 + gap, (700, 760 + gap, 3))))
    assert story(verdicts) == ["learning", "normal", "drifting"]


@pytest.mark.parametrize("per_bucket", [1, 10])
@pytest.mark.parametrize("jitter", [0, 1e-14])
@pytest.mark.parametrize("level", [0, 0.1])
def test_constant_error_fires_only_when_it_rises(level, jitter, per_bucket):
    bucket, noise = normal_rows(1100, per_bucket)
    error = level + jitter * noise * np.where(bucket > 800, 4, 1) + (bucket >= 1000)
    [fired] = starts(replay(sums(bucket, error)))
    assert 1000 < fired <= 1006


def test_no_pairs_one_pair_and_no_weight_are_still_learning():
    one = sums(np.array([5]), np.array([3.0]))
    bucket, error = normal_rows(700)
    for errors in (one.take(slice(0)), one, sums(bucket, error, np.zeros(bucket.size))):
        verdict = at(errors, 700)
        assert verdict.status == "learning"
        assert np.isnan(verdict.value)


@pytest.mark.parametrize(("before", "after"), [(1e-100, 3e-100), (1e99, 3e99), (1e-100, 1e100), (0, 1e100)])
def test_extreme_values_fire_and_resolve(before, after):
    bucket, error = normal_rows(1000)
    error *= np.where((bucket >= 700) & (bucket < 750), after, before)
    verdicts = replay(sums(bucket, error, actual=before))
    assert story(verdicts) == ["learning", "normal", "drifting", "normal"]
    assert verdicts[1000].value <= 2 * before


@pytest.mark.parametrize("per_bucket", [1, 20])
def test_lone_outliers_neither_fire_nor_hide_a_rise(per_bucket):
    bucket, error = normal_rows(1100, per_bucket)
    error[np.array([100, 400, 600, 610, 800]) * per_bucket] = 1e9
    error[np.flatnonzero(bucket == 700)[:2]] = 50
    error[bucket >= 1000] *= 3
    [fired] = starts(replay(sums(bucket, error)))
    assert 1000 < fired < 1024


@pytest.mark.parametrize("seconds", [60, 300, HOUR])
def test_daily_and_weekly_cycles_do_not_fire(seconds):
    bucket, error = normal_rows(30 * DAY // seconds, 5)
    days = bucket * seconds / DAY
    error *= np.exp(0.6 * np.cos(2 * np.pi * days)) * np.where(days % 7 >= 5, 1.5, 1)
    assert story(replay(sums(bucket, error), seconds)) == ["learning", "normal"]


@pytest.mark.parametrize("seed", range(8))
def test_skewed_weights_fire_only_for_a_real_rise(seed):
    bucket, error = normal_rows(1400, seed=seed)
    error[bucket >= 1300] *= 2
    weight = np.random.default_rng(100 + seed).lognormal(0, 2, bucket.size)
    [fired] = starts(replay(sums(bucket, error, weight)))
    assert fired > 1300


def test_falling_error_never_fires():
    assert not starts(replay(stream(1400, (700, 1400, 0.3))))


def read(name):
    if not (DATA / name).exists():
        pytest.skip(f"needs shared/data/{name}")
    return pd.read_csv(DATA / name, parse_dates=["time"]).dropna().sort_values("time")


def alerts_of(rows):
    bucket = ((rows["time"] - pd.Timestamp(0, tz="UTC")) // pd.Timedelta(hours=1)).to_numpy()
    errors = sums(bucket, (rows["forecast"] - rows["actual"]).to_numpy(float), actual=rows["actual"].to_numpy(float))
    return [str(np.datetime64(end, "h")) for end in starts(replay(errors))]


@pytest.mark.parametrize("name", ["ercot_2020-07_2021-06", "ercot_2015_2022"])
def test_texas_storm_fires_by_10_february(name):
    assert any("2021-02-08" < time < "2021-02-11" for time in alerts_of(read(f"ercot/{name}.csv.gz")))


def test_ten_grid_regions_over_two_years_fire_rarely_but_for_the_slow_drift():
    alerts = {region: alerts_of(rows) for region, rows in read("eia930/demand.csv.gz").groupby("region")}
    assert any(time.startswith("2019-01") for time in alerts["CISO"])
    assert len(alerts["BPAT"]) <= 2
    assert sum(map(len, alerts.values())) <= 40
