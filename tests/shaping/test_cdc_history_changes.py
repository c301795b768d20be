"""No schema change costs a history table its old versions."""

import pytest

from airflow_streams_provider import PolicyError

from .replicas import ANALYTIC_ROUTES, OTHER_ROUTES, ShapedReplica, cases

ROUTES = cases([("mariadb", "postgres"), *ANALYTIC_ROUTES], [("postgres", "mariadb"), *OTHER_ROUTES])


@pytest.mark.parametrize(("source", "target"), ROUTES)
def test_old_versions_outlast_new_columns_new_types_and_a_new_key(new_db, source, target):
    replica = ShapedReplica(new_db(source), new_db(target), write_mode="history")
    replica.run("CREATE TABLE t (id integer PRIMARY KEY, code varchar(9) NOT NULL)", "INSERT INTO t VALUES (1, 'x')")
    changes = ["UPDATE t SET code = '5'", "ALTER TABLE t ADD COLUMN note varchar(9)", "UPDATE t SET note = 'n'"]
    assert replica.applies(*changes) == (0, 2, 0)

    retype = "ALTER COLUMN code TYPE integer USING code::integer" if source == "postgres" else "MODIFY code integer"
    replica.copies(f"ALTER TABLE t {retype}", "ALTER TABLE t ADD COLUMN level integer NOT NULL DEFAULT 7")
    assert replica.target.rows("SELECT code_old_1, note, code, level FROM t ORDER BY _valid_from") == [
        ("x", None, None, None),
        ("5", None, None, None),
        ("5", "n", None, None),
        (None, "n", 5, 7),
    ]

    before = replica.target.contents()
    key = "CONSTRAINT t_pkey" if source == "postgres" else "PRIMARY KEY"
    with pytest.raises(PolicyError, match=r"matched by \(code, _valid_from\).* has old versions"):
        replica.run(f"ALTER TABLE t DROP {key}, ADD PRIMARY KEY (code)", full_refresh=["*"])
    assert replica.target.contents() == before


def test_a_new_formula_is_not_applied_to_old_versions(new_db):
    replica = ShapedReplica(new_db("mariadb"), new_db("mariadb"), write_mode="history")
    replica.run(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer, more integer AS (n + 1) STORED)",
        "INSERT INTO t (id, n) VALUES (1, 1)",
    )
    replica.run("ALTER TABLE t MODIFY more integer AS (n + 100) STORED, ADD less integer AS (n - 1) VIRTUAL")
    replica.run("UPDATE t SET n = 2")
    replica.run("ALTER TABLE t DROP more", "UPDATE t SET n = 3")
    assert replica.target.rows("SELECT n, more, less FROM t ORDER BY _valid_from") == [
        (1, 2, None),
        (1, 101, 0),
        (2, 102, 1),
        (3, None, 2),
    ]


def test_a_formula_that_the_log_lacks_is_computed_only_for_versions_that_had_it(new_db):
    replica = ShapedReplica(new_db("postgres"), new_db("postgres"), write_mode="history")
    formula = "integer GENERATED ALWAYS AS (10 / n) STORED"
    replica.run(f"CREATE TABLE t (id integer PRIMARY KEY, n integer, g {formula})", "INSERT INTO t VALUES (1, 1)")
    replica.run("ALTER TABLE t DROP g", "UPDATE t SET n = 0", "UPDATE t SET n = 5")
    with pytest.raises(PolicyError, match=r"new generated column 'h'.*exclude_columns.*target_name"):
        replica.run(f"ALTER TABLE t ADD h {formula}", "UPDATE t SET n = 2")
    replica.run(exclude_columns=["h"])
    assert replica.target.rows("SELECT n, g FROM t ORDER BY _valid_from") == [(1, 10), (0, None), (5, None), (2, None)]
    replica.run(target_name="{table}_new")
    assert replica.target.rows("SELECT n, h FROM t_new") == [(2, 5)]


@pytest.mark.parametrize("options", cases([{"write_mode": "history"}], [{"soft_delete": "gone"}]), ids=str)
def test_old_rows_need_not_meet_a_domain(new_db, options):
    replica = ShapedReplica(new_db("postgres"), new_db("postgres"), **options)
    replica.run(
        "CREATE TYPE mood AS ENUM ('a', 'b')",
        "CREATE DOMAIN known AS mood NOT NULL",
        "CREATE DOMAIN positive AS numeric(5, 1) CHECK (VALUE > 0)",
        "CREATE DOMAIN amount AS positive",
        "CREATE TABLE t (id integer PRIMARY KEY, n amount)",
        "INSERT INTO t VALUES (1, 1), (2, 20)",
    )
    replica.run("DELETE FROM t WHERE id = 1")
    replica.run("ALTER DOMAIN positive ADD CHECK (VALUE > 10)", "ALTER TABLE t ADD m known DEFAULT 'b'")
    passing = ["ALTER TABLE t ADD p known DEFAULT 'a'", "UPDATE t SET n = 30", "ALTER TABLE t DROP p"]
    replica.run(*passing)
    rows = replica.target.rows("SELECT id, n, m::text, pg_typeof(n)::text FROM t ORDER BY id, n")
    assert (rows[0], rows[-1]) == ((1, 1, None, "numeric"), (2, 30, "b", "numeric"))
