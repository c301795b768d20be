"""What the planner asks of a target. None of it needs a connection."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import ClassVar, Protocol, Self

from .enums import ENUM, is_enum
from .findings import Finding
from .names import OWN_PREFIX
from .plan import Step
from .schema import Column, TableName, TableSchema
from .state import TargetState


class Storage(Enum):
    """How a target's rows can change. The plan's strategy follows from this."""

    TRANSACTIONS = auto()
    BULK_LOADS = auto()  # a load adds rows, or overwrites or deletes them by key; the commit makes it visible
    FILES = auto()  # whole files are added and removed; there are no keys and no SQL
    LAKE_TABLES = auto()  # a commit adds and removes one table's files; a row changes by its file being rewritten


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    storage: Storage = Storage.TRANSACTIONS
    transactional_ddl: bool = False
    truncates: bool = False
    # Foreign keys are checked at a statement's end, so a cycle is written as one statement. Else checks are turned off.
    checks_references_late: bool = False
    checks_references: bool = True  # else only a step of the plan does
    # Else a key is only recorded, so each write checks it. New tables then get no index, foreign key or check either.
    enforces_keys: bool = True
    locks_tables: bool = True  # else one writer at a time has the whole database
    swaps: bool = True  # where DDL commits: whether one statement can rename several tables
    fills_in_parallel: bool = False  # several connections can fill a staging table
    advances_sequences: bool = True
    lifts_constraints: bool = False  # a write can drop a NOT VALID constraint, and add it again
    own_prefix: str = OWN_PREFIX  # how the names of our own tables start

    @property
    def ddl_commits(self) -> bool:
        """Whether a DDL statement commits what was written before it."""
        return self.storage is Storage.TRANSACTIONS and not self.transactional_ddl

    @property
    def matches_keys(self) -> bool:
        """Whether a row can be found by its key, and changed."""
        return self.storage is not Storage.FILES

    @property
    def commits_files(self) -> bool:
        """Whether a table is a set of files. It can then be partitioned, and runs no SQL of the user's."""
        return self.storage in (Storage.FILES, Storage.LAKE_TABLES)

    @property
    def keeps_versions(self) -> bool:
        """Whether a table's earlier versions stay readable, until their retention ends."""
        return self.storage is Storage.LAKE_TABLES

    @property
    def evolves(self) -> bool:
        """Whether a stream can alter the columns of a table that has rows."""
        return self.storage in (Storage.TRANSACTIONS, Storage.LAKE_TABLES)

    @property
    def has_constraints(self) -> bool:
        """Whether the tables that we create get the source's keys, foreign keys and checks."""
        return self.storage is Storage.TRANSACTIONS and self.enforces_keys

    @property
    def only_loads(self) -> bool:
        """Whether a row changes only by a bulk load that overwrites it, by the table's own key."""
        return self.storage is Storage.BULK_LOADS


@dataclass(frozen=True)
class Draft:
    """A source table under its target name, with the user's overrides."""

    table: TableSchema
    origin: TableName
    types: Mapping[str, str]
    is_upserted: bool = False  # so its key must tell apart whatever the source's does
    is_updated: bool = False  # a later run of this stream may change the rows that are there
    keeps_old_rows: bool = False  # old versions, deleted rows or other shards': they need not meet the source's rules
    is_cdc: bool = False

    @property
    def enums(self) -> list[str]:
        """The columns that are to be enums of the target's own kind."""
        return [
            name for name, chosen in self.types.items() if chosen == ENUM and is_enum(self.table.by_name[name].type)
        ]

    def with_enums(self, kept: Collection[str]) -> Self:
        """With "enum" chosen only for these columns. The other ones get the type that they would have without it."""
        types = {name: chosen for name, chosen in self.types.items() if chosen != ENUM or name in kept}
        return replace(self, types=types)


class Dialect(Protocol):
    """The pure side of a target."""

    capabilities: ClassVar[Capabilities]

    @property
    def engine(self) -> str: ...

    def design(self, drafts: Sequence[Draft], state: TargetState) -> tuple[list[TableSchema], list[Finding]]:
        """The tables as this engine would create them, column for column, and what they would lack."""

    def bare(self, table: TableSchema) -> TableSchema:
        """The part of a table that is created before its rows."""

    def soft_delete_column(self, name: str) -> Column:
        """A column for the moment at which a row was deleted."""

    def can_alter(self, before: Column, after: Column) -> bool:
        """Whether `evolve` may change a column in this way."""

    def translate_filter(self, where: str, source: TableSchema, target: TableSchema) -> str | None:
        """The source's filter in the target's SQL. None unless it provably selects the same rows."""

    def is_null(self, table: TableSchema, column: str, *, negated: bool = False) -> str | None:
        """SQL that tests a column of the target's own. None for a target that can't be asked."""

    def statements(self, step: Step) -> list[str]:
        """The SQL that a plan shows for the step."""

    def ledger_setup(self, name: TableName) -> str:
        """What a DBA runs to give the account a ledger."""
