"""The groups of one model's pairs that hold most of its error, among any number of groups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import FromClause, Select, func, select

from monitor.base.sql import ZERO, Sql, constant, only
from monitor.metrics import Catalog
from monitor.metrics.sums import Floats
from monitor.source.pairing import totals
from monitor.source.pairing.pairs import Pairs, part_of
from monitor.source.queries.selection import Selection
from monitor.source.reader import Source


class Groups(NamedTuple):
    """Worst first."""

    values: list[Sequence[Any]]  # of the columns that they are grouped by
    catalog: Catalog
    sums: Floats
    error: float  # of all groups, these or not


def worst_groups(
    source: Source, model: str, span: tuple[float, float], by: Sequence[str], top: int, stored: int, *, of_totals: bool
) -> Groups | None:
    """`by` names columns of `Pairs`, and `stored` is how many scored pairs the store has. None if there is none."""
    catalog, error, among = source.settings.catalog, None, None
    series = (i for i, part in enumerate(source.open().key) if f"key{i}" in by and not part.is_time)
    if not of_totals and (position := next(series, None)) is not None:
        # Finding the worst takes one sum. Only their rows are then read again, for the two dozen others.
        for merged in (False, True):
            selection = Selection(source, [model], *span, looks_back=False, lean=True, merged=merged)
            pairs = _own(selection, model)
            found = selection.run(_worst(pairs, by, [func.sum(func.count(pairs.pair.y)).over()], top))
            if not found:
                return None
            if found[0][-1] == stored:  # so no row was repeated, and the sort that merges them can be spared
                break
        error, among = found[0][0], (position, {row[1 + by.index(f"key{position}")] for row in found})
    selection = Selection(source, [model], *span, looks_back=True, among=among)
    pairs = _own(selection, model)
    if of_totals:
        pairs = _added_up(selection, pairs, by)
        benchmark = "benchmark" in pairs.rows.c
        catalog = Catalog.of(season="earlier" in pairs.rows.c, benchmark=benchmark, matched=False)
    sums = totals.aggregates(catalog, pairs)
    if not (rows := selection.run(_worst(pairs, by, sums.columns, top))):
        return None
    values = sums.values(list(zip(*rows, strict=True))[1 + len(by) :])
    return Groups([row[1 : 1 + len(by)] for row in rows], catalog, values, float(error or rows[0][0]))


def _own(selection: Selection, model: str) -> Pairs:
    pairs = selection.pairs
    return Pairs(select(pairs.rows).where(selection.is_model(model)).subquery("own"), pairs.levels)


def _worst(pairs: Pairs, by: Sequence[str], sums: Sequence[Sql], top: int) -> Select[Any]:
    """Rows of the error of all groups, the group's values, and its `sums`."""
    size, groups = func.abs(pairs.pair.e), [pairs.rows.c[name] for name in by]
    error = func.sum(size * pairs.rows.c.weight if "weight" in pairs.rows.c else size)
    listed = select(func.sum(error).over(), *groups, *sums).group_by(*groups).having(error.is_not(None))
    return listed.order_by(error.desc(), *groups).limit(constant(top))


def _added_up(selection: Selection, pairs: Pairs, by: Sequence[str]) -> Pairs:
    """One pair for each group, time and horizon: the sums of its scored predictions and of their actuals."""
    settings, mapping = selection.scope.settings, selection.scope.mapping
    rows: FromClause = pairs.rows
    same = [*by, "bucket" if settings.time_in_key is None else "moment"]
    same += [part_of(settings, "horizon")] if mapping.issued else []
    if mapping.version and (version := part_of(settings, "version")) not in by:
        # Two versions that predict the same thing side by side make two totals, not one of twice the size.
        thing = [*pairs.numbered("key"), rows.c.moment, *(rows.c[name] for name in same)]
        turn = func.dense_rank().over(partition_by=thing, order_by=rows.c[version])
        rows, same = select(rows, turn.label("turn")).cte("mm_turns"), [*same, "turn"]
    groups = [rows.c[name] for name in dict.fromkeys(same)]
    sums = [
        only(func.count(rows.c[name]) == func.count(), func.sum(rows.c[name])).label(name)
        for name in ("y", "p", "earlier", "benchmark")
        if name in rows.c
    ]
    added = select(*groups, *sums, only(func.count() > ZERO).label("answered")).where(rows.c.y.is_not(None))
    return Pairs(added.group_by(*groups).subquery("added"), ())
