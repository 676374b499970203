"""Values from the data as names of models and breakdown values. Different values never share a name."""

import hashlib
import logging
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from sqlalchemy import and_, false, literal, true
from sqlalchemy.types import NullType

from monitor.base.sql import Sql
from monitor.config import SourceSettings
from monitor.metrics.sums import Label

log = logging.getLogger(__name__)
NONE, OTHER = "(none)", "(other)"
MODEL = ""  # in place of a breakdown's name, where models are treated like its values
MAX_LENGTH, MAX_VALUES, MAX_VERSIONS, MAX_MODELS = 1024, 1000, 100_000, 50_000
_RESERVED = re.compile(r"\\*\((none|other)\)")

Raw = str | bytes | None


class Limit(NamedTuple):
    most: int
    excess: str  # the message for a column that has more


def value_name(raw: Raw) -> str:
    if raw is None:
        return NONE
    text = _decode(raw)
    return _shorten("\\" + text if _RESERVED.fullmatch(text) else text)


@lru_cache(maxsize=2 * MAX_MODELS)
def model_name(parts: tuple[Raw, ...], source: str) -> str:
    if len(parts) < 2:
        return value_name(parts[0]) if parts else source
    escaped = (None if part is None else re.sub(r"([\\/])", r"\\\1", _decode(part)) for part in parts)
    return _shorten("/".join(map(value_name, escaped)))


def is_verbatim(name: str) -> bool:
    """Whether a name equals the source's value: nothing in it was escaped or shortened."""
    return len(name) < MAX_LENGTH and not _RESERVED.fullmatch(name) and "␀" not in name and "\\x" not in name


def breakdown_value(settings: SourceSettings, breakdown: str, raw: Raw) -> str:
    if raw is not None and breakdown == "horizon" and settings.predictions.issued:
        return settings.grid.spell(int(float(raw)))
    return value_name(raw)


def raw_value(name: str) -> str | None:
    """The inverse of `value_name`."""
    if name == NONE:
        return None
    return name[1:] if name.startswith("\\") and _RESERVED.fullmatch(name) else name


def is_value(column: Sql, raw: str | None) -> Sql:
    return column.is_(None) if raw is None else column == literal(raw.replace("␀", "\0"), NullType())


def is_model(columns: Sequence[Sql], name: str, source: str) -> Sql:
    """Whether the model columns hold the model of this name."""
    if not columns:
        return true() if name == source else false()
    parts = model_parts(name, len(columns))
    return and_(*map(is_value, columns, parts)) if parts else false()


def model_parts(name: str, columns: int) -> list[str | None]:
    """The inverse of `model_name`; empty if so many columns cannot give this name."""
    if columns < 2:
        return [raw_value(name)] * columns
    parts = [raw_value(part) for part in re.findall(r"((?:\\.|[^\\/])*)/", name + "/", re.DOTALL)]
    return [part and re.sub(r"\\([\\/])", r"\1", part) for part in parts] if len(parts) == columns else []


@lru_cache(maxsize=2 * MAX_VERSIONS)
def label_number(label: Label) -> int:
    """A hash that a double holds exactly, so that it can head a row of sums."""
    digest = hashlib.blake2b(f"{label.breakdown}\0{label.value}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 12


def limit_of(settings: SourceSettings, breakdown: str) -> Limit:
    """For one breakdown, or for MODEL."""
    if breakdown == MODEL:
        return Limit(MAX_MODELS, f"predictions.model: gives more than {MAX_MODELS:,} models")
    column = settings.breakdowns[breakdown]
    key = "segments" if column in settings.segments else "predictions." + breakdown.replace("horizon", "issued")
    most = MAX_VERSIONS if key == "predictions.version" else MAX_VALUES  # each model has versions of its own
    return Limit(most, f'{key}: "{column}" gives more than {most:,} values')


def _shorten(name: str) -> str:
    if len(name) <= MAX_LENGTH:
        return name
    mark = f"…(shortened {hashlib.blake2b(name.encode(errors='replace'), digest_size=8).hexdigest()})"
    _warn_of_length()
    return name[: MAX_LENGTH - len(mark)] + mark


@cache
def _warn_of_length() -> None:
    """Cached, so that it is said once."""
    log.warning("models' names and breakdown values of more than %s characters are shortened", f"{MAX_LENGTH:,}")


def _decode(raw: str | bytes) -> str:
    text = raw if isinstance(raw, str) else raw.decode(errors="backslashreplace")
    return text.replace("\0", "␀")  # PostgreSQL cannot store a NUL
