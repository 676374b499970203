"""Published and independently computed figures of the data sets in ../shared/data."""

from datetime import UTC, datetime

import pandas as pd
import pytest
from pytest import approx

from tests.world import shared

pytestmark = pytest.mark.slow

LAYOUTS = pytest.mark.parametrize("tables", [1, 2], ids=["one_table", "two_tables"])


def load(project, db, frame, tables, model=None):
    frame = frame.assign(time=pd.to_datetime(frame["time"]))
    key, head = ([model, "time"], f"{model} text, time instant") if model else (["time"], "time instant")
    predictions = {"table": "forecasts", "key": key, "time": "time", "value": "forecast", "model": model}
    if tables == 1:
        db.create("forecasts", f"{head}, forecast float, actual float", frame)
    else:
        db.create("forecasts", f"{head}, forecast float", frame[[*key, "forecast"]])
        db.create("demand", f"{head}, actual float", frame[[*key, "actual"]])
    actuals = {"value": "actual"} | ({"table": "demand", "key": key} if tables == 2 else {})
    return project.configure(db, predictions=predictions, actuals=actuals).once()


@LAYOUTS
@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("ercot_2020-07_2021-06", (8760, 1260.2605, 2446.0475, 0.0283967, 0.0276069, 0.048337, 176.2957)),
        ("ercot_2015_2022", (57546, 1066.2649, 1633.6305, 0.0251092, 0.0248773, 0.035778, 131.6253)),
    ],
)
def test_ercot(project, db, tables, file, expected):
    found = load(project, db, pd.read_csv(shared(f"data/ercot/{file}.csv.gz")), tables).overall()["s"]
    assert [found[key] for key in ("n", "mae", "rmse", "mape", "smape", "rmsle", "bias")] == approx(
        expected, rel=1.5e-5
    )
    assert found["n"] == expected[0]


@LAYOUTS
def test_eia930_with_its_dirt(project, any_db, tables):
    found = load(project, any_db, pd.read_csv(shared("data/eia930/demand.csv.gz")), tables, "region").overall()
    for row in pd.read_csv(shared("data/eia930/expected.csv")).to_dict("records"):
        own = found[row["region"]]
        assert own["n"] - own["excluded"].get("zero_actual", 0) == row["n_mape"]
        for key in ("n", "mae", "rmse", "mape", "bias"):
            assert own[key] == approx(row[key], rel=1e-9), (row["region"], key)


def drift_times(project):
    alerts = pd.DataFrame(project.json("backtest")).query("alert == 'drift'")
    return alerts.assign(fired_at=pd.to_datetime(alerts["fired_at"]))


def test_drift_sees_the_texas_storm_coming(project, sqlite):
    load(project, sqlite, pd.read_csv(shared("data/ercot/ercot_2020-07_2021-06.csv.gz")), 1)
    assert drift_times(project)["fired_at"].between("2021-02-08", "2021-02-11", inclusive="left").any()


def test_drift_is_quiet_on_real_regions_and_sees_the_slow_one(project, sqlite):
    alerts = drift_times(load(project, sqlite, pd.read_csv(shared("data/eia930/demand.csv.gz")), 1, "region"))
    assert len(alerts) <= 2 * 10 * 2  # two a year, in ten regions over two years
    assert (alerts["model"] == "BPAT").sum() <= 2
    assert alerts[alerts["model"] == "CISO"]["fired_at"].between("2019-01-01", "2019-02-01", inclusive="left").any()


