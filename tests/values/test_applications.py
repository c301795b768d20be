"""The schemas of real applications load on every route, and the copy can serve the application."""

import re
from itertools import zip_longest

import pytest

from airflow_streams_provider import Database, PolicyError, Table
from tests.support.databases import DRIVER_ERRORS, ENGINES
from tests.support.streams import RECREATE, UPSERT, run, stream, warnings

from .applications import APPLICATIONS
from .conftest import ROUTES
from .specimens import assert_exact, stored

VALIDATE = {"schema_policy": "validate_existing", "write_mode": "truncate_and_load", "fail_on_warning": True}


@pytest.fixture(scope="module")
def application(new_shared_db):
    made = {}

    def get(engine):
        if engine not in made:
            made[engine] = new_shared_db(engine).script(APPLICATIONS[engine])
        return made[engine]

    return get


def own_tables(db):
    """Without those in which SQLite keeps a virtual table."""
    return [name for name in db.tables() if not name.startswith(("search_", "boxes_"))]


def assert_serves_the_application(target):
    target.run("INSERT INTO accounts (login) VALUES ('new')")
    rows = stored(target, "accounts", ["login", "id", "role", "score", "active", "model", "created"])
    ((_, key, role, score, active, model, created),) = (row for row in rows if row[0] == "new")
    assert (int(key), role, int(score), int(active), model) == (42, "it's \\ me", -1, 1, b"wiki")
    assert created > "2020"
    for refused in ("('new', 1)", "('other', -2)"):
        with pytest.raises(DRIVER_ERRORS):
            target.run(f"INSERT INTO accounts (login, score) VALUES {refused}")


@pytest.mark.parametrize(("source_engine", "target_engine"), ROUTES)
def test_an_application_loads_validates_and_is_recreated(application, new_db, source_engine, target_engine):
    source, target = application(source_engine), new_db(target_engine)
    owner, tables = target.owner(), own_tables(source)

    run(source, owner)

    assert target.tables() == tables
    assert_exact(source, target, *tables)
    assert_serves_the_application(target)
    assert [said for said in run(source, owner, **VALIDATE)["warnings"] if "has no snapshots" not in said] == []
    keyed = run(source, owner, tables=["accounts", "posts", "cache", "order"], **UPSERT)
    assert [table["rows_written"] for table in keyed["tables"]] == [0] * 4
    # MySQL's DDL is slow where it runs emulated.
    linked = [name for name in tables if name in ("accounts", "posts", "cache", "cache_tags", "order", "loose")]
    recreated = tables if target_engine != "mysql" else linked
    run(source, owner, tables=recreated, **RECREATE)
    assert_exact(source, target, *recreated)


@pytest.mark.parametrize(
    ("source_engine", "target_engine", "losses"),
    [
        (
            "postgres",
            "mariadb",
            "gin index|lower_idx|DEFERRABLE|NULLS NOT DISTINCT|domain|uuid_generate|'words'|case-sensitive in login",
        ),
        ("postgres", "sqlite", "gist index|check posts_title_check|partitioning|'extra'|'states'|comments"),
        (
            "mariadb",
            "postgres",
            "fulltext index|spatial index|'posted'|'created'|'slug'|case-sensitive in login|partitioning",
        ),
        ("sqlite", "postgres", "by_meta|module|'stamp'|'loud'|as_text|ON CONFLICT|case-sensitive in login"),
    ],
)
def test_what_is_not_carried_is_a_warning(application, new_db, source_engine, target_engine, losses):
    said = warnings(run(application(source_engine), new_db(target_engine), structure_only=True))

    assert [loss for loss in losses.split("|") if loss not in said] == []


