import re
from collections.abc import Iterator
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from monitor.base.garbage import collect_safely
from tests.servers import MariaDB, Postgres, Trino
from tests.world import Db, Project

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
collect_safely()  # tests also run cycles without going through the command
_schemas = count()


def pytest_collection_modifyitems(items):
    """Marks for `make quick` the tests that need no server, less those marked `slow`."""
    for item in items:
        needs = {*item.fixturenames, *re.findall(r"[a-z]+", item.name)}
        if not needs & {"postgres", "mariadb", "trino"} and not item.get_closest_marker("slow"):
            item.add_marker("quick")


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb() -> Iterator[MariaDB]:
    with MariaDB() as server:
        yield server


@pytest.fixture(scope="session")
def trino_catalog(postgres: Postgres) -> str:
    """The PostgreSQL database that Trino shows as the catalog `pg`."""
    return postgres.create_database()


@pytest.fixture(scope="session")
def trino(trino_catalog: str) -> Iterator[Trino]:
    with Trino(trino_catalog) as server:
        yield server


@pytest.fixture
def new_db(request, tmp_path):
    """Makes an empty database of the given kind."""

    def make(kind):
        if kind in ("sqlite", "duckdb"):
            return Db(kind, f"{kind}:///{tmp_path}/source{next(_schemas)}.{kind}")
        if kind != "trino":
            return Db(kind, request.getfixturevalue(kind).create_database())
        catalog, schema = request.getfixturevalue("trino_catalog"), f"test{next(_schemas)}"
        server = request.getfixturevalue("trino").url.split("/")[2]
        db = Db(kind, f"trino://{server}/pg/{schema}", f"{catalog}?options=-csearch_path={schema}")
        db.execute(f"CREATE SCHEMA {schema}")
        return db

    return make


@pytest.fixture(params=["sqlite", "postgres", "mariadb", "duckdb", "trino"])
def any_db(request, new_db):
    return new_db(request.param)


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def db(request, new_db):
    return new_db(request.param)


@pytest.fixture
def sqlite(new_db):
    return new_db("sqlite")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    yield project
    project.close()
