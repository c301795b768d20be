"""The stream's tables, as the source's catalog has them at one moment."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

from ...core.cdc.definition import Definition, Marks, define
from ...core.cdc.jobs import Captured
from ...core.listing import Listing
from ...core.schema import TableName, TableSchema
from ...core.selection import Selected, select_tables
from ...core.spec import StreamSpec
from ...engines.base import Source, Target
from ...engines.changes import ChangeLog
from .checkpoint import label

OpenSource = Callable[[], AbstractContextManager[Source]]


@dataclass(frozen=True)
class Survey:
    spec: StreamSpec
    listing: Listing
    tables: dict[str, Captured]  # by label
    marks: Mapping[TableName, Marks]
    warnings: list[str]

    @property
    def selected(self) -> list[Selected]:
        return [item for item, _ in self.tables.values()]

    @property
    def schemas(self) -> list[TableSchema]:
        return [table for _, table in self.tables.values()]

    @property
    def source_names(self) -> list[TableName]:
        return [table.name for table in self.schemas]

    @cached_property
    def label_of_source(self) -> dict[TableName, str]:
        return {table.name: name for name, (_, table) in self.tables.items()}

    @cached_property
    def label_of_target(self) -> dict[TableName, str]:
        return {item.target: name for name, (item, _) in self.tables.items()}

    def pick(self, labels: Collection[str]) -> list[Captured]:
        wanted = set(labels)
        return [captured for name, captured in self.tables.items() if name in wanted]

    def targets(self, labels: Collection[str]) -> list[TableName]:
        return [item.target for item, _ in self.pick(labels)]

    def definition(self, name: str) -> Definition:
        return define(self.spec, self.tables[name], self.marks[self.tables[name][1].name])


def take_survey(spec: StreamSpec, open_source: OpenSource, target: Target, log: ChangeLog) -> Survey:
    with open_source() as source:
        listing = source.list_tables()
        selected, warnings = select_tables(spec, listing, target.naming())
        source.open_snapshot(selected)
        schemas = source.describe(selected)
    # Only now, since the log's own connection could queue behind an ALTER that waits for the source's locks.
    keys, marks = log.identity_keys(schemas), log.marks(schemas)
    selected = [_keyed_by(item, keys.get(item.source.name)) for item in selected]
    return Survey(spec, replace(listing, find_children=None), labelled(selected, schemas), marks, warnings)


def labelled(selected: list[Selected], schemas: list[TableSchema]) -> dict[str, Captured]:
    return {label(item): (item, table) for item, table in zip(selected, schemas, strict=True)}


def _keyed_by(item: Selected, key: tuple[str, ...] | None) -> Selected:
    if not key or item.table.primary_key:
        return item
    return replace(item, table=item.table.model_copy(update={"primary_key": key}))
