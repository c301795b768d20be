"""Who wins a commit, and what a file that went missing costs. tests/object_stores has more, on real stores."""

import errno
from signal import SIGKILL, SIGSTOP, raise_signal

import pytest

from airflow_streams_provider import Files, PolicyError, TransientError
from airflow_streams_provider.engines.storage.lease import WriteLease
from tests.conformance import workers
from tests.conformance.tables import try_task, until
from tests.support.streams import RECREATE, REFRESH, run

from . import writers
from .exports import ALL, APPEND, files, ids, leftovers, unchanged
from .writers import resume, signal_before_move, writer


def test_a_writer_that_wakes_during_its_takeover_fails(db, new_folder, monkeypatch):
    writers.check_a_writer_that_wakes_during_its_takeover_fails(db, new_folder("s3"), monkeypatch)


@pytest.mark.parametrize("layout", [{}, {"partition_by": "day(at)"}], ids=["one file", "partitions"])
def test_a_lost_staged_file_costs_no_old_file(db, local, layout):
    writers.check_a_lost_staged_file_costs_no_old_file(db, local, layout)


def test_a_mistyped_bucket_is_not_made(db, new_folder):
    writers.check_a_mistyped_bucket_is_not_made(db, new_folder("s3"))


def test_a_staged_file_that_is_deleted_before_the_commit_fails_the_write(db, local, monkeypatch):
    run(db, files(local))
    commit = WriteLease.commit

    def after_a_cleanup(*arguments):
        local.delete(next(path for path in leftovers(local) if path.endswith(".tmp")))
        commit(*arguments)

    monkeypatch.setattr(WriteLease, "commit", after_a_cleanup)
    with unchanged(local, "was deleted, so nothing was committed", TransientError):
        run(db, files(local), **REFRESH)


def test_a_killed_write_whose_file_was_fetched_can_be_finished(db, local):
    with writer(db, files(local), APPEND, signal_before_move, 2, SIGKILL) as process:
        assert workers.exit_code(process) == -SIGKILL
    local.delete(*local.data())
    with pytest.raises(PolicyError, match=r"was fetched, delete \S+\.expected"):
        try_task(db, files(local), APPEND, number=2)
    local.delete(next(path for path in leftovers(local) if path.endswith(".expected")))
    run(db, files(local), **APPEND)
    assert (ids(local), leftovers(local)) == (ALL, [])


def test_a_stale_writer_does_not_delete_the_single_file_of_a_later_one(db, local):
    out = Files(f"{local.path}/t.csv")
    run(db, out)
    with writer(db, out, RECREATE, signal_before_move, 1, SIGSTOP, phases=["create"]) as stale:
        until(lambda: workers.is_stopped(stale))
        try_task(db, out, REFRESH, number=2)
        resume(stale)
    assert ids(local, "t.csv") == ALL


def test_a_writer_whose_claim_is_taken_as_soon_as_it_appears_cannot_commit(db, local):
    with writer(db, files(local), APPEND, stop_after_the_claim) as stale:
        until(lambda: workers.is_stopped(stale))
        assert [path.rpartition(".")[2] for path in leftovers(local)] == ["claim", "permit"]
        local.delete(leftovers(local)[1])  # the first step of a takeover
        assert resume(stale) == workers.FAILED
    assert ids(local) == []


def stop_after_the_claim():
    claim = WriteLease._claim
    WriteLease._claim = lambda lease: (claim(lease), raise_signal(SIGSTOP))


def test_a_server_that_refuses_conditional_writes_is_still_written(db, new_folder, monkeypatch):
    from s3fs import S3FileSystem

    pipe_file = S3FileSystem._pipe_file

    async def without_conditions(fs, path, data, mode="overwrite"):
        if mode == "create":
            raise OSError(errno.ENOSYS, "A header you provided implies functionality that is not implemented")
        return await pipe_file(fs, path, data)

    monkeypatch.setattr(S3FileSystem, "_pipe_file", without_conditions)
    store = new_folder("s3")
    run(db, files(store))
    assert (ids(store), leftovers(store)) == (ALL, [])
