"""Values of Parquet files, Python objects and transforms arrive whole, or are refused with their row."""

import json
import random
import struct
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from airflow_streams_provider import DataError, Files, Query, Stream, Table
from airflow_streams_provider.engines.frames.arrays import table_of
from airflow_streams_provider.engines.postgres.types import parse_type
from airflow_streams_provider.engines.values.arrow_types import carried
from airflow_streams_provider.engines.values.conversion_errors import ConversionError
from airflow_streams_provider.engines.values.convert import LOOSE_TEXT, converter
from airflow_streams_provider.engines.values.objects import json_text


@pytest.fixture
def parquet(tmp_path):
    def write(*values):
        rows = ", ".join(f"({value})" for value in values)
        duckdb.sql(f"COPY (FROM (VALUES {rows}) t(v)) TO '{tmp_path}/t.parquet'")
        return Files(tmp_path / "t.parquet")

    return write


@pytest.fixture
def loaded(pg):
    """Loads table t, and returns its column v as the server prints it."""

    def load(source, into=None, tables=("t",), **options):
        pg.run("DROP TABLE IF EXISTS t")
        if into:
            pg.run(f"CREATE TABLE t ({into})")
        stream = Stream(
            source=source, target=pg.id, tables=list(tables), schema_policy="create_missing_only", **options
        )
        stream.run()
        return [value for (value,) in pg.rows("SELECT v::text FROM t")]

    return load


# DuckDB's values, the column that they go into if it exists, and what the server then prints.
PARQUET_COLUMNS = [
    (["'infinity'::date", "'2024-01-31'", "'0044-03-15 (BC)'"], None, ["infinity", "2024-01-31", "0044-03-15 BC"]),
    (["'-infinity'::timestamp", "'40000-02-29 01:02:03.5'"], None, ["-infinity", "40000-02-29 01:02:03.5"]),
    (["'-infinity'::timestamptz", "NULL"], "timestamptz(0)", ["-infinity", None]),
    (["'infinity'::timestamp_ms"], "text", ["infinity"]),
    (["{'a': ['infinity'::date, '2024-01-31']}"], None, ['{"a": ["infinity", "2024-01-31"]}']),
    (["['-infinity'::date]"], "date[]", ["{-infinity}"]),
    (["'24:00:00'::time"], None, ["24:00:00"]),
    (["interval '1 month 2 days 3.5 seconds'", "NULL"], None, ["1 mon 2 days 00:00:03.5", None]),
    (["[interval '1 day']"], "interval[]", ['{"1 day"}']),
    (
        ["map {'a': {'n': 1, 'i': interval '1 day'}}"],
        None,
        ['{"a": {"n": 1, "i": "1 day"}}'],
    ),
    (["[1, NULL]", "[]", "NULL"], "int[]", ["{1,NULL}", "{}", None]),
    (["[[1.0, 2], [3, 4]]"], "int[]", ["{{1,2},{3,4}}"]),
    (["[0.1::float, 'nan']"], "real[]", ["{0.1,NaN}"]),
    (["['a,b', 'NULL', '', 'q\"\\', NULL]"], "text[]", [r'{"a,b","NULL","","q\"\\",NULL}']),
    (["[1e15::double, 1e-5, 2, 0.5, '-inf']"], "float8[]", ["{1e+15,1e-05,2,0.5,-Infinity}"]),
    (["[true, false]"], "boolean[]", ["{t,f}"]),
    (["[1.5]"], "numeric(5,2)[]", ["{1.50}"]),
    (
        ["['2024-01-31 10:00:00.5Z'::timestamptz, 'infinity']"],
        "timestamptz[]",
        ['{"2024-01-31 10:00:00.5+00",infinity}'],
    ),
    (["[{'a': 1}]"], "jsonb[]", [r'{"{\"a\": 1}"}']),
    (["[1.0::double, 'nan', '-inf']"], None, ['[1.0, "NaN", "-Infinity"]']),
]


@pytest.mark.parametrize("table_exists", [False, True])
def test_parquet_values_arrive_whole(pg, tmp_path, table_exists):
    cases = {f"c{at}": case for at, case in enumerate(PARQUET_COLUMNS) if bool(case[1]) == table_exists}
    columns = ", ".join(
        f"unnest([{', '.join(values)}], max_depth := 1) AS {name}" for name, (values, _, _) in cases.items()
    )
    duckdb.sql(f"COPY (SELECT {columns}) TO '{tmp_path}/t.parquet'")
    if table_exists:
        pg.run(f"CREATE TABLE t ({', '.join(f'{name} {into}' for name, (_, into, _) in cases.items())})")
    stream = Stream(source=Files(tmp_path / "t.parquet"), target=pg.id, schema_policy="create_missing_only")
    stream.run()
    assert stream.verify()["equal"]
    for name, (_, _, expected) in cases.items():
        assert [value for (value,) in pg.rows(f"SELECT {name}::text FROM t")][: len(expected)] == expected


