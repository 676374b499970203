"""After any sequence of writes, late commits and kills, the store equals a recomputation from scratch."""

import shutil
import tempfile
from collections import defaultdict
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count, cycle, product
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from pytest import approx

from monitor.base.times import Duration
from monitor.source.changes import cursor
from monitor.source.changes.stamps import StampColumn
from monitor.store.source_store import SourceStore
from tests.oracle import last_to_arrive
from tests.world import Db, Project, hour

SEASON, FIRST_HOUR = 2, 10
SERIES, MODELS = st.sampled_from("xy"), st.sampled_from("mn")
HOURS, VALUES = st.integers(FIRST_HOUR, FIRST_HOUR + 5), st.integers(-3, 9)
# How far a commit's stamp lies behind the newest: 0 is a tie, more is a late commit, and -1 a new top.
LATENESS = st.sampled_from([-1, -1, 0, 3])


class Source(RuleBasedStateMachine):
    """`is_forecast` puts the time into the key and asks for MASE; else actuals join by an opaque key."""

    def __init__(self, make_db, is_forecast):
        super().__init__()
        self.directory, self.is_forecast = Path(tempfile.mkdtemp()), is_forecast
        self.db, self.project = make_db(self.directory), Project(self.directory)
        self.rows = {"p": {}, "a": {}}
        self.ids, self.top, self.now = count(), 10, hour(100)
        self.needs_audit = False

    def teardown(self):
        self.project.close()
        shutil.rmtree(self.directory)

    @initialize(skipped=st.integers(0, 3))
    def set_up(self, skipped):
        self.looks = cycle([True] + [False] * skipped)  # several changes can pile up before a cycle
        self.db.create("p", "id int, stamp int, k text, series text, t instant, m text, v float, w float")
        self.db.create("a", "id int, stamp int, k text, series text, t instant, v float")
        # An old end in each table, without which later losses could rightly pass for retention.
        old = [(-1, 0, f"old{i}", "old", hour(0) + timedelta(seconds=i)) for i in range(9)]
        self.db.insert("p", [(*row, model, 1, 1) for row in old for model in "mn"])
        self.db.insert("a", [(*row, None) for row in old])
        table = {"key": ["series", "t"] if self.is_forecast else "k", "value": "v", "arrived": "stamp"}
        self.project.configure(
            self.db,
            predictions=table | {"table": "p", "time": "t", "model": "m", "weight": "w"},
            actuals=table | {"table": "a"},
            segments=["series"],
            windows=["3h", "200h"],
            forecast={"season": f"{SEASON}h"} if self.is_forecast else None,
            audit="0s",  # so that only the cursor can find what has a new stamp
        )
        self.add_a_run_of_pairs("x", FIRST_HOUR, 2, -1)
        self.project.cycle(self.now)

    def write(self, table, lateness, series, at, *values):
        self.top += lateness < 0
        row = {
            "id": next(self.ids),
            "stamp": self.top - max(lateness, 0),
            "series": series,
            "hour": at,
            "values": values,
        }
        self.rows[table][row["id"]] = row
        self.db.insert(table, [(row["id"], row["stamp"], f"{series}{at}", series, hour(at), *values)])

    @rule(series=SERIES, at=HOURS, model=MODELS, value=VALUES, weight=st.integers(1, 3), lateness=LATENESS)
    def predict(self, series, at, model, value, weight, lateness):
        self.write("p", lateness, series, at, model, value, weight)

    @rule(series=SERIES, at=HOURS, value=VALUES, lateness=LATENESS)
    def observe(self, series, at, value, lateness):
        self.write("a", lateness, series, at, value)

    @rule(series=SERIES, first=HOURS, value=VALUES, lateness=LATENESS)
    def add_a_run_of_pairs(self, series, first, value, lateness):
        for at in range(first, first + 3):
            self.predict(series, at, "m", value, 1, lateness)
            self.observe(series, at, at * at % 7, lateness)

    def recent(self, table):
        return [row for row in self.rows[table].values() if row["hour"] >= FIRST_HOUR]

    @precondition(lambda self: self.recent("a"))
    @rule(data=st.data(), value=VALUES | st.none(), stamped=st.booleans())
    def revise(self, data, value, stamped):
        row = data.draw(st.sampled_from(self.recent("a")))
        self.top += 1
        row["values"], row["stamp"] = (value,), self.top if stamped else row["stamp"]
        self.db.execute(f"UPDATE a SET v = {self.db.literal(value)}, stamp = {row['stamp']} WHERE id = {row['id']}")
        self.needs_audit |= not stamped

    @precondition(lambda self: self.recent("a") and self.recent("p"))
    @rule(data=st.data(), table=st.sampled_from("pa"))
    def delete(self, data, table):
        row = self.rows[table].pop(data.draw(st.sampled_from(self.recent(table)))["id"])
        self.db.execute(f"DELETE FROM {table} WHERE id = {row['id']}")
        self.needs_audit = True

    @rule(survives=st.integers(0, 3))
    def kill_during_a_cycle(self, survives):
        writes, write = count(), SourceStore.write

        def die_or_write(*given):
            if next(writes) == survives:
                raise KeyboardInterrupt
            return write(*given)

        with mock.patch.object(SourceStore, "write", die_or_write), suppress(KeyboardInterrupt):
            self.project.cycle(self.now)
        self.project.restart()

    @rule(minutes=st.sampled_from([1, 11]))
    def wait(self, minutes):
        self.now += timedelta(minutes=minutes)

    @invariant()
    def cycle_and_compare(self):
        if not next(self.looks):
            return
        self.project.cycle(self.now)
        if self.needs_audit:
            with mock.patch.dict(vars(self.project.monitor.settings), audit=Duration.parse("1s")):
                self.project.cycle(self.now, once=True)
            self.needs_audit = False
        expected, gauges = self.recompute(), self.project.gauges()
        rows = self.project.json("history", "--window", "1h", "--by", "series")
        for row in rows:
            own = expected.get((row["model"], row["value"], row["start"]), [])
            assert (row["n"], row["mae"], row["mase"]) == self.figures(own)
        for model, row in self.project.overall().items():
            own = [pair for key, pairs in expected.items() if key[0] == model for pair in pairs]
            assert (row["n"], row["mae"], row["mase"]) == self.figures(own)
        for model, series in product("mn", "xy"):  # what is in memory has kept in step with the store
            end = gauges.value("window_end_timestamp_seconds", model=model) or 0
            before = {key: pairs for key, pairs in expected.items() if datetime.fromisoformat(key[2]).timestamp() < end}
            own = [pair for key, pairs in before.items() if key[:2] == (model, series) for pair in pairs]
            assert gauges.value("segment_mae", model=model, window="200h", value=series) == self.figures(own)[1]
            own = [pair for key, pairs in before.items() if key[0] == model for pair in pairs]
            assert gauges.value("mae", model=model, window="200h") == self.figures(own)[1]

    def recompute(self):
        """(error, weight, naive error or None) of each pair, by model, series and bucket."""
        actuals = last_to_arrive(self.rows["a"].values(), lambda r: (r["series"], r["hour"]), lambda r: r["values"][0])
        predictions = last_to_arrive(
            self.rows["p"].values(), lambda r: (r["values"][0], r["series"], r["hour"]), lambda r: r["values"][1:]
        )
        pairs = defaultdict(list)
        for (model, series, at), predicted in predictions.items():
            y, earlier = actuals.get((series, at)), actuals.get((series, at - SEASON))
            if predicted != "conflict" and y not in (None, "conflict"):
                naive = abs(y - earlier) if self.is_forecast and earlier not in (None, "conflict") else None
                pairs[model, series, f"{hour(at):%Y-%m-%dT%H:%M:%SZ}"].append(
                    (abs(predicted[0] - y), predicted[1], naive)
                )
        return pairs

    @staticmethod
    def figures(pairs):
        if not pairs:
            return 0, None, None
        mae = sum(error * w for error, w, _ in pairs) / sum(w for _, w, _ in pairs)
        naive = [(change, w) for _, w, change in pairs if change is not None]
        scale = sum(change * w for change, w in naive)
        return len(pairs), approx(mae), approx(mae * sum(w for _, w in naive) / scale) if scale else None


def explore(make_db, is_forecast, examples, **options):
    budget = settings(max_examples=examples, stateful_step_count=12, **options)
    run_state_machine_as_test(lambda: Source(make_db, is_forecast), settings=budget)


def in_sqlite(directory):
    return Db("sqlite", f"sqlite:///{directory}/source.db")


@pytest.mark.parametrize("is_forecast", [False, True], ids=["by_key", "forecast"])
@pytest.mark.slow
def test_the_store_equals_a_recomputation(is_forecast):
    explore(in_sqlite, is_forecast, 15)


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_the_store_equals_a_recomputation_on_a_server(new_db, kind):
    explore(lambda _: new_db(kind), True, 4)


@pytest.mark.slow
def test_a_cursor_that_only_looks_above_its_top_is_caught():
    advance = StampColumn.advance

    def naive_advance(stamps, old, now, **options):
        new, _ = advance(stamps, old, now, **options)
        return new, cursor.News(old.top, strictly=True)

    with mock.patch.object(StampColumn, "advance", naive_advance), pytest.raises(AssertionError):
        explore(in_sqlite, False, 40, phases=[Phase.generate], report_multiple_bugs=False)
