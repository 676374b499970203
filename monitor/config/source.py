"""The settings of one source, and what follows from them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, PrivateAttr, WrapValidator, model_validator
from sqlalchemy import URL

from monitor.base.errors import did_you_mean
from monitor.base.grid import Grid
from monitor.base.times import DAY, Duration, parse_instant
from monitor.config.alerts import BUILT_IN, AlertOptions, Mute, Switch, matches
from monitor.config.rules import Rule
from monitor.config.tables import Actuals, Forecast, Predictions, Table
from monitor.config.values import (
    WEEKDAYS,
    Column,
    InvalidKey,
    OneOrMore,
    Section,
    Span,
    Url,
    Weekday,
    Zone,
    refuse_repeats,
)
from monitor.metrics import Catalog, early
from monitor.metrics.percentiles import is_percentile

_DEFAULT_WINDOWS = tuple(Duration.parse(text) for text in ("24h", "7d", "30d"))
_AUTO_AUDIT = Duration(0.25, text="auto")  # at most so long a cycle, on average
_AuditTime = Annotated[Span, WrapValidator(lambda text, parse: _AUTO_AUDIT if text == "auto" else parse(text))]


class SourceSettings(Section):
    name: str = Field(min_length=1, max_length=200)
    url: Url | None = Field(None, repr=False)
    timezone: Zone = ZoneInfo("UTC")
    predictions: Predictions
    actuals: Actuals = Actuals.model_validate({})
    segments: OneOrMore[Column] = ()
    bucket: Span = Duration.parse("1h")
    week_starts: Weekday | None = None
    windows: OneOrMore[Span] = ()
    interval: Span | None = None
    timeout: Span = Duration.parse("1m")
    settle: Annotated[Span | None, BeforeValidator(lambda text: None if text == "auto" else text)] = None
    audit: _AuditTime = _AUTO_AUDIT
    final_after: Span | None = None
    keep: Span | None = None
    retire_after: Span | None = None
    max_values: int = Field(20, ge=1, le=1000)
    forecast: Forecast | None = None
    percentiles: OneOrMore[Annotated[float, Field(ge=0.01, le=99.999)]] = Field((), max_length=10)
    drift: Switch = AlertOptions()
    inputs: Switch = AlertOptions()
    overdue: Switch = AlertOptions()
    stale: Switch = AlertOptions()
    source_down: AlertOptions = AlertOptions()
    mute: tuple[Mute, ...] = Field((), max_length=1000)
    stale_after: Span | None = None
    alerts: tuple[Rule, ...] = Field((), max_length=1000)
    _place: str = PrivateAttr("source")

    @property
    def place(self) -> str:
        """Where it stands in the configuration, for messages."""
        return self._place

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.bucket, self.timezone, WEEKDAYS.index(self.week_starts or WEEKDAYS[0]))

    @cached_property
    def window_sizes(self) -> dict[str, int]:
        """Each window's length in buckets by its name, shortest first."""
        try:
            sizes = {str(window): self.grid.count(window) for window in self.windows or _DEFAULT_WINDOWS}
        except ValueError as error:
            if self.windows:
                raise InvalidKey("windows", str(error)) from None
            sizes = {self.grid.spell(n): n for n in ((1, 3, 12) if self.bucket.months else (1, 4, 13))}
        return dict(sorted(sizes.items(), key=lambda item: item[1]))

    @cached_property
    def shortest(self) -> int:
        return min(self.window_sizes.values())

    @cached_property
    def longest(self) -> int:
        return max(self.window_sizes.values())

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog.of(
            levels=self.predictions.levels,
            levels_in_rows=self.predictions.quantile_level is not None,
            adds_lines=self.actuals.aggregate is not None,
            season=self.season is not None,
            per_series_scale=self.scale_until is not None,
            benchmark=bool(self.forecast and self.forecast.benchmark),
            matched=self.predictions.time is not None,
            weighted=self.predictions.weight is not None,
            percents=self.percentiles,
            fills_actuals=self.actuals.missing is not None,
        )

    @cached_property
    def breakdowns(self) -> dict[str, Column]:
        """Each breakdown's column by its name."""
        built_in = {"version": self.predictions.version, "horizon": self.predictions.issued}
        return {str(segment): segment for segment in self.segments} | {k: v for k, v in built_in.items() if v}

    @property
    def in_one_table(self) -> bool:
        return not self.actuals.origins and not self.actuals.key

    @property
    def actuals_grow(self) -> bool:
        """Whether a pair is scored before all of its actual has come."""
        return self.actuals.missing is not None or self.actuals.aggregate is not None

    @property
    def actual_key(self) -> tuple[Column, ...]:
        return self.actuals.key or self.predictions.key

    @cached_property
    def time_in_key(self) -> int | None:
        """The position of the time in the key, if it is there."""
        key = self.predictions.key if self.predictions.time else self.actual_key
        time = self.predictions.time or self.actuals.time
        return next((position for position, column in enumerate(key) if time and column.same_as(time)), None)

    @property
    def season(self) -> Duration | None:
        return self.forecast.season if self.forecast else None

    @cached_property
    def scale_until(self) -> float | None:
        until = self.forecast and self.forecast.scale_until
        return parse_instant(until, self.timezone) if until else None

    @property
    def alert_names(self) -> list[str]:
        return [*BUILT_IN, *(rule.name for rule in self.alerts)]

    @property
    def common_url(self) -> URL | None:
        """The URL of the database that holds all of the source's tables. None for files, and for two engines."""
        urls = {self.url_of(table) for table in (self.predictions, self.actuals) if table.origins}
        return urls.pop() if len(urls) == 1 else None

    def url_of(self, table: Table) -> URL | None:
        return None if table.file else table.url or self.url

    def built_in(self, name: str) -> AlertOptions | None:
        """None if that alert is turned off."""
        options: AlertOptions | None = getattr(self, name)
        return options

    def labels_of(self, alert: str) -> dict[str, str]:
        options = self.built_in(alert) if alert in BUILT_IN else next((r for r in self.alerts if r.name == alert), None)
        return options.labels if options else {}

    def muted(self, alert: str, model: str) -> list[tuple[float, float]]:
        """The spans [start, stop) in which this alert of this model is muted, as instants."""
        own = (mute for mute in self.mute if matches(alert, mute.alerts) and matches(model, mute.models))
        return [mute.instants(self.timezone) for mute in own]

    def window_of(self, rule: Rule) -> str:
        names = list(self.window_sizes)
        if rule.window is None:
            return names[0]
        try:
            return names[list(self.window_sizes.values()).index(self.grid.count(rule.window))]
        except ValueError:
            raise InvalidKey("window", f"{rule.window} is not among the windows: {', '.join(names)}") from None

    def unknown_models(self, models: Sequence[str]) -> list[str]:
        """A message for each rule or benchmark that names none of these models."""
        problems = [
            f'rule "{rule.name}": its `models` match no model. {did_you_mean(",".join(rule.models), models)}'
            for rule in self.alerts
            if not any(rule.covers(model) for model in models)
        ]
        if self.forecast and (name := self.forecast.benchmark) and name not in models:
            problems.append(f'there is no benchmark model "{name}", and so no OWA. {did_you_mean(name, models)}')
        return problems if models else []

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        for table in (self.predictions, self.actuals):
            if (table.table or table.query) and not self.url_of(table):
                raise InvalidKey("url", "is required, unless each table has its own `url` or `file`")
        return self

    @model_validator(mode="after")
    def _check_pairing(self) -> Self:
        if bool(self.predictions.time) == bool(self.actuals.time):
            raise InvalidKey("predictions.time", "exactly one of predictions and actuals must have `time`")
        if len(self.actual_key) != len(self.predictions.key):
            raise InvalidKey("actuals.key", "must have as many columns as the predictions' key: they join by position")
        if self.actuals.missing is not None and self.actuals.time:
            raise InvalidKey("actuals.missing", "an absent actual has no time, so `time` must stand under predictions")
        if self.season and self.time_in_key is None and not self.in_one_table:
            raise InvalidKey("forecast", "needs a key that includes the time column, to find a series' earlier actuals")
        names = [str(segment) for segment in self.segments]
        names += ["version"] * bool(self.predictions.version) + ["horizon"] * bool(self.predictions.issued)
        refuse_repeats("segments", "breakdown", names)
        if len(names) > 16:
            raise InvalidKey("segments", "there are more than 16 breakdowns")
        return self

    @model_validator(mode="after")
    def _check_season(self) -> Self:
        if not (season := self.season):
            return self
        is_long_and_no_weeks = season.seconds >= 28 * DAY and season.seconds % (7 * DAY)
        if self.bucket.months and not season.calendar_months and is_long_and_no_weeks:
            raise InvalidKey("forecast.season", f"{season} never leads from one month to another. Write it in `mo`")
        if self.actuals.aggregate:
            try:
                self.grid.count(season)
            except ValueError as error:
                raise InvalidKey("forecast.season", str(error)) from None
        return self

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        size = self.bucket.seconds
        if size < 1 or size % 1 or (size > DAY and size % DAY and not self.bucket.months):
            raise InvalidKey("bucket", "must be whole seconds up to a day, or else whole days or months")
        if self.week_starts and (self.bucket.months or size % (7 * DAY)):
            raise InvalidKey("week_starts", "needs a bucket of whole weeks, such as 7d")
        if len(self.window_sizes) > 20:
            raise InvalidKey("windows", "there are more than 20")
        for key in ("interval", "timeout", "stale_after"):
            if (span := getattr(self, key)) and not span.seconds:
                raise InvalidKey(key, "must be above 0")
        if self.keep and self.grid.covering(self.keep.seconds) < self.longest:
            raise InvalidKey("keep", "must be at least as long as the longest window")
        return self

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        refuse_repeats("percentiles", "percentile", (f"{percent:g}" for percent in self.percentiles))
        refuse_repeats("alerts", "rule", (rule.name for rule in self.alerts))
        names = self.alert_names
        for position, mute in enumerate(self.mute):
            for pattern in mute.alerts:
                if not any(matches(name, [pattern]) for name in names):
                    message = f'no alert is named "{pattern}". {did_you_mean(pattern, names)}'
                    raise InvalidKey(f"mute[{position}].alerts", message)
        for position, rule in enumerate(self.alerts):
            try:
                rule.find_metric(self.catalog)
                self.window_of(rule)
                if rule.by and is_percentile(rule.metric):
                    raise InvalidKey("by", "percentiles are kept for whole models only")
                if rule.by and rule.metric in early.KEYS and self.predictions.issued:
                    raise InvalidKey("by", f"{rule.metric} goes by the issue time, for which no breakdown is kept")
                if rule.by is not None and rule.by not in self.breakdowns:
                    raise InvalidKey("by", f'unknown breakdown "{rule.by}". {did_you_mean(rule.by, self.breakdowns)}')
            except ValueError as error:
                below = f".{error.path}" if isinstance(error, InvalidKey) else ""
                raise InvalidKey(f"alerts[{position}]{below}", str(error)) from None
        return self
