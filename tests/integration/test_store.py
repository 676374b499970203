import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from monitor.base.errors import StoreError
from monitor.config.values import parse_url
from monitor.store import tables
from monitor.store.database import Store
from monitor.store.source_store import SourceStore
from tests.synthetic import source_settings
from tests.world import hour


@pytest.fixture(params=["sqlite", "postgres"])
def store_db(request, new_db):
    return new_db(request.param)


def test_the_migrations_build_the_declared_schema(store_db):
    with Store(parse_url(store_db.url)) as store:
        assert (store.migrate(), store.migrate()) == (True, False)
        with store.connect() as connection:
            context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
            assert compare_metadata(context, tables.metadata) == []


def test_a_writer_that_missed_a_write_is_refused(store_db):
    with Store(parse_url(store_db.url)) as store:
        store.migrate()
        SourceStore(store, source_settings()).save()
        first, second = SourceStore(store, source_settings()), SourceStore(store, source_settings())
        first.save()
        with pytest.raises(StoreError, match="another process has written"):
            second.save()


def test_all_three_histories_are_kept_in_either_store(project, sqlite, store_db):
    rows = [(i, hour(i), "Oslo" if i % 2 else "Rome", i, 0) for i in range(4)]
    sqlite.create("p", "id int, t instant, city text, v float, y float", rows)
    project.configure(
        sqlite,
        top={"store": store_db.url},
        predictions={"table": "p", "key": "id", "time": "t", "value": "v"},
        actuals={"value": "y"},
        segments=["city"],
        alerts=[{"name": "high", "metric": "mae", "above": 1}],
    ).once()
    sqlite.execute("UPDATE p SET y = v WHERE id = 3")
    assert project.once().call("rebuild", "s").status == 0
    assert [row["mae"] for row in project.json("report", "--window", "24h", "--by", "city")] == [0.5, 1]
    assert [row["mae"] for row in project.json("history", "--window", "24h", "--as-reported")] == [1.5]
    assert [row["state"] for row in project.json("alerts", "--all") if row["alert"] == "high"] == ["resolved"]
