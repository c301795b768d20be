"""The phases of a task group, retries, cleared tasks and tables that a failed run left."""

from datetime import timedelta

import pytest

from airflow_streams_provider import PolicyError, Table
from airflow_streams_provider.core import plan as p

from .outcomes import (
    APPEND,
    EVOLVE,
    KEEP,
    RECREATE,
    REFRESH,
    UPSERT,
    accepted,
    action,
    destroys,
    load,
    outline,
    refused,
    silent,
    step,
    steps,
    table_of,
    warned,
)
from .support import plan
from .tables import ITEMS, KEY, RUN, STARTED, existing, filled, history, receipt, table

INDEXED = table("t", f"{ITEMS} indexed")
RETRY = {"attempt": {"number": 2}}
CLEARED = {"attempt": {"number": 2, "generation": "cleared"}}
WRITTEN = filled(history=history(writes=1), receipt=receipt())
COUNTS = {"rows_read": 3, "rows_written": 3}


# Phases


def test_each_task_of_a_group_plans_its_own_part_of_a_first_load():
    created = existing(INDEXED, unfinished=True, history=history())
    written = filled(INDEXED, unfinished=True, history=history(writes=1))
    assert outline(plan([INDEXED], phases=["create"]), "create") == ["Create t"]

    writing = plan([INDEXED], [created], phases=["write"])
    assert outline(writing, "write") == ["Copy t", "AddConstraints t"]
    assert [index.columns for index in steps(writing, p.AddConstraints)[0].indexes] == [("id",)]

    finalizing = plan([INDEXED], [written], phases=["finalize"])
    assert outline(finalizing) == ["AddConstraints t", "Analyze t"]
    assert [index.columns for index in step(finalizing, p.AddConstraints).indexes] == [("id",), ("n",)]


def test_one_task_adds_the_keys_with_the_rows_and_the_other_indexes_after_them():
    added = [(one.phase, one.indexes[0].columns) for one in steps(plan([INDEXED]), p.AddConstraints)]
    assert added == [("write", ("id",)), ("finalize", ("n",))]


def test_the_validating_task_refuses_what_the_write_would():
    refused(plan(None, [filled()], **KEEP, phases=["validate"]), "has rows")
    assert outline(plan(None, [filled()], **REFRESH, phases=["validate"]), "validate") == ["CheckShrink t"]


def test_a_task_that_does_not_know_the_write_mode_plans_no_rows():
    made = plan(None, [filled()], **KEEP, phases=["validate", "create", "finalize"], knows_write_mode=False)
    assert outline(made) == []


@pytest.mark.parametrize("phase", ["write", "finalize"])
def test_a_later_task_neither_creates_nor_drops_nor_alters(phase):
    refused(plan(**KEEP, phases=[phase]), "table is missing")
    assert action(plan(None, [existing()], **RECREATE, phases=[phase])) == "keep"
    assert steps(plan(None, [filled("t", KEY)], **EVOLVE, phases=["finalize"]), p.Alter) == []
    refused(plan(None, [filled("t", KEY)], **EVOLVE, phases=["write"]), "'n' is missing")


def test_ignore_lets_a_task_that_writes_no_rows_pass_a_missing_table():
    assert outline(plan(schema_policy="ignore", structure_only=True)) == []


def test_without_atomic_the_rows_go_in_a_phase_of_their_own():
    options = {**REFRESH, "atomic": False}
    assert outline(plan(None, [filled()], **options, phases=["truncate"]), "truncate") == ["Empty t"]
    assert outline(plan(None, [filled()], **options), "truncate") == ["Empty t"]
    assert outline(plan(None, [filled()], **options, phases=["write"]), "truncate") == []
    assert outline(plan(None, [filled()], **REFRESH), "truncate") == []


def test_a_validating_task_that_runs_again_accepts_the_rows_of_its_own_run():
    target = [filled(history=history(writes=1))]
    accepted(plan(None, target, phases=["validate"]))
    refused(plan(None, target), "The table exists")
    refused(plan(None, target, phases=["validate"], attempt={"run": "another"}), "The table exists", "has rows")


@pytest.mark.parametrize(
    ("fields", "empties"),
    [
        ({"history": history(writes=1, last_run={"run": "another"})}, True),
        ({"history": history(writes=1), "receipt": receipt(generation="before the clear")}, True),
        ({"history": history(writes=1)}, False),
        ({"history": history(writes=2), "receipt": receipt(generation="before the clear", rows_written=0)}, False),
    ],
    ids=["another run", "before a clear", "another task", "both tasks"],
)
def test_rows_that_came_between_the_drop_and_the_write_go_unless_this_run_wants_them(fields, empties):
    made = plan(None, [filled(**fields)], **RECREATE, write_mode="append", phases=["write"])
    assert load(made).empties == empties


# Retries


