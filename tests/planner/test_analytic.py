"""Targets that only record a key, and lake tables with their partitions."""

import pytest

from airflow_streams_provider import ConfigError, Files, Table
from airflow_streams_provider.core import plan as p

from .outcomes import (
    APPEND,
    EVOLVE,
    KEEP,
    MIRROR,
    ONE_DAY,
    RECREATE,
    REFRESH,
    UPSERT,
    accepted,
    load,
    outline,
    refused,
    silent,
    step,
    table_of,
    warned,
)
from .support import ANALYTIC, LAKES, plan
from .tables import DATED, ITEMS, KEYLESS, filled, table, trigger, with_column

on_each_target = pytest.mark.parametrize("engine", ANALYTIC)
on_each_lake = pytest.mark.parametrize("engine", LAKES)
BY_DAY = {"partition_by": ("day(day)",)}


@on_each_lake
@pytest.mark.parametrize(
    ("options", "steps"),
    [
        (APPEND, ["Stage", "Merge"]),
        (REFRESH, ["RemoveFiles", "Copy"]),
        (UPSERT, ["Stage", "Merge"]),
        (MIRROR, ["Stage", "Remove", "Merge"]),
        ({**KEEP, "write_mode": "delete"}, ["Stage", "Remove"]),
    ],
)
def test_a_lake_stages_only_the_rows_that_it_must_match(engine, options, steps):
    assert outline(plan([table()], [filled()], engine, **options), "write") == [f"{kind} t" for kind in steps]


@on_each_lake
def test_a_window_is_replaced_by_row_whatever_the_partitions(engine):
    columns = f"{KEYLESS}, day date"
    options = {**KEEP, **ONE_DAY, "write_mode": "replace_window", "tables": [Table("t", window="day")]}
    made = silent(plan([table("t", columns)], [filled("t", columns)], engine, **options))
    assert outline(made, "write") == ["Remove t", "Copy t"]


@on_each_target
def test_a_first_load_is_checked_only_if_the_source_may_repeat_the_key(engine):
    assert outline(plan([table()], [], engine), "write") == ["Copy t"]
    assert outline(plan([table("t", KEYLESS)], [], engine), "write") == ["Copy t"]
    for made in (
        plan([table("t", KEYLESS)], [], engine, tables=[Table("t", primary_key="id")]),
        plan([table(keys_are_enforced=False)], [], engine),
    ):
        # A lake checks the keys in its new files.
        assert outline(made, "write") == (["Copy t"] if engine in LAKES else ["Stage t", "Merge t"])
        assert load(made).may_repeat_keys and not load(made).refuses_present


@on_each_target
@pytest.mark.parametrize("version", [None, "n"])
def test_an_append_refuses_the_keys_that_are_there(engine, version):
    appended = load(plan([table()], [filled()], engine, tables=[Table("t", version=version)], **APPEND))
    assert appended.refuses_present and not (appended.updates or appended.skips_present)


@on_each_target
def test_a_table_without_a_key_is_matched_by_the_sources_and_one_with_another_is_refused(engine):
    assert load(plan([table()], [filled("t", KEYLESS)], engine, **UPSERT)).updates
    other_key = filled("t", "id integer not null, n integer primary key")
    made = refused(plan([table()], [other_key], engine, **UPSERT), "no primary or unique key")
    assert not any("add that key" in error.lower() for error in made.errors)


@on_each_target
def test_a_whole_database_gets_one_warning_for_its_constraints(engine):
    columns = f"{ITEMS}, code integer unique, tag integer indexed, up integer check (up > 0) references t0"
    made = plan([table(f"t{number}", columns, triggers=(trigger(),)) for number in range(16)], [], engine)
    (warning,) = accepted(made).warnings
    assert warning.endswith("Not copied: 16 unique constraints, 16 foreign keys, 16 checks, 16 triggers.")


