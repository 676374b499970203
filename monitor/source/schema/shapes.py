"""Predictions that do not stand one to a row: a column for each model, or a row for each quantile."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import TextClause, and_, case, literal, literal_column, text

from monitor.base.sql import ONE, ZERO, Sql, constant, only
from monitor.source.db.dialects import Dialect
from monitor.source.db.relations import Relation
from monitor.source.schema.fields import Field, Kind

_WHICH = "mm_models.mm_which"
_LEVEL_STEPS = 1e6  # so that 0.975 is the same level in single precision, in double precision and as text


@dataclass(frozen=True)
class RowPerModel(Relation):
    """A table with a column for each model, read as if each row stood there once for each of them."""

    models: int = 1

    def named(self, alias: str) -> TextClause:
        numbers = " UNION ALL ".join(f"SELECT {number} AS mm_which" for number in range(self.models))
        return text(f"{super().named(alias).text} CROSS JOIN ({numbers}) AS mm_models")


def model_of_row(names: Sequence[str], like: Field) -> Field:
    return like.derived(f"as one of {names}", _by_model([literal(name) for name in names]), Kind.TEXT)


def number_of_row(dialect: Dialect, fields: Sequence[Field | None]) -> Field:
    """The number in the column of the row's model. A model may have none."""

    def number(field: Field) -> Sql:
        is_plain = field.kind is Kind.NUMBER and not field.is_decimal
        return field.sql if is_plain else field.number(dialect, field.sql)

    numbers = [number(field) if field else None for field in fields]
    title = f"or {[field and (field.code, field.kind) for field in fields]}"
    return next(filter(None, fields)).derived(title, _by_model(numbers), Kind.NUMBER)


def _by_model(values: Sequence[Sql | None]) -> Sql:
    return case({constant(i): sql for i, sql in enumerate(values) if sql is not None}, value=literal_column(_WHICH))


def level_of_row(dialect: Dialect, field: Field) -> Field:
    """NULL for a row that is no quantile, as are a forecast hub's means, samples and categories."""
    level = field.finite(dialect, field.sql)
    steps = dialect.floor(level * constant(_LEVEL_STEPS) + constant(0.5))
    return field.derived(f"as a level from {field.kind}", only(and_(level > ZERO, level < ONE), steps), Kind.NUMBER)


def is_level(steps: Sql, level: float) -> Sql:
    return steps == constant(round(level * _LEVEL_STEPS))


def level_as_share(steps: Sql) -> Sql:
    return steps * constant(1 / _LEVEL_STEPS)
