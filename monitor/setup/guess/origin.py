"""What `init` was pointed at, and how the configuration names it without a password."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import URL, make_url

from monitor.base.drivers import BACKENDS, backend_of, secret_keys
from monitor.base.errors import UsageError
from monitor.config.values import parse_path, parse_url
from monitor.source.files.listing import is_remote, spelled

_VARIABLES = ("MONITOR_SOURCE_URL", "MONITOR_SECOND_URL")


@dataclass(frozen=True)
class FromEnvironment:
    """A URL with a password, which the configuration names only by its variable."""

    variable: str
    value: str = field(repr=False)


@dataclass(frozen=True)
class Origin:
    url: URL | None = None
    file: Path | None = None
    written_url: str | FromEnvironment = ""  # for the configuration
    export: str = ""  # the command that sets the variable, where it is not set yet


def find_origins(places: list[str], directory: Path) -> list[Origin]:
    """`directory` is the configuration's."""
    return [_origin(place, directory, variable) for place, variable in zip(_in_hub(places), _VARIABLES, strict=False)]


def _in_hub(places: list[str]) -> list[str]:
    """A forecast hub's root stands for its forecasts and its target data."""
    forecasts, targets = (Path(places[0]).expanduser() / name for name in ("model-output", "target-data"))
    if places[1:] or "://" in places[0] or not forecasts.is_dir() or not targets.is_dir():
        return places
    return [str(forecasts), str(min([*targets.glob("time-series*")] or [*targets.glob("target*")] or [targets]))]


def _origin(text: str, directory: Path, variable: str) -> Origin:
    if not (url := _database_url(text)):
        try:
            return Origin(file=parse_path(text))
        except ValueError as error:
            raise UsageError(f"the file: {error}") from None
    if backend_of(url).file_mark:
        return Origin(url, written_url=f"{url.drivername}:///{relative(Path(str(url.database)), directory)}")
    given = make_url(text.strip())
    secrets = secret_keys(given)
    if not given.password and not secrets:
        return Origin(url, written_url=text.strip())
    # After `init "$DATABASE_URL"`, that variable serves.
    if holders := sorted(name for name, value in os.environ.items() if value == text and re.fullmatch(r"\w\w+", name)):
        return Origin(url, written_url=FromEnvironment(holders[0], text))
    masked = given.update_query_dict(dict.fromkeys(secrets, "PASSWORD")).render_as_string().replace("***", "PASSWORD")
    return Origin(url, written_url=FromEnvironment(variable, text), export=f"export {variable}='{masked}'")


def relative(path: Path, directory: Path) -> str:
    """A path inside the configuration's folder moves with it."""
    if is_remote(path) or not path.is_relative_to(directory.absolute()):
        return spelled(path)
    inside = str(path.relative_to(directory.absolute()))
    return f"./{inside}" if inside.startswith("~") else inside


def _database_url(place: str) -> URL | None:
    if place.startswith(("s3://", "s3a://")):
        return None
    if "://" in place or (re.search(r":.*@|password=", place) and not Path(place).exists()):
        try:
            return parse_url(place)
        except ValueError as error:
            raise UsageError(f"the URL: {error}") from None
    path = Path(place).expanduser()
    try:
        with path.open("rb") as file:
            head = file.read(16)
    except OSError:
        return None  # a pattern or a folder, or else reading it will say what is wrong
    driver = next((b.driver for b in BACKENDS.values() if b.file_mark and re.match(b.file_mark, head)), None)
    return URL.create(driver, database=str(path.absolute())) if driver else None
