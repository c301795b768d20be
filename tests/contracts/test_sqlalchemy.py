"""What engines/generic/sqlalchemy_internals.py assumes of SQLAlchemy. No server is needed."""

import sqlite3

import pytest
import sqlalchemy

from airflow_streams_provider.engines.generic.sqlalchemy_internals import close_on_invalidation, driver_row_fetcher


@pytest.fixture
def engine():
    return sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)


def test_a_streamed_result_gives_all_of_the_drivers_own_rows(engine):
    with engine.connect() as connection:
        result = connection.exec_driver_sql("VALUES (1), (2), (3)", None, {"stream_results": True})
        fetch = driver_row_fetcher(result)
        fetched = [list(fetch(2)) for _ in range(3)]
    assert fetched == [[(1,), (2,)], [(3,)], []]
    assert type(fetched[0][0]) is tuple


def test_a_fetch_after_sqlalchemy_has_closed_the_cursor_gives_no_rows(engine):
    with engine.connect() as connection:
        fetch = driver_row_fetcher(connection.exec_driver_sql("VALUES (1)", None, {"stream_results": True}))
        assert [list(fetch(8)) for _ in range(2)] == [[(1,)], []]


def test_invalidating_a_connection_closes_it_without_the_dialects_own_way(engine, monkeypatch):
    terminated = []
    monkeypatch.setattr(type(engine.dialect), "do_terminate", lambda _, connection: terminated.append(connection))
    engine.connect().invalidate()
    assert len(terminated) == 1

    close_on_invalidation(engine)
    connection = engine.connect()
    drivers = connection.connection.dbapi_connection
    connection.invalidate()
    assert len(terminated) == 1
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        drivers.execute("SELECT 1")
