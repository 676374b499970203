"""The buckets whose histograms must be counted again. They are saved with the sums that changed, to outlive a kill."""

from collections.abc import Iterable
from typing import Literal

from monitor.config import SourceSettings
from monitor.metrics.sums import ROUNDING
from monitor.source.changes.tracker import BucketRange, ranges_of
from monitor.store.cells import Restatement
from monitor.store.source_store import ReadProgress

Part = Literal["inputs", "errors"]
# The sums that tell whether a part has changed: a count, a size, and a signed sum. Actuals touch none of the first.
TELLING = {"inputs": ("predictions", "prediction_size", "prediction_sum"), "errors": ("n", "absolute", "signed")}
_MOST_RANGES, _MOST_MODELS = 1000, 20


def parts_of(settings: SourceSettings) -> list[Part]:
    """Only histograms know when a forecast was issued, so a forecast has them also without `inputs`."""
    wanted: dict[Part, object] = {
        "inputs": settings.inputs or settings.predictions.issued,
        "errors": settings.percentiles,
    }
    return [part for part, is_wanted in wanted.items() if is_wanted]


def note_changes(progress: ReadProgress, settings: SourceSettings, change: Restatement) -> None:
    for part in parts_of(settings):
        count, size, signed = (settings.catalog.layout.index[name] for name in TELLING[part])
        changed = {*change.drop, *(change.put.keys() - change.before.keys())}
        for key in change.put.keys() - changed:
            old, new = change.before[key].total.tolist(), change.put[key].total.tolist()
            if old[count] != new[count] or any(abs(old[i] - new[i]) > ROUNDING * new[size] for i in (size, signed)):
                changed.add(key)
        note(progress, part, ranges_of((bucket, model) for model, bucket in changed))


def note_written(
    progress: ReadProgress, settings: SourceSettings, ranges: Iterable[BucketRange], predicted: Iterable[BucketRange]
) -> None:
    """Where rows were written, what no sum shows may have changed: features, and the error of a pair of weight 0."""
    if settings.inputs and settings.predictions.features:
        note(progress, "inputs", predicted)
    if settings.percentiles and settings.catalog.weighted:
        note(progress, "errors", ranges)


def note(progress: ReadProgress, part: Part, ranges: Iterable[BucketRange]) -> None:
    if ranges := list(ranges):
        put(progress, part, [*listed(progress, part), *ranges])
        progress.uncounted[f"{part}_changed"] = True


def listed(progress: ReadProgress, part: Part) -> list[BucketRange]:
    return [BucketRange(start, stop, own and frozenset(own)) for start, stop, own in progress.uncounted.get(part, [])]


def put(progress: ReadProgress, part: Part, ranges: Iterable[BucketRange]) -> None:
    """Oldest first, with those that touch merged."""
    merged: list[BucketRange] = []
    for start, stop, models in sorted(ranges, key=lambda wanted: wanted.start):
        if merged and (start <= merged[-1].stop or len(merged) == _MOST_RANGES):
            last = merged.pop()
            start, stop, models = last.start, max(last.stop, stop), models and last.models and models | last.models
        merged.append(BucketRange(start, stop, models if models and len(models) <= _MOST_MODELS else None))
    saved = [[start, stop, models and sorted(models)] for start, stop, models in merged]
    progress.uncounted = progress.uncounted | {part: saved}
