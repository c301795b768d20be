"""What a shared table holds does not depend on which tenant ran first."""

from itertools import permutations

import pytest

from airflow_streams_provider import PolicyError, StreamError, Table
from tests.support.streams import run, stream, warnings

from .replicas import OTHER_ROUTES, SOAK, ShapedReplica, cases

EVOLVE = {"schema_policy": "evolve", "write_mode": "upsert"}
MIRROR = {**EVOLVE, "delete_missing": True}
TENANTS = {
    "strict": (
        "CREATE TABLE p (id integer PRIMARY KEY, u integer UNIQUE, q integer NOT NULL, "
        "plan varchar(9) NOT NULL DEFAULT 'gold', twice integer GENERATED ALWAYS AS (q * 2) STORED, "
        "CONSTRAINT positive CHECK (q > 0), CONSTRAINT small CHECK (id < 100))",
        "CREATE TABLE c (id integer PRIMARY KEY, pid integer, pu integer, "
        "FOREIGN KEY (pid) REFERENCES p (id) ON DELETE CASCADE, FOREIGN KEY (pu) REFERENCES p (u))",
        "INSERT INTO p (id, u, q, plan) VALUES (1, 1, 1, 'free'), (2, 2, 2, 'free')",
        "INSERT INTO c VALUES (1, 1, 1)",
    ),
    "lax": (
        "CREATE TABLE p (id integer PRIMARY KEY, u integer, q integer, CONSTRAINT small CHECK (id < 100))",
        "CREATE TABLE c (id integer PRIMARY KEY, pid integer, pu integer)",
        "INSERT INTO p VALUES (1, 7, -1), (2, 7, NULL)",
        "INSERT INTO c VALUES (1, 1, 9), (2, 9, 9)",
    ),
    "childless": (
        "CREATE TABLE p (id integer PRIMARY KEY, u integer UNIQUE, q integer, CONSTRAINT small CHECK (id < 100))",
        "INSERT INTO p VALUES (1, 1, 5), (2, 2, 6)",
    ),
}
ORDERS = list(permutations(TENANTS))
LOAD_ROUTES = [*OTHER_ROUTES, ("mariadb", "postgres"), ("postgres", "mariadb"), ("sqlite", "sqlite")]
CDC_ROUTES = [("mariadb", "postgres"), ("mariadb", "mariadb"), ("mariadb", "sqlite")]
FAMILY = (
    "CREATE TABLE p (id integer PRIMARY KEY, f integer)",
    "CREATE TABLE c (id integer PRIMARY KEY, pid integer, FOREIGN KEY (pid) REFERENCES p (id) ON DELETE CASCADE)",
    "INSERT INTO p VALUES (1, 1), (2, 0)",
    "INSERT INTO c VALUES (1, 1), (2, 2)",
)


def assert_own_rows(source, target, tenant):
    for table in source.tables():
        columns = ", ".join(source.columns(table))
        own = f"FROM {table} WHERE tenant = '{tenant}'"
        assert target.rows(f"SELECT {columns} {own} ORDER BY id") == source.rows(f"SELECT * FROM {table} ORDER BY id")
        for lacked in target.columns(table).keys() - {"tenant", *source.columns(table)}:
            assert target.value(f"SELECT count({lacked}) {own}") == 0


def each_order(mode, routes):
    return [(mode, *route, order) for route in routes for order in ORDERS]


