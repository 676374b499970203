"""Objects in S3 or a store like it."""

import re
import shutil
import time
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs, parquet

from monitor.source.files.lakes import Part, parts_of, refuse_tables_above, table_format
from monitor.source.files.lakes.arrow import key_of, names_in, store_of, write_mapped
from monitor.source.files.listing import PARQUET, S3, data_files
from monitor.source.files.usage import Usage


def parts(pattern: Path, usage: Usage, timeout: float) -> Iterable[Part]:
    store = store_of(pattern, timeout)
    root = Path(*takewhile(lambda part: not re.search(r"[*?[]", part), pattern.parts))
    if root == pattern and (kind := table_format(pattern, partial(names_in, store))):
        return parts_of(kind, pattern, usage, timeout)
    if root == pattern and (info := store.get_file_info(key_of(pattern))).is_file:
        objects, paths = {pattern: info}, [pattern]
    else:
        # Without `allow_not_found`, a wrong bucket gives its own message.
        listed = store.get_file_info(fs.FileSelector(key_of(root), recursive=True))
        objects = {Path(S3, info.path): info for info in listed if info.is_file and ".." not in Path(info.path).parts}
        fitting = [path for path in objects if root == pattern or _fits(path.parts, pattern.parts)]
        paths = data_files(pattern, root, fitting)
    logs = {path.parent for path in objects if path.parent.name in ("_delta_log", "metadata")}

    def names_above(folder: Path) -> list[str]:
        is_unlisted = len(folder.parts) > 2 and not folder.is_relative_to(root)
        try:
            return names_in(store, folder) if is_unlisted or folder in logs else []
        except OSError:  # access may be limited to the pattern's own folder
            return []

    refuse_tables_above(pattern, paths, names_above)
    found = ((path, objects[path]) for path in paths)
    return [Part(at, (info.size, info.mtime_ns), partial(_copy, store, info, usage), key_of(at)) for at, info in found]


def _fits(names: tuple[str, ...], patterns: tuple[str, ...]) -> bool:
    if not names or not patterns:
        return not names and not patterns
    if patterns[0] == "**":
        return not patterns[1:] or any(_fits(names[skipped:], patterns[1:]) for skipped in range(len(names)))
    return fnmatchcase(names[0], patterns[0]) and _fits(names[1:], patterns[1:])


def _copy(store: Any, info: Any, usage: Usage, path: Path) -> None:
    # Times are in whole seconds, so a rewrite within the same second would go unnoticed.
    time.sleep(min(1, max(0, info.mtime_ns / 1e9 + 1 - time.time())))
    if not info.base_name.lower().endswith(PARQUET):
        with store.open_input_stream(info.path, compression=None) as stream, path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        return
    with store.open_input_file(info.path) as stream:
        rows = parquet.ParquetFile(stream, pre_buffer=True, coerce_int96_timestamp_unit="us")
        instants = {column.path for column in rows.schema if column.physical_type == "INT96"}
        zoned = pa.timestamp("us", "UTC")
        schema = pa.schema(field.with_type(zoned) if field.name in instants else field for field in rows.schema_arrow)
        write_mapped(schema, usage, lambda columns: rows.iter_batches(columns=columns), path)
