"""A store that a released version wrote opens, whole, in this one."""

import gzip
import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
import yaml

from monitor import config
from monitor.source.reader import Source
from monitor.store.database import Store
from monitor.store.signature import mapping_signature
from monitor.store.source_store import SourceStore
from tests.servers import Webhook
from tests.world import shared

OWN = Path(__file__).parents[1] / "releases"


@pytest.fixture(params=[*sorted(path.name for path in OWN.glob("0*")), "shared 0001"])
def expected(request, project):
    """Unpacks a release into the project, and gives what each command printed then."""
    folder = shared("releases/0001") if request.param.startswith("shared") else OWN / request.param
    shutil.copyfile(folder / "monitor.yaml", project.config)
    for name in ("monitor.db", "source.db"):
        (project.directory / name).write_bytes(gzip.decompress((folder / f"{name}.gz").read_bytes()))
    assert project.call("migrate").status == 0
    return json.loads(gzip.decompress((folder / "expected.json.gz").read_bytes()))


def assert_figures(project, expected):
    for command, rows in expected.items():
        if not command.startswith("alerts"):
            printed = project.json(*command.split())
            assert len(printed) == len(rows), command
            for now, then in zip(printed, rows, strict=True):
                wanted = {
                    key: pytest.approx(value, rel=1e-9) if isinstance(value, float | dict) else value
                    for key, value in then.items()
                }
                assert {key: now[key] for key in then} == wanted, command


def firing(rows):
    return {(r["model"], r["alert"], r["value"], r["fired_at"]) for r in rows if r["state"] == "firing"}


def test_a_released_store_gives_its_figures_without_its_source(project, expected):
    (project.directory / "source.db").unlink()
    assert_figures(project, expected)
    log = expected["alerts --all"]
    assert [{key: row[key] for key in log[0]} for row in project.json("alerts", "--all")] == log


def test_a_run_keeps_the_figures_and_notifies_no_open_alert_again(project, expected):
    were_open = firing(expected["alerts --all"])
    with Webhook() as receiver:
        project.config.write_text(project.config.read_text() + f"notify: ['json://127.0.0.1:{receiver.port}']\n")
        project.once()
        told = json.dumps(receiver.bodies)
    assert_figures(project, expected)
    assert {"drift"} < {alert for _, alert, *_ in were_open}
    assert were_open <= firing(project.json("alerts"))
    source = yaml.safe_load(project.config.read_text())["sources"][0]["name"]
    assert not [alert for model, alert, *_ in were_open if f"{alert}: {source}/{model}" in told]


def test_an_upgrade_reads_the_source_once_for_the_new_sums_and_then_no_more(project, expected):
    project.config.write_text(project.config.read_text() + "    audit: 0s\n")
    project.once()
    with mock.patch.object(Source, "read", autospec=True, side_effect=Source.read) as read:
        project.once()
    assert not [call for call in read.mock_calls if call.args[2] - call.args[1] > 48]


def test_the_settings_of_a_released_store_are_recognised_as_unchanged(project, expected):
    settings = config.load(project.config)
    with Store(settings.store) as store:
        assert SourceStore(store, settings.sources[0]).progress.mapping == mapping_signature(settings.sources[0])
