"""The first run and cycles on ../shared/bench/late.sql: python -m tests.benchmarks.late [PAIRS]"""

from tests.benchmarks.measure import (
    BENCH_MAPPING,
    Table,
    command,
    cycle_seconds,
    duration,
    load_workload,
    postgres_databases,
    scratch_project,
    show,
    size_argument,
    sql,
)

MAPPING = BENCH_MAPPING | {
    "predictions": BENCH_MAPPING["predictions"] | {"version": "version"},
    "segments": ["region", "channel"],
}


def measure(url, pairs):
    table, a_minute = Table(url, 3 if pairs < 10_000_000 else 1), -(-pairs // (30 * 24 * 60))
    with scratch_project() as project:

        def cycle():
            sql(url, f"CALL advance({a_minute})")
            return cycle_seconds(project)

        table.run("the first run", command(project.configure(url=url, **MAPPING), "run", "--once"))
        seconds = cycle()
        show("the first cycle after a start", duration(seconds), f"{seconds / table.baseline:.2f} baselines")
        # Two turns of the audit.
        table.cycles(f"a cycle with {a_minute} new predictions and as many late actuals", [cycle() for _ in range(56)])


if __name__ == "__main__":
    with postgres_databases() as new_database:
        load_workload(url := new_database(), pairs := size_argument(3_000_000), models=10, name="late")
        measure(url, pairs)
