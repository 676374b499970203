"""Merging the rows that stand for one thing: the last to arrive counts, and conflicts are flagged."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import CTE, Function, Subquery, and_, func, or_, select

from monitor.base.sql import ONE, ZERO, Sql, only
from monitor.source.db.dialects import Dialect

STAMPS = ("stamp0", "stamp1")  # in the order in which they decide
_MARKS = ("joined", "answered")


def merge_repeats(
    dialect: Dialect, rows: CTE, identity: Sequence[str], derived: Sequence[str], *, time_may_move: bool = False
) -> Subquery:
    """One row for each `identity`, with a column `conflict`. The `derived` columns follow from it or from `moment`.

    Where a later actual may carry another time, each time keeps a row, and all but the one that counts are
    emptied. The bucket that a pair has left thus shows that no row was lost.
    """
    order = [dialect.newest_first(rows.c[name]) for name in STAMPS if name in rows.c]
    values = [name for name in rows.c.keys() if name not in (*identity, *derived, *STAMPS, *_MARKS)]  # noqa: SIM118
    same = [rows.c[name] for name in identity]
    extras = [func.rank().over(partition_by=same, order_by=order).label("place")] if order else []
    if time_may_move:
        for name, by_time in (("latest", dialect.newest_first(rows.c.moment)), ("earliest", rows.c.moment)):
            first: Function[Any] = Function("first_value", rows.c.moment)  # func.first_value is uncached with Trino
            extras.append(first.over(partition_by=same, order_by=[*order, by_time]).label(name))
    ranked = select(rows, *extras).subquery() if extras else rows
    wins = [ranked.c.place == ONE] if order else []
    if time_may_move:
        wins.append(ranked.c.moment == ranked.c.latest)

    def winning(name: str) -> Sql:
        return only(and_(*wins), ranked.c[name]) if time_may_move else ranked.c[name]

    differs: list[Sql] = [func.min(winning(name)) != func.max(winning(name)) for name in values]
    differs.append(and_(func.count(winning("y")) > ZERO, func.count(winning("y")) < func.count(winning("answered"))))
    if time_may_move:
        differs.append(func.min(ranked.c.earliest) != func.min(ranked.c.latest))
    groups = [ranked.c[name] for name in (*identity, *derived)]
    merged = select(
        *groups,
        # A breakdown's value places an emptied row too.
        *(func.min(ranked.c[name] if name.startswith("part") else winning(name)).label(name) for name in values),
        func.min(ranked.c.joined).label("joined"),
        func.min(winning("answered")).label("answered"),
        only(or_(*differs)).label("conflict"),
    ).group_by(*groups)
    return (merged if time_may_move else merged.where(*wins)).subquery()
