"""`explain`: planted causes are named first, and the figures are those of the rows."""

import csv
import io
import os
import sqlite3
from bisect import bisect_right
from collections import Counter
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.world import T0, hour

FIRST_SEED = int(os.environ.get("FIRST_SEED", "0"))
PREDICTIONS = {"table": "pairs", "key": "id", "time": "t", "value": "p", "model": "model"}
CITIES, DEVICES = ["Lisbon", "Madrid", "Oslo", "Vienna", "Zagreb"], ["android", "ios", "web"]
CAUSES = ("segment", "mix", "version", "outliers")


def simulate(seed, cause, *, days=9, per_hour=20, hours_ago=24):
    """One model's rows, with a cause planted `hours_ago` before their end, and what should be named."""
    random, count = np.random.default_rng(seed), days * 24 * per_hour
    hours = np.arange(count) / per_hour
    after, target = hours >= days * 24 - hours_ago, random.integers(len(CITIES))
    traffic, scale = random.dirichlet([10] * len(CITIES)), random.uniform(1, 1.6, len(CITIES))
    city = random.choice(len(CITIES), count, p=traffic)
    version = np.where(hours < 48, "v1", "v2")
    factor = 1 + 0.2 * np.sin(hours * np.pi / 12)
    noise = [random.normal(size=count), random.laplace(size=count), random.standard_t(5, count)][seed % 3]
    expected = cause, "city", CITIES[target]
    if cause == "segment":
        factor *= np.where(after & (city == target), random.uniform(2.5, 4), 1)
    elif cause == "mix":
        scale[target] *= random.uniform(3, 4)
        city = np.where(after & (random.random(count) < random.uniform(0.3, 0.6)), target, city)
    elif cause == "version":
        version = np.where(after & (random.random(count) < random.choice([0.4, 0.7, 1])), "v3", version)
        factor *= np.where(version == "v3", random.uniform(1.7, 2.5), 1)
        expected = cause, "version", "v3"
    elif cause == "outliers":
        rows = random.choice(np.flatnonzero(after), random.integers(2, 7), replace=False)
        noise[rows] = random.choice([-1, 1], len(rows)) * random.uniform(60, 300, len(rows))
        expected = cause, None, None
    elif cause == "broad":
        factor *= np.where(after, 1.6, 1)
        expected = cause, None, None
    if cause in ("segment", "mix") and seed % 5 == 0:  # a harmless release on the same day
        version = np.where(after, "v3", version)
    columns = {"model": f"m{seed}", "id": np.arange(count), "t": T0.timestamp() + hours * 3600, "y": 100.0}
    columns |= {"city": np.array(CITIES)[city], "device": random.choice(DEVICES, count), "v": version}
    return pd.DataFrame(columns | {"p": 100 + noise * scale[city] * factor}), expected


def load(project, db, *frames, **source):
    db.create("pairs", "model text, id int, t float, y float, city text, device text, v text, p float", [], "model, id")
    with closing(sqlite3.connect(db.url.removeprefix("sqlite:///"))) as connection:
        pd.concat(frames).to_sql("pairs", connection, if_exists="append", index=False)
    source = {"segments": ["city", "device"], "drift": False, "audit": "0s", **source}
    return project.configure(db, predictions=PREDICTIONS | {"version": "v"}, actuals={"value": "y"}, **source).once()


def explained(project, *arguments):
    (found,) = project.json("explain", *arguments)
    return found


def first_cause(found):
    return tuple(found["causes"][0][key] for key in ("kind", "segment", "value")) if found["causes"] else None


def hours_off(found, expected):
    return abs((datetime.fromisoformat(found["began"]) - hour(expected)).total_seconds()) / 3600


@pytest.mark.slow
def test_a_planted_cause_is_named_first(project, sqlite):
    cases = {seed: simulate(seed, CAUSES[seed % 4], days=6) for seed in range(FIRST_SEED, FIRST_SEED + 100)}
    load(project, sqlite, *(frame for frame, _ in cases.values()), bucket="3h")
    missed = {}
    for seed, (_, expected) in cases.items():
        found = explained(project, f"m{seed}")
        if first_cause(found) != expected or (expected[2] or "outlier") not in found["summary"]:
            missed[seed] = expected, found["summary"]
    print("missed:", len(missed), missed)
    assert len(missed) <= 5, missed


@pytest.mark.slow
def test_it_says_so_when_nothing_changed_or_everything_did(project, sqlite):
    seeds = range(FIRST_SEED, FIRST_SEED + 40)
    load(project, sqlite, *(simulate(seed, "broad" if seed % 4 == 0 else None, days=6)[0] for seed in seeds))
    found = {seed: explained(project, f"m{seed}") for seed in seeds}
    calm = [own["summary"] for seed, own in found.items() if seed % 4]
    assert sum("no clear change" in summary for summary in calm) >= 28, calm
    assert Counter(first_cause(own) for seed, own in found.items() if seed % 4 == 0)["broad", None, None] >= 9


