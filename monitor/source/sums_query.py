"""Asking the source for the sums of a span of buckets, in the cheapest way that its rows allow."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Executable, Select, and_, func, null, select

from monitor.base.errors import ConfigError
from monitor.config import SourceSettings
from monitor.metrics.sums import Chunk
from monitor.source.changes.tracker import BucketRange
from monitor.source.db.connection import Database, Rows
from monitor.source.pairing import totals
from monitor.source.pairing.join import Scope
from monitor.source.pairing.pairs import pairs, spans_for
from monitor.source.schema.fields import Kind
from monitor.source.schema.mapping import Mapping
from monitor.source.schema.names import OTHER
from monitor.source.schema.time_column import Bounds, Spans
from monitor.source.schema.zones import Years

log = logging.getLogger(__name__)
PIECES = 8  # short ranges in one statement: planning it costs as much as reading one of them
_Counted = Literal["rows", "keys", "predictions"]  # what a survey counts: the last two once each


class TooManyRows(ConfigError):
    """The sums of the buckets asked for are more than one answer may hold."""


class _Variant(NamedTuple):
    """What one statement for the sums differs by from another."""

    years: Years
    skipped: frozenset[str]
    some_models: bool
    key_range: bool = False
    merged: bool = True
    lumped: bool = False
    in_pieces: bool = False


class Survey(NamedTuple):
    """Of a span's predictions."""

    predictions: int
    has_all_keys: bool  # none is NULL
    lowest: Any
    highest: Any


