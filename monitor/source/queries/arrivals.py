"""When the actuals came, by their `arrived` times."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import Subquery, func, or_, select

from monitor.base.sql import Sql, constant, divide
from monitor.base.times import parse_instant
from monitor.source.pairing.join import Scope
from monitor.source.reader import Source
from monitor.source.schema.fields import NUMBERS, Field, Kind
from monitor.source.schema.names import model_name
from monitor.windows.arrivals import Arrivals

_EARLIEST_STAMP = parse_instant("1995-01-01")  # a smaller number is a sequence, and no time


def arrival_time(source: Source) -> Field | None:
    """The column that may say when an actual came."""
    mapping = source.open()
    stamp = mapping.actual_stamp or (None if mapping.actuals else mapping.prediction_stamp)
    times = [mapping.time, *(field for part in mapping.key for field in (part.p, part.a))]
    if not stamp or stamp.kind in (Kind.UNKNOWN, Kind.DATE) or stamp in times:
        return None
    return stamp


def read_arrivals(source: Source, spans: Sequence[tuple[int, int]]) -> dict[str, Arrivals]:
    """By model, for these ranges of buckets, ascending. Empty if the source cannot say."""
    if not (stamp := arrival_time(source)):
        return {}
    settings, grid = source.settings, source.settings.grid
    instants = {f"span{i}": (grid.start(start), grid.start(stop)) for i, (start, stop) in enumerate(spans)}
    scope = source.scope(grid.start(spans[0][0]), grid.start(spans[-1][1]))
    rows = _first_actuals(scope, stamp, list(instants))
    models = [rows.c[f"model{i}"] for i in range(settings.predictions.name_parts)]
    slot = scope.dialect.floor(divide(rows.c.came, constant(float(min(grid.size.seconds, 3600)))))
    sums = func.count(), func.sum(func.abs(rows.c.e)), func.sum(rows.c.e), func.avg(rows.c.came - rows.c.moment)
    statement = select(*models, func.max(rows.c.came), rows.c.bucket, *sums).group_by(*models, rows.c.bucket, slot)
    groups: dict[tuple[Any, ...], list[Sequence[Any]]] = defaultdict(list)
    for row in source.database.rows(statement, scope.bounds.values(instants)):
        groups[tuple(row[: len(models)])].append(tuple(row[len(models) :]))
    found = {}
    for raw, own in groups.items():
        at, bucket, actuals, absolute, signed, delay = np.nan_to_num(np.array(own, dtype=float)).T
        # In one table, a stamp that is no later than the prediction was set with it, and says nothing of the actual.
        if stamp.side == "a" or np.median(delay) > min(30, grid.size.seconds / 10):
            found[model_name(raw, settings.name)] = Arrivals(
                at, bucket.astype(np.int64), actuals, absolute, signed, delay, np.zeros(len(at))
            )
    return found


def _first_actuals(scope: Scope, stamp: Field, spans: Sequence[str]) -> Subquery:
    """A row for each prediction that has an actual, or for each line where those are added up."""
    settings, mapping = scope.settings, scope.mapping

    def within(field: Field) -> list[Sql]:
        return [or_(*(scope.within(field, span) for span in spans))]

    if mapping.actuals and (position := settings.time_in_key) is not None:
        joined = scope.join(within(mapping.key[position].p), within(mapping.key[position].a), outer=False)
    else:
        sides = (within(mapping.time), []) if mapping.time.side == "p" else ([], within(mapping.time))
        joined = scope.join(*sides, outer=False)
    time, came = joined.time_column(mapping.time), joined.time_column(stamp).seconds(fraction=True)
    identity = joined.models | joined.keys | {"bucket": time.bucket(settings.grid), "moment": time.seconds()}
    error = joined.finite(mapping.prediction) - joined.finite(mapping.actual)
    listed = joined.select(identity | {"came": came, "e": error})
    rows = scope.layer(listed.where(mapping.actual.present(joined.raw(mapping.actual))))
    is_time = rows.c.came > constant(_EARLIEST_STAMP) if stamp.kind in NUMBERS else rows.c.came.is_not(None)
    if mapping.actuals_are_unique or settings.actuals.aggregate:
        return select(rows).where(is_time).subquery()
    same = [rows.c[name] for name in identity]
    firsts = select(*same, func.min(rows.c.came).label("came"), func.avg(rows.c.e).label("e"))
    return firsts.where(is_time).group_by(*same).subquery()
