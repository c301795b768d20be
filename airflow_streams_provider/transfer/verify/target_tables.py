"""Opens the target as a source, and finds the selected tables in it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from ...core.errors import refusal
from ...core.listing import Naming, Relation
from ...core.schema import TableName, TableSchema
from ...core.state import TargetState
from ...core.table_request import TableRequest
from ...engines.base import Source
from ..connections import Connections


@dataclass(frozen=True)
class TargetTables:
    schemas: Mapping[TableName, TableSchema]  # of the selected tables that exist
    reader: Source | None = None  # its snapshot is open
    readable: frozenset[TableName] = frozenset()  # the others are folders with no rows

    def reader_of(self, table: TableName) -> Source | None:
        return self.reader if table in self.readable else None


def open_target_tables(
    stack: ExitStack,
    connections: Connections,
    state: TargetState,
    naming: Naming,
    *,
    is_database: bool,
    is_one_table: bool,
) -> TargetTables:
    """Opens the target's snapshot, which `stack` closes. Refuses if the account may not read a table."""
    schemas = {name: table.schema for name, table in state.tables.items()}
    names = [name for name, table in state.tables.items() if is_database or table.has_rows]
    names += state.others
    if not names:
        return TargetTables(schemas)
    reader = stack.enter_context(connections.target_as_source())
    listing = reader.list_tables()
    relations = listing.relations
    # An Iceberg catalog may be huge, so it lists only the namespace that it is confined to.
    elsewhere = [Relation(name) for name in state.tables if listing.schema and name.schema not in ("", listing.schema)]
    found = _find(names, [*elsewhere, *relations], naming)
    is_single_file = not is_database and is_one_table and len(relations) == 1
    if not found and is_single_file:  # it is listed under the file's name, and not under the table's
        found = {names[0]: relations[0]}
    denied = [
        f"The account may not read {relation.name}. Run on the target: {relation.grant}"
        for relation in found.values()
        if relation.grant
    ]
    if denied:
        raise refusal(denied)
    requests = [TableRequest(source=relation, target=name) for name, relation in found.items()]
    reader.open_snapshot(requests)
    schemas.update(zip(found, reader.describe(requests), strict=True))
    return TargetTables(schemas, reader, frozenset(found))


def comparable_name(name: TableName, naming: Naming) -> tuple[str, ...]:
    """Equal for two names that the target takes for the same, as where its names are case-insensitive."""
    return tuple(map(naming.fold, name))


def _find(names: Sequence[TableName], relations: Sequence[Relation], naming: Naming) -> dict[TableName, Relation]:
    listed = {comparable_name(relation.name, naming): relation for relation in relations}
    matches = {name: listed.get(comparable_name(name, naming)) for name in names}
    return {name: relation for name, relation in matches.items() if relation is not None}
