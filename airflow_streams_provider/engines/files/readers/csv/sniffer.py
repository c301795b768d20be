"""Finds the delimiter of a CSV file: the only one that splits its header, and its first rows alike.

The reader then holds every later row to the header's width, so a wrong choice can't load.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Final

from .....core.errors import ConfigError
from ....values.conversion_errors import shown_from_source
from ..discovery import File
from ..header import PREVIEW_ROWS, find_first_row, is_value, may_be_header
from .tokenizer import Row, Tokenizer

_DELIMITERS: Final = ",;\t|"
_RARE_DELIMITER: Final = re.compile(r"[^\w\r\n.@/+-]", re.ASCII)
# Values that suggest an escape or a quote other than the one that is set.
_ESCAPED: Final = re.compile(rb'\\N|(?!")[^"]*\\".*')
_IN_APOSTROPHES: Final = re.compile(rb"'[^']*+(?:''[^']*+)+'")


@dataclass(frozen=True)
class Sample:
    """A file's first lines."""

    data: bytes
    line: int  # the number of the first
    is_whole_file: bool


class Preview:
    """A sample's rows, as one tokenizer splits them."""

    def __init__(self, file: File, sample: Sample, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        rows = tokenizer.rows(sample.data, sample.line, final=sample.is_whole_file)
        self.rows: list[Row] = list(islice(rows, PREVIEW_ROWS))
        if not self.rows:  # a quote in the first row is never closed
            self.rows = list(islice(tokenizer.rows(sample.data, sample.line), 1))
        self.cells = [tokenizer.cells(row) for row in self.rows]  # as they are written
        self.texts = [list(map(tokenizer.text, cells)) for cells in self.cells]
        self.top = find_first_row(file, self.texts) or 0  # the index of the header, or else of the first row

    @property
    def width(self) -> int:
        return len(self.cells[self.top]) if self.cells else 0

    def widths_below(self, top: int) -> list[int]:
        """The number of cells in each later row that is not blank."""
        return [len(texts) for texts in self.texts[top + 1 :] if any(texts)]

    @property
    def is_regular(self) -> bool:
        """Whether the rows are as wide as the header, and no quoted name is split."""
        quote = self.tokenizer.quote.encode()
        splits_quoted_name = quote and any(cell.count(quote) % 2 for cell in self.cells[self.top])
        return not splits_quoted_name and set(self.widths_below(self.top)) <= {self.width}


def sniff(file: File, sample: Sample, delimiter: str | None) -> Preview:
    """The sample, split in the file's dialect. `delimiter` is the one that the options or the file state, if any."""
    preview = _preview(file, sample, delimiter) if delimiter else _find_delimiter(file, sample)
    if file.options.header is None and not file.export and preview.cells:
        _check_quote(file, preview)
    return preview


def _preview(file: File, sample: Sample, delimiter: str) -> Preview:
    """The sample, split by this delimiter. A space before every unquoted value, as in "id, name", is part of it."""
    options = file.options
    if delimiter in (options.quote, options.escape):
        option = "quote" if delimiter == options.quote else "escape"
        raise ConfigError(f"{file}: {option}={delimiter!r} is also its delimiter. Change {option}, or set delimiter.")
    may_be_padded = delimiter != " " and options.header is not False and not file.is_export
    if may_be_padded and f"{delimiter} ".encode() in sample.data:
        preview = Preview(file, sample, Tokenizer(delimiter, options.quote, options.escape, padded=True))
        if _is_padded(preview):
            return preview
    return Preview(file, sample, Tokenizer(delimiter, options.quote, options.escape))


def _is_padded(preview: Preview) -> bool:
    """Whether a space follows some delimiter in the header, and a space or a quote follows every delimiter."""
    if not any(cell.startswith(b" ") for cell in preview.cells[preview.top][1:]):
        return False
    starts = (b" ", preview.tokenizer.quote.encode() or b" ")
    later_cells = (cell for cells in preview.cells[preview.top :] for cell in cells[1:])
    return all(cell.startswith(starts) for cell in later_cells if cell)


def _previews(file: File, sample: Sample, delimiters: Sequence[str]) -> list[Preview]:
    """One for each of these delimiters that occurs in the sample, and is not the quote or the escape."""
    taken = (file.options.quote, file.options.escape)
    return [_preview(file, sample, one) for one in delimiters if one not in taken and one.encode() in sample.data]


def _find_delimiter(file: File, sample: Sample) -> Preview:
    usual = "\t" if file.format == "tsv" else _DELIMITERS
    splitting = [preview for preview in _previews(file, sample, usual) if preview.width > 1]
    if not splitting:
        preview = _preview(file, sample, usual[0])
        _check_one_column(file, sample, preview)
        return preview
    fitting = [preview for preview in splitting if preview.is_regular] or splitting
    if len(fitting) > 1:
        choices = " or ".join(f"delimiter={preview.tokenizer.delimiter!r}" for preview in fitting)
        raise ConfigError(f"{file}: its first rows do not show which character separates the columns. Set {choices}.")
    return fitting[0]


def _check_one_column(file: File, sample: Sample, whole: Preview) -> None:
    """Refuses a file that seems to have one column, but may be a table with a rare delimiter, or below a title."""
    if not whole.rows:
        return
    header = whole.rows[whole.top].data.decode("ascii", "ignore")
    rare = _RARE_DELIMITER.findall(header) if file.options.header is not False else []
    for preview in _previews(file, sample, list(dict.fromkeys([*_DELIMITERS, *rare]))):
        wide = next((at for at, texts in enumerate(preview.texts) if len(texts) > 1), None)
        if wide is not None and _may_be_table(preview, wide, is_first=wide <= whole.top):
            line = preview.rows[wide].line
            delimiter = preview.tokenizer.delimiter
            other = next(one for one in (whole.tokenizer.delimiter, *_DELIMITERS) if one != delimiter)
            raise ConfigError(
                f"{file} may have one column, or several from line {line} on. For several, set "
                f"delimiter={delimiter!r} and skip_rows={line - 1}. For one, set delimiter={other!r}."
            )


def _may_be_table(preview: Preview, top: int, *, is_first: bool) -> bool:
    """Whether a table of several columns may start at this row. `is_first` says that no title stands above it."""
    below = preview.widths_below(top)
    alike = below.count(len(preview.texts[top]))
    if not is_first:
        return may_be_header(preview.texts[top]) and 2 * alike > len(below)
    if preview.tokenizer.delimiter != " ":
        return alike > 0
    # Words alone, as in "Ann Lee" below "full name", are no sign of columns.
    cells = (cell.decode() for cells in preview.cells for cell in cells)
    return 2 * alike > len(below) and any(is_value(cell) or cell.startswith(("'", '"')) for cell in cells)


def dialect_warnings(file: File, values: Sequence[bytes]) -> list[str]:
    """Warnings about values that are valid as they stand, and are more likely written in another dialect."""
    options = file.options
    warnings = []
    plain = [value for value in values if value.decode() not in options.null_values]
    found = next(filter(_ESCAPED.fullmatch, plain), None)
    if found and not options.escape:
        warnings.append(
            rf"{file}: {shown_from_source(found.decode())} is read as it stands. If \ is an escape, set escape='\\'."
        )
    found = next(filter(_IN_APOSTROPHES.fullmatch, plain), None)
    if found and options.quote == '"':
        warnings.append(
            f"{file}: {shown_from_source(found.decode())} is read as it stands. If ' is a quote, set quote=\"'\"."
        )
    return warnings


def _check_quote(file: File, preview: Preview) -> None:
    """Refuses a header that starts and ends with the same punctuation mark, which may be the file's quote."""
    names = b" ".join(preview.cells[preview.top]).decode().strip()
    mark = names[:1]
    is_mark = mark != file.options.quote and mark.isascii() and _RARE_DELIMITER.match(mark)
    if is_mark and len(names) > 2 and names.endswith(mark):
        raise ConfigError(
            f"{file}: the names in its header stand between {mark} marks. "
            f"Set quote={mark!r} if those are quotes, or header=True if they belong to the names."
        )
