"""What the recent rows say of a mapping: its pairs, and their match rate and delay."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import func, select

from monitor.base.sql import ZERO, constant, only
from monitor.base.times import iso, roughly
from monitor.setup.checks.result import CheckResult
from monitor.setup.recent import RecentRows
from monitor.source.pairing.pairs import pairs
from monitor.source.reader import Source
from monitor.source.schema.fields import NUMBERS, TIMES, Side
from monitor.source.schema.names import model_name, value_name
from monitor.source.schema.time_column import MICRO

_SHOWN, _DELAYS = constant(5), constant(50_000)
_ADD_UP = " If the actuals are lines within each period, set `aggregate: sum`"


def sample_pairs(recent: RecentRows) -> CheckResult:
    scope = recent.scope()
    found = pairs(scope, detail=True)
    models, keys, c = found.numbered("model"), found.numbered("key"), found.rows.c
    statement = select(c.moment, c.p, c.y, *models, *keys).where(c.y.is_not(None))
    rows = []
    for moment, p, y, *rest in recent.run(statement.order_by(c.moment.desc(), *keys, *models).limit(_SHOWN), scope):
        model = model_name(tuple(rest[: len(models)]), scope.settings.name)
        key = key_text(recent.source, rest[len(models) :])
        rows.append({"model": model, "key": key, "time": iso(moment / MICRO), "prediction": p, "actual": y})
    return CheckResult("pairs", "ok", f"{recent.scored:,} {recent.title}. The newest:", recent.scored, rows)


def match_rate(recent: RecentRows) -> CheckResult:
    mapping = recent.source.mapping
    settings = recent.source.settings
    if not settings.actuals.value:
        return CheckResult("matched", "ok", "no `actuals` are configured, so only the predictions are watched")
    if not recent.answered:
        if not mapping.actuals:
            return CheckResult("matched", "warning", f"no prediction has an actual {recent.title}", 0)
        summary = f"no prediction has an actual {recent.title}. Do these keys look alike?"
        summary += _ADD_UP if settings.time_in_key is not None and not settings.actuals.aggregate else ""
        return CheckResult("matched", "warning", summary, 0, [*_keys(recent.source, "p"), *_keys(recent.source, "a")])
    if mapping.time.side == "a":
        return CheckResult("matched", "ok", "not known, as a prediction without an actual has no time")
    share = recent.answered / recent.predictions
    summary = f"{share:.1%}: {recent.answered:,} of {recent.predictions:,} predictions have an actual"
    is_poor = share < 0.5 or (share < 0.95 and _omits_zeros(recent))
    if is_poor and settings.actuals.missing is None:
        summary += ". If no row means 0, as with sparse sales, set `missing: 0`, or those pairs are left out"
    return CheckResult("matched", "warning" if is_poor else "ok", summary, share)


def _omits_zeros(recent: RecentRows) -> bool:
    """Whether many series lack an actual at times at which others have one, while no actual is 0."""
    scope = recent.scope()
    if scope.settings.time_in_key is None or scope.settings.actuals.missing is not None:
        return False
    c = pairs(scope).rows.c
    counts = select(func.count(), func.count(c.answered), func.count(only(c.y == ZERO))).group_by(c.bucket)
    begun = [row for row in recent.run(counts, scope) if row[1]]
    predictions, answered, zeros = map(sum, zip(*begun, strict=True))
    return not zeros and bool(answered < 0.95 * predictions)


def unusable_values(recent: RecentRows) -> CheckResult | None:
    if (count := recent.answered - recent.scored - recent.conflicts) <= 0:
        return None
    causes = "a missing prediction, a value that is not finite or a negative weight"
    return CheckResult("values", "warning", f"{count:,} pair(s) are left out, for {causes}", count)


def delay(recent: RecentRows) -> CheckResult:
    if delays := _delays(recent):
        usual, slow = map(float, np.quantile(delays, [0.5, 0.95]))
        if usual == slow == 0:
            summary = "`arrived` equals the pair's time. Unless rows are written at that very time, remove it"
            return CheckResult("delay", "warning", summary, 0)
        summary = f"half of the actuals arrive within {_signed(usual)} of their time, and 95% within {_signed(slow)}"
        return CheckResult("delay", "ok", summary, usual)
    scope = recent.scope()
    c = pairs(scope, detail=True).rows.c
    newest = select(func.max(c.moment), func.max(only(c.answered.is_not(None), c.moment)))
    predicted, answered = recent.run(newest, scope)[0]
    lag = (predicted - answered) / MICRO
    summary = f"the newest actual is {roughly(lag)} behind the newest prediction (no `arrived` time says more)"
    return CheckResult("delay", "ok", summary, lag)


def _delays(recent: RecentRows) -> list[float]:
    """The seconds from each pair's time to its first actual. Empty where `arrived` is no time."""
    scope = recent.scope()
    mapping = scope.mapping
    stamp = mapping.actual_stamp or (None if mapping.actuals else mapping.prediction_stamp)
    if not stamp or stamp.kind not in (*TIMES, *NUMBERS):
        return []
    within = [scope.within(mapping.time, "pairs")]
    rows = scope.join(*(([], within) if mapping.time.side == "a" else (within, [])), outer=False)
    arrival = rows.time_column(stamp).seconds()
    each = rows.select({"arrival": arrival, "moment": rows.time_column(mapping.time).seconds(), **rows.keys})
    listed = each.where(mapping.actual.present(rows.raw(mapping.actual)), arrival.is_not(None)).subquery()
    firsts = select(func.min(listed.c.arrival), listed.c.moment).group_by(*list(listed.c)[1:])
    found = [(float(first), float(moment)) for first, moment in recent.run(firsts.limit(_DELAYS), scope)]
    is_counter = stamp.kind in NUMBERS and found and not 3e8 < np.median([first for first, _ in found]) < 5e9
    return [] if is_counter else [first - moment for first, moment in found]


def models_in(recent: RecentRows) -> list[str]:
    scope = recent.scope()
    if not scope.mapping.model:
        return [scope.settings.name]
    statement = select(*pairs(scope).numbered("model")).distinct().limit(constant(50_001))
    return sorted(model_name(tuple(row), scope.settings.name) for row in recent.run(statement, scope))


def _keys(source: Source, side: Side) -> list[dict[str, Any]]:
    """As they stand in the table, with their types, since those are what differs."""
    fields = [part.p if side == "p" else part.a for part in source.mapping.key]
    relation = source.mapping.relation(side)
    listed = relation.select(side, *(field.sql.label(f"key{at}") for at, field in enumerate(fields)))
    found = list(dict.fromkeys(map(tuple, source.database.rows(listed.limit(constant(200))))))[:5]
    title = "predictions" if side == "p" else "actuals"
    return [{"side": title, "key": ", ".join(f'"{v}"' if isinstance(v, str) else str(v) for v in key)} for key in found]


def key_text(source: Source, key: Sequence[Any]) -> str:
    return ", ".join(
        iso(value / MICRO)
        if part.is_time and not part.joins_raw and value is not None
        else value_name(value if value is None or isinstance(value, str | bytes) else str(value))
        for part, value in zip(source.mapping.key, key, strict=True)
    )


def _signed(seconds: float) -> str:
    return ("-" if seconds < 0 else "") + roughly(abs(seconds))
