"""The same figures from other tools, each in an environment of its own: python -m tests.benchmarks.peers [TOOL…]"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import yaml

from tests.benchmarks.measure import (
    BENCH_MAPPING,
    command,
    duration,
    load_workload,
    postgres_databases,
    run,
    scratch_project,
    show,
)
from tests.servers import free_port, http_get, require, wait_until
from tests.world import SHARED

ENVIRONMENTS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "model-monitor/peers"
UNDECLARED = {"nannyml": ["statsmodels"], "evidently": ["pandas<3"]}  # what they need in order to import
COLUMNS = [f"{metric}_{window}" for window in ("24h", "7d", "30d") for metric in ("mae", "rmse", "mape")]


def python_with(tool):
    directory = ENVIRONMENTS / tool
    if not (directory / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        packages = [tool, *UNDECLARED.get(tool, []), "sqlalchemy", "psycopg2-binary"]
        subprocess.run([directory / "bin/pip", "install", "-q", *packages], check=True)
        (directory / "ready").touch()
    return directory / "bin/python"


def sql_exporter(url, directory):
    """Seconds from its start until it serves the baseline's figures, and each model's MAE over 30 days."""
    baseline = (SHARED / "bench/baseline.sql").read_text().strip().rstrip(";")
    query = f"SELECT * FROM ({baseline}) AS t(model, {', '.join(COLUMNS)})"
    queries = [{"name": "errors", "help": "Errors", "labels": ["model"], "values": COLUMNS, "query": query}]
    job = {
        "name": "bench",
        "interval": "10m",
        "connections": [url.replace("postgresql:", "postgres:") + "?sslmode=disable"],
    }
    (directory / "exporter.yml").write_text(yaml.safe_dump({"jobs": [job | {"queries": queries}]}))
    address, began = f"127.0.0.1:{free_port()}", time.perf_counter()
    arguments = [
        require("prometheus-sql-exporter"),
        "-config.file",
        directory / "exporter.yml",
        "-web.listen-address",
        address,
    ]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            sample = r'sql_errors{col="mae_30d".*model="([^"]+)".*} (\S+)'
            found = wait_until(lambda: re.findall(sample, http_get(f"http://{address}/metrics")), 300)
            return time.perf_counter() - began, {model: float(value) for model, value in found}
        finally:
            process.terminate()


def compare(url, tools):
    with scratch_project() as project:
        project.configure(url=url, bucket="1d", windows=["1d"], **BENCH_MAPPING)
        steps = [command(project, "run", "--once"), command(project, "history", "--format", "json")]
        seconds, megabytes = sum(step.seconds for step in steps), max(step.megabytes for step in steps)
        ours = {f"{r['model']} {r['start'][:10]}": [r["mae"], r["rmse"], r["mape"]] for r in json.loads(steps[1].out)}
        show("tool", "time", "memory", "largest relative difference")
        show("model-monitor", duration(seconds), f"{megabytes:.0f} MB", "")
        took, theirs = sql_exporter(url, project.directory)
        # Its 30 days are cut at the second and ours at midnight, so a few pairs differ.
        gap = max(abs(theirs[model] / row["mae"] - 1) for model, row in project.overall().items())
        show("prometheus-sql-exporter, one refresh", duration(took), "", f"{gap:.0e}")
    for tool in tools:
        python = python_with(tool)
        version = run(python, "-c", f"from importlib.metadata import version; print(version('{tool}'))").out.strip()
        quiet = os.environ | {"NML_DISABLE_USAGE_LOGGING": "1", "DO_NOT_TRACK": "1"}
        result = run(python, Path(__file__).with_name("peer_job.py"), tool, url, env=quiet)
        theirs = json.loads(result.out)
        assert theirs.keys() == ours.keys()
        gap = max(np.abs(np.divide(theirs[key], ours[key]) - 1).max() for key in ours)
        slower, larger = result.seconds / seconds, result.megabytes / megabytes
        cells = f"{duration(result.seconds)} ({slower:.1f}×)", f"{result.megabytes:.0f} MB ({larger:.0f}×)"
        show(f"{tool} {version}", *cells, f"{gap:.0e}")


if __name__ == "__main__":
    with postgres_databases() as new_database:
        load_workload(url := new_database())
        compare(url, sys.argv[1:] or ["pandas", "nannyml", "evidently"])
