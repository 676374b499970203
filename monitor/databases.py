"""What sources and the store share: loading a driver, and its errors without their credentials."""

import socket
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from sqlalchemy import URL, Engine, create_engine
from sqlalchemy.exc import NoSuchModuleError

from monitor.errors import ConfigError

CONNECT_TIMEOUT = 10
_EXTRAS = {"postgresql": "postgres"}


def open_engine(url: URL, **options: Any) -> Engine:
    try:
        return create_engine(url, hide_parameters=True, **options)
    except (ImportError, NoSuchModuleError):
        extra = _EXTRAS.get(url.get_backend_name(), url.get_backend_name())
        raise ConfigError(
            f'the driver for {extra} is missing. In the checkout, run: pip install ".[{extra}]"'
        ) from None
    except ValueError as error:
        raise ConfigError(f"the database URL is not accepted: {describe(error, url)}") from None


def describe(error: BaseException, url: URL) -> str:
    """A driver's error on one line, without the statement and without any secret of the URL."""
    cause = getattr(error, "orig", None) or error
    lines = str(getattr(cause, "message", None) or cause).strip().splitlines() or [type(cause).__name__]
    message = lines[0]
    secrets = [url.password] + [
        value
        for key, values in url.normalized_query.items()
        if any(word in key.lower() for word in ("pass", "pwd", "token", "secret", "credential", "header"))
        for value in values
    ]
    for secret in filter(None, secrets):
        message = message.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return message[:500]


def sever(descriptor: int) -> None:
    """Wake a thread that waits on this socket for a server that will never answer."""
    with suppress(OSError), socket.socket(fileno=socket.dup(descriptor)) as connection:
        connection.shutdown(socket.SHUT_RDWR)
