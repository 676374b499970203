"""Long histories and many models: python -m tests.benchmarks.fleet [history|breakdowns|alerts…]"""

import multiprocessing
import resource
import statistics
import sys
import urllib.request
from datetime import UTC, datetime, timedelta

from tests.benchmarks.measure import (
    BENCH_MAPPING,
    command,
    duration,
    load_workload,
    postgres_databases,
    scratch_project,
    show,
    sql,
    timed,
)
from tests.benchmarks.reference import cycle_seconds, steady
from tests.servers import wait_until
from tests.world import Project


def in_own_process(work, *arguments):
    """So that the peak memory is this work's alone."""
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(work, arguments)


def steady_cycle(directory, url, per_step):
    seconds, _ = steady(Project(directory), url, per_step)
    return statistics.median(seconds), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def history(new_database):
    for days in (30, 300):
        load_workload(url := new_database(), days * 100_000, days=days)
        with scratch_project() as project:
            command(project.configure(url=url, audit="0s", **BENCH_MAPPING), "run", "--once")
            seconds, megabytes = in_own_process(steady_cycle, project.directory, url, 100_000 // 288)
        show(f"a cycle with {days} days of history, 100,000 pairs a day", duration(seconds), f"{megabytes:.0f} MB")


def fleet_table(url, pairs_per_hour, hours):
    """1,000 models, with every value of both breakdowns in every bucket if there are 20 pairs an hour."""
    sql(
        url,
        "CREATE UNLOGGED TABLE pairs (id int8, model text, city text, plan text, time timestamptz, p float8, y float8)",
        fleet_rows(0, 1000 * pairs_per_hour * hours, pairs_per_hour, hours),
        "ALTER TABLE pairs ADD PRIMARY KEY (id)",
        "CREATE INDEX ON pairs (time)",
        "VACUUM ANALYZE pairs",
    )
    predictions = {"table": "pairs", "key": "id", "model": "model", "time": "time", "value": "p", "arrived": "id"}
    return {"url": url, "predictions": predictions, "actuals": {"value": "y"}}


START = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)


def fleet_rows(first, stop, pairs_per_hour, hours):
    return f"""INSERT INTO pairs
        SELECT id, 'model-' || id % 1000, 'city-' || id / 1000 % 20, 'plan-' || (id / 1000 * 7 + id / 20000) % 20,
               timestamptz '{START}' + interval '1 hour' * (id::float8 / {1000 * pairs_per_hour} - {hours}),
               100 + 20 * random(), 100 + 20 * random()
        FROM generate_series({first}::bigint, {stop - 1}) AS id"""


def fleet_cycles(directory, url, pairs_per_hour, hours):
    """Each step adds a pair to every model; the first begins a new bucket."""
    project, stored = Project(directory), sql(url, "SELECT max(id) + 1 FROM pairs")[0][0]
    ((newest,),) = sql(url, "SELECT max(time) FROM pairs")
    project.cycle(newest)
    seconds = []
    for step in range(4):
        sql(url, fleet_rows(stored + 1000 * step, stored + 1000 * (step + 1), pairs_per_hour, hours))
        seconds.append(cycle_seconds(project, now := newest + timedelta(hours=(step + 1) / pairs_per_hour)))
    idle = statistics.median(cycle_seconds(project, now) for _ in range(5))
    return seconds[0], statistics.median(seconds[1:]), idle, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def show_cycles(title, turn, usual, idle, megabytes):
    times = f"{duration(usual)}; {duration(turn)} as a bucket turns; {duration(idle)} idle"
    show(f"{title}: a cycle in which all changed", times, f"{megabytes:.0f} MB")


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read()


def start(project, title):
    """Returns the daemon once its first cycle is over."""
    daemon = project.start(wait=False)
    show(title, duration(timed(lambda: wait_until(daemon.is_ready, 600))), "")
    wait_until(lambda: b'cycles_total{result="success",source="s"} 1' in fetch(f"{daemon.url}/metrics"), 600)
    return daemon


def breakdowns(new_database):
    title, mapping = "1,000 models, 2 breakdowns of 20 values, 30 days", fleet_table(url := new_database(), 20, 720)
    with scratch_project() as project:
        first = command(project.configure(**mapping, segments=["city", "plan"]), "run", "--once")
        store = sum(path.stat().st_size for path in project.directory.glob("monitor.db*")) / 2**30
        show(
            f"{title}: the first run (the store has {store:.1f} GB)",
            duration(first.seconds),
            f"{first.megabytes:.0f} MB",
        )
        show_cycles(title, *in_own_process(fleet_cycles, project.directory, url, 20, 720))
        project.configure(**mapping, segments=["city", "plan"], max_values=1, interval="1h")
        start(project, f"{title}: a start with changed settings, until ready").kill()
        daemon = start(project, f"{title}: a restart after a kill, until ready")
        series = sum(line[:1] != b"#" for line in fetch(f"{daemon.url}/metrics").splitlines())
        for path, what in (("metrics", f"a scrape of {series:,} series"), ("", "the status page")):
            show(what, duration(timed(lambda path=path: fetch(f"{daemon.url}/{path}"), 9)), "")


def alerts(new_database):
    rules = [{"name": "high", "metric": "mae", "above": 50}, {"name": "up", "metric": "mae", "rises": "25%"}]
    for title, keys in (("no alerts", {"drift": False}), ("`drift`", {}), ("`drift` and two rules", {"alerts": rules})):
        mapping = fleet_table(url := new_database(), 5, 1000)
        with scratch_project() as project:
            command(project.configure(**mapping, **keys, audit="0s"), "run", "--once")
            show_cycles(f"1,000 models, {title}", *in_own_process(fleet_cycles, project.directory, url, 5, 1000))


if __name__ == "__main__":
    with postgres_databases() as databases:
        show("work", "time", "memory")
        for part in sys.argv[1:] or ["history", "breakdowns", "alerts"]:
            globals()[part](databases)
