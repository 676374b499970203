"""What a column or expression holds, judged from a sample of its values."""

import dataclasses
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from enum import Enum, auto
from typing import Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

from sqlalchemy import String, case, cast, func, literal_column

from monitor.base.sql import ONE, ZERO, Sql, constant, quoted
from monitor.source.db.dialects import Dialect
from monitor.source.db.dialects.base import NUMBER_PATTERN

Side = Literal["p", "a", "both"]
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?)?")
# Beyond these sizes a square or a quotient overflows, or underflows, which PostgreSQL also refuses.
VALUE_LIMIT, WEIGHT_LIMIT = 1e100, 1e50
SMALLEST_EPOCH = 1e8  # in 1973. Smaller numbers are more likely years, periods, or dates in digits
MONTH_DIGITS = r"(19|20)\d\d(0[1-9]|1[0-2])"
DAY_DIGITS = MONTH_DIGITS + r"(0[1-9]|[12]\d|3[01])"


class Kind(Enum):
    UNKNOWN = auto()  # no value yet
    NUMBER = auto()
    FLAG = auto()
    TEXT = auto()
    NUMBER_TEXT = auto()
    ISO_TEXT = auto()
    INSTANT = auto()
    LOCAL = auto()  # a timestamp without a zone
    DATE = auto()
    UUID = auto()
    BYTES = auto()
    OTHER = auto()


TEXTS = (Kind.TEXT, Kind.NUMBER_TEXT, Kind.ISO_TEXT)
TIMES = (Kind.ISO_TEXT, Kind.INSTANT, Kind.LOCAL, Kind.DATE)
NUMBERS = (Kind.NUMBER, Kind.NUMBER_TEXT)
_KIND_WORDS = (
    dict.fromkeys(TEXTS, "text")
    | {Kind.NUMBER: "numbers", Kind.FLAG: "booleans", Kind.UUID: "UUIDs", Kind.BYTES: "binary values"}
    | {Kind.INSTANT: "timestamps", Kind.LOCAL: "timestamps", Kind.DATE: "dates"}
)
_OTHER_WORDS = {"timedelta": "intervals", "time": "clock times", "dict": "JSON objects"}
_OTHER_WORDS |= dict.fromkeys(("list", "tuple"), "lists")


@dataclass(frozen=True)
class Field:
    """A column or expression of one of the two tables, and the kind of value that it holds."""

    code: str  # SQL, in which the tables are `p` and `a`. With `computed`, only a name that tells fields apart
    side: Side
    column: str | None  # the column's name, unless it is an expression
    zone: ZoneInfo
    kind: Kind = Kind.UNKNOWN
    per_second: int = 1  # of an epoch number
    is_decimal: bool = False  # such a number can be too large or too small for a double, and then fail its cast
    computed: Sql | None = dataclasses.field(default=None, compare=False)

    @property
    def sql(self) -> Sql:
        return literal_column(self.code) if self.computed is None else self.computed

    def derived(self, how: str, sql: Sql, kind: Kind) -> "Field":
        """A field of the same table that we compute."""
        return Field(f"{self.code} {self.kind.name} {how}", self.side, None, self.zone, kind, computed=sql)

    def number(self, dialect: Dialect, sql: Sql) -> Sql:
        """`sql`, which holds this field's values, as a double."""
        if self.is_decimal:
            return self.finite(dialect, sql)
        if self.kind is Kind.NUMBER:
            return dialect.number(sql)
        if self.kind is Kind.FLAG:
            return dialect.number(case((sql, ONE), (~sql, ZERO)))
        return dialect.text_number(cast(sql, String))  # also text, since an enum would give its position

    def finite(self, dialect: Dialect, sql: Sql, limit: float = VALUE_LIMIT) -> Sql:
        """The same, but NULL for NaN, infinities and all else that cannot be computed with."""
        value = dialect.number(sql) if self.is_decimal else self.number(dialect, sql)
        size = func.abs(sql if self.is_decimal else value)
        return case((size.between(constant(1 / limit), constant(limit)), value), (size < ONE, constant(0.0)))

    def present(self, sql: Sql) -> Sql:
        """Whether there is a value. An empty cell that was imported as text is none."""
        return func.trim(cast(sql, String)) != quoted("") if self.kind in TEXTS else sql.is_not(None)


def classify(field: Field, sample: Sequence[Any], *, is_instant: bool) -> Field:
    """The field with the kind of most of its sample."""
    kinds = [(value, kind_of(value)) for value in sample if value is not None and value != ""]
    if not kinds:
        return field
    kind = Counter(kind for _, kind in kinds).most_common(1)[0][0]
    if kind in NUMBERS:
        size = statistics.median(abs(float(value)) for value, own in kinds if own is kind)
        is_decimal = any(isinstance(value, Decimal) for value, _ in kinds)
        return replace(field, kind=kind, per_second=units_per_second(size), is_decimal=is_decimal)
    return replace(field, kind=Kind.INSTANT if is_instant else kind)


def units_per_second(epoch: float) -> int:
    """1e11 is the year 5138 in seconds, and 1973 in milliseconds."""
    return next((unit for unit in (1, 10**3, 10**6) if epoch < 1e11 * unit), 10**9)


def is_spreadsheet_day(number: float) -> bool:
    """Whether it could count the days since 1900."""
    return 20_000 < number < 80_000


def with_alias(sql: str, old: str, new: str) -> str:
    """A user's expression with `new.` in place of each table alias among the letters `old`, outside text literals."""
    return re.sub(rf"""('[^']*')|(?<![\w."`])[{old}]\.""", lambda match: match[1] or f"{new}.", sql)


def numbers_in(sample: Sequence[Any]) -> list[float]:
    return [float(value) for value in sample if kind_of(value) in NUMBERS]


def spells_dates(sample: Sequence[Any]) -> bool:
    """Whether numbers are dates like 20240131, which as epoch seconds would all fall in 1970."""
    values = [str(value) for value in sample if value is not None]
    # Ten digits can also be epoch seconds from 2030 on, but those do not keep to valid months for long.
    return bool(values) and all(re.fullmatch(DAY_DIGITS + r"(\d\d){0,3}", value) for value in values)


def type_words(value: Any) -> str:
    """What a message calls the type of a value from a driver."""
    if isinstance(value, str) and re.fullmatch(r"[-(]*[$€£¥][\d.,]+\)?|-?[\d., ]+[$€£¥]", value):
        return "money"
    return _KIND_WORDS.get(kind_of(value)) or _OTHER_WORDS.get(type(value).__name__, f"{type(value).__name__} values")


def kind_of(value: Any) -> Kind:
    if isinstance(value, bool) or value in (b"\0", b"\1"):  # the latter is MySQL's BIT(1)
        return Kind.FLAG
    if isinstance(value, UUID):
        return Kind.UUID
    if isinstance(value, bytes | memoryview):
        return Kind.BYTES
    if isinstance(value, int | float | Decimal):
        return Kind.NUMBER
    if isinstance(value, datetime):
        return Kind.INSTANT if value.tzinfo else Kind.LOCAL
    if isinstance(value, date):
        return Kind.DATE
    if not isinstance(value, str):
        return Kind.OTHER
    if ISO_TIME.fullmatch(value):
        return Kind.ISO_TEXT
    return Kind.NUMBER_TEXT if re.match(NUMBER_PATTERN, value) else Kind.TEXT
