"""Checks each field of a PostgreSQL composite value, since the server would round or cut it as it does a column."""

import re
from collections.abc import Callable, Sequence
from typing import Final

import pyarrow as pa

from ...core.types import DataType, Kind, Trait
from .conversion_errors import ConversionError

_ANY_TEXT: Final = DataType(Kind.TEXT, "text", traits=Trait.LOOSE)
_FIELD: Final = re.compile(r"""((?:"(?:[^"\\]|\\.)*"|\\.|[^,)"\\])*)[,)]""", re.DOTALL)
_QUOTED_OR_ESCAPED: Final = re.compile(r'"((?:[^"\\]|\\.|"")*)"|\\(.)', re.DOTALL)
_ESCAPE: Final = re.compile(r'\\(.)|"(")', re.DOTALL)


def check_fields(
    text: pa.Array, target: DataType, converter: Callable[[DataType, DataType], Callable[[pa.Array], pa.Array]]
) -> None:
    rows = []
    for position, value in enumerate(text.to_pylist()):
        fields: Sequence[str | None] = [None] * len(target.members) if value is None else _fields(value)
        if len(fields) != len(target.members):
            raise ConversionError(position, f"does not have {len(target.members)} fields in parentheses")
        rows.append(fields)
    for at, member in enumerate(target.members):
        converter(_ANY_TEXT, member)(pa.array([row[at] for row in rows], pa.string()))


def _fields(value: str) -> list[str | None]:
    """An empty field is NULL, unless it is quoted."""
    inner = value.strip().removeprefix("(")
    return [_QUOTED_OR_ESCAPED.sub(_unquoted, field) if field else None for field in _FIELD.findall(inner)]


def _unquoted(found: re.Match[str]) -> str:
    if found[1] is None:
        return found[2]
    return _ESCAPE.sub(lambda escape: escape[1] or escape[2], found[1])
