"""The daemon as a process: failing sources, signals, a standby, and what stops it from starting."""

import os
import signal
import socket
import sqlite3
import sys
from contextlib import closing

import psutil
import pytest

from tests.orders import FAST, MAE_HIGH, Orders, wait_for_cycles, wait_for_log
from tests.servers import HOST, Webhook, http_get, wait_until

pytestmark = pytest.mark.slow


def locked(db):
    """A connection that makes every query on `orders` wait, until it is closed."""
    connection = db.engine.connect()
    connection.exec_driver_sql("LOCK TABLE orders" + (" WRITE" if db.kind == "mariadb" else ""))
    return connection


def is_waited_for(db):
    with db.engine.connect() as connection:
        return connection.exec_driver_sql("SELECT count(*) FROM pg_locks WHERE NOT granted").scalar()


@pytest.fixture(params=["postgres stopped", "postgres frozen", "mariadb frozen", "postgres slow", "mariadb slow"])
def outage(request, new_db):
    """A database, and a function that returns a context in which it fails."""
    kind, how = request.param.split()
    db, server = new_db(kind), request.getfixturevalue(kind)
    return db, {"stopped": server.stopped, "frozen": server.frozen, "slow": lambda: locked(db)}[how]


def test_failing_source_keeps_its_values_and_alerts_blocks_nothing_and_recovers(project, sqlite, outage):
    db, failing = outage
    orders, other = Orders(db), Orders(sqlite)
    orders.degrade()
    sources = [orders.source(alerts=[MAE_HIGH], timeout="1s"), other.source(name="other")]
    daemon = project.configure(top={**FAST, "sources": sources}).start()
    daemon.wait_for("alert_firing", 1, alert="mae_high")

    with failing():
        daemon.wait_for("source_up", 0, source="s")
        other.degrade()
        daemon.wait_for("mae", 11, source="other", window="24h")
        daemon.wait_for("alert_firing", 1, source="s", alert="source_down")
        gauges = daemon.gauges()
        assert gauges.value("mae", source="s", window="24h") == 11
        assert gauges.value("alert_firing", alert="mae_high") == 1
        assert "failed 3 cycles in a row" in http_get(daemon.url)

    orders.recover()
    daemon.wait_for("mae", 2, source="s", window="24h")
    daemon.wait_for("alert_firing", 0, source="s", alert="source_down")
    daemon.wait_for("source_up", 1, source="s")
    assert "Traceback" not in daemon.log


def test_once_exits_1_for_a_failing_source_and_still_reads_the_others(project, sqlite, outage):
    db, failing = outage
    project.configure(top={"sources": [Orders(db).source(timeout="1s"), Orders(sqlite).source(name="other")]})
    with failing():
        result = project.call("run", "--once")
    assert result.status == 1
    assert "source s: " in result.err
    assert {(row["source"], row["mae"]) for row in project.json("report")} == {("other", 2)}


def test_source_that_is_down_at_the_start_is_read_when_it_comes_up(project, new_db, postgres):
    project.configure(top=FAST, **Orders(new_db("postgres")).source())
    with postgres.stopped():
        daemon = project.start()
        daemon.wait_for("source_up", 0)
    daemon.wait_for("mae", 2, window="24h")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_stops_the_daemon_cleanly(project, sqlite, number):
    daemon = project.configure(top=FAST, **Orders(sqlite).source()).start()
    daemon.wait_for("source_up", 1)
    daemon.process.send_signal(number)
    assert daemon.process.wait(20) == 0
    assert daemon.log.splitlines()[-1].endswith("stopping")
    assert not (project.directory / "monitor.db-wal").exists()  # SQLite removes it when the last connection closes


