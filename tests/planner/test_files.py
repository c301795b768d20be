"""What the policies come to where the target is files."""

import pytest

from airflow_streams_provider import ConfigError, Files, Table

from .outcomes import APPEND, KEEP, RECREATE, REFRESH, accepted, action, destroys, refused, silent, warned
from .support import plan
from .tables import KEY, existing, filled, table

NOTES = table("t", f"{KEY}, at timestamp, note text")


def exported(target=(), path="/exports/", of_files=None, source=NOTES, **options):
    return plan([source], target, "files", to=Files(path, **of_files or {}), **options)


def window(start="2026-01-01", end="2026-01-02"):
    tables = [Table("t", window="at")]
    return {**KEEP, "write_mode": "replace_window", "tables": tables, "window_start": start, "window_end": end}


def test_each_policy_does_to_a_folder_what_it_does_to_a_table():
    refused(exported(schema_policy="validate_existing"), "missing in the target")
    assert action(exported()) == "create"
    refused(exported([filled(NOTES)]), "The table exists")
    refused(exported([filled(NOTES)], **KEEP), "has rows")
    assert destroys(silent(exported([filled(NOTES)], **APPEND))) == []
    assert destroys(silent(exported([filled(NOTES)], **REFRESH))) == ["t: all its rows"]
    assert destroys(silent(exported([filled(NOTES)], **RECREATE))) == ["t: the table and all its rows"]
    refused(exported([filled("t", KEY)], **APPEND), "'note' is missing")


@pytest.mark.parametrize(
    ("of_files", "options", "message"),
    [
        *(({}, {"write_mode": mode}, "by key") for mode in ("upsert", "replace", "update", "delete")),
        ({}, {"tables": [Table("t", cursor="at")]}, "a cursor matches rows by key"),
        ({}, {"tables": [Table("t", version="at")]}, "a version matches rows by key"),
        ({}, {"pre_sql": "DELETE FROM t"}, "run no SQL"),
        ({}, {"check_sql": "SELECT 1"}, "run no SQL"),
        ({}, {"write_sql": "INSERT INTO t VALUES (?, ?, ?)"}, "run no SQL"),
        ({}, {"ledger_schema": "books"}, "have no schemas"),
        ({"partition_by": "day(at)"}, window() | {"full_refresh": "t"}, "full_refresh"),
    ],
)
def test_work_on_rows_is_refused(of_files, options, message):
    with pytest.raises(ConfigError, match=message):
        exported(of_files=of_files, **options)


def test_a_window_replaces_whole_partitions():
    by_day = {"partition_by": "day(at)"}
    made = silent(exported([filled(NOTES)], of_files=by_day, **window()))
    assert destroys(made) == ["t: its rows, within at from 2026-01-01 00:00:00 up to 2026-01-02 00:00:00"]
    refused(exported(**window()), "replaces whole folders")
    refused(exported(of_files=by_day, **window("2026-01-01 06:00")), "covers part of a partition")
    refused(exported(of_files={"partition_by": "month(at)"}, **window()), "covers part of a partition")


def test_files_of_another_kind_may_replace_a_table_but_not_join_it():
    target = [filled(NOTES, schema={"options": "csv"})]
    refused(exported(target, **APPEND), "Its files are csv, and this run writes parquet")
    accepted(exported(target, **REFRESH))
    accepted(exported(target, **RECREATE))


def test_files_evolve_only_when_all_are_replaced():
    target = [filled("t", KEY)]
    refused(exported(target, schema_policy="evolve", write_mode="append"), "can't evolve")
    assert action(exported(target, schema_policy="evolve", write_mode="truncate_and_load")) == "evolve"


def test_one_file_takes_no_more_rows():
    refused(exported([filled(NOTES)], "/exports/t.csv", **APPEND), "can't be added to a single file")
    accepted(exported([filled(NOTES)], "/exports/t.csv", **REFRESH))


def test_files_that_no_stream_wrote_stay():
    target = [filled(NOTES, found={"foreign_files": tuple("abcde")})]
    warned(exported(target, **REFRESH), "no stream wrote.* a, b, c and 2 more")
    refused(exported(target, "/exports/t.csv", **REFRESH), "not written by a stream")


def test_a_folder_takes_the_columns_of_its_first_write():
    assert action(silent(exported([existing(schema={"columns": (), "options": ""})], **KEEP))) == "keep"


def test_a_protected_connection_refuses_to_delete_files():
    refused(exported([filled(NOTES)], **REFRESH, state={"protected": True}), "streams_protected")
