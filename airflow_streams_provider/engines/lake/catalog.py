"""What the lake engine asks of a table format. Values are canonical text here, so a commit can be stored as JSON."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Final, NamedTuple, Protocol

import pyarrow as pa

from ...core.errors import TransientError
from ...core.listing import Naming
from ...core.schema import TableName, TableSchema
from ..storage.store import Store
from .types import LakeTypes

OWN_FILE_PREFIX: Final = "streams-"  # starts the name of each data file that we write


class CommitConflict(TransientError):
    """The table is no longer at the version that the commit was made for. Nothing was changed."""


class Statistics(NamedTuple):
    """Of one column in one file. No value lies outside the bounds. None is unknown."""

    lowest: str | None = None
    highest: str | None = None
    nulls: int | None = None


@dataclass(frozen=True)
class DataFile:
    path: str  # relative to the table's folder. One that lies elsewhere is absolute, as the file system spells it.
    rows: int
    size: int  # in bytes
    # The value of each level of `partition_by` that it was written under, such as {"day(at)": "2026-01-31"}.
    partition: Mapping[str, str | None] = field(default_factory=dict)
    statistics: Mapping[str, Statistics] = field(default_factory=dict)  # by column


@dataclass(frozen=True)
class Layout:
    """How a table's data files are written, and where."""

    table: TableSchema
    store: Store  # the table's folder
    data_folder: str  # within it; empty if the files lie in the folder itself
    arrow_schema: pa.Schema  # one field for each of the table's columns, with the format's name and id for it
    location: str  # the URL of the table's folder
    owner: str  # a word in the name of each file that we write. No other table in the folder has it.

    @property
    def file_prefix(self) -> str:
        return file_prefix(self.owner)


def file_prefix(owner: str) -> str:
    return f"{OWN_FILE_PREFIX}{owner}-"


@dataclass(frozen=True)
class TableCommit:
    """One new version of a table."""

    table: TableName
    location: str  # as its `Layout` gave it
    owner: str  # likewise
    base: str | None  # the `version` that it follows; None creates the table
    token: int  # positive, below 2**63, and higher than the base's. The new version has it as its own.
    # The definition from now on, as `Catalog.stored_definition` gave it. None keeps the base's.
    definition: str | None = None
    added: Sequence[DataFile] = ()
    removed: Sequence[str] = ()  # paths
    changes_rows: bool = True  # False if the same rows only move into other files, or if no file changes
    notes: Mapping[str, str] = field(default_factory=dict)  # shown in the table's history, such as the log position


class LakeTable(Protocol):
    """One version of a table. It does not change when a later one is committed."""

    @property
    def schema(self) -> TableSchema:
        """With its key and its `partition_by`, and without the columns that only name a partition."""

    @property
    def identity(self) -> str:
        """What tells it from a later table of the same name."""

    @property
    def version(self) -> str:
        """It changes with each commit, whoever makes it, and whatever it changes."""

    @property
    def token(self) -> int | None:
        """That of our last commit. It outlasts other programs' commits, and the expiry of old versions."""

    def token_in_history(self) -> int | None:
        """That of the latest commit of ours that this version builds on, which is another after a rollback.

        None if there is none, or if the table's history does not prove it.
        """

    @property
    def layout(self) -> Layout: ...

    @property
    def files(self) -> Sequence[DataFile]: ...

    @property
    def unreadable(self) -> str | None:
        """Which feature of the table keeps us from reading it, and the remedy."""

    @property
    def unwritable(self) -> str | None:
        """Which feature of the table keeps us from writing it, and the remedy."""

    @property
    def retention(self) -> timedelta | None:
        """How long its own properties say to keep old versions' files."""

    def deleted_rows(self, file: DataFile) -> pa.Array | None:
        """The numbers, from 0, of the file's rows that another program has marked as deleted. `rows` counts them."""


class Catalog(Protocol):
    """A folder of Delta tables, or an Iceberg catalog. Each method raises only a `StreamError`, with no secret."""

    types: LakeTypes
    protected: bool  # the connection forbids destructive writes

    def identity(self) -> str:
        """Equal for two that hold the same tables. It may be shown."""

    def naming(self) -> Naming: ...

    def tables(self) -> list[TableName]: ...

    def load(self, name: TableName) -> LakeTable | None:
        """The table's latest version."""

    def occupant(self, name: TableName) -> str | None:
        """What stands in the place of a table that `load` does not find, such as "folder of other files"."""

    def ledger_store(self, name: TableName, *, create: bool) -> Store | None:
        """The folder for the leases and the streams' checkpoints. None if it is missing, and not to be created."""

    def new_layout(self, table: TableSchema, base: LakeTable | None, *, keeps_files: bool) -> Layout:
        """The layout that a table has once it is given this definition. It changes nothing.

        With `keeps_files`, the definition only adds columns or allows NULL. Otherwise, the commit removes every file.
        """

    def folder(self, name: TableName, location: str) -> Store:
        """The folder at a `Layout.location`. The table need not exist yet."""

    def stored_definition(self, layout: Layout) -> str:
        """What `commit` needs to give a table the definition of a `new_layout`, perhaps in another process."""

    def commit(self, commit: TableCommit) -> None:
        """Makes one atomic commit, and never retries it. Raises `CommitConflict` unless the table is at its base."""

    def expire_versions(self, table: LakeTable, before: datetime) -> None:
        """Forgets the versions that were replaced before this time, and deletes no data file.

        Those that `token_in_history` needs stay.
        """

    def needed_files(self, table: LakeTable, since: datetime) -> Collection[str]:
        """The paths of all files that a version needs which is not forgotten, or was current at or after `since`."""
