"""Adding cells up, breakdown values included."""

import numpy as np

from monitor.metrics.sums import Cell, Floats, Layout


def add_cells(layout: Layout, first: Cell, second: Cell) -> Cell:
    parts = [cell.parts for cell in (first, second) if cell.parts is not None]
    return Cell(layout.merge(first.total, second.total), merge_labelled(layout, np.vstack(parts)) if parts else None)


def merge_labelled(layout: Layout, rows: Floats) -> Floats:
    """Rows that are headed by a label's number, as one row for each number, ascending."""
    rows = rows[rows[:, 0].argsort(kind="stable")]
    numbers, starts = np.unique(rows[:, 0], return_index=True)
    return np.column_stack((numbers, layout.merge_runs(rows[:, 1:], starts)))
