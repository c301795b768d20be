"""What only a source's tables are asked: where their sequences stand, and what can't be copied or read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ...core.schema import Column, TableName, TableSchema
from .catalog import ROW_SECURITY, Catalog, read_catalog
from .left_behind import OutsideValues, uncopied_features
from .sequences import find_sequences, read_last_issued, with_last_issued
from .session import PostgresSession
from .unreadable import hidden_columns, noted_if_hidden, why_unreadable

Tables = dict[TableName, TableSchema]


def describe_source_tables(session: PostgresSession, names: Sequence[TableName]) -> Tables:
    with session.qualified_names():
        catalog = read_catalog(session, names)
        if not catalog.tables:
            return {}
        tables = _with_sequence_positions(session, catalog.tables, catalog.oids)
        tables = _with_left_behind(session, tables, catalog.oids)
        return _with_unreadable(session, tables, catalog)


def _map_columns(table: TableSchema, change: Callable[[Column], Column]) -> TableSchema:
    return replace(table, columns=tuple(map(change, table.columns)))


def _with_sequence_positions(session: PostgresSession, tables: Tables, oids: Mapping[TableName, int]) -> Tables:
    numbered = [name for name, table in tables.items() if any(column.uses_sequence for column in table.columns)]
    sequences = find_sequences(session, [oids[name] for name in numbered])
    issued = read_last_issued(session, sequences)
    noted = dict(tables)
    for name in numbered:
        note = partial(with_last_issued, sequences=sequences[oids[name]], issued=issued, account=session.account)
        noted[name] = _map_columns(tables[name], note)
    return noted


def _with_left_behind(session: PostgresSession, tables: Tables, oids: Mapping[TableName, int]) -> Tables:
    features = uncopied_features(session, oids.values())
    outside = OutsideValues(session, [column for table in tables.values() for column in table.columns])
    noted = {}
    for name, table in tables.items():
        left_behind = (*table.left_behind, *features[oids[name]])
        noted[name] = _map_columns(replace(table, left_behind=left_behind), outside.noted)
    return noted


def _with_unreadable(session: PostgresSession, tables: Tables, catalog: Catalog) -> Tables:
    hidden = hidden_columns(session, catalog.oids.values())
    noted = dict(tables)
    for name, oid in catalog.oids.items():
        is_view = catalog.kinds[name] in ("v", "m")
        if is_view or ROW_SECURITY in tables[name].left_behind:
            noted[name] = replace(tables[name], unreadable=why_unreadable(session, name))
        if oid in hidden:
            note = partial(noted_if_hidden, table=name, hidden=hidden[oid], account=session.account)
            noted[name] = _map_columns(noted[name], note)
    return noted
