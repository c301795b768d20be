"""What one target table must become, so that it holds its source's rows as they are now.

This decides about columns and constraints. `alterations.py` turns the result into steps, for all tables together.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from uuid import uuid4

from ..column_map import BoundColumn, ColumnMap
from ..compare import too_narrow
from ..conversions import converts_losslessly, only_widens
from ..enums import is_enum
from ..names import cut
from ..plan import Phase, Reshape
from ..schema import Column, Default, Dependency, Index, TableName, TableSchema
from ..sqltext import mentioned
from ..types import Kind, Trait, holds
from .constraints import (
    Constraint,
    columns_used,
    constraints_of,
    describe_constraints,
    describe_copy,
    find_copies,
    obsolete,
    restricts_rows,
    with_constraints,
)
from .definition import ColumnDefinition, Definition, UnloggedChange


@dataclass(frozen=True)
class ReshapeInput:
    """One table as the source has it, as the target has it, and as the stream remembers it."""

    column_map: ColumnMap
    columns: tuple[BoundColumn, ...]
    wanted: TableSchema  # as we would create it
    found: TableSchema  # as the target has it
    definition: Definition
    source_columns: Mapping[str, ColumnDefinition]  # as the catalog has them now
    key: tuple[str, ...]  # in the target's names
    soft_delete_column: Column | None
    logs_generated: bool
    is_copied: bool  # its rows are about to be copied again
    is_whole: bool  # a copy can give back every row that the stream has written
    is_shared: bool  # other shards have rows in it, and their sources may be ahead of this one or behind it
    keeps_history: bool
    only_needed: bool  # leave alone whatever does not stand in the way of today's rows


@dataclass
class Reshaping:
    """The changes to one table. Columns go by the target's names."""

    found: TableSchema
    columns: dict[str, Column]  # while the rows are written
    final_columns: dict[str, Column] = field(default_factory=dict)  # those that change once more afterwards
    cleared: set[str] = field(default_factory=set)  # columns that lose their values
    renamed: dict[str, str] = field(default_factory=dict)  # columns whose values are set aside under another name
    dropped: list[Constraint] = field(default_factory=list)
    added_first: list[Constraint] = field(default_factory=list)  # before the rows are written
    added_last: list[Constraint] = field(default_factory=list)  # after them
    lost: list[Constraint] = field(default_factory=list)  # the target's own, which can't come back
    has_own_values: bool = False  # which no copy of the source would bring back
    empties: bool = False
    archive: TableName | None = None  # a new table that gets its rows first
    needs_copy: UnloggedChange | None = None  # why the log alone can't fill it afterwards

    @property
    def discarded(self) -> set[str]:
        """The columns whose values are gone afterwards. One that is computed again as it was keeps them."""
        replaced = self.cleared | self.renamed.keys()

        def is_computed_as_before(old: Column, new: Column) -> bool:
            if not (old.generated and new.generated and holds(new.type, old.type)):
                return False
            inputs = mentioned(old.generated.sql, self.found.engine, replaced)
            return not inputs and _without_quotes(old.generated.sql) == _without_quotes(new.generated.sql)

        removed = self.found.by_name.keys() - self.columns.keys()
        old_columns = (self.found.by_name[name] for name in self.cleared)
        return removed | {old.name for old in old_columns if not is_computed_as_before(old, self.columns[old.name])}

    @property
    def retyped(self) -> set[str]:
        """The columns that get another type, or are cleared, set aside or dropped."""
        changed = {
            old.name
            for old in self.found.columns
            if old.name not in self.columns or _declaration(self.columns[old.name]) != _declaration(old)
        }
        return changed | self.cleared | self.renamed.keys()


def reshape(given: ReshapeInput) -> Reshaping:
    return _Reshaper(given).run()


def set_aside(table: TableSchema, column: Column) -> Reshape:
    """Only renames the column. The server takes its indexes and constraints along, so the step shows none."""
    aside = replace(column, name=_name_aside(column.name, table.by_name))
    before = with_constraints(table, ())
    after = replace(before, columns=tuple(aside if other is column else other for other in table.columns))
    return Reshape(Phase.CREATE, before, after, renamed={column.name: aside.name})