@pytest.mark.parametrize(
    ("kind", "frequency", "step", "season"),
    [("postgres", "hourly", 3600, "24h"), ("sqlite", "hourly", 3600, "24h"), ("postgres", "weekly", 7 * 86400, "7d")],
)
def test_m4_gives_the_published_scores(project, new_db, kind, frequency, step, season):
    db, cut = new_db(kind), int(datetime(2020, 1, 2, tzinfo=UTC).timestamp())
    actuals = pd.read_csv(shared(f"data/m4/{frequency}_actuals.csv.gz"))
    forecasts = pd.read_csv(shared(f"data/m4/{frequency}_forecasts.csv.gz"), dtype={"model": str})
    first_test = actuals[actuals.split == "test"].groupby("series").t.min()
    for frame in (actuals, forecasts):  # so that every series' test part starts at the same time
        frame["t"] = cut + step * (frame.t - frame.series.map(first_test))
    db.create("actuals", "series text, t int, y float", actuals[["series", "t", "actual"]])
    db.create("forecasts", "model text, series text, t int, p float", forecasts[["model", "series", "t", "forecast"]])
    project.configure(
        db,
        predictions={"table": "forecasts", "key": ["series", "t"], "time": "t", "value": "p", "model": "model"},
        actuals={"table": "actuals", "value": "y"},
        forecast={"season": season, "scale_until": "2020-01-02", "benchmark": "Naive2"},
        bucket=f"{step}s",
    )
    found = project.once().overall()
    published = pd.read_csv(shared("data/m4/published_scores.csv"), dtype={"model": str})
    for row in published[published.frequency == frequency].itertuples():
        own = found[row.model]
        assert (100 * own["smape"], own["mase"], own["owa"]) == approx((row.smape_percent, row.mase, row.owa), abs=1e-3)
    assert len(found) == 7


def test_flusight_with_actuals_arriving_vintage_by_vintage(project, db):
    forecasts = pd.read_csv(shared("data/flusight/forecasts.csv.gz"), dtype={"location": str}).drop(columns="horizon")
    vintages = pd.read_csv(shared("data/flusight/actuals_by_vintage.csv.gz"), dtype={"location": str})
    quantiles = {0.025: "q025", 0.25: "q25", 0.5: "q50", 0.75: "q75", 0.975: "q975"}
    columns = "model text, made date, location text, week date, " + ", ".join(f"{q} float" for q in quantiles.values())
    db.create("forecasts", columns, forecasts)
    db.create("actuals", "as_of date, week date, location text, y float")
    predictions = {"table": "forecasts", "key": ["location", "week"], "time": "week", "value": "q50", "model": "model"}
    project.configure(
        db,
        predictions=predictions | {"issued": "made", "quantiles": quantiles, "arrived": "made"},
        actuals={"table": "actuals", "value": "y", "arrived": "as_of"},
        bucket="7d",
        windows=["7d", "28d"],
        audit="0s",
    )
    for _, vintage in vintages.groupby("as_of"):
        db.insert("actuals", vintage)
        project.cycle()

    found = project.overall()
    for row in pd.read_csv(shared("data/flusight/expected.csv")).itertuples():
        published = {"0.5": row.coverage50_percent_published / 100, "0.95": row.coverage95_percent_published / 100}
        assert found[row.model]["interval_coverage"] == approx(published, abs=5e-5)
        assert (found[row.model]["n"], found[row.model]["mae"]) == (row.n, approx(row.mae_median_computed, rel=1e-9))
    assert [
        row["value"] for row in project.json("report", "--window", "all", "--by", "horizon", "--model", "PSI-PROF")
    ] == [*("0d", "7d", "14d", "21d")]

    def week_mae(as_of):
        known = vintages[(vintages.as_of == as_of) & (vintages.date == "2024-01-06")]
        pairs = forecasts[forecasts.model == "PSI-PROF"].merge(
            known, left_on=["target_end_date", "location"], right_on=["date", "location"]
        )
        return (pairs.q50 - pairs.value).abs().mean()

    def stored_mae(*options):
        rows = project.json("history", "--window", "7d", "--model", "PSI-PROF", *options)
        return next(row["mae"] for row in rows if row["start"] <= "2024-01-06" < row["end"])

    assert week_mae("2024-01-06") != approx(week_mae("2024-04-27"))
    assert stored_mae("--as-reported") == approx(week_mae("2024-01-06"))
    assert stored_mae() == approx(week_mae("2024-04-27"))
