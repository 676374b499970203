"""The order and the retries of notifications, with a receiver in memory."""

from itertools import count
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from monitor.config.notify import Route
from monitor.notify.delivery import Notifier
from monitor.notify.receivers import Receiver
from monitor.store.outbox import Message


class Picky(Receiver):
    """Takes three messages at once, unless it is down or one is about the alert 0."""

    def __init__(self):
        self.is_down, self.got = False, []

    def batch_sizes(self, messages):
        return [min(3, len(messages) - at) for at in range(0, len(messages), 3)]

    def send(self, messages):
        if self.is_down or any(message.key == "0" for message in messages):
            return False
        self.got += messages
        return True


@given(st.lists(st.tuples(st.lists(st.integers(0, 5), max_size=5), st.booleans(), st.integers(1, 400)), max_size=8))
def test_every_other_message_arrives_once_and_in_its_alerts_order(rounds):
    receiver, numbers, queued, now = Picky(), count(), [], 0
    with mock.patch("monitor.notify.receivers.receiver_for", return_value=receiver):
        notifier = Notifier([Route.model_validate("json://unused")])
    for alerts, receiver.is_down, pause in [*rounds, *[([], False, 300)] * 30]:
        queued += (messages := [Message(f"FIRING {alert}", str(next(numbers)), None) for alert in alerts])
        notifier.hold(messages)
        notifier.deliver_to(notifier.destinations[0], None, now := now + pause)
    for key in "12345":
        assert [own for own in receiver.got if own.key == key] == [own for own in queued if own.key == key]
