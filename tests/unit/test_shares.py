import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from monitor.metrics.shares import Shares
from monitor.metrics.sums import Layout, Sums

LAYOUT = Layout(("weight", "absolute"))


def shares(before, after):
    """Each side lists the pairs and the MAE of every value."""
    sums = (Sums(LAYOUT, np.array([(n, n * mae) for n, mae in side], dtype=float)) for side in (before, after))
    return Shares("city", [str(i) for i in range(len(before))], *sums)


def test_a_value_that_got_worse_is_told_from_one_that_only_grew():
    worse, grew = shares([(50, 12), (50, 2)], [(50, 12), (50, 6)]), shares([(50, 12), (50, 2)], [(90, 12), (10, 2)])
    assert (worse.worse.tolist(), worse.moved.tolist()) == ([0, 2], [0, 0])
    assert (grew.worse.tolist(), grew.moved.sum()) == ([0, 0], approx(11 - 7))


value = st.tuples(st.integers(0, 100), st.floats(0, 1000))


@given(st.lists(st.tuples(value, value), max_size=6))
def test_the_parts_add_up_to_the_change_in_mae(values):
    before, after = zip(*values, ((1, 1), (1, 1)), strict=True)
    old, new = (sum(n * mae for n, mae in side) / sum(n for n, _ in side) for side in (before, after))
    found = shares(before, after)
    assert (found.worse + found.moved).sum() == approx(new - old, abs=1e-9)
