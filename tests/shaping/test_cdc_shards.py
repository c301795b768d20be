"""The CDC streams of several shards share tables, while their sources migrate at different times."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_streams_provider import PolicyError, Table

from .replicas import ANALYTIC_ROUTES, OTHER_ROUTES, SOAK, ShapedReplica, cases

ROUTES = cases([("mariadb", "postgres"), *ANALYTIC_ROUTES], [("postgres", "mariadb"), *OTHER_ROUTES])


def start(new_db, source, target, names="ab", **options):
    """Each tenant has the same ids."""
    target = new_db(target)
    tenants = [ShapedReplica(new_db(source), target, name="shop", shard={"tenant": n}, **options) for n in names]
    for name, tenant in zip(names, tenants, strict=True):
        tenant.source.run(
            "CREATE TABLE users (id integer PRIMARY KEY, name varchar(5) NOT NULL, n integer, "
            "CONSTRAINT small CHECK (n < 100))",
            "CREATE TABLE orders (id integer PRIMARY KEY, buyer integer, FOREIGN KEY (buyer) REFERENCES users (id))",
            f"INSERT INTO users VALUES (1, '{name}1', 1), (2, '{name}2', 2)",
            "INSERT INTO orders VALUES (1, 1)",
        )
    return tenants


def started(*args, **options):
    tenants = start(*args, **options)
    for tenant in tenants:
        tenant.run()
    return tenants


def assert_equal(*tenants):
    """A column that a tenant's source has never had must be empty in its rows."""
    for tenant in tenants:
        own = f"WHERE tenant = '{tenant.options['shard']['tenant']}'"
        for table in ("users", "orders"):
            columns = ", ".join(tenant.source.columns(table))
            stored = tenant.source.rows(f"SELECT {columns} FROM {table} ORDER BY id")
            assert tenant.target.rows(f"SELECT {columns} FROM {table} {own} ORDER BY id") == stored
            for other in tenant.target.columns(table).keys() - {"tenant", *tenant.source.columns(table)}:
                assert tenant.target.value(f"SELECT count({other}) FROM {table} {own}") == 0


def retype(tenant, column, declared):
    how = f"ALTER COLUMN {column} TYPE" if tenant.source.engine == "postgres" else f"MODIFY {column}"
    return f"ALTER TABLE users {how} {declared}"


@pytest.mark.parametrize(("source", "target"), ROUTES)
def test_tenants_migrate_at_different_times(new_db, source, target):
    a, b = started(new_db, source, target)
    migration = [
        "ALTER TABLE users ADD COLUMN note varchar(9)",
        retype(a, "name", "varchar(20)"),
        "ALTER TABLE users DROP CONSTRAINT small",
        "INSERT INTO users VALUES (3, 'a long name', 500, 'noted')",
    ]
    assert a.applies(*migration) == (1, 0, 0)
    a.copies("ALTER TABLE users ADD COLUMN level integer NOT NULL DEFAULT 7")
    shape = a.target.definition("users")
    assert b.applies("INSERT INTO users VALUES (4, 'b4', 4)") == (1, 0, 0)
    b.copies(full_refresh=["*"])
    assert_equal(a, b)

    assert b.applies(*migration) == (1, 0, 0)
    b.copies(retype(b, "n", "smallint"))  # narrower than the other tenant's
    assert a.target.definition("users") == shape
    assert a.applies("UPDATE users SET n = 100000") == (0, 3, 0)
    assert_equal(a, b)


