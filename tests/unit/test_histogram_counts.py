"""Restating counts after rows were lost, against counting the rows themselves."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from monitor.histograms.bins import ODD, OTHER, PREDICTION, BinnedColumn, scale_of
from monitor.histograms.counts import ENTRY, added, restated

ROWS = st.lists(st.integers(-3, 3), min_size=1, max_size=30)  # of one cell, each as its bin


def counts_of(rows):
    return added(np.array([(1, 0, 0, PREDICTION, number, False) for number in rows], ENTRY))


def counted(counts):
    return {int(entry["bin"]): float(entry["amount"]) for entry in counts if not entry["is_spare"]}


@given(ROWS, st.data())
def test_rows_that_were_dropped_as_a_correction_come_back_if_it_proves_a_purge(rows, data):
    left = rows[: data.draw(st.integers(0, len(rows) - 1))]
    corrected = restated(counts_of(rows), counts_of(left), {0: len(left)})
    assert counted(corrected) == Counter(left)
    assert counted(restated(corrected, counts_of(left), {0: len(rows)})) == Counter(rows)


@given(ROWS, ROWS, st.integers(0, 30))
@pytest.mark.slow
def test_counts_add_up_to_the_rows_that_the_sums_rest_on(before, after, purged):
    rows = len(after) + min(purged, len(before))
    found = counted(restated(counts_of(before), counts_of(after), {0: rows}))
    assert sum(found.values()) == approx(rows)
    assert all(found[number] >= count - 1e-9 for number, count in Counter(after).items())


def test_one_wild_value_does_not_widen_the_bins():
    assert scale_of(np.r_[np.arange(100.0), 1e12], 4).spread == approx(25, rel=0.05)


def test_an_identifier_gets_no_bins_and_a_number_among_words_is_set_aside():
    ids, words = BinnedColumn("id", is_number=False), BinnedColumn("carrier", is_number=False, categories=["AA"])
    assert set(ids.admit({f"order-{i}": 1 for i in range(2000)}).values()) == {OTHER}
    assert words.admit({"AA": 5, "DL": 3, "12": 9}) == {"AA": 0, "DL": 1, "12": ODD}
