"""Runs a task in a process of its own, which can signal itself beside a chosen statement."""

import multiprocessing
import os
import re
import sys
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from signal import raise_signal

from airflow_streams_provider import StreamError
from airflow_streams_provider.engines.generic.session import GenericSession
from airflow_streams_provider.engines.lake.delta.catalog import DeltaCatalog
from airflow_streams_provider.engines.lake.iceberg.catalog import IcebergCatalog
from airflow_streams_provider.engines.mysql.session import MySqlSession
from airflow_streams_provider.engines.postgres.session import PostgresSession
from airflow_streams_provider.engines.sql.duckdb.session import DuckdbSession
from airflow_streams_provider.engines.sqlite.session import SqliteSession
from tests.support.databases import LAKES

from .tables import try_task

FAILED = 3
DURABLE = r"COMMIT|CREATE (?!TEMP)|DROP|ALTER|RENAME|TRUNCATE|ANALYZE"
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        "tests.support.firebird",  # its provider must be on the path before Airflow is imported
        __name__,
        "airflow_streams_provider.connections",
        "airflow_streams_provider.transfer.runner",
        "airflow_streams_provider.engines.sql.expressions",
        "airflow_streams_provider.engines.files.write",
        "airflow_streams_provider.transfer.cdc.replication",
        *(f"airflow_streams_provider.engines.{name}.connect" for name in ("postgres", "mysql", "sqlite", "generic")),
        *(f"airflow_streams_provider.engines.{name}.changes" for name in ("postgres.cdc", "mysql")),
        "tests.cdc.test_histories",
        *(f"airflow_streams_provider.engines.{name}.connect" for name in ("postgres", "mysql", "sqlite", "generic")),
        "airflow_streams_provider.engines.generic.vendors.standard",
        *(f"sqlalchemy.dialects.{name}" for name in ("postgresql", "mysql")),
        *(f"airflow.sdk.{name}" for name in ("io", "execution_time.context", "execution_time.supervisor")),
        "pandas",
        *(f"airflow_streams_provider.engines.{name}" for name in ("duckdb.connect", "lake.read", "lake.write")),
        *("deltalake", "pyiceberg.catalog.sql", "pyiceberg.io.pyarrow"),
        *(f"airflow.providers.{name}.hooks.{name}" for name in ("postgres", "mysql", "sqlite")),
    ]
)


def signal_at(statement, point, signal):
    """Point 0 is before the first statement that matches, 1 after it, 2 before the second, and so on."""
    points = count()

    def wrap(method):
        def wrapped(session, sql):
            matches = isinstance(sql, str) and re.match(statement, sql)
            if matches and next(points) == point:
                raise_signal(signal)
            result = method(session, sql)
            if matches and next(points) == point:
                raise_signal(signal)
            return result

        return wrapped

    for kind in (PostgresSession, MySqlSession, SqliteSession, GenericSession, DuckdbSession):
        kind.run = wrap(kind.run)
    PostgresSession.script = wrap(PostgresSession.script)


def around_lake_commits(reach):
    """Calls `reach` before and after each table's commit, which its library makes out of an audit hook's sight."""

    def wrap(method):
        def wrapped(catalog, commit):
            reach()
            method(catalog, commit)
            reach()

        return wrapped

    for kind in (DeltaCatalog, IcebergCatalog):
        kind.commit = wrap(kind.commit)


def signal_in_lake(folder, point, signal):
    """A point lies before each file in the folder is renamed or removed, and around each table's commit."""
    points = count()

    def reach():
        if next(points) == point:
            raise_signal(signal)

    def audit(event, arguments):
        if event in ("os.rename", "os.remove") and str(arguments[0]).startswith(str(folder)):
            reach()

    around_lake_commits(reach)
    sys.addaudithook(audit)


def trap_at(target, statement, point, signal):
    """A lake's commit is no statement."""
    if target.engine in LAKES:
        return partial(signal_in_lake, target.path, point, signal)
    return statement, point, signal


def _work(environment, source, target, options, attempt, trap, peak):
    os.environ.update(environment)
    if callable(trap):
        trap()
    elif trap:
        signal_at(*trap)
    try:
        try_task(source, target, options, **attempt)
    except StreamError:
        sys.exit(FAILED)
    if peak is not None:
        peak.value = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


@contextmanager
def worker(source, target, options, trap=None, peak=None, **attempt):
    ids = source.id, target.id  # which may add variables
    arguments = dict(os.environ), *ids, options, attempt, trap, peak
    process = _processes.Process(target=_work, args=arguments)
    process.start()
    try:
        yield process
    finally:
        if process.is_alive():
            process.kill()
        process.join()


def exit_code(process):
    process.join()
    return process.exitcode


def is_stopped(process):
    return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def peak_megabytes(source, target, options):
    peak = _processes.RawValue("i")
    with worker(source, target, options, peak=peak, task=None) as process:
        assert exit_code(process) == 0
    return peak.value
