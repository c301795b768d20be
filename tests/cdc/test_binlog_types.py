"""Each kind of column is either decoded as a SELECT gives it, or refused by the plan."""

import pytest

from airflow_streams_provider import PolicyError, Table
from tests.support.equality import assert_same
from tests.support.streams import run, warnings

from .replica import totals

COMPRESSED = (
    "CREATE TABLE t (id integer PRIMARY KEY, short varchar(254) COMPRESSED CHARACTER SET latin1 DEFAULT 'x', "
    "edge varchar(255) COMPRESSED CHARACTER SET latin1, plain char(3) CHARACTER SET cp1251, "
    "wide varchar(2000) COMPRESSED, body text COMPRESSED CHARACTER SET utf16, data longblob COMPRESSED)"
)
SHAPES = {
    "point": "POINT(1 2)",
    "linestring": "LINESTRING(0 0,1 1)",
    "polygon": "POLYGON((0 0,1 0,1 1,0 0))",
    "multipoint": "MULTIPOINT(0 0,1 1)",
    "multilinestring": "MULTILINESTRING((0 0,1 1))",
    "multipolygon": "MULTIPOLYGON(((0 0,1 0,1 1,0 0)))",
    "geometrycollection": "GEOMETRYCOLLECTION(POINT(1 2))",
}


def compressible_row(key, times):
    texts = ", ".join(f"REPEAT('{text}', {times})" for text in ("é", "ü"))
    larger = f"REPEAT('😀a', {times}), REPEAT('表', {times}), REPEAT(x'00ff', {times * 300})"
    return f"INSERT INTO t VALUES ({key}, {texts}, 'Жук', {larger})"


@pytest.mark.parametrize("target", ["mariadb", "postgres"])
def test_compressed_columns_are_copied_and_decoded(new_replica, target):
    replica = new_replica("mariadb", target)
    report = replica.follows(COMPRESSED, compressible_row(1, 254))
    assert "The compression of column wide is not copied" in warnings(report)

    report = replica.follows(
        *(compressible_row(key, times) for key, times in ((2, 0), (3, 1), (4, 254))),
        "SET column_compression_zlib_wrap = ON",
        compressible_row(5, 254),
        "INSERT INTO t (id) VALUES (6)",
        "UPDATE t SET id = 7, edge = REPEAT('z', 255) WHERE id = 1",
    )

    assert totals(report) == (0, 5, 1, 0)


def test_every_character_set_is_decoded(from_mysql):
    sets = [name for name, *_ in from_mysql.source.rows("SHOW CHARACTER SET") if name != "binary"]
    kinds = {"char": "char(40)", "text": "text", "enum": "enum('a', 'b')"}
    columns = [f"{name}_{kind} {of} CHARACTER SET {name}" for name in sets for kind, of in kinds.items()]
    from_mysql.run(f"CREATE TABLE t (id integer PRIMARY KEY, {', '.join(columns)})")

    def row(key, text):  # a character set turns what it lacks into question marks
        values = [f"CONVERT('{text}' USING {name}), CONVERT('{text}' USING {name}), 'b'" for name in sets]
        return f"INSERT IGNORE INTO t VALUES ({key}, {', '.join(values)})"

    ascii_only = from_mysql.follows(row(1, r"a\\~[]{}@^`|$#"))
    others = from_mysql.follows(row(2, "éÅłğЖλשعไაԱ€表ｿ한😀 x"))
    assert totals(ascii_only) == totals(others) == (0, 1, 0, 0)


def test_every_shape_is_decoded(from_mysql):
    columns = ", ".join(f"a_{shape} {shape}" for shape in SHAPES)
    from_mysql.run(f"CREATE TABLE t (id integer PRIMARY KEY, {columns}, after varchar(3) CHARACTER SET cp1251)")
    values = ", ".join(f"ST_GeomFromText('{text}')" for text in SHAPES.values())
    assert totals(from_mysql.follows(f"INSERT INTO t VALUES (1, {values}, 'Жук')")) == (0, 1, 0, 0)


