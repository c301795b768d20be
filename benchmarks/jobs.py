"""The benchmarks. Each timed run is checked for equal contents."""

import os
import tempfile
from datetime import datetime
from functools import partial

from . import files_in, files_out, workload
from .cdc import cdc, cdc_lag, cdc_memory
from .interfaces import interfaces
from .workload import NAMES

KEEP = {"schema_policy": "create_missing_only"}


def _routes(bench, rows):
    """Yields each route's name, and a function that loads a new target with some tool."""
    for source_engine in NAMES:
        with bench.database(source_engine, "source") as source:
            expected = workload.fingerprint(workload.fill(source, rows))

            def load(target_engine, tool, filled=False, infile=True, source=source, expected=expected, **options):
                with bench.database(target_engine, "target") as target:
                    if filled:
                        workload.fill(target, rows)
                    elif tool != "streams":
                        workload.create(target)
                    if target_engine == "mariadb":
                        target.run(f"SET GLOBAL local_infile = {int(infile)}")
                    result = bench.time(tool, source, target, **options)
                    assert workload.fingerprint(target) == expected, f"{tool} made an unequal copy"
                    return result

            for target_engine in NAMES:
                yield f"{NAMES[source_engine]} to {NAMES[target_engine]}", partial(load, target_engine)


def load(bench):
    for route, trial in _routes(bench, bench.rows):
        trials = {
            "ours": partial(trial, "streams"),
            "ours, a phase at a time": partial(trial, "streams", interface="phases"),
        }
        if route == "PostgreSQL to MariaDB":
            refresh = partial(trial, "streams", filled=True, **KEEP, write_mode="truncate_and_load")
            refresh = partial(refresh, table={"types": {"note": "text"}})  # narrower than the LONGTEXT we would create
            trials["ours, `local_infile` off"] = partial(trial, "streams", infile=False)
            trials |= {"ours, refresh by swap": refresh, "ours, refresh in place": partial(refresh, keep_readable=True)}
        trials |= {"DuckDB": partial(trial, "duckdb"), "`GenericTransfer`": partial(trial, "generic_transfer")}
        bench.compare(f"Load, {route}", trials, once=["`GenericTransfer`"])


def memory(bench):
    for route, trial in _routes(bench, 10 * bench.rows):
        bench.compare(f"Load of {10 * bench.rows:,} rows, {route}", {"ours": partial(trial, "streams")}, once=["ours"])


def upsert(bench):
    # dlt would report its use to its makers, and wants a password even where the server does not.
    os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "DESTINATION__POSTGRES__CREDENTIALS__PASSWORD": "unused"}
    with bench.database("postgres", "source") as source:
        expected = workload.fingerprint(workload.fill(source, bench.rows))

        def trial(tool):
            with bench.database("postgres", "target") as target, tempfile.TemporaryDirectory() as state:
                options = {"state": state} if tool == "dlt" else {**KEEP, "write_mode": "upsert"}
                bench.time(tool, source, target, **options)
                target.run("UPDATE orders SET amount = amount + 1 WHERE id % 10 = 3", "VACUUM ANALYZE")
                result = bench.time(tool, source, target, **options)
                assert workload.fingerprint(target) == expected, f"{tool} made an unequal copy"
                return result

        bench.compare(
            "Upsert with 10% changed, PostgreSQL", {"ours": partial(trial, "streams"), "dlt": partial(trial, "dlt")}
        )


def incremental(bench):
    """The last 10,000 rows, which lie about a second apart, against a target of two sizes."""
    for engine in NAMES:
        for rows in (bench.rows // 10, bench.rows * 10):
            with bench.database(engine, "source") as source, bench.database(engine, "target") as target:
                for db in (source, target):
                    workload.fill(db, rows).run("CREATE INDEX by_time ON orders (updated_at)")
                start = source.value(f"SELECT updated_at FROM orders WHERE id = {rows - 9_999}")
                window = {"window_start": str(start), "window_end": str(datetime(2026, 1, 1))}
                cursor = {"table": {"cursor": "updated_at", "lookback": 10_002}, "write_mode": "upsert"}
                bench.time("streams", source, target, **KEEP, **cursor)

                def trial(source=source, target=target, rows=rows, **options):
                    changed = f"(SELECT * FROM orders WHERE id > {rows - 10_000}) AS recent"
                    source.run(f"UPDATE orders SET amount = amount + 1 WHERE id > {rows - 10_000}")
                    result = bench.time("streams", source, target, **KEEP, **options)
                    assert workload.fingerprint(target, changed) == workload.fingerprint(source, changed)
                    return result

                by_window = partial(trial, table={"window": "updated_at"}, write_mode="replace_window", **window)
                trials = {"ours, by window": by_window, "ours, by cursor": partial(trial, **cursor)}
                bench.compare(f"10,000 rows into {rows:,}, {NAMES[engine]}", trials)


def small(bench):
    for engine in NAMES:
        for tables in (1, 500):
            with bench.database(engine, "source") as source:
                for number in range(tables):
                    workload.create(source, f"orders_{number}")
                    source.run(f"INSERT INTO orders_{number} {workload.rows_from(source, 1, 1)}")

                def trial(source=source, engine=engine):
                    with bench.database(engine, "target") as target:
                        result = bench.time("streams", source, target)
                        assert all(target.all(table) == source.all(table) for table in source.tables())
                        return result

                bench.compare(f"{tables} one-row table{'s' * (tables > 1)}, {NAMES[engine]}", {"ours": trial})


_ALL = (
    load,
    upsert,
    small,
    interfaces,
    incremental,
    cdc,
    cdc_lag,
    memory,
    cdc_memory,
    *files_in.JOBS,
    *files_out.JOBS.values(),
)
JOBS = {job.__name__: job for job in _ALL}
