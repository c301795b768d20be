"""A load into a lake is written exactly once, whatever happens to the writer and whoever else commits."""

import gzip
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from airflow_streams_provider import Files, PolicyError, StreamError, Table, TransientError
from airflow_streams_provider.engines.lake.transaction import LakeTransaction
from tests.conformance.tables import NEW, OLD, make, try_task, until
from tests.conformance.workers import exit_code, is_stopped, worker
from tests.support.streams import KEEP, UPSERT, run, stream

from .interruptions import (
    SOAK,
    before_publishing,
    catalog_class,
    in_the_soak,
    on_lakes,
    on_one_lake,
    once_before,
    roll_back,
    signal_at_any_change,
    signal_at_lease_commit,
    signal_at_table_commit,
    version_of,
)

APPEND = KEEP | {"write_mode": "append"}
NO_KEY = "id integer NOT NULL, n integer"


def two_tables(db, rows, columns=NO_KEY):
    return make(make(db, rows, columns, "a"), rows, columns, "b")


def rows_of(db, table):
    return sorted(tuple(row.values()) for row in db.arrow(table).to_pylist())


def work_files(db):
    return [path for path in db.files() if "/work/" in path]


def data_files(db):
    return {path for path in db.files() if path.endswith(".parquet")}


def kill_between_tables(source, target, options):
    with worker(source, target, options, partial(signal_at_table_commit, target.engine, 1, SIGKILL)) as process:
        assert exit_code(process) == -SIGKILL


@in_the_soak
@on_lakes
@pytest.mark.parametrize("is_first", [True, False], ids=["first load", "append"])
def test_a_retry_after_a_kill_at_any_point_writes_each_row_once(new_db, lake, is_first):
    source = two_tables(new_db("sqlite"), NEW)
    for point in range(999):
        target = new_db(lake)
        if not is_first:
            run(source, target, **APPEND)
        with worker(source, target, APPEND, partial(signal_at_any_change, lake, point, SIGKILL)) as process:
            code = exit_code(process)

        try_task(source, target, APPEND, number=2)

        assert rows_of(target, "a") == rows_of(target, "b") == sorted(NEW * (1 if is_first else 2)), point
        assert work_files(target) == [], point
        if code != -SIGKILL:
            break
    assert (code, point > 8) == (0, True)


@on_one_lake
def test_any_writer_finishes_a_commit_that_was_killed_between_tables(new_db, lake):
    source, target = two_tables(new_db("sqlite"), NEW), new_db(lake)
    kill_between_tables(source, target, APPEND)
    assert target.tables() == ["a"]
    files = target.files()
    stream(source, target, **APPEND).plan()
    assert target.files() == files

    retried = try_task(source, target, APPEND | {"tables": ["a"]}, number=2)

    assert [table["already_written"] for table in retried["tables"]] == [True]
    assert rows_of(target, "a") == rows_of(target, "b") == NEW


@in_the_soak
@on_lakes
def test_a_killed_commit_that_can_no_longer_be_published_blocks_no_one_and_is_redone(new_db, lake, caplog):
    source, target = two_tables(new_db("sqlite"), NEW), new_db(lake)
    run(source, target, **APPEND)
    before = data_files(target)
    kill_between_tables(source, target, APPEND)
    for path in data_files(target) - before:
        if (target.path / path).is_relative_to(target.folder("b")):  # as another program's clean-up would
            (target.path / path).unlink()

    retried = try_task(source, target, APPEND, number=2)

    assert "b: the commit of an interrupted writer was given up" in caplog.text
    assert [table["already_written"] for table in retried["tables"]] == [True, False]
    assert rows_of(target, "a") == rows_of(target, "b") == sorted(NEW * 2)


@in_the_soak
def test_exported_files_in_the_same_folder_leave_a_killed_commit_alone(new_db):
    source, target = two_tables(new_db("sqlite"), NEW), new_db("delta")
    kill_between_tables(source, target, APPEND)

    run(source, Files(f"{target.path}/", format="csv"), tables=[Table("a", target_name="export")], **APPEND)
    try_task(source, target, APPEND, number=2)

    assert rows_of(target, "a") == rows_of(target, "b") == NEW


@in_the_soak
@on_lakes
@pytest.mark.parametrize("point", ["before its commit", 0, 1, 2])
def test_a_writer_that_wakes_after_later_commits_changes_nothing(new_db, lake, point):
    source, target = two_tables(new_db("sqlite"), NEW), new_db(lake)
    run(source, target, **APPEND)
    has_committed = point != "before its commit"
    trap = partial(signal_at_table_commit, lake, point) if has_committed else partial(signal_at_lease_commit, 0)
    with worker(source, target, APPEND, partial(trap, SIGSTOP)) as stale:
        until(lambda: is_stopped(stale))
        try_task(source, target, APPEND, number=2)
        run(source, target, **APPEND)

        os.kill(stale.pid, SIGCONT)
        assert (exit_code(stale) == 0) == has_committed

    assert rows_of(target, "a") == rows_of(target, "b") == sorted(NEW * 3)
    assert work_files(target) == []


@on_one_lake
def test_shards_that_start_at_once_all_arrive(new_db, lake):
    source, target, shards = two_tables(new_db("sqlite"), NEW), new_db(lake), range(20 if SOAK else 3)
    streams = [stream(source, target, shard={"tenant": shard}, **APPEND) for shard in shards]

    with ThreadPoolExecutor(len(shards)) as pool:
        list(pool.map(lambda one: one.run(), streams))

    for table in ("a", "b"):
        assert sorted(target.rows(f"SELECT tenant, id, n FROM {table}")) == [(n, *row) for n in shards for row in NEW]
    assert len(streams[0].status()) == 2


