"""The table that several shards share. It has the target's names, and no engine has designed it yet."""

from dataclasses import replace

from ..schema import ForeignKey, IndexPart, TableSchema, index_on
from .reshaped_keys import without_sequences


def sharded(table: TableSchema, shard: tuple[str, ...]) -> TableSchema:
    """The shard's columns lead each B-tree, since a value is unique only within its shard."""
    leading = tuple(map(IndexPart, shard))
    indexes = []
    for index in table.indexes:
        if index.method is None:
            indexes.append(replace(index, parts=(*leading, *index.parts), definition=None))
        elif not index.constraint:
            indexes.append(index)
    if not any(index.method is None and index.where is None for index in indexes):
        indexes.append(index_on("", shard))
    return replace(without_sequences(table), indexes=tuple(indexes))


def sharded_foreign_key(key: ForeignKey, shard: tuple[str, ...]) -> ForeignKey:
    """A row refers to a parent in its own shard."""

    def keeping_shard(action: str) -> str:
        return "NO ACTION" if action.startswith("SET ") else action

    return replace(
        key,
        columns=(*shard, *key.columns),
        parent_columns=(*shard, *key.parent_columns),
        on_delete=keeping_shard(key.on_delete),
        on_update=keeping_shard(key.on_update),
        match_full=False,
    )
