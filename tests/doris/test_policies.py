"""The schema policies and write modes that Doris supports, and the refusal of the others."""

import pytest

from airflow_streams_provider import DataError, Table
from tests.conformance.tables import NEW, OLD, ids, make, refused, rolled_back, try_task
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, counts, run, stream, warnings

APPEND = {**KEEP, "write_mode": "append"}
ADDS = "DUPLICATE KEY (id)"


def test_new_tables_have_the_sources_key_or_none(source, doris):
    (
        make(source, [("b", 1), ("B", 2)], "note text, id integer PRIMARY KEY"),
        make(source, NEW * 2, "a int, b int", "log"),
    )
    report = run(source, doris)
    assert doris.rows("SELECT * FROM t ORDER BY id") == [(1, "b"), (2, "B")]
    assert (doris.all("log"), doris.tables()) == (sorted(NEW * 2), ["log", "t"])
    assert ("UNIQUE KEY" in doris.definition("t"), "UNIQUE KEY" in doris.definition("log")) == (True, False)
    assert [table["rows_inserted"] for table in report["tables"]] == [6, 2]
    assert stream(source, doris, **REFRESH).plan().warnings == []
    assert [table["last_run"]["rows_written"] for table in stream(source, doris).status()] == [6, 2]


@pytest.mark.parametrize(
    ("options", "after"),
    [
        (UPSERT, [*NEW, (4, -4)]),
        ({**UPSERT, "delete_missing": True}, NEW),
        ({**KEEP, "write_mode": "replace"}, [*NEW, (4, -4)]),
        ({**KEEP, "write_mode": "delete"}, [(4, -4)]),
        (REFRESH, NEW),
        ({**REFRESH, "atomic": False}, NEW),
        (RECREATE, NEW),
    ],
    ids=str,
)
def test_each_mode_leaves_its_rows_and_no_other_table(source, doris, options, after):
    report = run(make(source, NEW), doris.make(OLD), **options)
    assert (doris.all("t"), doris.tables(), counts(report, "read", "written")) == (after, ["t"], (3, 3))


def test_append_adds_to_a_table_without_a_unique_key(source, doris):
    run(make(source, NEW), doris.make(OLD, model=ADDS), **APPEND)
    assert sorted(doris.all("t")) == sorted(NEW + OLD)


