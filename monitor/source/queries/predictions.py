"""The predictions of a span of buckets with their features, read without the actuals."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, FromClause, Select, String, and_, cast, func, literal, select
from sqlalchemy.types import NullType

from monitor.base.sql import ONE, Sql, constant, only, quoted
from monitor.histograms.bins import MAX_CATEGORY_LENGTH, BinnedColumn
from monitor.source.db.connection import Rows
from monitor.source.pairing.join import JoinedRows
from monitor.source.reader import Source
from monitor.source.schema.fields import Field
from monitor.source.schema.shapes import is_level

SAMPLE_ROWS = 400


class PredictionRows:
    """Holds one statement's `rows`: model0…, bucket, issued (for forecasts), and value0… for the watched columns.

    A value is a finite number, a category, 1 for an identifier, or NULL. `odd1…` mark text in a column of numbers.
    """

    def __init__(
        self,
        source: Source,
        columns: Sequence[BinnedColumn],
        start: int,
        stop: int,
        models: Collection[str],
        *,
        merged: bool = False,
    ) -> None:
        """With `merged`, a prediction that the table repeats stands once, which takes a sort."""
        self._database, grid = source.database, source.settings.grid
        self._span = grid.start(start), grid.start(stop)
        self.scope = scope = source.scope(*self._span)
        mapping, dialect = scope.mapping, scope.dialect
        where = [is_level(mapping.level.sql, 0.5)] if mapping.level else []
        if source.can_select(frozenset(models)):
            where.append(dialect.text(mapping.model[0].sql).in_([literal(name, NullType()) for name in models]))
        within = [scope.within(mapping.time, "pairs")]
        rows = scope.alone("p", where + within) if mapping.time.side == "p" else scope.join(where, within, outer=False)
        time = rows.time_column(mapping.time)
        self._start = time.bucket_start(grid)
        listed = rows.models | {"bucket": time.bucket(grid) if self._start is None else self._start}
        if mapping.issued:
            listed["issued"] = rows.time_column(mapping.issued).bucket(grid)
        for i, (column, field) in enumerate(zip(columns, (mapping.prediction, *mapping.features), strict=False)):
            listed |= self._values(rows, i, column, field)
        if merged:
            listed["place"] = self._place(rows)
        self.rows: FromClause = scope.layer(rows.select(listed))
        if merged:
            self.rows = select(self.rows).where(self.rows.c.place == ONE).subquery()
        self.models = [self.rows.c[name] for name in rows.models]

    def bucket_number(self, bucket: Sql) -> Sql:
        """The column `bucket` may only tell buckets apart."""
        scope = self.scope
        return (
            bucket if self._start is None else scope.time_column(scope.mapping.time, bucket).bucket(scope.settings.grid)
        )

    def run(self, statement: Select[Any]) -> Rows:
        values = self.scope.bounds.values({"pairs": self._span})

        def ask(connection: Connection) -> Rows:
            self.scope.dialect.join_in_bulk(connection)
            self.scope.dialect.read_serially(connection)
            result = connection.execute(statement.execution_options(many_numbers=True), values)
            return result.cursor.fetchall()  # the driver's own tuples, which take half the time of SQLAlchemy's rows

        return self._database.run(ask)

    def sample(self, positions: Sequence[int], buckets: Collection[int]) -> Rows:
        """The model's columns and these values, for some rows of each model, taken evenly from these buckets."""
        rows, values = self.rows, [self.rows.c[f"value{i}"] for i in positions]
        turn = func.row_number().over(partition_by=[*self.models, rows.c.bucket]).label("turn")
        is_wanted = self.bucket_number(rows.c.bucket).in_([constant(bucket) for bucket in sorted(buckets)])
        turns = select(*self.models, *values, turn).where(is_wanted).subquery()
        shown = list(turns.c)[:-1]
        place = (
            func.row_number().over(partition_by=shown[: len(self.models)] or None, order_by=turns.c.turn).label("place")
        )
        placed = select(*shown, place).where(turns.c.turn <= constant(SAMPLE_ROWS)).subquery().c
        return self.run(select(*list(placed)[:-1]).where(placed.place <= constant(SAMPLE_ROWS)))

    def _values(self, rows: JoinedRows, i: int, column: BinnedColumn, field: Field) -> dict[str, Sql]:
        raw, dialect = rows.raw(field), self.scope.dialect
        if column.is_number:
            is_odd = and_(field.number(dialect, raw).is_(None), func.trim(cast(raw, String)) != quoted(""))
            return {f"value{i}": rows.finite(field)} | ({f"odd{i}": only(is_odd)} if i else {})
        if column.is_identifier or column.is_number is None:
            return {f"value{i}": only(field.present(raw))}
        text = func.substr(cast(raw, String), ONE, constant(MAX_CATEGORY_LENGTH))
        return {f"value{i}": only(field.present(raw), dialect.exact(text))}

    def _place(self, rows: JoinedRows) -> Sql:
        """1 for the last to arrive of each prediction's rows."""
        mapping = self.scope.mapping
        same = [*rows.keys.values(), *rows.models.values()]
        same += [rows.label(mapping.version)] if mapping.version else []
        times = [field for field in (mapping.time, mapping.issued) if field and field.side == "p"]
        same += [rows.time_column(field).micros() for field in times]
        stamps = [rows.stamp(mapping.prediction_stamp)] if mapping.prediction_stamp else []
        order = [self.scope.dialect.newest_first(sql) for sql in (*stamps, rows.finite(mapping.prediction))]
        return func.row_number().over(partition_by=same, order_by=order)
