"""The order that foreign keys give to steps, and what their actions would take."""

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.core import plan as p

from .outcomes import (
    APPEND,
    KEEP,
    MIRROR,
    RECREATE,
    REFRESH,
    UPSERT,
    accepted,
    destroys,
    names,
    outline,
    refused,
    silent,
    step,
    steps,
    table_of,
    warned,
)
from .support import SQL_ENGINES, plan
from .tables import ITEMS, KEY, existing, filled, table

# The child's name comes first, so that the alphabet does not give the right order.
PARENT, CHILD = table("parent"), table("child", f"{ITEMS} references parent")
CASCADING = table("child", f"{ITEMS} references parent on delete cascade")
CYCLE = [table("a", f"{ITEMS} references b"), table("b", f"{ITEMS} references a")]
TREE = table("t", f"{ITEMS} references t")


def in_place(source, engine="postgres", **options):
    """The plan for a target that has these tables, with rows."""
    return plan(source, list(map(filled, source)), engine, **{"allow_empty": True} | options)


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_parents_are_written_first_and_emptied_last(engine):
    merges = steps(in_place([CHILD, PARENT], engine, **UPSERT), p.Merge)
    assert [names(merge.loads) for merge in merges] == [["parent"], ["child"]]
    assert outline(in_place([CHILD, PARENT], engine, **REFRESH))[:3] == [
        *("Empty child parent", "Copy parent", "Copy child")
    ]


def test_new_tables_get_their_foreign_keys_after_all_rows():
    made = plan([CHILD, PARENT])
    assert outline(made, "finalize") == ["AddConstraints child", "Analyze child parent"]
    assert [key.parent.name for key in steps(made, p.AddConstraints)[-1].foreign_keys] == ["parent"]


def test_a_parents_row_that_is_still_referred_to_goes_after_the_children_have_moved():
    made = in_place([CHILD, PARENT], **MIRROR)
    assert outline(made)[2:] == ["Remove child", "Remove parent", "Merge parent", "Merge child", "Remove parent"]
    assert [len(one.still_referenced_by) for one in steps(made, p.Remove)] == [0, 1, 0]
    assert names(steps(made, p.Merge)[0].leaving) == ["parent"]


def test_postgres_writes_a_cycle_in_one_statement():
    made = in_place(CYCLE, **REFRESH)
    assert outline(made) == ["Stage a", "Stage b", "Empty a b", "Merge a b"]
    assert step(made, p.Merge).cyclic


def test_mysql_writes_a_cycle_unchecked_and_checks_it_afterwards():
    made = in_place(CYCLE, "mariadb", **APPEND)
    assert outline(made) == ["CheckReferences a b", "Copy a", "Copy b", "CheckReferences a b"]
    assert [one.baseline for one in steps(made, p.CheckReferences)] == [True, False]
    assert all(one.unchecked for one in steps(made, p.Copy))


def test_sqlite_has_every_reference_checked_afterwards():
    assert outline(in_place([CHILD, PARENT], "sqlite", **APPEND))[2:4] == ["Copy child", "CheckReferences child"]
    assert outline(in_place([CHILD, PARENT], "mariadb", **APPEND)) == ["Copy parent", "Copy child"]


def test_where_checks_were_off_an_unselected_childs_references_are_checked_too():
    assert "CheckReferences child" in outline(in_place([CHILD, PARENT], "sqlite", **MIRROR, tables="parent"))
    assert "CheckReferences child" not in outline(in_place([CHILD, PARENT], "sqlite", **APPEND, tables="parent"))


def test_mysql_has_the_rows_checked_before_it_adds_a_foreign_key():
    target = [filled(one, unfinished=True) for one in (CHILD, PARENT)]
    made = plan([CHILD, PARENT], target, "mariadb", phases=["finalize"])
    assert outline(made)[-3:-1] == ["CheckReferences child", "AddConstraints child"]


def test_rows_of_a_table_that_refers_to_itself_are_deleted_after_the_merge():
    made = in_place([TREE], **MIRROR)
    assert outline(made) == ["Stage t", "Merge t", "Remove t"]
    assert step(made, p.Merge).cyclic and step(made, p.Remove).cyclic


def test_mysql_keeps_its_checks_on_for_a_delete_that_is_to_cascade():
    tree = [table("t", f"{ITEMS} references t on delete cascade")]
    assert step(in_place(tree, "mariadb", **MIRROR), p.Remove).cyclic
    assert not step(in_place(tree, "mariadb", **MIRROR, cascade=True), p.Remove).cyclic


def test_a_table_is_merged_again_if_its_own_update_cascades_into_it():
    tree = [table("t", f"{KEY}, code integer unique, up integer references t(code) on update cascade")]
    assert [one.loads[0].inserts for one in steps(in_place(tree, **UPSERT), p.Merge)] == [True, False]


def test_a_row_whose_key_a_cascade_may_change_is_deleted_after_the_merge():
    parent = table("parent", f"{KEY}, code integer not null unique")
    child = table("child", "code integer primary key references parent(code) on update cascade")
    made = in_place([child, parent], **MIRROR)
    assert outline(made)[-3:] == ["Merge child", "Remove child", "Remove parent"]


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_emptying_a_parent_takes_an_unselected_childs_rows_only_with_cascade(engine):
    refused(in_place([CHILD, PARENT], engine, **REFRESH, tables="parent"), "also take all rows of .*child")
    made = warned(in_place([CHILD, PARENT], engine, **REFRESH, tables="parent", cascade=True), "all rows of .*child")
    assert outline(made)[0] == "Empty child parent"
    assert len(destroys(made)) == 2


