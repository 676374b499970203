"""Time zones as plain SQL arithmetic, so that every database converts alike and needs no zone tables."""

from functools import cache
from zoneinfo import ZoneInfo

from monitor.base.sql import Sql, constant
from monitor.base.times import DAY, to_datetime, to_instant
from monitor.source.db.dialects import Dialect

UTC_ZONE = ZoneInfo("UTC")
Years = tuple[int, int]
_YEAR = 31_556_952


def years_of(start: float, stop: float) -> Years:
    """The years whose clock changes can touch these instants."""
    first, last = (min(max(1970 + int(instant // _YEAR), 1900), 2100) for instant in (start - 9 * DAY, stop + 9 * DAY))
    return first, last


def convert(dialect: Dialect, reading: Sql, source: ZoneInfo, target: ZoneInfo, years: Years) -> Sql:
    """A clock's reading in `source`, as seconds since 1970, turned into the reading in `target`.

    A reading that occurs twice is taken as the first.
    """
    if source.key == target.key:
        return reading
    edges = [float((years[0] - 1970) * _YEAR)]
    for year in range(years[0], years[1] + 1):
        edges += [at + max(_offset(source, at - 1), _offset(source, at)) for at in _changes(source, year)]
        edges += [at + _offset(source, at) for at in _changes(target, year)]
    edges = sorted(set(edges))
    instants = [to_instant(to_datetime(edge).replace(tzinfo=None), source) for edge in edges]
    shifts = [instant + _offset(target, instant) - edge for instant, edge in zip(instants, edges, strict=True)]
    changes = [i for i in range(1, len(edges)) if shifts[i] != shifts[i - 1]]
    if not changes:
        return reading + constant(shifts[0])
    return reading + dialect.step(reading, [edges[i] for i in changes], [shifts[i] for i in (0, *changes)])


def is_repeated(reading: float, zone: ZoneInfo) -> bool:
    """Whether the clocks of `zone` show this reading twice."""
    moment = to_datetime(reading).replace(tzinfo=zone)
    return moment.utcoffset() != moment.replace(fold=1).utcoffset()


def _offset(zone: ZoneInfo, instant: float) -> float:
    offset = to_datetime(instant, zone).utcoffset()
    return offset.total_seconds() if offset else 0.0


@cache
def _changes(zone: ZoneInfo, year: int) -> list[int]:
    """The instants at which the zone's offset changes. zoneinfo does not list them."""
    found = []
    start = (year - 1970) * _YEAR
    for day in range(start, start + _YEAR, 3 * DAY):
        low, high = day, min(day + 3 * DAY, start + _YEAR)
        if _offset(zone, low) != _offset(zone, high):
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if _offset(zone, middle) == _offset(zone, low) else (low, middle)
            found.append(high)
    return found
