"""A restart with many models serves saved gauges while it loads."""

import pytest

from monitor import config
from monitor.export.exposition import exposition
from monitor.service.source_monitor import Monitor
from monitor.store.database import Store
from monitor.store.last_gauges import MANY_MODELS
from tests.servers import wait_until
from tests.world import Gauges, hour

PREDICTIONS = {"table": "p", "key": "id", "model": "m", "time": "t", "value": "v", "arrived": "id"}


def configure(project, db, **source):
    return project.configure(db, predictions=PREDICTIONS, actuals={"value": "y"}, **source)


def resume(project):
    """Whether it left the loading for later, and its gauges."""
    settings = config.load(project.config)
    with Store(settings.store) as store:
        monitor = Monitor(settings.sources[0], store)
        monitor.resume()
        monitor.close()
    return monitor.snapshot.is_loading, Gauges(b"".join(exposition([monitor.snapshot], is_leader=True)).decode())


def fill(project, db):
    db.create(
        "p", "id int, m text, t instant, v float, y float", [(i, f"m{i}", hour(0), 1, 0) for i in range(MANY_MODELS)]
    )
    return configure(project, db, windows=["24h"], alerts=[{"name": "high", "metric": "mae", "above": 1.5}])


def test_gauges_from_before_a_kill_are_served_with_their_own_time_and_the_latest_alerts(project, sqlite):
    fill(project, sqlite).cycle(hour(1))
    assert not resume(project)[0]
    project.monitor.save_gauges()
    sqlite.insert("p", [(100, "m0", hour(0), 3, 0)])
    live = project.cycle(hour(2)).gauges()
    is_loading, gauges = resume(configure(project, sqlite, max_values=1))
    assert (is_loading, gauges.value("mae", model="m0"), live.value("mae", model="m0")) == (True, 1, 2)
    assert gauges.value("last_success_timestamp_seconds") == hour(1).timestamp()
    assert gauges.value("alert_firing", model="m0", alert="high") == 1
    assert gauges.all("alert_firing") == live.all("alert_firing")


def test_gauges_are_not_served_under_a_name_that_the_source_no_longer_has(project, sqlite):
    configure(fill(project, sqlite).once(), sqlite, name="eta", windows=["24h"])
    assert project.call("rename", "s", "eta").status == 0
    assert resume(project)[1].value("mae", source="eta", model="m0") == 1


@pytest.mark.slow
def test_a_running_daemon_saves_its_gauges(project, sqlite):
    daemon = fill(project, sqlite).start()
    wait_until(lambda: "source s: up" in daemon.log)
    daemon.kill()
    is_loading, gauges = resume(project)
    assert (is_loading, gauges.value("mae", model="m0")) == (True, 1)
