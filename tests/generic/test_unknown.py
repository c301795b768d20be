"""What a database of which we know nothing relies on, as Oracle does: a locked row, and ordinary staging tables."""

import os
from concurrent.futures import ThreadPoolExecutor
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from airflow_streams_provider import ConfigError, DataError, PolicyError, Table
from tests.conformance.tables import NEW, OLD, is_running, make, refused, until
from tests.conformance.workers import FAILED, exit_code, is_stopped, worker
from tests.support.streams import KEEP, REFRESH, UPSERT, run, stream

pytestmark = pytest.mark.generic
MERGE = 'MERGE INTO "public"."t"'


@pytest.fixture
def source(new_db):
    return make(new_db("postgres"), NEW)


@pytest.fixture
def target(new_db):
    return make(new_db("postgres"), OLD).switch_to("standard")


def test_a_writer_waits_for_the_row_that_another_holds(source, target):
    with worker(source, target, UPSERT, (MERGE, 0, SIGSTOP)) as first, ThreadPoolExecutor(1) as pool:
        until(lambda: is_stopped(first))
        second = pool.submit(run, source.run("UPDATE t SET n = 0"), target, **KEEP, write_mode="update")
        until(lambda: is_running(target, "transactionid"))
        os.kill(first.pid, SIGCONT)
        assert (exit_code(first), second.exception()) == (0, None)
    assert (target.tables(), target.all("t")) == (["t"], [(1, 0), (2, 0), (3, 0), (4, -4)])


def test_a_writer_that_lost_its_lock_commits_nothing(source, target):
    trap = ('DELETE FROM "public"."t"', 1, SIGSTOP)
    with worker(source, target, REFRESH, trap) as stale, ThreadPoolExecutor(1) as pool:
        until(lambda: is_stopped(stale))
        holder = "datname = current_database() AND query LIKE 'INSERT%_streams_turns%'"
        assert target.rows(f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE {holder}") == [(True,)]
        successor = pool.submit(run, source, target, **UPSERT)
        until(lambda: is_running(target, "transactionid"))
        os.kill(stale.pid, SIGCONT)
        assert (exit_code(stale), successor.exception()) == (FAILED, None)
    assert target.all("t") == [*NEW, (4, -4)]


@pytest.mark.parametrize("mode", ["load", "cdc"])
def test_the_staging_table_of_a_killed_writer_is_dropped_by_the_next(new_db, target, mode):
    source, options = make(new_db("mariadb"), NEW), {**UPSERT, "mode": mode, "name": target.name}
    run(source, target.run("DELETE FROM t"), **options)
    with worker(source.run("UPDATE t SET n = 0"), target, options, (MERGE, 1, SIGKILL)) as killed:
        assert exit_code(killed) == -SIGKILL
    assert (len(target.tables()), target.all("t")) == (2, NEW)
    run(source, target, **options)
    assert (target.tables(), target.all("t")) == (["t"], source.all("t"))


def test_a_load_that_asks_for_several_connections_gets_one_and_is_verified(source, target):
    report = run(source.switch_to("standard"), target, **REFRESH, parallelism=3, verify_after=True)
    assert (report["verification"]["equal"], target.all("t")) == (True, NEW)
    assert not stream(source, target.run("UPDATE t SET n = 0 WHERE id = 2")).verify()["equal"]


@pytest.mark.parametrize(
    ("engine", "table", "reason"),
    [
        ("postgres", "(turn text)", "enforce primary keys"),
        ("mariadb", "(turn char(40) KEY) ENGINE=MyISAM", "roll back"),
    ],
)
def test_a_database_without_keys_or_transactions_is_refused(source, new_db, engine, table, reason):
    target = new_db(engine).switch_to("standard").run(f"CREATE TABLE _streams_turns {table}")
    with pytest.raises(PolicyError, match=f"does not {reason}"):
        run(source, target)
    assert target.tables() == []


def test_a_database_without_merge_is_loaded_and_refuses_an_upsert_before_any_change(source, new_db):
    target = new_db("mariadb").switch_to("standard")
    target.log_in_as(target.owner())  # who does not see the databases that other tests make and drop
    run(source, target)
    with refused(target, "needs the standard MERGE.*truncate_and_load"):
        run(source.run("UPDATE t SET n = 0"), target, **UPSERT)
    run(source, target, **REFRESH)
    assert target.all("t") == source.all("t")


def test_a_query_of_one_row_is_read(source, new_db):
    target = new_db("sqlite")
    run(source.switch_to("standard"), target, tables=[Table("q", query="SELECT * FROM t WHERE id = 1")])
    assert target.all("q") == NEW[:1]


def test_a_type_that_no_probe_can_try_is_held_to_whole_seconds(new_db):
    source = make(new_db("postgres"), [(1, "2024-01-01 00:00:00.5")], "id integer PRIMARY KEY, seen timestamp")
    with pytest.raises(DataError, match="would be rounded"):
        run(source, new_db("mariadb").switch_to("standard"))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"streams_engine": "fast"}, "generic or standard"),
        ({"streams_engine": "standard", "streams_isolation": "x"}, "one of: "),
    ],
)
def test_a_wrong_extra_is_refused(source, target, extra, message):
    with pytest.raises(ConfigError, match=message):
        run(source.register(extra=extra), target, **UPSERT)


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_a_database_is_recognised_with_and_without_plain_statements(new_db, engine):
    db = make(new_db(engine), NEW)
    ends = db.id, db.register(extra={"streams_engine": "generic"})
    for source, target in (ends, ends[::-1]):
        with pytest.raises(PolicyError, match="same table"):
            run(source, target, **KEEP, write_mode="truncate_and_load")
