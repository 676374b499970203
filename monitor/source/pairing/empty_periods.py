"""The periods in which an absent actual means `missing`: those that hold some actual, and the gaps between them.

Before the first actual and after the last, nothing says that nothing was sold. Nor does a long gap, or one that ends
in the future: a single row with a stray date would make those. Nor does a gap after a busy bucket, which is far more
likely a lost load.
"""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from sqlalchemy import CTE, FromClause, Function, Select, and_, false, func, or_, select, union, union_all

from monitor.base.sql import ONE, Sql, constant, only
from monitor.base.times import DAY
from monitor.config import SourceSettings
from monitor.source.db.connection import Database
from monitor.source.pairing.join import JoinedRows, Scope
from monitor.source.pairing.seasons import bucket_step, season_position
from monitor.source.schema.fields import Field
from monitor.source.schema.time_column import Bounds, Spans

_FEW_ROWS, _TELLING_ROWS = 3, 200  # in a bucket that is not busy; and enough of the newest to tell


def longest_gap(settings: SourceSettings) -> int:
    """In buckets, from one actual to the next."""
    return min(max(settings.grid.covering(60 * DAY), 12), 1000)


def actual_rows(scope: Scope, span: str) -> tuple[JoinedRows, Field]:
    """With their time. From the actuals' table alone if that has all that is needed, so also unpredicted ones."""
    mapping, position = scope.mapping, scope.settings.time_in_key
    if position is None or not mapping.actuals:
        return scope.join([scope.within(mapping.time, span)], [], outer=False), mapping.time
    part = mapping.key[position]
    if mapping.actual.side == "a":
        return scope.alone("a", [scope.within(part.a, span)]), part.a
    return scope.join([scope.within(part.p, span)], [scope.within(part.a, span)], outer=False), part.a


def held_periods(scope: Scope, span: str, *, by_position: bool = False) -> CTE:
    """Each `bucket` that holds some actual. Its `period` is the bucket again, or each position that has one."""
    return scope.layer(_by_period(_actual_times(scope, span, by_position)[0]))


def filled_periods(scope: Scope, span: str, *, by_position: bool = False, listed: bool = False) -> CTE:
    """Each `period` that holds some actual, and one for each bucket in the gaps between those.

    Periods that are `listed`, and not just looked up, must all be real. So where no two actuals lie in adjacent
    buckets, as with daily ones in hourly buckets, the gaps stay open.
    """
    settings, grid = scope.settings, scope.settings.grid
    held = held_periods(scope, span, by_position=by_position)
    gaps: FromClause = _gaps(scope, span, held, by_position)
    start, stop = (scope.bounds.parameter(lambda spans, end=end: grid.bucket(spans[span][end])) for end in (0, 1))  # type: ignore[misc]
    # No way to generate a series of numbers works in every database, so each gap is repeated for each digit.
    places = range(len(str(longest_gap(settings) - 1)))
    for place in places:
        gaps = scope.dialect.repeated(gaps, 10, f"digit{place}")
    step = sum((gaps.c[f"digit{place}"] * constant(10**place) for place in places), start=ONE)
    empty = select(gaps.c.period + step * (bucket_step(settings) if by_position else ONE))
    empty = empty.where(gaps.c.busy.is_(None), step < gaps.c.distance)
    empty = empty.where(gaps.c.bucket + step >= start, gaps.c.bucket + step < stop)
    if listed and not settings.actuals.aggregate:
        empty = empty.where(gaps.c.shortest <= ONE)
    return union(select(held.c.period), empty).cte()


def gaps_beside(database: Database, scope: Scope, buckets: Collection[int]) -> list[int]:
    """The empty buckets that new actuals in these buckets may have closed in."""
    scope, grid = replace(scope, bounds=Bounds()), scope.settings.grid
    gaps = _gaps(scope, "new", held_periods(scope, "new"), by_position=False)
    spans = {"new": (grid.start(min(buckets)), grid.start(max(buckets) + 1))}
    found = database.rows(select(gaps.c.bucket, gaps.c.bucket + gaps.c.distance), scope.bounds.values(spans))
    return [b for low, high in found if low in buckets or high in buckets for b in range(int(low) + 1, int(high))]


class _Neighbours(Bounds):
    """Adds to a statement's spans the two that lie "before" and "after" one of them."""

    def __init__(self, bounds: Bounds, span: str, seconds: float) -> None:
        self._bounds, self._span, self._seconds = bounds, span, seconds

    def parameter(self, make: Callable[[Spans], Any]) -> Sql:
        def around(start: float, stop: float) -> Spans:
            return {"before": (start - self._seconds, start), "after": (stop, stop + self._seconds)}

        return self._bounds.parameter(lambda spans: make(around(*spans[self._span])))


def _gaps(scope: Scope, span: str, held: CTE, by_position: bool) -> CTE:
    """The last of `held_periods` before each gap that reaches into the span, and the `distance` to the next."""
    settings, most = scope.settings, longest_gap(scope.settings)
    beside = replace(scope, bounds=_Neighbours(scope.bounds, span, (most + 2) * settings.bucket.seconds))
    (before, earlier), (after, later) = (_actual_times(beside, side, by_position) for side in ("before", "after"))
    ordered = before.order_by(earlier.desc()).limit(constant(_TELLING_ROWS)), after.order_by(later).limit(ONE)
    nearest = (_by_period(rows).cte() for rows in ordered)
    known = union_all(*map(select, (held, *nearest))).cte().c
    distance: Sql = Function("lead", known.bucket).over(order_by=known.period) - known.bucket
    steps = select(*known, distance.label("distance")).cte().c
    rows = select(*steps, func.min(steps.distance).over().label("shortest")).cte().c
    present = scope.bounds.parameter(lambda _: settings.grid.bucket(time.time()))
    is_gap = rows.distance.between(constant(2), constant(most))
    return scope.layer(select(*rows).where(is_gap, rows.bucket + rows.distance <= present))


def _by_period(actuals: Select[Any]) -> Select[Any]:
    """Each `bucket` and `period`. It is `busy` if it has more than a few actuals, and those not of one series."""
    bucket, period, *series = actuals.cte().c
    has_several = or_(false(), *(func.min(column) != func.max(column) for column in series))
    busy = only(and_(func.count() > constant(_FEW_ROWS), has_several))
    return select(bucket, period, busy.label("busy")).group_by(bucket, period)


def _actual_times(scope: Scope, span: str, by_position: bool) -> tuple[Select[Any], Sql]:
    """Each actual's `bucket`, `period` and series, and the column that orders them."""
    (rows, field), actual = actual_rows(scope, span), scope.mapping.actual
    bucket = rows.time_column(field).bucket(scope.settings.grid)
    period = season_position(scope.settings, rows.time_column(field)) if by_position else bucket
    keys = enumerate(rows.keys.items())
    series = {name: scope.dialect.text(key) for i, (name, key) in keys if i != scope.settings.time_in_key}
    listed = rows.select({"bucket": bucket, "period": period, **series})
    return listed.where(rows.has_actual_row, actual.present(rows.raw(actual))), rows.raw(field)
