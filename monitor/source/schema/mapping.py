"""The configuration resolved against the source's real tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Select, literal_column, select, true

from monitor.base.errors import ConfigError, did_you_mean
from monitor.base.sql import constant
from monitor.config import Column, SourceSettings, Table
from monitor.source.db.connection import Database, Rejected
from monitor.source.db.relations import Relation
from monitor.source.schema.fields import NUMBERS, TEXTS, TIMES, Field, Kind, Side, classify, spells_dates

_SAMPLE_ROWS = constant(200)


@dataclass(frozen=True)
class KeyPart:
    p: Field
    a: Field
    is_time: bool

    @property
    def joins_raw(self) -> bool:
        """Whether the two columns compare rightly as they are, which lets an index serve the join."""
        p, a = self.p, self.a
        if self.is_time:
            same_unit = (p.kind, p.per_second) == (a.kind, a.per_second)
            return same_unit and (p.kind in (Kind.INSTANT, Kind.NUMBER) or (p.kind in _LOCAL and p.zone == a.zone))
        return p.kind is not Kind.UNKNOWN and (p.kind is a.kind or (p.kind in TEXTS and a.kind in TEXTS))


_LOCAL = (Kind.LOCAL, Kind.DATE)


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
    prediction_stamp: Field | None
    actual_stamp: Field | None

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        keys = [field for part in self.key for field in (part.p, part.a)]
        optional = [self.version, self.issued, self.weight, self.prediction_stamp, self.actual_stamp]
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
        columns = {part.a.column for part in self.key if part.joins_raw}
        return self.actuals is None or any(index <= columns for index in self.actuals.unique)

    @property
    def predictions_are_unique(self) -> bool:
        times = [self.time, self.issued, *(part.p for part in self.key if part.is_time)]
        # Two texts can spell one instant, and two NULLs pass a unique index.
        loose = {field.column for field in times if field and field.kind is Kind.ISO_TEXT} | self.predictions.nullable
        identity = [*(part.p for part in self.key), *self.model, self.version, self.time, self.issued]
        columns = {field.column for field in identity if field and field.side == "p"} - loose
        return any(index <= columns for index in self.predictions.unique)

    @property
    def pairs_are_unique(self) -> bool:
        return self.predictions_are_unique and self.actuals_are_unique

    @property
    def joins_in_key_order(self) -> bool:
        """Whether walking the predictions' index on their key finds them all, and nothing has to be sorted after."""
        column = self.key[0].p.column
        is_indexed = self.predictions.leads_index(column) and column not in self.predictions.nullable
        return len(self.key) == 1 and is_indexed and self.pairs_are_unique

    def relation(self, side: Side) -> Relation:
        return self.actuals if side == "a" and self.actuals else self.predictions


def resolve(database: Database, settings: SourceSettings, predictions: Relation, actuals: Relation | None) -> Mapping:
    return _Resolver(database, settings, predictions, actuals).mapping()


