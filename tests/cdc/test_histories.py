"""Seeded random histories that conserve a total, under kills and restarts and at every batch size."""

import multiprocessing
import os
import random
import re
import signal
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import pytest

from airflow_streams_provider import Stream
from airflow_streams_provider.engines.mysql.binlog.dump import Dump
from airflow_streams_provider.engines.postgres.cdc.replication import Replication
from airflow_streams_provider.transfer.cdc import log_consumer
from tests.conformance.workers import DURABLE, exit_code, is_stopped, signal_at
from tests.support.databases import ANALYTIC, DRIVER_ERRORS
from tests.support.equality import assert_same
from tests.support.kinds import KINDS
from tests.support.servers import MariaDb, Postgres

from .replica import Replica

SOAK = int(os.environ.get("STREAMS_SOAK", "0"))  # more seeds, and the full-size transaction
TOTAL = 20_000
BANK = (
    "CREATE TABLE owners (id integer PRIMARY KEY, code integer NOT NULL UNIQUE)",
    "CREATE TABLE accounts (id integer PRIMARY KEY, owner integer NOT NULL, balance integer NOT NULL, "
    "FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE ON UPDATE CASCADE)",
    "CREATE TABLE vault (id integer PRIMARY KEY, balance integer NOT NULL)",
    f"INSERT INTO vault VALUES (1, {TOTAL})",
)
SUM = "SELECT (SELECT coalesce(sum(balance), 0) FROM accounts) + (SELECT sum(balance) FROM vault)"


def transact(db, chance):
    """One transaction: money moves, and owners and accounts come, go, change keys and swap codes."""
    db.run("BEGIN")
    for _ in range(chance.randint(1, 5)):
        owners, accounts = dict(db.all("owners")), [row[0] for row in db.all("accounts")]
        free = chance.choice([n for n in range(99) if n not in {*owners, *owners.values(), *accounts}])
        first, second = chance.sample(sorted(owners), 2) if len(owners) > 1 else (None, None)
        action = chance.choice(["open", "open", "pay", "pay", "pay", "close", "renumber", "rekey", "swap", "join"])
        if second is None or (action == "join" and len(owners) < 12):
            db.run(f"INSERT INTO owners VALUES ({free}, {free})")
        elif (action == "open" and len(accounts) < 40) or not accounts:
            db.run(f"INSERT INTO accounts VALUES ({free}, {first}, 5)", "UPDATE vault SET balance = balance - 5")
        elif action == "close":
            held = db.value(f"SELECT coalesce(sum(balance), 0) FROM accounts WHERE owner = {first}")
            db.run(f"DELETE FROM owners WHERE id = {first}", f"UPDATE vault SET balance = balance + {held}")
        elif action == "renumber":
            db.run(f"UPDATE owners SET id = {free} WHERE id = {first}")
        elif action == "rekey":
            db.run(f"UPDATE accounts SET id = {free}, owner = {first} WHERE id = {chance.choice(accounts)}")
        elif action == "swap":
            steps = ((-1, first), (owners[first], second), (owners[second], first))
            db.run(*(f"UPDATE owners SET code = {code} WHERE id = {owner}" for code, owner in steps))
        else:
            db.run(
                *(
                    f"UPDATE accounts SET balance = balance {by} WHERE id = {chance.choice(accounts)}"
                    for by in ("+ 7", "- 7")
                )
            )
    db.run("ROLLBACK" if chance.random() < 0.1 else "COMMIT")


def _work(environment, options, trap, peak):
    os.environ.update(environment)
    if trap:
        signal_at(*trap)
    Stream(**options).run()
    if peak is not None:
        peak.value = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


@contextmanager
def task(replica, trap=None, peak=None, **options):
    options = {"source": replica.source.id, "target": replica.target.id, **replica.options, **options}
    process = multiprocessing.get_context("forkserver").Process(
        target=_work, args=(dict(os.environ), options, trap, peak)
    )
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


@contextmanager
def sums_seen(db):
    seen, done = set(), Event()

    def read():
        while not done.wait(0.01):
            with suppress(*DRIVER_ERRORS), closing(db.connect()) as connection, closing(connection.cursor()) as cursor:
                while not done.wait(0.01):
                    cursor.execute(SUM)
                    seen.add(cursor.fetchone()[0])

    reader = Thread(target=read)
    reader.start()
    try:
        yield seen
    finally:
        done.set()
        reader.join()


@pytest.fixture(scope="module")
def own_servers():
    with ExitStack() as stack:
        durable = {"postgres": lambda: Postgres("wal_level=logical", "fsync=off"), "mariadb": MariaDb}
        yield {
            (engine, role): stack.enter_context(make())
            for engine, make in durable.items()
            for role in ("source", "target")
        }


@pytest.mark.xdist_group("restarts")
@pytest.mark.parametrize("seed", range(1 + SOAK))
@pytest.mark.parametrize("target_engine", ["postgres", "mariadb"])
@pytest.mark.parametrize("source_engine", ["postgres", "mariadb"])
def test_every_read_sees_the_total_through_kills_and_crashes(own_servers, source_engine, target_engine, seed):
    chance = random.Random(f"{source_engine} {target_engine} {seed}")
    servers = own_servers[source_engine, "source"], own_servers[target_engine, "target"]
    dbs = [
        KINDS[engine](engine, server.port)
        for engine, server in zip((source_engine, target_engine), servers, strict=True)
    ]
    replica = Replica(*dbs)
    replica.run(*BANK)

    with sums_seen(replica.target) as seen:
        for victim in chance.sample([0, 1, None, None, None], 5):
            with task(replica, follow=600):
                for _ in range(chance.randint(10, 30)):
                    transact(replica.source, chance)
                    time.sleep(0.02)
                if victim is not None:
                    servers[victim].stop()
            if victim is not None:
                servers[victim].start()
                dbs[victim].connection = dbs[victim].connect()
        replica.follows()

    assert seen == {TOTAL}
    for db in dbs:
        db.close()


