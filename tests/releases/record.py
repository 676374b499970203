"""Records a store of the present format, with what the commands print from it: `python -m tests.releases.record`.

Run it once, at the commit that releases a format. test_releases.py then holds every later version to it.
"""

import gzip
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from monitor.store.database import versions
from tests.world import Db, Project, hour

CONFIG = """\
sources:
  - name: eta
    url: sqlite:///source.db
    predictions: {table: p, key: id, time: t, value: v, model: model, arrived: id, timezone: Europe/Oslo}
    actuals: {table: a, value: {sql: "y + 0"}, arrived: id}
    segments: [city]
    windows: [24h, 7d]
    alerts: [{name: high, metric: mae, window: 24h, above: 4}]
"""
COMMANDS = (
    *("report", "report --window all --by city", "history --window 24h --model worse"),
    *("history --as-reported", "alerts --all"),
)
DAYS, PURGED_DAYS = 16, 3


def record(folder):
    random, project = np.random.default_rng(1), Project(folder)
    source = Db("sqlite", f"sqlite:///{folder}/source.db")
    ids = range(DAYS * 24 * 4)
    spread = [8 if i % 2 and i >= len(ids) - 48 * 4 else 2 for i in ids]
    rows = [
        (i, hour(i // 4), ("steady", "worse")[i % 2], ("Oslo", "Rome")[i // 2 % 2], round(random.normal(30, own), 1))
        for i, own in zip(ids, spread, strict=True)
    ]
    source.create("p", "id int, t instant, model text, city text, v float", rows, primary="id")
    source.create("a", "id int, y float", [(i, 30) for i in ids], primary="id")
    project.config.write_text(CONFIG)
    project.once()
    source.execute(*(f"DELETE FROM {table} WHERE id < {PURGED_DAYS * 24 * 4}" for table in "pa"))
    project.once()
    with closing(sqlite3.connect(folder / "monitor.db")) as store:
        store.execute("VACUUM")
    return {command: project.json(*command.split()) for command in COMMANDS}


if __name__ == "__main__":
    target = Path(__file__).parent / versions()[-1]
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        files = {"expected.json": json.dumps(record(Path(scratch))).encode()}
        files |= {name: Path(scratch, name).read_bytes() for name in ("monitor.db", "source.db")}
    (target / "monitor.yaml").write_text(CONFIG)
    for name, content in files.items():
        (target / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))
