"""Delta and Iceberg tables on Ceph's S3 gateway and on Azurite, read back by chdb."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from signal import SIGKILL

import pytest

from airflow_streams_provider import PolicyError, Table
from airflow_streams_provider.engines.lake.delta.catalog import DeltaCatalog
from airflow_streams_provider.engines.lake.iceberg.catalog import IcebergCatalog
from tests.cdc.replica import Replica
from tests.conformance import workers
from tests.conformance.tables import try_task
from tests.file_targets.writers import signal_before, writer
from tests.lakes.stored_lakes import StoredLake
from tests.support.stores import AZURE_KEY, PASSWORD
from tests.support.streams import KEEP, RECREATE, UPSERT, run, stream

from .test_commits import take_any_lease

pytestmark = [pytest.mark.stores, pytest.mark.timeout(1200)]
APPEND = {**KEEP, "write_mode": "append"}


@pytest.fixture(params=["delta", "iceberg"])
def lake(request, store, tmp_path, monkeypatch):
    return StoredLake(request.param, store, tmp_path, monkeypatch)


@pytest.fixture
def events(new_db):
    return new_db("sqlite").run("CREATE TABLE t (id INTEGER)", "INSERT INTO t VALUES (1), (2)")


def notes(rows):
    return sorted((row[0], row[2]) for row in rows)


def test_a_partitioned_table_is_loaded_changed_and_read(db, new_db, lake):
    tables = [Table("t", partition_by=["day(at)", "note"])]
    run(db, lake, tables=tables)
    assert notes(lake.all("t")) == notes(db.all("t"))

    db.run("UPDATE t SET note = 'a/b %é' WHERE id = 2", "DELETE FROM t WHERE id = 5")
    run(db, lake, tables=tables, **UPSERT, delete_missing=True)
    run(lake, back := new_db("sqlite"))
    assert notes(lake.all("t")) == notes(back.all("t")) == notes(db.all("t"))

    run(db, lake, **RECREATE)
    assert notes(lake.all("t")) == notes(db.all("t")) and stream(db, lake).verify()["equal"]
    stored = b"".join(lake.store.everything().values())
    assert PASSWORD.encode() not in stored and AZURE_KEY.encode() not in stored


def test_a_table_of_several_files_arrives_whole(new_db, lake):
    source = new_db("postgres").run(
        "CREATE TABLE t (id int PRIMARY KEY, note text)",
        "INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 140000) n",
    )
    run(source, lake)
    run(source.run("UPDATE t SET note = 'new' WHERE id % 50000 = 0"), lake, **UPSERT)
    assert lake.all("t") == sorted(source.all("t"))


def test_clean_up_deletes_our_old_files_and_no_others(db, lake):
    run(db, lake)
    (old,) = (path for path in lake.store.paths() if path.endswith(".parquet"))
    lake.store.put(foreign := old.replace("streams-", "theirs-"), b"")
    run(db.run("UPDATE t SET note = 'new'"), lake, **UPSERT, retention_days=0)
    assert old not in lake.store.paths() and foreign in lake.store.paths()
    assert notes(lake.all("t")) == notes(db.all("t"))


def test_changes_are_replicated(new_db, lake):
    replica = Replica(new_db("postgres"), lake)
    replica.start(schema_policy="evolve")
    replica.run("UPDATE items SET id = 7 WHERE id = 1", "DELETE FROM items WHERE id = 2")
    replica.run("ALTER TABLE items ADD more int", "INSERT INTO items VALUES (8, 'eight', 8, 8)")
    replica.run()
    assert lake.all("items") == sorted(replica.source.all("items"))


def test_writers_of_one_table_wait_for_each_other(events, lake):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda number: try_task(events, lake, APPEND, run=f"{number}"), range(3)))
    assert lake.all("t") == [(1,)] * 3 + [(2,)] * 3


def test_writers_that_take_each_others_lease_append_once(events, lake):
    run(events, lake)
    with ExitStack() as stack:
        racers = [stack.enter_context(writer(events, lake.id, APPEND, take_any_lease, run=f"{n}")) for n in range(3)]
        codes = list(map(workers.exit_code, racers))
    for number, code in enumerate(codes):
        (table,) = try_task(events, lake, APPEND, run=f"{number}", number=2)["tables"]
        assert code == workers.FAILED or (code == 0 and table["already_written"])
    assert lake.all("t") == [(1,)] * 4 + [(2,)] * 4


def test_the_retry_of_a_writer_that_is_killed_between_two_new_tables_finishes_both(events, lake):
    events.run("CREATE TABLE u AS SELECT * FROM t")
    catalog, point = (DeltaCatalog, 1) if lake.format == "delta" else (IcebergCatalog, 2)  # the ledger is a table
    with writer(events, lake.id, APPEND, signal_before, catalog, ["commit"], point, SIGKILL) as process:
        assert workers.exit_code(process) == -SIGKILL
    assert all(table["already_written"] for table in try_task(events, lake, APPEND, number=2)["tables"])
    assert lake.all("t") == lake.all("u") == [(1,), (2,)]


def test_a_mistyped_bucket_is_not_made(events, lake):
    with pytest.raises(PolicyError, match=r"no (bucket|container) 'mistyped'"):
        run(events, lake.at(lake.store.path.replace(lake.store.bucket, "mistyped")))
    assert "mistyped" not in lake.store.buckets()
