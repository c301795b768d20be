"""Carries a table's `where` to the target, where it confines a delete or a verification."""

from dataclasses import replace
from typing import Final

from .column_map import MappedColumn
from .dialect import Dialect
from .remedies import Remedy
from .schema import Column, Default, TableSchema
from .sqlcolumns import ColumnUses
from .table_job import TableJob
from .types import Trait

FILTER_REMEDIES: Final = (
    Remedy("compare copied columns with constants of their own type, and MySQL's text as in name = BINARY 'text'"),
    Remedy("move the filter into a query if the target table holds no other rows", uses="query"),
)


def filter_for_target(table: TableJob, target: TableSchema, dialect: Dialect) -> str | None:
    """None unless it provably selects the copies of exactly those rows that `where` selects in the source."""
    if not table.where or table.is_transformed:  # the filter is about a transform's input, and not about its output
        return None
    # The target has other values than the source in a masked column, and none in one that is left out.
    usable = [column for column in table.columns.columns if column.source.computed is None]
    if not ColumnUses(table.where, table.source, is_definition=False).columns <= {c.source.name for c in usable}:
        return None
    where = _under_target_names(table.where, table)
    if where is None:
        return None
    columns = tuple(_as_copied(column, table) for column in usable)
    return dialect.translate_filter(where, replace(table.source, columns=columns), target)


def _under_target_names(where: str, table: TableJob) -> str | None:
    """Still in the source's dialect. A parser must agree that its columns, and nothing else, have changed."""
    names, source = table.columns.renamed, table.source
    if not names:
        return where
    from .sqltrees import differ_only_in_columns  # sqlglot is slow to import, and seldom needed

    def new_name(name: str) -> str | None:
        column = source.column(name)
        return names.get(column.name, column.name) if column else None

    renamed = ColumnUses(where, source, is_definition=False).renamed(names)
    return renamed if renamed and differ_only_in_columns(where, renamed, source.engine, new_name) else None


def _as_copied(mapped: MappedColumn, table: TableJob) -> Column:
    """The source's column, under the target's names."""
    column = replace(mapped.source, name=mapped.name)
    if column.generated and table.columns.renamed:
        sql = ColumnUses(column.generated.sql, table.source).renamed(table.columns.renamed)
        column = replace(column, generated=None if sql is None else Default(sql))
    return column if mapped.values.nulls_zero_dates else _with_exact_dates(column)


def _with_exact_dates(column: Column) -> Column:
    """To a dialect, the trait ZERO_DATES means that the copy may hold NULL in place of such a date."""
    return replace(column, type=replace(column.type, traits=column.type.traits & ~Trait.ZERO_DATES))