def test_sigterm_during_a_long_query_stops_cleanly_and_blames_no_source(project, new_db):
    db = new_db("postgres")
    daemon = project.configure(top=FAST, **Orders(db).source(timeout="1h")).start()
    daemon.wait_for("source_up", 1)
    with locked(db):
        wait_until(lambda: is_waited_for(db))
        assert daemon.stop() == 0
        assert daemon.log.splitlines()[-1].endswith("stopping")
        assert not (project.directory / "monitor.db-wal").exists()
        assert project.start().gauges().value("source_up") == 1


def test_sigterm_stops_a_daemon_that_still_waits_for_its_store(project, sqlite):
    project.configure(top=FAST, **Orders(sqlite).source())
    with closing(sqlite3.connect(project.directory / "monitor.db.lock", isolation_level=None)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        daemon = project.start(wait=False)
        wait_until(lambda: http_get(f"{daemon.url}/-/healthy"))
        assert not daemon.is_ready()
        assert daemon.stop() == 0


def test_sighup_applies_new_rules_windows_and_sources(project, new_db):
    orders, gone, new = (Orders(new_db("sqlite")) for _ in range(3))
    daemon = project.configure(top={**FAST, "sources": [orders.source(), gone.source(name="gone")]}).start()
    daemon.wait_for("source_up", 1, source="gone")
    changed = orders.source(alerts=[MAE_HIGH | {"above": 1}], windows=["6h", "24h"])
    project.configure(top={**FAST, "sources": [changed, new.source(name="new")]})
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for("alert_firing", 1, alert="mae_high")
    daemon.wait_for("mae", 2, source="new", window="24h")
    gauges = daemon.gauges()
    assert {s.labels["window"]: s.value for s in gauges.all("pairs", source="s")} == {"6h": 12, "24h": 48}
    assert [sample for sample in gauges.samples if sample.labels.get("source") == "gone"] == []


def test_sighup_keeps_the_old_configuration_if_the_new_one_is_invalid(project, sqlite):
    orders = Orders(sqlite)
    daemon = project.configure(top=FAST, **orders.source()).start()
    daemon.wait_for("source_up", 1)
    mistakes = {
        'Did you mean "windows"': (FAST, {"windws": ["1h"]}),
        'Did you mean "city"': (FAST, {"segments": ["citty"]}),
        "model-monitor rebuild s": (FAST, {"bucket": "2h"}),
        "only with a restart": ({"store": "sqlite:///other.db"}, {}),
    }
    for message, (top, mistake) in mistakes.items():
        project.configure(top=top, **orders.source(**mistake))
        daemon.process.send_signal(signal.SIGHUP)
        wait_for_log(daemon, message)
    orders.degrade()
    wait_until(lambda: daemon.gauges().value("segment_mae", window="24h", value="Oslo") == 21)
    assert daemon.log.count("the old configuration stays") == len(mistakes)


@pytest.mark.skipif(sys.platform != "linux", reason="names a thread by its process id")
def test_a_signal_that_lands_in_another_thread_is_handled(project, sqlite):
    daemon = project.configure(**Orders(sqlite).source()).start()
    wait_for_log(daemon, "up, 1 model")
    pid = daemon.process.pid
    os.kill(min(t.id for t in psutil.Process(pid).threads() if t.id != pid), signal.SIGTERM)
    assert daemon.process.wait(20) == 0


def test_sighup_during_a_slow_reload_is_not_lost(project, sqlite, new_db):
    orders, slow = Orders(sqlite), Orders(new_db("postgres"))
    daemon = project.configure(top=FAST, **orders.source()).start()
    with locked(slow.db):
        project.configure(top={**FAST, "sources": [orders.source(), slow.source(name="slow")]})
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: is_waited_for(slow.db))
        project.configure(top=FAST, **orders.source(windows=["6h"]))
        daemon.process.send_signal(signal.SIGHUP)
        wait_for_cycles(daemon, 2)
    daemon.wait_for("pairs", 12, source="s", window="6h")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_standby_serves_the_same_values_and_takes_over_from_a_killed_writer(project, sqlite, new_db, kind):
    def model_gauges(daemon):
        samples = daemon.gauges().samples
        return {(s.name, *s.labels.values()): s.value for s in samples if "model" in s.labels}

    orders = Orders(sqlite)
    with Webhook() as webhook:
        top = {"interval": "1s", "store": new_db(kind).url, "notify": [f"json://{HOST}:{webhook.port}"]}
        project.configure(top=top, **orders.source(alerts=[MAE_HIGH]))
        daemons = [project.start(wait=False), project.start(wait=False)]  # both find no store yet
        wait_until(lambda: all(daemon.is_ready() for daemon in daemons))
        standby, writer = sorted(daemons, key=lambda daemon: daemon.gauges().value("leader"))
        writer.wait_for("source_up", 1)  # else the first read could see half of the change
        orders.degrade()
        wait_for_log(writer, "sent FIRING")
        standby.wait_for("alert_firing", 1, alert="mae_high")
        wait_until(lambda: model_gauges(standby) == model_gauges(writer))
        assert standby.gauges().value("cycles_total", result="success") == standby.gauges().value("leader") == 0
        assert "another model-monitor is writing" in project.call("run", "--once").err

        writer.kill()
        standby.wait_for("leader", 1)
        orders.recover()
        wait_for_log(standby, "sent ")
    assert [body["title"].split()[0] for body in webhook.bodies] == ["FIRING", "RESOLVED"]


