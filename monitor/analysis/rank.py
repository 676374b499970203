"""`rank`: the series or groups that hold most of a model's error."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from monitor.analysis.subject import window_of
from monitor.base.errors import ConfigError, NoDataError, UsageError
from monitor.config import Column, SourceSettings
from monitor.history.report import Row, figures
from monitor.source.pairing.pairs import part_of
from monitor.source.queries.selection import key_value
from monitor.source.queries.worst_groups import worst_groups
from monitor.source.reader import Source
from monitor.source.schema.names import breakdown_value, model_name, raw_value
from monitor.store import bucket_sums
from monitor.store.source_store import SourceStore

MAX_TOP = 1_000_000


def rank(
    stored: SourceStore, model: str, window: str, size: int | None, stop: int, by: Sequence[str], top: int, totals: bool
) -> list[Row]:
    """Worst first. Without `by`, a group is a series; or with `totals`, everything."""
    if not 0 < top <= MAX_TOP:
        raise UsageError(f"--top: must be from 1 to {MAX_TOP:,}")
    span, grid = window_of(stored, model, size, stop), stored.settings.grid
    by = list(dict.fromkeys(by)) or ([] if totals else _series(stored.settings))
    settings, columns = _with_columns(stored.settings, by)
    scored = int(bucket_sums.series(stored, model, *span)["n"].sum())
    with closing(Source(settings)) as source:
        try:
            groups = worst_groups(source, model, span.instants(grid), columns, top, scored, of_totals=totals)
        except ConfigError as error:
            place, _, fault = str(error).partition("]: ")
            if place.startswith(f"{settings.place}.segments[") and settings is not stored.settings:
                raise UsageError(f"--by: {fault}") from None
            raise
    if not groups:
        raise NoDataError(f'no data: the source has no pair of "{model}" {span.words(grid)}')
    head = {"source": settings.name, "model": model, "segment": ",".join(by) or None}
    shares = (groups.catalog.sums(groups.sums)["absolute"] / (groups.error or 1)).tolist()
    return [
        head
        | {"value": _name(settings, by, values), "window": window, **span.times(grid), **metrics}
        | {"error_share": min(share, 1.0) if groups.error else None}
        for values, metrics, share in zip(groups.values, figures(groups.catalog, groups.sums), shares, strict=True)
    ]


def _series(settings: SourceSettings) -> list[str]:
    key = settings.predictions.key
    if series := [str(column) for position, column in enumerate(key) if position != settings.time_in_key]:
        return series
    raise UsageError("the key is the time alone, so there is one series. Name the groups with --by")


def _with_columns(settings: SourceSettings, by: Sequence[str]) -> tuple[SourceSettings, list[str]]:
    """Settings whose pairs carry these columns, and the names that they have there."""
    key = enumerate(settings.predictions.key)
    keys = {str(column): f"key{position}" for position, column in key if position != settings.time_in_key}
    if extra := [Column(name=name) for name in by if name not in (*keys, *settings.breakdowns)]:
        place = settings.place
        fields = {name: getattr(settings, name) for name in SourceSettings.model_fields}
        settings = SourceSettings.model_construct(None, **fields | {"segments": (*settings.segments, *extra)})
        settings._place = place
    return settings, [keys.get(name) or part_of(settings, name) for name in by]


def _name(settings: SourceSettings, by: Sequence[str], values: Sequence[Any]) -> str | None:
    """Several values are joined as those of a model's name are."""
    texts = (None if value is None else str(key_value(value)) for value in values)
    parts = tuple(raw_value(breakdown_value(settings, name, text)) for name, text in zip(by, texts, strict=True))
    return model_name(parts, "") if parts else None
