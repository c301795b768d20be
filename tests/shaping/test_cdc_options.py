"""A running stream gets other options, or its source renames a column that an option names."""

import json

import pytest

from airflow_streams_provider import PolicyError, Table
from tests.support.databases import ANALYTIC

from .replicas import ShapedReplica, cases, hashed

SOURCES = ["postgres", "mariadb"]
ONE_SOURCE = cases(["mariadb"], ["postgres"])
TARGETS = cases(["sqlite", *ANALYTIC], ["postgres", "mariadb"])
SECRET = "planted@secret"
HASH = {"email": "hash"}


def start(new_db, source="mariadb", target="sqlite", **options):
    replica = ShapedReplica(new_db(source), new_db(target), **options)
    replica.run(
        "CREATE TABLE users (id integer PRIMARY KEY, email varchar(20), name varchar(20))",
        "CREATE TABLE leads (id integer PRIMARY KEY, email varchar(20))",  # so a rule for it still matches a column
        f"INSERT INTO users VALUES (1, '{SECRET}', 'ann'), (2, 'b@x', 'bo')",
    )
    return replica


def has_secret(replica):
    return SECRET in str(replica.target.state())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", ONE_SOURCE)
def test_a_changed_mask_or_key_copies_a_table_once(new_db, source, target):
    replica = start(new_db, source, target)
    other = "another key of more than sixteen bytes"
    for options, expected in [
        ({"mask": {"email": "hash", "id": "hash"}}, lambda key, email: (hashed(key), hashed(email))),
        ({"mask_key": replica.key(other)}, lambda key, email: (hashed(key, other), hashed(email, other))),
        ({"mask": {"email": "null"}, "mask_key": None}, lambda key, email: (key, None)),
        ({"mask": {}}, lambda key, email: (key, email)),
    ]:
        replica.options |= options
        replica.copies("UPDATE users SET name = concat(name, 'x') WHERE id = 2")
        stored = replica.source.rows("SELECT id, email FROM users")
        assert set(replica.target.rows("SELECT id, email FROM users")) == {expected(*row) for row in stored}
    assert replica.applies("DELETE FROM users WHERE id = 2") == (0, 0, 1)


@pytest.mark.parametrize(
    ("first", "then"),
    cases(
        [({}, {"exclude_columns": ["email"]}), ({"write_mode": "history"}, {"mask": HASH})],
        [({"soft_delete": "gone"}, {"mask": HASH}), ({"write_mode": "append"}, {"mask": HASH})],
    ),
)
def test_a_new_rule_is_refused_while_a_copy_would_leave_unmasked_values(new_db, first, then):
    replica = start(new_db, **first)
    replica.options |= then
    before = replica.target.state()
    for _ in range(2):
        with pytest.raises(
            PolicyError, match=r"'email' may hold unmasked values.* Set that column to NULL in all rows"
        ):
            replica.run()
    assert replica.target.state() == before
    replica.target.run("UPDATE users SET email = NULL")
    replica.run(f"INSERT INTO users VALUES (3, '{SECRET}', 'cy')")
    assert not has_secret(replica)
    assert replica.applies(f"INSERT INTO users VALUES (4, '{SECRET}', 'di')") == (1, 0, 0)
    assert replica.target.value("SELECT email FROM users WHERE id = 4") == (hashed(SECRET) if "mask" in then else None)


@pytest.mark.parametrize("target", TARGETS)
def test_a_changed_name_leaves_no_outdated_column(new_db, target):
    replica = start(new_db, target=target)
    replica.options["tables"] = [Table("users", rename={"name": "nick"})]
    with pytest.raises(PolicyError, match="Rename 'name' to 'nick' in the target"):
        replica.run("UPDATE users SET name = 'al' WHERE id = 1")
    replica.target.run("ALTER TABLE users RENAME COLUMN name TO nick")
    replica.run()
    assert replica.target.rows("SELECT email, nick FROM users WHERE id = 1") == [(SECRET, "al")]
    replica.copies(tables=[Table("users", rename={"name": "email", "email": "nick"})])
    assert replica.target.rows("SELECT email, nick FROM users WHERE id = 1") == [("al", SECRET)]


def test_a_changed_type_map_copies_and_a_changed_mode_is_refused(new_db):
    replica = start(new_db, target="postgres")
    replica.options["type_map"] = {"varchar(20)": "text"}
    replica.copies()
    assert replica.target.columns("users")["name"] == "text"
    replica.options["write_mode"] = "history"
    with pytest.raises(PolicyError, match="written without history"):
        replica.run(full_refresh=["*"])
    replica.target.run("DROP TABLE users")
    replica.copies()
    assert replica.applies("UPDATE users SET name = 'al' WHERE id = 1", "INSERT INTO leads VALUES (1, 'x')") == (
        1,
        1,
        0,
    )
    with pytest.raises(PolicyError, match="written as a history"):
        replica.run(write_mode="upsert")
    assert replica.target.value("SELECT count(*) FROM users") == 3


