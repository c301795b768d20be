"""What is written is exact, and others read it as it is."""

import csv
import io
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal
from hashlib import md5

import duckdb
import openpyxl
import pandas as pd
import pytest

from airflow_streams_provider import DataError, Files, Table
from tests.support.equality import assert_same
from tests.support.streams import KEEP, REFRESH, run, warnings

from .exports import ALL, files, ids, unchanged

TEXTS = [None, "", " ", "NULL", "\\N", "007", 'a "b", c', "one\ntwo\r\nthree\r", "\t\\\x01", "\ufeffü😀", "=1+1"]
COLUMNS = """id int PRIMARY KEY, words text, small smallint, big bigint, price numeric(30, 10), free numeric,
    single real, wide float8, flag boolean, day date, clock time, wall timestamp, moment timestamptz, span interval,
    raw bytea, key uuid, doc jsonb, bits bit(3), list int[]"""
VALUES = [
    """-32768, 9223372036854775807, 12345678901234567890.0123456789, 1e50 + 0.5, 0.1, 0.30000000000000004, true,
    '0001-01-01', '23:59:59.999999', '9999-12-31 23:59:59.999999', '2026-03-29 01:30+05:45', '1 mon -2 days',
    '\\x00ff0a22', '00000000-0000-0000-0000-00000000000a', '{"a": [1, "\\n"]}', '010', '{1,NULL}'""",
    """0, 0, 0.0000000001, 'NaN', 'NaN', '-Infinity', false, '2026-01-02', '00:00', '2026-01-02',
    '1969-12-31 23:59:59.5Z', '0', '', NULL, 'null', '000', '{}'""",
]


@pytest.fixture(scope="module")
def awkward(new_shared_db):
    db = new_shared_db("postgres").run(f"CREATE TABLE t ({COLUMNS})")
    db.insert("t", [(at, text) for at, text in enumerate(TEXTS)])
    return db.run(*(f"INSERT INTO t VALUES ({100 + at}, 'x', {values})" for at, values in enumerate(VALUES)))


def printed(db):
    return db.rows("SELECT t::text FROM t ORDER BY id")


@pytest.mark.parametrize("format", ["parquet", "csv", "tsv", "jsonl", "json"])
def test_a_table_that_goes_out_and_back_is_equal(awkward, new_db, local, format):
    run(awkward, files(local, format))
    existing, new = new_db("postgres").run(f"CREATE TABLE t ({COLUMNS})"), new_db("postgres")
    run(Files(local.path), existing, **KEEP)
    run(Files(local.path), new)

    assert printed(existing) == printed(awkward)
    assert printed(new) == printed(awkward)


@pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])
def test_each_engine_goes_out_and_back(source, target, local, format):
    moment, binary = {"postgres": ("timestamp", "bytea"), "sqlite": ("datetime", "blob")}.get(
        source.engine, ("datetime(6)", "blob")
    )
    source.run(f"CREATE TABLE t (id int, words text, price decimal(9, 2), day date, at {moment}, raw {binary})")
    source.insert(
        "t", [(at, text, "1.50", "2026-01-02", "2026-01-02 03:04:05.5", b"\0a") for at, text in enumerate(TEXTS)]
    )
    source.insert("t", [(None,) * 6]).run("CREATE TABLE lone (words text)").insert("lone", [(None,), ("",), (None,)])
    run(source, files(local, format))
    run(Files(local.path), target)
    assert_same(source, target)


def test_a_partitioned_export_comes_back_from_each_store(db, new_db, store):
    run(db, files(store, "parquet", partition_by=["day(at)", "note"]))
    run(Files(store.path, conn_id=store.conn_id), back := new_db("sqlite"))
    assert back.all("t") == db.all("t")


@pytest.mark.parametrize("format", ["parquet", "csv", "tsv", "jsonl", "json"])
def test_duckdb_finds_each_text_and_null(awkward, local, format):
    run(awkward, files(local, format))
    exact = "read_csv(?, allow_quoted_nulls = false)"
    reader = {"parquet": "read_parquet(?)", "csv": exact, "tsv": exact}.get(format, "read_json(?)")
    found = duckdb.execute(f"SELECT words, big, flag FROM {reader} ORDER BY id", [f"{local.disk}/t/*"]).fetchall()
    assert found == awkward.rows("SELECT words, big, flag FROM t ORDER BY id")


