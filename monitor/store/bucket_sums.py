"""Sums per model and bucket, restated when the source's rows change."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import and_, bindparam, func, select

from monitor.metrics.sums import CellKey, Floats, Ints, Label, Series
from monitor.store import tables
from monitor.store.source_store import ReadProgress, SourceStore, pack

_B, _M = tables.buckets.c, tables.models.c
_OF_MODEL = _B.model_id == bindparam("model")
_IN_SOURCE = _B.model_id.in_(select(_M.id).where(_M.source_id == bindparam("source")))
_IN_RANGE = and_(_B.bucket >= bindparam("start"), _B.bucket < bindparam("stop"))
_THE_CELL = and_(_OF_MODEL, _B.bucket == bindparam("at"))

_CELLS = select(_B.model_id, _B.bucket, _B.layout_id, _B.total, _B.parts, _B.remaining, _B.lost_at).where(_IN_RANGE)
_CELLS_OF_ALL = _CELLS.where(_IN_SOURCE)
_CELLS_OF_SOME = _CELLS.where(_B.model_id.in_(bindparam("models", expanding=True)))
_TOTALS = select(_B.bucket, _B.layout_id, _B.total).where(_OF_MODEL, _IN_RANGE).order_by(_B.bucket.desc())
_NEWEST_TOTALS = _TOTALS.limit(bindparam("rows"))
_BATCH = 1000
_PARTS = select(_B.bucket, _B.layout_id, _B.parts).where(_OF_MODEL, _IN_RANGE, _B.parts.is_not(None))
_PARTS_BATCH = _PARTS.order_by(_B.bucket).limit(_BATCH)
_MARK = tables.buckets.update().where(_THE_CELL).values(remaining=bindparam("left"), lost_at=bindparam("since"))
_DROP = tables.buckets.delete().where(_THE_CELL)
_TOUCH = tables.models.update().where(_M.id.in_(bindparam("models", expanding=True))).values(revision=bindparam("next"))
_DUE = select(_B.model_id, _B.bucket).where(_B.lost_at.is_not(None), _B.lost_at <= bindparam("due"))


class StoredCell(NamedTuple):
    total: Floats
    parts: Floats | None
    remaining: float | None = None
    lost_at: float | None = None


class Profile(NamedTuple):
    """A model's predictions per bucket as stored, and as many of them as the source was last seen to have."""

    buckets: Ints
    stored: Floats
    remaining: Floats


@dataclass
class Restatement:
    put: dict[CellKey, StoredCell] = field(default_factory=dict)
    drop: list[CellKey] = field(default_factory=list)
    marks: dict[CellKey, tuple[float | None, float | None]] = field(default_factory=dict)  # remaining and lost_at
    reopen: set[str] = field(default_factory=set)  # models whose supposed purge is in doubt, as rows came back

    def __bool__(self) -> bool:
        return bool(self.put or self.drop or self.marks)


def cells(stored: SourceStore, start: int, stop: int, models: Iterable[str] | None) -> dict[CellKey, StoredCell]:
    if models is None:
        rows = _rows(stored, _CELLS_OF_ALL, source=stored.source_id, start=start, stop=stop)
    else:
        ids = [stored.model_ids[model] for model in models if model in stored.model_ids]
        rows = _rows(stored, _CELLS_OF_SOME, models=ids, start=start, stop=stop)
    totals, names = stored.unpack([row[2] for row in rows], [row[3] for row in rows]), stored.model_names
    return {
        (names[model], bucket): StoredCell(total, parts and stored.unpack([layout], [parts], headed=True), left, since)
        for (model, bucket, layout, _, parts, left, since), total in zip(rows, totals, strict=True)
    }


def series(stored: SourceStore, model: str, start: int, stop: int, *, newest: int | None = None) -> Series:
    """A model's totals in [start, stop); with `newest`, only so many buckets."""
    values = {"model": stored.model_ids[model], "start": start, "stop": stop}
    rows = _rows(stored, _NEWEST_TOTALS, rows=newest, **values) if newest else _rows(stored, _TOTALS, **values)
    buckets, layouts, blobs = zip(*reversed(rows), strict=True) if rows else ((), (), ())
    return Series(stored.layout, np.array(buckets, dtype=np.int64), stored.unpack(layouts, blobs))


