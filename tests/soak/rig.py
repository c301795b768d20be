"""The soak's own servers, disks and workers, which last for all of its runs."""

import json
import os
import platform
import shutil
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from unittest.mock import patch

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from airflow_streams_provider import Files
from tests.support.databases import ANALYTIC, DRIVER_ERRORS
from tests.support.kinds import KINDS
from tests.support.servers import MariaDb, MySql, Postgres

from .relay import Relay
from .shaping import KEY_CONNECTION
from .worker import Worker

HAS_MYSQL = platform.machine() == "x86_64"  # emulated, it would take hours
_MYSQL_OPTIONS = ("innodb-flush-method=nosync", "innodb-doublewrite=0", "innodb-buffer-pool-size=32M", "local-infile")
_SERVERS = {
    "postgres": lambda: Postgres("fsync=off", "wal_level=logical", "shared_buffers=16MB", "autovacuum=off"),
    "mariadb": lambda: MariaDb(*_MYSQL_OPTIONS, "innodb-log-file-size=8M"),
    **({"mysql": lambda: MySql(*_MYSQL_OPTIONS)} if HAS_MYSQL else {}),
}


class Disk:
    """A small tmpfs on a folder. Without the right to mount one, it is the plain folder, and can't be filled."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self._ballast = folder, folder / "ballast"
        mount = ["mount", "-t", "tmpfs", "-o", "size=48m,mode=700", "tmpfs", folder]
        self.is_small = subprocess.run(mount, capture_output=True).returncode == 0

    def fill(self, leaving):
        with self._ballast.open("wb") as file, suppress(OSError):  # others write meanwhile
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(self.folder).free - leaving)

    def free(self):
        self._ballast.unlink(missing_ok=True)

    def close(self):
        if self.is_small:
            subprocess.run(["umount", "--lazy", self.folder], check=True)


class Database:
    """One end of a route."""

    commits_each_table_alone = False

    def __init__(self, db, disk=None):
        self.db, self.engine, self.disk = db, db.engine, disk

    def address(self, scenario):
        return self.db.id

    def clear(self):
        if self.engine == "postgres":
            self.db.run(f"SELECT pg_drop_replication_slot(slot_name) {self._SLOTS}")
            self.db.run(*(f"DROP PUBLICATION {name}" for (name,) in self.db.rows("SELECT pubname FROM pg_publication")))
        cascade = " CASCADE" * (self.engine == "postgres")
        for table in sorted(self.db.every_table(), key=lambda name: not self.db.foreign_keys(name)):
            self.db.run(f"DROP TABLE {self.db.quote(table)}{cascade}")
        if self.engine == "sqlite":
            self.db.run("VACUUM")  # or its free pages would let it write on a full disk

    def create(self, name, columns):
        self.db.run(f"CREATE TABLE {name} ({columns})", f"CREATE INDEX {name}_by_day ON {name} (day)")

    def put(self, tables, scenario):
        self.db.run(*(f"DELETE FROM {name}" for name in reversed(tables)))
        for name, rows in tables.items():
            self.db.insert(name, rows)

    def look(self, names, select="SELECT id, day, note FROM {}"):
        """The rows that a reader sees now, in those tables for which it need not wait."""
        waits = {"postgres": "SET lock_timeout = {}", "sqlite": "PRAGMA busy_timeout = {}"}
        wait, seen = waits.get(self.engine, "SET lock_wait_timeout = {} DIV 1000"), {}
        self.db.run(wait.format(5))
        with suppress(*DRIVER_ERRORS):
            present = self.db.every_table()
            for name in names:
                seen[name] = _as_text(self.db.rows(select.format(name)) if name in present else ())
        self.db.run(wait.format(20_000))
        return seen

    def is_publishing(self):
        return False

    def contents(self):
        return self.db.contents()

    def sessions(self):
        if self.engine == "postgres":
            query = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            return self.db.rows(f"SELECT backend_type, state, query FROM {query}")
        query = "information_schema.processlist WHERE db = database() AND id <> connection_id()"
        return [] if self.engine == "sqlite" else self.db.rows(f"SELECT command, info FROM {query}")

    _SLOTS = "FROM pg_replication_slots WHERE database = current_database()"

    def holdings(self):
        """What is held for a stream or a task, besides tables and connections."""
        if self.engine == "postgres":
            kinds = f"'slot' {self._SLOTS}", "'publication' FROM pg_publication", "gid FROM pg_prepared_xacts"
            return sorted(name for kind in kinds for (name,) in self.db.rows(f"SELECT {kind}"))
        if self.engine == "sqlite":
            return [path.name for path in self.db.place.glob(f"{self.db.name}.db?*")]
        return self.db.rows("XA RECOVER")


class Analytic(Database):
    """What DuckDB and the lakes share."""

    def clear(self):
        self.db.drop(), self.db.create()

    def create(self, name, columns):
        self.db.run(f"CREATE TABLE {name} ({columns.partition(', CONSTRAINT')[0]})")  # it has no cascades

    def look(self, names, select="SELECT id, day, note FROM {}"):
        present = self.db.every_table()
        return {name: _as_text(self.db.rows(select.format(name)) if name in present else ()) for name in names}


class DuckDbFile(Analytic):
    def look(self, *arguments):
        try:
            with self.db.kept_open():
                return super().look(*arguments)
        except duckdb.IOException as error:
            assert "lock" in str(error)  # a writer keeps all other processes out
            return {}

    def sessions(self):
        """The file's lock stands for a connection."""
        return [] if self.look(["any"]) else ["a lock"]

    def holdings(self):
        return [path.name for path in self.db.place.glob(f"{self.db.path.name}?*")]


class Lake(Analytic):
    commits_each_table_alone = True

    def sessions(self):
        return []

    def holdings(self):
        return [path for path in self.db.files() if "/work/" in path]


