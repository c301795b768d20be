"""The cells of an xlsx workbook, as text.

openpyxl's reader can't open a strict workbook, reads a formula with no result as an empty cell, does not show merged
cells, and fills the gap before a stray cell. So the XML is read here, and openpyxl only explains date formats.
"""

import posixpath
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from decimal import Decimal
from io import BytesIO
from typing import Final
from xml.etree.ElementTree import Element, ParseError, iterparse
from zipfile import BadZipFile, ZipFile

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601

from .....core.errors import DataError
from .....core.hidden_values import unless_hidden
from ....values.moments import clock_text
from ..discovery import File

MAX_CELLS: Final = 50_000_000
_MAX_COMPRESSION_RATIO: Final = 100  # real sheets unpack to about ten times their size
_SMALL_PART: Final = 16 * 2**20
_COMPOUND_FILE: Final = b"\xd0\xcf\x11\xe0"
_ESCAPED: Final = re.compile(r"_x((?![Dd][89A-Fa-f])[0-9A-Fa-f]{4})_")
_TRUE: Final = ("1", "true")
# Built-in formats of dates and times in East Asian and Thai locales, which openpyxl does not list.
_LOCAL_DATE_FORMATS: Final = dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 82)], "yyyy-mm-dd")


class TypedCell(str):
    """The text of a number, a date or a boolean, which the sheet does not store as text."""

    __slots__ = ()


class ErrorCell(str):
    """The text of an error, such as #N/A."""

    __slots__ = ()


NO_RESULT: Final = ErrorCell("#NO RESULT")  # of a formula that no spreadsheet program has calculated
Cells = list[str | None]


@dataclass
class Sheet:
    # The rows with values, and an export's rows of NULLs, by number. Each ends at its last value.
    rows: dict[int, Cells] = field(default_factory=dict)
    width: int = 0
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)  # left, top, right and bottom, from 1
    total_row: int | None = None  # the number of the totals row that an Excel table on it declares


def cell_name(column: int, row: int) -> str:
    """An address such as B7. `column` counts from 0, and `row` from 1."""
    return f"{get_column_letter(column + 1)}{row}"


@contextmanager
def open_workbook(file: File) -> Iterator["Workbook"]:
    """The file's workbook. Damage that shows while the block reads it is reported as a `DataError`."""
    with file.open() as stream:
        data = stream.read()
    if not data:
        raise DataError(f"{file} is empty. Check that it arrived whole.")
    if data.startswith(_COMPOUND_FILE):
        raise DataError(f"{file} is encrypted, or in the old xls format. Save it as xlsx, without a password.")
    try:
        with ZipFile(BytesIO(data)) as archive:
            yield Workbook(file, archive)
    except (BadZipFile, zlib.error, ParseError, LookupError, ValueError, TypeError) as error:
        raise DataError(
            f"{file} is damaged, or is no xlsx workbook ({unless_hidden(error)}). "
            "Check that it arrived whole, or set format."
        ) from None


def _tag(element: Element) -> str:
    """The element's name without its namespace, in which strict workbooks differ from others."""
    return element.tag.rpartition("}")[2]


def _string_item(item: Element) -> str:
    """The text of a shared or an inline string: its plain or formatted runs, without phonetic hints."""
    runs = (run for child in item if _tag(child) != "rPh" for run in child.iter())
    return _unescaped("".join(run.text or "" for run in runs if _tag(run) == "t"))


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text