def test_parquet_has_the_sources_types(awkward, local):
    assert "'free' (numeric) may need over 38 digits" in warnings(run(awkward, files(local, "parquet")))
    frame = pd.read_parquet(local.disk / "t", dtype_backend="pyarrow").set_index("id")
    assert list(frame.loc[100, ["big", "price", "day", "moment", "raw"]]) == [
        2**63 - 1,
        Decimal("12345678901234567890.0123456789"),
        date(1, 1, 1),
        datetime(2026, 3, 28, 19, 45, tzinfo=UTC),
        b'\0\xff\n"',
    ]


@pytest.mark.parametrize("partition_by", ["year(at)", "hour(at)", "note", ["month(at)", "id"]])
def test_pandas_and_duckdb_read_a_partitioned_folder(db, local, partition_by):
    db.insert("t", [(7, None, None), (8, "2027-05-06 07:08:09", "a/b=c")])
    run(db, files(local, "parquet", partition_by=partition_by))
    assert sorted(pd.read_parquet(local.disk / "t")["id"]) == [*ALL, 7, 8]
    assert duckdb.sql(f"SELECT id, note FROM '{local.disk}/**/*.parquet' ORDER BY id").fetchall() == db.rows(
        "SELECT id, note FROM t ORDER BY id"
    )


@pytest.mark.parametrize(
    "name",
    ["t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.csv.zip", "t.tsv.zst", "t.csv.lz4", "t.jsonl.gz", "t.json", "t.xlsx"],
)
def test_the_name_of_a_file_chooses_its_format_and_compression(db, new_db, local, name):
    run(db, Files(path := local.disk / name))
    run(Files(path), back := new_db("sqlite"), tables=["t"])
    assert back.all("t") == db.all("t")
    if name.endswith(".zst"):
        assert duckdb.sql(f"SELECT count(*) FROM '{path}'").fetchall() == [(6,)]
    elif name.endswith(".lz4"):
        assert path.read_bytes().startswith(b"\x04\x22\x4d\x18")
    else:
        read = pd.read_csv if ".csv" in name else pd.read_excel if "xlsx" in name else pd.read_json
        assert list(read(path, **{"lines": True} if "jsonl" in name else {})["id"]) == ALL


@pytest.mark.parametrize("format", ["parquet", "csv", "json", "xlsx"])
def test_an_empty_table_leaves_a_file_that_can_be_read(db, local, format):
    run(db.run("DELETE FROM t"), files(local, format))
    (path,) = (local.disk / "t").iterdir()
    frame = getattr(pd, f"read_{format.replace('xlsx', 'excel')}")(path)
    assert frame.empty and list(frame) == ["id", "at", "note"] * (format != "json")


@pytest.mark.parametrize("partition_by", [(), "month(at)"])
def test_files_are_of_bounded_size(db, local, partition_by):
    db.insert("t", [(n, f"2026-0{n % 3 + 1}-01 00:00:00", "x" * (n % 200)) for n in range(7, 3000)])
    run(db, files(local, max_file_bytes=20_000, partition_by=partition_by))
    sizes = sorted(map(len, local.data().values()))
    assert 19_700 < sizes[3] <= sizes[-1] <= 20_000
    assert ids(local) == list(range(1, 3000))


def test_csv_stays_exact_and_xlsx_holds_no_formula(new_db, local):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "{=1}", "007", "http://example.com", "<r></r></is><f>1</f><is><r></r>"]
    db = new_db("sqlite").run('CREATE TABLE t ("=a" TEXT)').insert("t", [(text,) for text in texts])
    for name in ("t.csv", "t.xlsx"):
        run(db, Files(local.disk / name))

    assert [cell for (cell,) in csv.reader(io.StringIO(local.data()["t.csv"].decode()))] == ["=a", *texts]
    cells = [cell for (cell,) in openpyxl.load_workbook(local.disk / "t.xlsx").active.rows]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=a", *texts]]
    assert b"<f>" not in zipfile.ZipFile(local.disk / "t.xlsx").read("xl/worksheets/sheet1.xml")


