"""Every alert, from pending to resolved."""

import hashlib
from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, select

from monitor.alerts.alert import Alert
from monitor.store import tables
from monitor.store.source_store import SourceStore

_A = tables.alerts.c
_STORED = [name for name in Alert.__dataclass_fields__ if name in _A]
_FORGET = tables.alerts.delete().where(_A.source_id == bindparam("source"), _A.episode == bindparam("key"))


def read(stored: SourceStore, *, only_open: bool, model: str | None = None) -> list[Alert]:
    query = select(*(_A[name] for name in _STORED)).where(_A.source_id == stored.source_id)
    if only_open:
        query = query.where(_A.state.in_(("pending", "firing")))
    if model is not None:
        query = query.where(_A.model == model)
    return [Alert(*row) for row in stored.rows(query.order_by(_A.pending_at, _A.model, _A.name, _A.value))]


def record(connection: Connection, stored: SourceStore, changes: Iterable[Alert]) -> None:
    """An alert that never got past pending leaves no trace."""
    latest = {_episode(alert): alert for alert in changes}
    kept = [{"source_id": stored.source_id, "episode": k, **vars(a)} for k, a in latest.items() if a.state != "dropped"]
    dropped = [{"source": stored.source_id, "key": key} for key, alert in latest.items() if alert.state == "dropped"]
    if kept:
        connection.execute(stored.store.upsert(tables.alerts), kept)
    if dropped:
        connection.execute(_FORGET, dropped)


def drop_before(connection: Connection, stored: SourceStore, instant: float) -> None:
    connection.execute(tables.alerts.delete().where(_A.source_id == stored.source_id, _A.resolved_at < instant))


def _episode(alert: Alert) -> str:
    identity = (alert.model, *alert.key, alert.metric, alert.window, float(alert.pending_at).hex())
    return hashlib.blake2b("\0".join(identity).encode(), digest_size=16).hexdigest()
