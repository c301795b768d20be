"""`where` under CDC: the target holds the rows that the filter selects in the source, and no others."""

import os
import random

import pytest

from airflow_streams_provider import DataError, PolicyError, Table
from tests.cdc.replica import Replica, totals
from tests.doris.conftest import cluster, doris, running_cluster  # noqa: F401
from tests.support.streams import warnings

from .replicas import ANALYTIC_ROUTES

SOAK = bool(os.environ.get("STREAMS_SOAK"))
ROUTES = [("postgres", "sqlite"), ("mariadb", "sqlite"), *ANALYTIC_ROUTES]
if SOAK:
    ROUTES += [("postgres", "postgres"), ("postgres", "mariadb"), ("mariadb", "postgres"), ("mysql", "mysql")]
soak_only = pytest.mark.skipif(not SOAK, reason="It takes too long for every run.")
EU = "region = 'eu'"
ORDERS = (
    "CREATE TABLE orders (id integer PRIMARY KEY, region varchar(20), body text)",
    "INSERT INTO orders VALUES (1, 'eu', 'a'), (2, 'us', 'b'), (3, NULL, 'c'), (4, 'eu', 'd')",
)
FULL = "ALTER TABLE orders REPLICA IDENTITY FULL"
LARGE, OTHER_LARGE = (
    random.Random(seed).randbytes(4000).hex() for seed in (1, 2)
)  # PostgreSQL stores them out of line


@pytest.fixture(params=ROUTES, ids="-".join)
def replica(request, new_db):
    return Replica(*map(new_db, request.param))


@pytest.fixture
def from_postgres(new_db):
    return Replica(new_db("postgres"), new_db("sqlite"))


@pytest.fixture
def from_mariadb(new_db):
    return Replica(new_db("mariadb"), new_db("sqlite"))


def start(replica, *statements, where=EU, table=None, **options):
    replica.options |= {"tables": [Table("orders", where=where, **(table or {}))], **options}
    return replica.run(*ORDERS, *statements)


def assert_filtered(replica, where=EU, columns="id, region, body", live="1 = 1"):
    expected = replica.source.rows(f"SELECT {columns} FROM orders WHERE {where} ORDER BY id")
    assert replica.target.rows(f"SELECT {columns} FROM orders WHERE {live} ORDER BY id") == expected


def test_rows_enter_and_leave_also_with_a_new_key_and_leave_no_ghosts(replica):
    start(replica, soft_delete="gone")

    report = replica.run(
        "UPDATE orders SET region = 'eu' WHERE id = 3",
        "UPDATE orders SET region = 'eu', id = 20 WHERE id = 2",
        "UPDATE orders SET region = NULL, id = 10, body = 'outside' WHERE id = 1",
        "INSERT INTO orders VALUES (5, 'us', 'e'), (6, 'eu', 'f')",
        "UPDATE orders SET id = 50 WHERE id = 5",
        "DELETE FROM orders WHERE id IN (10, 50)",
    )

    assert totals(report)[0] == 0
    assert_filtered(replica, live="gone IS NULL")
    assert replica.target.rows("SELECT id, region, body FROM orders WHERE gone IS NOT NULL") == [(1, "eu", "a")]
    assert replica.stream().verify()["tables"][0]["equal"]

    replica.run("INSERT INTO orders VALUES (1, 'us', 'other')")
    outside = replica.run("UPDATE orders SET body = 'x' WHERE id = 1", "DELETE FROM orders WHERE id = 1")
    assert totals(outside) == (0, 0, 0, 0)
    assert not outside["tables"][0]["changed"]

    replica.run("TRUNCATE TABLE orders", "INSERT INTO orders VALUES (4, 'us', 'g')", "UPDATE orders SET region = 'eu'")
    assert_filtered(replica, live="gone IS NULL")


@soak_only
@pytest.mark.parametrize("target", ["doris", "generic"])
def test_rows_enter_and_leave_in_other_kinds_of_target(new_db, doris, target):  # noqa: F811
    replica = Replica(new_db("postgres"), doris if target == "doris" else new_db("postgres").switch_to(target))
    start(replica)

    report = replica.run(
        "UPDATE orders SET region = CASE region WHEN 'eu' THEN 'us' ELSE 'eu' END WHERE id IN (1, 3)",
        "UPDATE orders SET region = CASE region WHEN 'eu' THEN 'us' ELSE 'eu' END, id = id * 10 WHERE id IN (2, 4)",
    )

    assert totals(report)[0] == 0
    assert_filtered(replica)
    replica.stream().teardown()


def test_a_filter_that_is_changed_removed_or_added_copies_the_table_again(replica):
    start(replica)
    for number, where in enumerate(["region = 'us' OR id > 5", None, "region IS NULL"], start=10):
        report = replica.run(f"INSERT INTO orders VALUES ({number}, 'eu', '')", tables=[Table("orders", where=where)])
        assert "its filter was added, changed or removed" in warnings(report)
        assert_filtered(replica, where or "1 = 1")
    assert totals(replica.run(tables=[Table("orders", where=where)]))[0] == 0


