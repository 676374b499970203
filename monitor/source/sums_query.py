"""Asking the source for the sums of a span of buckets, in the cheapest way that its rows allow."""

import logging
from functools import lru_cache, partial
from typing import Any, NamedTuple

from sqlalchemy import Connection, Executable, Select, func, null, select

from monitor.base.errors import ConfigError
from monitor.config import SourceSettings
from monitor.metrics.sums import Chunk
from monitor.source.db.connection import Database, Rows
from monitor.source.pairing import totals
from monitor.source.pairing.join import Scope
from monitor.source.pairing.pairs import pairs, spans_for
from monitor.source.schema.fields import Kind
from monitor.source.schema.mapping import Mapping
from monitor.source.schema.names import OTHER
from monitor.source.schema.time_column import Bounds
from monitor.source.schema.zones import Years

log = logging.getLogger(__name__)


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

    def _ask(
        self, start: int, stop: int, models: frozenset[str] | None, variant: _Variant, connection: Connection
    ) -> tuple[totals.Aggregates, Rows]:
        settings = self._settings
        spans = spans_for(settings, settings.grid.start(start), settings.grid.start(stop))
        values: dict[str, Any] = {"models": models and sorted(models)}

        def run(variant: _Variant) -> tuple[totals.Aggregates, Rows]:
            statement, sums, bounds = self._statement(variant)
            return sums, connection.execute(statement, bounds.values(spans) | values).all()

        hopes = self._may_skip_merging and not self.has_met_repeats
        if models or not (hopes or self._bounds_keys):
            return run(variant)
        survey, bounds = self._survey(variant.years, hopes)
        distinct, lowest, highest = connection.execute(survey, bounds.values(spans)).one()
        # A single-precision key would come back rounded, and so bound too little.
        if lowest is not None and not isinstance(lowest, float) and highest - lowest < 3 * distinct:
            # Keys rise with time, so the span's actuals lie together in their index, and one pass over it finds them.
            variant, dialect = variant._replace(key_range=True), self._database.dialect
            values |= {"lowest_key": lowest, "highest_key": highest}
            (dialect.join_in_key_order if self._mapping.joins_in_key_order else dialect.join_in_bulk)(connection)
        if hopes:
            # A repeated row in either table would make the join longer than the list of distinct predictions.
            sums, rows = run(variant._replace(merged=False))
            column = sums.positions[settings.catalog.layout.index["predictions"]] - len(sums.columns)
            if len(rows) > totals.MAX_ROWS or sum(row[column] for row in rows) == distinct * max(
                1, len(settings.breakdowns)
            ):
                return sums, rows
            self.has_met_repeats = True
        return run(variant)

    def _build_statement(self, variant: _Variant) -> tuple[Select[Any], totals.Aggregates, Bounds]:
        scope = Scope(self._settings, self._mapping, self._database.dialect, variant.years)
        found = pairs(scope, some_models=variant.some_models, key_range=variant.key_range, merged=variant.merged)
        sums = totals.aggregates(self._settings.catalog, found, variant.skipped)
        return totals.by_bucket(scope, found, sums, lumped=variant.lumped), sums, scope.bounds

    def _build_survey(self, years: Years, distinct: bool) -> tuple[Executable, Bounds]:
        """How many predictions the span has and, where that may help, their lowest and highest key."""
        scope, mapping = Scope(self._settings, self._mapping, self._database.dialect, years), self._mapping
        rows = scope.alone("p", [scope.within(mapping.time, "pairs")])
        identity = rows.keys | rows.models
        identity |= {"version": rows.label(mapping.version)} if mapping.version else {}
        identity |= {"issued": rows.time_column(mapping.issued).micros()} if mapping.issued else {}
        listed = rows.select(identity)
        found = (listed.distinct() if distinct and not mapping.predictions_are_unique else listed).subquery()
        extent = (func.min(found.c.key0), func.max(found.c.key0)) if self._bounds_keys else (null(), null())
        return select(func.count(), *extent).select_from(found), scope.bounds
