"""A database's table, kept equal in DuckDB so that it can join a table of another engine.

A row with a new `arrived` stamp has all rows of its key copied again. The audit goes round the stamps, range by range,
and so finds what was deleted or changed without a stamp. A table without `arrived` is compared whole in each cycle.
"""

import math
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from itertools import pairwise
from typing import Any

from sqlalchemy import Connection, Select, literal_column, or_

from monitor.base.errors import ConfigError, SourceError
from monitor.base.sql import ONE, Sql, only
from monitor.config import Column, SourceSettings, Table
from monitor.source.changes.cursor import News
from monitor.source.changes.restart import advance, restart_watches
from monitor.source.changes.stamps import StampColumn, stamp_columns
from monitor.source.db.connection import Database, Result
from monitor.source.db.export import Batch
from monitor.source.db.relations import Relation, find_relation
from monitor.source.files.copied_rows import CopiedRows
from monitor.source.files.csv.cells import literal
from monitor.source.files.csv.roles import Role, Usage
from monitor.source.files.file_sets import loading
from monitor.source.schema.fields import Kind, Side
from monitor.source.schema.resolver import resolve_stamp
from monitor.source.schema.time_column import TimeColumn

_REINSPECT_SECONDS = 600
_RANGE_ROWS = 50_000


class TableCopy:
    """Holds the connection to the table's database, the copy, its cursors, and how far its audit has come."""

    relation: Relation
    _rows: CopiedRows
    _stamps: list[StampColumn]  # empty where no `arrived` column can be followed

    def __init__(self, local: Database, view: str, settings: SourceSettings, table: Table) -> None:
        url = settings.url_of(table)
        assert url
        self.local, self.remote, self.view = local, Database(url, settings.timeout.seconds), view
        self.settings, self.table, self.usage = settings, table, Usage.of(settings, [table])
        self.side: Side = "p" if table is settings.predictions else "a"
        self.note: dict[str, Any] = {}  # tells later which rounds of changes have come since
        self._place = f"{settings.place}.{'predictions' if self.side == 'p' else 'actuals'}"
        self._shape: object = None  # what the copy was made for
        self._inspected_at, self._round, self._forgotten = -math.inf, 0, 0
        self._ranges: list[News | None] = []  # of this round of the audit; None is for the rows without a usable stamp
        self._next_range, self._audit_seconds = 0, 0.0

    def refresh(self) -> None:
        inspected_at, self._inspected_at = self._inspected_at, -math.inf  # so that a failure has it inspected again
        if time.monotonic() - inspected_at > _REINSPECT_SECONDS or (self.table.arrived and not self._stamps):
            inspected_at = time.monotonic()
            self._inspect()
        with loading(self.local, self._source.title) as connection:
            self._round += 1
            try:
                # An emptied table is copied as it is, so that the cycle fails as it would in one engine.
                if self.note and (self._has_rows() or not self._rows.has_rows(connection)):
                    self._follow(connection)
                else:
                    self._fill(connection)
            except (SourceError, ConfigError):
                raise
            except BaseException:  # the copy itself is at fault, as when its files were deleted
                self.note = {}
                raise
            self._show(connection)
        self._inspected_at = inspected_at

    def marks_since(self, note: Mapping[str, Any]) -> list[int] | None:
        """What the column FILE holds in the rows that have come or gone. None if the copy is another than it was."""
        if note.get("copy") != self.note["copy"] or note["round"] < self._forgotten:
            return None
        return list(range(note["round"] + 1, self.note["round"] + 1))

    def show_gone(self, since: Mapping[str, Any]) -> None:
        """Have the view show the rows that have gone since a stored note, too. Earlier ones are not needed again."""
        self._forgotten = since["round"]
        with loading(self.local, self._source.title) as connection:
            self._rows.forget_gone(connection, self._forgotten)
            self._show(connection, with_gone=True)

    def hide_gone(self) -> None:
        with loading(self.local, self._source.title) as connection:
            self._show(connection)

    def _show(self, connection: Any, *, with_gone: bool = False) -> None:
        others = [name for name in self._source.columns if name not in self._names]
        self._rows.show(connection, self._names, others, with_gone=with_gone)
        self.relation = Relation(self.view, self._source.title, self._source.columns)

    def _inspect(self) -> None:
        source = find_relation(self.remote, self.table, self._place)
        names = [name for name in source.columns if self.usage.role(name.casefold())] or list(source.columns[:1])
        field = resolve_stamp(self.remote, self.settings, source, self.side)
        if self._shape == (source.columns, field):
            return
        self._source, self._names, self._shape, self.note = source, names, (source.columns, field), {}
        key = self.table.key or self.settings.actual_key
        self._key = [name for name in names if any(_is_named_in(column, name) for column in key)]
        self._stamps = []
        if field and field.kind is not Kind.UNKNOWN and self._key:
            self._stamps = stamp_columns(
                self.remote, source, TimeColumn(self.remote.dialect, field, field.sql, (1970, 1970))
            )
        self._watches = restart_watches(self._stamps, self.settings.name)

    def _has_rows(self) -> bool:
        return bool(self.remote.rows(self._source.select(self.side, ONE).limit(ONE)))

    def _fill(self, connection: Any) -> None:
        self.note, self._ranges, self._next_range = {}, [], 0
        roles = [self.usage.role(name.casefold()) for name in self._names] + [Role.STAMP] * bool(self._stamps)
        self._rows = CopiedRows(connection, self.view, roles)
        self._cursors = self._advance({}, fresh=True)[0]
        self._stream(self._select(), lambda batches: self._rows.fill(connection, batches))
        self._renew_note()

    def _renew_note(self) -> None:
        self.note, self._forgotten = {"copy": uuid.uuid4().hex, "round": self._round}, self._round
        self._types = list(self._rows.types)

    def _follow(self, connection: Any) -> None:
        if not self._stamps:
            self._replace(connection, self._select(), "true")
        else:
            self._follow_stamps(connection)
            if self._audit(connection):  # a row may only have moved to a new stamp meanwhile
                self._follow_stamps(connection)
        if self._rows.types != self._types:  # the rows that were there may now read differently
            self._renew_note()

    def _advance(
        self, saved: Mapping[str, Any], *, fresh: bool = False
    ) -> tuple[dict[str, Any], list[tuple[StampColumn, News]]]:
        """The next cursors, and the news since these."""
        cursors, everything = {}, []
        for stamps in self._stamps:
            watch = self._watches.get(stamps.name)
            cursors[stamps.name], found = advance(stamps, watch, saved.get(stamps.name), time.time(), fresh=fresh)
            everything += [(stamps, news) for news in found]
        return cursors, everything

    def _follow_stamps(self, connection: Any) -> None:
        cursors, found = self.remote.run(lambda _: self._advance(self._cursors))
        keys, own = list(map(self._sql, self._key)), [f"c{self._names.index(name)}" for name in self._key]
        lacks_key = or_(*(key.is_(None) for key in keys))
        for stamps, news in found:
            is_new, values = stamps.condition(news), stamps.values(news)
            labelled = (key.label(f"mm_key{position}") for position, key in enumerate(keys))
            chosen = self._source.select(self.side, *labelled).where(is_new).distinct().subquery("chosen")
            statement = self._select().select_from(chosen).where(*(k == c for k, c in zip(keys, chosen.c, strict=True)))
            old = f"EXISTS (FROM fresh WHERE {' AND '.join(f'fresh.{c} = {self._rows.table}.{c}' for c in own)})"
            self._replace(connection, statement.params(values), old)
            if self.remote.rows(self._source.select(self.side, ONE).where(is_new, lacks_key).limit(ONE), values):
                self._replace(connection, self._select().where(lacks_key), " OR ".join(f"{c} IS NULL" for c in own))
        self._cursors = cursors

    def _audit(self, connection: Any) -> bool:
        """For the time that the settings allow, less what earlier cycles took beyond theirs. Whether rows have gone."""
        budget, has_lost = self.settings.audit.seconds, False
        self._audit_seconds = min(self._audit_seconds + budget, budget)
        if self._audit_seconds > 0 and self._next_range >= len(self._ranges):
            self._ranges, self._next_range = self._stamp_ranges(connection), 0
        while self._audit_seconds > 0 and self._next_range < len(self._ranges):
            began, first = time.perf_counter(), self._next_range
            # A purge is followed to both its ends, as its middle alone would look like a correction.
            while self._next_range < len(self._ranges):
                self._next_range += 1
                if not self._compare(connection, self._ranges[self._next_range - 1]):
                    break
                has_lost = True
                while first and self._compare(connection, self._ranges[first := first - 1]):
                    pass
                first = 0
            self._audit_seconds -= time.perf_counter() - began
        return has_lost

    def _stamp_ranges(self, connection: Any) -> list[News | None]:
        stamp = self._rows.columns[-1]
        sample = f"SELECT {stamp} FROM {self._rows.table} WHERE (rowid + 1) % {_RANGE_ROWS} = 0 AND {stamp} IS NOT NULL"
        edges = sorted({_whole(value) for (value,) in connection.execute(sample).fetchall()})
        return [None, *(News(low, high=high) for low, high in pairwise([None, *edges, None]))]

    def _compare(self, connection: Any, stamps: News | None) -> int:
        """Copy a range again. Returns the number of rows that have gone."""
        own = self._rows.columns[-1]
        if stamps is None:
            return self._replace(connection, self._select().where(self._stamp().is_(None)), f"{own} IS NULL")
        bounds = [(">=", stamps.low), ("<", stamps.high)]
        old = [f"{own} IS NOT NULL", *(f"{own} {sign} {literal(str(at))}" for sign, at in bounds if at is not None)]
        statement = self._select().where(self._stamps[0].condition(stamps)).params(self._stamps[0].values(stamps))
        return self._replace(connection, statement, " AND ".join(old))

    def _replace(self, connection: Any, statement: Select[Any], old: str) -> int:
        come, gone = self._stream(statement, lambda batches: self._rows.replace(connection, batches, old, self._round))
        if come or gone:
            self.note = self.note | {"round": self._round}
        return gone

    def _stream(self, statement: Select[Any], take: Callable[[Iterator[Batch]], Result]) -> Result:
        def batches(connection: Connection) -> Iterator[Batch]:
            for batch in self.remote.dialect.export(connection, statement):
                self.remote.keep_alive()
                yield batch
                self.remote.keep_alive()

        return self.remote.run(lambda connection: take(batches(connection)), streams=True)

    def _select(self) -> Select[Any]:
        columns = [*map(self._sql, self._names), *([self._stamp()] if self._stamps else [])]
        return self._source.select(self.side, *(sql.label(f"mm_{position}") for position, sql in enumerate(columns)))

    def _sql(self, name: str) -> Sql:
        return literal_column(f"{self.side}.{self.remote.dialect.quote(name)}")

    def _stamp(self) -> Sql:
        """In the form that ranges are of."""
        return only(self._stamps[0].condition(News(None)), self._stamps[0].sql)


def _is_named_in(column: Column, name: str) -> bool:
    if column.sql:
        return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", column.sql, re.IGNORECASE))
    return column.name.casefold() == name.casefold()


def _whole(stamp: Any) -> Any:
    """A bound that means the same in both engines, whatever their precision."""
    if isinstance(stamp, datetime):
        return stamp.replace(microsecond=0)
    return stamp if isinstance(stamp, date) else math.floor(stamp)
