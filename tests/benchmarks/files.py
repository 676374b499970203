"""Large and many files, from `init` on: python -m tests.benchmarks.files"""

import duckdb

from tests.benchmarks.measure import command, duration, scratch_project, show, timed

LAYOUTS = {  # title: files, rows in each, suffix, spelling of times
    "Parquet, 50 daily files of 100,000 rows": (50, 100_000, "parquet", "time"),
    "CSV, the same": (50, 100_000, "csv", "time"),
    "CSV, 365 daily files of 100 rows, dates as `31/01/2025`": (365, 100, "csv", "strftime(time, '%d/%m/%Y')"),
}


def write_day(directory, day, rows, suffix, spelling):
    duckdb.sql(
        f"""COPY (
            SELECT id AS order_id, 'model-' || id % 20 AS model, 'city-' || id % 7 AS city, {spelling} AS time,
                   round(100 + 20 * random(), 2) AS prediction, round(100 + 20 * random(), 2) AS actual
            FROM (SELECT range AS id, TIMESTAMP '2025-01-01' + to_seconds(id * 86400 // {rows}) AS time
                  FROM range({day * rows}, {(day + 1) * rows}))
        ) TO '{directory}/day{day}.{suffix}'"""
    )


def measure(title, days, *layout):
    with scratch_project() as project:
        for day in range(days):
            write_day(project.directory, day, *layout)
        runs = [command(project, "init", project.directory / f"*.{layout[1]}"), command(project, "run", "--once")]
        project.cycle()
        write_day(project.directory, days, *layout)
        cells = [f"{duration(run.seconds)}, {run.megabytes:.0f} MB" for run in runs]
        show(title, *cells, duration(timed(project.cycle)), duration(timed(project.cycle, 5)))


if __name__ == "__main__":
    show("files", "`init`", "first run", "a cycle with one more file", "an idle cycle")
    for name, arguments in LAYOUTS.items():
        measure(name, *arguments)
