"""Asset events and OpenLineage events, under `dag.test()`."""

import json
import os
import re
import subprocess
import sys
from datetime import timedelta
from uuid import uuid4

import pytest
from airflow.providers.common.io.assets import file
from airflow.providers.mysql.assets import mysql
from airflow.providers.postgres.assets import postgres
from airflow.sdk import DAG, Asset

from airflow_streams_provider import CdcApplyOperator, Database, Files, LoadOperator, Stream, StreamTaskGroup, Table
from airflow_streams_provider.core.schema import TableName
from airflow_streams_provider.datasets import dataset_namer
from tests.support.streams import KEEP
from tests.surfaces.cluster import wait_for

pytestmark = pytest.mark.xdist_group("dag_test")
ENDS = {"source": "shop", "target": "dwh"}
RETRIED = {"retries": 1, "retry_delay": timedelta()}


def new_dag(**options):
    return DAG(f"dag_{uuid4().hex[:8]}", **options)


def uri(db, table):
    return f"postgres://127.0.0.1:{db.place}/{db.name}/public/{table}"


def die_once(context, result):
    assert context["ti"].try_number > 1


@pytest.fixture
def events_of(run_dag):
    """Runs a DAG, and returns the task, the URI and the extra of each event."""
    from airflow.models.asset import AssetEvent
    from airflow.utils.session import create_session
    from sqlalchemy import select

    def every(dag):
        with create_session() as session:
            found = session.scalars(select(AssetEvent).filter_by(source_dag_id=dag.dag_id).order_by(AssetEvent.id))
            return [(event.source_task_id, event.uri, event.extra) for event in found]

    def run(dag):
        before = len(every(dag))
        assert run_dag(dag).state == "success"
        return sorted(every(dag)[before:], key=lambda event: event[:2])

    return run


@pytest.mark.parametrize(
    ("url", "database", "table", "provider", "parts"),
    [
        ("postgresql://me:pw@db/shop", None, ("s", "t"), postgres, {"database": "shop", "schema": "s"}),
        ("postgres://me:pw@db:6/shop", "x", ("s", "T é"), postgres, {"database": "x", "schema": "s", "port": 6}),
        ("postgres://me:pw@db", None, ("public", "t"), postgres, {"database": "me", "schema": "public"}),
        ("mysql://me:pw@db/shop", None, ("other", "t"), mysql, {"database": "other"}),
    ],
)
def test_tables_have_the_names_that_their_providers_give(monkeypatch, url, database, table, provider, parts):
    monkeypatch.setenv("AIRFLOW_CONN_NAMED", url)
    theirs = provider.create_asset(host="db", table=table[1], **parts)
    in_lineage = provider.convert_asset_to_openlineage(theirs, None)

    ours = dataset_namer(Database("named", database))(TableName(*table))

    assert ours == (theirs.uri, in_lineage.namespace, in_lineage.name)


