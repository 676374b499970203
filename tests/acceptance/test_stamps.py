"""`arrived` columns that hold odd values, change their type or start again."""

from datetime import timedelta

import pytest

from tests.world import T0, hour, statements_of

P = {"table": "p", "key": "id", "time": "t", "value": "v", "model": "m", "arrived": "stamp"}
A = {"table": "a", "key": "id", "value": "v", "arrived": "stamp"}
NOW, ROWS = hour(1000), 3000


def time_stamp(i):
    return T0 + timedelta(minutes=i)


def add(db, keys, stamp):
    """Pairs with an error of 1, a hundred keys to an hour."""
    db.insert("p", [(i, "m", hour(i // 100 % 30), 1, stamp(i)) for i in keys])
    db.insert("a", [(i, 0, stamp(i)) for i in keys])


def start(project, db, kind, stamp):
    db.create("p", f"id int, m text, t instant, v float, stamp {kind}", primary="id")
    db.create("a", f"id int, v float, stamp {kind}", primary="id")
    add(db, range(ROWS), stamp)
    project.configure(db, predictions=P, actuals=A, windows=["2h"], audit="0s").cycle(NOW)


def pairs_after_a_cycle(project):
    row = project.cycle(NOW).overall()["m"]
    assert row["mae"] == 1
    return row["n"]


def assert_idle(project):
    with statements_of(project.monitor) as statements:
        project.cycle(NOW)
    assert statements
    assert [text for text in statements if "DISTINCT" in text] == []


@pytest.mark.parametrize(
    ("engine", "kind", "stamp", "blank"),
    [
        ("sqlite", "int", int, ""),
        ("sqlite", "instant", time_stamp, ""),
        ("postgres", "text", time_stamp, ""),
        ("postgres", "text", str, ""),
        ("mariadb", "local", time_stamp, "0000-00-00 00:00:00"),
    ],
)
@pytest.mark.parametrize("blanks", [ROWS - 5, 5], ids=["mostly_blank", "few_blank"])
@pytest.mark.slow
def test_new_rows_are_found_with_and_beside_blank_stamps(project, new_db, engine, kind, stamp, blank, blanks):
    db = new_db(engine)
    start(project, db, kind, lambda i: blank if i < blanks else stamp(i))
    add(db, range(4000, 5000), lambda _: blank)
    assert pairs_after_a_cycle(project) == ROWS + 1000
    add(db, [5000], stamp)
    assert pairs_after_a_cycle(project) == ROWS + 1001
    add(db, [5001], lambda _: blank)
    assert pairs_after_a_cycle(project) == ROWS + 1002
    assert_idle(project)


@pytest.mark.parametrize(("before", "after"), [(int, time_stamp), (time_stamp, int)], ids=["to_text", "to_numbers"])
def test_new_rows_are_found_when_sqlite_stamps_change_their_kind(project, sqlite, before, after):
    start(project, sqlite, "int", before)
    for batch, keys in enumerate([range(4000, 4010), range(5000, 6500), range(7000, 7001)]):
        add(sqlite, keys, after)
        assert pairs_after_a_cycle(project) == ROWS + [10, 1510, 1511][batch]
    assert_idle(project)


@pytest.mark.parametrize(
    ("engine", "change"), [("postgres", "ALTER stamp TYPE text"), ("mariadb", "MODIFY stamp VARCHAR(40)")]
)
def test_new_rows_are_found_when_the_column_is_given_another_type(project, new_db, engine, change):
    start(project, db := new_db(engine), "int", int)
    db.execute(f"ALTER TABLE p {change}", f"ALTER TABLE a {change}")
    add(db, [4000], str)
    assert pairs_after_a_cycle(project) == ROWS + 1
    add(db, [4001], time_stamp)
    assert pairs_after_a_cycle(project) == ROWS + 2


@pytest.mark.slow
def test_new_rows_are_found_when_the_sequence_starts_again(project, db, caplog):
    start(project, db, "int", lambda i: i + 1)
    added = 0
    for count in (3, 1500, 1, 1600, 1):  # up through the old stamps, and past them
        add(db, range(10_000 + added, 10_000 + added + count), lambda i: i - 9999)
        added += count
        assert pairs_after_a_cycle(project) == ROWS + added
        project.restart()
    assert "has started again" in caplog.text
    assert_idle(project.cycle(NOW))


def test_a_table_that_is_loaded_anew_from_stamp_one_is_read_anew(project, sqlite):
    start(project, sqlite, "int", lambda i: i + 1)
    sqlite.execute("UPDATE a SET stamp = 2500 WHERE stamp > 2500", "UPDATE a SET v = 3 WHERE id = 7")
    assert project.cycle(NOW).overall()["m"]["max_error"] == 2
