"""What all alerts share in the configuration: severity and labels, and the spans in which they are muted."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from monitor.base.times import parse_instant
from monitor.config.values import InvalidKey, OneOrMore, Section, TimeText

BUILT_IN = ("drift", "inputs", "overdue", "stale", "source_down")
ALERT_LABELS = ("source", "model", "alert", "severity", "metric", "window", "segment", "value")
_RESERVED_LABELS = (*ALERT_LABELS, "job", "instance", "alertname", "le", "quantile")


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a glob matches, or equals the name: one with brackets would not match itself."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


class Period(Section):
    start: TimeText = Field(alias="from")
    stop: TimeText = Field(alias="to")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if parse_instant(self.start) >= parse_instant(self.stop):
            raise ValueError("`from` must lie before `to`")
        return self

    def instants(self, zone: ZoneInfo) -> tuple[float, float]:
        return parse_instant(self.start, zone), parse_instant(self.stop, zone)


class Mute(Period):
    models: OneOrMore[str] = ("*",)
    alerts: OneOrMore[str] = ("*",)
    reason: str = ""


class AlertOptions(Section):
    severity: str = "warning"
    labels: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        for label in self.labels:
            if label in _RESERVED_LABELS or not re.fullmatch(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*", label):
                raise InvalidKey(f"labels.{label}", "this name is reserved, or not a valid Prometheus label")
        return self


def _switch(value: Any) -> Any:
    if isinstance(value, dict | AlertOptions):
        return value
    try:
        return {} if TypeAdapter(bool).validate_python(value) else None
    except ValueError:
        raise ValueError("must be true, false or {severity: …, labels: …}") from None


Switch = Annotated[AlertOptions | None, BeforeValidator(_switch)]  # of a built-in alert; None is off
