"""/api/v1/: the commands' JSON, with their options as parameters. It reads the store, and never a source."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from itertools import islice
from typing import Any
from urllib.parse import parse_qs

from pydantic import TypeAdapter

from monitor.api import Api
from monitor.base.errors import MonitorError, UsageError, did_you_mean
from monitor.export.rows import Batch, batches_of, json_text
from monitor.web.limiter import StoreLimiter

MOST_ROWS = 100_000
_SELECTION = {"source": str, "model": list, "window": str, "by": str}
_KINDS = {int: "a whole number", bool: "true or false"}


class HttpError(Exception):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        self.status, self.text = status, text


def answer(api: Api, limiter: StoreLimiter, path: str, query: str) -> tuple[HTTPStatus, bytes]:
    try:
        if path not in _ENDPOINTS:
            raise HttpError(HTTPStatus.NOT_FOUND, f"no such endpoint. Choose from: {', '.join(_ENDPOINTS)}")
        ask, kinds = _ENDPOINTS[path]
        options = _options(query, kinds)
        return HTTPStatus.OK, limiter.run(lambda: b"".join(map(str.encode, json_text(ask(api, **options)))))
    except HttpError as error:
        return failure(error.status, error.text)
    except UsageError as error:  # which begins with the command's option
        return failure(HTTPStatus.BAD_REQUEST, re.sub(r"^--([a-z-]+)", lambda m: m[1].replace("-", "_"), str(error)))
    except MonitorError as error:
        return failure(HTTPStatus.SERVICE_UNAVAILABLE, str(error))


def failure(status: HTTPStatus, text: str) -> tuple[HTTPStatus, bytes]:
    return status, f"{json.dumps({'error': text})}\n".encode()


def _options(query: str, kinds: Mapping[str, type]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, values in parse_qs(query, keep_blank_values=True).items():
        key = name.replace("-", "_")
        if (key, values) == ("format", ["json"]):
            continue
        if not (kind := kinds.get(key)):
            raise UsageError(f"{name}: there is no such parameter. {did_you_mean(key, kinds)}")
        if kind is not list and len(values) > 1:
            raise UsageError(f"{name}: give it only once")
        try:
            text = values[0] or ("true" if kind is bool else "")  # a flag needs no value
            options[key] = values if kind is list else TypeAdapter(kind).validate_python(text)
        except ValueError:
            raise UsageError(f'{name}: must be {_KINDS[kind]}, not "{values[0]}"') from None
    return options


def _require_few(rows: int) -> None:
    if rows > MOST_ROWS:
        advice = "Narrow it with source, model or window, or run the command"
        raise HttpError(
            HTTPStatus.UNPROCESSABLE_ENTITY, f"the answer is past the limit of {MOST_ROWS:,} rows. {advice}"
        )


def _report(api: Api, **options: Any) -> Iterator[Batch]:
    rows = list(islice(api.report(**options), MOST_ROWS + 1))
    _require_few(len(rows))
    return batches_of(rows)


def _history(api: Api, **options: Any) -> Iterator[Batch]:
    blocks, count = [], 0
    # Counted before any row is made, which is what takes the time.
    for block in api.history(**options, admit=_require_few):
        _require_few(count := count + len(block.sums))
        blocks.append(block)
    return api.batches(blocks)


def _alerts(api: Api, *, check: bool = False, **options: Any) -> Iterator[Batch]:
    rows = api.alerts(**options)
    _require_few(len(rows))
    if check and (objections := api.objections(rows, source=options.get("source"))):
        raise HttpError(HTTPStatus.CONFLICT, "; ".join(objections))
    return batches_of(rows)


_ENDPOINTS: dict[str, tuple[Callable[..., Iterator[Batch]], Mapping[str, type]]] = {
    "/api/v1/report": (_report, _SELECTION | {"at": str, "sort": str, "top": int}),
    "/api/v1/history": (_history, _SELECTION | {"as_reported": bool}),
    "/api/v1/alerts": (_alerts, {"source": str, "model": list, "all": bool, "check": bool}),
}
