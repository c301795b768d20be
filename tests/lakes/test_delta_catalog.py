"""Delta's log: what we commit to it, and what we make of other programs' commits."""

import json
import random
import shutil
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from airflow_streams_provider import ConfigError, DataError, Files
from airflow_streams_provider.connections import locator
from airflow_streams_provider.core.schema import Column, TableName, TableSchema, index_on
from airflow_streams_provider.engines.lake.catalog import CommitConflict, TableCommit
from airflow_streams_provider.engines.lake.delta.catalog import DeltaCatalog
from airflow_streams_provider.engines.lake.delta.features import duration
from airflow_streams_provider.engines.lake.file_writer import write_files
from tests.support.clickhouse import read_delta

T = TableName("", "t")
TOKENS = count(2 * 10**18)


@pytest.fixture
def catalog(tmp_path):
    return DeltaCatalog.for_writing(locator(Files(tmp_path, format="delta"))())


def defined(catalog, types, key=(), partition_by=()):
    columns = tuple(Column(name, catalog.types.parse_type(of), name not in key) for name, of in types.items())
    indexes = (index_on("", key, primary=True),) if key else ()
    return TableSchema(T, "delta", columns, indexes, partition_by=partition_by)


def prepared(catalog, rows=None, table=None, keeps_files=True):
    """A commit on the latest version, with its files written."""
    base = catalog.load(T)
    layout = catalog.new_layout(table, base, keeps_files=keeps_files) if table else base.layout
    batches = pa.table(rows, layout.arrow_schema).to_batches() if rows else []
    return TableCommit(
        T,
        layout.location,
        layout.owner,
        base and base.version,
        next(TOKENS),
        definition=catalog.stored_definition(layout) if table else None,
        added=write_files(layout, batches, lambda: None),
        removed=[] if keeps_files else [file.path for file in base.files],
    )


def test_a_table_keeps_its_types_key_and_partitions(catalog, tmp_path):
    types = {"id": "long", "u": "uuid", "at": "timestamp", "city": "string", "tags": "array<json>"}
    table = defined(catalog, types, ("id",), ("year(at)", "hour(at)", "city"))
    moments = [datetime(999, 1, 31, 23, tzinfo=UTC), None]
    rows = {"id": [1, 2], "u": [None] * 2, "at": moments, "city": ["a/b %20", None], "tags": [["1"], []]}
    catalog.commit(commit := prepared(catalog, rows, table))
    loaded = catalog.load(T)
    assert (loaded.schema, loaded.token, loaded.unwritable) == (table, commit.token, None)
    assert [column.type.native for column in loaded.schema.columns] == [column.type.native for column in table.columns]
    assert {f.path: f.partition for f in loaded.files} == {f.path: f.partition for f in commit.added}
    found = read_delta(tmp_path / "t").sort_by("id")
    assert found.select(["city", "at_year"]).to_pydict() == {"city": [b"a/b %20", None], "at_year": [999, None]}


@pytest.mark.parametrize("value", ["", "__HIVE_DEFAULT_PARTITION__"])
def test_a_partition_value_that_would_become_null_is_refused(catalog, tmp_path, value):
    table = defined(catalog, {"id": "long", "p": "string"}, partition_by=("p",))
    with pytest.raises(DataError, match="would be read as NULL"):
        prepared(catalog, {"id": [1, 2], "p": ["A", value]}, table)
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_new_definition_is_one_commit_of_the_same_table_with_the_lowest_protocol(catalog, tmp_path):
    def state():
        table = DeltaTable(tmp_path / "t")
        return table.metadata().id, table.version(), *table.protocol()[:2], table.metadata().partition_columns

    catalog.commit(prepared(catalog, {"a": [1]}, defined(catalog, {"a": "integer"})))
    identity = catalog.load(T).identity
    assert state() == (identity, 0, 1, 1, [])
    table = defined(catalog, {"a": "long", "p": "date"}, ("a",), ("p",))
    catalog.commit(prepared(catalog, {"a": [2], "p": [date(2026, 1, 2)]}, table, keeps_files=False))
    assert state() == (identity, 1, 1, 2, ["p"])
    table = defined(catalog, {"a": "long", "p": "date", "at": "timestamp_ntz"}, ("a",), ("p",))
    catalog.commit(prepared(catalog, {"a": [3], "p": [None], "at": [datetime(2026, 1, 2)]}, table))
    assert state() == (identity, 2, 3, 7, ["p"])
    assert sorted(read_delta(tmp_path / "t")["a"].to_pylist()) == [2, 3]


def test_of_racing_commits_one_wins(catalog, tmp_path):
    def wins(commit):
        try:
            catalog.commit(commit)
        except CommitConflict:
            return False
        return True

    table = defined(catalog, {"a": "long"})
    for arguments in (({"a": [1]}, table), (), ({"a": [2]},), ({"a": [3]}, table, False)):
        commits = [prepared(catalog, *arguments) for _ in range(4)]
        with ThreadPoolExecutor(4) as pool:
            outcomes = list(pool.map(wins, commits))
        assert outcomes.count(True) == 1
        assert catalog.load(T).token == commits[outcomes.index(True)].token
    assert read_delta(tmp_path / "t")["a"].to_pylist() == [3]


