"""Loads with write_mode="history"."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from airflow_streams_provider import ConfigError, Files, PolicyError, Table
from airflow_streams_provider.core.attempt import Attempt
from airflow_streams_provider.core.job import Job
from airflow_streams_provider.transfer import prepare, split
from tests.conformance.test_parallel import Split
from tests.planner.support import plan
from tests.support.databases import ANALYTIC
from tests.support.streams import KEEP, UPSERT, counts, run, stream, warnings

from .histories import HISTORY, SOAK, moment, sorted_rows, states, story, versions, without_repeats

TARGETS = ["postgres", "mariadb", "sqlite", "standard", *ANALYTIC]
TARGETS += ["mysql", "postgres18", "firebird"] if SOAK else []
MIRROR = {**HISTORY, "delete_missing": True}
TABLE = "CREATE TABLE t (id integer PRIMARY KEY, v varchar(9), n integer)"


@pytest.fixture
def source(new_db):
    return new_db("sqlite").run(TABLE, "INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 3)")


@pytest.fixture
def target(new_db):
    return new_db("postgres")


@pytest.mark.parametrize("seed", range(4 if SOAK else 1))
@pytest.mark.parametrize("engine", TARGETS)
def test_the_versions_give_back_what_each_load_saw_whatever_the_clock_does(source, new_db, engine, seed, monkeypatch):
    target, chance = new_db(engine), random.Random(f"{engine} {seed}")
    start = datetime(2030, 1, 1, tzinfo=UTC)
    monkeypatch.setattr(prepare, "snapshot_time", lambda *_: start + timedelta(seconds=chance.randrange(3) / 2))
    seen, before = [], {}
    for _ in range(6):
        now = {row[0]: row for row in source.all("t")}
        report = run(source, target, **MIRROR, allow_empty=True)
        changed = sum(before[key] != now[key] for key in before.keys() & now.keys())
        expected = len(now.keys() - before.keys()), changed, len(before.keys() - now.keys())
        assert counts(report, "inserted", "updated", "deleted") == expected
        seen.append([sorted_rows(source, "t", "id", "v", "n")])
        before = now
        for key in chance.sample(range(8), 5):
            source.run(f"DELETE FROM t WHERE id = {key}")
            if chance.random() < 0.7:
                source.insert("t", [(key, chance.choice(["a", "A", "a ", None]), chance.choice([1, None]))])
    found = versions(target, "t", "id", "v", "n")
    assert states(found)[-1] == seen[-1]
    for key in range(8):

        def of_key(tables, key=key):
            return without_repeats([[row for row in rows if row[0] == key] for (rows,) in [[[]], *tables]])

        assert [rows for rows in of_key(states(found)) if rows] == [rows for rows in of_key(seen) if rows]


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_a_version_starts_at_the_sources_time_and_an_unchanged_row_makes_none(new_db, engine, target, monkeypatch):
    source = new_db(engine).run(TABLE, "INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2)")
    monkeypatch.setattr("airflow_streams_provider.transfer.source_clock.datetime", None)  # our own clock is not asked
    run(source, target, **HISTORY)
    source.run("UPDATE t SET v = 'x' WHERE id = 1", "DELETE FROM t WHERE id = 2")
    before = datetime.now(UTC)
    report = run(source, target, **HISTORY)
    assert before < versions(target, "t", "id", "v")[1].start < datetime.now(UTC)
    assert (counts(report, "written", "updated"), warnings(report)) == ((1, 1), "")
    assert counts(run(source, target, **HISTORY), "written", "skipped") == (0, 1)
    assert story(target, "t", "id", "v") == [(1, "a", False), (1, "x", True), (2, "b", True)]


@pytest.mark.parametrize(("engine", "seconds"), [("postgres", "timestamptz(0)"), ("mariadb", "datetime")])
def test_columns_of_whole_seconds_keep_versions_apart(source, new_db, engine, seconds):
    target = new_db(engine).run(
        f"CREATE TABLE t (id bigint, v text, n bigint, _valid_from {seconds} NOT NULL, _valid_to {seconds} NULL, "
        "PRIMARY KEY (id, _valid_from))"
    )
    for value in "xyz":
        run(source.run(f"UPDATE t SET v = '{value}' WHERE id = 1"), target, **HISTORY)
    assert story(target, "t", "id", "v")[:3] == [(1, "x", False), (1, "y", False), (1, "z", True)]


def test_delete_missing_closes_only_within_the_filter_and_the_shard(source, target):
    for tenant in "ab":
        run(source, target, **MIRROR, shard={"tenant": tenant})
    source.run("DELETE FROM t WHERE id < 3")
    run(source, target, **MIRROR, shard={"tenant": "a"}, tables=[Table("t", where="n > 1")])
    assert target.rows("SELECT tenant, id FROM t WHERE _valid_to IS NOT NULL") == [("a", 2)]


def test_a_backfill_closes_only_within_its_window(new_db, target):
    source = new_db("postgres").run(
        "CREATE TABLE t (id integer PRIMARY KEY, day date)",
        "INSERT INTO t VALUES (1, '2027-01-01'), (2, '2027-01-01'), (3, '2027-01-02')",
    )

    def load(day):
        window = {"window_start": datetime(2027, 1, day), "window_end": datetime(2027, 1, day + 1)}
        run(source, target, **MIRROR, **window, tables=[Table("t", window="day")])

    load(2)
    load(1)
    source.run("DELETE FROM t WHERE id > 1")
    load(1)
    assert story(target, "t", "id") == [(1, True), (2, False), (3, True)]


@pytest.mark.parametrize("engine", [*TARGETS[:3], *ANALYTIC])
def test_a_cursor_adds_versions_and_an_older_version_adds_none(source, new_db, engine):
    target, options = new_db(engine), {**HISTORY, "tables": [Table("t", cursor="n", version="n")]}
    run(source, target, **options)
    report = run(source.run("UPDATE t SET v = 'x', n = 9 WHERE id = 1"), target, **options)
    assert counts(report, "read", "updated") == (2, 1)
    run(source.run("UPDATE t SET v = 'old', n = 0 WHERE id = 2"), target, **options, full_refresh=["t"])
    assert story(target, "t", "id", "v") == [(1, "a", False), (1, "x", True), (2, "b", True), (3, "c", True)]


def test_a_respelled_key_makes_a_version_and_closing_one_changes_no_other_column(new_db):
    source, target = new_db("mariadb"), new_db("mariadb")
    source.run(
        "CREATE TABLE t (id varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, n int UNIQUE, twice int AS (n * 2), "
        "at timestamp NOT NULL DEFAULT current_timestamp ON UPDATE current_timestamp)",
        "INSERT INTO t (id, n, at) VALUES ('a', 1, '2020-01-01'), ('b', 2, '2020-01-01')",
    )
    run(source, target, **MIRROR)
    source.run("UPDATE t SET id = 'A', at = at WHERE n = 1", "DELETE FROM t WHERE n = 2")
    assert counts(run(source, target, **MIRROR), "inserted", "updated", "deleted") == (0, 1, 1)
    assert story(target, "t", "id", "twice") == [("A", 2, True), ("a", 2, False), ("b", 4, False)]
    assert target.rows("SELECT DISTINCT year(at) FROM t") == [(2020,)]


def test_a_new_column_makes_a_version_of_the_rows_that_have_a_value_in_it(source, target):
    run(source, target, **HISTORY)
    source.run("ALTER TABLE t ADD w text", "UPDATE t SET w = 'new' WHERE id = 3")
    run(source, target, **HISTORY | {"schema_policy": "evolve"})
    assert story(target, "t", "id", "w") == [(1, None, True), (2, None, True), (3, None, False), (3, "new", True)]


def test_a_retry_writes_nothing_and_a_cleared_task_only_what_has_changed(source, target):
    load, attempt = stream(source, target, **HISTORY), Attempt().run

    def run_as(**fields):
        return load.runner().run(Job(load, Attempt(attempt, "load", **fields)))["tables"][0]

    run_as(number=1)
    source.run("UPDATE t SET v = 'x' WHERE id = 1")
    assert run_as(number=2)["already_written"]
    assert run_as(number=3, generation="cleared")["rows_written"] == 1
    assert len(versions(target, "t", "id", "v")) == 4


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_a_split_load_dates_versions_by_its_parts_and_loaded_at_by_its_last_task(new_db, engine, monkeypatch):
    monkeypatch.setattr(split, "ROWS_PER_PART", 10)
    source, target = new_db("postgres").run(TABLE), new_db(engine)
    source.insert("t", [(key, "a", key) for key in range(30)]).run("ANALYZE t")
    options = {**MIRROR, "loaded_at": "_loaded_at"}
    run(source, target, **options, parallelism=2)
    source.run("UPDATE t SET v = 'x' WHERE id % 10 = 0", "DELETE FROM t WHERE id = 1")
    tasks = Split(source, target, **options).divide().write()
    staged = datetime.now(UTC)
    assert counts(tasks.publish(), "inserted", "updated", "deleted") == (0, 3, 1)
    (end,) = {version.end for version in versions(target, "t", "id", "v")} - {None}
    assert end < staged
    assert sum(moment(at) > staged for (at,) in target.rows("SELECT _loaded_at FROM t")) == 7


def test_closing_versions_needs_no_right_to_delete_and_the_guards_count_current_ones(source, target):
    run(source, target, **MIRROR)
    run(source.run("UPDATE t SET n = 0"), target, **MIRROR)
    account = target.account("GRANT SELECT, INSERT, UPDATE ON t TO {user}", "GRANT ALL ON _streams_ledger TO {user}")
    run(source.run("DELETE FROM t WHERE id = 1"), account, **MIRROR, max_shrink=0.4)
    protected = target.register(extra={"streams_protected": True})
    with pytest.raises(PolicyError, match="from 2 rows to 1"):
        run(source.run("DELETE FROM t WHERE id = 2"), protected, **MIRROR, max_shrink=0.4)
    assert counts(run(source, protected, **MIRROR), "deleted") == (1,)


@pytest.mark.parametrize("mode", ["upsert", "append", "replace", "update", "delete", "truncate_and_load"])
def test_another_mode_is_refused_on_a_history_table(source, new_db, mode):
    target = new_db("sqlite")
    run(source, target, **HISTORY)
    before = target.contents()
    with pytest.raises(PolicyError, match="keeps the history of its rows"):
        run(source, target, schema_policy="ignore", write_mode=mode)
    assert target.contents() == before


def test_a_history_table_can_itself_be_copied(source, new_db):
    history, copy = new_db("sqlite"), new_db("sqlite")
    run(source, history, **HISTORY)
    run(history, copy, **UPSERT, tables=["t"])
    run(source.run("UPDATE t SET n = 0"), history, **HISTORY)
    run(history, copy, **UPSERT, tables=["t"])
    assert versions(copy, "t", "id", "n") == versions(history, "t", "id", "n")


def test_doris_refuses_history():
    planned = plan(engine="doris", **HISTORY)
    assert "closes a version with an UPDATE" in planned.errors[0]


def test_history_is_refused_where_it_cannot_be_kept(source, new_db, tmp_path):
    target = new_db("sqlite")
    run(source, target, **KEEP)
    before = target.contents()
    with pytest.raises(PolicyError, match="needs a table with _valid_from in its key"):
        run(source, target, **HISTORY | {"schema_policy": "evolve"})
    assert target.contents() == before
    target.run("ALTER TABLE t ADD _valid_from timestamptz", "ALTER TABLE t ADD _valid_to timestamptz")
    with pytest.raises(PolicyError, match="would refuse a second version"):
        run(source, target, **HISTORY)
    with pytest.raises(ConfigError, match="files can't do"):
        run(source, Files(str(tmp_path), format="parquet"), **HISTORY)
    times = "_valid_from timestamptz, _valid_to timestamptz, PRIMARY KEY (id, _valid_from)"
    unknown = new_db("standard").run(f"CREATE TABLE t (id bigint, v jsonb, n bigint, {times})")
    with pytest.raises(PolicyError, match="can't tell exactly whether a value of 'v'"):
        run(source, unknown, **HISTORY)
