"""Guards, protected connections, drops, triggers and rights."""

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.core import plan as p
from airflow_streams_provider.core.schema import Attachment, Event, TableName

from .outcomes import (
    APPEND,
    KEEP,
    MIRROR,
    ONE_DAY,
    RECREATE,
    REFRESH,
    UPSERT,
    accepted,
    destroys,
    load,
    outline,
    refused,
    silent,
    step,
    steps,
    warned,
)
from .support import ENGINES, LEDGER, SQL_ENGINES, plan
from .tables import DATED, ITEMS, KEY, existing, filled, table, trigger

WIPING = pytest.mark.parametrize("options", [REFRESH, RECREATE, MIRROR], ids=["refresh", "recreate", "mirror"])
WINDOW = {**KEEP, "write_mode": "replace_window", "tables": [Table("t", window="day")], **ONE_DAY}
PROTECTED = {"state": {"protected": True}}


# Guards


@WIPING
def test_a_table_with_rows_is_guarded_against_an_empty_source(options):
    def guards(target, **more):
        return [
            (one.allow_empty, one.max_shrink) for one in steps(plan(None, target, **options, **more), p.CheckShrink)
        ]

    assert guards([filled()]) == [(False, None)]
    assert guards([existing()]) == []
    assert guards([filled()], allow_empty=True) == []
    assert guards([filled()], allow_empty=True, max_shrink=0.2) == [(True, 0.2)]
    assert guards([filled()], allow_empty=True, tables=[Table("t", allow_empty=False)]) == [(False, None)]
    assert guards([filled()], tables=[Table("t", allow_empty=True)]) == []


def test_a_guard_counts_the_rows_that_are_at_stake():
    tables = [Table("t", where="id > 1")]
    wiping = step(plan(None, [filled()], **REFRESH, tables=tables), p.CheckShrink)
    mirroring = step(plan(None, [filled()], **MIRROR, tables=tables), p.CheckShrink)
    assert (wiping.read.where, wiping.scope.where) == ("id > 1", None)
    assert (mirroring.read.where, mirroring.scope.where) == ("id > 1", "id > 1")


def test_an_empty_window_is_normal_but_max_shrink_still_holds():
    tables = [table("t", DATED)], [filled("t", DATED)]
    assert steps(plan(*tables, **WINDOW), p.CheckShrink) == []
    guard = step(plan(*tables, **WINDOW, max_shrink=0.5), p.CheckShrink)
    assert (guard.allow_empty, guard.scope.range.start) == (True, "2024-01-01")


@pytest.mark.parametrize(
    "options",
    [
        {**REFRESH, "tables": [Table("t", where="id = 1")]},
        {**RECREATE, "tables": [Table("t", query="SELECT * FROM t")]},
        {**MIRROR, "tables": [Table("t", query="SELECT * FROM t WHERE id = 1")]},
    ],
    ids=["refresh", "recreate", "mirror"],
)
def test_a_backfill_may_not_replace_a_table_with_part_of_the_source(options):
    refused(plan(None, [filled()], **options, attempt={"backfill": True}), "backfill")
    accepted(plan(None, [filled()], **options, attempt={"backfill": True, "templated_targets": frozenset("t")}))
    accepted(plan(None, [filled()], **options))


def test_a_backfill_may_delete_what_a_query_leaves_out_of_a_window():
    tables = [Table("t", query="SELECT * FROM t", window="day")]
    options = {**MIRROR, **ONE_DAY, "tables": tables, "attempt": {"backfill": True}}
    accepted(plan([table("t", DATED)], [filled("t", DATED)], **options))


def test_a_backfill_may_replace_a_table_with_all_of_the_source_or_delete_within_a_filter():
    accepted(plan(None, [filled()], **REFRESH, attempt={"backfill": True}))
    accepted(plan(None, [filled()], **MIRROR, tables=[Table("t", where="id = 1")], attempt={"backfill": True}))


def test_a_target_that_is_no_table_or_takes_no_writes_is_refused():
    refused(plan(state={"others": {"t": "view"}}), "It is a view")
    refused(plan(state={"read_only": True}), "read-only")


def test_a_table_is_not_written_from_itself():
    refused(plan(None, [filled()], **APPEND, state={"own_sources": {"t"}}), "same table")
    tables, is_read = ([table("t", DATED)], [filled("t", DATED)]), {"read_by_source": {"t"}}
    for options in (REFRESH, RECREATE, MIRROR, WINDOW):
        refused(plan(*tables, **options, state=is_read), "same table")
    accepted(plan(*tables, **UPSERT, state=is_read))


