"""The libraries of an extra are imported only by a stream that uses them, and a missing one is named."""

import os
import subprocess
import sys

from tests.support.databases import ANALYTIC

SCRIPT = """
import sys

for name in ("deltalake", "pyiceberg", "airflow.providers.duckdb.hooks", "airflow.providers.apache.iceberg.hooks"):
    sys.modules[name] = None  # importing it now fails, as it does where it is not installed

from airflow_streams_provider import ConfigError, Database, Files, Stream

rows = {"source": [{"id": 1}], "tables": ["t"]}
Stream(**rows, target=Files("plain/")).run()
Stream(source=Files("plain/"), target=Files("t.csv")).run()
for target in ("t.duckdb", Files("lake/", format="delta"), Database("catalog", schema="lake")):
    try:
        Stream(**rows, target=target).run()
    except ConfigError as error:
        print(error)
"""


def test_without_the_analytic_extras_other_streams_run_and_each_extra_is_named(tmp_path):
    catalog = '{"conn_type": "iceberg", "extra": {"type": "sql", "uri": "sqlite:///catalog.db"}}'
    variables = os.environ | {"AIRFLOW_CONN_CATALOG": catalog}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=variables, text=True)

    assert all(f"[{extra}]" in output for extra in ANALYTIC), output
    assert sorted(path.name for path in tmp_path.iterdir() if not path.name.startswith(("_", "."))) == [
        "plain",
        "t.csv",
    ]
