"""What every SQL engine inherits, shown on SQLite."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

import pytest

from airflow_streams_provider.core.listing import Relation
from airflow_streams_provider.core.places import Database
from airflow_streams_provider.core.plan import Phase, Step
from airflow_streams_provider.core.schema import TableName
from airflow_streams_provider.core.table_request import TableRequest
from airflow_streams_provider.engines.sql.session import Endpoint
from airflow_streams_provider.engines.sqlite import SqliteSource, SqliteTarget


@dataclass(frozen=True)
class NewKindOfStep(Step):
    pass


@pytest.fixture
def endpoint(tmp_path):
    path = tmp_path / "shop.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            "CREATE TABLE t (id); CREATE VIEW inner_view AS SELECT * FROM t;"
            "CREATE VIEW outer_view AS SELECT * FROM inner_view; CREATE VIEW unrelated AS SELECT 1"
        )
    return Endpoint(Database("shop"), lambda: sqlite3.connect(path), path=str(path))


def test_an_unknown_step_is_not_passed_over(endpoint):
    step = NewKindOfStep(Phase.WRITE)
    with closing(SqliteTarget(endpoint)) as target:
        with pytest.raises(NotImplementedError, match="NewKindOfStep"):
            target.dialect.statements(step)
        with pytest.raises(NotImplementedError, match="NewKindOfStep"):
            target.execute(step)


def test_the_origin_of_a_view_reads_the_definitions_once(endpoint):
    name, statements = TableName("", "outer_view"), []
    with closing(SqliteSource(endpoint)) as source:
        source.session.connection.set_trace_callback(statements.append)
        origin = source.origin(TableRequest(source=Relation(name, "view"), target=name))
    assert origin.keys() == {"", "outer_view", "inner_view"}
    assert len(statements) == 1
