"""Settings and bucket sums made in memory, for the pure functions."""

from pathlib import Path

import numpy as np

from monitor import config
from monitor.metrics.sums import Series


def source_settings(**keys):
    source = {
        "name": "s",
        "url": "sqlite:///source.db",
        "predictions": {"table": "p", "key": "id", "time": "t", "value": "p"},
        "actuals": {"value": "y"},
    }
    return config.validate({"sources": [source | keys]}, Path("monitor.yaml")).sources[0]


def series_of(settings, buckets, y, p):
    """Sums of pairs that are sorted by bucket. A `y` of NaN is a prediction without an actual."""
    buckets, y, p = np.asarray(buckets), np.asarray(y, dtype=float), np.asarray(p, dtype=float)
    scored = ~np.isnan(y)
    y, error = np.nan_to_num(y), np.nan_to_num(p - y)
    relative = np.abs(np.divide(error, y, np.zeros(len(y)), where=y != 0))
    terms = {
        **dict.fromkeys(("joined", "answered", "n", "weight"), scored * 1.0),
        **dict.fromkeys(("relative_n", "relative_weight"), (y != 0) * 1.0),
        **{"predictions": np.ones(len(y)), "absolute": abs(error), "squared": error**2, "signed": error},
        **{"actual_size": abs(y), "relative": relative, "worst": abs(error), "worst_relative": relative},
    }
    layout, (held, starts) = settings.catalog.layout, np.unique(buckets, return_index=True)
    values = np.zeros((len(held), len(layout.names)))
    for name, term in terms.items():
        values[:, layout.index[name]] = (np.maximum if name.startswith("worst") else np.add).reduceat(term, starts)
    return Series(layout, held.astype(np.int64), values)
