"""Notifications through Apprise, to a webhook of our own."""

import csv
import io
import re
import shlex
import signal

import pytest

from tests.orders import FAST, MAE_HIGH, Orders, wait_for_cycles, wait_for_log
from tests.servers import HOST, PASSWORD, Webhook, http_get, wait_until

pytestmark = pytest.mark.slow

TOKEN = "t0ken-in-the-path"


@pytest.fixture
def webhook():
    with Webhook() as webhook:
        yield webhook


def notifying(webhook, options=""):
    return {**FAST, "notify": [f"json://{HOST}:{webhook.port}/{TOKEN}{options}"]}


def titles(webhook):
    return [body["title"] for body in webhook.bodies]


def test_firing_and_resolving_are_each_sent_once_across_a_restart(project, sqlite, webhook):
    orders = Orders(sqlite)
    daemon = project.configure(top=notifying(webhook), **orders.source(alerts=[MAE_HIGH])).start()
    daemon.wait_for("alert_firing", 0, alert="mae_high")
    orders.degrade()
    wait_for_log(daemon, "sent FIRING")
    daemon.kill()

    sqlite.execute("ALTER TABLE orders RENAME TO away")  # so the values can only come from the store
    daemon = project.start()
    gauges = daemon.gauges()
    assert (gauges.value("mae", window="24h"), gauges.value("alert_firing", alert="mae_high")) == (11, 1)
    daemon.stop()
    sqlite.execute("ALTER TABLE away RENAME TO orders")
    daemon = project.start()
    wait_for_cycles(daemon, 3)
    orders.recover()
    wait_until(lambda: any("Resolved at 2" in body["message"] for body in webhook.bodies))
    sent = "\n".join(f"{body['title']}\n{body['message']}" for body in webhook.bodies)
    assert re.findall(r"(\w+) \[warning\] mae_high: s/eta", sent) == ["FIRING", "RESOLVED"]


def test_message_says_what_is_wrong_since_when_where_and_how_to_see_why(project, sqlite, webhook):
    orders = Orders(sqlite, hours=24 * 8)
    worse = {"name": "worse", "metric": "mae", "window": "24h", "rises": "25%", "baseline": "7d"}
    project.configure(top=notifying(webhook), **orders.source(alerts=[MAE_HIGH, worse]))
    orders.degrade()
    project.once()

    (body,) = webhook.bodies
    above, rises = body["message"].split("\n\n")
    assert "mae over 24h is 11, above the threshold of 5 (48 pairs)" in above
    assert "mae over 24h is 11, 450% above its baseline of 2 (48 pairs)" in rises
    for text in (above, rises):
        assert "s/eta" in text
        assert f"Since {project.json('alerts')[0]['fired_at']}" in text
        assert "city = Oslo accounts for 100% of the rise" in text
        assert text.endswith("model-monitor explain eta --source s --window 24h")


def test_receiver_that_is_down_gets_the_message_when_it_returns(project, sqlite, webhook):
    orders = Orders(sqlite)
    orders.degrade()
    webhook.stop()
    daemon = project.configure(top=notifying(webhook), **orders.source(alerts=[MAE_HIGH])).start()
    wait_for_log(daemon, "next try")
    daemon.kill()
    webhook.start()
    wait_for_log(project.start(), "sent FIRING")
    assert titles(webhook) == ["FIRING [warning] mae_high: s/eta"]


def test_hanging_receiver_blocks_no_cycle_and_no_other_receiver(project, sqlite, webhook):
    orders = Orders(sqlite)
    orders.degrade()
    with Webhook() as hanging:
        hanging.answers.clear()
        top = {**FAST, "notify": notifying(hanging, "?rto=600")["notify"] + notifying(webhook)["notify"]}
        daemon = project.configure(top=top, **orders.source(alerts=[MAE_HIGH])).start()
        wait_until(lambda: hanging.bodies and webhook.bodies)
        orders.recover()
        daemon.wait_for("mae", 2, window="24h")
        wait_until(lambda: len(webhook.bodies) == 2)
        assert len(hanging.bodies) == 1
        hanging.answers.set()
        wait_until(lambda: len(hanging.bodies) == 2)
    assert titles(hanging) == titles(webhook)


