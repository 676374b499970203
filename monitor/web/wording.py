"""Numbers, times and metrics as the pages spell them."""

import math

from monitor.alerts.alert import Alert, figure
from monitor.base.times import DAY, MONTH, iso
from monitor.export.snapshot import Snapshot
from monitor.metrics.definition import Metric

_TITLES = {"n": "Pairs", "smape": "sMAPE", "r2": "R²", "rmae": "rMAE", "interval_coverage": "Coverage"}
_WORDS = ("bias", "matched", "pinball", "max_error", "predictions", "prediction_mean")
_AGES = ((12 * MONTH, " years"), (MONTH, " months"), (DAY, "d"), (3600, "h"), (60, "m"))
_MAGNITUDES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))


def shown(value: float, metric: Metric | None = None) -> str:
    if not math.isfinite(value):
        return "–"
    is_ratio = bool(metric and metric.is_ratio)
    if metric and metric.key in ("n", "predictions"):
        return f"{value:,.0f}"
    if is_ratio and (0.001 <= value < 10 or not value):
        return f"{value:.1%}"
    if not is_ratio and 0.1 <= abs(value) < 1000:  # equal decimals line up in a column
        return f"{value:.2f}" if abs(value) >= 10 else f"{value:.3f}"
    return f"{value:,.0f}" if not is_ratio and 1000 <= abs(value) < 1e7 else short(value, is_ratio=is_ratio)


def short(value: float, *, is_ratio: bool) -> str:
    """In about six characters, which is what an axis has room for."""
    value *= 100 if is_ratio else 1
    size, letter = next((each for each in _MAGNITUDES if each[0] <= abs(value) < 1e15), (1, ""))
    return f"{value / size:.{4 if letter else 3}g}{letter}{'%' * is_ratio}"


def heading(metric: Metric) -> str:
    title = metric.key.replace("_", " ").capitalize() if metric.key in _WORDS else metric.key.upper()
    return f"{_TITLES.get(metric.key, title)} {metric.interval}".strip()


def meaning(metric: Metric) -> str:
    """A ratio's help ends with its gauge's scale, which does not hold where it is shown in percent."""
    return metric.help.partition(", ")[0] if metric.is_ratio else metric.help


def reading(alert: Alert, snapshot: Snapshot) -> str:
    """An open alert's present value, since its summary stays as it was written. Empty if it has none."""
    status = snapshot.models.get(alert.model)
    if not status or not alert.is_open or not math.isfinite(value := status.values.get(alert.key, math.nan)):
        return ""
    metric = next((metric for metric in snapshot.settings.catalog.metrics if metric.key == alert.metric), None)
    is_ratio = metric.is_ratio if metric else alert.name == "overdue"
    name = alert.metric or ("the share of expected actuals" if is_ratio else "the score")
    level = next((level for subject, level in status.thresholds.items() if subject.key == alert.key), math.nan)
    against = f", against a threshold of {figure(level, is_ratio=is_ratio)}" if math.isfinite(level) else ""
    held = "" if alert.clear_at is None else " It has recovered, and keep_firing_for holds the alert."
    return f"Now {name} is {figure(value, is_ratio=is_ratio)}{against}.{held}"


def age(seconds: float) -> str:
    """In the largest unit of which there are two."""
    size, unit = next((each for each in _AGES if seconds >= 2 * each[0]), (1, "s"))
    return f"{max(seconds, 0) // size:.0f}{unit}"


def clock(instant: float) -> str:
    """As a browser's field for a time takes it."""
    return iso(instant).removesuffix("Z").removesuffix(":00")
