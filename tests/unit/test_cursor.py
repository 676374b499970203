"""The logic that says where a table's new rows lie."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.source.changes.cursor import Cursor, News, is_below, marks_with, news_since
from monitor.source.changes.restart import changed_blocks
from monitor.source.changes.tracker import BucketRange, ranges_of

OLD = Cursor(top=50, floor=20, marks=((0, 20),), tally=(31, 7))


@pytest.mark.parametrize(
    ("old", "top", "tally", "expected"),
    [
        (OLD, 50, (31, 7), None),
        (OLD, 60, (31, 7), News(50, strictly=True)),
        (OLD, 50, (32, 9), News(20)),  # a late commit, or a tie with the top
        (OLD, 60, (31, 8), News(20)),  # a row got another stamp inside the range
        (Cursor(), 60, (0, 0), News(20)),
    ],
)
def test_news_lies_above_the_top_unless_the_rows_below_it_tally_otherwise(old, top, tally, expected):
    assert news_since(old, top, 20, tally) == expected


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 20)), min_size=1))
def test_the_floor_is_the_lowest_mark_of_the_last_ten_minutes(steps):
    marks, noted, now = (), [], 0
    for wait, mark in steps:
        now += wait
        marks = marks_with(marks, mark, now)
        noted.append((now, mark))
        assert marks[0][1] == min(mark for at, mark in noted if at > now - 600)


def test_marks_from_before_the_clock_stepped_back_are_dropped():
    assert marks_with(((5000, 1),), 9, 1400) == ((1400, 9),)


def test_no_stamp_lies_below_numbers_and_numbers_below_text():
    order = [None, -1, 2.5, 10, "", "2024"]
    for i, first in enumerate(order):
        assert [is_below(first, second) for second in order] == [i < j for j in range(len(order))]


@pytest.mark.parametrize(
    "stamp", [2**62 + 1, 0.1, Decimal("1.10"), "", date(2024, 3, 4), datetime(2024, 3, 4, 5, 6, 7, 8, UTC)]
)
def test_a_cursor_survives_json_with_the_type_of_its_stamps(stamp):
    cursor = Cursor(stamp, None, ((1.5, stamp),), (3, 4))
    loaded = Cursor.from_json(json.loads(json.dumps(cursor.to_json())))
    assert (loaded, type(loaded.top)) == (cursor, type(stamp))


def test_after_a_restart_the_news_is_in_the_blocks_that_are_new_or_tally_otherwise():
    before, after = {"0": [5, 10], "1": [5, 10], "2": [1, 1]}, {"0": [5, 10], "1": [5, 11], "7": [1, 0]}
    assert changed_blocks(before, after, 10) == [News(10, high=20), News(70, high=80)]


def test_adjacent_buckets_are_read_together_only_if_they_share_a_model():
    assert ranges_of([(5, "a"), (4, "a"), (4, "b"), (3, "c"), (0, None)]) == [
        BucketRange(4, 6, frozenset("ab")),
        BucketRange(3, 4, frozenset("c")),
        BucketRange(0, 1, None),
    ]
