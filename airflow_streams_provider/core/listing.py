"""What a source has, and how a target names its tables."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from .names import OWN_PREFIX, split_name, wildcard_pattern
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
    database: str | None = None  # that holds the schemas. None where each schema is a database.
    # For some tables, all that inherit from each or are its partitions. To be asked before the snapshot opens.
    find_heirs: Callable[[Sequence[TableName]], Mapping[TableName, Sequence[TableName]]] | None = field(
        default=None, compare=False
    )
    is_catalog: bool = True  # a source of files or rows knows only the tables that it was given

    def is_gone(self, name: TableName) -> bool:
        """Whether the source is known to have no table of this name."""
        return self.is_catalog and all(relation.name != name for relation in self.relations)


@dataclass(frozen=True)
class Naming:
    """The target's rules for names."""

    default_schema: str
    keeps_schemas: bool
    fit: Callable[[str], str]  # a name cut to the engine's limit
    fold: Callable[[str], str]  # equal for two names that mean the same table
    fit_column: Callable[[str], str] = str  # as `fit`, for a target that copies a source's own definitions


class TableFinder:
    """Finds tables by the names and patterns that users write."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._home = listing.schema or listing.default_schema
        self._relations = sorted(
            (r for r in listing.relations if not r.name.name.startswith(OWN_PREFIX)), key=lambda r: r.name
        )
        self.spellings = {str(r.name): r for r in self._relations}
        self.spellings |= {r.name.name: r for r in self._relations if r.name.schema == self._home}

    def discovered(self) -> list[Relation]:
        return [r for r in self._relations if r.kind == "table" and self._listing.schema in (None, r.name.schema)]

    def is_pattern(self, name: str) -> bool:
        return name not in self.spellings and ("*" in name or "?" in name)

    def find(self, name: str) -> list[Relation]:
        if name in self.spellings:
            return [self.spellings[name]]
        if not self.is_pattern(name):
            similar = {r for spelling, r in self.spellings.items() if spelling.casefold() == name.casefold()}
            return list(similar) if len(similar) == 1 else []
        pattern = wildcard_pattern(name)
        if "." in name:
            return [r for r in self._relations if r.kind in ("table", "query") and pattern.fullmatch(str(r.name))]
        at_home = (r for r in self._relations if r.name.schema == self._home)
        return [r for r in at_home if r.kind in ("table", "query") and pattern.fullmatch(r.name.name)]

    def place(self, name: str) -> TableName:
        schema, table = split_name(name)
        return TableName(schema or self._home, table)
