"""Where a table starts among the first rows of a CSV file or a sheet, and what its columns are called."""

import re
from collections.abc import Collection, Sequence
from typing import Final

from ....core.errors import ConfigError, DataError
from ....core.hidden_values import unless_hidden
from ...frames.source import distinct
from ...values.conversion_errors import shown_from_source
from .base import MAX_COLUMNS
from .discovery import File
from .text.dates import DAY

PREVIEW_ROWS: Final = 200  # the first rows of a file, among which its header is looked for
_MAX_TITLES: Final = 5  # rows above a header
_VALUE: Final = re.compile(rf"\W*\d[\d\W]*|{DAY}(?:[ T]\d.*)?|(?i:true|false)|[^\s@]+@\S+\.\w+|https?://\S+")
# What may stand in a column of numbers without being its name: a word for NULL, or a number in an odd form.
_ODD_VALUE: Final = re.compile(r"n/?a|nan|null|none|\\N|#.*|\W+|.*\d.*", re.IGNORECASE)
Rows = Sequence[Sequence[str]]


def _filled(row: Sequence[str]) -> list[int]:
    """The indexes of the cells that are not blank."""
    return [at for at, cell in enumerate(row) if cell.strip()]


def _filled_cells(rows: Rows, column: int) -> list[str]:
    """The cells of one column that are not blank."""
    return [row[column] for row in rows if column < len(row) and row[column].strip()]


def is_value(cell: str) -> bool:
    """Whether it is a number, a date, a boolean, an email address or a URL. Few columns have such a name."""
    return len(cell) < 200 and bool(_VALUE.fullmatch(cell.strip()))


def may_be_header(row: Sequence[str]) -> bool:
    return len(_filled(row)) > 1 and not any(map(is_value, row))


def _stands_above_values(rows: Rows, at: int, *, least: int = 1) -> bool:
    """Whether the row may be a header, and has a column of mostly values below it, at `least` so many."""
    if not may_be_header(rows[at]):
        return False
    for column in _filled(rows[at]):
        below = _filled_cells(rows[at + 1 :], column)
        values = sum(map(is_value, below))
        if values >= least and 2 * values > len(below):
            return True
    return False


def _second_header(file: File, rows: Rows, top: int) -> int | None:
    """The index of a later row of names that stands directly above the values, if there is one.

    It may be a row of units, or the real header below a preamble.
    """
    first_values = next((at for at in range(top, len(rows)) if any(map(is_value, rows[at]))), top)
    at = first_values - 1
    if at <= top or not may_be_header(rows[at]):
        return None
    for column in _filled(rows[at]):
        name = rows[at][column].strip()
        below = _filled_cells(rows[first_values:], column)
        may_be_data = name in file.options.null_values or _ODD_VALUE.fullmatch(name)
        if len(below) > 1 and all(map(is_value, below)) and not may_be_data:
            return at
    return None


def _is_guessed(file: File) -> bool:
    """Whether the header's position has to be found from the rows."""
    return file.options.skip_rows is None and file.options.header is not False and not file.is_export


def find_first_row(file: File, rows: Rows) -> int | None:
    """The index of the table's first row, or None if all are blank.

    Titles, which are rows of one cell, are skipped only if the row below them proves to be a header.
    """
    filled = [at for at, row in enumerate(rows) if _filled(row)]
    if not filled:
        return None
    wide = next((at for at in filled[: _MAX_TITLES + 1] if len(_filled(rows[at])) > 1), filled[0])
    titles = [rows[at] for at in filled if at < wide]
    if not titles or not _is_guessed(file):
        return filled[0]
    # A lone name above the last column is the header of a table whose index has no name.
    last_column = _filled(rows[wide])[-1]
    are_titles = all(_filled(row)[0] < last_column and not any(map(is_value, row)) for row in titles)
    is_set_apart = wide - 1 not in filled
    if are_titles and _stands_above_values(rows, wide, least=1 if is_set_apart else 2):
        return wide
    return filled[0]


