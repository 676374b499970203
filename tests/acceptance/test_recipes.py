"""Each recipe of docs/recipes.md, run as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.orders import MAE_HIGH, Orders
from tests.servers import HOST, Webhook
from tests.world import ROOT


def recipe(title):
    return re.search(rf"## {title}\n.*?```\w+\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)[1]


@pytest.fixture
def orders(sqlite):
    orders = Orders(sqlite, ["champion", "challenger"])
    orders.degrade(model="champion")
    return orders


@pytest.mark.slow
def test_a_notebook(project, orders):
    project.configure(**orders.source()).once()
    out = subprocess.check_output([sys.executable, "-c", recipe("A notebook")], cwd=project.directory, text=True)
    assert re.search(r" 2\.0 +11\.0\nchampion: .*Oslo", out)


@pytest.mark.slow
@pytest.mark.parametrize(("rules", "status"), [([MAE_HIGH], 0), ([MAE_HIGH | {"above": 1}], 3)])
def test_a_gate(project, orders, rules, status):
    orders.degrade(range(72), model="champion")
    project.configure(**orders.source(alerts=rules)).once()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = ["bash", "-c", recipe("A gate before promoting a challenger")]
    done = subprocess.run(script, cwd=project.directory, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout.endswith("promote\n")) == (status, not status), done.stdout


def test_a_retraining_trigger(project, orders, monkeypatch):
    orders.degrade(model="challenger")
    with Webhook() as retrain:
        monkeypatch.setenv("RETRAIN_URL", retrain.url)
        project.configure(top=yaml.safe_load(recipe("A retraining trigger")), **orders.source(alerts=[MAE_HIGH])).once()
    assert [(body["status"], body["commonLabels"]["model"]) for body in retrain.bodies] == [("firing", "champion")]


def test_routing_to_two_teams(project, orders, monkeypatch):
    keys = yaml.safe_load(recipe("Routing to two teams"))
    with Webhook() as data, Webhook() as ml:
        monkeypatch.setenv("DATA_TEAM_URL", f"json://{HOST}:{data.port}")
        monkeypatch.setenv("ML_TEAM_URL", f"json://{HOST}:{ml.port}")
        project.configure(top={"notify": keys["notify"]}, **orders.source(**keys["sources"][0])).once()
        orders.db.execute("DROP TABLE orders")
        for _ in range(3):
            project.call("run", "--once")
    assert [body["title"] for body in data.bodies] == ["FIRING [critical] source_down: s"]
    assert [body["title"] for body in ml.bodies] == ["FIRING [warning] mae_high: s/champion"]
