"""Counts as a list, with an entry for each bin that a model has used in a bucket."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.histograms.bins import ERROR, PREDICTED, PREDICTION

Counts = NDArray[Any]
ENTRY = np.dtype(
    [
        ("amount", "<f8"),
        ("bucket", "<i8"),
        ("issued", "<i8"),  # the bucket of a forecast's issue time; for other predictions, `bucket` again
        ("column", "<i2"),
        ("bin", "<i2"),
        ("is_spare", "?"),  # it does not count now, but would if a loss of rows proved to be a purge
    ]
)
NOTHING: Counts = np.zeros(0, ENTRY)
_KEY = ("bucket", "issued", "column", "bin")


def joined(pieces: Sequence[Counts]) -> Counts:
    # As plain bytes, which NumPy copies many times faster than records.
    return np.frombuffer(bytearray().join(piece.tobytes() for piece in pieces), ENTRY)


def scaled(counts: Counts, factor: float) -> Counts:
    result = counts.copy()
    result["amount"] *= factor
    return result


def added(*pieces: Counts) -> Counts:
    """With one entry for each bin."""
    counts = joined(pieces)
    if not len(counts):
        return counts
    # `take` and `compress` copy records several times faster than indexing does.
    counts = counts.take(np.lexsort([counts[name] for name in reversed(_KEY)]))
    starts = np.flatnonzero(np.r_[True, np.any([np.diff(counts[name]) for name in _KEY], axis=0)])
    result = counts.take(starts)
    result["amount"] = np.add.reduceat(counts["amount"], starts)
    return result.compress(result["amount"] != 0)


def rows_by_bucket(counts: Counts) -> dict[int, float]:
    """Of counts of predictions or of errors, but not of both."""
    is_row = (counts["column"] == PREDICTION) | (counts["column"] == ERROR)
    buckets, which = np.unique(counts["bucket"][is_row], return_inverse=True)
    return dict(zip(buckets.tolist(), np.bincount(which, counts["amount"][is_row]).round(3).tolist(), strict=True))


def _rows_in(counts: Counts) -> float:
    return sum(rows_by_bucket(counts).values())


def restated(stored: Counts, read: Counts, rows: Mapping[int, float]) -> Counts:
    """One model's counts, where the source now has `read` and the sums of each stored bucket rest on so many `rows`."""
    had, has = rows_by_bucket(stored), rows_by_bucket(read)
    lacking = {bucket for bucket in had if max(had[bucket], rows[bucket]) > has.get(bucket, 0)}
    if not lacking:
        return read
    # Most were purged whole, and stay as they are.
    kept = {at for at in lacking - has.keys() if had[at] == rows[at]} - set(stored["bucket"][stored["is_spare"]])
    mended = (_with_departed(_of(stored, {at}), _of(read, {at}), rows[at]) for at in sorted(lacking - kept))
    return joined([_of(stored, kept), *mended, _of(read, has.keys() - lacking)])


def _of(counts: Counts, buckets: set[int]) -> Counts:
    return counts[np.isin(counts["bucket"], list(buckets))]


def _with_departed(stored: Counts, read: Counts, rows: float) -> Counts:
    """The rows that count though the source lacks them take their part of the fullest counts that the cell has had."""
    fullest = max(stored[~stored["is_spare"]], stored[stored["is_spare"]], key=_rows_in)
    fullest["is_spare"] = False
    had, missing = _rows_in(fullest), rows - _rows_in(read)
    if missing > 0 and had:
        departed = added(fullest, scaled(read, -1))
        only_lost = (departed["amount"][departed["column"] != PREDICTED] > 0).all() and _rows_in(departed) == missing
        read = added(read, departed if only_lost else scaled(fullest, min(missing / had, 1)))
    if had < _rows_in(read) + 0.5:
        return read
    fullest["is_spare"] = True
    return joined([read, fullest])
