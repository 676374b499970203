"""`init`, then `run --once` with no edit."""

import gzip
import io
import subprocess
import sys

import pandas as pd
import pytest
from sqlalchemy import URL, make_url

from tests.servers import require
from tests.starting import HOURS, csv, figures, init, moment, refusal, size
from tests.world import hour, shared


@pytest.fixture
def exported(monkeypatch):
    """A URL as the user's shell would also hold it, since the test servers want a password."""

    def export(url):
        monkeypatch.setenv("SHOP_DB", url)
        return url

    return export


@pytest.mark.slow
def test_ercot_as_csv(project):
    path = project.directory / "ercot.csv"
    path.write_bytes(gzip.decompress(shared("data/ercot/ercot_2015_2022.csv.gz").read_bytes()))
    source = init(project, path)
    assert (source["predictions"]["file"], source["bucket"]) == ("ercot.csv", "1h")
    expected = pytest.approx((57_546, 1066.2649, 1633.6305, 0.0251092, 131.6253), rel=2e-6)
    assert figures(project, "n", "mae", "rmse", "mape", "bias") == {"ercot": expected}


def test_eia930_as_postgres_table(project, new_db, exported):
    db = new_db("postgres")
    db.create("demand", "region text, time instant, forecast float, actual float")
    db.insert("demand", pd.read_csv(shared("data/eia930/demand.csv.gz")))
    assert init(project, exported(db.url))["bucket"] == "1h"
    keys = ["n", "mae", "rmse", "mape", "bias"]
    expected = pd.read_csv(shared("data/eia930/expected.csv"), index_col="region")[keys]
    assert figures(project, *keys) == {r: pytest.approx(tuple(row), rel=1e-4) for r, row in expected.iterrows()}


@pytest.mark.slow
def test_bench_workload(project, new_db, exported):
    db = new_db("postgres")
    url = make_url(db.url).set(drivername="postgresql").render_as_string(hide_password=False)
    load = [require("psql"), "-v", "pairs=70000", "-v", "models=5", "-f", shared("bench/workload.sql"), url]
    subprocess.run(load, check=True, capture_output=True)
    source = init(project, exported(url))
    assert source["predictions"]["arrived"] == source["actuals"]["arrived"] == "inserted_at"
    assert source["segments"] == ["region"]
    query = (
        "SELECT model, count(*), avg(abs(p.value - a.value)) FROM predictions p JOIN actuals a ON id = prediction_id"
    )
    with db.engine.connect() as connection:
        expected = {
            model: pytest.approx(tuple(rest)) for model, *rest in connection.exec_driver_sql(f"{query} GROUP BY 1")
        }
    assert figures(project, "n", "mae") == expected


@pytest.mark.slow
def test_flusight_in_two_files_in_either_order(project):
    source = init(project, shared("data/flusight/actuals_by_vintage.csv.gz"), shared("data/flusight/forecasts.csv.gz"))
    assert (source["predictions"]["issued"], source["bucket"]) == ("reference_date", "7d")
    coverage = pytest.approx({"0.5": 0.5835, "0.95": 0.9669}, abs=5e-5)
    found = figures(project, "n", "mae", "interval_coverage")["UMass-flusion"]
    assert found == (5712, pytest.approx(45.551, abs=5e-4), coverage)


