"""Comparing a table that exists with its source, and evolving it."""

import pytest

from airflow_streams_provider import Table
from airflow_streams_provider.core import plan as p

from .outcomes import APPEND, EVOLVE, KEEP, UPSERT, action, load, names, outline, refused, silent, step, warned
from .support import SQL_ENGINES, plan
from .tables import CASE_INSENSITIVE, ITEMS, KEY, KEYLESS, existing, filled, table, with_column

ERRORS = {
    "missing column": (ITEMS, KEY, "'n' is missing"),
    "incompatible type": (ITEMS, f"{KEY}, n date", "'n' is .* and the source needs"),
    "narrower type": (f"{KEY}, n numeric(12,4)", f"{KEY}, n numeric(12,2)", "'n' is .* and the source needs"),
    "not null": (ITEMS, f"{ITEMS} not null", "NOT NULL in the target"),
    "required extra column": (ITEMS, f"{ITEMS}, x integer not null", "NOT NULL with no default"),
    "no key in the target": (ITEMS, "id integer not null, n integer", "no primary or unique key of the target"),
    "another key in the target": (
        f"{ITEMS} not null",
        "id integer not null, n integer primary key",
        "no primary or unique key of the target",
    ),
    "no key anywhere": (KEYLESS, KEYLESS, "needs a key"),
}
WARNINGS = {
    "wider type": (f"{KEY}, n varchar(5)", f"{KEY}, n varchar(9)", "'n' is .* maps to"),
    "nullable": (f"{ITEMS} not null", ITEMS, "nullable in the target"),
    "default": (f"{ITEMS} default 1", f"{ITEMS} default 2", "defaults to"),
    "primary key": (ITEMS, "id integer not null, n integer", "primary key is missing"),
    "index": (f"{ITEMS} unique", ITEMS, "unique index .* is missing in"),
    "check": (ITEMS, f"{ITEMS} check (n > 0)", "check .* is only in"),
    "foreign key": (f"{ITEMS} references t", ITEMS, "foreign key .* is missing in"),
    "extra column": (ITEMS, f"{ITEMS}, x integer", "'x' has no source column"),
}
on_each_engine = pytest.mark.parametrize("engine", SQL_ENGINES)


def compared(ours, theirs, engine="postgres", *, rows=False, **options):
    return plan([table("t", ours)], [existing("t", theirs, rows=rows)], engine, **options)


@on_each_engine
@pytest.mark.parametrize("case", ERRORS)
def test_a_difference_that_could_lose_data_is_refused(engine, case):
    ours, theirs, message = ERRORS[case]
    refused(compared(ours, theirs, engine, **UPSERT), message)


@on_each_engine
@pytest.mark.parametrize("case", WARNINGS)
def test_a_harmless_difference_warns_unless_warnings_are_made_errors(engine, case):
    ours, theirs, message = WARNINGS[case]
    refused(compared(ours, theirs, engine, **KEEP, fail_on_warning=True), f"{message}.*fail_on_warning")
    assert load(warned(compared(ours, theirs, engine, **KEEP), message)).inserts


@on_each_engine
def test_a_table_as_we_would_create_it_has_no_warning(engine):
    columns = f"{ITEMS} default 3 check (n > 0), s varchar(9) not null unique, day date indexed"
    silent(compared(columns, columns, engine, **UPSERT, fail_on_warning=True))


def test_fail_on_warning_is_about_differences_and_not_about_other_warnings():
    warned(compared(ITEMS, ITEMS, rows=True, **APPEND, fail_on_warning=True), "a repeated key fails")


def test_all_errors_of_all_tables_come_at_once():
    made = plan([table(name) for name in "abc"], [existing("a", KEY), filled("b")], **KEEP)
    assert len(refused(made, "a: Column 'n'", "b: The table has rows").errors) == 2


def test_what_the_stream_would_not_create_is_not_held_against_the_target():
    ours, theirs = f"{ITEMS}, m integer", f"{ITEMS} references t, m integer indexed"
    warned(compared(ours, theirs, **KEEP), "index .* is only in", "foreign key .* is only in")
    silent(compared(ours, theirs, **KEEP, indexes=False, foreign_keys=False))
    silent(compared(ITEMS, f"{ITEMS} references unselected", **KEEP))


def test_columns_are_matched_whatever_their_case_and_order():
    rules = load(silent(compared(ITEMS, "N integer, ID integer primary key", **UPSERT)))
    assert (names(rules.read.columns), names(rules.columns), rules.key) == (["id", "n"], ["ID", "N"], ("ID",))


def test_a_column_does_not_take_the_place_of_one_that_differs_only_in_case():
    refused(compared(f"{ITEMS}, N integer", f"{KEY}, N integer", **KEEP), "'n' is missing")


def test_ignore_compares_nothing_but_needs_each_column():
    silent(compared(f"{KEY}, s text", "id bigint, s varchar(2) not null, x integer not null", schema_policy="ignore"))
    refused(compared(ITEMS, KEY, schema_policy="ignore"), "'n' is missing")