def archive_name(table: TableName) -> TableName:
    return TableName(table.schema, f"{cut(table.name, 50)}_old_{uuid4().hex[:8]}")


def _name_aside(name: str, taken: Collection[str]) -> str:
    candidates = (f"{cut(name, 50)}_old_{number}" for number in count(1))
    return next(candidate for candidate in candidates if candidate not in taken)


class _Reshaper:
    def __init__(self, given: ReshapeInput) -> None:
        self.given = given
        self.found = given.found
        self.wanted = given.wanted
        self.definition = given.definition
        self.pairs = given.columns
        self.result = Reshaping(self.found, dict(self.found.by_name))
        self._added = {column.source.name for column in given.column_map.added}
        self._copy_fills_all_rows = given.is_whole and not given.is_shared

    def run(self) -> Reshaping:
        ours = {column.name for column in (*self._leftovers(), *(pair.found for pair in self.pairs)) if column}
        self.result.has_own_values = not self.given.is_whole or bool(self.found.by_name.keys() - ours)
        soft_delete = self.given.soft_delete_column
        if soft_delete and not self.found.column(soft_delete.name):
            self.result.columns[soft_delete.name] = soft_delete
        self._follow_key()
        for pair in self.pairs:
            if pair.found is None:
                self._add(pair)
            elif pair.source.name in self._added:  # it may have any type that holds the stream's own values
                continue
            elif not (pair.found.generated or self._must_compute(pair)):
                self._follow_type(pair, pair.found)
        for pair in self.pairs:  # these depend on the others
            if pair.found and (pair.found.generated or self._must_compute(pair)):
                self._follow_formula(pair, pair.found)
        self._drop_leftover_formulas()
        self._follow_constraints()
        self._relax_columns()
        return self.result

    # Columns

    def _has_changed(self, pair: BoundColumn) -> bool:
        """Whether the source's column has changed since the table was last equal to its source."""
        return self.definition.columns.get(pair.source.name) != self.given.source_columns.get(pair.source.name)

    def _must_compute(self, pair: BoundColumn) -> bool:
        return bool(pair.wanted.generated and not self.given.logs_generated)

    def _leftovers(self) -> list[Column]:
        """The target's columns that the source has dropped."""
        written = {pair.found.name for pair in self.pairs if pair.found}
        names = map(self.given.column_map.target_name, (*self.definition.columns, *self.definition.dropped))
        known = filter(None, map(self.found.column, names))
        return [column for column in known if column.name not in written]

    def _drop_leftover_formulas(self) -> None:
        """A generated column that the source has dropped may fail on new values, or keep an input from changing."""
        for column in self._leftovers():
            holds_others_values = self.given.is_shared or self.given.keeps_history
            is_risky = self.given.is_copied and not self.given.only_needed and not holds_others_values
            if column.generated and (is_risky or self._has_retyped_input(column)):
                self.result.columns.pop(column.name, None)
            elif self._can_stop_computing(column):
                self.result.columns[column.name] = replace(column, generated=None, clause="", nullable=True)

    def _can_stop_computing(self, column: Column) -> bool:
        """Whether it is a formula that a history has only because the log lacks its values. The old ones stay."""
        given = self.given
        is_ours = given.keeps_history and not given.logs_generated and not given.is_shared
        return is_ours and column.clause == "STORED" and not given.only_needed

    def _has_retyped_input(self, column: Column) -> bool:
        assert column.generated
        return bool(mentioned(column.generated.sql, self.found.engine, self.result.retyped))

    def _add(self, pair: BoundColumn) -> None:
        self.result.columns[pair.wanted.name] = _without_default(pair.wanted)
        self._restore_later(pair, pair.wanted.name)
        if pair.source.name in self.definition.columns:
            self._need_copy(pair, "is missing in the target")

    def _need_copy(self, pair: BoundColumn, reason: str) -> None:
        change = UnloggedChange(f"column {pair.source.name!r} {reason}", frozenset({pair.source.name}))
        self.result.needs_copy = self.result.needs_copy or change

    def _restore_later(self, pair: BoundColumn, name: str) -> None:
        """Once its rows have their values, a column can have its default and NOT NULL."""
        wanted = replace(pair.wanted, name=name)
        # Another shard's source may lack the column, and a copy leaves an added one empty where a row is unchanged.
        gets_values = not self.given.is_shared and pair.source.name not in self._added
        if self.given.is_copied and gets_values and not wanted.generated:
            nullable = wanted.nullable or not (self.given.is_whole or self.result.empties)
            self.result.final_columns[name] = replace(
                _without_default(wanted), default=_plain_default(wanted), nullable=nullable
            )

    def _follow_type(self, pair: BoundColumn, old: Column) -> None:
        new = pair.wanted
        may_narrow = self.given.is_copied and not self.given.only_needed and not self.given.is_shared
        takes_source_type = may_narrow and self._is_outdated(pair, old)
        if not (takes_source_type or too_narrow(pair)):
            return
        converted = _converted(old, new)
        if takes_source_type or (old.type.kind, old.type.charset) != (new.type.kind, new.type.charset):
            converted = replace(converted, collation=new.collation, folding=new.folding)
        merges_keys = old.name in self.given.key and converted.folding and converted.collation != old.collation
        converts = only_widens if self.given.is_shared else converts_losslessly
        if converts(old.type, new.type) and not (merges_keys and old.type.kind is Kind.TEXT):
            self.result.columns[old.name] = converted
        else:
            self._discard_values(pair, old)

    def _is_outdated(self, pair: BoundColumn, old: Column) -> bool:
        """Whether a column that is wide enough should still take its source's new type."""
        ours, theirs = (_domains(column) for column in (old, pair.wanted))
        is_left_out = not self.given.is_whole and _domains(pair.source)  # as in a new table that keeps old rows
        # Ours may have a check that the source's has lost.
        if ours - theirs and (theirs or is_left_out or self._has_changed(pair)):
            return True
        if not self._has_changed(pair) or _declaration(old) == _declaration(pair.wanted):
            return False
        # Narrowing would cost a key its rows, and a soft-deleted row its value.
        is_costly = (old.name in self.given.key or not self.given.is_whole) and not self.result.empties
        return not (is_costly and _compare_alike(old, pair.wanted))

    def _discard_values(self, pair: BoundColumn, old: Column) -> None:
        """Gives the column its new type and no values. Values that no copy would bring back are set aside."""
        result = self.result
        name = old.name
        self._need_copy(pair, f"can't keep its values as {pair.wanted.type}")
        if name in self.given.key:
            self._empty()
        if not (self.given.is_whole or result.empties or old.generated):
            aside = _name_aside(name, result.columns)
            result.renamed[name] = aside
            result.columns[aside] = replace(
                old, name=aside, nullable=True, default=None, autoincrement=False, clause=""
            )
        else:
            result.cleared.add(name)
        result.columns[name] = replace(_without_default(pair.wanted), name=name)
        self._restore_later(pair, name)

    def _follow_formula(self, pair: BoundColumn, old: Column) -> None:
        new = pair.wanted
        if not (old.generated and new.generated):
            # The target may compute what another engine's source does, by a formula that someone wrote for it.
            now = self.given.source_columns.get(pair.source.name, ColumnDefinition())
            then = self.definition.columns.get(pair.source.name, now)
            outdated = not (now.formula and old.generated) or (then.is_whole and then.formula != now.formula)
        else:
            differs = _without_quotes(old.generated.sql) != _without_quotes(new.generated.sql) or _declaration(
                old
            ) != _declaration(new)
            outdated = too_narrow(pair) or (differs and self._has_changed(pair)) or self._has_retyped_input(old)
        if outdated and new.generated:  # the target computes it anew
            self.result.cleared.add(old.name)
            self.result.columns[old.name] = replace(new, name=old.name)
        elif outdated:
            self._discard_values(pair, old)

    def _relax_columns(self) -> None:
        """Lifts NOT NULL and GENERATED ALWAYS wherever they would refuse the source's rows."""
        result = self.result
        kept = [*(found for found in constraints_of(self.found) if found not in result.dropped), *result.added_first]
        primary = {name for index in kept if isinstance(index, Index) and index.primary for name in index.columns}
        written = {pair.found.name: pair.wanted for pair in self.pairs if pair.found}
        unwritten = [column for column in self.found.columns if column.name not in written]
        nullable = {column.name for column in unwritten if not (column.default or column.autoincrement)}
        nullable |= {column.name for column in self._leftovers() if column.autoincrement and not column.default}
        if self.given.is_copied or not self.given.only_needed:  # else it stands in the way only once a NULL comes
            nullable |= {name for name, wanted in written.items() if wanted.nullable}
        updated = set() if self.given.only_needed else written.keys() - self.given.key
        for name, column in result.columns.items():
            if name in primary:
                if result.added_first:
                    result.columns[name] = replace(column, nullable=False)
                    result.final_columns.pop(name, None)
            elif name in nullable and not column.nullable and not column.generated:
                result.columns[name] = replace(_without_autoincrement(column), nullable=True)
            elif name in updated and column.clause.startswith("GENERATED ALWAYS"):
                # The source can give it a new value, and we could not.
                result.columns[name] = replace(column, clause=column.clause.replace("ALWAYS", "BY DEFAULT", 1))

    # Keys and constraints

    def _follow_key(self) -> None:
        """A key that the target never had is its owner's to add, unless the table is copied anyway."""
        key = set(self.given.key)
        has_changed = False
        if self.definition.key is not None:
            known = map(self.given.column_map.target_name, self.definition.key)
            copied = key - {column.name for column in self.given.column_map.added}
            has_changed = {name.casefold() for name in known} != {name.casefold() for name in copied}
        gone = obsolete(self.definition.constraints, self.wanted, self.found) if has_changed else []
        staying = replace(self.found, indexes=tuple(index for index in self.found.indexes if index not in gone))
        lacks_key = key and not staying.is_unique(key)
        if lacks_key and (has_changed or self.given.is_copied):
            self._empty()

    def _empty(self) -> None:
        """Rows can't be matched with the source's. What only the target holds is kept in another table."""
        self.result.empties = True
        self.result.needs_copy = UnloggedChange("its key has changed")
        if self.result.has_own_values and not self.given.keeps_history:  # that is emptied only while it has no rows
            self.result.archive = archive_name(self.found.name)

    def _follow_constraints(self) -> None:
        """Drops the constraints that are obsolete or in the way, and adds back afterwards those that still hold."""
        result = self.result
        remembered = self.definition.constraints
        gone = obsolete(remembered, self.wanted, self.found)
        ours = find_copies([*remembered.values(), *describe_constraints(self.wanted).values()], self.found)
        retyped = result.retyped
        disturbed = {name for name in retyped if not self._only_grows(name)}
        leftovers = {column.name for column in self._leftovers()}
        for constraint in constraints_of(self.found):
            used = columns_used(constraint, self.found)
            is_primary = isinstance(constraint, Index) and constraint.primary
            if constraint in gone and not self._is_key_of_other_shards(constraint):
                in_the_way = used & retyped or (is_primary and (result.empties or used & leftovers))
                limits_rows = restricts_rows(constraint) or self.given.is_copied
                must_go = in_the_way or (limits_rows and not self.given.only_needed)
            else:
                is_old_key = is_primary and result.empties and used != set(self.given.key)
                must_go = used & disturbed or is_old_key
            if not must_go:
                continue
            result.dropped.append(constraint)
            successor = self._wanted_copies().get(describe_copy(constraint, self.found).signature)
            if constraint not in ours:
                if self._keeps_kinds(used) and not is_primary:
                    result.added_last.append(constraint)
                else:
                    result.lost.append(constraint)
            elif successor and self._holds_afterwards(successor, is_new=constraint in gone):
                result.added_last.append(successor)
        self._keep_key()

    def _is_key_of_other_shards(self, constraint: Constraint) -> bool:
        is_key = isinstance(constraint, Index) and constraint.is_key and constraint.columns == self.found.key
        return self.given.is_shared and is_key

    def _holds_afterwards(self, constraint: Constraint, *, is_new: bool) -> bool:
        """Only a whole copy leaves no row that is older than today's definition."""
        if self._copy_fills_all_rows or self.result.empties or not restricts_rows(constraint):
            return True
        is_primary = isinstance(constraint, Index) and constraint.primary
        return not is_new and not (is_primary and self.result.renamed)

    def _keep_key(self) -> None:
        """Rows are matched by the key, so it must be there before them."""
        result = self.result
        key = set(self.given.key)

        def is_the_key(constraint: Constraint) -> bool:
            return isinstance(constraint, Index) and constraint.is_key and set(constraint.columns) == key

        remaining = [found for found in constraints_of(self.found) if found not in result.dropped]
        if any(map(is_the_key, remaining)) or not (result.empties or any(map(is_the_key, result.dropped))):
            return
        index = next(filter(is_the_key, self.wanted.indexes), None)
        if index is None:
            return
        if index.primary:  # a table can have only one
            result.dropped += [found for found in remaining if isinstance(found, Index) and found.primary]
        result.added_first.append(index)
        result.added_last = [found for found in result.added_last if found != index]

    def _wanted_copies(self) -> dict[str, Constraint]:
        return {describe_copy(found, self.wanted).signature: found for found in constraints_of(self.wanted)}

    def _only_grows(self, name: str) -> bool:
        """Whether the column keeps its values and how they compare, so that its constraints can stay."""
        old = self.found.by_name[name]
        new = self.result.columns.get(name)
        is_kept = name not in self.result.cleared and name not in self.result.renamed
        if new is None or not is_kept:
            return False
        keeps_its_enum = is_enum(old.type) and {need.name for need in old.needs} == {need.name for need in new.needs}
        return _compare_alike(old, new) and (keeps_its_enum or not (old.needs or new.needs))

    def _keeps_kinds(self, names: set[str]) -> bool:
        columns = self.result.columns
        return all(name in columns and columns[name].type.kind is self.found.by_name[name].type.kind for name in names)


