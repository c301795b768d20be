"""The indexes in which the rows of a merge can conflict, and the columns behind them."""

from ....core.plan import Load
from ....core.schema import Column, Index, TableSchema
from ....core.sqltext import mentioned


def conflicting_indexes(load: Load) -> list[Index]:
    """The unique indexes and exclusion constraints that two rows with different keys can violate."""
    found = []
    for index in load.target.indexes:
        is_exclusion = (index.definition or "").startswith("EXCLUDE")
        covers_key = index.is_key and set(load.key) <= set(index.columns)
        if (index.unique or is_exclusion) and not covers_key:
            found.append(index)
    return found


def conflicting_columns(load: Load) -> list[Column]:
    """The `indexed_columns` of all the `conflicting_indexes`."""
    return [column for index in conflicting_indexes(load) for column in indexed_columns(load.target, index)]


def indexed_columns(table: TableSchema, index: Index) -> list[Column]:
    """The stored columns that decide a row's entry in the index, also through an expression or a generated column."""
    names = set(index.columns)
    for sql in filter(None, (index.where, *(part.expression for part in index.parts))):
        names |= mentioned(sql, table.engine, table.by_name)
    for column in table.columns:
        if column.name in names and column.generated:
            names |= mentioned(column.generated.sql, table.engine, table.by_name)
    return [column for column in table.columns if column.name in names and not column.generated]
