"""The statements with which a database's table is copied to another engine."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

from sqlalchemy import Connection, Select, literal_column, or_

from monitor.base.sql import ONE, Sql, only
from monitor.config import Column, SourceSettings, Table
from monitor.source.changes.cursor import News
from monitor.source.changes.restart import advance, restart_watches
from monitor.source.changes.stamps import StampColumn, stamp_columns
from monitor.source.db.connection import Database
from monitor.source.db.export import Batch
from monitor.source.db.relations import find_relation
from monitor.source.files.usage import Role, Usage, mentions
from monitor.source.schema.fields import Kind, Side
from monitor.source.schema.resolver import resolve_stamp
from monitor.source.schema.time_column import TimeColumn

Found = list[tuple[StampColumn, News]]


class RemoteTable:
    """Holds the table as it was inspected. Its statements give the mapped columns, and last the stamp if it has one."""

    def __init__(self, database: Database, settings: SourceSettings, table: Table) -> None:
        self.database, usage = database, Usage.of(settings, [table])
        self.side: Side = "p" if table is settings.predictions else "a"
        place = f"{settings.place}.{'predictions' if self.side == 'p' else 'actuals'}"
        self.relation = relation = find_relation(database, table, place)
        self.names = [name for name in relation.columns if usage.role(name.casefold())] or list(relation.columns[:1])
        self.key = [name for name in self.names if any(_uses(part, name) for part in table.key or settings.actual_key)]
        self.field = field = resolve_stamp(database, settings, relation, self.side)
        self.stamps: list[StampColumn] = []  # empty where no `arrived` column can be followed
        if field and field.kind is not Kind.UNKNOWN and self.key:
            column = TimeColumn(database.dialect, field, field.sql, (1970, 1970))
            self.stamps = stamp_columns(database, relation, column)
        self.roles = [usage.role(name.casefold()) for name in self.names] + [Role.STAMP] * bool(self.stamps)
        self._watches = restart_watches(self.stamps, settings.name)

    @property
    def advice(self) -> list[str]:
        """What makes copying cost the database more than it must."""
        relation, found = self.relation, [self.database.dialect.caveat]
        if not self.field:
            found.append(f"{relation.title} has no `arrived`, so each cycle copies all of it")
        elif relation.indexes is not None:
            if self.field.column and not relation.leads_index(self.field.column):
                found.append(f"{relation.title} needs an index on {self.field.column}, to find the new rows")
            if not any(map(relation.leads_index, self.key)):
                found.append(f"{relation.title} needs an index on {', '.join(self.key)}, to find a key's rows")
        return list(filter(None, found))

    def advance(self, saved: Mapping[str, Any], *, fresh: bool = False) -> tuple[dict[str, Any], Found]:
        """The next cursors, and the news since these."""

        def ask(_: Connection) -> tuple[dict[str, Any], Found]:
            cursors, found = {}, []
            for stamps in self.stamps:
                watch, old = self._watches.get(stamps.name), saved.get(stamps.name)
                step = advance(stamps, watch, old, time.time(), fresh=fresh)
                cursors[stamps.name] = step.state
                found += [(stamps, news) for news in (step.news, *step.below) if news]
            return cursors, found

        return self.database.run(ask)

    def has_rows(self, *where: Sql, **values: Any) -> bool:
        return bool(self.database.rows(self.relation.select(self.side, ONE).where(*where).limit(ONE), values))

    def everything(self) -> Select[Any]:
        columns = [*map(self._sql, self.names), *([self._stamp()] if self.stamps else [])]
        return self.relation.select(self.side, *(sql.label(f"mm_{position}") for position, sql in enumerate(columns)))

    def sharing_a_key(self, stamps: StampColumn, news: News) -> Select[Any]:
        """All rows of the keys that have news."""
        keys = list(map(self._sql, self.key))
        new = self.relation.select(self.side, *(key.label(f"mm_key{position}") for position, key in enumerate(keys)))
        chosen = new.where(stamps.condition(news)).distinct().subquery("chosen")
        same = (key == other for key, other in zip(keys, chosen.c, strict=True))
        return self.everything().select_from(chosen).where(*same).params(stamps.values(news))

    def lacking_a_key(self, stamps: StampColumn, news: News) -> Select[Any] | None:
        """All rows with a NULL in their key, if one of them is new."""
        lacks = or_(*(self._sql(name).is_(None) for name in self.key))
        is_due = self.has_rows(stamps.condition(news), lacks, **stamps.values(news))
        return self.everything().where(lacks) if is_due else None

    def stamped(self, span: News | None) -> Select[Any]:
        """The rows in a range of stamps, or those without a usable one."""
        if span is None:
            return self.everything().where(self._stamp().is_(None))
        return self.everything().where(self.stamps[0].condition(span)).params(self.stamps[0].values(span))

    def stream(self, statement: Select[Any], take: Callable[[Iterator[Batch]], None]) -> None:
        def batches(connection: Connection) -> Generator[Batch, None, None]:
            for batch in self.database.dialect.export(connection, statement):
                self.database.keep_alive()
                yield batch

        def work(connection: Connection) -> None:
            with closing(batches(connection)) as rows:
                take(rows)

        self.database.run(work, streams=True)

    def _sql(self, name: str) -> Sql:
        return literal_column(f"{self.side}.{self.database.dialect.quote(name)}")

    def _stamp(self) -> Sql:
        return only(self.stamps[0].condition(News(None)), self.stamps[0].sql)


def _uses(column: Column, name: str) -> bool:
    return mentions(column.sql, name) if column.sql else column.name.casefold() == name.casefold()
