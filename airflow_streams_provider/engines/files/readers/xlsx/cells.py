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
from ....frames.arrays import clock_text
from ..discovery import File

MAX_CELLS: Final = 50_000_000
_MAX_PACKING: Final = 100  # real sheets unpack to about ten times their size
_SMALL_PART: Final = 16 * 2**20
_COMPOUND_FILE: Final = b"\xd0\xcf\x11\xe0"
_ESCAPED: Final = re.compile(r"_x((?![Dd][89A-Fa-f])[0-9A-Fa-f]{4})_")
_TRUE: Final = ("1", "true")
# Built-in formats of dates and times in East Asian and Thai locales, which openpyxl does not list.
_LOCAL_DATE_FORMATS: Final = dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 82)], "yyyy-mm-dd")


class Typed(str):
    """A number, a date or a truth value, which the sheet does not store as text."""

    __slots__ = ()


class Failed(str):
    """An error, such as #N/A."""

    __slots__ = ()


NO_RESULT: Final = Failed("#NO RESULT")  # of a formula that no spreadsheet program has calculated
Cells = list[str | None]


@dataclass
class Sheet:
    rows: dict[int, Cells] = field(default_factory=dict)  # those with values, by number, up to their last value
    width: int = 0
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)  # left, top, right and bottom, from 1
    total_row: int | None = None  # the number of the one that its table declares


def cell_name(column: int, row: int) -> str:
    """`column` counts from 0."""
    return f"{get_column_letter(column + 1)}{row}"


@contextmanager
def open_workbook(file: File) -> Iterator["Workbook"]:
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
            f"{file} is damaged, or is no xlsx workbook ({error}). Check that it arrived whole, or set format."
        ) from None


def _name(element: Element) -> str:
    """Without its namespace, in which strict workbooks differ from others."""
    return element.tag.rpartition("}")[2]


def _string(item: Element) -> str:
    """Its plain or formatted runs, without phonetic hints."""
    runs = (run for child in item if _name(child) != "rPh" for run in child.iter())
    return _unescaped("".join(run.text or "" for run in runs if _name(run) == "t"))


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text


