"""The planner and verify take the target's names from the column map, and never assume that they are the source's."""

from dataclasses import replace

from airflow_streams_provider import Table, WriteMode
from airflow_streams_provider.core.column_map import ColumnMap
from airflow_streams_provider.core.modes import rules_of

from .outcomes import MIRROR, UPSERT, accepted, load, names, refused, silent, table_of
from .support import plan
from .tables import filled, table


def prefixed(job):
    """With one more rule, as an option for renaming would add it."""
    rules = (*job.columns.rules, lambda column: replace(column, name=f"x_{column.name}"))
    return replace(job, columns=ColumnMap.of(job.columns.sources, rules))


def test_keys_indexes_types_and_foreign_keys_follow_a_rule_that_renames():
    parent = table("p", "id integer primary key, code varchar(9) not null unique")
    child = table("c", "id integer primary key, p integer references p, n integer indexed")
    made = plan([parent, child], tables=["p", Table("c", types={"n": "bigint"})], resolved=prefixed)
    created = table_of(accepted(made), "c").target
    assert names(created.columns) == ["x_id", "x_p", "x_n"]
    assert created.by_name["x_n"].type.native == "bigint"
    assert [index.columns for index in created.indexes] == [("x_id",), ("x_n",)]
    assert [(key.columns, key.parent_columns) for key in created.foreign_keys] == [(("x_p",), ("x_id",))]
    assert load(made, "c").source_names == {"x_id": "id", "x_p": "p", "x_n": "n"}


def test_the_engines_own_definition_of_a_key_gets_the_new_name():
    source = table()
    source = replace(source, indexes=(replace(source.indexes[0], definition="PRIMARY KEY (id)"),))
    (key,) = table_of(silent(plan([source], resolved=prefixed))).target.indexes
    assert (key.primary, key.columns, key.definition) == (True, ("x_id",), 'PRIMARY KEY ("x_id")')


def test_rows_are_matched_by_the_renamed_key():
    made = silent(plan([table()], [filled("t", "x_id integer primary key, x_n integer")], **UPSERT, resolved=prefixed))
    assert (load(made).key, names(load(made).read.columns)) == (("x_id",), ["id", "n"])
    refused(plan([table()], [filled()], **UPSERT, resolved=prefixed), "Column 'x_id' is missing")


def test_sql_that_names_a_renamed_column_is_rewritten():
    made = silent(plan([table("t", "id integer primary key, n integer check (n > 0)")], resolved=prefixed))
    assert [check.sql for check in table_of(made).target.checks] == ['"x_n" > 0']
    # The target's own `n` is another column, and a delete must not go by it.
    target = [filled("t", "x_id integer primary key, x_n integer, n integer")]
    made = plan([table()], target, **MIRROR, tables=[Table("t", where="n > 0")], resolved=prefixed)
    assert load(accepted(made)).scope.where == '"x_n" > 0'


def test_the_rules_apply_to_columns_that_only_a_log_still_shows():
    columns = table("t", "id integer primary key, n integer, secret text").columns
    rules = (lambda column: None if column.name == "secret" else column,)
    assert list(ColumnMap.of(columns[:1], rules).for_columns(columns).by_source) == ["id", "n"]


def test_every_write_mode_has_its_rules_and_none_that_deletes_passes_for_harmless():
    for mode in WriteMode:
        rules = rules_of(mode)
        assert rules.name == mode
        assert rules.is_destructive or rules.deletes.name == "NOTHING"
