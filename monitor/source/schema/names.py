"""Values from the data as names of models and breakdown values. Different values never share a name."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from sqlalchemy import and_, false, literal, true
from sqlalchemy.types import NullType

from monitor.base.errors import ConfigError
from monitor.base.sql import Sql
from monitor.config import SourceSettings
from monitor.metrics.sums import Label

NONE = "(none)"
MAX_LENGTH, MAX_VALUES, MAX_VERSIONS, MAX_MODELS = 1024, 1000, 100_000, 50_000
_RESERVED = re.compile(r"\\*\((none|other)\)")

Raw = str | bytes | None


def value_name(raw: Raw) -> str:
    if raw is None:
        return NONE
    text = _decode(raw)
    return "\\" + text if _RESERVED.fullmatch(text) else text


@lru_cache(maxsize=2 * MAX_MODELS)
def model_name(parts: tuple[Raw, ...], source: str) -> str:
    if len(parts) < 2:
        return value_name(parts[0]) if parts else source
    escaped = (None if part is None else re.sub(r"([\\/])", r"\\\1", _decode(part)) for part in parts)
    return "/".join(map(value_name, escaped))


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
    if len(columns) < 2:
        return is_value(columns[0], raw_value(name)) if columns else true() if name == source else false()
    parts = [raw_value(part) for part in re.findall(r"((?:\\.|[^\\/])*)/", name + "/", re.DOTALL)]
    if len(parts) != len(columns):
        return false()
    plain = (None if part is None else re.sub(r"\\([\\/])", r"\1", part) for part in parts)
    return and_(*(is_value(column, part) for column, part in zip(columns, plain, strict=True)))


@lru_cache(maxsize=2 * MAX_VERSIONS)
def label_number(label: Label) -> int:
    """A hash that a double holds exactly, so that it can head a row of sums."""
    digest = hashlib.blake2b(f"{label.breakdown}\0{label.value}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 12


def refuse_excess(settings: SourceSettings, models: Sequence[str], labels: Iterable[Label]) -> None:
    def fault(key: str, message: str) -> ConfigError:
        return ConfigError(f"{settings.place}.{key}: {message}")

    if len(models) > MAX_MODELS:
        raise fault("predictions.model", f"gives more than {MAX_MODELS:,} models. Is it the right column?")
    if any(len(model) > MAX_LENGTH for model in models):
        raise fault("predictions.model", f"holds a name of more than {MAX_LENGTH:,} characters")
    counts: Counter[str] = Counter()
    for breakdown, value in labels:
        if (column := settings.breakdowns.get(breakdown)) is None:
            continue
        counts[breakdown] += 1
        key = "segments" if column in settings.segments else "predictions." + breakdown.replace("horizon", "issued")
        # Versions pile up with every retraining, so their limit holds per bucket; see `decode`.
        limit = MAX_VERSIONS if key == "predictions.version" else MAX_VALUES
        if len(value) > MAX_LENGTH:
            raise fault(key, f'"{column}" holds a value of more than {MAX_LENGTH:,} characters')
        if counts[breakdown] > limit:
            raise too_many_values(settings, key, str(column), limit)


def too_many_values(settings: SourceSettings, key: str, column: str, limit: int) -> ConfigError:
    return ConfigError(
        f'{settings.place}.{key}: "{column}" gives more than {limit:,} values, too many for a breakdown. '
        "Group them with {sql: …}, or leave it out"
    )


def _decode(raw: str | bytes) -> str:
    text = raw if isinstance(raw, str) else raw.decode(errors="backslashreplace")
    return text.replace("\0", "␀")  # PostgreSQL cannot store a NUL
