"""The configuration resolved against the source's real tables."""

from dataclasses import dataclass
from functools import cached_property

from monitor.source.db.relations import Relation
from monitor.source.schema.fields import Field, Kind, Side
from monitor.source.schema.keys import KeyPart


@dataclass(frozen=True)
class Mapping:
    predictions: Relation
    actuals: Relation | None  # None where the actual is in the prediction's row
    key: tuple[KeyPart, ...]
    time: Field
    prediction: Field
    actual: Field
    model: tuple[Field, ...]
    breakdowns: tuple[Field, ...]  # in the order of the settings; `horizon` has the issue time here
    version: Field | None
    issued: Field | None
    weight: Field | None
    quantiles: tuple[Field, ...]
    features: tuple[Field, ...]
    prediction_stamp: Field | None
    actual_stamp: Field | None
    level: Field | None  # with a row for each quantile, its level. `prediction` is then NULL outside the median's row
    at_level: Field | None  # and each such row's own value
    adds_lines: bool

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        keys = [field for part in self.key for field in (part.p, part.a)]
        optional = [self.version, self.issued, self.weight, self.prediction_stamp, self.actual_stamp]
        optional += [self.level, self.at_level, *self.features]
        listed = [*keys, self.time, self.prediction, self.actual, *self.model, *self.breakdowns, *self.quantiles]
        return tuple(dict.fromkeys([*listed, *filter(None, optional)]))

    @property
    def is_provisional(self) -> bool:
        """Whether a column whose type decides the SQL has shown no value yet. Values and labels can do without."""
        keys = [field for part in self.key for field in (part.p, part.a)]
        typed = [*keys, self.time, self.issued, self.prediction_stamp, self.actual_stamp]
        return any(field and field.kind is Kind.UNKNOWN for field in typed)

    @property
    def actuals_are_unique(self) -> bool:
        if self.adds_lines:
            return False
        columns = {part.a.column for part in self.key if part.joins_raw}
        return self.actuals is None or any(index <= columns for index in self.actuals.unique)

    @property
    def predictions_are_unique(self) -> bool:
        times = [self.time, self.issued, *(part.p for part in self.key if part.is_time)]
        # Two texts can spell one instant, and two NULLs pass a unique index.
        loose = {field.column for field in times if field and field.kind is Kind.ISO_TEXT} | self.predictions.nullable
        identity = [*(part.p for part in self.key), *self.model, self.version, self.time, self.issued]
        columns = {field.column for field in identity if field and field.side == "p"} - loose
        return not self.level and any(index <= columns for index in self.predictions.unique)

    @property
    def pairs_are_unique(self) -> bool:
        return self.predictions_are_unique and self.actuals_are_unique

    def relation(self, side: Side) -> Relation:
        return self.actuals if side == "a" and self.actuals else self.predictions
