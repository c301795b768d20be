"""Writes xlsx. Text is never taken for a formula, and what a cell would round is written as text.

openpyxl makes the workbook. The sheet's XML is joined here, a column at a time, which is ten times as fast.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from io import BytesIO
from pathlib import Path
from shutil import copyfileobj
from typing import BinaryIO, Final
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....core.schema import Column
from ....core.types import NUMBERS, DataType, Kind, Trait
from ...frames.scratch import temporary_folder
from ...values.conversion_errors import reject
from ...values.forms import MICROSECONDS, as_text, characters_present, escaped, join, value_bytes
from ..encoders import concatenated, spelled

MAX_COLUMNS: Final = 16_384
_MAX_CHARACTERS: Final = 32_767
_FIRST_DAY: Final = datetime(1900, 3, 1)  # spreadsheets disagree about the days before it
_DAY_ZERO: Final = datetime(1899, 12, 30)
_FORMATS: Final = {Kind.DATE: "yyyy-mm-dd", Kind.TIMESTAMP: "yyyy-mm-dd hh:mm:ss"}
_ESCAPES: Final = {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {
    chr(code): f"_x{code:04X}_" for code in range(32) if chr(code) not in "\t\n"
}
_SHEET: Final = "xl/worksheets/sheet1.xml"
_HEAD: Final = (
    '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
    '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetViews>'
    '<sheetView workbookViewId="0"><pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>'
    '</sheetView></sheetViews><cols><col min="1" max="{}" width="20" customWidth="1"/></cols><sheetData>'
)


def check_cells(array: pa.Array, of: DataType) -> None:
    """Rejects a value that is too long for a cell."""
    if of.kind not in NUMBERS or Trait.INFINITY in of.traits:
        too_long = pc.greater(pc.utf8_length(spelled(array, of)), _MAX_CHARACTERS)
        reject(too_long, f"is longer than the {_MAX_CHARACTERS:,} characters of an xlsx cell")


class XlsxEncoder:
    """The encoder for xlsx: one sheet, with a header row."""

    max_rows = 1_048_575  # below the header
    overhead = 0

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns

    def encode(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        cells = [spelled(array, column.type) for array, column in zip(arrays, self._columns, strict=True)]
        return pa.record_batch(cells, [column.name for column in self._columns])

    def write(self, file: BinaryIO, batches: Iterable[pa.RecordBatch]) -> None:
        empty, styles = _empty_workbook()
        with temporary_folder() as folder, Path(folder, "book").open("w+b") as local:
            with Path(folder, "sheet").open("wb") as sheet:
                self._write_sheet(sheet, batches, styles)
            # The sheet is zipped from a file of known size. A stream would need 64-bit headers, which spreadsheet
            # programs handle badly.
            with ZipFile(local, "w", ZIP_DEFLATED, compresslevel=1) as book:
                for name in empty.namelist():
                    if name != _SHEET:
                        book.writestr(name, empty.read(name))
                book.write(sheet.name, _SHEET)
            local.seek(0)
            copyfileobj(local, file, 2**20)

    def _write_sheet(self, sheet: BinaryIO, batches: Iterable[pa.RecordBatch], styles: dict[Kind, int]) -> None:
        sheet.write(_HEAD.format(len(self._columns)).encode())
        header = [_text_cells(pa.array([column.name])) for column in self._columns]
        sheet.write(_rows_xml(header, first_row=1))
        next_row = 2
        for batch in batches:
            pairs = zip(batch.columns, self._columns, strict=True)
            cells = [_cells(text, column.type.kind, styles) for text, column in pairs]
            sheet.write(_rows_xml(cells, next_row))
            next_row += batch.num_rows
        sheet.write(b"</sheetData></worksheet>")


def _empty_workbook() -> tuple[ZipFile, dict[Kind, int]]:
    """A workbook with one empty sheet, and the number of its cell style for each kind of date."""
    from openpyxl import Workbook

    book = Workbook()
    styles = {}
    book.active.title = "Sheet1"
    for at, (kind, pattern) in enumerate(_FORMATS.items(), 1):
        cell = book.active.cell(1, at)
        cell.number_format = pattern
        styles[kind] = cell.style_id
    saved = BytesIO()
    book.save(saved)
    return ZipFile(saved), styles


def _rows_xml(columns: Sequence[pa.Array], first_row: int) -> memoryview:
    """The `<row>` elements for columns that `_cells` has made."""
    from openpyxl.utils import get_column_letter

    numbers = as_text(pa.array(np.arange(first_row, first_row + len(columns[0]))))
    cells = (join(f'<c r="{get_column_letter(at)}', numbers, '"', rest) for at, rest in enumerate(columns, 1))
    return value_bytes(concatenated('<row r="', numbers, '">', *cells, "</row>"))


def _cells(text: pa.Array, kind: Kind, styles: dict[Kind, int]) -> pa.Array:
    """Each cell's XML, from just after its address to its closing tag."""
    if kind is Kind.BOOLEAN:
        return join(' t="b"><v>', pc.if_else(pc.equal(text, "true"), "1", "0"), "</v></c>")
    if kind in NUMBERS:
        return pc.if_else(_fits_a_number(text, kind), join("><v>", text, "</v></c>"), _text_cells(text))
    if kind not in styles:
        return _text_cells(text)
    moments = text.cast(MICROSECONDS)
    fits = pc.and_(pc.greater_equal(moments, _FIRST_DAY), pc.equal(pc.subsecond(moments), 0))
    days = as_text(pc.divide(pc.seconds_between(pa.scalar(_DAY_ZERO), moments), 86_400.0))
    return pc.if_else(fits, join(f' s="{styles[kind]}"><v>', days, "</v></c>"), _text_cells(text))


def _fits_a_number(text: pa.Array, kind: Kind) -> pa.Array:
    """Which numbers a cell holds exactly. It has 15 significant digits and the range of a double."""
    size = pc.abs(text.cast(pa.float64()))
    digits = pc.binary_length(pc.ascii_trim(pc.replace_substring_regex(text, r"[eE].*|[-.]", ""), "0"))
    if kind is Kind.FLOAT:
        fits = pc.less(size, 1e308)
    else:
        fits = pc.and_(pc.less(size, 1e15), pc.less_equal(digits, 15))
    return pc.and_(fits, pc.or_(pc.greater_equal(size, 1e-307), pc.equal(digits, 0)))


def _text_cells(text: pa.Array) -> pa.Array:
    """Cells that hold these values as text."""
    # A character that XML can't hold is written as _xHHHH_, so text that looks like that has its underscore escaped.
    if characters_present(text, "_"):
        text = pc.replace_substring_regex(text, "_(x[0-9a-fA-F]{4})", r"_x005F_\1")
    if characters_present(text, "\xef"):  # the first byte of these two in UTF-8
        for code in (0xFFFE, 0xFFFF):
            text = pc.replace_substring(text, chr(code), f"_x{code:04X}_")
    return join(' t="inlineStr"><is><t xml:space="preserve">', escaped(text, _ESCAPES), "</t></is></c>")
