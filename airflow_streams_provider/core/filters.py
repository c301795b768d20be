"""Carries a table's `where` to the target, where it confines a delete or a verification."""

from dataclasses import replace
from typing import Final

from .dialect import Dialect
from .schema import TableSchema
from .spec import StreamSpec
from .types import Trait

FILTER_REMEDY: Final = (
    "Compare copied columns with constants, and MySQL's text as in name = BINARY 'text'. "
    "Or, if the target table holds no other rows, move the filter into a query."
)


def filter_for_target(
    spec: StreamSpec, dialect: Dialect, where: str | None, copied: TableSchema, target: TableSchema
) -> str | None:
    """None unless it provably selects the copies of exactly those rows that `where` selects in the source.

    `copied` is the source's table with only the columns that are copied.
    """
    if not where or spec.transform:  # the filter is about a transform's input, and the target holds its output
        return None

    if spec.zero_dates != "null":
        copied = _with_exact_dates(copied)
    return dialect.translate_filter(where, copied, target)


def null_filter(dialect: Dialect, table: TableSchema, column: str, *, negated: bool = False) -> str | None:
    """Whether a column of the target's own is NULL, in the target's SQL. None for a target that runs none."""
    quoted = column.replace('"', '""')
    standard = f'"{quoted}" IS NOT NULL' if negated else f'"{quoted}" IS NULL'
    return dialect.translate_filter(standard, replace(_with_exact_dates(table), engine="duckdb"), table)


def _with_exact_dates(table: TableSchema) -> TableSchema:
    """To a dialect, the trait ZERO_DATES means that the copy may hold NULL in place of such a date."""
    columns = (replace(c, type=replace(c.type, traits=c.type.traits & ~Trait.ZERO_DATES)) for c in table.columns)
    return replace(table, columns=tuple(columns))
