"""The neutral model of a catalog. SQL fragments in it are in the dialect of `TableSchema.engine`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Flag, StrEnum, auto
from functools import cached_property
from typing import NamedTuple

from .remedies import Remedy
from .types import DataType


class TableName(NamedTuple):
    schema: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


class Folding(Flag):
    """The differences between two texts that a collation overlooks."""

    NONE = 0
    SPACES = auto()
    LETTERS = auto()
    PADS = auto()  # trailing spaces too, but under every collation, so each key is checked for them


@dataclass(frozen=True)
class Dependency:
    """An object that a definition refers to, such as an enum, a sequence or a function."""

    kind: str
    name: TableName
    spelling: str  # as it stands in the definitions
    definition: str | None = None  # what follows the name in its CREATE; None if we can't create it
    extension: str | None = None
    owned: bool = False  # a sequence that belongs to its column
    needs: tuple["Dependency", ...] = ()
    # Of a domain: the spelling of the type under all its domains, and what that type needs.
    base: tuple[str, tuple["Dependency", ...]] | None = field(default=None, compare=False)

    @property
    def is_sequence(self) -> bool:
        return self.kind in ("sequence", "pg_class")


@dataclass(frozen=True)
class Default:
    sql: str
    literal: str | None = None  # its value as text; bytes as \x and hex digits
    clock: bool = False  # the current date or time
    needs: tuple[Dependency, ...] = ()


class LeftBehind(NamedTuple):
    """What a column's values name outside the table, and no copy carries."""

    problem: str  # it continues the sentence "Column 'c' ..."
    remedy: Remedy


@dataclass(frozen=True)
class Constant:
    """The same value in every row."""

    text: str | None  # its canonical text; None is NULL


@dataclass(frozen=True)
class Hash:
    """The HMAC-SHA-256 of each value of a stored column, in hex."""

    stored: "Column"
    key: bytes = field(repr=False)


@dataclass(frozen=True)
class Column:
    name: str
    type: DataType
    nullable: bool = True
    default: Default | None = None
    autoincrement: bool = False  # an identity, serial or auto-increment column
    generated: Default | None = None
    clause: str = ""  # the engine's own words for identity, storage or ON UPDATE
    collation: str | None = None
    folding: Folding = Folding.NONE
    comment: str | None = None
    needs: tuple[Dependency, ...] = ()
    computed: Constant | Hash | None = None  # no table stores it: its values are made as the rows leave the source
    # The last value that its sequence or auto-increment has issued, where the account can see that.
    last_issued: int | None = field(default=None, compare=False)
    last_issued_unknown: str | None = field(default=None, compare=False)  # why it can't see that, and the remedy
    sequence_settings: tuple[str, ...] = field(default=(), compare=False)  # of its own sequence, but for the defaults
    left_behind: LeftBehind | None = field(default=None, compare=False)
    unreadable: str | None = field(default=None, compare=False)  # why the account can't read it, and the remedy
    number: int | None = field(default=None, compare=False)  # it stays through a rename, where the engine has one

    @property
    def collation_rules(self) -> str | None:
        """What tells its collation from another: the definition where that is known, else the name."""
        for need in self.needs:
            if need.spelling == self.collation and need.definition:
                return need.definition
        return self.collation and self.collation.rpartition(".")[2]

    @property
    def needs_a_value(self) -> bool:
        """Whether an INSERT that leaves it out would fail."""
        return not (self.nullable or self.default or self.autoincrement or self.generated)

    @property
    def uses_sequence(self) -> bool:
        """Whether it is an auto-increment, or draws on a sequence within its default or its domain's."""
        needs = self.default.needs if self.default else [inner for need in self.needs for inner in need.needs]
        return self.autoincrement or any(need.is_sequence for need in needs)


@dataclass(frozen=True)
class IndexPart:
    column: str | None = None
    expression: str | None = None
    prefix: int | None = None
    descending: bool = False
    collation: str | None = None


