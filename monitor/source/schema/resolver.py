"""Finding each configured column in the source, and refusing one that cannot serve."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Select, String, cast, func, literal_column, null, select, true

from monitor.base.errors import ConfigError, did_you_mean
from monitor.base.sql import ONE, Sql, constant, only, quoted
from monitor.config import Column, SourceSettings, Table
from monitor.source.db.connection import Database, Rejected
from monitor.source.db.relations import Relation
from monitor.source.schema import fields, keys, shapes
from monitor.source.schema.fields import NUMBERS, SMALLEST_EPOCH, TIMES, Field, Kind, Side
from monitor.source.schema.keys import KeyPart
from monitor.source.schema.mapping import Mapping
from monitor.source.schema.periods import period_mismatch

_SAMPLE_ROWS = constant(200)
_BLANKS = ("", "0000-00-00")  # how imports and MySQL spell NULL


def resolve(database: Database, settings: SourceSettings, predictions: Relation, actuals: Relation | None) -> Mapping:
    return _Resolver(database, settings, predictions, actuals).mapping()


def resolve_stamp(database: Database, settings: SourceSettings, relation: Relation, side: Side) -> Field | None:
    """A table's `arrived` column alone, for a table that is copied to another engine."""
    key, table = ("predictions", settings.predictions) if side == "p" else ("actuals", settings.actuals)
    return _Resolver(database, settings, relation, relation).stamp(table.arrived, f"{key}.arrived")


