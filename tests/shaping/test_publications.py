"""Column lists and row filters of PostgreSQL's publications: we make none, and accept a DBA's that fits the stream."""

import os
import random

import psycopg
import pytest

from airflow_streams_provider import PolicyError, Table
from tests.cdc.replica import Replica, totals

USERS = (
    "CREATE TABLE users (id integer PRIMARY KEY, name text, password text, ssn text)",
    "INSERT INTO users VALUES (1, 'ann', 'p', 's'), (2, 'bob', 'p', 's')",
)
SECRETS = {"exclude_columns": ["password"], "mask": {"ssn": "null"}, "schema_policy": "evolve"}
MIGRATIONS = ("ALTER TABLE users DROP name", "ALTER TABLE users ALTER name TYPE varchar(80)")


@pytest.fixture(params=["postgres", *(["postgres18"] if os.environ.get("STREAMS_SOAK") else [])])
def replica(request, new_db):
    replica = Replica(new_db(request.param).run(*USERS), new_db("sqlite"))
    yield replica
    replica.stream().teardown()
    replica.source.run("DROP PUBLICATION IF EXISTS theirs")


def run_remedy(replica, cause):
    with pytest.raises(PolicyError, match=cause) as refusal:
        replica.run()
    return replica.run(str(refusal.value).rpartition("run: ")[2])


def test_a_column_list_would_break_the_sources_statements_and_our_publication_does_not(replica):
    source = replica.source.run("CREATE PUBLICATION theirs FOR TABLE users (id, name)")
    for migration in MIGRATIONS:
        with pytest.raises(psycopg.Error, match="publication"):
            source.run(migration)
    source.run("BEGIN", f"{MIGRATIONS[0]} CASCADE")
    assert source.rows("SELECT tablename FROM pg_publication_tables") == []
    source.run("ROLLBACK")
    source.run("ALTER TABLE users REPLICA IDENTITY FULL")
    with pytest.raises(psycopg.Error, match="does not cover the replica identity"):
        source.run("UPDATE users SET name = 'x'")
    source.run("DROP PUBLICATION theirs")

    replica.run(**SECRETS)
    replica.run("UPDATE users SET name = 'x'", *reversed(MIGRATIONS), "DELETE FROM users WHERE id = 1", **SECRETS)

    assert replica.target.rows("SELECT id, ssn FROM users") == [(2, None)]


def test_a_dbas_column_list_may_lack_what_the_stream_does_not_read_but_no_new_column(replica):
    replica.options |= {"publication": "theirs", **SECRETS}
    replica.run("CREATE PUBLICATION theirs FOR TABLE users (id, name)")

    report = replica.run("INSERT INTO users VALUES (3, 'cy', 'p', 's')", "UPDATE users SET name = 'x' WHERE id = 1")
    assert totals(report) == (0, 1, 1, 0)
    assert replica.target.all("users") == [(1, "x", None), (2, "bob", None), (3, "cy", None)]

    replica.source.run("ALTER TABLE users ADD age integer", "UPDATE users SET age = id")
    run_remedy(replica, "column list for public.users lacks 'age'")
    assert replica.target.rows("SELECT id, age FROM users ORDER BY id") == [(1, 1), (2, 2), (3, 3)]
    assert replica.source.value("SELECT attnames::text FROM pg_publication_tables") == "{id,name,age}"

    replica.source.run("ALTER TABLE users REPLICA IDENTITY FULL")
    run_remedy(replica, "can't update or delete its rows")
    assert totals(replica.run("DELETE FROM users")) == (0, 0, 0, 3)


@pytest.mark.parametrize("options", [{"mask": {"ssn": "hash"}}, {"tables": [Table("users", where="password = 'p'")]}])
def test_a_dbas_column_list_must_have_what_is_hashed_or_filtered_by(replica, monkeypatch, options):
    monkeypatch.setenv(
        "AIRFLOW_CONN_PEPPER", '{"conn_type": "generic", "password": "a key that is long enough for it"}'
    )
    key = {"mask_key": "pepper"} if "mask" in options else {}
    replica.source.run("CREATE PUBLICATION theirs FOR TABLE users (id, name)")

    (error,) = replica.stream(publication="theirs", **(SECRETS | key | options)).plan().errors

    assert ("lacks 'ssn'." if key else "lacks 'password'.") in error


def test_a_dbas_row_filter_must_be_the_streams(replica):
    replica.source.run("CREATE PUBLICATION theirs FOR TABLE users WHERE (id > 1)")
    for where in (None, "id > 0", "id > 1 OR name = 'ann'"):
        (error,) = replica.stream(publication="theirs", tables=[Table("users", where=where)]).plan().errors
        assert "filters the rows of public.users by (id > 1)" in error
    replica.options |= {"publication": "theirs", "tables": [Table("users", where='("id">1)')]}
    large = random.Random(0).randbytes(4000).hex()
    replica.run(f"INSERT INTO users VALUES (0, '{large}', 'p', 's')")

    assert totals(replica.run("UPDATE users SET id = -2 WHERE id = 2", "UPDATE users SET id = 5 WHERE id = 1"))[0] == 0
    replica.run("UPDATE users SET id = 6 WHERE id = 0")  # the server makes an insert of it, without the large value

    assert replica.target.rows("SELECT id, name FROM users ORDER BY id") == [(5, "ann"), (6, large)]


def test_a_dbas_column_list_on_a_partitioned_table(replica):
    replica.options |= {"publication": "theirs", "tables": ["parts"], "exclude_columns": ["password"]}
    replica.run(
        "CREATE TABLE parts (id integer PRIMARY KEY, password text, n integer) PARTITION BY RANGE (id)",
        "CREATE TABLE rest (n integer, password text, id integer NOT NULL)",
        "ALTER TABLE parts ATTACH PARTITION rest DEFAULT",
        "CREATE PUBLICATION theirs FOR TABLE parts (id, n) WITH (publish_via_partition_root)",
    )

    report = replica.run("INSERT INTO parts VALUES (1, 'p', 2)", "UPDATE parts SET n = 3")

    assert totals(report) == (0, 1, 1, 0)
    assert replica.target.all("parts") == [(1, 3)]
