"""A batch of changes that the user already holds: a DataFrame, an Arrow table, or records."""

from dataclasses import replace
from typing import Any, Final

import numpy as np
import pyarrow as pa

from ..core.errors import ConfigError, DataError, suggest
from ..core.schema import Column, TableName, TableSchema
from ..core.types import Kind, Trait
from .changes import DELETE, INSERT, UPDATE, Changes
from .frames.arrays import carried, records_of, table_of, type_of
from .values.conversion_errors import ConversionError
from .values.forms import as_text, batch_of

OP: Final = "op"
_OPS: Final = {"insert": INSERT, "update": UPDATE, "delete": DELETE}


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
    records = records_of(given, "changes")
    table = table_of(given if records is None else records, "changes")
    values = {name: column.combine_chunks() for name, column in zip(table.column_names, table.columns, strict=True)}
    keys = dict.fromkeys(key for record in records or () for key in record)
    return values, {str(key): np.array([key not in record for record in records or ()]) for key in keys}


def _typed(name: str, array: pa.Array) -> tuple[Column, pa.Array]:
    of = type_of(array.type)
    try:
        array = carried(array)
    except ConversionError as misfit:
        place = f"changes, column {name!r}, row {misfit.position + 1}"
        raise DataError(f"{place}: The value {misfit.reason}. Correct the value.") from None
    return Column(name, replace(of, traits=Trait.LOOSE)), as_text(array) if of.kind is Kind.DECIMAL else array
