"""Histograms, packed into one row for each model and block of buckets, and the bins that they were counted with."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from sqlalchemy import Select, func, select

from monitor.histograms.bins import Bins
from monitor.histograms.counts import ENTRY, Counts, joined
from monitor.store import bucket_sums, tables
from monitor.store.source_store import ReadProgress, SourceStore

BLOCK = 24  # buckets
_PAGE = 20_000  # cells
Blocks = dict[tuple[str, int], Counts]  # by model and block
_H = tables.histograms.c


def load_bins(stored: SourceStore) -> Bins:
    rows = stored.rows(select(tables.bins.c.bins).where(tables.bins.c.source_id == stored.source_id))
    return Bins.from_json(rows[0].bins if rows else None, stored.settings)


def blocks(stored: SourceStore, models: Collection[str], start: int, stop: int) -> Blocks:
    """The blocks that hold any of the buckets [start, stop), in the order of time."""
    whose = _H.model_id.in_(_ids(stored, models))
    wanted = select(tables.histograms).where(whose, _H.block.between(start // BLOCK, (stop - 1) // BLOCK))
    rows, names = stored.rows(wanted.order_by(_H.block)), stored.model_names
    return {(names[model], block): _unpack(blob) for model, block, blob in rows if names[model] in models}


def counts(stored: SourceStore, model: str, start: int, stop: int) -> Counts:
    """What counts in one model's buckets [start, stop)."""
    found = joined(list(blocks(stored, [model], start, stop).values()))
    return found.compress((found["bucket"] >= start) & (found["bucket"] < stop) & ~found["is_spare"])


def edge(stored: SourceStore, model: str, start: int, stop: int, *, newest: bool) -> int | None:
    """The first bucket of the newest, or the oldest, of a model's blocks that hold any of these buckets."""
    wanted = _H.model_id == stored.model_ids[model], _H.block.between(start // BLOCK, (stop - 1) // BLOCK)
    block: int | None = stored.rows(select((func.max if newest else func.min)(_H.block)).where(*wanted))[0][0]
    return None if block is None else block * BLOCK


def tallies(
    stored: SourceStore, name: str, start: int, stop: int, models: Collection[str]
) -> Iterator[tuple[int, dict[str, float]]]:
    """Each stored bucket of [start, stop) in order, with one of its tallies by model, where that is not 0."""
    cells, names = tables.buckets.c, stored.model_names
    listed = select(cells.bucket, cells.model_id, cells.layout_id, cells.total).where(
        cells.model_id.in_(_ids(stored, models))
    )
    while start < stop and (first := bucket_sums.edge(stored, start)) is not None:
        start = min(first + 1 + _PAGE // max(len(models), 1), stop)
        rows = stored.rows(listed.where(cells.bucket >= first, cells.bucket < start))
        totals = stored.totals([row[2] for row in rows], [row[3] for row in rows])[:, stored.layout.index[name]]
        found: dict[int, dict[str, float]] = defaultdict(dict)
        for (bucket, model, _, _), total in zip(rows, totals.tolist(), strict=True):
            if total and names[model] in models:
                found[bucket][names[model]] = total
        yield from sorted(found.items())


def save(
    stored: SourceStore, changed: Mapping[tuple[str, int], Counts], bins: Bins | None, progress: ReadProgress
) -> None:
    rows = [(stored.model_ids[model], block, _pack(own)) for (model, block), own in changed.items()]
    with stored.write(progress) as connection:
        if bins:
            connection.execute(
                stored.store.upsert(tables.bins), {"source_id": stored.source_id, "bins": bins.to_json()}
            )
        if rows:
            connection.exec_driver_sql(stored.store.upsert_text(tables.histograms), rows)
        stored.mark_changed(connection, (model for model, _ in changed))


def drop_before(stored: SourceStore, bucket: int) -> None:
    with stored.write() as connection:
        connection.execute(
            tables.histograms.delete().where(_H.model_id.in_(stored.own_models), _H.block < bucket // BLOCK)
        )


def _ids(stored: SourceStore, models: Collection[str]) -> list[int] | Select[Any]:
    """Of these models or, where they are too many to list, of all."""
    return [stored.model_ids[model] for model in models] if len(models) < 1000 else stored.own_models


def _pack(entries: Counts) -> bytes:
    # Every entry's first byte, then every second one, and so on: most of these runs hardly vary, and so shrink well.
    return zlib.compress(entries.view(np.uint8).reshape(-1, ENTRY.itemsize).T.tobytes(), 1)


def _unpack(blob: bytes) -> Counts:
    runs = np.frombuffer(zlib.decompress(blob), np.uint8).reshape(ENTRY.itemsize, -1)
    return runs.T.copy().reshape(-1).view(ENTRY)
