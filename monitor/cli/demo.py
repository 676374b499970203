"""A generated, live database of delivery time predictions, in which one model degrades in one city."""

import shlex
import sqlite3
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from monitor.base.errors import UsageError

_MARK = "# Written by `model-monitor demo`."
_CONFIG = f"""{_MARK} Time runs fast here: real sources have buckets of an hour or a day.
interval: 1s
sources:
  - name: demo
    url: sqlite:///deliveries.db
    predictions: {{table: predictions, key: order_id, time: created_at, value: minutes, model: model, arrived: id}}
    actuals: {{table: deliveries, key: order_id, value: minutes, arrived: id}}
    segments: [city]
    bucket: 2s
    windows: [30s, 2m, 10m]
    audit: 50ms
    keep: 1d
"""
_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE predictions (
    id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL, model TEXT NOT NULL, city TEXT, created_at REAL, minutes REAL
);
CREATE TABLE deliveries (id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL UNIQUE, minutes REAL);
CREATE UNIQUE INDEX one_per_model ON predictions (order_id, model);
CREATE INDEX by_time ON predictions (created_at);
"""
_ERRORS = {"eta-boosted": 3.0, "eta-linear": 4.5, "eta-neural": 3.3}  # each model's standard deviation, in minutes
_CITIES = {"Lisbon": 24.0, "Madrid": 31.0, "Oslo": 27.0, "Vienna": 22.0}  # each city's usual delivery time
_AFFECTED = "eta-boosted", "Oslo"
_ORDERS_PER_SECOND, _HISTORY, _DELAY = 10, 2400, 2
_HEALTHY, _DEGRADED, _PERIOD = 12, 150, 900  # seconds: before the first incident, of each, and from one to the next


class Demo:
    def __init__(self, directory: Path) -> None:
        self.config, self._path = directory.absolute() / "monitor.yaml", directory / "deliveries.db"
        ours = [directory / f"{name}.db{tail}" for name in ("deliveries", "monitor") for tail in ("", "-wal", "-shm")]
        try:
            directory.mkdir(parents=True, exist_ok=True)
            was_demo = self.config.exists() and self.config.read_text().startswith(_MARK)
            if not was_demo and any(path.exists() for path in (self.config, *ours)):
                raise UsageError(f"{directory} holds files that the demo would overwrite. Choose another folder")
            for path in ours:
                path.unlink(missing_ok=True)
            self.config.write_text(_CONFIG)
        except OSError as error:
            raise UsageError(f"cannot write in {directory}: {error.strerror}") from None
        self._random, self._orders = np.random.default_rng(7), 0
        self._undelivered: list[tuple[float, int, float | None]] = []
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._keep_writing, daemon=True)
        self._started = self._written = time.time()

    def __enter__(self) -> "Demo":
        with closing(sqlite3.connect(self._path)) as database:
            database.executescript(_SCHEMA)
            self._written -= _HISTORY
            self._write(database)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def introduction(self, url: str) -> str:
        command = shlex.quote(sys.argv[0]) if sys.argv[0].endswith("model-monitor") else "model-monitor"
        config = shlex.quote(str(self.config))
        return (
            f"\nThree models predict delivery times. In {_HEALTHY} seconds, {_AFFECTED[0]} starts to get "
            f"{_AFFECTED[1]} wrong.\nNo threshold is set: watch `drift` fire below. Stop with Ctrl-C.\n\n"
            f"  Status page  {url}/?live=1\n  Gauges       {url}/metrics\n"
            f"  Figures      {command} report -c {config}\n"
            f"  The cause    {command} explain {_AFFECTED[0]} -c {config}\n"
        )

    def _keep_writing(self) -> None:
        with closing(sqlite3.connect(self._path)) as database:
            while not self._stop.wait(0.25):
                self._write(database)

    def _write(self, database: sqlite3.Connection) -> None:
        now, random = time.time(), self._random
        times = np.sort(random.uniform(self._written, now, random.poisson((now - self._written) * _ORDERS_PER_SECOND)))
        orders = (self._orders + np.arange(len(times))).tolist()
        cities = random.choice(list(_CITIES), len(times))
        actual = np.array([_CITIES[city] for city in cities]) * random.lognormal(0, 0.25, len(times))
        age = times - self._started - _HEALTHY
        is_hit = (age > 0) & (age % _PERIOD < _DEGRADED) & (cities == _AFFECTED[1])
        with database:
            for model, spread in _ERRORS.items():
                error = random.normal(0, spread, len(times)) + 14 * is_hit * (model == _AFFECTED[0])
                rows = zip(orders, cities.tolist(), times.tolist(), (actual + error).round(1).tolist(), strict=True)
                insert = "INSERT INTO predictions (model, order_id, city, created_at, minutes) VALUES (?, ?, ?, ?, ?)"
                database.executemany(insert, ((model, *row) for row in rows))
            # Like real data, a few deliveries are logged without a usable time.
            logged = np.where(random.random(len(times)) < 0.02, np.inf, actual.round(1))
            self._undelivered += zip((times + _DELAY).tolist(), orders, logged.tolist(), strict=True)
            arrived = [row[1:] for row in self._undelivered if row[0] <= now]
            database.executemany("INSERT INTO deliveries (order_id, minutes) VALUES (?, ?)", arrived)
        del self._undelivered[: len(arrived)]
        self._written, self._orders = now, self._orders + len(times)
