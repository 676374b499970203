"""The HTTP server: its socket, its limits, and what every response has in common."""

import gzip
import io
import logging
import re
import socket
import threading
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from waitress.server import create_server

from monitor.base.errors import MonitorError
from monitor.web.limiter import MOST_WAITING
from monitor.web.pages import POLICY
from monitor.web.routes import Response, Routes, Site

_ACCEPTS_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)
_STALLED_SECONDS = 60  # after which a client that has stopped reading is dropped, and its response freed
_LIMITS: dict[str, Any] = {
    "threads": MOST_WAITING + 12,  # so that some are always free of the store
    "connection_limit": 500,  # each open page holds one
    "asyncore_use_poll": True,  # select() fails on high file numbers
    "max_request_header_size": 65_536,
    "max_request_body_size": 4096,
    "outbuf_high_watermark": 2**40,  # no thread ever waits for a client to read
}


def application(site: Site) -> Callable[[WSGIEnvironment, StartResponse], Iterable[bytes]]:
    routes = Routes(site)

    def handle(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        method = environ["REQUEST_METHOD"]
        if method in ("GET", "HEAD"):
            status, body, content_type = routes.respond(environ["PATH_INFO"], environ.get("QUERY_STRING", ""))
        else:
            status, body, content_type = Response(HTTPStatus.METHOD_NOT_ALLOWED, b"Only GET and HEAD are allowed.\n")
        headers = {
            "Content-Type": content_type,
            "Content-Security-Policy": POLICY,
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
            "Vary": "Accept-Encoding",
            "Allow": "GET, HEAD",
        }
        if _ACCEPTS_GZIP.search(environ.get("HTTP_ACCEPT_ENCODING", "")):
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        start(f"{status.value} {status.phrase}", [*headers.items(), ("Content-Length", str(len(body)))])
        # The server's own loop sends a file, without a copy, so this thread is free at once.
        return [] if method == "HEAD" else environ["wsgi.file_wrapper"](io.BytesIO(body))

    return handle


def serve(site: Site, host: str, port: int) -> str:
    """Listen, in threads that end with the process. Returns the address as a URL."""
    is_v6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).split(" (while")[0]
        raise MonitorError(f"cannot listen on {host}:{port}: {reason}. Choose another `listen`, or --listen") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # waitress' own time-out never closes a socket that is full
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALLED_SECONDS * 1000)
    logging.getLogger("waitress").setLevel(logging.ERROR)
    server = create_server(
        application(site), sockets=[listener], ident="model-monitor", log_socket_errors=False, **_LIMITS
    )
    threading.Thread(target=server.run, name="http", daemon=True).start()
    return f"http://{f'[{host}]' if is_v6 else host}:{listener.getsockname()[1]}"
