"""What the benchmarks share: timing a command with its peak memory, a database, and printing results."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

from tests.servers import Postgres
from tests.world import SHARED, Project


@dataclass
class Run:
    seconds: float
    megabytes: float
    out: str


def run(*command, **options):
    """Wall time and peak memory of a process of its own."""
    with (
        tempfile.TemporaryFile("w+") as out,
        tempfile.TemporaryFile("w+") as err,
        tempfile.NamedTemporaryFile("r") as peak,
    ):
        began = time.perf_counter()
        # Through a small parent: a direct child of this process would report this one's peak as its own.
        status = subprocess.call(
            [sys.executable, "-S", "-c", _MEASURE, peak.name, *map(str, command)], stdout=out, stderr=err, **options
        )
        seconds = time.perf_counter() - began
        out.seek(0), err.seek(0)
        if status:
            raise RuntimeError(f"{command} failed: {err.read()[-2000:]}")
        return Run(seconds, int(peak.read()) / 1024, out.read())


_MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
open(sys.argv[1], "w").write(str(usage.ru_maxrss))
sys.exit(os.waitstatus_to_exitcode(status))
"""


def command(project, *arguments):
    return run(sys.executable, "-m", "monitor", *arguments, "-c", project.config)


def timed(work, times=1):
    """The median seconds of `work`."""
    samples = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)


@contextmanager
def scratch_project():
    with tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory))
        try:
            yield project
        finally:
            project.close()


@contextmanager
def postgres_databases():
    """Makes fresh databases, on a server of our own with stock settings."""
    with Postgres() as server:
        yield lambda: server.create_database().replace("+psycopg", "")


def load_workload(url, pairs=10_000_000, models=100, days=30, name="workload"):
    script = (SHARED / f"bench/{name}.sql").read_text().replace("'30 days'", f"'{days} days'")
    variables = ["-v", f"pairs={pairs}", "-v", f"models={models}", "-v", "ON_ERROR_STOP=1"]
    subprocess.run(["psql", "-q", *variables, url], input=script, text=True, check=True, capture_output=True)


def size_argument(default):
    return int(sys.argv[1]) if len(sys.argv) > 1 else default


def first_run(url, **source):
    with scratch_project() as project:
        return command(project.configure(url=url, **source), "run", "--once")


def cycle_seconds(project, now=None):
    return project.cycle(now).monitor.snapshot.cycle_seconds


class Table:
    """Prints rows of docs/performance.md. Holds the seconds of baseline.sql: the median of `times` runs."""

    def __init__(self, url, times=3):
        self.baseline = timed(lambda: sql(url, (SHARED / "bench/baseline.sql").read_text()), times)
        show("work", "time", "against the baseline")
        show("---", "---", "---")
        show("the baseline", duration(self.baseline), "")

    def run(self, work, result):
        cost = f"{duration(result.seconds)}, {result.megabytes:.0f} MB"
        show(work, cost, f"{result.seconds / self.baseline:.2f} baselines")

    def cycles(self, work, seconds):
        median, mean = statistics.median(seconds), statistics.mean(seconds)
        ratios = f"{self.baseline / median:.0f}× cheaper ({self.baseline / mean:.0f}×)"
        show(work, f"{duration(median)} ({duration(mean)})", ratios)


def sql(url, *statements):
    """The last statement's rows."""
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def show(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


BENCH_MAPPING = {
    "predictions": {
        **{"table": "predictions", "key": "id", "model": "model", "time": "time"},
        **{"value": "value", "arrived": "inserted_at"},
    },
    "actuals": {"table": "actuals", "key": "prediction_id", "value": "value", "arrived": "inserted_at"},
}
