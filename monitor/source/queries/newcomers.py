"""How many of a cell's rows have a new stamp. It tells new rows from returning ones, and shows a hidden loss."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlalchemy import and_, bindparam, func, select
from sqlalchemy.types import NullType

from monitor.base.sql import ONE, Sql, only
from monitor.base.times import DAY
from monitor.metrics.sums import CellKey
from monitor.source.changes.cursor import News, load_stamp
from monitor.source.changes.stamps import StampColumn
from monitor.source.pairing.join import Scope
from monitor.source.reader import Source
from monitor.source.schema.fields import Kind, Side
from monitor.source.schema.names import model_name


class Newcomers(NamedTuple):
    """Each pair of counts is of predictions and of actuals."""

    stamped: tuple[int, int]
    new: tuple[int, int] | None  # those whose key lies above all keys seen before; None unless keys are numbers
    has_own_actuals: bool  # in a table of their own


def newcomers(source: Source, cells: Collection[CellKey], seen: Mapping[str, Any]) -> dict[CellKey, Newcomers]:
    """Of the rows stamped after those in `seen`. Nothing is known unless every table has such a stamp."""
    mapping, grid = source.mapping, source.settings.grid
    span = grid.start(min(bucket for _, bucket in cells)), grid.start(max(bucket for _, bucket in cells) + 1)
    scope, found = source.scope(*span), []
    for field in [mapping.prediction_stamp, *([mapping.actual_stamp] if mapping.actuals else [])]:
        if field is None or field.kind is Kind.UNKNOWN:
            return {}
        stamps = StampColumn(source.database, mapping.relation(field.side), scope.time_column(field))
        if stamps.name not in seen:
            return {}
        found.append((stamps, News(load_stamp(seen[stamps.name]), strictly=True)))
    top_key = _top_key(source, span[1], *found[0])
    counts = [_count(source, source.scope(*span), span, stamps, news, top_key) for stamps, news in found]
    answer = {}
    for key in cells:
        predictions, actuals = (own.get(key, (0, 0, 0)) for own in (counts[0], counts[-1]))
        new = None if top_key is None else (predictions[1], predictions[2])
        answer[key] = Newcomers((predictions[0], actuals[0]), new, mapping.actuals is not None)
    return answer


def _top_key(source: Source, stop: float, stamps: StampColumn, news: News) -> Any:
    """The highest key among the rows seen. None unless some lie after `stop`, as the last rows may just be revised."""
    mapping, later = source.mapping, (stop, stop + 366 * DAY)
    key, scope = mapping.key[0].p, source.scope(*later)
    if len(mapping.key) > 1 or key.kind is not Kind.NUMBER or mapping.time.side != "p" or news.low is None:
        return None
    was_seen = stamps.sql <= bindparam("low", news.low, type_=NullType())
    any_later = mapping.predictions.select("p", ONE).where(was_seen, scope.within(mapping.time, "span")).limit(ONE)
    if not source.database.rows(any_later, scope.bounds.values({"span": later})):
        return None
    return source.database.rows(mapping.predictions.select("p", func.max(key.sql)).where(was_seen))[0][0]


def _count(
    source: Source, scope: Scope, span: tuple[float, float], stamps: StampColumn, news: News, top_key: Any
) -> dict[CellKey, tuple[int, ...]]:
    """Per cell the rows with such a stamp; the new predictions among them; and those of these that have an actual."""
    mapping, side = scope.mapping, stamps.field.side
    where: dict[Side, list[Sql]] = {"p": [], "a": []}
    where[side].append(stamps.condition(news))
    where[mapping.time.side].append(scope.within(mapping.time, "span"))
    rows = scope.join(where["p"], where["a"], outer=side == mapping.time.side == "p")
    columns = {"bucket": rows.time_column(mapping.time).bucket(scope.settings.grid), **rows.models}
    groups, new_keys = list(columns), {}
    if top_key is not None:
        key = rows.raw(mapping.key[0].p)
        is_new = key > bindparam("top_key", top_key, type_=NullType())
        new_keys = {"predicted": only(is_new, key), "answered": only(and_(is_new, rows.has_actual_row), key)}
    listed = rows.select(columns | new_keys).subquery().c
    by = [listed[name] for name in groups]
    query = select(*by, func.count(), *(func.count(listed[name].distinct()) for name in new_keys)).group_by(*by)
    answer = source.database.rows(query, scope.bounds.values({"span": span}) | stamps.values(news))
    return {
        (model_name(tuple(row[1 : len(by)]), scope.settings.name), int(row[0])): tuple(row[len(by) :]) for row in answer
    }
