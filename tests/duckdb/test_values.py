"""Values are exact or refused, into DuckDB and out of it."""

import os
from datetime import date
from decimal import Decimal
from random import Random

import pytest

from airflow_streams_provider import ConfigError, DataError, PolicyError, Table
from airflow_streams_provider.engines.sql.duckdb.syntax import DuckdbSyntax
from airflow_streams_provider.engines.sql.duckdb.types import DECIMAL_TEXT
from tests.support.streams import KEEP, UPSERT, counts, run, stream, warnings
from tests.values.specimens import ARRAYS, SPECIMENS

KEPT = {
    "HUGEINT": ["170141183460469231731687303715884105727", "-170141183460469231731687303715884105728"],
    "UHUGEINT": ["340282366920938463463374607431768211455"],
    "BIGNUM": ["1" + "0" * 60 + "1"],
    "UBIGINT": ["18446744073709551615"],
    "UTINYINT": ["255"],
    "DECIMAL(38,38)": ["0." + "9" * 38, "0." + "0" * 37 + "1"],
    "FLOAT": ["0.1", "nan", "-inf", "-0.0"],
    "DATE": ["infinity", "0044-03-15 (BC)", "12345-01-01"],
    "TIMESTAMP": ["-infinity", "0044-03-15 (BC) 10:00:00.5"],
    "TIMESTAMPTZ": ["infinity", "2027-01-01 10:00:00.000001+02"],
    "TIMESTAMP_S": ["2027-01-01 10:00:01", "infinity"],
    "TIMESTAMP_NS": ["2027-01-01 10:00:01.000001"],
    "TIME": ["24:00:00", "00:00:00.000001"],
    "TIME_NS": ["10:00:00.5"],
    "TIMETZ": ["10:00:00+02:30"],
    "INTERVAL": ["-1 year -1 month 2 days -00:00:01.5", "-1 day 02:00:00", "2562047788:00:54"],
    "BIT": ["0", "0101010101"],
    "BLOB": ["\\x00\\xFF", ""],
    "ENUM('b', 'it''s')": ["it''s", "b"],
    "JSON": ['{"a": 1.10,  "a": 2}'],
    "VARCHAR[]": ['["a,b", "NULL", NULL, "", "{\\"}"]', "[]"],
    "DOUBLE[2]": ["[nan, -0.0]"],
    "DATE[]": ["[infinity, 2027-01-01]"],
    "INTERVAL[]": ['["-1 day 02:00:00"]'],
    "HUGEINT[]": ["[170141183460469231731687303715884105727]"],
    "BLOB[]": ["[a]"],
    "UUID[]": ["[123e4567-e89b-12d3-a456-426614174000]"],
}
NESTED = {
    "{'a': 1.10::DECIMAL(38,2), 'b': [1, NULL], 'c': '101'::BIT}": '{"a": 1.10, "b": [1, null], "c": "101"}',
    "MAP {1: 'x'}": '{"1": "x"}',
    "[[1], [2, 3]]": "[[1], [2, 3]]",
    "{'u': 340282366920938463463374607431768211455::UHUGEINT}": '{"u": "340282366920938463463374607431768211455"}',
    "{'h': 170141183460469231731687303715884105727::HUGEINT}": '{"h": 170141183460469231731687303715884105727}',
    "union_value(n := 2)::UNION(m INT, n INT)": '{"n": 2}',
    "[union_value(m := 1)::UNION(m INT, n INT), NULL]": '[{"m": 1}, null]',
    "12345678901234567890.0123456789::VARIANT": "12345678901234567890.0123456789",
    "{'p': 12345678901234567.89}::VARIANT": '{"p":12345678901234567.89}',
    "{'VARIANT': [12345678901234567.89::VARIANT, NULL]}": '{"VARIANT": [12345678901234567.89, null]}',
    "MAP {'k': {'j': '[12345678901234567.89]'::JSON}}": '{"k": {"j": [12345678901234567.89]}}',
    "[1]::VARIANT": "[1]",
}


