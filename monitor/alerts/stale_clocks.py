"""When a model's predictions and actuals last came, by our own clock."""

from typing import TypedDict, cast

from monitor.base.times import DAY
from monitor.metrics.sums import Ints, Series

# Stored as JSON. A class could not have the key `from`.
StaleClocks = TypedDict(
    "StaleClocks",
    {
        "checked_at": float,
        "predicted_at": float,  # when new predictions were last seen
        "predictions_wait": float,  # the longest wait for them so far
        "newest": int,  # the newest bucket with a prediction
        "count": float,  # the predictions from the bucket `from` on
        "from": int,
        "moved_at": float,  # when `end` last moved
        "end_wait": float,  # the longest wait for that so far
        "end": int | None,  # of the newest bucket with an actual
    },
    total=False,
)


def advanced(clocks: StaleClocks, series: Series, start: int, answered: Ints, bucket: float, now: float) -> StaleClocks:
    """After a check at `now`. Predictions are counted from `start` on, and `answered` are the buckets with actuals."""

    def predictions_from(first: int) -> float:
        return float(series["predictions"][series.buckets.searchsorted(first) :].sum())

    end, newest = int(answered[-1]) + 1 if len(answered) else None, int(series.buckets[-1])
    new = clocks | {"checked_at": now, "end": end, "newest": newest, "from": start, "count": predictions_from(start)}
    if "checked_at" not in clocks:
        return new
    # A wait counts only up to our last check, so that our own downtime is not learnt as the model's habit.
    if predictions_from(clocks["from"]) > clocks["count"] or newest > clocks["newest"]:
        wait = clocks["checked_at"] - clocks["predicted_at"]
        new |= {"predicted_at": now, "predictions_wait": max(clocks.get("predictions_wait", 0), wait)}
    if end is None:
        new["moved_at"] = now
    elif end != clocks["end"]:
        wait = clocks["checked_at"] - clocks["moved_at"]
        if "end_wait" not in clocks:  # the first wait was watched only in part, but a batch spans all of it
            spanned = (end - (clocks["end"] or int(answered[0]))) * bucket
            wait = max(wait, min(spanned - (now - clocks["checked_at"]), 7 * DAY))
        new |= {"moved_at": now, "end_wait": max(clocks.get("end_wait", 0), wait)}
    return new


def only_waits(clocks: StaleClocks) -> StaleClocks:
    """The clocks start again, and keep what they have learnt."""
    return cast("StaleClocks", {key: value for key, value in clocks.items() if key.endswith("_wait")})