def test_a_name_can_not_pass_for_another_part_of_the_uri(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_NAMED", json.dumps({"conn_type": "postgres", "host": "::1", "schema": "d"}))
    ours = dataset_namer(Database("named"))(TableName("a/b", "c?d#e"))
    assert Asset(ours.uri).uri == "postgres://[::1]:5432/d/a%2Fb/c%3Fd%23e"


@pytest.mark.parametrize("host", ["SERVER=db;PWD=hunter2", "jdbc:x://db;password=hunter2", "me:hunter2@db"])
def test_a_connection_string_in_the_host_field_is_in_no_name(monkeypatch, host):
    monkeypatch.setenv("AIRFLOW_CONN_NAMED", json.dumps({"conn_type": "odbc", "host": host, "login": "me"}))
    assert dataset_namer(Database("named"))(TableName("s", "t")) == ("odbc://named/s/t", "odbc://named", "s.t")


def test_files_are_named_by_their_uri(tmp_path, new_folder):
    lake, table = new_folder("s3"), TableName("", "orders")
    assert dataset_namer(Files(tmp_path / "a.csv"))(table).uri == file.create_asset(path=tmp_path / "a.csv").uri
    assert dataset_namer(Files(f"{tmp_path}/"))(table) == (f"file://{tmp_path}/orders", "file", f"{tmp_path}/orders")
    in_lake = Files(lake.path.replace("://", f"://{lake.conn_id}@"))
    assert dataset_namer(in_lake)(table) == (f"{lake.path}/orders", f"s3://{lake.bucket}", "out/orders")


def test_only_the_task_that_writes_emits_and_a_retry_emits_for_the_try_that_died(events_of, shop, dwh, tmp_path):
    with new_dag() as dag:
        StreamTaskGroup("group", **ENDS, tables=["customers"])
        files = Files(tmp_path / "out", format="csv")
        LoadOperator(
            task_id="dies", source="shop", target=files, tables="orders", **KEEP, **RETRIED, post_execute=die_once
        )

    assert [(task, where, extra["rows_written"]) for task, where, extra in events_of(dag)] == [
        ("dies", f"file://{tmp_path}/out/orders", 3),
        ("group.write", uri(dwh, "customers"), 2),
    ]
    assert len(list(tmp_path.glob("out/orders/*.csv"))) == 1


def test_no_table_is_announced_for_the_users_own_statement(events_of, shop, dwh):
    dwh.run("CREATE TABLE elsewhere (id int)")
    stream = Stream(**ENDS, tables=[Table("orders", columns=["id"])], write_sql="INSERT INTO elsewhere VALUES (?)")
    with new_dag() as dag:
        LoadOperator(task_id="load", stream=stream)
    assert events_of(dag) == [] and len(dwh.all("elsewhere")) == 3


def test_own_outlets_stay_and_one_for_a_written_table_gets_its_counts(events_of, shop, dwh):
    own = [Asset(f"own_{dwh.name}"), Asset(f"orders_{dwh.name}", uri(dwh, "orders"))]
    with new_dag() as dag:
        task = LoadOperator(task_id="load", **ENDS, **KEEP, outlets=own)

    found = {where: extra.get("rows_written") for _, where, extra in events_of(dag)}

    assert found == {own[0].uri: None, uri(dwh, "customers"): 2, uri(dwh, "orders"): 3}
    assert task.outlets == own


def test_tasks_that_would_create_assets_take_turns_until_airflow_has_recorded_them(run_dag, shop, dwh):
    held = []

    def look(*_):
        held.append(dwh.value("SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database "
                              "WHERE locktype = 'advisory' AND datname = current_database()"))  # fmt: skip

    with new_dag() as dag:
        LoadOperator(task_id="load", **ENDS, **KEEP, post_execute=look)

    assert run_dag(dag).state == "success"
    assert held[0] > 0
    wait_for(lambda: look() or not held[-1], "the turn to end", seconds=20)


def test_cdc_emits_for_the_tables_that_it_changed_even_if_the_try_died(events_of, shop, dwh):
    stream = Stream(**ENDS, mode="cdc", name="mirror", **KEEP)
    with new_dag() as dag:
        CdcApplyOperator(task_id="follow", stream=stream)
    with new_dag() as dying:
        CdcApplyOperator(task_id="follow", stream=stream, **RETRIED, post_execute=die_once)

    assert [extra["rows_written"] for *_, extra in events_of(dag)] == [2, 3]
    assert events_of(dag) == []
    shop.run("DELETE FROM orders WHERE id = 1")
    assert [(where, extra["deletes"]) for _, where, extra in events_of(dag)] == [(uri(dwh, "orders"), 1)]
    shop.run("TRUNCATE orders")
    assert [where for _, where, _ in events_of(dying)] == [uri(dwh, "orders")]
    stream.teardown()


LINEAGE_DAG = """
from airflow.sdk import DAG
from airflow_streams_provider import CdcApplyOperator, LoadOperator, Table

with DAG("lineage") as dag:
    big = "WITH o AS (SELECT * FROM Orders) SELECT o.id FROM o JOIN customers c ON c.id = customer_id"
    tables = [Table("customers", target_name="people", columns=["id", "name"]), Table("big", query=big)]
    LoadOperator(task_id="load", source="shop", target="dwh", tables=tables, schema_policy="create_missing_only")
    CdcApplyOperator(
        task_id="follow", source="shop", target="dwh", tables="orders", name="n", schema_policy="create_missing_only"
    )

if __name__ == "__main__":
    dag.test()
"""


def test_openlineage_gets_schemas_and_columns_and_statsd_gets_tags(metadata, shop, new_db, connect, statsd, tmp_path):
    dwh = connect("dwh", new_db("mariadb"))
    connect("shop", shop, password="pw-7f3a9c1e")
    (tmp_path / "lineage.py").write_text(LINEAGE_DAG)
    transport = {"type": "file", "log_file_path": str(tmp_path / "events"), "append": True}
    settings = {"OPENLINEAGE__TRANSPORT": json.dumps(transport), "CORE__DAGS_FOLDER": str(tmp_path)}
    settings["OPENLINEAGE__EXECUTION_TIMEOUT"] = "200"
    settings["METRICS__STATSD_INFLUXDB_ENABLED"] = "True"
    variables = os.environ | statsd.settings | {f"AIRFLOW__{name}": value for name, value in settings.items()}

    subprocess.run([sys.executable, tmp_path / "lineage.py"], env=variables, check=True)
    Stream(**ENDS, mode="cdc", name="n").teardown()

    text = (tmp_path / "events").read_text()
    events = map(json.loads, text.splitlines())
    (done,) = (e for e in events if (e["eventType"], e["job"]["name"]) == ("COMPLETE", "lineage.load"))
    inputs, outputs = ({(d["namespace"], d["name"]): d for d in done[side]} for side in ("inputs", "outputs"))
    customers, orders = (
        (f"postgres://127.0.0.1:{shop.place}", f"{shop.name}.public.{n}") for n in ("customers", "orders")
    )
    people, big = ((f"mysql://127.0.0.1:{dwh.place}", f"{dwh.name}.{n}") for n in ("people", "big"))
    assert (inputs.keys(), outputs.keys()) == ({customers, orders}, {people, big})

    def columns(dataset):
        return [(field["name"], field["type"]) for field in dataset["facets"]["schema"]["fields"]]

    assert columns(inputs[customers]) == [("id", "integer"), ("name", "text")]
    assert columns(outputs[people]) == [("id", "int"), ("name", "longtext")]
    (origin,) = outputs[people]["facets"]["columnLineage"]["fields"]["name"]["inputFields"]
    assert (origin["namespace"], origin["name"], origin["field"]) == (*customers, "name")
    assert "columnLineage" not in outputs[big]["facets"]
    assert outputs[big]["outputFacets"]["outputStatistics"]["rowCount"] == 3
    assert "pw-7f3a9c1e" not in text

    metrics = "\n".join(statsd.received())
    assert f"airflow.streams.rows_written,dag_id=lineage,task_id=load,table={dwh.name}.people:2|c" in metrics
    assert re.search(r"airflow.streams.lag_seconds,dag_id=lineage,task_id=follow:[\d.]+\|g", metrics)