@on_each_target
def test_on_update_clauses_are_counted_in_that_warning(engine):
    source = table("t", f"{ITEMS}, at datetime", engine="mariadb")
    (warning,) = plan([with_column(source, "at", clause="ON UPDATE CURRENT_TIMESTAMP")], [], engine).warnings
    assert warning.endswith("Not copied: 1 ON UPDATE clause.")


@on_each_lake
def test_partitions_follow_a_rename_and_may_name_an_added_column(engine):
    tables = [Table("t", rename={"day": "On Day"}, partition_by=["tenant", "MONTH( DAY )"])]
    made = plan([table("t", DATED)], [], engine, tables=tables, shard={"tenant": 7})
    assert table_of(accepted(made)).target.partition_by == ("tenant", "month(On Day)")


def test_a_tables_partitions_override_those_of_files():
    to = Files("/lake/", format="delta", partition_by="n")
    made = plan([table("a", DATED), table("b", DATED)], [], "delta", to=to, tables=["a", Table("b", **BY_DAY)])
    assert [one.target.partition_by for one in accepted(made).tables] == [("n",), ("day(day)",)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partition_by": "dya"}, "no column 'dya'.*day"),
        ({"partition_by": "at", "rename": {"day": "at"}}, "the source's name for it, 'day'"),
        ({"partition_by": "day", "exclude_columns": "day"}, "is not copied"),
        ({"partition_by": "day", "columns": ["id"]}, "is not copied"),
        ({"partition_by": "day", "mask": {"day": "null"}}, "is masked"),
        ({"partition_by": "month(day)", "mask": {"day": "hash"}}, "is masked"),
        ({"partition_by": "month(n)"}, "Choose a date or timestamp"),
    ],
)
def test_a_column_that_cannot_divide_the_table_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        plan([table("t", DATED)], [], "delta", tables=[Table("t", **options)], mask_key="key")


@on_each_lake
def test_only_evolve_and_a_drop_change_the_partitions_of_a_table(engine):
    def planned(partition_by, **options):
        tables = [Table("t", partition_by=partition_by)]
        return plan([table("t", DATED)], [filled("t", DATED, schema=BY_DAY)], engine, tables=tables, **options)

    reshape = step(silent(planned("n", **EVOLVE)), p.Reshape)
    assert (reshape.before.partition_by, reshape.after.partition_by) == (("day(day)",), ("n",))
    for unchanged in (None, "day(day)"):
        assert outline(silent(planned(unchanged, **EVOLVE)), "create") == []
    kept = warned(planned("n", **UPSERT), r"partitioned by day\(day\), and stays so.*Use evolve")
    assert load(kept).target.partition_by == ("day(day)",)
    refused(planned("n", **UPSERT, fail_on_warning=True), "stays so")
    silent(planned("n", schema_policy="ignore", write_mode="upsert"))
    assert table_of(planned(None, **RECREATE)).target.partition_by == ()


@pytest.mark.parametrize(
    ("engine", "options", "message"),
    [
        ("postgres", {"retention_days": 1}, "keeps none"),
        ("duckdb", {"retention_days": 0}, "keeps none"),
        ("duckdb", {"tables": [Table("t", partition_by="n")]}, "is a database"),
        ("iceberg", {"pre_sql": "SELECT 1", "check_sql": "SELECT 1"}, "Remove pre_sql and check_sql"),
        ("delta", {"write_sql": "SELECT 1"}, "Remove write_sql"),
        ("delta", {"ledger_schema": "s"}, "Remove ledger_schema"),
        ("files", UPSERT, 'format="delta"'),
    ],
)
def test_an_option_that_the_target_has_no_use_for_is_refused(engine, options, message):
    with pytest.raises(ConfigError, match=message):
        plan([table()], [], engine, **options)


@on_each_target
def test_a_split_load_is_refused(engine):
    refused(plan([table()], [], engine, split=True), "split=True needs a PostgreSQL")
