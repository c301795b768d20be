"""How PostgreSQL's log identifies a table's rows: the replica identity of the table, or of each of its partitions."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from ...core.schema import TableName
from .fragments import named_tables_and_partitions
from .syntax import SYNTAX

Query = Callable[[str], list[tuple[Any, ...]]]  # runs a statement, and returns its rows

# From this version, a generated column in a replica identity must be published, and only a stored one can be.
GENERATED_COLUMNS_SINCE: Final = 180000

_GENERATED: Final = """ARRAY(SELECT attname::text FROM pg_attribute
    WHERE attrelid = c.oid AND attgenerated = '{}' AND NOT attisdropped ORDER BY attnum)"""
_RELATIONS: Final = f"""
SELECT given.schema, given.name, c.oid::regclass::text, c.relkind::text, c.relpersistence = 'p', c.relreplident::text,
    {_GENERATED.format("s")}, {_GENERATED.format("v")},
    (SELECT json_agg(json_build_array(quote_ident(x.relname), k.columns, indisprimary, indisreplident, indimmediate,
            k.not_null) ORDER BY indexrelid)::text
        FROM pg_index JOIN pg_class x ON x.oid = indexrelid,
        LATERAL (SELECT array_agg(attname ORDER BY place) AS columns, bool_and(attnotnull) AS not_null
            FROM generate_series(0, indnkeyatts - 1) place
            JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]) k
        WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL)
FROM {named_tables_and_partitions(leaves_only=True)} ORDER BY c.oid <> r.oid, c.oid"""


class UniqueIndex(NamedTuple):
    name: str  # quoted
    columns: Sequence[str]
    primary: bool
    chosen: bool  # by REPLICA IDENTITY USING INDEX
    immediate: bool
    not_null: bool


@dataclass(frozen=True)
class RelationIdentity:
    """The replica identity of a table or of one of its partitions, and what else decides how it is logged."""

    name: str  # quoted
    kind: str  # pg_class.relkind
    logged: bool
    setting: str  # pg_class.relreplident
    stored_columns: Sequence[str]  # generated ones
    virtual_columns: Sequence[str]
    indexes: Sequence[UniqueIndex]

    @property
    def is_full(self) -> bool:
        return self.setting == "f"

    @property
    def usable_indexes(self) -> list[UniqueIndex]:
        """Those that can be a replica identity, the primary key first."""
        usable = [index for index in self.indexes if index.immediate and index.not_null]
        return sorted(usable, key=lambda index: not index.primary)

    @property
    def primary_key(self) -> Sequence[str]:
        return next((index.columns for index in self.usable_indexes if index.primary), ())

    @property
    def identity_columns(self) -> Sequence[str]:
        """The columns of the index that identifies the rows, if one does."""
        if self.setting == "i":
            return next((index.columns for index in self.usable_indexes if index.chosen), ())
        return self.primary_key if self.setting == "d" else ()

    def logs(self, columns: Collection[str]) -> bool:
        """Whether an update or a delete is logged with the earlier values of these columns."""
        return self.is_full or (bool(self.identity_columns) and set(columns) <= set(self.identity_columns))

    @property
    def logs_stored_columns(self) -> bool:
        return any(self.logs([column]) for column in self.stored_columns)

    def harm(self) -> str | None:
        """Why the source would refuse to update or delete its rows, once they are published."""
        if self.kind != "r" or not self.logged:
            return None
        if not (self.is_full or self.identity_columns):
            return f"{self.name} has no replica identity"
        if self.is_full and self.virtual_columns:
            return f"{self.name} has REPLICA IDENTITY FULL and the virtual column {self.virtual_columns[0]!r}"
        return None


@dataclass(frozen=True)
class TableIdentity:
    table: RelationIdentity
    partitions: Sequence[RelationIdentity]

    @property
    def is_partitioned(self) -> bool:
        return self.table.kind == "p"

    @property
    def leaves(self) -> Sequence[RelationIdentity]:
        """The relations that hold the rows."""
        return self.partitions if self.is_partitioned else [self.table]

    @property
    def harms_new_partitions(self) -> bool:
        """A new partition inherits a primary key, but never a REPLICA IDENTITY setting."""
        return self.is_partitioned and not self.table.primary_key

    def harm(self) -> str | None:
        """Why publishing the table would make the source's own statements fail, now or with its next partition."""
        if self.harms_new_partitions:
            return f"{self.table.name} has no primary key that a new partition could take as its replica identity"
        return next(filter(None, (leaf.harm() for leaf in self.leaves)), None)


def read_identities(query: Query, names: Collection[TableName]) -> dict[TableName, TableIdentity]:
    found = defaultdict(list)
    rows = query(_RELATIONS.format(names=SYNTAX.name_list(names)))
    for schema, table, name, kind, logged, setting, stored, virtual, indexes in rows:
        unique = [UniqueIndex(*index) for index in json.loads(indexes or "[]")]
        found[TableName(schema, table)].append(RelationIdentity(name, kind, logged, setting, stored, virtual, unique))
    return {name: TableIdentity(table, partitions) for name, (table, *partitions) in found.items()}
