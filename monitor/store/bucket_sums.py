"""Sums per model and bucket, restated when the source's rows change."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any

import numpy as np
from sqlalchemy import and_, bindparam, func, select

from monitor.metrics.sums import CellKey, Floats, Ints, Label, Series, Sums
from monitor.store import tables
from monitor.store.cells import TOTAL, Departed, Departure, Restatement, StoredCell, from_matrix, read_losses, to_matrix
from monitor.store.packing import pack, pack_total
from monitor.store.source_store import ReadProgress, SourceStore

_B, _M = tables.buckets.c, tables.models.c
_OF_MODEL = _B.model_id == bindparam("model")
_IN_SOURCE = _B.model_id.in_(select(_M.id).where(_M.source_id == bindparam("source")))
_IN_MODELS = _B.model_id.in_(bindparam("models", expanding=True))
_IN_RANGE = and_(_B.bucket >= bindparam("start"), _B.bucket < bindparam("stop"))

_CELLS = select(
    *_B["model_id", "bucket", "layout_id", "total", "parts", "predictions_at", "actuals_at"],
    *_B["corrected", "losses", "departed"],
)
_CELLS_OF_ALL = _CELLS.where(_IN_SOURCE, _IN_RANGE)
_CELLS_OF_SOME = _CELLS.where(_IN_MODELS, _IN_RANGE)
_CELLS_AT = _CELLS.where(_IN_MODELS, _B.bucket.in_(bindparam("buckets", expanding=True)))
_COUNTING = select(_B.bucket, _B.layout_id, _B.total).where(_OF_MODEL, _IN_RANGE, _B.predictions > 0)
_TOTALS = _COUNTING.order_by(_B.bucket.desc())
_NEWEST_TOTALS = _TOTALS.limit(bindparam("rows"))
_BATCH = 1000
_PARTS = select(_B.bucket, _B.layout_id, _B.parts).where(_OF_MODEL, _IN_RANGE, _B.parts.is_not(None))
_PARTS_BATCH = _PARTS.order_by(_B.bucket).limit(_BATCH)
_DROP = tables.buckets.delete().where(_OF_MODEL, _B.bucket == bindparam("at"))


def cells(stored: SourceStore, start: int, stop: int, models: Iterable[str] | None) -> dict[CellKey, StoredCell]:
    if models is None:
        return _cells(stored, stored.rows(_CELLS_OF_ALL, source=stored.source_id, start=start, stop=stop))
    ids = [stored.model_ids[model] for model in models if model in stored.model_ids]
    return _cells(stored, stored.rows(_CELLS_OF_SOME, models=ids, start=start, stop=stop))


def cells_at(stored: SourceStore, keys: Collection[CellKey]) -> dict[CellKey, StoredCell]:
    """Those of these cells that are stored."""
    buckets: dict[int, list[int]] = defaultdict(list)  # by model
    alike: dict[tuple[int, ...], list[int]] = defaultdict(list)  # models that want the same buckets share a query
    for model, bucket in sorted(keys):
        if model in stored.model_ids:
            buckets[stored.model_ids[model]].append(bucket)
    for model_id, own in buckets.items():
        for at in range(0, len(own), _BATCH):
            alike[tuple(own[at : at + _BATCH])].append(model_id)
    with stored.store.connect():
        rows = [row for own, ids in alike.items() for row in stored.rows(_CELLS_AT, models=ids, buckets=own)]
    return _cells(stored, rows)


def series(stored: SourceStore, model: str, start: int, stop: int, *, newest: int | None = None) -> Series:
    """A model's totals in [start, stop); with `newest`, only so many buckets."""
    values = {"model": stored.model_ids[model], "start": start, "stop": stop}
    rows = stored.rows(_NEWEST_TOTALS, rows=newest, **values) if newest else stored.rows(_TOTALS, **values)
    buckets, layouts, blobs = zip(*reversed(rows), strict=True) if rows else ((), (), ())
    return Series(stored.layout, np.array(buckets, dtype=np.int64), stored.totals(layouts, blobs))


def parts(stored: SourceStore, model: str, start: int, stop: int) -> Iterator[tuple[Ints, Floats]]:
    """Batches of a model's breakdown rows, each headed by its label's number, and the bucket of each."""
    while rows := stored.rows(_PARTS_BATCH, model=stored.model_ids[model], start=start, stop=stop):
        for layout, run in groupby(rows, itemgetter(1)):
            buckets, _, blobs = zip(*run, strict=True)
            matrix, sizes = stored.labelled(layout, blobs)
            yield np.repeat(buckets, sizes), matrix
        if len(rows) < _BATCH:
            return
        start = rows[-1][0] + 1


