"""A filter selects the same logged rows as it selects in the source's table, or else it is refused."""

import os
import random

import pytest

from airflow_streams_provider import Table
from tests.cdc.replica import Replica, totals

SOAK = int(os.environ.get("STREAMS_SOAK", "0"))
TEXTS = ["'eu'", "'EU'", "'eu '", "'éu'", "''", "'NULL'", "'a\"b''c,{}'", "'10'", "'9'"]
# For each type, some values and some filters, in which c is the column.
POSTGRES = {
    "text": ([*TEXTS, r"'a\b'"], ["c = 'eu'", "c < 'a'", "c ILIKE 'E%'", r"c ~ '\\'", "c || 'x' = 'NULLx'"]),
    "text COLLATE loose": (TEXTS, ["c = 'eu'", "c > 'f'", "c COLLATE \"C\" = 'eu'"]),
    "char(12)": (TEXTS, ["c = 'eu'", "c LIKE 'eu'", "length(c) = 2"]),
    "mood": (["'sad'", "'fine'", "'glad'"], ["c > 'fine'", "c = 'sad'::mood", "c::text > 'fine'"]),
    "numeric(6, 2)": (["1.5", "-0.01", "'NaN'", "10"], ["c > 1.499", "c::text = '1.50'", "c / 4 = 2.5"]),
    "real": (["0.1", "'Infinity'", "16777217", "'NaN'"], ["c = 0.1", "c = 0.1::real", "c > 16777216"]),
    "boolean": (["true", "false"], ["c", "c IS NOT TRUE"]),
    "timestamptz": (
        ["'2027-01-01 00:30+01'", "'2027-01-01 00:00:00.5+00'", "'infinity'", "'0044-03-15 12:00+00 BC'"],
        ["c >= '2027-01-01'", "c::date = date '2026-12-31'", "c < '0001-01-01'"],
    ),
    "bytea": ([r"'\x00ff'", "''", r"'\x5c22'"], [r"c = '\x00ff'", "length(c) = 0"]),
    "jsonb": (['\'{"a": "x"}\'', "'null'", "'[1]'"], ["c->>'a' = 'x'", "c @> '[1]'", "c ? 'a'", "c IS NULL"]),
    "text[]": (["'{a,NULL}'", "'{}'", "'{\"b c\"}'"], ["'a' = ANY (c)", "c[1] = 'b c'"]),
    "interval": (["'1 mon'", "'30 days'", "'-1 sec'"], ["c = interval '30 days'"]),
}
MYSQL = {
    "varchar(12)": ([*TEXTS, r"'a\\b'", "'😀'", r"'a\0'"], ["c = 'eu'", "c = BINARY 'eu'", "c > '9'", "c = '😀'"]),
    "varchar(12) COLLATE utf8mb4_bin": (TEXTS, ["c = 'eu'", "c LIKE 'e%'", "upper(c) = 'EU'", "c > 9"]),
    "char(12) COLLATE latin1_german2_ci": ([*TEXTS, "'ä'", "'€'"], ["c = 'ae'", "length(c) = 2", "c = '€'"]),
    "enum('sad', 'fine', 'Glad')": (["'sad'", "'fine'", "'Glad'"], ["c > 'fine'", "c IN ('glad', 'sad')"]),
    "set('a', 'b')": (["'a,b'", "''", "'b'"], ["c = 'a,b'", "c LIKE '%b'"]),
    "bigint unsigned": (["18446744073709551615", "18446744073709551614", "0"], ["c = 18446744073709551615", "NOT c"]),
    "tinyint(1)": (["0", "1", "2"], ["c", "c = TRUE", "c IS TRUE"]),
    "decimal(30, 2)": (["1.5", "-0.01", "1234567890123456789012345.01"], ["c > 1234567890123456789012345", "c = 1.5"]),
    "float": (["0.1", "0.5", "16777217"], ["c = 0.1", "c > 0.1", "c = 0.5"]),
    "bit(3)": (["0", "5", "1"], ["c", "c = 5", "c = b'001'"]),
    "year": (["2027", "1970", "0"], ["c = 27", "c < 2000"]),
    "datetime(3)": (["'2027-01-01 00:00:00.5'", "'2026-12-31'"], ["c > '2027-1-1'", "year(c) = 2026"]),
    "timestamp NULL": (["'2027-01-01 00:00:01'", "'2026-12-31'"], ["date(c) = '2027-01-01'", "c IS NULL"]),
    "time": (["'-01:00'", "'100:00'", "'9:00'"], ["c > '10:00'"]),
    "binary(3)": (["'a'", "x'00ff'", "'A'"], ["c = x'610000'", "c = 'a'", "c > 'B'"]),
    "json": (['\'{"a": "x"}\'', '\'{"a": "X"}\'', "'null'"], ["json_unquote(json_extract(c, '$.a')) = 'x'"]),
}
POSTGRES_TYPES = (
    "CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad')",
    "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
)


