"""The one encoder of rows as text, which each engine drives with a format of its own."""

from dataclasses import replace

import pyarrow as pa
import pytest

from airflow_streams_provider.core.schema import Column
from airflow_streams_provider.core.types import DataType, Kind
from airflow_streams_provider.engines.values.text_format import Cell, TextFormat, encode_rows, hex_digits, json_key

TEXT = Column("text", DataType(Kind.TEXT, "text"))
BYTES = Column("bytes", DataType(Kind.BYTES, "bytes"))
BARE = TextFormat(other_cells=Cell(), null="NULL", separator=",", row_end="\n")


@pytest.mark.parametrize(("values", "rows"), [(["a'b", ""], ["'a''b'\n", "''\n"]), (["a", None], ["'a'\n", "NULL\n"])])
def test_a_value_is_escaped_and_quoted_and_null_is_neither(values, rows):
    quoted = replace(BARE, other_cells=Cell(escapes={"'": "''", "N": "n"}, quotes=("'", "'")))
    assert encode_rows(quoted, [pa.array(values)], [TEXT]).to_pylist() == rows


def test_each_kind_has_its_own_cell_and_each_column_its_label():
    objects = replace(
        BARE, cells={Kind.BYTES: Cell(hex_digits, quotes=("0x", ""))}, label=json_key, row_start="{", row_end="}"
    )
    rows = encode_rows(objects, [pa.array(["a"]), pa.array([b"\xff"])], [TEXT, BYTES])
    assert rows.to_pylist() == ['{"text":a,"bytes":0xff}']


@pytest.mark.parametrize("separator", [",", "é", "||"])
@pytest.mark.parametrize("row_end", ["\n", "\r\n", ""])
def test_any_separator_and_row_end_are_written_whole(separator, row_end):
    values = pa.array(["left out", "é", "", None])[1:]
    rows = encode_rows(replace(BARE, separator=separator, row_end=row_end), [values, values], [TEXT, TEXT])
    assert rows.to_pylist() == [f"{cell}{separator}{cell}{row_end}" for cell in ("é", "", "NULL")]
