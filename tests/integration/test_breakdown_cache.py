"""The cached ranges of a model's breakdowns equal a plain sum over its buckets, whatever has changed meanwhile."""

import random
from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from monitor.history.breakdowns import BreakdownCache
from monitor.metrics.sums import Layout
from monitor.store import bucket_sums

LAYOUT = Layout(("n", "worst"), largest=frozenset({"worst"}))


@given(st.integers(0, 10_000))
def test_ranges_follow_gains_and_restatements(seed):
    draw, cells = random.Random(seed), defaultdict(dict)

    def rows_of(cell):
        return np.array([[label, *sums] for label, sums in sorted(cell.items())], dtype=float)

    def parts(_, model, start, stop):
        """In batches of one bucket."""
        for bucket in sorted(bucket for bucket in cells if start <= bucket < stop):
            yield np.full(len(cells[bucket]), bucket), rows_of(cells[bucket])

    def expected(start, stop):
        found = {}
        for bucket in sorted(bucket for bucket in cells if start <= bucket < stop):
            for label, (n, worst) in cells[bucket].items():
                old = found.get(label, (0, 0))
                found[label] = old[0] + n, max(old[1], worst), bucket
        return sorted((label, *sums) for label, sums in found.items())

    cache = BreakdownCache(SimpleNamespace(layout=LAYOUT), "m")
    spans = [(-24, 0), (0, 24), (5, 5), (9, 10), (-30, 61), (40, 61), (-7, 3)]
    with mock.patch.object(bucket_sums, "parts", parts):
        for _ in range(80):
            bucket, label, error, chance = draw.randint(-30, 60), draw.randint(1, 4), draw.random(), draw.random()
            if chance < 0.02:
                cells[bucket] = {label: (1, error)}
                cache.restate(bucket, rows_of(cells[bucket]))
            elif chance < 0.04:
                cache.prune(bucket)
            elif chance < 0.9:
                n, worst = cells[bucket].get(label, (0, 0))
                cells[bucket][label] = n + 1, max(worst, error)
                cache.add(bucket, rows_of({label: (1, error)}))
            else:
                for span, found in zip(asked := draw.sample(spans, 4), cache.over_each(asked), strict=True):
                    assert list(zip(found.numbers, *found.sums.T, found.newest, strict=True)) == expected(*span)