def test_a_filter_and_a_query_compute_with_unusual_years(loaded, parquet):
    files = parquet("'infinity'::timestamp", "'0044-03-15 (BC) 01:02:03.5'", "'40000-02-29'", "'2024-01-31'")
    assert loaded(files, tables=[Table("t", where="isfinite(v) AND year(v) > 2024")]) == ["40000-02-29 00:00:00"]
    query = Query("FROM t WHERE v < '2000-01-01' OR NOT isfinite(v)", {"t": files})
    assert loaded(query) == ["infinity", "0044-03-15 01:02:03.5 BC"]


@pytest.mark.parametrize(
    ("value", "into", "problem"),
    [
        ("'-infinity'::timestamp_ns", None, "infinity"),
        ("['infinity'::timestamp_ns]", None, "infinity"),
        ("'9999-01-01 (BC)'::date", None, "out of range"),
        ("[1.5]", "v int[]", "an element that would be rounded"),
        ("[[1], [2, 3]]", "v int[]", "different lengths"),
        ("['ab ']", "v varchar(2)[]", "an element that is too long"),
    ],
)
def test_parquet_values_are_refused_by_row(loaded, parquet, value, into, problem):
    with pytest.raises(DataError, match=f"row 2, column 'v'.*{problem}"):
        loaded(parquet("NULL", value), into)


@pytest.mark.parametrize("value", ["'infinity'::date", "'-infinity'::timestamp", "'10000-01-01'::timestamptz"])
def test_a_target_without_infinity_refuses_it(new_db, parquet, value):
    stream = Stream(source=parquet("NULL", value), target=new_db("sqlite").id, schema_policy="create_missing_only")
    with pytest.raises(DataError, match=r"row 2.*outside the years 1 to 9999"):
        stream.run()


@pytest.mark.parametrize(
    ("value", "into"),
    [
        ('{"ab  "}', "varchar(2)[]"),
        (r"{{a},{ab\ }}", "varchar(2)[]"),
        ("{" + "x" * 64 + "}", "name[]"),
        (r'{"{\"a\": 1, \"a\": 2}"}', "jsonb[]"),
        ("10:00:00.1234567+02", "timetz"),
        ("{10:00:00.1234567+02}", "timetz[]"),
        ("[2024-01-01 10:00:00.1234567,)", "tstzrange"),
        ("[2024-01-01 10:00+02,)", "tsrange"),
        ("[2024-01-01 10:00,)", "daterange"),
        ("[01/02/03,)", "daterange"),
        ("12,50", "money"),
        ('{"12,50"}', "money[]"),
    ],
)
def test_what_the_server_would_cut_is_refused(value, into):
    with pytest.raises(ConversionError) as raised:
        converter(LOOSE_TEXT, parse_type(into))(pa.array([None, value]))
    assert raised.value.position == 1


def test_array_literals_that_fit_are_kept(loaded):
    literals = ['{"a,",NULL,"\\"\\\\"}', "[0:1]={ab,é}", "{}"]
    assert loaded([{"v": literal} for literal in literals], "v varchar(2)[]") == literals
    assert loaded([{"v": '{"a "}'}], "v char(2)[]") == ['{"a "}']


def test_intervals_are_spelled_as_the_server_prints_them(loaded):
    draw = random.Random(3)
    parts = [(draw.randint(-14, 14), draw.randint(-1, 2), draw.randint(-2, 2) * 1_500_000_000) for _ in range(200)]
    intervals = pa.array([(0, 0, 0), *parts], pa.month_day_nano_interval())
    printed = loaded(pa.table({"v": intervals}))
    assert printed == carried(intervals).to_pylist()


def test_a_query_keeps_what_arrow_has_no_type_for(loaded):
    for value, text in {"'10:00:00+02'::timetz": "10:00:00+02", "['101'::bit]": '["101"]'}.items():
        assert loaded(Query(f"SELECT {value} AS v FROM one", {"one": [{"n": 1}]})) == [text]


def test_nested_columns_are_spelled_as_their_python_values():
    draw = random.Random(7)
    leaves = {
        pa.int64(): lambda: draw.randint(-(2**63), 2**63 - 1),
        pa.float64(): lambda: draw.choice(
            [struct.unpack("d", draw.randbytes(8))[0], -0.0, 10.0 ** draw.randint(-9, 20)]
        ),
        pa.float32(): lambda: draw.uniform(-1e9, 1e9),
        pa.large_string(): lambda: "".join(draw.choices('aé"\\\n\0', k=2)),
        pa.binary(): lambda: draw.randbytes(2),
        pa.bool_(): lambda: draw.random() < 0.5,
        pa.decimal128(9, 2): lambda: Decimal(draw.randint(-999, 999)) / 100,
        pa.timestamp("us", "Asia/Tokyo"): lambda: datetime.fromtimestamp(draw.uniform(0, 2e9), UTC),
        pa.time64("us"): lambda: time(1, 2, 3, draw.choice([0, 500])),
        pa.duration("s"): lambda: timedelta(seconds=draw.randint(-(10**6), 10**6)),
    }

    def maybe(value):
        return None if draw.random() < 0.2 else value

    for of, leaf in leaves.items():
        nested = pa.map_(pa.int8(), pa.struct({"a": pa.large_list(of), "b": pa.list_(of, 1)}))
        rows = [
            maybe([(key, maybe({"a": maybe([maybe(leaf()), leaf()]), "b": [leaf()]})) for key in range(row % 3)])
            for row in range(60)
        ]
        array = pa.array(rows, nested)[5:50]
        expected = [None if row is None else json_text(row) for row in array.to_pylist(maps_as_pydicts="strict")]
        assert carried(array).to_pylist() == expected
    repeated = pa.array([[("a", 1), ("a", 2)], None, [("a", 1)]], pa.map_(pa.string(), pa.int8()))
    assert carried(repeated).to_pylist() == ['[["a", 1], ["a", 2]]', None, '{"a": 1}']


