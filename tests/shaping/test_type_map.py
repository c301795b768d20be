"""`type_map` and "enum", in loads, CDC and verify."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_streams_provider import Files, Table
from airflow_streams_provider.core.errors import DataError, PolicyError
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, run, stream, warnings

SOAK = bool(os.environ.get("STREAMS_SOAK"))
MYSQLS = ["mariadb", "mysql"] if SOAK else ["mariadb"]
TYPE_MAP = {"tinyint(1)": "boolean", "enum": "enum"}
EVOLVE = {"schema_policy": "evolve", "type_map": TYPE_MAP}
ITEMS = (
    "CREATE TABLE items (id int PRIMARY KEY, ok tinyint(1) NOT NULL DEFAULT 1, n tinyint, "
    "size enum('S', 'L') DEFAULT 'L', KEY by_size (size, ok), "
    "CHECK (ok IN (0, 1) OR n > 0), CHECK (ok OR size <> 'S'))",
    "INSERT INTO items VALUES (1, 1, 5, 'S'), (2, 0, 2, 'L'), (3, 1, NULL, NULL)",
)
ROWS = [(1, True, 5, "S"), (2, False, 2, "L"), (3, True, None, None)]


@pytest.fixture
def items(new_db):
    return new_db("mariadb").run(*ITEMS)


@pytest.fixture
def postgres(new_db):
    return new_db("postgres")


def enums(db):
    query = "SELECT typname, array_agg(enumlabel::text ORDER BY enumsortorder) FROM pg_enum"
    return dict(db.rows(f"{query} JOIN pg_type t ON t.oid = enumtypid GROUP BY 1"))


def options_for(mode, target):
    return {"mode": "cdc", "name": target.name} if mode == "cdc" else {"write_mode": "upsert"}


@pytest.mark.parametrize("engine", MYSQLS)
def test_columns_get_their_types_and_keep_their_defaults_indexes_and_checks(new_db, postgres, engine):
    move = stream(new_db(engine).run(*ITEMS), postgres, type_map=TYPE_MAP, **UPSERT)
    assert [move.run()["warnings"] for _ in range(2)] == [[], []]

    assert postgres.all("items") == ROWS
    assert move.verify()["equal"]
    assert postgres.columns("items") == {"id": "integer", "ok": "boolean", "n": "smallint", "size": "items_size_enum"}
    assert postgres.rows("INSERT INTO items (id) VALUES (9) RETURNING ok, size") == [(True, "L")]
    assert len(postgres.indexes("items")) == 2
    with pytest.raises(Exception, match="violates check constraint"):
        postgres.run("INSERT INTO items VALUES (10, false, 1, 'S')")


@pytest.mark.parametrize("mode", ["load", "cdc"])
@pytest.mark.parametrize(
    ("change", "message"),
    [("ok = 2", r"column 'ok' .*2'? is neither 0 nor 1"), ("size = 'XL'", "column 'size' .*invalid enum value")],
)
def test_a_value_that_the_new_type_lacks_is_refused(items, postgres, mode, change, message):
    move = stream(items, postgres, **EVOLVE, **options_for(mode, postgres))
    move.run()
    items.run(f"UPDATE IGNORE items SET {change} WHERE id = 1")
    with pytest.raises(DataError, match=message):
        move.run()
    assert postgres.all("items") == ROWS


@pytest.mark.parametrize("engine", MYSQLS)
@pytest.mark.parametrize("mode", ["load", "cdc"])
def test_new_labels_and_columns_arrive_and_the_type_stays(new_db, postgres, engine, mode):
    source = new_db(engine).run(*ITEMS)
    move = stream(source, postgres, **EVOLVE, **options_for(mode, postgres))
    move.run()
    postgres.run("CREATE VIEW large AS SELECT id FROM items WHERE size > 'S'")
    source.run(
        "ALTER TABLE items MODIFY size enum('XS', 'S', 'M', 'L') DEFAULT 'L', ADD sold boolean, ADD tint enum('red')",
        "INSERT INTO items VALUES (4, 1, 1, 'M', 1, 'red'), (5, 1, 1, 'XS', 0, NULL)",
    )

    move.run()

    assert enums(postgres) == {"items_size_enum": ["XS", "S", "M", "L"], "items_tint_enum": ["red"]}
    assert postgres.all("items")[3:] == [(4, True, 1, "M", True, "red"), (5, True, 1, "XS", False, None)]
    assert postgres.columns("items")["sold"] == "boolean"
    assert postgres.all("large") == [(2,), (4,)]
    assert move.verify()["equal"]


def test_cdc_without_evolve_follows_changes_and_prints_the_statement_for_a_new_label(items, postgres):
    move = stream(items, postgres, type_map=TYPE_MAP, **KEEP, **options_for("cdc", postgres))
    move.run()
    items.run("UPDATE items SET ok = 1, size = 'S' WHERE id = 2")
    move.run()
    items.run("ALTER TABLE items MODIFY size enum('S', 'L', 'XL') DEFAULT 'L'", "UPDATE items SET size = 'XL'")
    with pytest.raises(PolicyError, match="ADD VALUE IF NOT EXISTS 'XL' AFTER 'L'") as stopped:
        move.run()
    assert postgres.all("items")[1] == (2, True, 2, "S")

    postgres.run(*(line for line in str(stopped.value).splitlines() if line.startswith("    ")))
    move.run()

    assert move.verify()["equal"]


@pytest.mark.parametrize("mode", ["load", "cdc", "parallel"] if SOAK else ["load"])
@pytest.mark.parametrize("seed", range(3 if SOAK else 1))
def test_rows_stay_equal_as_labels_come_go_and_move(new_db, postgres, mode, seed):
    rng = random.Random(seed)
    pool = ["a", "it's", "B b", "1", "2", "é", "zerofill", "x,y", "", "q\\\\"]
    source = new_db("mariadb").run("CREATE TABLE t (id int PRIMARY KEY, e enum('a'))")
    extra = {"parallelism": 2} if mode == "parallel" else {}
    if mode != "cdc":
        extra["delete_missing"] = True
    move = stream(source, postgres, **EVOLVE, **options_for(mode, postgres), **extra)
    for _ in range(4):
        labels = ["'" + label.replace("'", "''") + "'" for label in rng.sample(pool, 4)]
        rows = ", ".join(f"({at}, {label})" for at, label in enumerate(labels))
        source.run("DELETE FROM t", f"ALTER TABLE t MODIFY e enum({', '.join(labels)})", f"INSERT INTO t VALUES {rows}")
        move.run()
        assert postgres.all("t") == source.all("t")
    assert list(enums(postgres)) == ["t_e_enum"]


def test_a_recreated_table_takes_its_type_again_unless_the_labels_differ(items, postgres):
    for _ in range(2):
        run(items, postgres, type_map=TYPE_MAP, **RECREATE)
    assert enums(postgres) == {"items_size_enum": ["S", "L"]}
    items.run("ALTER TABLE items MODIFY size enum('L', 'S')")

    run(items, postgres, type_map=TYPE_MAP, **RECREATE)

    assert enums(postgres) == {"items_size_enum": ["S", "L"], postgres.columns("items")["size"]: ["L", "S"]}
    assert postgres.all("items") == ROWS


def test_shards_that_start_at_once_share_one_type_with_the_labels_of_all(new_db, postgres):
    source, tenants = new_db("mariadb"), range(20 if SOAK else 3)
    for n in tenants:
        source.run(f"CREATE TABLE t{n} (id int PRIMARY KEY, e enum('all', 'v{n}'))", f"INSERT INTO t{n} SET id=1, e=2")

    def load(n):
        tables = [Table(f"t{n}", target_name="t")]
        run(source, postgres, tables=tables, shard={"tenant": n}, write_mode="upsert", **EVOLVE)

    with ThreadPoolExecutor(len(tenants)) as pool:
        list(pool.map(load, tenants))

    assert postgres.all("t") == [(n, 1, f"v{n}") for n in tenants]
    assert list(enums(postgres)) == ["t_e_enum"]


def test_a_foreign_key_between_enums_survives_and_long_names_stay_apart(new_db, postgres):
    long = "c" * 60
    source = new_db("mariadb").run(
        f"CREATE TABLE sizes (size enum('S', 'L') PRIMARY KEY, {long}1 enum('x'), {long}2 enum('y'))",
        "CREATE TABLE shirts (id int PRIMARY KEY, size enum('S', 'L'), FOREIGN KEY (size) REFERENCES sizes (size))",
        "INSERT INTO sizes VALUES ('L', 'x', 'y')",
        "INSERT INTO shirts VALUES (1, 'L')",
    )
    run(source, postgres, type_map={"enum": "enum"}, parallelism=2)
    assert postgres.columns("shirts")["size"] == "sizes_size_enum"
    assert len(postgres.foreign_keys("shirts")) == 1
    assert sorted(enums(postgres).values()) == [["S", "L"], ["x"], ["y"]]


@pytest.mark.parametrize("engine", MYSQLS)
@pytest.mark.parametrize("mode", ["load", "cdc"])
def test_a_postgres_enum_becomes_mysqls_and_gains_labels(new_db, postgres, engine, mode):
    postgres.run(
        "CREATE TYPE mood AS ENUM ('2', '1', 'a', 'A')",
        "CREATE TABLE t (id int PRIMARY KEY, m mood DEFAULT 'A')",
        "INSERT INTO t VALUES (1, '1'), (2, 'a'), (3, 'A')",
    )
    target = new_db(engine)
    move = stream(postgres, target, schema_policy="evolve", type_map={"enum": "enum"}, **options_for(mode, target))
    try:
        move.run()
        postgres.run("ALTER TYPE mood ADD VALUE 'it''s' BEFORE 'a'", "INSERT INTO t VALUES (4, 'it''s')")
        move.run()
        assert move.verify()["equal"]
    finally:
        if mode == "cdc":
            move.teardown()
    target.run("INSERT INTO t (id) VALUES (5)")
    assert target.columns("t")["m"] == "enum('2','1','it''s','a','A')"
    assert target.all("t") == [(1, "1"), (2, "a"), (3, "A"), (4, "it's"), (5, "A")]


def test_a_map_that_is_added_leaves_columns_alone_and_one_that_is_removed_widens_them(items, postgres):
    run(items, postgres, **REFRESH)
    assert "Column 'ok' is smallint in the target" in warnings(run(items, postgres, type_map=TYPE_MAP, **REFRESH))
    run(items, postgres, type_map=TYPE_MAP, tables=[Table("items", target_name="typed")])
    postgres.run('ALTER TABLE typed DROP CONSTRAINT "CONSTRAINT_1", DROP CONSTRAINT "CONSTRAINT_2"')

    run(items, postgres, tables=[Table("items", target_name="typed")], schema_policy="evolve", write_mode="upsert")

    assert postgres.columns("typed")["ok"] == "smallint"
    assert postgres.all("typed") == postgres.all("items")


@pytest.mark.parametrize("mode", ["load", "cdc"])
def test_a_key_that_covers_no_column_is_reported(items, postgres, mode):
    report = run(
        items, postgres, type_map={"tinyint(1)": "boolean", "enmu": "enum"}, **KEEP, **options_for(mode, postgres)
    )
    assert [text for text in report["warnings"] if "type_map" in text] == [
        "type_map has 'enmu', and no column of the source is of that type. Did you mean 'enum'?"
    ]


def test_a_type_that_the_target_lacks_is_refused_and_one_of_its_own_is_checked(items, postgres):
    with pytest.raises(PolicyError, match="column 'size' the type sizes, which the target lacks"):
        run(items, postgres, type_map={"enum": "sizes"})
    postgres.run("CREATE TYPE sizes AS ENUM ('S')")
    with pytest.raises(DataError, match="'L' is not one of the type's labels"):
        run(items, postgres, type_map={"enum": "sizes"})


def test_a_query_keeps_the_width_of_a_boolean(items, postgres):
    run(items, postgres, tables=[Table("q", query="SELECT ok, n FROM items")], type_map={"bool": "boolean"})
    assert postgres.columns("q") == {"ok": "boolean", "n": "smallint"}


def test_a_files_text_goes_straight_into_the_mapped_type(postgres, tmp_path):
    (tmp_path / "prices.csv").write_text("id,price\n1,1.5\n2,2.25\n")
    move = stream(Files(str(tmp_path / "prices.csv")), postgres, type_map={"decimal": "text"}, **REFRESH)
    for _ in range(2):
        assert "type_map" not in warnings(move.run())
        assert postgres.all("prices") == [(1, "1.5"), (2, "2.25")]


def test_sqlite_and_files_take_booleans_and_keep_enums_as_text(items, new_db, tmp_path):
    sqlite = new_db("sqlite")
    for target in (sqlite, Files(f"{tmp_path}/", format="parquet")):
        move = stream(items, target, type_map=TYPE_MAP)
        move.run()
        assert move.verify()["equal"]
    assert [sqlite.columns("items")[name].upper() for name in ("ok", "size")] == ["BOOLEAN", "TEXT"]


@pytest.mark.parametrize("engine", ["postgres", *MYSQLS])
def test_a_column_masked_with_null_keeps_its_type_and_collation(new_db, engine):
    source, target = new_db(engine), new_db(engine)
    columns = "a varchar(9) CHARACTER SET latin1 COLLATE latin1_bin NOT NULL, b timestamp NOT NULL DEFAULT now()"
    if engine == "postgres":
        source.run("CREATE DOMAIN day AS date CHECK (coalesce(VALUE > '2000-01-01', false))")
        columns = 'a varchar(9) COLLATE "C" NOT NULL, b day'
    source.run(f"CREATE TABLE t (id int PRIMARY KEY, {columns})", "INSERT INTO t VALUES (1, 'x', '2020-01-01')")
    move = stream(source, target, mask={"a": "null", "b": "null"}, **UPSERT)
    move.run()

    assert move.run()["warnings"] == []
    assert target.all("t") == [(1, None, None)]
    schema = "current_schema()" if engine == "postgres" else "database()"
    query = (
        "SELECT data_type, collation_name FROM information_schema.columns "
        f"WHERE table_schema = {schema} AND table_name = 't' AND column_name = 'a'"
    )
    assert target.rows(query) == source.rows(query)


def test_instants_in_ranges_and_arrays_are_verified_in_utc(new_db, postgres):
    source = new_db("postgres").run(
        "CREATE TABLE t (id int PRIMARY KEY, r tstzrange, m tstzmultirange, a timestamptz[], back tsrange)",
        "INSERT INTO t VALUES (1, '[2024-01-01 00:00+05,)', '{[2024-01-01 00:00+05,2025-01-01 00:00Z)}', "
        "'{2024-01-01 00:00+05}', '[2024-01-01,)')",
    )
    type_map = {"tstzrange": "tsrange", "tstzmultirange": "tsmultirange", "timestamptz[]": "timestamp[]"}
    move = stream(source, postgres, type_map={**type_map, "tsrange": "tstzrange"})
    move.run()
    assert postgres.value("SELECT r::text FROM t") == '["2023-12-31 19:00:00",)'
    assert move.verify()["equal"]
    postgres.run("UPDATE t SET r = '[2024-01-01 00:00,)'")
    assert not move.verify()["equal"]


@pytest.mark.skipif(not SOAK, reason="the options have quicker tests of their own")
@pytest.mark.parametrize("mode", ["load", "cdc"])
@pytest.mark.parametrize(
    "options",
    [
        {"write_mode": "history"},
        {"tables": [Table("items", where="ok = 1")], "delete_missing": True},
        {"tables": [Table("items", rename={"size": "Fit", "ok": "Good"})], "naming": "lower", "loaded_at": "at"},
        {"mask": {"n": "null"}, "shard": {"tenant": "a"}},
        {"exclude_columns": ["n"], "soft_delete": "gone", "delete_missing": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_mapped_types_and_a_new_label_go_with_the_other_options(items, postgres, mode, options):
    options = {**EVOLVE, **options_for(mode, postgres), **options}
    if mode == "cdc":
        options.pop("delete_missing", None)
    move = stream(items, postgres, **options)
    move.run()
    items.run(
        "ALTER TABLE items MODIFY size enum('S', 'L', 'XL') DEFAULT 'L'",
        "UPDATE items SET size = 'XL', ok = 1 - ok WHERE id < 3",
    )

    move.run()

    verified = move.verify()
    assert verified["equal"], verified
    assert list(enums(postgres).values()) == [["S", "L", "XL"]]
    assert "boolean" in postgres.columns("items").values()
