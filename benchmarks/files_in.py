"""Files and DataFrames into PostgreSQL. Run as a program, it is one contender: see `contenders`."""

import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

from . import workload
from .contenders import _settings, connect_duckdb, contend, measure

FORMATS = {"csv": "CSV", "parquet": "Parquet"}
KEEP = {"schema_policy": "create_missing_only"}
ROWS_PER_GB = 7_000_000  # of the workload as CSV


def streams(target, path, frame=False, **options):
    import pandas as pd

    from airflow_streams_provider import Files, Stream, Table

    modules = ("connections", "transfer.runner", "engines.postgres", "engines.files.read", "engines.frames.frame")
    for module in (*modules, "engines.frames.duck"):
        import_module(f"airflow_streams_provider.{module}")
    for module in ("airflow.providers.postgres.hooks.postgres", "airflow.sdk.io"):
        import_module(module)
    source = pd.read_parquet(path) if frame else Files(path)
    return Stream(source=source, target=target, tables=[Table("orders", primary_key="id")], **KEEP, **options).run


def duckdb(target, path):
    connection = connect_duckdb()

    def work():
        address = "host={host} port={port} user={login} dbname={schema}".format(**_settings(target))
        connection.execute(f"ATTACH '{address}' AS target (TYPE postgres)")
        connection.execute(f"INSERT INTO target.orders SELECT * FROM '{path}'")

    return work


def to_sql(target, path):
    import pandas as pd
    from sqlalchemy import create_engine

    engine = create_engine("postgresql+psycopg2://{login}@{host}:{port}/{schema}".format(**_settings(target)))
    return partial(pd.read_parquet(path).to_sql, "orders", engine, if_exists="append", index=False, chunksize=10_000)


def _save(db, folder):
    """The workload as a file of each format, written without our code."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pyarrow import csv

    select = "SELECT id, customer_id, status, amount, ratio, is_gift::text, placed_on, updated_at, email, note"
    sql = f"COPY ({select} FROM orders) TO STDOUT (FORMAT csv, HEADER)"
    with Path(folder, "orders.csv").open("wb") as file, db.connection.cursor().copy(sql) as copy:
        file.writelines(copy)
    types = {"customer_id": pa.int32(), "amount": pa.decimal128(12, 2), "updated_at": pa.timestamp("us")}
    options = csv.ConvertOptions(column_types=types, strings_can_be_null=True)
    batches = csv.open_csv(f"{folder}/orders.csv", csv.ReadOptions(block_size=2**24), convert_options=options)
    with pq.ParquetWriter(f"{folder}/orders.parquet", batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _trials(bench, rows):
    with tempfile.TemporaryDirectory() as folder:
        with bench.database("postgres", "source") as source:
            expected = workload.fingerprint(workload.fill(source, rows))
            _save(source, folder)

        def trial(tool, format, exists=True, **options):
            with bench.database("postgres", "target") as target:
                if exists:
                    workload.create(target)
                bench.settle(target)
                result = contend(__name__, tool, target=target.id, path=f"{folder}/orders.{format}", **options)
                assert workload.fingerprint(target) == expected, f"{tool} made an unequal copy"
                return result

        yield trial, Path(folder, "orders.csv").stat().st_size


def files_in(bench):
    for trial, _ in _trials(bench, bench.rows):
        for format, name in FORMATS.items():
            trials = {
                "ours": partial(trial, "streams", format),
                "ours, into a new table": partial(trial, "streams", format, exists=False),
                "DuckDB": partial(trial, "duckdb", format),
            }
            bench.compare(f"{name} to PostgreSQL", trials)


def frame_in(bench):
    for trial, _ in _trials(bench, bench.rows):
        trials = {"ours": partial(trial, "streams", "parquet", frame=True)}
        trials["`DataFrame.to_sql`"] = partial(trial, "to_sql", "parquet")
        bench.compare("DataFrame to PostgreSQL", trials, once=["`DataFrame.to_sql`"])


def files_in_memory(bench):
    """2 GB of CSV at the default number of rows."""
    for trial, size in _trials(bench, 2 * ROWS_PER_GB * bench.rows // 1_000_000):
        for format, name in FORMATS.items():
            job = f"{name} to a new PostgreSQL table, {size / 1e9:.1f} GB as CSV"
            bench.compare(job, {"ours": partial(trial, "streams", format, exists=False)}, once=["ours"])


JOBS = (files_in, frame_in, files_in_memory)

if __name__ == "__main__":
    measure(globals())
