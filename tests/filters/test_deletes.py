"""A delete within a filter takes exactly the rows that the filter stands for, or is refused."""

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.engines.sql import filters
from tests.conformance.tables import ids, make, refused
from tests.support.streams import KEEP, UPSERT, run, stream

from .generator import UUID

MIRROR = {**UPSERT, "delete_missing": True}


def within(where, **options):
    return {"tables": [Table("t", where=where, **options)]}


def test_a_case_insensitive_filter_is_refused_and_verify_does_not_say_equal(new_db):
    source, target = new_db("mariadb"), new_db("postgres")
    source.run("CREATE TABLE t (id int PRIMARY KEY, v varchar(9))").insert("t", [(1, "eu"), (2, "EU"), (3, "eu")])
    run(source, target, **UPSERT)
    source.run("DELETE FROM t WHERE id > 1")

    with refused(target, "BINARY 'text'"):
        run(source, target, **MIRROR, **within("v = 'eu'"))
    run(source, target, **MIRROR, **within("v = BINARY 'eu'"))

    assert ids(target) == [1, 2]
    assert not stream(source, target, **MIRROR, **within("v = 'eu'")).verify()["equal"]


@pytest.mark.parametrize(
    ("engine", "declared"),
    [("mariadb", "varchar(9) COLLATE utf8mb4_general_ci"), ("sqlite", "text COLLATE NOCASE"), ("postgres", "citext")],
)
def test_verify_finds_a_stale_row_even_if_the_filter_were_carried_wrongly(source, new_db, monkeypatch, declared):
    target = make(new_db("postgres"), [(1, "eu"), (2, "us"), (3, None), (4, "EU")], "id int PRIMARY KEY, v text")
    source.run(*["CREATE EXTENSION citext"] if declared == "citext" else [])
    make(source, [(1, "eu")], f"id int PRIMARY KEY, v {declared}")
    monkeypatch.setattr(filters, "translate_filter", lambda where, *_: where)
    checked = stream(source, target, **MIRROR, **within("v = 'eu' AND id > 0"))

    assert "that it does not select" in checked.verify()["tables"][0]["problems"][0]
    target.run("DELETE FROM t WHERE id = 4")
    assert checked.verify()["equal"]


@pytest.mark.parametrize("engine", ["postgres", "mariadb", "sqlite"])
def test_a_filter_may_end_in_a_comment(source, target):
    run(make(source, [(1, 1), (2, 2), (3, 3)]), target)
    source.run("DELETE FROM t WHERE id > 1")

    report = run(source, target, **MIRROR, **within("id = 1 OR id = 2 -- not 3"), verify_after=True)

    assert (ids(target), report["verification"]["equal"]) == ([1, 3], True)


@pytest.mark.parametrize(("of", "value"), [("json", "{}"), ("point", "(1,2)")])
def test_verify_takes_a_filter_on_a_type_without_equality(new_db, of, value):
    source, target = (
        make(new_db("postgres"), [(1, value), (2, None)], f"id int PRIMARY KEY, v {of}"),
        new_db("postgres"),
    )
    run(source, target)

    (table,) = stream(source, target, **within("v IS NULL")).verify()["tables"]

    assert (table["equal"], table["rows_target"]) == (True, 1)


def test_a_word_that_mysql_takes_for_the_clock_is_not_taken_for_a_column(new_db):
    source, target = make(new_db("mariadb"), columns="id int PRIMARY KEY, `utc_date` date"), new_db("sqlite")
    with refused(target, "can't evaluate"):
        run(source, target, **MIRROR, **within("utc_date < '2021-01-01'"))
    assert not stream(source, target, **MIRROR, **within("`utc_date` < '2021-01-01'")).plan().errors


def test_a_uuid_is_compared_by_its_value(new_db):
    source, target = new_db("postgres"), new_db("mariadb")
    source.run("CREATE TABLE t (id int PRIMARY KEY, v uuid)").insert("t", [(n, UUID.format(n)) for n in (1, 2, 3)])
    run(source, target, **UPSERT)
    run(source.run("DELETE FROM t WHERE id = 2"), target, **MIRROR, **within(f"v <> '{UUID.format(1).upper()}'"))
    assert ids(target) == [1, 3]


@pytest.mark.parametrize(
    "options",
    [
        within("random() < 2"),
        within("day < 'tomorrow'"),
        within("day < CURRENT_DATE"),
        within("age(day) > interval '1 day'"),
        within("v = user"),
        within("n = current_setting('max_connections')::int"),
        within("is_ours(n)"),
        within("n = 1", columns=["id", "v"]),
        within("n = 1") | {"transform": lambda frame: frame.assign(n=2)},
    ],
    ids=lambda options: options["tables"][0].where,
)
def test_a_filter_that_depends_on_more_than_the_copied_row_is_refused_within_one_engine(twins, options):
    source, target = twins
    with refused(target, "can't evaluate"):
        run(source, target, **MIRROR, **options)


@pytest.mark.parametrize(
    "where",
    ["lower(v) LIKE 'e%'", "v >= 'a'", "n % 2 = 1 AND day >= DATE '2026-01-01'", "extract(year FROM day) = 2026"],
)
def test_a_filter_on_identical_columns_runs_as_it_is_written(twins, where):
    source, target = twins
    target.run("INSERT INTO t VALUES (2, 'eu', 1, '2026-01-01'), (3, 'Z', 2, '2025-01-01') ON CONFLICT DO NOTHING")
    run(source, target, **MIRROR, **within(where))
    assert ids(target) == [1, 3]


@pytest.fixture(scope="module")
def twins(new_shared_db):
    source, target = new_shared_db("postgres"), new_shared_db("postgres")
    source.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text, n int, day date)",
        "INSERT INTO t VALUES (1, 'eu', 1, '2026-01-01')",
        "CREATE FUNCTION is_ours(int) RETURNS boolean RETURN true",
    )
    run(source, target)
    return source, target


def test_a_filter_that_a_zero_date_passes_is_refused_where_it_is_copied_as_null(new_db):
    source, target = new_db("mariadb"), new_db("sqlite")
    source.run("CREATE TABLE t (id int PRIMARY KEY, day date)").insert("t", [(1, "0000-00-00"), (2, "2026-01-01")])
    run(source, target, **MIRROR, zero_dates="null")
    for where in ("day < '2027-01-01'", "day >= '2026-01-01'", "NOT day = '2027-01-01'", "day IS NULL"):
        with refused(target, "can't evaluate"):
            run(source, target, **MIRROR, **within(where), zero_dates="null")
    run(source, target, **MIRROR, **within("day = '2026-01-01'"), zero_dates="null")
    assert ids(target) == [1, 2]


def test_a_window_is_not_deleted_from_a_column_of_text(new_db):
    source, target = new_db("postgres"), new_db("postgres")
    source.run("CREATE TABLE t (id int PRIMARY KEY, at timestamptz)")
    day = {"window_start": "2026-01-01", "window_end": "2026-01-02", "write_mode": "replace_window"}
    with refused(target, "Give it a date or timestamp type"):
        run(source, target, **KEEP, **day, tables=[Table("t", window="at", types={"at": "text"})])
