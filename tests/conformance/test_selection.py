from airflow_streams_provider import Database, Table
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, run

from .features import ENFORCED_KEYS, KNOWN_CATALOG, VIEWS, has, needs
from .tables import ITEMS, NEW, OLD, make, on, on_postgres, on_servers, refused

HOSTILE = ["select", "a b", "a.b", "100%s", 'say "hi"', "it's", "back`tick", "a\\b", "é?:x", "{x}", "x; --"]


def test_names_patterns_and_exclude_choose_tables(source, new_db):
    for name in ("order_a", "order_b", "orderly", "user"):
        make(source, NEW, name=name)
    views = ["seen"] if has(source, VIEWS) else []
    source.run(*(f"CREATE VIEW {name} AS SELECT * FROM orderly" for name in views))
    for options, expected in (
        ({}, ["order_a", "order_b", "orderly", "user"]),
        ({"tables": ["USER", *views]}, [*views, "user"]),
        ({"tables": "order_*"}, ["order_a", "order_b"]),
        ({"tables": ["orderly"], "exclude": "tmp_*"}, ["orderly"]),
        ({"tables": ["order*", Table("order_a", target_name="a")], "exclude": "*_b"}, ["a", "orderly"]),
    ):
        run(source, target := new_db("sqlite"), **options)
        assert {name: target.all(name) for name in target.tables()} == dict.fromkeys(expected, NEW)


def test_a_selection_that_is_wrong_is_refused(source, target):
    make(source, NEW, name="orders")
    for options, message in (
        ({"tables": "ordrs"}, "Did you mean 'orders'"),
        ({"tables": [Table("orders", columns=["idd"])]}, "no column 'idd'"),
        ({"tables": [Table("orders", where="nope = 1")]}, "(?i)nope"),
        ({"tables": [Table("orders", query="SELECT * FROM nope")]}, "(?i)nope"),
    ):
        with refused(target, message):
            run(source, target, **options)


def test_discovery_never_lists_the_ledger(source, target, new_db):
    run(make(source, NEW), target)
    assert [table["name"] for table in run(target, new_db("sqlite"))["tables"]] == ["t"]


def test_each_table_has_its_own_options(source, target):
    make(source, NEW), make(target, OLD)
    tables = [
        Table("t", write_mode="delete"),
        Table("t", target_name="part", columns=["n"], where="id <> 2 AND '%' = '%' -- odd"),
        Table("sums", query="SELECT id, n + id AS total FROM t;", where="id > 1", primary_key="id"),
    ]
    run(source, target, **KEEP, tables=tables)
    assert [target.all(name) for name in ("t", "part", "sums")] == [[(4, -4)], [(10,), (30,)], [(2, 22), (3, 33)]]
    assert target.indexes("sums") if has(target, ENFORCED_KEYS) else target.key("sums") == ["id"]


@on_postgres
@needs(KNOWN_CATALOG)
def test_schemas_are_kept_where_the_target_has_them_and_may_not_collide(source, target, new_db):
    make(source, NEW).run("CREATE SCHEMA sales", f"CREATE TABLE sales.t ({ITEMS})", "INSERT INTO sales.t VALUES (7, 7)")
    run(source, target)
    assert (target.all("t"), target.rows("SELECT * FROM sales.t")) == (NEW, [(7, 7)])
    with refused(flat := new_db("sqlite"), "would share"):
        run(source, flat)
    run(source, Database(target.id, schema="other"), tables="sales.*")
    assert target.rows("SELECT * FROM other.t") == [(7, 7)]


def test_hostile_names_survive_every_kind_of_statement(source, target):
    for name in HOSTILE:
        columns = f"{source.quote(name)} integer NOT NULL PRIMARY KEY, {source.quote(name + '2')} integer UNIQUE"
        make(source, NEW, columns, name)
    for options in ({}, {**UPSERT, "delete_missing": True}, REFRESH, RECREATE):
        run(source, target, **options)
        assert {name: target.all(name) for name in target.tables()} == dict.fromkeys(HOSTILE, NEW)
        for name in HOSTILE:
            assert list(target.columns(name)) == [name, f"{name}2"]
            target.run(f"UPDATE {target.quote(name)} SET {target.quote(name + '2')} = NULL").insert(name, [(9, 9)])


@on_servers
def test_names_that_the_target_would_cut_to_one_are_refused(new_db, target):
    source = new_db("sqlite")
    make(source, name="x" * 70 + "a"), make(source, name="x" * 70 + "b")
    with refused(target, "would share"):
        run(source, target)


@on("postgres", "sqlite")
def test_indexes_of_one_name_on_two_tables_both_arrive(new_db, target):
    source = new_db("mariadb")
    for name in "ab":
        make(source, NEW, f"{ITEMS}, KEY by_n (n)", name)
    run(source, target)
    assert [len(target.indexes(name)) for name in "ab"] == [2, 2]


@on_postgres
@needs(KNOWN_CATALOG)
def test_rows_of_partitions_and_heirs_are_copied_once(source, target):
    source.run(f"CREATE TABLE p ({ITEMS}) PARTITION BY RANGE (id)", "CREATE TABLE rest PARTITION OF p DEFAULT")
    make(source, NEW).run("CREATE TABLE heir () INHERITS (t)").insert("heir", OLD).insert("p", NEW)
    run(source, target)
    assert {name: target.all(name) for name in target.tables()} == {"p": NEW, "t": NEW, "heir": OLD}


def test_a_table_is_not_reloaded_from_itself_through_another_connection(source):
    make(source, NEW)
    tables = ["t", Table("t", query="SELECT * FROM t")]
    if has(source, VIEWS):
        source.run("CREATE VIEW v AS SELECT * FROM t")
        tables += [Table("v", target_name="t"), Table("t", query="SELECT * FROM v")]
    for table in tables:
        with refused(source, "same table"):
            run(source, source.register(), **REFRESH, tables=[table])


def test_a_table_can_be_copied_within_its_database(source):
    make(source, [(n, "x" * 1000) for n in range(4000)], "id integer PRIMARY KEY, s text")
    tables = [Table("t", target_name="u")]
    run(source, source, tables=tables, structure_only=True)
    run(source, source, **REFRESH, tables=tables)
    assert source.all("u") == source.all("t")


@on_postgres
def test_two_names_that_are_cut_alike_do_not_share_a_table_across_runs(new_db, target):
    source, (first, second) = new_db("sqlite"), ("n" * 63 + ending for ending in ("_eu", "_us"))
    make(make(source, [(1, 1)], name=first), [(1, 2)], name=second)
    for _ in range(2):
        run(source, target, **UPSERT, tables=[first])
    with refused(target, "is cut to the same name"):
        run(source, target, **UPSERT, tables=[second])
