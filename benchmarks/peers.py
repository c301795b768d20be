"""The other tools, each set up for speed as its manual advises. See `contenders`."""

import os
import subprocess
import time
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp

from .contenders import Program, _settings, measure
from .duck import attach, connect, relation


def _url(conn_id, driver=""):
    found = _settings(conn_id)
    if found["conn_type"] == "sqlite":
        return f"sqlite:///{found['host']}"
    scheme = {"postgres": "postgresql", "mysql": "mysql"}[found["conn_type"]]
    return "{}{}://{login}@{host}:{port}/{schema}".format(scheme, driver, **found)


def _alchemy_url(conn_id):
    return _url(conn_id, "+pymysql" if _settings(conn_id)["conn_type"] == "mysql" else "+psycopg2")


def duckdb(source, target, tables, before=(), after=(), into=None):
    """Into tables that exist. `before` and `after` are run by the target's server, in the same transaction."""
    connection = connect()

    def on_server(statements):
        for sql in statements:
            connection.execute(f"CALL {_settings(target)['conn_type']}_execute('target', ?)", [sql])

    def export(rows):
        format = target["format"]
        layouts = {"tsv": "csv, DELIMITER '\t'", "jsonl": "json", "json": "json, ARRAY", "xlsx": "xlsx, HEADER true"}
        options, path = f"FORMAT {layouts.get(format, format)}", f"{target['path']}/orders"
        if "compression" in target:
            options += f", COMPRESSION {target['compression']}"
        if "partition_by" in target:
            rows = f"(SELECT *, strftime(placed_on, '%Y-%m') AS placed_on_month FROM {rows})"
            options += ", PARTITION_BY placed_on_month"
        else:
            Path(path).mkdir()
            path += f"/all.{format}" + ".gz" * ("compression" in target)
        connection.execute(f"COPY {rows} TO '{path}' ({options})")

    def work():
        attach(connection, source=source, target=target)
        if isinstance(target, dict):
            return export(relation(source, "source", "orders"))
        connection.begin()
        on_server(before)
        for table in tables:
            connection.execute(f"INSERT INTO target.{into or table} FROM {relation(source, 'source', table)}")
        on_server(after)
        return connection.commit()

    return work


def duckdb_to_file(source, target, upserts):
    """With its own scanner, and with no index. Of its ways to upsert, DELETE and INSERT is the fastest."""
    connection = connect()
    load = ["CREATE TABLE target.orders AS FROM source.orders"]
    upsert = [
        "CREATE TEMPORARY TABLE staged AS FROM source.orders",
        "DELETE FROM target.orders WHERE id IN (SELECT id FROM staged)",
        "INSERT INTO target.orders FROM staged",
    ]

    def work():
        attach(connection, source=source)
        for sql in (f"ATTACH '{target['path']}' AS target", "BEGIN", *(upsert if upserts else load), "COMMIT"):
            connection.execute(sql)
        connection.close()

    return work


def _import_dlt():
    os.environ |= {
        "RUNTIME__DLTHUB_TELEMETRY": "false",
        "DESTINATION__POSTGRES__CREDENTIALS__PASSWORD": "unused",  # it wants one even where the server does not
        "DATA_WRITER__FILE_MAX_ITEMS": "100000",
        "DATA_WRITER__DISABLE_COMPRESSION": "true",
    }
    for module in ("connectorx", "pandas", "dlt.sources.sql_database"):
        import_module(module)
    return import_module("dlt")


def _dlt_source(source, tables):
    """ConnectorX streams Arrow into several files, which are loaded side by side."""
    from dlt.sources.sql_database import sql_database
    from sqlalchemy import Double

    def exact(of):  # by default it rounds MySQL's floats to nine decimals
        return Double() if isinstance(of, Double) else of

    return sql_database(
        _alchemy_url(source),
        table_names=tables,
        chunk_size=100_000,
        backend="connectorx",
        backend_kwargs={"conn": _url(source), "return_type": "arrow_stream"},
        type_adapter_callback=exact,
    )


