"""The cascades that a binlog omits reach the rows that they reached in the source."""

from itertools import product

import pytest

from airflow_streams_provider.core.schema import Column
from airflow_streams_provider.core.types import DataType, Kind
from airflow_streams_provider.engines.mysql.collations import MySqlCollations, folding_of
from airflow_streams_provider.transfer.cdc import cascade_replay
from tests.support.streams import warnings

from .replica import totals

FOLLOWS = "ON DELETE CASCADE ON UPDATE CASCADE"


def family(of, child=""):
    return (
        f"CREATE TABLE p (code {of} PRIMARY KEY)",
        f"CREATE TABLE c (code {of}, n integer, {child}PRIMARY KEY (code, n), "
        f"FOREIGN KEY (code) REFERENCES p (code) {FOLLOWS})",
        f"CREATE TABLE g (id integer PRIMARY KEY, code {of}, n integer, "
        f"FOREIGN KEY (code, n) REFERENCES c (code, n) {FOLLOWS})",
    )


def follows_without_a_copy(replica, *statements):
    assert totals(replica.follows(*statements))[0] == 0


@pytest.mark.parametrize(
    "route",
    [("mariadb", "postgres"), ("mariadb", "sqlite"), ("mariadb", "mariadb"), ("mysql", "postgres")],
    ids="-".join,
)
def test_children_are_matched_by_the_collation_of_the_source(new_replica, route):
    replica = new_replica(*route)
    report = replica.follows(
        *family("varchar(9) COLLATE utf8mb4_general_ci"),
        "INSERT INTO p VALUES ('US'), ('FR'), ('DE'), ('IT')",
        "INSERT INTO c VALUES ('us', 1), ('US ', 2), ('ÚS', 3), ('fr', 1), ('FR', 2), ('de', 1), ('it', 1)",
        "INSERT INTO g VALUES (1, 'Us', 1), (2, 'us', 2), (3, 'Fr ', 1), (4, 'dé', 1), (5, 'IT', 1)",
    )
    keeps_keys = route[1] == "mariadb"
    assert bool(replica.target.foreign_keys("c")) == keeps_keys
    assert ("lets a child be spelled unlike its parent" in warnings(report)) != keeps_keys

    follows_without_a_copy(
        replica,
        "DELETE FROM p WHERE code = 'US'",
        "UPDATE p SET code = 'fr' WHERE code = 'FR'",
        "UPDATE c SET n = 5 WHERE code = 'de'",
        "INSERT INTO c VALUES ('dE', 2)",
        "UPDATE p SET code = 'AT' WHERE code = 'DE'",
        *("SET foreign_key_checks = 0", "UPDATE p SET code = 'it' WHERE code = 'IT'", "SET foreign_key_checks = 1"),
        "DELETE FROM p WHERE code = 'IT'",
    )
    assert [row[0] for row in replica.target.all("g")] == [3, 4]


def test_a_target_with_another_collation_does_not_decide_who_is_a_child(new_replica):
    replica = new_replica("mariadb", "mariadb")
    table = "CREATE TABLE c (id integer PRIMARY KEY, code varchar(9) COLLATE utf8mb4_{})"
    parent = "CREATE TABLE p (id integer PRIMARY KEY, code varchar(9) COLLATE utf8mb4_{} UNIQUE)"
    replica.target.run(parent.format("general_ci"), table.format("general_ci"))
    replica.run(
        *(parent.format("unicode_ci"), table.format("unicode_ci")),
        "ALTER TABLE c ADD FOREIGN KEY (code) REFERENCES p (code) ON DELETE CASCADE",
        "INSERT INTO p VALUES (1, 'ss'), (2, 's')",
        "INSERT INTO c VALUES (1, 'ß'), (2, 'S')",
    )
    follows_without_a_copy(replica, "DELETE FROM p WHERE id = 1")
    assert replica.target.all("c") == [(2, "S")]


