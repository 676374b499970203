"""`compare --expect`: whether a model has won by enough to be promoted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from monitor.base.errors import UsageError, did_you_mean, parsing
from monitor.config.values import parse_amount
from monitor.history.report import Row


@dataclass(frozen=True)
class Gate:
    expected: str
    margin: float  # the share by which its metric must be below each rival's

    @classmethod
    def parse(cls, expected: str | None, margin: str | None, models: Sequence[str]) -> Self | None:
        if expected is None:
            if margin is not None:
                raise UsageError("--margin needs --expect, which names the model that must win")
            return None
        if expected not in models:
            raise UsageError(f'--expect: "{expected}" is not among those compared. {did_you_mean(expected, models)}')
        with parsing("--margin"):
            share = parse_amount(margin or "0").value
        if not 0 <= share < 1:
            raise UsageError("--margin: must be a share below 100%, as in 5% or 0.05")
        return cls(expected, share)

    def objections(self, rows: Sequence[Row]) -> list[str]:
        """`rows` are those of `compare`."""
        if rows[0]["winner"] != self.expected:
            return [f"{self.expected} is not the winner"]
        key = rows[0]["metric"]
        values = {row["model"]: row[key] for row in rows if not row["is_baseline"]}
        own = values.pop(self.expected)
        leads = {rival: 1 - own / value for rival, value in values.items()}
        return [
            f"the {key.upper()} of {self.expected} is {lead:.1%} below that of {rival}, short of {self.margin:.1%}"
            for rival, lead in leads.items()
            if lead < self.margin - 1e-12
        ]