def test_a_commit_does_not_follow_another_programs_or_land_in_a_new_table(catalog, tmp_path):
    catalog.commit(first := prepared(catalog, {"a": [1]}, defined(catalog, {"a": "long"})))
    stale = prepared(catalog)
    write_deltalake(tmp_path / "t", pa.table({"a": [2]}), mode="append")
    assert catalog.load(T).token == first.token
    with pytest.raises(CommitConflict):
        catalog.commit(stale)
    shutil.rmtree(tmp_path / "t")
    write_deltalake(tmp_path / "t", pa.table({"a": [2]}))
    with pytest.raises(CommitConflict):
        catalog.commit(stale)


def test_a_disk_without_hard_links_is_refused_before_the_commit(catalog, monkeypatch):
    def link(*_):
        raise OSError(95, "Operation not supported")

    monkeypatch.setattr("os.link", link)
    with pytest.raises(ConfigError, match="hard links"):
        prepared(catalog, None, defined(catalog, {"a": "long"}))


def test_a_table_opens_from_its_checkpoint(catalog, tmp_path):
    catalog.commit(prepared(catalog, {"a": [0]}, defined(catalog, {"a": "long"}, ("a",))))
    for number in range(1, 12):
        catalog.commit(last := prepared(catalog, {"a": [number]}))
    for version in range(10):
        (tmp_path / f"t/_delta_log/{version:020}.json").unlink()
    table = catalog.load(T)
    assert (table.token, table.schema.key) == (last.token, ("a",))
    assert sorted(int(file.statistics["a"].lowest) for file in table.files) == list(range(12))
    assert sorted(read_delta(tmp_path / "t")["a"].to_pylist()) == list(range(12))


def generated_rows(seed):
    choose = random.Random(seed)
    makers = {
        "long": lambda: choose.choice([-1, 1]) * (2**63 - choose.randrange(1, 9)),
        "decimal(38,10)": lambda: Decimal(f"{choose.choice([0, 10**37, -(10**37)]) + choose.randrange(9)}e-10"),
        "string": lambda: choose.choice(["", "z" * 31, "é" * 70]) + choose.choice(["", "\U0010ffff", "😀", '"']),
        "timestamp": lambda: datetime(choose.choice([1969, 2026]), 1, 1, 0, 0, 0, choose.randrange(3000), UTC),
        "timestamp_ntz": lambda: datetime(choose.choice([1969, 2026]), 1, 1, 0, 0, 0, choose.randrange(3000)),
        "date": lambda: date(choose.choice([1, 2026, 9999]), 1, 1),
        "double": lambda: choose.choice([-0.0, 0.0, 0.1, 1e300]),
    }
    types = {f"c{at}": of for at, of in enumerate(makers)}
    return types, [{name: [makers[of](), makers[of](), None] for name, of in types.items()} for _ in range(5)]


@pytest.mark.parametrize("is_own", [True, False])
def test_no_value_lies_outside_the_bounds_that_are_read(catalog, tmp_path, is_own):
    types, files = generated_rows(7)
    table = defined(catalog, types)
    schema = catalog.new_layout(table, None, keeps_files=False).arrow_schema
    for rows in files:
        if is_own:
            catalog.commit(prepared(catalog, rows, table))
        else:
            write_deltalake(tmp_path / "t", pa.table(rows, schema), mode="append")
    bounded = set()
    for file in catalog.load(T).files:
        rows = pq.ParquetFile(tmp_path / "t" / file.path).read()
        for field in schema:
            plain = pa.timestamp("us") if pa.types.is_timestamp(field.type) else field.type
            values = rows[field.name].cast(plain).drop_null().to_pylist()
            lowest, highest = pa.array(file.statistics[field.name][:2], pa.string()).cast(plain).to_pylist()
            assert lowest is None or lowest <= min(values)
            assert highest is None or highest >= max(values)
            if highest is not None:
                bounded.add(field.name)
    assert bounded >= {"c0", "c3", "c4", "c5"} | ({"c1", "c2"} if is_own else set())


def test_a_reader_that_prunes_by_our_bounds_finds_every_row(catalog, tmp_path):
    types, files = generated_rows(8)
    for rows in files:
        catalog.commit(prepared(catalog, rows, defined(catalog, types)))
    dataset = DeltaTable(tmp_path / "t").to_pyarrow_dataset()  # it takes the log's bounds as guarantees
    for field in dataset.schema:
        values = [value for rows in files for value in rows[field.name] if value is not None]
        for value in set(values):
            wanted = pc.field(field.name) == pa.scalar(value, field.type)
            assert dataset.count_rows(filter=wanted) == values.count(value), (field, value)


