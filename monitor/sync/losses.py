"""Deciding whether the sums of rows that have vanished from the source still count."""

import logging
import math
from collections.abc import Mapping

import numpy as np

from monitor.metrics.scaled import SUMS_OF_SCALES
from monitor.metrics.sums import CellKey
from monitor.source.changes.tracker import ranges_of
from monitor.source.pairing.seasons import season_reach
from monitor.source.queries.training import oldest_training_bucket
from monitor.store import bucket_sums, losses
from monitor.store.cells import Loss, Restatement
from monitor.store.losses import CellRun
from monitor.sync import departures, verdicts
from monitor.sync.copier import Copier
from monitor.sync.restate import enter

log = logging.getLogger(__name__)
LOSS_SECONDS = 15 * 60
_MARGIN, _NEAR = 200, 24  # in cells, each way from a loss: what is judged with it, and what is first read again
_BATCH = 5000
Unsettled = dict[str, dict[int, float]]  # by model and bucket, when the loss was seen


class Losses:
    """Judges a source's losses. It holds no state: losses and verdicts are stored with their cells."""

    def __init__(self, copier: Copier) -> None:
        self._copier, self._stored, self._cell_math = copier, copier.stored, copier.cell_math
        self._settings, self._grid, self._progress = copier.settings, copier.grid, copier.progress

    def check_training(self, *, is_remapped: bool) -> None:
        """Once the oldest actuals before `scale_until` are gone, the rest would give other scales, so read none."""
        source, progress, until = self._copier.source, self._progress, self._settings.scale_until
        if until is None:
            return
        oldest, first = oldest_training_bucket(source, until), progress.training_from
        if is_remapped or first is None or (oldest is not None and oldest <= first):
            source.unknown_sums, progress.training_from = frozenset(), oldest
        elif not source.unknown_sums:
            source.unknown_sums = SUMS_OF_SCALES
            log.warning(
                "source %s: the oldest actuals before `scale_until` are gone, so new pairs get no `mase` or `owa`. "
                "Restore those actuals, or change `scale_until` to scale all pairs anew",
                self._settings.name,
            )

    def settle(self, now: float, *, at_once: bool, has_read_all: bool) -> int:
        """Judge the models that have a loss which has lasted. Returns the number of buckets that this corrects."""
        self._follow_final_after()
        progress = self._progress
        due = math.inf if at_once else now if progress.remapped else now - LOSS_SECONDS
        found = {model: own for model, own in losses.unsettled(self._stored).items() if min(own.values()) <= due}
        repairs = self._judge(found if has_read_all else self._read_around(found, now), now, due) if found else 0
        repairs, progress.remapped = 0 if progress.remapped else repairs, False
        return repairs

    def _read_around(self, found: Unsettled, now: float) -> Unsettled:
        """Rows may be back, and the audit may have seen only a part of the loss. Read on until no more is found."""
        done, near, growing = set[CellKey](), _NEAR, found
        while growing:
            wanted = set[CellKey]()
            for model, own in growing.items():
                buckets = self._cells_around(model, own).buckets
                is_near = np.zeros(len(buckets), dtype=bool)
                for row in buckets.searchsorted(list(own)).tolist():
                    is_near[max(0, row - near) : row + near + 1] = True
                wanted.update((model, bucket) for bucket in buckets[is_near].tolist())
            self._copier.reread(ranges_of((bucket, model) for model, bucket in wanted - done), now)
            latest = {model: own for model, own in losses.unsettled(self._stored).items() if model in found}
            growing = {model: own for model, own in latest.items() if own.keys() - found[model].keys()}
            done, near, found = done | wanted, _MARGIN, latest
        return found

    def _judge(self, found: Unsettled, now: float, due: float) -> int:
        """The model with the newest loss comes first: how far retention has got in it helps to judge the others."""
        progress, grid, repairs = self._progress, self._grid, 0
        if progress.remapped:  # a model that the new mapping has renamed is gone as far back as the source goes
            present = self._copier.source.edge(grid.first, grid.last, newest=False) or grid.first
        else:
            present = min(bucket_sums.edge(self._stored, grid.first, newest=True) or 0, grid.bucket(now)) - 1
        looking_back = []
        for model in sorted(found, key=lambda model: -max(found[model])):
            cells = self._cells_around(model, found[model])
            known = verdicts.SourceFacts(now, grid.covering(4 * 3600), present, progress.purged_to, progress.remapped)
            decided, purged_to = verdicts.decide(self._cell_math, cells, known)
            progress.purged_to = max((b for b in (purged_to, progress.purged_to) if b is not None), default=None)
            if any(loss.verdict is None for own in decided.values() for loss in own):
                looking_back.append((model, int(cells.buckets[0]), decided))
            else:
                repairs += self._store(model, decided, due)
        for model, oldest, decided in looking_back:
            decided = {b: [self._judge_look_back(loss, b, oldest) for loss in own] for b, own in decided.items()}
            repairs += self._store(model, decided, due)
        return repairs

    def _judge_look_back(self, loss: Loss, bucket: int, oldest: int) -> Loss:
        """For a cell that has all its own rows, and has lost those of another bucket or model that it rests on."""
        settings, grid, purged_to = self._settings, self._grid, self._progress.purged_to
        if loss.verdict:
            return loss
        if self._progress.remapped:
            return loss._replace(verdict="remapping")
        season = season_reach(settings)[1] if settings.forecast and settings.forecast.season else 0
        reach = max(oldest, oldest if purged_to is None else purged_to)
        is_purged = settings.scale_until is not None or grid.bucket(grid.start(bucket) - season) <= reach
        return loss._replace(verdict="retention" if is_purged else "correction")

    def _store(self, model: str, decided: Mapping[int, list[Loss]], due: float) -> int:
        """Retention is settled at once, and any other loss once it has lasted."""
        buckets, repairs = list(decided), 0
        for at in range(0, len(buckets), _BATCH):
            keys = [(model, bucket) for bucket in buckets[at : at + _BATCH]]
            change = Restatement(before=bucket_sums.cells_at(self._stored, keys))
            for key, old in change.before.items():
                settled = [
                    loss._replace(is_settled=loss.is_settled or loss.verdict == "retention" or loss.at <= due)
                    for loss in decided[key[1]]
                ]
                found = departures.after_verdicts(self._cell_math, old.departures, settled)
                new = departures.counted(self._cell_math, old.live, found, old.filled_at, self._copier.final_at(key[1]))
                enter(self._cell_math.layout, change, key, old, new)
            self._copier.write(change, {})
            repairs += len(change.put) + len(change.drop)
        return repairs

    def _follow_final_after(self) -> None:
        """Count the departed sums again if the setting has changed."""
        final_after = self._settings.final_after
        if (seconds := final_after.seconds if final_after else None) != self._progress.final_after:
            for model in self._stored.model_ids:
                self._store(model, losses.of_model(self._stored, model), -math.inf)
            self._progress.final_after = seconds

    def _cells_around(self, model: str, buckets: Mapping[int, float]) -> CellRun:
        return losses.cell_run(self._stored, model, min(buckets), max(buckets), _MARGIN)
