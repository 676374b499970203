"""The indexes that would make cycles cheap, and that the source lacks."""

import hashlib
import re
from collections.abc import Iterator

from monitor.setup.checks.result import CheckResult
from monitor.source.db.connection import Database
from monitor.source.db.relations import Relation
from monitor.source.reader import Source
from monitor.source.schema.fields import TEXTS, Field, Side


def check_indexes(source: Source) -> CheckResult:
    mapping = source.mapping
    if not source.database.dialect.has_indexes:
        return CheckResult("indexes", "ok", "this engine needs none")
    rows = []
    planned: set[tuple[str, tuple[str, ...]]] = set()
    for side, fields, purpose in _wanted(source):
        relation = mapping.relation(side)
        columns = tuple(dict.fromkeys(field.column for field in fields if field.column))
        if relation.indexes is None or not columns:
            continue
        existing = [*relation.indexes, *(own for code, own in planned if code == relation.code)]
        if not any(_serves(index, columns) for index in existing):
            planned.add((relation.code, columns))
            rows.append({"statement": _statement(source.database, relation, columns, fields), "purpose": purpose})
    problems = [f"{len(rows)} missing; these would make cycles cheap"] if rows else []
    if unseen := [r.title for r in (mapping.predictions, mapping.actuals) if r and r.indexes is None]:
        advice = "Index the time, the key and `arrived` in the tables behind it"
        problems.append(f"cannot see those of {' or '.join(dict.fromkeys(unseen))}. {advice}")
    if mapping.actuals and any(not (part.is_time or part.joins_raw) for part in mapping.key):
        problems.append("the two tables' keys differ in type, so no index serves the join. Store them as one type")
    if problems:
        return CheckResult("indexes", "warning", "; ".join(problems), len(rows) or None, rows)
    return CheckResult("indexes", "ok", "none is missing", 0)


def _wanted(source: Source) -> Iterator[tuple[Side, list[Field], str]]:
    mapping, position = source.mapping, source.settings.time_in_key
    if mapping.actuals and position is not None:
        rest = [part for at, part in enumerate(mapping.key) if at != position]
        yield "p", [mapping.key[position].p], "reads one bucket"
        yield "a", [mapping.key[position].a, *(part.a for part in rest)], "finds a bucket's actuals"
    else:
        yield mapping.time.side, [mapping.time], "reads one bucket"
        if mapping.actuals:
            yield "a", [part.a for part in mapping.key], "finds a prediction's actual"
            if mapping.actual_stamp or mapping.time.side == "a":
                yield "p", [part.p for part in mapping.key], "finds an actual's predictions"
    for stamp in filter(None, [mapping.prediction_stamp, mapping.actual_stamp]):
        yield stamp.side, [stamp], "finds new rows"


def _serves(index: tuple[str, ...], columns: tuple[str, ...]) -> bool:
    return index[0] == columns[0] or set(index[: len(columns)]) == set(columns)


def _statement(database: Database, relation: Relation, columns: tuple[str, ...], fields: list[Field]) -> str:
    quote = database.dialect.quote
    name = re.sub(r"\W+", "_", "_".join([relation.title.split(".")[-1], *columns, "idx"]), flags=re.ASCII).lower()
    if len(name) > 60 or not "".join(columns).isascii():
        name = f"{name[:50]}_{hashlib.sha256(repr((relation.code, columns)).encode()).hexdigest()[:8]}"
    texts = {field.column for field in fields if field.kind in TEXTS}
    term = database.dialect.index_term
    listed = database.run(lambda via: [term(via, relation.code, c) if c in texts else quote(c) for c in columns])
    return f"CREATE INDEX {quote(name)} ON {relation.code} ({', '.join(listed)});"
