"""The reference workload with its predictions in Parquet: python -m tests.benchmarks.engines [PAIRS]"""

import subprocess

import duckdb

from monitor.source.changes.audit_turns import TURN_CYCLES
from tests.benchmarks.measure import (
    BENCH_MAPPING,
    Table,
    command,
    cycle_seconds,
    load_workload,
    postgres_databases,
    scratch_project,
    size_argument,
    sql,
)
from tests.benchmarks.reference import add_five_minutes


def export(url, folder, after):
    """The predictions past an id, as one more Parquet file. Returns the last id."""
    text = folder / "rows.txt"
    query = f"COPY (SELECT * FROM predictions WHERE id > {after}) TO STDOUT (FORMAT csv, HEADER)"
    subprocess.run(["psql", "-q", "-o", text, "-c", query, url], check=True)
    duckdb.execute(f"COPY (FROM read_csv('{text}') ORDER BY id) TO '{folder}/{after}.parquet'")
    text.unlink()
    return sql(url, "SELECT max(id) FROM predictions")[0][0]


def configure(project, url, **more):
    predictions = BENCH_MAPPING["predictions"] | {"table": None, "file": "*.parquet"}
    return project.configure(predictions=predictions, actuals=BENCH_MAPPING["actuals"] | {"url": url}, **more)


def measure(url, pairs, project):
    last, table = export(url, project.directory, 0), Table(url)
    for work in ("the first run", "a later start"):
        table.run(work, command(configure(project, url), "run", "--once"))
    for title, more in (("`audit: 0s`", {"audit": "0s"}), ("default settings", {})):
        configure(project, url, **more).cycle()
        seconds = []
        for _ in range(TURN_CYCLES):  # so that the mean includes one turn of the audit
            now, last = add_five_minutes(url, pairs // (30 * 288)), export(url, project.directory, last)
            seconds.append(cycle_seconds(project, now))
        table.cycles(f"five minutes of new pairs, {title}", seconds)
        table.cycles(f"an idle cycle, {title}", [cycle_seconds(project, now) for _ in range(TURN_CYCLES)])


if __name__ == "__main__":
    with postgres_databases() as new_database, scratch_project() as scratch:
        load_workload(database := new_database(), size := size_argument(10_000_000))
        measure(database, size, scratch)