def test_a_cascade_reaches_through_every_generation():
    family = [table("grandchild", f"{ITEMS} references child"), CHILD, PARENT]
    assert outline(in_place(family, **REFRESH, tables="parent", cascade=True))[0] == "Empty grandchild child parent"


def test_dropping_a_parent_takes_an_unselected_childs_foreign_key_only_with_cascade():
    refused(in_place([CHILD, PARENT], **RECREATE, tables="parent"), "also take the foreign key of dw.child")
    made = in_place([CHILD, PARENT], **RECREATE, tables="parent", cascade=True)
    assert [key.table.name for key in step(made, p.Drop).foreign_keys] == ["child"]
    assert step(silent(in_place([CHILD, PARENT], **RECREATE)), p.Drop).foreign_keys == ()


@pytest.mark.parametrize("options", [MIRROR, {**KEEP, "write_mode": "delete"}, {**KEEP, "write_mode": "replace"}])
def test_a_delete_cascades_out_of_the_stream_only_with_cascade(options):
    lost = "rows of dw.child, through ON DELETE CASCADE"
    refused(in_place([CASCADING, PARENT], **options, tables="parent"), lost)
    assert f"parent: {lost}" in destroys(
        accepted(in_place([CASCADING, PARENT], **options, tables="parent", cascade=True))
    )
    silent(in_place([CHILD, PARENT], **options, tables="parent"))


def test_a_cascade_between_tables_that_are_both_made_equal_fails_the_write_if_it_reaches_a_row():
    last = steps(silent(in_place([CASCADING, PARENT], **MIRROR)), p.Remove)[-1]
    assert [key.table.name for key in last.protected] == ["child"]
    refused(in_place([CASCADING, PARENT], **MIRROR, tables=["parent", Table("child", where="id > 1")]), "ON DELETE")


def test_an_upsert_sets_off_no_cascade():
    assert destroys(silent(in_place([CASCADING, PARENT], **UPSERT, tables="parent"))) == []


def test_a_parent_is_truncated_only_together_with_its_children():
    def emptied(**more):
        empty = step(in_place([CHILD, PARENT], **REFRESH, **more), p.Empty)
        return names(empty.truncated), names(empty.deleted)

    assert emptied() == (["child", "parent"], [])
    assert emptied(lacks=["truncate on parent"]) == (["child"], ["parent"])
    assert emptied(lacks=["truncate on child"]) == ([], ["child", "parent"])
    assert emptied(keep_readable=True) == ([], ["child", "parent"])


@pytest.mark.parametrize(
    ("tables", "reason"),
    [
        (["child"], "that table is not selected"),
        ([Table("child", columns=["id"]), "parent"], "its columns are not selected"),
        (["child", Table("parent", columns=["n"])], "not a unique key of the copy"),
        (["child", Table("parent", where="id > 1")], "only some rows"),
        (["child", Table("parent", write_mode="truncate_and_load")], "empties that table and not this one"),
    ],
)
def test_a_foreign_key_that_a_copy_could_not_keep_is_left_out(tables, reason):
    made = warned(plan([CHILD, PARENT], tables=tables), f"foreign key .* is left out: .*{reason}")
    assert table_of(made, "child").target.foreign_keys == ()


def test_a_foreign_key_follows_its_parents_new_name():
    made = plan([CHILD, PARENT], tables=["child", Table("parent", target_name="renamed")])
    assert [key.parent.name for key in table_of(made, "child").target.foreign_keys] == ["renamed"]


def test_a_new_foreign_key_needs_its_parents_key_and_the_right_to_refer_to_it():
    refused(plan([CHILD, PARENT], [existing("parent", "id integer not null, n integer")], **KEEP), "needs a unique key")
    refused(plan([CHILD, PARENT], [existing(PARENT)], **KEEP, lacks=["references on parent"]), "GRANT REFERENCES")


def test_a_constraint_that_is_not_valid_at_both_ends_is_lifted_for_the_write():
    lax = table("t", f"{ITEMS} check (n > 0) not valid")
    assert names(step(silent(in_place([lax], **UPSERT)), p.Merge).unvalidated) == ["t_n_check"]
    assert names(step(in_place([lax], **REFRESH), p.Copy).unvalidated) == ["t_n_check"]
    assert outline(in_place([lax], **APPEND)) == ["Stage t", "Merge t"]
    assert step(plan([table("t", f"{ITEMS} check (n > 0)")], [filled(lax)], **UPSERT), p.Merge).unvalidated == ()


def test_lifting_a_constraint_warns_where_it_has_a_price_or_is_not_allowed():
    lax = table("child", f"{ITEMS} references parent not valid")
    warned(in_place([lax, PARENT], **UPSERT, tables="child"), "NOT VALID.* lacks its parent")
    warned(in_place([lax, PARENT], **UPSERT, keep_readable=True), "NOT VALID.* readers wait")
    made = warned(in_place([lax, PARENT], **UPSERT, lacks=["alter on child"]), "NOT VALID.* owner")
    assert not any(one.unvalidated for one in steps(made, p.Merge))
