"""The columns that a stream adds to each table. Each has one value for all rows of a write."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Final

from .column_map import MappedColumn, Role
from .names import OWN_PREFIX
from .schema import Column, Constant
from .shards import SHARD_LENGTH
from .types import DataType, Kind, integer

VALID_FROM: Final = "_valid_from"
VALID_TO: Final = "_valid_to"

_TIME: Final = DataType(Kind.INSTANT, "timestamptz", scale=6)
_SHARD_TEXT: Final = DataType(Kind.TEXT, f"varchar({SHARD_LENGTH})", length=SHARD_LENGTH)
_SHARD_NUMBER: Final = integer("bigint", 64)


def added_columns(
    shard: Mapping[str, str | int], loaded_at: str | None, time: datetime, *, keeps_history: bool
) -> Iterator[MappedColumn]:
    """`time` is when the source was read."""
    for name, value in shard.items():
        yield _added(Role.SHARD, name, _SHARD_NUMBER if isinstance(value, int) else _SHARD_TEXT, str(value))
    if loaded_at:
        yield _added(Role.LOADED_AT, loaded_at, _TIME, time_text(time))
    if keeps_history:
        yield _added(Role.VALID_FROM, VALID_FROM, _TIME, time_text(time))
        yield _added(Role.VALID_TO, VALID_TO, _TIME, None)


def time_text(time: datetime) -> str:
    """The canonical text of a moment."""
    return str(time.astimezone(UTC).replace(tzinfo=None))


def _added(role: Role, name: str, of: DataType, value: str | None) -> MappedColumn:
    # The prefix tells it from a column of the source that has its name, and is left out or renamed.
    source = Column(OWN_PREFIX + name, of, nullable=value is None, computed=Constant(value))
    return MappedColumn(source, name, role=role)
