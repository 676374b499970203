"""Cycles and commands on ../shared/bench/workload.sql: python -m tests.benchmarks.reference [PAIRS]"""

from datetime import timedelta

from tests.benchmarks.measure import (
    BENCH_MAPPING,
    Table,
    command,
    cycle_seconds,
    first_run,
    load_workload,
    postgres_databases,
    scratch_project,
    size_argument,
    sql,
)

STEP = timedelta(minutes=5)


def add_five_minutes(url, per_step):
    """Go on as the workload would. Returns the time at which a cycle finds them."""
    ((last, at),) = sql(url, "SELECT id, time FROM predictions ORDER BY id DESC LIMIT 1")
    sql(
        url,
        f"""INSERT INTO predictions
            SELECT id, 'model-' || id % 100, 'region-' || id / 100 % 8, time, 100 + 50 * random(), time
            FROM generate_series({last + 1}, {last + per_step}) AS id,
                 LATERAL (SELECT timestamptz '{at}' + interval '5 minutes' * (id - {last}) / {per_step}) AS t(time)""",
        f"""INSERT INTO actuals SELECT id, value + 20 * (random() - 0.5), time + interval '5 minutes'
            FROM predictions WHERE id > {last}""",
    )
    return at + 2 * STEP


def steady(project, url, per_step):
    """The seconds of twelve cycles, so over every fill of the open bucket and one turn of the hour; and the time."""
    seconds = [cycle_seconds(project, now := add_five_minutes(url, per_step)) for _ in range(15)]
    return seconds[3:], now


def revised(project, url, pairs, now):
    sql(
        url,
        f"""UPDATE actuals SET value = value + 1, inserted_at = (SELECT max(inserted_at) FROM actuals) + interval '1 ms'
            WHERE prediction_id = ANY (ARRAY(SELECT ceil(random() * {pairs})::bigint FROM generate_series(1, 200)))""",
    )
    return cycle_seconds(project, now)


def audit_round(project, url, pairs, per_step):
    """The seconds of each cycle, until the audit has found changes without a stamp all over the history."""
    sql(
        url, f"UPDATE actuals SET value = value + 1 WHERE prediction_id % {pairs // 20} = 1 AND prediction_id < {pairs}"
    )
    seconds, before = [], project.monitor.snapshot.repairs
    while project.monitor.snapshot.repairs < before + 20 and len(seconds) < 300:
        seconds.append(cycle_seconds(project, add_five_minutes(url, per_step)))
    return seconds


def measure(url, pairs):
    table, per_step = Table(url), pairs // (30 * 288)
    table.run("the first run with `inputs: false`", first_run(url, inputs=False, **BENCH_MAPPING))
    queries = {
        name: mapping | {"table": None, "query": f"SELECT * FROM {name}"} for name, mapping in BENCH_MAPPING.items()
    }
    table.run("the first run through a `query` on each table", first_run(url, **queries))
    with scratch_project() as project:
        table.run("`init`", command(project, "init", url))
    with scratch_project() as project:
        project.configure(url=url, **BENCH_MAPPING)
        table.run("the first run", command(project, "run", "--once"))
        table.run("`check`", command(project, "check"))
        table.run("`explain` over 24h", command(project, "explain", "model-7", "--window", "24h"))
        project.cycle(add_five_minutes(url, per_step))
        seconds = audit_round(project, url, pairs, per_step)
        table.cycles(f"a cycle with five minutes of new pairs; the audit went round in {len(seconds)} of them", seconds)

        project.configure(url=url, audit="0s", **BENCH_MAPPING)
        seconds, now = steady(project, url, per_step)
        table.cycles("the same with `audit: 0s`", seconds)
        table.cycles("an idle cycle, `audit: 0s`", [cycle_seconds(project, now) for _ in range(25)])
        table.cycles(
            "a cycle with 200 scattered revisions, `audit: 0s`", [revised(project, url, pairs, now) for _ in range(7)]
        )


if __name__ == "__main__":
    with postgres_databases() as new_database:
        load_workload(url := new_database(), pairs := size_argument(10_000_000))
        measure(url, pairs)
