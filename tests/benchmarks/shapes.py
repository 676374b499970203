"""Every command on other shapes of data, on each database: python -m tests.benchmarks.shapes [SHAPE|DATABASE…]

Beside each stands the database's own time for a plain join of the two tables with one mean per model.
"""

import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import duckdb
import numpy as np
import pandas as pd
import sqlalchemy

from monitor.source.db.dialects.mysql import HASH_JOINS
from tests.benchmarks.fleet import fetch
from tests.benchmarks.measure import command, duration, run, scratch_project, show, timed
from tests.servers import MariaDB, Postgres, wait_until
from tests.world import Db

END = pd.Timestamp(datetime.now(UTC)).floor("D").tz_localize(None)
RANDOM = np.random.default_rng(8)
TYPES = {"i": "int", "f": "float", "M": "local", "O": "text"}


@dataclass
class Shape:
    p: pd.DataFrame
    a: pd.DataFrame | None
    key: list[str]
    indexed: bool = True
    stamped: bool = True
    settings: dict = field(default_factory=dict)


def orders(rows=300_000, models=20, days=30):
    ids = np.arange(rows)
    times = (END - pd.to_timedelta((rows - ids) * (days * 86400 / rows), unit="s")).floor("s")
    p = pd.DataFrame({"id": ids, "t": times, "model": "m" + pd.Series(ids % models).astype(str), "stamp": ids})
    p["v"] = RANDOM.normal(100, 10, rows)
    return p, p[["id", "stamp"]].assign(y=p.v + RANDOM.normal(size=rows))


def text_times():
    p, a = orders()
    return Shape(p.assign(t=p.t.dt.strftime("%Y-%m-%dT%H:%M:%SZ")), a, ["id"])


