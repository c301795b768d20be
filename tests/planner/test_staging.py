"""Staging tables: swapped in where DDL commits, and filled by several connections or tasks."""

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.core import plan as p

from .outcomes import APPEND, KEEP, MIRROR, RECREATE, REFRESH, UPSERT, accepted, names, outline, refused, step, steps
from .support import plan
from .tables import ITEMS, KEY, existing, filled, history, table

SWAP = ["CreateStaging t", "Copy t", "Publish t"]
PARALLEL, SPLIT = {"parallelism": 4}, {"split": True}


def writing(target, engine="mariadb", source=None, **options):
    return outline(plan(source, target, engine, **options), "write")


@pytest.mark.parametrize("engine", ["mariadb", "mysql"])
@pytest.mark.parametrize(
    ("target", "options", "expected"),
    [
        ([], {}, (True, False, False)),
        ([filled()], RECREATE, (True, True, False)),
        ([filled()], REFRESH, (False, True, False)),
        ([existing(unfinished=True, history=history())], {"phases": ["write"]}, (False, True, True)),
    ],
    ids=["create", "recreate", "refresh", "after a create task"],
)
def test_mysql_fills_a_staging_table_and_swaps_it_in(engine, target, options, expected):
    made = plan(None, target, engine, **options)
    assert (outline(made, "create"), outline(made, "write")) == ([], SWAP)
    (swap,) = step(made, p.Publish).swaps
    assert (swap.created, swap.retired is not None, swap.expect_empty) == expected
    assert (step(made, p.Copy).into, step(made, p.Copy).shared) == (swap.staged, True)
    assert swap.staged.name.startswith("_streams_")


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ([filled(found={"swappable": False})], {}),
        ([filled("t", f"{ITEMS} references other")], {}),
        ([filled("t", KEY)], {"schema_policy": "evolve"}),
        ([filled()], {"keep_readable": True}),
        ([filled()], {"atomic": False}),
        ([filled()], {"pre_sql": "DELETE FROM log"}),
        ([filled()], {"check_sql": "SELECT 1"}),
        ([filled()], {"lacks": ["drop on t"]}),
    ],
    ids=["no likeness", "foreign key", "evolve", "keep_readable", "not atomic", "pre_sql", "check_sql", "no right"],
)
def test_a_refresh_that_cannot_swap_deletes_in_its_transaction(target, options):
    made = plan(None, target, "mariadb", **REFRESH | options)
    assert steps(made, p.Publish) == []
    empty = steps(made, p.Empty)[-1]
    assert (empty.phase, names(empty.deleted), empty.truncated) == ("write", ["t"], ())


def test_all_tables_are_swapped_or_none():
    source = [table("a"), table("b")]
    assert writing([filled("a")], source=source, **REFRESH)[-1] == "Publish a b"
    made = plan(source, [filled("a")], "mariadb", **UPSERT)
    assert outline(made)[:2] == ["Create b", "Stage a"]
    assert steps(made, p.Publish) == []


def test_a_task_that_only_creates_makes_the_table_itself():
    assert outline(plan(engine="mariadb", phases=["create"]), "create") == ["Create t"]


def test_references_and_sequences_are_settled_before_the_swap():
    source = [table("child", f"{KEY} identity, n integer references parent"), table("parent")]
    assert writing([], source=source)[-3:] == [
        *("CheckReferences child", "AdvanceSequences child", "Publish child parent")
    ]


def test_keys_that_may_repeat_are_merged_into_the_staging_table():
    made = plan(None, [existing()], "mariadb", **REFRESH, tables=[Table("t", version="n")])
    assert outline(made, "write") == ["CreateStaging t", "Stage t", "Merge t", "Publish t"]
    assert step(made, p.Merge).loads[0].staging_table == step(made, p.Publish).swaps[0].staged


def test_postgres_freezes_rows_only_in_a_table_that_no_one_else_sees():
    def is_private(target, **options):
        return step(plan(None, target, **options), p.Copy).private

    assert is_private([])
    assert is_private([filled()], **REFRESH)
    assert not is_private([filled()], **REFRESH, keep_readable=True)
    assert not is_private([filled(schema={"partitioned": True})], **REFRESH)
    assert not is_private([existing()], **KEEP)


@pytest.mark.parametrize("way", [PARALLEL, SPLIT], ids=str)
def test_a_new_postgres_table_is_the_staging_table_renamed(way):
    made = plan(**way)
    assert outline(made) == ["FillStaging t", "Create t", "AddConstraints t", "Analyze t"]
    (copy,) = step(made, p.FillStaging).copies
    assert list(step(made, p.Create).staging_tables_for.values()) == [copy.into]
    assert copy.shared == (way is PARALLEL)


@pytest.mark.parametrize("way", [PARALLEL, SPLIT], ids=str)
def test_mysql_swaps_in_what_the_others_have_filled(way):
    assert outline(plan(None, [filled()], "mariadb", **REFRESH, **way)) == [
        "CheckShrink t",
        "FillStaging t",
        "Publish t",
    ]


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
@pytest.mark.parametrize("way", [PARALLEL, SPLIT], ids=str)
def test_a_keyed_mode_merges_from_the_filled_table(engine, way):
    made = plan(None, [filled()], engine, **MIRROR, **way)
    assert outline(made) == ["CheckShrink t", "FillStaging t", "Stage t", "Remove t", "Merge t"]
    (copy,) = step(made, p.FillStaging).copies
    loads = (*step(made, p.Remove).loads, *step(made, p.Merge).loads)
    assert {load.temporary_table for load in loads} == {copy.into}


@pytest.mark.parametrize("options", [APPEND, REFRESH, RECREATE], ids=str)
def test_one_task_does_not_copy_rows_twice_but_a_split_load_must(options):
    assert plan(None, [filled()], **options, **PARALLEL).steps == plan(None, [filled()], **options).steps
    assert steps(plan(None, [filled()], **options, **SPLIT), p.FillStaging)


def test_a_split_load_renames_its_staging_table_in_the_place_of_a_dropped_one():
    assert step(plan(None, [filled()], **RECREATE, **SPLIT), p.Create).staging_tables_for


def test_a_split_append_inserts_from_the_filled_table():
    made = plan(None, [filled()], **APPEND, **SPLIT)
    assert outline(made) == ["FillStaging t", "Merge t"]
    assert not step(made, p.Merge).loads[0].updates


@pytest.mark.parametrize(
    "options", [{"engine": "sqlite"}, {"engine": "mssql"}, {"max_bad_rows": 1}, {"lacks": ["create on t"]}], ids=str
)
def test_where_no_staging_table_can_be_shared_one_connection_writes(options):
    assert outline(plan(None, [filled()], **UPSERT, **PARALLEL, **options))[:2] == ["Stage t", "Merge t"]


def test_a_split_load_needs_staging_tables():
    for engine in ("sqlite", "mssql", "files", "doris"):
        refused(plan(engine=engine, **SPLIT), "split=True needs a PostgreSQL, MySQL or MariaDB target")
    refused(plan(None, [filled()], **UPSERT, **SPLIT, lacks=["create on t"]), "needs staging tables.* GRANT CREATE")
    accepted(plan(None, [filled()], **UPSERT, **SPLIT))
