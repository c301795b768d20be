"""What `engines/frames` and `engines/values` rely on in pyarrow, pandas, DuckDB and json, beyond their manuals."""

import json

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from airflow_streams_provider.engines.values.moments import ticks


def test_the_text_that_arrow_joins_can_be_changed_in_place():
    """`values/text_format.py` turns each row's last separator into its end."""
    joined = pc.binary_join_element_wise(pa.array(["a"]), "", ",")
    np.frombuffer(joined.buffers()[2], np.uint8)[1] = ord("\n")
    assert joined.to_pylist() == ["a\n"]


def test_arrow_stores_an_index_without_a_name_of_its_own_under_a_prefix():
    """`frames/pandas_index.py` finds such levels by it."""
    index = pd.MultiIndex.from_tuples([("a", 1)], names=[None, "n"])
    table = pa.table(pd.DataFrame({"n": [1]}, index=index))
    assert table.column_names == ["n", "__index_level_0__", "__index_level_1__"]
    assert table.schema.pandas_metadata["index_columns"] == table.column_names[1:]


@pytest.mark.parametrize(
    ("values", "name"),
    [(pd.period_range("2027-01", periods=1, freq="M"), "pandas.period"), (pd.interval_range(0, 1), "pandas.interval")],
)
def test_pandas_names_its_periods_and_intervals_in_arrow(values, name):
    """`frames/arrays.py` turns them into text, and would otherwise load their inner numbers."""
    assert pa.array(pd.Series(values)).type.extension_name == name


@pytest.mark.parametrize(("native", "bits"), [("DATE", 32), ("TIMESTAMP", 64)])
def test_duckdb_hands_infinity_to_arrow_as_the_largest_number(native, bits):
    """`values/moments.py` reads and writes these numbers."""
    with duckdb.connect() as connection:
        rows = connection.sql(f"SELECT unnest(['infinity', '-infinity'])::{native}").to_arrow_table()
    largest = 2 ** (bits - 1) - 1
    assert ticks(rows.column(0).combine_chunks()).to_pylist() == [largest, -largest]


def test_json_quotes_a_string_without_an_encoder():
    """`values/objects.py` calls this for each string."""
    text = 'é"\\\n\0'
    assert json.encoder.encode_basestring(text) == json.dumps(text, ensure_ascii=False)
