"""The table that keeps each version of a row. It has the target's names, and no engine has designed it yet."""

from dataclasses import replace

from ..added_columns import VALID_FROM
from ..schema import TableSchema, index_on
from .reshaped_keys import not_unique, without_sequences


def with_history(table: TableSchema) -> TableSchema:
    """A version is known by the row's key and its start. Versions may repeat any other value."""
    key = table.key
    indexes = [index_on("", (*key, VALID_FROM), primary=True)] if key else []
    for index in table.indexes:
        if not (index.is_exclusion or (index.is_key and index.columns == key)):
            indexes.append(not_unique(index))
    # An old version need not pass a check that the source adds later.
    return replace(without_sequences(table), indexes=tuple(indexes), checks=())
