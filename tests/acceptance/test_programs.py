"""Answers for other programs: `monitor.connect`, and the gates."""

import time
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.base.errors import UsageError
from tests.orders import MAE_HIGH, Orders
from tests.world import hour


def contest(project, db, challenger, pairs=1200):
    """Every fourth request is easy. `challenger` gives its error from the champion's, or None, or "absent"."""
    random, rows = np.random.default_rng(3), []
    for i in range(pairs):
        error = abs(random.normal(0, 10 if i % 4 else 1))
        own = challenger(i, error)
        rows += [(i, "old", hour(i / 10), 50 + error, 50)]
        rows += [] if own == "absent" else [(i, "new", hour(i / 10), own if own is None else 50 + own, 50)]
    db.create("p", "id int, m text, t instant, v float, y float", rows)
    predictions = {"table": "p", "key": "id", "time": "t", "value": "v", "model": "m"}
    return project.configure(db, predictions=predictions, actuals={"value": "y"}).once()


@pytest.mark.parametrize("skip", [None, "absent"])
def test_a_challenger_that_skips_the_hard_requests_does_not_win(project, db, skip):
    first = contest(project, db, lambda i, error: skip if i % 4 else error / 2).json("compare", "old", "new")[0]
    assert first["winner"] is None
    assert "new skips 75% of the requests, and the hard ones" in first["verdict"]


@pytest.mark.parametrize(
    ("challenger", "winner"),
    [
        pytest.param(lambda i, error: "absent" if i % 5 else error / 2, "new", id="on a fair sample"),
        pytest.param(lambda i, error: None if i < 900 else error / 2, "new", id="started later"),
        pytest.param(lambda i, error: None if i % 4 else error * 2, "old", id="skips and loses"),
        pytest.param(lambda i, error: None if i % 5 else error / 2, None, id="declines most"),
    ],
)
def test_missing_pairs_count_against_a_model_only_where_they_could_flatter_it(project, sqlite, challenger, winner):
    assert contest(project, sqlite, challenger).json("compare", "old", "new")[0]["winner"] == winner


def test_compare_passes_only_the_expected_winner_by_its_margin(project, sqlite):
    contest(project, sqlite, lambda i, error: error * 0.9)
    statuses = {
        "--expect new": 0,
        "--expect new --margin 9%": 0,
        "--expect new --margin 0.11": 3,
        "--expect old": 3,
        "--expect neu": 2,
        "--expect new --margin 5": 2,
        "--margin 5%": 2,
    }
    assert {given: project.call("compare", "old", "new", *given.split()).status for given in statuses} == statuses


def test_the_alerts_check_passes_only_what_was_checked_just_now_and_is_fine(project, sqlite):
    def check():
        result = project.call("alerts", "--check")
        return result.status, result.err

    orders = Orders(sqlite)
    project.configure(**orders.source(alerts=[MAE_HIGH]))
    assert check()[0] == 3
    project.once()
    assert check()[0] == 0
    with mock.patch("time.time", return_value=time.time() + 600):
        assert check() == (3, "not passed: source s was last checked 10m ago\n")
    sqlite.execute("ALTER TABLE orders RENAME TO away")
    project.call("run", "--once")
    assert "the last cycle of source s failed" in check()[1]
    sqlite.execute("ALTER TABLE away RENAME TO orders")
    orders.degrade()
    project.once()
    assert check() == (3, "not passed: 1 alert(s) firing\n")


def test_report_puts_the_worst_first_in_each_window(project, sqlite):
    orders = Orders(sqlite, ["a", "b", "c"])
    orders.degrade(model="b")
    orders.degrade(range(6), model="c")
    project.configure(**orders.source()).once()
    rows = project.json("report", "--sort", "rmse", "--top", "2")
    assert [(row["window"], row["model"]) for row in rows] == [("24h", "b"), ("24h", "c"), ("7d", "b"), ("7d", "c")]
    assert 'Did you mean "rmse"' in project.call("report", "--sort", "rmes").err


def test_a_notebook_gets_the_commands_answers_as_frames(project, sqlite):
    orders = Orders(sqlite, ["a", "b"])
    orders.degrade(model="b")
    project.configure(**orders.source(alerts=[MAE_HIGH])).once()
    with monitor.connect(project.config) as client:
        assert client.report(window="24h").set_index("model").mae.to_dict() == {"a": 2, "b": 11}
        for frame, command in (
            (client.report(by="city", model="b", at=pd.Timestamp.now("UTC")), "report --by city --model b"),
            (client.history(window="7d"), "history --window 7d"),
            (client.alerts(all=True), "alerts --all"),
            (client.backtest(), "backtest"),
            (client.compare("a", "b"), "compare a b"),
        ):
            rows = project.json(*command.split())
            assert (list(frame), list(frame.model)) == (list(rows[0]), [row["model"] for row in rows])
        assert client.explain("b", rows=3)["worst_rows"].error.tolist() == [21] * 3
        assert "mae" in client.report(at="2001-01-01")
        with pytest.raises(UsageError, match='no model matches "c"'):
            client.report(model="c")