def test_xlsx_keeps_what_xml_cannot_hold(new_db, local):
    texts = ["a\r\nb\x01", " padded ", "_x0041_", "_x0001_x0002_", "_x0041\x02", "\uffff", "<&>", ""]
    source, back = new_db("sqlite").run("CREATE TABLE t (a TEXT)").insert("t", [(t,) for t in texts]), new_db("sqlite")
    run(source, Files(local.disk / "out", format="xlsx"))
    run(Files(local.disk / "out" / "t"), back)
    assert back.rows("SELECT a FROM t") == [(text,) for text in texts]


@pytest.mark.parametrize("rows", [[(None, None)], [(None, None), ("x", 1), (None, None), (None, None)]])
def test_an_xlsx_export_is_read_back_with_its_last_rows_of_nulls(new_db, local, rows):
    source, back = new_db("sqlite").run("CREATE TABLE t (a TEXT, b INT)").insert("t", rows), new_db("sqlite")
    run(source, Files(local.disk / "out", format="xlsx"))
    run(Files(local.disk / "out" / "t"), back)
    assert back.rows("SELECT count(*), count(a), count(b) FROM t") == [(len(rows), *[rows.count(("x", 1))] * 2)]


def test_xlsx_writes_as_text_what_a_cell_would_round(awkward, local):
    columns = ["small", "big", "price", "wide", "flag", "day", "wall"]
    run(awkward, Files(local.disk / "t.xlsx"), tables=[Table("t", columns=columns, where="id >= 100")])
    sheet = openpyxl.load_workbook(local.disk / "t.xlsx").active
    assert [sheet[cell].number_format for cell in ("F3", "G3")] == ["yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"]
    assert list(sheet.values)[1:] == [
        (
            *(-32768, "9223372036854775807", "12345678901234567890.0123456789", 0.30000000000000004, True),
            *("0001-01-01", "9999-12-31 23:59:59.999999"),
        ),
        (0, 0, 1e-10, "-Infinity", False, datetime(2026, 1, 2), datetime(2026, 1, 2)),
    ]


@pytest.mark.parametrize(
    ("format", "column", "value"),
    [("xlsx", "text", "repeat('x', 32768)"), ("parquet", "numeric(5, 2)", "'NaN'"), ("parquet", "date", "'infinity'")],
)
def test_a_value_that_the_format_cannot_hold_fails_by_name(new_db, local, format, column, value):
    db = new_db("postgres").run(
        f"CREATE TABLE t (id int PRIMARY KEY, v {column})", f"INSERT INTO t VALUES (7, {value})"
    )
    with unchanged(local, "t, column 'v'.*row id=7", DataError):
        run(db, files(local, format))


def test_a_file_of_several_blocks_arrives_whole(new_db, store):
    query = "SELECT n AS id, repeat(md5(n::text), 3000) AS v FROM generate_series(1, 200) n"
    run(new_db("postgres"), files(store), tables=[Table("t", query=query)])
    rows = (f'{n},"{md5(str(n).encode()).hexdigest() * 3000}"\n' for n in range(1, 201))
    assert [md5(data).digest() for data in store.data().values()] == [
        md5("".join(['"id","v"\n', *rows]).encode()).digest()
    ]


def test_unquoted_text_is_written_as_it_is_and_refuses_its_separators(db, new_db, local):
    out = Files(local.path, format="csv", delimiter="\x01", quote="", header=False)
    db.run("DELETE FROM t WHERE id > 2", """UPDATE t SET at = NULL, note = '"a", b' || id""")
    run(db, out)
    assert list(local.data().values()) == [b'1\x01\x01"a", b1\n2\x01\x01"a", b2\n']
    run(Files(local.path), back := new_db("sqlite"))
    assert back.all("t") == db.all("t")
    for separator in (1, 10, 13):
        db.run(f"UPDATE t SET note = char(97, {separator}) WHERE id = 2")
        with unchanged(local, "column 'note', row id=2: .* needs quotes", DataError):
            run(db, out, **REFRESH)
