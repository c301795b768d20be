"""Ordinary tables as staging tables, for a database that has no temporary ones that we know how to use."""

from collections.abc import Collection, Iterable
from contextlib import closing, suppress

from ...core.errors import StreamError
from ...core.schema import TableName
from .session import GenericSession


class StagingTables:
    """Another connection creates and drops them, since DDL on the writer's would commit the write."""

    def __init__(self, writer: GenericSession) -> None:
        self._writer = writer
        self.created: set[TableName] = set()  # they are dropped when the transaction ends
        self._unused: set[TableName] = set()  # those that were created ahead, and so outlive a commit
        self.leftovers: set[TableName] = set()  # of writers that were killed

    def use(self, name: TableName, ddl: Iterable[str]) -> None:
        """Creates the table, unless it exists."""
        self._unused.discard(name)
        if name in self.created:
            return
        # CDC has no step that clears up after a killed writer.
        self._run_aside([*map(self._writer.dialect.drop_table, self.leftovers), *ddl])
        self.leftovers = set()
        self.created.add(name)

    def create_ahead(self, name: TableName, ddl: Iterable[str]) -> None:
        self.created.add(name)
        self._unused.add(name)
        self._run_aside(ddl)

    def drop_used(self) -> None:
        self._drop(self.created - self._unused)

    def drop_all(self) -> None:
        self._unused.clear()
        self._drop(set(self.created))

    def _drop(self, tables: Collection[TableName]) -> None:
        """If this fails or is never reached, the next writer drops them."""
        if tables:
            self.created.difference_update(tables)
            with suppress(StreamError):
                self._run_aside(map(self._writer.dialect.drop_table, sorted(tables)))

    def _run_aside(self, statements: Iterable[str]) -> None:
        with closing(self._writer.another()) as other, other.errors_about(self._writer.subject):
            for sql in statements:
                other.commit_ddl(sql)
