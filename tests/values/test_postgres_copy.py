"""COPY out of PostgreSQL, when the answer holds more than rows, or does not arrive as it was sent."""

import os
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from random import Random

import psycopg
import pytest

from airflow_streams_provider.core.errors import DataError, StreamError, TransientError
from airflow_streams_provider.core.places import Database
from airflow_streams_provider.engines.postgres.session import PostgresSession
from airflow_streams_provider.engines.sql.session import Endpoint
from tests.fuzz.mutate import mutated, seeds

READY = b"Z\0\0\0\5I"  # the message that ends an answer
LOOK_ALIKES = [b"d\0\0\0\5d" * 9, READY, b"c\0\0\0\4", bytes(300)]


@pytest.fixture
def db(new_db):
    return new_db("postgres")


def _session(db, port=None):
    address = {"host": "127.0.0.1", "port": port or db.place, "user": "postgres", "dbname": db.name}
    connect = partial(psycopg.connect, **address, sslmode="disable", gssencmode="disable")
    return closing(PostgresSession(Endpoint(Database(db.id), connect)))


def _copied(session, query, form="text"):
    return b"".join(chunk.data for chunk in session.copy_out(f"COPY ({query}) TO STDOUT (FORMAT {form})", 1000))


def test_notices_between_rows_are_not_rows(db):
    db.run("CREATE FUNCTION noisy(n int) RETURNS int LANGUAGE plpgsql AS $$BEGIN RAISE NOTICE '%', n; RETURN n; END$$")
    with _session(db) as session:
        assert _copied(session, "SELECT noisy(n) FROM generate_series(1, 500) n").split() == [
            b"%d" % n for n in range(1, 501)
        ]


@pytest.mark.parametrize("query", ["SELECT 1 / (3000 - n) FROM generate_series(1, 3000) n", "SELECT 1 / 0"])
def test_an_error_is_raised_and_leaves_the_connection_usable(db, query):
    with _session(db) as session:
        with pytest.raises(DataError, match="division by zero"):
            _copied(session, query)
        assert session.value("SELECT 1") == 1


def test_a_connection_that_ends_between_rows_is_a_transient_error(db):
    query = "SELECT n = 3000 AND pg_terminate_backend(pg_backend_pid()) FROM generate_series(1, 9000) n"
    with _session(db) as session, pytest.raises(TransientError):
        _copied(session, query)


def _relay(listener, port, change, random):
    """Passes everything on, until the answer to a COPY. That is changed and sent in pieces, and is the last."""
    with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
        data = b""
        while b"COPY (" not in data:
            sender = select.select([client, server], [], [])[0][0]
            if not (data := sender.recv(65536)):
                return
            (server if sender is client else client).sendall(data)
        answer = b""
        while not answer.endswith(b"\0" + READY) or b"COPY " not in answer:
            answer += server.recv(65536)
        answer, step = change(answer), random.randint(1, 400)
        for start in range(0, len(answer), step):
            client.sendall(answer[start : start + step])
            os.sched_yield()
        client.shutdown(socket.SHUT_WR)
        client.recv(100)


def _copied_through_relay(db, query, change, random):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        pool.submit(_relay, listener, db.place, change, random)
        with _session(db, listener.getsockname()[1]) as session:
            return _copied(session, query, "binary")


def _cut(random, answer):
    return answer[: random.randrange(len(answer))]


def test_an_answer_is_whole_however_it_arrives_and_a_cut_or_damaged_one_is_an_error(db):
    db.run("CREATE TABLE t (id int, b bytea)")
    db.insert("t", [(n, b"".join(Random(n).choices(LOOK_ALIKES, k=3))) for n in range(20)])
    refusals = 0
    for seed in seeds(30):
        random = Random(seed)
        query = f"SELECT b FROM t ORDER BY id LIMIT {random.randrange(20)}"
        with db.connection.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT binary)") as copy:
            expected = b"".join(copy)
        assert _copied_through_relay(db, query, bytes, random) == expected, seed
        with pytest.raises(TransientError):
            _copied_through_relay(db, query, partial(_cut, random), random)
        try:
            _copied_through_relay(db, query, partial(mutated, random, words=LOOK_ALIKES), random)
        except StreamError:
            refusals += 1
    assert refusals > len(seeds(30)) / 3
