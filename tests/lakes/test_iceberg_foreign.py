"""Iceberg tables that other programs have written are read and written rightly, or are refused."""

import json
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import types as ice
from pyiceberg.transforms import BucketTransform, IdentityTransform, MonthTransform

from airflow_streams_provider import PolicyError, Table
from tests.support.streams import RECREATE, UPSERT, run

from .iceberg_tables import T, catalog_of, commit, delete_equal, delete_positions, paths

FIELDS = pa.schema([pa.field("id", pa.int64(), nullable=False), ("note", pa.string())])


@pytest.fixture
def lake(new_db):
    return new_db("iceberg")


@pytest.fixture
def source(new_db):
    db = new_db("sqlite").run("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)")
    return db.insert("t", [(2, "new"), (9, "new")])


@pytest.fixture
def read(lake, new_db):
    def rows(**options):
        run(lake, copy := new_db("sqlite"), **options)
        return sorted(copy.all("t"))

    return rows


def created(lake, fields=FIELDS, **properties):
    return lake.catalog.create_table(("lake", "t"), fields, properties=properties)


def old(*ids):
    return pa.table([ids, ["old"] * len(ids)], schema=FIELDS)


def urls(table):
    return [task.file.file_path for task in table.scan().plan_files()]


def test_position_deletes_stay_deleted(lake, source, read):
    table = created(lake)
    table.append(old(1, 2, 3))
    (first,) = urls(table)
    table.append(old(14, 15, 16))
    (second,) = set(urls(table)) - {first}
    delete_positions(table, {first: [0], second: [1]})
    delete_positions(table.refresh(), {first: [0, 2]})
    assert read() == [(2, "old"), (14, "old"), (16, "old")]

    run(source, lake, **UPSERT)
    assert read() == sorted(lake.all("t")) == [(2, "new"), (9, "new"), (14, "old"), (16, "old")]


def test_a_delete_file_goes_with_the_last_file_that_it_applies_to(lake):
    table, catalog = created(lake), catalog_of(lake)
    for ids in (1, 2), (3, 4):
        table.append(old(*ids))
    for url in urls(table):
        delete_positions(table.refresh(), {url: [0]})
    commit(catalog, removed=paths(catalog.load(T))[:1])
    assert lake.all("t") == [(4, "old")]
    assert table.refresh().current_snapshot().summary["total-delete-files"] == "1"


def test_equality_deletes_are_refused_until_their_files_are_rewritten(lake, source, read):
    table = created(lake)
    table.append(old(1, 2))
    delete_equal(table, [1])
    version = table.refresh().metadata_location
    for attempt in (read, lambda: run(source, lake, **UPSERT)):
        with pytest.raises(PolicyError, match=r"equality deletes.*rewrite_data_files"):
            attempt()
    assert table.refresh().metadata_location == version

    (manifest,) = (each for each in table.current_snapshot().manifests(table.io) if each.content.name == "DATA")
    with table.transaction() as transaction, transaction.update_snapshot().overwrite() as rewrite:
        rewrite.delete_data_file(manifest.fetch_manifest_entry(table.io)[0].data_file)
    table.append(old(2))
    assert read() == [(2, "old")]


def test_columns_are_matched_by_their_ids(lake, source, read):
    table = created(lake, pa.schema([("n", pa.int32()), ("note", pa.string()), ("id", pa.string())]))
    table.append(pa.table([pa.array([1, 2], pa.int32()), ["dropped"] * 2, ["a", "b"]], ["n", "note", "id"]))
    table.update_schema().delete_column("note").commit()
    table.update_schema().rename_column("id", "note").commit()
    table.update_schema().rename_column("n", "id").commit()
    table.update_schema().update_column("id", ice.LongType()).add_column("n", ice.LongType()).commit()
    assert read() == [(1, "a", None), (2, "b", None)]
    run(source, lake, **UPSERT)
    assert sorted(lake.all("t")) == [(1, "a", None), (2, "new", None), (9, "new", None)]


def test_imported_files_are_read_by_name_until_a_column_is_renamed(lake, read):
    table = created(lake)
    pq.write_table(old(1), lake.path / "imported.parquet")
    table.add_files([f"file://{lake.path}/imported.parquet"])
    assert read() == [(1, "old")]
    table.update_schema().rename_column("note", "text").commit()
    with pytest.raises(PolicyError, match="name mapping"):
        read()


