"""A table as a set of data files: one of its versions, or what a transaction has made of it so far."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from ...core.errors import TransientError
from ...core.schema import Column, TableName, TableSchema
from ..storage.location import reaching
from ..values.stored import stored_batch
from .catalog import DataFile, LakeTable, Layout
from .file_writer import write_files
from .redefining import extends


@dataclass(frozen=True)
class TableFiles:
    layout: Layout
    files: tuple[DataFile, ...]
    base: LakeTable | None  # the version that it started from; None for a new table
    is_redefined: bool = False  # the layout is no longer the base's
    is_dropped: bool = False
    only_gains_files: bool = False  # its one change is an append that does not depend on the rows that it has

    @classmethod
    def of(cls, version: LakeTable) -> Self:
        return cls(replace(version.layout, table=version.schema), tuple(version.files), version)

    @property
    def schema(self) -> TableSchema:
        return self.layout.table

    @property
    def columns(self) -> list[tuple[Column, pa.Field]]:
        """Each with its field in a data file."""
        return list(zip(self.schema.columns, self.layout.arrow_schema, strict=True))

    @property
    def keeps_files_of_base(self) -> bool:
        """Whether files that were written for the base's layout fit this one."""
        return self.base is not None and (not self.is_redefined or extends(self.layout, self.base.layout))

    def only(self, files: Iterable[DataFile]) -> Self:
        return replace(self, files=tuple(files), only_gains_files=False)

    def exchanging(self, removed: Collection[DataFile] = (), added: Iterable[DataFile] = ()) -> Self:
        paths = {file.path for file in removed}
        return self.only([*(file for file in self.files if file.path not in paths), *added])

    def deleted_rows(self, file: DataFile) -> pa.Array | None:
        """As `LakeTable.deleted_rows`. A file that the transaction has written has none."""
        return self.base.deleted_rows(file) if self.base else None

    def live_rows(self, file: DataFile) -> int:
        deleted = self.deleted_rows(file)
        return file.rows - (0 if deleted is None else len(deleted.unique()))


class PendingTables:
    """The tables as one transaction has them. The rows that SQL has changed are in `row_log.py` until the commit."""

    def __init__(self, load: Callable[[TableName], LakeTable | None]) -> None:
        self.load = load
        self.changed: dict[TableName, TableFiles] = {}
        self._written: list[tuple[Layout, DataFile]] = []

    def get(self, name: TableName) -> TableFiles | None:
        if name in self.changed:
            return self.changed[name]
        version = self.load(name)
        return TableFiles.of(version) if version else None

    def __getitem__(self, name: TableName) -> TableFiles:
        table = self.get(name)
        if table is None:
            raise TransientError(f"{name} is no longer in the target. Run again, to create it.")
        return table

    def __setitem__(self, name: TableName, table: TableFiles) -> None:
        self.changed[name] = table

    def write(
        self, layout: Layout, batches: Iterable[pa.RecordBatch], check_cancelled: Callable[[], None], room: int = 1
    ) -> list[DataFile]:
        """As `write_files`. The files are deleted at the end, unless a table has them then."""
        with reaching(str(layout.table.name)):
            files = write_files(layout, batches, check_cancelled, room)
        self._written += [(layout, file) for file in files]
        return files

    def end(self, *, commits: bool) -> None:
        """Forgets all changes, and deletes the files that were written, but for those that a commit will name."""
        named = {file.path for table in self.changed.values() for file in table.files} if commits else set()
        written, self._written, self.changed = self._written, [], {}
        with suppress(Exception):  # the table's clean-up removes what is left
            for layout, file in written:
                if file.path not in named:
                    layout.store.remove(file.path)


def in_layout(batch: pa.RecordBatch, columns: Sequence[Column], layout: Layout) -> pa.RecordBatch:
    """A travelling batch of some of the table's columns, as `write_files` takes it. The other columns are NULL."""
    fields = zip(layout.arrow_schema, layout.table.by_name, strict=True)
    return stored_batch(batch, columns, pa.schema(field.with_name(name) for field, name in fields), layout.table.name)
