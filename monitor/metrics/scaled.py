"""Scale-free forecast metrics: MASE, and rmae and OWA against a benchmark model."""

from dataclasses import replace

import numpy as np
from sqlalchemy import and_, func

from monitor.base.sql import ZERO, Sql, divide
from monitor.metrics.definition import Metric, Pair, Term
from monitor.metrics.point import symmetric_error
from monitor.metrics.sums import Floats, Sums

_MASE_HELP = "Mean absolute error relative to the seasonal naive forecast's"

NAIVE = Term(
    "naive", lambda pair: func.abs(pair.y - pair.earlier), when=lambda pair: pair.has(pair.earlier), looks_back=True
)
SCALED = Term(
    "scaled",
    lambda pair: divide(func.abs(pair.e), pair.scale),
    when=lambda pair: and_(pair.has(), pair.scale > ZERO),
    reason="no_scale",
    looks_back=True,
)

# With `scale_until`, the sums that rest on the series' scales.
SUMS_OF_SCALES = frozenset((*SCALED.columns, "reached_back", "own_size", "benchmark_size"))

MASE = Metric("mase", _MASE_HELP, lambda s: s.mean("absolute") / s.mean("naive"), (NAIVE,))
MASE_PER_SERIES = Metric("mase", _MASE_HELP, lambda s: s.mean("scaled"), (SCALED,))


def _shared(pair: Pair) -> Sql:
    return pair.has(pair.benchmark)


def _borrowed(*terms: Term) -> tuple[Term, ...]:
    """They rest on the benchmark model's rows, and keep their stored values when those are purged."""
    return tuple(replace(term, looks_back=True) for term in terms)


def rmae(*, has_owa: bool, per_series: bool) -> Metric:
    # The pooled OWA keeps the same two sums, and with their names a history stored for it has this metric too.
    own, theirs = ("own_error", "benchmark_error") if per_series else ("own_size", "benchmark_size")
    terms = (
        Term(own, lambda pair: func.abs(pair.e), _shared, None if has_owa else "no_benchmark", tally=not has_owa),
        Term(theirs, lambda pair: func.abs(pair.benchmark - pair.y), _shared, tally=False),
    )
    return Metric(
        "rmae", "Mean absolute error relative to the benchmark model's", lambda s: s[own] / s[theirs], _borrowed(*terms)
    )


def owa(mase: Metric) -> Metric:
    per_series = mase is MASE_PER_SERIES

    def scalable(pair: Pair) -> Sql:
        return and_(_shared(pair), pair.scale > ZERO) if per_series else _shared(pair)

    def size(pair: Pair, prediction: Sql) -> Sql:
        # The pooled form of MASE has one divisor for both models, which cancels.
        error = func.abs(prediction - pair.y)
        return divide(error, pair.scale) if per_series else error

    def formula(s: Sums) -> Floats:
        mean = (s["own_symmetric"] / s["benchmark_symmetric"] + s["own_size"] / s["benchmark_size"]) / 2
        return np.where(np.isfinite(mase(s)), mean, np.nan)

    terms = (
        Term("own_symmetric", lambda pair: symmetric_error(pair.y, pair.p), _shared, reason="no_benchmark"),
        Term("benchmark_symmetric", lambda pair: symmetric_error(pair.y, pair.benchmark), _shared, tally=False),
        Term("own_size", lambda pair: size(pair, pair.p), scalable, tally=False),
        Term("benchmark_size", lambda pair: size(pair, pair.benchmark), scalable, tally=False),
    )
    return Metric("owa", "Mean of sMAPE and MASE, each relative to the benchmark model's", formula, _borrowed(*terms))
