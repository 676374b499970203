"""Each model's recent histograms in memory, in step with the store, and those of its whole past for a backtest."""

from collections.abc import Iterable, Iterator

from monitor.alerts.inputs.calendar import GAP, calendar_of
from monitor.histograms.bins import Bins
from monitor.histograms.counts import Counts, joined, scaled
from monitor.histograms.table import Histograms
from monitor.store import histograms
from monitor.store.histograms import BLOCK
from monitor.store.source_store import SourceStore


class HistogramCache:
    """Holds the source's bins, the histograms that `inputs` can reach, and which models' have changed."""

    def __init__(self, stored: SourceStore) -> None:
        self._stored, self._settings = stored, stored.settings
        self._calendar = calendar_of(stored.settings.bucket.seconds)
        self._bins: Bins | None = None
        self._models: dict[str, tuple[Histograms | None, int]] = {}  # with the step at which they were loaded
        self._changed: dict[str, bool] = {}  # see `take_changed`

    @property
    def bins(self) -> Bins:
        self._bins = self._bins or histograms.load_bins(self._stored)
        return self._bins

    def recent(self, model: str, now: float) -> Histograms | None:
        """Up to the newest step that has begun, with a day's room for more."""
        calendar, grid = self._calendar, self._settings.grid
        present = grid.bucket(now) // calendar.step
        if model not in self._models or not 0 <= present - self._models[model][1] < calendar.day:
            # A forecast is stored under the time that it is for, which may lie far ahead.
            stop = grid.last if self._settings.predictions.issued else grid.bucket(now) + 1
            newest = histograms.edge(self._stored, model, grid.first, stop, newest=True)
            last = None if newest is None else min((newest + BLOCK) // calendar.step, present)
            found = None if last is None else self._load(model, last - calendar.reach, last + calendar.day + 1)
            self._models[model] = found, present
        return self._models[model][0]

    def whole(self, model: str, now: float) -> Iterator[Histograms]:
        """The whole past in stretches that keep memory small, each with what its first verdicts rest on."""
        step, reach, grid = self._calendar.step, self._calendar.reach, self._settings.grid
        present, start = grid.bucket(now) // step, grid.first
        while (oldest := histograms.edge(self._stored, model, start, grid.last, newest=False)) is not None:
            first = max(oldest, start) // step
            if found := self._load(model, first - reach, min(first + 4 * reach, present + 1)):
                yield found
            if first + 4 * reach > present:
                return
            start = (first + 4 * reach) * step

    def follow(self, model: str, before: Counts, after: Counts, now: float) -> None:
        """The store has replaced the counts `before` with `after`."""
        held, present = self._models.get(model, (None, 0))[0], self._settings.grid.bucket(now) // self._calendar.step
        change = joined([scaled(before, -1), after])
        change = change.compress(~change["is_spare"])
        unlearnt = (present - (GAP - 1) * self._calendar.day) * self._calendar.step
        is_old = bool(len(change)) and change["issued"].min() < unlearnt
        self._changed[model] = self._changed.get(model, False) or is_old
        if len(change) and not (held and held.add(change)):
            self._models.pop(model, None)

    def forget(self, models: Iterable[str]) -> None:
        for model in models:
            self._models.pop(model, None)
            self._changed[model] = True
            self._bins = None

    def take_changed(self) -> dict[str, bool]:
        """By model, whether the change reached the days that `inputs` may have learnt from."""
        changed, self._changed = self._changed, {}
        return changed

    def _load(self, model: str, start: int, stop: int) -> Histograms | None:
        """The steps [start, stop), less the empty weeks at both ends."""
        step, day, settings = self._calendar.step, self._calendar.day, self._settings
        last = settings.grid.last if settings.predictions.issued else stop * step
        counts = histograms.counts(self._stored, model, start * step, last)
        issued = counts["issued"] // step
        issued = issued[(issued >= start) & (issued < stop)]
        if not len(issued):
            return None
        first = int(issued.min()) // (7 * day) * 7 * day  # so that days and weeks are the same in every load
        return Histograms.of(settings, model, self.bins, counts, step, range(first, int(issued.max()) + day + 2))