class SumsQuery:
    """Holds the statements for one mapping, and whether its rows are taken to have no repeats."""

    def __init__(self, settings: SourceSettings, mapping: Mapping, database: Database) -> None:
        self._settings, self._mapping, self._database = settings, mapping, database
        self._statement, self._survey = lru_cache(32)(self._build_statement), lru_cache(16)(self._build_survey)
        first, actuals = mapping.key[0], mapping.relation("a")
        is_plain = mapping.time.side == "p" and not mapping.adds_lines and not mapping.level
        may_have_index = actuals.indexes is None or actuals.leads_index(first.a.column)
        is_number = first.p.kind is first.a.kind is Kind.NUMBER and mapping.actuals is not None and may_have_index
        self._bounds_keys = is_plain and is_number and database.dialect.gains_from_key_range and not database.hash_joins
        self._may_skip_merging = is_plain and not mapping.pairs_are_unique
        self._has_pieces = is_plain and settings.time_in_key is None and database.dialect.has_indexes
        self.has_met_repeats = False

    def read(
        self, start: int, stop: int, years: Years, models: frozenset[str] | None, skipped: frozenset[str]
    ) -> Chunk:
        settings, variant = self._settings, _Variant(years, skipped, models is not None)
        for lumped in (False, True) if stop - start == 1 and settings.breakdowns else (False,):
            sums, rows = self._database.run(partial(self._ask, start, stop, models, variant._replace(lumped=lumped)))
            if len(rows) <= totals.MAX_ROWS:
                if lumped:
                    log.warning("source %s: one bucket has so many values that all become %s", settings.name, OTHER)
                return Chunk(start, stop, models, *totals.decode(settings, sums, rows, lumped=lumped))
        message = f"one bucket has more than {totals.MAX_ROWS:,} series (models times breakdowns)"
        raise TooManyRows(f"{settings.place}.predictions.model: {message}. Is it the right column?")

    def read_together(self, ranges: Sequence[BucketRange], years: Years) -> list[Chunk] | None:
        """Up to `PIECES` ranges of a few models each, newest first. None if one statement cannot serve them."""
        grid, settings = self._settings.grid, self._settings
        is_apart = all(later.start >= earlier.stop for later, earlier in pairwise(ranges))
        if not (is_apart and self._has_pieces):
            return None
        statement, sums, bounds = self._statement(_Variant(years, frozenset(), some_models=False, in_pieces=True))
        padded = [*ranges, *[ranges[0]._replace(stop=ranges[0].start)] * (PIECES - len(ranges))]
        values = bounds.values(
            {f"piece{i}": (grid.start(own.start), grid.start(own.stop)) for i, own in enumerate(padded)}
        )
        values |= {f"models{i}": sorted(own.models or ()) for i, own in enumerate(padded)}
        if len(rows := self._database.rows_serially(statement, values)) > totals.MAX_ROWS:
            return None
        cells, labels = totals.decode(settings, sums, rows)
        return [
            Chunk(start, stop, models, {key: cell for key, cell in cells.items() if start <= key[1] < stop}, labels)
            for start, stop, models in ranges
        ]

    def _ask(
        self, start: int, stop: int, models: frozenset[str] | None, variant: _Variant, connection: Connection
    ) -> tuple[totals.Aggregates, Rows]:
        settings = self._settings
        spans = spans_for(settings, settings.grid.start(start), settings.grid.start(stop))
        values: dict[str, Any] = {"models": models and sorted(models)}

        def run(variant: _Variant) -> tuple[totals.Aggregates, Rows]:
            statement, sums, bounds = self._statement(variant)
            return sums, connection.execute(statement, bounds.values(spans) | values).all()

        dialect, tries_unmerged = self._database.dialect, self._may_skip_merging and not self.has_met_repeats
        if models:
            return run(variant)
        if not self._database.hash_joins:
            dialect.read_serially(connection)
        if not (tries_unmerged or self._bounds_keys):
            return run(variant)
        found = self.survey(variant.years, spans, is_exact=tries_unmerged, with_extent=self._bounds_keys)
        # A single-precision key would come back rounded, and so bound too little.
        is_whole = found.lowest is not None and not isinstance(found.lowest, float)
        if is_whole and found.has_all_keys and found.highest - found.lowest < 3 * found.predictions:
            # Keys rise with time, so the span's rows lie together in both indexes, and one pass over each finds them.
            variant = variant._replace(key_range=True)
            values |= {"lowest_key": found.lowest, "highest_key": found.highest}
            dialect.join_in_bulk(connection)
        if tries_unmerged:
            # A repeated row in either table would make the join longer than the list of distinct predictions.
            sums, rows = run(variant._replace(merged=False))
            column = sums.positions[settings.catalog.layout.index["predictions"]] - len(sums.columns)
            joined = sum(row[column] for row in rows) / max(1, len(settings.breakdowns))
            if len(rows) > totals.MAX_ROWS or joined == found.predictions:
                return sums, rows
            self.has_met_repeats = True
        return run(variant)

    def survey(self, years: Years, spans: Spans, *, is_exact: bool = True, with_extent: bool = False) -> Survey:
        """Unless `is_exact`, a prediction that the table repeats may count more than once."""

        def ask(how: _Counted) -> Sequence[Any]:
            statement, bounds = self._survey(years, how, with_extent)
            return self._database.rows(statement, bounds.values(spans))[0]

        may_repeat = is_exact and not self._mapping.predictions_are_unique
        # Sorting one short column takes a fifth of the time of comparing whole rows, and is mostly proof enough.
        is_short = len(self._mapping.key) == 1 and self._mapping.key[0].p.kind in (Kind.NUMBER, Kind.UUID)
        how: _Counted = "rows" if not may_repeat else "keys" if is_short else "predictions"
        rows, keys, *extent = ask(how)
        if how == "keys" and keys < rows:
            rows, keys, *extent = ask("predictions")
        return Survey(rows, keys == rows, *extent)

    def _build_statement(self, variant: _Variant) -> tuple[Select[Any], totals.Aggregates, Bounds]:
        scope = Scope(self._settings, self._mapping, self._database.dialect, variant.years)
        if variant.in_pieces:
            time = self._mapping.time
            pieces = (and_(scope.within(time, f"piece{i}"), scope.of_models(f"models{i}")) for i in range(PIECES))
            scope = replace(scope, pieces=tuple(pieces))
        found = pairs(scope, some_models=variant.some_models, key_range=variant.key_range, merged=variant.merged)
        sums = totals.aggregates(self._settings.catalog, found, variant.skipped)
        return totals.by_bucket(scope, found, sums, lumped=variant.lumped), sums, scope.bounds

    def _build_survey(self, years: Years, how: _Counted, with_extent: bool) -> tuple[Executable, Bounds]:
        """The span's rows, their keys and, `with_extent`, the lowest and the highest key."""
        scope, mapping = Scope(self._settings, self._mapping, self._database.dialect, years), self._mapping
        rows = scope.alone("p", [scope.within(mapping.time, "pairs")])
        identity = rows.keys | rows.models | {"moment": rows.time_column(mapping.time).micros()}
        identity |= {"version": rows.label(mapping.version)} if mapping.version else {}
        identity |= {"issued": rows.time_column(mapping.issued).micros()} if mapping.issued else {}
        listed = rows.select(identity)
        found = (listed.distinct() if how == "predictions" else listed).subquery()
        key = found.c.key0
        keys = func.count(key.distinct()) if how == "keys" else func.count(key) if with_extent else null()
        extent = (func.min(key), func.max(key)) if with_extent else (null(), null())
        return select(func.count(), keys, *extent).select_from(found), scope.bounds
