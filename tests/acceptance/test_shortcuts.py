"""Whatever shortcut a cycle takes, the store equals a recomputation from scratch."""

import shutil
import tempfile
from collections import Counter, defaultdict
from contextlib import closing, nullcontext, suppress
from datetime import datetime, timedelta
from itertools import compress, count
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from pytest import approx

from monitor.base.errors import SourceError
from monitor.source.changes import audit_turns, cursor, stamps
from monitor.source.changes.new_pairs import NewPairsQuery
from monitor.source.changes.tracker import ChangeTracker
from monitor.source.reader import Source
from monitor.source.sums_query import SumsQuery
from monitor.store.source_store import SourceStore
from monitor.sync import sweep, waiting
from monitor.sync.copier import Copier
from tests.oracle import last_to_arrive
from tests.orders import Orders
from tests.world import Db, Project, hour

P = {"table": "p", "key": "k", "time": "t", "model": "m", "value": "v", "weight": "w", "arrived": "stamp"}
A = {"table": "a", "key": "k", "value": "y", "arrived": "stamp"}
HOURS, EACH, NOW = 6, 10, hour(50)
TODAY = hour(8)  # as seen from here, the buckets are young enough to be open
KEYS, VALUES = st.integers(0, HOURS * EACH - 1), st.integers(-3, 9)
STEPS = [(ChangeTracker, "changes"), (Source, "read"), (NewPairsQuery, "new_pairs"), (NewPairsQuery, "tallies")]
LATENESS = st.sampled_from([-1, -1, -1, 0, 2])  # how far a stamp lies behind the newest: -1 is a new top


@pytest.fixture
def short_floor(monkeypatch):
    """As in a large table, where the cursor's tally covers only the newest rows and so shows no other revision."""
    monkeypatch.setattr(stamps, "MARK_ROWS", 1)
    monkeypatch.setattr(cursor, "FLOOR_SECONDS", 0)


