"""Deciding what becomes of the sums of rows that have vanished from the source."""

from collections.abc import Sequence

from monitor.source.changes.tracker import ranges_of
from monitor.source.pairing.actuals import season_reach
from monitor.store import bucket_sums
from monitor.store.bucket_sums import Profile
from monitor.sync.copier import Copier
from monitor.sync.restate import purge_reach, purge_reach_after_remapping
from monitor.sync.sweep import gather

LOSS_SECONDS = 15 * 60


class Losses:
    """Holds the count of the buckets that it has repaired."""

    def __init__(self, copier: Copier) -> None:
        self._copier, self._source, self._stored = copier, copier.source, copier.stored
        self._settings, self._grid, self._progress = copier.settings, copier.grid, copier.progress
        self.repairs = 0

    def settle(self, now: float, *, at_once: bool, has_read_all: bool) -> None:
        """Keep what the source has purged, and apply any other loss once it has lasted."""
        due = bucket_sums.losses(self._stored, now if at_once or self._progress.remapped else now - LOSS_SECONDS)
        look_back = 48
        while due and (real := self._keep_purged(due, now)):
            if has_read_all or self._progress.remapped or not self._finds_more_losses(real, look_back, now):
                cells = {(model, bucket) for model, buckets in real.items() for bucket in buckets}
                for chunk in gather(
                    self._source, ranges_of((bucket, model) for model, bucket in cells), self._copier.cost
                ):
                    change = self._copier.absorb([chunk], now, cells)
                    self.repairs += 0 if self._progress.remapped else len({*change.put, *change.drop} & cells)
                break
            due, look_back = real, look_back * 8
        self._progress.remapped = False
        self._progress.seconds_per_bucket, self._progress.overhead = (
            self._copier.cost.seconds_per_bucket,
            self._copier.cost.overhead,
        )

    def _keep_purged(self, due: dict[str, list[int]], now: float) -> dict[str, list[int]]:
        """Settle the losses that are purges, and return the rest."""
        settings, purged, real = self._settings, [], {}
        final = self._grid.bucket(now - settings.final_after.seconds) if settings.final_after else self._grid.first
        oldest = self._source.edge(self._grid.first, self._grid.last, newest=False) if self._progress.remapped else None
        for model, buckets in due.items():
            profile = bucket_sums.profile(self._stored, model)
            if oldest is None:
                reach = max(purge_reach(profile), final - 1)
            else:
                reach = purge_reach_after_remapping(profile, oldest)
            kept = {bucket for bucket in buckets if bucket <= reach} | self._lost_only_look_back(
                reach, profile, buckets
            )
            purged += [(model, bucket) for bucket in kept]
            if rest := sorted(set(buckets) - kept):
                real[model] = rest
        if purged:
            bucket_sums.keep_despite_loss(self._stored, purged)
        return real

    def _lost_only_look_back(self, reach: int, profile: Profile, buckets: Sequence[int]) -> set[int]:
        """The buckets that have lost none of their own rows, only earlier actuals that the purge took."""
        if not self._settings.forecast or self._progress.remapped:
            return set()
        whole = set(profile.buckets[profile.remaining == profile.stored].tolist()) & set(buckets)
        if self._settings.scale_until is not None:
            return whole
        season = season_reach(self._settings)[1]
        return {bucket for bucket in whole if self._grid.bucket(self._grid.start(bucket) - season) <= reach}

    def _finds_more_losses(self, real: dict[str, list[int]], look_back: int, now: float) -> bool:
        """Re-read what lies before these losses, lest they be the front of a purge that the audit has yet to see."""
        before, touched = bucket_sums.losses(self._stored, now), set()
        for model, lost in real.items():
            buckets = bucket_sums.profile(self._stored, model).buckets
            for row in buckets.searchsorted(lost).tolist():
                touched |= {(bucket, model) for bucket in buckets[max(0, row - look_back) : row].tolist()}
        self._copier.reread(ranges_of(touched), now)
        after = bucket_sums.losses(self._stored, now)
        return any(set(after.get(model, ())) - set(before.get(model, ())) for model in real)
