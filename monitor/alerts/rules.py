"""Configured rules: `above`, `below`, `rises` and `falls`."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from monitor.alerts.alert import Alert, Subject, breach, clear, figure, pairs_text
from monitor.alerts.evaluation import Evaluation, History, Moments
from monitor.alerts.mute import MUTED, MutedBuckets
from monitor.base.times import DAY
from monitor.config import Period, Rule, SourceSettings
from monitor.config.rules import SHARES
from monitor.histograms.percentiles import with_percentiles
from monitor.metrics import early
from monitor.metrics.definition import Metric
from monitor.metrics.percentiles import is_percentile
from monitor.metrics.sums import Floats, Ints, Sums
from monitor.windows import Tail

NOISE_MARGIN = 2.3  # standard errors by which a rise or a fall must pass its share
_COUNTS = ("n", "matched", *early.KEYS)  # rules on these must work with no pair at all, so they count predictions
# If the pairs still to come have no error, these metrics fall by this power of the share of pairs that are known.
_DILUTION = {"sae": 0, "max_error": 0, "rmse": 0.5, "rmsle": 0.5} | dict.fromkeys(
    ("mae", "mse", "mape", "smape", "wape", "mase", "rmae", "owa", "pinball"), 1
)
_TAIL_WINDOWS, _TAIL_WINDOWS_BY_VALUE = 64, 6  # how many are judged; those of a breakdown come from the store


def baseline_buckets(settings: SourceSettings, rule: Rule) -> int:
    """How far a pooled baseline reaches back before the window."""
    if not rule.is_relative or isinstance(rule.baseline, Period):
        return 0
    if rule.baseline:
        return settings.grid.covering(rule.baseline.seconds)
    return max(settings.grid.covering(28 * DAY), settings.window_sizes[settings.window_of(rule)], 3)


@dataclass(frozen=True)
class _Figures:
    """A rule's figures for one breakdown value, as lists over the moments."""

    value: list[float]  # NaN where it is undefined, or rests on too few pairs
    pairs: list[float]
    at_least: list[float]  # what a window in the unsettled tail is already certain to reach, or NaN
    is_present: list[bool]
    is_muted: list[bool]
    noise: list[float]  # one pair's relative variance
    effective: list[float]  # the number of pairs that it is divided by
    baselines: list[list[float]]  # the level, its relative variance, and one pair's relative variance


def check_rule(run: Evaluation, rule: Rule, history: History, moments: Moments) -> None:
    settings, ends, muted = run.settings, moments.ends, run.muted_buckets(rule.name)
    metric, window = rule.find_metric(settings.catalog), settings.window_of(rule)
    size = settings.window_sizes[window]
    tail = moments.tail if (rule.above or rule.rises) and metric.key in _DILUTION else None
    ranges = _ranges(settings, rule, muted, ends, tail)
    values, sums = _sums_over(run, history, rule, muted, ranges)

    current = sums["window"]
    enough = current["predictions" if metric.key in _COUNTS else "n"] >= rule.min_pairs
    level = np.where(enough, metric(current), np.nan)
    at_least = _certain(metric, sums["tail"], tail, rule.min_pairs) if tail else level * np.nan
    is_present = sums["longest"]["predictions"] > 0 if rule.by else np.ones(level.shape, dtype=bool)
    is_muted = np.broadcast_to(muted.covers(ends - 1)[:, None], level.shape)
    noise = effective = np.zeros_like(level)
    baselines = np.zeros((*level.shape, 3))
    if rule.is_relative:
        noise, effective = _noise(metric, current)
        starts, stops = ranges["baseline"]
        # A young model's history is shorter than its baseline's span.
        born = starts if isinstance(rule.baseline, Period) else history.series.buckets[0]
        lengths = muted.count(np.maximum(starts, born), stops)
        baselines += _baselines(metric, sums["baseline"], size / np.fmax(lengths, 1), rule.min_pairs)
        # Less than a window's worth is too shaky to be frozen as the standard.
        baselines[np.broadcast_to(lengths < np.minimum(size, muted.count(starts, stops)), len(ends))] = np.nan

    table = level, _basis(metric, current), at_least, is_present, is_muted, noise, effective, baselines
    for i, value in enumerate(values):
        subject = Subject(run.model, rule.name, rule.severity, metric.key, window, rule.by or "", value)
        figures = _Figures(*(column[:, i].tolist() for column in table))
        _follow(run, rule, metric, subject, moments.times.tolist(), figures)