@on_lakes
def test_an_append_follows_another_programs_commit(new_db, lake, monkeypatch):
    source, target = make(new_db("sqlite"), NEW, NO_KEY), new_db(lake)
    run(source, target, **APPEND)
    before_publishing(monkeypatch, lambda: target.run("DELETE FROM t WHERE id = 1"))

    for number in (1, 2):
        try_task(source, target, APPEND, number=number)

    assert rows_of(target, "t") == sorted(NEW + NEW[1:])


@on_one_lake
@pytest.mark.parametrize("is_committed", [False, True])
def test_an_upsert_never_overwrites_another_programs_commit(new_db, lake, monkeypatch, is_committed):
    columns = "id integer PRIMARY KEY, n integer"
    source, target = two_tables(new_db("sqlite"), NEW, columns), new_db(lake)
    run(two_tables(new_db("sqlite"), OLD, columns), target, **UPSERT)
    before = data_files(target)
    delete = partial(target.run, "DELETE FROM b WHERE id = 4")
    if is_committed:
        before_publishing(monkeypatch, delete)
    else:
        once_before(monkeypatch, LakeTransaction, "commit", delete)

    with pytest.raises(TransientError, match=r"b.*another program has changed its files"):
        try_task(source, target, UPSERT)

    assert rows_of(target, "a") == ([*NEW, OLD[2]] if is_committed else OLD)
    assert rows_of(target, "b") == OLD[:2]
    assert is_committed or not [path for path in data_files(target) - before if "/streams-" in path]
    retried = try_task(source, target, UPSERT, number=2)
    assert [table["already_written"] for table in retried["tables"]] == [is_committed, False]
    assert (rows_of(target, "a"), rows_of(target, "b")) == ([*NEW, OLD[2]], NEW)


@on_one_lake
def test_a_commit_whose_answer_is_lost_counts_once(new_db, lake, monkeypatch):
    source, target = two_tables(new_db("sqlite"), NEW), new_db(lake)
    run(source, target, **APPEND)
    commit = catalog_class(lake).commit

    def commit_and_time_out(catalog, change):
        commit(catalog, change)
        raise TransientError("The connection was lost.")

    monkeypatch.setattr(catalog_class(lake), "commit", commit_and_time_out)
    run(source, target, **APPEND)

    assert rows_of(target, "a") == rows_of(target, "b") == sorted(NEW * 2)


@in_the_soak
def test_of_two_streams_with_other_ledgers_the_later_commit_fails_and_is_retried(new_db, monkeypatch):
    source, target = make(new_db("sqlite"), NEW, NO_KEY), new_db("iceberg")
    run(source, target, **APPEND)
    before_publishing(monkeypatch, lambda: run(source, target, ledger_schema="other", **APPEND))

    with pytest.raises(TransientError, match="another stream has written it"):
        try_task(source, target, APPEND)
    for number in (2, 3):
        try_task(source, target, APPEND, number=number)

    assert rows_of(target, "t") == sorted(NEW * 3)


@on_one_lake
def test_a_table_that_keeps_failing_blocks_no_other(new_db, lake, monkeypatch):
    source, target = two_tables(new_db("sqlite"), NEW), new_db(lake)
    commit = catalog_class(lake).commit

    def fail_on_a(catalog, change):
        if change.table.name == "a":
            raise StreamError("The catalog is broken.")
        commit(catalog, change)

    with monkeypatch.context() as patch:
        patch.setattr(catalog_class(lake), "commit", fail_on_a)
        with pytest.raises(TransientError, match=r"not all tables show them yet.*The catalog is broken"):
            try_task(source, target, APPEND)
        try_task(source, target, APPEND | {"tables": ["b"]}, number=2)
    assert target.tables() == ["b"]

    try_task(source, target, APPEND, number=3)
    assert rows_of(target, "a") == rows_of(target, "b") == NEW


@on_lakes
def test_a_cursor_goes_back_with_a_table_that_is_rolled_back(new_db, lake):
    source, target = make(new_db("sqlite"), NEW[:1]), new_db(lake)
    incremental = stream(source, target, name="s", tables=[Table("t", cursor="id")], **APPEND)
    incremental.run()
    version = version_of(target, "t")
    source.insert("t", NEW[1:])
    incremental.run()

    roll_back(target, "t", version)
    incremental.run()

    assert rows_of(target, "t") == NEW


@on_one_lake
def test_a_damaged_missing_or_later_ledger_file_is_refused(new_db, lake):
    source, target = make(new_db("sqlite"), NEW, NO_KEY), new_db(lake)
    for _ in range(2):
        run(source, target, **APPEND)
    latest = max((target.folder("t") / "_streams").iterdir())
    whole = latest.read_bytes()
    later = gzip.compress(json.dumps(json.loads(gzip.decompress(whole)) | {"format": 2}).encode())

    for content, problem in ((whole[:-1], "is damaged"), (later, "from a later release"), (None, "is missing")):
        if content:
            latest.write_bytes(content)
        else:
            latest.unlink()
        with pytest.raises(PolicyError, match=problem):
            run(source, target, **APPEND)

    shutil.rmtree(latest.parent)  # the remedy
    run(source, target, **APPEND)
    assert rows_of(target, "t") == sorted(NEW * 3)
