"""Real servers on loopback ports, for tests and benchmarks.

Each is a context manager: entering starts it, leaving stops it and deletes its data.
In between, `stop()`, `start()` and `restart()` keep the port and the data.
"""

import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil
import pytest
import sqlalchemy as sa
import yaml

T = TypeVar("T")

HOST = "127.0.0.1"
USER = "monitor"
PASSWORD = "s3cret-Pa55"  # distinctive, so that a test can search output for it

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_ports_given: set[int] = set()


def free_port() -> int:
    """A port below the ephemeral range, so that no outgoing connection takes it during a restart."""
    # SystemRandom, because tests seed the global generator and parallel runs would pick alike.
    for port in random.SystemRandom().sample(range(15000, 32000), 200):
        if port in _ports_given:
            continue
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        _ports_given.add(port)
        return port
    raise RuntimeError("no free port")


def wait_until(predicate: Callable[[], T], timeout: float = 30) -> T:
    """The predicate's first true result. An OSError, such as a refused connection, counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := predicate():
                return last
        except OSError as error:
            last = error
        if time.monotonic() > deadline:
            name = getattr(predicate, "__qualname__", predicate)
            raise TimeoutError(f"{name} still gave {last!r} after {timeout} s")
        time.sleep(0.1)


def require(program: str) -> Path:
    """The program's path. Without it the test is skipped, but fails in CI, where a skip would hide a gap."""
    # Debian keeps server programs off a normal user's PATH.
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: -float(path.parent.name))
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", *map(str, postgres)])
    if found := shutil.which(program, path=search):
        return Path(found)
    if os.environ.get("CI"):
        pytest.fail(f"{program} is not installed: add it to .ci/run", pytrace=False)
    pytest.skip(f"{program} is not installed")


def http_get(url: str) -> str:
    """The body of a local page, whatever proxy the environment names."""
    with _direct.open(url, timeout=10) as response:
        return response.read().decode()