def test_a_delete_needs_only_the_key_whatever_else_the_table_demands(source, doris):
    doris.make([(1, "a", "2020-01-01"), (9, "b", "2020-01-01")], "id int NOT NULL, s string NOT NULL, d date NOT NULL")
    run(make(source, NEW), doris, **KEEP, write_mode="delete")
    assert ids(doris) == [9]


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({}, "The table exists"),
        (KEEP, "The table has rows"),
        (APPEND, "overwrites a row that has the same unique key"),
        ({**UPSERT, "tables": [Table("t", columns=["id"])]}, "would reset n, which upsert must keep"),
        ({**UPSERT, "pre_sql": "DELETE FROM t WHERE id = 4"}, "set atomic=False"),
        ({**REFRESH, "tables": [Table("t", where="id > 9")]}, "The source has no rows"),
        ({**RECREATE, "tables": [Table("t", where="id > 9")]}, "The source has no rows"),
        ({**UPSERT, "schema_policy": "evolve", "tables": [Table("t", query="SELECT *, 1 AS x FROM t")]}, "evolve does"),
        ({"tables": [Table("t", target_name="_t")]}, "a table's name is a letter"),
        ({"tables": [Table("u", query="SELECT 1 AS `a\r\nlabel: b`")]}, "can't have the column"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_doris_cannot_promise_is_refused(source, doris, options, match):
    with refused(doris.make(OLD), match):
        run(make(source, NEW), doris, **options)


def test_deletes_need_the_connections_consent(source, doris):
    make(source, NEW), doris.make(OLD)
    with refused(doris, "set sink.enable-delete to true"):
        run(source, doris.having(**{"sink.enable-delete": False}), **KEEP, write_mode="delete")
    with refused(doris, "streams_protected"):
        run(source, doris.having(streams_protected=True), **REFRESH)


def test_a_table_that_drops_older_rows_is_written_only_with_consent(source, doris):
    doris.make(more=', "function_column.sequence_col" = "n"')
    with refused(doris, "function_column.sequence_col .* could rewrite it"):
        run(make(source, NEW), doris, **UPSERT)
    run(source, doris, **UPSERT, triggers="fire")
    assert doris.all("t") == NEW


def test_a_rollup_is_not_lost_in_silence(source, doris, cluster):
    make(source, NEW), doris.make(OLD)
    cluster.tables[doris.name, "t"].rollups = ["by_n"]
    for options in (REFRESH, RECREATE, {"mode": "cdc", "name": "replica"}):
        with refused(doris, "rollup by_n"):
            run(source, doris, **options)
    assert "lacks the rollup by_n" in warnings(run(source, doris, **REFRESH, cascade=True))


def test_pre_sql_runs_first_and_not_again_in_a_retry(source, doris):
    make(source, NEW), doris.make(OLD, model=ADDS)
    for number in (1, 2):
        try_task(source, doris, {**APPEND, "pre_sql": "DELETE FROM t WHERE id < 4", "atomic": False}, number=number)
    assert doris.all("t") == [*NEW, (4, -4)]


def test_an_empty_source_empties_a_table_only_if_allowed(source, doris):
    run(make(source), doris.make(OLD), **UPSERT)
    assert doris.all("t") == OLD
    run(source, doris, **REFRESH, allow_empty=True)
    assert doris.all("t") == []


def test_a_cursor_goes_on_from_the_last_run(source, doris):
    options = {**UPSERT, "tables": [Table("t", cursor="n")]}
    run(make(source, NEW), doris, **options)
    report = run(source.insert("t", [(4, 40)]), doris, **options)
    assert (ids(doris), counts(report, "read")) == ([1, 2, 3, 4], (2,))


@pytest.mark.parametrize("options", [{}, RECREATE, {**REFRESH, "atomic": False}], ids=str)
def test_a_task_for_each_phase(source, doris, options):
    make(source, NEW)
    for phase in ("validate", "create", *["truncate"] * ("atomic" in options), "write", "finalize"):
        try_task(source, doris, options, [phase], task=phase)
    assert (doris.all("t"), doris.tables()) == (NEW, ["t"])


@pytest.mark.parametrize("options", [UPSERT, REFRESH, RECREATE], ids=str)
def test_a_bad_row_in_the_last_table_leaves_the_first_as_it_was(source, doris, options):
    make(source, NEW), make(source, [(1, 2**40)], "id integer PRIMARY KEY, n bigint", "u")
    with rolled_back(doris.make(OLD).make(OLD, name="u"), "u, column 'n' .* row id=1"):
        run(source, doris, **options, tables=["t", Table("u", types={"n": "int"})])


@pytest.mark.parametrize("options", [UPSERT, REFRESH], ids=str)
def test_two_source_rows_with_one_key_are_not_merged_in_silence(doris, options):
    frame = [{"id": 1, "n": 1}, {"id": 2, "n": 2}, {"id": 1, "n": 3}]
    with rolled_back(doris.make(OLD), "row id=1: several source rows have this key", DataError):
        run(frame, doris, tables=["t"], **options)
    run(frame[:2], doris, tables=["t"], **options)
    assert doris.all("t")[:2] == [(1, 1), (2, 2)]


def test_the_plan_names_what_a_copy_lacks_and_changes_nothing(source, doris):
    make(source, NEW, "id integer AUTO_INCREMENT PRIMARY KEY, n integer UNIQUE")
    plan = stream(source, doris).plan()
    assert "Left out: index n, default of id" in warnings(plan.as_dict())
    assert ("UNIQUE KEY (`id`)" in str(plan), doris.every_table()) == (True, [])


def test_in_storage_compute_mode_an_upsert_needs_atomic_false_or_merge_on_read(source, doris, cluster):
    cluster.cloud = True
    run(make(source, OLD), doris)
    run(source, doris, **REFRESH)
    source.run("DELETE FROM t").insert("t", NEW)
    assert "atomic=False" in "".join(stream(source, doris, **UPSERT).plan().errors)
    run(source, doris, **UPSERT, atomic=False)
    doris.make(OLD, name="u", more=', "enable_unique_key_merge_on_write" = "false"')
    run(source, doris, **UPSERT, tables=[Table("t", target_name="u")])
    assert doris.all("t") == doris.all("u") == [*NEW, (4, -4)]
