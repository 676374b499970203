"""Statements for our own DuckDB: a connection to run them on, and the quoting of their parts."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from monitor.base.errors import SourceError
from monitor.source.db.connection import Database
from monitor.source.db.dialects.duckdb import DuckDB


@contextmanager
def loading(database: Database, title: str) -> Iterator[Any]:
    """DuckDB's own connection. Not through `Database.run`: loading may rightly take longer than a query's `timeout`."""
    import duckdb

    assert isinstance(database.dialect, DuckDB)
    try:
        with closing(database.dialect.connect()) as connection, database.abortable(connection.interrupt):
            yield connection
    except OSError as error:
        raise SourceError(f"{error.filename or title}: {error.strerror}") from None
    except duckdb.Error as error:
        raise SourceError(f"{title}: {str(error).splitlines()[0][:300]}") from None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def path_list(paths: Sequence[Path]) -> str:
    """DuckDB would take a name with brackets for a pattern."""
    return "[" + ", ".join(literal(glob.escape(str(path))) for path in paths) + "]"
