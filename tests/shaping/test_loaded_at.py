"""loaded_at moves with each write to a row, and only then."""

from datetime import UTC, datetime

import pytest

from airflow_streams_provider import Table
from tests.cdc.replica import Replica
from tests.support.databases import ANALYTIC
from tests.support.streams import KEEP, UPSERT, run, warnings

from .histories import SOAK, moment

TARGETS = ["postgres", "mariadb", "sqlite", *ANALYTIC, *(["mysql", "standard"] if SOAK else [])]
TIMED = {"loaded_at": "_loaded_at"}
TABLE = "CREATE TABLE t (id integer PRIMARY KEY, v varchar(9) UNIQUE)"
ROWS = "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')"
FAMILY = (
    "CREATE TABLE parent (id integer PRIMARY KEY, code varchar(9) NOT NULL UNIQUE)",
    "CREATE TABLE t (id integer PRIMARY KEY, code varchar(9) UNIQUE, "
    "FOREIGN KEY (code) REFERENCES parent (code) ON UPDATE CASCADE)",
    "CREATE TABLE leaf (id integer PRIMARY KEY, code varchar(9), "
    "FOREIGN KEY (code) REFERENCES t (code) ON UPDATE CASCADE)",
    *(f"INSERT INTO {table} VALUES (1, 'a'), (2, 'b')" for table in ("parent", "t", "leaf")),
)


def written_by(action, target, tables=("t",)):
    """The ids of the rows that an incremental model would take after the action, for each table."""
    before = datetime.now(UTC)
    action()
    rows = (target.rows(f"SELECT id, _loaded_at FROM {table} ORDER BY id") for table in tables)
    found = [[key for key, at in of_table if at and moment(at) > before] for of_table in rows]
    return found[0] if len(found) == 1 else found


@pytest.mark.parametrize("engine", TARGETS)
def test_it_moves_in_the_rows_that_a_mode_writes(new_db, engine):
    source, target = new_db("sqlite").run(TABLE, ROWS), new_db(engine)

    def after(mode, *statements, **options):
        return written_by(
            lambda: run(source.run(*statements), target, **KEEP, **TIMED, write_mode=mode, **options), target
        )

    assert after("upsert") == [1, 2, 3, 4]
    assert after("upsert", "UPDATE t SET v = 'x' WHERE id = 1", "INSERT INTO t VALUES (5, 'e')") == [1, 5]
    assert after("update", "UPDATE t SET v = 'y' WHERE id = 2") == [2]
    assert after("replace", "UPDATE t SET v = 'z' WHERE id = 3") == [3]
    swap = [
        "UPDATE t SET v = NULL WHERE id < 4",
        "UPDATE t SET v = 'y' WHERE id = 1",
        "UPDATE t SET v = 'x' WHERE id = 2",
    ]
    assert after("upsert", *swap) == [1, 2, 3]
    assert after("truncate_and_load") == [1, 2, 3, 4, 5]
    target.run("ALTER TABLE t ADD note varchar(9)")
    assert after("replace") == [1, 2, 3, 4, 5]  # each row's note is reset


def test_it_moves_in_a_windows_changed_rows(new_db):
    source, target = new_db("postgres"), new_db("postgres")
    source.run("CREATE TABLE t (id integer PRIMARY KEY, day date)", "INSERT INTO t VALUES (1, '2027-01-01')")
    window = {"window_start": datetime(2027, 1, 1), "window_end": datetime(2027, 1, 2)}
    options = {**KEEP, **TIMED, **window, "write_mode": "replace_window", "tables": [Table("t", window="day")]}
    run(source, target, **options)
    assert written_by(lambda: run(source.run("INSERT INTO t VALUES (2, '2027-01-01')"), target, **options), target) == [
        2
    ]


@pytest.mark.parametrize("engine", TARGETS)
def test_it_moves_in_the_rows_that_the_targets_own_cascade_changes(new_db, engine):
    source, target = new_db("mariadb").run(*FAMILY), new_db(engine)
    run(source, target, **UPSERT, **TIMED)
    source.run("UPDATE parent SET code = 'x' WHERE id = 1")
    assert written_by(lambda: run(source, target, **UPSERT, **TIMED), target, ("parent", "t", "leaf")) == [[1]] * 3


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_it_moves_in_the_rows_that_a_logged_or_replayed_cascade_changes(new_db, engine):
    replica = Replica(new_db(engine), new_db("postgres"))
    replica.options |= TIMED
    replica.run(*FAMILY)
    changes = ["UPDATE parent SET code = 'x' WHERE id = 1", "UPDATE t SET code = code"]
    assert written_by(lambda: replica.run(*changes), replica.target, ("parent", "t", "leaf")) == [[1]] * 3


def test_it_moves_with_a_logged_soft_delete_and_a_truncate(new_db):
    replica = Replica(new_db("postgres"), new_db("sqlite"))
    replica.options |= TIMED | {"soft_delete": "gone"}
    replica.run(TABLE, ROWS)
    assert written_by(lambda: replica.run("DELETE FROM t WHERE id = 2"), replica.target) == [2]
    assert written_by(lambda: replica.run("TRUNCATE t"), replica.target) == [1, 3, 4]


@pytest.mark.parametrize("engine", [*TARGETS[:3], *ANALYTIC])
def test_rows_that_were_there_before_the_column_have_no_time_until_they_change(new_db, engine):
    source, target = new_db(engine).run(TABLE, ROWS), new_db(engine)
    run(source, target, **UPSERT)
    options = {**UPSERT, **TIMED, "schema_policy": "evolve"}
    assert written_by(lambda: run(source.run("UPDATE t SET v = 'x' WHERE id = 1"), target, **options), target) == [1]
    assert warnings(run(source, target, **options)) == ""
    assert target.value("SELECT count(_loaded_at) FROM t") == 1