class _Resolver:
    def __init__(self, database: Database, settings: SourceSettings, p: Relation, a: Relation | None) -> None:
        self.database, self.settings, self.p, self.a = database, settings, p, a
        self.samples: dict[Field, Sequence[Any]] = {}

    def mapping(self) -> Mapping:
        settings, p, a = self.settings, self.settings.predictions, self.settings.actuals

        def optional(column: Column | None, key: str) -> Field | None:
            return self.field(column, key) if column else None

        time = self.time(p.time, "predictions.time") if p.time else self.time(a.time, "actuals.time")
        issued = self.time(p.issued, "predictions.issued") if p.issued else None
        version = optional(p.version, "predictions.version")
        segments = [self.field(column, f"segments[{i}]") for i, column in enumerate(settings.segments)]
        return Mapping(
            predictions=self.p,
            actuals=self.a,
            key=tuple(self.key_part(position) for position in range(len(p.key))),
            time=time,
            prediction=self.value(p.value, "predictions.value"),
            actual=self.value(a.value, "actuals.value"),
            model=tuple(self.field(column, "predictions.model") for column in p.model),
            breakdowns=(*segments, *filter(None, [version, issued])),
            version=version,
            issued=issued,
            weight=self.value(p.weight, "predictions.weight") if p.weight else None,
            quantiles=tuple(self.value(column, "predictions.quantiles") for _, column in sorted(p.quantiles.items())),
            prediction_stamp=self.stamp(p.arrived, "predictions.arrived"),
            actual_stamp=self.stamp(a.arrived, "actuals.arrived"),
        )

    def key_part(self, position: int) -> KeyPart:
        columns = self.settings.predictions.key[position], self.settings.actual_key[position]
        p = self.field(columns[0], "predictions.key")
        a = self.field(columns[1], "actuals.key") if self.a else p
        is_time = position == self.settings.time_in_key or p.kind in TIMES or a.kind in TIMES
        if is_time and position != self.settings.time_in_key and Kind.TEXT in (p.kind, a.kind):
            is_time = p.kind not in TEXTS or a.kind not in TEXTS  # free text that happens to hold dates
        if is_time:
            self.time(columns[0], "predictions.key")
            if self.a:
                self.time(columns[1], "actuals.key")
        return KeyPart(p, a, is_time)

    def time(self, column: Column | None, key: str) -> Field:
        assert column
        field = self.expect(column, key, (*TIMES, *NUMBERS), "a timestamp, a date, ISO 8601 text or an epoch number")
        if field.kind in NUMBERS and spells_dates(self.samples[field]):
            raise self.fault(key, f"{column} holds dates as digits, such as {self.example(field)}. Convert it in `sql`")
        return field

    def stamp(self, column: Column | None, key: str) -> Field | None:
        return self.expect(column, key, (*TIMES, *NUMBERS), "a time or a number") if column else None

    def value(self, column: Column, key: str) -> Field:
        field = self.field(column, key)
        # Text such as "n/a" may fill most of a column of numbers; those pairs are left out and counted.
        has_numbers = any(classify(field, [v], is_instant=False).kind in NUMBERS for v in self.samples[field] if v)
        return field if has_numbers else self.expect(column, key, (*NUMBERS, Kind.FLAG), "a number")

    def expect(self, column: Column, key: str, kinds: Sequence[Kind], wanted: str) -> Field:
        field = self.field(column, key)
        if field.kind not in (*kinds, Kind.UNKNOWN):
            hint = "Convert it with {sql: …}"
            raise self.fault(key, f"{column} holds values such as {self.example(field)}, not {wanted}. {hint}")
        return field

    def example(self, field: Field) -> str:
        return repr(str(next(value for value in self.samples[field] if value not in (None, "")))[:40])

    def fault(self, key: str, message: str) -> ConfigError:
        return ConfigError(f"{self.settings.place}.{key}: {message}")

    def field(self, column: Column, key: str) -> Field:
        table: Table = self.settings.actuals if key.startswith("actuals") else self.settings.predictions
        zone = table.timezone or (self.settings.predictions.timezone if not self.a else None) or self.settings.timezone
        sides: list[Side] = ["a" if table is self.settings.actuals else "p"]
        if key.startswith("segments"):
            sides = ["p", "a", "both"]
        elif key == "actuals.value":
            sides.append("both")
        if not self.a:
            sides = ["p"]
        if not column.sql:
            for side, relation in self.relations(sides):
                if name := relation.find(column.name):
                    return self.sampled(Field(f"{side}.{self.database.dialect.quote(name)}", side, name, zone))
            relations = [relation for _, relation in self.relations(sides)]
            hint = did_you_mean(column.name, [name for relation in relations for name in relation.columns])
            titles = " or ".join(relation.title for relation in relations)
            raise self.fault(key, f'{titles} has no column "{column.name}". {hint}')
        code = column.sql if self.a else re.sub(r"""('[^']*')|(?<![\w."`])a\.""", lambda m: m[1] or "p.", column.sql)
        failures = []
        for side in sides:
            try:
                return self.sampled(Field(f"({code}\n)", side, None, zone))
            except Rejected as error:
                failures.append(error)
        raise self.fault(key, f"the database rejects the expression: {failures[-1]}")

    def relations(self, sides: Sequence[Side]) -> list[tuple[Side, Relation]]:
        return [(side, self.a if side == "a" and self.a else self.p) for side in sides if side != "both"]

    def sampled(self, field: Field) -> Field:
        for known in self.samples:
            if (known.code, known.side, known.zone) == (field.code, field.side, field.zone):
                return known
        statement = self.rows_of(field).where(field.sql.is_not(None)).limit(_SAMPLE_ROWS)

        def read(connection: Connection) -> tuple[Sequence[Any], bool]:
            result = connection.execute(statement)
            is_instant = self.database.dialect.is_instant(result.cursor.description[0])
            return result.scalars().all(), is_instant

        sample, is_instant = self.database.run(read)
        field = classify(field, sample, is_instant=is_instant)
        self.samples[field] = sample
        return field

    def rows_of(self, field: Field) -> Select[Any]:
        if field.side != "both" or not self.a:
            return self.relations([field.side])[0][1].select(field.side, field.sql)
        # Any rows of the two tables show the expression's type; true pairs are not needed.
        tables = self.relations(["p", "a"])
        p, a = (table.select(side, literal_column("*")).limit(constant(30)).subquery(side) for side, table in tables)
        return select(field.sql).select_from(p.join(a, true()))
