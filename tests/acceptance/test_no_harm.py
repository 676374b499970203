"""Reading a source costs its other users nothing, and is as secure as its URL asks."""

import json
import os
import sqlite3
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from sqlalchemy import make_url, text

from monitor.base.errors import ConfigError, SourceError, Stopped
from monitor.config.values import parse_url
from monitor.source.db.connection import Database
from tests.servers import HOST, PASSWORD, MariaDB, require, wait_until
from tests.world import T0

P = {"table": "p", "key": "id", "time": "t", "value": "v"}
A = {"value": "v"}


def opened(url):
    return closing(Database(parse_url(url), 60))


def filled(db):
    db.create("p", "id int, t instant, v float", [(1, T0, 1), (2, T0, 1)])
    return db


def path_of(db):
    return Path(make_url(db.url).database)


def in_another_process(module, db, statement):
    """As an application would: a lock counts only between processes."""
    code = (
        f"import {module}; c = {module}.connect({str(path_of(db))!r}); c.execute({statement!r}); c.commit(); c.close()"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_sqlite_reads_that_would_last_for_ever_give_way_to_a_writer(sqlite):
    endless = text("""WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i > 0 * begun() AND
        (SELECT count(*) FROM p) < 3) SELECT max(i) FROM n""")
    readers = set()

    def read(connection):
        connection.connection.create_function(
            "begun", 0, lambda: readers.add(threading.get_ident()) or 1, deterministic=True
        )
        return connection.scalar(endless)

    with ThreadPoolExecutor() as pool, opened(filled(sqlite).url) as database:
        reads = [pool.submit(database.run, read) for _ in range(2)]
        wait_until(lambda: len(readers) == 2)
        in_another_process("sqlite3", sqlite, "INSERT INTO p VALUES (3, '2024-01-01', 1)")
        assert [read.result(30) for read in reads] == [1, 1]


def test_nothing_is_created_beside_a_wal_file_whose_writer_is_closed(project, sqlite):
    filled(sqlite).execute("PRAGMA journal_mode = WAL")
    assert project.configure(sqlite, predictions=P, actuals=A).once().overall()["s"]["n"] == 2
    assert [path.name for path in path_of(sqlite).parent.glob("source*")] == [path_of(sqlite).name]


@pytest.mark.slow
def test_a_wal_file_in_an_unwritable_folder_is_read(project, sqlite):
    filled(sqlite).execute("PRAGMA journal_mode = WAL")
    project.configure(sqlite, predictions=P, actuals=A)
    path_of(sqlite).parent.chmod(0o555)
    no_privilege = [require("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run([*no_privilege, sys.executable, "-m", "monitor", "run", "--once", "-c", project.config], check=True)
    path_of(sqlite).parent.chmod(0o755)
    assert project.overall()["s"]["n"] == 2


def test_a_wal_file_that_is_written_during_a_read_is_read_again(sqlite):
    filled(sqlite).execute("PRAGMA journal_mode = WAL")
    counts = []

    def read(connection):
        counts.append(connection.scalar(text("SELECT count(*) FROM p")))
        if len(counts) == 1:
            with closing(sqlite3.connect(path_of(sqlite))) as writer:
                writer.executescript("DELETE FROM p; CREATE TABLE more (x); PRAGMA wal_checkpoint")
        return counts[-1]

    with opened(sqlite.url) as database:
        assert (database.run(read), counts) == (0, [2, 0])


@pytest.mark.slow
def test_a_duckdb_file_is_free_after_a_failed_cycle_and_check_warns_of_its_lock(project, new_db):
    db = filled(new_db("duckdb"))
    with pytest.raises(ConfigError) as kept:  # as a log record would keep it, with all its frames
        project.configure(db, predictions=P | {"value": {"sql": "absent"}}, actuals=A).cycle()
    in_another_process("duckdb", db, "DELETE FROM p WHERE id = 2")
    assert "absent" in str(kept.value)
    findings = project.configure(db, predictions=P, actuals=A).call("check").out
    assert "no other process open this file to write" in " ".join(findings.split())


@pytest.mark.parametrize("databases", [1, 10])
def test_sixty_sources_share_a_few_postgres_connections(postgres, databases):
    urls = [postgres.create_database() + "?application_name=sixty" for _ in range(databases)]
    count = text("SELECT count(*), pg_sleep(0.01) FROM pg_stat_activity WHERE application_name = 'sixty'")
    with ExitStack() as stack, ThreadPoolExecutor(120) as pool:
        sources = [stack.enter_context(opened(urls[number % databases])) for number in range(60)]
        assert max(pool.map(lambda source: source.rows(count)[0][0], sources * 2)) <= 12  # some are just closing
        sources[0].close()
        assert wait_until(lambda: sources[10].rows(count)[0][0] <= 6)


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb", "duckdb"])
@pytest.mark.parametrize("place", ["query", "expression"])
def test_sql_that_holds_further_statements_is_refused(project, new_db, tmp_path, kind, place):
    db, written = filled(new_db(kind)), tmp_path / "written.csv"
    harm = f"COPY p TO '{written}'" if kind == "duckdb" else "COMMIT; BEGIN READ WRITE; DELETE FROM p; COMMIT"
    keys = {
        "query": {"table": None, "query": f"SELECT * FROM p) AS t; {harm}; SELECT * FROM (SELECT * FROM p"},
        "expression": {"value": {"sql": f"1); {harm}; SELECT (1"}},
    }
    assert project.configure(db, predictions=P | keys[place], actuals=A).call("run", "--once").status == 2
    harmless = {"table": None, "query": "SELECT * FROM p WHERE ';' = ';' -- ;"}
    assert project.configure(db, predictions=P | harmless, actuals=A).once().overall()["s"]["n"] == 2
    assert not written.exists()


LONG_QUERIES = {  # one, and how to count those that run
    "postgres": ("SELECT pg_sleep(300)", "pg_stat_activity WHERE state = 'active' AND query"),
    "mariadb": ("SELECT sleep(300)", "information_schema.processlist WHERE info"),
    "trino": (
        "SELECT sum(a * b * c) FROM " + ", ".join(f"UNNEST(sequence(1, 9999)) t{name}({name})" for name in "abc"),
        "system.runtime.queries WHERE state = 'RUNNING' AND query",
    ),
}


@pytest.mark.parametrize("kind", LONG_QUERIES)
def test_stopping_cancels_the_query_on_the_server(new_db, kind):
    url, (query, listing) = new_db(kind).url, LONG_QUERIES[kind]
    running = text(f"SELECT count(*) FROM {listing} = '{query}'")
    with ThreadPoolExecutor() as pool, opened(url) as observer, opened(url) as database:
        read = pool.submit(database.rows, text(query))
        wait_until(lambda: observer.rows(running)[0][0])
        database.close()
        assert isinstance(read.exception(30), Stopped)
        wait_until(lambda: not observer.rows(running)[0][0], 20)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Each signs itself. `own` is for the loopback address."""
    folder = tmp_path_factory.mktemp("tls")
    for name, subject in (("own", f"IP:{HOST}"), ("other", "DNS:other.invalid")):
        options = f"-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -addext"
        files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"]
        command = [require("openssl"), "req", *options.split(), f"subjectAltName={subject}", *files]
        subprocess.run(command, check=True, capture_output=True)
    return folder


def cipher_of(url):
    with opened(url) as database:
        return database.rows(text("SHOW STATUS LIKE 'Ssl_cipher'"))[0][1]


@pytest.mark.slow
def test_mariadb_has_tls_as_the_url_asks(certificates, mariadb):
    class Secure(MariaDB):
        def _command(self):
            key, pem = (self._write(name, (certificates / name).read_text()) for name in ("other.key", "other.pem"))
            return [*super()._command(), f"--ssl-key={key}", f"--ssl-cert={pem}"]

    right, wrong = certificates / "other.pem", certificates / "own.pem"
    with Secure() as server:
        url = server.create_database()
        for options in ("ssl_disabled=false", "ssl-mode=REQUIRED", f"ssl_ca={right}&ssl_verify_cert=true"):
            assert cipher_of(f"{url}?{options}")
        for options in ("ssl_disabled=true", "ssl-mode=disabled"):
            assert not cipher_of(f"{url}?{options}")
        for options in (f"ssl_ca={wrong}&ssl_verify_cert=true", f"ssl-mode=VERIFY_IDENTITY&ssl-ca={right}"):
            with pytest.raises(SourceError, match="certificate verify failed"):
                cipher_of(f"{url}?{options}")
    with pytest.raises(SourceError, match="SSL"):
        cipher_of(f"{mariadb.create_database()}?ssl-mode=REQUIRED")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("ssl-mode=REQUIRE", 'Did you mean "REQUIRED"'),
        ("ssl_verify=true", 'unknown option "ssl_verify"'),
        ("ssl_disabled=perhaps", "perhaps"),
        ("ssl_ca=absent.pem", "No such file"),
        ("charst=utf8", 'Did you mean "charset"'),
    ],
)
def test_a_wrong_option_of_a_mysql_url_is_named(options, cause):
    with pytest.raises(ConfigError, match=cause):
        opened(f"mysql://user@{HOST}/shop?{options}")


@contextmanager
def unavailable_server(certificates=None):
    """Answers 503 to everything. Gives its address, and the headers that it has been sent."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append(self.headers)
            self.send_error(503)

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates / "own.pem", certificates / "own.key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"{HOST}:{server.server_port}", seen
        server.shutdown()


def test_a_coordinator_that_answers_503_at_the_first_start_is_a_source_that_is_down(project):
    with unavailable_server() as (address, _), pytest.raises(SourceError, match="503"):
        project.configure(url=f"trino://user@{address}/lake/ml", predictions=P, actuals=A).cycle()
    assert project.gauges().value("source_up") == 0


@pytest.mark.parametrize("login", ["user", f"user:{PASSWORD}"], ids=["http_scheme", "password"])
def test_a_coordinator_gets_https_on_any_port_and_the_urls_session_properties(certificates, monkeypatch, login):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificates / "own.pem"))
    options = (
        "session_properties=" + json.dumps({"query_priority": "2"}) + ("" if ":" in login else "&http_scheme=https")
    )
    with (
        unavailable_server(certificates) as (address, seen),
        opened(f"trino://{login}@{address}/lake?{options}") as database,
        pytest.raises(SourceError, match="503"),
    ):
        database.rows(text("SELECT 1"))
    assert set(seen[0]["X-Trino-Session"].split(",")) == {"query_priority=2", "query_max_run_time=60s"}
