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
from monitor.web.freshness import Present
from monitor.web.model_page import ModelPage
from monitor.web.model_past import Replays, read_past
from monitor.web.overview import overview
from monitor.web.query import Query
from monitor.web.turns import Turns

_SCRIPT = "".join((files("monitor.web") / "templates" / name).read_text("utf-8") for name in ("live.js", "chart.js"))
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
POLICY = (
    f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src data:; form-action 'self'; base-uri 'none'"
)
Choice = tuple[HTTPStatus, str, dict[str, Any]]  # with the template and its values


class Pages:
    """Holds the templates, and the backtests that pages have shown."""

    def __init__(self, store: Store, turns: Turns) -> None:
        self._store, self._turns, self._replays = store, turns, Replays()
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

    def render(self, query: Query, present: Present | None) -> tuple[HTTPStatus, bytes]:
        """There is no `present` while the daemon starts."""
        try:
            status, template, context = self._choose(query, present)
        except UsageError as error:
            status, template, context = _message(HTTPStatus.BAD_REQUEST, "That address cannot work", str(error))
        context |= {"query": query, "present": present, "now": present.now if present else time.time()}
        return status, self._templates.get_template(template).render(context).encode()

    def _choose(self, query: Query, present: Present | None) -> Choice:
        if query.page not in ("", "model"):
            return _message(HTTPStatus.NOT_FOUND, "No such page", "Nothing is served at this address.")
        if not present:
            text = "It is loading the stored values, and has no figures yet. This page opens by itself when it has."
            return _message(HTTPStatus.SERVICE_UNAVAILABLE, "The daemon is starting", text)
        sources, source = {snapshot.settings.name: snapshot for snapshot in present.snapshots}, query.get("source")
        if source not in sources and (source or query.page):
            text = f'There is no source "{source}". {did_you_mean(source, sources)}'
            return _message(HTTPStatus.NOT_FOUND, "No such source", text)
        if not query.page:
            return HTTPStatus.OK, "overview.html", overview(present, query) | {"watched": present.snapshots}
        snapshot, name = sources[source], query.get("name")
        if name not in snapshot.models:
            text = f'The source "{source}" has no model "{name}". {did_you_mean(name, snapshot.models)}'
            return _message(HTTPStatus.NOT_FOUND, "No such model", text)
        model = ModelPage(present, snapshot, name, query)
        context: dict[str, Any] = {"model": model, "watched": [snapshot], "past": None}
        try:
            with self._turns.take():
                context["past"] = read_past(model, self._store, self._replays)
        except MonitorError as error:
            context["problem"] = str(error)
        return HTTPStatus.OK, "model.html", context


def _message(status: HTTPStatus, title: str, text: str) -> Choice:
    return status, "message.html", {"title": title, "text": text, "watched": []}
