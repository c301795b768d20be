"""What a source has, and how a target names its tables."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from .schema import TableName

# For some tables, those that inherit from each and hold rows, but for the ones that are to be ignored.
FindChildren = Callable[[Sequence[TableName], Collection[TableName]], Mapping[TableName, Sequence[TableName]]]


@dataclass(frozen=True)
class Relation:
    """Something in the source that has rows."""

    name: TableName
    kind: str = "table"  # only tables are discovered; a view or a partition must be named
    grant: str | None = None  # the statement that would let the account read it
    visible: bool = True


@dataclass(frozen=True)
class Listing:
    relations: tuple[Relation, ...]
    default_schema: str  # the connection's own; its tables go to the target's default
    schema: str | None  # the one that discovery is confined to
    routines: tuple[TableName, ...] = ()
    sequences: tuple[TableName, ...] = ()  # those that no column uses
    find_children: FindChildren | None = field(default=None, compare=False)  # to be asked before the snapshot opens


@dataclass(frozen=True)
class Naming:
    """The target's rules for names."""

    default_schema: str
    keeps_schemas: bool
    fit: Callable[[str], str]  # a name cut to the engine's limit
    fold: Callable[[str], str]  # equal for two names that mean the same table
