"""The same load through each interface, as whole commands: with Python's and Airflow's start-up."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from . import workload

DAGS = """
from airflow.sdk import DAG
from airflow_streams_provider import LoadOperator, StreamTaskGroup

ends = {"source": "{{ var.value.source }}", "target": "{{ var.value.target }}", "schema_policy": "fail_if_exists"}
with DAG("operator"):
    LoadOperator(task_id="load", **ends)
with DAG("group"):
    StreamTaskGroup("load", **ends)
"""
PYTHON = "import sys; from airflow_streams_provider import Stream; Stream(source=sys.argv[1], target=sys.argv[2]).run()"


def interfaces(bench):
    airflow = [sys.executable, "-m", "airflow"]
    commands = {
        "`Stream.run()`": lambda *ends: [sys.executable, "-c", PYTHON, *ends],
        "`airflow-streams copy`": lambda *ends: [Path(sys.executable).with_name("airflow-streams"), "copy", *ends],
        "`LoadOperator`, in `airflow dags test`": lambda *_: [*airflow, "dags", "test", "operator"],
        "`StreamTaskGroup`, in `airflow dags test`": lambda *_: [*airflow, "dags", "test", "group"],
    }
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "dags.py").write_text(DAGS)
        settings = {"AIRFLOW__CORE__DAGS_FOLDER": folder, "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
        subprocess.run([*airflow, "db", "migrate"], env=os.environ | settings, check=True, capture_output=True)

        def trial(source, command):
            with bench.database("postgres", "target") as target:
                ends = {"AIRFLOW_VAR_SOURCE": source.id, "AIRFLOW_VAR_TARGET": target.id}
                started = time.perf_counter()
                subprocess.run(
                    command(source.id, target.id), env=os.environ | settings | ends, check=True, capture_output=True
                )
                seconds = time.perf_counter() - started
                assert workload.fingerprint(target) == workload.fingerprint(source)
                return seconds, None

        for rows in (1, bench.rows):
            with bench.database("postgres", "source") as source:
                workload.fill(source, rows)
                trials = {name: partial(trial, source, command) for name, command in commands.items()}
                bench.compare(f"Whole command, {rows:,} row{'s' * (rows > 1)}, PostgreSQL", trials, once=trials)
