"""Both formats on moto's S3. tests/object_stores has the longer cases, on Ceph and Azurite."""

import pytest

from tests.support.streams import UPSERT, run, stream

from .stored_lakes import StoredLake


@pytest.mark.parametrize("format", ["delta", "iceberg"])
def test_a_table_on_s3_is_loaded_and_changed(new_db, new_folder, tmp_path, monkeypatch, format):
    lake = StoredLake(format, new_folder("s3"), tmp_path, monkeypatch)
    source = new_db("sqlite").run("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)")
    run(source.insert("t", [(1, "a"), (2, "b")]), lake)
    run(source.run("UPDATE t SET note = 'c' WHERE id = 2", "INSERT INTO t VALUES (3, NULL)"), lake, **UPSERT)
    assert lake.all("t") == [(1, "a"), (2, "c"), (3, None)]
    assert stream(source, lake).verify()["equal"]
