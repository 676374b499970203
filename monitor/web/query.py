"""A page's address. Links are relative, so the pages work under any path of a proxy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import parse_qsl, urlencode

from monitor.base.errors import parsing
from monitor.base.times import parse_instant


@dataclass(frozen=True)
class Query:
    page: str
    values: Mapping[str, str]

    @classmethod
    def parse(cls, path: str, text: str) -> Self:
        return cls(path.removeprefix("/"), dict(parse_qsl(text, keep_blank_values=True)))

    def get(self, key: str) -> str:
        return self.values.get(key, "")

    def choice(self, key: str, choices: Sequence[str], default: str | None = None) -> str:
        """An old bookmark may name what is gone. It then gets the default, or else the first choice."""
        return self.get(key) if self.get(key) in choices else default or choices[0]

    def instant(self, key: str) -> float | None:
        with parsing(key):
            return parse_instant(self.get(key)) if self.get(key) else None

    def link(self, **changes: object) -> str:
        """This page with some values changed; None removes one."""
        return self.link_to(self.page, {**self.values, **changes})

    def link_to(self, page: str, values: Mapping[str, object] | None = None) -> str:
        root = "../" * self.page.count("/") or "./"
        text = urlencode({key: value for key, value in (values or {}).items() if value is not None}, safe=":")
        return f"{root}{page}?{text}" if text else root + page
