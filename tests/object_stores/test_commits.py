"""Racing, killed and stale writers on Ceph's S3 gateway and on Azurite."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from signal import SIGKILL, SIGSTOP
from threading import Barrier

import pytest

from airflow_streams_provider import Files, Stream, Table, TransientError
from airflow_streams_provider.connections import locator
from airflow_streams_provider.engines.storage import lease, object_copy
from airflow_streams_provider.engines.storage.store import Store
from tests.conformance import workers
from tests.conformance.tables import try_task, until
from tests.file_targets import writers
from tests.file_targets.exports import ALL, APPEND, files, ids, leftovers, window
from tests.file_targets.writers import resume, signal_before, writer
from tests.support.streams import REFRESH, run

pytestmark = [pytest.mark.stores, pytest.mark.timeout(1200)]
LAYOUTS = pytest.mark.parametrize("layout", [{}, {"partition_by": "day(at)"}], ids=["one file", "partitions"])
CHANGES = ["write", "write_if_absent", "creating", "_copy", "remove"]  # all that a writer does to an object store


def opened(store):
    location = locator(files(store))()
    return Store(location.fs, location.path)


def read_back(store, new_db):
    run(Files(store.path, store.conn_id), back := new_db("sqlite"))
    return sorted(row[0] for row in back.all("t"))


@pytest.mark.parametrize("format", ["csv", "parquet", "jsonl", "xlsx"])
def test_an_export_is_read_back(db, new_db, store, format):
    out = files(store, format, partition_by="note")  # whose folders have names that are percent-encoded
    run(db, out)
    db.run("DELETE FROM t WHERE id = 6")
    run(db, out, **REFRESH)
    assert (read_back(store, new_db), len(store.data()), leftovers(store)) == (ALL[:5], 5, [])
    assert Stream(source=db.id, target=out).verify()["equal"]


def test_files_of_others_are_read(new_db, store):
    store.put("a/1.csv", b"id\n1\n")
    store.put("a/2.csv", b"id\n2\n")
    store.put("ab/3.csv", b"id\n3\n")
    target = new_db("sqlite")
    run(Files(store.path, store.conn_id), target)
    run(Files(f"{store.path}/a*/[13].csv", store.conn_id), target, tables="c")
    assert [target.all(name) for name in ("a", "ab", "c")] == [[(1,), (2,)], [(3,)], [(1,), (3,)]]


def test_a_file_of_several_blocks_arrives_whole(new_db, store):
    query = "SELECT n AS id, repeat(md5(n::text), 30) AS note FROM generate_series(1, 40000) n"
    run(new_db("postgres"), files(store), tables=[Table("t", query=query)])
    assert ids(store) == list(range(1, 40001))


def test_of_racing_conditional_writes_one_wins(store, monkeypatch):
    clients, start = [opened(store) for _ in range(4)], Barrier(4)
    kind = Store.kind

    def race(number):
        start.wait()
        clients[number].write_if_absent(name, b"%d" % number)
        return store.get(name)

    for attempt in range(20):
        name = f"decision-{attempt}"
        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(race, range(4)))) == 1

    looks = count()  # the store itself refuses, where the look before the write came too early
    monkeypatch.setattr(Store, "kind", lambda self, path: kind(self, path) if next(looks) else None)
    clients[0].write_if_absent(name, b"late")
    assert store.get(name) != b"late"


def test_writers_of_one_table_wait_for_each_other(db, store):
    out = files(store, partition_by="day(at)")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda day: run(db, out, **window(f"0{day}", f"0{day + 1}")), [3, 1, 2]))
    assert (ids(store), leftovers(store)) == (ALL, [])


def test_writers_that_take_each_others_lease_append_whole_or_not_at_all(db, new_db, store, monkeypatch):
    with ExitStack() as stack:
        racers = [
            stack.enter_context(writer(db, files(store), APPEND, take_any_lease, run=f"{number}"))
            for number in range(5)
        ]
        for racer in racers:
            assert workers.exit_code(racer) in (0, workers.FAILED)
        succeeded = [racer.exitcode == 0 for racer in racers]
    for number, has_succeeded in enumerate(succeeded):
        (table,) = try_task(db, files(store), APPEND, run=f"{number}", number=2)["tables"]
        assert table["already_written"] or not has_succeeded
    assert ids(store) == read_back(store, new_db) == sorted(ALL * 5)
    assert not leftovers(store)


def take_any_lease():
    lease.WriteLease._has_expired = lambda self, other: True


@LAYOUTS
def test_a_writer_that_is_paused_at_any_point_cannot_harm_the_one_that_took_over(db, new_db, store, layout):
    run(db, files(store))
    for point in count():
        db.run(f"UPDATE t SET note = 'stale {point}'")
        out, name = files(store, **layout), f"{point}"
        with writer(db, out, REFRESH, signal_before, Store, CHANGES, point, SIGSTOP, run=name) as stale:
            until(lambda: not stale.is_alive() or workers.is_stopped(stale))
            if not stale.is_alive():
                break
            (retried,) = try_task(db, out, REFRESH, run=name, number=2)["tables"]
            db.run(f"UPDATE t SET note = 'winner {point}'")
            run(db, files(store), **REFRESH)
            won = store.data()
            has_succeeded = resume(stale) == 0
        if point > 1:  # before its claim it has no lease to lose, and finds that its retry has written
            assert retried["already_written"] or not has_succeeded
        assert store.data() == won and b"".join(won.values()).count(b"winner") == 6
        assert read_back(store, new_db) == ALL
    assert point > 10 and not leftovers(store)


@LAYOUTS
def test_the_retry_of_a_writer_that_is_killed_at_any_point_appends_once(db, new_db, new_folder, store, layout):
    for point in count():
        store = new_folder(store.kind)
        run(db, out := files(store, **layout))
        with writer(db, out, APPEND, signal_before, Store, CHANGES, point, SIGKILL, run=f"{point}") as process:
            if workers.exit_code(process) == 0:
                break
        assert read_back(store, new_db) in (ALL, sorted(ALL * 2))
        try_task(db, out, APPEND, run=f"{point}", number=2)
        assert (ids(store), leftovers(store)) == (sorted(ALL * 2), [])
    assert point > 10


def test_a_writer_that_wakes_during_its_takeover_fails(db, store, monkeypatch):
    writers.check_a_writer_that_wakes_during_its_takeover_fails(db, store, monkeypatch)


def test_a_commit_file_that_is_made_after_the_takeover_is_void(db, new_db, store):
    run(db, files(store))
    with writer(db, files(store), REFRESH, signal_before, Store, ["creating"], 0, SIGSTOP) as stale:
        until(lambda: workers.is_stopped(stale))
        (claim,) = (path for path in leftovers(store) if path.endswith(".claim"))
        db.run("DELETE FROM t WHERE id > 2")
        try_task(db, files(store), REFRESH, number=2)
        store.put(claim.replace(".claim", ".commit"), b"1")
        assert resume(stale) == workers.FAILED
    assert ids(store) == read_back(store, new_db) == [1, 2]


@LAYOUTS
def test_a_lost_staged_file_costs_no_old_file(db, store, layout):
    writers.check_a_lost_staged_file_costs_no_old_file(db, store, layout)


def test_a_mistyped_bucket_is_not_made(db, store):
    writers.check_a_mistyped_bucket_is_not_made(db, store)


def test_a_copy_in_parts_cannot_be_completed_after_another_writer_has_moved_the_file(new_folder, monkeypatch):
    store = new_folder("ceph")
    store.put("staged", b"rows")
    place = {"Bucket": store.bucket, "Key": "out/moved"}
    place["UploadId"] = store.client.create_multipart_upload(**place)["UploadId"]
    parts = [{"PartNumber": 1, "ETag": store.client.upload_part(**place, PartNumber=1, Body=b"stale")["ETag"]}]
    monkeypatch.setattr(object_copy, "_LARGEST_S3_COPY", 0)
    assert opened(store).move("staged", "moved")
    with pytest.raises(store.client.exceptions.ClientError):
        store.client.complete_multipart_upload(**place, MultipartUpload={"Parts": parts})
    assert store.everything() == {"moved": b"rows"}


@pytest.mark.parametrize("outcome", ["success", "failed"])
def test_the_source_of_a_copy_stays_until_azure_has_finished(new_folder, monkeypatch, outcome):
    """Azurite copies at once, so its answers are changed to those of a copy that runs in the background."""
    from azure.storage.blob.aio import BlobClient

    store, name = new_folder("azurite"), os.urandom(8).hex()
    store.put(name, b"rows")
    start, look, statuses = BlobClient.start_copy_from_url, BlobClient.get_blob_properties, [outcome, *["pending"] * 3]

    async def start_slowly(blob, *arguments, **options):
        return await start(blob, *arguments, **options) | {"copy_status": "pending"}

    async def report_progress(blob, **options):
        found = await look(blob, **options)
        if found.copy.source:
            assert name in store.paths()
            found.copy.status = statuses.pop()
        return found

    monkeypatch.setattr(object_copy, "_AZURE_POLL_SECONDS", 0)
    monkeypatch.setattr(BlobClient, "start_copy_from_url", start_slowly)
    monkeypatch.setattr(BlobClient, "get_blob_properties", report_progress)
    if outcome == "success":
        assert opened(store).move(name, "moved")
    else:
        with pytest.raises(TransientError, match="did not finish copying"):
            opened(store).move(name, "moved")
    assert not statuses and (name in store.paths()) == (outcome == "failed")
