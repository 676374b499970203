"""The daemon under kills and outages while data arrives. SOAK_KILLS and SOAK_CYCLES set the length."""

import os
import random
import statistics
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from datetime import datetime

import psutil
import pytest
from sqlalchemy.exc import DBAPIError

from tests.orders import wait_for_cycles, wait_for_log
from tests.servers import http_get

KILLS, CYCLES = int(os.environ.get("SOAK_KILLS", 4)), int(os.environ.get("SOAK_CYCLES", 300))
BUCKET, HISTORY, BACKLOG, MODELS = 5, 12 * 3600, 2500, "ab"
SOURCE = {
    "predictions": {
        "table": "p",
        "key": "id",
        "time": "placed",
        "value": "value",
        "model": "model",
        "arrived": "stamp",
    },
    "actuals": {"table": "a", "key": "id", "value": "value", "arrived": "stamp"},
    "segments": ["city"],
    "bucket": f"{BUCKET}s",
    "windows": ["1m", "1d"],
    "audit": "0s",  # it would heal what a kill had lost, and so hide the loss
}


class Feed:
    """Keeps writing predictions, some of them late, and actuals, all late and some revised. Values are whole.

    A lost change must stay lost, to be seen. So most buckets are touched once, no stamps are tied, and only old
    actuals are revised: each of the opposites makes the daemon read rows again.
    """

    def __init__(self, db):
        self.db, self._random, self._orders = db, random.Random(1), 0
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._keep_writing)
        if db.kind == "sqlite":
            db.execute("PRAGMA journal_mode = WAL")
        db.create("p", "id int, model text, city text, placed float, value float, stamp int", primary="id, model")
        db.create("a", "id int, value float, stamp int", primary="id")
        indexes = (("p", "placed"), ("p", "stamp"), ("a", "stamp"))
        db.execute(*(f"CREATE INDEX {table}_{column} ON {table} ({column})" for table, column in indexes))
        self._write(BACKLOG, HISTORY)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self.db.execute(self._answer(self._orders))

    def _keep_writing(self):
        while not self._stop.wait(0.05):
            with suppress(DBAPIError):  # the server is restarting
                self._write(1, self._random.choice([2, HISTORY]))

    def _answer(self, last):
        unanswered = f"FROM p WHERE id <= {last} AND NOT EXISTS (SELECT 1 FROM a WHERE a.id = p.id)"
        return f"INSERT INTO a SELECT DISTINCT id, id % 50, 2 * id {unanswered}"

    def _write(self, count, lateness):
        draw, rows = self._random, []
        for order in range(self._orders, self._orders + count):
            city, placed = draw.choice("xyz"), time.time() - draw.uniform(0, lateness)
            rows += [f"({order}, '{model}', '{city}', {placed}, {draw.randrange(50)}, {order})" for model in MODELS]
        self._orders += count
        last, (revised, wait) = self._orders - 20, divmod(self._orders - BACKLOG, 5)
        revision = f"UPDATE a SET value = value + 7, stamp = {2 * last + 1} WHERE id = {-1 if wait else revised}"
        self.db.execute(f"INSERT INTO p VALUES {', '.join(rows)}", self._answer(last), revision)

    def recompute(self):
        """Pairs and summed absolute error, by model, bucket's end and city."""
        with self.db.engine.connect() as connection:
            actuals = dict(connection.exec_driver_sql("SELECT id, value FROM a").all())
            predictions = connection.exec_driver_sql("SELECT id, model, city, placed, value FROM p").all()
        errors = defaultdict(list)
        for order, model, city, placed, value in predictions:
            errors[model, (placed // BUCKET + 1) * BUCKET, city].append(abs(value - actuals[order]))
        return {key: (len(own), sum(own)) for key, own in errors.items()}


def assert_store_and_gauges_equal_a_recomputation(project, daemon, feed):
    wait_for_cycles(daemon, 2)  # the first may have begun before the last write
    expected, rows = feed.recompute(), project.json("history", "--window", f"{BUCKET}s", "--by", "city")
    stored = {(r["model"], datetime.fromisoformat(r["end"]).timestamp(), r["value"]): (r["n"], r["sae"]) for r in rows}
    assert stored == expected
    gauges = daemon.gauges()
    for model in MODELS:
        totals = [sum(sums[at] for key, sums in expected.items() if key[0] == model) for at in (0, 1)]
        assert [gauges.value(name, model=model, window="1d") for name in ("pairs", "sae")] == totals
    assert "Traceback" not in daemon.log
    print(f"{sum(pairs for pairs, _ in expected.values())} pairs in {len(expected)} cells are right")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.slow
def test_soak_kills_at_random_moments_lose_and_double_nothing(project, new_db, kind):
    source, moments = new_db(kind), random.Random(2)
    project.configure(source, {"interval": "20ms", "store": new_db(kind).url}, **SOURCE)
    with Feed(source) as feed:
        for number in range(KILLS):
            daemon = project.start(wait=number % 4 != 0)  # every fourth is killed while it starts
            if number % 2:  # or else a busy machine would never get past the first read
                wait_for_cycles(daemon, 1)
            time.sleep(moments.uniform(0, 0.6 if number % 4 else 2))
            assert daemon.process.poll() is None, daemon.log
            daemon.kill()
            assert "Traceback" not in daemon.log
        daemon = project.start()
    assert_store_and_gauges_equal_a_recomputation(project, daemon, feed)


@contextmanager
def full_disk(daemon):
    process = psutil.Process(daemon.process.pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (len(daemon.log) + 3000, limits[1]))  # room for the log, and for no page
    yield
    process.rlimit(psutil.RLIMIT_FSIZE, limits)


@contextmanager
def refusing_writes(store):
    store.execute("ALTER TABLE monitor_buckets ADD CONSTRAINT refuse CHECK (false) NOT VALID")
    yield
    store.execute("ALTER TABLE monitor_buckets DROP CONSTRAINT refuse")


@pytest.mark.parametrize("fault", ["source restarts", "store restarts", "store refuses writes", "disk is full"])
def test_soak_outages_lose_and_double_nothing(project, new_db, postgres, fault):
    source = new_db("postgres" if fault.startswith("source") else "sqlite")
    store = new_db("postgres" if fault.startswith("store") else "sqlite")
    with Feed(source) as feed:
        daemon = project.configure(source, {"interval": "20ms", "store": store.url}, **SOURCE).start()
        outages = {"store refuses writes": lambda: refusing_writes(store), "disk is full": lambda: full_disk(daemon)}
        for _ in range(max(2, KILLS // 10)):
            wait_for_cycles(daemon, 3)
            errors = daemon.log.count(" error ")
            with outages.get(fault, postgres.stopped)():
                wait_for_log(daemon, " error ", errors + 1)
    assert_store_and_gauges_equal_a_recomputation(project, daemon, feed)


@pytest.mark.slow
def test_soak_memory_threads_and_connections_stay_flat(project, new_db):
    source, samples = new_db("postgres"), []
    settings = SOURCE | {"audit": "5ms", "alerts": [{"name": "high", "metric": "mae", "above": 17, "by": "city"}]}
    project.configure(source, {"interval": "10ms", "store": new_db("postgres").url}, **settings)
    with Feed(source):
        daemon = project.start()
        daemon.wait_for("source_up", 1)
        process = psutil.Process(daemon.process.pid)
        while (cycles := daemon.gauges().value("cycles_total", result="success")) < CYCLES:
            http_get(f"{daemon.url}/model?source=s&name=a")
            connections = [c for c in process.net_connections() if c.raddr and c.laddr.port != daemon.port]
            use = process.memory_info().rss / 1e6, process.num_threads(), len(connections), process.num_fds()
            samples.append((cycles, use))
            wait_for_cycles(daemon, max(1, CYCLES // 100))

    def typical(start, stop):
        within = [use for cycles, use in samples if start * CYCLES <= cycles < stop * CYCLES]
        return [statistics.median(column) for column in zip(*within, strict=True)]

    early, late = typical(0.2, 0.4), typical(0.8, 1)
    print(f"MB, threads, connections and open files: {early} early, and {late} late in {CYCLES} cycles")
    assert daemon.gauges().value("cycles_total", result="failure") == 0
    for before, after, slack in zip(early, late, (10, 2, 1, 3), strict=True):
        assert after <= before + slack, (early, late)
