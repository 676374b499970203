"""A small slice of `make bench-drift`, from the rows to `backtest`. Its bounds allow for its size."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd

from tests.streams import RISES, load_script
from tests.world import Db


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