@pytest.mark.slow
def test_orders_among_other_tables_on_every_database(project, any_db, exported):
    columns = "id int, order_id int, model_name text, model_version text, created_at instant, predicted_minutes float"
    rows = [(i, 100 - i // 2, "ab"[i % 2], "v1", moment(i // 2), size(i // 2) + 1 + i % 2) for i in range(120)]
    any_db.create("eta_predictions", columns, rows)
    rows = [(100 - i, ["Oslo", "Rome"][i % 2], size(i), 9.5, moment(i + 1)) for i in HOURS]
    any_db.create("deliveries", "id int, city text, actual_minutes float, fee float, updated_at instant", rows)
    any_db.create("customers", "id int, name text, created_at instant", [(1, "x", hour(0))])
    source = init(project, exported(any_db.url))
    assert source["predictions"] == {
        "table": "eta_predictions",
        "key": "order_id",
        "time": "created_at",
        "value": "predicted_minutes",
        "model": "model_name",
        "version": "model_version",
    }
    assert source["actuals"] == {"table": "deliveries", "key": "id", "value": "actual_minutes", "arrived": "updated_at"}
    assert source["segments"] == ["city"]
    assert figures(project, "n", "bias") == {"a": (60, 1), "b": (60, 2)}


@pytest.mark.slow
def test_tables_in_other_schemas_and_row_numbers_that_match_by_chance(project, new_db, exported):
    db = new_db("postgres")
    db.execute("CREATE SCHEMA ml", 'CREATE SCHEMA "Shop"')
    cells = [(store, hour(24 * day).date()) for day in range(30) for store in range(3)]
    rows = [(i, *cell, size(i) + 2, hour(-24)) for i, cell in enumerate(cells)]
    db.create("ml.forecasts", "id int, store_id int, forecast_date date, units float, created_at instant", rows, "id")
    rows = [(89 - i, *cell, size(i), 3.5) for i, cell in enumerate(cells)]
    db.create('"Shop".sales', "id int, store int, day date, units float, price float", rows, "id")
    source = init(project, exported(db.url))
    assert (source["actuals"]["table"], source["actuals"]["key"]) == ("Shop.sales", ["store", "day"])
    assert (source["predictions"]["issued"], source["bucket"]) == ("created_at", "1d")
    assert list(figures(project, "n", "mae").values()) == [(90, 2)]


@pytest.mark.slow
def test_one_day_of_actuals_does_not_pair_with_every_day(project):
    p = csv(
        project, "p.csv", "sku,ds,yhat", [(f"s{s}", hour(24 * d).date(), 10 + d) for s in range(9) for d in range(5)]
    )
    a = csv(project, "a.csv", "item,ds,y", [(f"s{s}", hour(0).date(), 9) for s in range(9)])
    init(project, p, a)
    assert list(figures(project, "n", "mae").values()) == [(9, 1)]


@pytest.mark.slow
def test_rows_that_nothing_identifies_each_count(project, sqlite):
    rows = [(hour(24 * (i // 6)).date(), size(i // 2) + 1, size(i // 2)) for i in HOURS]
    sqlite.create("log", "day date, predicted float, actual float", rows)
    for place in (sqlite.url.removeprefix("sqlite:///"), csv(project, "log.csv", "day,predicted,actual", rows)):
        init(project, place)
        assert list(figures(project, "n", "mae").values()) == [(60, 1)]
        project.config.unlink()


def test_unnamed_column_that_tells_predictions_apart_becomes_the_model(project, sqlite):
    rows = [(i, name, int(moment(i).timestamp()), size(i) + off) for i in HOURS for name, off in (("x", 1), ("y", 3))]
    sqlite.create("scores", "request_id int, arm text, ts int, score float", rows)
    sqlite.create("labels", "request_id int, label float", [(i, size(i)) for i in HOURS])
    init(project, sqlite.url)
    assert figures(project, "n", "mae") == {"x": (60, 1), "y": (60, 3)}


def test_time_may_stand_with_the_actuals(project):
    p = csv(project, "p.csv", "id,prediction", [(f"k{i}", size(i) + 1) for i in HOURS])
    a = csv(project, "a.csv", "id,sold_at,price", [(f"k{i}", moment(i), size(i)) for i in HOURS])
    assert init(project, p, a)["actuals"]["time"] == "sold_at"
    assert list(figures(project, "n", "mae").values()) == [(60, 1)]


@pytest.mark.parametrize(
    ("name", "stamp", "is_taken"),
    [
        ("updated_at", lambda i: moment(i + 1), True),
        ("updated_at", lambda i: hour(i + 1), False),  # computed from the event's time
        ("updated_at", lambda i: moment(i + 1) if i % 2 else None, False),
        ("inserted_at", lambda i: moment(i + 1), False),  # stands still when the actual is filled in
        ("measured_at", lambda i: moment(i + 1), False),
    ],
)
def test_arrived_is_only_a_column_that_moves_with_the_row(project, sqlite, name, stamp, is_taken):
    rows = [(hour(i), 2.5, 1.5, stamp(i)) for i in HOURS]
    sqlite.create("load", f"time instant, forecast float, actual float, {name} instant", rows)
    assert init(project, sqlite.url)["predictions"].get("arrived") == (name if is_taken else None)


def test_actuals_finer_than_the_predictions_are_not_taken_for_revisions(project, sqlite):
    sqlite.create("forecasts", "store text, time instant, forecast float", [("s", hour(i), 20) for i in HOURS])
    rows = [("s", item, hour(i), 10, moment(i + 1 + len(item))) for i in HOURS for item in ("a", "bb")]
    sqlite.create("actuals", "store text, product text, time instant, actual float, updated_at instant", rows)
    message = refusal(project, sqlite.url)
    assert "differ in product" in message
    assert "--key" in message


@pytest.mark.parametrize(
    ("tables", "option"),
    [
        # The day that is forecast stands in no column.
        (
            {
                "forecast_date,horizon,forecast": [(hour(24 * i), h, size(i + h)) for i in HOURS for h in (1, 2)],
                "date,sales": [(hour(24 * i), size(i)) for i in HOURS],
            },
            "--time",
        ),
        # A customer is no order.
        (
            {
                "customer_id,created_at,prediction": [(i % 45, moment(i), size(i)) for i in HOURS],
                "customer_id,updated_at,actual": [(i % 45, moment(i + 2), size(i)) for i in HOURS],
            },
            "--key",
        ),
        # Some actuals were revised, and nothing says which came last.
        ({"time,forecast,actual": [(hour(i % 50), size(i % 50), size(i)) for i in HOURS]}, "--key"),
        # The only other number is an input.
        ({"time,prediction,distance": [(hour(i), size(i), 0.5 + i) for i in HOURS]}, "--actual"),
    ],
)
def test_mapping_that_could_give_wrong_figures_is_not_guessed(project, tables, option):
    files = [csv(project, f"{at}.csv", header, rows) for at, (header, rows) in enumerate(tables.items())]
    assert f"Say so with {option}." in refusal(project, *files)


@pytest.mark.slow
def test_key_that_is_given_is_taken(project):
    p = csv(project, "p.csv", "a,b,time,prediction", [(i, 59 - i, moment(i), size(i) + 1) for i in HOURS])
    a = csv(project, "a.csv", "c,actual", [(59 - i, size(i)) for i in HOURS])
    assert "--key" in refusal(project, p, a)
    init(project, p, a, "--key", "b=c")
    assert figures(project, "n", "mae") == {"p": (60, 1)}


@pytest.mark.parametrize("first_day", [20240101, 45293])
def test_time_that_needs_an_expression_is_written_and_named(project, sqlite, first_day):
    sqlite.create("t", "date int, forecast float, actual float", [(first_day + i, 2.5, 1.5) for i in range(9)])
    result = project.call("init", sqlite.url)
    assert (result.status, "sql" in result.err, project.config.exists()) == (2, True, True)


@pytest.mark.parametrize(
    ("frequency", "bucket"), [("15min", "1h"), ("D", "1d"), ("B", "1d"), ("W", "7d"), ("MS", "1mo"), ("QE", "3mo")]
)
@pytest.mark.slow
def test_bucket_follows_the_pace(project, frequency, bucket):
    rows = [(time, 2, 1) for time in pd.date_range("2010-01-01", periods=40, freq=frequency)]
    assert init(project, csv(project, "s.csv", "date,forecast,actual", rows))["bucket"] == bucket
    assert figures(project, "n") == {"s": (40,)}


def two_forecasts(project):
    return csv(project, "s.csv", "time,pred_a,pred_b,actual", [(hour(i), 2, 4, 1) for i in HOURS])


@pytest.mark.slow
def test_off_a_terminal_a_doubt_names_the_candidates_and_the_option(project):
    assert "--prediction. Candidates: pred_a, pred_b" in refusal(project, two_forecasts(project))
    assert 'Did you mean "pred_b"' in refusal(project, two_forecasts(project), "--prediction", "predb")
    init(project, two_forecasts(project), "--prediction", "pred_b")
    assert figures(project, "mae") == {"s": (3,)}


def test_on_a_terminal_it_asks(project, monkeypatch):
    class Keyboard(io.StringIO):
        def isatty(self):
            return True

    path = project.directory / "s.csv"
    path.write_text("date;pred_a;pred_b;actual\n01/02/2024;2;4;1\n01/03/2024;2;4;1\n")
    monkeypatch.setattr(sys, "stdin", Keyboard("2\npred_b\n"))
    assert init(project, path)["predictions"]["date_format"] == "%m/%d/%Y"
    assert figures(project, "mae", "start") == {"s": (3, "2024-01-02T00:00:00Z")}


@pytest.mark.slow
def test_spreadsheet_export_needs_only_the_option_that_is_named(project):
    path = project.directory / "s.csv"
    path.write_text("Plan;;\n\nDate;Forecast;Actual\n45293;1.234,5;1.200\n45294;10,5;11\n")
    assert "--date-format" in refusal(project, path)
    init(project, path, "--date-format", "spreadsheet")
    assert figures(project, "sae", "start") == {"s": (35, "2024-01-02T00:00:00Z")}


@pytest.mark.parametrize("is_in_query", [False, True])
def test_password_is_neither_written_nor_shown(project, new_db, monkeypatch, is_in_query):
    db = new_db("postgres")
    db.create("t", "time instant, forecast float, actual float", [(hour(i), 2, 1) for i in HOURS])
    url = make_url(db.url)
    password = url.password
    if is_in_query:
        url = URL.create(url.drivername, url.username, None, url.host, url.port, url.database, {"password": password})
    url = url.render_as_string(hide_password=False)
    result = project.call("init", url)
    assert "export MONITOR_SOURCE_URL=" in result.out
    assert password not in result.out + result.err + project.config.read_text()
    monkeypatch.setenv("MONITOR_SOURCE_URL", url)
    assert figures(project, "n") == {"t": (60,)}


def test_variable_that_holds_the_url_is_used(project, new_db, exported):
    db = new_db("postgres")
    db.create("t", "time instant, forecast float, actual float", [(hour(i), 2, 1) for i in HOURS])
    assert init(project, exported(db.url))["url"] == "${SHOP_DB}"


def test_odd_names_stay_text(project, sqlite):
    columns = '"time" TEXT, "forecast: ${HOME} #1" REAL, "actual ""x""\n%s" REAL, "no" TEXT'
    sqlite.execute(f'CREATE TABLE "a.b\x1b[2J" ({columns})')
    sqlite.insert('"a.b\x1b[2J"', [(hour(i), 3, 1, name) for i in HOURS for name in ("x", "y")])
    result = project.call("init", sqlite.url)
    assert (result.status, "\x1b" in result.out) == (0, False), result.err
    assert figures(project, "n", "mae") == {"x": (60, 2), "y": (60, 2)}


def test_nothing_is_overwritten(project):
    path = csv(project, "s.csv", "time,forecast,actual", [(hour(0), 2, 1)])
    project.config.write_text("mine")
    result = project.call("init", path)
    assert (result.status, project.config.read_text()) == (2, "mine")
    project.config.unlink()
    (project.directory / "monitor.db").write_text("mine too")
    init(project, path)
    assert figures(project, "n") == {"s": (1,)}
    assert (project.directory / "monitor.db").read_text() == "mine too"


def test_mistakes_get_a_message(project, sqlite):
    sqlite.create("predictions", "id int, time instant, value float")
    assert "no rows yet" in refusal(project, sqlite.url, status=1)
    assert "no file matches" in refusal(project, project.directory / "absent.csv", status=1)
    assert "not a supported database" in refusal(project, "oracle://scott:tiger@localhost/x")
    assert "--time" in refusal(project, csv(project, "t.csv", "step,forecast,actual", [(1, 2.5, 1)]))
    assert "--timezone" in refusal(project, two_forecasts(project), "--timezone", "Berlin")
