"""A user's database and a user's project folder, for tests to act in."""

import io
import json
import subprocess
import sys
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import duckdb
import pandas as pd
import pytest
import sqlalchemy
import yaml
from prometheus_client.parser import text_string_to_metric_families

from monitor import cli, config
from monitor.export.exposition import exposition
from monitor.service.source_monitor import Monitor
from monitor.store.database import Store
from tests.servers import free_port, http_get, wait_until

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
T0 = datetime(2024, 3, 4, tzinfo=UTC)  # a Monday
HOUR = timedelta(hours=1)


def hour(number):
    return T0 + number * HOUR


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return SHARED / path


_TYPES = {
    "int": ("INTEGER", "BIGINT", "BIGINT"),
    "float": ("REAL", "DOUBLE PRECISION", "DOUBLE"),
    "text": ("TEXT", "TEXT", "VARCHAR(100)"),
    "instant": ("TEXT", "TIMESTAMPTZ", "DATETIME(6)"),
    "local": ("TEXT", "TIMESTAMP", "DATETIME(6)"),
    "date": ("TEXT", "DATE", "DATE"),
}


class Db:
    """`kind` is the database that the product reads; the tables of `trino` are written to its PostgreSQL catalog."""

    def __init__(self, kind, url, write_url=None):
        self.kind, self.url = kind, url
        if kind != "duckdb":
            self.engine = sqlalchemy.create_engine(write_url or url, poolclass=sqlalchemy.NullPool)

    def execute(self, *statements):
        if self.kind == "duckdb":
            with closing(duckdb.connect(self.url.removeprefix("duckdb:///"))) as connection:
                connection.execute("SET TimeZone = 'UTC'")
                for statement in statements:
                    connection.execute(statement)
            return
        with self.engine.begin() as connection:
            if self.kind == "sqlite":
                connection.exec_driver_sql("PRAGMA synchronous = OFF")
            for statement in statements:
                connection.exec_driver_sql(statement.replace("%", "%" if self.kind == "sqlite" else "%%"))

    def create(self, table, columns, rows=(), primary=None):
        """`columns` is like "id int, time instant, y float"; other types go to the database as they are."""
        position = {"sqlite": 0, "mariadb": 2}.get(self.kind, 1)
        typed = [column.strip().split(" ", 1) for column in columns.split(", ")]
        listed = [f"{name} {_TYPES[kind][position] if kind in _TYPES else kind}" for name, kind in typed]
        listed += [f"PRIMARY KEY ({primary})"] if primary else []
        self.execute(f"CREATE TABLE {table} ({', '.join(listed)})")
        self.insert(table, rows)

    def insert(self, table, rows):
        if isinstance(rows, pd.DataFrame):
            rows = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
        tuples = ["(" + ", ".join(map(self.literal, row)) + ")" for row in rows]
        batches = (", ".join(tuples[at : at + 5000]) for at in range(0, len(tuples), 5000))
        self.execute(*(f"INSERT INTO {table} VALUES {batch}" for batch in batches))

    def literal(self, value):
        if value is None:
            return "NULL"
        if isinstance(value, datetime):
            if value.tzinfo and self.kind == "mariadb":
                value = value.astimezone(UTC).replace(tzinfo=None)
            return f"'{value.isoformat(' ')}'"
        if isinstance(value, int | float) and value - value == 0:
            return str(value)
        text = str(value).replace("'", "''")
        return "'" + (text.replace("\\", "\\\\") if self.kind == "mariadb" else text) + "'"


@dataclass
class Result:
    status: int
    out: str
    err: str


class Project:
    """A folder with monitor.yaml and a store."""

    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        self.directory, self.config = directory, directory / "monitor.yaml"
        self.monitor = None
        self._daemons = []

    def configure(self, db=None, top=None, **source):
        """One source, named `s`. `top` has the keys outside `sources`."""
        source = {"name": "s", **({"url": db.url} if db else {}), **source}
        self.config.write_text(yaml.safe_dump({"sources": [source], **(top or {})}))
        self.restart()
        return self

    def call(self, *arguments, with_config=True):
        """Run a command in this process."""
        argv = ["model-monitor", *map(str, arguments), *(["-c", str(self.config)] if with_config else [])]
        out, err, status = io.StringIO(), io.StringIO(), 0
        with (
            mock.patch.object(sys, "argv", argv),
            mock.patch("signal.signal"),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            try:
                cli.main()
            except SystemExit as stop:
                status = stop.code or 0
        return Result(status, out.getvalue(), err.getvalue())

    def json(self, *arguments):
        result = self.call(*arguments, "--format", "json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    def once(self):
        result = self.call("run", "--once")
        assert result.status == 0, result.err
        return self

    def overall(self, *arguments):
        """`report --window all`, by model."""
        return {row["model"]: row for row in self.json("report", "--window", "all", *arguments)}

    def cycle(self, now=None, **options):
        """One of the daemon's cycles at the given time, on a monitor that lasts until `restart`."""
        if not self.monitor:
            settings = config.load(self.config)
            store = Store(settings.store)
            store.migrate()
            self.monitor = Monitor(settings.sources[0], store)
        self.monitor.cycle(now.timestamp() if now else None, **options)
        return self

    def gauges(self):
        return Gauges(b"".join(exposition([self.monitor.snapshot], is_leader=True)).decode())

    def restart(self):
        if self.monitor:
            self.monitor.close()
            self.monitor.store.engine.dispose()
        self.monitor = None

    def start(self, *arguments, port=None, wait=True):
        """The daemon, or the given command, in a process of its own."""
        self._daemons.append(Daemon(self.directory, arguments or ("run", "-c", self.config), port or free_port()))
        if wait:
            wait_until(self._daemons[-1].is_ready)
        return self._daemons[-1]

    def close(self):
        self.restart()
        for daemon in self._daemons:
            daemon.kill()


class Gauges:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def all(self, name, **labels):
        return [s for s in self.samples if s.name == f"model_monitor_{name}" and labels.items() <= s.labels.items()]

    def value(self, name, **labels):
        """The one sample's value, or None if there is none."""
        found = self.all(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None


class Daemon:
    def __init__(self, directory, arguments, port):
        self.port, self.address, self.url = port, f"127.0.0.1:{port}", f"http://127.0.0.1:{port}"
        self._log = directory / f"daemon-{port}.log"
        command = [sys.executable, "-m", "monitor", *map(str, arguments), "--listen", self.address]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    @property
    def log(self):
        return self._log.read_text()

    def is_ready(self):
        assert self.process.poll() is None, self.log
        try:
            return bool(http_get(f"{self.url}/-/ready"))
        except OSError:
            return False

    def gauges(self):
        return Gauges(http_get(f"{self.url}/metrics"))

    def wait_for(self, name, value, timeout=30, **labels):
        wait_until(lambda: self.gauges().value(name, **labels) == pytest.approx(value), timeout)

    def stop(self):
        self.process.terminate()
        return self.process.wait(20)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def statements_of(monitor):
    """Collects the SQL that is sent to the source."""
    seen = []

    def note(connection, cursor, statement, *_):
        seen.append(statement)

    sqlalchemy.event.listen(monitor.source.database.engine, "before_cursor_execute", note)
    yield seen
    sqlalchemy.event.remove(monitor.source.database.engine, "before_cursor_execute", note)
