"""A batch of changes that the user already holds: a DataFrame, an Arrow table, or records."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final
from uuid import UUID

import numpy as np
import pyarrow as pa

from ..core.errors import ConfigError, DataError, suggest
from ..core.schema import Column, TableName, TableSchema
from ..core.types import DataType, Kind, Trait, integer
from .changes import DELETE, INSERT, UPDATE, Changes
from .values.forms import as_text, batch_of, join

OP: Final = "op"
_OPS: Final = {"insert": INSERT, "update": UPDATE, "delete": DELETE}
_KINDS: Final = (
    (pa.types.is_boolean, DataType(Kind.BOOLEAN, "boolean")),
    (pa.types.is_uint64, integer("uint64", 64, signed=False)),
    (pa.types.is_integer, integer("integer", 64)),
    (pa.types.is_floating, DataType(Kind.FLOAT, "float", precision=64)),
    (pa.types.is_decimal, DataType(Kind.DECIMAL, "decimal")),
    (pa.types.is_date, DataType(Kind.DATE, "date")),
    (lambda of: pa.types.is_timestamp(of) and of.tz, DataType(Kind.INSTANT, "instant", scale=6)),
    (pa.types.is_timestamp, DataType(Kind.TIMESTAMP, "timestamp", scale=6)),
    (pa.types.is_time, DataType(Kind.TIME, "time", scale=6)),
    (lambda of: pa.types.is_binary(of) or pa.types.is_large_binary(of), DataType(Kind.BYTES, "bytes")),
)


def read_changes(given: Any, name: TableName) -> tuple[TableSchema, Changes | None]:
    """An update leaves alone the columns that its record does not name."""
    values, absent = _columns(given)
    if not any(map(len, values.values())):
        return TableSchema(name, "records", (), loose=True), None
    if OP not in values:
        raise ConfigError(f"changes has no column {OP!r}, to say insert, update or delete. {suggest(OP, values)}")
    words = [str(word).strip().lower() for word in values.pop(OP).to_pylist()]
    if unknown := next(((at, word) for at, word in enumerate(words, 1) if word not in _OPS), None):
        raise DataError(f"changes, row {unknown[0]}: {unknown[1]!r} is no op. Use insert, update or delete.")
    ops = np.array([_OPS[word] for word in words], np.uint8)
    columns, arrays = zip(*(_typed(column, array) for column, array in values.items()), strict=True)
    unchanged = {column: mask & (ops == UPDATE) for column, mask in absent.items() if (mask & (ops == UPDATE)).any()}
    changes = Changes(name, columns, np.arange(len(ops)), ops, batch_of(arrays), unchanged=unchanged)
    return TableSchema(name, "records", columns, loose=True), changes


def _columns(given: Any) -> tuple[dict[str, pa.Array], dict[str, Any]]:
    if isinstance(given, pa.Table | pa.RecordBatch):
        return {name: pa.chunked_array(given[name]).combine_chunks() for name in given.column_names}, {}
    if hasattr(given, "iloc"):
        frame = given.reset_index() if any(given.index.names) else given
        return {str(name): _array(str(name), series) for name, series in frame.items()}, {}
    records: list[Any] = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given, None]
    )
    if not all(isinstance(record, Mapping) for record in records):
        raise ConfigError("changes must be a DataFrame, an Arrow table, or a list with a dict for each change.")
    names = list(dict.fromkeys(name for record in records for name in record))
    absent = {str(name): np.array([name not in record for record in records]) for name in names}
    return {str(name): _array(name, [record.get(name) for record in records]) for name in names}, absent


def _array(name: str, values: Sequence[Any]) -> pa.Array:
    """Arrow would round or shift some mixtures of Python types, so those become their exact text."""
    if getattr(values, "dtype", object) == object:  # noqa: E721
        missing = values.isna() if hasattr(values, "isna") else [False] * len(values)
        values = [None if gone else value for value, gone in zip(values, missing, strict=True)]
        classes = {(type(value), bool(getattr(value, "tzinfo", None))) for value in values if value is not None}
        if len(classes) > 1 or any(issubclass(of, dict | list | UUID) for of, _ in classes):
            values = [
                json.dumps(v, default=str) if isinstance(v, dict | list) else None if v is None else str(v)
                for v in values
            ]
    try:
        array = pa.array(values, from_pandas=not isinstance(values, list))
    except OverflowError:
        return pa.array([None if value is None else str(value) for value in values])
    except pa.ArrowException as error:
        raise DataError(f"changes, column {name!r}: {error}. Convert its values to text or numbers.") from None
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _typed(name: str, array: pa.Array) -> tuple[Column, pa.Array]:
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    if pa.types.is_nested(array.type) or pa.types.is_duration(array.type):
        raise DataError(f"changes, column {name!r}: {array.type} can't be written. Convert its values to text.")
    of = next((of for test, of in _KINDS if test(array.type)), DataType(Kind.TEXT, "text"))
    if of.kind is Kind.BYTES:
        array = array.cast(pa.binary())
    elif of.kind in (Kind.INSTANT, Kind.TIMESTAMP):  # as text, so that nanoseconds are seen and not cut
        array = join(array.cast(pa.timestamp(array.type.unit)).cast(pa.string()), "Z" * (of.kind is Kind.INSTANT))
    elif of.kind not in (Kind.BOOLEAN, Kind.INTEGER, Kind.FLOAT):
        array = as_text(array)
    return Column(name, replace(of, traits=Trait.LOOSE)), array