@pytest.mark.parametrize("seed", range(1 + SOAK))
def test_every_batch_size_gives_the_same_rows(replica, new_db, monkeypatch, seed):
    sizes = (1, 7, 10**9) if replica.source.engine == "postgres" else (5, 10**9)
    replica.source.run(*BANK)
    copies = {size: Replica(replica.source, new_db(replica.target.engine)) for size in sizes}
    for copy in copies.values():
        copy.run(foreign_keys=seed % 2 == 0)
    chance = random.Random(seed)
    for _ in range(15 if "mysql" in (replica.source.engine, replica.target.engine) else 40):
        transact(replica.source, chance)
    messages, events = Replication.messages, Dump.events

    for size, copy in copies.items():

        def some_messages(self, command, size=size):
            with closing(messages(self, command)) as batches:
                for data, lengths in batches:
                    for at in range(0, len(lengths) or 1, size):
                        yield data[sum(lengths[:at]) : sum(lengths[: at + size])], lengths[at : at + size]

        def some_events(self, size=size):
            return (
                (data, spans[at : at + size]) for data, spans in events(self) for at in range(0, len(spans) or 1, size)
            )

        monkeypatch.setattr(Replication, "messages", some_messages)
        monkeypatch.setattr(Dump, "events", some_events)
        copy.follows()
        assert copy.target.value(SUM) == TOTAL


@pytest.mark.skipif(not SOAK, reason="It makes many commits.")
@pytest.mark.parametrize("seed", range(SOAK))
@pytest.mark.parametrize("target", ANALYTIC)
@pytest.mark.parametrize("source", ["postgres", "mariadb"])
def test_every_batch_size_gives_the_same_rows_in_duckdb_and_lakes(new_db, monkeypatch, source, target, seed):
    monkeypatch.setattr(log_consumer, "_GATHERED_BYTES", 200)
    monkeypatch.setattr(log_consumer, "_APPLIED_BYTES", 50)
    test_every_batch_size_gives_the_same_rows(Replica(new_db(source), new_db(target)), new_db, monkeypatch, seed)


@pytest.mark.parametrize("route", [("postgres", "mariadb"), ("mariadb", "postgres")], ids="-".join)
def test_a_first_run_that_is_killed_at_any_commit_is_finished_by_the_next(new_replica, route):
    for point in range(0, 999, 1 if SOAK else 13):
        replica = new_replica(*route)
        replica.options |= {"schema_policy": "fail_if_exists", "write_mode": "append"}
        replica.source.run("CREATE TABLE t (id integer PRIMARY KEY)", "INSERT INTO t VALUES (1)")
        with task(replica, (DURABLE, point, signal.SIGKILL)) as process:
            finished = exit_code(process) == 0

        replica.follows("INSERT INTO t VALUES (2)")

        assert replica.target.tables() == ["t"]
        replica.stream().teardown()
        assert route[0] != "postgres" or replica.slots() == []
        if finished:
            break
    assert point > 0


def test_a_run_that_wakes_after_its_successor_commits_nothing(new_replica):
    replica = new_replica("mariadb", "sqlite")  # there no lock makes the successor wait
    replica.start()
    with task(replica, ("BEGIN IMMEDIATE", 4, signal.SIGSTOP)) as paused:
        while not is_stopped(paused):
            assert paused.is_alive()
        replica.follows("UPDATE items SET amount = 1", "UPDATE items SET amount = 2")
        position = replica.stream().status()
        os.kill(paused.pid, signal.SIGCONT)
        assert exit_code(paused) != 0
    assert replica.stream().status() == position


def test_a_snapshot_taken_under_writes_loses_and_doubles_nothing(from_each):
    source, done = from_each.source.run("CREATE TABLE t (id integer PRIMARY KEY)"), Event()

    def write():
        with closing(source.connect()) as connection:
            for n in range(10**9):
                connection.cursor().execute(f"INSERT INTO t VALUES ({n})")
                if done.wait(0.001):
                    return

    writer = Thread(target=write)
    writer.start()
    try:
        from_each.run(write_mode="append")  # a row that came twice would fail it
    finally:
        done.set()
        writer.join()
    from_each.run(write_mode="append")
    assert_same(source, from_each.target)


@pytest.mark.xdist_group("restarts")
@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_memory_does_not_grow_with_a_transaction(own_servers, engine):
    ends = (engine, "source"), ("postgres", "target")
    replica, peaks = Replica(*(KINDS[end[0]](end[0], own_servers[end].port) for end in ends)), []
    replica.run("CREATE TABLE t (id integer PRIMARY KEY, body text)")
    for first, last in ((0, 0), (1, 5_000_000 if SOAK else 300_000)):
        numbers = f"generate_series({first}, {last}) seq" if engine == "postgres" else f"seq_{first}_to_{last}"
        replica.source.run(f"INSERT INTO t SELECT seq, repeat('x', {150 if SOAK else 1000}) FROM {numbers}")
        peak = multiprocessing.get_context("forkserver").RawValue("i")
        with task(replica, peak=peak) as process:
            assert exit_code(process) == 0
        peaks.append(peak.value)
    assert replica.target.value("SELECT count(*) FROM t") == last + 1
    assert peaks[1] - peaks[0] < 250
