"""`rank`: the series or groups that hold most of a model's error."""

import re
from collections.abc import Sequence
from typing import Any

from monitor.analysis.open_source import open_source
from monitor.analysis.subject import window_of
from monitor.base.errors import NoDataError, UsageError
from monitor.config import SourceSettings
from monitor.history.report import Row, figures
from monitor.source.pairing.pairs import part_of
from monitor.source.queries.selection import key_value
from monitor.source.queries.worst_groups import worst_groups
from monitor.source.schema.names import breakdown_value, model_name, raw_value
from monitor.store import bucket_sums
from monitor.store.source_store import SourceStore

MAX_TOP = 1_000_000
_HORIZON = re.compile(r"horizon|lead.?time|(?<![a-z])lag(?![a-z])", re.IGNORECASE)


def rank(
    stored: SourceStore, model: str, window: str, size: int | None, stop: int, by: Sequence[str], top: int, totals: bool
) -> list[Row]:
    """Worst first. Without `by`, a group is a series; or with `totals`, everything."""
    if not 0 < top <= MAX_TOP:
        raise UsageError(f"--top: must be from 1 to {MAX_TOP:,}")
    span, grid = window_of(stored, model, size, stop), stored.settings.grid
    settings = stored.settings
    scored = int(bucket_sums.series(stored, model, *span)["n"].sum())
    key = enumerate(settings.predictions.key)
    keys = {str(column): f"key{position}" for position, column in key if position != settings.time_in_key}
    # Forecasts of one thing at three lags make three totals, not one of three times the size.
    by = [*by, *filter(_HORIZON.search, keys)] if totals else by or list(keys)
    if not (by := list(dict.fromkeys(by))) and not totals:
        raise UsageError(
            "the key is the time alone, so a model has one series. "
            "Name groups with --by, or rank the models with `report --sort mae`"
        )
    with open_source(settings, (name for name in by if name not in keys)) as source:
        columns = [keys.get(name) or part_of(source.settings, name) for name in by]
        groups = worst_groups(source, model, span.instants(grid), columns, top, scored, of_totals=totals)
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


def _name(settings: SourceSettings, by: Sequence[str], values: Sequence[Any]) -> str | None:
    """Several values are joined as those of a model's name are."""
    texts = (None if value is None else str(key_value(value)) for value in values)
    parts = tuple(raw_value(breakdown_value(settings, name, text)) for name, text in zip(by, texts, strict=True))
    return model_name(parts, "") if parts else None
