from collections.abc import Iterator

import pytest

from tests.servers import MariaDB, Postgres, Trino


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb() -> Iterator[MariaDB]:
    with MariaDB() as server:
        yield server


@pytest.fixture(scope="session")
def trino(postgres: Postgres) -> Iterator[Trino]:
    with Trino(postgres.create_database()) as server:
        yield server
