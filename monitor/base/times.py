"""Durations, and instants as seconds since the UTC epoch."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Self

DAY = 86_400
MONTH = 2_629_746  # the mean Gregorian month
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A margin inside Python's calendar, so that widening a range by some days cannot overflow.
EARLIEST = (datetime(1001, 1, 1, tzinfo=UTC) - EPOCH).total_seconds()
LATEST = (datetime(9001, 1, 1, tzinfo=UTC) - EPOCH).total_seconds()

_UNITS = {"y": 365 * DAY, "w": 7 * DAY, "d": DAY, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = re.compile(r"(\d{1,12})(mo|ms|[ywdhms])")


@dataclass(frozen=True)
class Duration:
    seconds: float  # the mean length, where it counts months
    months: int = 0
    text: str = field(default="", compare=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        spelling = "0s" if text == "0" else text.strip()
        parts = _PART.findall(spelling)
        if not parts or "".join(count + unit for count, unit in parts) != spelling:
            raise ValueError(
                f'"{text}" is not a duration. Write a whole number and a unit, as in 30s, 1h30m, 7d or 3mo'
            )
        if any(unit == "mo" for _, unit in parts):
            if any(unit not in ("mo", "y") for _, unit in parts):
                raise ValueError(f'"{text}" mixes calendar months with shorter units')
            months = sum(int(count) * (12 if unit == "y" else 1) for count, unit in parts)
            duration = cls(months * MONTH, months, spelling)
        else:
            duration = cls(sum(int(count) * _UNITS[unit] for count, unit in parts), 0, spelling)
        if duration.seconds > 500 * 12 * MONTH:
            raise ValueError(f'"{text}" is longer than the limit of 500 years')
        return duration

    @property
    def calendar_months(self) -> int:
        """Its length among monthly buckets, where `1y` means twelve of them; 0 if it has none."""
        years = re.fullmatch(r"(\d+)y", self.text)
        return 12 * int(years[1]) if years else self.months

    def __str__(self) -> str:
        return self.text


def to_datetime(instant: float, zone: tzinfo = UTC) -> datetime:
    return (EPOCH + timedelta(seconds=instant)).astimezone(zone)


def to_instant(moment: datetime, zone: tzinfo = UTC) -> float:
    """`zone` applies only where the moment carries none."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=zone)) - EPOCH).total_seconds()


def parse_instant(text: str, zone: tzinfo = UTC) -> float:
    try:
        instant = to_instant(datetime.fromisoformat(text.strip()), zone)
    except (ValueError, OverflowError):
        raise ValueError(f'"{text}" is not a time. Write it as 2024-01-31 or 2024-01-31T12:00:00Z') from None
    return min(max(instant, EARLIEST), LATEST)


def iso(instant: float) -> str:
    return to_datetime(int(instant)).isoformat().replace("+00:00", "Z")


def roughly(seconds: float) -> str:
    """A length of time for people: `45s`, `3h`, `2.5d`."""
    unit = "d" if seconds >= 2 * DAY else "h" if seconds >= 3600 else "m" if seconds >= 60 else "s"
    return f"{round(seconds / _UNITS[unit], 1):g}{unit}"
