"""A cell's live and departed sums through a series of reads. The expected sums are added up here from the errors."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from monitor.metrics import Catalog
from monitor.metrics.sums import Cell
from monitor.source.queries.newcomers import Newcomers
from monitor.store import packing
from monitor.store.cells import StoredCell
from monitor.sync import departures
from monitor.sync.cell_math import CellMath
from monitor.sync.restate import ReadContext, changed, restate

CELL_MATH, KEY = CellMath(Catalog.of()), ("m", 0)
NO_STAMPS = Newcomers((0, 0), (0, 0), True)
ERRORS = st.lists(st.integers(0, 50), min_size=1, max_size=12)


def cell(errors, waiting=0):
    sums = dict.fromkeys(("joined", "answered", "n", "weight"), len(errors)) | {
        "predictions": len(errors) + waiting,
        "absolute": sum(errors),
        "squared": sum(error * error for error in errors),
        "worst": max(errors, default=0),
    }
    return Cell(np.array([sums.get(name, 0) for name in CELL_MATH.layout.names], dtype=float))


def read(old, new, newcomers=None):
    stored, cells = {KEY: old}, {KEY: new}
    came, context = {KEY: newcomers} if newcomers else {}, ReadContext(0, lambda bucket: math.inf)
    change = restate(CELL_MATH, stored, cells, changed(CELL_MATH, stored, cells), came, context)
    return (change.put | change.noted).get(KEY, old)


def judge(old, verdict, final_at=math.inf):
    losses = [loss if loss.verdict else loss._replace(verdict=verdict, is_settled=True) for loss, _ in old.departures]
    found = departures.after_verdicts(CELL_MATH, old.departures, losses)
    return departures.counted(CELL_MATH, old.live, found, old.filled_at, final_at)


def figures(stored):
    return [round(stored.total[CELL_MATH.index[name]], 9) for name in ("n", "absolute", "worst")]


@given(ERRORS, ERRORS)
def test_what_departs_counts_or_not_as_judged_and_is_never_destroyed(staying, leaving):
    both, lost = [*staying, *leaving], read(StoredCell(*cell(staying + leaving)), cell(staying))
    assert figures(lost) == figures(judge(lost, "retention")) == [len(both), sum(both), max(both)]
    assert figures(judge(lost, "correction")) == [len(staying), sum(staying), max(staying)]
    assert figures(judge(judge(lost, "correction"), None, final_at=0)) == [len(both), sum(both), max(both)]


@given(ERRORS, st.integers(0, 12))
def test_rows_that_return_with_their_old_stamps_change_no_figure(errors, back):
    purged = judge(read(StoredCell(*cell(errors)), cell([])), "retention")
    restored = read(purged, cell(errors[:back]), NO_STAMPS)
    again = judge(read(restored, cell([]), NO_STAMPS), "retention")
    assert figures(restored) == figures(again) == [len(errors), sum(errors), max(errors)]
    assert len(again.departures) == 1


def test_a_revision_beside_a_loss_is_noticed_without_stamps():
    assert figures(read(StoredCell(*cell([1] * 100)), cell([1] * 30 + [49] * 30))) == [100, 1540, 49]


def test_without_stamps_a_few_rows_are_new_and_many_are_back():
    purged = judge(read(StoredCell(*cell([1] * 10)), cell([])), "retention")
    assert figures(read(purged, cell([7]))) == [11, 17, 7]
    assert figures(read(read(purged, cell([7])), cell([7] * 10))) == [10, 70, 7]


def test_pairs_never_outnumber_predictions():
    purged = judge(read(StoredCell(*cell([1] * 4)), cell([], waiting=4)), "retention")
    assert figures(read(purged, cell([9], waiting=3))) == [4, 12, 9]


VALUES = st.sampled_from([0, 1, 65_535, 65_536, -1, 0.5, 1e300, math.nan])


@given(st.lists(st.lists(arrays(float, st.tuples(st.integers(1, 3), st.just(4)), elements=VALUES), max_size=2)))
def test_packed_rows_come_back_as_they_were(batches):
    batches.append([np.eye(4)])
    matrices = [matrix for batch in batches for matrix in batch]
    rows, sizes = packing.unpack([blob for batch in batches for blob in packing.pack(batch)], 4)
    assert np.array_equal(rows, np.concatenate(matrices), equal_nan=True)
    assert sizes == [len(matrix) for matrix in matrices]


def test_equal_columns_and_zeros_take_no_room():
    column = np.random.default_rng(0).random((100, 1))
    (blob,) = packing.pack([np.hstack([column, 0 * column, column, np.ones((100, 1))])])
    assert len(blob) == 4 * 2 + 100 * (8 + 2)
