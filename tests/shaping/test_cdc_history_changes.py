"""No schema change costs a history table its old versions."""

import pytest

from airflow_streams_provider import PolicyError

from .replicas import OTHER_ROUTES, ShapedReplica, cases

ROUTES = cases([("mariadb", "postgres")], [("postgres", "mariadb"), *OTHER_ROUTES])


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
    with pytest.raises(PolicyError, match="'more' is no longer computed as the target has it"):
        replica.run("ALTER TABLE t MODIFY more integer AS (n + 100) STORED")
    replica.target.run("ALTER TABLE t RENAME COLUMN more TO earlier")
    replica.run("UPDATE t SET n = 2")
    assert replica.target.rows("SELECT n, earlier FROM t ORDER BY _valid_from")[0] == (1, 2)
    assert replica.target.rows("SELECT more FROM t WHERE _valid_to IS NULL") == [(102,)]