def amend(folder, *actions):
    log = folder / "_delta_log"
    (log / f"{len(list(log.glob('*.json'))):020}.json").write_text("\n".join(map(json.dumps, actions)))


def logged(folder, kind):
    lines = (line for path in sorted(folder.glob("_delta_log/*.json")) for line in path.read_text().splitlines())
    return [action[kind] for action in map(json.loads, lines) if kind in action]


@pytest.mark.parametrize(
    ("feature", "properties", "metadata", "named"),
    [
        ("appendOnly", {"delta.appendOnly": "true"}, {}, "appendOnly"),
        ("checkConstraints", {"delta.constraints.positive": "a > 0"}, {}, "the constraint positive"),
        ("changeDataFeed", {"delta.enableChangeDataFeed": "true"}, {}, "change data feed"),
        ("generatedColumns", {}, {"delta.generationExpression": "1"}, "generated column 'a'"),
        ("identityColumns", {}, {"delta.identity.start": 1, "delta.identity.step": 1}, "identity column 'a'"),
        ("rowTracking", {}, {}, "rowTracking"),
        ("inCommitTimestamp", {}, {}, "inCommitTimestamp"),
        ("notInventedYet", {}, {}, "notInventedYet"),
        ("appendOnly", {"delta.appendOnly": "false"}, {}, None),
    ],
)
def test_only_features_that_are_known_to_be_harmless_are_written(
    catalog, tmp_path, feature, properties, metadata, named
):
    write_deltalake(tmp_path / "t", pa.table({"a": [1]}))
    columns = {"type": "struct", "fields": [{"name": "a", "type": "long", "nullable": True, "metadata": metadata}]}
    changed = {"configuration": properties, "schemaString": json.dumps(columns)}
    amend(
        tmp_path / "t",
        {"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": [feature, "domainMetadata"]}},
        {"metaData": logged(tmp_path / "t", "metaData")[0] | changed},
    )
    table = catalog.load(T)
    assert table.unreadable is None
    assert named in table.unwritable if named else table.unwritable is None


def test_a_file_outside_the_table_is_not_read(catalog, tmp_path):
    write_deltalake(tmp_path / "t", pa.table({"a": [1]}))
    amend(tmp_path / "t", {"add": logged(tmp_path / "t", "add")[0] | {"path": "../other.parquet"}})
    assert "files outside its folder" in catalog.load(T).unreadable


def test_a_damaged_log_is_refused(catalog, tmp_path):
    for _ in range(3):
        write_deltalake(tmp_path / "t", pa.table({"a": [1]}), mode="append")
    (second := tmp_path / f"t/_delta_log/{1:020}.json").write_text('{"add": {"pa')
    with pytest.raises(DataError, match="damaged"):
        catalog.load(T)
    second.unlink()
    with pytest.raises(ConfigError, match="commit 1 is gone"):
        catalog.load(T)


def delete_by_vector(folder, numbers):
    """Marks rows of the table's first file as deleted, as Spark does. deltalake has no call that writes a vector."""

    bitmap = struct.pack(f"<IIHHI{len(numbers)}H", 12346, 1, 0, len(numbers) - 1, 16, *numbers)
    data = struct.pack("<IQI", 1681511377, 1, 0) + bitmap
    (folder / "ab").mkdir()
    stored = b"\1" + struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data))
    (folder / "ab/deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin").write_bytes(stored)
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1}
    add = logged(folder, "add")[0]
    amend(
        folder,
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector | {"sizeInBytes": len(data), "cardinality": len(numbers)}}},
    )


def test_rows_that_a_vector_deletes_are_known_and_their_file_can_be_removed(catalog, tmp_path):
    rows = pa.table({"a": range(5), "p": ["a b%"] * 5})
    write_deltalake(tmp_path / "t", rows, partition_by="p", configuration={"delta.enableDeletionVectors": "true"})
    delete_by_vector(tmp_path / "t", [1, 3])
    assert read_delta(tmp_path / "t")["a"].to_pylist() == [0, 2, 4]
    table = catalog.load(T)
    (file,) = table.files
    assert (file.rows, table.deleted_rows(file).to_pylist()) == (5, [1, 3])
    catalog.commit(replace(prepared(catalog, {"a": [9], "p": ["x"]}), removed=[file.path]))
    assert read_delta(tmp_path / "t")["a"].to_pylist() == [9]


def test_a_target_that_is_itself_a_table_is_refused(tmp_path):
    write_deltalake(tmp_path / "t", pa.table({"a": [1]}))
    with pytest.raises(ConfigError, match=f"Set the path to {tmp_path}, and the table's target_name to 't'"):
        DeltaCatalog.for_writing(locator(Files(tmp_path / "t", format="delta"))())


def test_a_retention_that_is_not_understood_keeps_everything():
    assert duration("interval 1 week 2 HOURS") == timedelta(days=7, hours=2)
    assert duration("interval 1 month") > timedelta(days=10_000)
