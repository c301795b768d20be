"""Which key of `type_map` covers which column, and what each target makes of "enum"."""

import random

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.core.errors import ConfigError
from airflow_streams_provider.core.schema import Column, TableName, TableSchema
from airflow_streams_provider.core.type_map import TypeMap
from airflow_streams_provider.core.types import DataType, Kind, integer

from .support import ENGINES, plan
from .tables import KEY, table

GRADES = table(columns=f"{KEY}, grade enum('a','b') default 'b', flag tinyint(1) default 1", engine="mariadb")


def chosen(choices, native, engine):
    column = Column("c", DataType(Kind.OTHER, native))
    return TypeMap(choices, TableSchema(TableName("", "t"), engine, (column,))).type_for(column)


@pytest.mark.parametrize(
    ("engine", "key", "covered", "others"),
    [
        ("mariadb", " TinyInt ( 1 ) ", ["tinyint(1)", "tinyint(1) unsigned"], ["tinyint(4)", "tinyint", "int(1)"]),
        ("mysql", "boolean", ["tinyint(1)"], ["tinyint", "bit(1)"]),
        ("mysql", "int(11)", ["int", "int(11)"], ["int unsigned", "int(5)", "bigint"]),
        ("mariadb", "INTEGER", ["int(11)", "int(10) unsigned zerofill"], ["bigint(20)"]),
        ("mariadb", "int unsigned", ["int(10) unsigned"], ["int(11)"]),
        ("mariadb", "int signed", ["int(11)"], ["int(10) unsigned"]),
        ("mysql", "numeric(10)", ["decimal(10,0)"], ["decimal(10,2)"]),
        ("mysql", "datetime(0)", ["datetime"], ["datetime(6)", "timestamp"]),
        ("mysql", "enum('Y', 'N')", ["enum('Y','N')"], ["enum('y','n')", "set('Y','N')"]),
        ("postgres", "varchar", ["character varying", "character varying(9)"], ["text", "character varying(9)[]"]),
        ("postgres", "varchar(9)[]", ["character varying(9)[]"], ["character varying(9)"]),
        ("postgres", "timestamptz", ["timestamp(3) with time zone"], ["timestamp without time zone"]),
        ("postgres", "timestamp(6)", ["timestamp without time zone"], ["timestamp(0) without time zone"]),
        ("postgres", "float", ["double precision"], ["real"]),
        ("postgres", "mood", ["public.mood", 'app."Mood"'], ["public.moods"]),
        ("postgres", "app.mood", ["app.mood"], ["public.mood"]),
        ("sqlite", "bool", ["BOOLEAN"], ["INTEGER", ""]),
        ("duckdb", "bigint", ["int64", "uint64"], ["int8", "int32"]),
        ("duckdb", "timestamptz", ["instant"], ["timestamp"]),
    ],
)
def test_a_key_covers_each_spelling_of_its_type_and_no_other(engine, key, covered, others):
    assert [native for native in covered + others if chosen({key: "text"}, native, engine)] == covered


@pytest.mark.parametrize("seed", range(5))
def test_the_most_specific_key_wins_in_any_order(seed):
    keys = ["tinyint(1) unsigned", "tinyint(1)", "tinyint unsigned", "tinyint"]
    for at, winner in enumerate(keys):
        shuffled = random.Random(seed).sample(keys[at:], len(keys) - at)
        assert chosen({key: key for key in shuffled}, "tinyint(1) unsigned", "mariadb") == winner


def test_a_logged_column_gets_the_answer_of_the_catalogs():
    type_map = TypeMap({"tinyint(1)": "boolean", "tinyint": "smallint"}, GRADES)
    assert type_map.type_for(Column("flag", integer("tinyint", 8))) == "boolean"


def test_two_keys_for_one_type_are_refused():
    with pytest.raises(ConfigError, match="'int' and 'INTEGER', which are one type"):
        plan(type_map={"int": "bigint", "INTEGER": "numeric"})


def test_types_wins_and_hashed_and_added_columns_are_left_alone():
    source = table(columns=f"{KEY}, a varchar(64), b varchar(64), c varchar(64)")
    options = {"mask": {"c": "hash"}, "mask_key": "key", "shard": {"tenant": "t"}}
    planned = plan([source], tables=[Table("t", types={"b": "char(3)"})], type_map={"varchar": "text"}, **options)
    natives = {column.name: column.type.native for column in planned.tables[0].target.columns}
    assert natives == {"tenant": "varchar(64)", "id": "integer", "a": "text", "b": "char(3)", "c": "varchar(64)"}


@pytest.mark.parametrize("engine", ENGINES)
def test_an_enum_is_the_targets_own_or_else_text(engine):
    grade = plan([GRADES], engine=engine, type_map={"enum": "ENUM"}).tables[0].target.by_name["grade"]
    if engine in ("postgres", "mariadb", "mysql"):
        assert (grade.type.labels, grade.default.literal) == (("a", "b"), "b")
    else:
        assert grade == plan([GRADES], engine=engine).tables[0].target.by_name["grade"]


def test_a_column_without_labels_is_refused_as_an_enum():
    with pytest.raises(ConfigError, match="column 'n' is to be an enum, and its type integer has no list of labels"):
        plan(tables=[Table("t", types={"n": "enum"})])


def test_a_label_that_postgres_would_not_take_is_refused():
    source = table(columns=f"{KEY}, grade enum('{'é' * 32}')", engine="mariadb")
    (finding,) = (finding for finding in plan([source], type_map={"enum": "enum"}).findings if finding.is_error)
    assert (finding.code, finding.column) == ("enum_label_impossible", "grade")


@pytest.mark.parametrize(
    ("check", "new_type", "copied"),
    [
        ("n > 0", "bigint", '("n" > 0)'),
        ("n >= 1", "boolean", '("n" >= TRUE)'),
        ("n < 2", "boolean", None),
        ("n > 9", "text", None),
        ("n IS NOT NULL", "real", None),
    ],
)
def test_a_check_survives_a_new_type_only_if_it_means_the_same(check, new_type, copied):
    planned = plan([table(columns=f"id bigint, n integer check ({check})")], type_map={"integer": new_type})
    assert [check.sql for check in planned.tables[0].target.checks] == ([copied] if copied else [])
    assert ("check_not_copied" in [finding.code for finding in planned.findings]) == (copied is None)
