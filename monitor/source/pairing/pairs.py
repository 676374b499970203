"""Pairing: one row for each prediction of a span of time, with all that a metric can ask of it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import FromClause, Subquery, and_, bindparam, case, func, null, select, true
from sqlalchemy.types import NullType

from monitor.base.sql import ONE, ZERO, Sql, constant, divide, only
from monitor.base.times import EARLIEST
from monitor.config import SourceSettings
from monitor.metrics.definition import Pair
from monitor.source.pairing import actuals, seasons
from monitor.source.pairing.join import JoinedRows, Scope
from monitor.source.pairing.levels import gather_levels
from monitor.source.pairing.lines import join_totals
from monitor.source.pairing.repeats import STAMPS, merge_repeats
from monitor.source.schema.fields import NUMBERS, WEIGHT_LIMIT
from monitor.source.schema.names import is_model
from monitor.source.schema.time_column import MICRO, MONTH_SLOT, Spans

_MAX_LISTED = 1000
Among = tuple[int, Collection[Any]]  # a position in the key, and some values of that column


@dataclass(frozen=True)
class Pairs:
    """Columns of `rows`: model0…, bucket, part0… (the breakdowns), y (NULL unless scored), p, e, weight, and the
    marks joined, answered, conflict and negative_weight (1 or NULL). With `detail`, also key0… and moment
    (microseconds).
    """

    rows: Subquery
    levels: tuple[float, ...]
    bucket_number: Callable[[Sql], Sql] = lambda bucket: bucket  # without `detail`, `bucket` may only tell them apart

    def column(self, name: str) -> Sql:
        return self.rows.c.get(name, null())

    def numbered(self, prefix: str) -> list[Sql]:
        """In the order of their numbers, which merging repeats does not keep."""
        count = sum(name.rstrip("0123456789") == prefix != name for name in self.rows.c.keys())  # noqa: SIM118
        return [self.rows.c[f"{prefix}{number}"] for number in range(count)]

    @property
    def pair(self) -> Pair:
        quantiles = dict(zip(self.levels, self.numbered("quantile"), strict=True))
        y, p, earlier, scale, benchmark = map(self.column, ("y", "p", "earlier", "scale", "benchmark"))
        return Pair(
            y, p, self.rows.c.get("e", p - y), quantiles, earlier, scale, benchmark, self.column("quantile_loss")
        )


def spans_for(settings: SourceSettings, start: float, stop: float) -> Spans:
    """The values for the bounds of a statement that was built on `pairs`."""
    spans = {"pairs": (start, stop)}
    if settings.scale_until is not None:
        spans["training"] = (EARLIEST, settings.scale_until)
    elif settings.season:
        least, most = seasons.season_reach(settings)
        grid = settings.grid  # whole buckets, since `missing` asks whether a bucket holds an actual
        spans["earlier"] = (grid.start(grid.bucket(start - most)), grid.start(grid.bucket(stop - least - 1e-3) + 1))
    return spans


def pairs(
    scope: Scope,
    *,
    some_models: bool = False,
    key_range: bool = False,
    detail: bool = False,
    among: Among | None = None,
    merged: bool = True,
) -> Pairs:
    """The pairs in the span `pairs`.

    With `some_models`, only of the models in the parameter `models`. With `key_range`, all their keys are known to lie
    from `lowest_key` to `highest_key`. With `among`, other keys than those may be left out. Unless `merged`,
    a pair whose rows are repeated may be so too.
    """
    settings, mapping = scope.settings, scope.mapping
    time_may_move = mapping.time.side == "a" and settings.time_in_key is None and not mapping.actuals_are_unique
    joined = _join(scope, some_models, key_range, time_may_move, among)
    columns = _values(scope, joined)
    start = joined.time_column(mapping.time).bucket_start(settings.grid)
    if start is not None and not detail and settings.actuals.missing is None:
        found = _merge(scope, joined, columns | {"bucket": start}, detail, time_may_move, merged)
        return replace(found, bucket_number=lambda time: scope.time_column(mapping.time, time).bucket(settings.grid))
    return _merge(scope, joined, columns, detail, time_may_move, merged)


def _merge(
    scope: Scope, joined: JoinedRows, columns: dict[str, Sql], detail: bool, time_may_move: bool, merged: bool
) -> Pairs:
    """One row for each pair, however often the tables repeat it."""
    settings, mapping = scope.settings, scope.mapping
    is_unique = mapping.predictions_are_unique and (mapping.actuals_are_unique or mapping.adds_lines)
    if detail or settings.forecast or not is_unique:
        columns |= joined.keys | {"moment": joined.time_column(mapping.time).micros()}
        columns |= {f"key{i}": columns["moment"] for i, part in enumerate(mapping.key) if part.by_bucket}
        if settings.season:
            columns["position"] = seasons.season_position(settings, joined.time_column(mapping.time))
    if is_unique or (not merged and not mapping.level and not time_may_move):
        return _complete(scope, _fill(scope, scope.layer(joined.select(columns))))

    if mapping.issued:
        columns["issued"] = joined.time_column(mapping.issued).micros()
    stamps = filter(None, [mapping.prediction_stamp, None if mapping.adds_lines else mapping.actual_stamp])
    columns |= {name: joined.stamp(stamp) for name, stamp in zip(STAMPS, stamps, strict=False)}
    version = [part_of(settings, "version")] if mapping.version else []
    identity = [*joined.keys, *joined.models, *version, *(["issued"] if mapping.issued else [])]
    timed = [name for name in ("moment", "bucket", "position") if name in columns]
    if not time_may_move:
        identity.append(timed.pop(0))
    listed = scope.layer(joined.select(columns))
    rows: FromClause = merge_repeats(
        scope.dialect, listed, [*identity, *["level"] * bool(mapping.level)], timed, time_may_move=time_may_move
    )
    if time_may_move:
        start, stop = (scope.bounds.parameter(lambda spans, end=end: spans["pairs"][end] * MICRO) for end in (0, 1))  # type: ignore[misc]
        rows = select(rows).where(rows.c.moment >= start, rows.c.moment < stop).subquery()
    rows = _fill(scope, rows)
    if mapping.level:
        rows = gather_levels(rows, [*identity, *timed], settings.predictions.levels)
    return _complete(scope, rows)


def part_of(settings: SourceSettings, breakdown: str) -> str:
    return f"part{list(settings.breakdowns).index(breakdown)}"


def _join(scope: Scope, some_models: bool, key_range: bool, time_may_move: bool, among: Among | None) -> JoinedRows:
    mapping, position = scope.mapping, scope.settings.time_in_key
    p_where: list[Sql] = [mapping.level.sql.is_not(None)] if mapping.level else []
    a_where: list[Sql] = []
    if some_models:
        p_where.append(scope.of_models())
    if among and None not in among[1] and len(among[1]) <= _MAX_LISTED:
        part, listed = mapping.key[among[0]], bindparam("among", list(among[1]), expanding=True, type_=NullType())
        if not any(isinstance(value, float) for value in among[1]):  # one of single precision came back rounded
            p_where.append(scope.key(part, "p").in_(listed))
            a_where.append(scope.key(part, "a").in_(listed))
    if key_range:
        lowest, highest = (bindparam(name, type_=NullType()) for name in ("lowest_key", "highest_key"))
        a_where.append(mapping.key[0].a.sql.between(lowest, highest))
        p_where.append(mapping.key[0].p.sql.between(lowest, highest))
    if mapping.actuals and position is not None:
        p_where.append(scope.within(mapping.key[position].p, "pairs"))
        a_where.append(scope.within(mapping.key[position].a, "pairs"))
    elif not scope.pieces:
        (a_where if mapping.time.side == "a" else p_where).append(scope.within(mapping.time, "pairs"))
    if mapping.adds_lines:
        return join_totals(scope, p_where, a_where)
    if time_may_move:
        return scope.with_rivals(p_where, a_where)
    return scope.join(p_where, a_where, outer=mapping.time.side == "p")


def _values(scope: Scope, rows: JoinedRows) -> dict[str, Sql]:
    mapping, settings = scope.mapping, scope.settings
    columns = rows.models | {
        "bucket": rows.time_column(mapping.time).bucket(settings.grid),
        "p": rows.finite(mapping.at_level or mapping.prediction),
        "joined": only(rows.has_actual_row),
        **_actual(scope, rows),
    }
    if mapping.level:
        columns["level"] = rows.raw(mapping.level)
    if mapping.weight:
        columns["weight"] = mapping.weight.finite(scope.dialect, rows.raw(mapping.weight), WEIGHT_LIMIT)
    columns |= {f"quantile{i}": rows.finite(field) for i, field in enumerate(mapping.quantiles)}
    columns |= {f"part{i}": rows.label(field) for i, field in enumerate(mapping.breakdowns)}
    for i, field in enumerate(scope.carried):
        columns[f"carried{i}"] = rows.finite(field) if field.kind in NUMBERS else rows.label(field)
    if mapping.issued:
        grid, months = settings.grid, settings.bucket.months
        time, issued = (
            rows.time_column(field).position(grid, months=months > 0, calendar=grid.follows_calendar)
            for field in (mapping.time, mapping.issued)
        )
        step = constant(MICRO * (months * MONTH_SLOT or grid.size.seconds))
        columns[part_of(settings, "horizon")] = scope.dialect.text(scope.dialect.floor(divide(time - issued, step)))
    return columns


def _actual(scope: Scope, rows: JoinedRows) -> dict[str, Sql]:
    if scope.mapping.adds_lines:
        return {"y": rows.a.c.total, "answered": only(rows.a.c.lines.is_not(None)), "lines": rows.a.c.lines}
    actual = scope.mapping.actual
    y = rows.finite(actual)
    return {
        "y": only(rows.has_actual_row, y) if actual.side == "both" else y,  # which can have a value without an actual
        "answered": only(and_(rows.has_actual_row, actual.present(rows.raw(actual)))),
    }


def _fill(scope: Scope, rows: FromClause) -> FromClause:
    """With `missing`, give that value to the predictions without an actual in a bucket that holds some."""
    if (missing := scope.settings.actuals.missing) is None:
        return rows
    held = actuals.held_buckets(scope, "pairs")
    is_filled = and_(rows.c.answered.is_(None), held.c.bucket.is_not(None))
    columns: dict[str, Sql] = dict(rows.c.items())
    columns["y"] = case((is_filled, constant(missing)), else_=rows.c.y)
    columns["answered"] = case((is_filled, ONE), else_=rows.c.answered)
    filled = select(*(sql.label(name) for name, sql in columns.items()))
    return filled.select_from(rows.outerjoin(held, held.c.bucket == rows.c.bucket)).cte()


def _complete(scope: Scope, rows: FromClause) -> Pairs:
    """Add what a pair takes from other rows, and decide whether it is scored."""
    settings = scope.settings
    columns: dict[str, Sql] = dict(rows.c.items())
    source = rows
    forecast = settings.forecast if scope.looks_back else None
    if forecast and forecast.season:
        source, looked_up = actuals.look_back(scope, rows)
        columns |= looked_up

    is_sound = rows.c.conflict.is_(None) if "conflict" in rows.c else true()
    if forecast and forecast.benchmark:
        horizon = [rows.c[part_of(settings, "horizon")]] if scope.mapping.issued else []
        keys = [rows.c[f"key{i}"] for i in range(len(scope.mapping.key))]
        models = [rows.c[f"model{i}"] for i in range(len(scope.mapping.model))]
        is_benchmark = and_(is_model(models, forecast.benchmark, settings.name), is_sound)
        # Where the key alone names the actual, two models may have logged their answers a moment apart.
        is_event = scope.mapping.actuals and settings.time_in_key is None
        same_forecast = [*keys, rows.c.bucket if is_event else rows.c.moment, *horizon]
        columns["benchmark"] = func.avg(only(is_benchmark, rows.c.p)).over(partition_by=same_forecast)
    if "conflict" in rows.c:
        columns["conflict"] = only(columns["answered"].is_not(None), rows.c.conflict)
    is_usable = and_(is_sound, rows.c.p.is_not(None))
    if "weight" in rows.c:
        columns["negative_weight"] = only(and_(is_usable, columns["y"].is_not(None), rows.c.weight < ZERO))
        is_usable = and_(is_usable, rows.c.weight >= ZERO)
    columns["y"] = only(is_usable, columns["y"])
    columns["e"] = rows.c.p - columns["y"]  # once, rather than in each of a dozen sums
    complete = select(*(sql.label(name) for name, sql in columns.items())).select_from(source)
    return Pairs(scope.once(complete).subquery("pairs"), tuple(settings.predictions.levels))
