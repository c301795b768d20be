"""Tables that the user has made, with constraints that DuckDB enforces."""

import pytest

from airflow_streams_provider import DataError, PolicyError, Table
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, counts, run

ROWS = [(1, "one"), (2, "two")]
CHILD = "CREATE TABLE notes (id bigint PRIMARY KEY, item bigint REFERENCES items (id))"


def test_a_table_of_ours_records_its_key_without_an_index(shop, duck):
    run(shop, duck)
    assert not duck.indexes("items")
    duck.run("ALTER TABLE items RENAME TO Moved")
    with pytest.raises(DataError, match=r"key id=[12] already"):
        run(shop, duck, tables=[Table("items", target_name="moved")], write_mode="append", **KEEP)
    assert duck.all("Moved") == ROWS


def test_a_recorded_key_of_a_source_is_checked(shop, duck, other):
    run(shop, other)
    other.run("INSERT INTO items VALUES (1, 'again')")
    with pytest.raises(DataError, match="several source rows have the key id=1"):
        run(other, duck)


def test_unique_values_may_be_swapped_and_a_true_duplicate_undoes_the_write(shop, duck):
    duck.run("CREATE TABLE items (id bigint PRIMARY KEY, name text UNIQUE)").insert("items", [(1, "two"), (2, "one")])
    run(shop, duck, **UPSERT)
    assert duck.all("items") == ROWS
    run(shop, duck, **REFRESH)
    shop.run("UPDATE items SET name = 'new' WHERE id = 1", "INSERT INTO items VALUES (3, 'two')")
    with pytest.raises(DataError, match=r"items: .*name: two"):
        run(shop, duck, **UPSERT)
    assert duck.all("items") == ROWS


def test_a_key_that_cannot_be_widened_has_a_remedy(shop, duck):
    duck.run("CREATE TABLE items (id smallint PRIMARY KEY, name text)")
    with pytest.raises(PolicyError, match="reate the table again"):
        run(shop, duck, write_mode="upsert", schema_policy="evolve")


def test_defaults_sequences_and_generated_columns_keep_working(shop, duck):
    duck.run(
        "CREATE SEQUENCE ids",
        "CREATE TABLE items (id bigint DEFAULT nextval('ids') PRIMARY KEY, name text, note text DEFAULT 'none', "
        "size bigint AS (length(name)))",
    )
    run(shop, duck, **UPSERT)
    duck.run("INSERT INTO items (name) VALUES ('three')", "UPDATE items SET note = 'kept'")
    shop.run("UPDATE items SET name = 'first' WHERE id = 1")
    assert counts(run(shop, duck, **UPSERT), "updated") == (1,)
    assert duck.all("items") == [(1, "first", "kept", 5), (2, "two", "kept", 3), (3, "three", "kept", 5)]
    run(shop, duck, write_mode="replace", **KEEP)
    assert duck.rows("SELECT note FROM items ORDER BY id") == [("none",), ("none",), ("kept",)]


def test_a_table_without_constraints_keeps_its_own_columns_through_an_upsert(shop, duck):
    duck.run("CREATE TABLE items (id bigint, name text, note text DEFAULT 'none', size bigint AS (length(name)))")
    duck.run("INSERT INTO items VALUES (1, 'old', 'kept')")
    assert counts(run(shop, duck, **UPSERT), "updated", "inserted") == (1, 1)
    assert duck.all("items") == [(1, "one", "kept", 3), (2, "two", "none", 3)]


def test_foreign_keys_are_obeyed_and_what_duckdb_cannot_do_is_explained(shop, duck):
    duck.run("CREATE TABLE items (id bigint PRIMARY KEY, name text)", CHILD)
    shop.run(CHILD, "INSERT INTO notes VALUES (1, 2)")
    run(shop, duck, **UPSERT)
    shop.run("UPDATE items SET name = 'second' WHERE id = 2")
    run(shop, duck, verify_after=True, **UPSERT)
    before = duck.contents()
    with pytest.raises(DataError, match=r"when the transaction began.*without its foreign key"):
        run(shop, duck, **REFRESH)
    with pytest.raises(PolicyError, match="notes"):
        run(shop, duck, tables=["items"], **RECREATE)
    assert duck.contents() == before
    run(shop, duck, verify_after=True, **RECREATE)


