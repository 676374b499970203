"""A source's gauges as they were at a clean stop, for the next start to serve while it loads the sums."""

import hashlib
import zlib
from collections.abc import Mapping

from sqlalchemy import select

from monitor import __version__
from monitor.store import tables
from monitor.store.source_store import SourceStore

MANY_MODELS = 50  # fewer load in about a second
_G = tables.gauges.c


def save(stored: SourceStore, gauges: Mapping[str, bytes]) -> None:
    if len(stored.model_ids) < MANY_MODELS or not gauges:
        return
    own = {"source_id": stored.source_id, "state": _state(stored)}
    rows = [own | {"family": family, "lines": zlib.compress(lines, 1)} for family, lines in gauges.items()]
    with stored.store.connect() as connection:
        connection.execute(stored.store.upsert(tables.gauges), rows)


def load(stored: SourceStore) -> dict[str, bytes]:
    """Nothing if the store, the settings or the program have changed since."""
    query = select(_G.family, _G.lines).where(_G.source_id == stored.source_id, _G.state == _state(stored))
    with stored.store.connect() as connection:
        return {family: zlib.decompress(lines) for family, lines in connection.execute(query)}


def _state(stored: SourceStore) -> str:
    return hashlib.sha256(repr((__version__, stored.revision, stored.settings)).encode()).hexdigest()
