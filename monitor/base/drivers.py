"""What sources and the store share: loading a driver, and its errors without their credentials."""

import socket
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from sqlalchemy import URL, Engine, create_engine
from sqlalchemy.exc import NoSuchModuleError

from monitor.base.errors import ConfigError

CONNECT_TIMEOUT = 10
_SECRET_WORDS = ("pass", "pwd", "token", "secret", "credential", "header")


class Backend(NamedTuple):
    """What must be known of a database before its file in source/db/dialects is loaded."""

    name: str  # of that file, and of the extra that installs the driver
    driver: str
    file_mark: bytes = b""  # where a database is one file: a pattern for its first bytes


BACKENDS = {  # by a URL's scheme
    **dict.fromkeys(("postgres", "postgresql"), Backend("postgres", "postgresql+psycopg")),
    **dict.fromkeys(("mysql", "mariadb"), Backend("mysql", "mysql+pymysql")),
    "sqlite": Backend("sqlite", "sqlite", b"SQLite format"),
    "duckdb": Backend("duckdb", "duckdb", b"(?s).{8}DUCK"),
    "trino": Backend("trino", "trino"),
}


def backend_of(url: URL) -> Backend:
    return BACKENDS[url.get_backend_name()]


def secret_keys(url: URL) -> list[str]:
    return [key for key in url.query if any(word in key.lower() for word in _SECRET_WORDS)]


def open_engine(url: URL, **options: Any) -> Engine:
    try:
        # The check for missing joins gives false warnings with MySQL.
        return create_engine(url, hide_parameters=True, enable_from_linting=False, **options)
    except (ImportError, NoSuchModuleError):
        extra = backend_of(url).name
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
    secrets = [url.password, *(value for key in secret_keys(url) for value in url.normalized_query[key])]
    for secret in filter(None, secrets):
        message = message.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return message[:500]


def sever(descriptor: int) -> None:
    """Wake a thread that waits on this socket for a server that will never answer."""
    with suppress(OSError), socket.socket(fileno=socket.dup(descriptor)) as connection:
        connection.shutdown(socket.SHUT_RDWR)
