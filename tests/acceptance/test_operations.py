"""What docs/operations.md tells an operator to do works."""

import re
import sqlite3
import subprocess
from contextlib import closing

import pytest
from sqlalchemy import make_url

from tests.orders import FAST, Orders, wait_for_cycles
from tests.servers import require
from tests.world import ROOT

GUIDE = (ROOT / "docs/operations.md").read_text()


@pytest.mark.parametrize(("kind", "title"), [("postgres", "PostgreSQL"), ("mariadb", "MySQL and MariaDB")])
def test_documented_grants_are_enough_to_read_a_source(project, new_db, kind, title):
    db = new_db(kind)
    db.create("predictions", "id int, placed int, p float", [(1, 1_700_000_000, 12), (2, 1_700_000_000, 19)])
    db.create("deliveries", "id int, y float", [(1, 10), (2, 20)], primary="id")
    url = make_url(db.url).set(username="model_monitor", password="choose-one")
    grants = re.search(f"{title}:\n\n```sql\n(.*?)\n```", GUIDE, re.DOTALL)[1]
    db.execute(*grants.replace("shop", url.database).splitlines())
    project.configure(
        url=url.render_as_string(hide_password=False),
        predictions={"table": "predictions", "key": "id", "time": "placed", "value": "p"},
        actuals={"table": "deliveries", "key": "id", "value": "y"},
    )
    assert project.once().overall()["s"]["mae"] == 1.5


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.slow
def test_backup_of_a_running_store_keeps_purged_history_and_catches_up(project, sqlite, new_db, tmp_path, kind):
    orders, store, restored = Orders(sqlite), new_db(kind), new_db(kind)
    daemon = project.configure(top={**FAST, "store": store.url}, **orders.source()).start()
    daemon.wait_for("source_up", 1)
    if kind == "sqlite":
        with closing(sqlite3.connect(make_url(store.url).database)) as connection:
            connection.execute("VACUUM INTO ?", [make_url(restored.url).database])
    else:
        dump, (old, new) = tmp_path / "backup.dump", (db.url.replace("+psycopg", "") for db in (store, restored))
        subprocess.run([require("pg_dump"), "--table=monitor_*", "--format=custom", f"--file={dump}", old], check=True)
        subprocess.run([require("pg_restore"), f"--dbname={new}", dump], check=True)
    daemon.kill()

    sqlite.execute("DELETE FROM orders WHERE id >= 2 * 48")  # the oldest of three days
    orders.degrade()
    orders.add(["new"], range(2))
    daemon = project.configure(top={**FAST, "store": restored.url}, **orders.source()).start()
    wait_for_cycles(daemon, 2)
    gauges = daemon.gauges()
    assert gauges.value("mae", model="eta", window="7d") == (2 + 2 + 11) / 3
    assert gauges.value("mae", model="new", window="7d") == 2
    if kind == "sqlite":
        with restored.engine.connect() as connection:  # or else a long report would block the writer
            assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_reference_lists_exactly_the_gauges_that_are_served(project, sqlite):
    orders = Orders(sqlite, ["eta", "naive"], hours=20 * 24)
    sqlite.execute("UPDATE orders SET y = 90 + id, stamp = placed + 600", "UPDATE orders SET y = 0 WHERE id = 0")
    rule = {"name": "high", "metric": "mae", "above": 5}
    source = orders.source(alerts=[rule], forecast={"season": "1h", "benchmark": "naive"}, percentiles=[50, 90])
    quantiles = {0.1: {"sql": "p - 2"}, 0.9: {"sql": "p + 2"}}
    source["predictions"] |= {"key": ["city", "placed"], "quantiles": quantiles}
    samples = project.configure(**source).cycle().gauges().samples
    served = {s.name.removeprefix("model_monitor_") for s in samples if not s.name.startswith("process_")}
    first_cells = re.findall(r"^\| (`.*?) \|", GUIDE.split("\n## Gauges")[1], re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == served
