"""Which files a path or pattern names, on this machine or in an object store."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from monitor.base.errors import SourceError

S3 = "s3:"  # the first part of a path in an object store
PARQUET, JSON, WORKBOOK = (".parquet", ".parq", ".pq"), (".jsonl", ".ndjson", ".json"), (".xlsx", ".xlsm")
_CSV = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
# In order: JSON files and workbooks beside other data are notes on it.
_FAMILIES = (PARQUET + _CSV, (*JSON, *(f"{suffix}.gz" for suffix in JSON)), WORKBOOK)


class FileState(NamedTuple):
    path: Path  # on this machine
    size: int
    modified: int
    changed: int  # also when the file was moved or copied here

    @staticmethod
    def of(path: Path) -> "FileState":
        stat = path.stat()
        return FileState(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def is_remote(path: Path) -> bool:
    return path.parts[:1] == (S3,)


def spelled(path: Path) -> str:
    """As users write it. A Path has only one slash after `s3:`."""
    return f"{S3}//" + "/".join(path.parts[1:]) if is_remote(path) else str(path)


def local_matches(pattern: Path) -> list[Path]:
    if pattern.is_file():
        return [pattern]
    # A folder that exists is meant as it is spelled, brackets and all.
    root = next(folder for folder in (pattern, *pattern.parents) if folder.is_dir())
    below = "**" if root == pattern else str(pattern.relative_to(root))
    try:
        found = list(root.glob(below + "/*" if Path(below).name == "**" else below))
    except ValueError:
        raise SourceError(f"{pattern}: ** must stand alone between slashes, as in scored/**/*.parquet") from None
    return data_files(pattern, root, [path for path in found if path.is_file()])


def data_files(pattern: Path, root: Path, found: Iterable[Path]) -> list[Path]:
    """Of the files below `root` that fit the pattern, those that hold data."""
    # Writers keep their markers and unfinished parts under such names: _SUCCESS, _temporary, .part.crc, ~$book.xlsx.
    marks = tuple(mark for mark in (".", "_", "~$") if root == pattern or not pattern.name.startswith(mark))
    depth = len(root.parts)
    shown = [path for path in found if not any(own.startswith(marks) and "=" not in own for own in path.parts[depth:])]
    if root != pattern:
        return sorted(shown)
    families = ([path for path in shown if path.name.lower().endswith(suffixes)] for suffixes in _FAMILIES)
    return sorted(next(filter(None, families), []))
