"""The two tests of a whole model: on its error, and on the fresh part of its error."""

import numpy as np

from monitor.alerts.drift.evidence import TOLERANCE, Evidence, Figures, Strictness
from monitor.alerts.drift.reference import LARGEST_RATIO, Reference, excuses
from monitor.alerts.drift.signals import ERROR, FRESH, PREDICTED, ROWS, Buckets, cap_by_bucket, signals
from monitor.alerts.drift.timescales import Timescales
from monitor.metrics.sums import Ints, Series

STRICTNESS = Strictness(3.3, 0.2, 3, 6.1, 0.2), Strictness(4.8, 0.5, 3, 5.6, 0.6)  # by test
CLEARLY = 1.15  # times its expected level that the error must be for the fresh error to count
MATURE = 39  # days of reference: with fewer, the fresh error's slow swings have not been seen


def model_evidence(series: Series, scales: Timescales, ends: Ints, reference: Reference) -> Evidence:
    """Compare every window at each of the ascending, exclusive `ends` with the reference."""
    windows, start, stop = np.array(scales.windows), int(ends[0]) - scales.windows[-1], int(ends[-1])
    memory = max(2 * scales.day, 6)
    lead = max(scales.week, memory) + 2  # as far as a signal looks back
    buckets = Buckets.of(series, start - lead, stop)
    values = signals(buckets, scales, cap_by_bucket(reference.cap, buckets, memory), reference.carry)[0][:, lead:]
    usual, level = reference.usual(np.arange(start, stop), scales), reference.hourly.mean(axis=1, keepdims=True)
    values = np.where(np.isnan(values), usual, np.minimum(values, LARGEST_RATIO * level)) / level
    usual /= level

    running = np.zeros((2 * ROWS + 2, stop - start + 1))
    terms = np.vstack((values, usual, usual[ERROR] ** 2, np.ones(stop - start)))
    np.cumsum(terms * buckets.pairs[lead:], axis=1, out=running[:, 1:])
    sums = running.take(ends - start, axis=1)[:, :, None] - running.take(ends[:, None] - windows - start, axis=1)
    seen, expected, expected_squared, pairs = sums[:ROWS], sums[ROWS:-2], sums[-2], sums[-1]
    ratios = seen / expected
    excuse = excuses(ratios, reference.slopes)
    ratio = ratios[:PREDICTED] / excuse
    # The fresh error counts over whole days, and only where the error itself is clearly above what is expected.
    ratio[FRESH, (windows < scales.day) | (ratios[ERROR] < np.maximum(CLEARLY * excuse[FRESH], TOLERANCE))] = np.nan

    # The reference is itself a sample, so its own noise adds to the window's.
    sampling = reference.sampling * (expected_squared / expected[ERROR] ** 2 + 1 / reference.pairs)
    # Growth may sit in a few of the pairs, which then decide the mean.
    by_test = zip(STRICTNESS, (sampling * excuse[ERROR] ** 2, sampling), reference.wander, strict=True)
    margin = np.array([test.margin(windows / scales.day, pairs, s, w, reference.days) for test, s, w in by_test])
    margin[FRESH] *= (1 + (MATURE / reference.days) ** 4) ** 0.5

    def figures(end: int, _: int, window: int) -> Figures:
        # Summed afresh: in a running sum, an uncapped outlier would swallow all that follows it.
        own = series.between(ends[end] - windows[window], ends[end])
        usual_mae = level.item(ERROR) * expected[ERROR, end, window] / pairs[end, window]
        return own["n"].sum(), own["absolute"].sum() / own["weight"].sum(), usual_mae

    lengths, calm = np.broadcast_to(windows, pairs.shape), scales.windows.index(scales.calm)
    counted, ratio, excuse, margin = (array[..., None, :] for array in (pairs, ratio, excuse, margin))
    return Evidence("", [""], lengths, calm, counted, ratio, excuse, margin, figures, lambda _: reference.to_json())
