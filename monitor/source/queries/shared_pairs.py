"""The sums of several models over just the pairs that all of them have.

The steps are common table expressions, since SQLite's parser cannot nest subqueries this deep.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import CTE, and_, case, func, or_, select, union_all

from monitor.base.sql import ONE, ZERO, Sql, constant, divide, only
from monitor.metrics.sums import Floats, Ints
from monitor.source.pairing import actuals, seasons, totals
from monitor.source.pairing.join import Scope
from monitor.source.pairing.pairs import Pairs, part_of
from monitor.source.queries.selection import Selection
from monitor.source.reader import Source
from monitor.source.schema.names import is_value, raw_value
from monitor.source.schema.time_column import MICRO

MEAN, SEASONAL_NAIVE = -1, -2  # as `who`, beside the candidates' positions
_PERIODS, _KEY_GROUPS = 240, 20
_CARRIED = ("y", "p", "weight", "earlier", "scale", "benchmark")


class Candidate(NamedTuple):
    name: str
    model: str
    version: str | None


class SharedSums(NamedTuple):
    """Sums by candidate, period of time and group of keys. A time series lies whole in one group.

    `predictions` counts a candidate's scored pairs; all other sums are over the shared ones.
    """

    who: Ints
    period: Ints
    key_group: Ints
    values: Floats
    unshared: Floats  # of the candidate's other pairs: their count, and the sums of their absolute and squared errors


def shared_sums(
    source: Source, candidates: Sequence[Candidate], span: tuple[float, float], busy: tuple[float, float]
) -> SharedSums | None:
    """`busy` is the part of `span` that is cut into periods. What lies before or after it makes one each."""
    selection = Selection(source, {candidate.model for candidate in candidates}, *span, looks_back=True)
    scope = selection.scope
    matched = _matched(scope, _numbered(scope, _entries(selection, candidates)), len(candidates))
    pairs = Pairs(select(_with_baselines(scope, matched, busy)).subquery(), selection.pairs.levels)
    sums = totals.aggregates(source.settings.catalog, pairs)
    groups = [pairs.rows.c[name] for name in ("who", "period", "key_group")]
    miss = pairs.rows.c.unshared_error
    unshared = [func.count(miss), func.sum(miss), func.sum(miss * miss)]
    if not (rows := selection.run(select(*groups, *unshared, *sums.columns).group_by(*groups))):
        return None
    columns = list(zip(*rows, strict=True))
    who, period, key_group = np.array(columns[:3], dtype=np.float64).astype(np.int64)
    misses = np.nan_to_num(np.array(columns[3:6], np.float64)).T
    return SharedSums(who, period, key_group, sums.values(columns[6:]), misses)


def _entries(selection: Selection, candidates: Sequence[Candidate]) -> CTE:
    """The candidates' scored pairs. Those equal in `same0…` predict the same thing."""
    scope, pairs, settings = selection.scope, selection.pairs, selection.scope.settings
    rows = pairs.rows
    columns: dict[str, Sql] = {name: rows.c[name] for name in (*_CARRIED, "moment", "issued") if name in rows.c}
    columns |= {name: column for name, column in rows.c.items() if name.startswith("quantile")}
    # The series first, so that one sort can serve all the window functions.
    keys = sorted((f"key{i}" for i in range(len(scope.mapping.key))), key=f"key{settings.time_in_key}".__eq__)
    same = [*keys, *([part_of(settings, "horizon")] if scope.mapping.issued else [])]
    columns |= {f"same{i}": rows.c[name] for i, name in enumerate(same)}
    if scope.mapping.version:
        columns["version"] = rows.c[part_of(settings, "version")]

    def holds(candidate: Candidate) -> Sql:
        version = [] if candidate.version is None else [is_value(columns["version"], raw_value(candidate.version))]
        return and_(selection.is_model(candidate.model), *version)

    columns["who"] = case(*((holds(candidate), constant(i)) for i, candidate in enumerate(candidates)))
    entries = select(rows.c.y).where(rows.c.y.is_not(None), or_(*map(holds, candidates)))
    if settings.scale_until is not None:  # MASE does not look a season back then, but the seasonal naive forecast does
        start, stop = selection.spans["pairs"]
        selection.spans["earlier"] = start - seasons.season_reach(settings)[1], stop
        known = actuals.filled_actuals(scope, "earlier")
        series = [known.c[name] == rows.c[name] for name in actuals.series_columns(scope)]
        is_earlier = and_(known.c.position == rows.c.position - seasons.season_step(settings), *series)
        entries, columns["earlier"] = entries.select_from(rows.outerjoin(known, is_earlier)), known.c.y
    return entries.with_only_columns(*(sql.label(name) for name, sql in columns.items())).cte("mm_entries")