class Server:
    """A child process with a port and a directory of its own."""

    account: str | None = None  # whom to run as when we are root, for servers that refuse root
    stop_signal = signal.SIGTERM
    start_timeout = 60

    def __init__(self) -> None:
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.directory: Path | None = None
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> Self:
        if self.process is not None:
            return self
        if self.directory is None:
            self.directory = Path(tempfile.mkdtemp(prefix=f"test-{type(self).__name__.lower()}-"))
            if self._user:
                shutil.chown(self.directory, self._user)
            self._prepare()
        self.process = self._spawn(self._command())
        try:
            wait_until(lambda: self.process.poll() is not None or self._ready(), self.start_timeout)
            if self.process.poll() is not None:
                raise ChildProcessError(f"exit status {self.process.returncode}")
        except OSError as error:
            self.stop()
            raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log()[-4000:]}") from error
        return self

    def stop(self) -> None:
        if self.process is None:
            return
        self.process.send_signal(self.stop_signal)
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """SIGSTOP: connections stay open, and nothing answers."""
        parent = psutil.Process(self.process.pid)
        parent.suspend()
        children = parent.children(recursive=True)
        try:
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.suspend()
            yield
        finally:
            for process in (*children, parent):
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def close(self) -> None:
        """Stop, and delete the data."""
        self.stop()
        if self.directory is not None:
            shutil.rmtree(self.directory)
            self.directory = None

    def log(self) -> str:
        return (self.directory / "output.log").read_text(errors="replace")

    @property
    def _user(self) -> str | None:
        return self.account if os.geteuid() == 0 else None

    def _spawn(self, command: list[Any]) -> subprocess.Popen[bytes]:
        with (self.directory / "output.log").open("ab") as log:
            return subprocess.Popen(
                command, cwd=self.directory, user=self._user, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _run(self, command: list[Any]) -> None:
        if self._spawn(command).wait():
            raise RuntimeError(f"{command[0]} failed:\n{self.log()[-4000:]}")

    def _write(self, name: str, text: str) -> Path:
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if self._user:
            shutil.chown(path, self._user)
        return path

    def _prepare(self) -> None:
        """Fill the new directory, before the first start."""

    def _command(self) -> list[Any]:
        raise NotImplementedError

    def _ready(self) -> bool:
        raise NotImplementedError


class Database(Server):
    """A database server whose user USER may do anything, creating other users included."""

    account = "nobody"
    driver: str
    admin_database: str

    def __init__(self) -> None:
        super().__init__()
        self._numbers = itertools.count(1)

    def create_database(self) -> str:
        """The SQLAlchemy URL of a new, empty database."""
        name = f"db{next(self._numbers)}"
        self._execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database: str) -> str:
        return f"{self.driver}://{USER}:{PASSWORD}@{self.address}/{database}"

    def _execute(self, statement: str) -> None:
        engine = sa.create_engine(self._url(self.admin_database), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        with engine.connect() as connection:
            connection.exec_driver_sql(statement)

    def _ready(self) -> bool:
        try:
            self._execute("SELECT 1")
        except sa.exc.OperationalError:
            return False
        return True


class Postgres(Database):
    driver = "postgresql+psycopg"
    admin_database = "postgres"
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave

    def _prepare(self) -> None:
        password = self._write("password", PASSWORD)
        options = ["--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"]
        self._run([require("initdb"), "--pgdata=data", f"--username={USER}", f"--pwfile={password}", *options])

    def _command(self) -> list[Any]:
        return [require("postgres"), "-D", "data", "-h", HOST, "-p", str(self.port), "-k", "", "-c", "fsync=off"]


class PgBouncer(Server):
    """A pooler in transaction mode, in front of all of a server's databases."""

    account = "nobody"

    def __init__(self, postgres: Postgres) -> None:
        super().__init__()
        self._behind = postgres.port

    def _prepare(self) -> None:
        users = self._write("users", f'"{USER}" "{PASSWORD}"\n')
        settings = {"listen_addr": HOST, "listen_port": self.port, "unix_socket_dir": "", "pool_mode": "transaction"}
        settings |= {"auth_type": "scram-sha-256", "auth_file": users}
        lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
        self._write("pgbouncer.ini", f"[databases]\n* = host={HOST} port={self._behind}\n[pgbouncer]\n{lines}")

    def _command(self) -> list[Any]:
        return [require("pgbouncer"), "pgbouncer.ini"]

    def _ready(self) -> bool:
        return "process up" in self.log()


class MariaDB(Database):
    driver = "mysql+pymysql"
    admin_database = "mysql"

    def _prepare(self) -> None:
        self._run([require("mariadb-install-db"), *self._options(), "--skip-test-db"])
        self._write("init.sql", f"GRANT ALL ON *.* TO {USER}@'{HOST}' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n")

    def _options(self) -> list[str]:
        return [
            "--no-defaults",
            f"--datadir={self.directory / 'data'}",
            "--skip-name-resolve",
            "--innodb-flush-log-at-trx-commit=0",
        ]

    def _command(self) -> list[Any]:
        return [
            require("mariadbd"),
            *self._options(),
            f"--bind-address={HOST}",
            f"--port={self.port}",
            f"--socket={self.directory / 'socket'}",
            f"--init-file={self.directory / 'init.sql'}",
            "--character-set-server=utf8mb4",
        ]


class Trino(Server):
    """One node with the catalogs `memory` (emptied by a restart) and `pg`, on the given PostgreSQL database."""

    stop_signal = signal.SIGKILL  # it has nothing to save
    start_timeout = 240

    def __init__(self, postgres_url: str) -> None:
        super().__init__()
        self.postgres_url = postgres_url
        self.url = f"trino://{USER}@{self.address}/memory/default"

    @property
    def _prefix(self) -> Path:
        """The conda environment that holds Trino and the Java that it needs."""
        return require("trino-server").resolve().parents[1]

    def _prepare(self) -> None:
        # Loading all of the plugins would take minutes.
        (self.directory / "plugin").mkdir()
        for plugin in ("memory", "postgresql"):
            (self.directory / "plugin" / plugin).symlink_to(self._prefix / "opt/trino-server/plugin" / plugin)
        postgres = sa.make_url(self.postgres_url)
        files = {
            "config": {
                "node.environment": "test",
                "node.bind-ip": HOST,
                "node.internal-address": HOST,
                "http-server.http.port": self.port,
                "http-server.log.enabled": "false",
                "discovery.uri": f"http://{self.address}",
                "plugin.dir": self.directory / "plugin",
            },
            "catalog/memory": {"connector.name": "memory", "memory.max-data-per-node": "512MB"},
            "catalog/pg": {
                "connector.name": "postgresql",
                "connection-url": f"jdbc:postgresql://{postgres.host}:{postgres.port}/{postgres.database}",
                "connection-user": postgres.username,
                "connection-password": postgres.password,
            },
        }
        for name, settings in files.items():
            self._write(f"etc/{name}.properties", "".join(f"{key}={value}\n" for key, value in settings.items()))

    def _command(self) -> list[Any]:
        return [
            self._prefix / "bin/java",
            "-Xmx3G",
            "-XX:+UseG1GC",
            "-XX:TieredStopAtLevel=1",  # short runs end before the optimising compiler pays off
            "-XX:ReservedCodeCacheSize=256M",
            "-Djdk.attach.allowAttachSelf=true",
            "-Dfile.encoding=UTF-8",
            "-Duser.timezone=UTC",
            "-Dconfig=etc/config.properties",
            "-cp",
            self._prefix / "opt/trino-server/lib/*",
            "io.trino.server.TrinoServer",
        ]

    def _ready(self) -> bool:
        if json.loads(http_get(f"http://{self.address}/v1/info"))["starting"]:
            return False
        # The node takes work some seconds after the server says that it has started.
        try:
            with sa.create_engine(self.url, poolclass=sa.NullPool).connect() as connection:
                connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS ready AS SELECT 1 AS one").all()
                connection.exec_driver_sql("SELECT one FROM ready").all()
                connection.exec_driver_sql("DROP TABLE ready")
        except sa.exc.DBAPIError:
            return False
        return True


class Webhook:
    """Records the JSON body of every POST in `bodies`, which a restart keeps. Clear `answers` to make it hang.

    `judge` gets the path and the body, and gives the status. A body that it refuses is not recorded.
    """

    def __init__(self, judge: Callable[[str, Any], int] = lambda path, body: 200) -> None:
        self.judge = judge
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}/"
        self.bodies: list[Any] = []
        self.answers = threading.Event()
        self.answers.set()
        self._server: ThreadingHTTPServer | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        bodies, answers, judge = self.bodies, self.answers, self.judge

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if (status := judge(self.path, body)) < 300:
                    bodies.append(body)
                reply = b'{"ok": true, "requestId": "r"}' if status == 202 else b"ok"
                answers.wait()
                with suppress(OSError):  # the sender may have given up
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(reply)))
                    self.end_headers()
                    self.wfile.write(reply)

            def log_message(self, *_: object) -> None:
                pass

        if self._server is None:
            self._server = ThreadingHTTPServer((HOST, self.port), Handler)
            threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def stop(self) -> None:
        self.answers.set()
        if self._server is not None:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def restart(self) -> None:
        self.stop()
        self.start()