def _ranges(
    settings: SourceSettings, rule: Rule, muted: MutedBuckets, ends: Ints, tail: Tail | None
) -> dict[str, tuple[Ints, Ints]]:
    """The starts and stops of each kind of range whose sums the rule needs."""
    size = settings.window_sizes[settings.window_of(rule)]
    starts = muted.back(ends, size)
    ranges = {"window": (starts, ends)}
    if isinstance(rule.baseline, Period):
        first, last = rule.baseline.instants(settings.timezone)
        ranges["baseline"] = np.array([settings.grid.bucket(first)]), np.array([settings.grid.bucket(last - 1e-3) + 1])
    elif rule.is_relative:
        ranges["baseline"] = muted.back(starts, baseline_buckets(settings, rule)), starts
    if tail:
        later = _tail_ends(int(ends[-1]), tail, _TAIL_WINDOWS_BY_VALUE if rule.by else _TAIL_WINDOWS)
        ranges["tail"] = muted.back(later, size), later
    if rule.by:  # a value that has left even the longest window is retired
        ranges["longest"] = muted.back(ends, settings.longest), np.array([tail.stop]) if tail else ends
    return ranges


def _basis(metric: Metric, sums: Sums) -> Floats:
    """How many pairs, or predictions, the metric rests on."""
    return sums["predictions" if metric.key in early.KEYS else "n"]


def _sums_over(
    run: Evaluation, history: History, rule: Rule, muted: MutedBuckets, ranges: dict[str, tuple[Ints, Ints]]
) -> tuple[list[str], dict[str, Sums]]:
    """As `History.over` for each kind of range, without the muted buckets, and with every value that has an alert."""
    starts, stops = (np.concatenate(edges) for edges in zip(*ranges.values(), strict=True))
    if muted:
        gaps = muted.gaps(int(starts.min()), int(stops.max())) or [(0, 0)]
        values, sums = history.over(rule.by, *(np.concatenate([e.clip(*gap) for gap in gaps]) for e in (starts, stops)))
        sums = reduce(run.settings.catalog.layout.merge, np.split(sums, len(gaps)))
    else:
        values, sums = history.over(rule.by, starts, stops)
    if is_percentile(rule.metric):
        errors = history.errors(int(starts.min()), int(stops.max()))
        errors = errors[~muted.covers(errors["bucket"])]
        sums = with_percentiles(run.settings, sums[:, 0], errors, starts, stops)[:, None]
    if gone := [alert.value for alert in run.alerts_named(rule.name) if alert.value not in values]:
        values, sums = values + gone, np.pad(sums, ((0, 0), (0, len(gone)), (0, 0)))
    by_kind = {}
    for kind, (own, _) in ranges.items():
        by_kind[kind], sums = run.settings.catalog.sums(sums[: len(own)]), sums[len(own) :]
    return values, by_kind