def test_ddl_on_an_excluded_column_of_the_filter_copies_the_table_again(replica):
    start(replica, where="region = 'EU'", exclude_columns=["region"])
    before = replica.target.all("orders")
    alter = "MODIFY region varchar(20) COLLATE utf8mb4_bin"
    if replica.source.engine == "postgres":
        alter = "ALTER region TYPE varchar(20) USING upper(region)"

    replica.run(f"ALTER TABLE orders {alter}")

    assert_filtered(replica, "region = 'EU'", "id, body")
    assert replica.target.all("orders") != before


def test_a_value_that_fails_the_filter_is_shown_nowhere(from_postgres, caplog):
    caplog.set_level("DEBUG")
    where = "region::integer > 0"
    start(from_postgres, "UPDATE orders SET region = id - 2", where=where, mask={"region": "null"})

    report = from_postgres.run("INSERT INTO orders VALUES (7, 'hunter2', '')", "UPDATE orders SET region = 1")

    assert_filtered(from_postgres, where, "id, body")
    assert "hunter2" not in f"{report} {caplog.text} {from_postgres.target.state()}"


def test_a_row_that_the_target_cannot_hold_is_left_out_with_where(new_db):
    replica = Replica(new_db("postgres"), new_db("mariadb"))
    replica.run("CREATE TABLE days (day date PRIMARY KEY, kind text)")
    with pytest.raises(DataError, match="leave the row out with where"):
        replica.run("INSERT INTO days VALUES ('infinity', 'open'), ('2027-01-01', 'plain')")
    replica.options["tables"] = [Table("days", where="kind = 'plain'")]
    replica.run()

    report = replica.run("UPDATE days SET kind = 'other'", "DELETE FROM days")

    assert totals(report) == (0, 0, 0, 1)
    assert replica.target.all("days") == []


@pytest.mark.parametrize("is_full", [False, True] if SOAK else [False])
def test_a_row_that_comes_back_does_not_keep_its_old_large_value(from_postgres, is_full):
    setup = [f"UPDATE orders SET body = '{LARGE}'", *([FULL] if is_full else [])]
    assert ("REPLICA IDENTITY FULL avoids" in warnings(start(from_postgres, *setup, soft_delete="gone"))) != is_full
    leave = "UPDATE orders SET region = NULL WHERE id = 1"
    stay = "UPDATE orders SET region = 'eu', id = 40 WHERE id = 4"
    assert totals(from_postgres.run(leave, stay, f"UPDATE orders SET body = '{OTHER_LARGE}' WHERE id = 1"))[0] == 0

    report = from_postgres.run("UPDATE orders SET region = 'eu' WHERE id = 1")

    assert_filtered(from_postgres, live="gone IS NULL")
    assert (totals(report)[0] == 0) == is_full


def test_an_update_that_leaves_out_the_filters_large_value_moves_no_row(from_postgres):
    where = f"body LIKE '{LARGE[:8]}%'"
    bodies = f"UPDATE orders SET body = CASE WHEN id < 3 THEN '{LARGE}' ELSE '{OTHER_LARGE}' END"
    start(from_postgres, bodies, where=where)

    report = from_postgres.run("UPDATE orders SET region = 'x'", "UPDATE orders SET id = id + 10")

    assert totals(report) == (0, 0, 4, 0)
    assert_filtered(from_postgres, where)


def test_a_key_that_is_unique_only_within_the_filter_needs_the_old_values(from_postgres):
    setup = ("ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (id, body)",)
    with pytest.raises(PolicyError, match=r"may have the same \(id\).*REPLICA IDENTITY FULL") as refusal:
        start(from_postgres, *setup, table={"primary_key": ["id"]})
    from_postgres.run(str(refusal.value).rpartition("run: ")[2])

    report = from_postgres.run("INSERT INTO orders VALUES (1, 'us', 'z')", "DELETE FROM orders WHERE body = 'z'")

    assert totals(report) == (0, 0, 0, 0)
    assert_filtered(from_postgres)


def test_without_a_first_copy_a_row_outside_the_filter_deletes_none_of_the_targets(replica):
    replica.target.run(ORDERS[0].replace("text", "longtext" if replica.target.engine == "mariadb" else "text"))
    replica.target.run("INSERT INTO orders VALUES (2, 'own', '')")
    if replica.source.engine == "postgres":
        with pytest.raises(PolicyError, match="with initial_load=False, the target may have rows of its own"):
            start(replica, initial_load=False)
        replica.run(FULL)
    else:
        start(replica, initial_load=False)

    replica.run("UPDATE orders SET body = 'new'", "DELETE FROM orders WHERE id = 2")

    assert replica.target.all("orders") == [(1, "eu", "new"), (2, "own", ""), (4, "eu", "new")]


