"""Error streams for `drift`: those of ../shared/drift, and a replay of any rows in memory."""

import importlib.util
import sys

import numpy as np

from monitor.alerts.drift.cache import DriftCache
from monitor.alerts.drift.check import check_drift
from monitor.alerts.evaluation import AlertState, Evaluation, Moments
from monitor.analysis.backtest import WholeHistory
from monitor.metrics.sums import Series
from tests.world import shared

RISES = {"name": "rises", "metric": "mae", "window": "24h", "rises": "25%"}


def load_script(name):
    spec = importlib.util.spec_from_file_location(name.rpartition("/")[2], shared(f"drift/{name}.py"))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def history_of(settings, bucket, error, actual=100.0, weight=1.0, **breakdowns):
    """The sums of pairs that are sorted by bucket. Each breakdown has a value for every pair."""
    layout = settings.catalog.layout
    bucket, error, actual, weight = np.broadcast_arrays(bucket, error, actual, weight)
    means = {"absolute": abs(error), "squared": error**2, "signed": error, "weight": 1, "weight_squared": weight}
    means |= {"actual": actual, "actual_size": abs(actual), "actual_squared": actual**2}
    terms = {name: term * weight for name, term in means.items() if name in layout.index}
    terms |= dict.fromkeys(("predictions", "joined", "answered", "n"), np.ones(bucket.size)) | {"worst": abs(error)}

    def series(rows):
        held, starts = np.unique(bucket[rows], return_index=True)
        values = np.zeros((held.size, len(layout.names)))
        for name, term in terms.items():
            values[:, layout.index[name]] = (np.maximum if name == "worst" else np.add).reduceat(term[rows], starts)
        return Series(layout, held, values)

    by_value = {name: {str(v): series(own == v) for v in np.unique(own)} for name, own in breakdowns.items()}
    return WholeHistory(series(slice(None)), by_value)


def judge(settings, history, ends, state=None, cache=None):
    """The evaluation of `drift` alone, at the moment of each end."""
    state, ends = state or AlertState(), np.asarray(ends)
    run = Evaluation(settings, "m", dict(state.open), state.detectors.copy())
    times = np.array([settings.grid.start(end) for end in ends.tolist()], dtype=float)
    check_drift(run, history, Moments(times, ends), cache or DriftCache())
    return run


def replay(settings, history, ends=None):
    """Every `drift` alert in its last state, as `backtest` gives them."""
    run = judge(settings, history, history.series.buckets + 1 if ends is None else ends)
    return list({(alert.key, alert.fired_at): alert for alert in run.changes}.values())