def fill(db, values_by_type):
    """One column for each type, and as many rows as the longest list of values."""
    columns = ", ".join(f"c{at} {native}" for at, native in enumerate(values_by_type))
    rows = []
    for key in range(max(map(len, values_by_type.values())) + 1):
        values = (values[key] if key < len(values) else "NULL" for values in values_by_type.values())
        rows.append(f"({key}, {', '.join(values)})")
    return db.run(f"CREATE TABLE t (id integer PRIMARY KEY, {columns})", f"INSERT INTO t VALUES {', '.join(rows)}")


def test_a_copy_between_files_keeps_each_type_and_value(duck, other):
    fill(other, {native: [f"'{value}'" for value in values] for native, values in KEPT.items()})
    run(other, duck, verify_after=True)
    as_text = "SELECT CAST(COLUMNS(*) AS VARCHAR) FROM t ORDER BY 1"
    assert duck.rows(as_text) == other.rows(as_text)
    assert duck.columns("t") == other.columns("t")
    assert counts(run(other, duck, **UPSERT), "updated", "inserted") == (0, 0)


@pytest.mark.parametrize("engine", ["postgres", "mariadb", "sqlite"])
def test_each_type_of_a_source_arrives_and_a_second_run_changes_nothing(source, duck):
    fill(source, SPECIMENS[source.engine] | (ARRAYS if source.engine == "postgres" else {}))
    run(source, duck, verify_after=True)
    assert counts(run(source, duck, **UPSERT), "updated", "inserted") == (0, 0)


def test_structs_maps_and_nested_lists_are_copied_as_json(duck, other):
    other.run(f"CREATE TABLE t AS SELECT {', '.join(f'{sql} AS c{at}' for at, sql in enumerate(NESTED))}")
    other.run("INSERT INTO t (c0) VALUES (NULL)")
    assert "is copied as JSON" in warnings(run(other, duck, verify_after=True))
    assert set(duck.all("t")) == {tuple(NESTED.values()), (None,) * len(NESTED)}
    duck.run("DELETE FROM t", "ALTER TABLE t ALTER c2 TYPE INTEGER[][]")
    with pytest.raises(PolicyError, match=r"column 'c2' is INTEGER.*Make it JSON"):
        run(other, duck, **KEEP)


@pytest.mark.parametrize(
    "value",
    [
        "TIMESTAMP_NS '2027-01-01 10:00:00.000000001'",
        "'2027-01-01 10:00:00.000000001+00'::TIMESTAMPTZ_NS",
        "'10:00:00.000000001'::TIME_NS",
    ],
)
def test_nanoseconds_are_refused_and_not_cut(duck, other, value):
    other.run(f"CREATE TABLE t AS SELECT {value} AS moment")
    with pytest.raises(DataError, match=r"column 'moment'.*would be rounded"):
        run(other, duck)
    assert not duck.tables()


@pytest.mark.parametrize(
    ("native", "value"),
    [
        ("DECIMAL(10,2)", "1.005"),
        ("DECIMAL(10,2)[]", "{1.005}"),
        ("INTEGER", "1.5"),
        ("FLOAT", "0.123456789012"),
        ("TIMESTAMP_S", "2027-01-01 10:00:00.5"),
        ("TIMESTAMP_MS", "2027-01-01 10:00:00.0005"),
        ("DATE", "2027-01-01 10:00:00"),
        ("HUGEINT", "1.5"),
        ("HUGEINT", "9" * 39),
        ("BIT", ""),
        ("ENUM('a')", "b"),
        ("INTERVAL", "1.5 months"),
    ],
)
def test_what_duckdb_would_round_in_silence_is_refused(duck, other, native, value):
    other.run(f"CREATE TABLE t AS SELECT '{value}' AS v")
    with pytest.raises(DataError):
        run(other, duck, tables=[Table("t", types={"v": native})])
    assert not duck.tables()


def test_a_bare_numeric_keeps_every_digit_and_is_ordered_as_a_number(new_db, duck):
    source = new_db("sqlite").run(
        "CREATE TABLE t (id integer PRIMARY KEY, version DECIMAL_TEXT, chosen text)",
        "INSERT INTO t VALUES (1, '9', '0.00001'), (2, '10', NULL)",
    )
    table = Table("t", version="version", types={"chosen": "numeric"})
    assert "'version' (DECIMAL_TEXT) is stored as text" in warnings(run(source, duck, tables=[table], **UPSERT))
    source.run("UPDATE t SET version = 19 - version")
    assert not run(source, duck, tables=[table], **UPSERT)["warnings"]
    assert duck.all("t") == [(1, "10", "0.00001"), (2, "10", None)]


