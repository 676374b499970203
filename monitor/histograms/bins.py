"""Which bin a value falls in. Bins never move, so that counts of any age add up."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from monitor.config import SourceSettings
from monitor.metrics.sums import Floats

# Columns that every source has. Features are numbered from 1.
PREDICTION, ERROR = 0, -1
PREDICTED = -2  # no count: its one bin holds the sum of the predictions
PREDICTION_NAME, VOLUME_NAME = "(prediction)", "(volume)"

# Bins that hold no range of numbers. ODD is a value of the wrong type; OTHER, a category past the limit.
NULL, ODD, OTHER = -32_000, -31_000, 32_000
UNSCALED = -30_000  # a number of a model that has no scale for it yet; never stored
MAX_CATEGORIES, MAX_CATEGORY_LENGTH = 250, 100
COARSE = 4  # the least detail of a `Scale`
ERROR_DETAIL = 20  # bins for each factor of e, which keeps a percentile within 2.6%


class Scale(NamedTuple):
    """The bin of x is floor(detail · sign(x − centre) · ln(1 + abs(x − centre) / spread))."""

    centre: float
    spread: float
    detail: int


def detail_of(column: int, rows_per_bucket: float) -> int:
    """Fine bins show a default or a fallback that some rows share. A busy model would fill too many of them."""
    return COARSE if rows_per_bucket >= 60 else 32 if column == PREDICTION else 16


def scale_of(sample: Floats, detail: int) -> Scale:
    """Too small a spread only adds bins, while too large a one merges them, so outliers are capped."""
    centre = float(np.median(sample))
    distance = np.abs(sample - centre)
    spread = np.minimum(distance, np.quantile(distance, 0.98, method="lower")).mean()
    return Scale(centre, max(float(spread or abs(centre) / 100 or 1e-3), 1e-100), detail)


@dataclass
class BinnedColumn:
    identity: str  # the column or expression, as configured
    is_number: bool | None = None  # None until it has shown a value
    categories: list[str] = field(default_factory=list)  # in the order of their bins
    is_identifier: bool = False  # text that hardly repeats, of which only the NULLs are counted
    scales: dict[str, Scale] = field(default_factory=dict)  # of numbers, by model

    def lower_edge(self, model: str, number: int) -> float:
        centre, spread, detail = self.scales[model]
        return centre + math.copysign(math.expm1(abs(number) / detail), number) * spread

    def admit(self, rows: Mapping[str, float], oldest: Collection[str] = ()) -> dict[str, int]:
        """Each category's bin, given its rows in one read. New ones get bins while there is room, largest first.

        Numbers are set aside in a column that began with words. In its first read, the `oldest` categories tell that.
        """
        self.is_identifier |= len(rows) > max(4 * MAX_CATEGORIES, sum(rows.values()) * 0.9)
        known = {category: number for number, category in enumerate(self.categories)}
        holds_words = bool(known or oldest) and not any(map(_is_number, known or oldest))
        for category, _ in Counter({c: n for c, n in rows.items() if c not in known}).most_common():
            if holds_words and _is_number(category):
                known[category] = ODD
            elif len(self.categories) < MAX_CATEGORIES and not self.is_identifier:
                known[category] = len(self.categories)
                self.categories.append(category)
        return {category: known.get(category, OTHER) for category in rows}


@dataclass
class Bins:
    """One source's columns by number, with each model's scales. A column stays when it leaves the configuration."""

    columns: list[BinnedColumn] = field(default_factory=lambda: [BinnedColumn(PREDICTION_NAME, is_number=True)])

    @classmethod
    def from_json(cls, data: list[dict[str, Any]] | None, settings: SourceSettings) -> Self:
        bins = cls([BinnedColumn(**column) for column in data]) if data else cls()
        known = {column.identity for column in bins.columns}
        identities = (feature.sql or feature.name for feature in settings.predictions.features)
        bins.columns += [BinnedColumn(identity) for identity in identities if identity not in known]
        return bins

    def to_json(self) -> list[dict[str, Any]]:
        return [vars(column) for column in self.columns]

    def watched(self, settings: SourceSettings) -> list[tuple[int, str]]:
        """The number and the name of the prediction, and then of each feature in the configuration's order."""
        numbers = {column.identity: number for number, column in enumerate(self.columns)}
        features = settings.predictions.features if settings.built_in("inputs") else ()
        return [(PREDICTION, PREDICTION_NAME), *((numbers[f.sql or f.name], str(f)) for f in features)]


def _is_number(text: str) -> bool:
    return text.lstrip("-").replace(".", "", 1).isdigit()
