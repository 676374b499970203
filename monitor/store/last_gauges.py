"""A source's gauges as some recent cycle left them, for the next start to serve while it loads the sums."""

import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import select

from monitor.store import tables
from monitor.store.source_store import SourceStore

MANY_MODELS = 50  # fewer load in about a second
_G = tables.gauges.c


class SavedGauges(NamedTuple):
    lines: Mapping[str, Sequence[bytes]]  # by family
    last_success: float  # of the cycle that made them


def save(stored: SourceStore, gauges: SavedGauges) -> None:
    if len(stored.model_ids) < MANY_MODELS:
        return
    own = {"source_id": stored.source_id, "state": f"{stored.name}@{gauges.last_success!r}"}
    rows = [own | {"family": name, "lines": zlib.compress(b"".join(lines), 1)} for name, lines in gauges.lines.items()]
    with stored.store.connect() as connection:
        connection.execute(tables.gauges.delete().where(_G.source_id == stored.source_id))
        connection.execute(tables.gauges.insert(), rows)


def load(stored: SourceStore) -> SavedGauges | None:
    """None if there are none under the source's present name, which the lines hold."""
    rows = stored.rows(select(_G.family, _G.lines, _G.state).where(_G.source_id == stored.source_id))
    name, _, instant = rows[0].state.rpartition("@") if rows else ("", "", "")
    if name != stored.name:
        return None
    return SavedGauges({row.family: [zlib.decompress(row.lines)] for row in rows}, float(instant))
