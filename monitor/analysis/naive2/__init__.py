"""The M4 benchmark's forecasts for every series of a source, as rows for its predictions table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from monitor.analysis.naive2.method import forecast
from monitor.analysis.naive2.steps import Spacing
from monitor.base.errors import NoDataError, UsageError, parsing
from monitor.base.times import EARLIEST, LATEST, Duration, iso, parse_instant, to_datetime
from monitor.config import SourceSettings
from monitor.history.report import Row
from monitor.metrics.sums import Floats, Ints
from monitor.source.queries.past_actuals import past_actuals
from monitor.source.queries.selection import time_value
from monitor.source.reader import Source
from monitor.source.schema.fields import NUMBERS, Field, Kind
from monitor.source.schema.time_column import MICRO

_MOST_STEPS, _MOST_PAST_STEPS = 10_000, 2_000_000


@dataclass(frozen=True)
class Request:
    before: float
    since: float
    season: Duration
    horizon: int | Duration | None  # steps or a length of time; by default, as far as the predictions go
    model: str

    @classmethod
    def parse(
        cls,
        settings: SourceSettings,
        *,
        before: str | None,
        since: str | None,
        season: str | None,
        horizon: str | None,
        model: str | None,
    ) -> "Request":
        """The options, with the source's `forecast` for those that are absent."""
        configured = settings.forecast
        if settings.time_in_key is None and not settings.in_one_table:
            raise UsageError(f"{settings.place}: naive2 needs time series: a key that includes the time column")
        if not (before := before or (configured.scale_until if configured else None)):
            raise UsageError("say with --before TIME where the history ends and the forecasts begin")
        if not (season := season or (str(settings.season) if settings.season else None)):
            raise UsageError("say with --season how long a season is, as in 24h, 7d or 12mo")
        with parsing("--before"):
            stop = parse_instant(before, settings.timezone)
        with parsing("--since"):
            start = parse_instant(since, settings.timezone) if since else EARLIEST
        with parsing("--season"):
            length = Duration.parse(season)
        with parsing("--horizon"):
            reach = None if horizon is None else int(horizon) if horizon.isdecimal() else Duration.parse(horizon)
        return cls(stop, start, length, reach, model or (configured and configured.benchmark) or "Naive2")


def naive2(source: Source, request: Request) -> Iterator[Row]:
    settings = source.settings
    frame, series = past_actuals(source, request.since, request.before)
    if frame.empty:
        raise NoDataError(f"no data: there is no actual before {iso(request.before)}")
    numbers, times, values = (frame[name].to_numpy() for name in ("series", "micros", "y"))
    if not (follows := np.diff(numbers) == 0).any():
        raise NoDataError(f"no series has two actuals before {iso(request.before)}, so their spacing is unknown")
    field = _time_field(source)
    steps = Spacing.of(times, follows, field.zone if field.zone.key != "UTC" else settings.timezone)
    period = steps.count(request.season)
    if period < 1 - 1e-9 or abs(period - round(period)) > 1e-9:
        raise UsageError(
            f"the actuals are {steps} apart, and the season, {request.season}, is no multiple of that. Set --season"
        )
    count, until = _reach(source, request, steps, round(period))
    cuts = np.flatnonzero(~follows) + 1
    histories = zip(series, np.split(times, cuts), np.split(values, cuts), strict=True)

    def rows() -> Iterator[Row]:
        for keys, own_times, own_values in sorted(histories, key=lambda history: str(history[0])):
            ahead, future = _future(steps, int(own_times[-1]), request.before, count, until)
            predicted = forecast(_by_step(steps, own_times, own_values), round(period), ahead)
            for time, value in zip(future.tolist(), predicted.tolist(), strict=True):
                yield _row(source, request, keys, _as_stored(time, field), value)

    return rows()


def _reach(source: Source, request: Request, steps: Spacing, period: int) -> tuple[int, float]:
    """The most steps to forecast, and the time before which to stop."""
    grid, horizon, until = source.settings.grid, request.horizon, LATEST
    if horizon is None:
        newest = source.edge(grid.bucket(request.before), grid.last, newest=True)
        until = until if newest is None else grid.start(newest + 1)
        count = period if newest is None else math.ceil(steps.count(Duration(until - request.before))) + 1
    else:
        count = horizon if isinstance(horizon, int) else math.ceil(steps.count(horizon) - 1e-9)
    if not 0 < count <= _MOST_STEPS:
        raise UsageError(f"that is {count:,} steps of {steps}. Set --horizon to between 1 and {_MOST_STEPS:,}")
    if request.before + (count + 2) / steps.count(Duration(1)) > LATEST:
        raise UsageError(f"the forecasts would go on past {iso(LATEST)}. Check --before and --horizon")
    return count, until


def _future(steps: Spacing, last: int, before: float, count: int, until: float) -> tuple[Ints, Ints]:
    """A series' steps from `before` on, counted from its last actual, and their times."""
    near = int(steps.between(last, np.array([int(before * MICRO)]))[0])
    ahead = np.arange(max(near - 1, 1), near + count + 2)
    times = steps.after(last, ahead)
    chosen = np.flatnonzero((times >= before * MICRO) & (times < until * MICRO))[:count]
    return ahead[chosen], times[chosen]


def _by_step(steps: Spacing, times: Ints, values: Floats) -> Floats:
    places = steps.between(int(times[-1]), times)
    recent = places > -_MOST_PAST_STEPS  # one row dated 1970 must not fill the memory with its gap
    places = places[recent] - places[recent][0]
    history = np.full(places[-1] + 1, np.nan)
    history[places] = values[recent]
    return history


def _time_field(source: Source) -> Field:
    """The predictions' time column, or the actuals' while there is no prediction to show its type."""
    position, mapping = source.settings.time_in_key, source.mapping
    if position is None:
        return mapping.time
    part = mapping.key[position]
    return part.a if part.p.kind is Kind.UNKNOWN else part.p


def _as_stored(micros: int, field: Field) -> str | int | float:
    """A time in the form that its column takes."""
    if field.kind in NUMBERS:
        whole, rest = divmod(micros * field.per_second, int(MICRO))
        return whole + rest / MICRO if rest else whole
    if field.kind is Kind.LOCAL:
        return to_datetime(micros / MICRO, field.zone).replace(tzinfo=None).isoformat()
    return time_value(micros, field)


def _row(source: Source, request: Request, keys: dict[int, object], time: object, value: float) -> Row:
    settings, table = source.settings, source.settings.predictions
    row: Row = {str(column): keys.get(position, time) for position, column in enumerate(table.key)}
    if settings.time_in_key is None:
        row[(table.time and table.time.name) or "time"] = time
    if table.issued and source.mapping.issued:
        row[table.issued.name or "issued"] = _as_stored(int(request.before * MICRO), source.mapping.issued)
    if table.quantile_level:
        row[table.quantile_level.name or "quantile_level"] = 0.5
    if not table.value:  # the table has a column for each model
        return row | {request.model: value}
    row[(len(table.model) == 1 and table.model[0].name) or "model"] = request.model
    return row | {table.value.name or "value": value}