class Alertmanager(Server):
    """Sends each alert on its own to the webhook, within a second of its firing or resolving."""

    def __init__(self, webhook_url: str) -> None:
        super().__init__()
        self.webhook_url = webhook_url
        self.url = f"http://{self.address}"

    def _prepare(self) -> None:
        config = {
            "route": {"receiver": "webhook", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"},
            "receivers": [{"name": "webhook", "webhook_configs": [{"url": self.webhook_url, "send_resolved": True}]}],
        }
        self._write("alertmanager.yml", yaml.safe_dump(config))

    def _command(self) -> list[Any]:
        return [
            shutil.which("alertmanager") or require("prometheus-alertmanager"),
            "--config.file=alertmanager.yml",
            "--storage.path=data",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",  # by default it gossips on every interface
        ]

    def _ready(self) -> bool:
        return bool(http_get(f"{self.url}/-/ready"))


class Prometheus(Server):
    """Scrapes `targets` ("host:port") as the job `model-monitor` and evaluates rules, every second.

    A given `data` directory, such as one with backfilled blocks, is used in place and not deleted.
    """

    def __init__(
        self,
        targets: Iterable[str],
        rule_files: Iterable[Path | str] = (),
        alertmanager: Alertmanager | None = None,
        data: Path | str | None = None,
    ) -> None:
        super().__init__()
        self.targets = list(targets)
        self.rule_files = [str(Path(file).resolve()) for file in rule_files]
        self.alertmanager = alertmanager
        self.data = Path(data).resolve() if data else "data"
        self.url = f"http://{self.address}"

    def query(self, promql: str, at: float | None = None) -> list[tuple[dict[str, str], float]]:
        """The labels and value of each series, now or at an epoch time."""
        data = self.api("query", query=promql, time=at or time.time())
        if data["resultType"] == "scalar":
            return [({}, float(data["result"][1]))]
        return [(series["metric"], float(series["value"][1])) for series in data["result"]]

    def api(self, path: str, **parameters: object) -> Any:
        """The `data` of any endpoint under /api/v1/."""
        try:
            body = http_get(f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        except urllib.error.HTTPError as error:
            # Not an OSError, so that wait_until does not retry a wrong query.
            raise ValueError(f"{parameters}: {error.read().decode()}") from None
        return json.loads(body)["data"]

    def _prepare(self) -> None:
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [{"job_name": "model-monitor", "static_configs": [{"targets": self.targets}]}],
            "rule_files": self.rule_files,
        }
        if self.alertmanager:
            config["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [self.alertmanager.address]}]}]}
        self._write("prometheus.yml", yaml.safe_dump(config))

    def _command(self) -> list[Any]:
        return [
            require("prometheus"),
            "--config.file=prometheus.yml",
            f"--storage.tsdb.path={self.data}",
            "--storage.tsdb.retention.time=100y",  # backfilled blocks may be years old
            f"--web.listen-address={self.address}",
            "--rules.alert.resend-delay=1s",  # an alert sent before Alertmanager is discovered is lost until resent
        ]

    def _ready(self) -> bool:
        return bool(http_get(f"{self.url}/-/ready"))
