"""A covered column's values don't get out by way of another name for it, for its table, or for the stream's mode."""

import random

import pytest

from airflow_streams_provider import Files, PolicyError, Table
from tests.shaping.masks import SECRET, hashed, masked, use_key
from tests.shaping.replicas import SOAK, ShapedReplica, cases
from tests.support.databases import ANALYTIC

HASH = {"email": "hash"}
EVOLVE = {"schema_policy": "evolve", "write_mode": "upsert", "mask": HASH}
RENAME = "ALTER TABLE users RENAME COLUMN email TO mail"
REUSES = {
    "dropped name": ["DROP COLUMN note", "RENAME COLUMN email TO note"],
    "swap": ["RENAME COLUMN email TO x", "RENAME COLUMN note TO email", "RENAME COLUMN x TO note"],
    "added again": ["RENAME COLUMN email TO legacy", "ADD COLUMN email text"],
}


@pytest.fixture(autouse=True)
def key(monkeypatch):
    use_key(monkeypatch)


def users(new_db, engine="sqlite"):
    return new_db(engine).run(
        "CREATE TABLE users (id int PRIMARY KEY, email text, age int, note text)",
        "CREATE TABLE unread (id int PRIMARY KEY, email text, a int, b int, c int, d int)",
        f"INSERT INTO users VALUES (1, '{SECRET}', 30, 'n')",
    )


def refused(stream, target, match="was masked or excluded"):
    with pytest.raises(PolicyError, match=match):
        stream.run()
    assert SECRET not in repr(target.state())


@pytest.mark.parametrize("engine", cases(["sqlite", "postgres", *ANALYTIC], ["mariadb"]))
@pytest.mark.parametrize("reuse", REUSES)
def test_a_load_refuses_a_rename_that_reuses_a_name(new_db, engine, reuse):
    source, target = users(new_db, engine), new_db("sqlite")
    stream = masked(source, target, **EVOLVE)
    stream.run()
    source.run(*(f"ALTER TABLE users {change}" for change in REUSES[reuse]))
    refused(stream, target, "stands where 'email' stood")


@pytest.mark.parametrize("seed", cases(range(1, 4), range(4, 150)))
def test_no_one_rename_among_other_changes_gets_a_secret_out(new_db, seed):
    choose = random.Random(seed)
    names = choose.sample(["email", "a", "b", "c"], 4)
    source, target = users(new_db), new_db("sqlite")
    values = ", ".join(repr(SECRET if name == "email" else name) for name in names)
    source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, {' text, '.join(names)} text)", f"INSERT INTO t VALUES (1, {values})"
    )
    stream = masked(source, target, **EVOLVE)
    stream.run()
    dropped = choose.sample(["a", "b", "c"], choose.randrange(3))
    changes = [f"DROP COLUMN {name}" for name in dropped]
    new_name = choose.choice([*dropped, "other"])
    changes.append(f"RENAME COLUMN email TO {new_name}")
    added = choose.choice([[], ["new"], ["email"], ["email", "new"]])
    changes += [f"ADD COLUMN {name} text" for name in added]
    source.run(*(f"ALTER TABLE t {change}" for change in changes))
    kept = [new_name if name == "email" else name for name in names if name not in dropped]
    if "email" in added and [*kept, "email"] == [name for name in names if name in (*kept, "email")]:
        pytest.skip("without numbers, the catalog shows no trace of this")
    refused(stream, target, f"'{new_name}'")


def test_postgres_tells_a_dropped_column_from_a_renamed_one_and_elsewhere_the_user_does(new_db):
    for engine in ("postgres", "sqlite"):
        source, target = users(new_db, engine), new_db("sqlite")
        source.run("ALTER TABLE users DROP COLUMN age")
        stream = masked(source, target, **EVOLVE)
        stream.run()
        source.run("ALTER TABLE users DROP COLUMN email", "UPDATE users SET note = 'm'")
        if engine == "sqlite":
            refused(stream, target, "give it the mask 'plain' for one run")
            stream.replace(mask=HASH | {"note": "plain"}).run()
        stream.run()
        assert target.rows("SELECT email, note FROM users") == [(hashed(SECRET), "m")]


def test_plain_never_uncovers_a_column(new_db):
    source, target = users(new_db), new_db("sqlite")
    masked(source, target, tables=[Table("users", mask={"*": "plain"})], **EVOLVE).run()
    assert target.all("users") == [(1, hashed(SECRET), 30, "n")]


