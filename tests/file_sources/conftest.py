import pytest

from airflow_streams_provider import Files
from tests.support.streams import run
from tests.surfaces.conftest import connect, metadata, run_dag  # noqa: F401


@pytest.fixture(scope="module")
def shared_pg(new_shared_db):
    return new_shared_db("postgres")


@pytest.fixture
def pg(shared_pg):
    """An empty database that costs less than a new one."""
    return shared_pg.run("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")


@pytest.fixture(params=["postgres", "mariadb", "sqlite"])
def db(request, new_db):
    return request.getfixturevalue("pg") if request.param == "postgres" else new_db(request.param)


@pytest.fixture
def save(tmp_path):
    def write(content, name="t.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load(pg, save):
    """Load a file into table t, which has the given columns or else is new, and return its rows."""

    def rows(content, name="t.csv", into=None, **options):
        pg.run("DROP TABLE IF EXISTS t", *[f"CREATE TABLE t ({into})"] * bool(into))
        run(Files(save(content, name), **options), pg, schema_policy="create_missing_only")
        return pg.rows("SELECT * FROM t")

    return rows