def test_a_case_insensitive_key_is_refused(new_db, duck):
    source = new_db("sqlite").run(
        "CREATE TABLE t (code text NOT NULL PRIMARY KEY)", "INSERT INTO t VALUES ('a'), ('A')"
    )
    duck.run("CREATE TABLE t (code text COLLATE nocase PRIMARY KEY)")
    with pytest.raises(PolicyError, match="would merge keys"):
        run(source, duck, **UPSERT)


def test_evolve_widens_and_adds_and_leaves_an_indexed_table_as_it_was(duck, other):
    other.run("CREATE TABLE t (id int PRIMARY KEY, n smallint NOT NULL DEFAULT 1, d decimal(5,2))")
    other.run("INSERT INTO t VALUES (1, 2, 0.5)")
    run(other, duck)
    other.run(
        "ALTER TABLE t ALTER n TYPE bigint",
        "ALTER TABLE t ALTER n DROP NOT NULL",
        "ALTER TABLE t ALTER d TYPE decimal(20,4)",
        "ALTER TABLE t ADD note text DEFAULT 'x'",
    )
    run(other, duck, schema_policy="evolve", write_mode="upsert", verify_after=True)
    assert duck.columns("t") == other.columns("t")
    duck.run("CREATE INDEX by_n ON t (n)")
    other.run("ALTER TABLE t ALTER d TYPE decimal(30,4)")
    with pytest.raises(PolicyError, match=r"depend on it.*Drop its indexes"):
        run(other, duck, schema_policy="evolve", write_mode="upsert")


def test_the_users_own_sql_is_part_of_the_transaction(shop, duck):
    duck.run("CREATE TABLE items (id bigint, name text)", "INSERT INTO items VALUES (9, 'old')")
    options = {"schema_policy": "ignore", "write_mode": "append", "pre_sql": "DELETE FROM items"}
    with pytest.raises(DataError, match="rolled back"):
        run(shop, duck, check_sql="SELECT count(*) = 3 FROM items", **options)
    assert duck.all("items") == [(9, "old")]
    run(shop, duck, **options)
    run(shop, duck, tables=["items"], write_sql="UPDATE items SET name = upper(:name) WHERE id = :id")
    assert duck.all("items") == [(1, "ONE"), (2, "TWO")]


@pytest.mark.parametrize("options", [REFRESH, UPSERT])
def test_rows_that_refer_to_each_other_are_written_parents_first(duck, other, options):
    rows = [(1, 3), (2, None), (3, 2), (4, 1)]
    other.run("CREATE TABLE t (id int PRIMARY KEY, parent int)").insert("t", rows)
    duck.run("CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t (id))")
    assert counts(run(other, duck, **options), "inserted") == (4,)
    other.insert("t", [(5, 6), (6, 5), (7, 1)])
    with pytest.raises(DataError, match=r"2 of its rows .* cycle"):
        run(other, duck, **UPSERT)
    assert duck.all("t") == rows


def test_a_table_is_not_recreated_without_a_column_that_a_view_needs(shop, duck):
    duck.run(
        "CREATE TABLE items (id int, old int, older int)",
        "CREATE VIEW broken AS SELECT older FROM items",
        "ALTER TABLE items DROP older",
        "CREATE VIEW everything AS FROM items",
        "CREATE VIEW report AS SELECT old FROM everything",
    )
    with pytest.raises(PolicyError, match=r"view main.report would no longer work"):
        run(shop, duck, **RECREATE)
    assert duck.rows("FROM report") == []
    duck.run("DROP VIEW report")
    run(shop, duck, **RECREATE)
    assert duck.rows("FROM everything ORDER BY id") == ROWS
