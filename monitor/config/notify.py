"""The receivers of notifications, and which alerts each gets."""

from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, model_validator

from monitor.config.alerts import matches
from monitor.config.values import InvalidKey, OneOrMore, Section


class Route(Section):
    url: SecretStr | None = None
    webhook: SecretStr | None = None
    match: dict[str, OneOrMore[str]] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, data: Any) -> Any:
        return {"url": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.url is None) == (self.webhook is None):
            raise ValueError("needs exactly one of url and webhook")
        if self.webhook is not None and not _is_http(self.webhook.get_secret_value()):
            raise InvalidKey("webhook", "must be an http:// or https:// URL")
        return self

    def takes(self, labels: Mapping[str, str]) -> bool:
        return all(matches(labels.get(name, ""), patterns) for name, patterns in self.match.items())


def _is_http(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
