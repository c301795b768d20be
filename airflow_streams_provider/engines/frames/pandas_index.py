"""What becomes of a DataFrame's index: it is a column, unless it is an integer one with no name."""

from collections.abc import Mapping
from typing import Any, Final

import pyarrow as pa

from ...core.errors import ConfigError

_UNNAMED: Final = "__index_level_"  # Arrow's prefix for a level that has no name, or has the name of a column


def with_index_columns(frame: Any, what: str) -> Any:
    """The DataFrame with those levels of its index as columns that count as columns."""
    levels: dict[int, Any] = {}  # their names, by their positions
    for at, name in enumerate(frame.index.names):
        labels = frame.index.get_level_values(at)
        if name is None:
            if labels.inferred_type == "integer" or labels.empty:
                continue
            name = _name_of_level(at, frame.index.nlevels)
        if name in levels.values():
            raise _named_twice(what, name)
        if name not in frame.columns:
            levels[at] = name
        elif not labels.equals(frame.set_index(name).index):
            raise _named_twice(what, name)
    if not levels:
        return frame
    return frame.rename_axis([levels.get(at) for at in range(frame.index.nlevels)]).reset_index(list(levels))


def _name_of_level(at: int, levels: int) -> str:
    """The name that `reset_index` gives to a level without one."""
    return "index" if levels == 1 else f"level_{at}"


def stored_names(schema: pa.Schema) -> list[tuple[str, str]]:
    """Each column of an Arrow table or a Parquet file: its name, and the one that it is stored under."""
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    repeating = repeated_levels(schema)
    names = []
    for field in schema:
        if not field.name.startswith(_UNNAMED):
            names.append((field.name, field.name))
            continue
        only_numbers_rows = pa.types.is_integer(field.type) or pa.types.is_null(field.type)
        if not only_numbers_rows and field.name not in repeating:
            at = levels.index(field.name) if field.name in levels else 0
            names.append((_name_of_level(at, max(len(levels), 1)), field.name))
    return names


def repeated_levels(schema: pa.Schema) -> dict[str, str]:
    """The levels that have a column's name, by the name that they are stored under."""
    stored = set(schema.names)
    columns = (schema.pandas_metadata or {}).get("columns", [])
    levels = {column.get("field_name") or "": column["name"] for column in columns if column["name"] in stored}
    return {level: name for level, name in levels.items() if level in stored and level.startswith(_UNNAMED)}


def check_repeats(rows: pa.Table | pa.RecordBatch, levels: Mapping[str, str], what: str) -> None:
    """Each of the `repeated_levels` must have the values of the column whose name it has."""
    for level, name in levels.items():
        if not rows[level].equals(rows[name]):
            raise _named_twice(what, name)


def _named_twice(what: str, name: object) -> ConfigError:
    return ConfigError(f"{what} has an index and a column named {name!r}, with different values. Rename one.")


def named_ranges(schema: pa.Schema) -> dict[str, range]:
    """The labels of each RangeIndex that has a name. Arrow stores no column for it, and only notes its bounds."""
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    return {
        str(level["name"]): range(level["start"], level["stop"], level["step"])
        for level in levels
        if isinstance(level, dict) and level["name"] is not None and level["name"] not in schema.names
    }


def check_length(name: str, labels: range, rows: int, what: str) -> None:
    if len(labels) != rows:
        raise ConfigError(
            f"{what} has {rows:,} rows, and its pandas index {name!r} has {len(labels):,} labels. "
            "Write it again, with reset_index() to make the index a column."
        )
