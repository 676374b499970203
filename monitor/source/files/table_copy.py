"""A database's table, kept equal in DuckDB so that it can join a table of another engine.

A row with a new `arrived` stamp has all rows of its key copied again. The audit goes round the stamps, range by range,
and so finds what was deleted or changed without a stamp. A table without `arrived` is compared whole in each cycle.
"""

import math
import time
import uuid
from collections.abc import Mapping
from datetime import date, datetime
from itertools import pairwise
from typing import Any

from sqlalchemy import Select

from monitor.base.errors import MonitorError
from monitor.config import SourceSettings, Table
from monitor.source.changes.audit_turns import AuditTurns
from monitor.source.changes.cursor import News
from monitor.source.db.connection import Database
from monitor.source.db.relations import Relation
from monitor.source.files.copied_rows import CopiedRows
from monitor.source.files.local_sql import literal, loading
from monitor.source.files.remote_table import RemoteTable

_REINSPECT_SECONDS = 600
_RANGE_ROWS = 50_000


class TableCopy:
    """Holds the connection to the table's database, the copy, its cursors, and how far its audit has come."""

    remote: RemoteTable
    _rows: CopiedRows
    _turns: AuditTurns

    def __init__(self, local: Database, view: str, settings: SourceSettings, table: Table) -> None:
        url = settings.url_of(table)
        assert url
        self.local, self.database = local, Database(url, settings.timeout.seconds)
        self.view, self.settings, self.table = view, settings, table
        self._identity = ""  # new with each full copy; empty while one is needed
        self._inspected_at = -math.inf
        self._cursors: dict[str, Any] = {}
        self._ranges: list[News | None] = []  # of this round of the audit; None is for the rows without a usable stamp
        self._next_range, self._audit_seconds = 0, 0.0

    @property
    def relation(self) -> Relation:
        return Relation(self.view, self.remote.relation.title, self.remote.relation.columns)

    @property
    def note(self) -> dict[str, Any]:
        if not self._identity:
            return {}
        # A wider type can change how the rows read that were there.
        return {"copy": f"{self._identity} {self._rows.types}", "change": self._rows.last_change}

    def refresh(self) -> None:
        inspected_at, self._inspected_at = self._inspected_at, -math.inf  # so that a failure has it inspected again
        if time.monotonic() - inspected_at > _REINSPECT_SECONDS or (self.table.arrived and not self.remote.stamps):
            inspected_at = time.monotonic()
            self._inspect()
        with loading(self.local, self.relation.title) as connection:
            try:
                # An emptied table is copied as it is, so that the cycle fails as it would in one engine.
                if self._identity and (self.remote.has_rows() or not self._rows.count(connection)):
                    self._follow(connection)
                else:
                    self._fill(connection)
            except Exception as error:
                if not isinstance(error, MonitorError):  # the copy itself is at fault, and not the database
                    self._identity = ""
                raise
            self._rows.show(connection)
        self._inspected_at = inspected_at

    def numbers_since(self, note: Mapping[str, Any]) -> list[int] | None:
        """The numbers of the changes since the note. None if any row may have changed."""
        if note.get("copy") != self.note["copy"] or note["change"] < self._rows.forgotten:
            return None
        return list(range(note["change"] + 1, self._rows.last_change + 1))

    def show_gone(self, since: Mapping[str, Any] | None) -> None:
        """Have the view also show the rows that have gone since a stored note; with None, hide them again."""
        with loading(self.local, self.relation.title) as connection:
            if since:
                self._rows.forget_gone(connection, since["change"])
            self._rows.show(connection, with_gone=bool(since))

    def _inspect(self) -> None:
        new = RemoteTable(self.database, self.settings, self.table)
        if self._identity and (new.relation.columns, new.field) != (self.remote.relation.columns, self.remote.field):
            self._identity = ""
        self.remote = new

    def _fill(self, connection: Any) -> None:
        remote, self._identity, self._ranges = self.remote, "", []
        self._rows = CopiedRows(connection, self.view, remote.relation.columns, remote.names, remote.roles)
        self._cursors = remote.advance({}, fresh=True)[0]
        remote.stream(remote.everything(), lambda batches: self._rows.fill(connection, batches))
        self._identity, self._turns = uuid.uuid4().hex, AuditTurns(self.settings)
        self._turns.take(lambda: self._rows.count(connection))  # a fresh copy counts as the audit's turn

    def _follow(self, connection: Any) -> None:
        if not self.remote.stamps:
            self._replace(connection, self.remote.everything(), "true")
            return
        self._follow_stamps(connection)
        before = self._rows.last_change
        self._audit(connection)
        if self._rows.last_change != before:  # a row may have moved to a new stamp meanwhile
            self._follow_stamps(connection)

    def _follow_stamps(self, connection: Any) -> None:
        cursors, found = self.remote.advance(self._cursors)
        key = [self._rows.columns[self.remote.names.index(name)] for name in self.remote.key]
        has_fresh_key = f"EXISTS (FROM fresh WHERE {' AND '.join(f'fresh.{own} = kept.{own}' for own in key)})"
        for stamps, news in found:
            self._replace(connection, self.remote.sharing_a_key(stamps, news), has_fresh_key)
            if (keyless := self.remote.lacking_a_key(stamps, news)) is not None:
                self._replace(connection, keyless, " OR ".join(f"{own} IS NULL" for own in key))
        self._cursors = cursors

    def _audit(self, connection: Any) -> None:
        """As far as this cycle's turn allows, less the time that earlier turns took beyond theirs."""
        if not (turn := self._turns.take(lambda: self._rows.count(connection))):
            return
        self._audit_seconds = min(self._audit_seconds + turn.seconds, turn.seconds)
        if self._audit_seconds > 0 and self._next_range >= len(self._ranges):
            edges = sorted(set(map(_whole, self._rows.sample_stamps(connection, _RANGE_ROWS))))
            self._ranges = [None, *(News(low, high=high) for low, high in pairwise([None, *edges, None]))]
            self._next_range = 0
        stop = min(len(self._ranges), self._next_range + turn.share * len(self._ranges))
        while self._audit_seconds > 0 and self._next_range < stop:
            began, first = time.perf_counter(), self._next_range
            # A purge is followed to both its ends, as its middle alone would look like a correction.
            last = first + self._losses_in_a_row(connection, self._ranges[first:])
            if last > first:
                self._losses_in_a_row(connection, self._ranges[:first][::-1])
            self._next_range = last + 1
            self._audit_seconds -= time.perf_counter() - began

    def _losses_in_a_row(self, connection: Any, ranges: list[News | None]) -> int:
        """Copy ranges again, up to the first that has lost no row. Returns how many came before it."""
        stamp = self._rows.columns[-1]
        for count, span in enumerate(ranges):
            bounds = [(">=", span.low), ("<", span.high)] if span else []
            within = [f"{stamp} {sign} {literal(str(bound))}" for sign, bound in bounds if bound is not None]
            old = " AND ".join([f"{stamp} IS {'NOT NULL' if span else 'NULL'}", *within])
            if not self._replace(connection, self.remote.stamped(span), old):
                return count
        return len(ranges)

    def _replace(self, connection: Any, statement: Select[Any], old: str) -> int:
        self.remote.stream(statement, lambda batches: self._rows.receive(connection, batches))
        return self._rows.replace(connection, old)


def _whole(stamp: Any) -> Any:
    """A bound that means the same in both engines, whatever their precision."""
    if isinstance(stamp, datetime):
        return stamp.replace(microsecond=0)
    return stamp if isinstance(stamp, date) else math.floor(stamp)
