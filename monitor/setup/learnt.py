"""What the store knows of a source, that its rows do not show."""

from collections.abc import Iterator

from monitor.base.times import roughly
from monitor.history.sums_cache import timing_of
from monitor.setup.finding import Finding
from monitor.store.source_store import SourceStore

_SHOWN = 8


def learnt(stored: SourceStore) -> Iterator[Finding]:
    yield from _usual_delay(stored)


def _usual_delay(stored: SourceStore) -> Iterator[Finding]:
    timings = [(model, timing) for model in stored.model_ids if (timing := timing_of(stored, model))]
    if not timings:
        return
    timings.sort(key=lambda item: -item[1].delay)
    rows = [
        {"model": model, "usual_delay": roughly(timing.delay), "windows_wait": roughly(max(timing.lag, 0))}
        for model, timing in timings[:_SHOWN]
    ]
    summary = f"known for {len(timings):,} of {len(stored.model_ids):,} model(s). The slowest:"
    yield Finding("usual delay", "ok", summary, timings[0][1].delay, rows)