@pytest.mark.parametrize("target", ["postgres", "mariadb", "sqlite"])
def test_keys_of_each_usual_type_cascade(new_replica, target):
    types = {
        "binary(2)": ("x'ff00'", "x'00fe'"),
        "char(4)": ("'a'", "'b c'"),
        "decimal(6, 2)": ("1.5", "20"),
        "bigint unsigned": (str(2**64 - 1), "0"),
        "date": ("'2027-01-02'", "'1999-12-31'"),
        "timestamp(3)": ("'2027-01-02 03:04:05.120'", "'2027-01-02 00:00:00'"),
        "uuid": ("'123e4567-e89b-12d3-a456-426655440000'", "'223e4567-e89b-12d3-a456-426655440000'"),
        "enum('x', 'y')": ("'x'", "'y'"),
    }
    columns = ", ".join(f"k{at} {of}" for at, of in enumerate(types))
    names = [f"k{at}" for at in range(len(types))]
    key, (first, second) = ", ".join(names), zip(*types.values(), strict=True)
    replica = new_replica("mariadb", target)
    replica.run(
        f"CREATE TABLE p ({columns}, PRIMARY KEY ({key}))",
        f"CREATE TABLE c ({columns}, n integer, PRIMARY KEY ({key}, n), "
        f"FOREIGN KEY ({key}) REFERENCES p ({key}) {FOLLOWS})",
        f"INSERT INTO p VALUES ({', '.join(first)})",
        *(f"INSERT INTO c SELECT *, {n} FROM p" for n in (1, 2)),
    )
    change = f"UPDATE p SET {', '.join(map(' = '.join, zip(names, second, strict=True)))}"
    for statements, left in ((["UPDATE c SET n = 3 WHERE n = 1", change], 2), (["DELETE FROM p"], 0)):
        assert totals(replica.run(*statements))[0] == 0
        assert (
            replica.target.value(f"SELECT count(*) FROM c JOIN p USING ({key})") == len(replica.target.all("c")) == left
        )


def test_a_wide_cascade_is_replayed_in_parts(new_replica, monkeypatch):
    monkeypatch.setattr(cascade_replay, "MOST_ROWS", 20)
    replica = new_replica("mariadb", "postgres")
    replica.run(
        *family("integer"),
        "INSERT INTO p VALUES (1), (2), (3)",
        "INSERT INTO c SELECT code, seq FROM p, seq_1_to_25",
        "INSERT INTO g SELECT 100 * code + n, code, n FROM c",
    )
    follows_without_a_copy(replica, "DELETE FROM p WHERE code = 1")
    # Under the target's key, the children can't change before their parent.
    assert totals(replica.follows("UPDATE p SET code = 7 WHERE code = 2"))[0] > 0


def test_a_cascade_that_cannot_be_repeated_has_its_tables_copied(new_replica):
    replica = new_replica("mariadb", "sqlite")
    replica.run(
        *family("integer", "twice integer AS (code * 2) VIRTUAL, "),
        "INSERT INTO p VALUES (1)",
        "INSERT INTO c (code, n) VALUES (1, 1)",
    )
    assert totals(replica.follows("UPDATE p SET code = 4"))[0] == 1


@pytest.mark.parametrize(
    "collation",
    ["utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_bin", "utf8mb4_unicode_nopad_ci", "latin1_german2_ci"],
)
def test_sort_keys_are_equal_when_the_server_says_so(new_db, collation):
    db, texts = new_db("mariadb"), ["", " ", "a", "A ", "ä", "ae", "a\N{NO-BREAK SPACE}", "a\t", "ß", "ss", "s"]
    db.run(f"CREATE TABLE t (n integer, v varchar(9) COLLATE {collation})").insert("t", list(enumerate(texts)))
    column = Column("v", DataType(Kind.TEXT, ""), collation=collation, folding=folding_of(collation))

    keys = MySqlCollations(db.rows).sort_keys(column, texts)

    equal = {(a, b) for a, b in product(range(len(texts)), repeat=2) if keys[a] == keys[b]}
    assert equal == set(db.rows("SELECT a.n, b.n FROM t a JOIN t b USING (v)"))
