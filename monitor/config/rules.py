"""Alert rules as configured."""

from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, model_validator

from monitor.base.errors import did_you_mean
from monitor.base.times import Duration
from monitor.config.alerts import BUILT_IN, AlertOptions, Period, matches
from monitor.config.values import InvalidKey, Number, OneOrMore, Span
from monitor.metrics import KEYS, Catalog, early
from monitor.metrics.definition import Metric
from monitor.metrics.percentiles import is_percentile

SHARES = ("matched", "interval_coverage")
_NEEDS = {
    "mase": "forecast.season",
    "owa": "forecast.season and forecast.benchmark",
    "rmae": "forecast.benchmark",
    "pinball": "predictions.quantiles",
    "interval_coverage": "two symmetric predictions.quantiles",
    "matched": "`time` under predictions",
}


def _baseline_form(value: Any) -> str:
    return "<period>" if isinstance(value, dict | Period) else "<span>"


Baseline = Annotated[Annotated[Period, Tag("<period>")] | Annotated[Span, Tag("<span>")], Discriminator(_baseline_form)]


class Rule(AlertOptions):
    name: str = Field(min_length=1, max_length=200)
    metric: str
    interval: str | None = None
    window: Span | None = None
    above: Number | None = None
    below: Number | None = None
    rises: Number | None = None
    falls: Number | None = None
    baseline: Baseline | None = None
    models: OneOrMore[str] = ("*",)
    by: str | None = None
    min_pairs: int = Field(1, ge=0)
    pending_for: Span = Field(Duration.parse("0s"), alias="for")
    keep_firing_for: Span = Duration.parse("0s")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.above or self.below) == self.is_relative:
            found = " and ".join(key for key in ("above", "below", "rises", "falls") if getattr(self, key)) or "none"
            raise ValueError(f"needs either limits (above, below) or changes (rises, falls), but has {found}")
        if self.above and self.below and self.below.value > self.above.value:
            raise InvalidKey("below", "must not exceed `above`: the rule fires outside the band between them")
        if self.name in BUILT_IN:
            raise InvalidKey("name", f'"{self.name}" is a built-in alert. Choose another name')
        if self.baseline and not self.is_relative:
            raise InvalidKey("baseline", "only a rule with `rises` or `falls` has a baseline")
        if self.rises and (self.rises.value < 0 or (self.rises.value > 1 and not self.rises.in_percent)):
            raise InvalidKey("rises", "must be a share above the baseline, as in 25% or 0.25")
        if self.falls and not 0 <= self.falls.value < 1:
            raise InvalidKey("falls", "must be a share below the baseline, under 100%, as in 25% or 0.25")
        return self

    @property
    def is_relative(self) -> bool:
        return bool(self.rises or self.falls)

    def covers(self, model: str) -> bool:
        return matches(model, self.models)

    def find_metric(self, catalog: Catalog) -> Metric:
        if self.metric not in (keys := KEYS + early.KEYS) and not is_percentile(self.metric):
            raise InvalidKey("metric", f'unknown metric "{self.metric}". {did_you_mean(self.metric, keys)}')
        candidates = [metric for metric in (*catalog.metrics, *early.METRICS) if metric.key == self.metric]
        if not candidates:
            needs = _NEEDS.get(self.metric, "its number among the `percentiles`")
            raise InvalidKey("metric", f"{self.metric} needs {needs}")
        chosen = [metric for metric in candidates if self.interval in (None, metric.interval)]
        if len(chosen) != 1:
            intervals = ", ".join(metric.interval for metric in candidates)
            message = f"must be one of {intervals}" if intervals else "is for interval_coverage only"
            raise InvalidKey("interval", message)
        metric = chosen[0]
        if self.rises and metric.noise is None:
            raise InvalidKey("rises", f"a relative rise of {metric.key} has no meaning. Use above or below")
        if self.falls and metric.key == "bias":
            raise InvalidKey("falls", "a relative fall of bias has no meaning. Use above and below")
        limits = [limit for limit in (self.above, self.below) if limit]
        if any(limit.in_percent for limit in limits) and not (metric.is_ratio or metric.key == "r2"):
            raise ValueError(f"{metric.key} is not a ratio, so its threshold cannot be a percentage")
        if (highest := max((limit.value for limit in limits), default=0)) > 1 and metric.key in SHARES:
            raise ValueError(f"{metric.key} lies between 0 and 1. Write {highest:g}% for a percentage")
        return metric
