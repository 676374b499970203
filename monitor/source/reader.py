"""One source, open for reading."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import URL, Select, func

from monitor.base.sql import ONE, constant, only
from monitor.base.times import DAY, EARLIEST, LATEST
from monitor.config import SourceSettings
from monitor.metrics.sums import Chunk
from monitor.source.changes.tracker import BucketRange, Changes, ChangeTracker
from monitor.source.db.connection import Database, Rejected, Result, Rows
from monitor.source.db.relations import find_relation
from monitor.source.files.local_tables import LocalTables
from monitor.source.pairing.join import Scope
from monitor.source.pairing.pairs import spans_for
from monitor.source.schema.fields import NUMBERS, Kind, Side
from monitor.source.schema.mapping import Mapping
from monitor.source.schema.names import is_verbatim
from monitor.source.schema.resolver import resolve
from monitor.source.schema.time_column import Bounds
from monitor.source.schema.zones import Years, years_of
from monitor.source.sums_query import SumsQuery

_REINSPECT_SECONDS = 600  # a dropped unique index must not go unnoticed for long
_MAX_NAMED_MODELS = 20  # past this, a filter on models costs more than it saves


class Source:
    """Holds the connection, the mapping as last inspected, and the statements built from it."""

    mapping: Mapping
    tracker: ChangeTracker

    def __init__(self, settings: SourceSettings) -> None:
        self.settings = settings
        self.database = Database(settings.common_url or URL.create("duckdb"), settings.timeout.seconds)
        self.files = None if settings.common_url else LocalTables(self.database, settings)
        self._inspected_at: float | None = None
        self.may_merge_models = False  # into `(other)`, whose sums only a read of all models gives
        self.unknown_sums = frozenset[str]()  # which its rows can no longer give, and so are always skipped

    def open(self) -> Mapping:
        """Look at the tables if that is due. Call it before each round of reads."""
        files_changed = self.files is not None and self.files.refresh()
        is_fresh = self._inspected_at is not None and time.monotonic() - self._inspected_at < _REINSPECT_SECONDS
        if files_changed or not is_fresh or self.mapping.is_provisional:
            self._inspect()
        return self.mapping

    def changes(self, cursors: dict[str, Any], now: float, then: Callable[[Changes], Result]) -> Result:
        """Find what is new since the cursors, and give it to `then` in the same transaction."""

        def work(_: object) -> Result:
            return then(self.tracker.changes(cursors, now))

        try:
            return self.database.run(work)
        except Rejected:  # as when an `arrived` column has been given another type
            self._inspect()
            return self.database.run(work)

    def forget(self) -> None:
        """Have the next `open` look at the tables again."""
        self._inspected_at = None

    def close(self) -> None:
        self.database.close()
        if self.files:
            self.files.close()

    def _inspect(self) -> None:
        settings, database = self.settings, self.database
        database.hash_joins, self._inspected_at = False, None
        if self.files:
            predictions, actuals = self.files.relations
        else:
            predictions = find_relation(database, settings.predictions, f"{settings.place}.predictions")
            has_own = settings.actuals.origins
            actuals = find_relation(database, settings.actuals, f"{settings.place}.actuals") if has_own else None
        mapping = resolve(database, settings, predictions, None if settings.in_one_table else actuals or predictions)
        actuals = mapping.relation("a")
        is_indexed = any(part.joins_raw and actuals.leads_index(part.a.column) for part in mapping.key)
        lacks_index = mapping.actuals is not None and actuals.indexes is not None and not is_indexed
        database.hash_joins = lacks_index or settings.time_in_key is not None or settings.forecast is not None
        if mapping != getattr(self, "mapping", None):
            self.mapping, self._sums = mapping, SumsQuery(settings, mapping, database)
            self.tracker = ChangeTracker(database, self.scope(0, time.time() + 3650 * DAY))
        self._sums.has_met_repeats = False  # they may have been in a few buckets only
        self._inspected_at = time.monotonic()

    def scope(self, start: float, stop: float, *, looks_back: bool = True) -> Scope:
        """The start of a new statement about the pairs between these instants."""
        return Scope(self.settings, self.mapping, self.database.dialect, self._years(start, stop), looks_back)

    def run(self, statement: Select[Any], scope: Scope, start: float, stop: float) -> Rows:
        return self.database.rows(statement, scope.bounds.values(spans_for(self.settings, start, stop)))

    def _years(self, start: float, stop: float) -> Years:
        zones = {self.settings.timezone, *(field.zone for field in self.mapping.fields)}
        if all(zone.key == "UTC" for zone in zones):
            return 1970, 1970  # so that one statement serves all times
        spans = spans_for(self.settings, start, stop).values()
        # Issue times and other keys can lie well outside the span.
        return years_of(min(span[0] for span in spans) - 366 * DAY, max(span[1] for span in spans) + 366 * DAY)

    def read(
        self, start: int, stop: int, models: frozenset[str] | None = None, skipped: frozenset[str] = frozenset()
    ) -> Chunk:
        """The sums of the buckets [start, stop): of `models` at least. The `skipped` sums come out as 0."""
        years = self._years(self.settings.grid.start(start), self.settings.grid.start(stop))
        models = models if models and self.can_select(models) else None
        return self._sums.read(start, stop, years, models, skipped | self.unknown_sums)

    def read_together(self, ranges: Sequence[BucketRange]) -> list[Chunk] | None:
        """A few short ranges, newest first, in one statement. None where that is not possible, or no quicker."""
        if len(ranges) < 3 or self.database.hash_joins or not all(self.can_select(own.models) for own in ranges):
            return None
        grid = self.settings.grid
        return self._sums.read_together(ranges, self._years(grid.start(ranges[-1].start), grid.start(ranges[0].stop)))

    def count(self, bucket: int) -> int:
        """The bucket's predictions, without a join."""
        span = self.settings.grid.start(bucket), self.settings.grid.start(bucket + 1)
        return self._sums.survey(self._years(*span), spans_for(self.settings, *span)).predictions

    def can_select(self, models: frozenset[str] | None) -> bool:
        """Whether a read can, and should, be limited to these models."""
        settings = self.settings
        if models is None or len(models) > _MAX_NAMED_MODELS or len(settings.predictions.model) != 1:
            return False
        if settings.forecast or settings.actuals.missing is not None:
            return False  # other models' rows bear on these models' sums
        return not self.may_merge_models and all(map(is_verbatim, models))

    def edge(self, start: int, stop: int, *, newest: bool) -> int | None:
        """The newest or the oldest bucket of [start, stop) that holds a row."""
        grid, field = self.settings.grid, self.mapping.time
        if field.kind is Kind.UNKNOWN or start >= stop:
            return None
        span = grid.start(start), grid.start(stop)
        scope = self.scope(*span)
        column, extreme = scope.time_column(field), func.max if newest else func.min

        def ask(value: Any, where: Callable[[Bounds, str], Any], span: tuple[float, float]) -> Any:
            statement = self.mapping.relation(field.side).select(field.side, extreme(value))
            bounds = Bounds()
            return self.database.rows(statement.where(where(bounds, "span")), bounds.values({"span": span}))[0][0]

        instant = None
        if field.kind is not Kind.NUMBER_TEXT:
            if (raw := ask(field.sql, column.around, span)) is None:
                return None
            instant = column.instant_of(raw)
        if instant is not None and not column.sorts_by_time:  # the index led to the right days; now be exact
            near = max(span[0], instant - 3 * DAY), min(span[1], instant + 3 * DAY)
            instant = ask(column.seconds(), column.within, near)
        if instant is None:
            instant = ask(column.seconds(), column.within, span)
        return None if instant is None else min(max(grid.bucket(float(instant)), start), stop - 1)

    def has_rows(self, side: Side) -> bool:
        return bool(self.database.rows(self.mapping.relation(side).select(side, ONE).limit(ONE)))

    def rows_without_time(self) -> int:
        """Rows whose time is NULL or cannot be read. They fall in no bucket."""
        field = self.mapping.time
        scope = Scope(self.settings, self.mapping, self.database.dialect, (1970, 1970))
        column = scope.time_column(field)
        unplaced = field.sql.is_(None)
        if field.kind in (Kind.ISO_TEXT, *NUMBERS):  # also epoch numbers in another unit than the rest
            least = 1e7 if field.per_second > 1 else EARLIEST
            unplaced = only(column.seconds().between(constant(least), constant(LATEST))).is_(None)
        count = self.mapping.relation(field.side).select(field.side, func.count()).where(unplaced)
        return int(self.database.rows(count)[0][0])
