"""Turns DataFrames and records into Arrow tables."""

from collections.abc import Iterable, Mapping
from typing import Any, Final

import pyarrow as pa

from ...core.errors import ConfigError, DataError
from ...core.hidden_values import unless_hidden
from ..values.conversion_errors import ConversionError
from ..values.objects import array_of_objects
from .pandas_index import check_length, check_repeats, named_ranges, repeated_levels, stored_names, with_index_columns

MAX_KEYS: Final = 4096  # of a table of records, as many as MySQL's columns


def records_of(given: Any, what: str) -> list[Mapping[Any, Any]] | None:
    """The rows, if `given` is a list of dicts. None if it is a DataFrame or an Arrow table."""
    if hasattr(given, "iloc") or hasattr(given, "__arrow_c_stream__"):
        return None
    if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
        records = list(given)
        if all(isinstance(record, Mapping) for record in records):
            return records
    raise ConfigError(f"{what} must be a DataFrame, an Arrow table, or a list with a dict for each row.")


def table_of(given: Any, what: str, rows_before: int = 0) -> pa.Table:
    """Records, a DataFrame, a Series or an Arrow table as an Arrow table. An index may count among the columns.

    `what` and `rows_before` are for messages.
    """
    columns = _columns(given, what)
    if columns is None:
        return _with_stored_index(pa.table(given), what)
    arrays = [_array(f"{what}, column {label!r}", values, rows_before) for label, values in columns]
    return pa.Table.from_arrays(arrays, [_column_name(label) for label, _ in columns])


def labelled_columns(given: Any, what: str) -> list[tuple[str, Any]]:
    """The name of each column of records or a DataFrame, with its list or Series. An Arrow table gives none."""
    return [(_column_name(label), values) for label, values in _columns(given, what) or ()]


def _columns(given: Any, what: str) -> list[tuple[Any, Any]] | None:
    records = records_of(given, what)
    if records is not None:
        return _columns_of_records(records, what)
    if hasattr(given, "iloc"):
        frame = given if hasattr(given, "columns") else given.to_frame()
        return list(with_index_columns(frame, what).items())
    return None


def _columns_of_records(records: list[Mapping[Any, Any]], what: str) -> list[tuple[Any, Any]]:
    keys = dict.fromkeys(key for record in records for key in record)
    if len(keys) > MAX_KEYS:
        raise DataError(
            f"{what}: its records have over {MAX_KEYS:,} different keys, which is the limit of columns. "
            "Put the keys that vary in a dict, under one key."
        )
    return [(key, [record.get(key) for record in records]) for key in keys]


def _column_name(label: object) -> str:
    """A DataFrame whose columns have several levels labels each with a tuple, some of whose parts may be empty."""
    if isinstance(label, tuple):
        return "_".join(part for part in map(str, label) if part)
    return str(label)


def _with_stored_index(table: pa.Table, what: str) -> pa.Table:
    """Treats the index of a table that was made from a DataFrame as that DataFrame's own would be."""
    if not table.schema.pandas_metadata:
        return table
    check_repeats(table, repeated_levels(table.schema), what)
    columns = []
    for name, labels in named_ranges(table.schema).items():
        check_length(name, labels, table.num_rows, what)
        columns.append((name, pa.array(labels, pa.int64())))
    columns += [(name, table[stored]) for name, stored in stored_names(table.schema)]
    return pa.table([array for _, array in columns], [name for name, _ in columns])


def _array(what: str, values: Any, rows_before: int) -> pa.Array:
    """One column, from a list or a Series."""
    dtype: Any = getattr(values, "dtype", None)
    if str(dtype) == "category":
        if dtype.categories.dtype == object and dtype.categories.inferred_type != "string":
            values = values.astype(object)  # so that they are checked like any other objects
    elif str(dtype).startswith(("period", "interval")):  # Arrow would store their inner numbers
        values = values.astype("string")
    try:
        if dtype is None:
            return array_of_objects(values)
        if values.dtype == object:
            marked = zip(values, values.isna(), strict=True)
            return array_of_objects([None if is_missing else value for value, is_missing in marked])
        return pa.array(values, from_pandas=True)
    except ConversionError as error:
        row = rows_before + error.position + 1
        raise DataError(f"{what}, row {row}: The value {error.reason}. Convert it to text or a number.") from None
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise DataError(f"{what}: {unless_hidden(error)}. Convert its values to text or numbers.") from None