class Header:
    """The columns of a CSV file or a sheet, and where its data starts."""

    width: int  # the number of cells in a row
    start: int  # the index of the first row of data
    kept: list[int]  # the indexes of the table's columns
    names: list[str]  # one for each of those
    unused: list[int]  # the indexes of columns with no name and no value, which are left out

    def __init__(self, file: File, rows: Rows, lines: Sequence[int], used_later: Collection[int] = ()) -> None:
        """`rows` are the first after `skip_rows`, and start on `lines`. `used_later` are columns with later values."""
        self._file = file
        self.warnings: list[str] = []
        self.unused = []
        if file.export and not file.export.header:
            self.names = [column.name.strip() for column in file.export.columns]
            self.width = len(self.names)
            self.start = 0
            self.kept = list(range(self.width))
            return
        if (top := find_first_row(file, rows)) is None:
            raise DataError(f"{file} is empty, with not even a header. Check that it arrived whole.")
        self.width = len(rows[top])
        if self.width > MAX_COLUMNS:
            raise DataError(f"{file} has over {MAX_COLUMNS:,} columns, which is the limit. Check its delimiter.")
        if file.options.header is False:
            self._name_by_position(top)
        else:
            if _is_guessed(file):
                self._check_position(rows, lines, top)
            self._name_from_row(rows, top, used_later)

    def _name_by_position(self, top: int) -> None:
        """Without a header, the columns take the names in `column_names`, and any further ones are numbered."""
        given = self._file.options.column_names
        self.start = 0 if self._file.keeps_blank_rows else top
        self.kept = list(range(self.width))
        numbered = [f"column{at + 1}" for at in self.kept[len(given) :]]
        self.names = distinct([*given[: self.width], *numbered], str(self._file))

    def _name_from_row(self, rows: Rows, top: int, used_later: Collection[int]) -> None:
        file = self._file
        self.start = top + 1
        cells = rows[top] if file.export else [" ".join(cell.splitlines()) for cell in rows[top]]  # a name may wrap
        # A spreadsheet saves the empty columns around a table too.
        used = {at for row in rows[top:] for at in _filled(row)}.union(used_later)
        self.unused = [at for at in range(self.width) if at not in used]
        self.kept = [at for at in range(self.width) if at in used]
        if file.options.header is None and not file.export:
            self._check_names(cells)
        self.names = distinct([cells[at].strip() or f"column{at + 1}" for at in self.kept], str(file))

    def _check_position(self, rows: Rows, lines: Sequence[int], top: int) -> None:
        """Refuses a file with two possible headers, and warns where the choice of one is a guess.

        What stands above a second header may be a preamble or a table, so it is neither skipped nor loaded.
        """
        width = len(_filled(rows[top]))
        second = _second_header(self._file, rows, top)
        gap = None  # the line of the first blank row that has a possible header below it
        for at in range(top + 1, len(rows)):
            follows_gap = not _filled(rows[at - 1]) and may_be_header(rows[at])
            is_set_apart = follows_gap or len(_filled(rows[at])) > width
            if at == second or (is_set_apart and _stands_above_values(rows, at)):
                raise ConfigError(
                    f"{self._file}: both row {lines[top]} and row {lines[at]} may be its header. Set "
                    f"skip_rows={lines[at] - 1} to start at the later one, or skip_rows={lines[top] - 1} for the first."
                )
            if follows_gap and gap is None:
                gap = lines[at] - 1
        if titles := [cell for row in rows[:top] for cell in row if cell.strip()]:
            self.warnings.append(
                f"{self._file}: the title above its header is skipped, from {shown_from_source(titles[0])} on. "
                f"Set skip_rows={lines[top] - 1} to be sure."
            )
        elif gap and not _stands_above_values(rows, top):
            self.warnings.append(
                f"{self._file}: row {lines[top]} is read as its header. If that is below the blank row, "
                f"set skip_rows={gap}, and otherwise skip_rows={lines[top] - 1}."
            )

    def _check_names(self, cells: Sequence[str]) -> None:
        """Refuses a row that does not look like a header."""
        file = self._file
        value = next((cell.strip() for cell in cells if is_value(cell.strip())), None)
        if value and not file.is_export:
            raise ConfigError(
                f"{file}: its header would hold {unless_hidden(repr(value))}, which looks like a value. "
                "Set header=False if it has none, header=True if that is one, or skip_rows to say where it is."
            )
        unnamed = [at + 1 for at in self.kept[1:] if not cells[at].strip()]  # pandas leaves its index unnamed
        if unnamed and file.options.skip_rows is None:
            raise ConfigError(
                f"{file}: its header has no name for column {unnamed[0]}. Set skip_rows if the names are in a later "
                "row, or header=True to have such columns numbered."
            )
