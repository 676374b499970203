"""One column of the key on both sides, converted so that two types that name the same thing compare equal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, String, and_, case, cast, func

from monitor.base.sql import Sql, constant, quoted
from monitor.source.db.dialects import Dialect
from monitor.source.schema.fields import ISO_TIME, NUMBERS, TEXTS, TIMES, Field, Kind

_LOCAL = (Kind.LOCAL, Kind.DATE)
_COUNTS = (Kind.NUMBER, Kind.FLAG)
_HEX = re.compile(r"[0-9a-fA-F-]{16,}")
Samples = tuple[Sequence[Any], Sequence[Any]]


@dataclass(frozen=True)
class KeyPart:
    p: Field
    a: Field
    is_time: bool
    by_bucket: bool = False  # times join if they lie in one bucket

    @property
    def joins_raw(self) -> bool:
        """Whether the two columns compare rightly as they are, which lets an index serve the join."""
        p, a = self.p, self.a
        if self.by_bucket or p.computed is not None:
            return False
        if self.is_time:
            same_unit = (p.kind, p.per_second) == (a.kind, a.per_second)
            return same_unit and (p.kind in (Kind.INSTANT, Kind.NUMBER) or (p.kind in _LOCAL and p.zone == a.zone))
        return p.kind is not Kind.UNKNOWN and (p.kind is a.kind or (p.kind in TEXTS and a.kind in TEXTS))


def holds_times(p: Field, a: Field, samples: Samples) -> bool:
    """Whether the key joins by the instant. Two texts do so only if all are times, spelled in several ways."""
    if {p.kind, a.kind} <= {*TEXTS, Kind.UNKNOWN}:
        values = [str(value) for sample in samples for value in sample]
        return all(map(ISO_TIME.fullmatch, values)) and len({re.sub(r"\d", "0", value) for value in values}) > 1
    return p.kind in TIMES or a.kind in TIMES


def can_meet(p: Field, a: Field, *, is_time: bool) -> bool:
    kinds = {p.kind, a.kind}
    if Kind.UNKNOWN in kinds or len(kinds) == 1:
        return True
    if is_time:
        return kinds <= {*TIMES, *NUMBERS}
    return bool(kinds & set(TEXTS)) or kinds in (set(_COUNTS), {Kind.UUID, Kind.BYTES})


def comparable(dialect: Dialect, p: Field, a: Field, samples: Samples) -> KeyPart:
    """For a key that is no time."""
    kinds, values = {p.kind, a.kind}, [*samples[0], *samples[1]]
    sizes = {len(value) for value in values if isinstance(value, bytes | memoryview)}
    texts = [value for value in values if isinstance(value, str)]
    spells_bytes = bool(sizes) and all(
        _HEX.fullmatch(text) and len(text.replace("-", "")) / 2 in sizes for text in texts
    )
    spell = _as_whole_number if kinds & set(_COUNTS) else _as_hex if Kind.UUID in kinds or spells_bytes else None
    if spell and len(kinds) > 1 and Kind.UNKNOWN not in kinds:
        p, a = (field.derived("as a key", spell(dialect, field), Kind.TEXT) for field in (p, a))
    return KeyPart(p, a, is_time=False)


def _as_whole_number(dialect: Dialect, field: Field) -> Sql:
    """106, 106.00 and '0106' give '106'. A double would round longer numbers, so those keep their own digits."""
    number = field.number(dialect, field.sql)
    is_whole = and_(func.abs(number) < constant(1e15), number == dialect.floor(number))
    whole = case((is_whole, cast(cast(number, BigInteger), String)), else_=cast(field.sql, String))
    words = {quoted("true"): quoted("1"), quoted("false"): quoted("0")}
    return case(words, value=func.lower(cast(field.sql, String)), else_=whole) if field.kind is Kind.TEXT else whole


def _as_hex(dialect: Dialect, field: Field) -> Sql:
    text = dialect.hex(field.sql) if field.kind is Kind.BYTES else cast(field.sql, String)
    return func.lower(func.replace(text, quoted("-"), quoted("")))