@dataclass(frozen=True)
class Index:
    name: str
    parts: tuple[IndexPart, ...]
    unique: bool = False
    primary: bool = False
    where: str | None = None
    method: str | None = None  # None is a B-tree
    definition: str | None = None  # the engine's own, where the fields above don't say it all
    constraint: bool = False
    needs: tuple[Dependency, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(part.column for part in self.parts if part.column is not None)

    @property
    def is_key(self) -> bool:
        return self.unique and self.where is None and len(self.columns) == len(self.parts)

    @property
    def is_exclusion(self) -> bool:
        return self.constraint and not self.unique


def index_on(name: str, columns: Iterable[str], *, primary: bool = False) -> Index:
    return Index(name, tuple(map(IndexPart, columns)), unique=primary, primary=primary)


@dataclass(frozen=True)
class ForeignKey:
    name: str
    table: TableName
    columns: tuple[str, ...]
    parent: TableName
    parent_columns: tuple[str, ...]
    on_delete: str = "NO ACTION"
    on_update: str = "NO ACTION"
    match_full: bool = False
    deferral: str = ""
    validated: bool = True
    # Set by the planner: a write can break the key only in the rows, on both sides, that have these values.
    shard: tuple[tuple[Column, str | None], ...] = field(default=(), compare=False, repr=False)

    @property
    def cascades(self) -> bool:
        return self.on_delete not in ("NO ACTION", "RESTRICT")

    @property
    def link(self) -> tuple[object, ...]:
        return self.columns, self.parent, self.parent_columns

    def __str__(self) -> str:
        return f"foreign key ({', '.join(self.columns)}) to {self.parent}"


@dataclass(frozen=True)
class Check:
    name: str
    sql: str
    validated: bool = True
    needs: tuple[Dependency, ...] = ()


class Event(Flag):
    NONE = 0
    INSERT = auto()
    UPDATE = auto()
    DELETE = auto()
    TRUNCATE = auto()


@dataclass(frozen=True)
class Trigger:
    name: str
    events: Event
    rewrites: bool  # it runs before each row
    switch: tuple[str, str] | None = None  # the statements that turn it off and on again


@dataclass(frozen=True)
class Attachment:
    """Something that a target's table has besides its definition, such as a policy, and that a drop would lose."""

    name: str  # as it continues "the ..."
    restore: tuple[str, ...] | None = None  # the statements that give it to the new table; None if there are none
    uses: tuple[tuple[TableName, str], ...] = ()  # the columns that must keep their types for that
    remedy: str | None = None  # as `Remedy.action`. If there is one, not even cascade=True lets it go.
    is_replaced: bool = False  # it belongs to the definition, which the source's replaces, so the plan only lists it


@dataclass(frozen=True)
class TableSchema:
    name: TableName
    engine: str
    columns: tuple[Column, ...]
    indexes: tuple[Index, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    checks: tuple[Check, ...] = ()
    triggers: tuple[Trigger, ...] = ()
    comment: str | None = None
    options: str = ""
    loose: bool = False  # the declared types and nullability are no promise
    partitioned: bool = False
    keys_are_enforced: bool = field(default=True, compare=False)  # of a source; else its rows may repeat a key
    partition_by: tuple[str, ...] = ()  # how its files are divided: each a column's name, or such as day(ordered_at)
    transactional: bool = True
    left_behind: tuple[str, ...] = ()  # what no copy carries
    estimated_rows: int | None = field(default=None, compare=False)
    locale: str = field(default="", compare=False)  # how its database sorts and changes case; empty if unknown
    input_columns: tuple[Column, ...] = field(default=(), compare=False)  # of the table that a transform turns into it
    substitutes: Mapping[str, str] = field(default_factory=dict, compare=False)  # for column names that it can't have
    attachments: tuple[Attachment, ...] = field(default=(), compare=False)  # of a target that may be dropped
    unreadable: str | None = field(default=None, compare=False)  # why the account can't read all rows, and the remedy
    covered: frozenset[str] = field(default=frozenset(), compare=False)  # of a source: the masked or excluded columns
    borrows_columns: bool = field(default=False, compare=False)  # of a source with no records: they are the target's
    children: tuple[TableName, ...] = field(default=(), compare=False)  # of a target: they inherit, and hold rows
    refuses: Mapping[Event, str] = field(default_factory=dict, compare=False)  # of a target: why, and the remedy

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    def column(self, name: str) -> Column | None:
        """The column of this name or of its substitute, or else the only one that differs from it by case."""
        for spelling in (name, self.substitutes.get(name)):
            if spelling in self.by_name:
                return self.by_name[spelling]
        similar = [column for column in self.columns if column.name.casefold() == name.casefold()]
        return similar[0] if len(similar) == 1 else None

    @property
    def before_transform(self) -> "TableSchema":
        """The table whose columns a cursor or a window names."""
        return replace(self, columns=self.input_columns) if self.input_columns else self

    @property
    def primary_key(self) -> tuple[str, ...]:
        return next((index.columns for index in self.indexes if index.primary), ())

    @property
    def key(self) -> tuple[str, ...]:
        """The primary key, else the first unique key without NULLs."""
        if self.primary_key:
            return self.primary_key
        not_null = {column.name for column in self.columns if not column.nullable}
        return next((index.columns for index in self.indexes if index.is_key and set(index.columns) <= not_null), ())

    def is_indexed(self, columns: tuple[str, ...]) -> bool:
        """Whether an index starts with these columns, in this order."""
        return any(index.columns[: len(columns)] == columns for index in self.indexes)

    def is_unique(self, columns: Iterable[str]) -> bool:
        wanted = set(columns)
        return any(index.is_key and set(index.columns) == wanted for index in self.indexes)


class Right(StrEnum):
    SELECT = auto()
    INSERT = auto()
    UPDATE = auto()
    DELETE = auto()
    TRUNCATE = auto()
    REFERENCES = auto()
    CREATE = auto()
    ALTER = auto()
    DROP = auto()
    TEMPORARY = auto()
    SEQUENCES = auto()
    SEE_TRIGGERS = auto()