# Protected connections


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        (RECREATE, "drop_and_recreate"),
        ({**RECREATE, "structure_only": True}, "drop_and_recreate"),
        (REFRESH, "truncate_and_load"),
        ({**REFRESH, "atomic": False}, "truncate_and_load"),
        ({**UPSERT, "tables": [Table("t", write_mode="truncate_and_load")]}, "truncate_and_load"),
        (MIRROR, "delete_missing"),
        ({**KEEP, "write_mode": "delete"}, "delete"),
        ({**KEEP, "write_mode": "replace"}, "replace"),
        (WINDOW, "replace_window"),
        ({**UPSERT, "pre_sql": "DELETE FROM t"}, "pre_sql"),
        ({**UPSERT, "check_sql": "DELETE FROM t"}, "check_sql"),
        ({"write_sql": "DELETE FROM t WHERE id IN (?, ?, ?)"}, "write_sql"),
        ({**UPSERT, "triggers": "disable"}, "triggers='disable'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_protected_connection_refuses_all_that_deletes(options, asked):
    for engine in SQL_ENGINES:
        made = plan([table("t", DATED)], [filled("t", DATED)], engine, **options, **PROTECTED)
        refused(made, f"streams_protected.* refuses {asked}")


@pytest.mark.parametrize("mode", ["append", "upsert", "update"])
def test_a_protected_connection_takes_what_deletes_nothing(mode):
    accepted(
        plan([table("t", f"{ITEMS}, x integer")], [filled()], schema_policy="evolve", write_mode=mode, **PROTECTED)
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_a_protected_connection_lets_a_missing_table_be_created(engine):
    accepted(plan(engine=engine, **RECREATE, **PROTECTED))


# Drops


def test_a_drop_lists_what_the_new_table_lacks():
    target = [filled("t", f"{ITEMS} default 1 indexed check (n > 0), own integer", schema={"comment": "Ours"})]
    assert destroys(accepted(plan(None, target, **RECREATE))) == [
        "t: the table and all its rows",
        "t: what the new table lacks: comment, default of column n, column own, index t_n_key, check t_n_check",
    ]


@pytest.mark.parametrize(
    ("fields", "lost"),
    [
        ({"found": {"dependants": ("view v",)}}, "the view v"),
        ({"schema": {"triggers": (trigger(),)}}, "the trigger noted"),
        ({"schema": {"attachments": (Attachment("rule r"),)}}, "the rule r"),
    ],
)
def test_a_drop_takes_what_depends_on_the_table_only_with_cascade(fields, lost):
    refused(plan(None, [filled(**fields)], **RECREATE), f"would also take {lost}")
    made = warned(plan(None, [filled(**fields)], **RECREATE, cascade=True), f"takes {lost}")
    assert f"t: {lost}" in destroys(made)
    assert step(made, p.Drop).cascade


def test_a_new_table_gets_back_what_can_be_restored():
    policy = Attachment("policy p", ("CREATE POLICY p",), ((TableName("dw", "t"), "n"),), remedy="Drop the policy.")
    target = [filled(schema={"attachments": (policy,)})]
    assert outline(plan(None, target, **RECREATE), "create") == ["Drop t", "Create t", "Restore t"]
    for columns in (KEY, f"{KEY}, n bigint"):
        refused(plan([table("t", columns)], target, **RECREATE, cascade=True), "can't keep the policy p.* column n")


def test_an_account_that_cannot_see_references_may_not_set_off_a_cascade():
    target = [filled(found={"grant_to_see_references": "GRANT PROCESS;"})]
    refused(plan(None, target, "mysql", **MIRROR), "can't see which tables refer to it")
    warned(plan(None, target, "mysql", **REFRESH), "can't see which tables refer to it")
    silent(plan(None, target, "mysql", **MIRROR, cascade=True))
    silent(plan(None, target, "mysql", **UPSERT))


# Atomic writes


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_sql_that_would_commit_is_refused(engine):
    refused(plan(None, [filled()], engine, **UPSERT, pre_sql="DELETE FROM t; COMMIT"), "could commit")
    accepted(plan(None, [filled()], engine, **UPSERT, pre_sql="DELETE FROM t"))


@pytest.mark.parametrize("engine", ["mariadb", "mysql"])
def test_what_mysql_cannot_roll_back_is_refused_unless_the_write_need_not_be_atomic(engine):
    for target, options, message in (
        (filled(), {**UPSERT, "pre_sql": "TRUNCATE t"}, "could commit"),
        (filled(), {**RECREATE, "check_sql": "SELECT 1"}, "can't roll back a drop"),
        (filled(schema={"transactional": False}), UPSERT, "storage engine can't roll back"),
    ):
        refused(plan(None, [target], engine, **options), message)
        accepted(plan(None, [target], engine, **options, atomic=False))


def test_a_target_that_neither_swaps_nor_rolls_back_refuses_an_atomic_drop():
    refused(plan(None, [filled()], "oracle", **RECREATE), "can't roll back a drop")


# Triggers


def triggered(noted, engine="postgres", **options):
    return plan(None, [filled(schema={"triggers": (noted,)})], engine, **options)


def test_a_before_trigger_is_refused_until_it_is_accepted():
    refused(triggered(trigger(before=True), **UPSERT), "noted runs before each row")
    silent(triggered(trigger(before=True), **UPSERT, triggers="fire"))


@pytest.mark.parametrize(
    ("options", "events"),
    [
        (APPEND, Event.INSERT),
        (UPSERT, Event.INSERT | Event.UPDATE),
        (MIRROR, Event.INSERT | Event.UPDATE | Event.DELETE),
        ({**KEEP, "write_mode": "update"}, Event.UPDATE),
        ({**KEEP, "write_mode": "delete"}, Event.DELETE),
        (REFRESH, Event.INSERT | Event.TRUNCATE),
        ({**REFRESH, "keep_readable": True}, Event.INSERT | Event.DELETE),
    ],
)
def test_an_after_trigger_warns_if_the_load_sets_it_off(options, events):
    fired = {event for event in Event if "will fire" in str(accepted(triggered(trigger(event), **options)).warnings)}
    assert fired == set(events)


def test_a_disabled_trigger_is_off_only_for_the_write():
    made = silent(triggered(trigger(before=True, switchable=True), **UPSERT, triggers="disable", check_sql="SELECT 1"))
    assert outline(made) == ["SwitchTriggers", "Stage t", "Merge t", "SwitchTriggers", "RunSql"]
    assert [one.on for one in steps(made, p.SwitchTriggers)] == [False, True]


def test_a_trigger_that_cannot_be_disabled_is_refused():
    refused(triggered(trigger(), "mariadb", **UPSERT, triggers="disable"), "can't disable")


def test_a_change_that_the_target_would_refuse_is_refused_first():
    target = [filled(schema={"refuses": {Event.UPDATE: "It has no replica identity."}})]
    refused(plan(None, target, **UPSERT), "would refuse .* no replica identity")
    accepted(plan(None, target, **APPEND))


# Rights


@pytest.mark.parametrize(
    ("target", "options", "needed"),
    [
        ([], {}, {"create", "alter", "insert", "select"}),
        ([filled()], RECREATE, {"drop", "create", "alter", "insert", "select"}),
        ([filled()], APPEND, {"insert", "select"}),
        ([filled()], UPSERT, {"insert", "update", "select", "temporary"}),
        ([filled()], MIRROR, {"insert", "update", "delete", "select", "temporary"}),
        ([filled()], {**KEEP, "write_mode": "update"}, {"update", "select", "temporary"}),
        ([filled()], {**KEEP, "write_mode": "delete"}, {"delete", "select", "temporary"}),
        ([filled()], REFRESH, {"insert", "select"}),
        ([filled("t", KEY)], {"schema_policy": "evolve", "write_mode": "append"}, {"alter", "insert", "select"}),
        ([filled("t", f"{KEY} identity, n integer")], APPEND, {"insert", "select", "sequences"}),
    ],
)
def test_a_load_asks_for_the_rights_that_it_uses_and_no_others(target, options, needed):
    rights = ["select", "insert", "update", "delete", "truncate", "create", "alter", "drop", "temporary", "sequences"]
    for right in rights:
        made = plan(None, target, **options, lacks=[f"{right} on t"])
        if right in needed:
            refused(made, f"GRANT {right.upper()} ON t")
        else:
            accepted(made)


def test_without_the_right_to_truncate_rows_are_deleted():
    assert step(plan(None, [filled()], **REFRESH, lacks=["truncate on t"]), p.Empty).deleted
    refused(plan(None, [filled()], **REFRESH, lacks=["truncate on t", "delete on t"]), "GRANT DELETE ON t")


def test_a_table_that_the_account_cannot_read_is_taken_to_have_rows():
    refused(plan(None, [existing()], **UPSERT, lacks=["select on t", "update on t"]), "GRANT SELECT", "GRANT UPDATE")


def test_disabling_a_trigger_takes_the_right_to_alter():
    refused(triggered(trigger(switchable=True), **UPSERT, triggers="disable", lacks=["alter on t"]), "GRANT ALTER")


def test_triggers_that_the_account_cannot_see_warn_unless_they_may_fire():
    warned(plan(None, [filled()], "mysql", **UPSERT, lacks=["see_triggers on t"]), "can't see its triggers")
    silent(plan(None, [filled()], "mysql", **UPSERT, lacks=["see_triggers on t"], triggers="fire"))


@pytest.mark.parametrize(
    "no_ledger",
    [{"lacks": [f"insert on {LEDGER}"]}, {"lacks": [f"create on {LEDGER}"], "state": {"has_ledger": False}}],
    ids=["write", "create"],
)
def test_the_ledger_is_needed_only_where_a_retry_could_do_harm(no_ledger):
    refused(plan(**no_ledger), "ledger .* creating tables")
    refused(plan(None, [filled()], **APPEND, **no_ledger), "ledger .* append")
    refused(plan(None, [filled()], **UPSERT, tables=[Table("t", cursor="n")], **no_ledger), "ledger .* a cursor")
    for options in (UPSERT, REFRESH):
        assert load(plan(None, [filled()], **options, **no_ledger))
