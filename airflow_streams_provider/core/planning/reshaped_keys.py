"""What a table gives up when the source's key no longer identifies its rows."""

from dataclasses import replace

from ..schema import Index, TableSchema


def not_unique(index: Index) -> Index:
    if index.primary:
        return Index("", index.parts)
    return replace(index, unique=False, constraint=False, definition=None if index.constraint else index.definition)


def without_sequences(table: TableSchema) -> TableSchema:
    """A number that the target issued would mean nothing, since the column no longer identifies a row."""
    columns = tuple(
        replace(column, autoincrement=False, default=None, clause="", last_issued=None)
        if column.uses_sequence
        else column
        for column in table.columns
    )
    return replace(table, columns=columns)