@pytest.mark.parametrize("options", [{}, APPEND, UPSERT, REFRESH, RECREATE], ids=str)
def test_a_retry_after_the_commit_does_nothing_and_reports_the_first_counts(options):
    made = warned(plan(None, [WRITTEN], **options, **RETRY), "earlier try .* committed")
    assert (outline(made), destroys(made), table_of(made).done) == ([], [], COUNTS)


def test_a_retry_finishes_the_table_that_the_first_try_filled():
    target = [filled(INDEXED, unfinished=True, history=history(writes=1), receipt=receipt())]
    assert outline(plan([INDEXED], target, **RETRY)) == ["AddConstraints t", "Analyze t"]


def test_a_retry_writes_if_the_first_try_only_created_the_table():
    target = [existing(unfinished=True, history=history(), receipt=receipt(None))]
    assert "Copy t" in outline(plan(None, target, **RETRY))


def test_a_retried_create_task_does_not_drop_what_has_been_written_since():
    target = [filled(history=history(writes=1), receipt=receipt(None))]
    assert outline(plan(None, target, **RECREATE, phases=["create"], **RETRY)) == []
    assert action(plan(None, target, **RECREATE, phases=["create"], **CLEARED)) == "recreate"


def test_a_retry_of_write_sql_does_not_run_it_again():
    options = {"write_sql": "INSERT INTO u VALUES (?, ?)"}
    assert outline(plan(None, [WRITTEN], **options, **RETRY)) == []
    assert outline(plan(None, [WRITTEN], **options, **CLEARED)) == ["WriteSql t"]


def test_an_older_try_stops_once_a_later_one_has_committed():
    later = receipt(number=2, started=STARTED + timedelta(minutes=1))
    with pytest.raises(PolicyError, match="try 2 of this task has committed"):
        plan(None, [filled(receipt=later)], **UPSERT)


def test_a_run_that_was_deleted_and_started_again_is_no_older_try():
    earlier = receipt(number=2, started=STARTED - timedelta(minutes=1))
    assert load(silent(plan(None, [filled(receipt=earlier)], **UPSERT)))


# Cleared tasks


@pytest.mark.parametrize("options", [UPSERT, REFRESH, RECREATE], ids=str)
def test_a_cleared_task_runs_again(options):
    assert load(silent(plan(None, [WRITTEN], **options, **CLEARED)))


@pytest.mark.parametrize("options", [{}, APPEND], ids=str)
def test_a_cleared_task_does_not_add_its_rows_twice(options):
    made = warned(plan(None, [WRITTEN], **options, **CLEARED, tables=[Table("t", where="id > 1")]), "would double")
    assert (outline(made), table_of(made).done, table_of(made).done_within.where) == ([], COUNTS, "id > 1")


@pytest.mark.parametrize(
    "target",
    [
        existing(history=history(writes=1), receipt=receipt()),
        filled(history=history(writes=1, epoch="second"), receipt=receipt()),
        filled(history=history(writes=1), receipt=receipt(0)),
    ],
    ids=["deleted", "emptied and filled by another", "wrote none"],
)
def test_a_cleared_append_runs_again_if_its_rows_are_not_there(target):
    assert outline(plan(None, [target], **APPEND, **CLEARED)) == ["Copy t"]


def test_an_append_whose_receipt_may_have_been_pruned_is_refused():
    forgotten = {"state": {"forgotten": {"t"}}}
    made = refused(plan(None, [filled()], **APPEND, **forgotten), "ledger no longer knows")
    assert table_of(made).done_within
    accepted(plan(None, [existing()], **APPEND, **forgotten))
    accepted(plan(None, [filled()], **UPSERT, **forgotten))


# Tables that a failed run left


def test_an_abandoned_table_is_taken_over_only_while_it_is_empty():
    assert action(plan(None, [existing(unfinished=True, history=history("another"))])) == "keep"
    refused(plan(None, [filled(unfinished=True, history=history("another"))]), "The table exists")


def test_an_abandoned_table_that_no_longer_fits_is_created_again():
    def planned(created_by, **more):
        return plan(None, [existing("t", f"{KEY}, n date", unfinished=True, history=history(created_by))], **more)

    assert action(planned("another")) == "recreate"
    refused(planned(RUN), "'n' is date")
    refused(planned("another", state={"protected": True}), "'n' is date")


def test_a_table_that_someone_put_in_the_place_of_ours_is_not_ours():
    target = [existing(unfinished=True, history=history(identity="ours"), found={"identity": "theirs"})]
    refused(plan(None, target), "The table exists")


def test_an_unfinished_table_that_lacks_a_column_of_the_key_is_refused():
    source = [table("t", "id integer, code integer not null unique")]
    refused(plan(source, [filled("t", "id integer", unfinished=True)], **APPEND), "'code' is missing")
