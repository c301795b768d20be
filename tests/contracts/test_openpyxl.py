"""What the xlsx reader and writer assume of openpyxl, beyond its documented interface."""

from io import BytesIO
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile

from openpyxl import Workbook
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format


def test_a_saved_workbook_has_the_sheet_that_we_replace_and_the_style_that_we_refer_to():
    book, saved = Workbook(), BytesIO()
    cell = book.active.cell(1, 1)
    cell.number_format = "yyyy-mm-dd"
    style = cell.style_id
    book.save(saved)

    archive = ZipFile(saved)
    assert "xl/worksheets/sheet1.xml" in archive.namelist()
    styles = fromstring(archive.read("xl/styles.xml"))
    formats = {one.get("numFmtId"): one.get("formatCode") for one in styles.find("{*}numFmts")}
    assert formats[styles.find("{*}cellXfs")[style].get("numFmtId")] == "yyyy-mm-dd"


def test_number_formats_are_told_apart():
    assert is_date_format(BUILTIN_FORMATS[14]) and not is_timedelta_format(BUILTIN_FORMATS[14])
    assert is_date_format("[h]:mm:ss") and is_timedelta_format("[h]:mm:ss")
    assert not is_date_format("0.00")
    assert not is_date_format(None)  # a style whose format is unknown
