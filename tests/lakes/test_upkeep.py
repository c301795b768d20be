"""A lake table stays healthy with no other tool, and loses no file that something still needs."""

import gzip
import os
import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.core.schema import Column, TableName, TableSchema, index_on
from airflow_streams_provider.engines.lake import cleanup, file_writer, rewriting, upkeep
from airflow_streams_provider.engines.lake.catalog import DataFile, Statistics
from airflow_streams_provider.engines.lake.compaction import small_file_groups
from airflow_streams_provider.engines.lake.delta.types import DeltaTypes
from airflow_streams_provider.engines.lake.pruning import Pruner
from airflow_streams_provider.engines.lake.rewriting import Rewriter
from tests.support.databases import LAKES
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, run, stream

SOAK = bool(os.environ.get("STREAMS_SOAK"))
APPEND = {**KEEP, "write_mode": "append"}


@pytest.fixture(params=LAKES)
def lake(request, new_db):
    return new_db(request.param)


@pytest.fixture
def days_pass(monkeypatch):
    """Moves the clean-up's clock on."""

    def move(days):
        monkeypatch.setattr(upkeep, "now", lambda: datetime.now(UTC) + timedelta(days=days))

    return move


def load(lake, ids, value="v", table=None, **options):
    rows = pa.table({"id": list(ids), "v": [value] * len(ids)})
    return run(rows, lake, tables=[table or Table("t", primary_key="id")], **options)


def live_files(lake, name="t"):
    table = lake.table(name)
    if lake.engine == "delta":
        return [lake.folder(name) / path for path in pa.table(table.get_add_actions())["path"].to_pylist()]
    return [lake.path / task.file.file_path.removeprefix("file://") for task in table.scan().plan_files()]


def test_small_files_are_merged_in_key_order_and_the_newest_rows_stay_apart(lake, monkeypatch):
    monkeypatch.setattr(rewriting, "NEWEST_ROWS", 4)
    for number in range(8):
        load(lake, [20 + number, 10 + number, number], **APPEND)
    ids = sorted(pq.ParquetFile(path).read()["id"].to_pylist() for path in live_files(lake))
    assert ids == [[*range(8), *range(10, 18), *range(20, 24)], [24, 25, 26, 27]]
    assert lake.value("SELECT count(*) FROM t") == 24
    if lake.engine == "delta":
        assert next(lake.table("t").history())["operation"] == "OPTIMIZE"
    else:
        assert lake.table("t").current_snapshot().summary.operation.value == "replace"


@pytest.mark.parametrize("order", ["rising", "falling", "random"])
def test_compaction_keeps_files_few_and_rewrites_each_row_only_a_few_times(order):
    types, choose = DeltaTypes(), random.Random(order)
    key = (index_on("", ["id"], primary=True),)
    table = TableSchema(TableName("", "t"), "delta", (Column("id", types.parse_type("long")),), key)

    def file(number, rows, lowest):
        ending = "-small" if rows < file_writer.MAX_FILE_ROWS / 4 else ""
        return DataFile(f"streams-{number}{ending}.parquet", rows, 1, {}, {"id": Statistics(str(lowest))})

    files, inserted, rewritten = [], 0, 0
    for number in range(1500):
        rows = choose.choice([1, 1, 10, 300])
        inserted += rows
        files.append(file(number, rows, {"rising": number, "falling": -number}.get(order, choose.randrange(10**6))))
        for at, group in enumerate(small_file_groups(table, files, Pruner(types))):
            rows = sum(member.rows for member in group)
            rewritten += rows
            lowest = min(int(member.statistics["id"].lowest) for member in group)
            files = [*(other for other in files if other not in group), file(f"{number}-{at}", rows, lowest)]
        assert len(files) <= 40
    assert rewritten <= 10 * inserted


def test_a_file_goes_only_once_it_has_been_unneeded_for_the_retention(lake, days_pass):
    load(lake, [1], "old")
    (old,) = live_files(lake)
    os.utime(old, (0, 0))
    days_pass(100)
    load(lake, [1], "old", **UPSERT)  # a clean-up, at which it is still needed
    days_pass(102)
    load(lake, [1], "new", **UPSERT)
    (new,) = live_files(lake)
    days_pass(108)
    load(lake, [2], **UPSERT)
    assert old.exists()
    days_pass(109.5)
    load(lake, [2], **UPSERT)
    assert (old.exists(), new.exists()) == (False, True)
    assert lake.all("t") == [(1, "new"), (2, "v")]
    assert len(list(lake.folder("t").glob("_streams/[0-9]*"))) == 1