class Folder:
    engine = "files"
    commits_each_table_alone = False

    def __init__(self, path, disk=None):
        self.path, self.disk = path, disk

    def address(self, scenario):
        by_day = {"partition_by": "day(day)"} if self.disk and scenario.partitioned else {}
        return Files(f"{self.path}/", format=scenario.format, **by_day)

    def clear(self):
        shutil.rmtree(self.path, ignore_errors=True)

    def create(self, name, columns):
        self.path.mkdir(exist_ok=True)

    def put(self, tables, scenario):
        write = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}[scenario.format]
        for name, rows in tables.items():
            table = pa.table(dict(zip(("id", "day", "note", "extra"), zip(*rows, strict=True), strict=True)))
            write(table.set_column(1, "day", table["day"].cast(pa.date32())), self.path / f"{name}.{scenario.format}")

    def _read(self, name):
        for path in self.path.glob(f"{name}/**/*.*"):
            table = pyarrow.csv.read_csv(path) if path.suffix == ".csv" else pyarrow.parquet.ParquetFile(path).read()
            yield from zip(*table.to_pydict().values(), strict=True)

    def look(self, names, tenant=None):
        """`tenant` chooses a shard, whose column is the first."""
        if tenant:
            return {name: _as_text(row[1:4] for row in self._read(name) if row[0] == tenant) for name in names}
        return {name: _as_text(row[:3] for row in self._read(name)) for name in names}

    def is_publishing(self):
        """No store moves several files at one stroke."""
        return any(self.path.glob("_streams_ledger/work/*.commit"))

    def contents(self):
        tables = [path.name for path in self.path.glob("[!_]*")]
        return {name: sorted(self._read(name), key=repr) for name in tables}

    def sessions(self):
        return []

    def holdings(self):
        return [path.name for path in self.path.glob("_streams_ledger/work/*")]


_ENDS = {"duckdb": DuckDbFile, "delta": Lake, "iceberg": Lake}


def _as_text(rows):
    return Counter(tuple(map(str, row)) for row in rows)


class Rig(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._idle, self._databases = folder, [], []
        self.temporary = folder / "temporary"
        self.servers = {engine: new() for engine, new in _SERVERS.items()}
        self.source, self.target = cache(self._source), cache(self._target)

    def __enter__(self):
        with ExitStack() as stack, ThreadPoolExecutor() as pool:
            list(pool.map(stack.enter_context, self.servers.values()))
            self.push(stack.pop_all())
        self.relays = {engine: self._own(Relay(server.port)) for engine, server in self.servers.items()}
        self.disk = self._own(Disk(self._folder / "local-disk"))
        self.enter_context(patch.dict(os.environ, KEY_CONNECTION))
        self.callback(self.dismiss_workers)
        return self

    def _own(self, thing):
        return self.enter_context(closing(thing))

    def _database(self, engine, folder):
        db = KINDS[engine](engine, self.servers[engine].port if engine in self.servers else folder)
        self._databases.append(db)
        self.callback(db.drop if engine in ANALYTIC else lambda: db.connection.close())
        return db

    def _source(self, engine):
        if engine == "files":
            return Folder(self._folder / "in")
        return _ENDS.get(engine, Database)(self._database(engine, self._folder))

    def _target(self, engine):
        """Its tables have a disk to themselves."""
        if engine == "files":
            return Folder(self.disk.folder / "out", self.disk)
        db = self._database(engine, self.disk.folder)
        if engine not in self.servers:
            return _ENDS.get(engine, Database)(db, self.disk)
        server = self.servers[engine]
        if engine != "postgres":
            disk = self._own(Disk(server.folder / "data" / db.name))
            return Database(db.run(f"ALTER DATABASE {db.name} CHARACTER SET utf8mb4"), disk)
        disk = self._own(Disk(server.folder / "space"))
        os.chown(disk.folder, server.folder.stat().st_uid, -1)
        db.connection.close()
        db.administer(f"CREATE TABLESPACE small LOCATION '{disk.folder}'")
        db.administer(f"ALTER DATABASE {db.name} SET TABLESPACE small")
        db.connection = db.connect()
        return Database(db, disk)

    def environment(self, relayed=False):
        found = {name: value for name, value in os.environ.items() if name.startswith("AIRFLOW")}
        for db in self._databases:
            if relayed and db.engine in self.relays:
                settings = db.settings() | {"port": self.relays[db.engine].port}
                found[f"AIRFLOW_CONN_{db.id.upper()}"] = json.dumps(settings)
        return found | {"TMPDIR": str(self.temporary)}

    def restart(self, engine, *, crash):
        self.servers[engine].stop(crash=crash)
        self.servers[engine].start()
        for db in self._databases:
            if db.engine == engine:
                db.connection.close()
                db.connection = db.connect()

    def revive(self):
        """InnoDB may end its server when the disk is full."""
        for engine, server in self.servers.items():
            if not server.is_ready():
                print((server.folder / "log").read_text(errors="replace")[-6000:])
                self.restart(engine, crash=True)

    @contextmanager
    def worker(self):
        """One that has run other tasks before, so that what it fails to release shows."""
        worker = self._idle.pop() if self._idle else Worker()
        try:
            yield worker
        except BaseException:
            worker.is_spent = True
            raise
        finally:
            worker.close() if worker.is_spent else self._idle.append(worker)

    def dismiss_workers(self):
        while self._idle:
            self._idle.pop().close()


def settled(probe, expected=()):
    """What the probe finds, once it is as expected or after some seconds."""
    deadline = time.monotonic() + 10
    while (found := probe()) != list(expected) and time.monotonic() < deadline:
        time.sleep(0.01)
    return found
