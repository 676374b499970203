"""The seeded error streams of ../shared/drift."""

import importlib.util
import sys

from tests.world import shared

RISES = {"name": "rises", "metric": "mae", "window": "24h", "rises": "25%"}


def load_scenarios():
    spec = importlib.util.spec_from_file_location("scenarios", shared("drift/scenarios.py"))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
