"""Alerts through whole cycles, at times of the test's choosing."""

from datetime import datetime, timedelta
from itertools import pairwise
from operator import itemgetter
from unittest import mock

import numpy as np
import pytest

from monitor.base.errors import MonitorError
from tests.world import hour

P = {"table": "p", "key": "id", "time": "t", "value": "v", "model": "m", "arrived": "id"}
DAY = 24


class Feed:
    def __init__(self, project, db, **source):
        self.project, self.db, self.next_id = project, db, 0
        db.create("p", "id int, t instant, m text, city text, v float, y float", primary="id")
        self.configure(**source)

    def configure(self, **source):
        self.project.configure(self.db, predictions=P, actuals={"value": "y"}, audit="0s", **source)

    def add(self, hours, error=1.0, model="m", city="Oslo", actual=0):
        errors = np.broadcast_to(error, len(hours)).tolist()
        self.db.insert(
            "p", [(self.next_id + i, hour(at), model, city, errors[i], actual) for i, at in enumerate(hours)]
        )
        self.next_id += len(hours)

    def firing(self, at):
        gauges = self.project.cycle(hour(at)).gauges().all("alert_firing")
        return sorted(" ".join(filter(None, map(g.labels.get, ("alert", "model", "value")))) for g in gauges if g.value)

    def log(self, name):
        return [alert for alert in self.project.json("alerts", "--all") if alert["alert"] == name]


@pytest.fixture
def feed(project, sqlite):
    return lambda **source: Feed(project, sqlite, **source)


def test_a_pending_alert_fires_with_time_alone_and_survives_restarts(feed):
    data = feed(alerts=[{"name": "high", "metric": "mae", "above": 10, "for": "10m", "labels": {"team": "eta"}}])
    data.add([0], 11)
    assert (data.firing(0.5), data.log("high")[0]["state"]) == ([], "pending")
    data.project.restart()
    assert (data.firing(0.6), data.firing(0.7)) == ([], ["high m"])
    assert data.project.gauges().value("alert_threshold", alert="high", team="eta", window="24h") == 10
    data.project.restart()
    data.add([0.8], 1)
    assert data.firing(0.9) == []
    (alert,) = data.log("high")
    assert (alert["fired_at"], alert["resolved_at"]) == ("2024-03-04T00:42:00Z", "2024-03-04T00:54:00Z")
    assert alert["summary"] == "mae over 24h is 11, above the threshold of 10 (1 pair). Resolved at 6."


def test_a_rule_by_breakdown_sees_values_that_the_gauges_merge(feed):
    rule = {"name": "high", "metric": "mae", "above": 10, "by": "city"}
    data = feed(segments=["city"], max_values=1, windows=["2h", "6h"], alerts=[rule])
    data.add([0, 0, 0])
    data.add([0], 20, city="Rome")
    data.add([0], 2, city="Bern")
    assert data.firing(1) == ["high m Rome"]
    segments = data.project.gauges().all("segment_mae", window="2h")
    assert {sample.labels["value"]: sample.value for sample in segments} == {"Oslo": 1, "(other)": 11}
    data.add([3])
    assert data.firing(4) == ["high m Rome"]  # no data is no recovery
    data.add([7])
    assert data.firing(8) == []
    assert data.log("high")[0]["summary"].endswith("this city is retired.")
    assert [(alert["value"], alert["resolved_at"]) for alert in data.project.json("backtest")] == [
        ("Rome", "2024-03-04T08:00:00Z")
    ]


def test_removing_a_rule_closes_its_alert(feed):
    data = feed(alerts=[{"name": "high", "metric": "mae", "above": 0}])
    data.add([0])
    assert data.firing(1) == ["high m"]
    data.configure()
    assert (data.firing(2), data.log("high")[0]["state"]) == ([], "resolved")


def test_a_rule_whose_models_match_nothing_is_reported(feed):
    data = feed(alerts=[{"name": "high", "metric": "mae", "above": 0, "models": ["etaa-*"]}])
    data.add([0], model="eta-1")
    assert 'rule "high": its `models` match no model. Did you mean "eta-1"?' in data.project.call("run", "--once").err


def test_stale_says_whether_predictions_or_actuals_stopped(feed):
    data = feed(stale_after="3h")
    for at in range(8):
        data.add([at] * (at < 2), model="silent")
        data.add([at], model="unanswered", actual=0 if at < 2 else None)
        data.add([at], model="fine")
        firing = data.firing(at + 0.5)
    assert firing == ["stale silent", "stale unanswered"]
    assert [alert["summary"][:22] for alert in data.log("stale")] == [
        "No new prediction has ",
        "No new actuals for 4h:",
    ]
    data.add([8] * 50, model="unanswered")
    assert data.firing(8.5) == ["stale silent"]


