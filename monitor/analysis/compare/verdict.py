"""From the sums over shared pairs to a verdict. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from monitor.analysis.compare.interval import correlated_margin, independent_margin, influences
from monitor.analysis.subject import Span
from monitor.base.errors import NoDataError
from monitor.config import SourceSettings
from monitor.history.report import Row, figures
from monitor.metrics.definition import Metric
from monitor.metrics.sums import Floats, Ints
from monitor.source.queries.shared_pairs import MEAN, SEASONAL_NAIVE, SharedSums

_FEWEST_GROUPS, _FEWEST_SERIES = 4, 10
_ALPHA = 0.05
_MOST_DECLINED = 0.25


class Difference(NamedTuple):
    """A candidate's metric minus the best one's, and its interval if the pairs allow one."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def is_clear(self) -> bool:
        return self.low is not None and self.low > 0


@dataclass(frozen=True)
class Comparison:
    """Holds the candidates' sums over the shared pairs. `who` is a position in `names`, or a baseline's number."""

    settings: SourceSettings
    names: Sequence[str]
    sums: SharedSums
    metric: Metric
    declined: Sequence[float]  # per candidate, the share of its requests that it gave no usable number for

    def total(self, who: int) -> Floats:
        return self.settings.catalog.layout.merge_all(self.sums.values[self.sums.who == who])

    def figures(self, who: int) -> Row:
        return next(figures(self.settings.catalog, self.total(who)[None]))

    def scored(self, who: int) -> int:
        return int(self.settings.catalog.sums(self.total(who))["predictions"])

    def values(self, key: str) -> list[float]:
        return [self.figures(who)[key] for who in range(len(self.names))]

    @property
    def best(self) -> int:
        return int(np.argmin(self.values(self.metric.key)))

    @property
    def confidence(self) -> float:
        """Higher with more candidates, since any two of them could differ by chance."""
        return 1 - _ALPHA / (len(self.names) * (len(self.names) - 1) / 2)

    def require_shared_pairs(self, span: Span) -> None:
        where = span.words(self.settings.grid)
        if not self.figures(0)["n"]:
            counts = ", ".join(f'"{name}" has {self.scored(who):,}' for who, name in enumerate(self.names))
            raise NoDataError(
                f"no shared pair {where}: {counts}, but no key has a prediction from each. Try `--window all`; "
                "`model-monitor report` (with `--by version`) shows each on its own pairs"
            )
        if None in self.values(self.metric.key):
            raise NoDataError(f"{self.metric.key} is undefined on the shared pairs {where}. Choose another --metric")

    def groups(self, labels: Ints) -> Ints:
        """The periods, or the key groups, that hold a shared pair."""
        return np.unique(labels[(self.sums.who == 0) & (self.settings.catalog.sums(self.sums.values)["n"] > 0)])

    def influences(self, who: int, labels: Ints) -> Floats:
        groups, values = self.groups(labels), self.sums.values
        own = (self.sums.who == who) & np.isin(labels, groups)
        grouped = np.zeros((len(groups), values.shape[1]))
        np.add.at(grouped, groups.searchsorted(labels[own]), values[own])
        return influences(self.settings.catalog, self.metric, grouped)

    def margin(self, who: int) -> float | None:
        over_time, over_keys = (
            self.influences(who, labels) - self.influences(self.best, labels)
            for labels in (self.sums.period, self.sums.key_group)
        )
        margins = [correlated_margin(over_time, self.confidence)] if len(over_time) >= _FEWEST_GROUPS else []
        # Periods do not show how much whole series differ, so the wider of the two intervals counts.
        has_series = self.settings.time_in_key is not None and len(over_keys) >= _FEWEST_SERIES
        if has_series or (not margins and len(over_keys) >= _FEWEST_GROUPS):
            margins.append(independent_margin(over_keys, self.confidence))
        return max(margins, default=None)

    def differences(self) -> dict[int, Difference]:
        values, best, found = self.values(self.metric.key), self.best, {}
        for who, value in enumerate(values):
            if who == best:
                continue
            gap = value - values[best] if value > values[best] * (1 + 1e-9) else 0.0  # else it is rounding
            margin = self.margin(who)
            found[who] = Difference(gap) if margin is None else Difference(gap, gap - margin, gap + margin)
        return found

    def verdict(self, differences: dict[int, Difference]) -> tuple[str | None, str]:
        """The winner, if there is one, and a sentence."""
        best, values, title = self.best, self.values(self.metric.key), self.metric.key.upper()
        unclear = [who for who, difference in differences.items() if not difference.is_clear]
        rival = min(unclear or differences, key=values.__getitem__)
        (gap, low, high), pairs = differences[rival], self.figures(best)["n"]
        facts = f"{title} {values[best]:.4g} against {values[rival]:.4g} on {pairs:,} shared pair{'s' * (pairs != 1)}"
        if low is None or high is None:
            facts += ", too few to tell chance from skill"
        else:
            facts += f" (difference {gap:.3g}, {100 * self.confidence:.4g}% interval {low:.3g} to {high:.3g})"
        name, other = self.names[best], self.names[rival]
        if not unclear and (objection := self._objection()):
            return None, f"There is no winner: {objection}. On the rest, {name} is ahead of {other}: {facts}."
        if not unclear:
            claim = f"better than {other}" if len(self.names) == 2 else f"the best, ahead of {other}"
            return name, f"{name} is {claim}: {facts}."
        beaten = ", ".join(self.names[who] for who in differences if who not in unclear)
        also = f" {name} is better than {beaten}." if beaten else ""
        return None, f"There is no clear difference between {name} and {other}: {facts}.{also}"

    def _objection(self) -> str | None:
        """Why the shared pairs may flatter the best: they lack the hard requests. A fair sample of them is fine."""
        sums, periods, best = self.sums, self.groups(self.sums.period), self.best
        together = (periods[0] <= sums.period) & (sums.period <= periods[-1])  # not before a start, or after an end
        unshared = [sums.unshared[together & (sums.who == who)].sum(axis=0) for who in range(len(self.names))]
        skipper = min(range(len(self.names)), key=lambda who: (unshared[who][0], who != best))
        for who, (count, absolute, squared) in enumerate(unshared):
            if who == best or not count:
                continue
            shared, mean = self.figures(who), absolute / count
            spreads = max(squared / count - mean**2, shared["mse"] - shared["mae"] ** 2, 0)
            is_harder = (
                mean - shared["mae"] > 3 * np.sqrt(spreads * (1 / count + 1 / shared["n"])) + 0.1 * shared["mae"]
            )
            # It matters if the best would lose its lead by doing twice as badly there as this rival.
            if is_harder and absolute > (shared["mae"] - self.figures(best)["mae"]) * shared["n"]:
                return (
                    f"{self.names[skipper]} skips {count / (count + shared['n']):.0%} of the requests, and the "
                    f"hard ones: {self.names[who]} has an MAE of {mean:.4g} there, and else {shared['mae']:.4g}"
                )
        if (share := self.declined[best]) - min(self.declined) > _MOST_DECLINED:
            return f"{self.names[best]} gives no number for {share:.0%} of its requests, which may be its hard ones"
        return None

    def notes(self) -> list[str]:
        notes, rows = [], [self.figures(who) for who in range(len(self.names))]
        by_mae = sorted(zip(self.names, rows, strict=True), key=lambda item: item[1]["mae"] or 0)
        for (name, own), (other, rival) in combinations(by_mae, 2):
            if own["mae"] and own["mae"] * (1 + 1e-9) < rival["mae"] and own["rmse"] > rival["rmse"] * (1 + 1e-9):
                notes.append(
                    f"MAE and RMSE rank them differently: {name} is closer on average (MAE {own['mae']:.4g} against "
                    f"{rival['mae']:.4g}), but more of its error comes in large misses, which RMSE weighs more (RMSE "
                    f"{own['rmse']:.4g} against {rival['rmse']:.4g}; largest error {own['max_error']:.4g} against "
                    f"{rival['max_error']:.4g}). Prefer {other} if one large miss costs more than several small ones."
                )
                break
        key, best = self.metric.key, self.best
        for who, words in ((MEAN, "always predicting the mean"), (SEASONAL_NAIVE, "the seasonal naive forecast")):
            baseline = self.figures(who)
            if baseline[key] is not None and baseline["n"] == rows[0]["n"] and baseline[key] <= rows[best][key]:
                notes.append(f"None of them has a lower {key.upper()} than {words}.")
        lost = [(name, self.scored(who)) for who, name in enumerate(self.names) if self.scored(who) > rows[0]["n"]]
        if lost:
            listed = ", ".join(f"{scored - rows[0]['n']:,} of the {scored:,} of {name}" for name, scored in lost)
            notes.append(f"Pairs left out because not all the models have them: {listed}.")
        if len(self.groups(self.sums.period)) < _FEWEST_GROUPS <= len(self.groups(self.sums.key_group)):
            notes.append("The pairs have too few different times, so the interval takes their keys to be independent.")
        return notes
