"""Keys that stand in several rows: revisions, copies, or lines that should be added up."""

from typing import Any, NamedTuple

from sqlalchemy import func, select

from monitor.base.sql import ONE, constant, only
from monitor.setup.checks.pairs import key_text
from monitor.setup.checks.result import CheckResult
from monitor.setup.recent import RecentRows
from monitor.source.pairing.join import JoinedRows
from monitor.source.pairing.pairs import pairs
from monitor.source.schema.fields import Field, Side


class Repeats(NamedTuple):
    keys: int
    rows_per_key: float  # of all keys, repeated or not
    examples: list[dict[str, Any]]


def repeated_keys(recent: RecentRows) -> list[CheckResult]:
    mapping = recent.source.mapping
    findings = [_finding(recent, "p")]
    if mapping.actuals and not mapping.adds_lines:
        findings.append(_finding(recent, "a"))
    if recent.conflicts:
        summary = f"{recent.conflicts:,} pair(s) are left out, as their rows differ and nothing orders them"
        advice = "Extend `key`, or set `arrived`"
        findings.append(CheckResult("conflicts", "warning", f"{summary}. {advice}", recent.conflicts))
    return findings


def _finding(recent: RecentRows, side: Side) -> CheckResult:
    mapping, found = recent.source.mapping, _repeats(recent, side)
    title, stamp = ("predictions", mapping.prediction_stamp) if side == "p" else ("actuals", mapping.actual_stamp)
    if not found.keys:
        return CheckResult(f"repeated {title}", "ok", "none", 0)
    fate = "the last to arrive counts" if stamp else "no `arrived` says which counts"
    summary = f"{found.keys:,} key(s) stand in several rows of the {title}; {fate}"
    is_doubtful = not stamp or (side == "a" and _may_be_lines(recent, found.rows_per_key))
    if is_doubtful and side == "a":
        summary += ". If they are lines to add up, set `aggregate: sum`"
    return CheckResult(f"repeated {title}", "warning" if is_doubtful else "ok", summary, found.keys, found.examples)


def sum_fits_better(predicted: float, single: float, rows_per_key: float) -> bool:
    """Whether a key's rows have the prediction's size together, as lines do, rather than singly, as revisions do."""
    return bool(predicted**2 > single**2 * rows_per_key)


def _may_be_lines(recent: RecentRows, rows_per_key: float) -> bool:
    scope = recent.scope()
    c = pairs(scope).rows.c
    sizes = select(func.sum(only(c.y.is_not(None), func.abs(c.p))), func.sum(func.abs(c.y)))
    predicted, actual = (float(size or 0) for size in recent.run(sizes, scope)[0])
    return rows_per_key >= 1.2 and sum_fits_better(predicted, actual, rows_per_key)


def _repeats(recent: RecentRows, side: Side) -> Repeats:
    scope = recent.scope()
    mapping, position = scope.mapping, scope.settings.time_in_key
    if mapping.predictions_are_unique if side == "p" else mapping.actuals_are_unique:
        return Repeats(0, 1, [])
    time: Field = mapping.time
    if mapping.actuals and position is not None:
        time = mapping.key[position].a if side == "a" else mapping.key[position].p
    within = [scope.within(time, "pairs")]
    rows = scope.alone(side, within if time.side == side else [])
    columns = rows.keys
    if time.side != side:  # only the keys that the other table has in this stretch
        other = scope.table(time.side, within, "other")
        known = select(*(other.c[f"mm_key{at}"] for at in range(len(mapping.key)))).distinct().subquery("known")
        rows = JoinedRows(scope, known.join(rows.p, scope.same_key(known, rows.p)), rows.p, rows.a)
    if side == "p":
        timed = [field for field in (mapping.time, mapping.issued) if field and field.side == "p"]
        columns |= rows.models | {f"time{at}": rows.time_column(field).micros() for at, field in enumerate(timed)}
        columns |= {"version": rows.label(mapping.version)} if mapping.version else {}
        columns |= {"level": rows.raw(mapping.level)} if mapping.level else {}
        if position is not None and mapping.key[position].by_bucket:
            columns[f"key{position}"] = columns["time0"]
    listed = rows.select(columns).subquery()
    keys, count = list(listed.c)[: len(mapping.key)], func.count()
    known_parts = [*keys, *([listed.c.level] if "level" in listed.c else [])]
    overall = func.count(only(count > ONE)).over(), func.sum(count).over(), func.count().over()
    repeated = select(*overall, count, *keys).where(*(part.is_not(None) for part in known_parts)).group_by(*listed.c)
    if not (found := recent.run(repeated.order_by(count.desc()).limit(constant(3)), scope)):
        return Repeats(0, 1, [])
    examples = [{"key": key_text(recent.source, row[4:]), "rows": row[3]} for row in found if row[3] > 1]
    return Repeats(found[0][0], float(found[0][1]) / found[0][2], examples)
