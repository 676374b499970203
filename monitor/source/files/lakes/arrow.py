"""What the readers of lakes share: reaching the store, and writing a part's mapped columns."""

import os
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs, parquet

from monitor.base.drivers import CONNECT_TIMEOUT
from monitor.source.files.listing import is_remote
from monitor.source.files.usage import Usage

_GROUP_ROWS = 120_000


def endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


def store_of(place: Path, timeout: float) -> Any:
    environment = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _s3(timeout, environment) if is_remote(place) else fs.LocalFileSystem()


@lru_cache(maxsize=8)
def _s3(timeout: float, _environment: object) -> Any:
    """Kept, as finding the credentials can take seconds."""
    return fs.S3FileSystem(
        endpoint_override=endpoint(),
        region=os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
        connect_timeout=min(timeout, CONNECT_TIMEOUT),
        request_timeout=timeout,
        retry_strategy=fs.AwsStandardS3RetryStrategy(2),
    )


def key_of(place: Path) -> str:
    """The path as pyarrow's file systems spell it."""
    return "/".join(place.parts[1:]) if is_remote(place) else str(place)


def names_in(store: Any, folder: Path) -> list[str]:
    return [info.base_name for info in store.get_file_info(fs.FileSelector(key_of(folder), allow_not_found=True))]


def write_mapped(schema: Any, usage: Usage, read: Callable[[list[str]], Iterable[Any]], path: Path) -> None:
    """`read` gives batches of the named columns. The others stay empty, so that messages can still suggest them."""
    wanted = [name for name in schema.names if usage.role(name.casefold())] or schema.names[:1]
    schema = pa.schema(field if field.name in wanted else pa.field(field.name, pa.null()) for field in schema)
    with parquet.ParquetWriter(path, schema) as writer:
        for batch in map(pa.record_batch, read(wanted)):
            columns = [batch[name] if name in wanted else pa.nulls(len(batch)) for name in schema.names]
            writer.write_batch(pa.record_batch(columns, schema.names).cast(schema), _GROUP_ROWS)