@pytest.mark.parametrize(("source", "target"), ROUTES)
def test_what_cannot_be_shared_stops_one_stream_and_changes_nothing(new_db, source, target):
    a, b = started(new_db, source, target)
    before = a.target.contents()
    with pytest.raises(PolicyError, match=r"Column 'n' is .* but other shards share the table"):
        a.run(retype(a, "n", "varchar(9)").replace("users", "users DROP CONSTRAINT small,"), "UPDATE users SET n = 'x'")
    key = "CONSTRAINT orders_pkey" if source == "postgres" else "PRIMARY KEY"
    with pytest.raises(PolicyError, match=r"matched by \(tenant, id, buyer\).* other shards share the table"):
        b.run(f"ALTER TABLE orders DROP {key}, ADD PRIMARY KEY (id, buyer)", full_refresh=["*"])
    assert a.target.contents() == before

    b.run("INSERT INTO orders VALUES (2, 2)", tables=["users", Table("orders", primary_key=["id"])])
    assert_equal(b)
    if target in ("postgres", "mariadb"):
        how = "ALTER COLUMN n TYPE" if target == "postgres" else "MODIFY n"
        a.target.run("ALTER TABLE users DROP CONSTRAINT small", f"ALTER TABLE users {how} varchar(20)")
        typed = [Table("users", types={"n": "varchar(20)"}), Table("orders", primary_key=["id"])]
        a.run(tables=typed)
        b.run("UPDATE users SET n = 9 WHERE id = 1", tables=typed)
        assert a.target.rows("SELECT n FROM users ORDER BY tenant, id") == [("x",), ("x",), ("9",), ("2",)]


def test_only_a_shards_own_rows_are_archived(new_db):
    a, b = started(new_db, "postgres", "postgres", soft_delete="gone")
    a.copies("ALTER TABLE orders ALTER COLUMN id TYPE bigint USING id + 10")
    (archive,) = (name for name in a.target.tables() if "_old_" in name)
    assert a.target.rows(f"SELECT tenant, id FROM {archive}") == [("a", 1)]
    assert b.applies("INSERT INTO orders VALUES (2, 2)") == (1, 0, 0)
    live = a.target.rows("SELECT tenant, id FROM orders WHERE gone IS NULL ORDER BY 1, 2")
    assert live == [("a", 11), ("b", 1), ("b", 2)]


@pytest.mark.parametrize("target", ["postgres", "mariadb"])
def test_streams_that_follow_at_once_take_turns_and_meet_each_others_alters(new_db, target):
    tenants = start(new_db, "mariadb", target, "abcdefgh" if SOAK else "ab")
    *migrating, follower = tenants
    with ThreadPoolExecutor(len(tenants)) as pool:
        list(pool.map(lambda tenant: tenant.run(), tenants))
        outcome = pool.submit(follower.stream(follow=600).run)

        def arrives(number):
            follower.source.run(f"INSERT INTO users VALUES ({number}, 'new', {number})")
            while not follower.target.value(f"SELECT count(*) FROM users WHERE id = {number}"):
                assert not outcome.done(), outcome.result()
                time.sleep(0.02)

        try:
            arrives(10)
            migration = [retype(follower, "n", "bigint"), "ALTER TABLE users ADD COLUMN note varchar(9)"]
            list(pool.map(lambda tenant: tenant.run(*migration, "UPDATE users SET note = 'x', n = -9e9"), migrating))
            arrives(11)
            assert_equal(*tenants)
        finally:  # a type that can't be shared ends the run
            stop = "INSERT INTO users VALUES (99, 'stop', 0)"
            follower.source.run("ALTER TABLE users DROP CONSTRAINT small, MODIFY n text", stop)
        assert "other shards share the table" in str(outcome.exception())


def test_a_changed_shard_neither_orphans_rows_nor_takes_them_over(new_db):
    a, b = started(new_db, "postgres", "sqlite")
    before = a.target.state()
    with pytest.raises(PolicyError, match="to the shard tenant='a', and its shard is now tenant='c'"):
        a.run(shard={"tenant": "c"})
    with pytest.raises(PolicyError, match=f"tenant='b' has its rows from {b.source.id}"):
        a.run(shard={"tenant": "b"})
    with pytest.raises(PolicyError, match="is written by the CDC stream"):
        a.run(shard={})
    assert a.target.state() == before
    assert len(a.slots()) == 1

    a.stream().teardown()
    a.target.run("DELETE FROM orders WHERE tenant = 'a'", "DELETE FROM users WHERE tenant = 'a'")
    a.options["shard"] = {"tenant": "c"}
    a.copies()
    assert_equal(a, b)
