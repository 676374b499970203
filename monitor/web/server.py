"""The HTTP server and its routes."""

import logging
import socket
import threading
from collections.abc import Callable, Iterable, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple, Protocol
from wsgiref.types import StartResponse, WSGIEnvironment

from waitress.server import create_server

from monitor.base.errors import MonitorError
from monitor.export.exposition import exposition
from monitor.export.snapshot import Snapshot
from monitor.store.database import Store
from monitor.web.pages import Pages
from monitor.web.query import Query

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'"
_LOADING_SECONDS = 8  # that a request waits for the stored values: under Prometheus' default scrape time-out


class Site(Protocol):
    """What the server shows."""

    store: Store
    ready: threading.Event
    is_leader: bool

    def snapshots(self) -> Sequence[Snapshot]: ...

    def store_problem(self) -> str: ...


class Response(NamedTuple):
    status: HTTPStatus
    body: Sequence[bytes]
    content_type: str = "text/plain; charset=utf-8"


def respond(site: Site, pages: Pages, path: str, query: str) -> Response:
    if path == "/-/healthy":
        return Response(HTTPStatus.OK, [b"Healthy.\n"])
    if not site.ready.wait(0 if path == "/-/ready" else _LOADING_SECONDS):
        return Response(HTTPStatus.SERVICE_UNAVAILABLE, [b"Loading the stored values.\n"])
    if path == "/-/ready":
        return Response(HTTPStatus.OK, [b"Ready.\n"])
    if path == "/metrics":
        body = exposition(site.snapshots(), is_leader=site.is_leader)
        return Response(HTTPStatus.OK, body, "text/plain; version=0.0.4; charset=utf-8")
    if path in ("/", "/model"):
        status, page = pages.render(
            Query.parse(path[1:], query), site.snapshots(), is_leader=site.is_leader, store_problem=site.store_problem()
        )
        return Response(status, [page], "text/html; charset=utf-8")
    return Response(HTTPStatus.NOT_FOUND, [b"Not found.\n"])


def application(site: Site) -> Callable[[WSGIEnvironment, StartResponse], Iterable[bytes]]:
    pages = Pages(site.store)

    def handle(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        method = environ["REQUEST_METHOD"]
        if method in ("GET", "HEAD"):
            response = respond(site, pages, environ["PATH_INFO"], environ.get("QUERY_STRING", ""))
        else:
            response = Response(HTTPStatus.METHOD_NOT_ALLOWED, [b"Only GET and HEAD are allowed.\n"])
        headers = {
            "Content-Type": response.content_type,
            "Content-Length": str(sum(map(len, response.body))),
            "Content-Security-Policy": _POLICY,
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
            "Allow": "GET, HEAD",
        }
        start(f"{response.status.value} {response.status.phrase}", list(headers.items()))
        return [] if method == "HEAD" else response.body

    return handle


def serve(site: Site, host: str, port: int) -> str:
    """Listen, in threads that end with the process. Returns the address as a URL."""
    is_v6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).split(" (while")[0]
        raise MonitorError(f"cannot listen on {host}:{port}: {reason}. Choose another `listen`, or --listen") from None
    logging.getLogger("waitress").setLevel(logging.ERROR)
    # The large buffers keep a big scrape in memory, where it already is, and out of a temporary file.
    limits: dict[str, Any] = {"max_request_body_size": 4096, "outbuf_overflow": 2**30, "outbuf_high_watermark": 2**22}
    server = create_server(application(site), sockets=[listener], ident="model-monitor", threads=6, **limits)
    threading.Thread(target=server.run, name="http", daemon=True).start()
    return f"http://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}"
