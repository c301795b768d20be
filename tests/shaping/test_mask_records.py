"""CDC writes a covered column beside kept rows only if the table's own record says that those were covered too."""

import pytest

from airflow_streams_provider import PolicyError, Table
from tests.lakes.interruptions import roll_back, version_of
from tests.support.databases import LAKES

from .replicas import cases, hashed
from .test_cdc_options import HASH, SECRET, has_secret, start

HISTORY, SOFT_DELETE = {"write_mode": "history"}, {"soft_delete": "gone"}
MASK, EXCLUDE = {"mask": HASH}, {"exclude_columns": ["email"]}
REFRESH = {"full_refresh": ["users"]}
UNMASKED = "'email' may hold unmasked values"


def with_a_kept_row(new_db, target, **options):
    replica = start(new_db, target=target, **options)
    replica.run("DELETE FROM users WHERE id = 1")
    return replica


def is_refused_until_the_values_go(replica, target, table="users"):
    if target in LAKES:
        with pytest.raises(PolicyError, match=UNMASKED):
            replica.run()
    else:
        with pytest.raises(PolicyError, match=UNMASKED):
            replica.run(**REFRESH)
        replica.target.run(f"UPDATE {table} SET email = NULL")
        if target != "sqlite":
            replica.target.run(f"ALTER TABLE {table} ALTER email TYPE varchar(64)")
    replica.run(**REFRESH)
    replica.run(f"INSERT INTO users VALUES (3, '{SECRET}', 'cy')")
    rows = replica.target.rows(f"SELECT * FROM {table}")
    assert SECRET not in str(rows) and {row[0] for row in rows} == {1, 2, 3}


@pytest.mark.parametrize(
    ("target", "mode", "rule"),
    cases(
        [("duckdb", HISTORY, MASK), ("delta", HISTORY, MASK)],
        [("postgres", HISTORY, MASK), ("postgres", SOFT_DELETE, EXCLUDE), ("iceberg", SOFT_DELETE, MASK)],
    ),
)
def test_a_teardown_does_not_get_a_new_rule_past_kept_rows(new_db, target, mode, rule):
    replica = with_a_kept_row(new_db, target, **mode)
    replica.stream().teardown()
    replica.options |= rule
    is_refused_until_the_values_go(replica, target)


@pytest.mark.parametrize("target", cases(["sqlite"], ["postgres", "duckdb"]))
def test_nor_does_a_renamed_table(new_db, target):
    replica = with_a_kept_row(new_db, target, tables=["users"], **SOFT_DELETE)
    replica.target.run("ALTER TABLE users RENAME TO people")
    replica.options |= {"tables": [Table("users", target_name="people")], **MASK}
    is_refused_until_the_values_go(replica, target, "people")


@pytest.mark.parametrize("keeps_rule", cases([True], [False]))
def test_a_lake_table_that_is_restored_goes_by_its_record_of_then(new_db, keeps_rule):
    replica = with_a_kept_row(new_db, "delta", tables=["users"], **HISTORY)
    plain = version_of(replica.target, "users")
    replica.run(**MASK, **REFRESH)
    roll_back(replica.target, "users", plain)
    if keeps_rule:
        replica.options |= MASK
        is_refused_until_the_values_go(replica, "delta")
    else:
        replica.run()
        assert (1, SECRET) in replica.target.rows("SELECT id, email FROM users")


@pytest.mark.parametrize("target", cases(["sqlite"], ["postgres", *LAKES]))
def test_rows_that_were_covered_all_along_stay(new_db, target):
    options = {"mask": {"e*": "hash"}, "schema_policy": "evolve", **HISTORY}
    replica = start(new_db, target=target, **options)
    replica.run("ALTER TABLE users ADD extra varchar(20)", "UPDATE users SET extra = 'x'")
    replica.run("DELETE FROM users WHERE id = 1")
    if target in LAKES:
        covered = version_of(replica.target, "users")
        replica.run("UPDATE users SET name = 'cy'")
        roll_back(replica.target, "users", covered)
        replica.run()
    replica.stream().teardown()

    replica.run()

    assert (1, hashed(SECRET), hashed("x")) in replica.target.rows("SELECT id, email, extra FROM users")
    assert not has_secret(replica)
