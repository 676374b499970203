"""One small file per database."""

from importlib import import_module

from sqlalchemy import URL

from monitor.base.drivers import backend_of
from monitor.source.db.dialects.base import Dialect


def dialect_for(url: URL) -> Dialect:
    dialect: Dialect = import_module(f"{__name__}.{backend_of(url).name}").DIALECT()
    return dialect


__all__ = ["Dialect", "dialect_for"]
