"""Writers in processes of their own, which stop or die at a chosen point, and what must hold on any store."""

import os
from functools import partial
from itertools import count
from signal import SIGCONT, SIGKILL, SIGSTOP, raise_signal
from types import SimpleNamespace

import pytest

from airflow_streams_provider import Files, PolicyError
from airflow_streams_provider.engines.storage.store import Store
from tests.conformance import workers
from tests.conformance.tables import try_task, until
from tests.support.streams import REFRESH, run

from .exports import files, ids, leftovers


def writer(db, out, options, *trap, **attempt):
    return workers.worker(db, SimpleNamespace(id=out), options, partial(*trap), **attempt)


def signal_before(owner, names, point, sent):
    """Before that call, counted from 0 over all the named methods."""
    points = count()

    def with_trap(method):
        def trapped(*arguments):
            if next(points) == point:
                raise_signal(sent)
            return method(*arguments)

        return trapped

    for name in names:
        setattr(owner, name, with_trap(getattr(owner, name)))


def signal_before_move(point, sent):
    """Point 0 is before the commit, and the moves of files follow."""
    signal_before(Store, ["write_if_absent", "move"], point, sent)


def stop_before_the_conditional_write():
    """After the writer has seen that there is no commit file, so that only the store can refuse it."""
    kind, stops = Store.kind, [SIGSTOP]

    def trapped(store, path):
        found = kind(store, path)
        if path.endswith(".commit") and stops:
            raise_signal(stops.pop())
        return found

    Store.kind = trapped


def resume(process):
    os.kill(process.pid, SIGCONT)
    return workers.exit_code(process)


def check_a_writer_that_wakes_during_its_takeover_fails(db, store, monkeypatch):
    """It wakes when the other has decided to discard its files, and has not yet done so."""
    run(db, files(store))
    db.run("DELETE FROM t WHERE id > 4")
    with writer(db, files(store), REFRESH, stop_before_the_conditional_write) as stale:
        until(lambda: workers.is_stopped(stale))
        remove, seen = Store.remove, []

        def wake_it_first(self, path):
            if f"-{stale.pid}-" in path and not path.endswith(".permit") and not seen:
                seen.extend([resume(stale), ids(store)])
            remove(self, path)

        monkeypatch.setattr(Store, "remove", wake_it_first)
        db.run("DELETE FROM t WHERE id > 2")
        try_task(db, files(store), REFRESH, number=2)
    assert seen == [workers.FAILED, [1, 2, 3, 4, 5, 6]]
    assert (ids(store), leftovers(store)) == ([1, 2], [])


def check_a_lost_staged_file_costs_no_old_file(db, store, layout):
    out = files(store, **layout)
    run(db, files(store))
    before = store.data()
    db.run("UPDATE t SET note = upper(note)")  # a file of the same size
    with writer(db, out, REFRESH, signal_before_move, 1, SIGKILL) as process:
        assert workers.exit_code(process) == -SIGKILL
    store.delete(max(path for path in leftovers(store) if path.endswith(".tmp")))
    with pytest.raises(PolicyError, match=r"neither there nor among the staged files.*delete \S+\.commit"):
        try_task(db, out, REFRESH, number=2)
    assert store.data() == before

    store.delete(next(path for path in leftovers(store) if path.endswith(".commit")))
    assert not try_task(db, out, REFRESH, number=3)["tables"][0]["already_written"]
    assert b"".join(store.data().values()).count(b"NOTE") == 6
    assert not leftovers(store)


def check_a_mistyped_bucket_is_not_made(db, store):
    from airflow_streams_provider.connections import writer_of

    mistyped = store.path.replace(store.bucket, "mistyped")
    with pytest.raises(PolicyError, match=r"no (bucket|container) 'mistyped'"):
        run(db, Files(mistyped, store.conn_id))
    with pytest.raises(PolicyError, match=r"no (bucket|container) 'mistyped'"):
        writer_of(Files(f"{mistyped}/report.html", store.conn_id))(b"a page")
    assert "mistyped" not in store.buckets()
