"""Where a source's predictions and actuals are, and what their columns mean."""

from typing import Literal, Self

from pydantic import Field, model_validator

from monitor.config.values import Column, FilePath, Misplaced, OneOrMore, Section, Span, TimeText, Zone


class Table(Section):
    table: str | None = None
    query: str | None = None
    file: FilePath | None = None
    key: OneOrMore[Column] = ()
    time: Column | None = None
    value: Column
    arrived: Column | None = None
    timezone: Zone | None = None
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None

    @property
    def origins(self) -> list[str]:
        return [key for key in ("table", "query", "file") if getattr(self, key)]

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if len(self.origins) > 1:
            raise ValueError(f"has both {' and '.join(self.origins)}. Keep one")
        return self


class Predictions(Table):
    key: OneOrMore[Column]
    model: OneOrMore[Column] = ()
    version: Column | None = None
    issued: Column | None = None
    weight: Column | None = None
    quantiles: dict[float, Column] = Field(default_factory=dict, max_length=99)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.origins:
            raise ValueError("needs one of table, query and file")
        if not self.key:
            raise Misplaced("key", "needs at least one column")
        for level in self.quantiles:
            if not 0 < level < 1:
                raise Misplaced("quantiles", f"the level {level:g} is outside (0, 1). Write the 90th percentile as 0.9")
        return self


class Actuals(Table):
    missing: float | None = Field(None, allow_inf_nan=False, gt=-1e100, lt=1e100)


class Forecast(Section):
    season: Span
    scale_until: TimeText | None = None
    benchmark: str | None = None
