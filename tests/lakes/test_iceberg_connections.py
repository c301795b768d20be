"""How an `iceberg` connection names a catalog and a namespace, and what its errors say."""

import json
import logging
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from traceback import format_exception

import pytest

from airflow_streams_provider import ConfigError, Database, StreamError, TransientError
from tests.support.streams import run, stream

SECRET = "not-a-real-iceberg-secret"


@pytest.fixture
def source(new_db):
    return new_db("sqlite").run("CREATE TABLE t (id INTEGER PRIMARY KEY)", "INSERT INTO t VALUES (1)")


@pytest.fixture
def connect(monkeypatch):
    def connected(**settings):
        monkeypatch.setenv("AIRFLOW_CONN_CATALOG", json.dumps({"conn_type": "iceberg", **settings}))
        return Database("catalog", schema="raw")

    return connected


def test_a_plan_creates_no_namespace_and_a_run_does(source, new_db):
    lake = new_db("iceberg")
    load = stream(source, Database(lake.id.conn_id, schema="outer.inner"))
    load.plan()
    assert lake.catalog.list_namespaces() == [("lake",)]
    load.run()
    assert lake.catalog.load_table("outer.inner.t").scan().to_arrow().to_pylist() == [{"id": 1}]
    assert load.verify()["equal"]


def test_a_target_name_may_name_another_namespace(source, new_db):
    lake = new_db("iceberg")
    load = stream(source, lake, target_name="other.{table}")
    load.run()
    assert lake.catalog.table_exists("other.t") and load.verify()["equal"]


@pytest.mark.parametrize(("namespace", "names"), [(None, ["default.a", "sales.b"]), ("raw", ["raw.a", "raw.b"])])
def test_schemas_become_namespaces_unless_one_is_named(new_db, namespace, names):
    source = new_db("postgres").run("CREATE TABLE a (id int)", "CREATE SCHEMA sales", "CREATE TABLE sales.b (id int)")
    lake = new_db("iceberg")
    run(source, Database(lake.id.conn_id, schema=namespace))
    assert all(map(lake.catalog.table_exists, names))
    run(Database(lake.id.conn_id, schema=namespace), copy := new_db("sqlite"))
    assert copy.tables() == ["a", "b"]


def test_no_secret_reaches_the_metadata_or_the_log(source, new_db, caplog):
    caplog.set_level(logging.DEBUG)
    lake = new_db("iceberg")
    report = run(source, lake.register({"s3.secret-access-key": SECRET, "token": SECRET}))
    assert SECRET not in caplog.text + repr(report)
    assert not [path for path in lake.files() if SECRET.encode() in (lake.path / path).read_bytes()]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"type": "sqll"}, "'sqll' is not a valid.*type and warehouse"),
        ({"type": "sql", "uri": "sqlite:///no/catalog.db"}, "unable to open.*Check the connection's uri"),
        ({"type": "sql"}, "Check the connection's host"),
        ({"type": "sql", "uri": "sqlite:///catalog.db"}, "Check the warehouse"),
        ({"type": "sql", "uri": "sqlite:///catalog.db", "warehouse": "files"}, "relative path"),
        ({"type": "sql", "uri": "sqlite:///catalog.db", "warehouse": "file://files"}, "relative path"),
        ({"type": "sql", "uri": "sqlite:///catalog.db", "warehouse": "hdfs:///files"}, "not supported"),
    ],
)
def test_a_wrong_setting_is_named(source, connect, tmp_path, monkeypatch, extra, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=message):
        run(source, connect(extra=extra))


def test_a_database_is_refused(source, new_db):
    with pytest.raises(ConfigError, match="schema= instead"):
        run(source, Database(new_db("iceberg").id.conn_id, database="raw"))


class Refusing(BaseHTTPRequestHandler):
    """Answers each request with an error that quotes the caller's token."""

    def do_GET(self):
        error = {"message": f"No entry for {self.headers['Authorization']}", "type": "Error", "code": 0}
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"error": error}).encode())

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(("status", "kind"), [(401, ConfigError), (503, TransientError), (400, StreamError)])
def test_a_rest_catalogs_error_is_ours_and_holds_no_secret(source, connect, status, kind):
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        server.status = status
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with pytest.raises(StreamError, match=r"catalog 'catalog'.*No entry for Bearer \*\*\*") as caught:
                run(source, connect(host=f"http://127.0.0.1:{server.server_port}", extra={"token": SECRET}))
        finally:
            server.shutdown()
    assert type(caught.value) is kind and SECRET not in "".join(format_exception(caught.value))
