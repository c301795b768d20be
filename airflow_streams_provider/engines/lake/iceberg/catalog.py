"""An Iceberg catalog, through the interface that pyiceberg gives all kinds of them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import count
from typing import Final

from pyiceberg.catalog import Catalog, MetastoreCatalog
from pyiceberg.exceptions import (
    NoSuchIcebergTableError,
    NoSuchNamespaceError,
    NoSuchPropertyException,
    NoSuchTableError,
    TableAlreadyExistsError,
)
from pyiceberg.schema import Schema
from pyiceberg.table import Table, TableProperties
from pyiceberg.types import NestedField, StringType

from ....core.errors import ConfigError
from ....core.listing import Naming
from ....core.names import LEDGER, digest
from ....core.schema import Column, TableName, TableSchema
from ...storage.location import without_secrets
from ...storage.store import Store
from ..catalog import CommitConflict, LakeTable, Layout, TableCommit
from ..table_ledger import FOLDER
from ..types import LakeTypes
from . import commits, expiry
from .definition import arrow_schema_for, definition_of
from .errors import reaching_catalog
from .folder import TableFolder
from .manifests import Entries
from .partitions import check_partitions
from .pyiceberg_internals import staged_table
from .table import IcebergTable, owner_of
from .types import IcebergTypes

DEFAULT_NAMESPACE: Final = "default"
_LEDGER_COMMENT: Final = "It has no rows. Its folder holds the locks and checkpoints of Airflow's streams."
_NOT_ICEBERG: Final = (NoSuchIcebergTableError, NoSuchPropertyException)  # as Glue and Hive say it


class IcebergCatalog:
    """A `TableName`'s schema is a namespace, with dots between its levels."""

    def __init__(self, connect: Callable[[], Catalog], namespace: str | None, name: str, *, protected: bool) -> None:
        """`name` is what messages call it."""
        self.types: LakeTypes = IcebergTypes()
        self.protected = protected
        self._connect = connect
        self._namespace = namespace
        self._name = name
        self._staged: dict[TableName, Table] = {}  # tables that have a location, and are not created yet
        self._manifests: defaultdict[TableName, Entries] = defaultdict(dict)

    @cached_property
    def _catalog(self) -> Catalog:
        with self._reaching():
            try:
                return self._connect()
            except (ValueError, NoSuchPropertyException) as error:
                raise ConfigError(
                    f"The Iceberg catalog {self._name} is not set up rightly: {without_secrets(str(error))}. Check the "
                    "connection's host, and the type and warehouse in its extras."
                ) from None

    def _reaching(self, table: TableName | None = None) -> AbstractContextManager[None]:
        return reaching_catalog(f"The Iceberg table {table}" if table else f"The Iceberg catalog {self._name}")

    def identity(self) -> str:
        properties = self._catalog.properties
        parts = [properties.get(name) for name in ("type", "uri", "warehouse", "glue.id", "glue.region")]
        if properties.get("type") == "sql":  # one database holds a catalog for each name
            parts.append(self._catalog.name)
        without_accounts = (re.sub(r"(?<=://)[^/]*@|\?.*", "", str(part)) for part in parts)
        return f"iceberg {digest(*without_accounts)}"

    def naming(self) -> Naming:
        # Glue and Hive ignore case. Rights go by namespace, so one that the user names takes all tables.
        return Naming(self._namespace or DEFAULT_NAMESPACE, not self._namespace, fit=str, fold=str.casefold)

    def tables(self) -> list[TableName]:
        found = []
        with self._reaching():
            for namespace in [self._namespace] if self._namespace else list(self._namespaces_below(())):
                with suppress(NoSuchNamespaceError):
                    names = self._catalog.list_tables(self._levels(namespace))
                    found += [TableName(namespace, name[-1]) for name in names]
        return sorted(found)

    def _namespaces_below(self, parent: tuple[str, ...]) -> Iterator[str]:
        for levels in self._catalog.list_namespaces(parent):
            if len(levels) > len(parent):
                yield ".".join(levels)
                yield from self._namespaces_below(levels)

    def _levels(self, namespace: str) -> tuple[str, ...]:
        # pyiceberg's SQL catalog stores the levels with dots between them, and can stage a table only if given one.
        return (namespace,) if isinstance(self._catalog, MetastoreCatalog) else tuple(namespace.split("."))

    def _identifier(self, name: TableName) -> tuple[str, ...]:
        return (*self._levels(name.schema), name.name)

    def load(self, name: TableName) -> IcebergTable | None:
        with self._reaching(name):
            try:
                table = self._catalog.load_table(self._identifier(name))
            except (NoSuchTableError, NoSuchNamespaceError, *_NOT_ICEBERG):
                return None
            return IcebergTable(self.identity(), name, table, self.types, self._manifests[name])

    def occupant(self, name: TableName) -> str | None:
        with self._reaching(name):
            try:
                self._catalog.load_table(self._identifier(name))
            except _NOT_ICEBERG:
                return "table of another format"
            except (NoSuchTableError, NoSuchNamespaceError):
                with suppress(NotImplementedError, NoSuchNamespaceError):
                    return "view" if self._catalog.view_exists(self._identifier(name)) else None
        return None

    def ledger_store(self, name: TableName, *, create: bool) -> Store | None:
        """The folder of an empty table, since a catalog gives credentials only for the folders of its tables."""
        name = TableName(name.schema, LEDGER)
        ledger = self.load(name)
        if ledger is None and create:
            column = Column("unused", self.types.parse_type("string"))
            table = TableSchema(name, self.types.engine, (column,), comment=_LEDGER_COMMENT)
            layout = self.new_layout(table, None, keeps_files=False)
            with suppress(CommitConflict):  # another writer was quicker
                self.commit(TableCommit(name, layout.location, layout.owner, None, 1, self.stored_definition(layout)))
            ledger = self.load(name)
        return ledger.layout.store if ledger else None

    def new_layout(self, table: TableSchema, base: LakeTable | None, *, keeps_files: bool) -> Layout:
        """For a new table, it creates the namespace: a catalog tells a table's location only once that exists."""
        with self._reaching(table.name):
            if base is None:
                folder = TableFolder(self._stage(table.name))
                arrow_schema = arrow_schema_for(table, self.types, None, 0)
                owner = owner_of(self.identity(), table.name, folder.location, None)
                layout = Layout(table, folder.store, "data", arrow_schema, folder.location, owner)
            else:
                assert isinstance(base, IcebergTable)
                old = base.layout
                arrow_schema = arrow_schema_for(table, self.types, old, base.metadata.last_column_id)
                layout = replace(old, table=table, arrow_schema=arrow_schema)
            check_partitions(table, definition_of(layout, self.types).columns)
            return layout

    def folder(self, name: TableName, location: str) -> Store:
        table = self.load(name)
        if table and table.layout.location == location:
            return table.layout.store
        with self._reaching(name):
            return TableFolder(table.table if table else self._staged_at(name, location), location).store

    def stored_definition(self, layout: Layout) -> str:
        return definition_of(layout, self.types).model_dump_json(by_alias=True, exclude_none=True)

    def _stage(self, name: TableName) -> Table:
        """A table that is yet to be created, in a folder that no other table has used."""
        if name in self._staged:
            return self._staged[name]
        self._create_namespace(name.schema)
        staged = self._stage_at(name, None)
        location = _safe_location(staged.location(), name)
        if location != staged.location():
            staged = self._stage_at(name, location)
        TableFolder(staged).store.require_bucket()
        for number in count(2):
            if not _was_used(staged):
                break
            staged = self._stage_at(name, f"{location}~{number}")
        self._staged[name] = staged
        return staged

    def _staged_at(self, name: TableName, location: str) -> Table:
        """The table that `_stage` gave, in this process or in one that was killed."""
        staged = self._staged.get(name)
        return staged if staged and staged.location().rstrip("/") == location else self._stage_at(name, location)

    def _stage_at(self, name: TableName, location: str | None) -> Table:
        placeholder = Schema(NestedField(1, "unused", StringType()))
        try:
            transaction = self._catalog.create_table_transaction(
                self._identifier(name), placeholder, location, properties={"format-version": "2"}
            )
        except TableAlreadyExistsError:
            raise commits.conflict(name) from None
        except ValueError as error:
            raise ConfigError(
                f"{name} can't be created: {without_secrets(str(error))}. Check the warehouse in the extras of the "
                f"connection {self._name}."
            ) from None
        return staged_table(transaction)

    def _create_namespace(self, namespace: str) -> None:
        levels = self._levels(namespace)
        if not all(level and level == level.strip() for level in namespace.split(".")):
            raise ConfigError(
                f"{namespace!r} is no name for a namespace: a level between its dots is empty, or has a space at an "
                "end. Set another schema for the target."
            )
        if self._catalog.namespace_exists(levels):
            return
        if len(levels) > 1:
            self._create_namespace(namespace.rpartition(".")[0])
        try:
            self._catalog.create_namespace(levels)
        except Exception:
            if not self._catalog.namespace_exists(levels):  # else another writer was quicker
                raise

    def commit(self, commit: TableCommit) -> None:
        name = commit.table
        base = self.load(name)
        if (base.version if base else None) != commit.base:
            raise commits.conflict(name)
        with self._reaching(name):
            if base:
                entries = commits.change(commit, base)
            else:
                entries = commits.create(commit, self._staged_at(name, commit.location))
                self._staged.pop(name, None)
        self._manifests[name].update(entries)

    def expire_versions(self, table: LakeTable, before: datetime) -> None:
        assert isinstance(table, IcebergTable)
        with self._reaching(table.schema.name):
            if not (expired := expiry.expired_snapshots(table, before)):
                return
            # No condition of a commit covers a tag that is new, so the latest version is asked.
            latest = self.load(table.schema.name)
            if latest is None or latest.version != table.version:
                raise commits.conflict(table.schema.name)
            commits.remove_snapshots(table, expired)

    def needed_files(self, table: LakeTable, since: datetime) -> Collection[str]:
        assert isinstance(table, IcebergTable)
        with self._reaching(table.schema.name):
            return expiry.needed_files(table)


def _was_used(staged: Table) -> bool:
    """A table that was renamed or dropped leaves its files in the folder, and our clean-up would take them for ours."""
    store = TableFolder(staged).store
    if TableProperties.WRITE_METADATA_PATH in staged.properties and store.children(FOLDER):
        return True
    return any(".metadata.json" in file for file in store.children("metadata"))


def _safe_location(location: str, name: TableName) -> str:
    """Most catalogs put the names into the location as they are, where a slash or a # would lead elsewhere."""
    parent = location.removesuffix(f"/{name.name}")
    if parent == location:
        return location
    for ending in ("", ".db"):
        if parent.endswith(suffix := f"/{name.schema}{ending}"):
            parent = f"{parent.removesuffix(suffix)}/{_folder_name(name.schema)}{ending}"
            break
    return f"{parent}/{_folder_name(name.name)}"


def _folder_name(name: str) -> str:
    """It has no escapes such as %20, which some readers decode and others don't. No plain name has a tilde."""
    if re.fullmatch(r"\w[\w.-]{0,119}", name, re.ASCII):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', name)[:100]}~{digest(name, length=8)}"
