"""What the planner is told about the task, the target and earlier runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, timedelta, tzinfo
from typing import Any

from .attempt import Attempt
from .schema import ForeignKey, Right, TableName, TableSchema


@dataclass(frozen=True)
class TargetRequest:
    """What a task may do to the target. An engine locks and inspects no more than that takes."""

    attempt: Attempt = field(default_factory=Attempt)
    ledger_schema: str | None = None
    connections: int = 1  # that write at the same time
    creates_tables: bool = False
    drops_tables: bool = False  # to create them again
    drops_empty_tables: bool = False  # that a failed run left with the wrong columns
    changes_rows: bool = False  # rows that are there may be updated or deleted
    deletes_rows: bool = False
    allows_cascade: bool = False  # the user accepts that foreign keys act on other tables
    is_verified: bool = False  # the target is read back after the write
    named_types: frozenset[str] = frozenset()  # the types that the user chose for columns
    time_zone: tzinfo = UTC  # of windows, and of partitions by day
    retention: timedelta | None = None  # how long a lake table's replaced files stay, if the user has said
    cdc_stream: str | None = None  # the name of the CDC stream that the work is for
    replicated: frozenset[TableName] = frozenset()  # other tables that this CDC stream keeps up to date


@dataclass(frozen=True)
class ServerFacts:
    """What an engine must know of its server to design tables and write DDL. It adds its own in a subclass."""

    schemas: frozenset[str] = frozenset()  # that exist


@dataclass(frozen=True)
class TableHistory:
    """What the ledger knows of one target table."""

    unfinished: bool = False  # we created it, and it lacks keys or indexes
    parents: tuple[str, ...] = ()  # the tables that its foreign keys are to refer to
    identity: str = ""
    created_by: str = ""  # a run
    epoch: str = ""  # changes when the table is created or emptied
    writes: int = 0  # in this epoch
    commits: int = 0
    last_run: Mapping[str, Any] = field(default_factory=dict)
    cursors: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by stream name
    masks: Mapping[str, Any] = field(default_factory=dict)  # see `planning/mask_record.py`
    columns: tuple[str, ...] = ()  # that an unfinished table was created with

    def describes(self, table: "TargetTable") -> bool:
        """False if someone has put another table in the place of the one that we created."""
        return self.identity in ("", table.identity) and all(map(table.schema.column, self.columns))


@dataclass(frozen=True)
class Receipt:
    """Proof that a task's work on one table was committed."""

    number: int
    generation: str
    started: str
    epoch: str
    commit: int
    counts: Mapping[str, int] | None = None  # None if it wrote no rows


@dataclass(frozen=True)
class TargetTable:
    schema: TableSchema
    has_rows: bool
    identity: str = ""
    dependants: tuple[str, ...] = ()  # views, and whatever else a drop would take with it
    swappable: bool = False  # CREATE TABLE ... LIKE would give a table that lacks nothing
    foreign_files: tuple[str, ...] = ()  # data files in its folder that we did not write
    grant_to_see_references: str | None = None  # the grant that would show the account which tables refer to it


StoredConstraints = Mapping[str, Sequence[str]]  # as `describe_constraints` gives them, in the ledger's form


@dataclass(frozen=True)
class TargetState:
    tables: Mapping[TableName, TargetTable]
    ledger: TableName
    has_ledger: bool
    foreign_keys: tuple[ForeignKey, ...] = ()  # of unselected tables too
    others: Mapping[TableName, str] = field(default_factory=dict)  # selected names that are not tables
    grants: Mapping[tuple[Right, TableName], str] = field(default_factory=dict)  # the remedy for each missing right
    empty_shards: frozenset[TableName] = frozenset()  # they have rows, but none of this stream's shard
    shared_by: Mapping[TableName, tuple[str, ...]] = field(default_factory=dict)  # the columns of its rows' shards
    copied_constraints: Mapping[TableName, StoredConstraints] = field(default_factory=dict)  # of shared tables
    blank_columns: frozenset[tuple[TableName, str]] = frozenset()  # known to be NULL in all of this stream's rows
    leftovers: frozenset[TableName] = frozenset()
    protected: bool = False
    read_only: bool = False  # as a replica is
    takes_deletes: bool = True  # the connection lets a load delete rows by key
    one_phase_tables: frozenset[TableName] = frozenset()  # a keyed load into one can't wait for the commit
    read_by_source: frozenset[TableName] = frozenset()
    own_sources: frozenset[TableName] = frozenset()  # targets that are the very table being copied
    records: Mapping[TableName, TableHistory] = field(default_factory=dict)
    receipts: Mapping[TableName, Receipt] = field(default_factory=dict)
    forgotten: frozenset[TableName] = frozenset()  # this task's receipt may have been among those that were pruned
    server: ServerFacts = field(default_factory=ServerFacts)

    def may(self, right: Right, table: TableName) -> bool:
        return (right, table) not in self.grants

    @property
    def ledger_grants(self) -> list[str]:
        rights = (Right.SELECT, Right.INSERT, Right.UPDATE, Right.DELETE) if self.has_ledger else (Right.CREATE,)
        return [self.grants[right, self.ledger] for right in rights if not self.may(right, self.ledger)]
