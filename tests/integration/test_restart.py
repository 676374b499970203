"""A restart with many models serves the gauges of the last stop while it loads."""

import pytest

from monitor import config
from monitor.export.exposition import exposition
from monitor.service.source_monitor import Monitor
from monitor.store.database import Store
from monitor.store.last_gauges import MANY_MODELS
from tests.world import Gauges, hour

PREDICTIONS = {"table": "p", "key": "id", "model": "m", "time": "t", "value": "v", "arrived": "id"}


def configure(project, db, **source):
    return project.configure(db, predictions=PREDICTIONS, actuals={"value": "y"}, **source)


def resume(project):
    """Whether it left the loading for later, and model m0's MAE by window."""
    settings = config.load(project.config)
    with Store(settings.store) as store:
        monitor = Monitor(settings.sources[0], store)
        monitor.resume()
        monitor.close()
    gauges = Gauges(b"".join(exposition([monitor.snapshot], is_leader=True)).decode())
    return monitor.snapshot.is_loading, {s.labels["window"]: s.value for s in gauges.all("mae", model="m0")}


@pytest.mark.slow
def test_gauges_of_a_clean_stop_are_served_at_once_unless_sums_or_settings_have_changed(project, sqlite):
    rows = [(i, f"m{i}", hour(0), 1, 0) for i in range(MANY_MODELS)]
    sqlite.create("p", "id int, m text, t instant, v float, y float", rows)
    configure(project, sqlite, windows=["24h"]).once()
    assert resume(project) == (True, {"24h": 1})

    sqlite.insert("p", [(100, "m0", hour(0), 3, 0)])
    project.cycle().restart()  # as after a kill
    assert resume(project) == (False, {"24h": 2})

    daemon = project.start()
    daemon.wait_for("cycles_total", 1, result="success")
    assert daemon.stop() == 0
    assert resume(project) == (True, {"24h": 2})
    assert resume(configure(project, sqlite, windows=["7d"])) == (False, {"7d": 2})
