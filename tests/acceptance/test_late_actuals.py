"""Slow, missing and growing actuals, through whole cycles on a database."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from monitor.service import arrival_tracker
from tests.arrivals import DAY, HOUR, START, Stream, deliveries, stream
from tests.world import hour, shared

P = {"table": "p", "key": "id", "time": "t", "value": "v", "arrived": "t"}
A = {"table": "a", "value": "y", "arrived": "came"}
JOIN_IS_BROKEN = {"name": "join_is_broken", "metric": "matched", "below": "50%"}


def instant(seconds):
    return datetime.fromtimestamp(round(seconds), UTC)


class Tables:
    """Predictions and actuals, written as time passes. `stamps` stand in place of the times at which actuals came."""

    def __init__(self, project, db, rows, stamps=None, actual=0.0, actuals=A, **source):
        self.project, self.db, self.rows, self.actual, self.now = project, db, rows, actual, -np.inf
        self.stamps = rows.came if stamps is None else stamps
        db.create("p", "id int, t instant, v float", primary="id")
        db.create("a", "id int, came instant, y float", primary="id")
        db.execute("CREATE INDEX p_t ON p (t)", "CREATE INDEX a_came ON a (came)")
        project.configure(db, predictions=P, actuals=actuals, **{"audit": "0s", "inputs": False, **source})

    def at(self, hours):
        """Write what has come by then, and run a cycle."""
        rows, now = self.rows, START + hours * HOUR
        made, come = (np.flatnonzero((self.now < own) & (own <= now)).tolist() for own in (rows.time, rows.came))
        self.db.insert("p", [(i, instant(rows.time[i]), float(self.actual + rows.error[i])) for i in made])
        self.db.insert("a", [(i, instant(min(self.stamps[i], now)), self.actual) for i in come])
        self.now = now
        self.project.cycle(instant(now))
        return self

    def gauge(self, name, window="24h"):
        return self.project.gauges().value(name, **({"window": window} if window else {}))

    @property
    def behind(self):
        """In hours."""
        return (self.now - self.gauge("window_end_timestamp_seconds", None)) / HOUR

    @property
    def firing(self):
        return sorted(alert["alert"] for alert in self.project.json("alerts"))


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.fixture
def tables(project, sqlite):
    return lambda *arguments, **keys: Tables(project, sqlite, *arguments, **keys)


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.slow
def test_a_broken_join_shows_in_matched_and_is_overdue_at_the_first_run(project, any_db, random, share):
    rows = stream("ten minutes", random, 12, 10).broken(10.5, random, share)
    data = Tables(project, any_db, rows, alerts=[JOIN_IS_BROKEN]).at(12 * 24)
    assert data.firing == ["join_is_broken", "overdue"]
    assert data.gauge("matched_ratio") == approx(share, abs=0.08)
    assert data.gauge("actuals_delay_seconds", None) == approx(600, rel=0.15)
    assert project.json("report", "--window", "24h")[0]["matched"] == data.gauge("matched_ratio")


@pytest.mark.parametrize("bucket", ["1h", "1d"])
@pytest.mark.slow
def test_without_arrived_times_slow_bad_actuals_are_waited_for_from_the_first_run(tables, random, bucket):
    time = np.sort(random.uniform(0, 36 * DAY, 36 * 200))
    days = random.uniform(0, 4, len(time))
    rows = Stream(START + time, days * random.choice([-1, 1], len(time)), START + time + days * DAY)
    data = tables(rows, actuals={"table": "a", "value": "y"}, bucket=bucket, drift=False)
    for hours in range(30 * 24 + 5, 35 * 24, 4):
        end = data.at(hours).gauge("window_end_timestamp_seconds", None)
        final = np.abs(rows.error[(end - DAY <= rows.time) & (rows.time < end)]).mean()
        assert data.gauge("mae") == approx(final, rel=0.05)
        assert data.behind <= 5.5 * 24


def test_slow_actuals_that_stop_before_their_delay_is_watched_are_stale_after_two_days(tables, random):
    rows = deliveries(random, 24, hourly=10, express=0.1)
    rows = replace(rows, came=np.where(rows.came < START + 20 * DAY, rows.came, np.inf))
    data = tables(rows, actuals={"table": "a", "value": "y"}, drift=False)
    assert data.at(20 * 24).behind > 3 * 24
    assert (data.at(22 * 24 - 1).firing, data.at(22 * 24 + 1).firing) == ([], ["stale"])


@pytest.mark.parametrize("factor", [1, 5], ids=["as before", "higher"])
def test_fewer_actuals_lately_hold_no_first_window_back_unless_their_errors_look_better(tables, random, factor):
    rows = stream("ten minutes", random, 12, 10).broken(9, random, 0.7).worse(9, factor)
    assert tables(rows, actuals={"table": "a", "value": "y"}).at(12 * 24).behind == 0


@pytest.mark.slow
def test_without_arrived_times_the_delay_is_watched_and_survives_restarts(tables, random):
    rows = stream("ten minutes", random, 5, 20)
    rows = replace(rows, came=np.where(rows.since(3) & ~rows.since(3.5), np.inf, rows.came))
    data, firing = tables(rows, actuals={"table": "a", "value": "y"}), {}
    for hours in range(1, 4 * 24 + 1):
        data.at(hours)
        if hours % 5 == 0:
            data.project.restart()
        if hours in (72, 75, 84, 96):
            firing[hours] = data.firing
    assert firing == {72: [], 75: ["overdue"], 84: ["overdue"], 96: []}


def test_when_traffic_triples_and_the_actuals_stay_as_many_the_windows_go_on(tables, random):
    rows = stream("ten minutes", random, 44, 12)
    kept = rows.since(30) | (np.arange(len(rows.time)) % 3 == 0)
    rows = Stream(rows.time[kept], np.ones(kept.sum()), rows.came[kept]).broken(30, random, 1 / 3).worse(31, 50)
    data = tables(rows).at(44 * 24)
    assert (data.behind <= 2, data.gauge("mae"), "overdue" in data.firing) == (True, 50, True)


def test_a_day_of_sales_counts_once_it_is_over(project, sqlite):
    sqlite.create("f", "day date, units float", [(hour(24 * day).date(), 12) for day in range(15)])
    sqlite.create("sales", "day date, units float", [(hour(at).date(), 1) for at in range(0, 10 * 24 + 1, 2)])
    sqlite.execute("CREATE VIEW sold AS SELECT day, sum(units) AS units FROM sales GROUP BY day")
    tables = {
        "predictions": {"table": "f", "key": "day", "time": "day", "value": "units"},
        "actuals": {"table": "sold", "value": "units"},
    }
    for settle, mae in (("auto", 0), ("0s", 11)):
        project.configure(sqlite, bucket="1d", settle=settle, **tables).cycle(hour(10 * 24 + 1))
        assert project.gauges().value("mae", window="24h") == mae


@pytest.mark.slow
def test_a_day_whose_sales_usually_still_grow_after_midnight_waits_for_them(project, sqlite):
    sqlite.create("f", "day date, units float, sold float", [(hour(24 * day).date(), 12, None) for day in range(9)])
    predictions = {"table": "f", "key": "day", "time": "day", "value": "units"}
    project.configure(sqlite, bucket="1d", predictions=predictions, actuals={"value": "sold"})
    errors = []
    for at in range(2, 8 * 24, 2):  # each sale is booked six hours late
        if at > 6:
            sqlite.execute(f"UPDATE f SET sold = coalesce(sold, 0) + 1 WHERE day = '{hour(at - 7).date()}'")
        errors.append(project.cycle(hour(at)).gauges().value("mae", window="24h"))
    assert (max(errors[12:24]), set(errors[-48:])) == (3, {0})


def test_zeros_are_not_filled_in_for_actuals_that_are_still_to_come(tables, random):
    time = START + np.arange(0, 12 * DAY, 360.0)
    rows = Stream(time, time * 0, time + random.uniform(0, 2 * DAY, len(time)))
    data = tables(rows, actual=10.0, actuals=A | {"missing": 0}).at(12 * 24)
    assert (data.gauge("mae"), data.gauge("pairs"), data.firing) == (0, 240, [])
    assert data.behind <= 50


def test_report_waits_as_the_daemon_does_but_not_for_a_given_time(tables, random):
    rows = deliveries(random, 20, express=0.1)
    data = tables(rows).at(20 * 24)
    end = data.gauge("window_end_timestamp_seconds", None)
    truth = rows.error[(end - DAY <= rows.time) & (rows.time < end)].mean()
    (report,) = data.project.json("report", "--window", "24h")
    assert (report["bias"], data.firing) == (data.gauge("bias"), [])
    assert report["bias"] == approx(truth, abs=0.5)
    assert data.project.json("history", "--window", "24h")[-1]["end"] == report["end"]
    (known,) = data.project.json("report", "--window", "24h", "--at", hour(19 * 24).isoformat())
    assert (known["end"], known["matched"] < 0.5) == ("2024-03-23T00:00:00Z", True)


@pytest.mark.parametrize("touched", [0.02, 0.3, 1])
def test_rows_that_are_touched_again_do_not_hold_the_windows_back(tables, random, touched):
    rows = stream("ten minutes", random, 40, 6)
    again = np.where(random.random(len(rows.time)) < touched, random.uniform(0, 30 * DAY, len(rows.time)), 0)
    stamps = np.where(rows.came + again < START + 40 * DAY, rows.came + again, rows.came)
    data = tables(replace(rows, came=np.where(random.random(len(again)) < 0.9, rows.came, np.inf)), stamps).at(40 * 24)
    assert (data.behind <= 1, data.firing) == (True, [])
    assert (data.gauge("actuals_delay_seconds", None) or 0) < HOUR


@pytest.mark.slow
def test_a_monitor_that_was_down_for_a_day_learns_no_delay_from_it(tables, random):
    data = tables(stream("ten minutes", random, 6, 10), actuals={"table": "a", "value": "y"})
    for hours in (*range(1, 25), *range(48, 51), *range(74, 99)):
        data.at(hours)
    assert (data.behind, data.firing) == (0, [])
    assert data.gauge("actuals_delay_seconds", None) < HOUR / 2


def test_history_that_was_loaded_under_one_stamp_is_no_delay(tables, random):
    data = tables(stream("a bulk load", random, 27, 6))
    for hours in (25 * 24 + 12, 26 * 24 + 12, 27 * 24):
        assert (data.at(hours).behind, data.firing) == (0, [])


@pytest.mark.slow
def test_a_history_too_large_to_read_again_is_sampled(project, any_db, random, monkeypatch):
    monkeypatch.setattr(arrival_tracker, "_SEED_ROWS", 150)  # every 19th bucket, and then about half of its rows
    data = Tables(project, any_db, deliveries(random, 14, hourly=20), drift=False).at(14 * 24)
    assert data.gauge("actuals_delay_seconds", None) == approx(48 * HOUR, rel=0.15)


def test_a_silent_model_is_stale_despite_a_row_from_1970_and_raises_nothing_else(tables, random):
    rows = stream("ten minutes", random, 5, 5)
    rows = Stream(*(np.append(first, own) for first, own in zip((0, 1, 0), vars(rows).values(), strict=True)))
    assert tables(rows, inputs=True).at(15 * 24).firing == ["stale"]


def test_actuals_that_stop_are_overdue_and_not_also_stale_and_a_mute_hides_that(tables, random):
    mute = [{"from": hour(14 * 24).isoformat(), "to": hour(15 * 24).isoformat(), "alerts": ["overdue", "stale"]}]
    data = tables(stream("ten minutes", random, 16, 5).broken(10), mute=mute, overdue={"severity": "critical"})
    firing = [data.at(24 * day + 12).firing for day in range(9, 16)]
    assert firing == [[], ["overdue"], ["overdue"], ["overdue"], ["overdue"], [], ["overdue"]]
    assert data.project.json("alerts")[0]["severity"] == "critical"


@pytest.mark.slow
@pytest.mark.parametrize("actuals", [A, {"table": "a", "value": "y"}], ids=["arrived", "watched"])
def test_real_flights_have_nearly_their_final_mae_within_eight_hours(tables, actuals):
    flights = pd.read_csv(shared("data/arrivals/flights.csv.gz"))
    time, landed = (
        (pd.to_datetime(flights[name], utc=True) - pd.Timestamp("2013-06-10", tz=UTC)).dt.total_seconds()
        for name in ("t", "landed")
    )
    error = (flights.p - flights.y).to_numpy()
    came = np.where(np.isnan(error), np.inf, START + landed)
    rows, off, behind = Stream(START + time.to_numpy(), np.nan_to_num(error), came), [], []
    data = tables(rows, actuals=actuals, drift=False)
    for hours in range(7 * 24 if actuals is A else 12, 16 * 24):
        end = data.at(hours).gauge("window_end_timestamp_seconds", None)
        if hours >= 7 * 24:
            final = np.nanmean(np.abs(error[(end - DAY <= rows.time) & (rows.time < end)]))
            off.append(abs(data.gauge("mae") / final - 1))
            behind.append(data.behind)
    print(f"within 5%: {np.mean(np.array(off) <= 0.05):.1%}; worst: {max(off):.1%}; behind: {max(behind)} h")
    assert np.mean(np.array(off) <= 0.05) >= 0.95
    assert max(behind) <= 8


@pytest.mark.slow
def test_the_backtest_replays_what_the_daemon_knew_at_each_hour(project, any_db, random):
    rows = stream("2% labelled", random, 6, 8)
    took = random.exponential(3 * HOUR, len(rows.time))
    rows = Stream(rows.time.round(), took / HOUR, (rows.time + took).round()).worse(3, 4).broken(4.2)
    rules = [{"name": "high", "metric": "mae", "above": 6}, JOIN_IS_BROKEN | {"min_pairs": 100}]
    data = Tables(project, any_db, rows, alerts=rules)
    for hours in range(1, 5 * 24 + 12) if any_db.kind == "sqlite" else [5 * 24 + 12]:
        data.at(hours)
    replayed = [(a["alert"], a["fired_at"], a["summary"].split(" Resolved")[0]) for a in project.json("backtest")]
    assert [name for name, *_ in replayed] == ["high", "overdue", "join_is_broken"]
    if any_db.kind == "sqlite":
        live = project.json("alerts", "--all")
        assert sorted(replayed) == sorted((a["alert"], a["fired_at"], a["summary"].split(" Resolved")[0]) for a in live)


def test_the_backtest_says_when_it_cannot_know_what_was_known(tables, random):
    data = tables(stream("ten minutes", random, 3, 5), actuals={"table": "a", "value": "y"}).at(72)
    assert "the daemon's alerts may differ" in data.project.call("backtest").err


def test_a_day_waits_for_the_sale_lines_that_are_booked_late(project, sqlite, random):
    sold = np.sort(random.uniform(0, 20 * 24, 20 * 240))
    booked = sold + random.uniform(0, 10, len(sold))
    daily = np.bincount((sold // 24).astype(int)).tolist()
    sqlite.create("f", "day date, units float", [(hour(24 * day).date(), units) for day, units in enumerate(daily)])
    sqlite.create("sales", "sold instant, booked instant, units float")
    project.configure(
        sqlite,
        bucket="1d",
        predictions={"table": "f", "key": "day", "time": "day", "value": "units"},
        actuals={"table": "sales", "key": "sold", "value": "units", "arrived": "booked", "aggregate": "sum"},
    )
    before, seen = 0, []
    for now in (18 * 24 + 5, 18 * 24 + 13):
        new = (before < booked) & (booked <= now)
        sqlite.insert("sales", [(hour(a), hour(b), 1) for a, b in zip(sold[new], booked[new], strict=True)])
        gauges, before = project.cycle(hour(now)).gauges(), now
        seen.append((gauges.value("mae", window="24h"), (gauges.value("window_end_timestamp_seconds") - START) / DAY))
    assert (seen, project.json("alerts")) == ([(0, 17), (0, 18)], [])
