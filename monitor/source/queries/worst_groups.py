"""The groups of one model's pairs that hold most of its error, among any number of groups."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import FromClause, Select, func, select

from monitor.base.sql import Sql, constant, only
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
    pairs: int  # likewise


def worst_groups(
    source: Source, model: str, span: tuple[float, float], by: Sequence[str], top: int, stored: int, *, of_totals: bool
) -> Groups | None:
    """`by` names columns of `Pairs`, and `stored` is how many scored pairs the store has. None if there is none."""
    selecting, forecast = partial(Selection, source, [model], *span), source.settings.forecast

    def read(selection: Selection, *, with_sums: bool = True) -> Groups | None:
        catalog, own = source.settings.catalog, select(selection.pairs.rows).where(selection.is_model(model))
        pairs = Pairs(own.subquery("own"), selection.pairs.levels)
        if of_totals:
            pairs = _added_up(selection, pairs, by)
            catalog = Catalog.of(season="earlier" in pairs.rows.c, benchmark="benchmark" in pairs.rows.c, matched=False)
        sums = totals.aggregates(
            catalog, pairs, skipped=() if with_sums else set(catalog.layout.names) - {"predictions"}
        )
        if not (rows := selection.run(_worst(pairs, by, sums.columns, top))):
            return None
        values = sums.values(list(zip(*rows, strict=True))[2 + len(by) :])
        return Groups([row[2 : 2 + len(by)] for row in rows], catalog, values, float(rows[0][0]), int(rows[0][1]))

    position = next((i for i, part in enumerate(source.open().key) if f"key{i}" in by and not part.is_time), None)
    has_benchmark = forecast and forecast.benchmark  # whose repeated rows the model's own count would not show
    if has_benchmark if of_totals else position is None:
        return read(selecting(looks_back=True))
    for merged in (False, True):  # merging repeated rows takes a sort, so it is done only if the count shows some
        found = read(selecting(looks_back=of_totals, lean=True, merged=merged), with_sums=of_totals)
        if not found or found.pairs == stored or source.mapping.pairs_are_unique:
            break
    if of_totals or not found or position is None:
        return found
    # Finding the worst series took one sum. Only their rows are read again, for the two dozen others.
    among = position, {values[by.index(f"key{position}")] for values in found.values}
    worst = read(selecting(looks_back=True, among=among))
    return worst._replace(error=found.error, pairs=found.pairs) if worst else None


def _worst(pairs: Pairs, by: Sequence[str], sums: Sequence[Sql], top: int) -> Select[Any]:
    """Rows of the error and the pairs of all groups, the group's values, and its `sums`."""
    rows, size = pairs.rows.c, func.abs(pairs.pair.e)
    error, groups = func.sum(size * rows.weight if "weight" in rows else size), [rows[name] for name in by]
    count = func.sum(rows.added) if "added" in rows else func.count(rows.y)
    listed = select(func.sum(error).over(), func.sum(count).over(), *groups, *sums).group_by(*groups)
    return listed.having(error.is_not(None)).order_by(error.desc(), *groups).limit(constant(top))


def _added_up(selection: Selection, pairs: Pairs, by: Sequence[str]) -> Pairs:
    """One pair for each group, time and horizon: the sums of its scored predictions and of their actuals."""
    settings, mapping = selection.scope.settings, selection.scope.mapping
    rows: FromClause = pairs.rows
    same = [*by, "bucket" if settings.time_in_key is None else f"key{settings.time_in_key}"]
    same += [part_of(settings, "horizon")] if mapping.issued else []
    if mapping.version and (version := part_of(settings, "version")) not in by:
        # Two versions that predict the same thing side by side make two totals, not one of twice the size.
        thing = [*pairs.numbered("key"), rows.c.moment, *(rows.c[name] for name in same)]
        turn = func.dense_rank().over(partition_by=thing, order_by=rows.c[version])
        rows, same = select(rows, turn.label("turn")).cte("mm_turns"), [*same, "turn"]
    groups = [rows.c[name] for name in dict.fromkeys(same)]
    sums: dict[str, Sql] = {
        "y": func.sum(rows.c.y),
        "p": func.sum(rows.c.p),
        "answered": func.count(),
        "added": func.count(),
    }
    for name in filter(rows.c.__contains__, ("earlier", "benchmark")):  # which some pairs may lack
        sums[name] = only(func.count(rows.c[name]) == func.count(), func.sum(rows.c[name]))
    added = select(*groups, *(sql.label(name) for name, sql in sums.items()))
    return Pairs(added.where(rows.c.y.is_not(None)).group_by(*groups).subquery("totals"), ())
