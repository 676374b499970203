"""Naming the cause of a change: the most specific one that accounts for most of it. Pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from monitor.analysis.explain.change import CLEAR, Change, effective_pairs, sampling_variance, stretches
from monitor.analysis.explain.suspects import standing_out
from monitor.metrics.shares import Shares, mae
from monitor.metrics.sums import Series, Sums
from monitor.source.queries.error_rows import ErrorRow

MOST_OUTLIERS = 100


@dataclass(frozen=True)
class Cause:
    kind: str  # outliers, mix, segment, version, broad or input
    words: str
    share: float | None = None  # of the change in MAE
    segment: str | None = None
    value: str | None = None


def find_outliers(series: Series, change: Change, worst: Sequence[ErrorRow]) -> list[ErrorRow]:
    """The few rows that are far worse than the worst of a usual window of this length."""
    usual = float(np.median(stretches(series, change.baseline, change.recent.length)["worst"]))
    pairs = int(change.after["n"])
    few = min(max(10, pairs // 50), max(pairs // 5, 1), MOST_OUTLIERS)
    return [row for row in worst if row.bucket >= change.recent.start and abs(row.error) > 1.5 * usual][:few]


def causes(change: Change, breakdowns: Sequence[Shares], outliers: Sequence[ErrorRow]) -> list[Cause]:
    """The likeliest first. Every breakdown splits the same change, so their shares need not add up."""
    found = [_mix(change, shares) for shares in breakdowns]
    mixes = sorted(filter(None, found), key=lambda cause: abs(1 - _share(cause)))[:1]
    # Only the clearest breakdown is named, as the others mostly repeat it.
    scored = sorted(filter(None, (_values(change, shares) for shares in breakdowns)), key=lambda item: -item[0])
    values = [cause for _, cause in scored if _share(cause) >= 0.2][:1]
    versions = [cause for shares in breakdowns if (cause := _new_version(change, shares))]
    tail, is_decisive = _outlier_cause(change, breakdowns, outliers)
    # A new version that serves everything accounts for any change, so it comes after all that is narrower.
    leading = [cause for cause in tail if is_decisive]
    leading += [cause for cause in mixes if _share(cause) >= 0.6 and not any(_share(v) > 0.8 for v in values)]
    leading += [cause for cause in values if _share(cause) >= 0.5] + versions
    lesser = sorted((cause for cause in (*tail, *mixes, *values) if cause not in leading), key=_share, reverse=True)
    if not leading and sum(map(_share, lesser)) < 0.6:
        leading = [_broad(change, breakdowns, has_lesser=bool(lesser))]
    distinct: dict[tuple[str | None, ...], Cause] = {}
    for cause in (*leading, *lesser):
        distinct.setdefault((cause.kind, cause.segment, cause.value), cause)
    return list(distinct.values())


def traffic_clearly_moved(change: Change, shares: Shares) -> bool:
    """Counting pairs shows a change of mix long before their noisy errors do."""
    spread = float(np.fmax(shares.traffic, shares.traffic_before) @ (shares.usual - shares.overall_before) ** 2)
    noise = np.sqrt(spread * (1 / effective_pairs(change.before) + 1 / effective_pairs(change.after)))
    moved = float(shares.moved.sum())
    return bool(change.score > CLEAR / 2 and moved / change.size >= 0.6 and abs(moved) > 2 * CLEAR * noise)


def _share(cause: Cause) -> float:
    return cause.share or 0


def _of_change(share: float, change: Change) -> str:
    return f"{'all' if share > 0.995 else f'{share:.0%}'} of the {'rise' if change.size > 0 else 'fall'}"


def describe_value(shares: Shares, row: int) -> str:
    name, now = f"{shares.breakdown} = {shares.values[row]}", mae(shares.after)[row]
    facts = f"{shares.traffic[row]:.0%} of the traffic"
    if shares.is_new[row]:
        return f"{name} is new (MAE {now:.3g} against the usual {shares.overall_before:.3g}, {facts})"
    verb = "got worse" if now > shares.usual[row] else "got better"
    return f"{name} {verb} (MAE {shares.usual[row]:.3g} to {now:.3g}, {facts})"


def _values(change: Change, shares: Shares) -> tuple[float, Cause] | None:
    if not (found := standing_out(shares, np.sign(change.size))):
        return None
    parts = {row: float(shares.worse[row] + shares.is_new[row] * shares.moved[row]) / change.size for row, _ in found}
    rows = sorted(parts, key=parts.__getitem__, reverse=True)
    rows = [row for row in rows if row == rows[0] or parts[row] >= 0.15]
    share, is_version = sum(parts[row] for row in rows), shares.breakdown == "version"
    words = " and ".join(describe_value(shares, row) for row in rows) + f": {_of_change(share, change)}"
    cause = Cause("version" if is_version else "segment", words, share, shares.breakdown, shares.values[rows[0]])
    # Where a version and a segment hold the same pairs, the version is what someone changed.
    return found[0][1] * (1.15 if is_version and shares.is_new[rows[0]] else 1), cause


def _new_version(change: Change, shares: Shares) -> Cause | None:
    if shares.breakdown != "version" or not shares.is_new.any():
        return None
    parts = np.where(shares.is_new, shares.worse + shares.moved, 0) / change.size
    row, share = int(parts.argmax()), float(parts.sum())
    if share < 0.5:
        return None
    others = int(shares.is_new.sum()) - 1
    words = describe_value(shares, row) + (f", with {others} other new version{'s' * (others > 1)}" if others else "")
    return Cause("version", f"{words}: {_of_change(share, change)}", share, shares.breakdown, shares.values[row])


def _mix(change: Change, shares: Shares) -> Cause | None:
    share = float(shares.moved.sum()) / change.size
    if share < 0.25:
        return None
    parts = shares.moved / change.size
    gained = shares.traffic > shares.traffic_before
    # Traffic that left one value for all the others alike is described by the value that it left.
    row = int(np.where(gained, parts, -np.inf).argmax())
    if parts[row] < parts.max() / 4:
        row = int(parts.argmax())
    name = f"{shares.breakdown} = {shares.values[row]}"
    if shares.breakdown == "version" and (version := _new_version(change, shares)):
        return version
    words = (
        f"traffic moved {'to' if gained[row] else 'away from'} {name} ({shares.traffic_before[row]:.0%} to "
        f"{shares.traffic[row]:.0%}), where the error was already "
        f"{'higher' if shares.usual[row] > shares.overall_before else 'lower'} (MAE {shares.usual[row]:.3g}); "
        f"the mix accounts for {_of_change(share, change)}"
    )
    return Cause("mix", words, share, shares.breakdown, shares.values[row])


def describe_outliers(outliers: Sequence[ErrorRow]) -> str:
    first = outliers[0]
    key = ", ".join(f"{name} = {value}" for name, value in first.key.items())
    if len(outliers) == 1:
        return f"1 row with a huge error (an outlier: {first.error:.4g} at {key})"
    return f"{len(outliers)} rows with huge errors (outliers; the worst is {first.error:.4g} at {key})"


def _outlier_cause(
    change: Change, breakdowns: Sequence[Shares], outliers: Sequence[ErrorRow]
) -> tuple[list[Cause], bool]:
    """The outliers as a cause, and whether they alone account for the change."""
    if change.size < 0 or not outliers:
        return [], False
    excess = sum(row.weight * (abs(row.error) - float(mae(change.before))) for row in outliers)
    share = excess / float(change.after["weight"]) / change.size
    if share < 0.3:
        return [], False
    verb = "accounts" if len(outliers) == 1 else "account"
    cause = Cause("outliers", f"{describe_outliers(outliers)} {verb} for {_of_change(share, change)}", share)
    is_most = share >= 0.8 or (share >= 0.5 and not replace(change, after=_without(change.after, outliers)).is_clear)
    return ([], False) if any(_belong_to_one_value(shares, outliers) for shares in breakdowns) else ([cause], is_most)


def _belong_to_one_value(shares: Shares, outliers: Sequence[ErrorRow]) -> bool:
    """Whether the outliers are just the largest errors of one value that got worse throughout."""
    value, count = Counter(row.parts[shares.breakdown] for row in outliers).most_common(1)[0]
    if count < 0.8 * len(outliers) or value not in shares.values:
        return False
    row = shares.values.index(value)
    before, after = (Sums(sums.layout, sums.values[row]) for sums in (shares.before, shares.after))
    if shares.traffic[row] > 0.6:
        return False
    if count >= max(float(after["n"]) / 3, 3):
        return True
    rest = _without(after, [outlier for outlier in outliers if outlier.parts[shares.breakdown] == value])
    return bool(mae(rest) - mae(before) > CLEAR * np.sqrt(sampling_variance(before, rest)))


def _without(sums: Sums, rows: Sequence[ErrorRow]) -> Sums:
    """Takes these rows out of the sums that the MAE needs, and of no others."""
    values, index = sums.values.copy(), sums.layout.index
    values[index["n"]] -= len(rows)
    values[index["weight"]] -= sum(row.weight for row in rows)
    values[index["absolute"]] -= sum(row.weight * abs(row.error) for row in rows)
    return Sums(sums.layout, values)


def _broad(change: Change, breakdowns: Sequence[Shares], *, has_lesser: bool) -> Cause:
    names = " or ".join(shares.breakdown for shares in breakdowns)
    words = "the change is spread over the pairs" + (" for the most part" if has_lesser else "")
    words += f", and no one {names} accounts for it" if names else "; set `segments` to see where it lies"
    old, new = (float(sums.mean("signed")) for sums in (change.before, change.after))
    if (abs(new) - abs(old)) / change.size > 0.8:
        words = f"the bias went from {old:+.3g} to {new:+.3g}; {words}"
    return Cause("broad", words)