def test_writer_that_lost_its_lock_gives_way(project, sqlite, new_db):
    orders, store = Orders(sqlite), new_db("postgres")
    first = project.configure(top={**FAST, "store": store.url}, **orders.source()).start()
    second = project.start()
    first.wait_for("source_up", 1)
    first.process.send_signal(signal.SIGSTOP)
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    store.execute(f"SELECT pg_terminate_backend(pid) {others}")
    orders.degrade()
    second.wait_for("mae", 11, window="24h")
    first.process.send_signal(signal.SIGCONT)
    first.wait_for("mae", 11, window="24h")
    first.wait_for("leader", 0)
    assert second.gauges().value("leader") == 1


def refusal(project, status, port=None):
    """The one message with which the daemon exits."""
    daemon = project.start(port=port, wait=False)
    assert daemon.process.wait(60) == status
    (message,) = (line for line in daemon.log.splitlines() if " info " not in line)
    return message


def test_wrong_column_exits_2_and_names_the_right_one(project, sqlite):
    message = refusal(project.configure(**Orders(sqlite).source(segments=["citty"])), 2)
    assert "sources[0].segments" in message
    assert 'Did you mean "city"' in message


def test_port_in_use_is_refused(project, sqlite):
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        message = refusal(project.configure(**Orders(sqlite).source()), 1, port)
    assert f"cannot listen on {HOST}:{port}: Address already in use" in message


def test_store_in_a_missing_folder_is_refused(project, sqlite):
    project.configure(top={"store": "sqlite:///absent/monitor.db"}, **Orders(sqlite).source())
    assert f"cannot write in {project.directory / 'absent'}" in refusal(project, 1)


@pytest.mark.parametrize("is_filled", [False, True])
def test_read_only_store_is_refused(project, sqlite, new_db, is_filled):
    url = new_db("postgres").url
    source = Orders(sqlite).source()
    if is_filled:
        project.configure(top={"store": url}, **source).once()
    project.configure(top={"store": f"{url}?options=-cdefault_transaction_read_only=on"}, **source)
    assert "read-only" in refusal(project, 1)


def test_store_of_a_newer_version_is_refused_and_untouched(project, sqlite):
    project.configure(**Orders(sqlite).source()).once()
    with closing(sqlite3.connect(project.directory / "monitor.db")) as store, store:
        store.execute("UPDATE monitor_alembic_version SET version_num = '9999'")
    before = {path.name: path.read_bytes() for path in project.directory.glob("monitor.db*")}
    assert "newer version of model-monitor" in refusal(project, 1)
    assert {path.name: path.read_bytes() for path in project.directory.glob("monitor.db*")} == before
