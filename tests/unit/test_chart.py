"""The chart's geometry, and the words around it."""

import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.metrics import Catalog
from monitor.web.chart import Band, Line, plot, sparkline
from monitor.web.wording import age

MAE, HOUR, START = Catalog.of().named("mae"), 3600, 1_700_000_000
VALUES = st.lists(st.floats(-1e200, 1e200) | st.just(math.nan), min_size=1, max_size=40)


def line(values, *, settled=math.inf, may_clip=True):
    return Line(MAE, START + HOUR * np.arange(len(values), dtype=float), np.array(values), 2 * HOUR, settled, may_clip)


def numbers(path):
    return [float(number) for number in re.split(r"[ML ]|h0", path) if number]


@given(VALUES, st.lists(st.floats(-1e9, 1e9), max_size=2), st.booleans())
def test_every_mark_lies_inside_the_frame_whatever_the_values(values, levels, may_clip):
    everlasting = [Band("fired", 0, math.inf, "")]
    chart = plot(line(values, may_clip=may_clip), [("rule", level) for level in levels], everlasting, now=None)
    assert (chart is None) == all(map(math.isnan, values))
    if chart:
        marks = [*numbers(chart.line), *(at for at, _ in (*chart.x_ticks, *chart.y_ticks, *chart.levels))]
        assert all(0 <= at <= 100 for at in marks)
        assert chart.bands == [Band("fired", 0, 100, "")]
        assert len({label for _, label in chart.y_ticks}) == len(chart.y_ticks) >= 2


@given(VALUES)
def test_sparkline_has_a_point_inside_its_frame_for_each_known_value(values):
    marks = numbers(sparkline([abs(value) for value in values]))
    assert len(marks) == 2 * sum(map(math.isfinite, values))
    assert all(0 <= at <= 100 for at in marks)


def test_steady_rise_stays_on_the_scale_however_far_it_goes():
    assert plot(line([1.5**step for step in range(40)]), [], [], now=None).peak is None


def test_provisional_end_carries_on_from_the_last_settled_point():
    chart = plot(line([1, 2, 3, 4.0], settled=START + HOUR), [], [], now=None)
    assert numbers(chart.line)[-2:] == numbers(chart.provisional)[:2]
    assert [words for *_, words in chart.points] == ["1.000", "2.000", "3.000 (provisional)", "4.000 (provisional)"]


@pytest.mark.parametrize(("seconds", "text"), [(119, "119s"), (7300, "2h"), (61 * 86400, "2 months"), (-3, "0s")])
def test_age_is_a_whole_number_of_a_fitting_unit(seconds, text):
    assert age(seconds) == text
