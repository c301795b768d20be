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
from ...frames.scratch import scratch_folder
from ...values.conversion_errors import reject
from ...values.forms import MICROSECONDS, as_text, escaped, join, occurring, payload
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
    if of.kind not in NUMBERS or Trait.INFINITY in of.traits:
        too_long = pc.greater(pc.utf8_length(spelled(array, of)), _MAX_CHARACTERS)
        reject(too_long, f"is longer than the {_MAX_CHARACTERS:,} characters of an xlsx cell")


class Spreadsheet:
    max_rows, overhead = 1_048_575, 0

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns

    def encode(self, arrays: Sequence[pa.Array]) -> pa.RecordBatch:
        cells = [spelled(array, column.type) for array, column in zip(arrays, self._columns, strict=True)]
        return pa.record_batch(cells, [column.name for column in self._columns])

    def write(self, file: BinaryIO, batches: Iterable[pa.RecordBatch]) -> None:
        empty, styles = _empty_workbook()
        with scratch_folder() as folder, Path(folder, "book").open("w+b") as local:
            with Path(folder, "sheet").open("wb") as sheet:
                self._write_sheet(sheet, batches, styles)
            # From a file of known size, since spreadsheets dislike the 64-bit headers that a stream would need.
            with ZipFile(local, "w", ZIP_DEFLATED, compresslevel=1) as book:
                for name in (name for name in empty.namelist() if name != _SHEET):
                    book.writestr(name, empty.read(name))
                book.write(sheet.name, _SHEET)
            local.seek(0)
            copyfileobj(local, file, 2**20)

    def _write_sheet(self, sheet: BinaryIO, batches: Iterable[pa.RecordBatch], styles: dict[Kind, int]) -> None:
        sheet.write(_HEAD.format(len(self._columns)).encode())
        sheet.write(_rows([_as_texts(pa.array([column.name])) for column in self._columns], 1))
        first = 2
        for batch in batches:
            pairs = zip(batch.columns, self._columns, strict=True)
            sheet.write(_rows([_cells(text, column.type.kind, styles) for text, column in pairs], first))
            first += batch.num_rows
        sheet.write(b"</sheetData></worksheet>")


def _empty_workbook() -> tuple[ZipFile, dict[Kind, int]]:
    """With the number of each of its date styles."""
    from openpyxl import Workbook

    book, saved, styles = Workbook(), BytesIO(), {}
    book.active.title = "Sheet1"
    for at, (kind, pattern) in enumerate(_FORMATS.items(), 1):
        cell = book.active.cell(1, at)
        cell.number_format = pattern
        styles[kind] = cell.style_id
    book.save(saved)
    return ZipFile(saved), styles


def _rows(columns: Sequence[pa.Array], first: int) -> memoryview:
    from openpyxl.utils import get_column_letter

    numbers = as_text(pa.array(np.arange(first, first + len(columns[0]))))
    cells = (join(f'<c r="{get_column_letter(at)}', numbers, '"', rest) for at, rest in enumerate(columns, 1))
    return payload(concatenated('<row r="', numbers, '">', *cells, "</row>"))


def _cells(text: pa.Array, kind: Kind, styles: dict[Kind, int]) -> pa.Array:
    """What follows each cell's address."""
    if kind is Kind.BOOLEAN:
        return join(' t="b"><v>', pc.if_else(pc.equal(text, "true"), "1", "0"), "</v></c>")
    if kind in NUMBERS:
        return pc.if_else(_fits_a_number(text, kind), join("><v>", text, "</v></c>"), _as_texts(text))
    if kind not in styles:
        return _as_texts(text)
    moments = text.cast(MICROSECONDS)
    fits = pc.and_(pc.greater_equal(moments, _FIRST_DAY), pc.equal(pc.subsecond(moments), 0))
    days = as_text(pc.divide(pc.seconds_between(pa.scalar(_DAY_ZERO), moments), 86_400.0))
    return pc.if_else(fits, join(f' s="{styles[kind]}"><v>', days, "</v></c>"), _as_texts(text))


def _fits_a_number(text: pa.Array, kind: Kind) -> pa.Array:
    size = pc.abs(text.cast(pa.float64()))
    digits = pc.binary_length(pc.ascii_trim(pc.replace_substring_regex(text, r"[eE].*|[-.]", ""), "0"))
    fits = pc.less(size, 1e308) if kind is Kind.FLOAT else pc.and_(pc.less(size, 1e15), pc.less_equal(digits, 15))
    return pc.and_(fits, pc.or_(pc.greater_equal(size, 1e-307), pc.equal(digits, 0)))


def _as_texts(text: pa.Array) -> pa.Array:
    """What XML can't hold is written as _xHHHH_, so a text that looks like that has its underscore escaped."""
    if occurring(text, "_"):
        text = pc.replace_substring_regex(text, "_(x[0-9a-fA-F]{4})", r"_x005F_\1")
    for code in (0xFFFE, 0xFFFF) if occurring(text, "\xef") else ():
        text = pc.replace_substring(text, chr(code), f"_x{code:04X}_")
    return join(' t="inlineStr"><is><t xml:space="preserve">', escaped(text, _ESCAPES), "</t></is></c>")