@pytest.mark.parametrize("engine", ["postgres", "mariadb", *(["mysql", "postgres18"] if SOAK else [])])
def test_a_filter_selects_the_same_logged_rows_as_stored_ones(new_db, engine):
    replica, chance = Replica(new_db(engine), new_db("sqlite")), random.Random(engine)
    source, is_postgres = replica.source, engine.startswith("postgres")
    source.run(*(POSTGRES_TYPES if is_postgres else ()))
    cases = []
    for declared, (values, filters) in (POSTGRES if is_postgres else MYSQL).items():
        cases += [(declared, [*values, "NULL"], where) for where in (filters if SOAK else chance.sample(filters, 1))]
    cases += [("integer", ["1", "2"], where) for where in ("1 = 1", "1 = 0", f"t{len(cases) + 2}.c = 1 -- one")]
    tables = {f"t{number}": case for number, case in enumerate(cases)}
    for name, (declared, _, _) in tables.items():
        source.run(f"CREATE TABLE {name} (id integer PRIMARY KEY, c {declared})")
    replica.options["tables"] = [Table(name, columns=["id"], where=where) for name, (_, _, where) in tables.items()]
    replica.run()

    for name, (_, values, _) in tables.items():
        rows = ", ".join(f"({number}, {value})" for number, value in enumerate(values * 2))
        source.run(f"INSERT INTO {name} VALUES {rows}")
        source.run(*(f"UPDATE {name} SET c = {chance.choice(values)} WHERE id = {at}" for at in range(len(values))))
    report = replica.run()

    assert totals(report)[0] == 0
    assert "new copy" not in str(report["warnings"])
    for name, (declared, _, where) in tables.items():
        expected = source.rows(f"SELECT id FROM {name} WHERE {where}\nORDER BY id")
        assert replica.target.all(name) == expected, (declared, where)


REFUSED = {
    "postgres": (
        "at timestamptz, name text",
        [
            *("at > now()", "at > current_date", "at > 'today'", "name::date > '2027-01-01'", "random() < 0.5"),
            *("id IN (SELECT 1)", "name = current_user", "name = current_setting('role')", "year(id) = 1"),
            *("xmin::text = '1'", "name::regclass IS NULL", "at > ('to' || 'day')::date"),
        ],
    ),
    "mariadb": (
        "at datetime NOT NULL, name enum('a'), t time, age integer AS (year(now()) - year(at)) VIRTUAL",
        [
            *("at > now()", "at > utc_date", "id = @wanted", "id = @@server_id", "rand() < 0.5", "id / 3 > 1"),
            *("EXISTS (SELECT 1)", "name = 1", "t > at", "at IS NULL", "age > 1", "id = 1 /*! + 1 */", "week(at) = 1"),
        ],
    ),
}


@pytest.mark.parametrize("engine", REFUSED)
def test_a_filter_that_may_depend_on_more_than_the_row_is_refused(new_db, engine):
    replica, (columns, filters) = Replica(new_db(engine), new_db("sqlite")), REFUSED[engine]
    if engine == "postgres":
        replica.source.run("CREATE FUNCTION year(integer) RETURNS integer LANGUAGE sql AS 'SELECT 1'")
    replica.source.run(*(f"CREATE TABLE t{at} (id integer PRIMARY KEY, {columns})" for at in range(len(filters))))
    tables = [Table(f"t{at}", columns=["id"], where=where) for at, where in enumerate(filters)]

    errors = "\n".join(replica.stream(tables=tables).plan().errors)

    assert [where for where in filters if f"CDC can follow where={where!r}" not in errors] == []
