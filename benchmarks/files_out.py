"""Exports beside DuckDB's. Run as a program, it is one contender: see `contenders`."""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from . import workload
from .contenders import _megabytes, _settings

FORMATS = {"csv": "CSV", "parquet": "Parquet"}


def streams(source, folder, format, **options):
    from importlib import import_module

    from airflow_streams_provider import Files, Stream

    for module in ("connections", "transfer.runner", "engines.postgres", "engines.files.write"):
        import_module(f"airflow_streams_provider.{module}")
    for module in ("airflow.providers.postgres.hooks.postgres", "airflow.sdk.io", "pyarrow.parquet", "pandas"):
        import_module(module)
    return Stream(source=source, target=Files(folder, format=format, **options)).run


def duckdb(source, folder, format, partition_by=None):
    import duckdb

    connection = duckdb.connect()
    for extension in Path(duckdb.__file__).parents[1].glob("duckdb_extension_*/**/*.duckdb_extension"):
        connection.execute(f"LOAD '{extension}'")

    def work():
        address = "host={host} port={port} user={login} dbname={schema}".format(**_settings(source))
        connection.execute(f"ATTACH '{address}' AS source (TYPE postgres)")
        if partition_by:
            rows = "(SELECT *, strftime(placed_on, '%Y-%m') AS placed_on_month FROM source.orders)"
            connection.execute(f"COPY {rows} TO '{folder}/orders' (FORMAT {format}, PARTITION_BY placed_on_month)")
        else:
            connection.execute(f"COPY source.orders TO '{folder}/orders.{format}'")

    return work


def _fingerprint(folder, format):
    """As `workload.fingerprint`, over the files."""
    import duckdb

    values = """id, customer_id, status, amount::decimal(12, 2), floor(ratio * 1e15)::bigint, is_gift::int, placed_on,
        strftime(updated_at, '%Y-%m-%d %H:%M:%S.%f'), email, note"""
    mark = f"('0x' || left(md5(concat_ws('|', {values})), 8))::bigint"
    return duckdb.sql(f"SELECT count(*), sum({mark}) FROM '{folder}/**/*.{format}'").fetchall()[0]


def _trials(bench, rows):
    from .harness import PEERS

    with bench.database("postgres", "source") as source:
        expected = workload.fingerprint(workload.fill(source, rows))

        def trial(tool, format, **options):
            bench.settle(source)
            with tempfile.TemporaryDirectory() as folder:
                arguments = json.dumps({"source": source.id, "folder": folder, "format": format, **options})
                command = [PEERS if tool == "duckdb" else sys.executable, "-m", __name__, tool, arguments]
                done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
                assert done.returncode == 0, done.stderr
                assert _fingerprint(folder, format) == expected, f"{tool} made an unequal copy"
                return json.loads(done.stdout.splitlines()[-1])

        yield trial


def export(bench):
    jobs = {name: {"format": format} for format, name in FORMATS.items()}
    jobs["Parquet, a folder per month"] = {"format": "parquet", "partition_by": "month(placed_on)"}
    for trial in _trials(bench, bench.rows):
        for name, options in jobs.items():
            trials = {"ours": partial(trial, "streams", **options), "DuckDB": partial(trial, "duckdb", **options)}
            bench.compare(f"Export, PostgreSQL to {name}", trials)


def export_memory(bench):
    for trial in _trials(bench, 10 * bench.rows):
        for format, name in FORMATS.items():
            job = f"Export of {10 * bench.rows:,} rows, PostgreSQL to {name}"
            bench.compare(job, {"ours": partial(trial, "streams", format)}, once=["ours"])


JOBS = {job.__name__: job for job in (export, export_memory)}

if __name__ == "__main__":
    work = globals()[sys.argv[1]](**json.loads(sys.argv[2]))
    before, started = _megabytes("VmRSS"), time.perf_counter()
    work()
    print(json.dumps([time.perf_counter() - started, _megabytes("VmHWM") - before]))
