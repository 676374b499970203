"""Adding cells up, breakdown values included."""

import numpy as np

from monitor.metrics.sums import Cell, Floats, Ints, Layout


def add_cells(layout: Layout, first: Cell, second: Cell) -> Cell:
    parts = [cell.parts for cell in (first, second) if cell.parts is not None]
    return Cell(
        layout.merge(first.total, second.total), merge_labelled(layout, np.concatenate(parts)) if parts else None
    )


def merge_labelled(layout: Layout, rows: Floats) -> Floats:
    """Rows that are headed by a label's number, as one row for each number, ascending."""
    order, starts = group_rows(rows[:, 0])
    rows = rows[order]
    return np.concatenate((rows[starts, :1], layout.merge_runs(rows[:, 1:], starts)), axis=1)


def group_rows(numbers: Floats) -> tuple[Ints, Ints]:
    """The order that sorts these numbers, and where each run of equal ones then starts."""
    order, is_first = numbers.argsort(kind="stable"), np.ones(len(numbers), dtype=bool)
    numbers = numbers[order]
    is_first[1:] = numbers[1:] != numbers[:-1]
    return order, is_first.nonzero()[0]
