"""Several connections in one task, and several tasks for one load."""

import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, takewhile
from signal import SIGKILL
from threading import Event

import pytest

from airflow_streams_provider import DataError, Files, PolicyError, Table
from airflow_streams_provider.core.attempt import Attempt
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.transfer import parallel, split
from tests.support.databases import ANALYTIC, SERVERS
from tests.support.servers import program
from tests.support.streams import KEEP, RECREATE, REFRESH, UPSERT, counts, run, stream, warnings

from .tables import ITEMS, make, on, on_postgres, on_servers, refused, rolled_back, try_task
from .workers import DURABLE, exit_code, worker

ROWS = [(n * n, n) for n in range(1, 41)]
STALE = [(1, -1), (4, 2), (5, 5)]
CHILD = f"{ITEMS}, CONSTRAINT up FOREIGN KEY (id) REFERENCES t (id)"
# The options, and whether the target starts with the tables.
CASES = {
    "new": ({}, False),
    "recreate": (RECREATE, True),
    "refresh": (REFRESH, True),
    "upsert": ({**UPSERT, "delete_missing": True}, True),
    "update": ({**KEEP, "write_mode": "update"}, True),
    "append": ({**KEEP, "write_mode": "append", "tables": [Table("t", where="id > 5")]}, True),
    "one table": ({**REFRESH, "tables": "log"}, True),
    "cursor": ({**UPSERT, "tables": [Table("t", cursor="n")]}, True),
}


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setattr(parallel, "ROWS_PER_RANGE", 7)
    monkeypatch.setattr(split, "ROWS_PER_PART", 15)


def fill(db, rows):
    return make(make(make(db, rows), rows, CHILD, "child"), rows, ITEMS, "log")


class Split:
    """The tasks of a split load, without Airflow."""

    def __init__(self, source, target, **options):
        self.stream, self.run = stream(source, target, **options), Attempt().run

    def job(self, task, **attempt):
        return Job(self.stream, Attempt(self.run, task, **attempt))

    def divide(self):
        self.parts = self.stream.runner().divide(self.job("create"))
        return self

    def write(self, *numbers, **attempt):
        parts = [self.parts[number] for number in numbers] or self.parts[::-1]
        self.reports = [self.stream.runner().write_part(self.job(f"write{p['number']}", **attempt), p) for p in parts]
        return self

    def publish(self, **attempt):
        return self.stream.runner().publish(self.job("finalize", **attempt), self.parts[0]["token"])


def in_parts(source, target, **options):
    return Split(source, target, **options).divide().write().publish()


def at_once(source, target, **options):
    return run(source, target, parallelism=3, **options)


both_ways = pytest.mark.parametrize("load", [at_once, in_parts])


def dump(db):
    address = ["-h", "127.0.0.1", "-p", str(db.place), "-U", "postgres", db.name]
    text = subprocess.check_output([program("pg_dump"), "-T", "_streams_ledger", *address], text=True)
    return sorted(line for line in text.splitlines() if not line.startswith("\\"))


def row_counts(report):
    return [{name: n for name, n in table.items() if name.startswith("rows_")} for table in report["tables"]]


@on_servers
@pytest.mark.parametrize("case", CASES)
def test_a_parallel_or_split_load_equals_a_plain_one(new_db, source, engine, case):
    options, filled = CASES[case]
    options = {"tables": ["t", "child"], **options} if case != "upsert" else options
    fill(source, ROWS)
    plain, *others = (fill(new_db(engine), STALE) if filled else new_db(engine) for _ in range(3))
    expected = run(source, plain, **options)
    for load, target in zip((at_once, in_parts), others, strict=True):
        report = load(source, target, **options)
        assert target.contents() == plain.contents()
        assert (row_counts(report), len(report["warnings"])) == (row_counts(expected), len(expected["warnings"]))


@both_ways
@pytest.mark.parametrize(("origin", "engine"), [("postgres", "mariadb"), ("mariadb", "postgres")])
@pytest.mark.parametrize("key", ["word", "day", "price", "word, day"])
def test_ranges_of_any_key_cover_every_row_once(new_db, origin, target, key, load):
    words = ["a", "B", "it's", "\\", "ä", "%", " z", "😀"]
    rows = [(f"{words[n % 8]}{n // (16 if ',' in key else 8)}", f"20{n:02}-01-01", f"{n - 20}.5") for n in range(48)]
    columns = f"word varchar(9) NOT NULL, day date NOT NULL, price decimal(4,1) NOT NULL, PRIMARY KEY ({key})"
    source = make(
        new_db(origin), rows, columns.replace("(9)", "(9) COLLATE utf8mb4_bin" if origin != "postgres" else "(9)")
    )
    assert counts(load(source, target), "written") == (48,)
    assert sorted(target.all("t")) == sorted(source.all("t"))


