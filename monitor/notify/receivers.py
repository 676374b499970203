"""The kinds of receiver: how many messages each takes at once, and in what form."""

import logging
import re
from collections.abc import Sequence
from importlib import import_module
from typing import Any
from urllib.parse import parse_qs, urlsplit

import apprise
import requests

from monitor.base.errors import ConfigError
from monitor.config.notify import Route
from monitor.store.outbox import Message

_MOST_IN_FULL, _MOST_DIGESTS = 20, 10
_TIMEOUT = (4, 10)
_MENTION = re.compile(r"<(?=[!@#])|@(?=everyone|here|room)|(?<!\w)@(?=\w)")
_PRIORITIES = {"critical": 1, "error": 2, "warning": 3, "info": 5}


class Receiver:
    """Takes one message a request, unless it says otherwise."""

    def batch_sizes(self, messages: Sequence[Message]) -> list[int]:
        return [1] * len(messages)

    def send(self, messages: Sequence[Message]) -> bool:
        raise NotImplementedError


class Webhook(Receiver):
    """Gets what Alertmanager would post."""

    def __init__(self, url: str) -> None:
        self._url = url

    def send(self, messages: Sequence[Message]) -> bool:
        (message,) = messages
        assert message.details
        details, status = message.details, "firing" if message.is_firing else "resolved"
        labels = {"alertname": details["labels"]["alert"], **details["labels"]}
        annotations = {"title": message.title, "summary": details["summary"], "description": message.body}
        alert = {"status": status, "labels": labels, "annotations": annotations, "fingerprint": details["key"]}
        alert["generatorURL"] = ""
        alert |= {"startsAt": details["started"], "endsAt": details["ended"] or "0001-01-01T00:00:00Z"}
        group = {"groupKey": details["key"], "groupLabels": labels, "commonLabels": labels}
        body = {"version": "4", "status": status, "receiver": "model-monitor", "truncatedAlerts": 0, "externalURL": ""}
        return _post(self._url, body | group | {"commonAnnotations": annotations, "alerts": [alert]})


class AppriseReceiver(Receiver):
    """Any Apprise service. Messages that wait together go as digests, each within the service's limit."""

    def __init__(self, service: Any, url: str) -> None:
        self._service, self._in_url = service, parse_qs(urlsplit(url).query)

    def _set_unless_in_url(self, **options: object) -> None:
        for option in options.keys() - self._in_url.keys():
            setattr(self._service, option, options[option])

    def batch_sizes(self, messages: Sequence[Message]) -> list[int]:
        room = self._service.body_maxlen * 0.9 - 60  # the rest is for the title and the service's own markup
        sizes, used = [0], 0
        for message in messages:
            used += len(_entry(message, sizes[-1]).encode()) + 2
            if used > room and sizes[-1] and len(sizes) < _MOST_DIGESTS:  # the last is cut short, and gives the count
                sizes.append(0)
                used = len(_entry(message, 0).encode()) + 2
            sizes[-1] += 1
        return sizes

    def send(self, messages: Sequence[Message]) -> bool:
        firing = sum(message.is_firing for message in messages)
        title, body = messages[0].title, messages[0].body
        if len(messages) > 1:
            counts = {"firing": firing, "closed": len(messages) - firing}
            title = "model-monitor: " + ", ".join(f"{count} {what}" for what, count in counts.items() if count)
            body = "\n\n".join(_entry(message, position) for position, message in enumerate(messages))
        recovered = all(message.title.startswith("RESOLVED") for message in messages)
        return self._notify(title, body, "failure" if firing else "success" if recovered else "warning")

    def _notify(self, title: str, body: str, kind: str) -> bool:
        # A zero-width space after its first mark keeps a name such as @everyone from mentioning anybody.
        title, body = (_MENTION.sub("\\g<0>\N{ZERO WIDTH SPACE}", text) for text in (title, body))
        return bool(apprise.Apprise(self._service).notify(body, title, kind, body_format="text"))


class PagerDuty(AppriseReceiver):
    """One incident for each alert, closed with it."""

    batch_sizes = Receiver.batch_sizes

    def send(self, messages: Sequence[Message]) -> bool:
        (message,) = messages
        severity = message.severity if message.severity in _PRIORITIES else "warning"
        self._set_unless_in_url(action="map", dedup=message.key, severity=severity)
        return self._notify(message.title, message.body, "failure" if message.is_firing else "success")


class Opsgenie(AppriseReceiver):
    """The same for Opsgenie and its successor in Jira."""

    batch_sizes = Receiver.batch_sizes

    def send(self, messages: Sequence[Message]) -> bool:
        (message,), service = messages, self._service
        self._set_unless_in_url(alias=message.key, priority=_PRIORITIES.get(message.severity, 3))
        if message.is_firing:
            return self._notify(message.title, message.body, "failure")
        # Apprise would close by a request's id, which it forgets at a restart. The alias needs no memory.
        plugin = import_module(type(service).__module__)
        address = getattr(plugin, f"{service.secure_protocol.upper()}_API_LOOKUP")[service.region_name]
        return _post(
            f"{address}/{service.alias}/close?identifierType=alias",
            {"source": "model-monitor", "note": f"{message.title}\n{message.body}"[:25_000]},
            {"Authorization": f"GenieKey {service.apikey}"},
        )


def receiver_for(route: Route, place: str) -> Receiver:
    # Their logs would quote the URL, which is a credential.
    for name in ("apprise", "urllib3", "requests_oauthlib", "oauthlib"):
        logging.getLogger(name).handlers, logging.getLogger(name).propagate = [logging.NullHandler()], False
    if route.webhook:
        return Webhook(route.webhook.get_secret_value())
    url = route.url.get_secret_value().strip() if route.url else ""
    service = apprise.Apprise.instantiate(url, asset=apprise.AppriseAsset(async_mode=False))
    if service is None:
        raise ConfigError(f"{place}: is not a URL that Apprise knows, such as slack://… or json://…")
    if "overflow=" not in url:
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    kinds = {"pagerduty": PagerDuty, "opsgenie": Opsgenie, "jira": Opsgenie}
    return kinds.get(url.partition(":")[0].lower(), AppriseReceiver)(service, url)


def _entry(message: Message, position: int) -> str:
    return f"{message.title}\n{message.body}" if position < _MOST_IN_FULL else message.title


def _post(url: str, body: object, headers: dict[str, str] | None = None) -> bool:
    try:
        answer = requests.post(url, json=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False)
    except requests.RequestException:
        return False
    return 200 <= answer.status_code < 300
