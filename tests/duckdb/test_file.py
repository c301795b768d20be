"""One process at a time may write a DuckDB file, and none may read it meanwhile."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from airflow_streams_provider import ConfigError, Database, PolicyError, StreamError, Table, TransientError
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.engines.duckdb import file
from airflow_streams_provider.engines.duckdb.session import FileSyntax
from tests.support.duckdb_files import open_duckdb
from tests.support.streams import UPSERT, run, stream

ROWS = [(1, "one"), (2, "two")]
SHARDS = 20
HOLD = "import duckdb, sys; held = duckdb.connect(sys.argv[1], read_only=bool(sys.argv[2])); print(flush=True); input()"
LOAD = """
import sys
from airflow_streams_provider import Stream
for shard in sys.argv[3:]:
    options = {"schema_policy": "create_missing_only", "write_mode": "upsert", "shard": {"shop": shard}}
    Stream(source=sys.argv[1], target=sys.argv[2], **options).run()
"""


@contextmanager
def held(path, *, read_only=False):
    command = [sys.executable, "-c", HOLD, str(path), "yes" * read_only]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield holder
        holder.communicate(b"\n")


def rows_of(path, sql):
    with open_duckdb(path) as connection:
        return connection.execute(sql).fetchall()


def test_a_plan_does_not_create_the_file_and_a_run_leaves_nothing_beside_it(shop, tmp_path):
    planned = stream(shop, str(tmp_path / "new.duckdb"))
    assert 'CREATE TABLE "main"."items"' in str(planned.plan())
    with pytest.raises(PolicyError, match="missing in the target"):
        run(shop, str(tmp_path / "new.duckdb"), schema_policy="ignore")
    assert not list(tmp_path.iterdir())
    planned.run()
    assert [path.name for path in tmp_path.iterdir()] == ["new.duckdb"]
    assert rows_of(tmp_path / "new.duckdb", "FROM items") == ROWS


def test_a_writer_waits_for_another_process_and_can_be_stopped(shop, duck, monkeypatch):
    waits = threading.Event()
    monkeypatch.setattr(file, "_last_changes", lambda _: waits.set())
    with ThreadPoolExecutor() as pool:
        with held(duck.path) as holder:
            with monkeypatch.context() as patch, pytest.raises(TransientError, match=f"process {holder.pid}.*Close it"):
                patch.setattr(file, "LOCK_WAIT_SECONDS", 0.2)
                run(shop, duck)
            waits.clear()
            stopped = stream(shop, duck)
            runner = stopped.runner()
            waiting = pool.submit(runner.run, Job(stopped))
            assert waits.wait(60)
            runner.cancel()
            with pytest.raises(StreamError, match="stopped"):
                waiting.result()
            waits.clear()
            waiting = pool.submit(run, shop, duck)
            assert waits.wait(60)
        waiting.result()
    assert duck.all("items") == ROWS


def test_a_source_is_read_beside_other_readers_and_is_not_changed(shop, duck, other):
    run(shop, other)
    before = other.path.read_bytes()
    with held(other.path, read_only=True):
        assert run(other, duck, verify_after=True)["verification"]["equal"]
    assert other.path.read_bytes() == before


def test_a_connection_that_the_caller_left_open_is_named(shop, duck, monkeypatch):
    monkeypatch.setattr(file, "_OWN_CONNECTION_SECONDS", 0)
    with duck.open(), pytest.raises(TransientError, match="a DuckDB connection of this process"):
        run(shop, duck)


def test_the_source_and_the_target_may_be_one_file(shop, duck):
    run(shop, duck)
    run(duck, Database(duck.id, schema="copy"), tables=["items"], verify_after=True, **UPSERT)
    assert duck.rows("FROM copy.items") == ROWS
    with pytest.raises(PolicyError, match="same table"):
        run(duck, str(duck.path), tables=["items"], **UPSERT)


def test_tasks_of_one_process_all_succeed_in_a_file_that_none_has_created(shop, tmp_path):
    path = tmp_path / "shards.duckdb"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: run(shop, str(path), shard={"shop": n}, **UPSERT), range(4)))
    assert rows_of(path, "SELECT count(*), count(DISTINCT shop) FROM items") == [(8, 4)]


@pytest.mark.skipif(not os.environ.get("STREAMS_SOAK"), reason="starts several interpreters")
def test_twenty_shards_in_several_processes_all_succeed(shop, tmp_path):
    path = tmp_path / "shards.duckdb"
    shards = [f"s{number}" for number in range(SHARDS)]
    loads = [subprocess.Popen([sys.executable, "-c", LOAD, shop.id, path, *shards[at::5]]) for at in range(5)]
    assert [load.wait() for load in loads] == [0] * 5
    assert rows_of(path, "SELECT count(*), count(DISTINCT shop) FROM items") == [(2 * SHARDS, SHARDS)]


def test_what_is_no_duckdb_file_is_named_and_left_alone(shop, duck, tmp_path):
    shutil.copy(shop.path, tmp_path / "old.duckdb")
    (tmp_path / "empty.duckdb").touch()
    (tmp_path / "text.duckdb").write_text("id,name\n" * 2000)
    for name, problem in (("old", "a SQLite database.*Rename it"), ("empty", "is empty"), ("text", "not a DuckDB")):
        path = tmp_path / f"{name}.duckdb"
        before = path.read_bytes()
        for ends in ((shop, str(path)), (str(path), duck)):
            with pytest.raises(ConfigError, match=problem):
                run(*ends)
        assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"host": ""}, "names no local DuckDB file"),
        ({"host": ":memory:"}, "names no local DuckDB file"),
        ({"host": "/no/such/folder/x.duckdb"}, "no folder"),
        ({"extra": {"read_only": True}}, "read-only"),
        ({"extra": {"memory_limit": "much"}}, "Check the extras"),
        ({"extra": {"extensions": ["excel"]}}, "'excel' is not installed"),
    ],
)
def test_a_connection_that_cannot_work_is_refused(shop, duck, tmp_path, changes, problem):
    extra = {"extension_directory": str(tmp_path), **changes.get("extra", {})}
    with pytest.raises(PolicyError, match=problem):
        run(shop, duck.register(**changes | {"extra": extra}))


def test_memory_is_limited_unless_the_connection_says_otherwise_and_nothing_is_downloaded(duck, other):
    settings = "current_setting('memory_limit') AS memory, current_setting('autoinstall_known_extensions') AS installs"
    table = Table("settings", query=f"SELECT {settings}")
    run(other, duck, tables=[table])
    run(
        other.register(extra={"memory_limit": "1GiB"}),
        duck,
        tables=[table],
        schema_policy="ignore",
        write_mode="append",
    )
    assert duck.all("settings") == [("1.0 GiB", False), ("183.1 MiB", False)]


def test_a_query_with_masked_columns_may_not_spill(duck, other):
    table = Table("t", query="SELECT 'a@b.c' AS email, current_setting('temp_directory') AS folder")
    run(other, duck, tables=[table], mask={"email": "null"})
    assert duck.all("t") == [(None, "")]


@pytest.mark.parametrize("name", ["shop.duckdb", "shop.2027.duckdb", ".shop.duckdb", "main.duckdb", "it's.duckdb"])
def test_a_schema_may_be_named_as_its_file(shop, tmp_path, name):
    path = tmp_path / name
    catalog = FileSyntax(name).catalog
    run(shop, Database(str(path), schema=catalog), verify_after=True)
    assert rows_of(path, f'SELECT current_database(), count(*) FROM "{catalog}"."{catalog}".items') == [(catalog, 2)]
