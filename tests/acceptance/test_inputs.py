"""`inputs` through the daemon's cycle and the commands, on sources that have no actuals yet."""

from datetime import timedelta

import duckdb
import numpy as np
import pandas as pd
import pytest

from tests.world import T0, hour

DAY = 24
PREDICTIONS = {"file": "rows/*.parquet", "key": "id", "time": "t", "value": "v"}
GROSS = {
    "constant": (lambda rows: rows.assign(v=31.0), "(prediction)", "the prediction is from "),
    "null": (lambda rows: rows.assign(v=np.nan), "(prediction)", "the prediction is NULL in 100% of rows"),
    "too large": (lambda rows: rows.assign(v=rows.v * 100), "(prediction)", "the prediction is at least "),
    "nearly absent": (lambda rows: rows.iloc[::20], "(volume)", " came in "),
}


def traffic(start, stop, rate=200, rhythm=False):
    """Delivery times that follow the distance. With `rhythm`: quiet nights, other weekends, and steady growth."""
    random, hours = np.random.default_rng(start), np.arange(start, stop)
    pace = np.where(hours % DAY < 6, 0.05, 1) * np.where(hours // DAY % 7 > 4, 0.3, 1) * 1.01 ** (hours / DAY)
    at = np.repeat(hours, random.poisson(rate * (pace if rhythm else np.ones(len(hours)))))
    distance = random.gamma(4, 2, len(at)) * (np.where(at // DAY % 7 > 4, 2, 1) * 1.003 ** (at / DAY) if rhythm else 1)
    return pd.DataFrame(
        {
            "id": start * 10_000 + np.arange(len(at)),
            "t": pd.Timestamp(T0) + pd.to_timedelta(np.sort(at + random.random(len(at)) * 0.99), "h"),
            "v": 10 + 2.5 * distance + random.normal(0, 2, len(at)),
            "distance": distance,
            "carrier": random.choice(["AA", "DL", "UA"], len(at)),
        }
    )


def write(project, *tables):
    (folder := project.directory / "rows").mkdir(exist_ok=True)
    for table in tables:
        with duckdb.connect() as connection:
            connection.from_df(table).write_parquet(str(folder / f"{len(list(folder.iterdir()))}.parquet"))
    return project


def firing(project):
    return [(alert.name, alert.value) for status in project.monitor.snapshot.models.values() for alert in status.alerts]


def logged(project, command=("alerts", "--all")):
    return sorted((row for row in project.json(*command) if row["alert"] == "inputs"), key=lambda row: row["fired_at"])


def replayed(project):
    return logged(project.once(), ("backtest",))


def hours_to(text):
    return (pd.Timestamp(text) - T0) / timedelta(hours=1)


@pytest.mark.parametrize("fault", GROSS)
def test_a_gross_fault_fires_within_two_buckets_after_two_weeks(project, fault):
    (change, column, words), start = GROSS[fault], 14 * DAY
    write(project, traffic(0, start)).configure(predictions=PREDICTIONS).cycle(hour(start))
    assert firing(project) == []
    for at in (start, start + 1):
        write(project, change(traffic(at, at + 1))).cycle(hour(at + 1))
    (alert,) = logged(project)
    assert (alert["value"], alert["state"]) == (column, "firing")
    assert words in alert["summary"]
    assert project.gauges().value("alert_firing", alert="inputs", value=column) == 1
    assert project.gauges().value("input_score", column=column) >= 1
    assert [row["fired_at"] for row in logged(project, ("backtest",))] == [alert["fired_at"]]


@pytest.mark.parametrize("fault", GROSS)
def test_a_first_run_finds_a_fault_that_is_five_days_old(project, fault):
    change, column, _ = GROSS[fault]
    write(project, traffic(0, 20 * DAY, 30), change(traffic(20 * DAY, 25 * DAY, 30)))
    assert firing(project.configure(predictions=PREDICTIONS).cycle(hour(25 * DAY))) == [("inputs", column)]


def test_a_broken_feature_is_named_in_plain_words_and_its_values_stay_out_of_gauges(project):
    broken = traffic(20 * DAY, 21 * DAY, 50)
    broken.loc[broken.index % 100 < 31, "distance"] = np.nan
    write(project, traffic(0, 20 * DAY, 50), broken)
    project.configure(predictions=PREDICTIONS | {"features": ["carrier", "distance"]}).cycle(hour(21 * DAY))
    (alert,) = logged(project)
    assert alert["value"] == "distance"
    assert alert["summary"].startswith("distance is NULL in 3")
    assert "of rows, against a usual 0% (over 2" in alert["summary"]
    gauges = project.gauges()
    assert gauges.value("input_null_ratio", column="distance") == pytest.approx(broken.distance.isna().mean())
    assert gauges.value("input_score", column="distance") > 1 > gauges.value("input_score", column="carrier")
    assert "UA" not in gauges.text


@pytest.mark.slow
def test_weekends_nights_and_steady_growth_are_no_alarm(project):
    write(project, traffic(0, 70 * DAY, 60, rhythm=True))
    assert replayed(project.configure(predictions=PREDICTIONS | {"features": ["carrier", "distance"]})) == []


def test_a_fault_resolves_and_fires_again_when_it_returns(project):
    rows = traffic(0, 45 * DAY, 30)
    day = (rows.t - T0).dt.days
    rows.loc[day.between(20, 27) | day.between(35, 36), "v"] *= 100
    first, second = replayed(write(project, rows).configure(predictions=PREDICTIONS))
    assert 28 * DAY < hours_to(first["resolved_at"]) < 30 * DAY  # a week of it has not become the usual
    assert 35 * DAY < hours_to(second["fired_at"]) < 35.5 * DAY


@pytest.mark.slow
def test_a_lasting_change_is_accepted_after_three_weeks_and_a_further_one_fires(project):
    rows = traffic(0, 60 * DAY, 30)
    day = (rows.t - T0).dt.days
    rows["v"] *= np.where(day >= 55, 100, np.where(day >= 20, 10, 1))
    first, second = replayed(write(project, rows).configure(predictions=PREDICTIONS))
    assert hours_to(first["resolved_at"]) - hours_to(first["fired_at"]) == 21 * DAY
    assert "new normal" in first["summary"]
    assert hours_to(second["fired_at"]) // DAY == 55


@pytest.mark.slow
def test_an_alert_outlives_a_restart(project):
    write(project, traffic(0, 20 * DAY, 30), traffic(20 * DAY, 21 * DAY, 30).assign(v=np.nan))
    project.configure(predictions=PREDICTIONS).cycle(hour(21 * DAY)).restart()
    write(project, traffic(21 * DAY, 30 * DAY, 30).assign(v=np.nan)).cycle(hour(30 * DAY))
    assert [(row["state"], hours_to(row["fired_at"])) for row in logged(project)] == [("firing", 21 * DAY)]


def test_a_muted_span_does_not_fire_and_is_not_learnt(project):
    rows = traffic(0, 33 * DAY, 30)
    day = (rows.t - T0).dt.days
    rows.loc[day.between(20, 23) | (day == 32), "v"] *= 100
    mute = [{"from": hour(20 * DAY).isoformat(), "to": hour(24 * DAY).isoformat(), "alerts": ["inputs"]}]
    (alert,) = replayed(write(project, rows).configure(predictions=PREDICTIONS, mute=mute))
    assert hours_to(alert["fired_at"]) // DAY == 32


def test_a_model_that_stops_is_stale_and_nothing_else(project):
    rows = traffic(0, 20 * DAY)
    write(project, rows.iloc[:-190]).configure(predictions=PREDICTIONS).cycle(hour(20 * DAY))
    assert firing(project.cycle(hour(21 * DAY)).cycle(hour(23 * DAY))) == [("stale", "")]


@pytest.mark.parametrize("hours", [3.3, 20.5, 72.4])
def test_a_model_that_comes_back_healthy_after_an_outage_does_not_fire(project, hours):
    rows = traffic(0, 28 * DAY, 30)
    rows = rows.assign(hour=rows.t.dt.hour, v=rows.v * (1 + 0.6 * np.sin(rows.t.dt.hour / DAY * 2 * np.pi)))
    write(project, rows[~rows.t.between(hour(22 * DAY + 5.5), hour(22 * DAY + 5.5 + hours))])
    assert replayed(project.configure(predictions=PREDICTIONS | {"features": ["hour", "distance"]})) == []


@pytest.mark.parametrize("fault", GROSS)
def test_a_model_that_comes_back_broken_after_an_outage_fires_within_three_buckets(project, fault):
    change, column, _ = GROSS[fault]
    write(project, traffic(0, 15 * DAY), change(traffic(15 * DAY + 8, 15 * DAY + 11)))
    assert [alert["value"] for alert in replayed(project.configure(predictions=PREDICTIONS))] == [column]


def test_a_trickle_of_one_prediction_every_few_hours_fires(project):
    write(project, traffic(0, 15 * DAY), traffic(15 * DAY, 16 * DAY).iloc[::1000])
    assert [alert["value"] for alert in replayed(project.configure(predictions=PREDICTIONS))] == ["(volume)"]


def test_a_model_with_three_predictions_a_day_does_not_fire_on_single_rows(project):
    assert replayed(write(project, traffic(0, 80 * DAY, 3 / DAY)).configure(predictions=PREDICTIONS)) == []


def test_a_running_total_fires_only_when_it_leaps(project):
    rows = traffic(0, 50 * DAY, 10)
    rows["v"] = rows.v.cumsum() * np.where(rows.t >= hour(48 * DAY), 100, 1)
    (alert,) = replayed(write(project, rows).configure(predictions=PREDICTIONS))
    assert hours_to(alert["fired_at"]) // DAY == 48


def test_useless_features_neither_crash_nor_fire(project):
    def with_useless(rows, **more):
        text = "order-" + rows.id.astype(str)
        return rows.assign(constant=7, nothing=np.nan, serial=rows.id, text=text, moment=rows.t, **more)

    early, late = traffic(0, 20 * DAY, 30), traffic(20 * DAY, 40 * DAY, 30)
    write(project, with_useless(early, shifty=early.id % 5), with_useless(late, shifty=late.carrier))
    features = ["constant", "nothing", "serial", "text", "moment", "shifty"]
    assert replayed(project.configure(predictions=PREDICTIONS | {"features": features})) == []


def test_words_that_turned_into_numbers_before_the_first_run_do_not_fire(project):
    early, late = traffic(0, 20 * DAY, 10), traffic(20 * DAY, 23 * DAY, 10)
    write(project, early, late.assign(carrier=(late.id % 3).astype(str)))
    assert replayed(project.configure(predictions=PREDICTIONS | {"features": ["carrier"]})) == []


@pytest.mark.parametrize("fault", GROSS)
def test_daily_buckets_fire_within_two_days(project, fault):
    change, column, _ = GROSS[fault]
    write(project, traffic(0, 30 * DAY, 20, rhythm=True), change(traffic(30 * DAY, 32 * DAY, 20, rhythm=True)))
    (alert,) = replayed(project.configure(predictions=PREDICTIONS, bucket="1d", windows=["1d", "7d"]))
    assert alert["value"] == column
    assert 30 * DAY < hours_to(alert["fired_at"]) <= 32 * DAY


def batch(night, series=100):
    """Issued at about two at night, for each of the next seven days."""
    random, ahead = np.random.default_rng(night), np.repeat(np.arange(1, 8), series)
    store = np.tile(np.arange(series), 7)
    return pd.DataFrame(
        {
            "id": store,
            "t": pd.Timestamp(T0) + pd.to_timedelta(night + ahead, "D"),
            "issued": hour(night * DAY + random.uniform(1.5, 3.5)),
            "v": (20 + store) * np.where((night + ahead) % 7 > 4, 1.5, 1) * random.lognormal(0, 0.1, len(store)),
        }
    )


@pytest.mark.parametrize(("bucket", "fault"), [("1d", "too large"), ("1d", "nearly absent"), ("1h", "constant")])
def test_of_nightly_forecasts_the_newest_are_those_issued_last(project, bucket, fault):
    (change, column, _), predictions = GROSS[fault], PREDICTIONS | {"key": ["id", "t"], "issued": "issued"}
    write(project, pd.concat(map(batch, range(30))))
    project.configure(predictions=predictions, bucket=bucket, windows=["1d", "7d"]).cycle(hour(29 * DAY + 6))
    assert firing(project) == []
    assert project.gauges().value("predictions", window="7d") == pytest.approx(4900, abs=0 if bucket == "1d" else 700)
    write(project, last := change(batch(30))).cycle(hour(30 * DAY + 6))
    if fault == "nearly absent":  # until its bucket has ended, the batch may still be running
        project.cycle(hour(31 * DAY))
    assert firing(project) == [("inputs", column)]
    if bucket == "1d":
        assert project.gauges().value("predictions", window="1d") == len(last)
        assert project.gauges().value("prediction_mean", window="1d") == pytest.approx(last.v.mean())


@pytest.mark.parametrize("inputs", [True, False])
def test_rules_watch_the_newest_predictions_and_a_row_dated_2099_moves_nothing(project, inputs):
    rows = traffic(0, 3 * DAY, 10)
    last_day = rows[rows.t >= hour(2 * DAY)]
    write(project, rows, rows.iloc[:1].assign(id=-1, t=pd.Timestamp("2099-01-01", tz="UTC"), v=1e9))
    rules = [
        {"name": "few", "metric": "predictions", "window": "24h", "below": len(last_day) + 1},
        {"name": "high", "metric": "prediction_mean", "window": "24h", "above": 40},
    ]
    project.configure(predictions=PREDICTIONS, alerts=rules, inputs=inputs).cycle(hour(3 * DAY))
    assert project.gauges().value("predictions", window="24h") == len(last_day)
    assert project.gauges().value("prediction_mean", window="24h") == pytest.approx(last_day.v.mean())
    assert project.gauges().value("prediction_mean", window="7d") == pytest.approx(rows.v.mean())
    assert firing(project) == [("few", "")]
    assert {row["alert"] for row in project.json("backtest")} == {"few"}
