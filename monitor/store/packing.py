"""Rows of sums as bytes. Without weights many columns are zero, equal or small counts, and those take little room."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, groupby

import numpy as np

from monitor.metrics.sums import Floats, Ints

# A blob starts with a code for each column: one of these, or else the position of an earlier column that it equals.
_DOUBLE, _COUNT, _ZERO = -1, -2, -3


def pack_total(sums: Floats) -> bytes:
    """Plain doubles, since a long series of single rows must be quick to read."""
    return sums.astype("<f8", copy=False).tobytes()


def pack(matrices: Sequence[Floats]) -> list[bytes]:
    """A blob for each of these matrices, which have the same columns."""
    if not matrices:
        return []
    columns = np.ascontiguousarray(np.concatenate(matrices).T)
    is_count = ((columns >= 0) & (columns < 2**16) & (columns == np.floor(columns))).all(axis=1)
    codes = np.where(columns.any(axis=1), np.where(is_count, _COUNT, _DOUBLE), _ZERO).astype("<i2")
    codes[0] = _DOUBLE  # the labels
    first: dict[bytes, int] = {}
    for position in np.flatnonzero(codes != _ZERO).tolist():
        if (earlier := first.setdefault(columns[position].tobytes(), position)) != position:
            codes[position] = earlier
    header = codes.tobytes()
    rows = np.empty(columns.shape[1], _plan(header)[0])
    rows["doubles"], rows["counts"] = columns[codes == _DOUBLE].T, columns[codes == _COUNT].T
    stops = accumulate(map(len, matrices))
    return [header + rows[stop - len(matrix) : stop].tobytes() for matrix, stop in zip(matrices, stops, strict=True)]


def unpack(blobs: Sequence[bytes], width: int) -> tuple[Floats, list[int]]:
    """The rows of all the blobs as one matrix, and how many came from each."""
    matrices, sizes = [], []
    for header, alike in groupby(blobs, lambda blob: blob[: 2 * width]):
        kind, sources = _plan(header)
        bodies = [memoryview(blob)[2 * width :] for blob in alike]
        rows = np.frombuffer(b"".join(bodies), kind)
        stored = np.concatenate((rows["doubles"], rows["counts"], np.zeros((len(rows), 1))), axis=1)
        matrices.append(stored.take(sources, axis=1))
        sizes += [len(body) // kind.itemsize for body in bodies]
    return matrices[0] if len(matrices) == 1 else np.concatenate(matrices), sizes


@lru_cache(maxsize=1024)
def _plan(header: bytes) -> tuple[np.dtype[np.void], Ints]:
    """The type of a stored row, and where each column is among its doubles, its counts and a closing zero."""
    codes = np.frombuffer(header, "<i2")
    doubles, counts = np.flatnonzero(codes == _DOUBLE), np.flatnonzero(codes == _COUNT)
    sources = np.full(len(codes), -1)
    sources[np.concatenate((doubles, counts))] = np.arange(len(doubles) + len(counts))
    sources[codes >= 0] = sources[codes[codes >= 0]]
    return np.dtype([("doubles", "<f8", (len(doubles),)), ("counts", "<u2", (len(counts),))]), sources
