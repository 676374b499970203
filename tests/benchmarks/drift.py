"""False alarms and delay of `drift` and `rises`, from rows to `backtest`: python -m tests.benchmarks.drift [SEED]"""

import json
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pandas as pd

from tests.benchmarks.measure import command, scratch_project, show
from tests.streams import RISES, load_scenarios

HEALTHY, PER_CELL = 100, 20


def alerts_of(scenarios, family, seed):
    with scratch_project() as project:
        path = project.directory / "streams.db"
        scenarios.write(path, seed, PER_CELL, HEALTHY, [family])
        project.configure(
            url=f"sqlite:///{path}",
            predictions={"table": "predictions", "key": "id", "model": "model", "time": "time", "value": "value"},
            actuals={"table": "actuals", "value": "value"},
            alerts=[RISES],
        )
        command(project, "run", "--once")
        alerts = pd.DataFrame(json.loads(command(project, "backtest", "--format", "json").out))
        with closing(sqlite3.connect(path)) as db:
            return pd.read_sql("SELECT * FROM truth", db), alerts


def main(seed=4242):
    scenarios, scores = load_scenarios(), []
    show("family", "drift: false alarms", "drift: delay", "rises: false alarms", "rises: doubling detected")
    for family in scenarios.FAMILIES:
        truth, alerts = alerts_of(scenarios, family, int(seed))
        drift, rises = (scenarios.score(truth, alerts[alerts.alert == name]).loc[family] for name in ("drift", "rises"))
        scores.append((drift.false_alarm["none"], np.log(drift.delay_h.dropna()).mean()))
        shares = (f"{share:.1%}" for share in (rises.false_alarm["none"], rises.detected["x2"]))
        show(family, f"{scores[-1][0]:.1%}", f"{np.exp(scores[-1][1]):.1f} h", *shares)
    false_alarms, delay = np.mean(scores, axis=0)
    show("all", f"{false_alarms:.1%}", f"{np.exp(delay):.1f} h", "", "")


if __name__ == "__main__":
    main(*sys.argv[1:])
