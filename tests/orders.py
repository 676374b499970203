"""A small live table with known errors, for tests of the running daemon."""

import itertools
import time

from tests.servers import wait_until

FAST = {"interval": "200ms"}
MAE_HIGH = {"name": "mae_high", "metric": "mae", "window": "24h", "above": 5}


class Orders:
    """Each hour, each model is 1 too high in the first city and 3 too high in the second: its MAE is 2."""

    def __init__(self, db, models=("eta",), *, cities=("Lisbon", "Oslo"), hours=72, hours_ago=0):
        self.db, self.cities, self._stamps = db, cities, itertools.count(1)
        self.end = (int(time.time()) // 3600 - hours_ago) * 3600
        if db.kind == "sqlite":
            db.execute("PRAGMA journal_mode = WAL")
        db.create("orders", "id int, model text, city text, placed int, p float, y float, stamp int")
        db.execute("CREATE INDEX by_time ON orders (placed)", "CREATE INDEX by_order ON orders (id, model)")
        self.add(models, range(hours))

    def add(self, models, ages):
        """`ages` are in hours before the end."""
        rows = [
            (2 * age + position, model, city, self.end - 3600 * age - 1800, 101 + 2 * position, 100, 0)
            for model in models
            for age in ages
            for position, city in enumerate(self.cities)
        ]
        self.db.insert("orders", rows)

    def source(self, **more):
        columns = {"key": "id", "time": "placed", "value": "p", "model": "model", "arrived": "stamp"}
        mapping = {"predictions": {"table": "orders", **columns}, "actuals": {"value": "y"}, "segments": ["city"]}
        return {"name": "s", "url": self.db.url, **mapping, "windows": ["24h", "7d"], "drift": False, **more}

    def degrade(self, ages=range(24), model=None):
        """The second city is 21 too high in these hours, which makes their MAE 11."""
        self._predict(121, ages, model)

    def recover(self):
        self._predict(103, range(24), None)

    def _predict(self, value, ages, model):
        hours = f"id >= {2 * ages.start} AND id < {2 * ages.stop} AND city = {self.db.literal(self.cities[1])}"
        which = "" if model is None else f" AND model = {self.db.literal(model)}"
        self.db.execute(f"UPDATE orders SET p = {value}, stamp = {next(self._stamps)} WHERE {hours}{which}")


def wait_for_cycles(daemon, count, source="s", result="success"):
    def so_far():
        return daemon.gauges().value("cycles_total", source=source, result=result)

    target = so_far() + count
    wait_until(lambda: so_far() >= target, 60)


def wait_for_log(daemon, text, times=1):
    try:
        wait_until(lambda: daemon.log.count(text) >= times, 60)
    except TimeoutError:
        raise AssertionError(f"{text!r} is not {times} time(s) in:\n{daemon.log}") from None
