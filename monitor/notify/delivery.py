"""Routing messages to their receivers, and delivering what waits, so that no message holds up another."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import TYPE_CHECKING

from monitor.config.notify import Route
from monitor.store import outbox
from monitor.store.database import Store
from monitor.store.outbox import Message, Queued

if TYPE_CHECKING:
    from monitor.notify.receivers import Receiver

log = logging.getLogger(__name__)
_LONGEST_WAIT = 300
_MOST_FAILURES = 3  # in a row, after which the receiver is taken to be down until the next round


class Notifier:
    """Holds the receivers by the hash of their URL, and the messages that the store could not take."""

    def __init__(self, routes: Sequence[Route] = ()) -> None:
        self._unstored: dict[str, list[Queued]] = {}
        self._routes: list[tuple[str, Route]] = []
        self._receivers: dict[str, tuple[str, Receiver]] = {}  # each with its name in the log
        self.configure(routes)

    def configure(self, routes: Sequence[Route]) -> None:
        """Changes nothing if a URL is refused."""
        listed, receivers = [(_destination(route), route) for route in routes], {}
        for position, (destination, route) in reversed(list(enumerate(listed))):
            from monitor.notify.receivers import receiver_for  # Apprise is slow to import

            receivers[destination] = f"notify[{position}]", receiver_for(route, f"notify[{position}]")
        self._routes, self._receivers = listed, receivers

    @property
    def destinations(self) -> list[str]:
        return list(self._receivers)

    def route(self, messages: Sequence[Message]) -> list[tuple[str, Message]]:
        """Each message with each destination that takes it."""
        return [
            (destination, message)
            for message in messages
            for destination in dict.fromkeys(own for own, route in self._routes if route.takes(message.labels))
        ]

    def hold(self, messages: Sequence[Message]) -> None:
        """Queue in memory, for messages about a failure of the store itself."""
        for destination, message in self.route(messages):
            self._unstored.setdefault(destination, []).append(Queued(message))

    def deliver(self, store: Store | None, now: float) -> bool:
        """To every destination, whatever its back-off. Returns whether nothing failed."""
        results = [self.deliver_to(destination, store, now, at_once=True) for destination in self._receivers]
        return all(results)

    def deliver_to(self, destination: str, store: Store | None, now: float, *, at_once: bool = False) -> bool:
        """Send what is due: from memory, and from the store if one is given. Returns whether nothing failed."""
        if destination not in self._receivers:
            return True
        (name, receiver), held = self._receivers[destination], self._unstored.get(destination, [])
        waiting = [*held, *(outbox.waiting(store, destination) if store else [])]
        failures = in_a_row = 0
        for batch, is_sent in _attempts(receiver, _due(waiting, now, at_once)):
            if is_sent:
                # An older message about the same alert would now reopen, or close, what it should not.
                newest = {own.message.key: waiting.index(own) for own in batch}
                batch = [own for at, own in enumerate(waiting) if at <= newest.get(own.message.key, -1)]
                for own in set(batch) & set(held):
                    held.remove(own)
                log.info("%s: sent %s", name, batch[-1].message.title if len(batch) == 1 else f"{len(batch)} messages")
            else:
                for own in batch:
                    own.attempts += 1
                    own.due_at = now + min(2 ** min(own.attempts, 20), _LONGEST_WAIT)
                log.warning("%s: could not be reached or refused; next try in %ds", name, batch[0].due_at - now)
            if store:
                (outbox.remove if is_sent else outbox.postpone)(store, batch)
            failures, in_a_row = failures + (not is_sent), 0 if is_sent else in_a_row + 1
            if in_a_row == _MOST_FAILURES:
                break
        return not failures


def _destination(route: Route) -> str:
    url, kind = route.url or route.webhook, "webhook " if route.webhook else ""
    return hashlib.sha256((kind + (url.get_secret_value() if url else "")).encode()).hexdigest()


def _due(waiting: Sequence[Queued], now: float, at_once: bool) -> list[Queued]:
    """An alert's messages keep their order and go when its newest is due. Those that have failed least go first."""
    newest = {own.message.key: own for own in waiting}
    # A wait that is longer than any we set means that the clock was put back.
    due = {key for key, own in newest.items() if at_once or not 0 < own.due_at - now <= _LONGEST_WAIT}
    return sorted((own for own in waiting if own.message.key in due), key=lambda own: newest[own.message.key].attempts)


def _attempts(receiver: "Receiver", due: Sequence[Queued]) -> Iterator[tuple[list[Queued], bool]]:
    """Sends batches, and gives each with whether it arrived. New messages never join ones that have failed."""

    def send(batch: Sequence[Queued]) -> bool:
        return receiver.send([own.message for own in batch])

    def one_by_one(batch: list[Queued]) -> Iterator[tuple[list[Queued], bool]]:
        """A batch fails if the receiver is down, or refuses one message. Sending one alone tells which."""
        firsts = list({own.message.key: own for own in reversed(batch)}.values())
        if send([probe := firsts[batch[0].attempts % len(firsts)]]):
            yield [probe], True
            yield from (([own], send([own])) for own in batch if own is not probe)
        else:
            yield batch, False

    delayed: set[str] = set()  # alerts with a message that failed among others, and so must not be overtaken
    for has_failed, group in [(failed, list(own)) for failed, own in groupby(due, lambda own: own.attempts > 0)]:
        rest = iter(group)
        for size in receiver.batch_sizes([own.message for own in group]):
            batch = list(islice(rest, size))
            if behind := [own for own in batch if own.message.key in delayed]:
                yield behind, False
            if not (batch := [own for own in batch if own not in behind]):
                continue
            is_sent = send(batch)
            fails_again = has_failed and not is_sent and len(batch) > 1
            for part, arrived in one_by_one(batch) if fails_again else [(batch, is_sent)]:
                delayed |= {own.message.key for own in part if not arrived and len(part) > 1}
                yield part, arrived
