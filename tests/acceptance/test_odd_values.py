"""A value or a type that a database allows, but few tables hold, neither stops a source nor bends its figures."""

import pytest

from tests.starting import figures
from tests.world import T0, hour

P = {"table": "p", "key": "id", "time": "t", "value": "v"}
A = {"table": "a", "value": "y"}
ONE_TABLE = {"predictions": P, "actuals": {"value": "y"}}


def findings(project):
    return {finding["check"]: finding for finding in project.json("check")}


def test_text_times_that_do_not_exist_are_left_out_and_counted(project, any_db):
    real = ["2024-02-29 10:00:00", "2000-02-29", "2024-03-31T23:59:59Z", "2024-04-30 00:00:00"]
    unreal = ["2026-02-30", "2023-02-29 10:00:00", "2024-04-31 10:00:00", "2024-03-04 24:30:00", "2024-13-01"]
    any_db.create("p", "id int, t text, v float, y float", [(i, t, 2, 1) for i, t in enumerate(real + unreal)])
    assert figures(project.configure(any_db, **ONE_TABLE), "n", "mae") == {"s": (4, 1)}
    assert findings(project)["time"]["value"] == 5


def test_postgres_numerics_beyond_a_double_are_left_out_or_zero(project, new_db):
    db = new_db("postgres")
    rows = [(1, T0, 2, 1), (2, T0, 2, "1e400"), (3, T0, "-1e400", 1), (4, T0, "1e-400", 3), (5, T0, 1, "NaN")]
    db.create("p", "id int, t instant, v NUMERIC, y NUMERIC", rows)
    assert figures(project.configure(db, **ONE_TABLE), "n", "sae", "excluded") == {"s": (2, 4, {"not_finite": 3})}


def test_postgres_primary_key_does_not_cover_inheriting_tables(project, new_db):
    db = new_db("postgres")
    db.create("p", "id int, t instant, v float", [(1, T0, 10)], primary="id")
    db.create("a", "id int, y float, written instant", primary="id")
    db.execute("CREATE TABLE march () INHERITS (a)", "CREATE TABLE april () INHERITS (a)")
    db.insert("march", [(1, 5, hour(1))])
    db.insert("april", [(1, 9, hour(2))])
    assert figures(project.configure(db, predictions=P, actuals=A | {"arrived": "written"}), "n", "mae") == {
        "s": (1, 1)
    }


