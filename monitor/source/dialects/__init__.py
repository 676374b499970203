"""One small file per database."""

from importlib import import_module

from sqlalchemy import URL

from monitor.source.dialects.base import Dialect

_CLASSES = {
    "sqlite": "sqlite.SQLite",
    "postgresql": "postgres.Postgres",
    "mysql": "mysql.MySQL",
    "duckdb": "duckdb.DuckDB",
    "trino": "trino.Trino",
}


def dialect_for(url: URL) -> Dialect:
    module, name = _CLASSES[url.get_backend_name()].split(".")
    dialect: Dialect = getattr(import_module(f"{__name__}.{module}"), name)()
    return dialect


__all__ = ["Dialect", "dialect_for"]
