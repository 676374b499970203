"""The actuals as time series: which buckets hold some, the actual a season earlier, and each series' scale."""

from sqlalchemy import CTE, FromClause, Function, Subquery, and_, case, func, select, true

from monitor.base.sql import Sql, constant, divide, only
from monitor.source.pairing.join import JoinedRows, Scope
from monitor.source.pairing.lines import add_up
from monitor.source.pairing.repeats import STAMPS, merge_repeats
from monitor.source.pairing.seasons import positions_are_instants, season_position, season_step
from monitor.source.schema.fields import Field


def series_columns(scope: Scope) -> list[str]:
    return [f"key{i}" for i in range(len(scope.mapping.key)) if i != scope.settings.time_in_key]


def held_buckets(scope: Scope, span: str) -> CTE:
    """The buckets that hold some actual."""
    rows, time = _actual_rows(scope, span)
    actual = scope.mapping.actual
    buckets = rows.select({"bucket": rows.time_column(time).bucket(scope.settings.grid)})
    return scope.layer(buckets.where(rows.has_actual_row, actual.present(rows.raw(actual))).distinct())


def known_actuals(scope: Scope, span: str) -> Subquery:
    """One row for each series and `position` that has an actual's row, with `y` where it is usable."""
    mapping, settings = scope.mapping, scope.settings
    rows, time = _actual_rows(scope, span)
    series = series_columns(scope)
    answered = mapping.actual.present(rows.raw(mapping.actual))
    columns = {name: rows.keys[name] for name in series} | {
        "position": season_position(settings, rows.time_column(time)),
        "bucket": rows.time_column(time).bucket(settings.grid),
        "y": rows.finite(mapping.actual),
        "joined": constant(1),
        "answered": only(answered),
    }
    stamps = [mapping.actual_stamp, None if mapping.actuals else mapping.prediction_stamp]
    for name, stamp in zip(STAMPS, filter(None, stamps), strict=False):
        # In one table, a later prediction that still waits for its actual must not displace a known one.
        columns[name] = rows.stamp(stamp) if mapping.actuals else only(answered, rows.stamp(stamp))
    listed = scope.layer(rows.select(columns).where(rows.has_actual_row))
    if mapping.adds_lines:
        same, sums = [listed.c[name] for name in (*series, "position", "bucket")], add_up(listed.c.y, listed.c.answered)
        return (
            select(*same, func.min(listed.c.answered).label("answered"), sums["total"].label("y"))
            .group_by(*same)
            .subquery()
        )
    # On a local calendar two instants can share a position; else a unique key leaves nothing to merge.
    if rows.a is rows.p and mapping.actuals and mapping.actuals_are_unique and positions_are_instants(settings):
        return select(*(listed.c[name] for name in (*series, "position", "answered", "bucket", "y"))).subquery()
    merged = merge_repeats(scope.dialect, listed, [*series, "position"], [])
    y = only(merged.c.conflict.is_(None), merged.c.y).label("y")
    return select(*(merged.c[name] for name in (*series, "position", "answered", "bucket")), y).subquery()


def filled_actuals(scope: Scope, span: str) -> Subquery:
    """`known_actuals`, where with `missing` every series has a value at every time that any has."""
    known, missing = known_actuals(scope, span), scope.settings.actuals.missing
    if missing is None:
        return known
    series, shared = series_columns(scope), select(known).cte()
    times = select(shared.c.position).where(shared.c.answered.is_not(None)).distinct().subquery()
    names = select(*(shared.c[name] for name in series), constant(1).label("one")).distinct().subquery()
    same = and_(shared.c.position == times.c.position, *(shared.c[name] == names.c[name] for name in series))
    y = case((shared.c.answered.is_(None), constant(missing)), else_=shared.c.y).label("y")
    everything = names.join(times, true()).join(shared, same, isouter=True)
    return select(*(names.c[name] for name in series), times.c.position, y).select_from(everything).subquery()


def series_scales(scope: Scope) -> Subquery:
    """Each series' mean absolute change over one season, in the span `training`."""
    known, step = filled_actuals(scope, "training"), season_step(scope.settings)
    series = [known.c[name] for name in series_columns(scope)]
    phase = known.c.position - scope.dialect.floor(divide(known.c.position, step)) * step

    def before(column: Sql) -> Sql:
        return Function("lag", column).over(partition_by=[*series, phase], order_by=known.c.position)

    change = only(before(known.c.position) == known.c.position - step, func.abs(known.c.y - before(known.c.y)))
    changes = select(*series, change.label("moved")).subquery()
    names = [changes.c[column.name] for column in series]
    found = only(func.count() > constant(0)).label("found")
    return select(*names, func.avg(changes.c.moved).label("scale"), found).group_by(*names).subquery()


def look_back(scope: Scope, rows: FromClause) -> tuple[FromClause, dict[str, Sql]]:
    """The pairs `rows` joined to the earlier actuals that MASE needs, and the columns that those give."""
    settings, missing = scope.settings, scope.settings.actuals.missing

    def same_series(other: Subquery) -> list[Sql]:
        return [other.c[name] == rows.c[name] for name in series_columns(scope)]

    if settings.scale_until is not None:
        scales = series_scales(scope)
        source = rows.outerjoin(scales, and_(true(), *same_series(scales)))
        return source, {"scale": scales.c.scale, "reached_back": scales.c.found}
    known, before = known_actuals(scope, "earlier"), rows.c.position - season_step(settings)
    source = rows.outerjoin(known, and_(known.c.position == before, *same_series(known)))
    if missing is None:
        return source, {"earlier": known.c.y, "reached_back": known.c.position}
    others = known_actuals(scope, "earlier")
    times = select(others.c.position).where(others.c.answered.is_not(None)).distinct().subquery()
    is_filled = and_(known.c.answered.is_(None), times.c.position.is_not(None))
    earlier = case((is_filled, constant(missing)), else_=known.c.y)
    reached = func.coalesce(known.c.position, times.c.position)
    return source.outerjoin(times, times.c.position == before), {"earlier": earlier, "reached_back": reached}


def _actual_rows(scope: Scope, span: str) -> tuple[JoinedRows, Field]:
    """From the actuals' table alone if that has all that is needed, and so also those that nothing predicted."""
    mapping, position = scope.mapping, scope.settings.time_in_key
    if position is None or not mapping.actuals:
        return scope.join([scope.within(mapping.time, span)], [], outer=False), mapping.time
    part = mapping.key[position]
    if mapping.actual.side == "a":
        return scope.alone("a", [scope.within(part.a, span)]), part.a
    return scope.join([scope.within(part.p, span)], [scope.within(part.a, span)], outer=False), part.a