@pytest.mark.parametrize("blind", ["TEXT COLLATE blind", "CITEXT"])
def test_postgres_text_that_ignores_case_keeps_models_and_keys_apart(project, new_db, blind):
    db = new_db("postgres")
    collation = "COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
    db.execute(f"CREATE {'EXTENSION citext' if blind == 'CITEXT' else collation}")
    rows = [(f"{'kK'[i % 2]}{i // 2}", ["Eta", "eta"][i % 2], hour(i // 20), i + 1 + i % 2) for i in range(1000)]
    db.create("p", f"id {blind}, model {blind}, t instant, v float", rows)
    db.create("a", f"id {blind}, y float", [(row[0], i) for i, row in enumerate(rows)])
    project.configure(db, predictions=P | {"model": "model"}, actuals=A)
    assert figures(project, "n", "mae") == {"Eta": (500, 1), "eta": (500, 2)}


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "duckdb"])
def test_enum_of_numbers_gives_its_value_and_not_its_position(project, new_db, kind):
    db, enum = new_db(kind), "ENUM ('0', '5', '10')"
    if kind == "postgres":
        db.execute(f"CREATE TYPE grade AS {enum}")
        enum = "grade"
    db.execute(f"CREATE TABLE p (id INT, t DATE, v FLOAT, y {enum})")
    db.insert("p", [(i, T0.date(), 11, y) for i, y in enumerate(["0", "5", "10"])])
    assert figures(project.configure(db, **ONE_TABLE), "n", "sae") == {"s": (3, 18)}


ID = "6f9619ff-8b86-d011-b42d-00c04fc964ff"
TYPED_KEYS = [
    ("*", "int", "106", "text", "'106.0'"),
    ("*", "float", "106", "text", "'106'"),
    ("*", "text", "'01'", "DECIMAL(9,2)", "1"),
    ("*", "int", "1234567890123456789", "text", "'1234567890123456789'"),
    ("postgres duckdb", "BOOLEAN", "true", "int", "1"),
    ("postgres duckdb", "UUID", f"'{ID}'", "text", f"'{ID.upper()}'"),
    ("postgres", "UUID", f"'{ID}'", "BYTEA", f"'\\x{ID.replace('-', '')}'"),
    ("sqlite mariadb", "BINARY(16)", f"X'{ID.replace('-', '')}'", "text", f"'{ID}'"),
]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb", "duckdb"])
def test_keys_that_name_the_same_thing_in_another_type_join(project, new_db, kind):
    keys = [key for key in TYPED_KEYS if key[0] == "*" or kind in key[0]]
    db, names = new_db(kind), [f"k{i}" for i in range(len(keys))]
    for table, at in (("p", 1), ("a", 3)):
        db.create(table, ", ".join(f"k{i} {key[at]}" for i, key in enumerate(keys)) + ", t date, v float, y float")
        row = ", ".join(key[at + 1] for key in keys) + ", '2024-03-04', 2, 1"
        db.execute(f"INSERT INTO {table} VALUES ({row})")
    db.execute(f"INSERT INTO a VALUES ({row.replace('56789', '56788')}0)")  # equal as doubles, but another key
    assert figures(project.configure(db, predictions=P | {"key": names}, actuals=A), "n", "mae") == {"s": (1, 1)}


def test_ids_that_pandas_wrote_beside_a_gap_join(project):
    (project.directory / "p1.csv").write_text("id,t,v\n105,2024-03-04,2\n1.50,2024-03-04,2\n")
    (project.directory / "p2.csv").write_text("id,t,v\n106.0,2024-03-04,2\n,2024-03-04,2\n107.0,2024-03-04,2\n")
    (project.directory / "a.csv").write_text("id,y\n105,1\n106,1\n107,1\n1.5,9\n")
    project.configure(predictions=P | {"table": None, "file": "p*.csv"}, actuals={"file": "a.csv", "value": "y"})
    assert figures(project, "n", "mae") == {"s": (3, 1)}


def test_text_key_that_mostly_looks_like_dates_joins_every_row(project, db):
    keys = [f"{1700 + i}-01-01" for i in range(300)] + ["backfill", "2024-01-01-b", "2024-01-01-c"]
    db.create("p", "id text, t instant, v float", [(key, T0, i + 1) for i, key in enumerate(keys)])
    db.create("a", "id text, y float", [(key, i) for i, key in enumerate(keys)])
    assert figures(project.configure(db, predictions=P, actuals=A), "n", "mae") == {"s": (303, 1)}


def test_keys_whose_types_cannot_meet_are_named_from_both_sides(project, new_db):
    db = new_db("duckdb")
    db.create("p", "id UUID, t instant, v float", [(ID, T0, 1)])
    db.create("a", "ref int, y float", [(7, 1)])
    result = project.configure(db, predictions=P, actuals=A | {"key": "ref"}).call("run", "--once")
    assert result.status == 2
    assert f"in p, id holds UUIDs such as '{ID}', and in a, ref holds numbers such as '7'" in result.err


@pytest.mark.parametrize("first", [2015, 540, 19_786, 202_403])
def test_time_too_small_for_an_epoch_is_refused_by_name(project, sqlite, first):
    sqlite.create("p", "id int, t int, v float, y float", [(i, first + i, 2, 1) for i in range(5)])
    result = project.configure(sqlite, **ONE_TABLE).call("run", "--once")
    assert (result.status, f"t holds numbers such as '{first}'" in result.err) == (2, True)


@pytest.mark.parametrize(("usual", "stray"), [(1, 1000), (1000, 1), (1, None)])
def test_times_unlike_the_sample_are_counted(project, sqlite, usual, stray):
    seconds = int(T0.timestamp())
    rows = [(i, seconds * usual, 2, 1) for i in range(300)] + [(300, seconds * stray if stray else T0, 2, 1)]
    sqlite.create("p", "id int, t int, v float, y float", rows)
    assert findings(project.configure(sqlite, **ONE_TABLE))["time"]["value"] == 1


@pytest.mark.parametrize(
    ("column", "value", "word"),
    [("INTERVAL", "5 minutes", "intervals"), ("MONEY", "4.5", "money"), ("INT[]", "{1}", "lists")],
)
def test_postgres_value_of_another_type_is_named_with_its_cure(project, new_db, column, value, word):
    db = new_db("postgres")
    db.create("p", f"id int, t instant, v float, y {column}", [(1, T0, 2, value)])
    result = project.configure(db, **ONE_TABLE).call("run", "--once")
    assert (result.status, f"y holds {word}" in result.err, "{sql: …}" in result.err) == (2, True, True)
