"""Taking the source's word for all of its history, or for a span of it."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from monitor.base.errors import NoDataError, SourceError, UsageError, did_you_mean
from monitor.base.grid import Grid
from monitor.base.times import iso
from monitor.config import SourceSettings
from monitor.config.alerts import matches
from monitor.history.histograms import HistogramCache
from monitor.history.sums_cache import SumsCache
from monitor.source.changes.tracker import BucketRange
from monitor.source.reader import Source
from monitor.store import bucket_sums
from monitor.store.database import Store
from monitor.store.replace import STAGING, discard, replace
from monitor.store.source_store import SourceStore
from monitor.sync.copier import Copier
from monitor.sync.histograms import HistogramUpdater
from monitor.sync.sweep import sweep
from monitor.sync.updater import ShowProgress, Updater


def rebuild(settings: SourceSettings, store: Store, now: float, progress: ShowProgress, *, force: bool) -> str | None:
    """The old sums stay until the new ones are whole. Returns what history was lost, which takes `force`."""
    staging = settings.name + STAGING
    discard(SourceStore(store, settings, name=staging, any_grid=True))  # left by a rebuild that was killed
    old, new = SourceStore(store, settings, any_grid=True), SourceStore(store, settings, name=staging)
    try:
        with closing(Source(settings)) as source:
            updater = Updater(source, new, SumsCache(new), progress)
            updater.catch_up(now, list)
            HistogramUpdater(source, new, HistogramCache(new)).catch_up(updater.progress, now, once=False)
        if old.model_ids and not new.model_ids:
            raise SourceError(f"source {settings.name} is empty, so its history stays as it is")
        lost = _lost_history(old, new)
        if lost and not force:
            raise UsageError(f"{lost} Nothing was changed. To rebuild all the same, add --force")
    except Exception:
        discard(new)
        raise
    replace(old, new)
    return lost


def rebuild_span(
    stored: SourceStore, start: float, stop: float, patterns: Sequence[str], progress: ShowProgress
) -> str:
    """Replace the buckets that lie wholly in [start, stop), of the models that match. Returns what that did."""
    settings, grid = stored.settings, stored.settings.grid
    if not stored.is_read:
        raise NoDataError(
            f"source {settings.name} is yet to be read with these settings. Use `model-monitor run --once`"
        )
    for pattern in patterns:
        if not any(matches(model, [pattern]) for model in stored.model_ids):
            raise UsageError(f'--model: "{pattern}" matches no model. {did_you_mean(pattern, stored.model_ids)}')
    first, last = grid.bucket(start) + (grid.start(grid.bucket(start)) < start), grid.bucket(stop)
    if first >= last:
        raise UsageError(f"no whole bucket of {settings.bucket} lies from {iso(start)} to {iso(stop)}")
    before = after = 0.0
    with closing(Source(settings)) as source:
        source.open()
        copier, pairs = Copier(source, stored, SumsCache(stored), progress), stored.layout.index["n"]
        span = BucketRange(max(first, copier.oldest), last)
        for chunk in sweep(source, span, copier.cost, copier.reporter("rebuilding")):
            change = copier.overwrite(chunk, lambda model: not patterns or matches(model, patterns))
            before += sum(cell.total[pairs] for cell in change.before.values())
            after += sum(cell.total[pairs] for cell in change.put.values())
    return (
        f"from {iso(grid.start(first))} to {iso(grid.start(last))} there were {before:,.0f} pairs, and are {after:,.0f}"
    )


def _lost_history(old: SourceStore, new: SourceStore) -> str | None:
    """Up to each old bucket's end, the new buckets should hold at least as many pairs."""
    losses = []
    for model in old.model_ids:
        old_grid, new_grid = Grid.from_signature(old.progress.grid), new.settings.grid
        before = bucket_sums.series(old, model, old_grid.first, old_grid.last)
        ends = [old_grid.start(bucket + 1) for bucket in before.buckets.tolist()]
        missing = before["joined"].cumsum()
        if model in new.model_ids:
            after = bucket_sums.series(new, model, new_grid.first, new_grid.last)
            starts = [new_grid.start(bucket) for bucket in after.buckets.tolist()]
            missing -= np.concatenate(([0], after["joined"].cumsum()))[np.searchsorted(starts, ends)]
        if missing.max(initial=0) > 0:
            losses.append((missing.max(), old_grid.start(before.buckets[0]), ends[missing.argmax()]))
    if not losses:
        return None
    pairs, starts_at, ends_at = zip(*losses, strict=True)
    return (
        f"Rebuilding loses history that the source no longer holds: {sum(pairs):,.0f} pairs of {len(losses)} "
        f"model(s), from {iso(min(starts_at))} to {iso(max(ends_at))}."
    )
