"""Turns a source's tables into the ones that a target would create, and says what they would lack."""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Final

from ...core.collations import matches_as_loosely
from ...core.dialect import Draft
from ...core.enums import ENUM, is_enum
from ...core.findings import Finding, error, warning
from ...core.names import derived
from ...core.remedies import LEAVE_COLUMN_OUT, RENAME_COLUMN, Remedy
from ...core.schema import Check, Column, Default, Folding, ForeignKey, Index, IndexPart, TableName, TableSchema
from ...core.sqltext import mentioned, tokens
from ...core.state import TargetState
from ...core.types import MOMENTS, DataType, Kind, Trait, integer, is_list, without_list
from ..values.conversion_errors import ConversionError
from ..values.defaults import default_not_copied, translated_literal
from .syntax import Syntax

_INDEX_RULES: Final = ("EXCLUDE", "DEFERRABLE", "NULLS NOT DISTINCT")  # what the neutral model of an index omits
_NO_TABLE: Final = TableName("", "")  # the owner of a name that no table's index or constraint may take
_SAME_MEANING: Final = {(Kind.INTEGER, Kind.BOOLEAN), (Kind.BOOLEAN, Kind.INTEGER), (Kind.INTEGER, Kind.DECIMAL)}
# For a table that the target would refuse to create.
FOR_A_REFUSED_DEFINITION: Final = (
    Remedy("change it with types", uses="types"),
    Remedy("leave columns out with columns", uses="columns"),
    Remedy("set indexes=False", {"indexes": False}),
    Remedy("read it through a query, which copies no constraints", uses="query"),
    Remedy("create it yourself"),
)