class Tables:
    """Two tables in a database, and the same rows in Python. Model `n` shares every third key with `m`."""

    def __init__(self, db, project, *, unique, now=NOW, **source):
        self.db, self.project, self.unique, self.top = db, project, unique, 10
        self.p, self.a = [], []
        db.create("p", "k int, m text, t instant, s text, u text, v float, w float, stamp int", (), unique and "k, m")
        db.create("a", "k int, y float, stamp int", (), unique and "k")
        keys = range(HOURS * EACH)
        self.predict([(k, m, k % 5) for k in keys for m in "mn" if m == "m" or k % 3 == 0])
        self.observe([(k, k % 4) for k in keys if k % EACH < 2])
        source = {
            "predictions": P,
            "actuals": A,
            "segments": ["s", "u"],
            "windows": ["200h"],
            "audit": "0s",
            "settle": "0s",
        } | source
        project.configure(db, **source).cycle(now)

    def stamp(self, lateness):
        self.top += lateness < 0
        return self.top - max(lateness, 0) * (stamps.MARK_ROWS > 1)  # never below the floor

    def predict(self, rows, lateness=-1):
        stamp = self.stamp(lateness)
        new = [
            {"k": k, "m": m, "t": hour(k // EACH % HOURS), "s": f"s{k % 2}", "u": f"u{k % 3}", "v": v, "w": 1 + k % 3}
            | {"stamp": stamp}
            for k, m, v in rows
        ]
        self.p += new
        self.db.insert("p", [list(row.values()) for row in new])

    def observe(self, rows, lateness=-1, *, in_place=True):
        stamp = self.stamp(lateness)
        if in_place or self.unique:
            self.remove("a", [k for k, _ in rows])
        self.a += [{"k": k, "y": y, "stamp": stamp} for k, y in rows]
        self.db.insert("a", [(k, y, stamp) for k, y in rows])

    def revise(self, key, value):
        stamp = self.stamp(-1)
        for row in self.p:
            row.update({"v": value, "stamp": stamp} if (row["k"], row["m"]) == (key, "m") else {})
        self.db.execute(f"UPDATE p SET v = {value}, stamp = {stamp} WHERE k = {key} AND m = 'm'")

    def remove(self, table, keys):
        setattr(self, table, [row for row in getattr(self, table) if row["k"] not in keys])
        self.db.execute(f"DELETE FROM {table} WHERE k IN ({', '.join(map(str, keys))})")

    def expected(self, by):
        actuals = last_to_arrive(self.a, lambda r: r["k"], lambda r: r["y"])
        known = {row["k"]: row for row in self.p}
        found = defaultdict(list)
        for (k, m), v in last_to_arrive(self.p, lambda r: (r["k"], r["m"]), lambda r: r["v"]).items():
            found[m, known[k][by], f"{known[k]['t']:%Y-%m-%dT%H:%M:%SZ}"].append((v, actuals.get(k), known[k]["w"]))
        figures = {}
        for place, rows in found.items():
            if errors := [(abs(v - y), w) for v, y, w in rows if y is not None and "conflict" not in (v, y)]:
                matched = sum(y is not None for _, y, _ in rows) / len(rows)
                figures[place] = len(errors), sum(e * w for e, w in errors), max(errors)[0], approx(matched)
        return figures

    def assert_right(self, by="s"):
        rows = self.project.json("history", "--window", "1h", "--by", by)
        stored = {(r["model"], r["value"], r["start"]): (r["n"], r["sae"], r["max_error"], r["matched"]) for r in rows}
        expected = self.expected(by)
        assert {place: figures for place, figures in stored.items() if figures[0]} == expected
        totals = Counter()
        for (model, *_), figures in expected.items():
            totals[model] += figures[1]
        assert {model: row["sae"] for model, row in self.project.overall().items()} == totals
        gauges, shown = self.project.gauges(), Counter()  # what is in memory has kept in step with the store
        for (model, value, start), figures in expected.items():
            end = gauges.value("window_end_timestamp_seconds", model=model)
            shown[model, value] += figures[0] * (datetime.fromisoformat(start).timestamp() < end)
        samples = gauges.all("segment_pairs", segment=by)
        assert +Counter({(s.labels["model"], s.labels["value"]): s.value for s in samples}) == +shown


class Arrivals(RuleBasedStateMachine):
    def __init__(self, make_db, unique, now):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.project, self.now = Project(self.directory), now
        self.tables = Tables(make_db(self.directory), self.project, unique=unique, now=now)
        self.fresh_keys = count(HOURS * EACH, 7)
        self.newest_keys = count(100 * HOURS * EACH - 1, HOURS * EACH)

    def teardown(self):
        self.project.close()
        shutil.rmtree(self.directory)

    @initialize(warm=st.booleans())
    def start(self, warm):
        if warm:
            self.first_actuals([k * EACH + 2 for k in range(HOURS)], 1, True)

    @rule(keys=st.lists(KEYS, min_size=1, max_size=8, unique=True), value=VALUES, looks=st.booleans())
    def first_actuals(self, keys, value, looks):
        if keys := sorted(set(keys) - {row["k"] for row in self.tables.a}):
            self.tables.observe([(k, value + k % 2) for k in keys])
        self.look(looks)

    @rule(data=st.data(), value=VALUES | st.none(), lateness=LATENESS, in_place=st.booleans(), looks=st.booleans())
    def any_actual(self, data, value, lateness, in_place, looks):
        known = [row["k"] for row in self.tables.a]
        key = data.draw(st.sampled_from(known[::-1]) | KEYS)
        self.tables.observe([(key, value)], -1 if key in known else lateness, in_place=in_place)
        self.look(looks)

    @rule(value=VALUES, lateness=LATENESS, actual=st.sampled_from(["before", "with", "later"]))
    def new_prediction(self, value, lateness, actual):
        key = next(self.fresh_keys)
        if actual != "later":
            self.tables.observe([(key, 1)])
            self.look(actual == "before")
        self.tables.predict([(key, "m", value)], lateness)
        if actual == "later":
            self.look(True)
            self.tables.observe([(key, 1)])
        self.look(True)

    @rule(answered=st.lists(st.booleans(), min_size=1, max_size=3), revised=st.none() | st.integers(0, 8), y=VALUES)
    def traffic_in_the_newest_bucket(self, answered, revised, y):
        """New predictions, some with their actual; an actual for one that waited; and maybe a revised prediction."""
        tables = self.tables
        newest = [row["k"] for row in tables.p if row["t"] == hour(HOURS - 1) and row["m"] == "m"]
        waits = sorted(set(newest) - {row["k"] for row in tables.a})[-1:]
        keys = [next(self.newest_keys) for _ in answered]
        tables.predict([(key, "m", y + 1) for key in keys])
        if revised is not None:
            tables.revise(newest[revised], y + 2)
        if observed := [*compress(keys, answered), *waits]:
            tables.observe([(key, y) for key in observed])
        self.look(True)

    @rule(owner=st.sampled_from(STEPS))
    def a_prediction_comes_during_a_cycle(self, owner):
        """Just after one of the steps that prove the others new."""
        original, left = getattr(*owner), [next(self.newest_keys)]

        def write_meanwhile(*arguments):
            result = original(*arguments)
            if left:
                self.tables.predict([(left.pop(), "m", 3)])
            return result

        self.tables.predict([(next(self.newest_keys), "m", 2)])
        with mock.patch.object(*owner, write_meanwhile):
            self.project.cycle(self.now)
        self.look(True)

    @precondition(lambda self: not self.tables.unique)
    @rule(key=KEYS, value=VALUES, looks=st.booleans())
    def repeat_a_prediction(self, key, value, looks):
        self.tables.predict([(key, "m", value)])
        self.look(looks)

    @rule(key=KEYS, step=st.sampled_from([(Source, "read"), (ChangeTracker, "changes")]))
    def an_actual_comes_during_a_cycle(self, key, step):
        """After the cursors have moved, or just before a bucket is read."""
        original, left = getattr(*step), [key]

        def write():
            with suppress(IndexError):
                self.tables.observe([(left.pop(), 7)])

        def write_meanwhile(*arguments):
            if step[1] == "read":
                write()
            result = original(*arguments)
            write()
            return result

        self.tables.observe([(key // EACH * EACH + (key + 1) % EACH, 2)])
        with mock.patch.object(*step, write_meanwhile):
            self.project.cycle(self.now)
        self.look(True)

    @rule(key=KEYS, survives=st.integers(0, 2))
    def kill_during_a_cycle(self, key, survives):
        writes, write = count(), SourceStore.write

        def die_or_write(*arguments, **options):
            if next(writes) == survives:
                raise KeyboardInterrupt
            return write(*arguments, **options)

        self.tables.observe([(key, 5)])
        with mock.patch.object(SourceStore, "write", die_or_write), suppress(KeyboardInterrupt):
            self.project.cycle(self.now)
        self.project.restart()
        self.look(True)

    def look(self, looks):
        if looks:
            self.now += timedelta(minutes=1)
            self.project.cycle(self.now)
            self.tables.assert_right("su"[self.tables.top % 2])


def explore(make_db, unique, examples, now=TODAY):
    """Returns how many cells took a shortcut."""
    budget = settings(max_examples=examples, stateful_step_count=10)
    with mock.patch.object(Copier, "add", autospec=True, side_effect=Copier.add) as add:
        run_state_machine_as_test(lambda: Arrivals(make_db, unique, now), settings=budget)
    return sum(len(call.args[1]) for call in add.call_args_list)


def in_sqlite(directory):
    return Db("sqlite", f"sqlite:///{directory}/source.db")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unique", "now"), [(True, TODAY), (False, TODAY), (False, NOW)], ids=["keys", "repeats", "old"]
)
def test_any_order_of_arrivals_and_kills_leaves_the_store_right(short_floor, unique, now):
    assert explore(in_sqlite, unique, 8, now) > 10


@pytest.mark.slow
def test_any_order_of_late_commits_and_kills_leaves_the_store_right():
    assert explore(in_sqlite, False, 8) > 10


@pytest.mark.parametrize(("kind", "unique"), [("postgres", True), ("postgres", False), ("mariadb", True)])
def test_any_order_of_arrivals_and_kills_leaves_the_store_right_on_a_server(new_db, short_floor, kind, unique):
    assert explore(lambda _: new_db(kind), unique, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "careless",
    [
        None,
        (waiting.WaitingKeys, "forget", lambda *_: None),
        (waiting.WaitingKeys, "take", lambda self, cell, _: cell in self),
        (NewPairsQuery, "tallies", lambda *_: ((1, 1), (1, 1))),
    ],
    ids=["all_proofs", "no_forget", "no_take", "no_tally"],
)
def test_revisions_among_new_rows_come_out_right_only_with_every_proof(project, sqlite, short_floor, careless):
    tables = Tables(sqlite, project, unique=True, now=TODAY)
    with (
        mock.patch.object(*careless) if careless else nullcontext(),
        pytest.raises(AssertionError) if careless else nullcontext(),
    ):
        for turn, keys in enumerate([[24], [2], [0, 3], [14], [3]]):
            tables.observe([(key, 7 + turn) for key in keys])
            tables.revise(50 + turn, turn)
            tables.predict([(100 * HOURS * EACH * (turn + 1) - 1, "m", 1)])
            project.cycle(TODAY)
            tables.assert_right()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@settings(max_examples=8)
@given(predicted=st.lists(KEYS, max_size=1), observed=st.lists(KEYS, max_size=2), lateness=LATENESS)
@example(predicted=[7], observed=[], lateness=-1)
@example(predicted=[], observed=[11], lateness=-1)
def test_a_full_read_of_queries_merges_whatever_rows_are_repeated(new_db, kind, predicted, observed, lateness):
    queries = {
        "predictions": P | {"table": None, "query": "SELECT * FROM p"},
        "actuals": A | {"table": None, "query": "SELECT * FROM a"},
    }
    with tempfile.TemporaryDirectory() as directory, closing(Project(Path(directory))) as project:
        tables = Tables(new_db(kind), project, unique=False, **queries)
        tables.predict([(key, "m", 8) for key in predicted])
        for key in observed:
            tables.observe([(key, 6)], lateness, in_place=False)
        project.restart()
        for file in project.directory.glob("monitor.db*"):
            file.unlink()
        project.cycle(NOW)
        tables.assert_right()


def reads_in_a_cycle(project, now=NOW):
    with mock.patch.object(Source, "read", autospec=True, side_effect=Source.read) as read:
        project.cycle(now)
    return [(call.args[1], call.args[2], any(call.args[4:])) for call in read.call_args_list]


@pytest.mark.slow
def test_first_actuals_have_no_bucket_read_again(project, any_db):
    tables = Tables(any_db, project, unique=False)
    for offset in (3, 4):
        tables.observe([(k * EACH + offset, 2) for k in range(HOURS)])
        assert reads_in_a_cycle(project) == []
    tables.assert_right()


@pytest.mark.slow
@pytest.mark.parametrize("unique", [True, False], ids=["primary_keys", "repeats"])
@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_an_open_bucket_is_read_once_and_then_only_added_to(project, new_db, kind, unique):
    db, keys = new_db(kind), range(10 * HOURS * EACH - 1, 10**4, HOURS * EACH)
    tables, reads = Tables(db, project, unique=unique, now=TODAY), []
    db.execute("CREATE INDEX by_key ON a (k)")
    project.restart()
    for i in range(0, 12, 3):
        tables.predict([(key, "m", i) for key in keys[i : i + 3]])
        tables.observe([(keys[i], 1), *([(keys[i - 1], 4)] if i else [])])
        reads.append(len(reads_in_a_cycle(project, TODAY)))
        tables.assert_right()
    assert reads == [1, 0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("table", ["p", "a"])
def test_a_late_commit_has_only_its_own_bucket_read_again(project, any_db, table):
    tables, first = Tables(any_db, project, unique=False), int(hour(0).timestamp() // 3600)
    keys = range(HOURS * EACH, HOURS * EACH * 21)
    tables.predict([(key, "m", key % 7) for key in keys])
    tables.observe([(key, 2) for key in keys[:-EACH]])
    for late in range(3):
        tables.predict([(newest := 10**5 * HOURS * EACH + late * (EACH + HOURS * EACH), "m", 1)])
        tables.observe([(newest, 1)])
        project.cycle(NOW)
        if table == "p":
            tables.predict([(10**4 * HOURS * EACH + late * EACH, "m", 9)], lateness=1)
        else:
            tables.observe([(late * EACH + 5, 9)], lateness=0)
        reads = reads_in_a_cycle(project)
        tables.assert_right()
        assert not late or reads == [(first + late, first + late + 1, False)]


@pytest.mark.parametrize("stamp", [None, 1])
def test_a_revised_prediction_is_not_added_again_because_a_row_without_a_new_stamp_came_too(
    project, sqlite, short_floor, stamp
):
    tables, keys = Tables(sqlite, project, unique=True, now=TODAY), range(10 * HOURS * EACH - 1, 10**4, HOURS * EACH)
    for key in keys[:2]:
        tables.predict([(key, "m", 1)])
        project.cycle(TODAY)
    tables.predict([(keys[2], "m", 1)])
    sqlite.execute(f"UPDATE p SET stamp = {sqlite.literal(stamp)} WHERE k = {keys[2]}")
    tables.revise(50, 9)
    project.cycle(TODAY)
    tables.assert_right()


def test_a_revision_that_keeps_its_date_stamp_is_read_with_the_day_s_other_rows(project, sqlite):
    tables = Tables(sqlite, project, unique=True)
    tables.observe([(5, 1)])
    project.cycle(NOW)
    for key in (15, 25):
        tables.observe([(5, key), (key, 1)], lateness=0)
        project.cycle(NOW)
        tables.assert_right()


def test_a_percentile_follows_the_revision_of_a_pair_without_weight(project, sqlite):
    rows = [(k, "m", hour(0), 0, int(k > 8), y, 1) for k, y in enumerate([1] * 9 + [200])]
    sqlite.create("p", "k int, m text, t instant, v float, w float, y float, stamp int", rows)
    project.configure(sqlite, predictions=P, actuals={"value": "y"}, percentiles=[50]).cycle(NOW)
    sqlite.execute("UPDATE p SET y = 100, stamp = 2 WHERE k < 9")
    assert project.cycle(NOW).overall()["m"]["p50"] == approx(100, rel=0.03)


@pytest.mark.slow
def test_a_late_commit_is_still_read_after_the_cycle_that_found_it_has_failed(project, sqlite):
    tables = Tables(sqlite, project, unique=True)
    for key in (5, 15):
        tables.observe([(key, 9)], lateness=0)
        with mock.patch.object(Source, "read", side_effect=SourceError("down")), pytest.raises(SourceError):
            project.cycle(NOW)
        project.cycle(NOW)
        tables.assert_right()


@pytest.mark.slow
def test_a_revision_is_not_taken_for_a_first_actual_where_a_prediction_has_gone(project, sqlite):
    tables = Tables(sqlite, project, unique=False)
    tables.remove("p", [25])
    tables.observe([(20, 9)], in_place=False)
    project.cycle(NOW, once=True)
    tables.assert_right()


@pytest.mark.slow
@pytest.mark.parametrize("one_table", [False, True], ids=["two_tables", "one_table"])
@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_scattered_revisions_are_read_a_few_buckets_to_a_statement(project, new_db, monkeypatch, kind, one_table):
    monkeypatch.setattr(sweep, "_GROUP_SECONDS", 1e6)
    db, keys = new_db(kind), range(300)
    actual = {k: k % 5 for k in keys}
    rows = [(k, "ab"[k % 2], hour(k // 6 * 2), "xyz"[k % 3], 1, actual[k], 1) for k in keys]
    db.create("p", "k int, m text, t instant, s text, v float, y float, stamp int", rows, "k")
    db.create("a", "k int, y float, stamp int", [(k, actual[k], 1) for k in keys], "k")
    actuals = {"value": "y"} if one_table else A
    project.configure(db, predictions=P | {"weight": None}, actuals=actuals, segments=["s"], audit="0s").cycle(
        hour(200)
    )
    db.execute(
        f"UPDATE {'p' if one_table else 'a'} SET y = k, stamp = 2 WHERE k IN ({', '.join(map(str, keys[::11]))})"
    )
    actual |= {k: k for k in keys[::11]}
    monkeypatch.setattr(sweep.ReadCost, "seconds_per_bucket", property(lambda _: 10, lambda *_: None))  # no sweep pays
    with mock.patch.object(SumsQuery, "read_together", autospec=True, side_effect=SumsQuery.read_together) as together:
        project.cycle(hour(200))
    assert together.called
    found = project.json("report", "--window", "all", "--by", "s")
    expected = Counter()
    for k in keys:
        expected["ab"[k % 2], "xyz"[k % 3]] += abs(actual[k] - 1)
    assert {(row["model"], row["value"]): row["sae"] for row in found} == expected


def test_without_room_for_the_waiting_keys_old_buckets_are_read_again(project, sqlite, monkeypatch):
    monkeypatch.setattr(waiting, "MOST_KEYS", 150)
    tables = Tables(sqlite, project, unique=True)
    for offset in (3, 4):
        tables.observe([(k * EACH + offset, 2) for k in range(HOURS)])
        read = {bucket for start, stop, _ in reads_in_a_cycle(project) for bucket in range(start, stop)}
        assert 0 < len(read) < HOURS
    tables.assert_right()


@pytest.mark.parametrize(
    ("table", "change"),
    [("a", {"y": 8}), ("a", {"y": None}), ("p", {"v": 8}), ("p", {"w": 9}), ("p", {"u": "u0"}), ("p", {"u": "new"})],
)
def test_the_audit_reads_in_full_only_what_changed_without_a_stamp(project, sqlite, table, change):
    tables = Tables(sqlite, project, unique=True, audit="auto")
    assert all(is_glance for *_, is_glance in reads_in_a_cycle(project))
    ((column, value),) = change.items()
    sqlite.execute(f"UPDATE {table} SET {column} = {sqlite.literal(value)} WHERE k = 31")
    next(row for row in getattr(tables, table) if row["k"] == 31).update(change)
    reads = [read for _ in range(3) for read in reads_in_a_cycle(project)]
    assert [stop - start for start, stop, is_glance in reads if not is_glance] == [1]
    tables.assert_right("u")


def test_the_audit_spreads_a_large_source_s_round_over_its_cycles(project, sqlite, monkeypatch):
    monkeypatch.setattr(audit_turns, "SMALL_ROWS", 10)
    Tables(sqlite, project, unique=True, audit="auto")
    first = int(hour(0).timestamp() // 3600)
    cycles = [reads_in_a_cycle(project) for _ in range(113)]
    checked = {
        i + 1: sorted(b - first for low, high, _ in own for b in range(low, high))
        for i, own in enumerate(cycles)
        if own
    }
    assert checked == {28: [0, 1], 56: [2, 3], 84: [4, 5], 112: [0, 1]}


def test_the_first_run_learns_what_a_bucket_costs(project, sqlite):
    """Else scattered revisions would pass for dearer than reading the whole history again."""
    project.configure(**Orders(sqlite, hours=400).source()).cycle()
    assert SourceStore(project.monitor.store, project.monitor.settings).progress.seconds_per_bucket > 0
