"""Notifications that wait for delivery. They are queued in the transaction that changes their alert."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from monitor.store import tables
from monitor.store.database import Store

_O = tables.outbox.c


class Message(NamedTuple):
    title: str
    body: str


class Waiting(NamedTuple):
    id: int
    title: str
    body: str
    attempts: int
    due_at: float


def queue(connection: Connection, destinations: Collection[str], messages: Sequence[Message]) -> None:
    rows = [{"destination": to, "attempts": 0, "due_at": 0, **m._asdict()} for to in destinations for m in messages]
    if rows:
        connection.execute(tables.outbox.insert(), rows)


def waiting(store: Store, destination: str) -> list[Waiting]:
    query = select(*(_O[name] for name in Waiting._fields)).where(_O.destination == destination).order_by(_O.id)
    with store.connect() as connection:
        return [Waiting(*row) for row in connection.execute(query.limit(10_000))]


def remove(store: Store, delivered: Sequence[Waiting]) -> None:
    with store.connect() as connection:
        connection.execute(tables.outbox.delete().where(_O.id.in_([message.id for message in delivered])))


def postpone(store: Store, oldest: Waiting, due_at: float) -> None:
    """The oldest message holds a destination's back-off, so that later ones cannot overtake it."""
    with store.connect() as connection:
        retry = tables.outbox.update().where(_O.id == oldest.id)
        connection.execute(retry.values(attempts=oldest.attempts + 1, due_at=due_at))
