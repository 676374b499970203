"""Notifications that wait for delivery. They are queued in the transaction that changes their alert."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from sqlalchemy import Connection, bindparam, select

from monitor.store import tables
from monitor.store.database import Store

_O = tables.outbox.c
_POSTPONE = tables.outbox.update().where(_O.id == bindparam("row"))


class Details(TypedDict):
    key: str  # the same in all messages about one alert
    labels: dict[str, str]
    summary: str
    started: str
    ended: str | None


class Message(NamedTuple):
    title: str
    body: str
    details: Details | None  # None if it was queued in format 0001

    @property
    def is_firing(self) -> bool:
        return self.title.startswith("FIRING")

    @property
    def key(self) -> str:
        return self.details["key"] if self.details else self.title.partition(" ")[2][:200]

    @property
    def labels(self) -> dict[str, str]:
        return self.details["labels"] if self.details else {}

    @property
    def severity(self) -> str:
        return self.labels.get("severity", "").lower()


@dataclass(eq=False)
class Queued:
    """A message for one receiver, and how often it has failed."""

    message: Message
    id: int | None = None  # None if it is not in the store
    attempts: int = 0
    due_at: float = 0


def queue(connection: Connection, routed: Sequence[tuple[str, Message]]) -> None:
    if rows := [{"destination": to, "attempts": 0, "due_at": 0, **message._asdict()} for to, message in routed]:
        connection.execute(tables.outbox.insert(), rows)


def waiting(store: Store, destination: str) -> list[Queued]:
    query = select(tables.outbox).where(_O.destination == destination).order_by(_O.id).limit(10_000)
    with store.connect() as connection:
        rows = connection.execute(query)
        return [Queued(Message(row.title, row.body, row.details), row.id, row.attempts, row.due_at) for row in rows]


def remove(store: Store, delivered: Sequence[Queued]) -> None:
    with store.connect() as connection:
        connection.execute(tables.outbox.delete().where(_O.id.in_([own.id for own in delivered])))


def postpone(store: Store, failed: Sequence[Queued]) -> None:
    with store.connect() as connection:
        connection.execute(_POSTPONE, [{"row": w.id, "attempts": w.attempts, "due_at": w.due_at} for w in failed])
