"""Runs one tool once, in a process of its own, and prints its seconds and its memory above the imports.

Each function does its imports and returns the work to time.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path


def _settings(conn_id):
    return json.loads(os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"])


def streams(source, target, interface="Stream", **options):
    from importlib import import_module

    from airflow_streams_provider import Stream, Table

    for module in ("connections", "transfer.runner", "engines.postgres", "engines.mysql", "engines.generic.sqlite"):
        import_module(f"airflow_streams_provider.{module}")
    import_module("pandas")  # which Arrow imports on first use
    for engine in ("postgres", "mysql"):
        import_module(f"airflow_streams_provider.engines.{engine}.changes")
        import_module(f"airflow.providers.{engine}.hooks.{engine}")
    if table := options.pop("table", None):
        options["tables"] = [Table("orders", **table)]
    stream = Stream(source=source, target=target, **options)
    if interface == "Stream":
        return stream.run

    from airflow_streams_provider.core.spec import Phase
    from airflow_streams_provider.core.state import Attempt, Job

    phases = (Phase.VALIDATE, Phase.CREATE, Phase.WRITE, Phase.FINALIZE)
    return lambda: [stream.runner().run(Job(stream, Attempt("run", phase), frozenset([phase]))) for phase in phases]


def connect_duckdb():
    import duckdb

    connection = duckdb.connect()
    for extension in Path(duckdb.__file__).parents[1].glob("duckdb_extension_*/**/*.duckdb_extension"):
        connection.execute(f"LOAD '{extension}'")
    return connection


def duckdb(source, target):
    connection = connect_duckdb()

    def work():
        for alias, found in (("source", _settings(source)), ("target", _settings(target))):
            database = "dbname" if found["conn_type"] == "postgres" else "database"
            address = f"host={found['host']} port={found['port']} user={found['login']} {database}={found['schema']}"
            connection.execute(f"ATTACH '{address}' AS {alias} (TYPE {found['conn_type']})")
        connection.execute("INSERT INTO target.orders SELECT * FROM source.orders")

    return work


def generic_transfer(source, target):
    from airflow.providers.common.sql.operators.generic_transfer import GenericTransfer
    from airflow.sdk import BaseHook

    kinds = [_settings(conn_id)["conn_type"] for conn_id in (source, target)]
    columns = (
        "*"
        if kinds != ["mysql", "postgres"]
        else "id, customer_id, status, amount, ratio, IF(is_gift, 't', 'f'), placed_on, updated_at, email, note"
    )
    for conn_id in (source, target):
        BaseHook.get_hook(conn_id)
    task = GenericTransfer(
        task_id="transfer",
        sql=f"SELECT {columns} FROM orders",
        source_conn_id=source,
        destination_conn_id=target,
        destination_table="orders",
        insert_args={"executemany": True, "commit_every": 10_000},
    )
    return lambda: task.execute({})


def dlt(source, target, state):
    import dlt
    from dlt.sources.sql_database import sql_table

    origin, destination = (
        "postgresql://{login}@{host}:{port}/{schema}".format(**_settings(c)) for c in (source, target)
    )
    pipeline = dlt.pipeline("orders", state, destination=dlt.destinations.postgres(destination), dataset_name="public")

    def work():
        rows = sql_table(
            origin.replace("://", "+psycopg2://"), "orders", backend="connectorx", backend_kwargs={"conn": origin}
        )
        pipeline.run(rows, write_disposition="merge", primary_key="id", loader_file_format="csv")

    return work


def _megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def contend(module, tool, **arguments):
    """Run a contender of another module of this package."""
    root = Path(__file__).parents[1]
    python = root / ".venv-peers/bin/python" if tool == "duckdb" else sys.executable
    done = subprocess.run([python, "-m", module, tool, json.dumps(arguments)], capture_output=True, text=True, cwd=root)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def measure(tools):
    work = tools[sys.argv[1]](**json.loads(sys.argv[2]))
    before, started = _megabytes("VmRSS"), time.perf_counter()
    work()
    print(json.dumps([time.perf_counter() - started, _megabytes("VmHWM") - before]))


if __name__ == "__main__":
    measure(globals())
