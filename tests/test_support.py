"""The tests' own ways into DuckDB and the lakes, on whose word the other tests rely."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tests.support.databases import ANALYTIC, LAKES

COLUMNS = 'id integer PRIMARY KEY, "a b" text, b blob, d date, n timestamp, z timestamptz, p decimal(38,3), l integer[]'
ROWS = [
    (1, "é\0", b"\xff", date.min, datetime.min, datetime(1900, 1, 1, tzinfo=UTC), Decimal("-1.5"), [1, None]),
    (2, "", b"", date.max, datetime.max, datetime(9000, 1, 1, tzinfo=UTC), Decimal(10**34), []),
    (3, *[None] * 7),
]


@pytest.mark.parametrize("engine", ANALYTIC)
def test_what_a_test_writes_is_read_back(target):
    target.run(f"CREATE TABLE t ({COLUMNS})")
    assert (target.tables(), target.all("t")) == (["t"], [])
    before = target.insert("t", ROWS).state()
    assert target.all("t") == ROWS
    target.run("DELETE FROM t WHERE id = 1", "ALTER TABLE t ADD m integer", "UPDATE t SET m = id WHERE id = 2")
    assert target.rows("SELECT id, m FROM t ORDER BY id") == [(2, 2), (3, None)]
    assert target.state() != before
    assert target.run("DROP TABLE t").tables() == []
    assert target.run("CREATE TABLE t AS SELECT 'new' AS s").all("t") == [("new",)]


@pytest.mark.parametrize("engine", LAKES)
def test_clickhouse_reads_a_null_list_as_an_empty_one(target):
    """When this fails, `LakeDb.arrow` no longer needs a second reader."""
    target.run("CREATE TABLE t AS SELECT NULL::integer[] AS l")
    assert target._read_by_library("t").to_pylist() == [{"l": None}]
    assert target._read_by_clickhouse("t").to_pylist() == [{"l": []}]
