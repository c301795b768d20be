"""A value arrives exactly, or the write fails."""

import random
import sys
from datetime import date, datetime
from decimal import Decimal

import pytest

from airflow_streams_provider import DataError, Table
from airflow_streams_provider.core.schema import Column, TableName
from airflow_streams_provider.engines.doris.catalog import parse_table
from airflow_streams_provider.engines.doris.read import exact_float
from airflow_streams_provider.engines.doris.types import parse_type
from tests.conformance.tables import make, refused, rolled_back
from tests.support.streams import REFRESH, UPSERT, run, stream
from tests.values.specimens import create_specimens

TEXTS = [None, "", "\\N", "null", 'a"b\\', "tab\tline\nreturn\r,\x01", " é😀\u2028 ", "'; DROP TABLE t"]
FROM_POSTGRES = [
    ("boolean", "true", 1),
    ("bigint", "-9223372036854775808", -(2**63)),
    ("numeric(38,10)", "1234567890123456789012345678.0123456789", Decimal("1234567890123456789012345678.0123456789")),
    ("numeric(12,10)", "0.0000000001", Decimal("1e-10")),
    ("numeric(60,0)", "1" * 60, "1" * 60),
    ("real", "0.5", 0.5),
    ("double precision", "0.30000000000000004", 0.1 + 0.2),
    ("varchar(2)", "😀😀", "😀😀"),
    ("bytea", "\\x00ff0a5c", "00ff0a5c"),
    ("date", "0001-01-01", date.min),
    ("timestamp", "2024-03-10 02:30:00.000001", datetime(2024, 3, 10, 2, 30, 0, 1)),
    ("timestamptz", "2024-01-01 00:00:00+05:45", datetime(2023, 12, 31, 18, 15)),
    ("time", "23:59:59.5", "23:59:59.5"),
    ("uuid", "0b0e8d1c-0000-4000-8000-00000000000a", "0b0e8d1c-0000-4000-8000-00000000000a"),
    ("json", '{"a": 12345678901234567890.123}', '{"a": 12345678901234567890.123}'),
    ("integer[]", "{1,NULL}", "{1,NULL}"),
]


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_text_stays_text(new_db, doris, engine):
    source = make(new_db(engine), enumerate(TEXTS), 'id integer PRIMARY KEY, "a, b: c" text')
    run(source, doris)
    assert doris.all("t") == list(enumerate(TEXTS))


def test_every_type_arrives_validates_and_reads_back(new_db, doris):
    source, back = new_db("postgres"), new_db("postgres")
    make(source, (), "id integer PRIMARY KEY, " + ", ".join(f"c{n} {of}" for n, (of, *_) in enumerate(FROM_POSTGRES)))
    source.run("INSERT INTO t VALUES (1, '" + "', '".join(text for _, text, _ in FROM_POSTGRES) + "')")
    run(source.run("INSERT INTO t VALUES (2)"), doris)
    assert doris.all("t") == [(1, *(value for *_, value in FROM_POSTGRES)), (2, *[None] * len(FROM_POSTGRES))]
    assert stream(source, doris, **UPSERT).plan().warnings == []
    assert stream(source, doris).verify()["equal"]
    run(doris, back)
    same = "SELECT id, c0, c1, c2, c3, c5, c6, c7, c8, c9, c10 FROM t ORDER BY id"
    assert back.rows(same) == source.rows(same)
    assert not stream(source.run("UPDATE t SET c8 = '\\x01'"), doris).verify()["equal"]


@pytest.mark.parametrize(
    ("of", "value", "into", "match"),
    [
        ("text", "ééé", "varchar(5)", "is too long"),
        ("numeric", "1.005", "decimal(5, 2)", "would be rounded"),
        ("timestamp", "2024-01-01 00:00:00.5", "datetime", "would be rounded"),
        ("double precision", "NaN", "double", "not a finite number"),
        ("date", "infinity", "date", "outside the years"),
        ("bytea", "\\xff", "string", "is not UTF-8"),
        ("json", '{"a": 1, "a": 2}', "json", "repeated key"),
    ],
)
def test_a_value_that_would_change_fails_the_write(new_db, doris, of, value, into, match):
    source = make(new_db("postgres"), [(7, value)], f"id integer PRIMARY KEY, v {of}")
    with rolled_back(doris.make(columns=f"id int NOT NULL, v {into} NULL"), f"column 'v' .* row id=7: .*{match}"):
        run(source, doris, **REFRESH, tables=[Table("t", types={"v": into})])


