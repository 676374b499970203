"""A model's percentiles, from the store."""

from monitor.histograms.percentiles import with_percentiles
from monitor.metrics.sums import Floats, Ints
from monitor.store import histograms
from monitor.store.source_store import SourceStore


def with_stored_percentiles(stored: SourceStore, model: str, sums: Floats, starts: Ints, stops: Ints) -> Floats:
    """The sums of these ranges of buckets, followed by the percentiles that are configured."""
    if not stored.settings.percentiles:
        return sums
    counts = histograms.counts(stored, model, int(starts.min()), int(stops.max()))
    return with_percentiles(stored.settings, sums, counts, starts, stops)
