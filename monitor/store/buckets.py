"""The first history: sums per model and bucket, restated when the source's rows change."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import and_, bindparam, func, select

from monitor.metrics.sums import CellKey, Floats, Ints, Label, Series
from monitor.store import tables
from monitor.store.shelf import Shelf, pack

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


class Stored(NamedTuple):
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
    put: dict[CellKey, Stored] = field(default_factory=dict)
    drop: list[CellKey] = field(default_factory=list)
    marks: dict[CellKey, tuple[float | None, float | None]] = field(default_factory=dict)  # remaining and lost_at
    reopen: set[str] = field(default_factory=set)  # models whose supposed purge is in doubt, as rows came back

    def __bool__(self) -> bool:
        return bool(self.put or self.drop or self.marks)


class Buckets:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self._upsert = shelf.store.upsert_text(tables.buckets)
        self._names: dict[int, str] = {}

    def _rows(self, statement: Any, **values: Any) -> Sequence[Any]:
        with self.shelf.store.connect() as connection:
            return connection.execute(statement, values).all()

    @property
    def names(self) -> dict[int, str]:
        if len(self._names) != len(self.shelf.model_ids):
            self._names = {model_id: name for name, model_id in self.shelf.model_ids.items()}
        return self._names

    def cells(self, start: int, stop: int, models: Iterable[str] | None) -> dict[CellKey, Stored]:
        shelf = self.shelf
        if models is None:
            rows = self._rows(_CELLS_OF_ALL, source=shelf.source_id, start=start, stop=stop)
        else:
            ids = [shelf.model_ids[model] for model in models if model in shelf.model_ids]
            rows = self._rows(_CELLS_OF_SOME, models=ids, start=start, stop=stop)
        totals, names = shelf.unpack([row[2] for row in rows], [row[3] for row in rows]), self.names
        return {
            (names[model], bucket): Stored(total, parts and shelf.unpack([layout], [parts], headed=True), left, since)
            for (model, bucket, layout, _, parts, left, since), total in zip(rows, totals, strict=True)
        }

    def series(self, model: str, start: int, stop: int, *, newest: int | None = None) -> Series:
        """A model's totals in [start, stop); with `newest`, only so many buckets."""
        values = {"model": self.shelf.model_ids[model], "start": start, "stop": stop}
        rows = self._rows(_NEWEST_TOTALS, rows=newest, **values) if newest else self._rows(_TOTALS, **values)
        buckets, layouts, blobs = zip(*reversed(rows), strict=True) if rows else ((), (), ())
        return Series(self.shelf.layout, np.array(buckets, dtype=np.int64), self.shelf.unpack(layouts, blobs))

    def parts(self, model: str, start: int, stop: int) -> Iterator[tuple[Ints, Floats]]:
        """Batches of a model's breakdown rows, each headed by its label's number, and the bucket of each."""
        while rows := self._rows(_PARTS_BATCH, model=self.shelf.model_ids[model], start=start, stop=stop):
            for layout, run in groupby(rows, itemgetter(1)):
                buckets, _, blobs = zip(*run, strict=True)
                matrix, sizes = self.shelf.unpack([layout], blobs, headed=True), np.array(list(map(len, blobs)))
                yield np.repeat(buckets, sizes * len(matrix) // sizes.sum()), matrix
            if len(rows) < _BATCH:
                return
            start = rows[-1][0] + 1

    def edge(self, start: int, *, newest: bool = False) -> int | None:
        """The oldest, or the newest, stored bucket from `start` on."""
        extreme = func.max if newest else func.min
        per_model = select(extreme(_B.bucket)).where(_B.model_id == _M.id, _B.bucket >= start).scalar_subquery()
        found: int | None = self._rows(select(extreme(per_model)).where(_M.source_id == self.shelf.source_id))[0][0]
        return found

    def apply(self, change: Restatement, labels: Mapping[int, Label], now: float) -> None:
        shelf, predictions = self.shelf, self.shelf.layout.index["predictions"]
        with shelf.write() as connection:
            shelf.register(connection, (model for model, _ in change.put), labels)
            ids, layout_id = shelf.model_ids, shelf.layout_id(connection)
            rows = [
                (ids[model], bucket, layout_id, total.item(predictions), left, since, pack(total), _pack_any(parts))
                for (model, bucket), (total, parts, left, since) in sorted(change.put.items())
            ]
            if rows:
                connection.exec_driver_sql(self._upsert, rows)
            marks = [
                {"model": ids[m], "at": b, "left": left, "since": at} for (m, b), (left, at) in change.marks.items()
            ]
            drops = [{"model": ids[model], "at": bucket} for model, bucket in change.drop]
            for statement, batch in ((_MARK, marks), (_DROP, drops)):
                if batch:
                    connection.execute(statement, batch)
            for model in change.reopen:
                purged = and_(_B.model_id == ids[model], _B.remaining.is_not(None), _B.lost_at.is_(None))
                connection.execute(tables.buckets.update().where(purged).values(lost_at=now))
            touched = list({ids[model] for model, _ in (*change.put, *change.drop)})
            for at in range(0, len(touched), 10_000):
                connection.execute(_TOUCH, {"models": touched[at : at + 10_000], "next": shelf.revision})

    def losses(self, due: float) -> dict[str, list[int]]:
        """Per model, the buckets with an unsettled loss that was first seen by `due`."""
        found: dict[str, list[int]] = {}
        for model_id, bucket in self._rows(_DUE, due=due):
            if model_id in self.names:
                found.setdefault(self.names[model_id], []).append(bucket)
        return found

    def profile(self, model: str) -> Profile:
        """From the newest bucket that is known to be mostly purged, or else from the oldest."""
        of_model = _B.model_id == self.shelf.model_ids[model]
        purged = select(_B.bucket).where(of_model, _B.lost_at.is_(None), _B.remaining * 2 < _B.predictions)
        anchor = self._rows(purged.order_by(_B.bucket.desc()).limit(1))
        listed = select(_B.bucket, _B.predictions, func.coalesce(_B.remaining, _B.predictions)).where(of_model)
        listed = listed.where(_B.bucket >= anchor[0][0]) if anchor else listed
        buckets, stored, remaining = zip(*self._rows(listed.order_by(_B.bucket)), strict=True)
        return Profile(np.array(buckets, dtype=np.int64), np.array(stored), np.array(remaining))

    def keep_despite_loss(self, cells: Sequence[CellKey]) -> None:
        with self.shelf.write() as connection:
            rows = [{"model": self.shelf.model_ids[model], "at": bucket} for model, bucket in cells]
            connection.execute(tables.buckets.update().where(_THE_CELL).values(lost_at=None), rows)

    def drop_before(self, bucket: int) -> None:
        with self.shelf.write() as connection:
            dropping = tables.buckets.delete().where(_IN_SOURCE, _B.bucket < bucket)
            if connection.execute(dropping, {"source": self.shelf.source_id}).rowcount:
                of_source = _M.source_id == self.shelf.source_id
                connection.execute(tables.models.update().where(of_source).values(revision=self.shelf.revision))


def _pack_any(sums: Floats | None) -> bytes | None:
    return None if sums is None else pack(sums)
