import pytest


@pytest.fixture
def duck(new_db):
    return new_db("duckdb")


@pytest.fixture
def other(new_db):
    """A second file, as the source."""
    return new_db("duckdb")


@pytest.fixture
def shop(new_db):
    return new_db("sqlite").run(
        "CREATE TABLE items (id integer PRIMARY KEY, name text)", "INSERT INTO items VALUES (1, 'one'), (2, 'two')"
    )
