"""The table on a sheet of an xlsx workbook, read whole."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from .....core.errors import ConfigError, DataError, suggest
from ....base import BATCH_BYTES
from ....frames.source import Piece, marked
from ....schemaless import BadRow, Rejects
from ..base import LOOKS_LIKE_TOTAL, PIECE_CELLS, without_blank_end
from ..discovery import File
from ..header import HEAD_ROWS, Grid
from .cells import NO_RESULT, Cells, Failed, Sheet, Typed, cell_name, open_workbook


class WorkbookReader:
    sparse, quotes_all, decimal = False, False, None

    def __init__(self, file: File) -> None:
        self.file = file
        self.types: dict[str, pa.DataType] = {}
        self._sheet = sheet = _chosen_sheet(file)
        self._end = max(sheet.rows, default=0) + 1
        skipped = file.options.skip_rows or 0
        first = next((number for number in sheet.rows if number > skipped), self._end)
        head = range(first, min(first + HEAD_ROWS, self._end))
        texts = [[cell or "" for cell in self._row(number)] for number in head]
        later = (cells for number, cells in sheet.rows.items() if number >= head.stop)
        used = {at for cells in later for at, cell in enumerate(cells) if cell and cell.strip()}
        self._grid = Grid(file, texts, head, used)
        self.names, self.warnings = self._grid.names, self._grid.warnings
        self._start = first + self._grid.start
        if not self._grid.start and file.keeps_blank_rows:
            self._start = skipped + 1
        if file.options.header is not False and self._grid.start:
            self._check_header(self._start - 1)
        total = sheet.total_row
        if file.options.total_row and total is not None and total >= self._start and total in sheet.rows:
            self._end = total + 1  # which makes it the last row
        self._unmerge()

    def _row(self, number: int) -> Cells:
        cells = self._sheet.rows.get(number, [])
        return cells + [None] * (self._sheet.width - len(cells))

    def _check_header(self, number: int) -> None:
        for at, cell in enumerate(self._row(number)):
            if isinstance(cell, Failed):
                raise DataError(f"{self.file}, in its header: {_failure(cell, at, number)}")

    def _unmerge(self) -> None:
        """A merged value may be meant for each of its cells, as a region is, or once, as a sum is."""
        how, rows = self.file.options.merged_cells, self._sheet.rows
        end = self._end - 1 if self.file.options.total_row else self._end
        for left, top, right, bottom in self._sheet.merged:
            if not self._start <= top < end or left > self._sheet.width:
                continue
            value = self._row(top)[left - 1]
            columns = [at for at in self._grid.kept if left - 1 <= at < right]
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
        columns = {name: at for name, at in zip(self.names, self._grid.kept, strict=True) if name in wanted}
        doubts_blanks = len(self.names) == 1 and self.file.doubts_blank_rows
        numbers = self._data_rows(columns, rejects, blanks=doubts_blanks or self.file.keeps_blank_rows)
        pieces = (self._piece(group) for group in self._grouped(numbers))
        return without_blank_end(pieces, self.file) if doubts_blanks else pieces

    def _data_rows(self, columns: dict[str, int], rejects: Rejects, *, blanks: bool) -> Iterator[int]:
        for number in range(self._start, self._end):
            cells = self._sheet.rows.get(number, [])
            if number == self._sheet.total_row and cells and self.file.options.total_row is None:
                rejects.add(BadRow(str(self.file), f"row {number}", None, LOOKS_LIKE_TOTAL, str(cells)))
            elif Failed in map(type, cells) and (bad := self._bad_row(number, columns)):
                rejects.add(bad)
            elif blanks or any(cell and cell.strip() for cell in cells):
                yield number
            elif self.file.doubts_blank_rows:
                rejects.blank_rows += 1

    def _bad_row(self, number: int, columns: dict[str, int]) -> BadRow | None:
        if self.file.options.total_row and number == self._end - 1:  # which is skipped
            return None
        cells = self._row(number)
        for name, at in columns.items():
            if isinstance(cell := cells[at], Failed) and cell not in self.file.options.null_values:
                return BadRow(str(self.file), f"row {number}", name, _failure(cell, at, number), str(cells))
        return None

    def _grouped(self, numbers: Iterator[int]) -> Iterator[list[int]]:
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
        """With all columns, since any of them may show that a row is a total."""
        rows = list(map(self._row, numbers))

        def column(at: int) -> pa.Array:
            cells = [row[at] for row in rows]
            return marked(pa.array(cells, pa.string()), pa.array([isinstance(cell, Typed) for cell in cells]))

        arrays = {name: column(at) for name, at in zip(self.names, self._grid.kept, strict=True)}
        return Piece(arrays, str(self.file), lambda position: f"row {numbers[position]}")


def _chosen_sheet(file: File) -> Sheet:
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


def _failure(cell: Failed, column: int, row: int) -> str:
    name = cell_name(column, row)
    if cell is NO_RESULT:
        return f"The formula in {name} has no saved result. Recalculate and save the workbook in a spreadsheet program."
    return f"The cell holds an error: {name} is {cell}. Correct its formula, or set null_values=[{str(cell)!r}]."
