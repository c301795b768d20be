"""Writers that are killed, that run out of room, that meet, or that wake too late."""

import os
import resource
import tempfile
from concurrent.futures import ThreadPoolExecutor
from signal import SIG_IGN, SIGCONT, SIGKILL, SIGSTOP, SIGXFSZ, raise_signal, signal
from types import SimpleNamespace

import pytest
from fsspec.implementations.local import LocalFileSystem

from airflow_streams_provider import Files, Table
from airflow_streams_provider.engines.frames.scratch import temporary_folder
from airflow_streams_provider.engines.storage import lease
from airflow_streams_provider.engines.storage.store import Store
from tests.conformance import workers
from tests.conformance.tables import try_task, until
from tests.support.stores import STORES, Folder, Ftp
from tests.support.streams import REFRESH, run

from .exports import ALL, APPEND, files, ids, leftovers, window
from .writers import signal_before_move, writer


def limit_files(size):
    signal(SIGXFSZ, SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_killed_export_leaves_the_old_rows_or_the_new_and_its_retry_finishes(db, store):
    run(db, files(store))
    for point in (0, 1, 2) if store.kind == "local" else (1,):
        before = ids(store)
        db.run(f"DELETE FROM t WHERE id = {before[-1]}")
        with writer(db, files(store), REFRESH, signal_before_move, point, SIGKILL, run=f"{point}") as process:
            assert workers.exit_code(process) == -SIGKILL
        assert ids(store) == (before if point < 2 else before[:-1])

        report = try_task(db, files(store), REFRESH, run=f"{point}", number=2)
        assert report["tables"][0]["already_written"] == (point > 0)
        assert ids(store) == before[:-1]
        assert not leftovers(store)


@pytest.mark.parametrize("point", [0, 1, 3, 6])
def test_a_kill_among_many_files_commits_all_tables_or_none(db, new_db, local, point):
    out = files(local, partition_by="day(at)")
    db.run("CREATE TABLE u (id INTEGER PRIMARY KEY, at DATETIME)", "INSERT INTO u VALUES (1, NULL)")
    run(db, out)
    with writer(db, out, APPEND, signal_before_move, point, SIGKILL) as process:
        assert workers.exit_code(process) == -SIGKILL
    assert set(ids(local)) == set(ALL)

    run(Files(local.path), back := new_db("sqlite"))
    assert (len(back.all("t")), len(back.all("u"))) == ((12, 2) if point else (6, 1))
    try_task(db, out, APPEND, number=2)
    assert (ids(local), ids(local, "u/"), leftovers(local)) == (sorted(ALL * 2), [1, 1], [])


def test_the_folders_of_a_killed_first_export_do_not_pass_for_its_tables(db, local):
    out = files(local, partition_by="day(at)")
    with writer(db, out, {}, signal_before_move, 0, SIGKILL) as process:
        assert workers.exit_code(process) == -SIGKILL
    try_task(db, out, {}, number=2)
    assert (ids(local), leftovers(local)) == (ALL, [])


def die_while_rows_wait(folder):
    tempfile.tempdir = folder
    Store.creating = lambda *_: raise_signal(SIGKILL)


def test_the_rows_that_a_killed_export_had_gathered_are_cleared_away(db, local, tmp_path_factory, monkeypatch):
    out, temporary = files(local, partition_by="day(at)"), tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    with temporary_folder() as in_use:
        with writer(db, out, {}, die_while_rows_wait, str(temporary)) as process:
            assert workers.exit_code(process) == -SIGKILL
        assert list(temporary.glob("*/rows"))
        try_task(db, out, {}, number=2)
        assert list(map(str, temporary.glob("streams-*"))) == [in_use]


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_full_disk_changes_nothing(db, local, format):
    run(db, files(local, format))
    before = local.everything()
    db.insert("t", [(n, None, os.urandom(500).hex()) for n in range(7, 500)])
    with writer(db, files(local, format), REFRESH, limit_files, 100_000) as process:
        assert workers.exit_code(process) == workers.FAILED
    assert local.everything() == before


def test_a_claim_that_comes_back_just_after_a_failed_read_is_read(tmp_path):
    class Racing(LocalFileSystem):
        def cat_file(self, path):
            try:
                return super().cat_file(path)
            finally:
                (tmp_path / "claim").write_bytes(b"back")

    assert Store(Racing(), str(tmp_path)).read("claim") == b"back"


def test_a_second_writer_of_a_table_waits_for_the_lease(db, store):
    def backfill(day):
        return run(db, files(store, partition_by="day(at)"), **window(f"0{day}", f"0{day + 1}"))

    with ThreadPoolExecutor() as pool:
        list(pool.map(backfill, [3, 1, 2]))
    assert (ids(store), leftovers(store)) == (ALL, [])


@pytest.mark.parametrize(("kind", "by_later_try"), [("local", True), *((kind, False) for kind in STORES)])
def test_a_stale_writer_cannot_commit(db, new_folder, monkeypatch, kind, by_later_try):
    store = new_folder(kind)
    with writer(db, files(store), REFRESH, signal_before_move, 0, SIGSTOP) as stale:
        until(lambda: workers.is_stopped(stale))
        db.run("DELETE FROM t WHERE id > 2")
        if by_later_try:
            try_task(db, files(store), REFRESH, number=2)
        else:
            monkeypatch.setattr(lease, "LEASE_SECONDS", 0.1)
            run(db, files(store), **REFRESH)
        os.kill(stale.pid, SIGCONT)
        assert workers.exit_code(stale) == workers.FAILED
    assert ids(store) == [1, 2]


def test_a_writer_does_not_wait_for_one_of_another_table(db, local):
    with writer(db, files(local), REFRESH, signal_before_move, 0, SIGSTOP) as paused:
        until(lambda: workers.is_stopped(paused))
        run(db, files(local), tables=[Table("t", target_name="u")])
        os.kill(paused.pid, SIGCONT)
        assert workers.exit_code(paused) == 0
    assert ids(local) == ids(local, "u/") == ALL


def test_a_slow_writer_keeps_giving_signs_of_life(new_db, store, monkeypatch):
    db, signs = new_db("postgres").run("CREATE TABLE t AS SELECT 1 AS id", "SELECT pg_advisory_lock(1)"), set()
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.4)
    slow = Table("t", query="SELECT id FROM t WHERE pg_advisory_lock(1)::text = ''")

    def beats():
        signs.update(content for path, content in store.everything().items() if path.endswith(".beat") and content)
        return len(signs) > 2

    with ThreadPoolExecutor() as pool:
        export = pool.submit(run, db, files(store), tables=[slow])
        until(lambda: export.done() or beats())
        db.run("SELECT pg_advisory_unlock(1)")
        export.result()
    assert len(signs) > 2 and ids(store) == [1]


def test_memory_does_not_grow_with_the_rows(new_db, local):
    db = new_db("postgres")

    def peak(rows):
        query = f"SELECT date '2026-01-01' + n % 50 AS at, repeat('x', 4000) FROM generate_series(1, {rows}) n"
        out = SimpleNamespace(id=files(local, "parquet", partition_by="day(at)"))
        return workers.peak_megabytes(db, out, {**REFRESH, "tables": [Table("t", query=query)]})

    assert peak(50_000) - peak(15_000) < 50  # of 140 MB more


def test_an_export_outlasts_a_server_that_hangs_up_on_idle_clients(new_db, tmp_path, monkeypatch):
    monkeypatch.setattr("airflow_streams_provider.engines.storage.store.IDLE_SECONDS", 1)
    slow = Table("t", query="SELECT 1 AS id FROM pg_sleep(2.5)")
    with Ftp("--timeout", "2") as server:
        folder = Folder("ftp", server, tmp_path, monkeypatch)
        run(new_db("postgres"), files(folder, partition_by="id"), tables=[slow])
        assert ids(folder) == [1]
