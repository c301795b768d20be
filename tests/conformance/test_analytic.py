"""What DuckDB, Delta and Iceberg do in place of the features that they lack, and what they refuse."""

import pytest

from airflow_streams_provider import ConfigError, DataError, PolicyError, Table
from airflow_streams_provider.core.job import Job
from tests.support.streams import RECREATE, REFRESH, UPSERT, counts, run, stream

from .tables import ITEMS, NEW, OLD, ids, make, on_analytic, on_lakes, rolled_back, try_task
from .test_foreign_keys import AFTER, BEFORE, DELETE, MODES, SHAPES, build, everything

USER_SQL = {"pre_sql": "DELETE FROM t", "check_sql": "SELECT 1", "write_sql": "INSERT INTO t VALUES (?, ?)"}


def assert_refused(target, match, action):
    """The options alone may show it, or only the plan."""
    before = target.state()
    with pytest.raises((ConfigError, PolicyError), match=match):
        action()
    assert target.state() == before


@on_analytic
@pytest.mark.parametrize("shape", SHAPES)
def test_tables_that_refer_to_each_other_are_written_in_any_mode_without_foreign_keys(new_db, target, shape):
    first, second = (build(new_db("sqlite"), shape, rows, "ON DELETE CASCADE") for rows in (BEFORE, AFTER))
    for mode, (options, expected) in MODES.items():
        run(first, target, **REFRESH)
        run(second, target, **options)
        assert everything(target) == dict.fromkeys(SHAPES[shape], expected), mode
    run(second, target, **DELETE, tables="a")
    assert everything(target) == dict.fromkeys(SHAPES[shape], AFTER) | {"a": []}
    assert not any(map(target.foreign_keys, SHAPES[shape]))


@on_analytic
def test_rows_swap_their_unique_values(new_db, target):
    source = make(new_db("sqlite"), [(1, 1), (2, 2)], f"{ITEMS} NOT NULL UNIQUE")
    run(source, target)
    run(source.run("DELETE FROM t").insert("t", [(1, 2), (2, 1)]), target, **UPSERT)
    assert target.all("t") == [(1, 2), (2, 1)]


@on_analytic
def test_the_key_is_recorded_and_serves_a_copy_of_the_copy(new_db, target):
    source, last = (
        make(new_db("sqlite"), NEW, "a integer NOT NULL, b integer NOT NULL, PRIMARY KEY (a, b)"),
        new_db("sqlite"),
    )
    run(source, target)
    run(target, last, **UPSERT)
    assert (target.key("t"), target.indexes("t")) == (["a", "b"], [])
    assert (len(last.indexes("t")), last.all("t")) == (1, NEW)


@on_analytic
def test_a_table_without_a_key_is_matched_by_the_sources(source, target):
    make(source, NEW), make(target, OLD, "id integer NOT NULL, n integer")
    run(source, target, **UPSERT)
    assert target.all("t") == [*NEW, (4, -4)]


@on_analytic
def test_generated_and_counted_columns_arrive_as_values(new_db, target):
    columns = (
        "id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n integer, g integer GENERATED ALWAYS AS (n * 2) STORED"
    )
    source = make(new_db("postgres"), columns=columns)
    for n, options in enumerate((RECREATE, REFRESH, UPSERT), 1):
        run(source.run(f"INSERT INTO t (n) VALUES ({n})"), target, **options)
        assert target.all("t") == source.all("t")


@on_analytic
def test_a_bad_row_leaves_no_receipt_and_does_not_move_the_cursor(new_db, target):
    source, options = make(new_db("sqlite"), NEW), {"schema_policy": "ignore", "write_mode": "append"}
    options["tables"] = [Table("t", cursor="id")]
    try_task(source, make(target, columns=f"{ITEMS} NOT NULL"), options, run="first")
    with rolled_back(target, "'n'"):
        try_task(source.insert("t", [(4, 40), (5, None)]), target, options)
    report = try_task(source.run("UPDATE t SET n = 50 WHERE id = 5"), target, options, number=2)
    assert (ids(target), counts(report, "written")) == ([1, 2, 3, 4, 5], (2,))


@on_analytic
def test_without_atomic_a_bad_row_leaves_the_table_empty(new_db, target):
    source, options = make(new_db("sqlite"), [(1, None)]), {**REFRESH, "schema_policy": "ignore", "atomic": False}
    with pytest.raises(DataError, match="'n'"):
        run(source, make(target, OLD, f"{ITEMS} NOT NULL"), **options)
    assert target.all("t") == []


@on_analytic
def test_a_split_load_is_refused(source, target):
    def divide():
        load = stream(make(source, NEW), target, **REFRESH)
        load.runner().divide(Job(load))

    assert_refused(make(target, OLD), "split", divide)


@on_lakes
@pytest.mark.parametrize("option", USER_SQL)
def test_a_lake_refuses_the_users_sql(source, target, option):
    make(source, NEW), make(target, OLD)
    policies = {} if option == "write_sql" else UPSERT
    assert_refused(target, option, lambda: run(source, target, **policies, **{option: USER_SQL[option]}))
