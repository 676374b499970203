"""What the sums alone tell of a delay: young buckets have fewer of their actuals than old ones."""

import numpy as np

from monitor.config import SourceSettings
from monitor.metrics.sums import Series
from monitor.windows import Timing, actuals_in, habit_buckets, is_prompt
from monitor.windows.arrivals import bucket_ends
from monitor.windows.delay import FEWEST_TO_COMPARE, error_tolerance, usual_share

FULL = 0.997  # of a bucket's actuals. A smaller lack does not show


def filling_age(settings: SourceSettings, series: Series, share: float, level: float, now: float) -> float:
    """The age of the oldest bucket that has under `level` of the usual `share` of actuals, beyond chance."""
    final = share * series["predictions"][::-1]
    lacking = (level * final - actuals_in(series)[::-1]).cumsum() - 2 * np.sqrt(final.cumsum() * abs(1 - share))
    return now - float(bucket_ends(settings.grid, series.buckets)[::-1][lacking.argmax()])


def provisional_timing(settings: SourceSettings, series: Series, before: Timing | None, now: float) -> Timing | None:
    """Until a delay has been watched: wait for the young buckets if the pairs that they have are not typical."""
    held, grid = series.buckets[actuals_in(series) > 0], settings.grid
    # Where actuals grow, a bucket with fewer of them may just have sold less.
    if settings.settle is not None or settings.actuals_grow or not len(held):
        return None
    start = max(int(held[0]), int(held[-1]) - habit_buckets(settings))
    series, old = series.between(start, grid.last), series.between(start, (start + int(held[-1])) // 2)
    if old["n"].sum() < FEWEST_TO_COMPARE:
        return None
    share, bucket = usual_share(old)[0], settings.bucket.seconds
    slow, slowest = (filling_age(settings, series, share, level, now) for level in (0.95, FULL))
    lag = min(slowest, slow + settings.shortest * bucket) + bucket
    young = series.between(grid.bucket(now - lag), grid.last)
    has_stopped = now - grid.start(int(series.buckets[-1]) + 1) > 0.75 * lag
    if is_prompt(settings, slow) or has_stopped or not (before or _looks_better(young, old)):
        return None
    lacking = max(1 - actuals_in(young).sum() / (share * young["predictions"].sum()), 0)
    mean_delay = round(float(lacking * (now - grid.start(int(young.buckets[0])))), 1)
    return Timing(
        max(grid.bucket(now - lag), before.settled if before else grid.first), True, mean_delay, lag, share, False
    )


def _looks_better(young: Series, old: Series) -> bool:
    """Whether the newest pairs have a lower MAE or another bias. A higher MAE may be real, and must show at once."""
    mae, bias = (old[name].sum() / old["weight"].sum() for name in ("absolute", "signed"))
    pairs, weight, absolute, signed = (young[name][::-1].cumsum() for name in ("n", "weight", "absolute", "signed"))
    allowed = mae * weight * error_tolerance(np.fmax(pairs, 1))
    is_unlike = (mae * weight - absolute > allowed) | (np.abs(signed - bias * weight) > allowed)
    return bool(is_unlike.any() and absolute[-1] <= mae * weight[-1] + allowed[-1])
