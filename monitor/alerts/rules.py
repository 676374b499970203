"""Configured rules: `above`, `below` and `rises`."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from monitor.alerts.alert import Alert, Subject, breach, clear, figure, pairs_text
from monitor.alerts.evaluation import MUTED, Evaluation, History, Moments
from monitor.alerts.mute import MutedBuckets
from monitor.base.times import DAY
from monitor.config import Period, Rule, SourceSettings
from monitor.metrics.definition import Metric
from monitor.metrics.sums import Floats, Ints, Sums

NOISE_MARGIN = 2.3  # standard errors by which a rise must pass its share
_COUNTS = ("n", "matched")  # rules on these are there to tell of too few pairs, so they count predictions


def baseline_buckets(settings: SourceSettings, rule: Rule) -> int:
    """How far a pooled baseline reaches back before the window."""
    if not rule.rises or isinstance(rule.baseline, Period):
        return 0
    if rule.baseline:
        return settings.grid.covering(rule.baseline.seconds)
    return max(settings.grid.covering(28 * DAY), settings.window_sizes[settings.window_of(rule)], 3)


@dataclass(frozen=True)
class _Reading:
    """A rule's figures for one breakdown value, as lists over the moments."""

    value: list[float]  # NaN where it is undefined, or rests on too few pairs
    pairs: list[float]
    is_present: list[bool]
    is_muted: list[bool]
    noise: list[float]  # one pair's relative variance
    effective: list[float]
    baselines: list[list[float]]  # the level, its relative variance, and one pair's relative variance


def check_rule(run: Evaluation, rule: Rule, history: History, moments: Moments) -> None:
    settings = run.settings
    metric, window = rule.find_metric(settings.catalog), settings.window_of(rule)
    size, count = settings.window_sizes[window], len(moments.ends)
    muted = run.muted_buckets(rule.name)
    starts, stops = muted.back(moments.ends, size), moments.ends
    if isinstance(rule.baseline, Period):
        first, last = rule.baseline.instants(settings.timezone)
        span = settings.grid.bucket(first), settings.grid.bucket(last - 1e-3) + 1
        starts, stops = np.append(starts, span[0]), np.append(stops, span[1])
    elif rule.rises:
        starts, stops = (
            np.append(starts, muted.back(starts, baseline_buckets(settings, rule))),
            np.append(stops, starts),
        )
    if rule.by:  # a value that has left even the longest window is retired
        starts, stops = np.append(starts, muted.back(moments.ends, settings.longest)), np.append(stops, moments.ends)
    values, sums = _sums_over(run, history, muted, rule.by, starts, stops)
    if gone := [a.value for a in run.open.values() if a.name == rule.name and a.value not in values]:
        values, sums = values + gone, np.pad(sums, ((0, 0), (0, len(gone)), (0, 0)))
    is_present = np.ones((count, len(values)), dtype=bool)
    if rule.by:
        is_present = settings.catalog.sums(sums[-count:])["predictions"] > 0
        starts, stops, sums = starts[:-count], stops[:-count], sums[:-count]
    current = settings.catalog.sums(sums[:count])
    enough = current["predictions" if metric.key in _COUNTS else "n"] >= rule.min_pairs
    level, pairs = np.where(enough, metric(current), np.nan), current["n"]
    noise = effective = np.zeros_like(level)
    baselines = np.zeros((count, len(values), 3))
    if rule.rises:
        noise, effective = _noise(metric, current)
        # A young model's history is shorter than its baseline's span.
        born = starts[count:] if isinstance(rule.baseline, Period) else history.series.buckets[0]
        lengths = muted.count(np.maximum(starts[count:], born), stops[count:])
        baselines += _baselines(metric, settings.catalog.sums(sums[count:]), size / np.fmax(lengths, 1), rule.min_pairs)
        # Less than a window's worth is too shaky to be frozen as the standard.
        baselines[np.broadcast_to(lengths < np.minimum(size, muted.count(starts, stops)[count:]), count)] = np.nan
    is_muted = np.broadcast_to(muted.covers(moments.ends - 1)[:, None], level.shape)

    for i, value in enumerate(values):
        subject = Subject(run.model, rule.name, rule.severity, metric.key, window, rule.by or "", value)
        columns = (
            column[:, i].tolist() for column in (level, pairs, is_present, is_muted, noise, effective, baselines)
        )
        _follow(run, rule, metric, subject, moments.times.tolist(), _Reading(*columns))


