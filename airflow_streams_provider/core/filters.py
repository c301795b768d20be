"""Carries a table's `where` to the target, where it confines a delete or a verification."""

from dataclasses import replace
from typing import Final

from .dialect import Dialect
from .remedies import Remedy
from .schema import Column, TableSchema
from .table_job import TableJob
from .types import Trait

FILTER_REMEDIES: Final = (
    Remedy("compare copied columns with constants, and MySQL's text as in name = BINARY 'text'"),
    Remedy("move the filter into a query if the target table holds no other rows", uses="query"),
)


def filter_for_target(table: TableJob, target: TableSchema, dialect: Dialect) -> str | None:
    """None unless it provably selects the copies of exactly those rows that `where` selects in the source."""
    if not table.where or table.is_transformed:  # the filter is about a transform's input, and not about its output
        return None
    # A filter that names any other column is not proven.
    usable = tuple(
        column.source if column.values.nulls_zero_dates else _with_exact_dates(column.source)
        for column in table.columns.columns
        if column.name == column.source.name
    )
    return dialect.translate_filter(table.where, replace(table.source, columns=usable), target)


def _with_exact_dates(column: Column) -> Column:
    """To a dialect, the trait ZERO_DATES means that the copy may hold NULL in place of such a date."""
    return replace(column, type=replace(column.type, traits=column.type.traits & ~Trait.ZERO_DATES))
