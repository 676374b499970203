"""The backtest that replays what was known when, by the source's `arrived` times."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from monitor.alerts.alert import Alert
from monitor.alerts.arrival_check import check_arrivals
from monitor.alerts.drift.cache import DriftCache
from monitor.alerts.evaluate import Present, evaluate_present
from monitor.alerts.evaluation import AlertState, Evaluation
from monitor.analysis.backtest import WholeHistory, fired, replay, whole_history
from monitor.base.errors import MonitorError, NoDataError
from monitor.base.grid import Grid
from monitor.config import SourceSettings
from monitor.history.newest import replay_newest
from monitor.history.sums_cache import timing_of
from monitor.metrics.sums import Series
from monitor.source.queries.arrivals import ArrivedSums, arrival_time, read_by_arrival
from monitor.source.reader import Source
from monitor.store.source_store import SourceStore
from monitor.windows import Timing, Windows, eligible_before, windows
from monitor.windows.arrivals import ActualsSoFar, arrivals_since, bucket_ends
from monitor.windows.learning import day_length
from monitor.windows.memory import ArrivalMemory, timing_in

Part = tuple[str | None, str]  # a breakdown and one of its values, or (None, "") for the whole model
# Buckets times models. Each step costs as much as a cycle, which gains little where actuals come within a bucket.
_MOST_STEPS, _MOST_STEPS_IF_PROMPT = 20_000, 3000


class GrowingSeries:
    """Holds the sums known so far, and those that are still to come. Predictions count as known from their time on."""

    def __init__(self, grid: Grid, final: Series, arrived: ArrivedSums | None, lag: float, loaded_by: float) -> None:
        """Where the source cannot say when a pair came, it comes `lag` after its bucket's end. That goes for purged
        rows, and for the history that was loaded by the time `loaded_by`.
        """
        at, buckets, sums = arrived or (np.empty(0), final.buckets[:0], final.values[:0])
        rows, usually = final.buckets.searchsorted(buckets), bucket_ends(grid, final.buckets) + lag
        is_stored = np.isin(buckets, final.buckets)
        answered = np.bincount(rows[is_stored], sums[is_stored, final.layout.index["answered"]], len(final.buckets))
        is_timed = answered == final["answered"]  # by bucket: the source has a time for each of its pairs
        kept = np.isin(buckets, final.buckets[is_timed])
        at, rows, sums = at[kept], rows[kept], sums[kept]
        at = np.concatenate((np.where(at <= loaded_by, np.minimum(at, usually[rows]), at), usually[~is_timed]))
        rows, sums = np.concatenate((rows, np.flatnonzero(~is_timed))), np.concatenate((sums, final.values[~is_timed]))
        of_predictions = np.array([name.startswith("predict") for name in final.layout.names])
        order = at.argsort(kind="stable")
        self._at, self._rows, self._sums = at[order], rows[order], np.where(of_predictions, 0, sums[order])
        self._known = Series(final.layout, final.buckets, np.where(of_predictions, final.values, 0))
        self._taken = 0

    def advance(self, now: float) -> list[int]:
        """Take in what has come by then. Returns the buckets that changed."""
        known, upto = self._known, int(self._at.searchsorted(now, side="right"))
        for row, sums in zip(self._rows[self._taken : upto].tolist(), self._sums[self._taken : upto], strict=True):
            known.values[row] = known.layout.merge(known.values[row], sums)
        changed, self._taken = self._rows[self._taken : upto], upto
        return list(known.buckets[changed].tolist())

    def before(self, stop: int) -> Series:
        """A view, which the next `advance` changes."""
        return self._known.between(int(self._known.buckets[0]), stop)


def steps(
    settings: SourceSettings,
    model: str,
    history: WholeHistory,
    growing: Mapping[Part, GrowingSeries],
    then: float,
    times: Iterable[float],
    memory: ArrivalMemory,
) -> Iterator[tuple[float, Windows, Evaluation]]:
    """What a daemon finds at these ends of buckets, if it starts at the time `then` with this memory."""
    grid, total = settings.grid, growing[None, ""]
    state, cache = AlertState(detectors={"arrivals": memory}), DriftCache()
    total.advance(then)
    found, before = None, ActualsSoFar.of(total.before(grid.bucket(then)))
    for moment in times:
        stop = grid.bucket(moment)
        for own in growing.values():
            cache.forget(settings, own.advance(moment))
        series = total.before(stop)
        arrivals = arrivals_since(settings, before, series, then, moment)
        arrival_check = check_arrivals(settings, model, state, series, arrivals, moment, found)
        before, then = ActualsSoFar.of(series), moment
        if not (found := windows(settings, series, eligible_before(settings, moment), timing_in(arrival_check.memory))):
            continue
        parts = {by: {v: growing[by, v].before(stop) for v in values} for by, values in history.breakdowns.items()}
        known = replace(history, series=series, breakdowns=parts)
        run = evaluate_present(settings, model, known, Present(moment, found, arrival_check), state, cache)
        state = run.state
        yield moment, found, run


def backtest_models(
    stored: SourceStore, source: Source, models: Sequence[str], now: float, show: Callable[[float], None]
) -> tuple[list[Alert], list[str]]:
    """The alerts, and a sentence for each reason for which some models' may differ from the daemon's."""
    alerts: list[Alert] = []
    inexact: dict[str, list[str]] = defaultdict(list)
    for done, model in enumerate(models, 1):
        history, timing = whole_history(stored, model, now), timing_of(stored, model)
        try:
            growing = _growing(source, model, history, timing, len(models))
        except MonitorError as error:
            inexact[str(error)].append(model)
            alerts += replay(stored.settings, model, history, now, timing)
        else:
            grid, buckets = stored.settings.grid, history.series.buckets
            last = min(grid.bucket(now), buckets[-1] + 2 + grid.covering(2 * timing.lag if timing else 0))
            then, *times = map(grid.start, range(buckets[0], last + 1))
            runs = (run for *_, run in steps(stored.settings, model, history, growing, then, times, {}))
            alerts += fired([alert for run in runs for alert in run.changes if alert.name != "stale"])
        alerts += replay_newest(stored, model, history, now)
        show(done / len(models))
    return alerts, [
        f"{own[0] if len(own) == 1 else f'{len(own)} models'} replayed with the actuals as they are now, not as they "
        f"arrived, so the daemon's alerts may differ, and `overdue` is left out: {reason}"
        for reason, own in inexact.items()
        if stored.settings.actuals.value
    ]


def _growing(
    source: Source, model: str, history: WholeHistory, timing: Timing | None, models: int
) -> dict[Part, GrowingSeries]:
    """Raises the reason why what was known when cannot be told."""
    settings, buckets = source.settings, history.series.buckets
    if not timing or not len(buckets):
        raise NoDataError("how long the actuals usually take is not known yet")
    if timing.grows or settings.actuals_grow:
        raise NoDataError("the source does not keep the earlier values of actuals that grow")
    start, stop, bucket = int(buckets[0]), int(buckets[-1]) + 1, settings.bucket.seconds
    if (stop - start) * models > (_MOST_STEPS if timing.lag > bucket else _MOST_STEPS_IF_PROMPT):
        raise NoDataError("there are too many buckets" + (". Ask for one model, with --model" if models > 1 else ""))
    if not arrival_time(source):
        raise NoDataError("the actuals have no `arrived` time")
    arrived = {by: read_by_arrival(source, model, start, stop, by) for by in (None, *history.breakdowns)}
    if not (total := arrived[None].get("")):
        raise NoDataError("the actuals have no `arrived` time")
    newest = total.buckets > total.buckets.max() - settings.longest
    ages, pairs = total.at - bucket_ends(settings.grid, total.buckets), settings.catalog.sums(total.sums)["answered"]
    typical = np.quantile(ages[newest], 0.5, weights=pairs[newest] + 1e-9, method="inverted_cdf")
    if not (timing.delay - bucket) / 4 - bucket <= typical <= 4 * (timing.delay + bucket):
        raise NoDataError("the `arrived` times do not fit the delay that was watched")
    is_bulk_load = ages[total.at == total.at.min()].max() > 2 * (timing.lag + bucket)  # the first actuals to come
    loaded_by = total.at.min() + day_length(settings) if is_bulk_load else -np.inf
    finals = [(None, {"": history.series}), *history.breakdowns.items()]
    return {
        (by, value): GrowingSeries(settings.grid, final, arrived[by].get(value), timing.lag, loaded_by)
        for by, values in finals
        for value, final in values.items()
    }
