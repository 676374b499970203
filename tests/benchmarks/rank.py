"""`rank` beside the source's own GROUP BY: python -m tests.benchmarks.rank [SERIES]"""

import sys
from functools import partial

import duckdb

import monitor
from tests.benchmarks.measure import duration, postgres_databases, scratch_project, show, sql, timed

SERIES = int(sys.argv[1]) if sys.argv[1:] else 100_000
ROWS = (
    f"SELECT 'sku-' || s AS sku, DATE '2025-01-01' + d::int AS ds, (20 + s % 97 * random())::float8 AS value "
    f"FROM generate_series(0, 29) AS days(d), generate_series(1, {SERIES}) AS series(s) ORDER BY d, s"
)
GROUP_BY = (
    "SELECT sku, count(*), avg(abs(p.value - a.value)), sum(abs(p.value - a.value)) AS error "
    "FROM {} p JOIN {} a USING (sku, ds) WHERE ds >= DATE '2025-01-01' GROUP BY sku ORDER BY error DESC LIMIT 20"
)


def measure(title, project, baseline, predictions, actuals, **keys):
    columns = {"key": ["sku", "ds"], "value": "value"}
    tables = {"predictions": predictions | columns | {"time": "ds"}, "actuals": actuals | columns}
    project.configure(bucket="1d", windows="30d", timeout="10m", **tables, **keys).once()
    client = monitor.connect(project.config)
    assert list(client.rank("s")["value"]) == [row[0] for row in baseline()]
    own, *ours = (
        timed(work, 3) for work in (baseline, *(partial(client.rank, "s", totals=on) for on in (False, True)))
    )
    show(title, duration(own), *(f"{duration(seconds)}, {seconds / own:.1f}×" for seconds in ours))


if __name__ == "__main__":
    show(f"{SERIES:,} series, 30 days", "the source's GROUP BY", "`rank`", "`rank --totals`")
    with postgres_databases() as new_database:
        for title, index in (("primary keys", "ALTER TABLE {} ADD PRIMARY KEY (ds, sku)"), ("no index", "SELECT 1")):
            with scratch_project() as project:
                url = new_database()
                for name in "pa":
                    sql(url, f"CREATE TABLE {name} AS {ROWS}", index.format(name), f"VACUUM ANALYZE {name}")
                baseline = partial(sql, url, GROUP_BY.format("p", "a"))
                measure(f"PostgreSQL, {title}", project, baseline, {"table": "p"}, {"table": "a"}, url=url)
    with scratch_project() as project:
        paths = [str(project.directory / f"{name}.parquet") for name in "pa"]
        for path in paths:
            duckdb.sql(f"COPY ({ROWS}) TO '{path}'")
        statement = GROUP_BY.format(*map(repr, paths))
        measure("Parquet", project, lambda: duckdb.sql(statement).fetchall(), *({"file": path} for path in paths))
