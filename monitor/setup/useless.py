"""The configured features in which `inputs` could see no change."""

from sqlalchemy import func, select

from monitor.base.sql import constant
from monitor.setup import words
from monitor.setup.finding import CheckResult
from monitor.setup.recent import Recent
from monitor.source.schema.fields import NUMBERS, TIMES, Field, Kind

_ROWS = constant(50_000)
_FEWEST_IDS = 100


def useless_features(recent: Recent) -> CheckResult:
    scope = recent.scope()
    mapping, dialect = scope.mapping, scope.dialect
    within = [scope.within(mapping.time, "pairs")] if mapping.time.side == "p" else []
    listed = (field.sql.label(f"feature{i}") for i, field in enumerate(mapping.features))
    sample = mapping.predictions.select("p", *listed).where(*within).limit(_ROWS).subquery()
    counts = [
        func.count(counted)
        for field, own in zip(mapping.features, sample.c, strict=True)
        for counted in (own, dialect.text(own).distinct(), field.number(dialect, own) if field.kind in NUMBERS else own)
    ]
    (found,) = recent.run(select(*counts), scope)
    rows = [
        {"feature": str(column), "is": flaw}
        for i, (column, field) in enumerate(zip(scope.settings.predictions.features, mapping.features, strict=True))
        if (flaw := _flaw(str(column), field, *found[3 * i : 3 * i + 3]))
    ]
    summary = f"{len(rows)} of {len(mapping.features)} are of little use to `inputs`" if rows else "all vary"
    return CheckResult("features", "warning" if rows else "ok", summary, len(rows), rows)


def _flaw(name: str, field: Field, values: int, distinct: int, usable: int) -> str | None:
    if distinct < 2:
        return "constant" if values else "always NULL"
    if field.kind in (*TIMES, Kind.OTHER):
        return "neither a number nor a category"
    if (field.kind not in NUMBERS or words.is_identifier(name)) and distinct > max(_FEWEST_IDS, values / 2):
        return "an id, as most values occur once"
    return f"of changing type: {1 - usable / values:.1%} of its values are no numbers" if usable < values else None