def _tail_ends(end: int, tail: Tail, most: int) -> Ints:
    """On a fixed grid, so that the same windows are judged from one bucket to the next."""
    step = 2 ** math.ceil(math.log2(max((tail.stop - end) / most, 1)))
    return np.append(np.arange((end // step + 1) * step, tail.stop, step), tail.stop)


def _certain(metric: Metric, sums: Sums, tail: Tail, min_pairs: int) -> Floats:
    """The worst of these windows, if every pair that is still to come had no error at all."""
    known = sums["n"] / np.fmax(tail.expected(sums), 1)
    least = np.where(sums["n"] >= min_pairs, metric(sums) * known ** _DILUTION[metric.key], np.nan)
    worst: Floats = np.fmax.reduce(least, keepdims=True)
    return worst


def _noise(metric: Metric, sums: Sums) -> tuple[Floats, Floats]:
    """One pair's relative variance, and the number of pairs that it is divided by."""
    pairs = sums["predictions"] if metric.key in ("matched", *early.KEYS) else sums.effective_pairs
    with np.errstate(all="ignore"):
        noise = 1 / metric(sums) - 1 if metric.key in SHARES else metric.noise(sums) if metric.noise else pairs * 0
    return np.nan_to_num(noise, nan=0, posinf=0), np.fmax(pairs, 1)


def _baselines(metric: Metric, sums: Sums, to_window: Floats, min_pairs: int) -> Floats:
    level = metric(sums) * (to_window[:, None] if metric.adds_up else 1)
    noise, effective = _noise(metric, sums)
    # A single pair shows no noise at all, so it cannot stand for a baseline.
    level = np.where(_basis(metric, sums) >= max(min_pairs, 2), level, np.nan)
    return np.stack((level, noise / effective, noise), axis=-1)


def _follow(run: Evaluation, rule: Rule, metric: Metric, subject: Subject, times: list[float], at: _Figures) -> None:
    """Step one value's alert through the moments."""
    alert, value = run.open.get(subject.key), math.nan
    low, high = rule.below.value if rule.below else -math.inf, rule.above.value if rule.above else math.inf
    for i, now in enumerate(times):
        if alert and not at.is_present[i]:
            alert = run.record(clear(alert, now, f"Closed: this {rule.by} is retired."))
        value, baseline = at.value[i], alert.frozen if alert and alert.frozen else at.baselines[i]
        if rule.is_relative:
            variance = baseline[1]
            if not alert or alert.state == "pending":  # once it fires, the window's own noise must not make it flap
                variance += max(baseline[2], at.noise[i] if rule.rises else 0) / at.effective[i]
            low, high = _band(rule, baseline[0], variance)
        if at.is_muted[i]:
            alert = alert and run.record(clear(alert, now, MUTED))
            continue
        if is_early := at.at_least[i] > high and not value > high:
            value = at.at_least[i]
        if math.isnan(value) or math.isnan(baseline[0]):
            continue  # too little data says nothing, either way
        if not low <= value <= high:
            if not alert or alert.state == "pending" or alert.clear_at is not None:
                basis = "if the pairs still to come had no error" if is_early else pairs_text(at.pairs[i])
                basis = basis.replace("pair", "prediction") if metric.key in early.KEYS else basis
                against = _against(rule, metric, value, value > high, baseline[0])
                where = f" for {subject.segment} = {subject.value}" if subject.segment else ""
                shown = ("at least " if is_early else "") + figure(value, is_ratio=metric.is_ratio)
                summary = f"{metric.name} over {subject.window}{where} is {shown}, {against} ({basis})."
                frozen, pending_for = baseline if rule.is_relative else None, rule.pending_for.seconds
                alert = run.record(breach(alert, subject, now, summary, pending_for=pending_for, frozen=frozen))
        elif alert:
            how = f"Resolved at {figure(value, is_ratio=metric.is_ratio)}."
            alert = run.record(clear(alert, now, how, keep_firing_for=rule.keep_firing_for.seconds))
    if at.is_present[-1]:  # of two limits, the nearer one
        run.watched[subject] = low if high == math.inf or value - low < high - value else high
        run.values[subject.key] = value
    if alert:
        run.due = min(run.due, _deadline(rule, alert))


def _band(rule: Rule, baseline: float, variance: float) -> tuple[float, float]:
    margin = math.exp(NOISE_MARGIN * math.sqrt(min(variance, 100)))
    low = baseline - abs(baseline) * (1 - (1 - rule.falls.value) / margin) if rule.falls else -math.inf
    high = baseline + abs(baseline) * ((1 + rule.rises.value) * margin - 1) if rule.rises else math.inf
    return low, high


def _deadline(rule: Rule, alert: Alert) -> float:
    if alert.state == "pending":
        return alert.pending_at + rule.pending_for.seconds
    return math.inf if alert.clear_at is None else alert.clear_at + rule.keep_firing_for.seconds


def _against(rule: Rule, metric: Metric, value: float, is_high: bool, baseline: float) -> str:
    side, limit = ("above", rule.above) if is_high else ("below", rule.below)
    if limit:
        return f"{side} the threshold of {figure(limit.value, is_ratio=metric.is_ratio)}"
    change = f"{abs(value / baseline - 1):.0%} " if baseline else ""
    return f"{change}{side} its baseline of {figure(baseline, is_ratio=metric.is_ratio)}"