def test_a_definition_that_an_earlier_release_stored_causes_no_copy(new_db):
    replica = start(new_db, tables=[Table("users", columns=["id", "name"], types={"name": "text"})])
    entry = json.loads(replica.target.value("SELECT content FROM _streams_ledger WHERE entry = 'shapes'"))
    for definition in entry["value"].values():
        del definition["shaping"]
    replica.target.connection.execute(
        "UPDATE _streams_ledger SET content = ? WHERE entry = 'shapes'", [json.dumps(entry)]
    )
    assert replica.applies("DELETE FROM users WHERE id = 1") == (0, 0, 1)
    assert replica.applies() == (0, 0, 0)


RENAME = "ALTER TABLE users RENAME COLUMN email TO contact"
MIGRATIONS = {
    "rename": [RENAME],
    "rename_and_add": [RENAME, "ALTER TABLE users ADD COLUMN email varchar(20)"],
    "add_fill_drop": [
        "ALTER TABLE users ADD COLUMN contact varchar(20)",
        "UPDATE users SET contact = email",
        "ALTER TABLE users DROP COLUMN email",
    ],
    "change_twice": [
        "ALTER TABLE users CHANGE EMAIL tmp varchar(20)",
        "UPDATE users SET name = 'cy'",
        "ALTER TABLE users CHANGE tmp contact varchar(30), ADD email varchar(20)",
    ],
}
CASES = cases(
    [("postgres", "rename_and_add"), ("mariadb", "add_fill_drop"), ("mariadb", "change_twice")],
    [("postgres", "rename"), ("postgres", "add_fill_drop"), ("mariadb", "rename"), ("mariadb", "rename_and_add")],
)


@pytest.mark.parametrize("option", cases(["mask"], ["exclude_columns"]))
@pytest.mark.parametrize(("source", "migration"), CASES)
def test_a_covered_column_under_a_new_name_stops_the_stream(new_db, source, migration, option):
    def rules(*names):
        return {option: dict.fromkeys(names, "hash") if option == "mask" else names}

    replica = start(new_db, source, soft_delete="gone", **rules("email"))
    replica.source.run(*MIGRATIONS[migration], "UPDATE users SET name = 'al' WHERE id = 1")
    for again in ({}, {"full_refresh": ["*"]}):
        with pytest.raises(PolicyError, match=r"(?i)'email', which was masked or excluded.* 'contact'"):
            replica.run(**again)
    replica.run(**rules("email", "contact"))
    assert not has_secret(replica)
    assert replica.target.value("SELECT name FROM users WHERE id = 1") == "al"
    if option == "mask":
        assert replica.target.value("SELECT contact FROM users WHERE id = 1") == hashed(SECRET)


@pytest.mark.parametrize("source", ONE_SOURCE)
def test_a_harmless_column_gets_past_the_stop(new_db, source):
    replica = start(new_db, source, mask=HASH)
    with pytest.raises(PolicyError, match="exclude it for one run"):
        replica.run("ALTER TABLE users DROP COLUMN email, ADD COLUMN age integer", "UPDATE users SET age = id")
    assert replica.applies(exclude_columns=["age"]) == (0, 2, 0)
    replica.copies()
    assert replica.target.rows("SELECT age FROM users ORDER BY id") == [(1,), (2,)]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("alias", cases(["name"], ["tmp"]))
def test_a_covered_column_that_only_the_log_shows_under_another_name_is_never_written(new_db, source, alias):
    replica = start(new_db, source, write_mode="history", mask=HASH)
    replica.run(
        "ALTER TABLE users DROP COLUMN name",  # the target keeps it
        f"ALTER TABLE users RENAME COLUMN email TO {alias}",
        f"INSERT INTO users VALUES (3, '{SECRET}')",
        f"ALTER TABLE users RENAME COLUMN {alias} TO email",
    )
    assert not has_secret(replica)
    assert replica.target.value("SELECT email FROM users WHERE id = 3 AND _valid_to IS NULL") == hashed(SECRET)


@pytest.mark.parametrize("source", ONE_SOURCE)
def test_a_dropped_column_keeps_its_rules_for_the_changes_that_are_still_in_the_log(new_db, source):
    replica = start(new_db, source, soft_delete="gone", tables=[Table("users", mask=HASH, rename={"name": "nick"})])
    with pytest.raises(PolicyError):
        replica.run(f"INSERT INTO users VALUES (3, '{SECRET}', 'cy')", "ALTER TABLE users DROP email, DROP name")
    assert replica.applies(tables=["users"]) == (1, 0, 0)
    assert replica.target.rows("SELECT email, nick FROM users WHERE id = 3") == [(None, "cy")]
    assert not has_secret(replica)