def edge(stored: SourceStore, start: int, *, newest: bool = False) -> int | None:
    """The oldest, or the newest, stored bucket from `start` on."""
    extreme = func.max if newest else func.min
    per_model = select(extreme(_B.bucket)).where(_B.model_id == _M.id, _B.bucket >= start).scalar_subquery()
    found: int | None = stored.rows(select(extreme(per_model)).where(_M.source_id == stored.source_id))[0][0]
    return found


def size(stored: SourceStore) -> tuple[int, float]:
    """The buckets that hold sums, and the predictions in them."""
    query = select(func.count(_B.bucket.distinct()), func.sum(_B.predictions)).where(_IN_SOURCE)
    buckets, predictions = stored.rows(query, source=stored.source_id)[0]
    return buckets, predictions or 0


def apply(stored: SourceStore, change: Restatement, labels: Mapping[int, Label], progress: ReadProgress) -> None:
    written = sorted((change.put | change.noted).items())
    blobs = iter(pack([cell.parts for _, cell in written if cell.parts is not None]))
    predictions = stored.layout.index["predictions"]
    with stored.write(progress) as connection:
        stored.register(connection, (model for model, _ in change.put), labels)
        ids, layout_id = stored.model_ids, stored.layout_id(connection)
        if change.drop:
            connection.execute(_DROP, [{"model": ids[model], "at": bucket} for model, bucket in change.drop])
        rows = [  # in the order of the table's columns
            (
                *(ids[model], bucket, layout_id, cell.total.item(predictions), _unsettled_since(cell)),
                *(pack_total(cell.total), None if cell.parts is None else next(blobs)),
                *(cell.filled_at[0] or None, cell.filled_at[1] or None, *_departed_columns(stored, cell)),
            )
            for (model, bucket), cell in written
        ]
        if rows:
            connection.exec_driver_sql(stored.store.upsert_text(tables.buckets), rows)
        stored.mark_changed(connection, (model for model, _ in (*change.put, *change.drop)))


def drop_before(stored: SourceStore, bucket: int) -> None:
    with stored.write() as connection:
        dropping = tables.buckets.delete().where(_IN_SOURCE, _B.bucket < bucket)
        if connection.execute(dropping, {"source": stored.source_id}).rowcount:
            stored.mark_changed(connection, stored.model_ids)


def _cells(stored: SourceStore, rows: Sequence[Any]) -> dict[CellKey, StoredCell]:
    totals, names = stored.totals([row[2] for row in rows], [row[3] for row in rows], raw=True), stored.model_names
    pieces: list[Floats] = []
    for layout, run in groupby((row for row in rows if row[4]), itemgetter(2)):
        matrix, sizes = stored.labelled(layout, [row[4] for row in run], raw=True)
        pieces += [matrix[stop - size : stop] for size, stop in zip(sizes, accumulate(sizes), strict=True)]
    found, each = {}, iter(pieces)
    for row, total in zip(rows, totals, strict=True):
        model, bucket, layout, _, blob, predictions_at, actuals_at, corrected, losses, departed = row
        cell = StoredCell(total, next(each) if blob else None, (predictions_at or 0, actuals_at or 0))
        if losses:
            matrix = stored.labelled(layout, [departed], raw=True)[0] if departed else _all_departed(cell)
            live, *gone = np.split(matrix, np.flatnonzero(matrix[:, 0] == TOTAL)[1:])
            departures = tuple(map(Departure, read_losses(losses), gone))
            cell = cell._replace(departed=Departed(from_matrix(live), departures, corrected or 0))
        found[names[model], bucket] = cell
    return found


def _all_departed(cell: StoredCell) -> Floats:
    """The live sums and the departed ones of a cell that has lost all its rows, and counts them all."""
    matrix = to_matrix(cell.total, cell.parts)
    return np.concatenate((to_matrix(np.zeros(len(cell.total)), None), matrix))


def _unsettled_since(cell: StoredCell) -> float | None:
    return min((loss.at for loss, _ in cell.departures if not loss.is_settled), default=None) if cell.departed else None


def _departed_columns(stored: SourceStore, cell: StoredCell) -> tuple[Any, ...]:
    if not cell.departed:
        return None, None, None, None
    live, departures, corrected = cell.departed
    kept = Sums(stored.layout, cell.total - live.total)
    matrix = np.concatenate([to_matrix(*live), *(matrix for _, matrix in departures)])
    # Under retention most cells end up wholly departed, and must not take twice the room for it.
    blob = None if np.array_equal(matrix, _all_departed(cell), equal_nan=True) else pack([matrix])[0]
    losses = json.dumps([loss for loss, _ in departures], separators=(",", ":"))
    return (
        float(kept["n"]) if kept["predictions"] or kept["joined"] or kept["n"] else None,
        corrected or None,
        losses,
        blob,
    )
