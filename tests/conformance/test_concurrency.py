from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from airflow_streams_provider import StreamError, Table
from airflow_streams_provider.core.job import Job
from tests.support.servers import PgBouncer
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, run, stream

from .features import INDEXES, KNOWN_LOCKS, if_it_has, needs
from .tables import NEW, OLD, ids, is_running, make, on_postgres, on_servers, try_task, until


def sleep(db):
    return "SELECT pg_sleep(600)" if db.engine == "postgres" else "SELECT SLEEP(600) FROM t"


@pytest.mark.parametrize("mode", ["replace_window", "append"])
def test_parallel_runs_that_find_the_table_missing_create_it_once(source, target, mode):
    days = [6, 5, 4, 3, 2, 1]
    make(source, [(day, f"2024-01-0{day}") for day in days], "id integer PRIMARY KEY, day date")
    options = {**KEEP, "write_mode": mode, "tables": [Table("t", window="day")]}

    def backfill(day):
        interval = tuple(datetime(2024, 1, n, tzinfo=UTC) for n in (day, day + 1))
        return try_task(source, target, options, run=str(day), interval=interval, backfill=True)["tables"][0]["action"]

    with ThreadPoolExecutor(len(days)) as pool:
        assert list(pool.map(backfill, days)).count("create") == 1
    assert (target.all("t"), target.tables()) == (source.all("t"), ["t"])
    assert len(target.indexes("t")) == if_it_has(target, INDEXES, 2)


def test_writers_of_different_tables_share_a_new_ledger(source, target):
    for name in "abcd":
        make(source, NEW, name=name)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: run(source, target, tables=name), "abcd"))
    assert [target.all(name) for name in "abcd"] == [NEW] * 4


def test_of_two_runs_that_need_an_empty_table_one_is_refused(source, target):
    make(source, NEW, "id integer, n integer")
    with ThreadPoolExecutor(2) as pool:
        errors = [f.exception() for f in [pool.submit(run, source, target, **KEEP) for _ in range(2)]]
    assert sorted("has rows" in str(error) for error in errors) == [False, True]
    assert target.all("t") == NEW


@on_servers
@needs(KNOWN_LOCKS)
def test_a_writer_waits_its_turn_and_then_reads_the_latest_rows_and_cancel_frees_it(source, target):
    make(source, NEW), make(target, OLD)
    slow = stream(source, target, **UPSERT, check_sql=sleep(target))
    runner = slow.runner()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(runner.run, Job(slow))
        try:
            until(lambda: is_running(target, sleep(target)))
            second = pool.submit(run, source, target, **KEEP, write_mode="update")
            until(lambda: is_running(target, "pg_advisory_xact_lock" if target.engine == "postgres" else "GET_LOCK"))
            source.run("UPDATE t SET n = 0")
        finally:
            runner.cancel()
        assert isinstance(first.exception(), StreamError)
        second.result()
    assert target.all("t") == [(2, 0), (3, 0), (4, -4)]


@on_servers
def test_cancel_stops_a_read_and_leaves_no_staging_table(source, target):
    make(source, NEW), make(target, OLD)
    before = target.contents()
    pause = "pg_sleep(600) IS NULL" if source.engine == "postgres" else "SLEEP(600) = 0"
    asleep = "PgSleep" if source.engine == "postgres" else pause
    slow = stream(source, target, **REFRESH, allow_empty=True, tables=[Table("t", where=f"id < 3 OR {pause}")])
    runner = slow.runner()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(runner.run, Job(slow))
        try:
            until(lambda: is_running(source, asleep) and runner.progress.activity.startswith("Copying"))
        finally:
            runner.cancel()
        assert isinstance(running.exception(), StreamError)
    assert target.contents() == before


@on_servers
def test_all_tables_are_read_from_one_snapshot(source, new_db):
    target = new_db("postgres")
    for db in (source, target):
        make(db, NEW, name="a"), make(db, NEW, name="b")
    with target.connect() as blocker, ThreadPoolExecutor(1) as pool:
        blocker.execute("SELECT pg_advisory_lock(1)")
        running = pool.submit(run, source, target, **REFRESH, pre_sql="SELECT pg_advisory_xact_lock(1)")
        try:
            until(lambda: is_running(target, "xact_lock(1)"))
            source.insert("b", [(4, 4)])
        finally:
            blocker.execute("SELECT pg_advisory_unlock(1)")
        running.result()
    assert ids(target, "a") == ids(target, "b") == [1, 2, 3]


@on_postgres
def test_a_refresh_gives_way_to_a_reader_that_takes_the_tables_in_another_order(source, target, way):
    for name in "ab":
        make(source, NEW, name=name), make(target, OLD, name=name)
    with target.connect() as reader, ThreadPoolExecutor(1) as pool:
        with reader.transaction():
            reader.execute("SELECT * FROM a")
            running = pool.submit(run, source, target, **REFRESH)
            until(lambda: running.done() or is_running(target, "LOCK TABLE"))
            expected = NEW if way == "standard" else OLD  # the generic engine's DELETE waits for no reader
            assert reader.execute("SELECT * FROM b").fetchall() == expected
        running.result()
    assert target.all("a") == target.all("b") == NEW


@on_postgres
@needs(KNOWN_LOCKS)
def test_loads_and_retries_work_through_pgbouncer_in_transaction_mode(source, target):
    make(source, [(1, "2024-01-02 03:04:05+00", 0.1 + 0.2)], "id serial PRIMARY KEY, at timestamptz, x float8")
    with PgBouncer(target.place) as pooler:
        ends = [db.register(port=pooler.port) for db in (source, target)]
        for at, options in enumerate(({}, UPSERT, REFRESH, RECREATE)):
            source.run("UPDATE t SET x = x / 3")
            for number in (1, 2):
                try_task(*ends, options, run=str(at), number=number)
            assert target.all("t") == source.all("t")
