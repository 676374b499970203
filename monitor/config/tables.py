"""Where a source's predictions and actuals are, and what their columns mean."""

from typing import Literal, Self

from pydantic import Field, model_validator

from monitor.config.values import (
    Column,
    FilePath,
    InvalidKey,
    OneOrMore,
    Section,
    Span,
    TimeText,
    Url,
    Zone,
    refuse_repeats,
)

# With a row for each quantile the levels are in the data. These are the intervals whose coverage is then kept.
_INTERVALS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)


class Table(Section):
    url: Url | None = Field(None, repr=False)
    table: str | None = None
    query: str | None = None
    file: FilePath | None = None
    key: OneOrMore[Column] = ()
    time: Column | None = None
    value: Column | None = None
    arrived: Column | None = None
    timezone: Zone | None = None
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None

    @property
    def origins(self) -> list[str]:
        return [key for key in ("table", "query", "file") if getattr(self, key)]

    @property
    def values(self) -> list[Column]:
        return [self.value] if self.value else []

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if len(self.origins) > 1:
            raise ValueError(f"has both {' and '.join(self.origins)}. Keep one")
        if self.url and not (self.table or self.query):
            raise InvalidKey("url", "needs a `table` or a `query` beside it")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InvalidKey("encoding", f'"{self.encoding}" is unknown. Write it as cp1252 or utf-16') from None
        return self


class Predictions(Table):
    key: OneOrMore[Column]
    model: OneOrMore[Column] = ()
    models: OneOrMore[Column] = Field((), max_length=200)
    version: Column | None = None
    issued: Column | None = None
    weight: Column | None = None
    quantiles: dict[float, Column] = Field(default_factory=dict, max_length=99)
    quantile_level: Column | None = None
    features: OneOrMore[Column] = Field((), max_length=100)

    @property
    def values(self) -> list[Column]:
        return list(self.models) or super().values

    @property
    def numbers(self) -> list[Column]:
        """Every column that holds numbers. A model may lack its quantiles' columns."""
        quantiles = [own for column in self.quantiles.values() for own in self.for_each_model(column)]
        return [*self.values, *quantiles, *filter(None, [self.weight])]

    @property
    def name_parts(self) -> int:
        """How many columns of a pair name its model."""
        return len(self.model) or bool(self.models)

    @property
    def levels(self) -> list[float]:
        if self.quantile_level:
            return sorted(round(0.5 + side * interval / 2, 6) for interval in _INTERVALS for side in (-1, 1))
        return sorted(self.quantiles)

    def for_each_model(self, column: Column) -> list[Column]:
        return [
            Column(name=column.name.replace("{model}", model.name), sql=column.sql.replace("{model}", model.name))
            for model in self.models
        ] or [column]

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if not self.values:
            raise InvalidKey("value", "is required, or else `models` with a column for each model")
        if self.models and (self.value or self.model):
            raise InvalidKey("models", "stands in place of `value` and `model`. Leave those out")
        names = [model.name for model in self.models]
        if "" in names or len(set(names)) < len(names):
            raise InvalidKey("models", "each needs a name of its own. Write an expression as {name: …, sql: …}")
        if self.quantile_level and self.quantiles:
            raise InvalidKey("quantile_level", "is for a row for each quantile, and `quantiles` for columns. Keep one")
        if self.models[1:] and any("{model}" not in (own.sql or own.name) for own in self.quantiles.values()):
            raise InvalidKey("quantiles", 'must say whose they are, as in {0.05: "{model}-lo-90"}')
        if not self.origins:
            raise ValueError("needs one of table, query and file")
        if not self.key:
            raise InvalidKey("key", "needs at least one column")
        refuse_repeats("features", "feature", map(str, self.features))
        for level in self.quantiles:
            if not 0 < level < 1:
                advice = "Write the 90th percentile as 0.9"
                raise InvalidKey("quantiles", f"the level {level:g} is outside (0, 1). {advice}")
        return self


class Actuals(Table):
    """Without any key, the source has no actuals yet."""

    aggregate: Literal["sum"] | None = None
    missing: float | None = Field(None, allow_inf_nan=False, gt=-1e100, lt=1e100)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model_fields_set and not self.value:
            raise InvalidKey("value", "is required")
        if self.aggregate and self.time:
            raise InvalidKey("time", "lines that add up have many times, so `time` must stand under predictions")
        if self.aggregate and not (self.origins or self.key):
            raise InvalidKey("aggregate", "needs the lines' own `table`, `query`, `file` or `key`")
        return self


class Forecast(Section):
    season: Span | None = None
    scale_until: TimeText | None = None
    benchmark: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.season and (self.scale_until or not self.benchmark):
            raise InvalidKey("season", "is required, unless `benchmark` stands alone")
        if self.season and not self.season.seconds:
            raise InvalidKey("season", "must be above 0")
        return self
