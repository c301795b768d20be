"""PostgreSQL through a connection that moves rows by SELECT and INSERT."""

from dataclasses import replace

import pytest

from airflow_streams_provider import DataError, StreamError, Table
from airflow_streams_provider.engines.postgres.session import PostgresSession
from tests.support.streams import KEEP, REFRESH, UPSERT, counts, run, stream

from .specimens import RARE, assert_exact, create_specimens


@pytest.fixture(autouse=True)
def without_copy(monkeypatch):
    connect = PostgresSession.__init__
    monkeypatch.setattr(
        PostgresSession, "__init__", lambda self, endpoint: connect(self, replace(endpoint, uses_bulk_protocol=False))
    )
    monkeypatch.delattr(PostgresSession, "copy_in")
    monkeypatch.delattr(PostgresSession, "copy_out")


@pytest.fixture
def engine():
    return "postgres"


@pytest.mark.parametrize(
    "engines", ["postgres-postgres", "postgres-mariadb", "postgres-sqlite", "mariadb-postgres", "sqlite-postgres"]
)
def test_every_type_arrives_exactly(new_db, engines):
    source, target = map(new_db, engines.split("-"))
    create_specimens(source)
    run(source, target)
    assert_exact(source, target)


@pytest.mark.parametrize("options", [{}, {"max_bad_rows": 1}], ids=["as printed", "decoded"])
def test_every_type_and_rare_value_is_unchanged_by_an_upsert(source, target, options):
    create_specimens(source)
    columns = ", ".join(f"({literal})::{native} AS c{at}" for at, (native, literal, _) in enumerate(RARE["postgres"]))
    source.run(f"CREATE TABLE rare AS SELECT 1 AS id, {columns}", "ALTER TABLE rare ADD PRIMARY KEY (id)")
    run(source, target, **options)
    report = run(source, target, **UPSERT, **options)
    assert [table["rows_updated"] for table in report["tables"]] == [0, 0]
    assert_exact(source, target)


def test_a_users_own_types_and_an_identity_arrive_exactly(source, target):
    source.run(
        "CREATE TYPE mood AS ENUM ('a', 'b c')",
        "CREATE TYPE pair AS (m mood, n numeric(3,1))",
        "CREATE DOMAIN code AS char(3) NOT NULL",
        "CREATE DOMAIN codes AS code[]",
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, m mood[], p pair, c code, cs codes, r regclass, "
        "twice int GENERATED ALWAYS AS (id * 2) STORED)",
        "INSERT INTO t (m, p, c, cs, r) VALUES ('{b c}', '(,)', 'a', '{x}', 0), (NULL, '(a,1.5)', '', NULL, 'pg_am')",
    )
    run(source, target)
    assert_exact(source, target)


@pytest.mark.parametrize("native", ["varchar(2)", "char(2)", "short", "short[]", "varchar(2)[]", "bit(2)", "varbit(2)"])
def test_a_long_value_is_refused_and_not_cut(source, target, native):
    value = "'{101}'::text[]" if native.endswith("]") else "'101'::varbit" if "bit" in native else "'101'::text"
    source.run(f"CREATE TABLE t AS SELECT {value} AS v")
    target.run("CREATE DOMAIN short AS varchar(2)", f"CREATE TABLE t (v {native})")
    with pytest.raises(StreamError):
        run(source, target, **KEEP)
    assert target.all("t") == []


def test_a_row_may_refer_to_one_in_a_later_batch(source, target):
    for db in (source, target):
        db.run("CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t, filler text)")
    source.run("INSERT INTO t SELECT n, 300, repeat('x', 10000) FROM generate_series(1, 300) n")
    assert counts(run(source, target, **REFRESH), "inserted") == (300,)
    assert target.all("t") == source.all("t")


def test_a_parallel_load_passes_through_staging_tables(source, target):
    source.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t SELECT generate_series(1, 500)")
    for _ in range(2):
        run(source, target, parallelism=2, **REFRESH)
        assert target.all("t") == source.all("t")


def test_an_error_on_either_side_writes_nothing(source, target):
    query = "SELECT 1 / (3000 - n) AS v, repeat('x', 1000) AS filler FROM generate_series(1, 3000) n"
    with pytest.raises(DataError, match=r"t in the source.*division by zero"):
        run(source, target, tables=[Table("t", query=query)])
    assert target.tables() == []
    target.run("CREATE TABLE t (v int CHECK (v = 0), filler text)")
    with pytest.raises(DataError, match="t_v_check"):
        run(source, target, tables=[Table("t", query=f"{query} WHERE n < 3000")], **KEEP)
    assert target.all("t") == []


def test_the_plan_shows_an_insert(source, target):
    source.run("CREATE TABLE t (id int)")
    shown = str(stream(source, target).plan())
    assert "INSERT INTO" in shown
    assert "COPY" not in shown
