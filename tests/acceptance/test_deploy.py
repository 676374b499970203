"""deploy/: each file passes its own tool, and the dashboards' queries find data in a real Prometheus."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from prometheus_client import CollectorRegistry, Gauge, start_http_server

from tests.orders import Orders
from tests.servers import HOST, Prometheus, free_port, http_get, require, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus/rules.yml"
DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in (DEPLOY / "grafana/dashboards").glob("*.json")}
NOT_BACKFILLED = (
    "Alerts",
    "Thresholds",
    "Predictions",
    "Mean prediction",
    "Input scores",
    "NULL inputs",
    "Delay of the actuals",
)
COMMAND = Path(sys.executable).with_name("model-monitor")


def run(*command: object, **environment: str) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
def test_rules_are_valid_and_pass_their_cases():
    run(require("promtool"), "check", "rules", "--lint-fatal", RULES)
    run(require("promtool"), "test", "rules", RULES.with_name("rules.test.yml"))


def test_compose_mounts_existing_files_and_publishes_on_loopback_only():
    config = run(require("docker-compose"), "-f", DEPLOY / "compose/compose.yaml", "config", "--format", "json")
    services = json.loads(config)["services"]
    assert set(services) == {"model-monitor", "prometheus", "alertmanager", "grafana"}
    build = services["model-monitor"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()
    for service in services.values():
        assert {port.get("host_ip") for port in service["ports"]} == {"127.0.0.1"}
        for volume in service.get("volumes", []):
            assert Path(volume["source"]).exists()


def test_compose_configures_prometheus_and_alertmanager_validly(tmp_path):
    for file in (DEPLOY / "compose/prometheus.yml", RULES):  # side by side, as they are mounted
        shutil.copy(file, tmp_path)
    run(require("promtool"), "check", "config", tmp_path / "prometheus.yml")
    run(require("amtool"), "check-config", DEPLOY / "compose/alertmanager.yml")


def test_kubernetes_keeps_the_store_on_a_volume_and_holds_no_secret():
    built = yaml.safe_load_all(run(require("kustomize"), "build", DEPLOY / "kubernetes"))
    objects = {each["kind"]: each for each in built}
    assert set(objects) == {"ConfigMap", "Deployment", "PersistentVolumeClaim", "Service"}
    template = objects["Deployment"]["spec"]["template"]
    assert objects["Service"]["spec"]["selector"] == template["metadata"]["labels"]

    (container,) = template["spec"]["containers"]
    volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
    mounted = {Path(mount["mountPath"]): volumes[mount["name"]] for mount in container["volumeMounts"]}
    variables = {variable["name"]: variable["value"] for variable in container["env"]}
    store, config = Path(variables["STORE_URL"].removeprefix("sqlite:///")), Path(container["args"][-1])
    claim = objects["PersistentVolumeClaim"]["metadata"]["name"]
    assert mounted[store.parent]["persistentVolumeClaim"]["claimName"] == claim
    assert mounted[config.parent]["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    assert config.name in objects["ConfigMap"]["data"]


@pytest.mark.slow
def test_kubernetes_example_configuration_is_accepted(tmp_path):
    urls = {"STORE_URL": f"sqlite:///{tmp_path}/monitor.db", "DELIVERY_DB_URL": f"sqlite:///{tmp_path}/source.db"}
    run(COMMAND, "migrate", "-c", DEPLOY / "kubernetes/monitor.yaml", **urls)
    assert (tmp_path / "monitor.db").exists()


def test_systemd_unit_is_valid_and_hardened(tmp_path):
    analyze = require("systemd-analyze")
    unit = tmp_path / "model-monitor.service"
    # `verify` wants the program to exist.
    text = (DEPLOY / "systemd" / unit.name).read_text()
    unit.write_text(text.replace("/opt/model-monitor/bin/model-monitor", sys.executable))
    result = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert unit.name not in result.stderr  # a misspelt key is only a warning
    run(analyze, "security", "--offline=true", "--threshold=20", unit)


def test_committed_dashboards_are_what_the_generator_writes(tmp_path):
    run(sys.executable, DEPLOY / "grafana/generate.py", tmp_path)
    generated = {path.stem: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert set(generated) == {"fleet", "model", "health"}
    assert generated == DASHBOARDS, "run `make dashboards`"


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_every_panel_has_a_title_a_description_a_unit_and_a_query(name):
    for panel in DASHBOARDS[name]["panels"]:
        assert all([panel["title"], panel["description"], panel["fieldConfig"]["defaults"]["unit"], panel["targets"]])


def panel_of(name: str, title: str) -> dict:
    (panel,) = (panel for panel in DASHBOARDS[name]["panels"] if panel["title"] == title)
    return panel


def colour(panel: dict, value: float | None) -> str:
    """As Grafana picks it: the last step that the value reaches, and the first for "No data"."""
    base, *steps = panel["fieldConfig"]["defaults"]["thresholds"]["steps"]
    return [base, *(step for step in steps if value is not None and value >= step["value"])][-1]["color"]


def test_no_data_is_never_green_and_no_line_bridges_a_gap():
    for panel in (panel for dashboard in DASHBOARDS.values() for panel in dashboard["panels"]):
        if panel["type"] == "stat":
            assert colour(panel, None) != "green", panel["title"]
        if panel["type"] == "timeseries":
            assert panel["fieldConfig"]["defaults"]["custom"]["spanNulls"] is False, panel["title"]


def test_firing_alert_links_to_its_own_window():
    assert "var-window=${__data.fields.window}" in json.dumps(panel_of("fleet", "Firing"))


@pytest.mark.slow
def test_health_turns_red_when_cycles_stop_and_when_the_last_daemon_is_gone():
    registry = CollectorRegistry()
    for family in ("build_info", "leader"):
        Gauge(f"model_monitor_{family}", "", registry=registry).set(1)
    for family, value in {
        "source_up": 1,
        "interval_seconds": 60,
        "last_success_timestamp_seconds": time.time(),
    }.items():
        last = Gauge(f"model_monitor_{family}", "", ["source"], registry=registry).labels("s")
        last.set(value)

    def colours() -> list[str]:
        panels = [panel_of("health", title) for title in ("Daemons", "Leaders", "Sources failing")]
        found = [prometheus.query(interpolate(p["targets"][0]["expr"], {"job": ".*", "source": "s"})) for p in panels]
        return [colour(panel, series[0][1] if series else None) for panel, series in zip(panels, found, strict=True)]

    server, _ = start_http_server(free_port(), HOST, registry)
    with Prometheus([f"{HOST}:{server.server_port}"]) as prometheus:
        try:
            wait_until(lambda: colours() == ["green", "green", "green"])
            last.set(time.time() - 3600)
            wait_until(lambda: colours() == ["green", "green", "red"])
        finally:
            server.shutdown()
            server.server_close()
        wait_until(lambda: colours() == ["red", "red", "orange"])


def interpolate(query: str, selection: dict[str, str], step: int = 15) -> str:
    query = query.replace("$__rate_interval", f"{max(step + 15, 60)}s")  # as Grafana does by default
    return re.sub(r"\$\{(\w+):regex\}", lambda match: selection[match[1]], query)


def selections(prometheus: Prometheus, dashboard: dict) -> list[dict[str, str]]:
    """Every choice that the dashboard's drop-downs offer, in Grafana's `regex` format; "All" where they have it."""
    result = [{}]
    for variable in dashboard["templating"]["list"]:
        if variable["type"] != "query":
            continue
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        extended = []
        for selection in result:
            values = prometheus.api(f"label/{label}/values", **{"match[]": interpolate(selector, selection)}) or []
            choices = [re.sub(r"[\\^$*+?.()|\[\]{}/]", r"\\\g<0>", value) for value in values]
            if choices and variable.get("includeAll"):
                choices = [variable["allValue"]]
            extended += [selection | {variable["name"]: choice} for choice in choices]
        result = extended
    return result


def queries_without_data(prometheus: Prometheus) -> list[str]:
    empty = []
    for name, dashboard in DASHBOARDS.items():
        choices = selections(prometheus, dashboard)
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                if not any(prometheus.query(interpolate(target["expr"], choice)) for choice in choices):
                    empty.append(f"{name} / {panel['title']}: {target['expr']}")
    return empty


@contextmanager
def demo(directory: Path) -> Iterator[str]:
    address = f"{HOST}:{free_port()}"
    with subprocess.Popen([COMMAND, "demo", "--listen", address, "--directory", directory]) as process:
        try:
            wait_until(lambda: process.poll() is not None or http_get(f"http://{address}/-/ready") is not None, 60)
            assert process.poll() is None
            yield address
        finally:
            process.kill()


@pytest.mark.slow
def test_every_panel_gets_data_from_the_demo_or_a_source_with_what_it_lacks(project, sqlite, tmp_path):
    require("prometheus")
    other = project.configure(
        **Orders(sqlite, ["eta", "naive"]).source(forecast={"benchmark": "naive"}, percentiles=[50, 90])
    ).start()
    with demo(tmp_path) as address, Prometheus([address, other.address], [RULES]) as prometheus:
        # The table of firing alerts is empty until then.
        wait_until(lambda: prometheus.query('ALERTS{alertname="ModelMonitorAlert", alert="drift"}'), 120)
        deadline = time.monotonic() + 120  # the demo must first learn its delays
        while (empty := queries_without_data(prometheus)) and time.monotonic() < deadline:
            time.sleep(1)
        assert empty == []


@pytest.mark.slow
def test_history_panels_find_backfilled_samples_between_their_steps(project, sqlite, tmp_path):
    name = 'eta "v2"\n模型'
    orders = Orders(sqlite, [name], hours=36, hours_ago=6)
    project.configure(**orders.source(forecast={"benchmark": name}, percentiles=[90])).once()
    for number, options in enumerate([[], ["--by", "city"]]):
        file = tmp_path / f"{number}.om"
        file.write_text(project.call("history", "--format", "openmetrics", *options).out)
        command = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=744h"]
        run(require("promtool"), *command, file, tmp_path / "data")

    found, selection = {}, {"job": "(?s:.*)", "source": "s", "model": name, "window": "24h", "segment": "city"}
    # Every step falls 20 minutes after a sample, beyond Prometheus' look-back of 5.
    span = {"start": orders.end - 9 * 3600 + 1200, "end": orders.end + 1200, "step": 3600}
    with Prometheus([], data=tmp_path / "data") as prometheus:
        for panel in DASHBOARDS["model"]["panels"] + DASHBOARDS["fleet"]["panels"]:
            if panel["type"] == "timeseries" and panel["title"] not in NOT_BACKFILLED:
                query = interpolate(panel["targets"][0]["expr"], selection, span["step"])
                result = prometheus.api("query_range", query=query, **span)["result"]
                found[panel["title"]] = [[float(value) for _, value in series["values"]] for series in result]
    assert [title for title, lines in found.items() if not lines] == []
    assert (found["Error"], found["Pairs"]) == ([[2] * 10], [[48] * 10])
    assert sorted(found["MAE by $segment"]) == [[1] * 10, [3] * 10]


@pytest.mark.slow
def test_model_variable_selects_exactly_one_model_whatever_its_name():
    names = ["a.b", "a-b", "a|b", "a", "eta (v2)+[x]", 'say "hi"', "it's", "back\\slash", "team/eta$", "a\nb", "模型"]
    registry = CollectorRegistry()
    Gauge("model_monitor_build_info", "", registry=registry).set(1)
    for family in ("pairs", "mae", "segment_pairs"):
        labels = {"source": "s", "window": "1h"} | ({"segment": "city"} if family == "segment_pairs" else {})
        gauge = Gauge(f"model_monitor_{family}", "", ["model", *labels], registry=registry)
        for position, name in enumerate(names):
            gauge.labels(model=name, **labels).set(position)

    server, _ = start_http_server(free_port(), HOST, registry)
    try:
        with Prometheus([f"{HOST}:{server.server_port}"]) as prometheus:
            wait_until(lambda: prometheus.query("model_monitor_mae"))
            panel = panel_of("model", "MAE")
            choices = selections(prometheus, DASHBOARDS["model"])
            shown = [prometheus.query(interpolate(panel["targets"][0]["expr"], choice)) for choice in choices]
    finally:
        server.shutdown()
        server.server_close()
    assert sorted(value for ((_, value),) in shown) == list(range(len(names)))