def test_a_query_is_not_judged_by_its_declared_types():
    made = compared(ITEMS, f"{KEY}, n smallint not null", **KEEP, tables=[Table("t", query="SELECT id, n FROM t")])
    assert load(silent(made)).read.query == "SELECT id, n FROM t"


def test_types_lets_a_narrower_column_pass():
    options = {**KEEP, "tables": [Table("t", types={"n": "smallint"})]}
    silent(compared(ITEMS, f"{KEY}, n smallint", **options))


def test_delete_compares_only_the_key_and_update_needs_no_value_for_other_columns():
    silent(compared(ITEMS, f"{KEY}, n date, x integer not null", **KEEP, write_mode="delete"))
    refused(compared(ITEMS, "id smallint primary key", **KEEP, write_mode="delete"), "'id' is smallint")
    warned(compared(ITEMS, f"{ITEMS}, x integer not null", **KEEP, write_mode="update"), "'x' has no source column")


@pytest.mark.parametrize("engine", ["mariadb", "mysql"])
def test_a_collation_that_merges_keys_refuses_a_keyed_mode_and_warns_otherwise(engine):
    source = table("t", "id varchar(5) primary key")
    loose = table("t", "id varchar(5) primary key case-insensitive", engine=engine)
    target = [existing(source, column_fields={"id": CASE_INSENSITIVE})]
    refused(plan([source], target, engine, **UPSERT), "would merge keys")
    warned(plan([source], target, engine, **KEEP), "collation")
    assert load(plan([loose], target, engine, **UPSERT))


def test_a_generated_column_is_left_to_the_target():
    columns = f"{ITEMS}, twice integer as (n * 2)"
    assert names(load(silent(compared(columns, columns, **UPSERT))).columns) == ["id", "n"]
    assert names(load(compared(columns, f"{ITEMS}, twice integer", **UPSERT)).columns) == ["id", "n", "twice"]


@pytest.mark.parametrize("policy", ["create_missing_only", "evolve", "ignore"])
def test_a_formula_that_may_give_other_values_is_refused_under_every_policy(policy):
    theirs = f"{ITEMS}, twice integer as (n * 3)"
    refused(compared(f"{ITEMS}, twice integer as (n * 2)", theirs, schema_policy=policy), r"generated as n \* 3")
    refused(compared(f"{ITEMS}, twice integer", theirs, schema_policy=policy), "takes no values")


def test_what_the_account_cannot_read_in_the_source_is_refused():
    refused(plan([table(unreadable="Row security hides rows.")]), "Row security hides rows")
    source = [with_column(table(), "n", unreadable="The account can't read n.")]
    refused(plan(source), "can't read n")
    silent(plan(source, tables=[Table("t", columns=["id"])]))


def test_a_source_without_snapshots_is_read_with_a_warning():
    warned(plan([table(transactional=False)]), "no snapshots")
    silent(plan([table(transactional=False)], structure_only=True))


@on_each_engine
def test_evolve_adds_widens_and_relaxes_and_keeps_the_rest(engine):
    ours = f"{ITEMS}, s varchar(20), added integer not null"
    made = compared(ours, f"{ITEMS} not null, s varchar(2), own integer", engine, rows=True, **EVOLVE)
    assert action(made) == "evolve"
    assert outline(made)[:3] == ["Alter t", "Stage t", "Merge t"]
    changes = {after.name: (before, after) for before, after in step(made, p.Alter).changes}
    assert changes.keys() == {"n", "s", "added"}
    assert changes["n"][1].nullable
    assert changes["s"][1].type.length > changes["s"][0].type.length
    assert changes["added"][0] is None
    assert names(load(made).target.columns) == ["id", "n", "s", "own", "added"]


@pytest.mark.parametrize(
    ("added", "rows", "nullable", "default"),
    [
        ("integer not null", True, True, None),
        ("integer not null", False, False, None),
        ("integer not null default 7", True, False, "7"),
        ("timestamp not null default now", True, True, None),
        ("integer not null identity", True, True, None),
    ],
)
def test_an_added_column_makes_up_no_value_for_the_rows_that_are_there(added, rows, nullable, default):
    ((_, column),) = step(compared(f"{ITEMS}, added {added}", ITEMS, rows=rows, **EVOLVE), p.Alter).changes
    assert (column.nullable, column.default and column.default.sql, column.autoincrement) == (nullable, default, False)


def test_evolve_narrows_nothing_and_refuses_what_it_cannot_widen():
    assert action(compared(ITEMS, f"{KEY}, n bigint", **EVOLVE)) == "keep"
    refused(compared(f"{ITEMS}, added integer", f"{KEY}, n date", **EVOLVE), "'n' is date")
    refused(compared(f"{KEY}, n numeric(8,4)", f"{KEY}, n numeric(12,2)", **EVOLVE), "'n' is numeric")


def test_evolve_warns_if_the_old_rows_get_no_values():
    columns = f"{ITEMS}, added integer"
    warned(compared(columns, ITEMS, rows=True, schema_policy="evolve", write_mode="append"), "no values in added")
    silent(compared(columns, ITEMS, rows=True, **EVOLVE))
