"""Reading a source again from nothing. The old sums stay until the new ones are whole."""

from contextlib import closing

import numpy as np

from monitor.base.errors import SourceError, UsageError
from monitor.base.grid import Grid
from monitor.base.times import iso
from monitor.config import SourceSettings
from monitor.history.histograms import HistogramCache
from monitor.history.sums_cache import SumsCache
from monitor.source.reader import Source
from monitor.store import bucket_sums
from monitor.store.database import Store
from monitor.store.replace import discard, replace
from monitor.store.source_store import SourceStore
from monitor.sync.histograms import HistogramUpdater
from monitor.sync.updater import ShowProgress, Updater


def rebuild(settings: SourceSettings, store: Store, now: float, progress: ShowProgress, *, force: bool) -> str | None:
    """Returns what history was lost, if any. Without `force`, such a loss is refused."""
    staging = f"{settings.name}\N{UNIT SEPARATOR}rebuilding"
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
