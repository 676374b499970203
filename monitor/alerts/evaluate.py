"""One model's alerts: the one evaluation that serves the daemon and the backtest."""

from typing import NamedTuple

import numpy as np

from monitor.alerts.alert import clear
from monitor.alerts.arrival_check import ArrivalCheck
from monitor.alerts.drift.cache import DriftCache
from monitor.alerts.drift.check import check_drift
from monitor.alerts.drift.timescales import timescales_of
from monitor.alerts.evaluation import AlertState, Evaluation, History, Moments
from monitor.alerts.overdue import check_overdue
from monitor.alerts.rules import baseline_buckets, check_rule
from monitor.alerts.stale import check_stale
from monitor.config import SourceSettings
from monitor.config.alerts import BUILT_IN
from monitor.metrics import early
from monitor.windows import Windows, tail_of


class Present(NamedTuple):
    """One model at one time, as the daemon finds it."""

    now: float
    windows: Windows
    arrival_check: ArrivalCheck | None  # the last one


def evaluate_present(
    settings: SourceSettings, model: str, history: History, present: Present, state: AlertState, cache: DriftCache
) -> Evaluation:
    """`evaluate`, and also `stale` and `overdue`, which need to know when rows came."""
    now, windows, arrival_check = present
    moments = Moments(np.array([now]), np.array([windows.end]), tail_of(windows))
    run = evaluate(settings, model, history, moments, state, cache)
    if arrival_check:
        run.detectors["arrivals"] = arrival_check.memory
    if settings.stale:
        check_stale(run, history.series, windows, now)
    if settings.overdue and settings.actuals.value:
        check_overdue(run, history.series, arrival_check, now)
    return run


def evaluate(
    settings: SourceSettings,
    model: str,
    history: History,
    moments: Moments,
    state: AlertState,
    cache: DriftCache | None = None,
) -> Evaluation:
    """Step the rules and `drift` through the moments. Tell a `cache` that is kept of the buckets that change."""
    run = Evaluation(settings, model, dict(state.open), state.detectors.copy())
    now, rules = float(moments.times[-1]), [rule for rule in settings.alerts if rule.covers(model)]
    if run.open:
        wanted = {(rule.name, rule.metric, settings.window_of(rule), rule.by or "") for rule in rules}
        for alert in list(run.open.values()):
            if alert.name in BUILT_IN:
                if not settings.built_in(alert.name):
                    run.record(clear(alert, now, "Closed: it was turned off."))
            elif (alert.name, alert.metric, alert.window, alert.segment) not in wanted:
                run.record(clear(alert, now, "Closed: its rule was changed or removed."))
    for rule in rules:
        if rule.metric not in early.KEYS:  # those have their own window ends; see `Newest`
            check_rule(run, rule, history, moments)
    if settings.drift:
        check_drift(run, history, moments, cache or DriftCache())
    return run


def retire(settings: SourceSettings, model: str, state: AlertState, now: float) -> Evaluation:
    run = Evaluation(settings, model, dict(state.open), {})
    for alert in state.open.values():
        run.record(clear(alert, now, "Closed: the model is retired."))
    return run


def rule_reach(settings: SourceSettings) -> int:
    """How far before the window end the windows and the rules can look, fixed baselines apart."""
    rules = (settings.window_sizes[settings.window_of(r)] + baseline_buckets(settings, r) for r in settings.alerts)
    return max([settings.longest, *rules])


def buckets_needed(settings: SourceSettings) -> int:
    """The same for a whole evaluation."""
    return max(rule_reach(settings), timescales_of(settings.bucket.seconds).span + 1 if settings.drift else 0)