def dlt(source, target, tables, disposition="append", format="csv"):
    """dlt builds no key."""
    dlt = _import_dlt()
    from dlt.sources.helpers.transform import add_row_hash_to_table

    if _settings(target)["conn_type"] == "postgres":
        destination, dataset = dlt.destinations.postgres(_url(target)), "public"
    else:
        destination = dlt.destinations.sqlalchemy(_alchemy_url(target))
        dataset, format = _settings(target).get("schema", "main"), "parquet"
    pipeline = dlt.pipeline("bench", mkdtemp(), destination=destination, dataset_name=dataset)

    def work():
        rows, how = _dlt_source(source, tables), disposition
        if disposition == "scd2":  # Arrow batches must be given a hash of each row
            how = {"disposition": "merge", "strategy": "scd2", "row_version_column_name": "row_hash"}
            for table in rows.resources.values():
                table.add_map(add_row_hash_to_table("row_hash"))
        pipeline.run(rows, write_disposition=how, loader_file_format=format)

    return work


def dlt_to_lake(source, target, upserts):
    """Its state stays beside the target, so that an upsert need not restore it from there."""
    dlt = _import_dlt()
    kind, path = target["kind"], Path(target["path"])
    if kind == "duckdb":
        import_module("duckdb")
        destination, dataset, state = dlt.destinations.duckdb(str(path)), "main", path.parent / "state"
        merge, options = {"disposition": "merge", "strategy": "delete-insert", "deduplicated": True}, {}
    else:
        import_module({"delta": "dlt.common.libs.deltalake", "iceberg": "dlt.common.libs.pyiceberg"}[kind])
        destination, dataset, state = dlt.destinations.filesystem(path.as_uri()), "lake", path / "state"
        merge, options = {"disposition": "merge", "strategy": "upsert"}, {"table_format": kind}
    os.environ |= {"RESTORE_FROM_DESTINATION": "false", "LOAD__DELETE_COMPLETED_JOBS": "true"}
    pipeline = dlt.pipeline("bench", str(state), destination=destination, dataset_name=dataset)
    options |= {"write_disposition": merge if upserts else "append", "loader_file_format": "parquet"}
    return lambda: pipeline.run(_dlt_source(source, ["orders"]), **options)


def _program(*words):
    """Its start-up is left out, as the others' imports are."""
    timings = []
    for _ in range(2):
        started = time.perf_counter()
        subprocess.run([words[0], "--version"], check=True)
        timings.append(time.perf_counter() - started)
    return Program(words, start_up=min(timings))


def pgloader(source, target, tables, exists=False):
    script, found = Path(mkdtemp(), "job.load"), _settings(source)
    options = "data only" if exists else "create tables, create indexes"
    clauses = f"WITH {options}, on error stop, workers = 4, concurrency = 1, prefetch rows = 10000"
    if found["conn_type"] == "mysql":  # by default it shifts times, and does not know MariaDB's UUID
        clauses += " CAST type datetime to timestamp, type uuid to uuid"
        clauses += f" ALTER SCHEMA '{found['schema']}' RENAME TO 'public'"
    script.write_text(f"LOAD DATABASE FROM {_url(source)} INTO {_url(target)} {clauses};")
    return _program("pgloader", "--dynamic-space-size", "8192", "--root-dir", f"{script.parent}/", script)


def pgcopydb(source, target, tables, exists=False):
    task = ["copy", "table-data"] if exists else ["clone", "--skip-large-objects", "--skip-extensions"]
    jobs = ["--table-jobs", str(os.cpu_count()), "--split-tables-larger-than", "100MB"]
    return _program("pgcopydb", *task, "--source", _url(source), "--target", _url(target), "--dir", mkdtemp(), *jobs)


def generic_transfer(source, target, tables):
    from airflow.providers.common.sql.operators.generic_transfer import GenericTransfer
    from airflow.sdk import BaseHook

    kinds = [BaseHook.get_hook(conn_id).conn_type for conn_id in (source, target)]
    is_gift = "CASE WHEN is_gift THEN 't' ELSE 'f' END" if kinds[1] == "postgres" else "is_gift"
    task = GenericTransfer(
        task_id="transfer",
        sql=f"SELECT id, customer_id, status, amount, ratio, {is_gift}, placed_on, updated_at, email, note FROM orders",
        source_conn_id=source,
        destination_conn_id=target,
        destination_table="orders",
        insert_args={"executemany": True, "commit_every": 10_000},
    )
    return partial(task.execute, {})


def to_sql(source, target, tables):
    import pandas as pd
    from sqlalchemy import create_engine

    frame, engine = pd.read_parquet(source["path"]), create_engine(_alchemy_url(target))
    return partial(frame.to_sql, "orders", engine, if_exists="append", index=False, chunksize=10_000)


if __name__ == "__main__":
    measure(globals())
