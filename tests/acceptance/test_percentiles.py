"""`percentiles`: within 3% of the rows' own, wherever the other metrics go."""

import numpy as np
import pytest

from tests.world import hour

SOURCE = {
    "predictions": {"table": "p", "key": "id", "time": "t", "value": "v", "arrived": "id"},
    "actuals": {"table": "a", "key": "id", "value": "y", "arrived": "stamp"},
    "percentiles": [50, 90, 99.9],
    "windows": ["24h", "7d"],
}
KEYS = {"p50": 0.5, "p90": 0.9, "p99_9": 0.999}


def fill(db):
    """Three days of 30 pairs an hour, with heavy tails and some perfect ones. Returns their absolute errors."""
    random = np.random.default_rng(3)
    errors = random.standard_t(2, 72 * 30) * (random.random(72 * 30) > 0.1)
    predictions = [[i, hour(i / 30), error] for i, error in enumerate(errors.tolist())]
    db.create("p", "id int, t instant, v float", predictions, primary="id")
    db.create("a", "id int, y float, stamp int", [[i, 0, i] for i in range(len(errors))], primary="id")
    return np.abs(errors)


def of(sizes):
    return pytest.approx(np.quantile(sizes, list(KEYS.values()), method="inverted_cdf").tolist(), rel=0.03)


def test_report_and_gauges_give_them_on_every_database(project, any_db):
    sizes = fill(any_db)
    project.configure(any_db, **SOURCE).cycle(hour(72))
    for row, own in zip(project.json("report"), (sizes[-720:], sizes), strict=True):
        assert [row[key] for key in KEYS] == of(own)
        assert [project.gauges().value(key, window=row["window"]) for key in KEYS] == of(own)


def test_they_follow_revised_actuals_outlast_a_purge_and_can_fire_a_rule(project, sqlite):
    sizes, rule = fill(sqlite), {"name": "tail", "metric": "p90", "window": "24h", "above": 50}
    project.configure(sqlite, alerts=[rule], **SOURCE).cycle(hour(72))
    assert project.gauges().value("alert_firing", alert="tail") == 0
    sqlite.execute("UPDATE a SET y = (SELECT v FROM p WHERE p.id = a.id) + 100, stamp = stamp + 9000 WHERE id >= 2060")
    sizes[2060:] = 100
    project.cycle(hour(72.1))
    assert project.gauges().value("p90", window="24h") == pytest.approx(100, rel=0.03)
    assert project.gauges().value("alert_firing", alert="tail") == 1
    assert [row["alert"] for row in project.json("backtest")] == ["tail"]
    sqlite.execute("DELETE FROM a WHERE id < 1000")
    project.cycle(hour(73), once=True)
    assert [project.overall()["s"][key] for key in KEYS] == of(sizes)
    assert [project.json("history", "--window", "24h")[23][key] for key in KEYS] == of(sizes[:720])


def test_a_window_whose_pairs_were_purged_before_they_were_configured_has_none(project, sqlite):
    sizes = fill(sqlite)
    project.configure(sqlite, **SOURCE | {"percentiles": []}).once()
    sqlite.execute("DELETE FROM a WHERE id < 1000", "DELETE FROM p WHERE id < 1000")
    day, week = project.configure(sqlite, **SOURCE).once().json("report")
    assert [day[key] for key in KEYS] == of(sizes[-720:])
    assert (week["n"], week["p50"]) == (len(sizes), None)


def test_a_rule_on_a_percentile_that_is_not_configured_is_refused(project, sqlite):
    result = project.configure(sqlite, alerts=[{"name": "x", "metric": "p95", "above": 1}], **SOURCE).call("check")
    assert result.status == 2
    assert "p95 needs its number among the `percentiles`" in result.err
