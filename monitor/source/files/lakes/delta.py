"""A Delta table's current rows."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaProtocolError
from pyarrow import fs

from monitor.source.files.lakes import Part
from monitor.source.files.lakes.arrow import endpoint, key_of, store_of, write_mapped
from monitor.source.files.listing import is_remote, spelled
from monitor.source.files.usage import Usage


def parts(folder: Path, usage: Usage, timeout: float) -> Iterable[Part]:
    store, options = store_of(folder, timeout), {}
    if is_remote(folder):
        options = {"aws_region": store.region or "us-east-1", "timeout": f"{timeout:.0f}s", "max_retries": "1"}
        if address := endpoint():
            options |= {"aws_endpoint_url": address, "aws_allow_http": str(address.startswith("http:")).lower()}
    table = DeltaTable(spelled(folder), storage_options=options)
    schema = pa.schema(table.schema().to_arrow())
    version = table.metadata().id, str(schema)
    try:
        dataset = table.to_pyarrow_dataset(filesystem=fs.SubTreeFileSystem(key_of(folder), store), schema=schema)
    except DeltaProtocolError:  # with deletion vectors or mapped columns, the library reads only the whole table
        return [Part(folder, (version, table.version()), partial(write_mapped, schema, usage, table.scan))]

    def read(fragment: Any, columns: list[str]) -> Any:
        return fragment.to_batches(schema, columns)

    return [
        Part(folder / fragment.path, version, partial(write_mapped, schema, usage, partial(read, fragment)))
        for fragment in dataset.get_fragments()
    ]
