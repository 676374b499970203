"""The daemon with a real Prometheus and a real Alertmanager."""

import subprocess
from collections import Counter

import pytest

from tests.orders import FAST, MAE_HIGH, Orders
from tests.servers import Alertmanager, Prometheus, Webhook, require, wait_until
from tests.world import ROOT

NAMES = ['say "hi"', "back\\slash", "two\nlines", "<b>bold</b>", "模型", "a", "A", "a ", "(none)"]


@pytest.mark.slow
def test_promql_returns_what_report_prints(project, sqlite):
    orders = Orders(sqlite, NAMES)
    orders.degrade(range(7), model="模型")
    daemon = project.configure(top=FAST, **orders.source()).start()
    daemon.wait_for("source_up", 1)
    with Prometheus([daemon.address]) as prometheus:
        wait_until(lambda: prometheus.query("model_monitor_mae"))
        printed = project.json("report")
        for key, gauge in {"n": "pairs", "mae": "mae", "rmse": "rmse", "bias": "bias", "mape": "mape_ratio"}.items():
            scraped = {(of["model"], of["window"]): value for of, value in prometheus.query(f"model_monitor_{gauge}")}
            assert scraped == {(row["model"], row["window"]): row[key] for row in printed}
        by_model = {of["model"]: value for of, value in prometheus.query('model_monitor_mae{window="24h"}')}
    assert len(by_model) == len(NAMES)
    assert by_model.keys() >= set(NAMES[:-1])
    assert (by_model["two\nlines"], by_model["模型"]) == (2, pytest.approx((24 * 1 + 17 * 3 + 7 * 21) / 48))


def test_gauges_pass_promtool_and_no_series_is_repeated(project, new_db):
    first, second = Orders(new_db("sqlite"), NAMES, cities=("(other)", 'x"\n')), Orders(new_db("sqlite"), NAMES)
    rules = [MAE_HIGH | {"by": "city"}, {"name": "worse", "metric": "wape", "rises": "25%", "labels": {"team": "a"}}]
    rich = first.source(alerts=rules, drift=True, max_values=1)
    rich["predictions"] |= {"quantiles": {0.1: {"sql": "p - 2"}, 0.9: {"sql": "p + 2"}}, "version": "stamp"}
    first.degrade()
    daemon = project.configure(top={**FAST, "sources": [rich, second.source(name="t")]}).start()
    for source in "st":
        daemon.wait_for("source_up", 1, source=source)

    gauges = daemon.gauges()
    check = subprocess.run([require("promtool"), "check", "metrics"], input=gauges.text, capture_output=True, text=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, "")
    # To Prometheus, an empty label is an absent one.
    series = Counter((s.name, *sorted(label for label in s.labels.items() if label[1])) for s in gauges.samples)
    assert [one for one, count in series.items() if count > 1] == []
    assert all(gauges.all(name) for name in ("segment_mae", "interval_coverage_ratio", "alert_threshold"))


@pytest.mark.slow
def test_one_degradation_gives_one_firing_and_one_resolved_notification_across_a_restart(project, sqlite):
    orders = Orders(sqlite)
    daemon = project.configure(top=FAST, **orders.source(alerts=[MAE_HIGH | {"severity": "critical"}])).start()
    with (
        Webhook() as webhook,
        Alertmanager(webhook.url) as alertmanager,
        Prometheus([daemon.address], [ROOT / "deploy/prometheus/rules.yml"], alertmanager) as prometheus,
    ):
        orders.degrade()
        wait_until(lambda: webhook.bodies, 60)
        assert daemon.stop() == 0
        wait_until(lambda: prometheus.query("count_over_time((up == 0)[1m:1s]) >= 4"))
        daemon = project.start(port=daemon.port)
        wait_until(lambda: prometheus.query("min_over_time(up[4s]) == 1"))
        assert len(webhook.bodies) == 1
        orders.recover()
        wait_until(lambda: webhook.bodies[-1]["status"] == "resolved", 60)

    assert [body["status"] for body in webhook.bodies] == ["firing", "resolved"]
    labels = webhook.bodies[0]["commonLabels"]
    assert (labels["alert"], labels["model"], labels["severity"]) == ("mae_high", "eta", "critical")
    assert "The value is 11. The threshold is 5." in webhook.bodies[0]["commonAnnotations"]["description"]
