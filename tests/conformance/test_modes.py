"""What the write modes do to single rows."""

import pytest

from airflow_streams_provider import Table
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, counts, run, warnings

from .features import CONSTRAINTS, SHARED_SQL, TRIGGERS, has, needs
from .tables import ITEMS, NEW, OLD, make, on, on_postgres, on_servers, refused, rolled_back


def test_upsert_writes_only_rows_that_differ(source, target):
    make(source, NEW), make(target, OLD)
    assert counts(run(source, target, **UPSERT), "inserted", "updated", "skipped") == (1, 1, 1)


def test_upsert_sees_changes_of_case_trailing_space_and_null(source, target):
    columns, rows = "id integer PRIMARY KEY, s varchar(9)", [(1, "A"), (2, "a "), (3, None), (4, "")]
    make(source, rows, columns), make(target, [(1, "a"), (2, "a"), (3, "a"), (4, None)], columns)
    run(source, target, **UPSERT)
    assert target.all("t") == rows


@pytest.mark.parametrize(("mode", "own"), [("upsert", 1), ("update", 1), ("replace", 7)])
def test_only_replace_resets_a_column_that_the_source_lacks(source, target, mode, own):
    make(source, [(1, 10)]), make(target, [(1, 0, 1), (2, 0, 1)], f"{ITEMS}, own integer DEFAULT 7")
    run(source, target, **KEEP, write_mode=mode)
    reset = own if has(target, CONSTRAINTS) or own == 1 else None  # a lake's column has no default
    assert target.all("t") == [(1, 10, reset), (2, 0, 1)]


def test_append_warns_of_a_key_and_fails_on_a_repeat(source, target):
    make(source, NEW), make(target, [(0, 0)])
    assert "repeated key" in warnings(run(source, target, **KEEP, write_mode="insert"))
    with rolled_back(target):
        run(source, target, **KEEP, write_mode="append")


@needs(CONSTRAINTS)
def test_upsert_does_not_match_by_a_second_unique_key(source, target):
    make(source, [(1, 5)]), make(target, [(2, 5)], f"{ITEMS} UNIQUE")
    with rolled_back(target):
        run(source, target, **UPSERT)


@pytest.mark.parametrize("old", [[], OLD], ids=["empty", "filled"])
@pytest.mark.parametrize("rows", [[(3, 1), (3, 2)], [(None, 1)]], ids=["repeated", "null"])
def test_a_repeated_or_null_key_fails(source, target, rows, old):
    make(source, rows, "id integer, n integer"), make(target, old)
    with rolled_back(target, "id"):
        run(source, target, **UPSERT, tables=[Table("t", primary_key="id")])


def test_the_highest_version_wins_in_the_source_and_against_the_target(source, target):
    make(source, [(1, 2), (1, 3), (1, None), (2, 1)], "id integer, n integer")
    tables = [Table("t", primary_key="id", version="n")]
    run(source, target, **UPSERT, tables=tables)
    assert target.all("t") == [(1, 3), (2, 1)]
    target.run("UPDATE t SET n = 2 * id")
    run(source, target, **UPSERT, tables=tables)
    assert target.all("t") == [(1, 3), (2, 4)]


@pytest.mark.parametrize("key", ["UNIQUE", ""], ids=["of the source", "of the target"])
def test_without_a_primary_key_another_key_serves(source, target, key):
    make(source, NEW, f"id integer NOT NULL {key}, n integer"), make(target, OLD)
    run(source, target, **UPSERT)
    assert target.all("t") == [*NEW, (4, -4)]


@pytest.mark.parametrize(
    ("mode", "expected"), [("upsert", [(1, 1), (1, 2), (2, 1)]), ("delete", [(1, 2)]), ("update", [(1, 1), (1, 2)])]
)
def test_a_table_that_is_all_key_is_matched_by_all_of_it(source, target, mode, expected):
    columns = "a integer NOT NULL, b integer NOT NULL, PRIMARY KEY (a, b)"
    make(source, [(1, 1), (2, 1)], columns), make(target, [(1, 1), (1, 2)], columns)
    run(source, target, **KEEP, write_mode=mode)
    assert sorted(target.all("t")) == expected


@pytest.mark.parametrize("options", [RECREATE, REFRESH, UPSERT], ids=["recreate", "refresh", "upsert"])
@needs(SHARED_SQL)
@needs(TRIGGERS)
def test_generated_columns_are_computed_and_counters_move_past_the_rows(source, target, options):
    counter = {"postgres": "GENERATED ALWAYS AS IDENTITY", "sqlite": ""}.get(source.engine, "AUTO_INCREMENT")
    make(source, columns=f"id integer {counter} PRIMARY KEY, n integer, g integer GENERATED ALWAYS AS (n * 2) STORED")
    run(source.run("INSERT INTO t (n) VALUES (1)"), target)
    run(source.run("INSERT INTO t (n) VALUES (2), (3)", "DELETE FROM t WHERE n = 2"), target, **options)
    assert target.run("INSERT INTO t (n) VALUES (4)").all("t") == [(1, 1, 2), (3, 3, 6), (4, 4, 8)]


@on_servers
def test_a_refresh_never_moves_a_counter_back(source, target):
    key = "serial" if target.engine == "postgres" else "integer AUTO_INCREMENT"
    make(source, NEW), make(target, columns=f"id {key} PRIMARY KEY, n integer")
    target.run(f"INSERT INTO t (n) VALUES {', '.join(['(0)'] * 9)}")
    run(source, target, **REFRESH)
    assert target.run("INSERT INTO t (n) VALUES (0)").value("SELECT max(id) FROM t") >= 10


@on("sqlite")
def test_a_conflict_clause_of_the_table_loses_no_row(source, target):
    make(source, [(1, 5)]), make(target, [(2, 5)], f"{ITEMS} UNIQUE ON CONFLICT REPLACE")
    with rolled_back(target):
        run(source, target, **KEEP, write_mode="append")


@on_postgres
@pytest.mark.parametrize("options", [REFRESH, {**UPSERT, "delete_missing": True}])
def test_a_partitioned_target_is_written_through_its_root(source, target, options):
    make(source, NEW)
    target.run(f"CREATE TABLE t ({ITEMS}) PARTITION BY RANGE (id)", "CREATE TABLE rest PARTITION OF t DEFAULT")
    run(source, target.insert("t", OLD), **options)
    assert target.all("t") == NEW


@on_postgres
def test_recreating_a_partitioned_target_does_not_take_a_view_of_a_partition(source, target):
    make(source, NEW)
    target.run(f"CREATE TABLE t ({ITEMS}) PARTITION BY RANGE (id)", "CREATE TABLE rest PARTITION OF t DEFAULT")
    with refused(target.run("CREATE VIEW v AS SELECT * FROM rest"), "view public.v"):
        run(source, target, **RECREATE)


@on("sqlite")
def test_a_strict_table_without_a_key_stays_strict(source, target):
    run(source.run("CREATE TABLE t (a ANY) STRICT").insert("t", [("007",)]), target)
    assert target.all("t") == [("007",)]