@pytest.mark.parametrize("hours_ago", [10, 24, 130])
@pytest.mark.parametrize("cause", ["segment", "mix", "version"])
@pytest.mark.slow
def test_the_change_is_dated_and_the_baseline_ends_before_it(project, sqlite, cause, hours_ago):
    frame, expected = simulate(1, cause, hours_ago=hours_ago, per_hour=40)
    found = explained(load(project, sqlite, frame), "m1")
    assert first_cause(found) == expected
    assert hours_off(found, 9 * 24 - hours_ago) <= 3
    assert datetime.fromisoformat(found["baseline"]["end"]) <= hour(9 * 24 - hours_ago + 3)


def test_without_a_baseline_a_step_inside_the_window_is_found(project, sqlite):
    frame, expected = simulate(2, "segment", hours_ago=60)
    found = explained(load(project, sqlite, frame), "m2", "--window", "all")
    assert (first_cause(found), found["n"]) == (expected, len(frame))
    assert hours_off(found, 9 * 24 - 60) <= 3


def test_without_any_history_it_says_where_the_error_lies(project, sqlite):
    frame, (_, _, city) = simulate(3, "segment", days=1)
    found = explained(load(project, sqlite, frame), "m3")
    assert (found["changed"], found["baseline"]) == (None, None)
    assert f"city = {city} holds" in found["summary"]
    assert "By city" in project.call("explain", "m3").out


def test_a_small_segment_is_named_though_the_whole_hardly_moves(project, sqlite):
    frame, _ = simulate(6, None, per_hour=100)
    frame.loc[::50, "city"] = "Tiny"
    frame["p"] = 100 + (frame.p - 100) * np.where(frame.city == "Tiny", np.where(frame.id >= 8 * 2400, 0.5, 0.1), 1)
    found = explained(load(project, sqlite, frame), "m6")
    assert first_cause(found) == ("segment", "city", "Tiny")
    assert "though overall" in found["summary"]


def test_a_recovery_is_explained_like_a_rise(project, sqlite):
    frame, _ = simulate(7, None)
    frame["p"] = 100 + (frame.p - 100) * np.where((frame.city == "Oslo") & (frame.id < 8 * 480), 5, 1)
    summary = explained(load(project, sqlite, frame), "m7")["summary"]
    assert "MAE fell" in summary
    assert "city = Oslo got better" in summary


def test_the_change_splits_into_worse_and_moved(project, sqlite):
    """Before: 30 pairs off by 1 and 10 by 3, MAE 1.5. Now: 10 off by 2 and 30 by 3, MAE 2.75."""
    groups = [(0, "a", 1, 30), (0, "b", 3, 10), (1, "a", 2, 10), (1, "b", 3, 30)]
    rows = [(hour(at), city, error) for at, city, error, count in groups for _ in range(count)]
    sqlite.create("pairs", "id int, t instant, city text, p float, y float", [(i, *r, 0) for i, r in enumerate(rows)])
    predictions = {"table": "pairs", "key": "id", "time": "t", "value": "p"}
    project.configure(sqlite, predictions=predictions, actuals={"value": "y"}, segments="city").once()
    for baseline in ("1h", f"{hour(0).isoformat()}..{hour(1).isoformat()}"):
        found = explained(project, "s", "--window", "1h", "--baseline", baseline)
        assert (found["baseline"]["mae"], found["mae"], found["bias"]) == (1.5, 2.75, 2.75)
        parts = {row["value"]: (row["got_worse"], row["traffic_moved"]) for row in found["breakdowns"]}
        assert parts == {"a": (0.25, 0.25), "b": (0, 0.75)}


