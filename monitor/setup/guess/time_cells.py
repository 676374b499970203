"""Telling from a column's cells whether they are times, and converting those to seconds since 1970."""

import re
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd

from monitor.base.times import DAY
from monitor.setup import words
from monitor.setup.guess.sample import as_text
from monitor.source.db.relations import Relation
from monitor.source.schema.fields import NUMBERS, TIMES, Field, Kind, classify, is_spreadsheet_day, spells_dates
from monitor.source.schema.zones import UTC_ZONE

_TIME_WORDS = words.PLAIN_TIME | words.STAMP_TIME | {"ds", "created", "issued", "period"}


def field_of(cells: "pd.Series[Any]") -> Field:
    return classify(Field("", "p", None, UTC_ZONE), cells.dropna().head(200).tolist(), is_instant=False)


def is_time(column: str, own: Field, cells: "pd.Series[Any]", stated: str | None) -> bool:
    if own.kind not in NUMBERS:
        return own.kind in TIMES
    if stated and stated.casefold() == column.casefold():
        return True
    size = float(pd.to_numeric(cells.dropna().head(200), errors="coerce").median()) / own.per_second
    if words.says(column, _TIME_WORDS) and not words.is_identifier(column) and size > 3e8:
        return True
    is_day = words.says_only(column, words.PLAIN_TIME | {"ds"}) or words.says(column, frozenset({"date"}))
    return is_day and (is_spreadsheet_day(size) or spells_dates(cells.head(200).tolist()))


def spells_months(cells: "pd.Series[Any]") -> bool:
    """As 202401 does."""
    known = cells.dropna().drop_duplicates().head(200)
    return all(isinstance(cell, int) and cell < 1e6 for cell in known) and spells_dates([f"{cell}01" for cell in known])


def as_seconds(own: Field, cells: "pd.Series[Any]", zone: ZoneInfo) -> "pd.Series[float]":
    if own.kind in NUMBERS and spells_months(cells):
        cells = cells.map("{}01".format, na_action="ignore")
    if own.kind in NUMBERS and not spells_dates(cells.head(200).tolist()):
        numbers = pd.to_numeric(cells, errors="coerce").astype(float)
        return ((numbers - 25_569) * DAY).round() if is_spreadsheet_day(numbers.median()) else numbers / own.per_second
    if own.kind in NUMBERS:
        digits = cells.map(as_text, na_action="ignore").str.ljust(14, "0")
        moments = pd.to_datetime(digits, format="%Y%m%d%H%M%S", errors="coerce", utc=True)
    else:
        moments = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
    has_zone = own.kind is Kind.INSTANT or (own.kind is Kind.ISO_TEXT and _has_zone(cells))
    if not has_zone and zone.key != "UTC":
        clock = moments.dt.tz_localize(None).where(moments.dt.year.between(1700, 2250))  # the zones' rules end
        moments = clock.dt.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
    return (moments - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()


def is_clock_of(first: pd.DataFrame, clock: str, day: str) -> bool:
    """Whether a column of clock times belongs to the day: by its name, or as it varies within a day."""
    if words.says_only(clock, words.CLOCK | words.words(day)):
        return True
    others = words.LENGTH | words.ISSUE_TIME | words.STAMP_TIME
    return not words.says(clock, others) and len(first[[day, clock]].drop_duplicates()) > first[day].nunique()


def has_clock(cells: "pd.Series[Any]") -> bool:
    return any(re.search("[1-9]", str(cell)[10:19]) for cell in cells.dropna())


def _has_zone(cells: "pd.Series[Any]") -> bool:
    return any(mark in str(cells.dropna().iloc[0])[11:] for mark in "Z+-U")


def order_column(relation: Relation, first: pd.DataFrame, stated: str | None) -> str | None:
    """The time by which to find the newest rows: an indexed one if possible, and no stamp."""
    times = [c for c in first.columns if is_time(c, field_of(first[c]), first[c], stated) and first[c].notna().all()]
    times = [column for column in times if first[column].nunique() > 1 or str(first[column].iloc[0]) < "2190"]
    return max(times, key=lambda c: (relation.leads_index(c), not words.says(c, words.STAMP_TIME)), default=None)
