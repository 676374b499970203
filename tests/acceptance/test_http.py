"""What the daemon serves to other programs: /metrics and /api/v1/."""

import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from types import SimpleNamespace
from unittest import mock

import pytest

from monitor.base.times import iso
from monitor.web import model_history
from monitor.web.routes import Routes
from tests.orders import FAST, MAE_HIGH, Orders
from tests.servers import HOST, wait_until
from tests.world import Db, Project

pytestmark = pytest.mark.slow


def get(daemon, path, **headers):
    with closing(HTTPConnection(HOST, daemon.port, timeout=30)) as connection:
        connection.request("GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def ask(daemon, path):
    status, body, headers = get(daemon, f"/api/v1/{path}")
    assert headers["Content-Type"] == "application/json"
    return status, json.loads(body)


def started(project, source, **top):
    daemon = project.configure(top=FAST | top, **source).start()
    daemon.wait_for("source_up", 1, 120)
    return daemon


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A project and its daemon, with one of three models firing."""
    folder = tmp_path_factory.mktemp("served")
    orders = Orders(Db("sqlite", f"sqlite:///{folder}/source.db"), ["eta", "eta-2", "模型 &"])
    orders.degrade(model="eta-2")
    with closing(Project(folder)) as project:
        yield project, started(project, orders.source(alerts=[MAE_HIGH]))


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("report", ["report"]),
        ("report?model=eta&model=模*&by=city&format=json", ["report", "--model=eta", "--model=模*", "--by=city"]),
        ("report?window=all&sort=rmse&top=1", ["report", "--window=all", "--sort=rmse", "--top=1"]),
        ("history?source=s&window=2h&model=eta-2", ["history", "--source=s", "--window=2h", "--model=eta-2"]),
        ("history?as_reported=true", ["history", "--as-reported"]),
        ("alerts?all", ["alerts", "--all"]),
    ],
)
def test_api_gives_the_json_of_the_commands(served, path, command):
    project, daemon = served
    printed = project.json(*command)
    assert printed
    assert ask(daemon, path.replace("模", "%E6%A8%A1")) == (200, printed)


def test_api_gives_the_known_figures_and_nothing_before_the_first_pair(served):
    _, rows = ask(served[1], "report?window=24h")
    assert {row["model"]: row["mae"] for row in rows} == {"eta": 2, "eta-2": 11, "模型 &": 2}
    assert ask(served[1], "report?at=2001-01-01") == (200, [])


@pytest.mark.parametrize(
    ("path", "name"),
    [
        *[(f"report?{name}=wrong", name) for name in ("window", "by", "at", "model", "source", "sort", "top", "modle")],
        *[(f"report?{name}=", name) for name in ("window", "at", "top")],
        ("report?top=0", "top"),
        ("report?window=1h&window=2h", "window"),
        ("report?window=%FF%00", "window"),
        ("report?format=csv", "format"),
        ("report?config=other.yaml", "config"),
        ("history?as-reported&by=city", "as_reported"),
        ("alerts?all=maybe", "all"),
    ],
)
def test_wrong_parameter_gets_a_400_that_names_it(served, path, name):
    status, body = ask(served[1], path)
    assert (status, name in body["error"].partition(".")[0]) == (400, True), body


def test_what_would_read_the_source_is_not_served(served):
    for path in ("explain?model=eta", "rank", "compare"):
        assert ask(served[1], path)[0] == 404


def test_check_passes_only_while_nothing_fires_and_the_source_is_read(project, sqlite, served):
    assert ask(served[1], "alerts?check") == (409, {"error": "1 alert(s) firing"})
    daemon = started(project, Orders(sqlite).source())
    assert ask(daemon, "alerts?check") == (200, [])
    sqlite.execute("DROP TABLE orders")
    wait_until(lambda: ask(daemon, "alerts?check")[0] == 409)


def test_request_or_answer_that_is_too_large_is_refused(project, sqlite):
    daemon = started(project, Orders(sqlite, hours=6000).source(windows=[f"{n}h" for n in range(1, 19)]))
    status, body = ask(daemon, "history")
    assert (status, "100,000 rows" in body["error"]) == (422, True)
    assert len(ask(daemon, "history?window=1h")[1]) == 6000
    assert get(daemon, "/api/v1/report?" + "model=eta&" * 7000)[0] == 431


def test_page_replays_a_past_span_again_only_when_its_sums_have_changed(project, sqlite):
    orders, ready = Orders(sqlite, hours=200), threading.Event()
    orders.degrade(range(100, 124))
    monitor = project.configure(**orders.source(alerts=[MAE_HIGH])).cycle().monitor
    ready.set()
    state = {"store": monitor.store, "ready": ready, "is_leader": True, "store_problem": str}
    routes = Routes(SimpleNamespace(**state, snapshots=lambda: [monitor.snapshot]))

    def has_fired():
        span = f"from={iso(orders.end - 130 * 3600)}&to={iso(orders.end - 90 * 3600)}"
        return b"Nothing would have fired" not in routes.respond("/model", f"source=s&name=eta&{span}").body

    with mock.patch.object(model_history, "alerts_in", wraps=model_history.alerts_in) as replay:
        assert has_fired()
        orders.degrade(range(3))
        project.cycle()
        assert (has_fired(), replay.call_count) == (True, 1)
        sqlite.execute("UPDATE orders SET p = 101, stamp = 100")
        project.cycle()
        assert (has_fired(), replay.call_count) == (False, 2)


def test_gauges_are_compressed_for_a_scraper_that_takes_it(served):
    def errors(body):
        return [line for line in body.splitlines() if line.startswith(b"model_monitor_mae")]

    _, plain, headers = get(served[1], "/metrics", Accept_Encoding="gzip;q=0, identity")
    assert (len(errors(plain)), headers["Content-Encoding"]) == (6, None)
    _, packed, headers = get(served[1], "/metrics", Accept_Encoding="br, gzip")
    assert (errors(gzip.decompress(packed)), headers["Content-Encoding"]) == (errors(plain), "gzip")
    assert len(packed) < len(plain) / 3


def test_scrapers_that_stop_reading_hold_up_no_one(project, sqlite):
    orders = Orders(sqlite, [f"{number}-{'x' * 900}" for number in range(100)], hours=1)
    daemon = started(project, orders.source(windows=[f"{n}h" for n in range(1, 9)]))
    with ExitStack() as stalled:
        for _ in range(36):  # more than the server has threads
            scraper = stalled.enter_context(socket.create_connection((HOST, daemon.port), timeout=30))
            scraper.sendall(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n")
            assert scraper.recv(12) == b"HTTP/1.1 200"
        assert get(daemon, "/-/healthy")[0] == 200
        assert len(get(daemon, "/metrics")[1]) > 15_000_000


def test_requests_that_wait_for_a_frozen_store_leave_the_gauges_served(project, sqlite, new_db, postgres):
    daemon = started(project, Orders(sqlite).source(), store=new_db("postgres").url)
    paths = ["/api/v1/report", "/model?source=s&name=eta"] * 25
    with ThreadPoolExecutor(len(paths)) as pool, postgres.frozen():
        waiting = [pool.submit(get, daemon, path) for path in paths]
        first = wait_until(lambda: next((request for request in waiting if request.done()), None))
        assert b"the store is busy" in first.result()[1]
        assert daemon.gauges().value("mae", window="24h") == 2
