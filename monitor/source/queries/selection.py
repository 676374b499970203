"""The scored pairs of a few models in one span of time, for questions that stored sums cannot answer."""

from collections.abc import Collection
from dataclasses import replace
from datetime import time
from decimal import Decimal
from typing import Any

from sqlalchemy import Executable

from monitor.base.sql import Sql
from monitor.base.times import to_datetime
from monitor.source.db.connection import Rows
from monitor.source.pairing.pairs import Among, pairs, spans_for
from monitor.source.reader import Source
from monitor.source.schema.fields import Field, Kind
from monitor.source.schema.names import is_model
from monitor.source.schema.time_column import MICRO


class Selection:
    """Holds the SQL for those pairs, and the values of its parameters."""

    def __init__(
        self,
        source: Source,
        models: Collection[str],
        start: float,
        stop: float,
        *,
        looks_back: bool,
        lean: bool = False,
        among: Among | None = None,
        merged: bool = True,
        carried: tuple[Field, ...] = (),
    ) -> None:
        source.open()
        self._database, self.scope = source.database, source.scope(start, stop, looks_back=looks_back)
        self.scope = replace(self.scope, lean=lean, carried=carried)
        self._models = sorted(models) if source.can_select(frozenset(models)) else None
        self.spans = dict(spans_for(source.settings, start, stop))
        self.pairs = pairs(self.scope, some_models=self._models is not None, detail=True, among=among, merged=merged)

    def is_model(self, name: str) -> Sql:
        return is_model(self.pairs.numbered("model"), name, self.scope.settings.name)

    def run(self, statement: Executable) -> Rows:
        return self._database.rows(statement, self.scope.bounds.values(self.spans) | {"models": self._models})


def key_value(raw: Any) -> str | int | float | None:
    """A key's value from a driver, in a type that JSON has."""
    if isinstance(raw, bytes | memoryview):
        try:
            return bytes(raw).decode()
        except UnicodeDecodeError:
            return bytes(raw).hex()
    if isinstance(raw, Decimal) and raw.is_finite() and raw == int(raw):
        return int(raw)
    is_finite = isinstance(raw, float) and raw - raw == 0
    return raw if raw is None or is_finite or isinstance(raw, int) else str(raw)


def time_value(micros: float, field: Field) -> str:
    """ISO 8601: a date where the column holds dates, else UTC."""
    local = to_datetime(micros / MICRO, field.zone)
    if field.kind is Kind.DATE and local.time() == time():
        return local.date().isoformat()
    return to_datetime(micros / MICRO).isoformat().replace("+00:00", "Z")