@pytest.mark.parametrize(
    ("mode", "origin", "into", "order"),
    [*each_order("load", LOAD_ROUTES), *each_order("cdc", CDC_ROUTES)]
    if SOAK
    else [("load", "sqlite", "sqlite", ORDERS[0]), ("load", "postgres", "postgres", ORDERS[1])],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_tenants_with_different_rules_may_run_in_any_order(new_db, mode, origin, into, order):
    target = new_db(into)
    sources = {name: new_db(origin).run(*TENANTS[name]) for name in order}
    options = MIRROR if mode == "load" else {**EVOLVE, "mode": "cdc", "name": "shop"}
    for change in ((), ("DELETE FROM p WHERE id = 1", "INSERT INTO p (id, u, q) VALUES (3, 3, 3)")):
        for name, source in sources.items():
            if change and name == "strict":
                source.run("UPDATE c SET pid = 2, pu = 2")
            run(source.run(*change), target, shard={"tenant": name}, **options)
            assert_own_rows(source, target, name)
    for name, source in sources.items():
        assert_own_rows(source, target, name)
    with pytest.raises(Exception, match="small"):  # all have it
        target.run("UPDATE p SET id = 100 WHERE id = 3")


def test_only_a_constraint_that_a_source_brought_is_dropped(new_db):
    target, strict, lax = new_db("postgres"), *(new_db("postgres").run(*TENANTS[name]) for name in ("strict", "lax"))
    run(strict, target, shard={"tenant": "strict"}, **EVOLVE)
    assert "dropped" not in warnings(run(strict, target, shard={"tenant": "strict"}, tables=["c"], **EVOLVE))
    target.run("ALTER TABLE p ADD CONSTRAINT own CHECK (q > -5)", "ALTER TABLE p ADD seen integer DEFAULT 4")
    assert "check positive is dropped" in warnings(run(lax, target, shard={"tenant": "lax"}, **EVOLVE))
    target.run("ALTER TABLE p ADD CONSTRAINT positive CHECK (id > 0)")
    assert "dropped" not in warnings(run(lax, target, shard={"tenant": "lax"}, **EVOLVE))
    names = target.rows("SELECT conname FROM pg_constraint WHERE conrelid = 'p'::regclass AND contype = 'c' ORDER BY 1")
    assert names == [("own",), ("positive",), ("small",)]
    assert target.rows("SELECT DISTINCT seen FROM p") == [(4,)]


def test_sqlite_drops_no_constraint_while_a_drop_would_cascade(new_db):
    target, a = new_db("sqlite"), new_db("sqlite").run(*TENANTS["strict"])
    b = new_db("sqlite").run(*TENANTS["childless"])
    run(a, target, shard={"tenant": "a"}, **EVOLVE)
    with pytest.raises(PolicyError, match="once without cascade=True"):
        run(b, target, shard={"tenant": "b"}, cascade=True, **EVOLVE)
    run(b, target, shard={"tenant": "b"}, schema_policy="evolve", structure_only=True)
    run(b, target, shard={"tenant": "b"}, cascade=True, **EVOLVE)
    assert_own_rows(a, target, "a")
    assert_own_rows(b, target, "b")


@pytest.mark.parametrize(
    ("into", "shared"),
    cases([("mariadb", True)], [("postgres", True), ("sqlite", True), *((e, False) for _, e in CDC_ROUTES)]),
)
def test_a_first_copy_drops_the_foreign_key_to_a_filtered_parent(new_db, into, shared):
    source, target = new_db("mariadb").run(*FAMILY), new_db(into)
    run(source, target, **({"shard": {"tenant": "a"}} if shared else {"structure_only": True}))
    shard = {"tenant": "b"} if shared else {}
    filtered = ShapedReplica(source, target, shard=shard, tables=[Table("p", where="f = 1"), "c"])
    assert "Drop that key" in str(filtered.stream(schema_policy="create_missing_only").plan())
    assert "pid) to" in next(text for text in filtered.run()["warnings"] if "is dropped" in text)
    filtered.run("INSERT INTO p VALUES (3, 0)", "INSERT INTO c VALUES (3, 3)", "UPDATE p SET f = 0")
    own = "WHERE tenant = 'b'" if shared else ""
    assert target.rows(f"SELECT id FROM p {own}") == []
    assert target.rows(f"SELECT id FROM c {own} ORDER BY 1") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("into", cases(["sqlite"], ["postgres", "mariadb"]))
def test_a_child_table_without_rows_of_the_shard_is_not_in_the_way(new_db, into):
    target, a, b = new_db(into), new_db("sqlite").run(*FAMILY), new_db("sqlite").run(FAMILY[0], FAMILY[2])
    run(a, target, shard={"tenant": "a"}, **EVOLVE)
    for options in (MIRROR, {**EVOLVE, "write_mode": "truncate_and_load"}):
        run(b, target, shard={"tenant": "b"}, **options)
        run(b.run("DELETE FROM p WHERE id = 1"), target, shard={"tenant": "b"}, **options)
        assert_own_rows(b, target, "b")
        with pytest.raises(PolicyError, match="would also take"):
            run(a, target, shard={"tenant": "a"}, tables=["p"], **options)
    assert_own_rows(a, target, "a")


@pytest.mark.parametrize("engine", cases(["postgres"], ["mariadb"]))
def test_a_load_gives_a_shared_column_no_type_that_changes_its_values(new_db, engine):
    target = new_db(engine)
    a = new_db(engine).run("CREATE TABLE t (id integer PRIMARY KEY, v varchar(3))", "INSERT INTO t VALUES (1, 'a ')")
    b = new_db(engine).run("CREATE TABLE t (id integer PRIMARY KEY, v char(9))", "INSERT INTO t VALUES (1, 'b')")
    run(a, target, shard={"tenant": "a"}, **EVOLVE)
    with pytest.raises(PolicyError, match="holds the values of all shards"):
        run(b, target, shard={"tenant": "b"}, **EVOLVE)
    for name, source in (("b", b), ("a", a)):
        typed = stream(source, target, shard={"tenant": name}, tables=[Table("t", types={"v": "varchar(9)"})], **EVOLVE)
        typed.run()
        assert typed.verify()["equal"]
        assert_own_rows(a, target, "a")


@pytest.mark.parametrize(
    "remedy", cases(["UPDATE p SET saved = note, note = NULL"], ["ALTER TABLE p RENAME note TO n"])
)
def test_a_new_source_column_does_not_overwrite_the_targets_own(new_db, remedy):
    replica = ShapedReplica(new_db("mariadb").run(FAMILY[0], FAMILY[2]), new_db("postgres"), shard={"tenant": "a"})
    replica.run()
    replica.target.run("ALTER TABLE p ADD note text, ADD saved text", "UPDATE p SET note = 'mine'")
    replica.source.run("ALTER TABLE p ADD note varchar(9) DEFAULT 'new'")
    for options in ({}, {}, {"full_refresh": ["*"]}):
        with pytest.raises(StreamError, match="this shard's rows have values"):
            replica.run(**options)
    assert replica.target.rows("SELECT note FROM p") == [("mine",)] * 2
    replica.target.run(remedy)
    replica.run()
    assert replica.target.rows("SELECT note FROM p") == [("new",)] * 2


def test_a_shards_text_is_not_padded_since_another_came_first(new_db):
    target = new_db("postgres")
    a = new_db("postgres").run("CREATE TABLE t (id integer PRIMARY KEY, v char(9))", "INSERT INTO t VALUES (1, 'a')")
    b = new_db("postgres").run("CREATE TABLE t (id integer PRIMARY KEY, v varchar(3))", "INSERT INTO t VALUES (1, 'b')")
    run(a, target, shard={"tenant": "a"}, **EVOLVE)
    with pytest.raises(PolicyError, match="pads values"):
        run(b, target, shard={"tenant": "b"}, **EVOLVE)
    target.run("ALTER TABLE t ALTER v TYPE varchar(9)")
    run(b, target, shard={"tenant": "b"}, tables=[Table("t", types={"v": "varchar(9)"})], **EVOLVE)
    assert_own_rows(b, target, "b")


@pytest.mark.parametrize("order", cases(["ab"], ["ba"]))
def test_a_tenants_domain_gives_another_no_value_and_no_rule(new_db, order):
    target = new_db("postgres")
    a = new_db("postgres").run(
        "CREATE DOMAIN level AS integer NOT NULL DEFAULT 3 CHECK (VALUE > 0)",
        "CREATE TABLE t (id integer PRIMARY KEY, n level, own level)",
        "INSERT INTO t VALUES (1, 1, 1)",
    )
    b = new_db("postgres").run("CREATE TABLE t (id integer PRIMARY KEY, n integer)", "INSERT INTO t VALUES (1, -1)")
    for name in order:
        run({"a": a, "b": b}[name], target, shard={"tenant": name}, **EVOLVE)
    assert target.rows("SELECT * FROM t ORDER BY 1") == [("a", 1, 1, 1), ("b", 1, -1, None)]
