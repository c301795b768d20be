"""A cursor does not pass what an open transaction may still commit."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random
from threading import Event

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.transfer import watermarks
from tests.conformance.tables import ids, on, on_mysqls, on_postgres, on_servers
from tests.support.streams import UPSERT, counts, run, stream, warnings

BY_ID = {**UPSERT, "tables": [Table("t", cursor="id")]}
ADD = "INSERT INTO t (n) VALUES (0)"


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setattr(watermarks, "WAIT_SECONDS", 0.05)


@pytest.fixture
def counted(source):
    counter = "serial" if source.engine == "postgres" else "int AUTO_INCREMENT"
    return source.run(f"CREATE TABLE t (id {counter} PRIMARY KEY, n int)")


@pytest.fixture
def begin(source):
    """Opens a transaction on a connection of its own, and gives a way to go on with it."""
    opened = []

    def new(*statements):
        opened.append(source.connect())
        execute = opened[-1].cursor().execute
        for sql in ("BEGIN", *statements):
            execute(sql)
        return execute

    yield new
    for connection in opened:
        connection.close()


@pytest.mark.parametrize("has_run", [False, True], ids=["first run", "later run"])
@on_servers
def test_a_row_that_commits_after_a_higher_one_was_read_arrives(counted, target, begin, has_run):
    if has_run:
        run(counted.run(ADD), target, **BY_ID)
    late = begin(ADD)
    for _ in range(2):
        report = run(counted.run(ADD), target, **BY_ID)
    assert "still open in the source" in warnings(report)
    late("COMMIT")
    run(counted, target, **BY_ID)
    assert ids(target) == ids(counted)


@on_postgres
def test_transactions_that_always_overlap_do_not_hold_the_cursor_back_for_ever(counted, target, begin):
    reader = counted.account("GRANT SELECT ON t TO {user}")
    older, read = begin(ADD), []
    for _ in range(5):
        newer = begin(ADD)
        read += counts(run(counted.run(ADD, ADD) and reader, target, **BY_ID), "read")
        older("COMMIT")
        older = newer
    older("COMMIT")
    run(reader, target, **BY_ID)
    assert ids(target) == ids(counted)
    assert read[-1] == read[-2] < len(ids(target)) - 5
    assert counts(run(reader, target, **BY_ID), "read") == (1,)


@on_postgres
def test_a_value_that_was_taken_before_any_write_is_waited_for(counted, target, begin):
    run(counted.run(ADD), target, **BY_ID)
    late = begin("SELECT nextval('t_id_seq')")
    run(counted.run(ADD), target, **BY_ID)
    late("INSERT INTO t VALUES (currval('t_id_seq')); COMMIT")
    run(counted, target, **BY_ID)
    assert ids(target) == [1, 2, 3]


@on_postgres
def test_a_time_cursor_waits_for_a_transaction_that_has_only_read_so_far(source, target, begin):
    options = {**UPSERT, "tables": [Table("t", cursor="at", lookback=0)]}
    source.run("CREATE TABLE t (id serial PRIMARY KEY, n int, at timestamptz DEFAULT now())", ADD)
    reader = source.account("GRANT SELECT ON t TO {user}")
    run(reader, target, **options)
    late = begin()
    run(source.run(ADD) and reader, target, **options)
    late(f"{ADD}; COMMIT")
    run(reader, target, **options)
    assert ids(target) == [1, 2, 3]


@on_postgres
def test_our_own_connections_hold_no_cursor_back(source):
    source.run("CREATE TABLE t (id serial PRIMARY KEY, n int, at timestamptz DEFAULT now())", ADD, ADD)
    options = {**UPSERT, "tables": [Table("t", target_name="copy", cursor="at", lookback=0)]}
    run(source, source, **options)
    assert counts(run(source, source, **options), "read") == (1,)


@on_mysqls
def test_the_plan_says_what_a_cursor_can_miss_where_transactions_are_hidden(counted, target):
    assert "GRANT PROCESS" in "".join(stream(counted.owner(), target, **BY_ID).plan().warnings)
    assert "cursor" not in "".join(stream(counted, target, **BY_ID).plan().warnings)
    assert "can't tell which" in "".join(stream(counted.switch_to("standard"), target, **BY_ID).plan().warnings)


@on("postgres", "mariadb")
def test_no_row_is_lost_among_writers_that_commit_in_any_order(counted, target):
    done = Event()

    def write(seed):
        random = Random(seed)
        with closing(counted.connect()) as connection:
            execute = connection.cursor().execute
            while not done.is_set():
                execute("BEGIN"), execute(ADD)
                done.wait(random.choice([0.001, 0.01, 0.05, 0.4]))
                execute(random.choice(["COMMIT", "COMMIT", "ROLLBACK"]))

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, seed) for seed in range(4)]
        try:
            for _ in range(100 if os.environ.get("STREAMS_SOAK") else 6):
                run(counted, target, **BY_ID)
        finally:
            done.set()
    for writer in writers:
        writer.result()
    run(counted, target, **BY_ID)
    assert ids(target) == ids(counted) != []


@on_postgres
def test_a_load_over_several_connections_waits_for_open_transactions_too(counted, target, begin):
    late = begin(ADD)
    run(counted.run(ADD), target, **BY_ID, parallelism=2)
    late("COMMIT")
    run(counted, target, **BY_ID, parallelism=2)
    assert ids(target) == [1, 2]
