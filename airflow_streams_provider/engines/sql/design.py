"""Turns a source's tables into the ones that a target would create, and says what they would lack."""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Final

import pyarrow as pa

from ...core.collations import matches_as_loosely
from ...core.dialect import Draft
from ...core.findings import Finding, Severity
from ...core.names import derived
from ...core.schema import Check, Column, Default, Folding, ForeignKey, Index, IndexPart, TableName, TableSchema
from ...core.sqltext import tokens
from ...core.state import TargetState
from ...core.types import MOMENTS, NUMBERS, DataType, Kind, Trait, integer
from ..values.conversion_errors import ConversionError
from ..values.convert import LOOSE_TEXT, converter
from ..values.forms import as_text
from .syntax import Syntax

_INDEX_RULES: Final = ("EXCLUDE", "DEFERRABLE", "NULLS NOT DISTINCT")  # what the neutral model of an index omits
ANOTHER_DEFINITION: Final = (
    "Change it with types, columns or indexes=False, read it through a query, which copies no constraints, "
    "or create it yourself."
)


class Designer(ABC):
    """Within one engine a table keeps its own definition; across engines it is rebuilt from the neutral model."""

    family: frozenset[str]  # the engines whose types are this one's
    indexes_expressions = True
    defers_references = True
    counts_decimals = False
    keeps_comments = False

    def __init__(self, syntax: Syntax, state: TargetState, owners: Mapping[TableName, TableName]) -> None:
        """`owners` gives the table behind each name that an index or a constraint can't take."""
        self.syntax, self.state = syntax, state
        self.findings: list[Finding] = []
        self._owners = {(name.schema, name.name.casefold()): table for name, table in owners.items()}

    @abstractmethod
    def fit(self, name: str) -> str:
        """The name, cut to this engine's limit."""

    @abstractmethod
    def parse_type(self, native: str) -> DataType: ...

    @abstractmethod
    def map_type(self, source: DataType) -> DataType:
        """The type of this engine that loses nothing of another's."""

    @abstractmethod
    def clock(self, of: DataType) -> str:
        """The default that gives the current date or time."""

    def fold_column(self, name: str) -> str:
        return name.lower()

    def keep_column(self, draft: Draft, column: Column) -> Column:
        """A column from the same family."""
        return column

    def adjust_column(self, draft: Draft, column: Column) -> Column:
        """The last word on a column that was rebuilt."""
        return column

    def adjust_tables(self, tables: list[TableSchema]) -> list[TableSchema]:
        """The last word on all columns, once indexes and foreign keys are known."""
        return tables

    def keep_index(self, draft: Draft, index: Index) -> Index | None:
        return index

    def keep_check(self, draft: Draft, check: Check) -> Check | None:
        return check

    def adjust_index(self, index: Index, table: TableSchema) -> Index | None:
        return replace(index, parts=tuple(replace(part, prefix=None) for part in index.parts))

    def index_name(self, draft: Draft, index: Index) -> str:
        return "" if index.primary and not index.definition else self.free_name(draft, index.name, index.columns)

    def design(self, drafts: Sequence[Draft]) -> list[TableSchema]:
        for draft in drafts:
            self._owners[draft.table.name.schema, draft.table.name.name.casefold()] = TableName("", "")
        self._claimed: set[tuple[str, str]] = set()
        tables = {draft.table.name: self._table(draft) for draft in drafts}
        self._sources = {draft.table.name: draft.table for draft in drafts}
        return self.adjust_tables([self._with_possible_keys(table, tables) for table in tables.values()])

    def with_counter_positions(self, table: TableSchema) -> TableSchema:
        """Each counter starts where the source's stands, or where that of the table which it replaces does."""
        replaced, columns = self.state.tables.get(table.name), []
        for source, column in zip(self._sources[table.name].columns, table.columns, strict=True):
            old = replaced.schema.column(column.name) if replaced and column.autoincrement else None
            low, high = column.type.bounds or (-math.inf, math.inf)
            issued = [source.last_issued, old.last_issued if old else None]
            held = [value for value in issued if value is not None and low <= value <= high]
            position = max(held, default=None) if column.uses_sequence else None
            columns.append(column if position == column.last_issued else replace(column, last_issued=position))
        return replace(table, columns=tuple(columns))

    def can_refer(self, child: Column, parent: Column) -> bool:
        return True

    def _with_possible_keys(self, table: TableSchema, tables: Mapping[TableName, TableSchema]) -> TableSchema:
        keys = []
        for key in table.foreign_keys:
            parent = tables[key.parent]
            pairs = zip(key.columns, key.parent_columns, strict=True)
            fitting = all(self.can_refer(table.by_name[a], parent.by_name[b]) for a, b in pairs)
            if stricter := self._stricter_column(key, table, parent):
                self.warn(
                    table.name,
                    f"The {key} is left out: in {stricter!r} the source's collation lets a child be spelled unlike "
                    "its parent, in case, accents or trailing spaces, and the target's does not.",
                )
            elif fitting and parent.is_unique(key.parent_columns):
                keys.append(key)
            else:
                self.warn(table.name, f"The {key} is left out: the target can't enforce it on these columns.")
        return replace(table, foreign_keys=tuple(keys))

    def _stricter_column(self, key: ForeignKey, child: TableSchema, parent: TableSchema) -> str | None:
        """A column in which the copied key would refuse values that the source's allows."""

        def source_of(table: TableSchema, name: str) -> Column:
            return self._sources[table.name].columns[list(table.by_name).index(name)]

        for name, referenced in zip(key.columns, key.parent_columns, strict=True):
            ours, theirs = source_of(child, name), source_of(parent, referenced)
            # Values of one fixed length can't differ in their trailing spaces alone.
            padded = Trait.PADDED in ours.type.traits & theirs.type.traits and ours.type.length == theirs.type.length
            if padded and Folding.LETTERS not in theirs.folding:
                continue
            if not matches_as_loosely(parent.by_name[referenced], theirs):
                return name
        return None

    def warn(self, table: TableName, message: str) -> None:
        self.findings.append(Finding(Severity.WARNING, table, message))

    def is_native(self, draft: Draft) -> bool:
        return draft.table.engine == self.syntax.engine

    def free_name(self, draft: Draft, name: str, columns: Sequence[str]) -> str:
        """The source's name where it is free in the whole schema, else one derived from the table's."""
        table = draft.table.name
        slot = (table.schema, name.casefold())
        keeps = self.is_native(draft) and name and draft.origin.name == table.name and slot not in self._claimed
        if not keeps or self._owners.get(slot, table) != table:
            return derived(table.name, name or "_".join(columns))
        self._claimed.add(slot)
        return name

    def _table(self, draft: Draft) -> TableSchema:
        source = draft.table
        columns = tuple(self._column(draft, column) for column in source.columns)
        for name, count in Counter(self.fold_column(column.name) for column in columns).items():
            if count > 1:
                problem = f"{count} columns would be named {name!r} in the target. Rename one in a query."
                self.findings.append(Finding(Severity.ERROR, source.name, problem))
        options = source.options if source.engine in self.family else ""
        table = replace(source, engine=self.syntax.engine, columns=columns, options=options, transactional=True)
        if not self.keeps_comments and (source.comment or any(column.comment for column in columns)):
            self.warn(source.name, "Its comments are not copied.")
        return replace(
            table,
            indexes=tuple(filter(None, (self._index(draft, table, index) for index in source.indexes))),
            checks=tuple(filter(None, (self._check(draft, table, check) for check in source.checks))),
            foreign_keys=tuple(filter(None, (self._foreign_key(draft, key) for key in source.foreign_keys))),
        )

    def _column(self, draft: Draft, column: Column) -> Column:
        if column.name in draft.types:
            return self.rebuilt(draft, column, self.parse_type(draft.types[column.name]))
        if draft.table.engine in self.family:
            return self.keep_column(draft, column)
        return self.mapped(draft, column)

    def mapped(self, draft: Draft, column: Column) -> Column:
        source, mapped = column.type, self.map_type(column.type)
        named = f"Column {column.name!r} ({source.native[:60]})"
        if (
            source.kind is Kind.OTHER
            or Trait.OPAQUE in source.traits
            or (source.kind is Kind.INTERVAL and mapped.kind is not Kind.INTERVAL)
        ):
            form = "bytes" if source.kind is Kind.BYTES else "text"
            self.warn(draft.table.name, f"{named} has no counterpart here, and travels as its {form}.")
        elif column.autoincrement and mapped.kind is Kind.DECIMAL and not self.counts_decimals:
            mapped = self.map_type(integer("", 64))
            self.warn(draft.table.name, f"{named} becomes {mapped}, so that it counts. A larger value fails the write.")
        elif Trait.ANY in source.traits:
            self.warn(draft.table.name, f"Column {column.name!r} holds values of several types, which become {mapped}.")
        elif any(need.kind == "domain" for need in column.needs):
            self.warn(draft.table.name, f"{named} becomes {mapped}, without the domain's checks and default.")
        elif source.labels is not None:
            self.warn(draft.table.name, f"{named} becomes {mapped}, which takes other values than its labels too.")
        return self.rebuilt(draft, column, mapped)

    def rebuilt(self, draft: Draft, column: Column, of: DataType) -> Column:
        table, name = draft.table.name, self.fit(column.name)
        if name != column.name:
            self.warn(table, f"Column {column.name!r} is named {name!r} in the target, which can't take its name.")
        if column.generated:
            self.warn(table, f"Column {name!r} is generated in the source. The copy holds its values, not its formula.")
        elif "ON UPDATE" in column.clause:
            self.warn(table, f"Column {name!r} is not updated by the clock here, as it is in the source.")
        counter = column.autoincrement and (of.kind is Kind.INTEGER or (of.kind is Kind.DECIMAL and of.scale == 0))
        default = None if counter else self.translated_default(table, column, of)
        return self.adjust_column(draft, Column(name, of, column.nullable, default, counter, comment=column.comment))

    def translated_default(self, table: TableName, column: Column, of: DataType) -> Default | None:
        default = column.default
        if default is None:
            return None
        if default.clock and of.kind in MOMENTS:
            return Default(self.clock(of), clock=True)
        if default.literal is not None:
            with suppress(ConversionError):
                return self.literal_default(_canonical(default.literal, column.type, of), of)
        self.warn(table, f"The default of column {column.name!r}, {default.sql}, has no translation and is left out.")
        return None

    def literal_default(self, text: str, of: DataType) -> Default:
        if of.kind is Kind.BYTES:
            return Default(f"x'{text[2:]}'", text)
        return Default(text.upper() if of.kind is Kind.BOOLEAN else self.syntax.constant(text, of), literal=text)

    def _translator(self, draft: Draft, table: TableSchema) -> Callable[..., str | None]:
        from .expressions import translate  # sqlglot is slow to import, and most tables have no expression

        return lambda sql, **how: translate(sql, draft.table, table, self.syntax, **how)

    def _index(self, draft: Draft, table: TableSchema, index: Index) -> Index | None:
        kept = None
        if draft.table.engine in self.family and not draft.types.keys() & index.columns:
            kept = self.keep_index(draft, index)
        kept = kept or self._rebuilt_index(draft, table, index)
        if kept is None:
            what = f"{index.method + ' ' if index.method else ''}{'unique ' * index.unique}index {index.name}"
            self.warn(table.name, f"The {what} has no translation and is left out.")
        return kept and replace(kept, name=self.index_name(draft, kept))

    def _rebuilt_index(self, draft: Draft, table: TableSchema, index: Index) -> Index | None:
        plain = index.where is None and len(index.columns) == len(index.parts)
        if index.method not in (None, "hash") or not (plain or self.indexes_expressions):
            return None
        parts = [IndexPart(p.column and self.fit(p.column), None, p.prefix, p.descending) for p in index.parts]
        where = None
        if not plain:
            translate = self._translator(draft, table)
            for at, part in enumerate(index.parts):
                if part.expression:
                    parts[at] = replace(parts[at], expression=translate(part.expression, condition=False, exact=False))
            where = index.where and translate(index.where, exact=False)
            if (index.where and not where) or not all(part.column or part.expression for part in parts):
                return None
        rebuilt = self.adjust_index(Index(index.name, tuple(parts), index.unique, index.primary, where), table)
        if rebuilt:
            self._warn_of_lost_rules(draft, index, table)
        return rebuilt

    def _warn_of_lost_rules(self, draft: Draft, index: Index, table: TableSchema) -> None:
        named = "primary key" if index.primary else f"index {index.name or ', '.join(index.columns)}"
        words = " ".join(token.word for token in tokens(index.definition or "", draft.table.engine))
        if lost := [rule for rule in _INDEX_RULES if f" {rule} " in f" {words} "]:
            self.warn(table.name, f"The {named} is copied without {' and '.join(lost)}.")
        folded = [
            name
            for part in index.parts
            if (name := part.column)
            and (Folding.LETTERS in draft.table.by_name[name].folding or (part.collation or "").upper() == "NOCASE")
            and draft.table.by_name[name].type.labels is None
            and not table.by_name[self.fit(name)].folding
        ]
        if index.unique and folded:
            self.warn(table.name, f"The {named} tells 'a' from 'A' in {', '.join(folded)}; the source's does not.")

    def _check(self, draft: Draft, table: TableSchema, check: Check) -> Check | None:
        if self.is_native(draft):
            kept = self.keep_check(draft, check)
        else:
            sql = self._translator(draft, table)(check.sql) if check.validated else None
            kept = Check(self.fit(check.name), sql) if sql else None
        if kept is None:
            self.warn(table.name, f"The check {check.name or check.sql} has no translation and is left out.")
        return kept

    def _foreign_key(self, draft: Draft, key: ForeignKey) -> ForeignKey | None:
        if self.is_native(draft):
            return replace(key, name=self.foreign_key_name(draft, key))
        if not key.validated:
            self.warn(key.table, f"The {key} is left out: the source has not validated it.")
            return None
        columns, parent_columns = (tuple(map(self.fit, names)) for names in (key.columns, key.parent_columns))
        delete, update = (re.sub(r" \(.*", "", action) for action in (key.on_delete, key.on_update))
        name = self.foreign_key_name(draft, key)
        deferral = key.deferral if self.defers_references else ""
        lost = [key.deferral] * (deferral != key.deferral) + ["MATCH FULL"] * (key.match_full and len(columns) > 1)
        lost += ["its list of columns to set"] * (delete != key.on_delete)
        if lost:
            self.warn(key.table, f"The {key} is copied without {' and '.join(lost)}.")
        return ForeignKey(name, key.table, columns, key.parent, parent_columns, delete, update, deferral=deferral)

    def foreign_key_name(self, draft: Draft, key: ForeignKey) -> str:
        return self.fit(key.name) or derived(key.table.name, *key.columns, key.parent.name)


def _canonical(literal: str, source: DataType, of: DataType) -> str:
    """A default's value, checked like a row's."""
    if of.kind in NUMBERS:
        literal = {"true": "1", "false": "0"}.get(literal.lower(), literal)
    is_hex = source.kind is Kind.BYTES and literal.startswith("\\x")
    read_as = source if source.kind is Kind.BITS else LOOSE_TEXT
    if source.kind is Kind.INSTANT:
        read_as = replace(read_as, kind=Kind.INSTANT)
    value = converter(read_as, of)(pa.array([bytes.fromhex(literal[2:]) if is_hex else literal]))
    return f"\\x{value[0].as_py().hex()}" if of.kind is Kind.BYTES else str(as_text(value)[0].as_py())