class Workbook:
    """An xlsx archive. The files in it are called parts."""

    def __init__(self, file: File, archive: ZipFile) -> None:
        self._file = file
        self._archive = archive
        self._paths = set(archive.namelist())
        self._epoch = WINDOWS_EPOCH
        self._is_uncalculated = False
        self._sheet_parts: dict[str, str] = {}  # by the sheet's name
        self.visible: list[str] = []

        workbook_part = dict(self._related("").values())["officeDocument"]
        related = self._related(workbook_part)
        for tag, element in self._elements(workbook_part):
            if tag == "workbookPr" and element.get("date1904") in _TRUE:
                self._epoch = MAC_EPOCH
            elif tag == "calcPr":
                self._is_uncalculated = element.get("fullCalcOnLoad") in _TRUE
            elif tag == "sheet":
                self._list_sheet(element, related)
        self.names = list(self._sheet_parts)

        parts = dict(related.values())
        self._strings = self._shared_strings(parts["sharedStrings"]) if "sharedStrings" in parts else []
        self._is_duration = self._date_styles(parts["styles"]) if "styles" in parts else {}

    def _list_sheet(self, sheet: Element, related: dict[str, tuple[str, str]]) -> None:
        """Notes a sheet's name and its part, unless it is a chart or another kind of sheet without cells."""
        relationship = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        if relationship is None:
            raise ValueError("a sheet has no part")
        kind, part = related.get(relationship, ("", ""))
        if kind == "worksheet":
            name = sheet.attrib["name"]
            self._sheet_parts[name] = part
            if sheet.get("state", "visible") == "visible":
                self.visible.append(name)

    def _elements(self, part: str) -> Iterator[tuple[str, Element]]:
        """The part's XML elements with their tags. An element comes after its children."""
        stored = self._archive.getinfo(part)
        if stored.file_size > max(_SMALL_PART, _MAX_COMPRESSION_RATIO * stored.compress_size):
            raise DataError(
                f"{self._file}: {part} unpacks to {stored.file_size >> 20:,} MB, over the limit of "
                f"{_MAX_COMPRESSION_RATIO} times its packed size. Save the sheet as CSV."
            )
        with self._archive.open(stored) as stream:
            for _, element in iterparse(stream):
                yield _tag(element), element

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the path of the parts that this one refers to, by their ids."""
        folder, name = posixpath.split(part)
        related = {}
        for tag, element in self._elements(posixpath.join(folder, "_rels", f"{name}.rels")):
            if tag == "Relationship":
                path = posixpath.normpath(posixpath.join("/", folder, element.attrib["Target"])).lstrip("/")
                # A missing sheet is damage, which shows when it is read. Other parts are optional.
                if path in self._paths or element.attrib["Type"].endswith("/worksheet"):
                    related[element.attrib["Id"]] = posixpath.basename(element.attrib["Type"]), path
        return related

    def _shared_strings(self, part: str) -> list[str]:
        strings = []
        for name, element in self._elements(part):
            if name == "si":
                strings.append(_string_item(element))
                element.clear()
        return strings

    def _date_styles(self, part: str) -> dict[str, bool]:
        """For each style that shows a number as a date or a time, by its index: whether it shows a duration."""
        formats = BUILTIN_FORMATS | _LOCAL_DATE_FORMATS
        styles = {}
        for name, element in self._elements(part):
            if name == "numFmts":
                formats |= {int(one.attrib["numFmtId"]): one.attrib["formatCode"] for one in element}
            elif name == "cellXfs":
                codes = (formats.get(int(style.get("numFmtId", 0))) for style in element)
                styles = {str(at): is_timedelta_format(code) for at, code in enumerate(codes) if is_date_format(code)}
        return styles

    def has_values(self, title: str) -> bool:
        for name, element in self._elements(self._sheet_parts[title]):
            if name == "c" and self._value(element) is not None:
                return True
            if name == "row":
                element.clear()
        return False

    def sheet(self, title: str) -> Sheet:
        sheet = Sheet()
        cells: Cells = []
        number = column = 0
        for name, element in self._elements(self._sheet_parts[title]):
            if name == "c":
                address = element.get("r")
                column = column_index_from_string(address.rstrip("0123456789")) if address else column + 1
                if (value := self._value(element)) is not None:
                    cells.extend([None] * (column - len(cells)))
                    cells[column - 1] = value
                element.clear()
            elif name == "row":
                number = int(float(element.get("r", number + 1)))
                # An export writes a row of NULLs as a bare <row r="7">. Spreadsheet programs leave such a row out.
                is_bare = not len(element) and element.keys() == ["r"]
                if cells or (is_bare and self._file.is_export and sheet.rows):
                    self._add_row(sheet, number, cells)
                cells, column = [], 0
                element.clear()
            elif name == "mergeCell":
                sheet.merged.append(range_boundaries(element.attrib["ref"]))
            elif name == "tableParts" and len(element):
                sheet.total_row = max(self._total_rows(self._sheet_parts[title]), default=None)
        return sheet

    def _total_rows(self, sheet: str) -> Iterator[int]:
        """The number of the totals row of each Excel table on the sheet that has one."""
        tables = (part for kind, part in self._related(sheet).values() if kind == "table")
        for part in tables:
            for name, element in self._elements(part):
                if name == "table" and int(element.get("totalsRowCount", 0)):
                    yield range_boundaries(element.attrib["ref"])[3]

    def _add_row(self, sheet: Sheet, number: int, cells: Cells) -> None:
        if number <= next(reversed(sheet.rows), 0):
            raise ValueError(f"row {number} is out of order")
        sheet.rows[number] = cells
        sheet.width = max(sheet.width, len(cells))
        if number * sheet.width > MAX_CELLS:
            raise DataError(
                f"{self._file}: its values reach to {cell_name(sheet.width - 1, number)}, past the limit of "
                f"{MAX_CELLS:,} cells. Delete the stray cells outside the table, or save it as CSV."
            )

    def _value(self, cell: Element) -> str | None:
        """The cell's value as text, or None if it is empty."""
        kind = cell.get("t", "n")  # n: number, s: shared string, str: a formula's text, e: error, b: boolean, d: date
        text = None
        has_formula = False
        for child in cell:
            match _tag(child):
                case "v":
                    text = child.text or ""
                case "is":
                    return self._text(_string_item(child))
                case "f":
                    has_formula = True
        if kind == "str" and text is not None:
            return self._text(_unescaped(text))
        if has_formula:
            # Libraries leave out the result or write 0, and ask for a calculation when the workbook is opened.
            is_placeholder = text == "0" and kind == "n" and self._is_uncalculated
            if not text or is_placeholder:
                return NO_RESULT
        if not text:
            return None
        match kind:
            case "s":
                return self._text(self._strings[int(text)])
            case "e":
                return ErrorCell(text)
            case "b":
                return TypedCell("true" if text in _TRUE else "false")
            case "d":
                return _temporal_cell(from_ISO8601(text))
        return self._number(text, cell.get("s", "0"))

    def _text(self, text: str) -> str | None:
        """Empty text is NULL, except in an export, which tells the two apart."""
        return text if text or self._file.is_export else None

    def _number(self, text: str, style: str) -> str:
        """A stored number as text. If its style shows it as a date or a time, it is one."""
        if style in self._is_duration:
            try:
                return _temporal_cell(from_excel(float(text), self._epoch, timedelta=self._is_duration[style]))
            except (OverflowError, ValueError):
                return ErrorCell("#VALUE!")
        if text.lstrip("-").isdigit():
            return TypedCell(int(text))
        number = float(text)
        if number.is_integer() and abs(number) < 2**63:
            return TypedCell(
                int(Decimal(repr(number)))
            )  # the digits that were typed, and not those of the binary value
        return TypedCell(number)


def _temporal_cell(value: object) -> TypedCell:
    if isinstance(value, timedelta):
        return TypedCell(clock_text(value))
    if isinstance(value, datetime) and value.time() == time():  # a sheet keeps a date as its midnight
        return TypedCell(value.date())
    return TypedCell(value)
