from datetime import timedelta

import pytest

from airflow_streams_provider import Table
from tests.support.databases import MYSQLS
from tests.support.streams import KEEP, counts, run, stream, warnings

from .features import FOREIGN_KEYS, USER_SQL, needs
from .tables import ITEMS, NEW, holds, ids, make, naive, rolled_back


def by(cursor, mode="upsert", **options):
    return {**KEEP, "write_mode": mode, "tables": [Table("t", cursor=cursor, **options)]}


def at(time):
    return f"2024-01-01 {time}:00"


@pytest.fixture
def source(source):
    """Without the right PROCESS, or the open transactions of other tests would change what a cursor reads."""
    return source.log_in_as(source.owner()) if source.engine in MYSQLS else source


@pytest.fixture
def timed(source):
    return make(source, [(1, at("09:00")), (2, at("10:00"))], f'id integer PRIMARY KEY, "at" {naive(source)}')


@pytest.mark.parametrize("mode", ["upsert", "append"])
def test_ties_late_commits_and_nulls_arrive_once(timed, target, mode):
    run(timed, target, **by("at", mode))
    timed.insert("t", [(3, at("10:00")), (4, at("09:56")), (5, at("09:50")), (6, None)])
    assert counts(run(timed, target, **by("at", mode)), "read", "written") == (4, 3)
    assert ids(target) == [1, 2, 3, 4, 6]
    run(timed, target, **by("at", mode, lookback=timedelta(minutes=10)))
    assert ids(target) == [1, 2, 3, 4, 5, 6]


def test_a_row_dated_in_the_future_does_not_carry_the_cursor_away(timed, target):
    run(timed.insert("t", [(3, "2999-01-01 00:00:00")]), target, **by("at"))
    run(timed.insert("t", [(4, at("11:00"))]), target, **by("at"))
    assert ids(target) == [1, 2, 3, 4]


def test_a_cursor_only_advances_until_a_full_refresh(source, target):
    run(make(source, NEW), target, **by("n"))
    source.run("DELETE FROM t WHERE id = 3").insert("t", [(4, 25)])
    for _ in range(2):
        assert counts(run(source, target, **by("n")), "read") == (0,)
    assert counts(run(source, target, **by("n"), full_refresh="t"), "read") == (3,)
    run(source.insert("t", [(5, 26)]), target, **by("n"))
    assert ids(target) == [1, 2, 3, 4, 5]


@needs(USER_SQL)
def test_a_failed_write_does_not_move_the_cursor(source, target):
    run(make(source, NEW), target, **by("n"))
    source.insert("t", [(4, 40), (5, 50)])
    with rolled_back(target):
        run(source, target, **by("n"), check_sql=holds("1 = 0"))
    run(source, target, **by("n"))
    assert ids(target) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("loss", ["DELETE FROM t", "DROP TABLE t"])
def test_a_target_that_lost_its_rows_is_read_from_the_start(source, target, loss):
    run(make(source, NEW), target, **by("n"))
    run(source, target.run(loss), **by("n"))
    assert target.all("t") == NEW


def test_another_filter_starts_from_the_start(source, target):
    run(make(source, NEW), target, **by("n", where="id = 3"))
    run(source, target, **by("n"))
    assert target.all("t") == NEW


def test_two_streams_into_one_table_keep_their_own_positions(source, target, new_db):
    other = make(new_db(source.engine), [(7, 1), (8, 2)])
    run(make(source, NEW), target, **by("n"))
    assert counts(run(other, target, **by("n")), "read") == (2,)
    assert counts(run(source, target, **by("n")), "read") == (1,)
    assert "30" in str(stream(source, target, **by("n")).status())


@needs(FOREIGN_KEYS)
def test_a_table_that_a_cascade_empties_is_read_from_the_start(source, target):
    make(source, NEW, name="parent")
    make(source, [(1, 1), (2, 2)], f"{ITEMS}, FOREIGN KEY (n) REFERENCES parent (id)")
    options = by("n") | {"tables": ["parent", Table("t", cursor="n")]}
    run(source, target, **options)
    options["tables"][0] = Table("parent", write_mode="truncate_and_load")
    run(source, target, **options, cascade=True)
    assert ids(target) == [1, 2]


def test_a_stream_that_gets_another_source_starts_over(source, target, new_db):
    run(make(source, NEW), target, **by("n"), name="same")
    report = run(make(new_db(source.engine), [(7, 1)]), target, **by("n"), name="same")
    assert ids(target) == [1, 2, 3, 7]
    assert "The cursor starts over" in warnings(report)


@pytest.mark.parametrize("alters", ["the task that writes", "an earlier task", "the user"])
def test_a_new_column_is_filled_in_older_rows(source, target, alters):
    options = by("n") | {"schema_policy": "evolve"}
    run(make(source, NEW), target, **options)
    source.run("ALTER TABLE t ADD m integer", "UPDATE t SET m = id")
    if alters == "an earlier task":
        run(source, target, **options, structure_only=True)
    if alters == "the user":
        target.run("ALTER TABLE t ADD m integer")
    run(source, target, **options)
    assert target.all("t") == [(1, 10, 1), (2, 20, 2), (3, 30, 3)]
    assert counts(run(source, target, **options), "read") == (1,)
