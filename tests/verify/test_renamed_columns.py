"""A verification pairs columns through the `ColumnMap`, and never by their names."""

from dataclasses import replace

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.core import job

from .checks import differences, verify

NAMES = {"id": "code", "a": "b", "b": "a", "at": "seen_at"}  # a and b change places
ROWS = [(1, 10, 11, "2026-01-01"), (2, 20, 21, "2026-01-02")]
SECOND_DAY = {"tables": [Table("t", window="at")], "window_start": "2026-01-02", "window_end": "2026-01-03"}


@pytest.fixture(autouse=True)
def renamed(monkeypatch):
    rules = job.column_rules

    def rename(column):
        return replace(column, name=NAMES[column.name])

    monkeypatch.setattr(job, "column_rules", lambda *given: [*rules(*given), rename])


def original(db, key=""):
    return db.run(f"CREATE TABLE t (id int {key}, a int, b int, at date)").insert("t", ROWS)


@pytest.mark.parametrize(("source_key", "target_key"), [("PRIMARY KEY", ""), ("", "PRIMARY KEY")])
def test_rows_are_matched_by_either_key_and_reported_in_the_names_of_the_source(source, target, source_key, target_key):
    original(source, source_key)
    target.run(f"CREATE TABLE t (code int {target_key}, b int, a int, seen_at date)").insert("t", ROWS)
    assert verify(source, target)["equal"]

    target.run("UPDATE t SET b = 0 WHERE code = 1")

    assert verify(source, target)["examples"] == [
        {"kind": "differing", "key": {"id": "1"}, "columns": {"a": {"source": "10", "target": "0"}}}
    ]
    assert verify(source, target, **SECOND_DAY)["equal"]


def test_a_filter_is_not_applied_to_another_column_of_the_same_name(source, target):
    original(source, "PRIMARY KEY")
    target.run("CREATE TABLE t (code int, b int, a int, seen_at date)").insert("t", [ROWS[0], (3, 10, 31, None)])
    assert differences(verify(source, target, tables=[Table("t", where="a = 10")])) == (0, 1, 0)


def test_a_problem_names_the_column_that_the_target_should_have(source, target):
    original(source, "PRIMARY KEY")
    target.run("CREATE TABLE t (code int, b int, a int, at date)").insert("t", ROWS)
    lacking, outside = verify(source, target, **SECOND_DAY)["problems"]
    assert lacking == "the target has no column 'seen_at'"
    assert outside.endswith("the target has no date or timestamp column 'seen_at'.")