@on_servers
def test_parallelism_goes_with_a_task_for_each_phase(source, target):
    make(source, ROWS)
    for phase in ("validate", "create", "write", "finalize"):
        try_task(source, target, {"parallelism": 3}, [phase], task=phase)
    assert (target.tables(), target.all("t")) == (["t"], ROWS)


@on("sqlite", *ANALYTIC)
def test_several_readers_feed_a_target_that_has_one_writer(new_db, target, tmp_path):
    source = fill(new_db("postgres"), ROWS)
    at_once(source, target)
    assert [target.all(name) for name in ("t", "child", "log")] == [ROWS] * 3
    at_once(source, Files(tmp_path, format="csv"), tables="t")
    (lines,) = (file.read_text().split() for file in tmp_path.glob("t/*.csv"))
    assert sorted(lines[1:]) == sorted(f"{key},{n}" for key, n in ROWS)


@on("sqlite", *ANALYTIC)
def test_a_source_with_no_snapshot_to_share_is_read_by_one_connection(source, new_db):
    target = new_db("postgres")
    assert "One connection reads it" in warnings(at_once(make(source, ROWS), target))
    assert (target.tables(), target.all("t")) == (["t"], ROWS)


@on("mariadb", "mysql")
def test_without_the_right_to_lock_mysql_is_read_by_one_connection(source, target):
    reader = make(source, ROWS).account("GRANT SELECT ON {db}.* TO {user}")
    assert "LOCK TABLES" in warnings(at_once(reader, target))
    assert target.all("t") == ROWS


@on_postgres
def test_without_the_right_to_create_only_a_split_load_is_refused(source, target):
    make(source, ROWS)
    writer = make(target, STALE).account("GRANT SELECT, INSERT, UPDATE ON t TO {user}")
    with refused(target, "split=True needs staging tables.*GRANT CREATE"):
        Split(source, writer, **UPSERT).divide()
    at_once(source, writer, **UPSERT)
    assert set(target.all("t")) == {*ROWS, (5, 5)}


@on_servers
@pytest.mark.parametrize("options", [REFRESH, UPSERT], ids=["refresh", "upsert"])
def test_all_readers_see_one_snapshot_and_no_writer_of_the_source_is_killed(source, target, options):
    make(make(source, [(n, 0) for n in range(40)]), [(n, 0) for n in range(40)], name="other")
    done = Event()

    def transfer():
        for turn in takewhile(lambda _: not done.is_set(), count()):
            debit, credit = (f"UPDATE {table} SET n = n + {step}" for table, step in (("t", 1), ("other", -1)))
            source.run("BEGIN", f"{debit} WHERE id = {turn % 40}", f"{credit} WHERE id = {turn * 7 % 40}", "COMMIT")
        return turn

    with ThreadPoolExecutor() as pool:
        turns = pool.submit(transfer)
        try:
            for _ in range(3):
                assert not warnings(at_once(source, target, **options))
                assert target.value("SELECT (SELECT sum(n) FROM t) + (SELECT sum(n) FROM other)") == 0
        finally:
            done.set()
    assert turns.result() > 3


@on_servers
@pytest.mark.parametrize("options", [RECREATE, REFRESH, UPSERT], ids=["recreate", "refresh", "upsert"])
def test_a_failure_in_one_range_changes_nothing_and_leaves_nothing(new_db, target, options):
    source = make(new_db("postgres"), [*ROWS, (900_000, 70_000)])
    make(target, STALE, "id integer NOT NULL PRIMARY KEY, n smallint")
    options = options | ({} if options is RECREATE else {"schema_policy": "ignore"})
    with rolled_back(target, "column 'n'.*id=900000"):
        at_once(source, target, tables=[Table("t", types={"n": "smallint"})], **options)


@on_postgres
@both_ways
def test_a_staged_table_ends_with_all_that_a_created_one_has(source, target, new_db, load):
    source.run(
        "CREATE TYPE mood AS ENUM ('low', 'high')",
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, s serial, m mood DEFAULT 'low', "
        "word text COLLATE \"C\" CHECK (word <> ''), twice int GENERATED ALWAYS AS (s * 2) STORED)",
        "COMMENT ON COLUMN t.m IS 'a mood'",
        "INSERT INTO t (word) SELECT 'w' || n FROM generate_series(1, 40) n",
    )
    run(source, plain := new_db("postgres"))
    for options in ({}, RECREATE):
        assert not warnings(load(source, target, **options))
        assert dump(target) == dump(plain)


