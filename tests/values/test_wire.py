"""Rows on their way out of a server: MySQL's socket reader, and the drivers that read in its place."""

import os
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from random import Random

import MySQLdb
import pytest

from airflow_streams_provider import StreamError, Table
from airflow_streams_provider.engines.mysql import wire
from tests.fuzz.mutate import mutated, seeds
from tests.support.databases import SERVERS
from tests.support.kinds import KINDS
from tests.support.servers import MariaDb, Postgres
from tests.support.streams import run

from .specimens import assert_exact, create_specimens

LOOK_ALIKES = [
    b"d\0\0\0\5d" * 9,
    b"Z\0\0\0\5T",
    b"\1\0\0\1a\1\0\0\2a\1\0\0\3a",
    b"\5\0\0\7\xfe\0\0\2\0",
    bytes(300),
    b"",
]


@pytest.mark.parametrize("engine", SERVERS[:2])
def test_every_type_arrives_exactly_over_tls(new_db, engine, monkeypatch):
    files = {"postgres": ("ssl=on", "ssl_cert_file={}", "ssl_key_file={}"), "mariadb": ("ssl-cert={}", "ssl-key={}")}
    server = {"postgres": Postgres, "mariadb": MariaDb}[engine]()
    pem = server.folder / "server.pem"
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-keyout",
        pem,
        "-out",
        "-",
    ]
    pem.write_bytes(
        subprocess.run(request, check=True, capture_output=True, **server.as_user).stdout + pem.read_bytes()
    )
    server.options = [option.format(pem) for option in files[engine]]
    monkeypatch.delattr(wire, "read_result")
    with server, closing(KINDS[engine](engine, server.port)) as source:
        create_specimens(source)
        encrypted = source.register(extra={"sslmode": "require"} if engine == "postgres" else {"ssl_mode": "REQUIRED"})
        for target in map(new_db, SERVERS[:2]):
            run(encrypted, target)
            assert_exact(source, target)


@pytest.mark.parametrize("engine", SERVERS[:2])
def test_values_that_look_like_the_protocol_stay_values(source, new_db):
    source.run(f"CREATE TABLE t (id int PRIMARY KEY, b {'bytea' if source.engine == 'postgres' else 'longblob'})")
    choose = Random(1).choices
    source.insert("t", [(n, b"".join(choose(LOOK_ALIKES, k=n % 9 if n % 999 else 9000))) for n in range(6000)])
    run(source, target := new_db("postgres"))
    assert target.all("t") == source.all("t")


def test_a_mysql_row_may_span_several_packets(new_db):
    source, target, full = new_db("mariadb"), new_db("postgres"), 2**24 - 1
    half = full // 2
    # The rows are a byte short of a packet, a whole one, and a byte more. Each value has a length of four bytes.
    sizes = [full - 8 - half + more for more in (-1, 0, 1)]
    query = " UNION ALL ".join(f"SELECT repeat('a', {half}) AS a, repeat('b', {size}) AS b" for size in sizes)
    run(source, target, tables=[Table("t", query=f"{query} UNION ALL SELECT NULL, 'b'")])
    found = target.rows("SELECT length(a), length(b), btrim(a, 'a') || btrim(b, 'b') FROM t")
    assert found == [*((half, size, "") for size in sizes), (None, 1, None)]


@pytest.mark.parametrize("engine", SERVERS)
def test_an_error_in_the_middle_of_a_read_fails_the_load(source, target):
    source.run("CREATE TABLE t (id int PRIMARY KEY)").insert("t", [(n,) for n in range(3000)])
    query = "SELECT id, (SELECT i.id FROM t i WHERE i.id IN (t.id, 2999) AND t.id >= 2998) AS one FROM t"
    with pytest.raises(StreamError, match=r"t in the source.*more than (one|1) row"):
        run(source, target, tables=[Table("t", query=query)])
    assert target.tables() == []


def _mysql_answer(rows):
    end = b"\xfe\0\0\2\0"
    bodies = [b"\1", b"\3def", end, *(b"\xfc" + struct.pack("<H", len(row)) + row for row in rows), end]
    return b"".join(struct.pack("<I", len(body) | at % 256 << 24) + body for at, body in enumerate(bodies, 1))


def _from_mysql(descriptor):
    return b"".join(row or b"" for (column,) in wire.read_result(descriptor, 1) for row in column.to_pylist())


def _through_a_socket(answer, random):
    def send():
        with suppress(OSError):
            for start in range(0, len(answer), step := random.randint(1, 400)):
                theirs.sendall(answer[start : start + step])
                os.sched_yield()
            theirs.shutdown(socket.SHUT_WR)

    ours, theirs = socket.socketpair()
    with theirs, ThreadPoolExecutor() as pool, ours:
        pool.submit(send)
        return _from_mysql(ours.fileno())


def test_an_answer_is_whole_however_it_arrives_and_a_cut_or_damaged_one_is_an_error():
    refusals = 0
    for seed in seeds(150):
        random = Random(seed)
        rows = [b"".join(random.choices(LOOK_ALIKES, k=3)) for _ in range(random.randrange(20))]
        sent = _mysql_answer(rows)
        assert _through_a_socket(sent, random) == b"".join(rows), seed
        with pytest.raises(MySQLdb.Error):
            _through_a_socket(sent[: random.randrange(len(sent))], random)
        try:
            _through_a_socket(bytes(mutated(random, sent, LOOK_ALIKES[:4])), random)
        except MySQLdb.Error:
            refusals += 1
    assert refusals > len(seeds(150)) / 3
