"""A page's query string. Links are relative, so the pages work under any path of a proxy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import parse_qsl, urlencode

_OF_ALL_PAGES = ("live",)


@dataclass(frozen=True)
class Query:
    page: str
    values: Mapping[str, str]

    @classmethod
    def parse(cls, page: str, text: str) -> Self:
        return cls(page, dict(parse_qsl(text, keep_blank_values=True)))

    def get(self, key: str) -> str:
        return self.values.get(key, "")

    def choice(self, key: str, choices: Sequence[str], default: str | None = None) -> str:
        """An old bookmark may name what is gone. It then gets the default, or else the first choice."""
        return self.get(key) if self.get(key) in choices else default or choices[0]

    def link(self, **changes: object) -> str:
        """This page with some values changed; None removes one."""
        return _url(self.page, {**self.values, **changes})

    def link_to(self, page: str, **values: object) -> str:
        return _url(page, {key: self.values.get(key) for key in _OF_ALL_PAGES} | values)


def _url(page: str, values: Mapping[str, object]) -> str:
    text = urlencode({key: value for key, value in values.items() if value is not None})
    return f"./{page}?{text}" if text else f"./{page}"
