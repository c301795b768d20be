"""Reads a batch of changes that the user already holds: a DataFrame, an Arrow table, or records."""

from dataclasses import replace
from typing import Any, Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from ..core.errors import ConfigError, DataError, suggest
from ..core.hidden_values import unless_hidden
from ..core.masking import MaskRules
from ..core.schema import Column, TableName, TableSchema
from ..core.types import Kind, Trait
from .changes import DELETE, INSERT, UPDATE, Changes, Mask
from .frames.arrays import records_of, table_of
from .frames.hashed_objects import refuse_mixed_objects
from .values.arrow_types import carried, type_of
from .values.conversion_errors import ConversionError
from .values.forms import as_text, batch_of

OP: Final = "op"
_OPS: Final = {"insert": INSERT, "update": UPDATE, "delete": DELETE}


def read_changes(given: Any, name: TableName, rules: MaskRules) -> tuple[TableSchema, Changes | None]:
    """The table that the changes imply, and the changes if there are any.

    An update leaves alone the columns that its record does not name.
    """
    values, absent = _columns(given, rules)
    if not any(map(len, values.values())):
        return TableSchema(name, "records", (), loose=True), None
    if OP not in values:
        raise ConfigError(f"changes has no column {OP!r}, to say insert, update or delete. {suggest(OP, values)}")
    ops = _ops(values.pop(OP))
    columns, arrays = zip(*(_typed(column, array) for column, array in values.items()), strict=True)
    absent_in_updates = {column: mask & (ops == UPDATE) for column, mask in absent.items()}
    unchanged = {column: mask for column, mask in absent_in_updates.items() if mask.any()}
    changes = Changes(name, columns, np.arange(len(ops)), ops, batch_of(arrays), unchanged=unchanged)
    return TableSchema(name, "records", columns, loose=True), changes


def _ops(column: pa.Array) -> npt.NDArray[np.uint8]:
    words = [str(word).strip().lower() for word in column.to_pylist()]
    for row, word in enumerate(words, 1):
        if word not in _OPS:
            raise DataError(f"changes, row {row}: {unless_hidden(repr(word))} is no op. Use insert, update or delete.")
    return np.array([_OPS[word] for word in words], np.uint8)


def _columns(given: Any, rules: MaskRules) -> tuple[dict[str, pa.Array], dict[str, Mask]]:
    """Each column's values, and for records also which of them lack the column."""
    records = records_of(given, "changes")
    rows = given if records is None else records
    table = table_of(rows, "changes")
    refuse_mixed_objects(rows, table, rules, "changes")
    values = {name: column.combine_chunks() for name, column in zip(table.column_names, table.columns, strict=True)}
    if records is None:
        return values, {}
    names = dict.fromkeys(name for record in records for name in record)
    return values, {str(name): np.array([name not in record for record in records]) for name in names}


def _typed(name: str, array: pa.Array) -> tuple[Column, pa.Array]:
    """The column that an array implies, and the array in the form that batches have."""
    data_type = type_of(array.type)
    try:
        array = carried(array)
    except ConversionError as error:
        place = f"changes, column {name!r}, row {error.position + 1}"
        raise DataError(f"{place}: The value {error.reason}. Correct the value.") from None
    if data_type.kind is Kind.DECIMAL:
        array = as_text(array)
    return Column(name, replace(data_type, traits=Trait.LOOSE)), array
