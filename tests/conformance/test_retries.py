"""Retries, Clear, and what the tasks of one run know of each other."""

import json
from datetime import UTC, datetime

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.transfer import ledger
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, counts, run, warnings

from .features import FOREIGN_KEYS, INDEXES, LEDGER_TABLE, LENGTHS, USER_SQL, has, if_it_has, needs
from .tables import ITEMS, NEW, OLD, holds, ids, make, on, refused, rolled_back, try_task

APPEND = {**KEEP, "write_mode": "append"}
LOG = "id integer, n integer"
PHASES = ["validate", "create", "write", "finalize"]
RERUN = {"refresh": REFRESH, "recreate": RECREATE, "upsert": UPSERT, "not atomic": {**REFRESH, "atomic": False}}
EVERY = {**RERUN, "defaults": {}, "append": APPEND}


@pytest.mark.parametrize("case", EVERY)
def test_a_retry_after_a_commit_writes_nothing_and_reports_the_first_try(source, target, case):
    try_task(make(source, NEW), target, EVERY[case])
    report = try_task(source.insert("t", [(4, 40)]), target, EVERY[case], number=2)
    assert (target.all("t"), counts(report, "written"), report["tables"][0]["already_written"]) == (NEW, (3,), True)


@needs(USER_SQL)
def test_a_retry_does_not_run_the_users_statements_again(source, target):
    make(source, NEW), make(target, columns=LOG), make(target, columns=LOG, name="u")
    for number in (1, 2):
        try_task(source, target, {"write_sql": "INSERT INTO u VALUES (?, ?)"}, task="own", number=number)
        try_task(source, target, {"schema_policy": "ignore", "pre_sql": "INSERT INTO u VALUES (0, 0)"}, number=number)
    assert ids(target, "u") == [0, 1, 2, 3]


@pytest.mark.parametrize("case", RERUN)
def test_a_cleared_task_runs_again(source, target, case):
    try_task(make(source, NEW), target, RERUN[case])
    try_task(source.insert("t", [(4, 40)]), target, RERUN[case], number=2, generation="cleared")
    assert ids(target) == [1, 2, 3, 4]


def test_a_cleared_append_runs_again_only_when_its_rows_are_gone(source, target):
    make(source, NEW, LOG), make(target, [(0, 0)], LOG)
    options = {**APPEND, "tables": [Table("t", where="id > 0")]}
    try_task(source, target, options)
    assert "still there" in warnings(try_task(source, target, options, number=2, generation="a"))
    assert ids(target) == [0, 1, 2, 3]
    try_task(source, target.run("DELETE FROM t WHERE id > 0"), options, number=3, generation="b")
    assert ids(target) == [0, 1, 2, 3]


def test_another_run_or_task_appends_again(source, target):
    make(source, [(1, 1)], LOG)
    for attempt in ({}, {"run": "next"}, {"task": "other"}):
        try_task(source, target, APPEND, **attempt)
    assert ids(target) == [1, 1, 1]


@pytest.mark.parametrize("case", EVERY)
def test_a_task_for_each_phase_gives_what_one_task_gives_even_when_retried_and_cleared(source, target, new_db, case):
    options, single = EVERY[case], new_db(target.engine)
    make(source, NEW).run("CREATE INDEX by_n ON t (n)")
    for db in (target, single) if case in RERUN else ():
        make(db, OLD)
    run(source, single, **options)
    phases = PHASES if options.get("atomic", True) else [*PHASES[:2], "truncate", *PHASES[2:]]
    for generation, numbers in (("", (1, 2)), ("cleared", (3,))):
        for phase in phases:
            for number in numbers:
                try_task(source, target, options, [phase], task=phase, number=number, generation=generation)
        assert target.contents() == single.contents(), generation


def test_clearing_only_the_write_after_a_drop_does_not_double_rows(source, target):
    make(source, NEW, LOG)
    options = {**RECREATE, "write_mode": "append"}
    for phase in PHASES:
        try_task(source, target, options, [phase], task=phase)
    try_task(source.insert("t", [(4, 4)]), target, options, ["write"], task="write", number=2, generation="cleared")
    assert ids(target) == [1, 2, 3, 4]


