"""Arithmetic on a cell's sums, for telling the part that has departed from the part that has not. Pure."""

from collections.abc import Iterable

import numpy as np

from monitor.metrics import Catalog
from monitor.metrics.cells import merge_labelled
from monitor.metrics.sums import Cell, Floats
from monitor.store.cells import ACTUALS, LOOK_BACK, PREDICTIONS, TOTAL, absent_sums

_SLACK = 1e-9  # of a sum, for rounding


class CellMath:
    """Holds, for each sum of a catalog, which rows it rests on. It takes cells as `to_matrix` gives them."""

    def __init__(self, catalog: Catalog) -> None:
        self.layout = layout = catalog.layout
        names, terms = layout.names, {term.name for term in catalog.terms}
        self.index, self.nothing = layout.index, Cell(np.zeros(len(names)))
        self.place = np.array([PREDICTIONS if name.startswith("prediction") else ACTUALS for name in names])
        self.place[[name in layout.looks_back for name in names]] = LOOK_BACK
        self._absent = absent_sums(catalog)
        self._is_count = np.array([name not in terms and not _is_weight(name) for name in names])
        self._is_unsigned = (self.place == ACTUALS) & [name not in layout.signed_by for name in names]
        # Where a pair's actual is filled in or added up, losing a row changes the pair, and need not take it away.
        actuals = [*layout.row_counts, *(["lines"] if catalog.adds_lines else [])]
        self._loses_whole_pairs = len(actuals) == 1
        self.shared = [self.index[f"{term.name}_n"] for term in catalog.terms if term.reason == "no_benchmark"]
        self._counters = np.zeros((len(names), 3))
        self._counters[self.index["predictions"], PREDICTIONS] = 1
        self._counters[[self.index[name] for name in actuals], ACTUALS] = 1 / len(actuals)
        self._counters[self.shared, LOOK_BACK] = 1
        if "reached_back" in names:
            self._counters[self.index["reached_back"], LOOK_BACK] = 1

    def rows(self, sums: Floats) -> Floats:
        """The rows behind these sums, in each of the three places that rows depart from."""
        return np.where(np.isnan(sums), 0, sums) @ self._counters

    def add(self, matrices: Iterable[Floats]) -> Floats:
        return _without_empty_parts(merge_labelled(self.layout, np.concatenate(list(matrices))))

    def as_counted(self, matrix: Floats) -> Floats:
        """With the sums that these rows never had as figures are to see them."""
        return np.where(np.isnan(matrix), np.concatenate(([0], self._absent)), matrix)

    def scale(self, matrix: Floats, shares: Floats) -> Floats:
        """A share for each place, or a row of those for each row. Counts stay whole, and maxima stay while any does."""
        if (shares == 1).all():
            return matrix
        factors = shares[..., self.place]
        sums = np.where(factors > 0, matrix[:, 1:] * np.where(self.layout.is_largest, 1, factors), 0)
        return _without_empty_parts(np.column_stack((matrix[:, 0], np.where(self._is_count, sums.round(), sums))))

    def subtract(self, whole: Floats, part: Floats) -> Floats:
        """Exact if `part` is the sums of some of the rows of `whole`. Maxima stay where anything does."""
        labels = np.union1d(whole[:, 0], part[:, 0])
        first, second = _aligned(whole, labels), _aligned(part, labels)
        rest = np.where(self.layout.is_largest, 0, first - second)
        rest[np.abs(rest) <= _SLACK / 100 * np.abs(first)] = 0
        has_pairs = (np.nan_to_num(rest[:, self.place == ACTUALS]) != 0).any(axis=1, keepdims=True)
        has_predictions = rest[:, [self.index["predictions"]]] != 0
        rest[np.isnan(rest) & ~np.where(self.place == PREDICTIONS, has_predictions, has_pairs)] = 0  # no row lacks it
        return _without_empty_parts(
            np.column_stack((labels, np.where(self.layout.is_largest & has_pairs, first, rest)))
        )

    def may_be_part_of(self, whole: Floats, part: Floats) -> bool:
        """Whether the sums `part` could be those of some of the rows behind the sums `whole`."""
        if not self._loses_whole_pairs:
            return True
        rest, slack = whole - part, _SLACK * np.abs(whole)
        absolute, squared, weight = (self.index[name] for name in ("absolute", "squared", "weight"))
        most = rest + slack
        return not (
            (most[self._is_unsigned] < 0).any()
            or rest[absolute] - slack[absolute] > whole[self.index["worst"]] * most[weight]
            or rest[absolute] - slack[absolute] > np.sqrt(most[squared]) * np.sqrt(most[weight])
        )

    def share_lost(self, before: Floats, after: Floats, lost: Floats) -> Floats:
        """An estimate of the sums of `lost` rows: the old sums times the share lost, by breakdown value if known."""
        had = self.rows(before[:, 1:])
        fewer = np.maximum(had - self.rows(_aligned(after, before[:, 0])), 0)
        breakdowns = had[1:, PREDICTIONS].sum() / had[0, PREDICTIONS]
        if not breakdowns or not np.allclose(fewer[1:].sum(axis=0), lost * breakdowns):
            return self.scale(before, ratio(lost, had[0]))
        matrix = self.scale(before, ratio(fewer, had))
        total = self.layout.merge_all(matrix[1:, 1:]) / breakdowns
        matrix = matrix.copy()
        matrix[0, 1:] = np.where(self._is_count | self.layout.is_largest, matrix[0, 1:], total)
        return matrix


def ratio(part: Floats, whole: Floats) -> Floats:
    """Between 0 and 1; 0 of nothing."""
    return np.clip(np.divide(part, whole, out=np.zeros(np.shape(part)), where=whole > 0), 0, 1)


def _is_weight(name: str) -> bool:
    return "weight" in name and name != "negative_weight"


def _aligned(matrix: Floats, labels: Floats) -> Floats:
    """The sums for each of these labels, which ascend."""
    sums = np.zeros((len(labels), matrix.shape[1] - 1))
    _, wanted, own = np.intersect1d(labels, matrix[:, 0], assume_unique=True, return_indices=True)
    sums[wanted] = matrix[own, 1:]
    return sums


def _without_empty_parts(matrix: Floats) -> Floats:
    return matrix.compress(np.nan_to_num(matrix[:, 1:]).any(axis=1) | (matrix[:, 0] == TOTAL), axis=0)
