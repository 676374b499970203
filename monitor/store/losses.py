"""Looking up the rows that the source has lost: to decide on them, and to show what rests on them."""

from typing import NamedTuple

import numpy as np
from sqlalchemy import bindparam, func, or_, select

from monitor.metrics.sums import Floats, Ints
from monitor.store import tables
from monitor.store.cells import Loss, read_losses
from monitor.store.source_store import SourceStore

_B = tables.buckets.c
_UNSETTLED = select(_B.model_id, _B.bucket, _B.lost_at).where(_B.lost_at.is_not(None))
_LISTED = select(*_B["bucket", "layout_id", "total", "predictions_at", "actuals_at", "losses", "departed"])
_OF_MODEL = _LISTED.where(_B.model_id == bindparam("model"))


class CellRun(NamedTuple):
    """Consecutive cells of one model, with what is needed to judge their losses."""

    buckets: Ints
    live: Floats  # their totals
    filled_at: Floats  # a column for each table
    losses: list[list[Loss]]


class DepartedSpan(NamedTuple):
    """The instants [start, stop), from which pairs have vanished."""

    start: float
    stop: float
    pairs: int
    counts: bool  # whether figures rest on them; else they were taken out as a correction


def unsettled(stored: SourceStore) -> dict[str, dict[int, float]]:
    """Per model and bucket, when the oldest loss that is not settled was seen."""
    found: dict[str, dict[int, float]] = {}
    for model_id, bucket, lost_at in stored.rows(_UNSETTLED):
        if model_id in stored.model_names:
            found.setdefault(stored.model_names[model_id], {})[bucket] = lost_at
    return found


def of_model(stored: SourceStore, model: str) -> dict[int, list[Loss]]:
    query = select(_B.bucket, _B.losses).where(_B.model_id == stored.model_ids[model], _B.losses.is_not(None))
    return {bucket: read_losses(losses) for bucket, losses in stored.rows(query)}


def cell_run(stored: SourceStore, model: str, first: int, last: int, margin: int) -> CellRun:
    """The cells from `first` to `last`, and `margin` more each way; all older ones if retention took none of those."""
    model_id = stored.model_ids[model]
    earlier = _OF_MODEL.where(_B.bucket < first).order_by(_B.bucket.desc())
    rows = stored.rows(earlier.limit(margin), model=model_id)
    if len(rows) == margin and not any("retention" in (row.losses or "") for row in rows):
        rows = stored.rows(earlier, model=model_id)
    rows = [
        *reversed(rows),
        *stored.rows(_OF_MODEL.where(_B.bucket.between(first, last)).order_by(_B.bucket), model=model_id),
        *stored.rows(_OF_MODEL.where(_B.bucket > last).order_by(_B.bucket).limit(margin), model=model_id),
    ]
    buckets, layouts, blobs, *filled_at, losses, departed = zip(*rows, strict=True)
    live = stored.totals(layouts, blobs)
    for row in (row for row, own in enumerate(losses) if own):
        live[row] = stored.labelled(layouts[row], [departed[row]])[0][0, 1:] if departed[row] else 0
    times = np.nan_to_num(np.array(filled_at, dtype=np.float64).T)
    return CellRun(np.array(buckets), live, times, list(map(read_losses, losses)))


def departed_spans(stored: SourceStore, model: str | None = None) -> list[DepartedSpan]:
    """For one model or for all together, oldest first. Spans of a kind are joined across gaps of up to a window."""
    models = stored.own_models if model is None else stored.own_models.where(tables.models.c.name == model)
    query = select(_B.bucket, func.sum(_B.kept), func.sum(_B.corrected)).where(_B.model_id.in_(models))
    query = query.where(or_(_B.kept.is_not(None), _B.corrected.is_not(None))).group_by(_B.bucket).order_by(_B.bucket)
    rows, grid, spans = stored.rows(query), stored.settings.grid, []
    for column, counts in ((1, True), (2, False)):
        own = np.array([(row[0], row[column]) for row in rows if row[column] is not None]).reshape(-1, 2)
        for run in np.split(own, np.flatnonzero(np.diff(own[:, 0]) > stored.settings.shortest) + 1) if len(own) else ():
            start, stop = grid.start(run[0, 0]), grid.start(run[-1, 0] + 1)
            spans.append(DepartedSpan(start, stop, round(run[:, 1].sum()), counts))
    return sorted(spans)
