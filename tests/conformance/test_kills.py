"""A worker dies or freezes, and the next try takes over."""

import os
from itertools import count
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from airflow_streams_provider import Table
from tests.shaping.histories import SOAK, versions
from tests.support.databases import LAKES
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, run

from .features import KNOWN_LOCKS, ONE_COMMIT, has, needs
from .tables import ITEMS, NEW, OLD, make, on_lakes, on_mysqls, on_servers, try_task, until
from .workers import DURABLE, FAILED, exit_code, is_stopped, trap_at, worker

LOG = "id integer, n integer"
CHILD = f"{ITEMS}, CONSTRAINT up FOREIGN KEY (id) REFERENCES t (id)"
APPEND = {**KEEP, "write_mode": "append", "tables": "log"}
# The options, and the tables that the target starts with.
CASES = {
    "first load": ({}, {}),
    "append": (APPEND, {"log": LOG}),
    "append beside a new table": ({**APPEND, "tables": ["log", "t"]}, {"log": LOG}),
    "refresh": ({**REFRESH, "tables": ["t", "log"]}, {"t": ITEMS, "log": LOG}),
    "recreate": ({**RECREATE, "tables": ["t", "child"]}, {"t": ITEMS, "child": CHILD}),
    "not atomic": ({**RECREATE, "tables": "t", "atomic": False}, {"t": ITEMS}),
    "cursor": ({**UPSERT, "tables": [Table("t", cursor="n")]}, {"t": ITEMS}),
}


@pytest.fixture
def origin(new_db):
    source = make(new_db("postgres"), NEW).run("CREATE INDEX by_n ON t (n)")
    return make(make(source, NEW, CHILD, "child"), NEW, LOG, "log")


def reset(target, tables):
    target.run(*(f"DROP TABLE IF EXISTS {name}" for name in ("child", "t", "log", "_streams_ledger")))
    for name, columns in tables.items():
        make(target, OLD, columns, name)


def rows(target, tables):
    return {name: sorted(target.all(name)) for name in tables}


@pytest.mark.parametrize("case", CASES)
def test_a_retry_after_a_kill_at_any_point_equals_a_clean_run(origin, target, case):
    options, tables = CASES[case]
    reset(target, tables)
    before = rows(target, tables)
    run(origin, target, **options)
    clean, after = target.contents(), rows(target, tables)
    # What lasts before one statement is what lasted after the previous one, with the most work left uncommitted.
    durable = "COMMIT" if target.engine in ("postgres", "sqlite", "mssql", "duckdb") else DURABLE  # their DDL waits
    step = 2 if durable == "COMMIT" or SOAK else 4
    for point in count(0, step // 2 if target.engine in LAKES else step):
        reset(target, tables)
        with worker(origin, target, options, trap_at(target, durable, point, SIGKILL)) as process:
            code = exit_code(process)
        assert code in (0, -SIGKILL)
        if options.get("atomic", True):
            found = rows(target, tables)
            assert all(found[name] in (before[name], after[name]) for name in tables), point
            assert found in (before, after) or not has(target, ONE_COMMIT), point
        try_task(origin, target, options, number=2)
        assert target.contents() == clean, point
        if code == 0:  # which stands for a kill after the last
            break
    assert point > 0


def test_a_retry_after_a_kill_adds_each_version_once(origin, target):
    if target.engine != "sqlite" and not SOAK:
        pytest.skip("left to the soak")
    options = {**KEEP, "write_mode": "history", "delete_missing": True, "tables": "t"}
    run(origin, target, **options)
    for point in count():
        origin.run(f"UPDATE t SET n = id * 1000 + {point}")
        with worker(origin, target, options, trap_at(target, "COMMIT", point, SIGKILL), run=f"run {point}") as process:
            code = exit_code(process)
        assert code in (0, -SIGKILL)
        assert len(target.all("t")) in (len(NEW) * (point + 1), len(NEW) * (point + 2))
        try_task(origin, target, options, number=2, run=f"run {point}")
        assert len(versions(target, "t", "id", "n")) == len(NEW) * (point + 2)
        assert [row[:2] for row in sorted(target.all("t"), key=lambda row: row[0]) if not row[3]] == origin.all("t")
        if code == 0:
            break
    assert point > 0


@on_servers
@pytest.mark.parametrize("case", ["append", "refresh", "first load"])
@needs(KNOWN_LOCKS)
def test_a_paused_writer_that_wakes_after_its_successor_commits_nothing(origin, target, case):
    options, tables = CASES[case]
    swaps = target.engine != "postgres" and case in ("first load", "refresh")
    late = "RENAME" if swaps else "INSERT INTO .*_streams_ledger"
    for statement in (late, "SET sql_|SET time_zone|BEGIN"):  # about to commit; not yet holding a lock
        reset(target, tables)
        with worker(origin, target, options, (statement, 0, SIGSTOP)) as process:
            until(lambda: is_stopped(process))
            origin.run("UPDATE log SET n = n + 1")
            try_task(origin, target, options, number=2)
            state = target.state()
            os.kill(process.pid, SIGCONT)
            assert exit_code(process) == FAILED
        assert target.state() == state
        assert set(origin.all("log")) <= set(target.all("log"))


@on_lakes
@pytest.mark.parametrize("case", ["append beside a new table", "refresh"])
def test_a_writer_of_a_lake_that_pauses_at_any_point_changes_nothing_after_its_successor(origin, target, case):
    options, tables = CASES[case]
    reset(target, tables)
    run(origin, target, **options)
    clean = target.contents()
    for point in count():
        reset(target, tables)
        with worker(origin, target, options, trap_at(target, None, point, SIGSTOP)) as process:
            until(lambda: not process.is_alive() or is_stopped(process))
            if process.exitcode == 0:
                break
            try_task(origin, target, options, number=2)
            assert target.contents() == clean, point
            run(origin, target, **REFRESH, tables=[Table("log", where="id = 1")])  # which a late commit would undo
            later = target.contents()
            os.kill(process.pid, SIGCONT)
            assert exit_code(process) in (0, FAILED)
        assert target.contents() == later, point
    assert point > 2


@on_mysqls
def test_a_swap_does_not_discard_rows_that_someone_added_to_an_empty_table(origin, target):
    options = {"tables": "t"}
    try_task(origin, target, options, ["validate", "create"], task="create")
    with worker(origin, target, options, ("RENAME", 0, SIGSTOP), phases=["write"]) as process:
        until(lambda: is_stopped(process))
        target.insert("t", [(9, 9)])
        os.kill(process.pid, SIGCONT)
        assert exit_code(process) == FAILED
    assert (target.tables(), target.all("t")) == (["t"], [(9, 9)])


@on_mysqls
def test_a_killed_swap_keeps_rows_that_someone_added_to_an_empty_table(origin, target):
    options = {"tables": "t", **KEEP, "write_mode": "append"}
    try_task(origin, target, options, ["validate", "create"], task="create")
    with worker(origin, target, options, ("RENAME", 0, SIGKILL), phases=["write"]) as process:
        assert exit_code(process) == -SIGKILL
    try_task(origin, target.insert("t", [(9, 9)]), options, number=2)
    assert (target.tables(), target.all("t")) == (["t"], [*NEW, (9, 9)])