def composite_keys():
    split = (frame.assign(shop="s" + (frame.id % 50).astype(str), id=frame.id // 50) for frame in orders())
    return Shape(*split, ["shop", "id"])


def one_table():
    p, a = orders()
    return Shape(p.assign(y=a.y), None, ["id"])


def short_series(series=10_000):
    """Series of 20 days, of which the last 10 were forecast from 1 to 3 days ahead."""
    a = pd.MultiIndex.from_product([END - pd.to_timedelta(range(20, 0, -1), "D"), range(series)], names=["t", "id"])
    a = a.to_frame(index=False).assign(y=RANDOM.poisson(20, len(a)) * 1.0, stamp=range(len(a)))
    recent = a.tail(10 * series).drop(columns="y")
    p = pd.concat([recent.assign(made=recent.t - pd.Timedelta(days=ahead)) for ahead in (1, 2, 3)]).sort_values("stamp")
    settings = {"bucket": "1d", "windows": ["7d", "28d"], "forecast": {"season": "7d"}}
    return Shape(p.assign(model="m0", v=RANDOM.normal(20, 2, len(p))), a, ["id", "t"], settings=settings)


SHAPES = {
    "small": lambda: Shape(*orders(5000, 2), ["id"]),
    "plain": lambda: Shape(*orders(), ["id"]),
    "one_table": one_table,
    "text_times": text_times,
    "composite_keys": composite_keys,
    "no_arrived": lambda: Shape(*orders(), ["id"], stamped=False),
    "no_indexes": lambda: Shape(*orders(), ["id"], indexed=False),
    "one_model_ten_years": lambda: Shape(*orders(models=1, days=3650), ["id"]),
    "short_series": short_series,
}


class Tables:
    """A shape's tables in a database, or in Parquet files if there is none."""

    def __init__(self, db, directory, shape):
        self.db, self.directory, self.shape, self.batches = db, directory, shape, 0
        self.frames = {name: frame for name, frame in (("p", shape.p), ("a", shape.a)) if frame is not None}
        for name, frame in self.frames.items() if db else ():
            db.create(name, ", ".join(f"{column} {TYPES[kind.kind]}" for column, kind in frame.dtypes.items()))
        self.append(slice(0, -400))
        for name, frame in self.frames.items() if db and shape.indexed else ():
            columns = [*shape.key, *(["made"] if "made" in frame else [])]
            key = ", ".join([*columns, *(["model"] if frame.duplicated(columns).any() else [])])
            db.execute(f"CREATE UNIQUE INDEX {name}_key ON {name} ({key})")
            db.execute(*(f"CREATE INDEX {name}_{c} ON {name} ({c})" for c in ("t", "stamp") if c in frame))
            if db.kind == "postgres":
                db.execute(*(f"ALTER TABLE {name} ALTER {column} SET NOT NULL" for column in key.split(", ")))
            if db.kind == "mariadb":
                db.execute(f"ALTER TABLE {name} ADD PRIMARY KEY ({key})")
            if db.kind == "sqlite":  # it cannot make a column NOT NULL afterwards
                required = "sql = replace(replace(sql, ',', ' NOT NULL,'), ')', ' NOT NULL)')"
                db.execute("PRAGMA writable_schema = ON", f"UPDATE sqlite_master SET {required} WHERE name = '{name}'")
        for name in self.frames if db else ():
            db.execute(f"ANALYZE {'TABLE ' * (db.kind == 'mariadb')}{name}")

    def append(self, rows):
        self.batches += 1
        for name, frame in self.frames.items():
            if self.db:
                self.db.insert(name, frame[rows])
            else:
                duckdb.from_df(frame[rows]).write_parquet(f"{self.directory}/{name}{self.batches}.parquet")

    def mapping(self):
        def table(name):
            origin = {"table": name} if self.db else {"file": f"{self.directory}/{name}*.parquet"}
            return origin | {"key": self.shape.key, "arrived": "stamp" if self.shape.stamped else None}

        issued = {"issued": "made"} if "made" in self.shape.p else {}
        return {
            "predictions": table("p") | {"time": "t", "value": "v", "model": "model"} | issued,
            "actuals": (table("a") if "a" in self.frames else {}) | {"value": "y"},
            **self.shape.settings,
        }

    def plain_join(self):
        p, a = (name if self.db else f"'{self.directory}/{name}*.parquet'" for name in "pa")
        join = f"JOIN {a} a USING ({', '.join(self.shape.key)})" if "a" in self.frames else ""
        query = f"SELECT model, avg(abs(v - y)) FROM {p} p {join} GROUP BY model"
        if not self.db:
            return duckdb.sql(query).fetchall()
        with self.db.engine.connect() as connection:
            if self.db.kind == "mariadb" and not self.shape.indexed:
                connection.execute(sqlalchemy.text(f"SET {HASH_JOINS}"))
            return connection.execute(sqlalchemy.text(query)).all()


def measure(title, tables):
    with scratch_project() as project:
        project.configure(tables.db, **tables.mapping(), audit="0s")
        cells = [timed(tables.plain_join), (first := command(project, "run", "--once")).seconds]
        now, cycles = END.tz_localize(UTC) + timedelta(minutes=1), []
        for rows in (slice(-400, -300), slice(-300, -200), slice(-200, -100), slice(-100, None)):
            tables.append(rows)
            cycles.append(timed(lambda: project.cycle(now)))
        cells += [np.median(cycles[1:]), timed(lambda: project.cycle(now), 3)]
        project.restart()
        for arguments in (["report"], ["history", "--format", "csv"], ["backtest"], ["explain", "m0"], ["check"]):
            cells.append(command(project, *arguments).seconds)
        daemon = project.start(wait=False)
        cells.append(timed(lambda: wait_until(daemon.is_ready, 300)))
        cells.append(timed(lambda: fetch(f"{daemon.url}/model?source=s&name=m0"), 3))
    show(title, *map(duration, cells), f"{first.megabytes:.0f} MB")


def main(chosen):
    kinds = ["sqlite", "postgres", "mariadb", "parquet"]
    kinds, shapes = ([name for name in names if name in chosen] or list(names) for names in (kinds, SHAPES))
    show("`--help`", duration(timed(lambda: run(sys.executable, "-m", "monitor", "--help"), 5)))
    columns = ["plain join", "first run", "cycle", "idle", "report", "history", "backtest", "explain", "check"]
    show("shape, database", *columns, "restart", "model page", "memory")
    with ExitStack() as stack:
        starters = {"postgres": Postgres, "mariadb": MariaDB}
        servers = {kind: stack.enter_context(starters[kind]()) for kind in kinds if kind in starters}
        for name in shapes:
            shape = SHAPES[name]()
            for kind in kinds:
                with tempfile.TemporaryDirectory() as directory:
                    url = servers[kind].create_database() if kind in servers else f"sqlite:///{directory}/source.db"
                    measure(f"{name}, {kind}", Tables(None if kind == "parquet" else Db(kind, url), directory, shape))


if __name__ == "__main__":
    main(sys.argv[1:])
