"""The kinds of value that a configuration holds, each parsed from its YAML text."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainValidator, ValidationInfo, model_validator
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from monitor.base.drivers import BACKENDS
from monitor.base.errors import did_you_mean
from monitor.base.times import Duration, parse_instant


class InvalidKey(ValueError):
    """A fault in the key at `path`, relative to the section that raises it."""

    def __init__(self, path: str, message: str) -> None:
        super().__init__(message)
        self.path = path


def refuse_repeats(path: str, what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidKey(path, f'more than one {what} is named "{name}"')


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in known:
                # A line that lacks its colon or its key turns a URL, and its password, into a key.
                shown = key if re.fullmatch(r"[\w .-]{1,60}", str(key)) else "…"
                raise InvalidKey(shown, f"unknown key. {did_you_mean(str(key), known)}")
        return {key: value for key, value in data.items() if value is not None}


class Column(Section):
    """A column by its name, or an expression in `sql`, with `name` as its title."""

    name: str = ""
    sql: str = ""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.name and not self.sql:
            raise ValueError("needs a column's name or {sql: …}")
        return self

    def same_as(self, other: "Column") -> bool:
        return (self.sql or self.name.casefold()) == (other.sql or other.name.casefold())

    def __str__(self) -> str:
        return self.name or self.sql


@dataclass(frozen=True)
class Amount:
    """A number, which may have been written as a percentage."""

    value: float
    in_percent: bool


def _text(value: Any) -> str:
    if isinstance(value, dict | list | tuple):
        raise ValueError("must be a single value")
    return str(value)


def parse_amount(value: Any) -> Amount:
    text = _text(value).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f'"{text}" is not a number. Write it as 12, 0.1 or 10%')
    return Amount(number / 100, True) if text.endswith("%") else Amount(number, False)


def parse_zone(value: Any) -> ZoneInfo:
    try:
        return ZoneInfo(_text(value))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'unknown time zone "{value}". {did_you_mean(str(value), available_timezones())}') from None


def _time_text(value: Any) -> str:
    parse_instant(_text(value))
    return _text(value)


def _directory(info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("directory", "."))


def parse_url(text: str, directory: Path = Path()) -> URL:
    """A database URL with its driver named and its path made absolute. No message quotes it."""
    try:
        url = make_url(text.strip())
    except (ArgumentError, ValueError):
        raise ValueError("is not a database URL. Write it as postgresql://user:password@host/database") from None
    backend = url.get_backend_name()
    if backend not in BACKENDS:
        raise ValueError(f'"{backend}" is not a supported database. {did_you_mean(backend, BACKENDS)}')
    url = url.set(drivername=BACKENDS[backend].driver)
    if BACKENDS[backend].file_mark:
        if url.database in (None, "", ":memory:"):
            raise ValueError(f"needs the path of a file, as in {backend}:///data.db")
        return url.set(database=str((directory / str(url.database).removeprefix("file:")).resolve()), query={})
    # The rest of such a password would be taken for the host, and so appear in connection errors.
    if url.password and re.search(r"://[^:/]*:[^@]*@[^=]*@", text):
        raise ValueError('has an "@" in its password. Write it as %40')
    return url


def parse_path(text: str, directory: Path = Path()) -> Path:
    """An absolute path, or one in an object store, whose first part is then `s3:`. No message quotes it."""
    scheme = re.match(r"(\w+)://", text)
    if not scheme:
        return (directory / Path(text).expanduser()).absolute()
    if not re.fullmatch(r"s3a?://[\w.-]+(/.*)?", text):
        raise ValueError("must be a local path, or as in s3://bucket/folder with any credentials in the environment")
    return Path("s3:", text[scheme.end() :])


def parse_address(value: Any) -> tuple[str, int]:
    host, _, port = _text(value).rpartition(":")
    if not port.isdigit() or int(port) > 65535:
        raise ValueError(f'"{value}" is not an address. Write it as 127.0.0.1:8900')
    return host.strip("[]") or ("0.0.0.0" if ":" in str(value) else "127.0.0.1"), int(port)


WEEKDAYS = ("thursday", "friday", "saturday", "sunday", "monday", "tuesday", "wednesday")  # from 1970-01-01 on


def _weekday(value: Any) -> str:
    if (name := _text(value).casefold()) not in WEEKDAYS:
        raise ValueError(f'"{value}" is no day of the week. {did_you_mean(name, WEEKDAYS)}')
    return name


Item = TypeVar("Item")
Weekday = Annotated[str, PlainValidator(_weekday)]
OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])]
Span = Annotated[Duration, PlainValidator(lambda value: Duration.parse(_text(value)))]
Number = Annotated[Amount, PlainValidator(parse_amount)]
Zone = Annotated[ZoneInfo, PlainValidator(parse_zone)]
TimeText = Annotated[str, PlainValidator(_time_text)]  # kept as text: its zone is the source's
Address = Annotated[tuple[str, int], PlainValidator(parse_address)]
Url = Annotated[URL, PlainValidator(lambda value, info: parse_url(_text(value), _directory(info)))]
FilePath = Annotated[Path, PlainValidator(lambda v, info: parse_path(_text(v), _directory(info)))]
