"""Histograms are counted in the source, and follow it as the other sums do."""

import math
from collections import Counter

import numpy as np
import pytest

from monitor.histograms.bins import NULL, ODD, OTHER
from monitor.store import histograms
from monitor.store.source_store import SourceStore
from tests.world import hour, statements_of

PREDICTIONS = {"table": "p", "key": "id", "time": "t", "value": "v", "model": "m", "arrived": "stamp"}
ACTUALS = {"table": "a", "key": "id", "value": "y", "arrived": "stamp"}
COLUMNS = "id int, m text, t instant, v float, km float, carrier text, stamp int"


def rows(hours, per_hour=20, first=0):
    random = np.random.default_rng(first)
    return [
        [
            first + i,
            ("small", "it's 100% large", None)[i % 3],
            hour(hours[i // per_hour] + 0.5),
            random.normal(5, 1) * (1, 1000, -3)[i % 3],
            None if i % 10 == 0 else random.exponential(300),
            ("AA", "aa", "Ü'", None)[i % 4],
            first + i,
        ]
        for i in range(len(hours) * per_hour)
    ]


def start(project, db, table, primary="id", **source):
    db.create("p", COLUMNS, table, primary=primary)
    db.create("a", "id int, y float, stamp int", [[-1, 0, 0]], primary="id")
    predictions = PREDICTIONS | {"features": ["km", "carrier"]}
    return project.configure(db, **{"predictions": predictions, "actuals": ACTUALS} | source)


def stored_counts(project):
    """The store's counts by model, hour, column and bin, with a category as its text; and the bins."""
    stored = SourceStore(project.monitor.store, project.monitor.settings)
    bins, grid, found = histograms.load_bins(stored), stored.settings.grid, Counter()
    for model in stored.model_ids:
        for amount, bucket, _, column, number, _ in histograms.counts(stored, model, grid.first, grid.last).tolist():
            categories = bins.columns[column].categories
            label = categories[number] if categories and number not in (NULL, ODD, OTHER) else number
            found[model, bucket, column, label] += amount
    return found, bins


def recounted(table, bins):
    """The same from the rows, by the formula in docs/inputs.md."""
    found = Counter()
    for _, model, time, prediction, km, carrier, _ in table:
        cell = model or "(none)", int(time.timestamp() // 3600)
        for column, value in enumerate((prediction, km)):
            centre, spread, detail = bins.columns[column].scales[cell[0]]
            distance = math.nan if value is None else value - centre
            size = math.copysign(math.log(1 + abs(distance) / spread), distance)
            found[*cell, column, NULL if value is None else math.floor(detail * size)] += 1
        found[*cell, 2, carrier or NULL] += 1
    return found


def assert_counts_are_of(project, table):
    found, bins = stored_counts(project)
    assert found == recounted(table, bins)


@pytest.mark.slow
def test_every_database_counts_the_same_bins(project, any_db):
    table = rows(range(30))
    start(project, any_db, table).cycle(hour(30))
    assert_counts_are_of(project, table)
    centres = {model: scale[0] for model, scale in stored_counts(project)[1].columns[0].scales.items()}
    assert centres == pytest.approx({"small": 5, "it's 100% large": 5000, "(none)": -15}, rel=0.1)


@pytest.mark.slow
def test_of_a_repeated_prediction_the_last_to_arrive_is_counted(project, any_db):
    table = rows(range(4))
    revised = [[*row[:3], row[3] * 2, 7.0, "new", row[6] + 1000] for row in table[:15]]
    start(project, any_db, table + revised, primary=None).cycle(hour(4))
    assert_counts_are_of(project, revised + table[15:])


def test_a_revised_feature_and_new_rows_restate_their_buckets(project, sqlite):
    table = rows(range(30))
    start(project, sqlite, table, audit="0s").cycle(hour(30))
    sqlite.execute("UPDATE p SET km = NULL, carrier = 'ZZ', stamp = stamp + 1000 WHERE id < 25")
    sqlite.insert("p", later := rows([3, 30], first=5000))
    project.cycle(hour(31))
    assert_counts_are_of(project, [[*row[:4], None, "ZZ", 0] for row in table[:25]] + table[25:] + later)


def test_the_audit_finds_a_feature_that_changed_without_a_stamp(project, sqlite):
    table = rows(range(5))
    start(project, sqlite, table).cycle(hour(5))
    sqlite.execute("UPDATE p SET carrier = 'ZZ'")
    project.cycle(hour(5), once=True)
    assert_counts_are_of(project, [[*row[:5], "ZZ", 0] for row in table])


def test_a_late_actual_has_no_histogram_counted_again(project, sqlite):
    start(project, sqlite, rows(range(30)), audit="0s").cycle(hour(30)).cycle(hour(30.1))
    sqlite.insert("a", [[i, 1, 10 + i] for i in range(0, 600, 7)])
    with statements_of(project.monitor) as sent:
        project.cycle(hour(30.2))
    assert sum(row["n"] for row in project.overall().values()) == 86
    assert not [statement for statement in sent if "binned" in statement]
    sqlite.insert("p", rows([30], first=5000))
    with statements_of(project.monitor) as sent:
        project.cycle(hour(30.9))
    assert len([statement for statement in sent if "binned" in statement]) == 1


@pytest.mark.slow
def test_a_purge_keeps_its_counts_and_a_correction_does_not(project, sqlite):
    table = rows(range(100))
    start(project, sqlite, table).cycle(hour(100), once=True)
    sqlite.execute("DELETE FROM p WHERE id < 610", "DELETE FROM p WHERE id BETWEEN 1500 AND 1529")
    project.cycle(hour(101), once=True).cycle(hour(102), once=True)
    assert_counts_are_of(project, table[:1500] + table[1530:])


def test_a_feature_that_is_added_later_is_counted_for_the_past(project, sqlite):
    table = rows(range(10))
    start(project, sqlite, table, predictions=PREDICTIONS).cycle(hour(10))
    project.configure(sqlite, predictions=PREDICTIONS | {"features": ["km", "carrier"]}, actuals=ACTUALS)
    assert_counts_are_of(project.cycle(hour(10)), table)


def test_a_feature_that_is_null_at_first_gets_its_bins_with_its_first_values(project, db):
    table = rows(range(10))
    for row in table[1:]:
        row[4] = None
    table[1][4] = 1.0
    start(project, db, table).cycle(hour(10))
    db.insert("p", later := rows([10], first=5000))
    assert_counts_are_of(project.cycle(hour(11)), table + later)


def test_categories_past_the_limit_merge(project, sqlite):
    table = [[*row[:5], "common" if row[0] % 2 else f"rare{row[0] % 600}", 0] for row in rows(range(60))]
    found, bins = stored_counts(start(project, sqlite, table).cycle(hour(60)))
    by_label = Counter()
    for (_, _, column, label), amount in found.items():
        by_label[label] += amount * (column == 2)
    assert len(bins.columns[2].categories) == 250
    assert (by_label["common"], by_label[OTHER]) == (600, 2 * 51)


SHAPES = {  # the predictions' keys, the actuals' keys, and how many predictions the model `v` then has
    "a column for each model": ({"models": ["v", "w"], "time": "t"}, {}, 40),
    "a row for each quantile": ({"value": "v", "quantile_level": "level", "key": "half", "time": "t"}, {}, 20),
    "lines that add up": ({"value": "v", "time": "t"}, {"aggregate": "sum"}, 40),
    "the time under actuals": ({"value": "v"}, {"time": "t"}, 40),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_prediction_is_counted_once_in_every_shape(project, sqlite, shape):
    predictions, actuals, expected = SHAPES[shape]
    table = [[i, i // 2, hour(i // 10), i, -i, (0.5, 0.9)[i % 2], None if i % 8 == 0 else i] for i in range(40)]
    sqlite.create("p", "id int, half int, t instant, v float, w float, level float, km float", table)
    sqlite.create("a", "id int, t instant, y float", [[i % 40, hour(i % 40 // 10), 1] for i in range(80)])
    predictions = {"table": "p", "key": "id", "features": "km"} | predictions
    project.configure(
        sqlite, name="v", predictions=predictions, actuals={"table": "a", "key": "id", "value": "y"} | actuals
    )
    found, _ = stored_counts(project.cycle(hour(5)))
    assert sum(amount for (model, _, column, _), amount in found.items() if (model, column) == ("v", 0)) == expected
    assert project.gauges().value("predictions", model="v", window="24h") == expected
    assert project.gauges().value("input_null_ratio", model="v", column="km") == 5 / expected
