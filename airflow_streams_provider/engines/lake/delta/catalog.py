"""A folder of Delta tables, each in a subfolder."""

import logging
import posixpath
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Final
from urllib.parse import unquote

import pyarrow as pa

from ....core.errors import ConfigError
from ....core.listing import Naming
from ....core.names import delta_folder, delta_table
from ....core.schema import TableName, TableSchema
from ...frames.source import table_name
from ...storage.location import Location, reaching
from ...storage.store import Store
from ..catalog import OWN_FILE_PREFIX, CommitConflict, LakeTable, Layout, TableCommit
from ..types import LakeTypes
from . import LOG, OWNER, actions, definition, features, history
from .log import Log, commit_path
from .table import DeltaVersion
from .types import DeltaTypes

MOST_VERSIONS = 500  # that the log of a table of ours keeps, unless delta.logRetentionDuration is set
_LONGEST_FOLDER: Final = 255  # bytes
_CHECKPOINT_INTERVAL: Final = 10
_LOG_RETENTION: Final = timedelta(days=30)  # Delta's default
_logger: Final = logging.getLogger(__name__)


@dataclass(frozen=True)
class _NewLayout(Layout):
    definition: str = field(kw_only=True)


class DeltaCatalog:
    def __init__(self, location: Location) -> None:
        self.types: LakeTypes = DeltaTypes()
        self.protected = location.protected
        self._location = location
        self._root = Store(location.fs, location.path)
        self._folders: dict[TableName, str] = {}
        self._only_table: TableName | None = None  # if the path is its folder
        self._is_target = False
        self._is_fenced = False

    @classmethod
    def for_writing(cls, location: Location) -> "DeltaCatalog":
        catalog = cls(location)
        catalog._is_target = True
        with catalog._reaching():
            if not catalog._root.creates_exclusively:
                raise ConfigError(
                    f"{catalog.identity()}: this store can't create a file only if it is missing, which a Delta commit "
                    "needs. Write to a disk, S3, Azure or Google Cloud Storage, or set format='parquet'."
                )
            catalog._root.require_bucket()
            if catalog._root.kind("") == "file" and catalog._root.has_folders:
                raise ConfigError(f"{catalog.identity()} is a file, where a folder is needed. Set another path.")
            if catalog._root.kind(LOG):
                parent, name = posixpath.split(catalog.identity())
                raise ConfigError(
                    f"{catalog.identity()} is a Delta table, and a target is a folder of tables. "
                    f"Set the path to {parent}, and the table's target_name to {delta_table(name)!r}."
                )
        return catalog

    @classmethod
    def for_reading(cls, location: Location, names: Sequence[str] = ()) -> "DeltaCatalog":
        """The path may also be one table's folder. That table has the one name in `names`, or else its folder's."""
        catalog = cls(location)
        with catalog._reaching():
            catalog._root.require_bucket()
            if catalog._root.kind(LOG):
                if len(names) > 1:
                    raise ConfigError(f"{location.files} is one table, and tables names {len(names)}. Give one name.")
                is_named = bool(names) and not set(names[0]) & set("*?")
                own_name = TableName("", delta_table(posixpath.basename(location.path)))
                catalog._only_table = table_name(names[0]) if is_named else own_name
                catalog._folders[catalog._only_table] = location.path
        return catalog

    def identity(self) -> str:
        return self._location.shown(self._location.path)

    def naming(self) -> Naming:
        return Naming("", keeps_schemas=False, fit=str, fold=str.casefold)  # some disks ignore case

    def tables(self) -> list[TableName]:
        if self._only_table:
            return [self._only_table]
        with self._reaching():
            folders = [name for name, kind in self._root.children("").items() if kind != "file"]
            tables = [name for name in folders if Log(self._root.within(name), name).latest is not None]
        self._folders |= {TableName("", delta_table(name)): self._root.full(name) for name in tables}
        return [TableName("", delta_table(name)) for name in sorted(tables)]

    def load(self, name: TableName) -> DeltaVersion | None:
        if self._only_table not in (None, name):
            return None
        with self._reaching(name):
            if self._is_target:
                self._root.confine(self._folder(name))
            log = self._log(name)
            if log.latest is None:
                return None
            with log.copied() as copy:
                return DeltaVersion(name, log, copy)

    def occupant(self, name: TableName) -> str | None:
        with self._reaching(name):
            store = self._store(name)
            if store.kind("") == "file" and store.has_folders:
                return "plain file"
            # A writer that was killed before the first commit leaves its data files and hidden ones.
            folder = delta_folder(name.name)
            is_foreign = any(
                not path.removeprefix(f"{folder}/").startswith(("_", "."))
                and not posixpath.basename(path).startswith(OWN_FILE_PREFIX)
                for path in self._root.files_below(folder)
            )
        return "folder of other files" if is_foreign else None

    def ledger_store(self, name: TableName, *, create: bool) -> Store | None:
        with self._reaching():
            return self._root if create or self._root.kind("") else None

    def new_layout(self, table: TableSchema, base: LakeTable | None, *, keeps_files: bool) -> Layout:
        kept = base.fields if keeps_files and isinstance(base, DeltaVersion) else []
        defined = actions.stored_definition(table, definition.fields_of(table, kept))
        columns = [pa.field(c.name, self.types.stored_type(c.type), c.nullable) for c in table.columns]
        shown = self._location.shown(self._folder(table.name))
        return _NewLayout(table, self._store(table.name), "", pa.schema(columns), shown, OWNER, definition=defined)

    def folder(self, name: TableName, location: str) -> Store:
        return self._store(name)

    def stored_definition(self, layout: Layout) -> str:
        assert isinstance(layout, _NewLayout)
        if not self._is_fenced:  # found out now, since a commit that is staged must be published
            with self._reaching():
                self._root.require_exclusive_creation()
            self._is_fenced = True
        return layout.definition

    def commit(self, commit: TableCommit) -> None:
        with self._reaching(commit.table):
            log = self._log(commit.table)
            with log.copied() as copy:
                base = None if log.latest is None else DeltaVersion(commit.table, log, copy)
                conflict = CommitConflict(f"Another writer changed {log.shown} in the meantime. Try again.")
                if (base.version if base else None) != commit.base:
                    raise conflict
                number = base.number + 1 if base else 0
                content = actions.commit_file(commit, base)
                copy.put(commit_path(number), content)
                table = copy.open()
                if commit.definition:
                    table.get_add_actions()  # it parses the partition values
                log.store.make_folder(LOG)
                if not log.store.create_exclusively(commit_path(number), content):
                    raise conflict
                if number - max(log.checkpoints, default=0) >= _CHECKPOINT_INTERVAL:
                    try:
                        with self._reaching(commit.table):
                            log.add_checkpoint(table, copy)
                    except Exception as error:  # the commit stands, and the next one tries again
                        _logger.warning("%s got no checkpoint: %s", log.shown, error)

    def expire_versions(self, table: LakeTable, before: datetime) -> None:
        """Removes old entries of the log. That of another program's table is kept for as long as Delta prescribes."""
        assert isinstance(table, DeltaVersion)
        if table.properties.get("delta.enableExpiredLogCleanup", "true").lower() != "true":
            return
        stated = features.duration(table.properties.get("delta.logRetentionDuration"))
        is_ours_to_trim = table.is_own and stated is None
        if not is_ours_to_trim:
            before = min(before, datetime.now(UTC) - (_LOG_RETENTION if stated is None else stated))
        with self._reaching(table.name):
            log = self._log(table.name)
            oldest = log.version_at(before) or 0
            if is_ours_to_trim:
                oldest = max(oldest, table.number - MOST_VERSIONS)
            if (own := history.last_own_commit(log, table.number)) and own.version < table.number:
                oldest = min(oldest, own.version)
            if oldest == log.latest == table.number and log.commits != {oldest}:
                log = self._start_log_afresh(table, before)
                oldest = max(log.checkpoints)
            log.remove_before(max((version for version in log.checkpoints if version <= oldest), default=0))

    def _start_log_afresh(self, table: DeltaVersion, before: datetime) -> Log:
        """Adds an empty commit and a checkpoint, which name no removed file. A path may show a partition's value."""
        log = self._log(table.name)
        own = history.last_own_commit(log, table.number)
        content = actions.empty_commit_file(own.token if own else None)
        with log.copied() as copy:
            if log.latest != table.number or not log.store.create_exclusively(commit_path(table.number + 1), content):
                raise CommitConflict(f"Another writer changed {log.shown} in the meantime.")
            copy.put(commit_path(table.number + 1), content)
            log.add_checkpoint(copy.open(), copy, forget_before=before)
        return self._log(table.name)

    def needed_files(self, table: LakeTable, since: datetime) -> Collection[str]:
        """As with Delta's VACUUM, a version that is older than `since` may stay in the log without its files."""
        assert isinstance(table, DeltaVersion)
        needed = set(table.logged_paths)
        with self._reaching(table.name):
            current_then = table.log.version_at(since)
            for version in table.log.commits:
                if current_then is None or version > current_then:
                    needed.update(unquote(remove["path"]) for remove in table.log.actions(version, "remove"))
        return needed

    def _folder(self, name: TableName) -> str:
        """Ours, unless another program has made the table in a folder that has its name as it stands."""
        if name not in self._folders:
            folder, plain = delta_folder(name.name), name.name
            may_be_plain = plain != folder and posixpath.basename(plain) == plain and not plain.startswith(".")
            fits_a_path = "\0" not in plain and len(plain.encode()) <= _LONGEST_FOLDER
            if may_be_plain and fits_a_path and self._root.kind(f"{plain}/{LOG}") and not self._root.kind(folder):
                folder = plain
            self._folders[name] = self._root.full(folder)
        return self._folders[name]

    def _store(self, name: TableName) -> Store:
        return Store(self._location.fs, self._folder(name))

    def _log(self, name: TableName) -> Log:
        return Log(self._store(name), self._location.shown(self._folder(name)))

    def _reaching(self, name: TableName | None = None) -> AbstractContextManager[None]:
        return reaching(
            f"{self.identity()}/{delta_folder(name.name)}" if name and not self._only_table else self.identity()
        )