@pytest.mark.slow
def test_distribution_and_worst_rows_are_those_of_the_data(project, any_db):
    random = np.random.default_rng(8)
    errors, weights = random.standard_t(2, 250), random.uniform(1, 2, 250)
    keys = [(f"störe {i // 10}", date(2024, 1, 1 + i % 10), 2**55 + i) for i in range(250)]
    rows = [(*keys[i], hour(i % 24), "m", 10 + errors[i], weights[i], "x") for i in range(250)]
    rows += [(*keys[0], hour(0), "other", 1e6, 1, "x")]
    any_db.create("pairs", "shop text, day date, id int, t instant, model text, p float, w float, city text", rows)
    any_db.create("actuals", "shop text, day date, id int, y float", [(*key, 10) for key in keys])
    predictions = PREDICTIONS | {"key": ["shop", "day", "id"], "weight": "w"}
    project.configure(any_db, predictions=predictions, actuals={"table": "actuals", "value": "y"}, segments="city")
    found = explained(project.once(), "m", "--rows", "3")
    sizes, worst = np.abs(errors), np.argsort(-np.abs(errors))[:3]
    levels = [0.5, 0.75, 0.9, 0.95, 0.99, 1]
    assert list(found["quantiles"].values()) == approx(np.quantile(sizes, levels, method="inverted_cdf"))
    assert found["worst_percent"] == {"pairs": 3, "share": approx((sizes * weights)[worst].sum() / (sizes @ weights))}
    for row, i in zip(found["worst_rows"], worst, strict=True):
        day = keys[i][1].isoformat()
        assert row["key"] == {"shop": keys[i][0], "day": day, "id": keys[i][2]}
        assert (row["error"], row["segments"]) == (approx(errors[i]), {"city": "x"})
        assert row["time"] == hour(int(i) % 24).strftime("%Y-%m-%dT%H:%M:%SZ")
    edges = [-np.inf, *(row["to"] for row in found["histogram"][:-1]), np.inf]
    assert [row["pairs"] for row in found["histogram"]] == np.histogram(errors, edges)[0].tolist()
    assert len(edges) > 10


def test_the_stored_sums_still_explain_when_the_source_is_gone(project, sqlite):
    frame, expected = simulate(9, "segment")
    load(project, sqlite, frame)
    sqlite.execute(f"DELETE FROM pairs WHERE t > {hour(24).timestamp()}")
    assert "no longer holds" in explained(project, "m9")["notes"][0]
    Path(sqlite.url.removeprefix("sqlite:///")).unlink()
    found = explained(project, "m9")
    assert (first_cause(found), found["worst_rows"]) == (expected, [])
    assert "cannot be read" in project.call("explain", "m9").out


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("before", "after", "words"), [(0, 0, "no clear"), (0, 2, "MAE rose,"), (2, 0, "fell 100%")])
def test_a_perfect_model_breaks_nothing(project, sqlite, before, after, words):
    frame, _ = simulate(0, None, days=3)
    load(project, sqlite, frame.assign(p=100 + np.where(frame.id < 960, before, after)))
    assert words in project.call("explain", "m0").out.split("\n")[0]


def test_the_first_line_is_the_summary_and_text_stays_text(project, sqlite):
    frame, (_, _, city) = simulate(10, "segment")
    load(project, sqlite, frame.replace({"city": {city: "\x1b[2J"}, "model": {"m10": "=m"}}))
    text = project.call("explain", "=m").out
    assert "\x1b" not in text
    assert "city = \\x1b[2J got worse" in text.split("\n")[0]
    assert "█" in text
    assert next(iter(explained(project, "=m"))) == "summary"
    (row,) = csv.DictReader(io.StringIO(project.call("explain", "=m", "--format", "csv").out))
    assert row["summary"].startswith("'=m")


def test_a_question_without_an_answer_gets_a_message(project, sqlite):
    load(project, sqlite, simulate(0, None, days=2)[0])
    for arguments, status, message in [
        (["m00"], 2, 'Did you mean "m0"'),
        (["m0@v1"], 2, "Leave the version out"),
        (["m0", "--at", "2020-01-01"], 1, "no data"),
        (["m0", "--baseline", "soon"], 2, "--baseline"),
        (["m0", "--baseline", "2024-01-01..2030-01-01"], 2, "ends by the window's start"),
        (["m0", "--baseline", "2020-01-01..2020-02-01"], 1, "no pair in the baseline"),
    ]:
        result = project.call("explain", *arguments)
        assert (result.status, result.out) == (status, ""), arguments
        assert message in result.err


def test_a_model_in_two_sources_needs_the_source_named(project, sqlite):
    load(project, sqlite, simulate(0, None, days=1)[0])
    text = project.config.read_text()
    project.config.write_text(text + text.removeprefix("sources:\n").replace("name: s", "name: twin"))
    assert "--source: s, twin" in project.once().call("explain", "m0").err
    assert explained(project, "m0", "--source", "twin")["source"] == "twin"


