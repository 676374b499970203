"""Each window as it was first reported. It is never restated."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, select

from monitor.metrics.sums import Floats
from monitor.store import tables
from monitor.store.packing import pack_total
from monitor.store.source_store import SourceStore

_R = tables.reports.c


class Reported(NamedTuple):
    starts: Floats
    ends: Floats
    reported_at: Floats
    sums: Floats


def record(connection: Connection, stored: SourceStore, windows: Mapping[str, tuple[int, Floats]], now: float) -> None:
    """`windows` has each model's window end and the sums of its windows."""
    if not windows:
        return
    grid, layout_id = stored.settings.grid, stored.layout_id(connection)
    rows = [
        {
            "model_id": stored.model_ids[model],
            "window_end": grid.start(end),
            "window_name": name,
            "window_start": grid.start(end - size),
            "reported_at": now,
            "layout_id": layout_id,
            "total": pack_total(total),
        }
        for model, (end, sums) in windows.items()
        for (name, size), total in zip(stored.settings.window_sizes.items(), sums, strict=True)
    ]
    connection.execute(stored.store.insert(tables.reports).on_conflict_do_nothing(), rows)


def read(stored: SourceStore, model: str, window: str) -> Reported:
    query = select(_R.window_start, _R.window_end, _R.reported_at, _R.layout_id, _R.total).order_by(_R.window_end)
    rows = stored.rows(query.where(_R.model_id == stored.model_ids[model], _R.window_name == window))
    starts, ends, times, layouts, blobs = zip(*rows, strict=True) if rows else ((),) * 5
    return Reported(np.array(starts), np.array(ends), np.array(times), stored.totals(layouts, blobs))


def drop_before(connection: Connection, stored: SourceStore, instant: float) -> None:
    connection.execute(tables.reports.delete().where(_R.model_id.in_(stored.own_models), _R.window_end <= instant))
