"""The Parquet files of a lake table: their types, partitions, sizes and statistics."""

import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_streams_provider import ConfigError, DataError
from airflow_streams_provider.core.schema import Column, TableName, TableSchema
from airflow_streams_provider.engines.lake import file_writer
from airflow_streams_provider.engines.lake.catalog import Layout
from airflow_streams_provider.engines.lake.delta.types import DeltaTypes
from airflow_streams_provider.engines.lake.iceberg.types import IcebergTypes
from airflow_streams_provider.engines.lake.statistics import LONGEST_BOUND, statistics_of
from airflow_streams_provider.engines.postgres.types import parse_type as postgres_type
from airflow_streams_provider.engines.storage.store import Store
from airflow_streams_provider.engines.values.stored import travelling_batch
from tests.values.specimens import ARRAYS, SPECIMENS

TYPES = IcebergTypes()
NAME = TableName("", "t")
BOTH_FORMATS = pytest.mark.parametrize("types", [DeltaTypes(), TYPES], ids=lambda types: types.engine)


def layout_of(folder, natives, partition_by=()):
    columns = tuple(Column(name, TYPES.parse_type(native)) for name, native in natives.items())
    fields = [
        pa.field(column.name, TYPES.stored_type(column.type), metadata={"PARQUET:field_id": str(10 + at)})
        for at, column in enumerate(columns)
    ]
    table = TableSchema(NAME, "iceberg", columns, partition_by=partition_by)
    return Layout(
        table, Store(fsspec.filesystem("file"), str(folder)), "data", pa.schema(fields), folder.as_uri(), "owner"
    )


def write(layout, batches):
    return file_writer.write_files(layout, batches, lambda: None)


def batches_of(layout, rows, size):
    named = [dict(zip(layout.arrow_schema.names, row, strict=True)) for row in rows]
    return pa.Table.from_pylist(named, layout.arrow_schema).to_batches(size)


@BOTH_FORMATS
def test_a_type_is_known_again_by_its_name_and_by_its_metadata(types):
    for native in SPECIMENS["postgres"] | ARRAYS:
        of = types.map_type(postgres_type(native))
        stored = types.stored_type(of)

        for found in (types.parse_type(of.native), types.type_of(stored, types.needs_record(of) and of.native)):
            assert (found, found.native) == (of, of.native)


@BOTH_FORMATS
def test_a_recorded_type_is_ignored_once_the_column_has_another(types):
    assert types.type_of(pa.int64(), "uuid as string").native == "long"
    assert types.type_of(pa.large_string(), "nonsense").native == "string"
    assert types.is_nested(types.type_of(pa.struct([("a", pa.string())]), "json as string"))
    with pytest.raises(ConfigError, match="at most 38 digits, or 'decimal as string'"):
        types.parse_type("decimal(39, 0)")


@pytest.mark.parametrize(
    ("values", "native", "travelling"),
    [
        (pa.array([{"a": [1.5, None]}]), "struct", '{"a": [1.5, null]}'),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int32())), "map", '{"k": 1}'),
        (pa.array([[[1], []]]), "list<list<long>>", "[[1], []]"),
        (pa.array([["a b", None]], pa.large_list(pa.large_string())), "list<string>", '{"a b",NULL}'),
        (pa.array([b"ab"], pa.binary(2)), "fixed[2]", b"ab"),
        (pa.array([1000], pa.timestamp("ns")), "timestamp_ns", datetime(1970, 1, 1, 0, 0, 0, 1)),
        (pa.array([1001], pa.timestamp("ns")), "timestamp_ns", DataError("would be rounded")),
        (pa.array([2**31 - 1], pa.date32()), "date", DataError("outside the years 1 to 9999")),
    ],
)
def test_another_programs_values_are_read_exactly_or_refused(values, native, travelling):
    column = Column("c", TYPES.type_of(values.type))
    batch = pa.record_batch([values], ["c"])

    assert column.type.native == native
    if isinstance(travelling, DataError):
        with pytest.raises(DataError, match=f"t, column 'c' .*{travelling}"):
            travelling_batch(batch, [column], NAME)
    else:
        assert travelling_batch(batch, [column], NAME).column(0).to_pylist() == [travelling]