def _same(rows: CTE) -> list[Sql]:
    return [column for name, column in rows.c.items() if name.startswith("same")]


def _numbered(scope: Scope, rows: CTE) -> CTE:
    """Number a candidate's predictions of one thing, so that each meets at most one of every rival's.

    Those made at the same time as a rival's come first, then the newest.
    """
    mapping = scope.mapping
    columns = {field.column for field in (*(part.p for part in mapping.key if part.joins_raw), *mapping.model)}
    if any(index <= columns for index in mapping.predictions.unique):
        return rows
    order = []
    if scope.settings.time_in_key is None and mapping.time.side == "p":
        peers = func.count().over(partition_by=[*_same(rows), rows.c.moment])
        rows = select(rows, peers.label("peers")).cte("mm_timed")
        order = [rows.c.peers.desc(), rows.c.moment.desc()]
    order += [rows.c[name].desc() for name in ("issued", "version", "p") if name in rows.c]
    number = func.row_number().over(partition_by=[*_same(rows), rows.c.who], order_by=order)
    return select(rows, number.label("same_number")).cte("mm_numbered")


def _matched(scope: Scope, rows: CTE, candidates: int) -> CTE:
    """`y` stays only in the shared pairs, and the rivals in one get the same `moment` and `key_group`."""
    same, keys = _same(rows), len(scope.mapping.key)
    series = same[: max(keys - (scope.settings.time_in_key is not None), 1)]
    kept = [column for name, column in rows.c.items() if name in (*_CARRIED, "who") or name.startswith("quantile")]
    return select(
        *(column for column in kept if column.name != "y"),
        only(func.count().over(partition_by=same) == constant(candidates), rows.c.y).label("y"),
        func.abs(rows.c.p - rows.c.y).label("miss"),
        func.min(rows.c.moment).over(partition_by=same).label("moment"),
        func.dense_rank().over(order_by=series).label("series"),
    ).cte("mm_matched")


def _with_baselines(scope: Scope, matched: CTE, busy: tuple[float, float]) -> CTE:
    """Adds a copy of the first candidate's pairs for each baseline, with the baseline's prediction."""
    dialect, is_first = scope.dialect, and_(matched.c.who == ZERO, matched.c.y.is_not(None))
    if "weight" in matched.c:
        weight = only(is_first, matched.c.weight)
        mean = divide(func.sum(weight * matched.c.y).over(), func.nullif(func.sum(weight).over(), ZERO))
    else:
        mean = func.avg(only(is_first, matched.c.y)).over()
    rows = select(matched, mean.label("mean")).subquery("centred")

    baselines = {MEAN: rows.c.mean} | ({SEASONAL_NAIVE: rows.c.earlier} if "earlier" in rows.c else {})
    parts = union_all(*(select(constant(part).label("part")) for part in (0, *baselines))).subquery("parts")
    is_own = parts.c.part == ZERO
    p = case(*((parts.c.part == constant(part), sql) for part, sql in baselines.items()), else_=rows.c.p)
    y = only(p.is_not(None), rows.c.y)
    start, stop = (constant(float(instant * MICRO)) for instant in busy)
    period = dialect.floor(divide(rows.c.moment - start, constant((busy[1] - busy[0]) * MICRO / _PERIODS)))
    period = case((rows.c.moment < start, constant(-1)), (rows.c.moment >= stop, constant(_PERIODS)), else_=period)
    columns = {name: rows.c[name] for name in _CARRIED if name in rows.c} | {
        "y": y,
        "p": p,
        "unshared_error": only(rows.c.y.is_(None), rows.c.miss),
        "answered": only(y.is_not(None), ONE),
        "who": case((is_own, rows.c.who), else_=parts.c.part),
        "period": case((is_own, period), else_=ZERO),
        "key_group": case((is_own, rows.c.series % constant(_KEY_GROUPS)), else_=ZERO),
    }
    columns |= {name: only(is_own, column) for name, column in rows.c.items() if name.startswith("quantile")}
    spread = rows.join(parts, or_(is_own, and_(rows.c.who == ZERO, rows.c.y.is_not(None))))
    return dialect.once(select(*(sql.label(name) for name, sql in columns.items())).select_from(spread)).cte("mm_all")
