"""CDC without savepoints, into a file that others want to read."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import duckdb
import pytest

from airflow_streams_provider import DataError, StreamError
from airflow_streams_provider.connections import target_for
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.engines.duckdb import session
from tests.cdc.replica import Replica
from tests.support.streams import stream

OWN_ITEMS = "CREATE TABLE items (id integer PRIMARY KEY, name text UNIQUE, amount decimal(8, 2) CHECK (amount < 100))"


@pytest.fixture
def replica(new_db, duck):
    return Replica(new_db("postgres"), duck)


def test_a_replica_follows_rows_and_definitions_and_is_verified_and_torn_down(replica):
    replica.start(schema_policy="evolve")
    replica.follows("UPDATE items SET id = 4, name = 'moved' WHERE id = 1", "DELETE FROM items WHERE id = 2")
    replica.follows("ALTER TABLE items ADD size numeric NOT NULL DEFAULT 1.50", "ALTER TABLE items RENAME id TO item")
    replica.follows("ALTER TABLE items ALTER item TYPE bigint, DROP name", "UPDATE items SET amount = 7")
    replica.source.run("INSERT INTO items VALUES (9, 9, 9)")
    assert replica.stream().verify()["equal"]
    replica.stream().teardown()
    assert not replica.slots()


@pytest.mark.parametrize("journal_bytes", [session.MOST_JOURNAL_BYTES, 0])
def test_a_refused_transaction_leaves_nothing_and_those_before_it_stay(replica, monkeypatch, journal_bytes):
    monkeypatch.setattr(session, "MOST_JOURNAL_BYTES", journal_bytes)
    replica.target.run(OWN_ITEMS)
    replica.start()
    bad = "DELETE FROM items WHERE id = 2; INSERT INTO items VALUES (5, 'five', 5); UPDATE items SET amount = 500"
    with pytest.raises(DataError, match="CHECK"):
        replica.run("DELETE FROM items WHERE id = 3", bad)
    assert replica.target.rows("SELECT id, amount < 100 FROM items ORDER BY id") == [(1, True), (2, None)]
    replica.target.run("CREATE OR REPLACE TABLE items AS FROM items")
    replica.follows()


def test_a_savepoint_undoes_only_what_came_after_it(duck):
    duck.run("CREATE TABLE t (n integer CHECK (n > 0))")
    with closing(target_for(stream(duck, duck).target)()) as target:
        for is_cdc in (False, True):
            if is_cdc:
                target.change_writer()
            target.session.run("INSERT INTO t VALUES (1)")
            with pytest.raises(DataError), target.undoing_on_error():
                target.session.run("INSERT INTO t VALUES (2)")
                target.session.run("INSERT INTO t VALUES (0)")
            if is_cdc:
                target.session.run("INSERT INTO t VALUES (3)")
                target.commit()
            else:  # it has no journal, and must not pass for committed
                with pytest.raises(DataError, match="CHECK"):
                    target.commit()
    assert duck.all("t") == [(1,), (3,)]


def test_a_stream_that_follows_lets_others_at_the_file(replica):
    replica.start()
    following = replica.stream(follow=120)
    runner = following.runner()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(runner.run, Job(following))
        try:
            replica.source.run("INSERT INTO items VALUES (4, 'four', 4)")
            seen, deadline = 0, time.monotonic() + 60
            while seen < 4 and time.monotonic() < deadline:
                time.sleep(0.1)
                with suppress(duckdb.ConnectionException):  # the stream is in a transaction
                    seen = replica.target.value("SELECT count(*) FROM items")
            assert seen == 4 and not running.done()
        finally:
            runner.cancel()
        with pytest.raises(StreamError):
            running.result()