def test_many_alerts_at_once_become_one_message(project, sqlite, webhook):
    models = [f"eta-{number}" for number in range(30)]
    orders = Orders(sqlite, models)
    daemon = project.configure(top=notifying(webhook), **orders.source(alerts=[MAE_HIGH])).start()
    daemon.wait_for("source_up", 1)
    orders.degrade()
    wait_for_log(daemon, "sent ")
    assert titles(webhook) == ["model-monitor: 30 firing"]
    assert sorted(re.findall(r"mae_high: s/(\S+)", webhook.bodies[0]["message"])) == sorted(models)


def test_first_run_over_two_years_sends_only_what_is_wrong_now(project, sqlite, webhook):
    orders = Orders(sqlite, ["recovered", "broken"], hours=2 * 365 * 24)
    for days_ago in (20, 200, 600):
        orders.degrade(range(24 * days_ago, 24 * (days_ago + 3)))
    orders.degrade(model="broken")
    project.configure(top=notifying(webhook), **orders.source(alerts=[MAE_HIGH], drift=True)).once()
    (body,) = webhook.bodies
    alerts = re.findall(r"(\w+) \[warning\] (\w+): s/(\w+)", f"{body['title']}\n{body['message']}")
    assert sorted(alerts) == [("FIRING", alert, "broken") for alert in ("drift", "inputs", "mae_high")]


def test_names_stay_text_in_notifications_logs_and_csv(project, sqlite, webhook):
    name, city = 'it\'s <b>"模型"</b>\n$(date)', '=1+1,"Осло"\n<i>'
    orders = Orders(sqlite, [name], cities=("Lisbon", city))
    orders.degrade()
    result = project.configure(top=notifying(webhook), **orders.source(alerts=[MAE_HIGH])).call("run", "--once")

    (body,) = webhook.bodies
    assert body["title"] == 'FIRING [warning] mae_high: s/it\'s <b>"模型"</b> $(date)'
    assert f"city = {city} accounts" in body["message"]
    assert shlex.split(body["message"].split("To see why: ")[1])[:3] == ["model-monitor", "explain", name]
    assert all(re.match(r"\d{4}-", line) for line in result.err.splitlines())
    rows = csv.DictReader(io.StringIO(project.call("report", "--by", "city", "--format", "csv").out))
    # The apostrophe keeps a spreadsheet from running the value.
    assert {(row["model"], row["value"]) for row in rows} == {(name, "Lisbon"), (name, f"'{city}")}


def test_no_password_or_notification_url_appears_anywhere(project, new_db, postgres, webhook):
    def in_query(url, password=PASSWORD):
        return f"{url.replace(f':{PASSWORD}@', '@')}?password={password}"

    orders, store = Orders(new_db("postgres")), new_db("postgres")
    orders.degrade()
    sources = [
        orders.source(alerts=[MAE_HIGH]),
        orders.source(name="refused", url=in_query(orders.db.url, "wr0ng-one")),
        orders.source(name="absent", url=f"{orders.db.url}_absent"),
    ]
    webhook.stop()
    top = {**notifying(webhook), "store": in_query(store.url), "sources": sources}
    daemon = project.configure(top=top).start()
    wait_for_log(daemon, "next try")
    webhook.start()
    wait_until(lambda: str(webhook.bodies).count("source_down") >= 2, 60)
    seen = [http_get(daemon.url + path) for path in ("/", "/metrics", "/model?source=s&name=eta")]
    assert "password authentication failed" in seen[0]

    for mistake in ({"notify": [f"nothing://{TOKEN}"]}, {"store": f"postgresql://u:{PASSWORD}@{HOST}:port/x"}):
        failures = daemon.log.count("reload failed")
        project.configure(top=top | mistake)
        daemon.process.send_signal(signal.SIGHUP)
        wait_for_log(daemon, "reload failed", failures + 1)
    daemon.stop()
    project.configure(top=top)
    seen += [str(project.call(*command)) for command in (["run", "--once"], ["alerts", "--all"], ["migrate"])]
    seen += [daemon.log, str(webhook.bodies)]
    assert re.findall(f"{PASSWORD}|wr0ng-one|{TOKEN}|{HOST}:{webhook.port}", "\n".join(seen)) == []