def test_decimals_that_are_kept_as_text_sort_as_numbers(duck):
    random = Random(1)

    def digits():
        return "".join(random.choices("0019", k=random.randrange(1, 12)))

    numbers = [random.choice(["", "-"]) + digits() + random.choice(["", f".{digits()}"]) for _ in range(500)]
    numbers += ["-0", "0.0", "Infinity", "-Infinity"]
    duck.run("CREATE TABLE t (n VARCHAR)").insert("t", [(number,) for number in [*numbers, "NaN"]])
    ranks = dict(
        duck.rows(f"SELECT n, dense_rank() OVER (ORDER BY {DuckdbSyntax().ordered('n', DECIMAL_TEXT)}) FROM t")
    )
    in_order = sorted(set(map(Decimal, numbers)))
    assert ranks == {number: in_order.index(Decimal(number)) + 1 for number in numbers} | {"NaN": len(in_order) + 1}


def test_an_upsert_sees_what_equality_overlooks(duck, other):
    before = {"DOUBLE": "0.0", "VARCHAR COLLATE nocase": "a", "INTERVAL": "1 month", "DOUBLE[]": "[0.0]", "JSON": "1"}
    after = ["-0.0", "A", "30 days", "[-0.0]", "1.0"]
    old = {native: [f"'{value}'"] * 5 for native, value in (before | {"FLOAT": "nan"}).items()}
    fill(duck, old)
    for at, values in enumerate(list(old.values())[:5]):
        values[at] = f"'{after[at]}'"
    fill(other, old)
    assert counts(run(other, duck, **UPSERT), "updated") == (5,)
    assert counts(run(other, duck, **UPSERT), "updated") == (0,)


def test_an_update_that_duckdb_would_skip_is_refused(duck, other):
    fill(duck, {"DOUBLE": ["0"]}).run("CREATE TABLE child (t integer REFERENCES t (id))")
    with pytest.raises(DataError, match=r"column 'c0'.*0.0 to -0.0"):
        run(fill(other, {"DOUBLE": ["'-0.0'"]}), duck, **UPSERT)


def test_columns_that_differ_only_in_case_are_refused(duck, other):
    with pytest.raises(PolicyError, match=r"(?i)named 'a'"):
        run([{"a": 1, "A": 2}], duck, tables=["t"])
    with pytest.raises(PolicyError, match="'a'"):
        run(other, duck, tables=[Table("t", query='SELECT 1 AS a, 2 AS "A"')])
    assert not duck.tables()


@pytest.mark.parametrize(
    "native", ["nonsense", "STRUCT(a INT)", "INT); DROP TABLE items; --", "VARCHAR COLLATE nocase"]
)
def test_a_type_that_cannot_be_chosen_is_refused(shop, duck, native):
    with pytest.raises(ConfigError):
        run(shop, duck, tables=[Table("items", types={"name": native})])


def test_a_cursor_reads_only_new_rows_of_a_table_and_of_a_query(duck, other):
    other.run("CREATE TABLE t (id int PRIMARY KEY, seen timestamptz)", "INSERT INTO t VALUES (1, '2020-01-01')")
    tables = [Table("t", cursor="seen"), Table("q", query="FROM t", primary_key=["id"], cursor="id")]
    run(other, duck, tables=tables, **UPSERT)
    other.run("INSERT INTO t VALUES (0, '2019-01-01'), (2, '2020-01-02')")
    run(other, duck, tables=tables, **UPSERT)
    assert duck.rows("SELECT id, seen::date FROM t ORDER BY id") == [(1, date(2020, 1, 1)), (2, date(2020, 1, 2))]
    assert duck.rows("SELECT id FROM q ORDER BY id") == [(1,), (2,)]


