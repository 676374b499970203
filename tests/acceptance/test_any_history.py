"""Retention, corrections, returning rows and late actuals in any order, against an oracle that knows them."""

import random
import shutil
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from pytest import approx

from monitor.base.times import Duration
from monitor.sync import retention
from monitor.sync.copier import Copier
from tests.acceptance.test_any_sequence import in_sqlite
from tests.world import Project, hour

TENANTS, EACH, HOURS = 3, 9, 30
SHARE = st.integers(0, 9).map(lambda tenth: tenth / 10)


@dataclass
class Pair:
    id: int
    hour: int
    p: float
    y: float | None = None
    stamp: int = 0
    # Where each table's row is: "live", "purged", "corrected", or None before it has come.
    prediction: str = "live"
    actual: str | None = None
    was_read: bool = False  # with its actual

    @property
    def is_live(self):
        return self.prediction == self.actual == "live"

    @property
    def counts(self):
        return self.was_read and "corrected" not in (self.prediction, self.actual)


class History(RuleBasedStateMachine):
    """Every figure must be exact, except in a bucket that changed in two ways between two reads of it."""

    def __init__(self, make_db):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.db, self.project = make_db(self.directory), Project(self.directory)
        self.pairs, self.stamp, self.hours, self.front, self.now = [], 0, 0, 0, hour(HOURS)
        self.touched, self.blurred, self.stamped = defaultdict(set), set(), set()

    def teardown(self):
        self.project.close()
        shutil.rmtree(self.directory)

    @initialize(seed=st.integers(0, 99), is_daemon=st.booleans(), steps_per_read=st.sampled_from([1, 1, 2]))
    def set_up(self, seed, is_daemon, steps_per_read):
        self.random, self.is_daemon, self.steps_per_read, self.steps = random.Random(seed), is_daemon, steps_per_read, 0
        self.db.create("p", "id int, tenant int, t instant, v float, stamp int", primary="id")
        self.db.create("a", "id int, v float, stamp int", primary="id")
        self.db.execute("CREATE INDEX a_stamp ON a (stamp)", "CREATE INDEX p_time ON p (t)")
        table = {"key": "id", "value": "v", "arrived": "stamp"}
        mapping = {"predictions": table | {"table": "p", "time": "t"}, "actuals": table | {"table": "a"}}
        self.mapping = mapping | {"segments": ["tenant"], "audit": "0s", "drift": False, "inputs": False}
        self.project.configure(self.db, **self.mapping)
        self.go_on(HOURS)

    def write(self, table, pairs, how, *, restamp=True):
        self.stamp += 1
        for pair in pairs:
            pair.stamp = self.stamp if restamp else pair.stamp
            self.touched[pair.hour].add(how)
            self.stamped |= {pair.hour} if restamp else set()
        if table == "p":
            self.db.insert("p", [(x.id, x.id % TENANTS, hour(x.hour), x.p, x.stamp) for x in pairs])
        else:
            self.db.insert("a", [(x.id, x.y, x.stamp) for x in pairs])

    def remove(self, table, pairs, why):
        field = {"p": "prediction", "a": "actual"}[table]
        if pairs := [pair for pair in pairs if getattr(pair, field) == "live"]:
            self.db.execute(f"DELETE FROM {table} WHERE id IN ({', '.join(str(pair.id) for pair in pairs)})")
        for pair in pairs:
            setattr(pair, field, why)
            self.touched[pair.hour].add(why)

    def predict(self, hours):
        new = [Pair(len(self.pairs) + i, at, self.random.uniform(0, 9)) for i, at in enumerate(hours)]
        self.pairs += new
        self.write("p", new, "new")
        return new

    def answer(self, pairs):
        for pair in pairs:
            pair.y, pair.actual = self.random.uniform(0, 9), "live"
        self.write("a", pairs, "new")

    def some(self, pairs, most):
        return self.random.sample(pairs, min(most, len(pairs)))

    @rule(hours=st.integers(1, 4))
    def go_on(self, hours):
        new = self.predict([self.hours + i // EACH for i in range(hours * EACH)])
        self.answer([pair for i, pair in enumerate(new) if (i + pair.hour) % EACH > 1])
        self.hours += hours
        self.now += timedelta(hours=hours)

    @rule(most=st.integers(1, 9))
    def send_late_actuals(self, most):
        waiting = [pair for pair in self.pairs if pair.prediction == "live" and pair.actual is None]
        self.answer(self.some(waiting, most))

    @rule(share=SHARE)
    def send_a_late_pair(self, share):
        self.answer(self.predict([int(share * self.hours)]))

    @rule(most=st.integers(1, 9))
    def revise(self, most):
        self.stamp += 1
        for pair in self.some([pair for pair in self.pairs if pair.is_live], most):
            pair.y, pair.stamp = self.random.uniform(0, 9), self.stamp
            self.db.execute(f"UPDATE a SET v = {pair.y}, stamp = {pair.stamp} WHERE id = {pair.id}")
            self.touched[pair.hour].add("revised")
            self.stamped.add(pair.hour)

    @rule(
        tables=st.sampled_from(["p", "a", "pa"]),
        share=SHARE,
        rows=st.sampled_from(["all", "all", "one tenant's", "a batch", "all but stragglers"]),
    )
    def purge(self, tables, share, rows):
        """Up to some age, which may fall in the middle of a bucket."""
        stop = 1 + int(share * (self.hours - 10) * EACH)
        takes = {
            "all": lambda pair: True,
            "one tenant's": lambda pair: pair.id % TENANTS == 0,
            "a batch": lambda pair: pair.id % 2,
            "all but stragglers": lambda pair: pair.id % 11,
        }[rows]
        old = [pair for pair in self.pairs if (pair.hour < stop // EACH or pair.id < stop) and takes(pair)]
        for table in tables:
            self.remove(table, old, "purged")
        self.front = max(self.front, stop // EACH)

    @rule(tables=st.sampled_from(["p", "a", "pa"]), share=SHARE, most=st.integers(1, 4))
    def correct(self, tables, share, most):
        """Clear of the old end, where nothing could tell it from retention."""
        at = self.front + 4 + int(share * (self.hours - self.front - 4))
        wrong = self.some([pair for pair in self.pairs if pair.hour == at and pair.is_live and pair.was_read], most)
        for table in tables:
            self.remove(table, wrong, "corrected")
        self.read()
        self.now += timedelta(days=2)

    @rule(share=SHARE, restamp=st.booleans())
    def restore(self, share, restamp):
        archived = [pair for pair in self.pairs if pair.hour >= share * self.front]
        for table, field in (("p", "prediction"), ("a", "actual")):
            back = [pair for pair in archived if getattr(pair, field) == "purged"]
            for pair in back:
                setattr(pair, field, "live")
            self.write(table, back, "back", restamp=restamp)

    @rule()
    def restart(self):
        self.project.restart()

    @invariant()
    def read_now_and_then(self):
        if self.steps % self.steps_per_read == 0:
            self.read()
        self.steps += 1

    def read(self):
        self.blurred |= {at for at, ways in self.touched.items() if len(ways) > 1}
        came_late = any("new" in ways for at, ways in self.touched.items() if at < self.hours - 4)
        for pair in self.pairs:
            pair.was_read |= pair.is_live
        self.project.cycle(self.now)
        stored, live = self.stored(), self.sums(lambda pair: pair.is_live)
        for at in self.stamped & {at for at, _ in live}:  # one cycle, and no audit, brings in all that has a new stamp
            own = [key for key in live if key[0] == at]
            assert all(stored[key][0] >= live[key][0] and stored[key][1] >= live[key][1] - 1e-9 for key in own)
        with mock.patch.dict(vars(self.project.monitor.settings), audit=Duration.parse("60s")):
            for _ in range(3 if self.is_daemon else 1):
                self.project.cycle(self.now, once=not self.is_daemon)
                self.now += timedelta(minutes=16)
        self.assert_sums(lambda pair: pair.counts)
        self.now += timedelta(days=2 * came_late)  # or else their purge would be a backfill that is undone
        self.touched.clear()
        self.stamped.clear()

    @rule()
    def count_every_departed_row_for_a_while(self):
        self.read()
        self.project.configure(self.db, **self.mapping, final_after="0s").cycle(self.now)
        self.assert_sums(lambda pair: pair.was_read, skipped=set(range(self.hours - 1, self.hours)))
        self.project.configure(self.db, **self.mapping)

    def sums(self, is_wanted):
        pairs, errors = Counter(), Counter()
        for pair in filter(is_wanted, self.pairs):
            pairs[pair.hour, pair.id % TENANTS] += 1
            errors[pair.hour, pair.id % TENANTS] += abs(pair.p - pair.y)
        return {key: (pairs[key], errors[key]) for key in pairs}

    def stored(self):
        hours = {f"{hour(at):%Y-%m-%dT%H:%M:%SZ}": at for at in range(self.hours)}
        rows = self.project.json("history", "--window", "1h", "--by", "tenant")
        return {(hours[row["start"]], int(row["value"])): (row["n"], row["sae"]) for row in rows if row["n"]}

    def assert_sums(self, is_wanted, skipped=frozenset()):
        stored, expected = self.stored(), self.sums(is_wanted)
        for key in stored.keys() | expected.keys():
            if key[0] not in self.blurred | skipped:
                assert stored.get(key) == approx(expected.get(key)), key


def explore(make_db, examples, **options):
    budget = settings(max_examples=examples, stateful_step_count=8, **options)
    run_state_machine_as_test(lambda: History(make_db), settings=budget)


@pytest.mark.slow
def test_retention_counts_and_corrections_do_not():
    with mock.patch.object(Copier, "add", autospec=True, side_effect=Copier.add) as shortcut:
        explore(in_sqlite, 10)
    assert shortcut.called  # first actuals were added to their cells, which were not read again


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_retention_counts_and_corrections_do_not_on_a_server(new_db, kind):
    explore(lambda _: new_db(kind), 2)


@pytest.mark.slow
def test_a_rule_that_takes_every_loss_for_retention_is_caught():
    with mock.patch.object(retention, "purged", lambda rows: rows.lost > 0), pytest.raises(AssertionError):
        explore(in_sqlite, 40, phases=[Phase.generate], report_multiple_bugs=False)
