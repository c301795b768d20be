"""Migrates what ledger format 1 holds of a stream's table. What it lacks is taken from the catalog at the next run."""

from collections.abc import Mapping
from typing import Any, Final

from pydantic import TypeAdapter

from ...core.cdc.definition import ColumnDefinition, ColumnMarkers, Definition, TableMarkers
from ...core.types import DataType, Kind

_TYPES: Final = TypeAdapter(dict[str, DataType])


def migrated_definition(table_id: str, shape: Mapping[str, Any]) -> Definition:
    columns = {
        # Format 1 knew a user's composite or array type by its name alone.
        name: ColumnDefinition(None if of.kind is Kind.OTHER else of, is_whole=False)
        for name, of in _TYPES.validate_python(shape["columns"]).items()
    }
    target = shape["target"]
    return Definition(table_id.removesuffix(f" -> {target}"), target, columns, _markers(shape))


def _markers(shape: Mapping[str, Any]) -> TableMarkers:
    identity = ""
    storage = ""
    rows = set()
    columns = {}
    for mark in shape["marks"]:
        match mark.split():
            case ["table", identity, *entries]:
                rows |= {f"publication entry {entry}" for entry in entries}
            case ["attached", *_]:
                rows.add(f"partition {mark}")
            case _:
                rows.add(mark)
    for name, (altered, stored) in shape["column_marks"].items():
        _, number, _, version = altered.split()
        columns[name] = ColumnMarkers(int(number), version)
        storage = stored.split()[-1]
    last_number = max((column.number for column in columns.values()), default=0)
    return TableMarkers(identity, frozenset(rows), storage=storage, last_number=last_number, columns=columns)