def test_defaults_are_copied_and_then_found_equal(duck, other):
    other.run(
        "CREATE TABLE t (id int PRIMARY KEY, a text DEFAULT 'it''s', b bool DEFAULT true, c decimal(5,2) DEFAULT -1.5, "
        r"d blob DEFAULT '\x00a', e timestamptz DEFAULT '2027-01-01 10:00+02', f date DEFAULT current_date, "
        "g double DEFAULT 0.1)"
    )
    assert not run(other, duck)["warnings"]
    assert not stream(other, duck, **UPSERT).run()["warnings"]
    for db in (duck, other):
        db.run("INSERT INTO t (id) VALUES (1)")
    assert duck.all("t") == other.all("t")


@pytest.mark.skipif(not os.environ.get("STREAMS_SOAK"), reason="moves hundreds of megabytes")
@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ("repeat(md5(range::text), IF(range < 300000, 1, 2000000)) AS v", 300_003),
        (", ".join(f"range + {n} AS c{n}" for n in range(1000)), 5000),
    ],
    ids=["large values", "many columns"],
)
def test_the_default_memory_limit_leaves_room_for_wide_rows(duck, other, columns, rows):
    other.run(f"CREATE TABLE t AS SELECT range AS id, {columns} FROM range({rows})")
    tables = [Table("t", primary_key=["id"])]
    run(other, duck, tables=tables)
    assert counts(run(other, duck, tables=tables, verify_after=True, **UPSERT), "read", "updated") == (rows, 0)


def test_a_list_of_the_wrong_length_names_its_column(duck, other):
    other.run("CREATE TABLE t AS SELECT [1, 2] AS point")
    duck.run("CREATE TABLE t (point int[3])")
    with pytest.raises(DataError, match=r"column 'point'.*length is not 3"):
        run(other, duck, **KEEP)


@pytest.mark.parametrize(("native", "old", "new"), [("interval", "1 month", "30 days"), ("double", "0.0", "-0.0")])
def test_an_upsert_takes_a_key_that_only_equals_the_old_one(duck, other, native, old, new):
    for value in (old, new):
        other.run(f"CREATE OR REPLACE TABLE t (id {native})", f"INSERT INTO t VALUES ('{value}')")
        run(other, duck, tables=[Table("t", primary_key=["id"])], **UPSERT)
    assert duck.rows("SELECT CAST(id AS VARCHAR) FROM t") == [(new,)]


def test_a_list_default_fills_the_old_rows(duck, other):
    other.run(
        "CREATE TABLE t (id int PRIMARY KEY, a int[] DEFAULT [1, -2], b text[] DEFAULT ['it''s', NULL], "
        "c timestamptz[] DEFAULT ['2027-01-01 10:00:00+02'], d bool[] DEFAULT [true], e int[] DEFAULT [])"
    )
    duck.run("CREATE TABLE t (id int)", "INSERT INTO t VALUES (5)")
    for _ in range(2):
        run(other, duck, schema_policy="evolve", write_mode="upsert")
    other.run("INSERT INTO t (id) VALUES (5)")
    as_text = "SELECT CAST(COLUMNS(*) AS VARCHAR) FROM t"
    assert duck.rows(as_text) == other.rows(as_text)


@pytest.mark.parametrize("native", ["jsonb", "numeric[]"])
def test_a_key_whose_equal_values_may_differ_in_text_is_refused(new_db, duck, native):
    source = new_db("postgres").run(f"CREATE TABLE t (id {native} PRIMARY KEY)", "INSERT INTO t VALUES ('{}')")
    with pytest.raises(PolicyError, match=r"'id' may differ in text"):
        run(source, duck, **UPSERT)
    run(source, duck, tables=[Table("t", types={"id": "VARCHAR"})], **UPSERT)
    assert duck.all("t") == [("{}",)]


@pytest.mark.skipif(not os.environ.get("STREAMS_SOAK"), reason="needs a table of 30 million rows")
@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_the_default_memory_limit_leaves_room_for_changes_all_over_a_long_table(duck, other, mode):
    other.run("CREATE TABLE t AS SELECT -1 AS id, 0 AS n")
    options = {"tables": [Table("t", primary_key=["id"])], **KEEP, "write_mode": mode}
    run(other, duck, **options)
    duck.run("INSERT INTO t SELECT t.* REPLACE (range AS id) FROM t, range(30_000_000)")
    other.run("INSERT INTO t SELECT range, 1 FROM range(0, 30_000_000, 2000)")
    assert counts(run(other, duck, **options), "inserted", "updated") == (0, 15_000)
