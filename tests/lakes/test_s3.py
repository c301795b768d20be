"""Both formats on moto's S3. tests/object_stores has the longer cases, on Ceph and Azurite."""

import json
import os

import pytest

from airflow_streams_provider import Database
from tests.support.stores import LOGIN, PASSWORD
from tests.support.streams import RECREATE, UPSERT, run, stream

from .stored_lakes import StoredLake


@pytest.mark.parametrize("format", ["delta", "iceberg"])
def test_a_table_on_s3_is_loaded_and_changed(new_db, new_folder, tmp_path, monkeypatch, format):
    lake = StoredLake(format, new_folder("s3"), tmp_path, monkeypatch)
    source = new_db("sqlite").run("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)")
    run(source.insert("t", [(1, "a"), (2, "b")]), lake)
    run(source.run("UPDATE t SET note = 'c' WHERE id = 2", "INSERT INTO t VALUES (3, NULL)"), lake, **UPSERT)
    assert lake.all("t") == [(1, "a"), (2, "c"), (3, None)]
    assert stream(source, lake).verify()["equal"]


@pytest.mark.skipif(not os.environ.get("STREAMS_SOAK"), reason="left to make soak")
def test_motos_imitation_of_glue_takes_a_table(new_db, new_folder, monkeypatch):
    store = new_folder("s3")
    extra = {"type": "glue", "warehouse": store.path, "glue.endpoint": store.endpoint, "s3.endpoint": store.endpoint}
    extra |= {"client.region": "us-east-1", "client.access-key-id": LOGIN, "client.secret-access-key": PASSWORD}
    monkeypatch.setenv("AIRFLOW_CONN_GLUE", json.dumps({"conn_type": "iceberg", "extra": extra}))
    lake = Database("glue", schema="raw")
    source = new_db("sqlite").run("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)").insert("t", [(1, "a")])
    run(source, lake)
    run(source.run("ALTER TABLE t ADD n INTEGER", "UPDATE t SET n = 1"), lake, **UPSERT | {"schema_policy": "evolve"})
    assert stream(source, lake).verify()["equal"]
    run(source.run("ALTER TABLE t DROP note"), lake, **RECREATE)
    run(lake, copy := new_db("sqlite"))
    assert copy.all("t") == [(1, 1)]
