"""What the planner asks of a target. None of it needs a connection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from .findings import Finding
from .plan import Step
from .schema import Column, TableName, TableSchema
from .state import TargetState


@dataclass(frozen=True)
class Capabilities:
    transactional_ddl: bool  # else new contents are staged and swapped in
    truncates: bool
    checks_references_late: bool  # at a statement's end, so a cycle is one statement; else we turn checks off
    checks_references: bool = True
    changes_rows: bool = True  # else whole files are added and removed, and there are no keys and no SQL
    locks_tables: bool = True  # else one writer at a time has the whole database
    swaps: bool = True  # where DDL commits: whether one statement can rename several tables
    fills_in_parallel: bool = False  # several connections can fill a staging table
    advances_sequences: bool = True
    lifts_constraints: bool = False  # a write can drop a NOT VALID constraint, and add it again
    only_loads: bool = False  # it has no transactions, and rows change only by bulk loads


@dataclass(frozen=True)
class Draft:
    """A source table under its target name, with the user's overrides."""

    table: TableSchema
    origin: TableName
    types: Mapping[str, str]
    is_upserted: bool = False  # so its key must tell apart whatever the source's does
    is_updated: bool = False  # a later run of this stream may change the rows that are there


class Dialect(Protocol):
    """The pure side of a target."""

    capabilities: ClassVar[Capabilities]

    @property
    def engine(self) -> str: ...

    def design(self, drafts: Sequence[Draft], state: TargetState) -> tuple[list[TableSchema], list[Finding]]:
        """The tables as this engine would create them, column for column, and what they would lack."""

    def bare(self, table: TableSchema) -> TableSchema:
        """The part of a table that is created before its rows."""

    def stamp_column(self, name: str) -> Column:
        """A column for the moment at which a row was deleted."""

    def can_alter(self, before: Column, after: Column) -> bool: ...

    def translate_filter(self, where: str, source: TableSchema, target: TableSchema) -> str | None: ...

    def statements(self, step: Step) -> list[str]: ...

    def ledger_setup(self, name: TableName) -> str:
        """What a DBA runs to give the account a ledger."""
