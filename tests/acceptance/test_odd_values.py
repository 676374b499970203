"""A value or a type that a database allows, but few tables hold, neither stops a source nor bends its figures."""

import pytest

from tests.world import T0, hour

P = {"table": "p", "key": "id", "time": "t", "value": "v"}
A = {"table": "a", "value": "y"}
ONE_TABLE = {"predictions": P, "actuals": {"value": "y"}}


def figures(project, *keys):
    return {model: tuple(row[key] for key in keys) for model, row in project.once().overall().items()}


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
