"""DuckDB, Delta Lake and Iceberg through each surface: the task group, the operators, the command line and files."""

import json
import os
import re
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import pytest
from airflow.sdk import DAG, Asset

from airflow_streams_provider import (
    CdcApplyOperator,
    ConfigError,
    Database,
    DataError,
    Files,
    LoadOperator,
    SchemaPolicyOperator,
    Stream,
    StreamTaskGroup,
    Table,
)
from airflow_streams_provider.core.schema import TableName
from airflow_streams_provider.datasets import dataset_namer
from tests.support.databases import ANALYTIC, LAKES
from tests.support.equality import assert_same

pytestmark = pytest.mark.xdist_group("dag_test")
soak = pytest.mark.skipif(not os.environ.get("STREAMS_SOAK"), reason="another target takes the same path")
KEEP = {"schema_policy": "create_missing_only"}


def in_shell(db):
    """The words that name it as the target of `copy`."""
    if db.engine == "delta":
        return [db.id.path, "--format", "delta"]
    return [db.id.conn_id, "--target-schema", db.id.schema] if db.engine == "iceberg" else [str(db.path)]


def only(engine):
    """All analytic targets in the soak, and otherwise this one."""
    return [each if each == engine else pytest.param(each, marks=soak) for each in ANALYTIC]


def new_dag():
    return DAG(f"dag_{uuid4().hex[:8]}")


@pytest.mark.parametrize("engine", only("iceberg"))
def test_each_phase_runs_as_a_task_of_its_own(engine, run_dag, shop, new_db, tmp_path):
    target = new_db(engine)
    ends = {"source": "shop", "target": target.id, "verify_after": True, "report_to": f"{tmp_path}/pages/"}
    with new_dag() as dag:
        first = StreamTaskGroup("first", **ends)
        first >> StreamTaskGroup("again", **ends, **KEEP, write_mode="truncate_and_load", atomic=False)

    run = run_dag(dag)

    assert run.state == "success", run.states
    assert "again.truncate" in run.states
    assert_same(shop, target)
    assert any("orders" in page.read_text() for page in tmp_path.glob("pages/**/*.html"))


@pytest.mark.parametrize("engine", only("delta"))
def test_operators_create_load_and_change_a_table_and_announce_it(engine, run_dag, shop, new_db):
    from airflow.models.asset import AssetEvent
    from airflow.utils.session import create_session

    target = new_db(engine)
    ends = {"target": target.id, "tables": ["customers"]} | ({"retention_days": 1} if engine in LAKES else {})
    deleted = {"op": "delete", "id": 1, "name": "one", "updated_at": datetime(2026, 1, 1)}
    with new_dag() as dag:
        (
            SchemaPolicyOperator(task_id="create", source="shop", **ends)
            >> LoadOperator(task_id="load", source="shop", write_mode="upsert", **ends)
            >> CdcApplyOperator(task_id="change", changes=[deleted], **ends)
        )

    assert run_dag(dag).states == dict.fromkeys(("create", "load", "change"), "success")

    assert target.all("customers") == shop.all("customers")[1:]
    with create_session() as session:
        uris = {event.uri for event in session.query(AssetEvent).filter_by(source_dag_id=dag.dag_id)}
    origins = {
        "duckdb": f"duckdb://{target.path}/main",
        "delta": f"file://{target.path}",
        "iceberg": f"iceberg://{target.name}/lake",
    }
    assert uris == {Asset(f"{origins[engine]}/customers").uri}


@pytest.mark.parametrize("engine", only("delta"))
def test_the_command_line_copies_verifies_and_shows_the_status(engine, command, shop, new_db):
    target = new_db(engine)
    plan = json.loads(command("copy", "shop", *in_shell(target), "--plan", "--json").out)
    assert plan["warnings"] == ["This target's tables get only their columns and their key. Not copied: 1 foreign key."]
    assert not re.search(r"^ *--.*;$", command("copy", "shop", *in_shell(target), "--plan").out, re.MULTILINE)
    assert target.tables() == []

    done = command("copy", "shop", *in_shell(target), "--verify")

    assert done.status == 0, done.err
    assert_same(shop, target)
    where = [word.replace("--target-schema", "--schema") for word in in_shell(target)]
    status = json.loads(command("status", *where, "--json").out)
    assert len(status["tables"]) == 2


@pytest.mark.parametrize("engine", only("duckdb"))
def test_a_key_that_no_index_guards_still_never_repeats_or_lacks_a_value(engine, new_db):
    target = new_db(engine)

    def append(*ids):
        rows = [{"id": number, "note": "text"} for number in ids]
        Stream(source=rows, target=target.id, tables=[Table("t", primary_key="id")], **KEEP, write_mode="append").run()

    with pytest.raises(DataError, match="several source rows have the key id=1"):
        append(1, 1)
    append(1, 2)
    with pytest.raises(DataError, match="has a row with the key id=2 already"):
        append(3, 2)
    with pytest.raises(DataError, match=r"(?i)null"):
        append(4, None)
    append(3)
    assert [row[0] for row in target.all("t")] == [1, 2, 3]


