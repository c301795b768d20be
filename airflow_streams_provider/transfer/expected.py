"""Tells a source without a catalog which columns its rows will go into, so that it can take their types."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ..core.column_map import ColumnMap
from ..core.dialect import Dialect, Draft
from ..core.job import Job
from ..core.policies import SchemaPolicy
from ..core.schema import Column, TableName, TableSchema
from ..core.selection import Selected
from ..core.sqltext import tokens
from ..core.state import TargetState
from ..engines.schemaless import Expected
from ..engines.values.convert import LOOSE_TEXT


def expected_tables(
    job: Job, selected: Sequence[Selected], state: TargetState, dialect: Dialect
) -> dict[TableName, Expected]:
    """For a load: the columns of each table that stays, and those whose type the user gave."""
    task = job.task
    keeps_tables = not (task.applies_policy and task.drops_tables) and not task.write_sql
    widens = task.applies_policy and task.policy is SchemaPolicy.EVOLVE
    expected = {}
    for item in selected:
        found = state.tables.get(item.target) if keeps_tables else None
        table = _with_chosen_types(job, item, found.schema if found else None, state, dialect)
        expected[item.target] = expected_in(job, item, table, widens=widens)
    return expected


def expected_in(job: Job, item: Selected, table: TableSchema | None, *, widens: bool = False) -> Expected:
    """`table` is the target's, if there is one."""
    if table is None:
        return Expected(widens=widens)
    return Expected(_under_source_names(job, item, table), widens, partial(_columns_for, job, item, table))


def _with_chosen_types(
    job: Job, item: Selected, table: TableSchema | None, state: TargetState, dialect: Dialect
) -> TableSchema | None:
    """The target's table, with a column for each of `types` that it lacks."""
    # The source is not described yet, so each option spells a column in its own way.
    mentioned = TableSchema(item.source.name, "", _text_columns(item.rename))
    columns = _naming_rules(job, item, ())
    types = {}
    for name, native in item.types.items():
        renamed = mentioned.column(name)
        in_target = columns.target_name(renamed.name if renamed else name)
        if not (table and table.column(in_target)):
            types[in_target] = native
    if not types:
        return table
    given = TableSchema(item.target, "", _text_columns(types), loose=True)
    (designed,), _ = dialect.design([Draft(given, item.source.name, types)], state)
    return replace(designed, columns=(table.columns if table else ()) + designed.columns)


def _columns_for(job: Job, item: Selected, table: TableSchema, names: Sequence[str]) -> Mapping[str, Column]:
    """The target's column for each of the source's, if it holds that one's values as they are."""
    source = TableSchema(item.source.name, "", _text_columns(names))
    # The options that are left out here may be about the input of a transform.
    item = replace(item, window=None, cursor=None).spelled_as(source)
    columns = _naming_rules(job, item, names)
    taken = {column.name.casefold() for column in columns.columns}
    found = {column.source.name: table.column(column.name) for column in columns.columns if not column.is_masked}
    for column in columns.excluded:  # a filter or a cursor may still read it
        name = columns.target_name(column.name)
        if name.casefold() not in taken:
            found[column.name] = table.column(name)
    return {name: found_column for name in names if (found_column := found.get(name))}


def _under_source_names(job: Job, item: Selected, table: TableSchema) -> TableSchema:
    """The columns that a source would have in order to fill the table. They stand in for those of an empty file.

    Respelling can't be undone, so a column has the source's own name only if an option mentions it.
    """
    columns = _naming_rules(job, item, ())
    added = {column.name for column in columns.added} | {job.spec.soft_delete}
    in_filter = [token.name for token in tokens(item.where or "", "duckdb") if not token.is_string]
    mentioned = [*_names_in_options(item), *in_filter]
    renamed = {columns.target_name(name).casefold(): name for name in reversed(mentioned) if _is_renamed(columns, name)}
    named = []
    for column in table.columns:
        name = renamed.get(column.name.casefold(), column.name)
        if column.name not in added and columns.target_name(name).casefold() == column.name.casefold():
            named.append(replace(column, name=name))
    return replace(table, columns=tuple(named))


def _naming_rules(job: Job, item: Selected, names: Sequence[str]) -> ColumnMap:
    """Where these columns go. Their types are not known yet, so the rules about types have no part in it."""
    untyped = replace(job, spec=job.spec.replace(type_map={})) if job.spec.type_map else job
    source = TableSchema(item.source.name, "", _text_columns(names))
    return untyped.column_map(replace(item, columns=item.columns if names else None, types={}), source)


def _is_renamed(columns: ColumnMap, name: str) -> bool:
    return columns.target_name(name).casefold() != name.casefold()


def _names_in_options(item: Selected) -> list[str]:
    single = [name for name in (item.window, item.cursor, item.version) if name]
    return list(dict.fromkeys([*item.rename, *item.types, *(item.columns or ()), *item.primary_key, *single]))


def _text_columns(names: Iterable[str]) -> tuple[Column, ...]:
    return tuple(Column(name, LOOSE_TEXT) for name in names)
