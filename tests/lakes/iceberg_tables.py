"""Commits straight through `IcebergCatalog`, and the commits of other programs that pyiceberg has no call for."""

from itertools import count
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.conversions import to_bytes
from pyiceberg.table import update
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.typedef import Record
from pyiceberg.types import StringType

from airflow_streams_provider.core.schema import Column, TableName, TableSchema, index_on
from airflow_streams_provider.engines.lake.catalog import TableCommit
from airflow_streams_provider.engines.lake.file_writer import write_files
from airflow_streams_provider.engines.lake.iceberg.catalog import IcebergCatalog
from airflow_streams_provider.engines.lake.iceberg.types import IcebergTypes

T = TableName("lake", "t")
PATH_COLUMN, POSITION_COLUMN = 2147483546, 2147483545
_tokens = count(1)


def catalog_of(lake, namespace="lake"):
    return IcebergCatalog(lambda: lake.catalog, namespace, "'lake'", protected=False)


def definition(columns=None, *, name=T, key=(), partition_by=()):
    columns = columns or {"id": "long", "note": "string"}
    typed = tuple(Column(n, IcebergTypes().parse_type(of), nullable=n not in key) for n, of in columns.items())
    indexes = (index_on("", key, primary=True),) if key else ()
    return TableSchema(name, "iceberg", typed, indexes, partition_by=tuple(partition_by))


def prepared(catalog, rows=(), *, table=None, removed=(), name=None, **options):
    """A commit on the table's latest version. With `table`, it has a new definition."""
    name = name or (table.name if table else T)
    base = catalog.load(name)
    layout = catalog.new_layout(table, base, keeps_files=not removed) if table else base.layout
    fields = layout.arrow_schema
    arrays = [pa.array([row[at] for row in rows], field.type) for at, field in enumerate(fields)]
    added = write_files(layout, [pa.RecordBatch.from_arrays(arrays, schema=fields)], lambda: None)
    stored = catalog.stored_definition(layout) if table else None
    return TableCommit(
        name, layout.location, layout.owner, base and base.version, next(_tokens), stored, added, removed, **options
    )


def commit(catalog, rows=(), **options):
    made = prepared(catalog, rows, **options)
    catalog.commit(made)
    return catalog.load(made.table)


def paths(table):
    return [file.path for file in table.files]


class _DeleteManifestWriter(manifest.ManifestWriterV2):
    def content(self):
        return manifest.ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def delete_positions(table, positions):
    """As Spark's merge-on-read does. `positions` has the numbers of the deleted rows, by their file's URL."""
    pairs = sorted((url, number) for url, numbers in positions.items() for number in numbers)
    fields = [_field("file_path", pa.string(), PATH_COLUMN), _field("pos", pa.int64(), POSITION_COLUMN)]
    bounds = {
        name: {PATH_COLUMN: to_bytes(StringType(), pick(positions))}
        for name, pick in {"lower_bounds": min, "upper_bounds": max}.items()
    }
    rows = pa.table(list(zip(*pairs, strict=True)), schema=pa.schema(fields))
    _add_deletes(table, rows, content=manifest.DataFileContent.POSITION_DELETES, **bounds)


def delete_equal(table, ids):
    """As Flink's upserts do, by the first column."""
    rows = pa.table([ids], schema=pa.schema([_field("id", pa.int64(), 1)]))
    _add_deletes(table, rows, content=manifest.DataFileContent.EQUALITY_DELETES, equality_ids=[1])


def _field(name, of, number):
    return pa.field(name, of, False, {"PARQUET:field_id": str(number)})


def _add_deletes(table, rows, **details):
    stem, parent = f"{table.location()}/data/{uuid4().hex}", table.current_snapshot()
    with table.io.new_output(f"{stem}.parquet").create() as file:
        pq.write_table(rows, file)
    deletes = manifest.DataFile.from_args(
        file_path=f"{stem}.parquet",
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=len(table.io.new_input(f"{stem}.parquet")),
        **details,
    )
    number, sequence = table.metadata.new_snapshot_id(), table.metadata.next_sequence_number()
    output = table.io.new_output(f"{stem}.avro")
    with _DeleteManifestWriter(table.spec(), table.schema(), output, number, "gzip") as writer:
        writer.add(manifest.ManifestEntry.from_args(data_file=deletes))
    output = table.io.new_output(f"{stem}-list.avro")
    with manifest.write_manifest_list(2, output, number, parent.snapshot_id, sequence, "gzip") as listing:
        listing.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    snapshot = Snapshot(
        snapshot_id=number,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence,
        manifest_list=output.location,
        summary=Summary(Operation.DELETE),
        schema_id=table.schema().schema_id,
    )
    main = update.SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=number)
    table.catalog.commit_table(table, (), (update.AddSnapshotUpdate(snapshot=snapshot), main))