def test_a_tables_own_retention_counts_unless_the_stream_has_one(lake, days_pass):
    load(lake, [1], "old")
    (old,) = live_files(lake)
    if lake.engine == "delta":
        lake.table("t").alter.set_table_properties({"delta.deletedFileRetentionDuration": "interval 30 days"})
    else:
        properties = {"history.expire.max-snapshot-age-ms": 30 * 86_400_000}
        lake.table("t").transaction().set_properties(properties).commit_transaction()
    for days in (2, 20):
        days_pass(days)
        load(lake, [1], "new", **UPSERT)
    assert old.exists()
    days_pass(22)
    load(lake, [1], "new", retention_days=10, **UPSERT)
    assert not old.exists()


def test_only_our_own_files_go(lake, tmp_path):
    load(lake, [1])
    folder, data = lake.folder("t"), live_files(lake)[0].parent
    lake.insert("t", [(2, "by another program")])
    others = [path for path in live_files(lake) if not path.name.startswith("streams-")]
    (outside := tmp_path / "outside").mkdir()
    (data / "p=link").symlink_to(outside)
    (data / "p=loop").symlink_to(data)
    (folder / "inner").mkdir()
    (data / "p=copy/_delta_log").mkdir(parents=True)
    own = "-".join(next(data.glob("streams-*")).name.split("-")[:2])
    others += [outside / f"{own}-1.parquet", folder / f"inner/{own}-2.parquet", data / f"p=copy/{own}-3.parquet"]
    others += [data / "notes.parquet", data / "streams-of-another-table.parquet"]
    orphan = data / f"{own}-of-a-killed-writer.parquet"
    for path in (*others, orphan):
        path.touch()
    load(lake, [3], retention_days=0, **REFRESH)
    assert all(path.exists() for path in others) and not orphan.exists()
    (data / "p=loop").unlink()
    assert lake.all("t") == [(3, "v")]


def test_what_a_tag_or_a_branch_needs_stays(new_db):
    lake = new_db("iceberg")
    for name, create in (("tagged", "create_tag"), ("branched", "create_branch")):
        load(lake, [1], name, **UPSERT)
        table = lake.table("t")
        getattr(table.manage_snapshots(), create)(table.current_snapshot().snapshot_id, name).commit()
    load(lake, [1], "new", retention_days=0, **UPSERT)
    table = lake.table("t")
    for name in ("tagged", "branched"):
        assert table.scan().use_ref(name).to_arrow()["v"].to_pylist() == [name]


@pytest.mark.parametrize("how", ["renamed", "dropped", "registered"])
def test_the_files_of_another_table_in_the_folder_stay(new_db, how):
    lake = new_db("iceberg")
    load(lake, [1], "old")
    old, folder = lake.table("t"), lake.folder("t")
    before = [path for path in folder.rglob("*") if path.is_file()]
    name = "copy" if how == "registered" else "t"
    if how == "registered":
        copy = lake.catalog.register_table("lake.copy", old.metadata_location)
        copy.transaction().set_properties({"write.metadata.previous-versions-max": "1"}).commit_transaction()
    else:
        lake.catalog.rename_table("lake.t", "lake.archive") if how == "renamed" else lake.catalog.drop_table("lake.t")
        assert lake.catalog.create_table("lake.t", old.schema(), properties=old.properties).location() == old.location()

    for value in ("a", "b"):
        load(lake, [1], value, Table("t", target_name=name, primary_key="id"), retention_days=0, **UPSERT)

    assert all(path.exists() for path in before)
    assert len(list(folder.glob("data/*"))) == 2
    if how == "renamed":
        load(lake, [1], "c", Table("t", target_name="archive", primary_key="id"), retention_days=0, **UPSERT)
    assert lake.table(name).scan().to_arrow()["v"].to_pylist() == ["b"]


def readable_contents(path):
    """What a file holds, whichever way it is compressed."""
    if path.suffix == ".parquet":
        return repr(pq.ParquetFile(path).read().to_pylist()).encode()
    if path.suffix == ".avro":
        from pyiceberg.avro.file import AvroFile
        from pyiceberg.io.pyarrow import PyArrowFileIO

        with AvroFile(PyArrowFileIO().new_input(str(path))) as records:
            return repr(list(records)).encode()
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.mark.parametrize("partition_by", [(), ("v",)], ids=["plain", "partitioned"])
def test_with_no_retention_one_run_leaves_no_trace_of_values_that_are_now_masked(lake, partition_by):
    def traces():
        files = (path for path in lake.path.rglob("*") if path.is_file())
        found = [path for path in files if b"hunter2" in readable_contents(path)]
        return found + [path for path in lake.path.rglob("*") if "hunter2" in path.name]

    for ids in ([1], [2], [1, 2]):
        load(lake, ids, f"hunter2-{len(ids)}", Table("t", primary_key="id", partition_by=partition_by), **UPSERT)
    assert traces()
    masked = Table("t", primary_key="id", mask={"v": "null"})
    load(lake, [1, 2], "hunter2", masked, retention_days=0, **RECREATE)
    assert not traces()
    load(lake, [3], "hunter2", masked, **UPSERT)
    assert lake.all("t") == [(1, None), (2, None), (3, None)]


