"""Telling whether stored sums were made with today's settings."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any
from zoneinfo import ZoneInfo

from monitor.base.times import Duration
from monitor.config import Column, SourceSettings

_NO_BEARING_ON_SUMS = {"file", "url", "encoding", "features"}


def mapping_signature(settings: SourceSettings) -> str:
    """Equal as long as the same rows give the same sums. A moved file, or `1d` for `24h`, is no change."""

    def plain(value: Column | Duration | ZoneInfo) -> Any:
        if isinstance(value, Duration):
            return [value.seconds, value.months]
        return value.key if isinstance(value, ZoneInfo) else [value.name, value.sql]

    return _digest(settings, lambda value: json.dumps(value, default=plain, sort_keys=True), ())


def signature_in_format_0001(settings: SourceSettings, sums: Sequence[str]) -> str:
    """What stores of that format hold: a hash over the names of their sums and Python's spelling of the settings."""

    def spell(value: Any) -> str:
        if isinstance(value, Column):
            return f"Column(name={value.name!r}, sql={value.sql!r})"
        if isinstance(value, Duration):
            return f"Duration(seconds={value.seconds!r}, months={value.months}, text={value.text!r})"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key}: {spell(item)}" for key, item in value.items()) + "}"
        if isinstance(value, tuple):
            return "(" + ", ".join(map(spell, value)) + "," * (len(value) == 1) + ")"
        return repr(value)

    return _digest(settings, spell, sums)


def _digest(settings: SourceSettings, spell: Callable[[Any], str], sums: Sequence[str]) -> str:
    described = [
        sorted(
            (key, spell(value))
            for key, value in section
            if value not in (None, (), {}) and key not in _NO_BEARING_ON_SUMS
        )
        for section in (settings.predictions, settings.actuals, settings.forecast, *settings.segments)
        if section
    ]
    return hashlib.sha256(repr([described, tuple(sums)]).encode()).hexdigest()
