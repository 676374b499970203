"""An Iceberg table's current rows, found without a catalog."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan, PyArrowFileIO, schema_to_pyarrow
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import DataScan, FileScanTask

from monitor.source.files.lakes import ICEBERG_METADATA, Part
from monitor.source.files.lakes.arrow import key_of, names_in, store_of, write_mapped
from monitor.source.files.listing import spelled
from monitor.source.files.usage import Usage


def parts(place: Path, usage: Usage, timeout: float) -> Iterable[Part]:
    store, files = store_of(place, timeout), PyArrowFileIO()
    files.fs_by_scheme = lambda scheme, bucket: store  # the one that the environment names, whatever the table says
    newest = place if place.name.endswith(ICEBERG_METADATA) else _newest_metadata(store, place / "metadata")
    metadata = FromInputFile.table_metadata(files.new_input(spelled(newest)))
    schema = schema_to_pyarrow(metadata.schema(), include_field_ids=False)

    def read(task: FileScanTask, columns: list[str]) -> Any:
        return ArrowScan(metadata, files, metadata.schema().select(*columns), AlwaysTrue()).to_record_batches([task])

    return [
        Part(
            Path(task.file.file_path.removeprefix("file:")),
            (metadata.current_schema_id, sorted(deletes.file_path for deletes in task.delete_files)),
            partial(write_mapped, schema, usage, partial(read, task)),
        )
        for task in DataScan(metadata, files).plan_files()
    ]


def _newest_metadata(store: Any, folder: Path) -> Path:
    """Each commit writes a file with a higher number."""
    paths = {folder / name: _number(name) for name in names_in(store, folder) if name.endswith(ICEBERG_METADATA)}
    highest = max(paths.values())
    rivals = [path for path, number in paths.items() if number == highest]
    return max(rivals, key=lambda path: store.get_file_info(key_of(path)).mtime_ns)


def _number(name: str) -> int:
    found = re.match(r"v?(\d+)[-.]", name)
    return int(found[1]) if found else -1