@pytest.mark.parametrize("place", ["database", "files"])
def test_another_target_name_does_not_clear_the_refusal(new_db, tmp_path, place):
    source, target = users(new_db), new_db("sqlite")
    into = target if place == "database" else Files(f"{tmp_path}/out/", format="csv")
    stream = masked(source, into, mask=HASH, schema_policy="drop_and_recreate")
    stream.run()
    source.run(RENAME)
    refused(stream.replace(target_name="r_{table}"), target, "no longer has 'email'")
    stream.replace(target_name="r_{table}", mask={"*mail": "hash"}).run()
    assert SECRET not in repr([target.state(), *(path.read_text() for path in tmp_path.rglob("*.csv"))])


def test_a_renamed_table_keeps_its_covered_columns_and_an_unlike_one_is_new(new_db):
    source, target = users(new_db), new_db("sqlite")
    stream = masked(source, target, **EVOLVE | {"mask": {}, "tables": ["*", Table("u*", mask=HASH)]})
    stream.run()
    source.run("ALTER TABLE users RENAME TO people", "CREATE TABLE tags (id int PRIMARY KEY, word text)")
    refused(stream, target, "no longer has users, whose column 'email'.*now has people")
    stream.replace(exclude=["people"]).run()
    source.run("ALTER TABLE people RENAME COLUMN email TO mail")
    refused(stream, target, "no longer has 'email'")
    stream.replace(mask={"mail": "hash"}).run()
    assert target.all("people") == [(1, hashed(SECRET), 30, "n")]


def test_a_table_that_takes_the_name_of_a_plain_one_keeps_its_covered_columns(new_db):
    source, target = users(new_db), new_db("sqlite")
    source.run("CREATE TABLE people (id int PRIMARY KEY, email text, age int, note text)")
    stream = masked(source, target, **EVOLVE | {"mask": {}, "tables": ["*", Table("u*", mask=HASH)]})
    stream.run()
    source.run("DROP TABLE people", "ALTER TABLE users RENAME TO people")
    refused(stream, target, "no longer has users, whose column 'email'.*now has people")


def test_leaving_a_column_out_with_columns_settles_nothing(new_db):
    source, target = users(new_db), new_db("sqlite")
    stream = masked(source, target, **EVOLVE)
    stream.run()
    source.run(RENAME)
    for _ in range(2):
        stream.replace(tables=["unread", Table("users", columns=["id", "note"])]).run()
    refused(stream, target, "no longer has 'email'")


@pytest.mark.parametrize("engine", cases(["mariadb"], ["postgres"]))
@pytest.mark.parametrize("way", cases(["load", "teardown"], ["cdc to load", "target name", "table", "columns"]))
def test_cdc_and_loads_share_what_they_know(new_db, engine, way):
    source, target = users(new_db, engine), new_db("sqlite")
    replica = ShapedReplica(source, target, mask=HASH, mask_key="mask_key")
    cdc = replica.stream()
    load = masked(source, target, name=source.name, **EVOLVE)
    try:
        (load if way == "load" else cdc).run()
        source.run(RENAME)
        after = cdc.replace(full_refresh=["*"])
        if way in ("teardown", "cdc to load"):
            cdc.teardown()
            after = after if way == "teardown" else load
        elif way == "target name":
            after = cdc.replace(target_name="r_{table}")
        elif way == "table":
            source.run("ALTER TABLE users RENAME TO people")
        elif way == "columns":
            cdc.replace(tables=["unread", Table("users", columns=["id", "note"])]).run()
        refused(after, target, "no longer has 'email'")
        after.replace(mask=HASH | {"mail": "plain"}).run()
        assert SECRET in repr(target.state())
    finally:
        cdc.teardown()


@pytest.mark.skipif(not SOAK, reason="for the soak")
@pytest.mark.parametrize("engine", ["mariadb", "postgres"])
def test_a_running_stream_goes_on_once_a_renamed_column_is_declared_plain(new_db, engine):
    source, target = users(new_db, engine), new_db("sqlite")
    cdc = ShapedReplica(source, target, mask=HASH).stream()
    try:
        cdc.run()
        source.run(RENAME)
        refused(cdc, target)
        cdc.replace(mask=HASH | {"mail": "plain"}).run()
        source.run("INSERT INTO users VALUES (2, 'b', 1, 'n')")
        cdc.run()
        assert target.rows("SELECT mail FROM users ORDER BY id") == [(SECRET,), ("b",)]
    finally:
        cdc.teardown()


def test_a_table_takes_the_rules_of_the_one_that_it_inherits_from(new_db):
    source, target = users(new_db, "postgres"), new_db("sqlite")
    source.run("CREATE TABLE admins (PRIMARY KEY (id)) INHERITS (users)", f"INSERT INTO admins VALUES (2, '{SECRET}')")
    masked(source, target, tables=["*", Table("users", mask=HASH)]).run()
    assert target.rows("SELECT email FROM admins") == [(hashed(SECRET),)]