class Workbook:
    def __init__(self, file: File, archive: ZipFile) -> None:
        self._file, self._archive = file, archive
        book = dict(self._related("").values())["officeDocument"]
        related = self._related(book)
        self._epoch, self._is_uncalculated = WINDOWS_EPOCH, False
        self._parts: dict[str, str] = {}
        self.visible: list[str] = []
        for name, element in self._elements(book):
            if name == "workbookPr" and element.get("date1904") in _TRUE:
                self._epoch = MAC_EPOCH
            elif name == "calcPr":
                self._is_uncalculated = element.get("fullCalcOnLoad") in _TRUE
            elif name == "sheet":
                kind, part = related.get(next(v for k, v in element.items() if k.endswith("}id")), ("", ""))
                if kind == "worksheet":
                    self._parts[element.attrib["name"]] = part
                    if element.get("state", "visible") == "visible":
                        self.visible.append(element.attrib["name"])
        self.names = list(self._parts)
        parts = dict(related.values())
        self._strings = self._shared_strings(parts["sharedStrings"]) if "sharedStrings" in parts else []
        self._is_duration = self._date_styles(parts["styles"]) if "styles" in parts else {}

    def _elements(self, part: str) -> Iterator[tuple[str, Element]]:
        """Each as it ends."""
        stored = self._archive.getinfo(part)
        if stored.file_size > max(_SMALL_PART, _MAX_PACKING * stored.compress_size):
            raise DataError(
                f"{self._file}: {part} unpacks to {stored.file_size >> 20:,} MB, over the limit of {_MAX_PACKING} "
                "times its packed size. Save the sheet as CSV."
            )
        with self._archive.open(stored) as stream:
            for _, element in iterparse(stream):
                yield _name(element), element

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the path of the parts that this one refers to, by their ids."""
        folder, name = posixpath.split(part)
        related = {}
        for tag, element in self._elements(posixpath.join(folder, "_rels", f"{name}.rels")):
            if tag == "Relationship":
                path = posixpath.normpath(posixpath.join("/", folder, element.attrib["Target"])).lstrip("/")
                if path in self._archive.NameToInfo or element.attrib["Type"].endswith("/worksheet"):
                    related[element.attrib["Id"]] = posixpath.basename(element.attrib["Type"]), path
        return related

    def _shared_strings(self, part: str) -> list[str]:
        strings = []
        for name, element in self._elements(part):
            if name == "si":
                strings.append(_string(element))
                element.clear()
        return strings

    def _date_styles(self, part: str) -> dict[str, bool]:
        """The styles that show a number as a date or a time, and whether as a duration."""
        formats, styles = BUILTIN_FORMATS | _LOCAL_DATE_FORMATS, {}
        for name, element in self._elements(part):
            if name == "numFmts":
                formats |= {int(one.attrib["numFmtId"]): one.attrib["formatCode"] for one in element}
            elif name == "cellXfs":
                codes = (formats.get(int(style.get("numFmtId", 0))) for style in element)
                styles = {str(at): is_timedelta_format(code) for at, code in enumerate(codes) if is_date_format(code)}
        return styles

    def has_values(self, title: str) -> bool:
        for name, element in self._elements(self._parts[title]):
            if name == "c" and self._value(element) is not None:
                return True
            if name == "row":
                element.clear()
        return False

    def sheet(self, title: str) -> Sheet:
        sheet = Sheet()
        cells: Cells = []
        number = column = 0
        for name, element in self._elements(self._parts[title]):
            if name == "c":
                address = element.get("r")
                column = column_index_from_string(address.rstrip("0123456789")) if address else column + 1
                if (value := self._value(element)) is not None:
                    cells.extend([None] * (column - len(cells)))
                    cells[column - 1] = value
                element.clear()
            elif name == "row":
                number = int(float(element.get("r", number + 1)))
                if cells:
                    self._add(sheet, number, cells)
                cells, column = [], 0
                element.clear()
            elif name == "mergeCell":
                sheet.merged.append(range_boundaries(element.attrib["ref"]))
            elif name == "tableParts" and len(element):
                sheet.total_row = max(self._total_rows(self._parts[title]), default=None)
        return sheet

    def _total_rows(self, sheet: str) -> Iterator[int]:
        tables = (part for kind, part in self._related(sheet).values() if kind == "table")
        for part in tables:
            for name, element in self._elements(part):
                if name == "table" and int(element.get("totalsRowCount", 0)):
                    yield range_boundaries(element.attrib["ref"])[3]

    def _add(self, sheet: Sheet, number: int, cells: Cells) -> None:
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
        kind, text, has_formula = cell.get("t", "n"), None, False
        for child in cell:
            match _name(child):
                case "v":
                    text = child.text or ""
                case "is":
                    return self._text(_string(child))
                case "f":
                    has_formula = True
        if kind == "str" and text is not None:
            return self._text(_unescaped(text))
        # Libraries leave out a formula's result or write 0, and ask for a calculation when the workbook is opened.
        if has_formula and (not text or (text == "0" and kind == "n" and self._is_uncalculated)):
            return NO_RESULT
        if not text:
            return None
        match kind:
            case "s":
                return self._text(self._strings[int(text)])
            case "e":
                return Failed(text)
            case "b":
                return Typed("true" if text in _TRUE else "false")
            case "d":
                return _moment(from_ISO8601(text))
        return self._number(text, cell.get("s", "0"))

    def _text(self, text: str) -> str | None:
        """Only an export tells empty text from no value."""
        return text if text or self._file.is_export else None

    def _number(self, text: str, style: str) -> str:
        if style in self._is_duration:
            try:
                return _moment(from_excel(float(text), self._epoch, timedelta=self._is_duration[style]))
            except (OverflowError, ValueError):
                return Failed("#VALUE!")
        if text.lstrip("-").isdigit():
            return Typed(int(text))
        number = float(text)
        if number.is_integer() and abs(number) < 2**63:
            return Typed(int(Decimal(repr(number))))  # the digits that were typed, and not those of the binary value
        return Typed(number)


def _moment(value: object) -> Typed:
    if isinstance(value, timedelta):
        return Typed(clock_text(value))
    if isinstance(value, datetime) and value.time() == time():  # a sheet keeps a date as its midnight
        return Typed(value.date())
    return Typed(value)
