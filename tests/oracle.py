"""The metrics computed from scratch in plain Python, sharing no code with the product."""

import math
from collections import defaultdict

import numpy as np
from sklearn import metrics


def point_metrics(y, p, w=None):
    y, p = np.asarray(y, dtype=float), np.asarray(p, dtype=float)
    w = np.ones(len(y)) if w is None else np.asarray(w, dtype=float)
    error, nonzero, logs = np.abs(p - y), y != 0, (y > -1) & (p > -1)
    symmetric = [0 if a == b else 2 * abs(a - b) / (abs(a) + abs(b)) for a, b in zip(y, p, strict=True)]
    return {
        "n": len(y),
        "mae": metrics.mean_absolute_error(y, p, sample_weight=w),
        "sae": math.fsum(w * error),
        "max_error": metrics.max_error(y, p),
        "mse": metrics.mean_squared_error(y, p, sample_weight=w),
        "rmse": metrics.root_mean_squared_error(y, p, sample_weight=w),
        "bias": np.average(p - y, weights=w),
        "mape": metrics.mean_absolute_percentage_error(y[nonzero], p[nonzero], sample_weight=w[nonzero]),
        "smape": np.average(symmetric, weights=w),
        "wape": math.fsum(w * error) / math.fsum(w * np.abs(y)),
        "rmsle": metrics.root_mean_squared_log_error(y[logs], p[logs], sample_weight=w[logs]),
        "r2": metrics.r2_score(y, p, sample_weight=w),
    }


def last_to_arrive(rows, identity, value):
    """Per identity, the value of the rows with the highest stamp, or "conflict" if these disagree."""
    groups = defaultdict(list)
    for row in rows:
        groups[identity(row)].append(row)
    chosen = {}
    for key, group in groups.items():
        newest = max(row["stamp"] for row in group)
        values = {value(row) for row in group if row["stamp"] == newest} - {None}
        chosen[key] = "conflict" if len(values) > 1 else next(iter(values), None)
    return chosen
