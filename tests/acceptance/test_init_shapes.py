"""`init` on data in the shapes that forecasters and services write, then `run --once` with no edit."""

import json
import random
import re
import shlex
import subprocess
from datetime import timedelta

import duckdb
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import mean_pinball_loss

from tests.servers import require
from tests.starting import HOURS, csv, figures, init, moment, refusal, size
from tests.world import ROOT, hour, shared


@pytest.fixture(scope="module")
def nixtla(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nixtla")
    subprocess.run([require("nixtla-python"), "-I", ROOT / "tests/nixtla.py", folder], check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cv.csv", "cv.parquet"])
def test_statsforecast_cross_validation_gives_the_figures_of_utilsforecast(project, nixtla, name):
    source = init(project, nixtla / name)
    assert (source["predictions"]["key"], source["predictions"]["issued"]) == (["unique_id", "ds"], "cutoff")
    points, intervals = (pd.read_csv(nixtla / f"{own}.csv", index_col="metric") for own in ("points", "intervals"))
    expected = {model: approx((168, *points[model])) for model in points.columns[1:]}
    assert figures(project, "n", "mae", "rmse", "bias", "rmae") == expected
    for model in intervals.columns[1:]:
        row = project.overall()[model]
        assert (*row["interval_coverage"].values(), row["pinball"]) == approx(tuple(intervals[model]))
    worst = pd.read_csv(nixtla / "by_series.csv", index_col="unique_id")["AutoETS"].nlargest(3)
    rows = project.json("rank", "AutoETS", "--top", "3", "--window", "all")
    assert [(row["value"], row["mae"]) for row in rows] == [approx(item) for item in worst.items()]


@pytest.mark.slow
def test_the_manuals_nixtla_recipe_runs(project, nixtla, monkeypatch):
    recipe = (ROOT / "docs/shapes.md").read_text().split("## Recipe: Nixtla tables")[1]
    frame = pd.read_csv(nixtla / "cv.csv", index_col=0)
    frame.drop(columns="y").to_csv(project.directory / "forecasts.csv", index=False)
    halves = frame.drop_duplicates(["unique_id", "ds"]).eval("quantity = y / 2")
    lines = pd.concat([halves.assign(sold_at=halves.ds + clock) for clock in (" 09:14:03", " 17:40:51")])
    lines[["unique_id", "sold_at", "quantity"]].to_csv(project.directory / "sales.csv", index=False)
    monkeypatch.chdir(project.directory)
    project.config.write_text(re.search(r"```yaml\n(.*?)```", recipe, re.DOTALL)[1])
    for command in re.findall(r"^model-monitor (.*)", recipe, re.MULTILINE):
        result = project.call(*shlex.split(command, comments=True))
        assert result.status == 0, result.err
    points = pd.read_csv(nixtla / "points.csv", index_col="metric")
    assert figures(project, "mae")["AutoETS"] == approx((points["AutoETS"]["mae"],))


@pytest.mark.slow
@pytest.mark.parametrize("has_folders", [True, False])
def test_forecast_hub_gives_its_published_figures(project, has_folders):
    wide = pd.read_csv(shared("data/flusight/forecasts.csv.gz"), dtype={"location": str})
    levels = {"q025": 0.025, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q975": 0.975}
    rows = wide.rename(columns=levels).melt(list(wide.columns[:5]), var_name="output_type_id")
    rows = rows.assign(target="wk inc flu hosp", output_type="quantile").rename(columns={"model": "model_id"})
    trend = {"target": "wk flu hosp rate change", "output_type": "pmf", "output_type_id": "stable", "value": 0.5}
    rows = pd.concat([rows[: len(wide) : 3].assign(**trend), rows])
    hub = project.directory / "hub"
    for (model, is_early), own in rows.groupby(["model_id", rows.reference_date < "2024"]):
        folder = hub / "model-output" / model
        folder.mkdir(parents=True, exist_ok=True)
        own.drop(columns=["model_id"] * has_folders).to_csv(folder / f"{is_early}-{model}.csv", index=False)
    actuals = pd.read_csv(shared("data/flusight/actuals_by_vintage.csv.gz"), dtype={"location": str})
    series = actuals.rename(columns={"date": "target_end_date", "value": "observation"})
    (hub / "target-data").mkdir()
    series.assign(target="wk inc flu hosp").to_csv(hub / "target-data/time-series.csv", index=False)
    init(
        project, *([hub] if has_folders else [hub / "model-output", shared("data/flusight/actuals_by_vintage.csv.gz")])
    )
    pairs = wide.merge(series.query("as_of == as_of.max()")).query("model == 'UMass-flusion'")
    loss = sum(mean_pinball_loss(pairs.observation, pairs[name], alpha=level) for name, level in levels.items()) / 5
    found = figures(project, "n", "matched", "mae", "interval_coverage", "pinball")
    coverage = approx({"0.5": 0.5835, "0.95": 0.9669}, abs=5e-5)
    assert (len(found), found["UMass-flusion"]) == (4, (5712, 1, approx(45.551, abs=5e-4), coverage, approx(loss)))


@pytest.mark.parametrize("is_timed", [True, False])
def test_pandas_frame_saved_with_its_index(project, is_timed):
    frame = pd.DataFrame({"y_true": map(size, HOURS), "y_pred": (size(i) + 2 for i in HOURS)})
    times = pd.date_range("2024-03-04", periods=60, freq="h")
    (frame.set_index(times) if is_timed else frame.assign(time=times)).to_csv(project.directory / "s.csv")
    init(project, project.directory / "s.csv")
    assert figures(project, "n", "mae", "start") == {"s": (60, 2, "2024-03-04T00:00:00Z")}


@pytest.mark.slow
def test_json_lines_log(project):
    def line(i):
        request = {"id": f"r{i}", "city": ["Oslo", "Rome"][i % 2], "stops": [1, 2]}
        return {
            "ts": moment(i).isoformat(),
            "request": request,
            "response": {"model": "eta", "prediction": size(i) + 1},
        }

    (project.directory / "log.jsonl").write_text("".join(json.dumps(line(i)) + "\n" for i in HOURS))
    labels = csv(project, "labels.csv", "request_id,actual", [(f"r{i}", size(i)) for i in HOURS])
    init(project, project.directory / "log.jsonl", labels)
    assert figures(project, "n", "mae") == {"eta": (60, 1)}
    assert [row["value"] for row in project.json("report", "--window", "all", "--by", "request.city")] == [
        "Oslo",
        "Rome",
    ]


@pytest.mark.parametrize("options", [(), ("--prediction", "payload.out.predicted_eta")])
def test_prediction_in_a_json_column(project, db, monkeypatch, options):
    rows = [(moment(i), json.dumps({"out": {"predicted_eta": size(i) + 1}}), 0.25 * i, size(i)) for i in HOURS]
    db.create("log", f"t instant, payload {'JSONB' if db.kind == 'postgres' else 'JSON'}, km float, actual float", rows)
    monkeypatch.setenv("SHOP_DB", db.url)
    init(project, db.url, "--key", "t", *options)
    assert list(figures(project, "n", "mae").values()) == [(60, 1)]


def test_json_in_a_text_column_may_be_cut_off(project, db, monkeypatch):
    rows = [(i, moment(i), json.dumps({"prediction": 2.5})[: 9 if i == 7 else None], 1.5) for i in HOURS]
    db.create("log", "id int, t instant, payload text, actual float", rows)
    monkeypatch.setenv("SHOP_DB", db.url)
    init(project, db.url)
    assert list(figures(project, "n", "mae").values()) == [(59, 1)]


@pytest.mark.slow
def test_options_take_expressions(project):
    p = csv(project, "p.csv", "region,n,time,seconds", [("eu", i, moment(i), 60 * size(i) + 60) for i in HOURS])
    a = csv(project, "a.csv", "ref,actual", [(f"eu-{i}", size(i)) for i in HOURS])
    assert "rejects the expression" in refusal(project, p, a, "--prediction", "{sql: secs / 60}")
    init(project, p, a, "--prediction", "{sql: p.seconds / 60}", "--key", """{sql: "concat(region, '-', n)"}=ref""")
    assert figures(project, "n", "mae") == {"p": (60, 1)}


def sales(chance):
    """Three items over 20 days: their lines, and each day's total."""
    rng, days = random.Random(4), [(item, day) for item in "abc" for day in range(20)]
    lines = [(*key, rng.randrange(1, 4)) for key in days for _ in range(8) if rng.random() < chance]
    return lines, {key: sum(line[2] for line in lines if line[:2] == key) for key in days}


@pytest.mark.parametrize(("chance", "has_clock"), [(0.6, True), (0.6, False), (0.1, True), (0.1, False)])
def test_sale_lines_are_added_up(project, sqlite, chance, has_clock):
    lines, totals = sales(chance)
    forecasts = [(item, hour(24 * day).date(), 16 * chance) for item, day in totals]
    sqlite.create("forecasts", "item text, day date, forecast float", forecasts)
    rows = [(item, moment(24 * day + 9) if has_clock else hour(24 * day), count, 4.5) for item, day, count in lines]
    sqlite.create("sales", "item text, sold_at instant, quantity int, price float", rows)
    assert init(project, sqlite.url)["actuals"]["aggregate"] == "sum"
    open_days = {day for _, day, _ in lines}
    errors = [abs(16 * chance - total) for (_, day), total in totals.items() if day in open_days]
    assert list(figures(project, "n", "sae").values()) == [approx((len(errors), sum(errors)))]


@pytest.mark.slow
def test_weeks_dated_on_sundays_are_asked_about(project):
    p = csv(project, "p.csv", "sku,week,forecast", [("a", hour(24 * (7 * w + 6)).date(), 15) for w in range(9)])
    a = csv(project, "sales.csv", "sku,sold_at,quantity", [("a", moment(24 * d + 9), 2) for d in range(63)])
    assert "--week-starts. Candidates: sunday, monday" in refusal(project, p, a)
    init(project, p, a, "--week-starts", "monday")
    assert list(figures(project, "n", "mae").values()) == [(9, 1)]


def test_readings_through_the_day_are_not_added_up(project):
    p = csv(project, "p.csv", "station,day,forecast", [(s, hour(24 * d).date(), 20) for s in "ab" for d in range(5)])
    a = csv(project, "a.csv", "station,time,observed", [(s, moment(h), 19) for s in "ab" for h in range(120)])
    assert "--key" in refusal(project, p, a)


def test_predictions_in_a_file_and_actuals_in_a_database(project, db, monkeypatch):
    p = csv(project, "scored.csv", "order_id,time,prediction", [(i, moment(i), size(i) + 1) for i in HOURS])
    db.create("orders", "id int, actual float", [(i, size(i)) for i in HOURS])
    db.create("customers", "id int, name text", [(1, "x")])
    monkeypatch.setenv("SHOP_DB", db.url)
    init(project, db.url, p)
    assert figures(project, "n", "mae") == {"scored": (60, 1)}


def test_table_without_actuals_is_watched_by_its_inputs(project):
    rows = [(f"r{i}", moment(i), size(i), size(i + 99) * 9, i % 7 + 0.5, "same") for i in HOURS]
    source = init(project, csv(project, "s.csv", "request_id,time,prediction,distance,weight,source", rows))
    assert ("actuals" in source, source["predictions"]["features"]) == (False, ["distance", "weight"])
    assert figures(project, "n") == {"s": (0,)}


def test_period_is_placed_at_its_start(project):
    rows = [(hour(i + 1), hour(i), 2, 1) for i in HOURS]
    source = init(project, csv(project, "s.csv", "Interval End,Interval Start,Forecast,Actual", rows))
    assert source["predictions"]["time"] == "Interval Start"


@pytest.mark.parametrize(("day", "clock"), [("%Y-%m-%d", "%H:%M"), ("%d.%m.%Y", "%-H:%M:%S"), ("%m/%d/%Y", "%I:%M %p")])
def test_day_and_clock_columns_are_one_time(project, day, clock):
    rows = [(hour(i + 240).strftime(day), hour(i).strftime(clock), i, 0) for i in HOURS]
    init(project, csv(project, "s.csv", "Date,Time,Forecast,Actual", rows))
    assert [row["mae"] for row in project.once().json("history", "--window", "1h")] == list(HOURS)


def test_clock_time_of_the_run_is_not_added_to_the_day(project):
    rows = [(hour(24 * i).date(), f"06:{i:02}", 2, 1) for i in HOURS]
    assert init(project, csv(project, "s.csv", "date,run_time,forecast,actual", rows))["predictions"]["time"] == "date"


def test_day_and_clock_columns_in_a_database(project, db, monkeypatch):
    rows = [(hour(i).date(), hour(i).time(), i, 0) for i in HOURS]
    db.create("s", "day date, clock TIME, forecast float, actual float", rows)
    monkeypatch.setenv("SHOP_DB", db.url)
    init(project, db.url)
    assert [row["mae"] for row in project.once().json("history", "--window", "1h")] == list(HOURS)


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_unused_column_may_hold_the_end_of_time(project, zone):
    rows = [(moment(i), "9999-12-31", "9999-12-31 23:59:59" if i % 3 else hour(i).date(), 2, 1) for i in HOURS]
    source = init(project, csv(project, "s.csv", "made,valid_until,valid_to,forecast,actual", rows), "--timezone", zone)
    assert (source["predictions"]["time"], figures(project, "n")) == ("made", {"s": (60,)})


@pytest.mark.slow
def test_binary_key_and_boolean_actual(project, new_db):
    db = new_db("duckdb")
    db.execute(
        "CREATE TABLE predictions AS SELECT unhex(md5(i::TEXT)) AS user_id, to_timestamp(1.7e9 + 61 * i) AS time, "
        "0.25 AS score FROM range(60) t(i)",
        "CREATE TABLE outcomes AS SELECT unhex(md5(i::TEXT)) AS user_id, i < 30 AS churned FROM range(60) t(i)",
    )
    init(project, db.url)
    assert list(figures(project, "n", "mae").values()) == [(60, 0.5)]


@pytest.mark.slow
def test_interval_is_named_with_its_cure(project, new_db):
    db = new_db("duckdb")
    db.create(
        "t", "time instant, predicted float, km float, actual INTERVAL", [(hour(i), 6, 5.5, "5 min") for i in HOURS]
    )
    for options in ((), ("--actual", "actual")):
        assert "actual of t holds intervals, not numbers. Convert it with --actual '{sql:" in refusal(
            project, db.url, *options
        )
    init(project, db.url, "--actual", "{sql: epoch(actual) / 60}")
    assert figures(project, "n", "mae") == {"t": (60, 1)}


def test_folder_that_names_the_day_is_not_the_time(project):
    frame = pd.DataFrame([(i, moment(i), 2.5, 1.5) for i in HOURS], columns=["id", "scored_at", "prediction", "actual"])
    duckdb.from_df(frame.assign(dt=frame.scored_at.dt.date)).write_parquet(
        str(project.directory / "s"), partition_by=["dt"]
    )
    assert init(project, project.directory / "s")["predictions"]["time"] == "scored_at"


def test_configuration_without_a_pair_is_written_but_is_no_success(project):
    rows = [(hour(i) + timedelta(days=365 * 90), 2, None) for i in HOURS]
    result = project.call("init", csv(project, "s.csv", "time,forecast,actual", rows))
    assert (result.status, "gives no pairs" in result.err, project.config.exists()) == (1, True, True)


@pytest.mark.slow
def test_workbook_with_a_sheet_for_each_table(project):
    path = project.directory / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        times = pd.date_range("2024-03-04", periods=9)
        pd.DataFrame({"date": times, "forecast": 2.5}).to_excel(book, sheet_name="Plan", index=False)
        pd.DataFrame({"date": times, "actual": 1.5}).to_excel(book, sheet_name="Sales", index=False)
    assert "--sheet" in refusal(project, path)
    init(project, path, "--sheet", "Sales,Plan")
    assert figures(project, "n", "mae") == {"Plan": (9, 1)}


def test_encoding_is_taken_and_written(project):
    path = project.directory / "s.csv"
    path.write_text("date,model,forecast,actual\n2024-03-04,Süd,2,1\n", encoding="cp1252")
    assert "--encoding" in refusal(project, path, "--encoding", "klingon")
    init(project, path, "--encoding", "cp1252")
    assert figures(project, "n") == {"Süd": (1,)}


def test_boolean_actual_in_a_csv_file(project):
    init(project, csv(project, "s.csv", "time,score,actual", [(moment(i), 0.25, i % 2 == 0) for i in HOURS]))
    assert figures(project, "n", "mae") == {"s": (60, 0.5)}


DAYS = [hour(24 * day).date() for day in range(10)]


@pytest.mark.parametrize(("actual", "second"), [("sales", "Ridge"), ("passengers", "Naive"), ("y", "ZeroModel")])
def test_actual_of_a_cross_validation_is_not_taken_for_a_model(project, actual, second):
    rows = [(item, day, DAYS[0], 20, 21, 0) for item in "ab" for day in DAYS[1:]]
    init(project, csv(project, "cv.csv", f"item,date,cutoff,{actual},AutoETS,{second}", rows))
    assert figures(project, "n", "mae") == {"AutoETS": (18, 1), second: (18, 20)}


def test_quantiles_may_be_named_by_their_levels_alone(project):
    init(project, csv(project, "s.csv", "date,mean,0.1,0.9,actual", [(day, 11, 8, 14, 10) for day in DAYS]))
    assert figures(project, "mae", "pinball") == {"s": approx((1, (0.1 * 2 + 0.1 * 4) / 2))}


def test_origin_is_not_the_time_even_with_one_horizon(project):
    p = csv(project, "p.csv", "origin_date,horizon,forecast", [(day, 1, 5) for day in DAYS])
    assert "adds horizon" in refusal(project, p, csv(project, "a.csv", "date,sales", [(day, 4) for day in DAYS]))


def test_forecast_for_a_day_is_not_scored_against_the_reading_at_midnight(project):
    p = csv(project, "p.csv", "date,forecast", [(day, 20) for day in DAYS])
    a = csv(project, "a.csv", "time,observed", [(hour(h), 8 + h % 24) for h in range(240)])
    assert "apart, and the actuals" in refusal(project, p, a)
    init(project, p, a, "--key", "date=time")
    assert figures(project, "n", "mae") == {"p": (10, 12)}


def test_one_period_does_not_get_the_lines_of_all_time(project):
    p = csv(project, "p.csv", "sku,month,forecast", [(sku, DAYS[0], 21) for sku in "ab"])
    a = csv(project, "sales.csv", "sku,date,units", [(sku, day, 2) for sku in "ab" for day in DAYS])
    assert "only one month" in refusal(project, p, a)


def test_rare_sales_with_an_order_id_and_no_clock_add_up(project):
    p = csv(project, "p.csv", "sku,date,forecast", [(sku, day, 0.5) for sku in "ab" for day in DAYS])
    sold = [("a", DAYS[0]), *(("a", day) for day in DAYS)]
    init(project, p, csv(project, "sales.csv", "order_id,sku,date,qty", [(n, *at, 1) for n, at in enumerate(sold)]))
    assert figures(project, "n", "sae") == {"p": (20, 19 * 0.5 + 1.5)}


@pytest.mark.parametrize(
    ("again", "sae"),
    [([("a", DAYS[1]), ("b", DAYS[4]), ("b", DAYS[6])], 10 + 3), ([("a", DAYS[4]), ("b", DAYS[4])], 7.5)],
    ids=["scattered", "a day loaded twice"],
)
def test_identical_rows_of_rare_sales_add_up_unless_whole_days_repeat(project, again, sae):
    p = csv(project, "p.csv", "sku,date,forecast", [(sku, day, 0.5) for sku in "ab" for day in DAYS])
    sold = [*(("a", day) for day in DAYS), *(("b", day) for day in DAYS[::2]), *again]
    sold.append(("b", DAYS[1]) if again[2:] else again[0])
    init(project, p, csv(project, "sales.csv", "sku,date,qty", [(*at, 1) for at in sold]))
    assert figures(project, "sae") == {"p": (sae,)}


def test_iso_weeks_are_placed_on_their_mondays(project):
    weeks = ["2025-W51", "2025-W52", "2025-W53", "2026-W01", "2026W02", "2026-W03"]  # 2025 has no week 53
    assert init(project, csv(project, "s.csv", "week,forecast,actual", [(w, 3, 1) for w in weeks]))["bucket"] == "7d"
    project.config.write_text(project.config.read_text().replace("bucket: 7d", "bucket: 1d"))
    assert figures(project, "n", "start", "end") == {"s": (5, "2025-12-15T00:00:00Z", "2026-01-13T00:00:00Z")}


def test_snapshot_date_is_when_a_forecast_was_made(project):
    rows = [(day, day - timedelta(days=lag), 10 + lag, 10) for day in DAYS for lag in (1, 2)]
    init(project, csv(project, "s.csv", "date,snapshot_date,forecast,actual", rows))
    assert figures(project, "n", "mae") == {"s": (20, 1.5)}


@pytest.mark.parametrize("options", [[], ["--time", "{sql: make_date(year, period % 100, 1)}"]])
def test_months_in_digits_get_a_bucket_of_a_month(project, options):
    rows = [(year, 100 * year + month, 3, 1) for year in (2023, 2024) for month in range(1, 13)]
    assert init(project, csv(project, "s.csv", "year,period,forecast,actual", rows), *options)["bucket"] == "1mo"
    assert figures(project, "n", "mae") == {"s": (24, 2)}


def test_weeks_in_digits_are_not_read_as_months(project):
    file = csv(project, "s.csv", "week,forecast,actual", [(202400 + week, 3, 1) for week in range(1, 10)])
    result = project.call("init", file, "--time", "week")
    assert (result.status, '"202401" in the column "week"' in result.err) == (2, True)


def test_forecasts_at_several_lags_do_not_add_up_to_one_total(project):
    rows = [(sku, day, lag, 10 + lag, 10) for sku in "ab" for day in DAYS for lag in (1, 2)]
    init(project, csv(project, "s.csv", "sku,date,Lag,forecast,actual", rows))
    totals = project.once().json("rank", "s", "--totals", "--window", "all")
    assert [(row["value"], row["mae"]) for row in totals] == [("2", 4), ("1", 2)]
