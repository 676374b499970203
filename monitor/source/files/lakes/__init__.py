"""Object stores, and Delta and Iceberg tables, as local files: the cache holds the mapped columns of each part."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from monitor.base.errors import ConfigError, MonitorError, SourceError
from monitor.source.db.connection import Database
from monitor.source.files.cache import cache_folder
from monitor.source.files.listing import is_remote, local_matches, spelled
from monitor.source.files.usage import Usage

_SECRETS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID")
ICEBERG_METADATA = ".metadata.json"


@dataclass(frozen=True)
class Part:
    """An object, or a data file of a table. Its rows never change under this path and version."""

    path: Path
    version: object
    copy_to: Callable[[Path], None]
    name: str = "part.parquet"  # of the copy, with any folders that stand for columns


def files_of(pattern: Path, usage: Usage, database: Database) -> dict[Path, Path]:
    """The local files that hold the pattern's rows, by the paths that users know them by."""
    kind = "s3" if is_remote(pattern) else table_format(pattern, _local_names)
    if not kind:
        paths = local_matches(pattern)
        refuse_tables_above(pattern, paths, _local_names)
        return {path: path for path in paths}
    try:
        return _copies(pattern, usage, parts_of(kind, pattern, usage, database.timeout), database)
    except MonitorError:
        raise
    except Exception as error:  # these libraries have no common class of errors
        message = (str(error).strip() or type(error).__name__).splitlines()[0]
        for secret in filter(None, map(os.environ.get, _SECRETS)):
            message = message.replace(secret, "***")
        raise SourceError(f"{spelled(pattern)}: {message[:400]}") from None


def parts_of(kind: str, place: Path, usage: Usage, timeout: float) -> Iterable[Part]:
    try:
        reader = import_module(f"{__name__}.{kind}")
    except ImportError:
        raise ConfigError(f'{spelled(place)}: needs an extra. In the checkout, run: pip install ".[{kind}]"') from None
    parts: Iterable[Part] = reader.parts(place, usage, timeout)
    return parts


def table_format(folder: Path, names_in: Callable[[Path], list[str]]) -> str | None:
    if folder.name.endswith(ICEBERG_METADATA):
        return "iceberg"
    if names_in(folder / "_delta_log"):
        return "delta"
    return "iceberg" if any(name.endswith(ICEBERG_METADATA) for name in names_in(folder / "metadata")) else None


def refuse_tables_above(pattern: Path, paths: list[Path], names_in: Callable[[Path], list[str]]) -> None:
    parents = {path.parent for path in paths if path.suffix == ".parquet"}
    for folder in {folder for parent in parents for folder in (parent, *parent.parents)}:
        if kind := table_format(folder, names_in):
            raise ConfigError(
                f"{spelled(pattern)}: names files of the {kind.title()} table {spelled(folder)}, where they may hold "
                "rows that were since deleted or changed. Set `file` to that folder"
            )


def _local_names(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir()] if os.access(folder, os.R_OK) and folder.is_dir() else []


def _copies(pattern: Path, usage: Usage, parts: Iterable[Part], database: Database) -> dict[Path, Path]:
    endpoints = [value for name, value in sorted(os.environ.items()) if name.startswith("AWS_ENDPOINT_URL")]
    folder = cache_folder(_hash(pattern, endpoints, sorted(usage.roles), usage.expressions))
    before, copies = set(folder.glob("part-*")), {}
    for part in parts:
        own = folder / f"part-{_hash(part.path, part.version)}"
        before.discard(own)
        copies[part.path] = path = own / part.name
        if not path.exists():
            database.refuse_closed()
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = own / uuid.uuid4().hex  # another process may be copying the same part
            try:
                part.copy_to(unfinished)
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)
    for gone in before:
        shutil.rmtree(gone, ignore_errors=True)
    return copies


def _hash(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]
