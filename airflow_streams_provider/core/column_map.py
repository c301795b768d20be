"""Which column of the source goes into which column of the target, and how. Loads, CDC and verify share this."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Self

from .schema import Column, Constant, Hash, TableSchema
from .types import DataType, Kind
from .value_rules import ValueRules


class Role(Enum):
    """Why the target has a column. All but the first are added by the stream."""

    COPIED = auto()
    SHARD = auto()
    LOADED_AT = auto()
    VALID_FROM = auto()
    VALID_TO = auto()


@dataclass(frozen=True)
class MappedColumn:
    """An added or a masked column has a `computed` source, so all later code takes it for any other column."""

    source: Column
    name: str  # in the target, unless its engine must shorten it
    native_type: str | None = None  # the target's type, if the user chose it
    values: ValueRules = field(default_factory=ValueRules)
    role: Role = Role.COPIED

    @property
    def is_masked(self) -> bool:
        return self.role is Role.COPIED and self.source.computed is not None

    @property
    def is_hashed(self) -> bool:
        return isinstance(self.source.computed, Hash)

    @property
    def is_nulled(self) -> bool:
        """Whether it is masked with NULL."""
        return self.is_masked and isinstance(self.source.computed, Constant)


ColumnRule = Callable[[MappedColumn], MappedColumn | None]  # None leaves the column out


@dataclass(frozen=True)
class BoundColumn:
    """One column in the source, as we would create it, and as the target has it."""

    source: Column
    wanted: Column
    found: Column | None


@dataclass(frozen=True)
class ColumnMap:
    columns: tuple[MappedColumn, ...]  # those that are written, in the target's order
    rules: tuple[ColumnRule, ...] = field(default=(), compare=False)
    excluded: tuple[Column, ...] = field(default=(), compare=False)  # the source's columns that a rule leaves out

    @classmethod
    def of(
        cls, sources: Iterable[Column], rules: tuple[ColumnRule, ...] = (), added: Collection[MappedColumn] = ()
    ) -> Self:
        mapped = [(source, _apply(rules, source)) for source in sources]
        copied = [column for _, column in mapped if column]
        excluded = tuple(source for source, column in mapped if not column)
        first = [column for column in added if column.role is Role.SHARD]
        last = [column for column in added if column.role is not Role.SHARD]
        return cls((*first, *copied, *last), rules, excluded)

    def for_columns(self, sources: Iterable[Column]) -> Self:
        """The same rules for other columns, such as those that a log shows the table to have had."""
        return self.of(sources, self.rules, self.added)

    def only(self, source_names: Collection[str]) -> Self:
        """With only these of the copied columns. The added ones stay."""
        kept = (c for c in self.columns if c.source.name in source_names or c.role is not Role.COPIED)
        return replace(self, columns=tuple(kept))

    def with_role(self, role: Role) -> tuple[MappedColumn, ...]:
        return tuple(column for column in self.columns if column.role is role)

    @cached_property
    def added(self) -> tuple[MappedColumn, ...]:
        return tuple(column for column in self.columns if column.role is not Role.COPIED)

    @cached_property
    def sources(self) -> tuple[Column, ...]:
        return tuple(column.source for column in self.columns)

    @cached_property
    def by_source(self) -> dict[str, MappedColumn]:
        return {column.source.name: column for column in self.columns}

    @cached_property
    def renamed(self) -> dict[str, str]:
        """The target's name for each copied column that has another one there."""
        return {c.source.name: c.name for c in self.with_role(Role.COPIED) if c.name != c.source.name}

    @property
    def value_rules(self) -> dict[str, ValueRules]:
        """By the source's name."""
        return {column.source.name: column.values for column in self.columns}

    @property
    def native_types(self) -> dict[str, str]:
        """By the target's name."""
        return {column.name: column.native_type for column in self.columns if column.native_type}

    def find(self, source_name: str) -> MappedColumn | None:
        """What becomes of a column of this name, whether or not the source has one now. None if it is left out."""
        return self.by_source.get(source_name) or _apply(self.rules, _of_unknown_type(source_name))

    def target_name(self, source_name: str) -> str:
        """The name that any column of the source has, or would have, in the target.

        That includes a column which is not copied, and one that the source has dropped but its log still shows.
        """
        if source_name in self.by_source:
            return self.by_source[source_name].name
        column = MappedColumn(_of_unknown_type(source_name), source_name)
        for rule in self.rules:
            column = rule(column) or column
        return column.name

    def target_names(self, source_names: Iterable[str]) -> tuple[str, ...]:
        return tuple(self.by_source[name].name for name in source_names)

    def source_names(self, target_names: Iterable[str]) -> tuple[str, ...]:
        names = {column.name: column.source.name for column in self.columns}
        return tuple(names[name] for name in target_names)

    def bind(self, wanted: TableSchema, found: TableSchema) -> tuple[BoundColumn, ...]:
        """Finds each column in the target's table. `wanted` is the table as we would create it, column for column."""

        def match(name: str) -> Column | None:
            column = found.column(name)
            # "a" must not take the target's "A" from a source that has both.
            belongs_to_another = column and column.name != name and column.name in wanted.by_name
            return None if belongs_to_another else column

        pairs = zip(self.sources, wanted.columns, strict=True)
        return tuple(BoundColumn(source, designed, match(designed.name)) for source, designed in pairs)

    def find_in(self, found: TableSchema, fit: Callable[[str], str]) -> dict[str, Column]:
        """The target's columns by the source's names, where there is no design. `fit` shortens a name."""
        named = tuple(replace(column.source, name=fit(column.name)) for column in self.columns)
        bound = self.bind(replace(found, columns=named), found)
        return {column.source.name: column.found for column in bound if column.found}


def _of_unknown_type(name: str) -> Column:
    return Column(name, DataType(Kind.OTHER, ""))


def _apply(rules: Iterable[ColumnRule], source: Column) -> MappedColumn | None:
    column = MappedColumn(source, source.name)
    for rule in rules:
        changed = rule(column)
        if changed is None:
            return None
        column = changed
    return column
