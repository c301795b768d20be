"""The rows that a run sets aside, and the file that lists them."""

import csv
import io
import json
from collections.abc import Callable
from typing import Final

from ..core.errors import DataError
from ..core.files import Files, split_extensions
from ..core.schema import TableName
from ..core.wording import counted
from ..engines.schemaless import Rejects

_FIELDS: Final = ("table", "source", "position", "column", "reason", "row")


class RejectLog:
    def __init__(self, limit: int = 0, file: Files | None = None, store: Callable[[bytes], None] | None = None) -> None:
        """`limit` is for each table. `store` writes `file`."""
        self._limit, self._file, self._store = limit, file, store
        self._tables: dict[TableName, Rejects] = {}

    def start(self, table: TableName) -> Rejects:
        self._tables[table] = Rejects(self._limit)
        return self._tables[table]

    def finish(self, table: TableName, good_rows: int) -> None:
        """Before the commit, so that no row is ever left out without its record."""
        if self._store:
            self._store(self._listing().encode())
        if (bad := self._tables[table].rows) and not good_rows:
            raise DataError(f"{table}: every row is bad, so none is written. The first: {bad[0]}")

    def _listing(self) -> str:
        assert self._file
        rows = [(str(table), *bad) for table, rejects in self._tables.items() for bad in rejects.rows]
        if (self._file.format or split_extensions(self._file.path)[1]) == "jsonl":
            return "".join(json.dumps(dict(zip(_FIELDS, row, strict=True)), ensure_ascii=False) + "\n" for row in rows)
        csv.writer(text := io.StringIO()).writerows([_FIELDS, *rows])
        return text.getvalue()

    def warnings(self) -> list[str]:
        where = f" in {self._file}" if self._file else ""
        found = []
        for table, rejects in self._tables.items():
            if bad := rejects.rows:
                found.append(f"{table}: {counted(len(bad), 'bad row')} set aside{where}. The first: {bad[0]}")
            if rejects.blank_rows:
                found.append(
                    f"{table}: {counted(rejects.blank_rows, 'row')} with no value skipped. "
                    "Set keep_blank_rows=True to load such rows as NULLs, or False to skip them in silence."
                )
        return found
