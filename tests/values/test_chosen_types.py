"""A value is checked however the user spells the type that it goes into."""

import pytest

from airflow_streams_provider import DataError, PolicyError, Table
from tests.support.streams import KEEP, run

OWN_TYPES = ("CREATE DOMAIN m2 AS numeric(5,2)", "CREATE TYPE cm AS (a numeric(5,2))")


def holding(db, declared, literal):
    return db.run(f"CREATE TABLE t (id int PRIMARY KEY, v {declared})", f"INSERT INTO t VALUES (1, {literal})")


@pytest.mark.parametrize(
    ("engine", "declared", "chosen", "fits", "does_not_fit"),
    [
        ("postgres", "numeric", "dec(5,2)", "1.25", "1.255"),
        ("postgres", "numeric", "numeric(5,2) null", "1.25", "1.255"),
        ("postgres", "numeric", "public.m2", "1.25", "1.255"),
        ("postgres", "numeric[]", "m2[]", "'{1.25}'", "'{1.255}'"),
        ("postgres", "numeric[]", "numeric(5,2) array", "'{1.25}'", "'{1.255}'"),
        ("postgres", "text", "cm", "'(1.25)'", "'(1.255)'"),
        ("postgres", "text", "cm", "'()'", """'("1."255)'"""),
        ("postgres", "text", "char varying(2)", "'ab'", "'ab   '"),
        ("postgres", "text", "timetz", "'01:00:00+00'", "'now'"),
        ("postgres", "text", "timetz", "'01:00:00+00'", "'2020-01-01 01:00:00'"),
        ("mariadb", "numeric", "int8", "1", "1.255"),
        ("mariadb", "bigint", "float8", "1", "9007199254740993"),
        ("sqlite", "text", "any", "'x'", "'007'"),
    ],
)
def test_a_synonym_or_a_type_of_the_users_own_is_checked(new_db, target, declared, chosen, fits, does_not_fit):
    source = holding(new_db("postgres"), declared, fits)
    if target.engine == "postgres":
        target.run(*OWN_TYPES)
    options = {**KEEP, "write_mode": "truncate_and_load", "tables": [Table("t", types={"v": chosen})]}
    run(source, target, **options)
    run(source, target, **options)  # the table that we made passes validation
    before = target.all("t")
    source.run(f"UPDATE t SET v = {does_not_fit}")
    with pytest.raises(DataError, match="column 'v'"):
        run(source, target, **options)
    assert target.all("t") == before


def test_zero_dates_is_not_advised_for_a_key(new_db):
    source = new_db("mariadb").run("CREATE TABLE t (d date PRIMARY KEY)", "INSERT INTO t VALUES ('0000-00-00')")
    with pytest.raises(DataError, match="column 'd'") as caught:
        run(source, new_db("sqlite"))
    assert "zero_dates" not in str(caught.value)


def test_a_mysql_type_that_cannot_be_checked_is_refused(new_db):
    source = holding(new_db("sqlite"), "text", "'ab '")
    with pytest.raises(PolicyError, match="can't be checked"):
        run(source, new_db("mariadb"), tables=[Table("t", types={"v": "nchar(5)"})])


def test_any_keeps_text_only_in_a_strict_table(new_db):
    source = new_db("sqlite").run(
        "CREATE TABLE t (id int PRIMARY KEY, v any) STRICT", "INSERT INTO t VALUES (1, '007')"
    )
    copy, lax = new_db("sqlite"), new_db("sqlite").run("CREATE TABLE t (id int PRIMARY KEY, v any)")
    run(source, copy)
    assert copy.all("t") == [(1, "007")]
    with pytest.raises(DataError, match="column 'v'"):
        run(source, lax, schema_policy="ignore")
    assert lax.all("t") == []


def test_cdc_accepts_the_table_that_it_made_with_a_synonym(new_db):
    source, target = holding(new_db("postgres"), "numeric", "1.25"), new_db("postgres")
    options = {**KEEP, "mode": "cdc", "name": target.name, "tables": [Table("t", types={"v": "dec(5,2)"})]}
    run(source, target, **options)
    source.run("INSERT INTO t VALUES (2, 2.5)")
    run(source, target, **options)
    assert [str(value) for _, value in target.all("t")] == ["1.25", "2.50"]