def test_upkeep_that_fails_does_not_fail_the_write(lake, monkeypatch, caplog):
    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("airflow_streams_provider.engines.lake.compaction.FEWEST_FILES", 2)
    monkeypatch.setattr(Rewriter, "rewrite", fail)
    monkeypatch.setattr(cleanup, "expired_ledger_files", fail)
    for number in range(2):
        load(lake, [number], retention_days=0, **APPEND)
    assert lake.all("t") == [(0, "v"), (1, "v")]
    assert "small files were not merged" in caplog.text and "old files were not removed" in caplog.text


CHANGES = {  # by table. Each run makes them all.
    "appended": ["INSERT INTO {t} VALUES ({n}, 0, '2026-01-01')"],
    "updated": ["INSERT INTO {t} VALUES ({n}, 0, '2026-01-01')", "UPDATE {t} SET v = {n} WHERE id = {earlier}"],
    "partitioned": [
        "INSERT INTO {t} VALUES ({n}, 0, date '2026-01-01' + {n} % 3)",
        "DELETE FROM {t} WHERE id = {gone}",
    ],
    "keyless": ["INSERT INTO {t} VALUES ({n} / 4, 0, NULL)"],
    "versioned": ["INSERT INTO {t} VALUES ({n}, 0, '2026-01-01')", "UPDATE {t} SET v = {n} WHERE id = {earlier}"],
}


@pytest.mark.timeout(3600 if SOAK else 300)
def test_many_small_cdc_runs_leave_the_tables_bounded(lake, new_db, monkeypatch):
    """Two shards take turns, and all runs fall within the retention."""
    runs, most_versions = (int(os.environ.get("STREAMS_RUNS", 1000)), 500) if SOAK else (10, 4)
    changes = CHANGES if SOAK else {"updated": CHANGES["updated"]}
    if not SOAK:
        monkeypatch.setattr(cleanup, "COMMITS_BETWEEN", 5)
        monkeypatch.setattr("airflow_streams_provider.engines.lake.iceberg.expiry.MOST_SNAPSHOTS", most_versions)
    elif lake.engine == "iceberg":
        most_versions = 100
    special = {
        "partitioned": {"partition_by": "day(sold)"},
        "keyless": {"write_mode": "append"},
        "versioned": {"write_mode": "history"},
    }
    tables = [Table(name, **special.get(name, {})) for name in changes]
    sources = [new_db("postgres"), new_db("postgres")]
    for source in sources:
        for name in changes:
            key = "" if name == "keyless" else "PRIMARY KEY"
            source.run(f"CREATE TABLE {name} (id int {key}, v int, sold date)")
            source.run(f"ALTER TABLE {name} REPLICA IDENTITY FULL")
    options = {"mode": "cdc", "name": lake.name, "tables": tables, **KEEP}
    streams = [stream(source, lake, shard={"tenant": str(at)}, **options) for at, source in enumerate(sources)]
    choose = random.Random(1)
    for n in range(runs):
        numbers = {"n": n, "earlier": choose.randrange(n + 1), "gone": choose.randrange(10 * n + 1)}
        sources[n % 2].run(*(sql.format(t=name, **numbers) for name in changes for sql in changes[name]))
        streams[n % 2].run()

    for name in changes:
        current = " AND _valid_to IS NULL" if name == "versioned" else ""
        for at, source in enumerate(sources):
            found = lake.rows(f"SELECT id, v FROM {name} WHERE tenant = '{at}'{current} ORDER BY id")
            assert found == source.rows(f"SELECT id, v FROM {name} ORDER BY id")
        assert len(live_files(lake, name)) <= ((60 if name == "partitioned" else 25) if SOAK else 7)
        folder, slack = lake.folder(name), cleanup.COMMITS_BETWEEN + 12
        if lake.engine == "delta":
            log = folder / "_delta_log"
            assert len(list(log.glob("*.json"))) <= most_versions + slack
            assert max(path.stat().st_size for path in log.iterdir()) < 400_000
        else:
            table = lake.table(name)
            assert len(table.snapshots()) <= most_versions + cleanup.COMMITS_BETWEEN
            assert len(table.current_snapshot().manifests(table.io)) <= 12
            assert max(path.stat().st_size for path in folder.glob("metadata/*.json")) < 400_000
