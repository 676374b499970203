"""The two tables side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import CTE, FromClause, Select, Subquery, and_, bindparam, literal_column, select, true, union_all
from sqlalchemy.types import NullType

from monitor.base.sql import Sql
from monitor.config import SourceSettings
from monitor.source.db.dialects import Dialect
from monitor.source.schema.fields import TEXTS, Field, Kind, Side
from monitor.source.schema.keys import KeyPart
from monitor.source.schema.mapping import Mapping
from monitor.source.schema.time_column import Bounds, TimeColumn
from monitor.source.schema.zones import UTC_ZONE, Years


@dataclass(frozen=True)
class Scope:
    """What the parts of one statement share."""

    settings: SourceSettings
    mapping: Mapping
    dialect: Dialect
    years: Years
    looks_back: bool = True  # else pairs lack what MASE and OWA need, and cost less
    lean: bool = False  # few sums are taken of the pairs, so computing a column at each use beats storing it
    carried: tuple[Field, ...] = ()  # further columns of the pairs, as numbers or as text
    bounds: Bounds = field(default_factory=Bounds)
    only_rows: tuple[Sequence[Sql], Sequence[Sql]] | None = None  # both tables' filters, in place of a span of time
    pieces: tuple[Sql, ...] = ()  # several spans of predictions that do not overlap, in place of one

    def time_column(self, field: Field, sql: Sql | None = None) -> TimeColumn:
        return TimeColumn(self.dialect, field, field.sql if sql is None else sql, self.years)

    def within(self, field: Field, span: str) -> Sql:
        return self.time_column(field).within(self.bounds, span)

    def of_models(self, parameter: str = "models") -> Sql:
        """The predictions of the models in this parameter."""
        return self.dialect.text(self.mapping.model[0].sql).in_(bindparam(parameter, expanding=True, type_=NullType()))

    def layer(self, rows: Select[Any]) -> CTE:
        """Computed columns. Under WITH, as nested in the layers above they would overflow SQLite's parser."""
        return self.once(rows).cte()

    def once(self, rows: Select[Any]) -> Select[Any]:
        return rows if self.lean else self.dialect.once(rows)

    def key(self, part: KeyPart, side: Side) -> Sql:
        """One side's key column, in the form in which the two sides compare."""
        field = part.a if side == "a" else part.p
        if part.by_bucket:
            return self.time_column(field).bucket(self.settings.grid)
        if part.joins_raw or (field.kind in TEXTS and not part.is_time):
            return field.sql
        return self.time_column(field).micros() if part.is_time else self.dialect.text(field.sql)

    def exact_key(self, part: KeyPart, key: Sql) -> Sql:
        is_text = not part.is_time and (part.p.kind in TEXTS or not part.joins_raw)
        return self.dialect.exact(key) if is_text else key

    def same_key(self, first: Subquery, second: Subquery) -> Sql:
        conditions = []
        for position, part in enumerate(self.mapping.key):
            left, right = first.c[f"mm_key{position}"], second.c[f"mm_key{position}"]
            conditions.append(left == right)  # on its own first, since an index can serve that
            if (exact := self.exact_key(part, left)) is not left:
                conditions.append(exact == self.exact_key(part, right))
        return and_(*conditions)

    def table(self, side: Side, where: Sequence[Sql], name: str | None = None) -> Subquery:
        """One table with its fields named, so that a user's expression sees only that table's columns."""
        mapping = self.mapping
        columns = [self.key(part, side).label(f"mm_key{position}") for position, part in enumerate(mapping.key)]
        columns += [field.sql.label(f"mm_{i}") for i, field in enumerate(mapping.fields) if field.side == side]
        rows = mapping.relation(side).select(side, *columns).where(*where)
        if any(field.side == "both" for field in mapping.fields):
            rows = rows.add_columns(literal_column(f"{side}.*"))
        if side == "a" and not all(part.joins_raw for part in mapping.key):
            rows = self.dialect.once(rows)  # stored, the computed keys can get a temporary index
        if side == "p" and self.pieces:  # with OR, the source would test each row against every piece
            return union_all(*map(rows.where, self.pieces)).subquery(name or side)
        return rows.subquery(name or side)

    def join(self, p_where: Sequence[Sql], a_where: Sequence[Sql], *, outer: bool) -> "JoinedRows":
        if not self.mapping.actuals:
            return self.alone("p", [*p_where, *a_where])
        if self.only_rows is not None:
            (p_where, a_where), outer = self.only_rows, not self.only_rows[1]
        p, a = self.table("p", p_where), self.table("a", a_where)
        return JoinedRows(self, p.join(a, self.same_key(p, a), isouter=outer), p, a)

    def alone(self, side: Side, where: Sequence[Sql]) -> "JoinedRows":
        table = self.table(side, where)
        return JoinedRows(self, table, table, table)

    def with_rivals(self, p_where: Sequence[Sql], a_where: Sequence[Sql]) -> "JoinedRows":
        """The join for the keys of some actuals, with every other actual of those keys too."""
        chosen = self.table("a", a_where, "chosen")
        keys = [chosen.c[f"mm_key{position}"] for position in range(len(self.mapping.key))]
        spellings = [self.exact_key(part, key).label(None) for part, key in zip(self.mapping.key, keys, strict=True)]
        distinct = select(*keys, *spellings).distinct().subquery("chosen_keys")
        p, a = self.table("p", p_where), self.table("a", [])
        return JoinedRows(self, distinct.join(a, self.same_key(distinct, a)).join(p, self.same_key(p, a)), p, a)


@dataclass(frozen=True)
class JoinedRows:
    """Joined rows, before repeats are merged."""

    scope: Scope
    source: FromClause
    p: Subquery
    a: Subquery

    def raw(self, field: Field) -> Sql:
        if field.side == "both":
            return field.sql
        return (self.p if field.side == "p" else self.a).c[f"mm_{self.scope.mapping.fields.index(field)}"]

    def time_column(self, field: Field) -> TimeColumn:
        return self.scope.time_column(field, self.raw(field))

    def finite(self, field: Field) -> Sql:
        return field.finite(self.scope.dialect, self.raw(field))

    def label(self, field: Field) -> Sql:
        return self.scope.dialect.text(self.raw(field))

    def stamp(self, field: Field) -> Sql:
        return stamp_of(self.time_column(field))

    @property
    def keys(self) -> dict[str, Sql]:
        parts = enumerate(self.scope.mapping.key)
        return {f"key{i}": self.scope.exact_key(part, self.p.c[f"mm_key{i}"]) for i, part in parts}

    @property
    def models(self) -> dict[str, Sql]:
        return {f"model{i}": self.label(field) for i, field in enumerate(self.scope.mapping.model)}

    @property
    def has_actual_row(self) -> Sql:
        return true() if self.a is self.p else self.a.c.mm_key0.is_not(None)

    def select(self, columns: dict[str, Sql]) -> Select[Any]:
        return select(*(sql.label(name) for name, sql in columns.items())).select_from(self.source)


def stamp_of(column: TimeColumn) -> Sql:
    """An `arrived` column as values that sort in the order of arrival. Its zone does not matter for that."""
    if column.field.kind is Kind.ISO_TEXT:
        return replace(column, field=replace(column.field, zone=UTC_ZONE)).micros()
    return column.field.number(column.dialect, column.sql) if column.field.kind is Kind.NUMBER_TEXT else column.sql
