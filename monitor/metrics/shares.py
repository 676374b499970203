"""A change in MAE, split among the values of a breakdown."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from monitor.metrics.sums import Bools, Floats, Sums


@dataclass(frozen=True)
class Shares:
    """A row for each value. Over all of them, `worse` and `moved` add up to the change in MAE."""

    breakdown: str
    values: list[str]
    before: Sums
    after: Sums

    @cached_property
    def traffic_before(self) -> Floats:
        return _shares(self.before["weight"])

    @cached_property
    def traffic(self) -> Floats:
        return _shares(self.after["weight"])

    @cached_property
    def error_share(self) -> Floats:
        return _shares(self.after["absolute"])

    @cached_property
    def overall_before(self) -> float:
        return float(np.nansum(self.traffic_before * mae(self.before)))

    @cached_property
    def usual(self) -> Floats:
        """A value that is new has no past of its own, so it is held to the model's."""
        return np.where(self.before["weight"] > 0, mae(self.before), self.overall_before)

    @cached_property
    def worse(self) -> Floats:
        """What comes from the value's own error having changed."""
        return np.nan_to_num(self.traffic * (mae(self.after) - self.usual))

    @cached_property
    def moved(self) -> Floats:
        """What comes from traffic moving to, or from, a value that was harder or easier than the rest."""
        return (self.traffic - self.traffic_before) * (self.usual - self.overall_before)

    @cached_property
    def is_new(self) -> Bools:
        """Also where a trial, or the first hour of a rollout, lies in the baseline."""
        return self.traffic_before < self.traffic / 10


def mae(sums: Sums) -> Floats:
    """NaN where there are no pairs."""
    with np.errstate(all="ignore"):
        return sums.mean("absolute")


def _shares(amounts: Floats) -> Floats:
    return amounts / amounts.sum() if amounts.sum() else np.zeros_like(amounts)
