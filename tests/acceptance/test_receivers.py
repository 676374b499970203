"""Alerts reach chat and paging services, played by loopback servers that enforce their documented limits."""

import json
import re
from contextlib import ExitStack
from unittest import mock

import pytest
from requests.adapters import HTTPAdapter

from tests.orders import MAE_HIGH, Orders
from tests.servers import HOST, Webhook

DISCORD = "discord://123456789012345678/" + "t" * 64
SLACK = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
MODELS = [f"eta-{number:02}" for number in range(40)]


@pytest.fixture
def service():
    """Starts a server with the given judge. Every request of this process then goes there, whatever its host."""
    with ExitStack() as stack:

        def start(judge):
            server, send = stack.enter_context(Webhook(judge)), HTTPAdapter.send

            def to_loopback(adapter, request, **options):
                request.url = server.url + request.url.partition("://")[2]
                return send(adapter, request, **options | {"proxies": {}})

            stack.enter_context(mock.patch.object(HTTPAdapter, "send", to_loopback))
            stack.enter_context(mock.patch("apprise.url.URLBase.throttle"))
            return server

        yield start


def discord(path, body):
    return 200 if 0 < len(body["content"]) <= 2000 else 400


class Incidents:
    """What is open at a paging service, by its key."""

    def __init__(self):
        self.open = {}

    def pagerduty(self, path, body):
        if path != "/events.pagerduty.com/v2/enqueue" or not 0 < len(body.get("dedup_key", "")) <= 255:
            return 400
        if body["event_action"] == "resolve":
            self.open.pop(body["dedup_key"], None)
            return 202
        payload = body["payload"]
        if len(payload["summary"]) > 1024 or payload["severity"] not in ("critical", "error", "warning", "info"):
            return 400
        self.open[body["dedup_key"]] = payload["severity"]
        return 202

    def opsgenie(self, path, body):
        if closing := re.search(r"/alerts/(\w+)/close\?identifierType=alias$", path):
            self.open.pop(closing[1], None)
            return 202
        if not path.endswith("/alerts") or len(body["message"]) > 130 or len(body["description"]) > 15_000:
            return 422
        self.open[body["alias"]] = {"P1": "critical", "P3": "warning"}[body["priority"]]
        return 202


def degraded(project, sqlite, notify, models=("eta",), alerts=(MAE_HIGH,), **more):
    orders = Orders(sqlite, list(models))
    orders.degrade()
    project.configure(top={"notify": notify}, **orders.source(alerts=list(alerts), **more))
    return orders


def test_forty_alerts_at_once_all_reach_discord_in_few_messages(project, sqlite, service):
    server = service(discord)
    degraded(project, sqlite, [DISCORD], MODELS)
    project.once()
    assert sorted(re.findall(r"mae_high: s/([\w-]+)", json.dumps(server.bodies))) == MODELS
    assert len(server.bodies) <= 10


@pytest.mark.parametrize("url", ["pagerduty://routing@key", "opsgenie://key", "jira://key"])
def test_each_alert_opens_an_incident_of_its_severity_and_closes_it_after_a_restart(project, sqlite, service, url):
    incidents = Incidents()
    service(incidents.pagerduty if url.startswith("pagerduty") else incidents.opsgenie)
    rules = [MAE_HIGH, MAE_HIGH | {"name": "by_city", "by": "city", "severity": "critical"}]
    orders = degraded(project, sqlite, [url], [*MODELS[:6], "long" * 250], rules)
    project.once()
    assert sorted(incidents.open.values()) == ["critical"] * 7 + ["warning"] * 7
    orders.recover()
    project.once()
    assert incidents.open == {}


@pytest.mark.parametrize("url", [DISCORD, SLACK])
def test_a_name_mentions_nobody(project, sqlite, service, url):
    server = service(lambda path, body: 200)
    degraded(project, sqlite, [url], ["a@everyone @here <!channel> <@&123> <@U123> @bob"])
    project.once()
    sent = json.dumps(server.bodies, ensure_ascii=False)
    assert "everyone" in sent
    assert re.findall(r"@(?:everyone|here|bob)|<[!@]", sent) == []


def test_a_message_that_is_always_refused_holds_up_no_other(project, sqlite):
    with Webhook(lambda path, body: 400 if "eta-01" in json.dumps(body) else 200) as server:
        orders = degraded(project, sqlite, [f"json://{HOST}:{server.port}"], MODELS[:4])
        for _ in range(3):
            assert project.call("run", "--once").status == 1
        orders.recover()
        for _ in range(3):
            project.call("run", "--once")
    told = re.findall(r"(\w+) \[warning\] mae_high: s/([\w-]+)", json.dumps(server.bodies))
    for model in ("eta-00", "eta-02", "eta-03"):
        assert [what for what, about in told if about == model] == ["FIRING", "RESOLVED"]


def test_each_receiver_gets_what_it_matches_and_a_webhook_alertmanagers_json(project, sqlite):
    rules = [MAE_HIGH | {"labels": {"team": "eta"}}, MAE_HIGH | {"name": "bad", "severity": "critical"}]
    with Webhook() as chat, Webhook() as hook:
        notify = [
            {"url": f"json://{HOST}:{chat.port}", "match": {"severity": "critical"}},
            {"url": f"json://{HOST}:{chat.port}", "match": {"alert": ["bad", "other"]}},
            {"webhook": hook.url, "match": {"team": "e*", "model": "eta-01"}},
        ]
        orders = degraded(project, sqlite, notify, MODELS[:2], rules)
        project.once()
        assert re.findall(r"FIRING \S+ (\w+): s/([\w-]+)", json.dumps(chat.bodies)) == [("bad", m) for m in MODELS[:2]]
        orders.recover()
        project.once()
    (logged,) = (
        row for row in project.json("alerts", "--all") if (row["alert"], row["model"]) == ("mae_high", "eta-01")
    )
    for body, status, ends in zip(
        hook.bodies, ("firing", "resolved"), ("0001-01-01T00:00:00Z", logged["resolved_at"]), strict=True
    ):
        (alert,) = body["alerts"]
        assert (body["version"], body["status"], alert["status"]) == ("4", status, status)
        assert (alert["startsAt"], alert["endsAt"]) == (logged["fired_at"], ends)
        assert alert["labels"].items() >= {"alertname": "mae_high", "model": "eta-01", "team": "eta"}.items()
        assert alert["fingerprint"] == hook.bodies[0]["alerts"][0]["fingerprint"]


@pytest.mark.parametrize(
    ("route", "message"),
    [
        (
            {"url": "json://h/t0ken", "match": {"severty": "x"}},
            'match.severty: no alert has this label. Did you mean "severity"',
        ),
        ({"webhook": "h/t0ken"}, "notify[0].webhook: must be an http"),
        ({"webhook": "http://h/t0ken", "url": "json://h/t0ken"}, "exactly one of url and webhook"),
    ],
)
def test_a_wrong_route_is_named_without_its_url(project, sqlite, route, message):
    degraded(project, sqlite, [route])
    result = project.call("run", "--once")
    assert (result.status, message in result.err, "t0ken" in result.err) == (2, True, False)