@on(*SERVERS[:2])
@pytest.mark.parametrize("case", ["new", "upsert"])
def test_a_retry_after_a_kill_at_any_point_of_a_parallel_load_equals_a_clean_run(new_db, target, case):
    source, (options, filled) = make(new_db("postgres"), ROWS), CASES[case]
    options = {**options, "parallelism": 2}
    for point in count(1, 2):
        target.run("DROP TABLE IF EXISTS t, _streams_ledger")
        before = make(target, STALE).all("t") if filled else None
        with worker(source, target, options, (DURABLE, point, SIGKILL)) as process:
            if exit_code(process) == 0:
                break
        assert (target.all("t") if "t" in target.tables() else None) in (before, ROWS), point
        try_task(source, target, options, number=2)
        assert (target.tables(), target.all("t")) == (["t"], ROWS), point
    assert point > 3


@on_servers
def test_nothing_shows_before_the_last_task_and_a_retried_part_writes_once(source, target):
    make(source, ROWS)
    make(target, STALE)
    load = Split(source, target, **REFRESH).divide()
    assert [part["label"] for part in load.parts] == ["t 1/3", "t 2/3", "t 3/3"]
    load.write().write(1, number=2)
    assert "An earlier try staged" in warnings(load.reports[0])
    assert target.all("t") == STALE
    source.run("DELETE FROM t")  # the staged rows count, and not the source's
    report = load.publish()
    assert (counts(report, "written"), warnings(report)) == ((40,), "")
    assert load.publish(number=2)["tables"][0]["already_written"]
    assert (target.tables(), target.all("t")) == (["t"], ROWS)


@on_servers
def test_staged_rows_never_overwrite_those_of_a_later_run(source, target):
    make(source, ROWS)
    load = Split(source, make(target, STALE), **REFRESH).divide().write(0, 1)
    run(source.run("UPDATE t SET n = -n"), target, **REFRESH)
    assert "writes nothing" in warnings(load.write(2).reports[0])
    assert "reads the source" in warnings(load.publish())
    assert (target.tables(), target.all("t")) == (["t"], source.all("t"))


@on_servers
@pytest.mark.parametrize("loss", ["a part", "its rows", "a column"])
def test_an_incomplete_staging_table_is_not_published(source, target, loss):
    load = Split(make(source, ROWS), target).divide().write(*([0, 2] if loss == "a part" else []))
    if loss == "its rows":
        target.run(f"DELETE FROM {min(target.tables(), key=len)} WHERE n < 3")
    elif loss == "a column":
        source.run("ALTER TABLE t ADD extra integer DEFAULT 7")
    assert "reads the source" in warnings(load.publish())
    assert (target.tables(), target.all("t")) == (["t"], source.all("t"))


@on_servers
def test_parts_that_found_the_source_empty_do_not_empty_the_target(source, target):
    load = Split(make(source, ROWS), make(target, STALE), **REFRESH).divide()
    source.run("DELETE FROM t")
    load.write()
    source.insert("t", ROWS)
    with pytest.raises(PolicyError, match="source has no rows"):
        load.publish()
    assert target.all("t") == STALE


@on_servers
def test_a_failed_last_task_keeps_the_parts_for_its_retry(source, target):
    make(make(target, STALE), name="go")
    load = Split(make(source, ROWS), target, **UPSERT, check_sql="SELECT count(*) > 0 FROM go").divide().write()
    with pytest.raises(DataError, match="check_sql"):
        load.publish()
    target.insert("go", [(1, 1)])
    assert not warnings(load.publish(number=2))
    assert (target.tables(), set(target.all("t"))) == (["go", "t"], {*ROWS, (5, 5)})


@on_postgres
def test_a_split_cursor_does_not_pass_a_change_in_a_range_that_was_read_already(source, target):
    options = {**UPSERT, "tables": [Table("t", cursor="n")]}
    load = Split(make(source, ROWS), target, **options).divide().write(0)
    source.run("UPDATE t SET n = 50 WHERE id = 1", "UPDATE t SET n = 60 WHERE id = 1600")
    load.write(1, 2).publish()
    run(source, target, **options)
    assert target.all("t") == source.all("t")


@on_postgres
def test_more_tables_than_airflow_maps_share_tasks(source, target, monkeypatch):
    monkeypatch.setattr(split, "MOST_PARTS", 2)
    load = Split(fill(source, ROWS), target).divide()
    assert Counter(len(part["label"].split(", ")) for part in load.parts) == {1: 1, 2: 1}
    assert not warnings(load.write().publish())
    assert [target.all(name) for name in target.tables()] == [ROWS] * 3
