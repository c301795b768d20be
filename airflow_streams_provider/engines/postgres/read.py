"""PostgreSQL as a source."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Final, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import TransientError
from ...core.listing import Listing, Relation
from ...core.plan import Read
from ...core.schema import Column, TableName, TableSchema
from ...core.table_request import TableRequest
from ...core.types import DataType, Kind
from ..base import BATCH_BYTES, Chunk, Target, batch_bytes
from ..changes import ChangeLog, SlotConfig
from ..sql.session import Endpoint
from ..sql.splitting import DivisibleSource
from ..values.forms import batch_of, occurring
from . import binary, transactions, versions
from .catalog import USER_SCHEMAS, Catalog, describe_query, qualified_names
from .inheritance import children_with_rows
from .sequences import UNUSED_SEQUENCES
from .session import PostgresSession, PostgresSyntax
from .sums import PostgresSummer
from .text import from_text
from .types import copy_format, raw_format

_NOT_IN_EXTENSION: Final = (
    "NOT EXISTS (SELECT FROM pg_depend WHERE classid = '{}'::regclass AND objid = {} AND deptype = 'e')"
)
_RELATIONS: Final = f"""
SELECT n.nspname, c.relname,
    CASE WHEN c.relispartition THEN 'partition'
        WHEN NOT {_NOT_IN_EXTENSION.format("pg_class", "c.oid")} THEN 'extension'
        WHEN c.relkind IN ('r', 'p') THEN 'table' ELSE 'view' END,
    has_schema_privilege(n.oid, 'USAGE'), has_any_column_privilege(c.oid, 'SELECT'),
    c.relkind IN ('r', 'p', 'v') AND has_table_privilege(c.oid, 'SELECT')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND {USER_SCHEMAS}"""
_ROUTINES: Final = f"""
SELECT n.nspname, p.proname FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
WHERE p.oid >= 16384 AND {USER_SCHEMAS} AND {_NOT_IN_EXTENSION.format("pg_proc", "p.oid")}"""
_LOCKED: Final = f"""
SELECT n.nspname, c.relname FROM pg_locks l JOIN pg_class c ON c.oid IN (l.relation, pg_partition_root(l.relation))
JOIN pg_namespace n ON n.oid = c.relnamespace WHERE l.pid = pg_backend_pid() AND {USER_SCHEMAS}"""
_SHARING_WAIT_MS: Final = 5000
_TAB, _NEWLINE = b"\t\n"
_UNESCAPED: Final = {"\\t": "\t", "\\n": "\n", "\\r": "\r", "\\b": "\b", "\\f": "\f", "\\v": "\v"}


class PostgresSource(DivisibleSource):
    session: PostgresSession

    def __init__(self, endpoint: Endpoint) -> None:
        self.session = PostgresSession(endpoint)
        self.syntax = PostgresSyntax()
        self.syntax.account = self.session.account
        self._lockable: set[TableName] = set()

    def list_tables(self) -> Listing:
        self.session.begin("READ ONLY")
        relations = []
        for schema, table, kind, usage, readable, lockable in self.session.rows(_RELATIONS):
            name = TableName(schema, table)
            grants = [self.syntax.grant("USAGE", f"SCHEMA {self.syntax.quote(schema)}")] * (not usage)
            grants += [self.syntax.grant("SELECT", self.syntax.table(name))] * (not readable)
            relations.append(Relation(name, kind, " ".join(grants) or None, visible=not grants))
            self._lockable |= {name} if lockable else set()
        routines = tuple(TableName(*row) for row in self.session.rows(_ROUTINES))
        sequences = tuple(TableName(*row) for row in self.session.rows(UNUSED_SEQUENCES))
        inherits = self.session.value("SELECT EXISTS (SELECT FROM pg_class WHERE relkind = 'r' AND relhassubclass)")
        self.session.script("COMMIT")
        schema = self.session.endpoint.database.schema
        find_children = self._find_children if inherits else None
        return Listing(tuple(relations), self.session.current_schema, schema, routines, sequences, find_children)

    def _find_children(
        self, parents: Sequence[TableName], ignored: Collection[TableName]
    ) -> Mapping[TableName, Sequence[TableName]]:
        self.session.begin("READ ONLY")
        found = children_with_rows(self.session, parents, ignored)
        self.session.script("COMMIT")
        return found

    def is_in(self, target: Target) -> bool:
        return bool(target.identity() == self.session.identity)

    def open_snapshot(self, selected: Sequence[TableRequest], exported: str | None = None) -> None:
        self.session.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")
        if exported:
            self.session.script(f"SET TRANSACTION SNAPSHOT {self.syntax.literal(exported)}")
        # LOCK takes no snapshot. Were the snapshot older than the lock, a table truncated in between would look empty.
        names = {item.source.name for item in selected if item.source.kind != "query"} & self._lockable
        if names:
            self.session.run(f"LOCK TABLE {', '.join(map(self.syntax.table, sorted(names)))} IN ACCESS SHARE MODE")
        if schema := self.session.endpoint.database.schema:
            path = self.syntax.literal(f"{self.syntax.quote(schema)}, {self.session.search_path}")
            self.session.run(f"SELECT set_config('search_path', {path}, true)")

    def share_snapshot(self, selected: Sequence[TableRequest], others: Sequence[Self]) -> str | None:
        exported = self.session.value("SELECT pg_export_snapshot()")
        try:
            for other in others:
                other._lockable = self._lockable
                # Behind an ALTER that waits for our own lock, the others would wait for ever.
                other.session.lock_wait_ms = _SHARING_WAIT_MS
                other.open_snapshot(selected, exported)
        except TransientError as error:
            for other in others:
                other.close()
            return f"The source's snapshot could not be shared ({error.__cause__})."
        return None

    def summer(self) -> PostgresSummer:
        return PostgresSummer(self.session, self.syntax)

    def change_log(self, slot_config: SlotConfig) -> ChangeLog:
        from .changes import PostgresLog

        return PostgresLog(self.session.endpoint, slot_config)

    def describe_tables(self, names: Sequence[TableName]) -> Mapping[TableName, TableSchema]:
        with qualified_names(self.session):
            return Catalog(self.session, names).tables

    def describe_query(self, query: str) -> Sequence[Column]:
        return describe_query(self.session, query)

    def describe(self, selected: Sequence[TableRequest]) -> list[TableSchema]:
        return [replace(table, locale=self.session.locale) for table in super().describe(selected)]

    def tables_read(self, selected: Sequence[TableRequest]) -> set[TableName]:
        return {TableName(*row) for row in self.session.rows(_LOCKED)}

    def table_versions(self, names: Collection[TableName]) -> Mapping[str, str]:
        return {"database": self.session.database, **versions.table_versions(self.session, names)}

    def hidden_transactions(self) -> str | None:
        if self.session.is_standby:
            return "A standby sees its primary's transactions only once they have written. Read from the primary."
        return None

    def open_transactions(self, *, writers_only: bool) -> frozenset[str]:
        return transactions.open_transactions(self.session, writers_only=writers_only)

    def can_judge(self, columns: Sequence[Column]) -> bool:
        return all(column.type.kind is not Kind.BYTES for column in columns)

    def as_text(self, sql: str) -> str:
        return f"{sql}::text"

    def raw_format(self, columns: Sequence[Column]) -> Hashable:
        return raw_format(columns, self.session.connection.info.server_version)

    def _copy(self, read: Read, form: str, size: int) -> Iterator[Chunk]:
        table = read.table
        plain = not (read.query or read.where or read.range or read.part or table.loose or table.partitioned)
        if plain and not any(column.generated for column in read.columns):  # a tenth faster than a query
            rows = f"{self.syntax.table(table.name)} ({self.syntax.names(column.name for column in read.columns)})"
        else:
            rows = f"({self.syntax.select(read)})"
        with self.session.about(f"{table.name} in the source"):
            yield from self.session.copy_out(f"COPY {rows} TO STDOUT (FORMAT {form})", size)

    def read_raw(self, read: Read) -> Iterator[Chunk]:
        form = copy_format(read.columns)[0]
        chunks = self._copy(read, form, BATCH_BYTES)
        return binary.unframed(chunks) if form == "binary" else chunks

    def read(self, read: Read) -> Iterator[pa.RecordBatch]:
        for chunk in self._copy(read, "text", batch_bytes(len(read.columns))):
            try:
                batch = decode_text(chunk, read.columns)
            except ValueError as error:  # Arrow's are among these
                raise TransientError(f"{read.table.name}: the source sent damaged rows ({error}). Try again.") from None
            yield batch


def decode_text(lines: Chunk, columns: Sequence[Column]) -> pa.RecordBatch:
    """Whole lines of COPY's text format, in which a raw tab or newline always ends a value."""
    data = np.frombuffer(lines.data, np.uint8)
    ends = np.flatnonzero(data <= _NEWLINE)
    ends = ends[data[ends] >= _TAB]
    last = data[ends[len(columns) - 1 :: len(columns)]]
    if len(ends) != lines.rows * len(columns) or (last != _NEWLINE).any() or ends[-1] != len(data) - 1:
        raise ValueError("a row has too many or too few values")
    # An array over the lines as they are, with values and separators in turn.
    edges = np.zeros(2 * len(ends) + 1, np.int32)
    edges[1::2], edges[2::2] = ends, ends + 1
    cells = pa.Array.from_buffers(pa.string(), 2 * len(ends), [None, pa.py_buffer(edges), pa.py_buffer(data)])
    arrays, step = [], 2 * len(columns)
    for at, column in enumerate(columns):
        starts = edges[2 * at : -1 : step]
        null = edges[2 * at + 1 :: step] - starts == 2
        if null.any():
            null[null] = (data[starts[null]] == ord("\\")) & (data[starts[null] + 1] == ord("N"))
        positions = pa.array(np.arange(2 * at, len(cells), step, dtype=np.int32), mask=null if null.any() else None)
        arrays.append(from_text(_unescaped(pc.take(cells, positions, boundscheck=False), column.type), column.type))
    return batch_of(arrays)


def _unescaped(text: pa.Array, of: DataType) -> pa.Array:
    if of.kind is Kind.BYTES:  # its only backslash is in the leading \x
        return pc.binary_slice(text.view(pa.binary()), 1, 2**31 - 1).view(pa.string())
    if of.kind not in (Kind.TEXT, Kind.JSON, Kind.OTHER) or not occurring(text, "\\"):
        return text
    # PostgreSQL's text never holds NUL, so it can stand in for a backslash meanwhile.
    for escape, character in {"\\\\": "\0", **_UNESCAPED, "\0": "\\"}.items():
        text = pc.replace_substring(text, escape, character)
    return text
