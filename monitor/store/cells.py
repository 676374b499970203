"""What the store holds of one model in one bucket: the sums that count, and apart from them those of departed rows."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from monitor.metrics import Catalog
from monitor.metrics.sums import Cell, CellKey, Floats

# A cell can lose three kinds of rows. A list of row counts has them in this order.
PREDICTIONS, ACTUALS, LOOK_BACK = range(3)  # the last: rows of other buckets or models that MASE, OWA and rmae rest on
TOTAL = -1  # heads the total's row in a matrix, where the other rows have their label's number

Verdict = Literal["retention", "correction", "backfill", "remapping"]


class Loss(NamedTuple):
    """Rows that vanished from a cell together, and what has been decided about them."""

    at: float  # when it was seen
    rows: list[float]
    regained: list[float]  # rows that the cell has gained since, and that may be these again
    hidden: list[float]  # new rows of the same read, without which the loss would have seemed smaller
    verdict: Verdict | None = None
    is_settled: bool = False  # until then it counts, whatever the verdict


class Departure(NamedTuple):
    """A loss, and the sums of its rows."""

    loss: Loss
    matrix: Floats


class Departed(NamedTuple):
    """Of a cell that has lost rows: the sums of those that are left, and of those that are gone."""

    live: Cell
    departures: tuple[Departure, ...]  # oldest first
    corrected: float  # the pairs among them that do not count


class StoredCell(NamedTuple):
    total: Floats  # with `parts`, what counts
    parts: Floats | None
    filled_at: tuple[float, float] = (0, 0)  # when most of its predictions came, and of its actuals; 0 in a first read
    departed: Departed | None = None

    @property
    def live(self) -> Cell:
        """What the source held at the last read."""
        return self.departed.live if self.departed else Cell(self.total, self.parts)

    @property
    def departures(self) -> tuple[Departure, ...]:
        return self.departed.departures if self.departed else ()


@dataclass
class Restatement:
    put: dict[CellKey, StoredCell] = field(default_factory=dict)  # cells in which other sums count than before
    drop: list[CellKey] = field(default_factory=list)  # cells in which nothing counts any more
    noted: dict[CellKey, StoredCell] = field(
        default_factory=dict
    )  # cells to store, though the same sums count as before
    before: Mapping[CellKey, StoredCell] = field(default_factory=dict)  # the cells as they were stored
    gains: Mapping[CellKey, Cell] = field(default_factory=dict)  # of cells in `put` that changed by just these sums

    def __bool__(self) -> bool:
        return bool(self.put or self.drop or self.noted)


def absent_sums(catalog: Catalog) -> Floats:
    """What figures see of the sums that old rows never had: NaN, or 0 where a term covers only some pairs anyway."""
    partial = {column for term in catalog.terms if term.when for column in term.columns}
    return np.array([0 if name in partial else np.nan for name in catalog.layout.names])


def read_losses(text: str | None) -> list[Loss]:
    return [Loss(*fields) for fields in json.loads(text)] if text else []


def to_matrix(total: Floats, parts: Floats | None) -> Floats:
    """The total and the parts as one matrix, so that one operation serves both."""
    first = np.concatenate(([TOTAL], total))[None]
    return first if parts is None else np.concatenate((first, parts))


def from_matrix(matrix: Floats) -> Cell:
    return Cell(matrix[0, 1:], matrix[1:] if len(matrix) > 1 else None)
