"""Reading a source again from nothing. The old sums stay until the new ones are whole."""

from contextlib import closing

import numpy as np

from monitor.config import SourceSettings
from monitor.errors import SourceError, UsageError
from monitor.grid import Grid
from monitor.intake import Intake, Progress
from monitor.ledger import Ledger
from monitor.source.reader import Source
from monitor.store.buckets import Buckets
from monitor.store.database import Store
from monitor.store.replace import discard, replace
from monitor.store.shelf import Shelf
from monitor.times import iso


def rebuild(settings: SourceSettings, store: Store, now: float, progress: Progress, *, force: bool) -> str | None:
    """Returns what history was lost, if any. Without `force`, such a loss is refused."""
    staging = f"{settings.name}\N{UNIT SEPARATOR}rebuilding"
    discard(Shelf(store, settings, name=staging, any_grid=True))  # left by a rebuild that was killed
    old, new = Shelf(store, settings, any_grid=True), Shelf(store, settings, name=staging)
    try:
        with closing(Source(settings)) as source:
            Intake(source, Ledger(Buckets(new)), progress).catch_up(now, list)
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


def _lost_history(old: Shelf, new: Shelf) -> str | None:
    """Up to each old bucket's end, the new buckets should hold at least as many pairs."""
    losses = []
    for model in old.model_ids:
        old_grid, new_grid = Grid.from_signature(old.state.grid), new.settings.grid
        before = Buckets(old).series(model, old_grid.first, old_grid.last)
        ends = [old_grid.start(bucket + 1) for bucket in before.buckets.tolist()]
        missing = before["joined"].cumsum()
        if model in new.model_ids:
            after = Buckets(new).series(model, new_grid.first, new_grid.last)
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
