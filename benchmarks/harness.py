"""Servers, timing and the table of results."""

import json
import statistics
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.databases import KINDS
from tests.support.servers import MariaDb, Postgres

PEERS = Path(__file__).parents[1] / ".venv-peers/bin/python"


class Bench(ExitStack):
    """A source PostgreSQL, a target PostgreSQL and a MariaDB, all durable, as in production."""

    def __init__(self, rows, repeats):
        super().__init__()
        self.rows, self.repeats = rows, repeats

    def __enter__(self):
        roomy = ("max_wal_size=8GB", "checkpoint_timeout=1h")
        self.ports = {
            ("postgres", "source"): self.enter_context(Postgres("wal_level=logical", *roomy)).port,
            ("postgres", "target"): self.enter_context(Postgres(*roomy)).port,
        }
        mariadb = self.enter_context(MariaDb("innodb-buffer-pool-size=2G", "innodb-log-file-size=1G"))
        self.ports |= {("mariadb", role): mariadb.port for role in ("source", "target")}
        print("| Job | Tool | Seconds | Peak MB above imports | Time against ours |\n| --- | --- | --: | --: | --: |")
        return self

    @contextmanager
    def database(self, engine, role):
        db = KINDS[engine](engine, self.ports[engine, role])
        try:
            yield db
        finally:
            db.close()

    def settle(self, target):
        """Keep one run's writes from being charged to the next."""
        if target.engine == "postgres":
            target.run("CHECKPOINT")
        subprocess.run("sync")

    def time(self, tool, source, target, **options):
        self.settle(target)
        python = PEERS if tool in ("duckdb", "dlt") else sys.executable
        arguments = json.dumps({"source": source.id, "target": target.id, **options})
        done = subprocess.run(
            [python, Path(__file__).with_name("contenders.py"), tool, arguments], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    def compare(self, job, trials, once=()):
        """`trials` maps each tool, ours first, to a function that runs it once. They take turns."""
        results = {tool: [] for tool in trials}
        for repeat in range(self.repeats):
            for tool, trial in trials.items():
                if repeat == 0 or tool not in once:
                    results[tool].append(trial())
        ours = None
        for tool, runs in results.items():
            seconds = statistics.median(seconds for seconds, _ in runs)
            memory = "" if runs[0][1] is None else f"{max(memory for _, memory in runs):.0f}"
            ratio = f"{seconds / ours:.2f}x" if ours else ""
            print(f"| {'' if ours else job} | {tool} | {seconds:.2f} | {memory} | {ratio} |", flush=True)
            ours = ours or seconds
