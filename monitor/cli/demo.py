"""A generated, live database of delivery time predictions, with two incidents.

One model degrades in one city. Another loses a feature, long before its actuals can show the harm.
"""

import shlex
import sqlite3
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.base.errors import UsageError
from monitor.metrics.sums import Bools, Floats

_MARK = "# Written by `model-monitor demo`."
_CONFIG = f"""{_MARK} Time runs fast here: real sources have buckets of an hour or a day.
interval: 1s
sources:
  - name: demo
    url: sqlite:///deliveries.db
    predictions:
      {{table: predictions, key: order_id, time: created_at, value: minutes, model: model, arrived: id, features: [km]}}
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
    id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL, model TEXT NOT NULL, city TEXT, km REAL, created_at REAL,
    minutes REAL
);
CREATE TABLE deliveries (id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL UNIQUE, minutes REAL);
CREATE UNIQUE INDEX one_per_model ON predictions (order_id, model);
CREATE INDEX by_time ON predictions (created_at);
"""
_ERRORS = {"eta-boosted": 3.0, "eta-linear": 4.5, "eta-neural": 3.3}  # each model's standard deviation, in minutes
_CITIES = {"Lisbon": 8.0, "Madrid": 10.5, "Oslo": 9.0, "Vienna": 7.5}  # each city's usual distance
_MINUTES_A_KM = 3
_AFFECTED = "eta-boosted", "Oslo"
_FREIGHT = "eta-freight"  # a model with orders of its own, whose actuals are slow
_ORDERS_PER_SECOND, _HISTORY, _DELAY, _FREIGHT_DELAY = 10, 2400, 2, 180
_HEALTHY, _DEGRADED, _PERIOD = 12, 150, 900  # seconds: before the first incident, of each, and from one to the next
_FEATURE_BREAKS = 30  # seconds before the second incident


class _Orders(NamedTuple):
    ids: list[int]
    times: Floats
    cities: NDArray[np.str_]
    km: Floats  # NaN is stored as NULL
    minutes: Floats


class Demo:
    """Holds the thread that keeps adding orders, and the orders that are still to be delivered."""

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
            f"\nFour models predict delivery times. In {_HEALTHY} seconds, {_AFFECTED[0]} starts to get "
            f"{_AFFECTED[1]} wrong.\nIn {_FEATURE_BREAKS}, {_FREIGHT} loses its feature `km`, and its actuals take "
            f"{_FREIGHT_DELAY} seconds.\nNo threshold is set: watch `drift` and `inputs` fire. Stop with Ctrl-C.\n\n"
            f"  Status page  {url}/\n  Gauges       {url}/metrics\n"
            f"  Figures      {command} report -c {config}\n"
            f"  The cause    {command} explain {_AFFECTED[0]} -c {config}\n"
        )

    def _keep_writing(self) -> None:
        with closing(sqlite3.connect(self._path)) as database:
            while not self._stop.wait(0.25):
                self._write(database)

    def _write(self, database: sqlite3.Connection) -> None:
        now, random = time.time(), self._random
        parcels, freight = self._new_orders(now, _DELAY), self._new_orders(now, _FREIGHT_DELAY)
        is_hit = self._is_incident(parcels, _HEALTHY) & (parcels.cities == _AFFECTED[1])
        is_broken = self._is_incident(freight, _FEATURE_BREAKS) & (random.random(len(freight.times)) < 0.8)
        with database:
            for model, spread in _ERRORS.items():
                error = random.normal(0, spread, len(parcels.times)) + 14 * is_hit * (model == _AFFECTED[0])
                _predict(database, model, parcels, parcels.minutes + error)
            # Without the distance, the model falls back on an average one.
            guess = np.where(is_broken, 9, freight.km) * _MINUTES_A_KM + random.normal(0, 2, len(freight.times))
            _predict(database, _FREIGHT, freight._replace(km=np.where(is_broken, np.nan, freight.km)), guess)
            self._undelivered.sort()
            arrived = [row[1:] for row in self._undelivered if row[0] <= now]
            database.executemany("INSERT INTO deliveries (order_id, minutes) VALUES (?, ?)", arrived)
        del self._undelivered[: len(arrived)]
        self._written = now

    def _new_orders(self, now: float, delay: float) -> _Orders:
        """Those since the last write, which are to be delivered so many seconds later."""
        random = self._random
        count = random.poisson((now - self._written) * _ORDERS_PER_SECOND)
        times, cities = np.sort(random.uniform(self._written, now, count)), random.choice(list(_CITIES), count)
        km = (np.array([_CITIES[city] for city in cities]) * random.lognormal(0, 0.25, count)).round(1)
        orders = _Orders(list(range(self._orders, self._orders + count)), times, cities, km, km * _MINUTES_A_KM)
        # Like real data, a few deliveries are logged without a usable time.
        logged = np.where(random.random(count) < 0.02, np.inf, orders.minutes.round(1))
        self._undelivered += zip((times + delay).tolist(), orders.ids, logged.tolist(), strict=True)
        self._orders += count
        return orders

    def _is_incident(self, orders: _Orders, first_after: float) -> Bools:
        age = orders.times - self._started - first_after
        return (age > 0) & (age % _PERIOD < _DEGRADED)


def _predict(database: sqlite3.Connection, model: str, orders: _Orders, minutes: Floats) -> None:
    columns = (column.tolist() for column in (orders.cities, orders.km, orders.times, minutes.round(1)))
    insert = "INSERT INTO predictions (model, order_id, city, km, created_at, minutes) VALUES (?, ?, ?, ?, ?, ?)"
    database.executemany(insert, ((model, *row) for row in zip(orders.ids, *columns, strict=True)))