@pytest.mark.parametrize("seed", range(3))
def test_each_row_is_in_one_small_file_of_its_own_partition(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(file_writer, "MAX_FILE_ROWS", 20)
    rng = random.Random(seed)
    labels = [None, "NULL", "*", "../..", "a/b", "a%2Fb", "a-b", "é" * 300, "\0"]
    moments = [None, *(datetime(1969, 12, 31, 23, tzinfo=UTC) + timedelta(microseconds=n) for n in (-1, 0, 36 * 10**8))]
    rows = [(at, rng.choice(labels), rng.choice(moments)) for at in range(600)]
    natives = {"id": "long", "_a/b": "string", "at": "timestamptz"}
    layout = layout_of(tmp_path, natives, ("_a/b", "hour(at)"))

    files = write(layout, batches_of(layout, rows, 37))

    found = Counter()
    for file in files:
        parquet = pq.ParquetFile(tmp_path / file.path)
        own = [tuple(row.values()) for row in parquet.read().to_pylist()]
        found.update(own)
        assert (file.rows, file.size) == (len(own), (tmp_path / file.path).stat().st_size)
        assert file.rows <= 20
        assert own == sorted(own)
        assert {(label, at and f"{at:%Y-%m-%dT%H}") for _, label, at in own} == {tuple(file.partition.values())}
        assert file.statistics["id"] == (str(own[0][0]), str(own[-1][0]), 0)
        assert [field.metadata[b"PARQUET:field_id"] for field in parquet.schema_arrow] == [b"10", b"11", b"12"]
        assert file.path.count("/") == 3
        assert file.path.isascii()
    assert found == Counter(rows)


def test_wide_rows_make_more_files(tmp_path, monkeypatch):
    monkeypatch.setattr(file_writer, "MAX_FILE_BYTES", 3000)
    layout = layout_of(tmp_path, {"tags": "list<string>"})

    files = write(layout, batches_of(layout, [(["x" * 900],)] * 7, 2))

    assert [file.rows for file in files] == [3, 3, 1]


def test_a_failed_write_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(file_writer, "MAX_FILE_ROWS", 1)
    layout = layout_of(tmp_path, {"id": "long"})

    def batches():
        yield from batches_of(layout, [(n,) for n in range(20)], 1)
        assert list(tmp_path.rglob("*.parquet"))
        raise DataError("The source broke.")

    with pytest.raises(DataError, match="The source broke"):
        write(layout, batches())
    assert list(tmp_path.rglob("*.parquet")) == []


def test_no_text_lies_outside_its_bounds():
    rng = random.Random(0)
    characters = ["\0", "a", "z", "\x7f", "é", "\ud7ff", "\uffff", "😀", "\U0010ffff"]
    for _ in range(300):
        start = rng.choice(characters) * rng.choice([0, LONGEST_BOUND - 1, LONGEST_BOUND])
        texts = [start + "".join(rng.choices(characters, k=rng.randrange(4))) for _ in range(3)]

        lowest, highest, nulls = statistics_of(pa.chunked_array([texts, [None]]), TYPES.parse_type("string"))

        assert all(lowest.encode() <= text.encode() <= (highest or text).encode() for text in texts)
        assert (max(len(lowest), len(highest or "")) <= LONGEST_BOUND, nulls) == (True, 1)


@pytest.mark.parametrize(
    ("native", "values", "bounds"),
    [
        ("double", [1.0, math.nan], (None, None)),
        ("double", [0.0], ("-0.0", "0.0")),
        ("double", [-0.0], ("-0.0", "0.0")),
        ("double", [-math.inf, 2.5], (None, "2.5")),
        ("float", [0.1], ("0.10000000149011612",) * 2),
        ("decimal as string", ["9", "10"], (None, None)),
        ("timestamp", [datetime(1, 1, 1), datetime.max], ("0001-01-01 00:00:00", "9999-12-31 23:59:59.999999")),
    ],
)
def test_bounds_are_left_out_where_readers_could_disagree(native, values, bounds):
    of = TYPES.parse_type(native)
    assert statistics_of(pa.chunked_array([values], TYPES.stored_type(of)), of) == (*bounds, 0)