def description(db, table):
    """All that the engine says about a table, but for the names of its keys."""
    if db.engine == "sqlite":
        return [*db.rows(f"SELECT name, type, pk, hidden FROM pragma_table_xinfo('{table}')"), len(db.indexes(table))]
    if db.engine != "postgres":  # MySQL prints a column's collation only if its CREATE named one
        lines = (re.sub(r"^CONSTRAINT \S+ | (CHARACTER SET|COLLATE) \w+", "", line) for line in db.definition(table))
        return sorted(lines) + [row[2] for row in db.rows(f'SHOW FULL COLUMNS FROM "{table}"')]
    columns = db.rows(
        "SELECT attname, format_type(atttypid, atttypmod), attnotnull, attidentity, attgenerated, attcollation, "
        "pg_get_expr(adbin, adrelid), col_description(attrelid, attnum), obj_description(attrelid) FROM pg_attribute "
        f"LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE attrelid = '\"{table}\"'::regclass "
        "AND attnum > 0 ORDER BY attnum"
    )
    rules = db.rows(f"SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = '\"{table}\"'::regclass")
    return columns + sorted(rules) + sorted(index.partition(" USING ")[2] for index in db.indexes(table))


@pytest.mark.parametrize("engine", ENGINES)
def test_within_one_engine_the_copy_keeps_the_definition(application, target, engine):
    source = application(engine)
    if engine == "postgres":
        target.run("CREATE FUNCTION shout(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT upper($1)'")

    run(source, target)

    # These are stored in another way, or printed with bytes that are no text.
    for table in set(own_tables(source)) - {"search", "boxes", "tickets", "wide", "logs", "salted"}:
        copied, original = description(target, table), description(source, table)
        assert [(a, b) for a, b in zip_longest(copied, original) if a != b] == [], table
    if engine == "sqlite":
        definitions = dict(target.rows("SELECT name, sql FROM sqlite_master"))
        assert "DEFERRABLE INITIALLY DEFERRED" in definitions["posts"]
        assert definitions["cache"].endswith("STRICT, WITHOUT ROWID")
        assert "AUTOINCREMENT" in definitions["accounts"]


@pytest.mark.parametrize("engine", ["postgres", "mariadb", "sqlite"])
def test_a_copy_beside_its_source_has_its_own_counters_and_keys(source):
    source.script(APPLICATIONS[source.engine])
    tables = [Table(name, target_name=f"{name}2") for name in ("accounts", "posts", "cache", "cache_tags")]

    run(source, source, tables=tables)

    for name in ("accounts", "posts"):
        assert stored(source, f"{name}2") == stored(source, name)
        assert len(source.indexes(f"{name}2")) == len(source.indexes(name))
    assert "accounts2" in str(source.foreign_keys("posts2"))
    source.run("INSERT INTO accounts2 (login) VALUES ('new')")
    assert source.value("SELECT max(id) FROM accounts2") == 42
    assert run(source, source, tables=tables, **VALIDATE)["warnings"] == []


@pytest.mark.parametrize("same_database", [True, False])
def test_a_copy_in_another_postgres_schema_gets_its_own_types(new_db, same_database):
    source = new_db("postgres").script(APPLICATIONS["postgres"])
    target = source if same_database else new_db("postgres")
    ends = Database(source.id, schema="public"), Database(target.id, schema="Other Schema")

    stream(*ends).run()

    assert stream(*ends, **VALIDATE).run()["warnings"] == []
    assert stream(*ends, **RECREATE).run()["tables"]
    target.run('SET search_path = "Other Schema", public')
    assert (
        target.value("SELECT typnamespace::regnamespace::text FROM pg_type WHERE oid = 'address'::regtype") != "public"
    )
    assert target.value("SELECT home::text FROM posts") == '("a ""b""",draft,2.00)'
    assert_serves_the_application(target)


def test_a_table_too_wide_for_innodb_is_refused_with_a_remedy(new_db):
    source = new_db("sqlite").run(f"CREATE TABLE t ({', '.join(f'c{at} text' for at in range(400))})")

    with pytest.raises(PolicyError, match="Leave some out with columns"):
        run(source, new_db("mariadb"))


@pytest.mark.parametrize("nullable", ["NULL", "NOT NULL"])
@pytest.mark.parametrize("engine", ["mariadb", "mysql"])
def test_a_default_keeps_its_emoji(source, new_db, nullable):
    source.run(f"CREATE TABLE t (id int, mood varchar(4) {nullable} DEFAULT '😀?')", "INSERT INTO t (id) VALUES (0)")
    target = new_db("postgres")

    run(source, target)

    assert target.value("INSERT INTO t (id) VALUES (1) RETURNING mood") == "😀?"
