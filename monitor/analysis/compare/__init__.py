"""Which model is better, on the pairs that all of them share."""

from collections.abc import Sequence
from itertools import combinations

from monitor.analysis.compare.verdict import Comparison
from monitor.analysis.subject import Span, series_of_value, split_version, window_of
from monitor.base.errors import NoDataError, UsageError, did_you_mean
from monitor.history.report import Row
from monitor.metrics import Catalog
from monitor.metrics.definition import Metric
from monitor.metrics.sums import Ints, Label, Series
from monitor.source.queries.shared_pairs import MEAN, SEASONAL_NAIVE, Candidate, shared_sums
from monitor.source.reader import Source
from monitor.store import bucket_sums
from monitor.store.source_store import SourceStore

# The metrics where less is better, and which a single pair cannot decide.
_DECIDING = ("mae", "rmse", "mse", "mape", "smape", "wape", "rmsle", "mase", "rmae", "owa", "pinball")
_BASELINES = {MEAN: "(always the mean)", SEASONAL_NAIVE: "(seasonal naive)"}
_MOST_CANDIDATES = 50


def compare(
    stored: SourceStore, source: Source, names: Sequence[str], window: str, size: int | None, stop: int, key: str
) -> list[Row]:
    """A row for each candidate and each baseline. Every row starts with the verdict."""
    settings, grid = source.settings, source.settings.grid
    metric, candidates = _deciding_metric(settings.catalog, key), _candidates(stored, names)
    span = _common_window(stored, candidates, size, stop)
    sums = shared_sums(source, candidates, span.instants(grid), _busy(stored, candidates, span).instants(grid))
    if sums is None:
        raise NoDataError(f"no data: the source holds no scored pair of these models {span.words(grid)}")
    declined = [_declined(stored, candidate, span) for candidate in candidates]
    comparison = Comparison(settings, names, sums, metric, declined)
    comparison.require_shared_pairs(span)
    differences = comparison.differences()
    winner, verdict = comparison.verdict(differences)
    head = {"verdict": verdict, "winner": winner, "source": settings.name}
    notes, known = comparison.notes(), stored.model_ids
    if settings.forecast and (benchmark := settings.forecast.benchmark) and benchmark not in known:
        notes.append(f'There is no benchmark model "{benchmark}", and so no OWA. {did_you_mean(benchmark, known)}')
    rows = []
    for who, name in (dict(enumerate(names)) | _BASELINES).items():
        if not (own := comparison.figures(who))["n"]:
            continue
        difference = differences.get(who)
        del own["matched"]
        rows.append(
            head
            | {"model": name, "is_baseline": who < 0, "window": window, **span.times(grid), **own}
            | {"unshared": None if who < 0 else comparison.scored(who) - own["n"], "metric": metric.key}
            | {"against": difference and names[comparison.best], "confidence": difference and comparison.confidence}
            | dict(zip(("difference", "difference_low", "difference_high"), difference or [None] * 3, strict=True))
            | {"notes": notes}
        )
    return rows


def _deciding_metric(catalog: Catalog, key: str) -> Metric:
    choices = [metric.key for metric in catalog.metrics if metric.key in _DECIDING]
    if key not in choices:
        raise UsageError(f'--metric: "{key}" cannot rank this source\'s models. {did_you_mean(key, choices)}')
    return catalog.named(key)


def _candidates(stored: SourceStore, names: Sequence[str]) -> list[Candidate]:
    if not 2 <= len(names) <= _MOST_CANDIDATES:
        raise UsageError(f"name from 2 to {_MOST_CANDIDATES} models, or versions as MODEL@VERSION")
    candidates = [Candidate(name, *(split_version(stored, name) or (name, None))) for name in names]
    versions = [label.value for label in stored.labels.values() if label.breakdown == "version"]
    for name, _, version in candidates:
        if version is not None and not stored.settings.predictions.version:
            raise UsageError(f'"{name}" names a version, but {stored.settings.place}.predictions has no `version`')
        if version is not None and version not in versions:
            raise UsageError(f'there is no version "{version}". {did_you_mean(version, versions)}')
    for first, second in combinations(candidates, 2):
        if first.model == second.model and (first == second or None in (first.version, second.version)):
            raise UsageError(f'"{first.name}" and "{second.name}" hold the same predictions. Name two that differ')
    return candidates


def _series(stored: SourceStore, candidate: Candidate, span: Span) -> Series:
    if candidate.version is None:
        return bucket_sums.series(stored, candidate.model, *span)
    return series_of_value(stored, candidate.model, Label("version", candidate.version), *span)


def _scored_buckets(stored: SourceStore, candidate: Candidate, span: Span) -> Ints:
    series = _series(stored, candidate, span)
    return series.buckets[series["n"] > 0]


def _declined(stored: SourceStore, candidate: Candidate, span: Span) -> float:
    """The share of its pairs that lack a finite number, from its first scored bucket to its last."""
    series = _series(stored, candidate, span)
    if not len(scored := series.buckets[series["n"] > 0]):
        return 0
    sums = stored.settings.catalog.sums(series.between(scored[0], scored[-1] + 1).values)
    return float(stored.settings.catalog.excluded(sums)["not_finite"].sum() / sums["answered"].sum())


def _common_window(stored: SourceStore, candidates: Sequence[Candidate], size: int | None, stop: int) -> Span:
    """It ends with the newest of the candidates' own windows, unless one of them stopped well before that."""
    first, spans = stored.settings.grid.first, []
    for candidate in candidates:
        span = window_of(stored, candidate.model, size, stop)
        if candidate.version is not None and not len(scored := _scored_buckets(stored, candidate, span)):
            scored = _scored_buckets(stored, candidate, Span(first, span.stop))
            if not len(scored):
                raise NoDataError(f'no data: "{candidate.name}" has no prediction with an actual')
        spans.append(span if candidate.version is None else Span(span.start, int(scored[-1]) + 1))
    if size is None:
        return Span(min(span.start for span in spans), max(span.stop for span in spans))
    earliest, latest = min(span.stop for span in spans), max(span.stop for span in spans)
    end = latest if latest - earliest <= size // 4 else earliest
    return Span(max(end - size, first), end)


def _busy(stored: SourceStore, candidates: Sequence[Candidate], span: Span) -> Span:
    """Where all of them have pairs, less the outermost buckets: a stray one would leave most periods empty."""
    starts, stops = [], []
    for candidate in candidates:
        if len(scored := _scored_buckets(stored, candidate, span)):
            outlying = len(scored) // 50
            starts.append(int(scored[outlying]))
            stops.append(int(scored[-1 - outlying]) + 1)
    return Span(max(starts), min(stops)) if starts and max(starts) < min(stops) else span
