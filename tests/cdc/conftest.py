import pytest

from tests.support.databases import SERVERS

from .replica import Replica

ROUTES = [("postgres", "postgres"), ("postgres", "mariadb"), ("postgres", "sqlite")]
ROUTES += [("mariadb", "postgres"), ("mariadb", "mariadb"), ("mariadb", "sqlite"), ("mysql", "mysql")]


@pytest.fixture
def new_replica(new_db):
    return lambda source, target: Replica(new_db(source), new_db(target))


@pytest.fixture(params=ROUTES, ids="-".join)
def replica(request, new_replica):
    return new_replica(*request.param)


@pytest.fixture(params=SERVERS)
def from_each(request, new_replica):
    return new_replica(request.param, "postgres")


@pytest.fixture
def from_postgres(new_replica):
    return new_replica("postgres", "postgres")


@pytest.fixture(params=["mariadb", "mysql"])
def from_mysql(request, new_replica):
    return new_replica(request.param, "postgres")