def test_append_takes_a_row_that_enters_and_stops_at_one_that_leaves(from_mariadb):
    start(from_mariadb, write_mode="append")
    from_mariadb.run("UPDATE orders SET region = 'eu' WHERE id = 2", "DELETE FROM orders WHERE id = 3")
    assert_filtered(from_mariadb)
    with pytest.raises(DataError, match="takes only inserts"):
        from_mariadb.run("UPDATE orders SET region = 'us' WHERE id = 2")


@soak_only
def test_streams_with_different_filters_fill_their_own_shards(new_db):
    source, target = new_db("postgres").run(*ORDERS), new_db("postgres")
    replica = Replica(source, target)

    def run_both(*statements):
        source.run(*statements)
        for region in ("eu", "us"):
            table = Table("orders", where=f"region = '{region}'")
            replica.run(name=f"{target.name}_{region}", shard={"part": region}, tables=[table])

    run_both()
    run_both("UPDATE orders SET region = CASE region WHEN 'eu' THEN 'us' ELSE 'eu' END WHERE id < 4")
    run_both("UPDATE orders SET body = 'x'", "DELETE FROM orders WHERE id = 2")

    expected = source.rows("SELECT region, id, body FROM orders ORDER BY id")
    assert target.rows("SELECT part, id, body FROM orders ORDER BY id") == expected


LINES = (
    "CREATE TABLE lines_ (id integer PRIMARY KEY, parent integer, "
    "FOREIGN KEY (parent) REFERENCES orders (id) ON DELETE CASCADE ON UPDATE CASCADE)",
    "INSERT INTO lines_ VALUES (1, 1), (2, 2), (3, 3), (4, 4)",
)


def test_children_stay_when_their_parent_leaves_and_go_when_it_is_deleted_outside(replica):
    replica.run(*ORDERS, *LINES, schema_policy="evolve")  # the target gets the foreign key
    replica.options |= {"tables": [Table("orders", where=EU), "lines_"], "schema_policy": "evolve"}
    replica.run()

    report = replica.run("UPDATE orders SET region = 'us' WHERE id = 1", "DELETE FROM orders WHERE id IN (2, 4)")
    assert totals(report)[0] == 0
    assert replica.target.all("lines_") == [(1, 1), (3, 3)]

    replica.run("UPDATE orders SET id = 30 WHERE id = 3")
    assert replica.target.all("lines_") == [(1, 1), (3, 30)]
    assert replica.target.foreign_keys("lines_") == []


def test_an_unlogged_cascade_moves_rows_into_and_out_of_a_filter(from_mariadb):
    from_mariadb.options["tables"] = ["orders", Table("lines_", where="parent > 2")]
    from_mariadb.run(*ORDERS, *LINES)
    assert totals(from_mariadb.run("DELETE FROM orders WHERE id = 4"))[0] == 0

    report = from_mariadb.run("UPDATE orders SET id = 10 WHERE id = 1", "UPDATE orders SET id = 0 WHERE id = 3")

    assert from_mariadb.target.all("lines_") == [(1, 10)]
    assert "It is copied again after a key change in" in warnings(report)


def test_a_filter_on_a_generated_column_needs_its_values_in_the_log(replica):
    add = "ALTER TABLE orders ADD twice integer GENERATED ALWAYS AS (id * 2) STORED"
    options = {"where": "twice > 4", "exclude_columns": ["twice"]}
    if replica.source.engine == "postgres":
        with pytest.raises(PolicyError, match="Write the column's formula in its place"):
            start(replica, add, **options)
        assert replica.target.tables() == replica.slots() == []
    else:
        start(replica, add, **options)
        replica.run("UPDATE orders SET id = 9 WHERE id = 1", "UPDATE orders SET id = 0 WHERE id = 4")
        assert_filtered(replica, "twice > 4")


@soak_only
def test_a_partition_that_logs_less_than_its_table_is_not_trusted(from_postgres):
    from_postgres.options["tables"] = [Table("orders", where="region IS NULL")]
    from_postgres.run(
        f"{ORDERS[0]} PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF orders FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE high PARTITION OF orders DEFAULT",
        *(FULL, "ALTER TABLE high REPLICA IDENTITY FULL", ORDERS[1]),
    )

    report = from_postgres.run(
        "UPDATE orders SET id = 11 WHERE id = 1",
        "UPDATE orders SET region = CASE WHEN region IS NULL THEN 'eu' END WHERE id <> 4",
    )

    assert totals(report)[0] == 0
    assert_filtered(from_postgres, "region IS NULL")


@soak_only
@pytest.mark.parametrize("target", ["postgres", "mariadb", "sqlite"])
def test_a_foreign_key_that_the_target_keeps_deletes_no_child_of_a_row_that_leaves(new_db, target):
    replica = Replica(new_db("mariadb"), new_db(target))
    replica.run(*ORDERS, *LINES)

    with pytest.raises((DataError, PolicyError), match="lines_"):
        replica.run(tables=[Table("orders", where=EU), "lines_"])

    assert replica.target.all("lines_") == replica.source.all("lines_")
