"""Reads the table on one sheet of an xlsx workbook. The whole sheet is held in memory."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from .....core.errors import ConfigError, DataError, suggest
from ....base import BATCH_BYTES
from ....frames.source import Piece, marked
from ....schemaless import BadRow, Rejects
from ..base import PIECE_CELLS, without_blank_end
from ..discovery import File
from ..header import PREVIEW_ROWS, Header
from ..totals import LOOKS_LIKE_TOTAL
from .cells import NO_RESULT, Cells, ErrorCell, Sheet, TypedCell, cell_name, open_workbook


class XlsxReader:
    sparse = False
    quotes_all = False
    decimal = None

    def __init__(self, file: File) -> None:
        self.file = file
        self.types: dict[str, pa.DataType] = {}
        self._sheet = sheet = _chosen_sheet(file)
        options = file.options

        # The data is in the rows from `_start` up to, but not including, `_end`.
        self._end = max(sheet.rows, default=0) + 1
        skipped = options.skip_rows or 0
        first = next((number for number in sheet.rows if number > skipped), self._end)
        self._header = self._find_header(first)
        self.names = self._header.names
        self.warnings = self._header.warnings
        self._start = first + self._header.start
        if not self._header.start and file.keeps_blank_rows:
            self._start = skipped + 1
        if options.header is not False and self._header.start:
            self._check_header(self._start - 1)

        total = sheet.total_row or 0
        has_declared_total = total in sheet.rows and total >= self._start
        if options.total_row and has_declared_total:
            self._end = total + 1  # which makes it the last row, and that is skipped
        self._unmerge()

    def _find_header(self, first: int) -> Header:
        preview = range(first, min(first + PREVIEW_ROWS, self._end))
        texts = [[cell or "" for cell in self._row(number)] for number in preview]
        later = (cells for number, cells in self._sheet.rows.items() if number >= preview.stop)
        used_later = {at for cells in later for at, cell in enumerate(cells) if cell and cell.strip()}
        return Header(self.file, texts, preview, used_later)

    def _row(self, number: int) -> Cells:
        """A copy of the row's cells, filled up to the sheet's width."""
        cells = self._sheet.rows.get(number, [])
        return cells + [None] * (self._sheet.width - len(cells))

    def _check_header(self, number: int) -> None:
        for at, cell in enumerate(self._row(number)):
            if isinstance(cell, ErrorCell):
                raise DataError(f"{self.file}, in its header: {_error_message(cell, at, number)}")

    def _unmerge(self) -> None:
        """Fills merged cells as the option `merged_cells` says.

        Without it they are refused: the value may be meant for each cell, as a region is, or once, as a sum is.
        """
        how = self.file.options.merged_cells
        rows = self._sheet.rows
        end = self._end - 1 if self.file.options.total_row else self._end
        for left, top, right, bottom in self._sheet.merged:
            if not self._start <= top < end or left > self._sheet.width:
                continue
            value = self._row(top)[left - 1]
            columns = [at for at in self._header.kept if left - 1 <= at < right]
            numbers = range(top, min(bottom + 1, end))
            if value is None or len(columns) * len(numbers) < 2:
                continue
            if how is None:
                raise ConfigError(
                    f"{self.file}: the cells {cell_name(left - 1, top)}:{cell_name(right - 1, bottom)} are merged. "
                    "Set merged_cells='repeat' to load the value into each, or merged_cells='first' for only the first."
                )
            for number in numbers:
                rows[number] = cells = self._row(number)
                for at in columns:
                    cells[at] = value if how == "repeat" else None
            rows[top][columns[0]] = value

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        wanted = set(names or self.names)
        columns = {name: at for name, at in zip(self.names, self._header.kept, strict=True) if name in wanted}
        refuses_gaps = len(self.names) == 1 and self.file.blank_rows_are_ambiguous
        numbers = self._data_rows(columns, rejects, keeps_blanks=refuses_gaps or self.file.keeps_blank_rows)
        pieces = (self._piece(group) for group in self._grouped(numbers))
        return without_blank_end(pieces, self.file) if refuses_gaps else pieces

    def _data_rows(self, columns: dict[str, int], rejects: Rejects, *, keeps_blanks: bool) -> Iterator[int]:
        """The numbers of the rows to load. Totals, and rows with an error in one of `columns`, go to `rejects`."""
        for number in range(self._start, self._end):
            cells = self._sheet.rows.get(number, [])
            if number == self._sheet.total_row and cells and self.file.options.total_row is None:
                rejects.add(BadRow(str(self.file), f"row {number}", None, LOOKS_LIKE_TOTAL, str(cells)))
            elif ErrorCell in map(type, cells) and (bad := self._bad_row(number, columns)):
                rejects.add(bad)
            elif keeps_blanks or any(cell and cell.strip() for cell in cells):
                yield number
            elif self.file.blank_rows_are_ambiguous:
                rejects.blank_rows += 1

    def _bad_row(self, number: int, columns: dict[str, int]) -> BadRow | None:
        if self.file.options.total_row and number == self._end - 1:  # which is skipped
            return None
        cells = self._row(number)
        for name, at in columns.items():
            if isinstance(cell := cells[at], ErrorCell) and cell not in self.file.options.null_values:
                return BadRow(str(self.file), f"row {number}", name, _error_message(cell, at, number), str(cells))
        return None

    def _grouped(self, numbers: Iterator[int]) -> Iterator[list[int]]:
        """The row numbers in groups of about a batch's size."""
        group: list[int] = []
        size = 0
        for number in numbers:
            group.append(number)
            size += sum(map(len, filter(None, self._sheet.rows.get(number, ()))))
            if size >= BATCH_BYTES or len(group) * self._sheet.width >= PIECE_CELLS:
                yield group
                group, size = [], 0
        if group:
            yield group

    def _piece(self, numbers: Sequence[int]) -> Piece:
        """These rows with all their columns, since any of them may show that a row is a total."""
        rows = list(map(self._row, numbers))

        def column(at: int) -> pa.Array:
            cells = [row[at] for row in rows]
            return marked(pa.array(cells, pa.string()), pa.array([isinstance(cell, TypedCell) for cell in cells]))

        arrays = {name: column(at) for name, at in zip(self.names, self._header.kept, strict=True)}
        return Piece(arrays, str(self.file), lambda position: f"row {numbers[position]}")


def _chosen_sheet(file: File) -> Sheet:
    """The sheet that the options name, or else the only visible one that has values."""
    wanted = file.options.sheet
    with open_workbook(file) as book:
        if wanted and wanted not in book.names:
            raise ConfigError(f"{file} has no sheet {wanted!r}. {suggest(wanted, book.names)}")
        if wanted:
            return book.sheet(wanted)
        filled = [title for title in book.visible if book.has_values(title)]
        if len(filled) > 1:
            raise ConfigError(f"{file} has several sheets: {', '.join(filled)}. Choose one with sheet=.")
        return book.sheet(filled[0]) if filled else Sheet()


def _error_message(cell: ErrorCell, column: int, row: int) -> str:
    name = cell_name(column, row)
    if cell is NO_RESULT:
        return f"The formula in {name} has no saved result. Recalculate and save the workbook in a spreadsheet program."
    return f"The cell holds an error: {name} is {cell}. Correct its formula, or set null_values=[{str(cell)!r}]."
