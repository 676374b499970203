"""The configured features in which `inputs` could see no change."""

from sqlalchemy import func, select

from monitor.base.sql import ZERO, Sql, constant
from monitor.setup import words
from monitor.setup.checks.result import CheckResult
from monitor.setup.recent import RecentRows
from monitor.source.db.dialects import Dialect
from monitor.source.schema.fields import NUMBERS, TIMES, Field, Kind

_ROWS = constant(50_000)
_FEWEST_IDS = 100


def useless_features(recent: RecentRows) -> CheckResult:
    scope = recent.scope()
    mapping, dialect = scope.mapping, scope.dialect
    within = [scope.within(mapping.time, "pairs")] if mapping.time.side == "p" else []
    listed = (field.sql.label(f"feature{i}") for i, field in enumerate(mapping.features))
    sample = mapping.predictions.select("p", *listed).where(*within).limit(_ROWS).subquery()
    figures = [figure for both in zip(mapping.features, sample.c, strict=True) for figure in _figures(dialect, *both)]
    (found,) = recent.run(select(*figures), scope)
    rows = [
        {"feature": str(column), "is": flaw}
        for i, (column, field) in enumerate(zip(scope.settings.predictions.features, mapping.features, strict=True))
        if (flaw := _flaw(str(column), field, *found[4 * i : 4 * i + 4]))
    ]
    summary = f"{len(rows)} of {len(mapping.features)} are of little use to `inputs`" if rows else "all vary"
    return CheckResult("features", "warning" if rows else "ok", summary, len(rows), rows)


def _figures(dialect: Dialect, field: Field, column: Sql) -> list[Sql]:
    """The counts of its values, of the distinct ones and of the usable ones; and the range of its numbers."""
    counts = [func.count(column), func.count(dialect.text(column).distinct())]
    if field.kind not in NUMBERS:
        return [*counts, func.count(column), ZERO]
    number = field.finite(dialect, column)
    return [*counts, func.count(field.number(dialect, column)), func.max(number) - func.min(number)]


def _flaw(name: str, field: Field, values: int, distinct: int, usable: int, span: float | None) -> str | None:
    if distinct < 2:
        return "constant" if values else "always NULL"
    if field.kind in (*TIMES, Kind.OTHER):
        return "neither a number nor a category"
    if usable < values:
        return f"of changing type: {1 - usable / values:.1%} of its values are no numbers"
    is_serial = distinct - 1 <= (span or 0) < 1.1 * distinct  # random numbers would leave gaps, or repeat more
    if distinct > max(_FEWEST_IDS, values / 2) and (field.kind not in NUMBERS or is_serial):
        return "an id, as most values occur once"
    if distinct > _FEWEST_IDS and field.kind in NUMBERS and words.is_identifier(name):
        return "an id by its name, but would be watched as a quantity"
    return None