def flights(seed, fault=None):
    """Two weeks of flight times, which follow the distance. The weather changes from day to day, and does no harm."""
    random, count = np.random.default_rng(seed), 14 * 24 * 20
    hours = np.arange(count) / 20
    carrier, miles = random.choice(["AA", "B6", "DL", "UA", "WN"], count), random.gamma(4, 250, count).round()
    gate, is_late = random.integers(1, 100, count), hours >= 13 * 24
    distance = np.where(is_late & (carrier == "UA") & (fault == "kilometres"), miles * 1.609, miles)
    error = random.normal(0, 8, count) * np.where(is_late & (gate >= 80) & (fault == "gates"), 5, 1)
    return pd.DataFrame(
        {
            "id": np.arange(count),
            "t": [hour(at) for at in hours],
            "model": "m",
            "p": 30 + distance / 8,
            "y": 30 + miles / 8 + error,
            "carrier": carrier,
            "distance": distance,
            "temp": random.normal(60, 10, 14)[(hours // 24).astype(int)] + random.normal(0, 3, count),
            "gate": gate,
        }
    )


def watch_flights(project, db, rows, **source):
    columns = "id int, t instant, model text, p float, y float, carrier text, distance float, temp float, gate int"
    db.create("pairs", columns, rows, primary="id")
    features = [name for name in ("temp", "carrier", "distance") if name not in source.get("segments", ())]
    return project.configure(
        db, predictions=PREDICTIONS | {"features": features}, actuals={"value": "y"}, **source
    ).once()


def assert_names_carrier_and_distance(project, rows):
    (found,) = project.json("explain", "m")
    assert tuple(found["causes"][0][key] for key in ("kind", "segment", "value")) == (
        "segment",
        "carrier",
        "UA",
    )
    assert [(own["column"], own["segment"], own["value"]) for own in found["inputs"]] == [("distance", "carrier", "UA")]
    assert "carrier = UA" in found["summary"]
    assert "distance" in found["summary"]
    worst = rows.loc[found["worst_rows"][0]["key"]["id"]]
    assert found["worst_rows"][0]["features"]["distance"] == approx(worst.distance)


@pytest.mark.slow
def test_kilometres_for_one_carrier_name_the_carrier_and_the_distance(project, any_db):
    assert_names_carrier_and_distance(watch_flights(project, any_db, rows := flights(0, "kilometres")), rows)


@pytest.mark.slow
def test_they_are_named_also_where_the_carrier_is_a_segment(project, sqlite):
    watch_flights(project, sqlite, rows := flights(1, "kilometres"), segments=["carrier"])
    assert_names_carrier_and_distance(project, rows)
    assert "distance" in project.call("explain", "m").out.split("Worst rows")[1]


@pytest.mark.parametrize("seed", range(3))
def test_features_are_no_cause_where_nothing_changed(project, sqlite, seed):
    (found,) = watch_flights(project, sqlite, flights(seed)).json("explain", "m")
    assert (found["changed"], found["causes"]) == (False, [])


@pytest.mark.slow
def test_by_cuts_a_column_that_is_not_configured_into_ranges(project, sqlite):
    rows = flights(2, "gates")
    (found,) = watch_flights(project, sqlite, rows).json("explain", "m", "--by", "gate")
    assert found["causes"][0]["segment"] == "gate"
    last_day = rows[rows.t >= hour(13 * 24)]
    ranges = [row for row in found["breakdowns"] if row["segment"] == "gate"]
    assert float(ranges[0]["value"].split(" to ")[0]) >= 79
    assert sum(row["n"] for row in ranges) == len(last_day)
    for row in ranges:
        low, high = map(float, row["value"].split(" to "))
        own = last_day[(last_day.gate >= low) & (last_day.gate < high)]
        assert (row["n"], row["mae"]) == (len(own), approx((own.p - own.y).abs().mean()))
    refused = project.call("explain", "m", "--by", "gates")
    assert refused.status == 2
    assert "--by" in refused.err
    assert 'Did you mean "gate"?' in refused.err


@pytest.mark.parametrize("unit", [Decimal("0.001"), Decimal("0.1"), Decimal(1), Decimal(700)])
def test_errors_that_tie_or_lie_on_a_bins_edge_are_counted_exactly(project, db, unit):
    random = np.random.default_rng(5)
    steps = np.where(random.random(3000) < 0.2, 0, random.normal(0, 40, 3000)).round().astype(int)
    errors = [unit * step for step in steps.tolist()]
    rows = [(i, hour(i % 24), "m", float(20 + error), 20) for i, error in enumerate(errors)]
    db.create("pairs", "id int, t instant, model text, p float, y float", rows)
    found = explained(project.configure(db, predictions=PREDICTIONS, actuals={"value": "y"}).once(), "m")
    sizes = np.sort(np.abs(steps)) * float(unit)
    assert list(found["quantiles"].values()) == approx(sizes[[1499, 2249, 2699, 2849, 2969, 2999]])
    assert found["worst_percent"] == {"pairs": 30, "share": approx(sizes[-30:].sum() / sizes.sum())}
    edges = [Decimal(str(row["to"])) for row in found["histogram"][:-1]]
    counts = Counter(bisect_right(edges, error) for error in errors)
    assert [row["pairs"] for row in found["histogram"]] == [counts[number] for number in range(len(edges) + 1)]