def test_an_unfinished_table_is_adopted_by_any_run_but_by_fail_if_exists_only_while_empty(source, target):
    columns = f"{ITEMS}, FOREIGN KEY (n) REFERENCES t (id)" if has(source, FOREIGN_KEYS) else ITEMS
    make(source, [(1, 1)], columns).run("CREATE INDEX by_n ON t (n, id)")
    try_task(source, target, {}, ["validate", "create"], run="first")
    try_task(source, target, {}, PHASES[:3], run="second")
    with refused(target, "exists"):
        run(source, target)
    run(source, target, **UPSERT)
    assert (len(target.indexes("t")), target.all("t")) == (if_it_has(target, INDEXES, 2), [(1, 1)])
    assert len(target.foreign_keys("t")) == if_it_has(target, FOREIGN_KEYS, 1)


def test_a_table_that_took_the_place_of_an_unfinished_one_is_not_dropped(source, target):
    make(source, NEW)
    try_task(source, target, {}, ["validate", "create"])
    make(target.run("DROP TABLE t"), columns="mine integer")
    for options in ({}, KEEP):
        with refused(target, "exists|is missing"):
            run(source, target, **options)


def test_a_failed_run_can_be_mended_with_other_types(new_db, target):
    source = make(new_db("postgres"), [(1, "long")], "id integer PRIMARY KEY, s varchar(9)")
    unfit = "varchar(2)" if has(target, LENGTHS) else "date"
    try_task(source, target, {"tables": [Table("t", types={"s": unfit})]}, ["validate", "create"])
    run(source, target)
    assert target.all("t") == [(1, "long")]


@needs(USER_SQL)
def test_a_failed_write_leaves_no_receipt(source, target):
    make(source, NEW, LOG), make(target, OLD, LOG)
    with rolled_back(target):
        try_task(source, target, {**APPEND, "check_sql": holds("1 = 0")})
    try_task(source, target, APPEND, number=2)
    assert len(target.all("t")) == 6


@on("postgres", "mariadb", "sqlite", "duckdb")
def test_the_ledger_keeps_only_the_latest_receipts(source, target, monkeypatch):
    monkeypatch.setattr(ledger, "RECEIPTS_KEPT", 4)
    monkeypatch.setattr(ledger, "_PRUNE_EVERY", 2)
    make(source, [(1, 1)], LOG)
    for number in range(14):
        try_task(source, target, APPEND, run=str(number))
    assert len(target.all("_streams_ledger")) <= 4 + 2 + 2
    try_task(source, target, APPEND, run="11", number=2)
    assert len(target.all("t")) == 14


@pytest.mark.parametrize("pruned_by", ["this release", "0.2.0"])
@on("postgres")
def test_an_append_whose_receipt_was_pruned_is_refused_while_its_rows_may_be_there(
    source, target, monkeypatch, pruned_by
):
    monkeypatch.setattr(ledger, "RECEIPTS_KEPT", 2)
    monkeypatch.setattr(ledger, "_PRUNE_EVERY", 2)
    make(source, [(1, 1)], LOG)
    long_ago = datetime.now(UTC)
    for number in range(8):
        try_task(source, target, APPEND, run=str(number))
    if pruned_by == "0.2.0":
        target.run("DELETE FROM _streams_ledger WHERE entry = 'pruned'")
    cleared = {"run": "0", "number": 2, "generation": "cleared", "tried_since": long_ago}

    with refused(target, "could double them"):
        try_task(source, target, APPEND, **cleared)
    try_task(source, target, APPEND, run="failed at first", number=2, tried_since=datetime.now(UTC))
    assert len(target.all("t")) == 9
    elsewhere = APPEND | {"tables": [Table("t", where="id = 2")]}
    try_task(source.insert("t", [(2, 2)]), target, elsewhere, **cleared)
    assert ids(target).count(2) == 1


@on("postgres")
def test_the_receipts_of_a_run_stay_while_its_other_tasks_write(source, target, monkeypatch):
    monkeypatch.setattr(ledger, "RECEIPTS_KEPT", 2)
    monkeypatch.setattr(ledger, "_PRUNE_EVERY", 2)
    make(source, [(1, 1)], LOG)
    began = datetime.now(UTC)
    for index in range(8):
        try_task(source, target, APPEND, task=f"load[{index}]", run_started=began)
    for index in (0, 8):
        try_task(source, target, APPEND, task=f"load[{index}]", run_started=began, number=2, tried_since=began)
    assert len(target.all("t")) == 9


@needs(LEDGER_TABLE)
def test_a_ledger_of_a_later_format_is_refused(source, target):
    run(make(source, NEW), target)
    with refused(target.run(f"UPDATE _streams_ledger SET content = '{json.dumps({'format': 99})}'"), "Upgrade"):
        run(source, target, **UPSERT)
