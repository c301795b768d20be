"""A sheet of an xlsx workbook, read whole through pandas."""

from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from io import BytesIO
from typing import Any, Final

import pyarrow as pa

from ...core.errors import ConfigError, suggest
from ..frames.arrays import clock_text
from ..frames.source import Piece, marked
from ..intake import BadRow, Rejects
from .catalog import File
from .layout import Grid

_PIECE_ROWS: Final = 10_000


class WorkbookReader:
    sparse, quotes_all, decimal = False, False, None

    def __init__(self, file: File) -> None:
        self.file = file
        self.types: dict[str, pa.DataType] = {}
        self._skipped = file.options.skip_rows or 0
        self._rows = self._sheet()[self._skipped :]
        self._grid = Grid(file, [[_text(cell) or "" for cell in row] for row in self._rows])
        self.names, self.warnings = self._grid.names, self._grid.warnings

    def _sheet(self) -> list[list[Any]]:
        import pandas as pd

        wanted = self.file.options.sheet
        with self.file.open() as stream, pd.ExcelFile(BytesIO(stream.read()), engine="openpyxl") as book:
            if wanted and wanted not in book.sheet_names:
                raise ConfigError(f"{self.file} has no sheet {wanted!r}. {suggest(wanted, map(str, book.sheet_names))}")
            shown = [sheet.title for sheet in book.book.worksheets if sheet.sheet_state == "visible"]
            sheets = book.parse([wanted] if wanted else shown, header=None, dtype=object, na_filter=False)
        filled = {name: sheet for name, sheet in sheets.items() if sheet.size}
        if len(filled) > 1:
            raise ConfigError(f"{self.file} has several sheets: {', '.join(filled)}. Choose one with sheet=.")
        return [row for sheet in filled.values() for row in sheet.to_numpy().tolist()]

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        columns = {name: at for name, at in zip(self.names, self._grid.kept, strict=True) if name in names or not names}
        rows = []
        for number, row in list(enumerate(self._rows, self._skipped + 1))[self._grid.start :]:
            # pandas gives NaN for an error such as #DIV/0!, and for nothing else.
            if failed := next((name for name, at in columns.items() if row[at] != row[at]), None):
                reason = "The cell holds an error, such as #N/A. Correct its formula."
                rejects.add(BadRow(str(self.file), f"row {number}", failed, reason, str(list(map(_text, row)))))
            elif self.file.keeps_blank_rows or any(str(cell).strip() for cell in row):
                rows.append((number, row))
        for start in range(0, len(rows), _PIECE_ROWS):
            yield self._piece(rows[start : start + _PIECE_ROWS], columns)

    def _piece(self, rows: Sequence[tuple[int, list[Any]]], columns: dict[str, int]) -> Piece:
        def column(at: int) -> pa.Array:
            literal = pa.array([not isinstance(row[at], str) for _, row in rows])
            return marked(pa.array([_text(row[at]) for _, row in rows], pa.string()), literal)

        arrays = {name: column(at) for name, at in columns.items()}
        return Piece(arrays, str(self.file), lambda position: f"row {rows[position][0]}")


def _text(cell: Any) -> str | None:
    match cell:
        case bool():
            return str(cell).lower()
        case datetime() if cell.time() == time():  # a sheet keeps a date as its midnight
            return str(cell.date())
        case timedelta():
            return clock_text(cell)
    return str(cell) or None
