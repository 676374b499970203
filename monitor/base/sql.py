"""SQL expressions that mean the same in every database."""

from typing import Any

from sqlalchemy import ColumnElement, Grouping, String, case, literal_column

Sql = ColumnElement[Any]


def constant(number: float) -> Sql:
    """A literal. Floats get an exponent, without which MySQL and Trino would compute in decimals."""
    text = repr(number)
    if isinstance(number, float) and "e" not in text:
        text += "e0"
    return literal_column(f"({text})" if number < 0 else text)


def quoted(text: str) -> Sql:
    """A text literal of our own, never of a user's."""
    return literal_column(f"'{text}'", String)


ZERO, ONE = constant(0), constant(1)


def divide(top: Sql, bottom: Sql) -> Sql:
    """Plain `/`. SQLAlchemy's own operator casts the divisor to a decimal on some databases."""
    return Grouping(top.op("/", precedence=100)(bottom))


def only(condition: Sql, value: Sql = ONE) -> Sql:
    """The value where the condition holds, else NULL, which aggregates skip."""
    return case((condition, value))
