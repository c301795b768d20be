"""Changes that the user holds go through the same applier."""

from datetime import UTC, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from airflow_streams_provider import ConfigError, DataError, Table
from airflow_streams_provider.core.attempt import Attempt
from airflow_streams_provider.core.job import Job
from tests.support.streams import stream

RECORDS = [
    {"op": "insert", "id": 2, "name": "two", "n": 2**60 + 1},
    {"op": "UPDATE", "id": 1, "name": None, "n": None},
    {"op": "insert", "id": 3, "name": "", "n": 3},
    {"op": "delete", "id": 3, "name": None, "n": None},
]


def apply(target, changes, attempt=None, **options):
    job = stream(target, target, **{"mode": "cdc", "name": "n", "tables": ["t"]} | options)
    return job.runner().apply_changes(Job(job, attempt or Attempt()), changes)["tables"][0]


@pytest.fixture
def table(target):
    return target.run(
        "CREATE TABLE t (id integer PRIMARY KEY, name varchar(9), n bigint)", "INSERT INTO t VALUES (1, 'one', 1)"
    )


@pytest.mark.parametrize(
    "form", [list, pa.Table.from_pylist, lambda rows: pd.DataFrame(rows, dtype=object).astype({"n": "Int64"})]
)
def test_changes_are_applied_in_order(table, form):
    report = apply(table, form(RECORDS))
    assert (report["inserts"], report["updates"], report["deletes"]) == (2, 1, 1)
    assert table.all("t") == [(1, None, None), (2, "two", 2**60 + 1)]


def test_an_update_leaves_alone_what_its_record_does_not_name(table):
    apply(
        table, [{"op": "update", "id": 1, "n": 5}, {"op": "insert", "id": 2, "name": "two"}, {"op": "delete", "id": 9}]
    )
    assert table.all("t") == [(1, "one", 5), (2, "two", None)]


def test_deletes_need_only_the_key_and_no_changes_are_no_error(table):
    assert apply(table, [])["deletes"] == 0
    assert apply(table, [{"op": "delete", "id": 1}])["deletes"] == 1
    assert table.all("t") == []


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"op": "merge", "id": 2}, DataError, "row 2: 'merge' is no op"),
        ({"op": "insert", "id": 2, "name": "far too long"}, DataError, "'name'.*id=2.*too long"),
        ({"op": "insert", "id": None}, DataError, "NULL in a key"),
    ],
)
def test_a_bad_change_changes_nothing(table, change, error, message):
    with pytest.raises(error, match=message):
        apply(table, [{"op": "delete", "id": 1}, change])
    assert table.all("t") == [(1, "one", 1)]


def test_changes_without_an_op_are_refused(table):
    with pytest.raises(ConfigError, match="no column 'op'"):
        apply(table, [{"id": 1}])


def test_a_retry_applies_nothing_twice(target):
    target.run("CREATE TABLE t (n integer)")
    for number in (1, 2):
        report = apply(target, [{"op": "insert", "n": 1}], Attempt("run", "task", number), write_mode="append")
    assert report["already_written"] and target.all("t") == [(1,)]


def test_a_missing_table_is_created_with_exact_types(new_db):
    target, moment = new_db("postgres"), datetime(2027, 1, 1, 12, tzinfo=UTC)
    change = {"op": "insert", "id": 1, "price": Decimal("12345678901234567890.12"), "at": moment}

    apply(target, [change], schema_policy="create_missing_only", tables=[Table("t", primary_key="id")])

    assert target.all("t") == [(1, change["price"], moment)]
    assert len(target.indexes("t")) == 1
