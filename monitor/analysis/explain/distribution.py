"""The distribution of a window's errors, and its worst rows."""

import math

from monitor.config import SourceSettings
from monitor.history.report import Row
from monitor.source.queries.error_rows import ErrorRow, ErrorRows, Ranking

_BINS_EACH_SIDE = 10


def distribution(errors: ErrorRows, ranking: Ranking) -> Row:
    return {
        "quantiles": {f"{percent / 100:g}": size for percent, size in ranking.percentiles.items()},
        "histogram": _histogram(errors, ranking),
        "worst_percent": {"pairs": ranking.top_pairs, "share": ranking.top_share},
    }


def worst_row(row: ErrorRow, settings: SourceSettings) -> Row:
    segments = {name: row.parts[name] for name in settings.breakdowns}
    figures = {"prediction": row.prediction, "actual": row.actual, "error": row.error}
    return {"key": row.key, "time": row.time, "segments": segments, "features": row.carried, **figures} | (
        {"weight": row.weight} if settings.catalog.weighted else {}
    )


def _histogram(errors: ErrorRows, ranking: Ranking) -> list[Row]:
    """Bins [from, to) of the signed error. The outermost may be open, so that outliers do not flatten the rest."""
    sizes = ranking.percentiles
    if not (bulk := min(sizes[99], 4 * sizes[90]) or sizes[99] or sizes[100]):
        return []
    power = 10.0 ** math.floor(math.log10(bulk / _BINS_EACH_SIDE))
    width = next(step * power for step in (1, 2, 5, 10, 20) if step * power * _BINS_EACH_SIDE >= bulk)
    reach = math.floor(bulk / width + 1e-9) + 1
    counts = errors.histogram(width, reach)

    def edge(number: int) -> float | None:
        return float(f"{number * width:.12g}") if abs(number) <= reach else None

    numbers = range(min(counts), max(counts) + 1) if counts else ()
    return [{"from": edge(number), "to": edge(number + 1), "pairs": counts.get(number, 0)} for number in numbers]
