"""A bare numeric is held as text. As a key it is matched by its value, in DuckDB and in the lakes."""

import os
from decimal import Decimal
from itertools import product

import duckdb
import pytest

from airflow_streams_provider import DataError, StreamError, Table
from airflow_streams_provider.engines.sql.duckdb.dialect import _shortest_decimal
from tests.cdc.replica import Replica
from tests.support.databases import ANALYTIC
from tests.support.streams import KEEP, UPSERT, counts, run

SOAK = bool(os.environ.get("STREAMS_SOAK"))
TABLE = "CREATE TABLE t (id numeric, part text, v int, PRIMARY KEY (id, part))"


@pytest.fixture(params=ANALYTIC if SOAK else ["duckdb"])
def target(request, new_db):
    return new_db(request.param)


@pytest.fixture
def source(new_db):
    return new_db("postgres").run(TABLE, "INSERT INTO t VALUES (1.0, 'a', 1), (1.00, 'b', 1), (10, 'a', 1)")


def held(db, where="true"):
    return sorted((Decimal(key), part, v) for key, part, v in db.rows(f"SELECT id, part, v FROM t WHERE {where}"))


def test_only_equal_decimals_share_a_spelling():
    parts = product(("", "-"), ("", "0", "00", "1", "01", "10", "100"), ("", ".", ".0", ".1", ".10", ".01", ".1010"))
    texts = [text for text in map("".join, parts) if text.strip("-.")]
    rows = duckdb.connect().execute(f"SELECT d, {_shortest_decimal('d')} FROM unnest(?) t(d)", [texts]).fetchall()
    assert dict(rows) == {text: format(Decimal(text).normalize() or Decimal(0), "f") for text in texts}


def test_a_load_finds_a_row_in_any_spelling(source, target):
    run(source, target, **UPSERT)
    source.run("UPDATE t SET id = id * 1.000, v = 2")
    assert counts(run(source, target, **UPSERT, verify_after=True), "updated", "inserted") == (3, 0)
    with pytest.raises(DataError, match="has a row with the key"):
        run(source, target, **KEEP, write_mode="append")
    assert held(target) == held(source)


def test_a_users_text_column_is_compared_as_a_number_once_it_is_marked(source, duck):
    duck.run("CREATE TABLE t (id VARCHAR, part VARCHAR, v int, PRIMARY KEY (id, part))")
    duck.run("INSERT INTO t VALUES ('1', 'a', 0)")
    with pytest.raises(StreamError, match=r"'id' is plain text.* IS 'streams: decimal as text'"):
        run(source, duck, **UPSERT)
    duck.run("COMMENT ON COLUMN t.id IS 'streams: decimal as text'")
    run(source, duck, **UPSERT)
    assert held(duck) == held(source)


def test_two_spellings_in_the_source_are_one_key(source, target):
    with pytest.raises(DataError, match="several source rows have the key id='1'"):
        run(source, target, tables=[Table("t", primary_key=["id"])], **UPSERT)
    source.run("UPDATE t SET v = 2 WHERE part = 'b'")
    run(source, target, tables=[Table("t", primary_key=["id"], version="v")], **UPSERT)
    assert held(target) == [(1, "b", 2), (10, "a", 1)]


@pytest.mark.skipif(not SOAK, reason="set STREAMS_SOAK")
@pytest.mark.parametrize(
    ("options", "live"),
    [({}, "true"), ({"soft_delete": "gone"}, "gone IS NULL"), ({"write_mode": "history"}, "_valid_to IS NULL")],
)
def test_cdc_follows_a_key_through_its_spellings(source, target, options, live):
    replica = Replica(source, target)
    replica.start(tables=["t"], **options)
    respell, change = "UPDATE t SET id = id * 1.0", "UPDATE t SET v = v + 1"
    for statements in (
        [respell],
        [change, respell, change, respell, change],
        ["INSERT INTO t VALUES (5.0, 'a', 1)", respell, change],
        [change, "DELETE FROM t WHERE id = 10", "INSERT INTO t VALUES (10.0, 'a', 0)"],
        [respell, "UPDATE t SET id = trim_scale(id)", change],
        [change, respell, "DELETE FROM t WHERE id = 1"],
    ):
        replica.run(*statements)
        assert held(target, live) == held(source), statements
