"""Telling retention from corrections. A picture has a character for each bucket, oldest first."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from monitor.sync.retention import RowCounts, is_undone_backfill, purged, purged_after_all

# Rows that are live, taken by retention earlier, and lost now.
BUCKETS = {
    ".": (100, 0, 0),
    "X": (0, 0, 100),
    "x": (60, 0, 40),
    "'": (99, 0, 1),
    "s": (2, 0, 98),  # stragglers stay
    "_": (0, 100, 0),
    "-": (60, 40, 0),
    "=": (0, 40, 60),
    "+": (30, 40, 30),
    '"': (59, 40, 1),
    "1": (1, 0, 0),
    "o": (3, 0, 0),  # sparse traffic
    "e": (2, 0, 1),
    "L": (100, 0, 2000),  # a load test
}


def rows_of(picture, **options):
    live, kept, lost = np.array([BUCKETS[character] for character in picture], dtype=float).T
    return RowCounts(live, kept, lost, kept > 0, spared=2, **options)


def split(picture):
    """What stands before the bar is retention, and what follows it is not."""
    rows = rows_of(picture.replace("|", ""))
    return rows, ((rows.lost > 0) & (np.arange(len(rows.lost)) < picture.index("|"))).tolist()


@pytest.mark.parametrize(
    "picture",
    [
        "XXXXx|.....",
        "'|.........",
        "ssss|......",
        "XXXXXXXXX|.",
        "xxxxx|.....",
        "xxx.xx|....",
        "___Xx|.....",
        "__==----xx|...",
        "++++----|....",
        "1XX|......",
        ".XXXXXXXXXXXX|....",
        "x..x...x..x....x..x...x..x|.............",
        "eoeeooeoe|oooooooooooo",
        "|oooooooooeoeeooeoeoooooooooooo",
        "_" * 60 + "|" + "..'...'.'" * 4 + "." * 9 + "'..'...'.'..'...'.",
        "XXX|..X....",
        "XXXx|...L..",
        "___|.'.....",
        '__|---"----....',
        "XXXX|''''''''",
        "xxxx|''''''''",
        "|''''''''''",
        "|xxxxxxxxx.",
        "|XXXXXXXXXX",
        "|..XXXXXX..",
        "|...XXXXXXX",
        "|'....'....'....'....'...",
        "|\"\"\"\"''''''",
    ],
)
def test_retention_runs_from_the_old_end_and_stops(picture):
    rows, expected = split(picture)
    assert purged(rows).tolist() == expected


def test_a_model_that_has_ended_may_be_purged_whole():
    assert purged(rows_of("XXsXX", has_ended=True)).all()


@given(st.integers(0, 999), st.sampled_from([5, 20, 500]), st.sampled_from([0.1, 0.4, 0.9]))
def test_a_random_share_of_the_old_rows_is_retention(seed, each, share):
    lost = np.random.default_rng(seed).binomial(each, share, 600) * (np.arange(600) < 400.0)
    found = purged(RowCounts(each - lost, np.zeros(600), lost, np.zeros(600, dtype=bool), spared=4))
    assert found.tolist() == (lost > 0).tolist()


@given(st.integers(0, 999), st.sampled_from([5, 20, 500]), st.sampled_from([0.01, 0.1, 0.5]))
@example(227, 5, 0.01)  # by chance, one gap is twice as long as any before it
def test_a_random_share_of_all_rows_is_a_correction_in_all_but_a_few_buckets(seed, each, share):
    lost = np.random.default_rng(seed).binomial(each, share, 600).astype(float)
    assert purged(RowCounts(each - lost, np.zeros(600), lost, np.zeros(600, dtype=bool), spared=4)).sum() <= 3


@pytest.mark.parametrize(("start", "stop", "least", "most"), [(0, 7, 0.9, 1), (4, 10, 0, 0.02), (0, 14, 0, 0.15)])
def test_on_two_weeks_a_fifth_of_the_rows_is_retention_mostly_if_they_are_the_old_ones(start, stop, least, most):
    is_within = (np.arange(14) >= start) & (np.arange(14) < stop)
    losses = np.random.default_rng(0).binomial(5, 0.2, (300, 14)) * is_within.astype(float)
    found = [
        lost[purged(RowCounts(5 - lost, np.zeros(14), lost, np.zeros(14, dtype=bool), spared=2))] for lost in losses
    ]
    assert least <= np.concatenate(found).sum() / losses.sum() <= most


@pytest.mark.parametrize(
    ("picture", "is_recent", "expected"),
    [
        ("XXXccc....", True, "...ccc...."),
        ("XXXccc....", False, ".........."),
        ("XXcXX.....", True, ".........."),
        ("XXX..c....", True, ".........."),
        ("..ccccccccccccccccccccX...", False, "..ccccccccccccccccccccc..."),
    ],
)
def test_corrections_prove_to_be_retention_where_they_complete_a_purge(picture, is_recent, expected):
    rows, was_corrected = rows_of(picture.replace("c", ".")), np.array([character == "c" for character in picture])
    rows.live[was_corrected] = 0
    found = purged_after_all(rows, purged(rows), 100.0 * was_corrected, np.full(len(picture), is_recent))
    assert "".join(".c"[flag] for flag in found.tolist()) == expected


@pytest.mark.parametrize(
    ("picture", "late", "expected"),
    [("XXX...", 3, True), ("XXx...", 2, True), ("XXXX..", 2, False), ("XXX...", 0, False)],
)
def test_a_backfill_is_undone_only_if_nothing_older_goes_with_it(picture, late, expected):
    rows = rows_of(picture)
    assert is_undone_backfill(rows, purged(rows), np.arange(len(picture)) < late) is expected
