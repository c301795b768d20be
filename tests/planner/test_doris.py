"""What the policies come to in Doris, which has no transactions and whose rows change only by loads."""

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.core.spec import UpsertIfKeyed

from .outcomes import (
    APPEND,
    EVOLVE,
    KEEP,
    MIRROR,
    ONE_DAY,
    RECREATE,
    REFRESH,
    UPSERT,
    accepted,
    destroys,
    refused,
    warned,
)
from .support import plan
from .tables import DATED, ITEMS, KEY, KEYLESS, filled, history, receipt, table

CDC = {"mode": "cdc", "name": "replica"}


def loaded(target=None, source=None, **options):
    return plan(source, [filled()] if target is None else target, "doris", **options)


@pytest.mark.parametrize(
    ("options", "lost"),
    [
        (UPSERT, []),
        (MIRROR, ["t: its rows that the source lacks"]),
        ({**KEEP, "write_mode": "replace"}, []),
        ({**KEEP, "write_mode": "delete"}, ["t: its rows whose keys the source holds"]),
        (REFRESH, ["t: all its rows"]),
        (RECREATE, ["t: the table and all its rows"]),
    ],
    ids=str,
)
def test_each_mode_that_a_load_can_keep_is_accepted(options, lost):
    assert destroys(accepted(loaded(**options))) == lost


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "The table exists"),
        (KEEP, "The table has rows"),
        (APPEND, "overwrites a row that has the same unique key"),
        ({**KEEP, "write_mode": "update"}, "can't skip the keys"),
        ({**UPSERT, "tables": [Table("t", version="n")]}, "can't compare versions"),
        ({**UPSERT, "tables": [Table("t", columns=["id"])]}, "would reset n, which upsert must keep"),
        ({**MIRROR, "tables": [Table("t", where="id > 1")]}, "can't delete a window"),
        ({**UPSERT, "check_sql": "SELECT 1"}, "check_sql can't see rows"),
        ({**UPSERT, "pre_sql": "DELETE FROM t WHERE id = 4"}, "commits pre_sql at once"),
        ({"write_sql": "INSERT INTO t VALUES (?, ?)"}, "write_sql would commit row by row"),
        ({**CDC, "soft_delete": "deleted_at"}, "soft_delete needs an UPDATE"),
        ({**KEEP, "write_mode": "delete", "state": {"takes_deletes": False}}, "deletes rows by key"),
        ({**CDC, "state": {"takes_deletes": False}}, "deletes rows by key"),
        ({**REFRESH, "state": {"protected": True}}, "streams_protected"),
        ({"tables": [Table("t", target_name="_t")]}, "a table's name is a letter"),
        ({"tables": [Table("t", target_name="streams__ledger")]}, "is reserved"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_doris_cannot_promise_is_refused(options, message):
    refused(loaded(**options), message)


def test_a_window_is_not_replaced():
    options = {**KEEP, **ONE_DAY, "write_mode": "replace_window", "tables": [Table("t", window="day")]}
    refused(loaded([], [table("t", DATED)], **options), "can't delete a window")


def test_evolve_adds_no_column():
    refused(loaded([filled("t", KEY)], **EVOLVE), "evolve does not")


def test_a_table_without_a_unique_key_takes_an_append_but_no_cdc():
    accepted(loaded([filled("t", KEYLESS)], **APPEND))
    refused(loaded([], [table("t", KEYLESS)], **CDC, **APPEND), "CDC into this target needs a unique key")


def test_a_seatunnel_upsert_overwrites_whole_rows_or_appends():
    accepted(loaded([filled("t", f"{ITEMS}, own integer")], **UPSERT, tables=[UpsertIfKeyed("t")]))
    warned(loaded([filled("t", KEYLESS)], **UPSERT, tables=[UpsertIfKeyed("t")]), "its rows are appended")


def test_pre_sql_does_not_run_again_once_a_table_is_written():
    target = [filled("a", history=history(writes=1), receipt=receipt()), filled("b")]
    options = {**UPSERT, "pre_sql": "DELETE FROM a", "atomic": False, "attempt": {"number": 2}}
    refused(loaded(target, [table("a"), table("b")], **options), "has written some of the tables")


@pytest.mark.parametrize("options", [REFRESH, MIRROR], ids=str)
def test_a_rollup_is_lost_only_with_cascade(options):
    target = [filled(found={"dependants": ("rollup by_n",)})]
    refused(loaded(target, **options), "lacks the rollup by_n")
    warned(loaded(target, **options, cascade=True), "lacks the rollup by_n")
    accepted(loaded(target, **UPSERT))


def test_a_load_that_commits_at_once_is_refused_where_others_should_wait_for_it():
    state = {"one_phase_tables": {"t"}}
    refused(loaded(**UPSERT, state=state), "storage-compute")
    refused(loaded([], **CDC, **KEEP, state=state), "storage-compute")
    accepted(loaded(**UPSERT, atomic=False, state=state))
    accepted(loaded(**REFRESH, state=state))
