"""Every series' actuals in a span of time, row by row."""

from dataclasses import replace

import pandas as pd
from sqlalchemy import select

from monitor.base.errors import UsageError
from monitor.base.sql import constant
from monitor.config.tables import Forecast
from monitor.source.pairing import actuals
from monitor.source.queries.selection import key_value, time_value
from monitor.source.reader import Source
from monitor.source.schema.time_column import MICRO

_MOST_ROWS = 2_000_000
# With a season of one second, an actual's `position` is plainly its instant, whatever the calendar.
_BY_INSTANT = Forecast.model_validate({"season": "1s"})


def past_actuals(source: Source, start: float, stop: float) -> tuple[pd.DataFrame, list[dict[int, object]]]:
    """Columns series, micros and y, in that order; and for each series' number, its keys by their position."""
    mapping = source.open()
    scope = source.scope(start, stop)
    scope = replace(scope, settings=source.settings.model_copy(update={"forecast": _BY_INSTANT}))
    grid, by_bucket = source.settings.grid, source.settings.actuals.aggregate
    known, names = actuals.filled_actuals(scope, "past"), actuals.series_columns(scope)
    parts = {int(name.removeprefix("key")): known.c[name] for name in names}
    side = {i: mapping.key[i].a if mapping.actual.side == "a" else mapping.key[i].p for i in parts}
    keys = [
        scope.time_column(side[i], key).micros() if mapping.key[i].is_time and mapping.key[i].joins_raw else key
        for i, key in parts.items()
    ]
    statement = select(known.c.position, known.c.y, *keys).where(known.c.y.is_not(None))
    statement = statement.where(*(key.is_not(None) for key in parts.values())).limit(constant(_MOST_ROWS + 1))
    rows = source.database.rows(statement, scope.bounds.values({"past": (start, stop)}))
    if len(rows) > _MOST_ROWS:
        raise UsageError(f"there are more than {_MOST_ROWS:,} actuals before that time. Use fewer, with --since")
    numbers: dict[tuple[object, ...], int] = {}
    frame = pd.DataFrame(
        {
            "series": [numbers.setdefault(tuple(row[2:]), len(numbers)) for row in rows],
            "micros": [int(grid.start(row[0]) * MICRO if by_bucket else row[0]) for row in rows],
            "y": [float(row[1]) for row in rows],
        }
    )
    series: list[dict[int, object]] = [
        {
            i: time_value(float(str(raw)), side[i]) if mapping.key[i].is_time else key_value(raw)
            for i, raw in zip(parts, raws, strict=True)
        }
        for raws in numbers
    ]
    return frame.sort_values(["series", "micros"], ignore_index=True), series
