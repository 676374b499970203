"""The package, installed outside the checkout, runs the demo."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.servers import HOST, free_port, http_get, require, wait_until
from tests.world import ROOT, Gauges


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(tree):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ".", cwd=tree)
    (built,) = (tree / "dist").glob("*.whl")
    return built


def git_url(tree):
    git = [
        require("git"),
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for words in (["init"], ["add", "."], ["commit", "--message", "Test"]):
        run(*git, *words, cwd=tree)
    return f"git+{tree.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
@pytest.mark.slow
def test_installed_demo_serves_its_pages_and_fires_drift(tmp_path, package):
    tree, venv = tmp_path / "tree", tmp_path / "venv"
    for folder in ("monitor", "migrations"):
        shutil.copytree(ROOT / folder, tree / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in (ROOT / "pyproject.toml", ROOT / "README.md", ROOT / ".gitignore", *ROOT.glob("LICENSE*")):
        shutil.copy(file, tree)
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    python = venv / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package(tree), cwd=tmp_path)
    shutil.rmtree(tree)
    # Borrows the dependencies. The .pth files of a folder named this way are not read, so the checkout stays unseen.
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert Path(run(python, "-c", "import monitor; print(monitor.__file__)", cwd=tmp_path)).is_relative_to(venv)

    address = f"{HOST}:{free_port()}"
    command = [venv / "bin/model-monitor", "demo", "--listen", address]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}) as demo:
        try:
            wait_until(lambda: http_get(f"http://{address}/-/ready"), 60)
            drift = {"alert": "drift", "model": "eta-boosted"}
            wait_until(lambda: Gauges(http_get(f"http://{address}/metrics")).value("alert_firing", **drift), 60)
            assert "expected for days like these" in http_get(f"http://{address}/")
            assert "Oslo" in http_get(f"http://{address}/model?source=demo&name=eta-boosted")
            demo.terminate()
            assert demo.wait(20) == 0
        finally:
            demo.kill()
    assert list(tmp_path.glob("model-monitor-demo-*")) == []
