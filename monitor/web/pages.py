"""The status pages as HTML."""

import math
import threading
import time
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from monitor import __version__
from monitor.alerts.alert import figure
from monitor.base.errors import MonitorError
from monitor.base.times import iso, roughly
from monitor.export.snapshot import Snapshot
from monitor.metrics.definition import Metric
from monitor.notify.message import explain_command
from monitor.store.database import Store
from monitor.web.chart import sparkline
from monitor.web.model_page import ModelPage
from monitor.web.overview import overview
from monitor.web.query import Query

_TITLES = {"n": "Pairs", "smape": "sMAPE", "r2": "R²", "interval_coverage": "Coverage"}
_WORDS = ("bias", "matched", "pinball", "max_error")


class Pages:
    def __init__(self, store: Store) -> None:
        self._store = store
        # A store that hangs must not take all of the server's threads, and /metrics with them.
        self._readers = threading.BoundedSemaphore(3)
        self._templates = Environment(
            loader=PackageLoader("monitor.web"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.filters |= {"shown": _shown, "heading": _heading, "sparkline": sparkline}
        self._templates.filters |= {"iso": iso, "roughly": roughly}
        self._templates.globals |= {"version": __version__, "explain_command": explain_command}

    def render(
        self, query: Query, snapshots: Sequence[Snapshot], *, is_leader: bool, store_problem: str
    ) -> tuple[HTTPStatus, bytes]:
        status, template, context = self._choose(query, snapshots)
        context |= {"query": query, "is_leader": is_leader, "store_problem": store_problem, "now": time.time()}
        return status, self._templates.get_template(template).render(context).encode()

    def _choose(self, query: Query, snapshots: Sequence[Snapshot]) -> tuple[HTTPStatus, str, dict[str, Any]]:
        if not query.page:
            return HTTPStatus.OK, "overview.html", overview(snapshots, query)
        name = query.get("name")
        for snapshot in snapshots:
            if snapshot.settings.name == query.get("source") and name in snapshot.models:
                model = ModelPage(snapshot.settings, name, snapshot.models[name], query)
                return HTTPStatus.OK, "model.html", {"model": model, "snapshot": snapshot, **self._past(model)}
        return HTTPStatus.NOT_FOUND, "unknown.html", {}

    def _past(self, model: ModelPage) -> dict[str, Any]:
        if not self._readers.acquire(blocking=False):
            return {"problem": "the store is busy with other pages. Try again in a moment"}
        try:
            return {"problem": "", **model.read(self._store)}
        except MonitorError as error:
            return {"problem": str(error)}
        finally:
            self._readers.release()


def _shown(value: float, metric: Metric | None = None) -> str:
    if not math.isfinite(value):
        return "–"
    if metric and metric.key == "n":
        return f"{value:,.0f}"
    if metric and metric.is_ratio and (0.001 <= value < 100 or not value):
        return f"{value:.1%}"
    if 0.1 <= abs(value) < 1000 and not (metric and metric.is_ratio):  # equal decimals line up in a column
        return f"{value:.2f}" if abs(value) >= 10 else f"{value:.3f}"
    return figure(value, is_ratio=bool(metric and metric.is_ratio))


def _heading(metric: Metric) -> str:
    title = metric.key.replace("_", " ").capitalize() if metric.key in _WORDS else metric.key.upper()
    return f"{_TITLES.get(metric.key, title)} {metric.interval}".strip()
