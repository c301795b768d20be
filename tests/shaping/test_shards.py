"""Loads into tables that several shards share."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from random import Random
from signal import SIGKILL

import pyarrow.parquet as pq
import pytest

from airflow_streams_provider import ConfigError, Files, StreamError, Table
from airflow_streams_provider.core.attempt import Attempt
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.core.plan import Phase
from tests.conformance.features import FOREIGN_KEYS, has, if_it_has
from tests.conformance.tables import try_task
from tests.conformance.workers import DURABLE, exit_code, worker
from tests.support.databases import ANALYTIC
from tests.support.streams import KEEP, REFRESH, UPSERT, counts, run, stream, warnings

SOAK = bool(os.environ.get("STREAMS_SOAK"))
TARGETS = ["postgres", "mariadb", "sqlite", *ANALYTIC]
if SOAK:
    TARGETS += ["mysql", "postgres standard", "postgres generic", "mariadb generic"]
MIRROR = {**UPSERT, "delete_missing": True}
EVOLVE = {"schema_policy": "evolve", "write_mode": "upsert"}
A, B = {"tenant": "a"}, {"tenant": "b"}
SHOP = (
    "CREATE TABLE customers (id integer NOT NULL PRIMARY KEY, code integer NOT NULL UNIQUE, boss integer, "
    "FOREIGN KEY (boss) REFERENCES customers (id))",
    "CREATE TABLE orders (id integer NOT NULL PRIMARY KEY, customer integer, day date NOT NULL, "
    "FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE)",
)


@pytest.fixture
def open_db(new_db):
    def open_one(name):
        engine, _, switch = name.partition(" ")
        return new_db(engine).switch_to(switch or None)

    return open_one


@pytest.fixture
def items(new_db):
    """A source with the table `t`."""

    def make(*rows, columns="id integer NOT NULL PRIMARY KEY, n integer", engine="sqlite"):
        return new_db(engine).run(f"CREATE TABLE t ({columns})").insert("t", list(rows))

    return make


def everything(db, table="t"):
    return sorted(db.all(table), key=repr)


def fill_shop(db, random):
    ids = sorted(random.sample(range(1, 8), random.randint(2, 6)))
    codes = random.sample(range(7), len(ids))  # so that rows take each other's unique values
    customers = [
        (id_, code, random.choice([None, *ids[:at]])) for at, (id_, code) in enumerate(zip(ids, codes, strict=True))
    ]
    orders = [(id_, random.choice(ids), f"2026-01-0{random.randint(1, 3)}") for id_ in random.sample(range(9), 5)]
    db.run("DELETE FROM orders", "UPDATE customers SET boss = NULL", "DELETE FROM customers")
    db.insert("customers", customers).insert("orders", orders)
    return {"customers": {row[0]: row for row in customers}, "orders": {row[0]: row for row in orders}}


def shop_of(db, tenant):
    def rows(table):
        found = db.rows(f"SELECT * FROM {table} WHERE tenant = '{tenant}'")
        return {row[1]: tuple(str(value) if isinstance(value, date) else value for value in row[1:]) for row in found}

    return {"customers": rows("customers"), "orders": rows("orders")}


def writes(had, new):
    """Each way to write, with what a shard that `had` some rows must have afterwards."""
    known = {key: row for key, row in new["orders"].items() if row[1] in had["customers"]}
    only_known = f"id IN ({', '.join(map(str, [-1, *known]))})"

    def orders(rows):
        return {"customers": had["customers"], "orders": rows}

    yield REFRESH, new
    yield {**REFRESH, "atomic": False}, new
    yield MIRROR, new
    yield {**MIRROR, "cascade": True}, new
    yield {**REFRESH, "tables": ["customers"], "cascade": True}, {"customers": new["customers"], "orders": {}}
    some = {**KEEP, "tables": [Table("orders", where=only_known)]}
    yield {**some, "write_mode": "upsert"}, orders(had["orders"] | known)
    yield {**some, "write_mode": "replace"}, orders(had["orders"] | known)
    yield {**some, "write_mode": "update"}, orders({key: known.get(key, row) for key, row in had["orders"].items()})
    yield {**some, "write_mode": "delete"}, orders({key: row for key, row in had["orders"].items() if key not in known})
    window = {"write_mode": "replace_window", "window_start": "2026-01-02", "window_end": "2026-01-03"}
    query = Table("orders", query=f"SELECT * FROM orders WHERE {only_known}", primary_key=["id"], window="day")
    outside = {key: row for key, row in had["orders"].items() if row[2] != "2026-01-02"}
    inside = {key: row for key, row in known.items() if row[2] == "2026-01-02"}
    yield {**KEEP, **window, "tables": [query]}, orders(outside | inside)


@pytest.mark.parametrize("seed", range(2 if SOAK else 1))
@pytest.mark.parametrize("into", TARGETS)
def test_every_way_to_write_changes_only_its_own_shard(new_db, open_db, into, seed):
    random = Random(f"{into}{seed}")
    source, target = new_db("postgres").run(*SHOP), open_db(into)
    expected = {}
    for tenant in "ab":
        expected[tenant] = fill_shop(source, random)
        run(source, target, shard={"tenant": tenant}, **KEEP)
    assert (
        len(target.foreign_keys("orders"))
        == len(target.foreign_keys("customers"))
        == if_it_has(target, FOREIGN_KEYS, 1)
    )

    for way in random.sample(range(10), 10):
        tenant = random.choice("ab")
        options, expected[tenant] = list(writes(expected[tenant], fill_shop(source, random)))[way]
        if options.get("tables") == ["customers"] and not has(target, FOREIGN_KEYS):  # so nothing cascades
            expected[tenant]["orders"] = shop_of(target, tenant)["orders"]
        run(source, target, shard={"tenant": tenant}, **options)
        assert {name: shop_of(target, name) for name in "ab"} == expected, options


@pytest.mark.parametrize("engine", ["postgres", "mariadb", "sqlite", *ANALYTIC])
def test_shards_create_and_refresh_their_tables_at_the_same_time(new_db, engine):
    source, target = new_db("postgres" if engine in ANALYTIC else engine).run(*SHOP), new_db(engine)
    rows = fill_shop(source, Random(1))
    tenants = [f"t{number:02}" for number in range(20 if SOAK else 4)]

    def load(tenant):
        parallelism = 2 if tenant[-1] in "13" and engine != "sqlite" else None
        for options in (REFRESH, MIRROR):
            run(source, target, shard={"tenant": tenant}, parallelism=parallelism, **options)

    with ThreadPoolExecutor(len(tenants)) as pool:
        list(pool.map(load, tenants))

    assert [shop_of(target, tenant) for tenant in tenants] == [rows] * len(tenants)
    assert target.tables() == ["customers", "orders"]
    assert len(target.foreign_keys("orders")) == if_it_has(target, FOREIGN_KEYS, 1)


def as_task(source, target, task="load", **options):
    one = stream(source, target, **options)
    return one.runner(), Job(one, Attempt(run="one run", task=task))


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_the_phases_of_two_task_groups_may_interleave_under_the_default_policies(new_db, engine):
    source, target = new_db(engine).run(*SHOP), new_db(engine)
    rows = fill_shop(source, Random(2))
    steps = ["a validate", "b validate", "a create", "b create", "b write", "b finalize", "a write", "a finalize"]

    for step in steps:
        tenant, phase = step.split()
        runner, job = as_task(source, target, step, shard={"tenant": tenant})
        runner.run(replace(job, phases=frozenset({Phase(phase)})))

    assert shop_of(target, "a") == shop_of(target, "b") == rows
    assert len(target.foreign_keys("orders")) == 1


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_a_split_load_keeps_its_staged_rows_while_another_shard_writes(new_db, items, engine):
    source, target = items((1, 1), engine=engine), new_db(engine)
    run(source, target, shard={"tenant": "first"})
    tasks = [as_task(source, target, shard=shard, **REFRESH) for shard in (A, B)]
    parts = [runner.divide(job) for runner, job in tasks]
    for (runner, job), (part,) in zip(tasks, parts, strict=True):
        runner.write_part(job, part)
    source.run("UPDATE t SET n = 2")

    reports = [runner.publish(job, part["token"]) for (runner, job), (part,) in zip(tasks, parts, strict=True)]

    assert everything(target) == [("a", 1, 1), ("b", 1, 1), ("first", 1, 1)]
    assert [report["warnings"] for report in reports] == [[], []]
    assert target.tables() == ["t"]


def test_each_shard_has_its_own_cursor_and_status(new_db, items):
    source, target = items((1, 1), (2, 2), (3, 3)), new_db("sqlite")
    options = {"tables": [Table("t", cursor="id")], "name": "merge", **UPSERT}
    run(source, target, shard=A, **options)

    assert counts(run(source, target, shard=B, **options), "read") == (3,)
    run(source, target, shard={"tenant": "c"}, **REFRESH)
    assert counts(run(source, target, shard=A, **options), "read") == (1,)
    (status,) = stream(source, target, shard=B, **options).status()
    assert (status["shard"], status["finished"], status["last_run"]["rows_read"]) == ("tenant='b'", True, 3)
    assert [cursor["position"] for cursor in status["cursors"]] == ["3"]


def test_a_new_column_restarts_only_the_cursors_of_shards_that_write_it(new_db, items):
    wide = items((1, 1, 7), (2, 2, 7), columns="id integer PRIMARY KEY, n integer, x integer")
    narrow, target = items((1, 1), (2, 2)), new_db("sqlite")
    options = {"tables": [Table("t", cursor="id")], **EVOLVE}
    shards = [(wide, A), (wide, B), (narrow, {"tenant": "c"})]
    for source, shard in shards:
        run(source, target, shard=shard, **options)
    target.run("ALTER TABLE t DROP COLUMN x")

    read = [counts(run(source, target, shard=shard, **options), "read") for source, shard in shards]

    assert read == [(2,), (2,), (1,)]
    assert target.rows("SELECT tenant, sum(x) FROM t GROUP BY 1") == [("a", 14), ("b", 14), ("c", None)]


@pytest.mark.parametrize("engine", ["sqlite", "mariadb", *ANALYTIC])
def test_a_receipt_counts_for_its_own_shard_and_outlasts_the_writes_of_others(new_db, items, engine):
    source, target = items((1, 1), columns="id integer, n integer"), new_db(engine)
    tasks = [as_task(source, target, shard=shard, write_mode="append", **KEEP) for shard in (A, B)]
    for runner, job in tasks:
        runner.run(job)
    run(source, target, shard=B, **REFRESH)
    runner, job = tasks[0]

    runner.run(replace(job, attempt=replace(job.attempt, generation="cleared")))

    assert everything(target) == [("a", 1, 1), ("b", 1, 1)]


@pytest.mark.parametrize("engine", ["sqlite", *ANALYTIC, *(["postgres", "mariadb"] if SOAK else [])])
def test_a_soft_delete_stamps_only_the_shards_rows(new_db, items, engine):
    source, target = items((1, 1), (2, 2)), new_db(engine)
    for shard in (A, B):
        run(source, target, shard=shard, soft_delete="gone", **MIRROR)

    run(source.run("DELETE FROM t WHERE id = 2"), target, shard=A, soft_delete="gone", **MIRROR)

    assert target.rows("SELECT tenant, id FROM t WHERE gone IS NOT NULL") == [("a", 2)]


def test_emptiness_and_shrinking_are_judged_within_the_shard(new_db, items):
    many, few, none, target = items(*((n, n) for n in range(9))), items((1, 1)), items(), new_db("sqlite")
    run(many, target, shard=A)

    run(none, target, shard=B, **REFRESH)
    run(few, target, shard=B, **KEEP)
    run(few, target, shard=B, max_shrink=0, **REFRESH)
    for source, options, message in [(few, KEEP, "has rows with tenant='b'"), (none, REFRESH, "source has no rows")]:
        with pytest.raises(StreamError, match=message):
            run(source, target, shard=B, **options)
    assert target.rows("SELECT tenant, count(*) FROM t GROUP BY 1") == [("a", 9), ("b", 1)]


@pytest.mark.parametrize("engine", ["sqlite", "mariadb"])
def test_another_shards_orphans_fail_no_load(new_db, engine):
    source, target = new_db("sqlite").run(*SHOP), new_db(engine)
    rows = fill_shop(source, Random(3))
    run(source, target, shard=A)
    if engine == "mariadb":
        target.run("SET foreign_key_checks = 0")
    target.run("DELETE FROM customers")

    run(source, target, shard=B, **REFRESH)

    assert shop_of(target, "b") == rows


@pytest.mark.parametrize(
    "options", [REFRESH, MIRROR, {"schema_policy": "drop_and_recreate"}, {**REFRESH, "shard": {"n": 1}}]
)
def test_a_stream_without_the_shards_columns_may_not_take_their_rows(new_db, items, options):
    target = new_db("sqlite")
    run(items((1, 1)), target, shard=A)
    columns = "tenant text NOT NULL, id integer NOT NULL, PRIMARY KEY (tenant, id)"
    source = items(("b", 2), columns=columns)

    with pytest.raises(StreamError, match="Other streams share it by tenant"):
        run(source, target, **options)
    assert everything(target) == [("a", 1, 1)]

    target.run("DELETE FROM t")
    run(source, target, **options)
    assert target.rows("SELECT tenant, id FROM t") == [("b", 2)]


def test_a_cascade_from_a_table_without_shards_may_not_reach_a_shared_one(new_db, items):
    source, target = items((1, 1)), new_db("sqlite")
    target.run("CREATE TABLE plans (id integer PRIMARY KEY, n integer)", "INSERT INTO plans VALUES (1, 1)")
    target.run("CREATE TABLE t (tenant text, id integer, n integer REFERENCES plans)")
    run(source, target, shard=A, **KEEP)

    with pytest.raises(StreamError, match="Other streams share it by tenant"):
        run(source, target, tables=[Table("t", target_name="plans")], cascade=True, **REFRESH)
    assert everything(target) == [("a", 1, 1)]


@pytest.mark.parametrize("engine", ["postgres", "mariadb", "sqlite", *ANALYTIC])
def test_evolve_serves_tenants_with_different_columns(new_db, items, engine):
    old = items((1, 5), columns="id integer NOT NULL PRIMARY KEY, gone integer NOT NULL")
    new = items((1, 6), columns="id integer NOT NULL PRIMARY KEY, added integer NOT NULL DEFAULT 9")
    target = new_db(engine)

    for source, shard in [(old, A), (new, B), (old, {"tenant": "c"})]:
        run(source, target, shard=shard, **EVOLVE)

    assert everything(target) == [("a", 1, 5, None), ("b", 1, None, 6), ("c", 1, 5, None)]


@pytest.mark.parametrize(
    ("engine", "column", "one", "other", "unfit"),
    [
        ("postgres", "uuid", *(f"5d9f1c1e-0000-4000-8000-00000000002{last}" for last in "abA")),
        ("postgres", "smallint", "7", 8, "07"),
        ("postgres", "char(3)", "a", "abc", "abcd"),
        ("mariadb", "varchar(3) COLLATE utf8mb4_bin", 0, "a", "abcd"),
        ("mariadb", "enum('a', 'b')", "a", "b", "A"),
        *((engine, "integer", "7", 8, "7.0") for engine in ("sqlite", *ANALYTIC)),
    ],
)
def test_the_shards_column_may_have_any_type_that_holds_its_value(new_db, items, engine, column, one, other, unfit):
    source, target = items((1, 1), (2, 2)), new_db(engine)
    target.run(f"CREATE TABLE t (tenant {column} NOT NULL, id bigint NOT NULL, n bigint, PRIMARY KEY (tenant, id))")
    run(source, target, shard={"tenant": other}, **KEEP)
    run(source, target, shard={"tenant": one}, **EVOLVE)
    source.run("DELETE FROM t WHERE id = 2")

    for options in (MIRROR, REFRESH):
        assert run(source, target, shard={"tenant": one}, fail_on_warning=True, **options)["warnings"] == []
    with pytest.raises(StreamError, match="exactly as it is spelled"):
        run(source, target, shard={"tenant": unfit}, **REFRESH)
    found = [(str(tenant).strip(), id_) for tenant, id_, _ in everything(target)]
    assert sorted(found) == sorted([(str(one), 1), (str(other), 1), (str(other), 2)])


def test_postgres_keys_keep_their_rules_within_the_shard(new_db):
    source, target = new_db("postgres"), new_db("postgres")
    source.run(
        "CREATE TABLE t (id serial PRIMARY KEY, mail text, place integer, code integer, during int4range, "
        "boss integer REFERENCES t ON DELETE SET NULL, UNIQUE (place) DEFERRABLE, UNIQUE NULLS NOT DISTINCT (code), "
        "EXCLUDE USING gist (during WITH &&))",
        "CREATE UNIQUE INDEX by_mail ON t (lower(mail) text_pattern_ops) INCLUDE (code) WHERE place > 0",
        "INSERT INTO t VALUES (1, 'a', 1, NULL, '[1,2)', NULL), (2, 'b', 2, 2, '[3,4)', 1)",
    )

    said = warnings(run(source, target, shard=A))
    run(source, target, shard=B, **KEEP)
    source.run("DELETE FROM t WHERE id = 1")
    run(source, target, shard=A, **MIRROR)

    assert target.rows("SELECT tenant, id, boss FROM t ORDER BY 1, 2") == [("a", 2, None), ("b", 1, None), ("b", 2, 1)]
    constraints = {sql for (sql,) in target.rows("SELECT pg_get_constraintdef(oid) FROM pg_constraint")}
    assert {"UNIQUE (tenant, place) DEFERRABLE", "UNIQUE NULLS NOT DISTINCT (tenant, code)"} <= constraints
    assert "(tenant, lower(mail) text_pattern_ops) INCLUDE (code) WHERE (place > 0)" in "".join(target.indexes("t"))
    assert all(lost in said for lost in ("exclusion constraint", "ON DELETE SET NULL", "without its sequence"))


def test_a_foreign_key_that_is_not_valid_lets_each_shards_old_rows_in(new_db):
    source, target = new_db("postgres"), new_db("postgres")
    source.run(
        "CREATE TABLE t (id integer PRIMARY KEY, boss integer)",
        "INSERT INTO t VALUES (1, 9)",
        "ALTER TABLE t ADD FOREIGN KEY (boss) REFERENCES t NOT VALID",
    )
    for shard in (A, B):
        run(source, target, shard=shard, **UPSERT)
    assert everything(target) == [("a", 1, 9), ("b", 1, 9)]


def test_sqlite_keys_keep_their_rules_within_the_shard(new_db):
    source, target = new_db("sqlite"), new_db("sqlite")
    source.run(
        "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, mail TEXT) STRICT",
        "CREATE UNIQUE INDEX by_mail ON t (lower(mail)) WHERE id > 0",
        "INSERT INTO t VALUES (1, 'a')",
    )

    for shard in (A, B):
        run(source, target, shard=shard | {"part": 1}, **KEEP)

    assert everything(target) == [("a", 1, 1, "a"), ("b", 1, 1, "a")]
    assert "lower(mail)) WHERE id > 0" in target.value("SELECT sql FROM sqlite_master WHERE name = 'by_mail'")


@pytest.mark.parametrize("origin", ["postgres", "mariadb"])
def test_a_key_of_full_length_in_mariadb_keeps_the_whole_shard(new_db, items, origin):
    source, target = (
        items(("x" * 600, 1), columns="id varchar(768) PRIMARY KEY, n integer", engine=origin),
        new_db("mariadb"),
    )
    shards = [{"tenant": "t" * 63 + last} for last in "12"]

    for shard in shards * 2:
        run(source, target, shard=shard, **UPSERT)

    assert everything(target) == [(shard["tenant"], "x" * 600, 1) for shard in shards]


def exported(folder):
    rows = [row for path in folder.rglob("*.parquet") for row in pq.ParquetFile(path).read().to_pylist()]
    return sorted((row["tenant"], row["id"]) for row in rows)


@pytest.mark.parametrize("partition_by", [(), ("day(day)",), ("tenant", "day(day)")])
def test_a_shard_replaces_only_its_own_files(items, tmp_path, partition_by):
    source = items((1, "2026-01-01"), (2, "2026-01-02"), columns="id integer, day date")
    files = Files(tmp_path / "lake", partition_by=partition_by)
    for shard in (A, B):
        run(source, files, shard=shard, **KEEP)

    for id_, atomic in [(3, False), (4, True)]:
        source.run(f"UPDATE t SET id = {id_} WHERE id > 1")
        run(source, files, shard=A, atomic=atomic, verify_after=True, **REFRESH)
        assert exported(tmp_path) == [("a", 1), ("a", id_), ("b", 1), ("b", 2)]
    if partition_by:
        window = {"write_mode": "replace_window", "window_start": "2026-01-02", "window_end": "2026-01-03"}
        run(source.run("DELETE FROM t"), files, shard=B, tables=[Table("t", window="day")], **KEEP, **window)
        assert exported(tmp_path) == [("a", 1), ("a", 4), ("b", 1)]


def test_shards_cannot_share_one_file(items, tmp_path):
    with pytest.raises(ConfigError, match="one file, which shards can't share"):
        run(items((1, 1)), Files(tmp_path / "t.csv"), shard=A)
    assert not (tmp_path / "t.csv").exists()


def test_files_that_shards_share_are_not_replaced_by_a_stream_without_one(items, tmp_path):
    source, files = items((1, 1)), Files(tmp_path / "lake")
    run(source, files, shard=A)

    with pytest.raises(StreamError, match="Other streams share it by tenant"):
        run(source, files, **REFRESH)
    assert exported(tmp_path) == [("a", 1)]


@pytest.mark.skipif(not SOAK, reason="it starts a process for each kill")
@pytest.mark.parametrize("engine", ["mariadb", "postgres"])
def test_a_shard_that_is_killed_as_it_creates_the_table_is_retried_after_another_has_written(new_db, items, engine):
    source, target = items((1, 1), columns="id integer, n integer"), new_db(engine)
    options = {"write_mode": "append", **KEEP}
    # After the swap, only an intent says that the rows are in, and the other shard finds it.
    for point in range(12):
        target.run("DROP TABLE IF EXISTS t")
        with worker(source, target, {**options, "shard": A}, (DURABLE, point, SIGKILL), run=f"run {point}") as process:
            assert exit_code(process) in (0, -SIGKILL)

        try_task(source, target, {**options, "shard": B}, run=f"run {point}", task="another")
        try_task(source, target, {**options, "shard": A}, run=f"run {point}", number=2)

        assert (everything(target), target.tables()) == ([("a", 1, 1), ("b", 1, 1)], ["t"]), point


def test_a_source_column_with_the_shards_name_is_refused(new_db, items, tmp_path):
    source, database = items(("b", 1), columns="tenant text, id integer"), new_db("sqlite")
    for target in (database, Files(tmp_path / "lake")):
        with pytest.raises(StreamError, match="'tenant'"):
            run(source, target, shard=A)
    assert (database.tables(), exported(tmp_path)) == ([], [])


def test_a_history_load_closes_only_the_shards_versions(new_db, items):
    source, target = items((1, 1), (2, 2)), new_db("sqlite")
    options = {**KEEP, "write_mode": "history", "delete_missing": True}
    for shard in (A, B):
        run(source, target, shard=shard, **options)

    run(source.run("DELETE FROM t WHERE id = 2", "UPDATE t SET n = 9"), target, shard=A, **options)

    current = target.rows("SELECT tenant, id, n FROM t WHERE _valid_to IS NULL ORDER BY 1, 2")
    assert current == [("a", 1, 9), ("b", 1, 1), ("b", 2, 2)]
