"""A model page's breakdowns, and under an alert or in a fixed span, what `explain` finds in the stored sums."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from monitor.analysis.explain import Question, explain
from monitor.analysis.subject import Span
from monitor.base.errors import NoDataError
from monitor.history.breakdowns import BreakdownCache, Parts, natural_order, values_of
from monitor.history.report import Row
from monitor.store.source_store import SourceStore
from monitor.web.model_page import ModelPage

_MOST_VALUES = 25


@dataclass(frozen=True)
class Breakdown:
    name: str
    rows: list[tuple[str, dict[str, float]]]
    hidden: int


@dataclass(frozen=True)
class Causes:
    sentences: list[str]  # as `explain` prints them
    share_of: str  # "error", or where the MAE has clearly changed, "the rise" or "the fall"
    breakdowns: list[Breakdown]


def read_causes(page: ModelPage, stored: SourceStore) -> Causes:
    settings, end = page.settings, page.status.windows.end
    span = page.span if page.is_pinned else Span(end - settings.window_sizes[page.window], end)
    answer: Row = {}
    if page.is_pinned or page.error_alerts:
        stop = min(span.stop, end)
        with suppress(NoDataError):
            if stop > span.start:
                answer = explain(stored, None, Question(page.name, page.window, stop - span.start, stop, None, 0))
    cause = answer["causes"][0] if answer.get("causes") else {}
    change, breakdowns = _change(answer["breakdowns"], cause) if cause else 0, []
    if settings.breakdowns:
        parts = BreakdownCache(stored, page.name).over(*span)
        for name in sorted(settings.breakdowns, key=lambda name: name != cause.get("segment")):
            own = {row["value"]: row for row in answer["breakdowns"] if row["segment"] == name} if change else {}
            breakdowns.append(_breakdown(page, stored, parts, name, own, change))
    sentences = [answer["summary"], *answer["notes"]] if answer else []
    return Causes(sentences, "the rise" if change > 0 else "the fall" if change else "error", breakdowns)


def _change(rows: list[Row], cause: Row) -> float:
    """The shares' denominator: the change in MAE, or only the rises if the model's overall MAE hides the cause."""
    parts = [_part(row) for row in rows if row["segment"] == (cause["segment"] or rows[0]["segment"])]
    is_hidden = cause["segment"] and cause["share"] is None
    return sum(part for part in parts if part > 0 or not is_hidden)


def _part(row: Row) -> float:
    return float(row["got_worse"] + row["traffic_moved"])


def _breakdown(
    page: ModelPage, stored: SourceStore, parts: Parts, name: str, changes: dict[str, Row], change: float
) -> Breakdown:
    rows = values_of(parts, stored.labels, name)
    values = sorted(rows.keys() | changes.keys(), key=natural_order)  # a value with no pairs left can be the cause too
    padded = np.vstack((parts.sums, np.zeros(parts.sums.shape[1])))
    sums = page.settings.catalog.sums(padded[[rows.get(value, -1) for value in values]])
    columns = {metric.name: metric(sums) for metric in page.breakdown_metrics}
    columns["share"] = sums["absolute"] / (sums["absolute"].sum() or math.nan)
    if changes:
        columns["share"] = np.array([_part(changes[value]) / change if value in changes else 0 for value in values])
        columns["before"] = np.array([changes.get(value, {}).get("baseline_mae") for value in values], dtype=float)
    shown = np.argsort(-columns["share"], kind="stable")[:_MOST_VALUES].tolist()
    if name in ("horizon", "version") and not changes:  # these have an order of their own
        shown.sort()
    table = [(values[at], {key: float(column[at]) for key, column in columns.items()}) for at in shown]
    return Breakdown(name, table, len(values) - len(shown))