class _Resolver:
    """Holds the two tables, and a sample of each field found so far. A `key` is a path in the configuration."""

    def __init__(self, database: Database, settings: SourceSettings, p: Relation, a: Relation | None) -> None:
        self.database, self.settings, self.p, self.a = database, settings, p, a
        self.samples: dict[Field, Sequence[Any]] = {}

    def mapping(self) -> Mapping:
        settings, p, a = self.settings, self.settings.predictions, self.settings.actuals

        time = self.time(p.time, "predictions.time") if p.time else self.time(a.time, "actuals.time")
        issued = self.time(p.issued, "predictions.issued") if p.issued else None
        version = self.field(p.version, "predictions.version") if p.version else None
        segments = [self.field(column, f"segments[{i}]") for i, column in enumerate(settings.segments)]
        dialect, names = self.database.dialect, [column.name for column in p.models]
        value = self.predicted(p.values, "predictions.models" if names else "predictions.value")
        model = [self.field(column, "predictions.model") for column in p.model]
        level = self.level(p.quantile_level) if p.quantile_level else None
        median = only(shapes.is_level(level.sql, 0.5), value.number(dialect, value.sql)) if level else None
        quantiles = [p.for_each_model(column) for _, column in sorted(p.quantiles.items())]
        no_actual = time.derived("without an actual", cast(null(), String), Kind.UNKNOWN)
        return Mapping(
            predictions=shapes.RowPerModel(**vars(self.p), models=len(names)) if names else self.p,
            actuals=self.a,
            key=tuple(self.key_part(position) for position in range(len(p.key))),
            time=time,
            prediction=value if median is None else value.derived("at the median", median, Kind.NUMBER),
            actual=self.value(a.value, "actuals.value") if a.value else no_actual,
            model=(shapes.model_of_row(names, value),) if names else tuple(model),
            breakdowns=(*segments, *filter(None, [version, issued])),
            version=version,
            issued=issued,
            weight=self.value(p.weight, "predictions.weight") if p.weight else None,
            quantiles=tuple(self.predicted(columns, "predictions.quantiles") for columns in quantiles),
            features=tuple(self.field(column, "predictions.features") for column in p.features),
            prediction_stamp=self.stamp(p.arrived, "predictions.arrived"),
            actual_stamp=self.stamp(a.arrived, "actuals.arrived"),
            level=level,
            at_level=value if level else None,
            adds_lines=a.aggregate is not None,
        )

    def predicted(self, columns: Sequence[Column], key: str) -> Field:
        """From one column, or from one for each of `models`. Not every model need have quantiles."""
        if not self.settings.predictions.models:
            return self.value(columns[0], key)
        known = [column for column in columns if column.sql or self.p.find(column.name)]
        needed = known if known and key.endswith("quantiles") else columns
        each = [self.value(column, key) if column in needed else None for column in columns]
        return shapes.number_of_row(self.database.dialect, each)

    def level(self, column: Column) -> Field:
        key = "predictions.quantile_level"
        field = self.field(column, key)
        level = shapes.level_of_row(self.database.dialect, field)
        median = self.rows_of(field).where(shapes.is_level(level.sql, 0.5)).limit(constant(1))
        if self.samples[field] and not self.database.rows(median):
            advice = "Levels lie between 0 and 1: convert others with {sql: …}"
            raise self.fault(key, f"{column} is never 0.5, and the median is the prediction. {advice}")
        return level

    def key_part(self, position: int) -> KeyPart:
        columns = self.settings.predictions.key[position], self.settings.actual_key[position]
        p = self.field(columns[0], "predictions.key")
        a = self.field(columns[1], "actuals.key") if self.a else p
        samples, is_the_time = (self.samples[p], self.samples[a]), position == self.settings.time_in_key
        is_time = is_the_time or keys.holds_times(p, a, samples)
        if not keys.can_meet(p, a, is_time=is_time):
            ours, theirs = f"{columns[0]} holds {self.example(p)}", f"{columns[1]} holds {self.example(a)}"
            message = f"cannot join: in {self.p.title}, {ours}, and in {self.a and self.a.title}, {theirs}"
            raise self.fault("actuals.key", f"{message}. Convert one with {{sql: …}}")
        if not is_time:
            return keys.comparable(self.database.dialect, p, a, samples)
        self.time(columns[0], "predictions.key")
        if self.a:
            self.time(columns[1], "actuals.key")
        by_bucket = is_the_time and self.settings.actuals.aggregate is not None
        if by_bucket and (problem := period_mismatch(self.database, self.p, p, self.settings)):
            raise self.fault("bucket", f"`aggregate` adds up the lines of each {self.settings.bucket}, but {problem}")
        return KeyPart(p, a, is_time, by_bucket)

    def time(self, column: Column | None, key: str) -> Field:
        assert column
        field = self.expect(column, key, (*TIMES, *NUMBERS), "a timestamp, a date, ISO 8601 text or an epoch number")
        if field.kind in NUMBERS and fields.spells_dates(self.samples[field]):
            raise self.fault(key, f"{column} holds dates as digits: {self.example(field)}. Convert it in `sql`")
        if field.kind in NUMBERS and max(map(abs, fields.numbers_in(self.samples[field]))) < SMALLEST_EPOCH:
            doubt = "too small for epoch times. If they are years, days or periods, convert them with {sql: …}"
            raise self.fault(key, f"{column} holds {self.example(field)}, {doubt}")
        return field

    def stamp(self, column: Column | None, key: str) -> Field | None:
        return self.expect(column, key, (*TIMES, *NUMBERS), "a time or a number") if column else None

    def value(self, column: Column, key: str) -> Field:
        field = self.field(column, key)
        # Text such as "n/a" may fill most of a column of numbers; those pairs are left out and counted.
        has_numbers = fields.numbers_in(self.samples[field])
        return field if has_numbers else self.expect(column, key, (*NUMBERS, Kind.FLAG), "a number")

    def expect(self, column: Column, key: str, kinds: Sequence[Kind], wanted: str) -> Field:
        field = self.field(column, key)
        if field.kind not in (*kinds, Kind.UNKNOWN):
            raise self.fault(key, f"{column} holds {self.example(field)}, not {wanted}. Convert it with {{sql: …}}")
        return field

    def example(self, field: Field) -> str:
        value = next(value for value in self.samples[field] if value not in (None, ""))
        return f"{fields.type_words(value)} such as {str(value)[:40]!r}"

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
        if self.settings.actuals.aggregate:  # lines are added up before they meet a prediction
            sides = [side for side in sides if side != "both"]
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
        code = column.sql if self.a else fields.with_alias(column.sql, "a", "p")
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

        def read(connection: Connection, *where: Sql) -> tuple[Sequence[Any], bool]:
            result = connection.execute(self.rows_of(field).where(field.sql.is_not(None), *where).limit(_SAMPLE_ROWS))
            is_instant = self.database.dialect.is_instant(result.cursor.description[0])
            return result.scalars().all(), is_instant

        sample, is_instant = self.database.run(read)
        if any(isinstance(value, str) and value[:10] in _BLANKS for value in sample):
            is_filled = func.substr(cast(field.sql, String), ONE, constant(10)).not_in(list(map(quoted, _BLANKS)))
            sample, is_instant = self.database.run(lambda connection: read(connection, is_filled))
        field = fields.classify(field, sample, is_instant=is_instant)
        self.samples[field] = sample
        return field

    def rows_of(self, field: Field) -> Select[Any]:
        if field.side != "both" or not self.a:
            return self.relations([field.side])[0][1].select(field.side, field.sql)
        # Any rows of the two tables show the expression's type; true pairs are not needed.
        tables = self.relations(["p", "a"])
        p, a = (table.select(side, literal_column("*")).limit(constant(30)).subquery(side) for side, table in tables)
        return select(field.sql).select_from(p.join(a, true()))