class Color(str, Enum):  # noqa: UP042
    RED = "red"


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([pd.Timestamp("2024-01-31"), pd.NaT], [datetime(2024, 1, 31), None]),
        ([date(2024, 1, 31), np.datetime64("NaT", "s")], [date(2024, 1, 31), None]),
        ([1, pd.NA], [1, None]),
        (["a", float("nan")], ["a", None]),
        ([Color.RED, 1], ["red", "1"]),
        ([time(10, tzinfo=timezone(timedelta(hours=2)))], ["10:00:00+02:00"]),
        ([datetime(2024, 1, 31, 9, tzinfo=ZoneInfo("Asia/Tokyo"))], [datetime(2024, 1, 31)]),
        ([[pd.NaT, pd.NA, np.datetime64(1, "ns")]], [json.dumps([None, None, "1970-01-01 00:00:00.000000001"])]),
        ([bytearray(b"a"), "b"], ["\\x61", "b"]),
    ],
)
def test_python_objects_keep_their_meaning(values, expected, as_frame):
    given = pd.DataFrame({"v": pd.Series(values, dtype=object)}) if as_frame else [{"v": value} for value in values]
    assert carried(table_of(given, "t")["v"].combine_chunks()).to_pylist() == expected


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (pd.Timestamp("2024-01-01 00:00:00.123456789"), "rounded to microseconds"),
        (pd.Timedelta(1, "ns"), "rounded to microseconds"),
        (time(10, tzinfo=ZoneInfo("Asia/Tokyo")), "depends on the date"),
        ({"a": {1, 2}}, "class set"),
        (object(), "class object"),
    ],
)
def test_python_objects_are_refused_by_row(loaded, value, problem):
    with pytest.raises(DataError, match=f"row 2.*{problem}"):
        loaded([{"v": None}, {"v": value}])


VERSIONS = "id,v\n1,1.1\n2,1.10\n3,5\n4,\n"


@pytest.mark.parametrize(
    ("content", "function", "expected"),
    [
        (VERSIONS, lambda f: f, ["1.1", "1.10", "5", None]),
        (VERSIONS, lambda f: f[f["v"] < 2], ["1.1", "1.10"]),
        (VERSIONS, lambda f: f[:2].sort_values("id", ascending=False, ignore_index=True), ["1.10", "1.1"]),
        (VERSIONS, lambda f: f.assign(v=f["v"] + 1), ["2.10", "2.10", "6.00", None]),
        (VERSIONS, lambda f: f.assign(v=f["v"].fillna(Decimal(0))), ["1.1", "1.10", "5", "0.00"]),
        ("id,flag\n1,TRUE\n2,false\n", lambda f: f.rename(columns={"flag": "v"}), ["TRUE", "false"]),
        ("id,v\n1,31.01.2024\n1,01.02.2024\n", lambda f: f[::-1].reset_index(drop=True), ["01.02.2024", "31.01.2024"]),
        ("id,v\n1,31.01.2024\n", lambda f: f.assign(v=f["v"].dt.strftime("%Y/%m")), ["2024/01"]),
    ],
)
def test_text_that_a_transform_leaves_alone_arrives_as_written(loaded, save, content, function, expected):
    assert loaded(Files(save(content)), "id int, v text", transform=function) == expected


def test_spellings_survive_a_filter_and_other_formats(loaded, save):
    lines = Files(save('{"id": 1, "v": 1.1}\n{"id": 2, "v": 1.10}\n{"id": 3, "v": 5}\n', "t.jsonl"))
    tables = [Table("t", where="v < 2")]
    assert loaded(lines, "id int, v text", tables, transform=lambda f: f) == ["1.1", "1.10"]


def test_a_spelling_that_cannot_be_traced_is_refused(loaded, save):
    path, reverse = save("id,v\n1,1.1\n1,1.10\n2,5\n2,5\n"), lambda f: f[::-1].reset_index(drop=True)
    with pytest.raises(DataError, match=r"column 'v'.*text_columns"):
        loaded(Files(path), "id int, v text", transform=reverse)
    assert loaded(Files(path, text_columns=["v"]), "id int, v text", transform=reverse) == ["5", "5", "1.10", "1.1"]
