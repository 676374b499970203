"""What is served at which path."""

import threading
import time
from collections.abc import Sequence
from http import HTTPStatus
from typing import NamedTuple, Protocol

from monitor.api import Api
from monitor.config import Settings
from monitor.export.exposition import exposition
from monitor.export.snapshot import Snapshot
from monitor.store.database import Store
from monitor.web import json_api
from monitor.web.freshness import DaemonState
from monitor.web.limiter import StoreLimiter
from monitor.web.pages import Pages
from monitor.web.query import Query

_LOADING_SECONDS = 8  # that a scrape waits for the stored values: under Prometheus' default time-out
_PAGE_SECONDS = 2  # that a page waits for them, before it says that the daemon is starting
_LOADING = "Loading the stored values."


class Site(Protocol):
    """What the server shows."""

    settings: Settings
    store: Store
    ready: threading.Event
    is_leader: bool

    def snapshots(self) -> Sequence[Snapshot]: ...

    def store_problem(self) -> str: ...


class Response(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


class Routes:
    """Holds the site, its pages, and the limit on requests that read its store."""

    def __init__(self, site: Site) -> None:
        self._site, self._limiter = site, StoreLimiter()
        self._pages = Pages(site.store, self._limiter)

    def respond(self, path: str, query: str) -> Response:
        site = self._site
        if path == "/-/healthy":
            return Response(HTTPStatus.OK, b"Healthy.\n")
        if path.startswith("/api/"):
            return Response(*self._json(path, query), "application/json")
        if path not in ("/-/ready", "/metrics"):
            return self._page(Query.parse(path, query))
        if not site.ready.wait(_LOADING_SECONDS if path == "/metrics" else 0):
            return Response(HTTPStatus.SERVICE_UNAVAILABLE, f"{_LOADING}\n".encode())
        if path == "/-/ready":
            return Response(HTTPStatus.OK, b"Ready.\n")
        body = b"".join(exposition(site.snapshots(), is_leader=site.is_leader))
        return Response(HTTPStatus.OK, body, "text/plain; version=0.0.4; charset=utf-8")

    def _json(self, path: str, query: str) -> tuple[HTTPStatus, bytes]:
        if not self._site.ready.is_set():
            return json_api.failure(HTTPStatus.SERVICE_UNAVAILABLE, _LOADING)
        # The cycles log the same warnings once, and a program may ask every second.
        api = Api(self._site.settings, self._site.store, warn=lambda text: None)
        return json_api.answer(api, self._limiter, path, query)

    def _page(self, query: Query) -> Response:
        site, daemon = self._site, None
        deadline = time.monotonic() + _PAGE_SECONDS
        while (is_starting := self._is_starting()) and time.monotonic() < deadline:
            time.sleep(0.05)
        if not is_starting:
            daemon = DaemonState(site.snapshots(), site.is_leader, site.store_problem(), time.time())
        return Response(*self._pages.render(query, daemon), "text/html; charset=utf-8")

    def _is_starting(self) -> bool:
        """The gauges can be ready before the models are loaded. A load that has failed is shown as that."""
        snapshots = self._site.snapshots()
        return not self._site.ready.is_set() or any(s.is_loading and s.is_up is not False for s in snapshots)
