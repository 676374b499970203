"""`aggregate: sum`: the actual of a key is the sum of its rows, which are called lines."""

from collections.abc import Sequence

from sqlalchemy import FromClause, Subquery, func, select

from monitor.base.sql import ZERO, Sql, only
from monitor.source.pairing.join import JoinedRows, Scope


def join_totals(scope: Scope, p_where: Sequence[Sql], a_where: Sequence[Sql]) -> JoinedRows:
    """Each prediction beside the `total` of its lines, their count as `lines`, and their values of the segments."""
    mapping, lines = scope.mapping, scope.alone("a", a_where)
    source: FromClause = lines.a
    if scope.settings.time_in_key is None:  # no time bounds the lines, so the predictions' keys do
        wanted = select(*_keys(scope, scope.table("p", p_where, "chosen"))).distinct().subquery("chosen_keys")
        source = wanted.join(lines.a, scope.same_key(wanted, lines.a))
    columns = add_up(lines.finite(mapping.actual), only(mapping.actual.present(lines.raw(mapping.actual))))
    for field in (field for field in mapping.breakdowns if field.side == "a"):
        lowest, highest = func.min(lines.label(field)), func.max(lines.label(field))
        columns[lines.raw(field).name] = only(lowest == highest, lowest)
    keys = _keys(scope, lines.a)
    totals = select(*keys[: len(mapping.key)], *(sql.label(name) for name, sql in columns.items())).select_from(source)
    p, a = scope.table("p", p_where), totals.group_by(*keys).subquery("totals")
    return JoinedRows(scope, p.join(a, scope.same_key(p, a), isouter=True), p, a)


def add_up(value: Sql, answered: Sql) -> dict[str, Sql]:
    """A line without a value is none. One whose value is not finite leaves the total unknown."""
    lines = func.count(answered)
    return {"total": only(func.count(value) == lines, func.sum(value)), "lines": only(lines > ZERO, lines)}


def _keys(scope: Scope, table: Subquery) -> list[Sql]:
    """The key's columns, then the forms that keep apart what their collation would merge."""
    keys = [table.c[f"mm_key{position}"] for position in range(len(scope.mapping.key))]
    exact = [scope.exact_key(part, key) for part, key in zip(scope.mapping.key, keys, strict=True)]
    return [*keys, *(form.label(None) for form, key in zip(exact, keys, strict=True) if form is not key)]