def _sums_over(
    run: Evaluation, history: History, muted: MutedBuckets, by: str | None, starts: Ints, stops: Ints
) -> tuple[list[str], Floats]:
    """As `History.over`, without the muted buckets."""
    if not muted:
        return history.over(by, starts, stops)
    gaps = muted.gaps(int(starts.min()), int(stops.max())) or [(0, 0)]
    values, sums = history.over(by, *(np.concatenate([edge.clip(*gap) for gap in gaps]) for edge in (starts, stops)))
    return values, reduce(run.settings.catalog.layout.merge, np.split(sums, len(gaps)))


def _noise(metric: Metric, sums: Sums) -> tuple[Floats, Floats]:
    """One pair's relative variance, and the number of pairs that it is divided by."""
    assert metric.noise
    with np.errstate(all="ignore"):
        return np.nan_to_num(metric.noise(sums), nan=0, posinf=0), np.fmax(sums.effective_pairs, 1)


def _baselines(metric: Metric, sums: Sums, to_window: Floats, min_pairs: int) -> Floats:
    level = metric(sums) * (to_window[:, None] if metric.adds_up else 1)
    noise, effective = _noise(metric, sums)
    # A single pair shows no noise at all, so it cannot stand for a baseline.
    return np.stack((np.where(sums["n"] >= max(min_pairs, 2), level, np.nan), noise / effective, noise), axis=-1)


def _follow(run: Evaluation, rule: Rule, metric: Metric, subject: Subject, times: list[float], at: _Reading) -> None:
    alert, threshold = run.open.get(subject.key), math.nan
    limit = rule.above or rule.below
    for i, now in enumerate(times):
        if alert and not at.is_present[i]:
            alert = run.record(clear(alert, now, f"Closed: this {rule.by} is retired."))
        if at.is_muted[i]:
            alert = alert and run.record(clear(alert, now, MUTED))
            continue
        value, baseline = at.value[i], alert.frozen if alert and alert.frozen else at.baselines[i]
        if limit:
            threshold = limit.value
        elif rule.rises:
            threshold = baseline[0] * (1 + rule.rises.value)
            variance = baseline[1]
            if not alert or alert.state == "pending":  # once it fires, the window's own noise must not make it flap
                variance += max(baseline[2], at.noise[i]) / at.effective[i]
            threshold *= math.exp(NOISE_MARGIN * math.sqrt(min(variance, 100)))
        if value != value or threshold != threshold:
            continue  # too little data says nothing, either way
        if value < threshold if rule.below else value > threshold:
            if not alert or alert.state == "pending" or alert.clear_at is not None:
                summary = _summary(rule, metric, subject, value, baseline[0], at.pairs[i])
                frozen = baseline if rule.rises else None
                alert = run.record(
                    breach(alert, subject, now, summary, pending_for=rule.pending_for.seconds, frozen=frozen)
                )
        elif alert:
            how = f"Resolved at {figure(value, is_ratio=metric.is_ratio)}."
            alert = run.record(clear(alert, now, how, keep_firing_for=rule.keep_firing_for.seconds))
    if at.is_present[-1]:
        run.watched[subject] = threshold
    if alert:
        run.due = min(run.due, _deadline(rule, alert))


def _deadline(rule: Rule, alert: Alert) -> float:
    if alert.state == "pending":
        return alert.pending_at + rule.pending_for.seconds
    return math.inf if alert.clear_at is None else alert.clear_at + rule.keep_firing_for.seconds


def _summary(rule: Rule, metric: Metric, subject: Subject, value: float, baseline: float, pairs: float) -> str:
    def show(number: float) -> str:
        return figure(number, is_ratio=metric.is_ratio)

    if limit := rule.above or rule.below:
        against = f"{'above' if rule.above else 'below'} the threshold of {show(limit.value)}"
    else:
        against = (f"{value / baseline - 1:.0%} " if baseline else "") + f"above its baseline of {show(baseline)}"
    where = f" for {subject.segment} = {subject.value}" if subject.segment else ""
    return f"{metric.name} over {subject.window}{where} is {show(value)}, {against} ({pairs_text(pairs)})."
