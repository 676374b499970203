"""Cycles and commands against baseline.sql, on the workload of ../shared/bench: python -m tests.benchmarks.reference"""

import statistics
from datetime import timedelta

from tests.benchmarks.measure import (
    BENCH_MAPPING,
    PAIRS,
    command,
    duration,
    load_workload,
    postgres_databases,
    scratch_project,
    show,
    sql,
    timed,
)
from tests.world import SHARED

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


def cycle_seconds(project, now):
    return project.cycle(now).monitor.snapshot.cycle_seconds


def steady(project, url, per_step):
    """The seconds of twelve cycles, so over every fill of the open bucket and one turn of the hour; and the time."""
    for _ in range(3):
        cycle_seconds(project, add_five_minutes(url, per_step))
    seconds = [cycle_seconds(project, now := add_five_minutes(url, per_step)) for _ in range(12)]
    return seconds, now


def late_actuals(project, url, now):
    sql(
        url,
        f"""UPDATE actuals SET value = value + 1, inserted_at = (SELECT max(inserted_at) FROM actuals) + interval '1 ms'
            WHERE prediction_id = ANY (ARRAY(SELECT ceil(random() * {PAIRS})::bigint FROM generate_series(1, 200)))""",
    )
    return cycle_seconds(project, now)


def run_from_nothing(url):
    with scratch_project() as project:
        return command(project.configure(url=url, audit="0s", **BENCH_MAPPING), "run", "--once")


def measure(url):
    script, per_step = (SHARED / "bench/baseline.sql").read_text(), PAIRS // (30 * 288)
    # In turns, since the machine's speed wanders.
    rounds = [(timed(lambda: sql(url, script)), run_from_nothing(url)) for _ in range(5)]
    baseline = statistics.median(seconds for seconds, _ in rounds)
    first_run = sorted((run for _, run in rounds), key=lambda run: run.seconds)[2]
    show("work", "time", "against the baseline", "memory")
    show("baseline.sql", duration(baseline), "", "")

    def show_cycles(work, seconds):
        median, mean = statistics.median(seconds), statistics.mean(seconds)
        show(
            work,
            f"{duration(median)} (mean {duration(mean)})",
            f"{baseline / median:.0f}× faster ({baseline / mean:.0f}×)",
            "",
        )

    def show_run(work, result):
        show(work, duration(result.seconds), f"{result.seconds / baseline:.2f} baselines", f"{result.megabytes:.0f} MB")

    with scratch_project() as project:
        project.configure(url=url, audit="0s", **BENCH_MAPPING)
        show_run("the first run", first_run)
        command(project, "run", "--once")
        show_run("`explain` over 24h", command(project, "explain", "model-7", "--window", "24h"))
        show_run("`check`", command(project, "check"))
        with scratch_project() as fresh:
            show_run("`init`", command(fresh, "init", url))
        seconds, now = steady(project, url, per_step)
        show_cycles("five minutes of new pairs, `audit: 0s`", seconds)
        show_cycles("an idle cycle, `audit: 0s`", [cycle_seconds(project, now) for _ in range(25)])
        show_cycles("200 scattered late actuals, `audit: 0s`", [late_actuals(project, url, now) for _ in range(5)])
        project.configure(url=url, **BENCH_MAPPING)
        show_cycles("five minutes of new pairs, default settings", steady(project, url, per_step)[0])

    # The workload's models share no keys, so a rival is made from one model's predictions.
    rival = "SELECT id, 'rival', region, time, value + 1, inserted_at FROM predictions WHERE model = 'model-7'"
    predictions = BENCH_MAPPING["predictions"] | {
        "table": None,
        "query": f"SELECT * FROM predictions UNION ALL {rival}",
    }
    with scratch_project() as project:
        project.configure(url=url, audit="0s", predictions=predictions, actuals=BENCH_MAPPING["actuals"])
        show_run(
            "the first run through a `query`, where no key is known to be unique", command(project, "run", "--once")
        )
        show_run(
            "`compare` over 24h, on that query", command(project, "compare", "model-7", "rival", "--window", "24h")
        )


if __name__ == "__main__":
    with postgres_databases() as new_database:
        load_workload(url := new_database(), PAIRS)
        measure(url)
