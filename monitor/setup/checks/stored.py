"""What the store knows of a source, that its rows do not show."""

from collections.abc import Iterator

from monitor.base.times import iso, roughly
from monitor.history.sums_cache import timing_of
from monitor.setup.checks.result import CheckResult
from monitor.store.losses import departed_spans
from monitor.store.source_store import SourceStore

_SHOWN, _SPANS = 8, 50


def departed_rows(stored: SourceStore) -> Iterator[CheckResult]:
    if not (spans := departed_spans(stored)):
        return
    rows = [
        {"from": iso(span.start), "to": iso(span.stop), "pairs": span.pairs}
        | {"taken_for": "retention: they count" if span.counts else "a correction: they do not count"}
        for span in spans[-_SPANS:]
    ]
    kept = sum(span.pairs for span in spans if span.counts)
    summary = (
        f"{kept:,} pair(s) count although the source no longer has their rows. "
        f"`rebuild {stored.name} --from TIME --to TIME` takes the source's word for a span"
    )
    yield CheckResult("departed rows", "ok", summary, kept, rows)


def usual_delay(stored: SourceStore) -> Iterator[CheckResult]:
    timings = [(model, timing) for model in stored.model_ids if (timing := timing_of(stored, model))]
    if not timings:
        return
    timings.sort(key=lambda item: -item[1].delay)
    rows = [
        {"model": model, "usual_delay": roughly(timing.delay), "windows_wait": roughly(max(timing.lag, 0))}
        for model, timing in timings[:_SHOWN]
    ]
    summary = f"known for {len(timings):,} of {len(stored.model_ids):,} model(s). The slowest:"
    yield CheckResult("usual delay", "ok", summary, timings[0][1].delay, rows)
