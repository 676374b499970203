"""From counts of errors to their percentiles."""

import numpy as np

from monitor.config import SourceSettings
from monitor.histograms.bins import ERROR, ERROR_DETAIL, NULL
from monitor.histograms.counts import Counts
from monitor.metrics.sums import Floats, Ints

_WINDOWS_AT_ONCE = 5000


def with_percentiles(settings: SourceSettings, sums: Floats, counts: Counts, starts: Ints, stops: Ints) -> Floats:
    """The sums of these ranges of buckets, followed by their percentiles.

    A range has none if some of its pairs were purged before they could be counted.
    """
    counts = counts[counts["column"] == ERROR]
    buckets, row = np.unique(counts["bucket"], return_inverse=True)
    bins, place = np.unique(np.r_[NULL, counts["bin"]], return_inverse=True)
    running = np.bincount((row + 1) * len(bins) + place[1:], counts["amount"], (len(buckets) + 1) * len(bins))
    running = running.reshape(-1, len(bins)).cumsum(axis=0)
    middles = np.where(bins == NULL, 0, np.exp((bins + 0.5) / ERROR_DETAIL))
    found = np.empty((len(starts), len(settings.percentiles)))
    for at in (slice(first, first + _WINDOWS_AT_ONCE) for first in range(0, len(starts), _WINDOWS_AT_ONCE)):
        below = (running[buckets.searchsorted(stops[at])] - running[buckets.searchsorted(starts[at])]).cumsum(axis=1)
        pairs, ranks = below[:, -1:], below[:, -1:] * np.array(settings.percentiles) / 100 - 1e-6
        is_whole = (pairs > 0) & (pairs >= 0.99 * sums[at, [settings.catalog.layout.index["n"]]])
        found[at] = np.where(is_whole, middles[(below[:, None] >= ranks[..., None]).argmax(axis=2)], np.nan)
    return np.hstack((sums, found))
