"""python -m benchmarks [JOB ...] prints the figures of docs/benchmarks.md."""

import argparse
import os
import tempfile

from .harness import Bench
from .jobs import JOBS

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}; by default, all")
parser.add_argument("--rows", type=int, default=1_000_000)
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()
if unknown := set(arguments.jobs) - JOBS.keys():
    parser.error(f"no such job: {', '.join(unknown)}")
with tempfile.TemporaryDirectory() as home, Bench(arguments.rows, arguments.repeats) as bench:
    os.environ["AIRFLOW_HOME"] = home
    for name in arguments.jobs or JOBS:
        JOBS[name](bench)