def test_files_of_an_older_partition_spec_are_changed_too(lake, new_db):
    fields = FIELDS.append(pa.field("day", pa.date32()))
    table = created(lake, fields)
    table.update_spec().add_field("note", IdentityTransform()).commit()
    table.append(old(1, 2).append_column("day", [[date(2026, 1, 5)] * 2]))
    table.update_spec().remove_field("note").add_field("day", MonthTransform()).commit()
    source = new_db("sqlite").run("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT, day DATE)")
    run(source.insert("t", [(2, "new", "2026-02-01")]), lake, **UPSERT)
    assert sorted(lake.all("t")) == [(1, "old", date(2026, 1, 5)), (2, "new", date(2026, 2, 1))]
    assert lake.table("t").scan("day >= '2026-02-01'").to_arrow()["id"].to_pylist() == [2]


def test_a_table_with_buckets_is_read_and_not_written(lake, source, read):
    table = created(lake)
    table.append(old(1))
    table.update_spec().add_field("id", BucketTransform(4), "bucket").commit()
    assert read() == [(1, "old")]
    with pytest.raises(PolicyError, match=r"partitioned by bucket\[4\] of 'id'.*Drop that partition field"):
        run(source, lake, **UPSERT)
    table.update_spec().remove_field("bucket").commit()
    run(source, lake, **UPSERT)
    assert len(lake.all("t")) == 3


def test_format_version_1_is_written_once_it_is_upgraded(lake, source, read):
    table = created(lake, **{"format-version": "1"})
    table.append(old(1, 2))
    table.append(old(30))
    assert len(read()) == 3
    with pytest.raises(PolicyError, match="format-version to 2"):
        run(source, lake, **UPSERT)
    table.transaction().upgrade_table_version(2).commit_transaction()
    run(source, lake, **UPSERT)
    assert sorted(lake.all("t")) == [(1, "old"), (2, "new"), (9, "new"), (30, "old")]


def test_format_version_3_is_read_but_for_columns_with_defaults(lake, source, read):
    table = created(lake)
    table.append(old(1))
    file = Path(table.metadata_location.removeprefix("file://"))
    metadata = json.loads(file.read_text()) | {"format-version": 3, "next-row-id": 1, "last-column-id": 3}
    metadata["schemas"][0]["fields"] += [{"id": 3, "name": "n", "type": "int", "required": False, "initial-default": 7}]
    file.write_text(json.dumps(metadata))  # pyiceberg does not write this version
    with pytest.raises(PolicyError, match="default that their files lack"):
        read()
    assert read(tables=[Table("t", exclude_columns=["n"])]) == [(1, "old")]
    with pytest.raises(PolicyError, match="format version 3"):
        run(source, lake, **UPSERT)


def test_a_struct_is_read_as_json_until_its_fields_change(lake, read):
    table = created(lake, pa.schema({"s": pa.struct({"a": pa.int64()})}))
    table.append(pa.table({"s": [{"a": 1}]}))
    assert [json.loads(text) for (text,) in read()] == [{"a": 1}]
    table.update_schema().rename_column("s.a", "b").commit()
    with pytest.raises(PolicyError, match="fields within it have changed"):
        read()


def test_a_recreated_table_keeps_its_tags_branches_and_properties(lake, source):
    table = created(lake, pa.schema({"gone": pa.int64()}), owner="finance")
    table.append(pa.table({"gone": [1]}))
    table.update_sort_order().asc("gone", IdentityTransform()).commit()
    first = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_tag(first, "audit").commit()
    table.manage_snapshots().create_branch(first, "work").commit()
    table.append(pa.table({"gone": [2]}), branch="work")
    refs = table.refs()
    run(source, lake, **RECREATE)
    assert sorted(lake.all("t")) == [(2, "new"), (9, "new")]
    table.refresh()
    assert table.refs() | {"main": refs["main"]} == refs and table.properties["owner"] == "finance"
    assert table.scan(snapshot_id=first).to_arrow().to_pylist() == [{"gone": 1}]
