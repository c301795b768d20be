"""A snapshot that holds a source's writers back must not deadlock with one of them."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from airflow_streams_provider import Database
from airflow_streams_provider.core.schema import TableName
from airflow_streams_provider.engines.mysql.read_locks import writes_blocked
from airflow_streams_provider.engines.sql.session import Endpoint
from tests.cdc.replica import Replica
from tests.conformance.tables import NEW, is_running, make, on, until


@on("mysql")
def test_a_writer_that_takes_the_tables_in_the_other_order_is_not_killed(source, new_db):
    replica = Replica(make(make(source, NEW, name="a"), NEW, name="b"), new_db("postgres"))
    with closing(source.connect()) as application, ThreadPoolExecutor(1) as pool:
        application.query("BEGIN")
        application.query("UPDATE b SET n = 0")
        running = pool.submit(replica.run)
        until(lambda: is_running(source, "`b` READ") or running.done())
        application.query("UPDATE a SET n = 0")
        application.query("COMMIT")
        running.result()
    replica.follows()
    assert replica.target.value("SELECT sum(a.n + b.n) FROM a, b") == 0


@on("mysql")
@pytest.mark.skipif(not os.environ.get("STREAMS_SOAK"), reason="MySQL is slow to create this many tables")
def test_nor_is_one_killed_when_there_are_more_tables_than_connections(source):
    names = [f"t{at:02}" for at in range(34)]
    for name in names:
        make(source, columns="n int", name=name)
    endpoint = Endpoint(Database(source.id), source.connect)

    def hold():
        with writes_blocked(endpoint, [TableName(source.name, name) for name in names], 60):
            locked = source.rows(f"SHOW OPEN TABLES FROM {source.name} WHERE in_use > 0")
            return sorted(row[1] for row in locked)

    with closing(source.connect()) as application, ThreadPoolExecutor(1) as pool:
        application.query("BEGIN")
        application.query("DELETE FROM t33")
        holding = pool.submit(hold)
        until(lambda: is_running(source, "`t33` READ") or holding.done())
        for name in names:
            application.query(f"DELETE FROM {name}")
        application.query("COMMIT")
        assert holding.result() == names