def test_models_with_their_own_rhythm_are_not_stale_until_they_break_it(feed):
    data = feed(retire_after="1y")
    data.add([at for at in range(19 * DAY) if at // DAY % 7 < 5 and 9 <= at % DAY < 17], model="weekdays")
    data.add([-44 * DAY, -13 * DAY, 17 * DAY], model="monthly")
    data.add(range(19 * DAY), model="hourly")
    assert data.firing(19 * DAY) == []  # Saturday
    assert data.firing(21 * DAY + 8) == ["stale hourly"]  # Monday morning
    assert data.firing(28 * DAY) == ["stale hourly", "stale weekdays"]


def test_actuals_that_are_always_a_week_late_are_not_stale(feed):
    data = feed()
    data.add(range(20 * DAY))
    data.add(range(20 * DAY, 27 * DAY), actual=None)
    assert data.firing(27 * DAY) == []


def test_a_model_that_was_switched_off_retires_and_can_come_back(feed):
    data = feed(windows=["2h", "5h"], alerts=[{"name": "high", "metric": "mae", "above": 10}])
    data.add([0], 11, model="old")
    data.add([5], model="new")
    assert data.firing(6) == ["high old"]
    data.add([6], model="new")
    assert data.firing(7) == []
    assert 'model="old"' not in data.project.gauges().text
    assert data.log("high")[0]["summary"].endswith("the model is retired.")
    assert set(data.project.overall()) == {"old", "new"}
    data.add([7], 2, model="old")
    assert data.project.cycle(hour(8)).gauges().value("mae", model="old", window="2h") == 2


def test_a_source_that_is_down_holds_its_alerts_and_goes_down_alone(feed, sqlite):
    data = feed(alerts=[{"name": "high", "metric": "mae", "above": 0}], stale_after="2h")
    data.add([0])
    assert data.firing(1) == ["high m"]
    sqlite.execute("ALTER TABLE p RENAME TO away")
    for at in (2, 3, 4):
        assert data.log("source_down") == []
        with pytest.raises(MonitorError, match=r"no such table|no table"):
            data.firing(at)
    assert [alert["alert"] for alert in data.project.json("alerts")] == ["high", "source_down"]
    sqlite.execute("ALTER TABLE away RENAME TO p")
    data.add([4])
    assert data.firing(5) == ["high m"]


@pytest.mark.slow
def test_the_daemon_fed_bucket_by_bucket_and_the_backtest_give_the_same_alerts(feed):
    rules = [
        {"name": "high", "metric": "mae", "above": 1.5, "for": "2h", "keep_firing_for": "3h"},
        {"name": "up", "metric": "rmse", "rises": "25%", "baseline": "7d", "by": "city"},
    ]
    data, random = feed(segments=["city"], alerts=rules), np.random.default_rng(5)
    for at in range(20 * DAY):
        data.add([at] * 8, random.normal(size=8) * (4 if 14 * DAY <= at < 15 * DAY else 1))
        data.add([at] * 4, random.normal(size=4), city="Rome")
        data.project.cycle(hour(at + 1))
        if at % 50 == 0:
            data.project.restart()

    def outline(alerts):
        return sorted(tuple(a[key] for key in ("alert", "value", "fired_at", "resolved_at", "summary")) for a in alerts)

    live = data.project.json("alerts", "--all")
    assert outline(live) == outline(data.project.json("backtest"))
    assert {"high", "up", "drift", "inputs"} == {alert["alert"] for alert in live if alert["state"] == "resolved"}
    (drift,) = data.log("drift")
    assert timedelta(0) < datetime.fromisoformat(drift["fired_at"]) - hour(14 * DAY) <= timedelta(hours=3)


@pytest.mark.slow
@pytest.mark.parametrize("bucket", ["1h", "2h", "30m"])
@pytest.mark.parametrize("fired_after", [6, 30])
def test_a_rebuild_leaves_open_alerts_open(feed, bucket, fired_after):
    data, hours = feed(), np.repeat(np.arange(0, 22 * DAY, 0.5), 10)
    errors = np.random.default_rng(2).normal(size=len(hours)) * np.where(hours < 20 * DAY, 1, 6)
    for start, stop in pairwise([0, 20 * DAY + fired_after, 22 * DAY]):
        chosen = (hours >= start) & (hours < stop)
        data.add(hours[chosen].tolist(), errors[chosen])
        assert "drift m" in data.firing(stop)
    before = data.project.json("alerts", "--all")
    assert {alert["alert"] for alert in before} == {"drift", "inputs"}
    data.configure(bucket=bucket)
    with mock.patch("time.time", return_value=hour(22 * DAY).timestamp()):
        assert data.project.call("rebuild", "s").status == 0
    data.firing(22 * DAY)
    outline = itemgetter("alert", "state", "fired_at")
    assert list(map(outline, data.project.json("alerts", "--all"))) == list(map(outline, before))


def test_a_lasting_change_becomes_the_new_normal_and_the_log_says_so(feed):
    data, hours = feed(), np.repeat(range(70 * DAY), 5)
    data.add(hours.tolist(), np.random.default_rng(2).normal(size=len(hours)) * np.where(hours < 30 * DAY, 1, 3))
    (alert,) = (row for row in data.project.once().json("backtest") if row["alert"] == "drift")
    assert "accepted as the new normal" in alert["summary"]
    assert data.log("drift") == []  # the first run tells only of what is wrong now
    assert ["s", "drift", "1", "1"] in [line.split()[:4] for line in data.project.call("backtest").out.splitlines()]
