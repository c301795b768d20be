"""Finds the delimiter of a CSV file: the only one that splits its header, and its first rows alike.

The reader then holds every later row to the header's width, so a wrong choice can't load.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Final

from .....core.errors import ConfigError
from ....values.conversion_errors import shown
from ..discovery import File
from ..header import HEAD_ROWS, first_row, is_value, may_be_header
from .tokenizer import Grammar, Row

_DELIMITERS: Final = ",;\t|"
_RARE_DELIMITER: Final = re.compile(r"[^\w\r\n.@/+-]", re.ASCII)
_ESCAPED: Final = re.compile(rb'\\N|(?!")[^"]*\\".*')
_IN_APOSTROPHES: Final = re.compile(rb"'[^']*+(?:''[^']*+)+'")


@dataclass(frozen=True)
class Sample:
    """A file's first lines."""

    data: bytes
    line: int  # the number of the first
    is_all: bool


class Head:
    """A sample's rows, as one grammar splits them."""

    def __init__(self, file: File, sample: Sample, grammar: Grammar) -> None:
        self.grammar = grammar
        self.rows: list[Row] = list(islice(grammar.rows(sample.data, sample.line, final=sample.is_all), HEAD_ROWS))
        if not self.rows:  # a quote in the first row is never closed
            self.rows = list(islice(grammar.rows(sample.data, sample.line), 1))
        self.cells = [grammar.cells(row) for row in self.rows]
        self.texts = [list(map(grammar.text, cells)) for cells in self.cells]
        self.top = first_row(file, self.texts) or 0

    @property
    def width(self) -> int:
        return len(self.cells[self.top]) if self.cells else 0

    def widths_below(self, top: int) -> list[int]:
        return [len(texts) for texts in self.texts[top + 1 :] if any(texts)]

    @property
    def is_regular(self) -> bool:
        quote = self.grammar.quote.encode()
        splits_quoted_name = quote and any(cell.count(quote) % 2 for cell in self.cells[self.top])
        return not splits_quoted_name and set(self.widths_below(self.top)) <= {self.width}


def find_dialect(file: File, sample: Sample, delimiter: str | None) -> Head:
    """`delimiter` is the one that the options or the file itself state."""
    head = _head(file, sample, delimiter) if delimiter else _by_header(file, sample)
    if file.options.header is None and not file.export and head.cells:
        _check_quote(file, head)
    return head


def _head(file: File, sample: Sample, delimiter: str) -> Head:
    """A space before every unquoted value, as in "id, name", belongs to the delimiter."""
    options = file.options
    if delimiter in (options.quote, options.escape):
        option = "quote" if delimiter == options.quote else "escape"
        raise ConfigError(f"{file}: {option}={delimiter!r} is also its delimiter. Change {option}, or set delimiter.")
    may_be_padded = delimiter != " " and options.header is not False and not file.is_export
    if may_be_padded and f"{delimiter} ".encode() in sample.data:
        head = Head(file, sample, Grammar(delimiter, options.quote, options.escape, padded=True))
        quote = options.quote.encode() or b" "
        later_cells = (cell for cells in head.cells[head.top :] for cell in cells[1:] if cell)
        has_padded_name = any(cell.startswith(b" ") for cell in head.cells[head.top][1:])
        if has_padded_name and all(cell.startswith((b" ", quote)) for cell in later_cells):
            return head
    return Head(file, sample, Grammar(delimiter, options.quote, options.escape))


def _heads(file: File, sample: Sample, delimiters: Sequence[str]) -> list[Head]:
    taken = (file.options.quote, file.options.escape)
    return [_head(file, sample, one) for one in delimiters if one not in taken and one.encode() in sample.data]


def _by_header(file: File, sample: Sample) -> Head:
    usual = "\t" if file.format == "tsv" else _DELIMITERS
    splitting = [head for head in _heads(file, sample, usual) if head.width > 1]
    if not splitting:
        head = _head(file, sample, usual[0])
        _check_one_column(file, sample, head)
        return head
    fitting = [head for head in splitting if head.is_regular] or splitting
    if len(fitting) > 1:
        choices = " or ".join(f"delimiter={head.grammar.delimiter!r}" for head in fitting)
        raise ConfigError(f"{file}: its first rows do not show which character separates the columns. Set {choices}.")
    return fitting[0]


def _check_one_column(file: File, sample: Sample, whole: Head) -> None:
    """A table with a rare delimiter, or below a title, must not pass for one column."""
    if not whole.rows:
        return
    header = whole.rows[whole.top].data.decode("ascii", "ignore")
    rare = _RARE_DELIMITER.findall(header) if file.options.header is not False else []
    for head in _heads(file, sample, list(dict.fromkeys([*_DELIMITERS, *rare]))):
        wide = next((at for at, texts in enumerate(head.texts) if len(texts) > 1), None)
        if wide is not None and _may_be_table(head, wide, is_first=wide <= whole.top):
            line, delimiter = head.rows[wide].line, head.grammar.delimiter
            other = next(one for one in (whole.grammar.delimiter, *_DELIMITERS) if one != delimiter)
            raise ConfigError(
                f"{file} may have one column, or several from line {line} on. For several, set "
                f"delimiter={delimiter!r} and skip_rows={line - 1}. For one, set delimiter={other!r}."
            )


def _may_be_table(head: Head, top: int, *, is_first: bool) -> bool:
    below = head.widths_below(top)
    alike = below.count(len(head.texts[top]))
    if not is_first:
        return may_be_header(head.texts[top]) and 2 * alike > len(below)
    if head.grammar.delimiter != " ":
        return alike > 0
    # Words alone, as in "Ann Lee" below "full name", are no sign of columns.
    cells = (cell.decode() for cells in head.cells for cell in cells)
    return 2 * alike > len(below) and any(is_value(cell) or cell.startswith(("'", '"')) for cell in cells)


def other_dialects(file: File, values: Sequence[bytes]) -> list[str]:
    """Warnings about values that are valid as they stand, and are more likely written in another dialect."""
    options, warnings = file.options, []
    plain = [value for value in values if value.decode() not in options.null_values]
    if not options.escape and (found := next(filter(_ESCAPED.fullmatch, plain), None)):
        warnings.append(rf"{file}: {shown(found.decode())} is read as it stands. If \ is an escape, set escape='\\'.")
    if options.quote == '"' and (found := next(filter(_IN_APOSTROPHES.fullmatch, plain), None)):
        warnings.append(f"{file}: {shown(found.decode())} is read as it stands. If ' is a quote, set quote=\"'\".")
    return warnings


def _check_quote(file: File, head: Head) -> None:
    names = b" ".join(head.cells[head.top]).decode().strip()
    mark = names[:1]
    is_mark = mark != file.options.quote and mark.isascii() and _RARE_DELIMITER.match(mark)
    if is_mark and len(names) > 2 and names.endswith(mark):
        raise ConfigError(
            f"{file}: the names in its header stand between {mark} marks. "
            f"Set quote={mark!r} if those are quotes, or header=True if they belong to the names."
        )
