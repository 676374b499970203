"""A time column of any kind: its instants, its buckets, and filters on it that an index can serve."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import and_, bindparam, case, extract, false, func, null, or_
from sqlalchemy.types import NullType

from monitor.base.grid import Grid
from monitor.base.sql import ONE, Sql, constant, divide, quoted
from monitor.base.times import DAY, EARLIEST, LATEST, to_datetime, to_instant
from monitor.source.db.dialects import Dialect
from monitor.source.schema.fields import NUMBERS, Field, Kind
from monitor.source.schema.zones import UTC_ZONE, Years, convert

Spans = Mapping[str, tuple[float, float]]
MICRO = 1e6
MONTH_SLOT = 32 * DAY  # the room that `month_position` gives each month


class Bounds:
    """The parameters of one statement, so that it is built once and run for many spans of time."""

    def __init__(self) -> None:
        self._makers: dict[str, Callable[[Spans], Any]] = {}

    def parameter(self, make: Callable[[Spans], Any]) -> Sql:
        name = f"bound_{len(self._makers)}"
        self._makers[name] = make
        return bindparam(name, type_=NullType())

    def values(self, spans: Spans) -> dict[str, Any]:
        return {name: make(spans) for name, make in self._makers.items()}


@dataclass(frozen=True)
class TimeColumn:
    dialect: Dialect
    field: Field
    sql: Sql
    years: Years

    def seconds(self, zone: ZoneInfo = UTC_ZONE, *, fraction: bool = False) -> Sql:
        """Seconds since 1970 on the clocks of `zone`: by default, the instant."""
        kind = self.field.kind
        if kind is Kind.UNKNOWN:
            return self.dialect.number(null())
        if kind in NUMBERS:
            reading = divide(self.field.number(self.dialect, self.sql), constant(float(self.field.per_second)))
        elif kind is Kind.ISO_TEXT:
            reading = self.dialect.text_epoch(self.sql, fraction=fraction)
        else:
            reading = self.dialect.epoch(self.sql)
        absolute = convert(self.dialect, reading, UTC_ZONE, zone, self.years)
        if not self._is_local:
            return absolute
        local = convert(self.dialect, reading, self.field.zone, zone, self.years)
        if kind is not Kind.ISO_TEXT:
            return local
        tail = func.substr(self.sql, constant(12))
        has_zone = or_(*(tail.like(quoted(f"%{mark}%")) for mark in "Z+-U"))
        return case((has_zone, absolute), else_=local)

    def micros(self, zone: ZoneInfo = UTC_ZONE) -> Sql:
        """Whole microseconds, which are equal whatever type the instant came from."""
        return self.dialect.floor(self.seconds(zone, fraction=True) * constant(MICRO) + constant(0.5))

    def bucket(self, grid: Grid) -> Sql:
        seconds = self.seconds(grid.zone if grid.follows_calendar else UTC_ZONE)
        if grid.offset:
            seconds -= constant(grid.offset * DAY)
        if grid.size.months:
            return self.dialect.floor(divide(self._month(seconds), constant(float(grid.size.months))))
        return self.dialect.floor(divide(seconds, constant(float(grid.size.seconds))))

    def bucket_start(self, grid: Grid) -> Sql | None:
        """A time in the column's own type that is the same for a whole bucket, where that is quicker than `bucket`."""
        if grid.follows_calendar or self.field.kind not in (Kind.INSTANT, Kind.LOCAL) or self._is_local:
            return None
        return self.dialect.round_down(self.sql, to_datetime(grid.start(grid.first)), int(grid.size.seconds))

    def position(self, grid: Grid, *, months: bool, calendar: bool) -> Sql:
        """Microseconds on a scale where a fixed step leads one season or one bucket on."""
        if not months:
            return self.micros(grid.zone if calendar else UTC_ZONE)
        seconds = self.seconds(grid.zone)
        day, tomorrow = (extract("day", self.dialect.timestamp(seconds + constant(shift))) for shift in (0, DAY))
        # A month's last day follows the last day of the month before, whatever their lengths.
        days = self._month(seconds) * constant(32) + case((tomorrow == ONE, constant(31)), else_=day)
        time_of_day = seconds - self.dialect.floor(divide(seconds, constant(float(DAY)))) * constant(DAY)
        return (days * constant(float(DAY)) + self.dialect.floor(time_of_day)) * constant(MICRO)

    def _month(self, seconds: Sql) -> Sql:
        moment = self.dialect.timestamp(seconds)
        return self.dialect.number(
            (extract("year", moment) - constant(1970)) * constant(12) + extract("month", moment) - ONE
        )

    @property
    def _is_local(self) -> bool:
        return self.field.kind in (Kind.LOCAL, Kind.DATE, Kind.ISO_TEXT) and self.field.zone.key != "UTC"

    @property
    def sorts_by_time(self) -> bool:
        """Whether the raw values are in the order of their instants, to the second."""
        return self.field.kind in (Kind.NUMBER, Kind.INSTANT, Kind.LOCAL, Kind.DATE) and not self._is_local

    def within(self, bounds: Bounds, span: str) -> Sql:
        """Whether the instant lies in [start, stop) of the named span."""
        if self.field.kind is Kind.UNKNOWN:
            return false()
        conditions = [] if self.field.kind is Kind.NUMBER_TEXT else [self.around(bounds, span)]
        if not self.sorts_by_time:
            start = bounds.parameter(lambda spans: float(spans[span][0]))
            last = bounds.parameter(lambda spans: math.nextafter(spans[span][1], -math.inf))
            conditions.append(self.seconds().between(start, last))  # two comparisons would parse a text twice
        return and_(*conditions)

    def around(self, bounds: Bounds, span: str) -> Sql:
        """A filter on the raw column that lets the span through, and a margin where the column has no exact order."""
        margin = 0 if self.sorts_by_time else 15 * 3600 if self.field.kind is Kind.ISO_TEXT else 2 * 3600
        start = bounds.parameter(lambda spans: self.raw(spans[span][0] - margin, upper=False))
        stop = bounds.parameter(lambda spans: self.raw(spans[span][1] + margin, upper=True))
        return and_(self.sql >= start, self.sql < stop)

    def raw(self, instant: float, *, upper: bool) -> Any:
        """An instant as a bound in the column's own type."""
        kind = self.field.kind
        if kind is Kind.NUMBER:
            return min(max(math.ceil(instant) * self.field.per_second, -(2**63)), 2**63 - 1)
        if kind is Kind.ISO_TEXT:
            return to_datetime(instant + DAY if upper else instant).date().isoformat()
        instant = min(max(instant, self.dialect.instants[0]), self.dialect.instants[1])
        if kind is Kind.INSTANT:
            return to_datetime(instant)
        local = to_datetime(instant, self.field.zone).replace(tzinfo=None)
        if kind is Kind.LOCAL:
            return local
        return date.fromordinal(local.toordinal() + (local.time() > time()))

    def instant_of(self, raw: Any) -> float | None:
        """A raw value's instant: exact if the column sorts by time, else within two days."""
        if self.field.kind is Kind.NUMBER:
            return min(max(float(raw) / self.field.per_second, EARLIEST), LATEST)
        try:
            moment = date.fromisoformat(raw[:10]) if isinstance(raw, str) else raw
        except ValueError:
            return None
        moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
        return to_instant(moment, UTC_ZONE if self.field.kind is Kind.INSTANT else self.field.zone)
