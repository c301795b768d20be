"""The types of an export's columns. Its manifest keeps them by name."""

import re
from typing import Final

from ...core.errors import ConfigError, suggest
from ...core.types import DataType, Kind, Trait, holds, integer, is_list, list_element, list_of, without_list
from ..values.forms import MAX_DIGITS

_NON_FINITE: Final = Trait.NAN | Trait.INFINITY
_INTEGERS: Final = (
    integer("smallint", 16),
    integer("integer", 32),
    integer("bigint", 64),
    integer("ubigint", 64, signed=False),
)
_TYPES: Final = {
    of.native: of
    for of in (
        *_INTEGERS,
        DataType(Kind.BOOLEAN, "boolean"),
        DataType(Kind.FLOAT, "real", precision=32, traits=_NON_FINITE),
        DataType(Kind.FLOAT, "double", precision=64, traits=_NON_FINITE),
        DataType(Kind.DECIMAL, "decimal", traits=_NON_FINITE),
        DataType(Kind.TEXT, "text", traits=Trait.NUL),
        DataType(Kind.BYTES, "bytes"),
        DataType(Kind.DATE, "date"),
        DataType(Kind.TIME, "time", scale=6),
        DataType(Kind.DURATION, "duration", scale=6),
        DataType(Kind.INTERVAL, "interval", scale=6),
        DataType(Kind.TIMESTAMP, "timestamp", scale=6),
        DataType(Kind.INSTANT, "timestamptz", scale=6),
        DataType(Kind.UUID, "uuid"),
        DataType(Kind.JSON, "json"),
    )
}
_ALIASES: Final = {"int": "integer", "numeric": "decimal", "float": "double", "double precision": "double"}


def parse_type(native: str) -> DataType:
    """The type with this name, as a manifest or `Table(types=)` spells it."""
    name = native.strip().lower()
    if name.endswith("[]"):
        return _list_of(parse_type(name.removesuffix("[]")))
    if sized := re.fullmatch(r"(?:decimal|numeric) ?\( ?(\d+) ?(?:, ?(\d+) ?)?\)", name):
        precision, scale = int(sized[1]), int(sized[2] or 0)
        if not (scale <= precision and 1 <= precision <= MAX_DIGITS):
            raise ConfigError(f"Files have no type {native!r}. Use at most {MAX_DIGITS} digits, or plain 'decimal'.")
        return DataType(Kind.DECIMAL, f"decimal({precision},{scale})", precision=precision, scale=scale)
    if sized := re.fullmatch(r"bit\((\d+)\)", name):
        return DataType(Kind.BITS, name, length=int(sized[1]), traits=Trait.PADDED)
    if (found := _TYPES.get(_ALIASES.get(name, name))) is None:
        raise ConfigError(f"Files have no type {native!r}. {suggest(name, _TYPES)}")
    return found


def _list_of(element: DataType) -> DataType:
    if is_list(element):
        raise ConfigError("Files have no lists of lists. Use 'text' or 'json'.")
    return list_of(element, f"{element.native}[]")


def map_type(source: DataType, *, has_lists: bool) -> DataType:
    """The type in which a source's column is exported.

    Text has no length here, so that a source's column may grow without its export being refused.
    """
    if has_lists and (element := list_element(source)):
        return _list_of(map_type(element, has_lists=False))
    source = without_list(source)
    match source.kind:
        case Kind.INTEGER:
            return next((of for of in _INTEGERS if holds(of, source)), _TYPES["decimal"])
        case Kind.DECIMAL if source.precision and 0 <= (source.scale or 0) <= source.precision <= MAX_DIGITS:
            return parse_type(f"decimal({source.precision},{source.scale or 0})")
        case Kind.BITS if source.length and Trait.PADDED in source.traits:
            return parse_type(f"bit({source.length})")
        case Kind.FLOAT:
            return _TYPES["real" if source.precision == 32 else "double"]
    return next((of for of in _TYPES.values() if of.kind is source.kind), _TYPES["text"])