def test_invisible_and_generated_columns_are_decoded(from_mysql):
    from_mysql.run(
        "CREATE TABLE t (id integer PRIMARY KEY, hidden integer DEFAULT 7 INVISIBLE, n integer, "
        "computed bigint AS (n * 2) VIRTUAL, kept varchar(9) AS (concat('é', n)) STORED)"
    )
    changes = ("INSERT INTO t (id, n) VALUES (1, 1), (2, 2)", "UPDATE t SET n = 5, hidden = 8 WHERE id = 1")
    assert totals(from_mysql.follows(*changes, "UPDATE t SET id = 3 WHERE id = 2")) == (0, 2, 2, 0)


def test_mariadbs_own_types_and_hidden_hashes_are_decoded(new_replica):
    replica = new_replica("mariadb", "mariadb")
    replica.run("CREATE TABLE t (id uuid PRIMARY KEY, v4 inet4, v6 inet6, body text, UNIQUE (body))")
    uuids = [f"123e4567-e89b-{version}2d3-{variant}456-426614174000" for version in "1467" for variant in "0ac"]
    rows = [f"('{uuid}', '1.0.0.0', '1::', '{uuid}')" for uuid in uuids]
    report = replica.follows(f"INSERT INTO t VALUES {', '.join(rows)}", f"DELETE FROM t WHERE id = '{uuids[4]}'")
    assert totals(report) == (0, 12, 0, 1)


def test_a_generated_invisible_primary_key_identifies_the_rows(new_replica):
    replica = new_replica("mysql", "postgres")
    replica.run("SET sql_generate_invisible_primary_key = ON", "CREATE TABLE t (n integer, KEY ((n + 1)))")
    report = replica.follows("INSERT INTO t VALUES (1), (1), (2)", "DELETE FROM t WHERE n = 1 LIMIT 1")
    assert totals(report) == (0, 3, 0, 1)


def test_a_table_with_an_application_time_period_is_followed_by_a_given_key(new_replica):
    replica = new_replica("mariadb", "postgres")
    table = "CREATE TABLE t (id int, s date, e date, n int, PERIOD FOR p (s, e), PRIMARY KEY (id, p WITHOUT OVERLAPS))"
    with pytest.raises(PolicyError, match=r"has no key\. Give it a primary key, set Table.*or use write_mode='append'"):
        replica.run(table, "INSERT INTO t VALUES (1, '2020-01-01', '2021-01-01', 0)")
    replica.options["tables"] = [Table("t", primary_key=["id", "s"])]
    assert "The period p, with any key on it, is not copied" in warnings(replica.follows())

    replica.follows(
        "UPDATE t FOR PORTION OF p FROM '2020-03-01' TO '2020-04-01' SET n = 1",
        "DELETE FROM t FOR PORTION OF p FROM '2020-06-01' TO '2020-07-01'",
    )
    assert len(replica.target.all("t")) == 4


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("TABLE t (id integer PRIMARY KEY, y year(2))", "column 'y' has the type year(2)"),
        ("VIEW t AS SELECT 1 AS id", "is a view"),
        ("TABLE t (id integer PRIMARY KEY) ENGINE = Aria", "ENGINE = InnoDB;"),
    ],
)
def test_the_plan_names_what_the_log_cannot_follow(new_replica, table, cause):
    replica = new_replica("mariadb", "postgres")
    replica.source.run(f"CREATE {table}")
    assert cause in "\n".join(replica.stream(tables=["t"]).plan().errors)


@pytest.mark.parametrize("target", ["mariadb", "postgres"])
@pytest.mark.parametrize(
    "period",
    ["", ", s timestamp(6) AS ROW START, e timestamp(6) AS ROW END, PERIOD FOR SYSTEM_TIME (s, e)"],
    ids=["hidden", "named"],
)
def test_a_system_versioned_table_is_refused_and_can_be_loaded_instead(new_replica, target, period):
    replica = new_replica("mariadb", target)
    replica.source.run(f"CREATE TABLE t (id integer PRIMARY KEY, n integer{period}) WITH SYSTEM VERSIONING")
    with pytest.raises(PolicyError, match=r"is WITH SYSTEM VERSIONING.*copy it with a load"):
        replica.run("INSERT INTO t (id) VALUES (1)", "UPDATE t SET n = 1")

    replica.start(exclude=["t"])
    run(replica.source, replica.target, tables=["t"], schema_policy="create_missing_only")

    assert_same(replica.source, replica.target, "items", "t")