class Designer(ABC):
    """Designs the tables of one plan. An engine subclasses it, and overrides the hooks that it needs.

    Within one family of engines, a table keeps its own definition, which the `keep_` hooks see. Across engines it is
    rebuilt from the neutral model, and the `adjust_` hooks see the result. What a copy lacks is added to `findings`.
    """

    family: frozenset[str]  # the engines whose types are this one's, itself among them
    has_expression_indexes = True  # whether an index may have expressions, or a WHERE
    has_deferrable_keys = True  # whether a foreign key may be DEFERRABLE
    has_decimal_autoincrement = False  # whether a decimal column may be auto-increment
    keeps_comments = False  # whether comments on tables and columns are copied
    has_enums = False  # whether it implements `enum_column`. Else a column for which "enum" is chosen is text.
    replaces_tables = False  # whether the tables that the target has are about to be dropped

    def __init__(self, syntax: Syntax, state: TargetState, owners: Mapping[TableName, TableName]) -> None:
        """`owners` has the names that the target's indexes and constraints have taken, each with its table."""
        self.syntax = syntax
        self.state = state
        self.findings: list[Finding] = []
        self._owners = {_folded(name): table for name, table in owners.items()}
        self._claimed: set[tuple[str, str]] = set()  # the names that `free_name` has handed out as they were
        self._sources: dict[TableName, TableSchema] = {}  # by the target's name

    # What each engine must say

    @abstractmethod
    def fit(self, name: str) -> str:
        """The name, cut to this engine's limit."""

    @abstractmethod
    def parse_type(self, native: str) -> DataType:
        """The type that the user wrote in `types`, in this engine's SQL."""

    @abstractmethod
    def map_type(self, source: DataType) -> DataType:
        """The type of this engine that holds every value of another engine's type."""

    @abstractmethod
    def current_time_default(self, of: DataType) -> str:
        """The default that gives a column of this type the current date or time."""

    # Hooks

    def column_name_key(self, name: str) -> str:
        """A form of a column's name that is equal for two names which this engine takes for the same."""
        return name.lower()

    def keep_column(self, draft: Draft, column: Column) -> Column:
        """A column from the same family, as this server can have it."""
        return column

    def without_rules(self, draft: Draft, column: Column) -> Column:
        """A column from the same family, for a table that keeps old rows: it holds values, and computes none.

        A formula would give an old row a value that it never had, or fail on it, and would outlive its column.
        """
        found = self._column_in_target(draft.table.name, column.name)
        is_plain_formula = column.generated and column.generated.sql and (column.type.native or draft.table.loose)
        if not is_plain_formula or (found and found.generated):  # that one is checked against the source's formula
            return column
        return replace(column, generated=None, clause="")

    def enum_column(self, draft: Draft, column: Column) -> Column:
        """Another engine's enum, as one of this engine. `enum_labels` gives its labels."""
        return self.mapped(draft, column)

    def why_label_is_impossible(self, label: str) -> str | None:
        """Why an enum of this engine can't have this label, if so."""
        return None

    def adjust_column(self, draft: Draft, column: Column) -> Column:
        """A rebuilt column, as this engine can have it."""
        return column

    def adjust_tables(self, tables: list[TableSchema]) -> list[TableSchema]:
        """The finished tables. This is the place for changes that depend on indexes and foreign keys."""
        return tables

    def keep_index(self, draft: Draft, index: Index) -> Index | None:
        """An index from the same family, as this server can have it. None has it rebuilt from the neutral model."""
        return index

    def keep_check(self, draft: Draft, check: Check) -> Check | None:
        """A check from the same engine, as this server can have it. None leaves it out, with a warning."""
        return check

    def adjust_index(self, index: Index, table: TableSchema) -> Index | None:
        """A rebuilt index, as this engine can have it. None leaves it out, with a warning."""
        return replace(index, parts=tuple(replace(part, prefix=None) for part in index.parts))

    def index_name(self, draft: Draft, index: Index) -> str:
        """The index's name in the target. An empty one leaves the choice to the server."""
        if index.primary and not index.definition:
            return ""
        return self.free_name(draft, index.name, index.columns)

    def foreign_key_name(self, draft: Draft, key: ForeignKey) -> str:
        """The foreign key's name in the target."""
        return self.fit(key.name) or derived(key.table.name, *key.columns, key.parent.name)

    def can_refer(self, child: Column, parent: Column) -> bool:
        """Whether this engine allows a foreign key between these two designed columns."""
        return True

    # Tables

    def design(self, drafts: Sequence[Draft]) -> list[TableSchema]:
        """The tables as this engine would create them, with one column for each of the draft's."""
        drafts = list(map(self._with_enums_to_make, drafts))
        for draft in drafts:
            self._owners[_folded(draft.table.name)] = _NO_TABLE
        self._claimed = set()
        self._sources = {draft.table.name: draft.table for draft in drafts}
        tables = {draft.table.name: self._table(draft) for draft in drafts}
        return self.adjust_tables([self._with_enforceable_keys(table, tables) for table in tables.values()])

    def is_native(self, draft: Draft) -> bool:
        """Whether the source is this very engine, so that its SQL can be kept."""
        return draft.table.engine == self.syntax.engine

    def free_name(self, draft: Draft, name: str, columns: Sequence[str]) -> str:
        """For an index or constraint: the source's name if it is free in the schema, else one made from the table's."""
        table = draft.table.name
        folded = _folded(TableName(table.schema, name))
        is_same_table = self.is_native(draft) and draft.origin.name == table.name
        is_free = folded not in self._claimed and self._owners.get(folded, table) == table
        if name and is_same_table and is_free:
            self._claimed.add(folded)
            return name
        return derived(table.name, name or "_".join(columns))

    def with_sequence_positions(self, table: TableSchema) -> TableSchema:
        """The table, with each sequence at the higher of its positions in the source and in the table it replaces."""
        replaced = self.state.tables.get(table.name)
        columns = []
        for source, column in zip(self._sources[table.name].columns, table.columns, strict=True):
            old = replaced.schema.column(column.name) if replaced and column.autoincrement else None
            low, high = column.type.bounds or (-math.inf, math.inf)
            positions = [source.last_issued, old.last_issued if old else None]
            fitting = [value for value in positions if value is not None and low <= value <= high]
            position = max(fitting, default=None) if column.uses_sequence else None
            columns.append(column if position == column.last_issued else replace(column, last_issued=position))
        return replace(table, columns=tuple(columns))

    def _table(self, draft: Draft) -> TableSchema:
        source = draft.table
        columns = tuple(self._column(draft, column) for column in source.columns)
        self._refuse_equal_names(source.name, columns)
        options = source.options if source.engine in self.family else ""
        table = replace(source, engine=self.syntax.engine, columns=columns, options=options, transactional=True)
        if not self.keeps_comments and (source.comment or any(column.comment for column in columns)):
            self.findings.append(warning("comment_not_copied", source.name, "Its comments are not copied."))
        indexes = [self._index(draft, table, index) for index in source.indexes]
        checks = [self._check(draft, table, check) for check in source.checks]
        foreign_keys = [self._foreign_key(draft, key) for key in source.foreign_keys]
        return replace(
            table,
            indexes=tuple(filter(None, indexes)),
            checks=tuple(filter(None, checks)),
            foreign_keys=tuple(filter(None, foreign_keys)),
        )

    def _refuse_equal_names(self, table: TableName, columns: Sequence[Column]) -> None:
        remedies = (
            replace(RENAME_COLUMN, action="give one another name with Table(..., rename=)"),
            replace(LEAVE_COLUMN_OUT, action="leave one out with columns"),
            "rename one in the source",
        )
        for name, count in Counter(self.column_name_key(column.name) for column in columns).items():
            if count > 1:
                problem = f"{count} columns would be named {name!r} in the target."
                self.findings.append(error("column_names_collide", table, problem, *remedies, column=name))

    # Columns

    def _with_enums_to_make(self, draft: Draft) -> Draft:
        """An enum from the same family is kept as it is, like any other column."""
        makes_enums = self.has_enums and draft.table.engine not in self.family
        return draft.with_enums(draft.enums if makes_enums else ())

    def enum_in_target(self, table: TableName, name: str) -> Column | None:
        """The target's column, if it is an enum already and its table stays."""
        column = self._column_in_target(table, name)
        return column if column and is_enum(column.type) else None

    def _column_in_target(self, table: TableName, name: str) -> Column | None:
        found = None if self.replaces_tables else self.state.tables.get(table)
        return found.schema.column(self.fit(name)) if found else None

    def enum_labels(self, draft: Draft, column: Column, old: Sequence[str]) -> tuple[str, ...]:
        """The source's labels, among the `old` ones of the target's enum. Those stay, since rows may have them."""
        labels = list(old)
        next_place = 0
        for label in column.type.labels or ():
            if reason := self.why_label_is_impossible(label):
                self._refuse_label(draft, column, label, reason)
                continue
            if label not in labels:
                labels.insert(next_place, label)
            next_place = labels.index(label) + 1
        return tuple(labels)

    def _refuse_label(self, draft: Draft, column: Column, label: str, reason: str) -> None:
        problem = f"Column {column.name!r} can't be an enum with the label {label!r}: {reason}."
        remedies = Remedy("give it a text type with Table(types=)", uses="types"), "change the label in the source"
        name = self.fit(column.name)
        self.findings.append(error("enum_label_impossible", draft.table.name, problem, *remedies, column=name))

    def _column(self, draft: Draft, column: Column) -> Column:
        if draft.types.get(column.name) == ENUM:
            return self.enum_column(draft, column)
        if column.name in draft.types:
            return self.rebuilt(draft, column, self.parse_type(draft.types[column.name]))
        has_neutral_type = column.computed is not None
        if draft.table.engine in self.family and not has_neutral_type:
            return self.keep_column(draft, self.without_rules(draft, column) if draft.keeps_old_rows else column)
        return self.mapped(draft, column)

    def mapped(self, draft: Draft, column: Column) -> Column:
        """The column, rebuilt with the type that `map_type` gives. Warns of what that type lacks."""
        source, mapped = column.type, self.map_type(column.type)
        if is_list(source) and not mapped.element:
            mapped = self.map_type(without_list(source))
        named = f"Column {column.name!r} ({source.native[:60]})"
        is_engines_own = (
            source.kind is Kind.OTHER and not is_list(source) and not is_list(mapped)
        ) or Trait.OPAQUE in source.traits
        loses_interval = source.kind is Kind.INTERVAL and mapped.kind is not Kind.INTERVAL

        def warn(code: str, problem: str) -> None:
            self.findings.append(warning(code, draft.table.name, problem, column=self.fit(column.name)))

        if is_engines_own or loses_interval:
            form = "bytes" if source.kind is Kind.BYTES else "text"
            warn("type_without_counterpart", f"{named} has no counterpart in the target, and is copied as {form}.")
        elif column.autoincrement and mapped.kind is Kind.DECIMAL and not self.has_decimal_autoincrement:
            mapped = self.map_type(integer("", 64))
            warn(
                "type_narrowed",
                f"{named} becomes {mapped}, so that it can be auto-increment. A larger value fails the write.",
            )
        elif Trait.ANY in source.traits:
            warn("mixed_types", f"Column {column.name!r} holds values of several types, which become {mapped}.")
        elif any(need.kind == "domain" for need in column.needs):
            warn("domain_not_copied", f"{named} becomes {mapped}, without the domain's checks and default.")
        elif source.labels is not None:
            warn("labels_not_enforced", f"{named} becomes {mapped}, which takes other values than its labels too.")
        return self.rebuilt(draft, column, mapped)

    def rebuilt(self, draft: Draft, column: Column, of: DataType) -> Column:
        """A new column of this type, with those of the source column's properties that any engine can have."""
        table, name = draft.table.name, self.fit(column.name)
        if name != column.name:
            problem = f"Column {column.name!r} is named {name!r} in the target, which can't take its name."
            self.findings.append(warning("column_renamed", table, problem, column=name))
        if column.generated:
            problem = f"Column {name!r} is generated in the source. The copy holds its values, not its formula."
            self.findings.append(warning("formula_not_copied", table, problem, column=name))
        elif "ON UPDATE" in column.clause:
            problem = f"The ON UPDATE CURRENT_TIMESTAMP of column {name!r} is not copied."
            self.findings.append(warning("on_update_not_copied", table, problem, column=name))
        is_whole_number = of.kind is Kind.INTEGER or (of.kind is Kind.DECIMAL and of.scale == 0)
        autoincrement = column.autoincrement and is_whole_number
        default = None if autoincrement else self.translated_default(draft.table, column, of)
        rebuilt = Column(name, of, column.nullable, default, autoincrement, comment=column.comment)
        return self.adjust_column(draft, rebuilt)

    def translated_default(self, table: TableSchema, column: Column, of: DataType) -> Default | None:
        """The column's default for its new type, if it is a constant or the current time. Warns of any other."""
        default = column.default
        if default is None:
            return None
        if default.clock and of.kind in MOMENTS:
            return Default(self.current_time_default(of), clock=True)
        if default.literal is not None:
            with suppress(ConversionError):
                return self.literal_default(translated_literal(default.literal, column.type, table.engine, of), of)
        self.findings.append(default_not_copied(table.name, column.name, default, target_column=self.fit(column.name)))
        return None

    def literal_default(self, text: str, of: DataType) -> Default:
        """The default for a constant, which is given as canonical text."""
        if of.kind is Kind.BYTES:
            return Default(f"x'{text[2:]}'", literal=text)
        if of.kind is Kind.BOOLEAN:
            return Default(text.upper(), literal=text)
        return Default(self.syntax.constant(text, of), literal=text)

    # Indexes and checks

    def _translated(
        self, sql: str, draft: Draft, table: TableSchema, *, condition: bool = True, exact: bool = True
    ) -> str | None:
        from .expressions import translate  # sqlglot is slow to import, and most tables have no expression

        for name in self._retyped_in(draft, sql):
            if not _compares_alike(draft.table.by_name[name].type, table.by_name[self.fit(name)].type):
                return None
        return translate(sql, draft.table, table, self.syntax, condition=condition, exact=exact)

    def _retyped_in(self, draft: Draft, *expressions: str | None) -> set[str]:
        """The columns with a chosen type that these use. Such SQL is translated even within one engine."""
        if not draft.types:
            return set()
        return {name for sql in expressions if sql for name in mentioned(sql, draft.table.engine, draft.types)}

    def _index(self, draft: Draft, table: TableSchema, index: Index) -> Index | None:
        designed = None
        expressions = (index.where, *(part.expression for part in index.parts))
        has_overridden_type = draft.types.keys() & index.columns or self._retyped_in(draft, *expressions)
        if draft.table.engine in self.family and not has_overridden_type:
            designed = self.keep_index(draft, index)
        if designed is None:
            designed = self._rebuilt_index(draft, table, index)
        if designed is None:
            words = [index.method, "unique" if index.unique else None, f"index {index.name}"]
            problem = f"The {' '.join(filter(None, words))} has no translation and is left out."
            self.findings.append(warning("index_not_copied", table.name, problem))
            return None
        return replace(designed, name=self.index_name(draft, designed))

    def _rebuilt_index(self, draft: Draft, table: TableSchema, index: Index) -> Index | None:
        if index.method not in (None, "hash"):
            return None
        is_plain = index.where is None and len(index.columns) == len(index.parts)
        if not is_plain and not self.has_expression_indexes:
            return None
        parts = tuple(self._rebuilt_part(draft, table, part) for part in index.parts)
        if not all(part.column or part.expression for part in parts):
            return None
        where = None
        if index.where:
            where = self._translated(index.where, draft, table, exact=False)
            if not where:
                return None
        rebuilt = self.adjust_index(Index(index.name, parts, index.unique, index.primary, where), table)
        if rebuilt:
            self._warn_of_lost_rules(draft, index, table)
        return rebuilt

    def _rebuilt_part(self, draft: Draft, table: TableSchema, part: IndexPart) -> IndexPart:
        """It has neither a column nor an expression if its expression has no translation."""
        column = self.fit(part.column) if part.column else None
        expression = None
        if part.expression:
            expression = self._translated(part.expression, draft, table, condition=False, exact=False)
        return IndexPart(column, expression, part.prefix, part.descending)

    def _warn_of_lost_rules(self, draft: Draft, index: Index, table: TableSchema) -> None:
        named = "primary key" if index.primary else f"index {index.name or ', '.join(index.columns)}"
        words = " ".join(token.word for token in tokens(index.definition or "", draft.table.engine))
        if lost := [rule for rule in _INDEX_RULES if f" {rule} " in f" {words} "]:
            problem = f"The {named} is copied without {' and '.join(lost)}."
            self.findings.append(warning("index_weakened", table.name, problem))
        if index.unique and (columns := self._now_case_sensitive(draft, index, table)):
            problem = f"The {named} is case-sensitive in {', '.join(columns)}; the source's is not."
            column = self.fit(columns[0]) if len(columns) == 1 else None
            self.findings.append(warning("index_case_sensitive", table.name, problem, column=column))

    def _now_case_sensitive(self, draft: Draft, index: Index, table: TableSchema) -> list[str]:
        """The index's columns that are case-insensitive in the source, and not in the copy."""
        found = []
        for part in index.parts:
            if not part.column:
                continue
            source, copy = draft.table.by_name[part.column], table.by_name[self.fit(part.column)]
            ignores_case = Folding.LETTERS in source.folding or (part.collation or "").upper() == "NOCASE"
            if ignores_case and source.type.labels is None and not copy.folding:
                found.append(part.column)
        return found

    def _check(self, draft: Draft, table: TableSchema, check: Check) -> Check | None:
        designed = None
        if self.is_native(draft) and not self._retyped_in(draft, check.sql):
            designed = self.keep_check(draft, check)
        elif check.validated and (sql := self._translated(check.sql, draft, table)):
            designed = Check(self.fit(check.name), sql)
        if designed is None:
            problem = f"The check {check.name or check.sql} has no translation and is left out."
            self.findings.append(warning("check_not_copied", table.name, problem))
        return designed

    # Foreign keys

    def _foreign_key(self, draft: Draft, key: ForeignKey) -> ForeignKey | None:
        if self.is_native(draft):
            return replace(key, name=self.foreign_key_name(draft, key))
        if not key.validated:
            self._leave_out(key.table, key, "the source has not validated it")
            return None
        rebuilt = ForeignKey(
            name=self.foreign_key_name(draft, key),
            table=key.table,
            columns=tuple(map(self.fit, key.columns)),
            parent=key.parent,
            parent_columns=tuple(map(self.fit, key.parent_columns)),
            on_delete=_without_column_list(key.on_delete),
            on_update=_without_column_list(key.on_update),
            deferral=key.deferral if self.has_deferrable_keys else "",
        )
        lost = []
        if rebuilt.deferral != key.deferral:
            lost.append(key.deferral)
        if key.match_full and len(key.columns) > 1:
            lost.append("MATCH FULL")
        if rebuilt.on_delete != key.on_delete:
            lost.append("its list of columns to set")
        if lost:
            problem = f"The {key} is copied without {' and '.join(lost)}."
            self.findings.append(warning("foreign_key_weakened", key.table, problem))
        return rebuilt

    def _with_enforceable_keys(self, table: TableSchema, tables: Mapping[TableName, TableSchema]) -> TableSchema:
        """Without the foreign keys that the target can't have, or that would refuse rows which the source holds."""
        kept = []
        for key in table.foreign_keys:
            parent = tables[key.parent]
            pairs = zip(key.columns, key.parent_columns, strict=True)
            can_refer = all(self.can_refer(table.by_name[name], parent.by_name[other]) for name, other in pairs)
            if stricter := self._stricter_column(key, table, parent):
                reason = (
                    f"in {stricter!r} the source's collation lets a child be spelled unlike its parent, in case, "
                    "accents or trailing spaces, and the target's does not"
                )
                self._leave_out(table.name, key, reason, column=stricter)
            elif can_refer and parent.is_unique(key.parent_columns):
                kept.append(key)
            else:
                self._leave_out(table.name, key, "the target can't enforce it on these columns")
        return replace(table, foreign_keys=tuple(kept))

    def _leave_out(self, table: TableName, key: ForeignKey, reason: str, *, column: str | None = None) -> None:
        problem = f"The {key} is left out: {reason}."
        self.findings.append(warning("foreign_key_not_copied", table, problem, column=column))

    def _stricter_column(self, key: ForeignKey, child: TableSchema, parent: TableSchema) -> str | None:
        """A column in which the copied key would refuse values that the source's allows."""

        def source_of(table: TableSchema, name: str) -> Column:
            return self._sources[table.name].columns[list(table.by_name).index(name)]

        for name, referenced in zip(key.columns, key.parent_columns, strict=True):
            in_child, in_parent = source_of(child, name), source_of(parent, referenced)
            # Values of one fixed length can't differ in their trailing spaces alone.
            are_padded = Trait.PADDED in in_child.type.traits & in_parent.type.traits
            have_one_length = are_padded and in_child.type.length == in_parent.type.length
            if have_one_length and Folding.LETTERS not in in_parent.folding:
                continue
            if not matches_as_loosely(parent.by_name[referenced], in_parent):
                return name
        return None


def _folded(name: TableName) -> tuple[str, str]:
    return name.schema, name.name.casefold()


def _compares_alike(source: DataType, chosen: DataType) -> bool:
    """Whether values keep their meaning in a comparison. The text '10' is less than '9', and the number is not."""
    if source.kind is chosen.kind:
        return source.kind is not Kind.FLOAT or source.precision == chosen.precision
    return (source.kind, chosen.kind) in _SAME_MEANING


def _without_column_list(action: str) -> str:
    """PostgreSQL alone has actions such as SET NULL (a, b)."""
    return re.sub(r" \(.*", "", action)
