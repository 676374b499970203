"""Metrics of a point prediction against its actual."""

import numpy as np
from sqlalchemy import and_, case, func

from monitor.base.sql import ONE, ZERO, Sql, constant, divide
from monitor.metrics.definition import Metric, Pair, Term, absolute_error_noise
from monitor.metrics.sums import Floats, Sums

TWO = constant(2)


def symmetric_error(y: Sql, p: Sql) -> Sql:
    return case((p == y, ZERO), else_=divide(TWO * func.abs(p - y), func.abs(y) + func.abs(p)))


def _relative_error(pair: Pair) -> Sql:
    return func.abs(divide(pair.e, pair.y))


def _squared_log_error(pair: Pair) -> Sql:
    # SQL has no log1p. Where the ratio is nearly 1 its logarithm loses digits, and the series does not.
    nearly_one = func.abs(pair.e) < constant(1e-5) * (ONE + pair.y)
    series = divide(TWO * pair.e, TWO + pair.p + pair.y)
    return func.power(case((nearly_one, series), else_=func.ln(divide(ONE + pair.p, ONE + pair.y))), TWO)


def _has_logarithm(pair: Pair) -> Sql:
    return and_(pair.y > constant(-1), pair.p > constant(-1))


ABSOLUTE = Term("absolute", lambda pair: func.abs(pair.e))
SQUARED = Term("squared", lambda pair: pair.e * pair.e)
SIGNED = Term("signed", lambda pair: pair.e, signed_by="absolute")
WORST = Term("worst", lambda pair: func.abs(pair.e), largest=True)
RELATIVE = Term("relative", _relative_error, when=lambda pair: pair.y != ZERO, reason="zero_actual")
WORST_RELATIVE = Term("worst_relative", _relative_error, when=RELATIVE.when, tally=False, largest=True)
SYMMETRIC = Term("symmetric", lambda pair: symmetric_error(pair.y, pair.p))
LOGARITHMIC = Term("logarithmic", _squared_log_error, when=_has_logarithm, reason="no_logarithm")
ACTUAL_SIZE = Term("actual_size", lambda pair: func.abs(pair.y))
ACTUAL = Term("actual", lambda pair: pair.y, signed_by="actual_size")
ACTUAL_SQUARED = Term("actual_squared", lambda pair: pair.y * pair.y)


def _if_scored(sums: Sums, name: str) -> Floats:
    return np.where(sums["n"] > 0, sums[name], np.nan)


def _r2(sums: Sums) -> Floats:
    mean_square = sums.mean("actual_squared")
    variance = mean_square - sums.mean("actual") ** 2
    # The subtraction cancels leading digits; below this share too few are left to trust.
    return np.where(variance > 1e-9 * mean_square, 1 - sums.mean("squared") / variance, np.nan)


def _squared_error_noise(sums: Sums) -> Floats:
    # The fourth moment is not stored. The fifth power of RMSE / MAE is close to the kurtosis of normal
    # and Laplace errors, and the largest error stands for a tail heavier than those.
    kurtosis = (1 + absolute_error_noise(sums)) ** 2.5
    worst = sums["worst"] ** 2 / sums.mean("squared")
    return kurtosis - 1 + (worst - 1) ** 2 / sums["n"]


def _relative_error_noise(sums: Sums) -> Floats:
    # One actual near zero can carry the whole mean.
    return absolute_error_noise(sums) + (sums["worst_relative"] / sums.mean("relative") - 1) ** 2 / sums["n"]


METRICS = (
    Metric("n", "Pairs scored", lambda s: s["n"], has_segment_gauge=True, adds_up=True, noise=lambda s: s["n"] * 0 + 1),
    Metric("mae", "Mean absolute error", lambda s: s.mean("absolute"), (ABSOLUTE,), has_segment_gauge=True),
    Metric(
        "sae",
        "Sum of absolute errors",
        lambda s: _if_scored(s, "absolute"),
        (ABSOLUTE,),
        adds_up=True,
        noise=lambda s: absolute_error_noise(s) + 1,
    ),
    Metric("max_error", "Largest absolute error", lambda s: _if_scored(s, "worst"), (WORST,)),
    Metric("mse", "Mean squared error", lambda s: s.mean("squared"), (SQUARED,), noise=_squared_error_noise),
    Metric(
        "rmse",
        "Root mean squared error",
        lambda s: np.sqrt(s.mean("squared")),
        (SQUARED,),
        has_segment_gauge=True,
        noise=lambda s: _squared_error_noise(s) / 4,
    ),
    Metric(
        "bias",
        "Mean of prediction minus actual",
        lambda s: s.mean("signed"),
        (SIGNED, ABSOLUTE),
        has_segment_gauge=True,
        noise=None,
    ),
    Metric(
        "mape",
        "Mean absolute percentage error, as a fraction",
        lambda s: s.mean("relative"),
        (RELATIVE, WORST_RELATIVE),
        is_ratio=True,
        has_segment_gauge=True,
        noise=_relative_error_noise,
    ),
    Metric("smape", "Symmetric MAPE, from 0 to 2", lambda s: s.mean("symmetric"), (SYMMETRIC,), is_ratio=True),
    Metric(
        "wape",
        "Absolute error relative to the size of the actuals",
        lambda s: s["absolute"] / s["actual_size"],
        (ABSOLUTE, ACTUAL_SIZE),
        is_ratio=True,
        has_segment_gauge=True,
    ),
    Metric("rmsle", "Root mean squared logarithmic error", lambda s: np.sqrt(s.mean("logarithmic")), (LOGARITHMIC,)),
    Metric("r2", "Share of the actuals' variance explained", _r2, (SQUARED, ACTUAL, ACTUAL_SQUARED), noise=None),
)

MATCHED = Metric(
    "matched",
    "Share of predictions that have an actual",
    lambda s: s["answered"] / s["predictions"],
    is_ratio=True,
    noise=None,
)