@pytest.mark.parametrize("engine", ["delta", pytest.param("iceberg", marks=soak)])
def test_evolve_repartitions_a_table_under_its_renamed_column(engine, shop, new_db):
    target = new_db(engine)

    def load(policy, partition_by):
        table = Table("orders", rename={"ordered_at": "At"}, partition_by=partition_by)
        stream = Stream(source="shop", target=target.id, tables=[table], schema_policy=policy, write_mode="upsert")
        warnings = stream.replace(verify_after=True).run()["warnings"]
        found = target.table("orders")
        return len(found.partitions() if engine == "delta" else found.inspect.partitions()), warnings

    assert load("evolve", "month(ordered_at)")[0] == 1
    count, (warning,) = load("create_missing_only", "day(ordered_at)")
    assert count == 1
    assert "is partitioned by month(At), and stays so" in warning
    assert load("evolve", "day(ordered_at)") == (3, [])
    assert load("evolve", None) == (3, [])


def test_each_table_of_plain_files_can_have_its_own_partitions(shop, tmp_path):
    tables = [Table("orders", window="ordered_at", partition_by="day(ordered_at)", write_mode="replace_window")]
    window = {"window_start": "2026-01-01", "window_end": "2026-01-03"}
    target = Files(f"{tmp_path}/", partition_by="name")
    stream = Stream(source="shop", target=target, tables=["customers", *tables], **KEEP, **window)
    stream.run()
    shop.run("DELETE FROM orders WHERE id = 1")

    stream.replace(tables=tables, verify_after=True).run()

    folders = sorted(str(path.parent.relative_to(tmp_path)) for path in tmp_path.glob("[co]*/**/*.parquet"))
    assert folders == ["customers/name_value=one", "customers/name_value=two", "orders/ordered_at_day=2026-01-02"]


def test_a_duckdb_path_is_a_database_in_every_form(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "day=1/a b.duckdb"
    for given in (str(path), path, Files(path), Files(f"file://{path}")):
        assert Stream(source=given, target=given).source == Database(str(path))
    path.parent.mkdir()
    Stream(source=[{"id": 1}], target=path, tables=["t"]).run()
    source = {"connections": [{"files": {"path": str(path)}}]}
    Path("job.json").write_text(json.dumps({"source": source, "target": {"id": "copy.duckdb"}}))

    stream = Stream.from_file("job.json")

    assert stream.run()["tables"][0]["rows_written"] == 1
    assert stream.verify()["equal"]
    assert dataset_namer(stream.target)(TableName("main", "t")).uri == f"duckdb://{tmp_path}/copy.duckdb/main/t"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"target": Files("s3://bucket/a.duckdb")}, "one file on the worker's disk"),
        (lambda: {"target": Files("a.duckdb", header=True)}, "header is an option of files"),
        (lambda: {"target": Files("lake/", format="delta", delimiter=";")}, "delimiter can't apply to Delta"),
        (lambda: {"target": Files("lake/*", format="delta")}, "Give a folder"),
        (lambda: {"target": Files("out/"), "retention_days": 1}, 'Remove retention_days, or.*format="delta"'),
        (lambda: {"target": Files("out/"), "mode": "cdc", "name": "n"}, 'plain files.*format="delta"'),
        (lambda: {"target": Files("t.csv"), "tables": [Table("t", partition_by="n")]}, "is one file"),
        (lambda: {"target": "dwh", "tables": [Table("t", partition_by="week(day)")]}, "no function 'week'"),
        (lambda: {"target": "dwh", "retention_days": -1}, "retention_days"),
    ],
)
def test_an_option_that_cannot_apply_is_refused_when_it_is_declared(options, message):
    with pytest.raises(ConfigError, match=message):
        Stream(source="shop", **options())


@pytest.mark.parametrize(
    ("settings", "origin"),
    [
        ({"host": "https://catalog.invalid:8181/api"}, "iceberg://catalog.invalid:8181"),
        ({"extra": {"uri": "https://me:hunter2@catalog.invalid/api"}}, "iceberg://catalog"),
        ({"extra": {"type": "sql", "uri": "postgresql://me:hunter2@db.invalid/x"}}, "iceberg://catalog"),
    ],
)
def test_an_iceberg_table_is_named_by_its_catalog_and_never_by_an_account(settings, origin, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_CATALOG", json.dumps({"conn_type": "iceberg", **settings}))
    dataset = dataset_namer(Database("catalog", schema="shop"))(TableName("", "orders"))
    assert dataset == (f"{origin}/shop/orders", origin, "shop.orders")
