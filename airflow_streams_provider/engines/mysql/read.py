"""MySQL as a source."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Final, Self

import pyarrow as pa

from ...core.errors import ConfigError, DataError, PolicyError, TransientError
from ...core.listing import Listing, Relation
from ...core.plan import Read
from ...core.schema import Column, TableName, TableSchema
from ...core.table_request import TableRequest
from ...core.types import Kind
from ..base import Target
from ..changes import ChangeLog, SlotConfig
from ..sql.session import Endpoint
from ..sql.splitting import DivisibleSource
from ..values.conversion_errors import row_name
from ..values.forms import batch_of, bounded_fetches
from . import catalog, transactions, versions, wire
from .gate import writers_held
from .listing import list_relations
from .mysqlclient_internals import is_encrypted, send_query, socket_descriptor
from .session import MySqlSession
from .state import Grants
from .sums import ALWAYS_CONVERTIBLE, MySqlSummer

_GATE_SECONDS: Final = 5


class MySqlSource(DivisibleSource):
    session: MySqlSession

    def __init__(self, endpoint: Endpoint) -> None:
        self.session = MySqlSession(endpoint)
        self.syntax = self.session.syntax
        if self.session.database:
            self.session.run(f"USE {self.syntax.quote(self.session.database)}")

    def list_tables(self) -> Listing:
        home, grants = self.session.database, Grants(self.session)
        if not home:
            raise ConfigError(f"{self.session.subject} names no database. Set its schema, or Database(..., database=).")
        relations = []
        for name, kind in list_relations(self.session, grants).items():
            grant = None if grants.allow("SELECT", name) else grants.remedy("SELECT", name)
            relations.append(Relation(name, "view" if kind == "VIEW" else "table", grant))
        routines = self.session.rows(
            f"SELECT routine_name FROM information_schema.routines WHERE routine_schema = {self.syntax.literal(home)}"
        )
        return Listing(tuple(relations), home, home, tuple(TableName(home, name) for (name,) in routines))

    def is_in(self, target: Target) -> bool:
        return self.session.value(f"SELECT IS_USED_LOCK({self.syntax.literal(target.identity()[:64])})") is not None

    def open_snapshot(self, selected: Sequence[TableRequest]) -> None:
        self.session.run("COMMIT")
        self.session.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self.session.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        # Naming a table takes its metadata lock, which holds off TRUNCATE and ALTER until the read ends.
        touches = [f"SELECT 1 FROM {self.syntax.table(i.source.name)} WHERE FALSE" for i in selected if not i.query]
        for start in range(0, len(touches), 50):
            self.session.rows(" UNION ALL ".join(touches[start : start + 50]))

    def share_snapshot(self, selected: Sequence[TableRequest], others: Sequence[Self]) -> str | None:
        """MySQL can't hand a snapshot on, so all open theirs while a brief lock holds the writers back."""
        if any(item.query for item in selected):
            return "MySQL can't give several connections one snapshot of a query."
        with ExitStack() as gate:
            try:
                gate.enter_context(writers_held(self.session.endpoint, self.tables_read(selected), _GATE_SECONDS))
            except (PolicyError, TransientError) as error:
                return f"Sharing a snapshot takes a brief LOCK TABLES, which failed: {error.__cause__}."
            for source in (self, *others):
                # Behind an ALTER that waits for the gate, a reader would keep the gate shut.
                source.session.run("SET lock_wait_timeout = 1")
                source.open_snapshot(selected)
        return None

    @cached_property
    def _missing_process_right(self) -> str | None:
        return transactions.missing_right(self.session)

    def open_transactions(self, *, writers_only: bool) -> frozenset[str] | None:
        return frozenset() if self._missing_process_right else transactions.open_transactions(self.session)

    def table_versions(self, names: Collection[TableName]) -> Mapping[str, str]:
        return versions.table_versions(self.session, names, has_process_right=not self._missing_process_right)

    def hidden_transactions(self) -> str | None:
        return self._missing_process_right

    def summer(self) -> MySqlSummer:
        return MySqlSummer(self.session, self.syntax)

    def change_log(self, slot_config: SlotConfig) -> ChangeLog:
        from .changes import MySqlLog

        return MySqlLog(self.session.endpoint, slot_config)

    def describe_tables(self, names: Sequence[TableName]) -> Mapping[TableName, TableSchema]:
        return catalog.describe(self.session, names)

    def describe_query(self, query: str) -> Sequence[Column]:
        return catalog.describe_query(self.session, query)

    def view_definitions(self) -> Mapping[TableName, str]:
        query = "SELECT table_schema, table_name, view_definition FROM information_schema.views"
        return {TableName(schema, name): sql for schema, name, sql in self.session.rows(query) if sql}

    def read(self, read: Read) -> Iterator[pa.RecordBatch]:
        expressions = [*map(self.syntax.selected, read.columns), *self._first_unconvertible(read.columns)]
        before = 0
        with self.session.about(f"{read.table.name} in the source"), self.session.guarded():
            try:
                for arrays in self._fetch(read, expressions):
                    pairs = zip(arrays, read.columns, strict=False)
                    batch = batch_of([a if c.type.kind is Kind.BYTES else a.view(pa.string()) for a, c in pairs])
                    if len(arrays) > batch.num_columns and arrays[-1].null_count < batch.num_rows:
                        raise _unconvertible(read, batch, arrays[-1], before)
                    before += batch.num_rows
                    yield batch
            except BaseException:
                self.session.disconnect()
                raise

    def _fetch(self, read: Read, expressions: Sequence[str]) -> Iterator[list[pa.Array]]:
        connection, sql = self.session.connection, self.syntax.select(read, ", ".join(expressions)).encode()
        if self.session.endpoint.uses_bulk_protocol and not is_encrypted(connection):
            send_query(connection, sql)
            return wire.columns_of_answer(socket_descriptor(connection), len(expressions))
        connection.query(sql)
        row = pa.struct([(str(at), pa.binary()) for at in range(len(expressions))])
        fetches = bounded_fetches(connection.use_result().fetch_row, read.columns)
        return (pa.array(rows, row).flatten() for rows in fetches)

    def _first_unconvertible(self, columns: Sequence[Column]) -> list[str]:
        """The server sends '?' for a byte that its character set lacks. This gives the place of such a column."""
        cases = []
        for at, column in enumerate(columns):
            if column.type.charset not in ALWAYS_CONVERTIBLE:
                name = self.syntax.quote(column.name)
                sent = f"CONVERT({name} USING utf8mb4)"
                changed = f"HEX(CONVERT({sent} USING {column.type.charset})) <> HEX({name})"
                cases.append(f"WHEN INSTR(CAST({sent} AS BINARY), x'3f') AND {changed} THEN {at}")
        return [f"CASE {' '.join(cases)} END"] if cases else []


def _unconvertible(read: Read, batch: pa.RecordBatch, places: pa.Array, before: int) -> DataError:
    position, at = next((position, int(at)) for position, at in enumerate(places.to_pylist()) if at is not None)
    names, column = [column.name for column in read.columns], read.columns[at]
    row = row_name(batch, position, names, read.table.key if set(read.table.key) <= set(names) else (), before)
    return DataError(
        f"{read.table.name}, column {column.name!r}, {row}: the value has bytes that are no characters of "
        f"{column.type.charset}. Correct it, leave the row out with where, or CAST it AS BINARY in a query."
    )
