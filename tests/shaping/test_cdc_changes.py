"""A shaped stream applies its changes. No test lets a new copy hide a fault."""

import pytest

from .replicas import ShapedReplica

SOURCES = ["postgres", "mariadb"]


@pytest.mark.parametrize("source", SOURCES)
def test_neither_changes_nor_ddl_of_an_excluded_column_cost_a_copy(new_db, source):
    replica = ShapedReplica(new_db(source), new_db("sqlite"), exclude_columns=["pw*"])
    replica.run(
        "CREATE TABLE users (id integer PRIMARY KEY, pw varchar(9), name varchar(9))",
        "INSERT INTO users VALUES (1, '11', 'ann'), (2, '22', 'bo')",
    )
    assert replica.applies("UPDATE users SET name = 'al' WHERE id = 1", "DELETE FROM users WHERE id = 2") == (0, 1, 1)
    retype = "ALTER COLUMN pw TYPE" if source == "postgres" else "MODIFY pw"
    changes = replica.applies(
        "UPDATE users SET pw = '12'",
        f"ALTER TABLE users {retype} text",
        "ALTER TABLE users ADD COLUMN pw_salt varchar(9) NOT NULL DEFAULT 'salt'",
        "INSERT INTO users VALUES (3, 'x', 'cy', 'y')",
        "ALTER TABLE users RENAME COLUMN pw_salt TO pw_pepper",
        "ALTER TABLE users DROP COLUMN pw",
        "INSERT INTO users VALUES (4, 'di', 'z')",
    )
    assert changes == (2, 1, 0)
    assert replica.target.all("users") == [(1, "al"), (3, "cy"), (4, "di")]
