"""When the actuals came, by their `arrived` times."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from sqlalchemy import Select, Subquery, and_, func, or_, select

from monitor.base.errors import NoDataError
from monitor.base.sql import ZERO, Sql, constant, divide
from monitor.base.times import parse_instant
from monitor.metrics.sums import Floats, Ints
from monitor.source.pairing import totals
from monitor.source.pairing.join import JoinedRows, Scope
from monitor.source.pairing.pairs import part_of
from monitor.source.queries.selection import Selection
from monitor.source.reader import Source
from monitor.source.schema.fields import NUMBERS, Field, Kind
from monitor.source.schema.names import breakdown_value, model_name
from monitor.windows.arrivals import Arrivals

_EARLIEST_STAMP = parse_instant("1995-01-01")  # a smaller number is a sequence, and no time


class ArrivedSums(NamedTuple):
    """A row of sums for each bucket and time at which some of its actuals had come."""

    at: Floats
    buckets: Ints
    sums: Floats


def arrival_time(source: Source) -> Field | None:
    """The column that may say when an actual came."""
    mapping = source.open()
    stamp = mapping.actual_stamp or (None if mapping.actuals else mapping.prediction_stamp)
    times = [mapping.time, *(field for part in mapping.key for field in (part.p, part.a))]
    if not stamp or stamp.kind in (Kind.UNKNOWN, Kind.DATE) or stamp in times:
        return None
    return stamp


def read_arrivals(source: Source, spans: Sequence[tuple[int, int]], share: float) -> dict[str, Arrivals]:
    """By model, for this share of the predictions in these ascending ranges of buckets. Empty if none can be told."""
    if not (stamp := arrival_time(source)):
        return {}
    settings, grid = source.settings, source.settings.grid
    instants = {f"span{i}": (grid.start(start), grid.start(stop)) for i, (start, stop) in enumerate(spans)}
    scope = source.scope(grid.start(spans[0][0]), grid.start(spans[-1][1]))
    rows = _first_actuals(scope, stamp, list(instants), share)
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


def read_by_arrival(source: Source, model: str, start: int, stop: int, breakdown: str | None) -> dict[str, ArrivedSums]:
    """One model's answered pairs in these buckets, for each value of the breakdown (or just ""), by when they came.

    The source must have an `arrival_time`.
    """
    settings, grid, stamp = source.settings, source.settings.grid, arrival_time(source)
    assert stamp
    selection = Selection(source, [model], grid.start(start), grid.start(stop), looks_back=True)
    rows, firsts = selection.pairs.rows, _first_actuals(selection.scope, stamp, ["pairs"])
    keys = [firsts.c[key.name] for key in selection.pairs.numbered("key")]
    step = constant(3600.0 if grid.follows_calendar else float(grid.size.seconds))
    rounded_up = -selection.scope.dialect.floor(divide(-func.min(firsts.c.came), step)) * step
    came = select(*keys, rounded_up.label("came")).group_by(*keys).subquery("came")
    groups = [came.c.came, rows.c.bucket, *([rows.c[part_of(settings, breakdown)]] if breakdown else [])]
    sums = totals.aggregates(settings.catalog, selection.pairs)
    joined = rows.join(came, and_(*(rows.c[key.name] == came.c[key.name] for key in keys)))
    statement = select(*groups, *sums.columns).select_from(joined).where(selection.is_model(model)).group_by(*groups)
    if len(answer := selection.run(statement.limit(constant(totals.MAX_ROWS + 1)))) > totals.MAX_ROWS:
        raise NoDataError("the actuals came at too many different times")
    by_value: dict[str, list[Sequence[Any]]] = defaultdict(list)
    for row in answer:
        by_value[breakdown_value(settings, breakdown, row[2]) if breakdown else ""].append(tuple(row))
    found = {}
    for value, own in by_value.items():
        columns = list(zip(*own, strict=True))
        at, buckets = np.array(columns[:2], dtype=float)
        found[value] = ArrivedSums(at, buckets.astype(np.int64), sums.values(columns[len(groups) :]))
    return found


def _first_actuals(scope: Scope, stamp: Field, spans: Sequence[str], share: float = 1) -> Subquery:
    """A row for each prediction that has an actual, or for each line where those are added up."""
    settings, mapping = scope.settings, scope.mapping

    def within(field: Field) -> list[Sql]:
        return [or_(*(scope.within(field, span) for span in spans))]

    if mapping.actuals and (position := settings.time_in_key) is not None:
        joined = scope.join(within(mapping.key[position].p), within(mapping.key[position].a), outer=False)
    elif share < 1 and mapping.actuals and mapping.time.side == "p":
        joined = _sample(scope, within(mapping.time), share)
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


def _sample(scope: Scope, where: Sequence[Sql], share: float) -> JoinedRows:
    """A share of these predictions, chosen before the join so that only their actuals are looked up."""
    # Steps of the golden ratio spread evenly over models that take turns, which every nth row would not.
    spread = func.row_number().over() * constant(40_503) % constant(65_536)
    p = cast("Select[Any]", scope.table("p", where).element).add_columns(spread.label("mm_spread")).subquery("p")
    # As an equality, which planners expect few rows to meet: they then use the actuals' index.
    is_chosen = scope.dialect.floor(divide(p.c.mm_spread, constant(65_536.0 * share))) == ZERO
    a = scope.table("a", [])
    return JoinedRows(scope, p.join(a, and_(scope.same_key(p, a), is_chosen)), p, a)