def parts(stored: SourceStore, model: str, start: int, stop: int) -> Iterator[tuple[Ints, Floats]]:
    """Batches of a model's breakdown rows, each headed by its label's number, and the bucket of each."""
    while rows := _rows(stored, _PARTS_BATCH, model=stored.model_ids[model], start=start, stop=stop):
        for layout, run in groupby(rows, itemgetter(1)):
            buckets, _, blobs = zip(*run, strict=True)
            matrix, sizes = stored.unpack([layout], blobs, headed=True), np.array(list(map(len, blobs)))
            yield np.repeat(buckets, sizes * len(matrix) // sizes.sum()), matrix
        if len(rows) < _BATCH:
            return
        start = rows[-1][0] + 1


def edge(stored: SourceStore, start: int, *, newest: bool = False) -> int | None:
    """The oldest, or the newest, stored bucket from `start` on."""
    extreme = func.max if newest else func.min
    per_model = select(extreme(_B.bucket)).where(_B.model_id == _M.id, _B.bucket >= start).scalar_subquery()
    found: int | None = _rows(stored, select(extreme(per_model)).where(_M.source_id == stored.source_id))[0][0]
    return found


def apply(
    stored: SourceStore, change: Restatement, labels: Mapping[int, Label], now: float, progress: ReadProgress
) -> None:
    predictions = stored.layout.index["predictions"]
    with stored.write(progress) as connection:
        stored.register(connection, (model for model, _ in change.put), labels)
        ids, layout_id = stored.model_ids, stored.layout_id(connection)
        rows = [
            (ids[model], bucket, layout_id, total.item(predictions), left, since, pack(total), _pack_any(parts))
            for (model, bucket), (total, parts, left, since) in sorted(change.put.items())
        ]
        if rows:
            connection.exec_driver_sql(stored.store.upsert_text(tables.buckets), rows)
        marks = [{"model": ids[m], "at": b, "left": left, "since": at} for (m, b), (left, at) in change.marks.items()]
        drops = [{"model": ids[model], "at": bucket} for model, bucket in change.drop]
        for statement, batch in ((_MARK, marks), (_DROP, drops)):
            if batch:
                connection.execute(statement, batch)
        for model in change.reopen:
            purged = and_(_B.model_id == ids[model], _B.remaining.is_not(None), _B.lost_at.is_(None))
            connection.execute(tables.buckets.update().where(purged).values(lost_at=now))
        touched = list({ids[model] for model, _ in (*change.put, *change.drop)})
        for at in range(0, len(touched), 10_000):
            connection.execute(_TOUCH, {"models": touched[at : at + 10_000], "next": stored.revision})


def losses(stored: SourceStore, due: float) -> dict[str, list[int]]:
    """Per model, the buckets with an unsettled loss that was first seen by `due`."""
    found: dict[str, list[int]] = {}
    for model_id, bucket in _rows(stored, _DUE, due=due):
        if model_id in stored.model_names:
            found.setdefault(stored.model_names[model_id], []).append(bucket)
    return found


def profile(stored: SourceStore, model: str) -> Profile:
    """From the newest bucket that is known to be mostly purged, or else from the oldest."""
    of_model = _B.model_id == stored.model_ids[model]
    purged = select(_B.bucket).where(of_model, _B.lost_at.is_(None), _B.remaining * 2 < _B.predictions)
    anchor = _rows(stored, purged.order_by(_B.bucket.desc()).limit(1))
    listed = select(_B.bucket, _B.predictions, func.coalesce(_B.remaining, _B.predictions)).where(of_model)
    listed = listed.where(_B.bucket >= anchor[0][0]) if anchor else listed
    buckets, counts, remaining = zip(*_rows(stored, listed.order_by(_B.bucket)), strict=True)
    return Profile(np.array(buckets, dtype=np.int64), np.array(counts), np.array(remaining))


def keep_despite_loss(stored: SourceStore, cells: Sequence[CellKey]) -> None:
    with stored.write() as connection:
        rows = [{"model": stored.model_ids[model], "at": bucket} for model, bucket in cells]
        connection.execute(tables.buckets.update().where(_THE_CELL).values(lost_at=None), rows)


def drop_before(stored: SourceStore, bucket: int) -> None:
    with stored.write() as connection:
        dropping = tables.buckets.delete().where(_IN_SOURCE, _B.bucket < bucket)
        if connection.execute(dropping, {"source": stored.source_id}).rowcount:
            of_source = _M.source_id == stored.source_id
            connection.execute(tables.models.update().where(of_source).values(revision=stored.revision))


def _rows(stored: SourceStore, statement: Any, **values: Any) -> Sequence[Any]:
    with stored.store.connect() as connection:
        return connection.execute(statement, values).all()


def _pack_any(sums: Floats | None) -> bytes | None:
    return None if sums is None else pack(sums)
