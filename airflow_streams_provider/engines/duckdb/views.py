"""DuckDB lets a table lose a column that a view needs. This refuses the commit of such a change."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import duckdb

from ...core.errors import PolicyError
from ...core.schema import TableName
from ..sql.duckdb.session import reason
from .catalog import Catalog, fold
from .session import MAIN, FileSyntax, WritingSession


class ViewWatch:
    def __init__(self, session: WritingSession, syntax: FileSyntax) -> None:
        self._session = session
        self._syntax = syntax
        self._working: set[TableName] = set()

    def watch(self, tables: Sequence[TableName]) -> None:
        """Notes the views that worked before this transaction and may read these tables, also through others."""
        others = Catalog(self._session, self._syntax).views
        while tables:
            names = [fold(table.name).replace('"', '""') for table in tables]
            tables = [view for view, sql in others.items() if any(name in fold(sql) for name in names)]
            others = {view: sql for view, sql in others.items() if view not in tables}
            # Through another connection, since an error would abort the transaction.
            with closing(self._session.connection.cursor()) as other:
                other.execute(f"USE {self._syntax.table(TableName(MAIN, ''))}")
                self._working.update(view for view in tables if not self._problem(other, view))

    def check(self) -> None:
        views = Catalog(self._session, self._syntax).views if self._working else {}
        for view in sorted(self._working & views.keys()):
            if problem := self._problem(self._session.connection, view):
                raise PolicyError(
                    f"The view {view} would no longer work, so nothing was written: {problem}.",
                    remedies=["change the view", "drop it"],
                )
        self.forget()

    def forget(self) -> None:
        self._working.clear()

    def _problem(self, connection: Any, view: TableName) -> str | None:
        with self._session.translating_errors():
            try:
                connection.execute(f"DESCRIBE SELECT * FROM {self._syntax.table(view)}")
            except (duckdb.ProgrammingError, duckdb.DataError, duckdb.IOException) as error:
                return reason(error)
        return None
