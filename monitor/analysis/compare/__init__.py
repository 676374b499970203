"""Which model is better, on the pairs that all of them share."""

from collections.abc import Sequence
from itertools import combinations

from monitor.analysis.compare.verdict import Contest
from monitor.analysis.subject import Span, series_of_value, split_version, window_of
from monitor.base.errors import NoDataError, UsageError, did_you_mean
from monitor.history.report import Row
from monitor.metrics import Catalog
from monitor.metrics.definition import Metric
from monitor.metrics.sums import Ints, Label, Series
from monitor.source.queries.shared_pairs import MEAN, SEASONAL_NAIVE, Contestant, shared_sums
from monitor.source.reader import Source
from monitor.store import bucket_sums
from monitor.store.source_store import SourceStore

# Those of which less is better, and which do not hang on a single pair.
_DECIDING = ("mae", "rmse", "mse", "mape", "smape", "wape", "rmsle", "mase", "rmae", "owa", "pinball")
_BASELINES = {MEAN: "(always the mean)", SEASONAL_NAIVE: "(seasonal naive)"}
_MOST_CONTESTANTS = 50


def compare(
    stored: SourceStore, source: Source, names: Sequence[str], window: str, size: int | None, stop: int, key: str
) -> list[Row]:
    """A row for each contestant and each baseline. Every row starts with the verdict."""
    settings, grid = source.settings, source.settings.grid
    metric, contestants = _deciding_metric(settings.catalog, key), _contestants(stored, names)
    span = _common_window(stored, contestants, size, stop)
    sums = shared_sums(source, contestants, span.instants(grid), _busy(stored, contestants, span).instants(grid))
    declined = [_declined(stored, contestant, span) for contestant in contestants]
    contest = Contest(settings, [contestant.name for contestant in contestants], sums, metric, declined)
    contest.require_shared_pairs(span)
    differences = contest.differences()
    winner, verdict = contest.verdict(differences)
    head = {"verdict": verdict, "winner": winner, "source": settings.name}
    notes, known = contest.notes(), stored.model_ids
    if settings.forecast and (benchmark := settings.forecast.benchmark) and benchmark not in known:
        notes.append(f'There is no benchmark model "{benchmark}", and so no OWA. {did_you_mean(benchmark, known)}')
    rows = []
    for who, name in (dict(enumerate(contest.names)) | _BASELINES).items():
        if not (own := contest.figures(who))["n"]:
            continue
        difference = differences.get(who)
        del own["matched"]
        rows.append(
            head
            | {"model": name, "is_baseline": who < 0, "window": window, **span.times(grid), **own}
            | {"unshared": None if who < 0 else contest.scored(who) - own["n"], "metric": metric.key}
            | {"against": difference and contest.names[contest.best], "confidence": difference and contest.confidence}
            | dict(zip(("difference", "difference_low", "difference_high"), difference or [None] * 3, strict=True))
            | {"notes": notes}
        )
    return rows


def _deciding_metric(catalog: Catalog, key: str) -> Metric:
    choices = [metric.key for metric in catalog.metrics if metric.key in _DECIDING]
    if key not in choices:
        raise UsageError(f'--metric: "{key}" cannot rank this source\'s models. {did_you_mean(key, choices)}')
    return catalog.named(key)


def _contestants(stored: SourceStore, names: Sequence[str]) -> list[Contestant]:
    if not 2 <= len(names) <= _MOST_CONTESTANTS:
        raise UsageError(f"name from 2 to {_MOST_CONTESTANTS} models, or versions as MODEL@VERSION")
    contestants = [Contestant(name, *(split_version(stored, name) or (name, None))) for name in names]
    versions = [label.value for label in stored.labels.values() if label.breakdown == "version"]
    for name, _, version in contestants:
        if version is not None and not stored.settings.predictions.version:
            raise UsageError(f'"{name}" names a version, but {stored.settings.place}.predictions has no `version`')
        if version is not None and version not in versions:
            raise UsageError(f'there is no version "{version}". {did_you_mean(version, versions)}')
    for first, second in combinations(contestants, 2):
        if first.model == second.model and (first == second or None in (first.version, second.version)):
            raise UsageError(f'"{first.name}" and "{second.name}" hold the same predictions. Name two that differ')
    return contestants


def _series(stored: SourceStore, contestant: Contestant, span: Span) -> Series:
    if contestant.version is None:
        return bucket_sums.series(stored, contestant.model, *span)
    return series_of_value(stored, contestant.model, Label("version", contestant.version), *span)


def _scored_buckets(stored: SourceStore, contestant: Contestant, span: Span) -> Ints:
    series = _series(stored, contestant, span)
    return series.buckets[series["n"] > 0]


def _declined(stored: SourceStore, contestant: Contestant, span: Span) -> float:
    """The share of its pairs that lack a finite number, from its first scored bucket to its last."""
    series = _series(stored, contestant, span)
    if not len(scored := series.buckets[series["n"] > 0]):
        return 0
    sums = stored.settings.catalog.sums(series.between(scored[0], scored[-1] + 1).values)
    return float(stored.settings.catalog.excluded(sums)["not_finite"].sum() / sums["answered"].sum())


def _common_window(stored: SourceStore, contestants: Sequence[Contestant], size: int | None, stop: int) -> Span:
    """It ends with the newest of the contestants' own windows, unless one of them stopped well before that."""
    first, spans = stored.settings.grid.first, []
    for contestant in contestants:
        span = window_of(stored, contestant.model, size, stop)
        if contestant.version is not None and not len(scored := _scored_buckets(stored, contestant, span)):
            scored = _scored_buckets(stored, contestant, Span(first, span.stop))
            if not len(scored):
                raise NoDataError(f'no data: "{contestant.name}" has no prediction with an actual')
        spans.append(span if contestant.version is None else Span(span.start, int(scored[-1]) + 1))
    if size is None:
        return Span(min(span.start for span in spans), max(span.stop for span in spans))
    earliest, latest = min(span.stop for span in spans), max(span.stop for span in spans)
    end = latest if latest - earliest <= size // 4 else earliest
    return Span(max(end - size, first), end)


def _busy(stored: SourceStore, contestants: Sequence[Contestant], span: Span) -> Span:
    """Where all of them have pairs, but for a few strays, which would crowd the rest into one period."""
    starts, stops = [], []
    for contestant in contestants:
        if len(scored := _scored_buckets(stored, contestant, span)):
            strays = len(scored) // 50
            starts.append(int(scored[strays]))
            stops.append(int(scored[-1 - strays]) + 1)
    return Span(max(starts), min(stops)) if starts and max(starts) < min(stops) else span
