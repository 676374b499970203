"""Whatever makes a cycle fail shows: in the gauges, as an alert, and in a notification."""

import os
import subprocess
from unittest import mock

import pytest

from monitor import config
from monitor.base.errors import MonitorError
from monitor.store.database import Store
from monitor.store.lock import writing
from tests.orders import FAST, Orders, wait_for_cycles
from tests.servers import HOST, PASSWORD, PgBouncer, Postgres, Webhook, require, wait_until


@pytest.fixture
def webhook():
    with Webhook() as webhook:
        yield webhook


def titles(webhook):
    return [body["title"] for body in webhook.bodies]


@pytest.mark.parametrize("stage", ["source.reader.Source.open", "service.evaluator.Evaluator.refresh"])
def test_an_unexpected_exception_is_a_source_that_is_down(project, sqlite, stage):
    project.configure(**Orders(sqlite).source(source_down={"severity": "critical"})).cycle()
    with mock.patch(f"monitor.{stage}", side_effect=KeyError(PASSWORD)):
        for _ in range(3):
            with pytest.raises(MonitorError, match="unexpected KeyError"):
                project.cycle()
    gauges = project.gauges()
    assert (gauges.value("source_up"), gauges.value("alert_firing", alert="source_down", severity="critical")) == (0, 1)
    (alert,) = project.json("alerts")
    assert (alert["alert"], PASSWORD in alert["summary"]) == ("source_down", False)
    assert project.cycle().gauges().value("source_up") == 1
    assert project.json("alerts") == []


@pytest.mark.slow
def test_a_store_that_cannot_be_written_is_told_and_so_is_its_recovery(project, sqlite, webhook):
    top = {**FAST, "notify": [f"json://{HOST}:{webhook.port}"]}
    daemon = project.configure(top=top, **Orders(sqlite).source()).start()
    daemon.wait_for("source_up", 1)
    store = type(sqlite)("sqlite", f"sqlite:///{project.directory}/monitor.db")
    store.execute("CREATE TRIGGER no BEFORE UPDATE ON monitor_sources BEGIN SELECT RAISE(ABORT, 'disk is full'); END")
    daemon.wait_for("alert_firing", 1, alert="source_down")
    assert daemon.gauges().value("source_up") == 0
    assert "disk is full" in wait_until(lambda: webhook.bodies)[0]["message"]
    store.execute("DROP TRIGGER no")
    wait_until(lambda: len(webhook.bodies) > 1)
    assert titles(webhook) == ["FIRING [warning] source_down: s", "RESOLVED [warning] source_down: s"]
    assert daemon.gauges().value("source_up") == 1


@pytest.mark.parametrize("fault", ["damaged", "unwritable"])
def test_a_single_run_tells_of_a_store_that_fails(project, sqlite, webhook, fault):
    project.configure(top={"notify": [f"json://{HOST}:{webhook.port}"]}, **Orders(sqlite).source()).once()
    with writing(Store(config.load(project.config).store)) as store:
        assert (project.call("run", "--once").status, webhook.bodies) == (1, [])  # runs that overlap are no outage
        with store.connect() as connection:
            connection.exec_driver_sql(
                "CREATE TRIGGER no BEFORE UPDATE ON monitor_sources BEGIN SELECT RAISE(ABORT, 'disk is full'); END"
            )
    if fault == "damaged":
        (project.directory / "monitor.db").write_text("no database" * 100)
    assert project.call("run", "--once").status == 1
    assert titles(webhook) == ["FIRING [warning] source_down: s"]
    assert {"damaged": "not a database", "unwritable": "disk is full"}[fault] in webhook.bodies[0]["message"]


@pytest.mark.slow
def test_a_store_that_is_down_is_told_and_so_is_its_recovery(project, sqlite, webhook):
    with Postgres() as server:
        top = {**FAST, "store": server.create_database(), "notify": [f"json://{HOST}:{webhook.port}"]}
        daemon = project.configure(top=top, **Orders(sqlite).source()).start()
        daemon.wait_for("source_up", 1)
        with server.stopped():
            wait_until(lambda: webhook.bodies)
            assert daemon.gauges().value("source_up") == 0
        daemon.wait_for("source_up", 1)
        wait_until(lambda: len(webhook.bodies) > 1)
    assert titles(webhook)[:2] == ["FIRING [warning] source_down: s", "RESOLVED [warning] source_down: s"]


@pytest.mark.slow
def test_two_daemons_behind_a_transaction_pooler_have_one_leader(project, sqlite, postgres):
    with PgBouncer(postgres) as pooler:
        store = postgres.create_database().replace(postgres.address, pooler.address)
        project.configure(top={**FAST, "store": store}, **Orders(sqlite).source())
        first, second = project.start(), project.start()
        wait_for_cycles(first, 8)
        assert (first.gauges().value("leader"), second.gauges().value("leader")) == (1, 0)
        assert second.gauges().value("cycles_total", result="success") == 0
        first.kill()
        second.wait_for("leader", 1)
        wait_for_cycles(second, 2)


@pytest.mark.slow
def test_cycles_go_on_when_the_clock_steps_back(project, sqlite, tmp_path):
    offset = tmp_path / "offset"
    offset.write_text("+0\n")
    library = subprocess.check_output([require("faketime"), "-m", "now", "printenv", "LD_PRELOAD"], text=True).strip()
    faking = {"FAKETIME_TIMESTAMP_FILE": str(offset), "FAKETIME_NO_CACHE": "1", "DONT_FAKE_MONOTONIC": "1"}
    with mock.patch.dict(os.environ, faking, LD_PRELOAD=library, FAKETIME_FORCE_MONOTONIC_FIX="0"):
        daemon = project.configure(top=FAST, **Orders(sqlite).source()).start()
    daemon.wait_for("source_up", 1)
    before = daemon.gauges().value("last_success_timestamp_seconds")
    (tmp_path / "next").write_text("-3600\n")
    (tmp_path / "next").replace(offset)
    wait_until(lambda: daemon.gauges().value("last_success_timestamp_seconds") < before - 3000)
    wait_for_cycles(daemon, 3)
