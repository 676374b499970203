import math
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from monitor.base.grid import Grid
from monitor.base.times import Duration
from monitor.windows import eligible_before, window_ends, windows
from tests.synthetic import series_of, source_settings

SETTINGS = source_settings()


def with_actuals_in(answered, hours=400, each=10):
    """`answered` gives, per bucket, how many of its predictions have an actual."""
    y = [0 if i < answered(bucket) else math.nan for bucket in range(hours) for i in range(each)]
    return series_of(SETTINGS, np.repeat(range(hours), each), y, np.ones(len(y)))


def test_a_model_whose_actuals_come_a_week_late_has_full_windows():
    found = windows(SETTINGS, with_actuals_in(lambda bucket: 10 * (bucket < 232)), 400)
    assert (found.end, SETTINGS.catalog.sums(found.sums)["n"][0]) == (232, 240)


def test_one_early_actual_does_not_empty_the_window():
    assert windows(SETTINGS, with_actuals_in(lambda bucket: 10 * (bucket < 232) + (bucket == 399)), 400).end == 232


def test_a_trickle_of_early_actuals_does_not_become_the_usual():
    end = windows(SETTINGS, with_actuals_in(lambda bucket: 10 if bucket < 100 else 1), 400).end
    assert 100 <= end <= 116  # by then, the 24 buckets are less than half as well matched


def test_a_model_that_is_always_sparsely_matched_keeps_moving():
    assert windows(SETTINGS, with_actuals_in(lambda bucket: bucket % 3 == 0), 400).end == 400


@given(st.lists(st.integers(0, 10), min_size=1, max_size=80), st.integers(1, 80))
def test_the_window_end_at_any_time_is_the_last_end_in_the_history(answered, stop):
    series = with_actuals_in(answered.__getitem__, len(answered))
    ends, found = [end for end in window_ends(SETTINGS, series) if end <= stop], windows(SETTINGS, series, stop)
    assert (found.end if found.is_scored else None) == max(ends, default=None)


@given(st.lists(st.tuples(st.integers(0, 60), st.floats(0, 1e6)), min_size=1), st.integers(1, 70), st.integers(1, 70))
def test_range_sums_equal_plain_sums(pairs, width, ranges):
    buckets, errors = zip(*sorted(pairs), strict=True)
    stops = np.arange(ranges)
    sums = SETTINGS.catalog.sums(series_of(SETTINGS, buckets, np.zeros(len(errors)), errors).over(stops - width, stops))
    for stop in stops:
        inside = [error for bucket, error in pairs if stop - width <= bucket < stop]
        assert (sums["absolute"][stop], sums["worst"][stop]) == (approx(math.fsum(inside)), max(inside, default=0))


def test_a_huge_error_leaves_no_trace_once_it_has_left_the_window():
    series = series_of(SETTINGS, range(100), np.zeros(100), [1e30] + [0.25] * 99)
    stops = np.arange(25, 101)
    assert (SETTINGS.catalog.named("rmse")(SETTINGS.catalog.sums(series.over(stops - 24, stops))) == 0.25).all()


@pytest.mark.parametrize(("settle", "now", "expected"), [("0s", 7200, 3), ("10m", 7799, 1), ("10m", 7800, 2)])
def test_a_bucket_is_eligible_once_begun_or_once_settled(settle, now, expected):
    assert eligible_before(source_settings(settle=settle), now) == expected


@given(
    st.datetimes(datetime(1950, 1, 1), datetime(2090, 1, 1), timezones=st.just(UTC)),
    st.sampled_from(["1s", "15m", "1d", "7d", "1mo", "3mo"]),
    st.sampled_from(["UTC", "Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe"]),
)
def test_every_instant_lies_inside_its_bucket(moment, size, zone):
    grid = Grid(Duration.parse(size), ZoneInfo(zone))
    bucket = grid.bucket(moment.timestamp())
    assert grid.start(bucket) <= moment.timestamp() < grid.start(bucket + 1)