def test_a_varchar_is_measured_in_bytes(source, doris):
    make(source, [], "id integer PRIMARY KEY, v varchar(10)")
    with refused(doris.make(columns="id int NOT NULL, v varchar(10) NULL"), r"needs varchar\(40\)"):
        run(source, doris, **UPSERT)


def test_a_row_that_doris_filters_fails_the_write(source, doris):
    make(source, [(1, "short"), (2, "x" * (2**20 + 1))], "id integer PRIMARY KEY, v longtext")
    with rolled_back(doris, "did not take 1 row.*_load_error_log"):
        run(source, doris)


def test_the_servers_own_spelling_of_a_table_is_understood():
    table = parse_table(
        TableName("d", "t"),
        """CREATE TABLE `t` (
  `id` bigint NOT NULL AUTO_INCREMENT(1),
  `day` datev2 NOT NULL COMMENT "NOT NULL, or (so",
  `price` decimalv3(10, 2) NULL DEFAULT "0.00",
  `at` datetimev2(3) NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3),
  `tags` map<text,array<varchar(9)>> NULL,
  `index` text NULL COMMENT "a picture [hex]",
  `twice` double AS (`price` * 2) NULL,
  INDEX by_price (`price`) USING INVERTED COMMENT ''
) ENGINE=OLAP
UNIQUE KEY(`id`, `day`)
COMMENT 'AGGREGATE KEY(x)'
PARTITION BY RANGE(`day`)
(PARTITION p1 VALUES [('0000-01-01'), ('2024-01-01')),
PARTITION p2 VALUES [('2024-01-01'), ('2025-01-01')))
DISTRIBUTED BY HASH(`id`) BUCKETS 10
PROPERTIES (
"replication_allocation" = "tag.location.default: 3"
);""",
    )
    assert [(c.name, str(c.type.kind), c.type.scale, c.nullable) for c in table.columns] == [
        ("id", "integer", None, False),
        ("day", "date", None, False),
        ("price", "decimal", 2, True),
        ("at", "timestamp", 3, True),
        ("tags", "other", None, True),
        ("index", "bytes", None, True),
        ("twice", "float", None, True),
    ]
    assert [c.name for c in table.columns if c.autoincrement or c.default or c.generated] == [
        "id",
        "price",
        "at",
        "twice",
    ]
    assert (table.key, table.triggers) == (("id", "day"), ())


@pytest.mark.parametrize("engine", ["postgres", "mariadb", "sqlite"])
def test_the_extreme_values_of_every_built_in_type_compare_equal(new_db, doris, engine):
    create_specimens(source := new_db(engine))
    unbounded = [name for name, of in source.columns("specimens").items() if of.lower() == "numeric"]
    tables = [Table("specimens", types=dict.fromkeys(unbounded, "string"))]
    run(source, doris, tables=tables)
    assert stream(source, doris, tables=tables).verify()["equal"]


def test_a_double_that_is_printed_with_16_digits_is_read_exactly():
    generator, column = random.Random(4), Column("x", parse_type("double"))
    for value in (0.1 + 0.2, 5e-324, *(generator.uniform(-1, 1) * 10.0**power for power in range(-300, 300))):
        assert exact_float(f"{value:.16g} {value - float(f'{value:.16g}'):.16g}", column) == value
    assert (exact_float("", column), exact_float("-Infinity NaN", column)) == (None, float("-inf"))
    with pytest.raises(DataError, match="rounded"):
        exact_float(f"{sys.float_info.max:.16g}", column)
