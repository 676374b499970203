"""The distribution of a window's errors, and its worst rows."""

import math

import numpy as np

from monitor.config import SourceSettings
from monitor.history.report import Row
from monitor.source.queries.error_rows import ErrorRow, Ranking, Tally

_BINS_EACH_SIDE = 10


def distribution(tally: Tally, ranking: Ranking) -> Row:
    return {
        "quantiles": {f"{percent / 100:g}": size for percent, size in ranking.percentiles.items()},
        "histogram": _histogram(tally, ranking),
        "worst_percent": {"pairs": ranking.top_pairs, "share": ranking.top_share},
    }


def worst_row(row: ErrorRow, settings: SourceSettings) -> Row:
    segments = {name: row.parts[name] for name in settings.breakdowns}
    figures = {"prediction": row.prediction, "actual": row.actual, "error": row.error}
    return {"key": row.key, "time": row.time, "segments": segments, "features": row.carried, **figures} | (
        {"weight": row.weight} if settings.catalog.weighted else {}
    )


def _histogram(tally: Tally, ranking: Ranking) -> list[Row]:
    """Bins [from, to) of the signed error. The outermost may be open, so that outliers do not flatten the rest."""
    sizes = ranking.percentiles
    if not (bulk := min(sizes[99], 4 * sizes[90]) or sizes[99] or sizes[100]):
        return []
    power = 10.0 ** math.floor(math.log10(bulk / _BINS_EACH_SIDE))
    width = next(step * power for step in (1, 2, 5, 10, 20) if step * power * _BINS_EACH_SIDE >= bulk)
    reach = math.floor(bulk / width + 1e-9) + 1
    # Every edge has at most two significant digits, so the tally's rounding moves no error across one.
    bins = np.floor(tally.errors / width + 1e-9).clip(-reach - 1, reach).astype(int)

    def edge(number: int) -> float | None:
        return float(f"{number * width:.12g}") if abs(number) <= reach else None

    counts = enumerate(np.bincount(bins - bins.min(), tally.pairs).tolist(), int(bins.min()))
    return [{"from": edge(number), "to": edge(number + 1), "pairs": int(pairs)} for number, pairs in counts]
