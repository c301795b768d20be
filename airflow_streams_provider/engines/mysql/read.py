"""MySQL as a source."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

import pyarrow as pa

from ...core.errors import ConfigError
from ...core.plan import Read
from ...core.schema import Column, TableName, TableSchema
from ...core.selection import Listing, Relation, Selected
from ...core.types import Kind
from ..base import Target
from ..sql.session import Endpoint
from ..sql.source import SqlSource
from ..values.forms import batch_of, bounded_fetches
from . import catalog
from .session import MySqlSession
from .state import Grants

_USER_SCHEMAS: Final = "NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema')"


class MySqlSource(SqlSource):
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
        for schema, table, kind in self.session.rows(
            "SELECT table_schema, table_name, table_type FROM information_schema.tables "
            f"WHERE table_schema {_USER_SCHEMAS} AND table_type NOT IN ('SEQUENCE', 'TEMPORARY')"
        ):
            name = TableName(schema, table)
            grant = None if grants.allow("SELECT", name) else grants.remedy("SELECT", name)
            relations.append(Relation(name, "view" if kind == "VIEW" else "table", grant))
        routines = self.session.rows(
            f"SELECT routine_name FROM information_schema.routines WHERE routine_schema = {self.syntax.literal(home)}"
        )
        return Listing(tuple(relations), home, home, tuple(TableName(home, name) for (name,) in routines))

    def is_in(self, target: Target) -> bool:
        return self.session.value(f"SELECT IS_USED_LOCK({self.syntax.literal(target.identity()[:64])})") is not None

    def open_snapshot(self, selected: Sequence[Selected]) -> None:
        self.session.run("COMMIT")
        self.session.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self.session.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        # Naming a table takes its metadata lock, which holds off TRUNCATE and ALTER until the read ends.
        touches = [
            f"SELECT 1 FROM {self.syntax.table(i.source.name)} WHERE FALSE" for i in selected if not i.table.query
        ]
        for start in range(0, len(touches), 50):
            self.session.rows(" UNION ALL ".join(touches[start : start + 50]))

    def describe_tables(self, names: Sequence[TableName]) -> Mapping[TableName, TableSchema]:
        return catalog.describe(self.session, names)

    def describe_query(self, query: str) -> Sequence[Column]:
        return catalog.describe_query(self.session, query)

    def view_definitions(self) -> Mapping[TableName, str]:
        query = "SELECT table_schema, table_name, view_definition FROM information_schema.views"
        return {TableName(schema, name): sql for schema, name, sql in self.session.rows(query) if sql}

    def read(self, read: Read) -> Iterator[pa.RecordBatch]:
        row = pa.struct([(str(at), pa.binary()) for at in range(len(read.columns))])
        with self.session.about(f"{read.table.name} in the source"), self.session.guarded():
            self.session.connection.query(self.syntax.select(read).encode())
            result = self.session.connection.use_result()
            try:
                for rows in bounded_fetches(result.fetch_row, read.columns):
                    arrays = zip(pa.array(rows, row).flatten(), read.columns, strict=True)
                    yield batch_of([a if c.type.kind is Kind.BYTES else a.view(pa.string()) for a, c in arrays])
            except BaseException:
                self.session.disconnect()
                raise
