"""Keys, versions and the rules of a load."""

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.core import plan as p
from airflow_streams_provider.core.schema import TableName
from airflow_streams_provider.core.spec import UpsertIfKeyed

from .outcomes import (
    APPEND,
    KEEP,
    MIRROR,
    RECREATE,
    REFRESH,
    UPSERT,
    destroys,
    load,
    names,
    outline,
    refused,
    silent,
    step,
    table_of,
    warned,
)
from .support import SQL_ENGINES, plan
from .tables import ITEMS, KEY, KEYLESS, existing, filled, table, with_column


@pytest.mark.parametrize("mode", ["upsert", "replace", "update", "delete"])
def test_a_keyed_mode_needs_a_key(mode):
    refused(plan([table("t", KEYLESS)], write_mode=mode), f"{mode} needs a key")


@pytest.mark.parametrize(
    ("ours", "theirs", "primary_key", "key"),
    [
        (ITEMS, ITEMS, (), ("id",)),
        ("id integer not null unique, n integer", "id integer not null unique, n integer", (), ("id",)),
        (KEYLESS, ITEMS, (), ("id",)),
        (ITEMS, f"{ITEMS} unique", ["N"], ("n",)),
    ],
)
def test_the_key_is_the_one_named_or_the_sources_or_the_targets(ours, theirs, primary_key, key):
    tables = [Table("t", primary_key=primary_key)]
    assert load(plan([table("t", ours)], [filled("t", theirs)], **UPSERT, tables=tables)).key == key


def test_a_unique_key_that_takes_null_is_no_key():
    refused(plan([table("t", "id integer unique")], **UPSERT), "needs a key")


def test_rows_skip_the_temporary_table_only_if_the_source_vouches_for_its_key():
    assert not load(vouched := plan(None, [existing()], **UPSERT)).may_repeat_keys
    assert outline(vouched) == ["Copy t"]
    assert load(unsure := plan([table("t", KEYLESS)], [existing()], **UPSERT)).may_repeat_keys
    assert outline(unsure) == ["Stage t", "Merge t"]


def test_a_narrower_key_may_repeat():
    tables = [Table("t", types={"id": "smallint"})]
    assert load(plan(**UPSERT, tables=tables)).may_repeat_keys


def test_rows_are_staged_if_pre_sql_may_have_filled_the_table():
    made = plan(None, [existing()], **UPSERT, pre_sql="INSERT INTO t VALUES (1, 1)")
    assert outline(made) == ["RunSql", "Stage t", "Merge t"]


def test_replace_resets_the_targets_own_columns_and_upsert_keeps_them():
    target = [filled("t", f"{ITEMS}, own integer, serial integer identity, twice integer as (n * 2)")]
    assert names(load(plan(None, target, **KEEP, write_mode="replace")).resets) == ["own"]
    assert load(plan(None, target, **UPSERT)).resets == ()


def test_delete_reads_only_the_key():
    rules = load(plan(None, [filled()], **KEEP, write_mode="delete", tables=[Table("t", version="n")]))
    assert (names(rules.read.columns), rules.version) == (["id"], None)


def test_a_version_makes_any_mode_match_rows_by_key():
    tables = [Table("t", version="N")]
    made = plan(None, [existing()], **APPEND, tables=tables)
    assert (load(made).key, load(made).version, outline(made)) == (("id",), "n", ["Stage t", "Merge t"])
    refused(plan([table("t", KEYLESS)], **APPEND, tables=tables), "needs a key")


def test_an_append_to_a_table_with_rows_warns_of_its_unique_key():
    warned(plan(None, [filled()], **APPEND), "a repeated key fails the append")
    silent(plan(None, [existing()], **APPEND))
    silent(plan([table("t", KEYLESS)], [filled("t", KEYLESS)], **APPEND))


def test_each_table_has_its_own_mode():
    tables = [Table("a", write_mode="delete"), Table("b", write_mode="append"), "c"]
    made = plan([table(name) for name in "abc"], [filled(name) for name in "abc"], **MIRROR, tables=tables)
    assert [load(made, name).removal for name in "abc"] == [p.Removal.MATCHED, None, p.Removal.MISSING]


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_delete_missing_deletes_before_it_merges_and_stays_within_the_filter(engine):
    made = plan(None, [filled()], engine, **MIRROR, tables=[Table("t", where="id >= 2")])
    assert outline(made)[:4] == ["CheckShrink t", "Stage t", "Remove t", "Merge t"]
    assert load(made).read.where == "id >= 2"
    assert ">= 2" in load(made).scope.where
    assert destroys(made) == [f"t: its rows that the source lacks, within {load(made).scope.where}"]


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_delete_missing_refuses_a_filter_that_the_target_would_read_differently(engine):
    tables = [Table("t", where="id IN (SELECT max(id) FROM t)")]
    refused(plan(None, [filled()], engine, **MIRROR, tables=tables), "can't evaluate")
    silent(plan(None, [filled()], engine, **UPSERT, tables=tables))


def test_a_filter_on_the_input_of_a_transform_confines_no_delete():
    made = plan(None, [filled()], **MIRROR, tables=[Table("t", where="id > 1")], transform=lambda frame: frame)
    refused(made, "can't evaluate")


