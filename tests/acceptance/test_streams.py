"""`drift` from the rows to the commands, on small slices of `make bench-drift`. The bounds allow for their size."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from tests.benchmarks.drift import spells_of, trial
from tests.streams import RISES, load_script
from tests.world import Db, shared


@pytest.mark.slow
def test_healthy_streams_stay_quiet_and_doubled_errors_fire(project, tmp_path):
    scenarios, path = load_script("scenarios"), tmp_path / "streams.db"
    scenarios.write(path, seed=2027, per_cell=2, healthy=10, families=["sparse", "outliers", "counts"])
    project.configure(
        Db("sqlite", f"sqlite:///{path}"),
        predictions={"table": "predictions", "key": "id", "model": "model", "time": "time", "value": "value"},
        actuals={"table": "actuals", "value": "value"},
        alerts=[RISES | {"models": "sparse-*"}],
    )
    alerts = pd.DataFrame(project.once().json("backtest"))
    with closing(sqlite3.connect(path)) as db:
        truth = pd.read_sql("SELECT * FROM truth", db)

    drift = scenarios.score(truth, alerts[alerts.alert == "drift"])
    assert drift.xs("none", level="change").false_alarm.mean() <= 2 / 30
    assert drift.xs("x2", level="change").detected.min() == 1
    assert np.exp(np.log(drift.xs("x5", level="change").delay_h).mean()) < 4
    rises = scenarios.score(truth, alerts[alerts.alert == "rises"])
    assert (rises.false_alarm["sparse", "none"], rises.detected["sparse", "x2"]) == (0, 1)


@pytest.mark.slow
def test_first_run_during_an_incident_names_the_carrier_as_the_backtest_does(project, sqlite):
    rows = pd.read_csv(shared("drift/real/series/flight_delay.csv.gz"), parse_dates=["time"])
    rows = rows[rows.time.between("2013-08-01", "2013-10-10T23:00")].copy()
    is_hit = (rows.segment == "WN") & (rows.time > rows.time.max() - pd.Timedelta(hours=30))
    rows["prediction"] += 11 * is_hit * (rows.prediction - rows.actual)
    sqlite.create("p", "id int, t instant, p float, y float, carrier text", rows.reset_index(), primary="id")
    mapping = {"predictions": {"table": "p", "key": "id", "time": "t", "value": "p"}, "actuals": {"value": "y"}}
    project.configure(sqlite, **mapping, segments=["carrier"], drift={"severity": "critical"}, inputs=False).once()
    for command in ("alerts", "backtest"):
        alerts = [a for a in project.json(command) if a["alert"] == "drift" and a["state"] == "firing"]
        assert [(a["segment"], a["value"], a["severity"]) for a in alerts] == [("carrier", "WN", "critical")]


@pytest.mark.slow
def test_real_series_are_quiet_and_most_doublings_in_them_are_found():
    bench = load_script("real/bench")
    series = bench.load(shared("drift/real/series"), ["price_*", "bikes_retrained"])
    spells, starts = {name: spells_of(rows) for name, rows in series.items()}, {}
    for key, rows, starts[key] in bench.faulty_copies(series, seed=2027, rounds=2, faults=["x2"]):
        spells[key] = [spell for at in starts[key] for spell in trial(rows, at, at + bench.duration("x2"))]
    assert bench.quiet_table(series, spells)["alerts/year"]["all"] <= 2.3
    assert bench.power_table(bench.trials(starts, spells))["% found"]["x2"] >= 80
