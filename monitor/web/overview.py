"""What the page at `/` shows. It comes from the snapshots alone, so it works while every database is down."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from monitor.alerts.alert import Alert
from monitor.export.snapshot import ModelStatus, Snapshot
from monitor.history.breakdowns import natural_order
from monitor.web.freshness import DaemonState
from monitor.web.query import Query

PAGE_SIZE = 50
_METRICS = ("n", "mae", "rmse", "bias", "mape", "wape", "mase", "rmae", "matched")
_STATES = ("firing", "pending", "unknown", "no actuals", "learning", "ok", "retired")  # most urgent first
# Letters whose marks Unicode does not keep apart.
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"})


@dataclass(frozen=True)
class ModelRow:
    source: str
    name: str
    status: ModelStatus
    state: str
    window: str
    end: float
    figures: dict[str, float]  # NaN where undefined


def overview(daemon: DaemonState, query: Query) -> dict[str, Any]:
    snapshots = daemon.snapshots
    chosen = [snapshot for snapshot in snapshots if snapshot.settings.name == query.get("source")] or snapshots
    windows = list(dict.fromkeys(name for snapshot in chosen for name in snapshot.settings.window_sizes))
    window, sought = query.choice("window", windows), _plain(query.get("q").strip())
    everything = [row for snapshot in chosen for row in _rows(daemon, snapshot, window)]
    found = [row for row in everything if sought in _plain(row.name)]
    groups = {
        "active": [row for row in found if not row.status.is_retired],
        "alerting": [row for row in found if row.status.alerts],
        "retired": [row for row in found if row.status.is_retired],
    }
    group = query.choice("show", list(groups))
    offered = {metric.key: metric for snapshot in chosen for metric in snapshot.settings.catalog.metrics}
    metrics = [offered[key] for key in _METRICS if key in offered]
    keys = ["state", "name", "end", "change", *(metric.key for metric in metrics)]
    order = query.choice("sort", [sign + key for key in keys for sign in ("", "-")])
    rows = _sorted(groups[group], order)
    pages = max(1, math.ceil(len(rows) / PAGE_SIZE))
    page = int(query.choice("page", [str(number + 1) for number in range(pages)]))
    alerts = _open_alerts(snapshots)
    return {
        "snapshots": snapshots,
        "alerts": alerts,
        "firing": sum(alert.state == "firing" for _, alert in alerts),
        "source_states": Counter(map(daemon.source_state, snapshots)),
        "active": sum(not status.is_retired for snapshot in snapshots for status in snapshot.models.values()),
        "counts": {name: len(members) for name, members in groups.items()},
        "rows": rows[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
        **{"metrics": metrics, "windows": windows, "window": window},
        **{"group": group, "order": order, "page": page, "pages": pages},
    }


def _plain(text: str) -> str:
    """Without case and accents."""
    letters = unicodedata.normalize("NFKD", text).casefold().translate(_PLAIN)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _rows(daemon: DaemonState, snapshot: Snapshot, wanted: str) -> Iterator[ModelRow]:
    """A source that lacks the wanted window shows its shortest."""
    if not snapshot.models:
        return
    settings, names = snapshot.settings, list(snapshot.settings.window_sizes)
    position = names.index(wanted) if wanted in names else 0
    stacked = np.array([status.windows.sums for status in snapshot.models.values()])
    sums, longest = (settings.catalog.sums(stacked[:, at]) for at in (position, -1))
    columns = {metric.key: metric(sums) for metric in settings.catalog.metrics if metric.key in _METRICS}
    usual = settings.catalog.named("mae")(longest)
    if position < len(names) - 1:
        columns["change"] = columns["mae"] / np.where(usual > 0, usual, np.nan) - 1
    for (name, status), values in zip(snapshot.models.items(), np.transpose([*columns.values()]).tolist(), strict=True):
        figures = dict.fromkeys((*_METRICS, "change"), math.nan) | dict(zip(columns, values, strict=True))
        state, end = daemon.model_state(snapshot, status), settings.grid.start(status.windows.end)
        yield ModelRow(settings.name, name, status, state, names[position], end, figures)


def _sorted(rows: list[ModelRow], order: str) -> list[ModelRow]:
    """Rows that lack the figure come last, whichever the direction."""
    key, descending = order.removeprefix("-"), order.startswith("-")
    rows = sorted(rows, key=lambda row: (natural_order(_plain(row.name)), row.source))
    if key == "name":
        return rows[::-1] if descending else rows
    others: dict[str, Callable[[ModelRow], float]] = {"state": lambda r: _STATES.index(r.state), "end": lambda r: r.end}
    value = others.get(key, lambda row: row.figures[key])
    return sorted(rows, key=lambda row: math.inf if math.isnan(v := value(row)) else -v if descending else v)


def _open_alerts(snapshots: Sequence[Snapshot]) -> list[tuple[Snapshot, Alert]]:
    """With their sources' snapshots. Firing before pending; then a source's own, critical ones, and the newest."""
    found = [
        (snapshot, alert)
        for snapshot in snapshots
        for alert in (snapshot.source_alert, *(a for status in snapshot.models.values() for a in status.alerts))
        if alert
    ]

    def urgency(alert: Alert) -> tuple[bool, bool, bool, float]:
        return alert.state != "firing", alert.name != "source_down", alert.severity != "critical", -alert.pending_at

    return sorted(found, key=lambda item: urgency(item[1]))
