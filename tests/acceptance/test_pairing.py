"""Which rows pair up, whatever their types and however often they repeat."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from pytest import approx

from monitor.source.pairing.pairs import pairs
from monitor.source.pairing.totals import aggregates, by_bucket
from tests.world import T0, Db, hour

P = {"table": "p", "key": "id", "time": "t", "value": "v"}
A = {"table": "a", "key": "id", "value": "v"}


def pick(row, *keys):
    return tuple(row[key] for key in keys)


def per_bucket(project, window="1h", key="n"):
    return {row["start"]: row[key] for row in project.json("history", "--window", window)}


def test_the_last_actual_to_arrive_counts_and_repeats_count_once(project, any_db):
    any_db.create("p", "id int, t instant, v float, stamp int", [(i, T0, 10, 1) for i in (1, 2, 2, 3, 4, 5)])
    any_db.insert("p", [(5, T0, 20, 2), (6, T0, 1, 1), (6, T0, 2, 1), (7, T0, 10, 1)])
    actuals = [(1, 99, 1), (1, 9, 2), (2, 8, 1), (2, 8, 1), (3, 1, 5), (3, 2, 5), (4, 7, 1), (4, None, 2), (5, 16, 1)]
    any_db.create("a", "id int, v float, stamp int", [*actuals, (6, 1, 1), (1, 50, None)])
    project.configure(any_db, predictions=P | {"arrived": "stamp"}, actuals=A | {"arrived": "stamp"})
    found = project.once().overall()["s"]
    assert pick(found, "n", "sae", "excluded", "matched") == (3, 1 + 2 + 4, {"conflict": 2}, approx(5 / 7))


def test_several_models_versions_and_issue_times_share_one_actual(project, any_db):
    rows = [(1, T0, 11, "a", "v1", hour(-1)), (1, T0, 12, "a", "v2", hour(-1)), (1, T0, 13, "a", "v2", hour(-25.5))]
    any_db.create(
        "p", "id int, t instant, v float, m text, ver text, made instant", [*rows, (1, T0, 5, "b", None, None)]
    )
    any_db.create("a", "id int, v float", [(1, 10)], primary="id")
    project.configure(any_db, predictions=P | {"model": "m", "version": "ver", "issued": "made"}, actuals=A).once()
    assert {model: row["sae"] for model, row in project.overall().items()} == {"a": 6, "b": 5}
    for breakdown, expected in (
        ("version", {"v1": 1, "v2": 5, "(none)": 5}),
        ("horizon", {"1h": 3, "25h": 3, "(none)": 5}),
    ):
        assert {
            row["value"]: row["sae"] for row in project.json("report", "--window", "all", "--by", breakdown)
        } == expected


def test_text_that_is_no_number_is_left_out_and_counted(project, any_db):
    values = ["12.5", " 7 ", "1e1", "n/a", "12abc", "NaN", "inf", "", None]
    any_db.create("p", "id int, t instant, v float, y text", [(i, T0, 10, y) for i, y in enumerate(values)])
    found = project.configure(any_db, predictions=P, actuals={"value": "y"}).once().overall()["s"]
    assert pick(found, "n", "sae", "excluded", "matched") == (3, 5.5, {"not_finite": 4}, approx(7 / 9))


@pytest.mark.parametrize("kind", ["postgres", "duckdb", "trino"])
def test_nan_infinity_and_negative_weights_are_left_out_and_counted(project, new_db, kind):
    db = new_db(kind)
    rows = [
        (1, 2, 2),
        ("NaN", 2, 1),
        (1, "Infinity", 1),
        (None, 2, 1),
        (1, 1e300, 1),
        (1, 2, -1),
        (1, 2, None),
        (1e-320, 4, 1),
    ]
    db.create("p", "id int, t instant, v float, y float, w float", [(i, T0, *row) for i, row in enumerate(rows)])
    found = project.configure(db, predictions=P | {"weight": "w"}, actuals={"value": "y"}).once().overall()["s"]
    assert pick(found, "n", "mae", "excluded") == (2, 2, {"not_finite": 5, "negative_weight": 1})


def test_values_that_differ_never_share_a_series(project, any_db):
    names = ["Model", "model", "model ", "", None, "(none)", "ünï 模型", 'it\'s "50%" :x\\']
    any_db.create("p", "id int, t instant, v float, y float, m text", [(i, T0, i, 0, m) for i, m in enumerate(names)])
    project.configure(any_db, predictions=P | {"model": "m"}, actuals={"value": "y"}, segments=["m"]).once()
    expected = {name: i for i, name in enumerate([*names[:4], "(none)", "\\(none)", *names[6:]])}
    assert {model: row["mae"] for model, row in project.overall().items()} == expected
    assert {row["value"]: row["mae"] for row in project.json("report", "--window", "all", "--by", "m")} == expected


def test_models_of_several_columns_stay_apart(project, sqlite):
    rows = [(1, T0, 1, 0, "a/b", "c"), (2, T0, 2, 0, "a", "b/c"), (3, T0, 3, 0, "a", "b")]
    sqlite.create("p", "id int, t instant, v float, y float, m text, n text", rows)
    found = project.configure(sqlite, predictions=P | {"model": ["m", "n"]}, actuals={"value": "y"}).once().overall()
    assert {model: row["mae"] for model, row in found.items()} == {"a\\/b/c": 1, "a/b\\/c": 2, "a/b": 3}


def test_keys_join_exactly_also_across_types(project, any_db):
    any_db.create("p", "id text, n int, t instant, v float", [("aB", 1, T0, 10), ("Ab", 1, T0, 20), ("x", 2, T0, 5)])
    any_db.create("a", "id text, n text, v float", [("aB", "1", 11), ("Ab", "1", 22), ("x", "3", 5)])
    found = (
        project.configure(any_db, predictions=P | {"key": ["id", "n"]}, actuals=A | {"key": ["id", "n"]})
        .once()
        .overall()
    )
    assert pick(found["s"], "n", "sae") == (2, 3)


LAST_MOMENT = hour(1) - timedelta(microseconds=100)
TIME_COLUMNS = {
    "instant": ("instant", lambda at: at),
    "local": ("local", lambda at: at.replace(tzinfo=None)),
    "zulu": ("text", lambda at: at.replace(tzinfo=None).isoformat() + "Z"),
    "offset": ("text", lambda at: at.astimezone(ZoneInfo("Asia/Kolkata")).isoformat(" ")),
    "short_offset": ("text", lambda at: at.astimezone(ZoneInfo("America/Lima")).isoformat(" ")[:-3]),
    "bare_offset": ("text", lambda at: at.astimezone(ZoneInfo("Pacific/Auckland")).strftime("%Y-%m-%dT%H:%M:%S.%f%z")),
    "seconds": ("float", lambda at: at.timestamp()),
    "micros": ("int", lambda at: round(at.timestamp() * 1e6)),
}


def test_every_kind_of_time_gives_the_same_buckets_and_joins_with_every_other(project, any_db):
    times = [T0, LAST_MOMENT, hour(1), hour(30)]
    columns = ", ".join(f"at_{name} {kind}" for name, (kind, _) in TIME_COLUMNS.items())
    for table, value in (("p", 1), ("a", 0)):
        any_db.create(
            table, f"v float, {columns}", [(value, *(spell(at) for _, spell in TIME_COLUMNS.values())) for at in times]
        )
    names = [f"at_{name}" for name in TIME_COLUMNS]
    sources = [
        {
            "name": mine,
            "url": any_db.url,
            "predictions": P | {"key": mine, "time": mine},
            "actuals": A | {"key": theirs},
        }
        for mine, theirs in zip(names, [*names[3:], *names[:3]], strict=True)
    ]
    project.configure(top={"sources": sources}).once()
    for name in names:
        rows = project.json("history", "--window", "1h", "--source", name)
        assert [(row["start"][8:13], row["n"]) for row in rows] == [("04T00", 2), ("04T01", 1), ("05T06", 1)], name


@pytest.mark.parametrize("kind", ["TIMESTAMP_NS", "TIMESTAMP_S"])
def test_timestamps_of_any_precision_serve_as_time_and_stamp(project, new_db, kind):
    db = new_db("duckdb")
    db.create("p", f"id int, t {kind}, v float", [(1, "2024-03-04 00:59:59.000000123", 1)])
    project.configure(db, predictions=P | {"arrived": "t"}, actuals={"value": "v"}, audit="0s").cycle()
    db.insert("p", [(2, "2024-03-04 01:00:00", 1)])
    assert list(per_bucket(project.cycle()).values()) == [1, 1]


def test_epoch_milliseconds_and_mixed_spellings(project, sqlite):
    spellings = [
        "2024-03-04",
        "2024-03-04 00:30",
        "2024-03-04T00:10:00Z",
        "2024-03-03 19:20:00-05:00",
        "2024-03-04 01:00:00",
    ]
    sqlite.create(
        "p", "id int, t text, ms int, v float", [(i, t, int(T0.timestamp()) * 1000, 1) for i, t in enumerate(spellings)]
    )
    project.configure(sqlite, predictions=P, actuals={"value": "v"}).once()
    assert per_bucket(project) == {"2024-03-04T00:00:00Z": 4, "2024-03-04T01:00:00Z": 1}
    project.configure(sqlite, predictions=P | {"time": "ms"}, actuals={"value": "v"}).once()
    assert per_bucket(project) == {"2024-03-04T00:00:00Z": 5}


@pytest.mark.parametrize("column", ["at_instant", "at_local", "at_text"])
def test_no_pair_is_lost_or_doubled_when_the_clocks_change(project, any_db, column):
    berlin = ZoneInfo("Europe/Berlin")
    days = [datetime(2023, month, day, tzinfo=berlin).astimezone(UTC) for month, day in ((3, 25), (10, 28))]
    times = [
        (day + timedelta(hours=i)).astimezone(berlin)
        for day, hours in zip(days, (71, 73), strict=True)
        for i in range(hours)
    ]
    rows = [(i, at, at.replace(tzinfo=None), at.strftime("%Y-%m-%d %H:%M:%S"), 1) for i, at in enumerate(times)]
    any_db.create("p", "id int, at_instant instant, at_local local, at_text text, v float", rows)
    # MariaDB's DATETIME has no zone, so the table says that its instants are in UTC.
    zone = {"timezone": "UTC"} if column == "at_instant" else {}
    project.configure(
        any_db, predictions=P | {"time": column} | zone, actuals={"value": "v"}, timezone=berlin.key, bucket="1d"
    )
    assert per_bucket(project.once(), "1d") == {
        **{"2023-03-24T23:00:00Z": 24, "2023-03-25T23:00:00Z": 23, "2023-03-26T22:00:00Z": 24},
        **{"2023-10-27T22:00:00Z": 24, "2023-10-28T22:00:00Z": 25, "2023-10-29T23:00:00Z": 24},
    }


def test_local_times_join_instants_of_another_zone(project, any_db):
    any_db.create("p", "t local, v float", [(datetime(2024, 1, 10, 7), 1), (datetime(2024, 7, 10, 8), 2)])
    any_db.create("a", "t local, v float", [(datetime(2024, month, 10, 12), 0) for month in (1, 7)])
    project.configure(any_db, predictions=P | {"key": "t", "timezone": "America/New_York"}, actuals=A | {"key": "t"})
    assert per_bucket(project.once(), key="mae") == {"2024-01-10T12:00:00Z": 1, "2024-07-10T12:00:00Z": 2}


def test_months_as_buckets_seasons_and_horizons(project, any_db):
    ends = [date(2023 + (m + 1) // 12, (m + 1) % 12 + 1, 1) - timedelta(days=1) for m in range(15)]
    any_db.create("a", "t date, v float", [(end, 10 * i) for i, end in enumerate(ends)])
    any_db.create("p", "t date, v float, made date", [(ends[i], 10 * i + 6, ends[i - 2]) for i in (12, 13, 14)])
    project.configure(
        any_db,
        predictions=P | {"key": "t", "issued": "made"},
        actuals=A | {"key": "t"},
        bucket="1mo",
        windows=["2mo", "1y"],
        timezone="America/Chicago",
        forecast={"season": "12mo"},
    )
    two_months, year = project.once().json("report", "--by", "horizon")
    assert pick(two_months, "start", "end", "n") == ("2024-02-01T06:00:00Z", "2024-04-01T05:00:00Z", 2)
    assert pick(year, "value", "n", "mase") == ("2mo", 3, approx(6 / 120))


def test_an_absent_actual_takes_the_missing_value_once_its_bucket_has_some(project, any_db):
    any_db.create("p", "sku text, t instant, v float", [(sku, hour(t), 3) for sku in "xy" for t in range(3)])
    any_db.create("a", "sku text, t instant, v float", [("x", hour(0), 5), ("unpredicted", hour(1), 1)])
    mapping = {"predictions": P | {"key": ["sku", "t"]}, "actuals": A | {"key": ["sku", "t"], "missing": 0}}
    found = project.configure(any_db, **mapping, forecast={"season": "1h"}).once().overall()["s"]
    assert pick(found, "n", "sae", "matched") == (4, 2 + 3 + 3 + 3, approx(4 / 6))
    assert found["mase"] == approx((11 / 4) / (5 / 2))  # in hour 1, x fell from 5 to 0 and y stayed at 0


def test_missing_sales_count_in_a_series_scale(project, db):
    db.create("p", "sku text, t instant, v float", [("x", hour(4), 3)])
    db.create(
        "a",
        "sku text, t instant, v float",
        [("x", hour(0), 6), ("x", hour(4), 1), *(("y", hour(t), 1) for t in range(4))],
    )
    mapping = {"predictions": P | {"key": ["sku", "t"]}, "actuals": A | {"key": ["sku", "t"], "missing": 0}}
    project.configure(db, **mapping, forecast={"season": "1h", "scale_until": hour(4).isoformat()})
    assert project.once().overall()["s"]["mase"] == approx(2 / (6 / 3))


def test_time_under_actuals_follows_the_actual_that_counts(project, any_db):
    any_db.create("p", "id int, v float, stamp int", [(i, 10, 1) for i in range(1, 5)])
    any_db.create("a", "id int, t instant, v float, stamp int", [(1, hour(0), 9, 1), (2, hour(0), 8, 1)])
    predictions = {"table": "p", "key": "id", "value": "v", "arrived": "stamp"}
    project.configure(
        any_db, predictions=predictions, actuals=A | {"time": "t", "arrived": "stamp"}, audit="0s"
    ).cycle()
    any_db.insert("a", [(1, hour(5), 5, 2), (3, hour(1), 7, 2), (3, hour(2), 7, 2)])
    assert per_bucket(project.cycle(), key="sae") == {"2024-03-04T00:00:00Z": 2, "2024-03-04T05:00:00Z": 5}
    assert pick(project.overall()["s"], "matched", "excluded") == (None, {"conflict": 1})


def test_queries_and_expressions_reach_the_database_untouched(project, any_db):
    any_db.create("p", "id int, t instant, v float, note text", [(1, T0, 100, "50% :off"), (2, T0, 100, "no")])
    any_db.create("a", "id int, v float, city text", [(1, 7, "Oslo"), (2, 8, "Rome")])
    query = "SELECT * FROM p -- not a :parameter\nWHERE note LIKE '50% :off';"
    doubled = f"v{'::int' if any_db.kind == 'postgres' else ''} * 2 % 1000 -- a comment"
    project.configure(
        any_db,
        predictions={"query": query, "key": "ID", "time": "t", "value": {"sql": doubled}},
        actuals={"table": "A", "value": {"sql": "p.v + a.v"}},
        segments=["city", {"name": "kind", "sql": "CASE WHEN note LIKE '%:off' THEN 'offer' END"}],
    )
    project.once()
    for breakdown, value in (("city", "Oslo"), ("kind", "offer")):
        assert [pick(row, "value", "mae") for row in project.json("report", "--window", "all", "--by", breakdown)] == [
            (value, 93)
        ]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_a_query_cannot_write(project, new_db, kind):
    db = new_db(kind)
    db.create("p", "id int, t instant, v float", [(1, T0, 1)])
    project.configure(db, predictions=P, actuals={"value": "v"}).cycle()
    with pytest.raises(Exception, match=r"(?i)read.?only"):
        project.monitor.source.database.run(lambda connection: connection.exec_driver_sql("DELETE FROM p"))


def test_rows_from_the_far_future_and_without_a_time_move_nothing(project, new_db):
    db = new_db("postgres")
    times = [T0, datetime(2099, 1, 1, tzinfo=UTC), "9999-12-31", "infinity", None]
    db.create("p", "id int, t instant, v float, y float", [(i, t, 1 + 99 * i, 0) for i, t in enumerate(times)])
    result = project.configure(db, predictions=P | {"arrived": "t"}, actuals={"value": "y"}).call("run", "--once")
    assert "1 rows have no readable time" in result.err
    assert {pick(row, "end", "mae") for row in project.once().json("report")} == {("2024-03-04T01:00:00Z", 1)}


def test_trino_joins_two_catalogs_and_filters_in_the_connector(project, new_db):
    db = new_db("trino")
    db.create("p", "id int, t instant, v float", [(i, hour(i), i) for i in range(48)])
    with Db("trino", db.url).engine.connect() as connection:
        connection.exec_driver_sql("CREATE TABLE memory.default.zeros AS SELECT id, 0e0 AS v FROM p").all()
    project.configure(db, predictions=P, actuals=A | {"table": "memory.default.zeros"}).cycle()
    assert pick(project.overall()["s"], "n", "mae") == (48, 23.5)

    source, start = project.monitor.source, T0.timestamp()
    scope = source.scope(start, start + 3600)
    statement = by_bucket(scope, found := pairs(scope), aggregates(source.settings.catalog, found))
    text = statement.params(scope.bounds.values({"pairs": (start, start + 3600)})).compile(source.database.engine)
    explain = "EXPLAIN " + str(text).replace("?", "TIMESTAMP '{}'").format(*map(text.params.get, text.positiontup))
    plan = source.database.run(lambda connection: connection.exec_driver_sql(explain).scalar())
    assert "constraint on [t]" in plan


@pytest.mark.parametrize("key", ["BIGINT PRIMARY KEY", "BIGINT UNIQUE", "BIGINT", "REAL PRIMARY KEY"])
def test_serial_keys_lose_no_row_at_the_ends_of_their_range(project, new_db, key):
    """PostgreSQL gets bounds on such keys. The rows lie on both sides of 1970, and right on the buckets' edges."""
    db, start, shift = new_db("postgres"), datetime(1969, 12, 31, 20, tzinfo=UTC), 0.1 if "REAL" in key else 0
    rows = [((i ^ 3) + shift, start + timedelta(minutes=10 * i), i) for i in range(60)]
    keyless = [] if "PRIMARY" in key else [(None, start, 0)]
    db.create("p", f"id {key}, t instant, v float", rows + keyless)
    db.create("a", f"id {key.split()[0]}, v float", [(row[0], 0) for row in rows if row[2] % 6 != 2], primary="id")
    history = project.configure(db, predictions=P, actuals=A).once().json("history", "--window", "1h")
    assert [row["sae"] for row in history] == [sum(range(6 * h, 6 * h + 6)) - (6 * h + 2) for h in range(10)]
    assert [row["matched"] for row in history] == approx([5 / (6 + len(keyless))] + [5 / 6] * 9)
