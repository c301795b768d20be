"""The copies that a CDC stream makes before it follows the log."""

from airflow_streams_provider.core import plan as p

from .outcomes import KEEP, accepted, action, destroys, load, names, refused, silent, step, steps, table_of
from .support import plan
from .tables import ITEMS, KEYLESS, existing, filled, table

CDC = {"mode": "cdc", "name": "replica"}
SOFT = {**CDC, "soft_delete": "deleted_at"}
MARKED = f"{ITEMS}, deleted_at timestamptz"


def test_a_first_copy_needs_an_empty_table():
    assert load(silent(plan(None, [existing()], **CDC))).starts_empty
    refused(plan(None, [filled()], **CDC), "first copy needs an empty one")
    refused(plan(**CDC), "table is missing")


def test_a_later_copy_makes_the_table_equal_in_place():
    made = plan(None, [filled()], **CDC, schema_policy="drop_and_recreate", copied_again=["t"])
    assert (action(made), load(made).updates, load(made).removal) == ("keep", True, p.Removal.MISSING)


def test_a_table_without_a_key_is_emptied_for_a_later_copy():
    made = plan([table("t", KEYLESS)], [filled("t", KEYLESS)], **CDC, write_mode="append", copied_again=["t"])
    assert destroys(accepted(made)) == ["t: all its rows"]


def test_a_new_table_gets_the_column_for_soft_deletes_and_loses_its_other_unique_keys():
    created = table_of(plan([table("t", f"{ITEMS} unique")], **SOFT, **KEEP)).target
    assert names(created.columns) == ["id", "n", "deleted_at"]
    assert [index.columns for index in created.indexes if index.unique] == [("id",)]


def test_soft_deletes_need_a_nullable_timestamp_that_the_source_lacks():
    silent(plan(None, [existing("t", MARKED)], **SOFT))
    for columns in (ITEMS, f"{MARKED} not null", f"{ITEMS}, deleted_at integer"):
        refused(plan(None, [existing("t", columns)], **SOFT), "soft_delete needs a nullable column")
    refused(plan([table("t", MARKED)], **SOFT, **KEEP), "is a column of the source")


def test_evolve_adds_that_column_and_lets_one_that_the_source_dropped_take_null():
    made = plan(None, [existing("t", f"{ITEMS}, gone integer not null")], **SOFT, schema_policy="evolve")
    changes = {after.name: after.nullable for _, after in step(made, p.Alter).changes}
    assert changes == {"deleted_at": True, "gone": True}


def test_a_protected_connection_takes_only_soft_deletes():
    again = {"copied_again": ["t"], "state": {"protected": True}}
    refused(plan(None, [filled()], **CDC, **again), "streams_protected.* CDC's deletes")
    assert load(plan(None, [filled("t", MARKED)], **SOFT, **again)).soft_delete == "deleted_at"


def test_a_cascade_into_a_replicated_table_fails_the_copy_if_it_reaches_a_row():
    family = [table("child", f"{ITEMS} references parent on delete cascade"), table("parent")]
    made = plan(family, list(map(filled, family)), **CDC, copied_again=["parent"], replicated=["child"], cascade=True)
    assert [key.table.name for key in steps(made, p.Remove)[-1].protected] == ["child"]
    assert destroys(made) == ["parent: its rows that the source lacks"]


def test_an_update_that_cascades_into_a_replicated_table_fails_the_copy_if_it_reaches_a_row():
    child = table("child", f"{ITEMS} references parent(n) on update cascade")
    family = [child, table("parent", f"{ITEMS} unique")]
    made = plan(family, list(map(filled, family)), **CDC, copied_again=["parent"], replicated=["child"])
    assert [key.table.name for key in step(made, p.Merge).protected] == ["child"]


def test_a_table_that_a_replicated_one_refers_to_is_emptied_by_a_checked_delete():
    family = [table("child", f"{ITEMS} references parent"), table("parent", "id integer unique")]
    options = {"write_mode": "append", "copied_again": ["parent"], "replicated": ["child"]}
    empty = step(plan(family, list(map(filled, family)), **CDC, **options), p.Empty)
    assert (empty.truncated, names(empty.deleted), len(empty.protected)) == ((), ["parent"], 1)
