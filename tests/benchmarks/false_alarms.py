"""How often `inputs` fires on healthy models that played no part in its tuning: python -m tests.benchmarks.false_alarms

Add -v to list the alerts.
"""

import sys

import duckdb
import numpy as np
import pandas as pd

from tests.benchmarks.measure import scratch_project, show
from tests.world import shared

LEARNING, MONTH = pd.Timedelta(days=14), pd.Timedelta(days=30)


def real(path, **more):
    rows = pd.read_csv(shared(path)).rename(columns={"forecast": "prediction", "region": "model"}).assign(**more)
    rows["time"] = pd.to_datetime(rows.time, utc=True)
    return rows.assign(yesterday=rows.groupby("model").actual.shift(24))


def made_up(days=365):
    """Odd but steady models, whose prediction follows the feature `yesterday`."""
    random = np.random.default_rng(4242)

    def model(a_day):
        times = pd.Timestamp("2023-01-02", tz="UTC") + pd.to_timedelta(np.sort(random.random(days * a_day)) * days, "D")
        level = random.gamma(4, 2, len(times))
        return pd.DataFrame({"time": times, "yesterday": level, "prediction": level + random.normal(0, 1, len(times))})

    office, busy = model(500), model(200)
    models = {
        "3 a day": model(3),
        "20 a day": model(20),
        "office hours": office[(office.time.dt.day_of_week < 5) & office.time.dt.hour.between(8, 17)],
        "rounded": busy.assign(prediction=busy.prediction.round(-1)),
        "small counts": busy.assign(prediction=random.poisson(busy.yesterday / 30)),
        "a counter": busy.assign(prediction=busy.yesterday.cumsum()),
        "a counter that restarts each month": busy.assign(
            prediction=busy.groupby(busy.time.dt.month).yesterday.cumsum()
        ),
    }
    return {name: rows.assign(model=name) for name, rows in models.items()}


def alerts_of(rows, features):
    with scratch_project() as project, duckdb.connect() as connection:
        rows = rows.assign(id=range(len(rows)), hour=rows.time.dt.hour, weekday=rows.time.dt.day_name())
        connection.from_df(rows.assign(month=rows.time.dt.month)).write_parquet(f"{project.directory}/rows.parquet")
        mapping = {"file": "rows.parquet", "key": "id", "time": "time", "value": "prediction", "model": "model"}
        project.configure(predictions=mapping | {"features": features}, drift=False).once()
        return [alert for alert in project.json("backtest") if alert["alert"] == "inputs"]


def measure(title, rows):
    times = rows.groupby("model").time
    months = (times.max() - times.min() - LEARNING).sum() / MONTH
    found = [alerts_of(rows, features) for features in ([], ["yesterday", "hour", "weekday", "month"])]
    show(title, f"{months:.0f}", *(f"{len(alerts) / months:.2f}" for alerts in found))
    for alert in found[-1] if "-v" in sys.argv else ():
        print("   ", alert["model"], alert["fired_at"], alert["resolved_at"], alert["summary"])


if __name__ == "__main__":
    show("series", "model-months", "alerts a model-month, with no features", "with four")
    measure("demand in ten grid regions", real("data/eia930/demand.csv.gz"))
    measure("demand in Texas", real("data/ercot/ercot_2015_2022.csv.gz", model="Texas"))
    others = (real(f"drift/real/series/{n}.csv.gz", model=n) for n in ("price_BE", "price_NP", "temperature_JFK"))
    measure("two electricity prices and a temperature", pd.concat(others))
    for name, own in made_up().items():
        measure(name, own)
