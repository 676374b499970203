"""The status pages as HTML."""

import base64
import hashlib
import time
from http import HTTPStatus
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from monitor import __version__
from monitor.base.errors import MonitorError, UsageError, did_you_mean
from monitor.base.times import iso, roughly
from monitor.notify.message import explain_command
from monitor.store.database import Store
from monitor.web import wording
from monitor.web.chart import sparkline
from monitor.web.freshness import DaemonState
from monitor.web.limiter import StoreLimiter
from monitor.web.model_history import BacktestCache, read_history
from monitor.web.model_page import ModelPage
from monitor.web.overview import overview
from monitor.web.query import Query

_SCRIPT = "".join((files("monitor.web") / "templates" / name).read_text("utf-8") for name in ("live.js", "chart.js"))
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
POLICY = (
    f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src data:; form-action 'self'; base-uri 'none'"
)
Choice = tuple[HTTPStatus, str, dict[str, Any]]  # with the template and its values


class Pages:
    """Holds the templates, and the backtests that pages have shown."""

    def __init__(self, store: Store, limiter: StoreLimiter) -> None:
        self._store, self._limiter, self._backtests = store, limiter, BacktestCache()
        self._templates = Environment(
            loader=PackageLoader("monitor.web"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        spellings = (wording.shown, wording.heading, wording.meaning, wording.age, wording.clock, wording.reading)
        self._templates.filters |= {function.__name__: function for function in (*spellings, iso, roughly, sparkline)}
        self._templates.globals |= {"version": __version__, "script": _SCRIPT, "explain_command": explain_command}

    def render(self, query: Query, daemon: DaemonState | None) -> tuple[HTTPStatus, bytes]:
        """There is no `daemon` while the daemon starts."""
        try:
            status, template, context = self._choose(query, daemon)
        except UsageError as error:
            status, template, context = _message(HTTPStatus.BAD_REQUEST, "That address cannot work", str(error))
        context |= {"query": query, "daemon": daemon, "now": daemon.now if daemon else time.time()}
        return status, self._templates.get_template(template).render(context).encode()

    def _choose(self, query: Query, daemon: DaemonState | None) -> Choice:
        if query.page not in ("", "model"):
            return _message(HTTPStatus.NOT_FOUND, "No such page", "Nothing is served at this address.")
        if not daemon:
            text = "It is loading the stored values, and has no figures yet. This page opens by itself when it has."
            return _message(HTTPStatus.SERVICE_UNAVAILABLE, "The daemon is starting", text)
        sources, source = {snapshot.settings.name: snapshot for snapshot in daemon.snapshots}, query.get("source")
        if source not in sources and (source or query.page):
            text = f'There is no source "{source}". {did_you_mean(source, sources)}'
            return _message(HTTPStatus.NOT_FOUND, "No such source", text)
        if not query.page:
            return HTTPStatus.OK, "overview.html", overview(daemon, query) | {"watched": daemon.snapshots}
        snapshot, name = sources[source], query.get("name")
        if name not in snapshot.models:
            text = f'The source "{source}" has no model "{name}". {did_you_mean(name, snapshot.models)}'
            return _message(HTTPStatus.NOT_FOUND, "No such model", text)
        model = ModelPage(daemon, snapshot, name, query)
        context: dict[str, Any] = {"model": model, "watched": [snapshot], "past": None}
        try:
            context["past"] = self._limiter.run(lambda: read_history(model, self._store, self._backtests))
        except MonitorError as error:
            context["problem"] = str(error)
        return HTTPStatus.OK, "model.html", context


def _message(status: HTTPStatus, title: str, text: str) -> Choice:
    return status, "message.html", {"title": title, "text": text, "watched": []}
