"""How a shard is named, and which columns can tell it from every other shard."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from typing import Final
from uuid import UUID

from .names import digest
from .schema import Column, Folding, ForeignKey
from .types import DataType, Kind, Trait

Shard = Mapping[str, str | int]  # the value of each column
ColumnValues = tuple[tuple[Column, str | None], ...]  # as in `Read.equal`

SHARD_LENGTH: Final = 64  # characters of a shard's text
SHARD_MARK: Final = "_in_"  # in the name of a staging table, it comes before the shard's tag
_WHOLE_NUMBER: Final = re.compile(r"0|-?[1-9][0-9]*")
_DOUBLE_DIGITS: Final = 15


def checked_shard(shard: dict[str, str | int]) -> dict[str, str | int]:
    """Refuses what no table could keep apart. A template is checked once it is rendered."""
    if len(column_set(shard)) < len(shard):
        raise ValueError("has two columns whose names differ only in case. Rename one.")
    for name, value in shard.items():
        if isinstance(value, int):
            if not -(2**63) <= value < 2**63:
                raise ValueError(f"gives {name} a number of more than 64 bits. Give it as text.")
        elif "{{" in value or "{%" in value:
            continue
        elif len(value) > SHARD_LENGTH:
            raise ValueError(f"gives {name} a value of {len(value)} characters, and takes at most {SHARD_LENGTH}.")
        elif value != value.strip() or not value.isprintable():  # many collations take 't01 ' for 't01'
            raise ValueError(f"gives {name} the value {value!r}. Remove its outer spaces and control characters.")
    return shard


def shard_label(shard: Mapping[str, object]) -> str:
    """Such as `region='eu', tenant='7'`. It is equal for two shards if they have the same rows."""
    values = {name.casefold(): str(value) for name, value in shard.items()}
    return ", ".join(f"{name}={value!r}" for name, value in sorted(values.items()))


def shard_tag(shard: Mapping[str, object]) -> str:
    """Stands for the shard in the name of a file or a table."""
    return digest(shard_label(shard))


def is_staged_by_another_shard(staging_table: str, shard: Shard) -> bool:
    tag = staging_table.partition(SHARD_MARK)[2]
    return bool(shard and tag) and not tag.startswith(shard_tag(shard))


def shard_of(values: ColumnValues) -> dict[str, str | None]:
    return {column.name: value for column, value in values}


def name_with_shard(stream: str, shard: Shard) -> str:
    """Each shard is a stream of its own, even if one definition is mapped over them all."""
    return f"{stream} [{shard_label(shard)}]" if shard else stream


def is_stream_of_shard(stream: str, label: str) -> bool:
    """Whether `name_with_shard` gave this name. With no label, it may be any stream."""
    return not label or stream.endswith(f" [{label}]")


def column_set(names: Iterable[str]) -> frozenset[str]:
    """A shard's columns, in a form that can be compared. Their order and their case make no difference."""
    return frozenset(name.casefold() for name in names)


def are_disjoint(one: Shard, other: Shard) -> bool:
    """Whether no row can belong to both."""
    return column_set(one) == column_set(other) and shard_label(one) != shard_label(other)


def stays_in_shard(key: ForeignKey, columns: Iterable[str]) -> bool:
    """Whether a child and its parent always have the same values in these columns."""
    pairs = zip(key.columns, key.parent_columns, strict=True)
    return column_set(columns) <= column_set(own for own, other in pairs if own.casefold() == other.casefold())


def why_unfit(column: Column, value: str) -> str | None:
    """Why the column can't hold this value, or could take another shard's for it. It continues "The column ..."."""
    if column.generated:
        return "is generated"
    if Folding.LETTERS in column.folding and column.type.labels is None:
        return "is case-insensitive, and so could take two shards for one"
    if not _holds_exactly(column.type, value):
        return f"is {column.type}, which can't hold {value!r} exactly as it is spelled"
    return None


def _holds_exactly(of: DataType, value: str) -> bool:
    """Only one spelling of each value passes, or "07" and "7" would be two shards with the same rows."""
    match of.kind:
        case Kind.TEXT:
            return _holds_text(of, value)
        case Kind.INTEGER | Kind.DECIMAL:
            return bool(_WHOLE_NUMBER.fullmatch(value)) and _holds_number(of, int(value))
        case Kind.UUID:
            with suppress(ValueError):
                return str(UUID(value)) == value
        case Kind.DATE:
            with suppress(ValueError):
                return date.fromisoformat(value).isoformat() == value
    return False


def _holds_text(of: DataType, value: str) -> bool:
    if of.labels is not None:
        return value in of.labels
    if (of.charset or of.encoding) and not value.isascii():
        return False
    fits_length = of.length is None or len(value) <= of.length
    return fits_length and (of.max_bytes is None or len(value.encode()) <= of.max_bytes)


def _holds_number(of: DataType, number: int) -> bool:
    if of.kind is Kind.INTEGER:
        return of.bounds is None or of.bounds[0] <= number <= of.bounds[1]
    limits = (of.whole_digits, of.significant, _DOUBLE_DIGITS if Trait.DOUBLES in of.traits else None)
    return (of.scale or 0) >= 0 and all(limit is None or len(str(abs(number))) <= limit for limit in limits)