def test_a_merge_may_rebuild_indexes_only_if_it_covers_the_table_and_readers_may_wait():
    def is_whole(**options):
        return step(plan(None, [filled()], **UPSERT, **options), p.Merge).whole

    assert is_whole()
    assert not is_whole(keep_readable=True)
    assert not is_whole(tables=[Table("t", where="id > 1")])


def test_a_seatunnel_upsert_without_a_key_appends():
    tables = [UpsertIfKeyed("t")]
    rules = load(warned(plan([table("t", KEYLESS)], **UPSERT, tables=tables), "no key, so its rows are appended"))
    assert (rules.key, rules.updates) == ((), False)
    assert load(plan([table("t", KEYLESS)], [filled()], **UPSERT, tables=tables)).updates
    assert load(silent(plan(**UPSERT, tables=tables))).updates


def test_structure_only_creates_finished_tables_and_moves_no_row():
    assert outline(plan(structure_only=True)) == ["Create t", "AddConstraints t"]
    assert outline(plan(None, [filled()], **REFRESH, structure_only=True)) == []
    assert outline(plan(None, [filled()], **RECREATE, structure_only=True)) == [
        *("Drop t", "Create t", "AddConstraints t")
    ]


def test_indexes_and_foreign_keys_can_be_left_out_but_not_keys():
    source = [table("t", f"{ITEMS} indexed references t, code integer unique")]
    created = table_of(plan(source, indexes=False, foreign_keys=False)).target
    assert ([index.columns for index in created.indexes], created.foreign_keys) == ([("id",), ("code",)], ())


def test_what_rests_on_a_column_that_is_left_out_is_left_out_with_a_warning():
    source = [table("t", f"{ITEMS} indexed check (n > 0), twice integer as (n * 2)")]
    made = plan(source, tables=[Table("t", columns=["id", "twice"])])
    created = table_of(warned(made, "index t_n_key is left out", "check t_n_check is left out")).target
    assert (len(created.indexes), created.checks, created.by_name["twice"].generated) == (1, (), None)


def test_what_a_copy_would_lack_is_said_only_when_it_is_made():
    source = [table(left_behind=("rule r",))]
    warned(plan(source, **KEEP), "rule r is not copied")
    silent(plan(source, [existing()], **KEEP))


def test_a_key_that_extends_the_sources_lets_a_table_keep_versions():
    source = [table("t", f"{KEY}, code integer unique, day date")]
    made = plan(source, tables=[Table("t", primary_key=["id", "day"])])
    created = table_of(warned(made, r"unique key \(id\) is left out", r"unique key \(code\) is left out")).target
    assert [index.columns for index in created.indexes if index.unique] == [("id", "day")]
    assert not created.by_name["day"].nullable


def test_zero_dates_as_null_make_a_date_nullable():
    source = [table("t", f"{KEY}, day date not null", engine="mariadb")]
    assert not table_of(plan(source)).target.by_name["day"].nullable
    assert table_of(plan(source, zero_dates="null")).target.by_name["day"].nullable


def test_a_sequence_is_advanced_after_an_insert_and_not_after_an_update():
    source = with_column(table("t", f"{KEY} identity, n integer"), "id", last_issued=7)
    made = plan([source], [filled(source)], **UPSERT)
    assert (outline(made)[-1], load(made).last_issued) == ("AdvanceSequences t", {"id": 7})
    assert outline(plan([source], [filled(source)], **KEEP, write_mode="update")) == ["Stage t", "Merge t"]


def test_a_sequence_that_cannot_follow_the_sources_warns():
    source = table("t", f"{KEY} identity")
    warned(plan([with_column(source, "id", last_issued=2**40)]), "may repeat values .* can't hold")
    warned(plan([with_column(source, "id", last_issued_unknown="it is hidden.")]), "may repeat values .* it is hidden")


def test_rows_of_tables_that_inherit_from_the_target_are_not_passed_over():
    target = [filled(schema={"children": (TableName("dw", "heir"),)})]
    refused(plan(None, target, **UPSERT), "inherit from it .* dw.heir")
    assert load(plan(None, target, **APPEND))
    assert load(plan(None, target, **UPSERT, exclude="*heir"))


def test_write_sql_looks_at_no_table_and_takes_the_rows_of_one():
    options = {"write_sql": "INSERT INTO u VALUES (?, ?)"}
    assert outline(plan(None, [filled("t", KEY)], **options, check_sql="SELECT true")) == ["WriteSql t", "RunSql"]
    refused(plan([table("a"), table("b")], **options), "rows of one table")
    refused(plan(**options, tables=[Table("t", cursor="id")]), "would write twice")


def test_pre_sql_and_check_sql_stand_around_the_write():
    made = plan(pre_sql="DELETE FROM a; DELETE FROM b", check_sql="SELECT true")
    assert outline(made, "write") == ["RunSql", "RunSql", "Copy t", "AddConstraints t", "RunSql"]
    assert [one.is_check for one in made.steps if isinstance(one, p.RunSql)] == [False, False, True]
