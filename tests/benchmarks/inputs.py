"""What `inputs` costs, on ../shared/bench/workload.sql: python -m tests.benchmarks.inputs [PAIRS]"""

import statistics

import duckdb

from tests.benchmarks.measure import (
    BENCH_MAPPING,
    command,
    duration,
    load_workload,
    postgres_databases,
    scratch_project,
    show,
    size_argument,
    sql,
)
from tests.benchmarks.reference import steady

FEATURES = {f"f{i}": "random() + random() + random()" for i in range(8)}
FEATURES |= {f"f{i}": f"'value-' || floor({values} * random())" for i, values in ((8, 5), (9, 20))}
PAIRS_A_DAY = 10_000_000 / 30


def costs(url, **source):
    """The seconds of a first run, and the median and the mean of an hour's cycles."""
    with scratch_project() as project:
        project.configure(url=url, **BENCH_MAPPING | source)
        first = command(project, "run", "--once").seconds
        cycles, _ = steady(project, url, round(PAIRS_A_DAY / 288))
    return first, statistics.median(cycles), statistics.mean(cycles)


def store_megabytes(per_hour, **source):
    """Of a year of one model."""
    with scratch_project() as project:
        columns = ", ".join(f"{expression} AS {name}" for name, expression in FEATURES.items())
        duckdb.sql(
            f"""COPY (SELECT i AS id, timestamp '2024-01-01' + to_seconds(i * 3600 / {per_hour}) AS t, random() AS v,
                {columns} FROM range({per_hour * 24 * 365}) AS rows(i)) TO '{project.directory}/rows.parquet'"""
        )
        predictions = {"file": "rows.parquet", "key": "id", "time": "t", "value": "v", "features": list(FEATURES)}
        command(project.configure(predictions=predictions, **source), "run", "--once")
        return sum(path.stat().st_size for path in project.directory.glob("monitor.db*")) / 1e6


def measure(url):
    def line(title, seconds, against):
        show(title, *(f"{duration(own)} ({own / base:.2f}×)" for own, base in zip(seconds, against, strict=True)))

    show("settings", "the first run", "a cycle, median", "a cycle, mean")
    line("`inputs: false`", without := costs(url, inputs=False), without)
    line("no features", costs(url), without)
    added = (f"ADD {name} {'text' if '||' in own else 'float8'} DEFAULT {own}" for name, own in FEATURES.items())
    sql(url, f"ALTER TABLE predictions {', '.join(added)}", "VACUUM ANALYZE predictions")
    line("`inputs: false`, on the wider table", without := costs(url, inputs=False), without)
    line("ten features", costs(url, predictions=BENCH_MAPPING["predictions"] | {"features": list(FEATURES)}), without)
    for per_hour in (50, 500):
        added = store_megabytes(per_hour) - store_megabytes(per_hour, inputs=False)
        show(f"a year of one model with ten features and {per_hour} predictions an hour adds {added:.1f} MB")


if __name__ == "__main__":
    with postgres_databases() as new_database:
        pairs = size_argument(10_000_000)  # fewer are fewer days, as the cost follows the rows in a bucket
        load_workload(url := new_database(), pairs, days=pairs / PAIRS_A_DAY)
        measure(url)