def _without_default(column: Column) -> Column:
    """A column that gives the rows which are there no value, unless it computes one."""
    return column if column.generated else replace(column, nullable=True, default=None, autoincrement=False, clause="")


def _converted(old: Column, new: Column) -> Column:
    """The old column in the new one's type. Its default and auto-increment stay, where they still make sense."""
    converted = replace(old, type=new.type, needs=new.needs, autoincrement=old.autoincrement and new.autoincrement)
    has_plain_types = not (old.type.labels or new.type.labels or old.needs or new.needs)
    if old.type.kind is new.type.kind and has_plain_types:
        return converted
    return replace(converted, default=_plain_default(new), clause="")


def _plain_default(column: Column) -> Default | None:
    """The column's default, if that calls on nothing that the target may lack."""
    default = column.default
    if default is None or column.autoincrement:
        return None
    return default if default.literal is not None or not default.needs else None


def _domains(column: Column) -> set[TableName]:
    return {need.name for need in _all_dependencies(column.needs) if need.kind == "domain"}


def _without_autoincrement(column: Column) -> Column:
    return replace(column, autoincrement=False, clause="") if column.autoincrement and not column.default else column


def _declaration(column: Column) -> object:
    """The column's type and collation, in a form that is the same however a server or our design spells them."""
    collation = column.collation.rpartition(".")[2].strip('"') if column.collation else column.collation
    return column.type, collation, {need.name for need in column.needs if need.kind in ("pg_type", "domain")}


def _compare_alike(old: Column, new: Column) -> bool:
    """Whether equal values in one are equal in the other, and come back the same."""

    def traits(column: Column) -> object:
        padded_length = column.type.length if Trait.PADDED in column.type.traits else 0
        return column.type.kind, padded_length, column.type.base, column.folding

    return traits(old) == traits(new)


def _all_dependencies(needs: tuple[Dependency, ...]) -> list[Dependency]:
    return [found for need in needs for found in (need, *_all_dependencies(need.needs))]


def _without_quotes(sql: str) -> str:
    return "".join(sql.replace('"', "").replace("`", "").split())
