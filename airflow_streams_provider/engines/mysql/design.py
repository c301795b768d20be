"""Designs the tables of a MySQL or MariaDB target."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Final

from ...core.dialect import Draft
from ...core.findings import error, warning
from ...core.names import derived
from ...core.remedies import Remedy
from ...core.schema import (
    Check,
    Column,
    Default,
    Dependency,
    ForeignKey,
    Index,
    IndexPart,
    TableName,
    TableSchema,
    index_on,
)
from ...core.sqltext import mentioned
from ...core.state import TargetState
from ...core.types import DataType, Kind
from ..sql.design import Designer
from . import types
from .collations import charset_of, exact_collation, folding_of, has_equal_labels, nearest_collation
from .formulas import depends_on_session
from .innodb_limits import InnoDbLimits
from .names import NAME_LENGTH, UNSTORABLE_CHARACTER, shortened
from .server import MySqlServerFacts
from .syntax import MySqlSyntax

_MOST_INDEX_PARTS: Final = 16
_CHARSET_OR_COLLATION: Final = re.compile(r"\s+(?:CHARACTER SET|CHARSET|COLLATE)\s+(\w+)(?=[^')]*$)", re.IGNORECASE)
_RESERVED_INDEX_NAMES: Final = frozenset({"", "primary", "gen_clust_index"})
_COLUMN_COMMENT_LENGTH: Final = 1024
_TABLE_COMMENT_LENGTH: Final = 2048
_FOREIGN_KEY_PASSES: Final = 3  # a type passes down one foreign key each time, and a key's column may be a parent too


class MySqlDesigner(Designer):
    family = frozenset({"mysql", "mariadb"})
    has_expression_indexes = False
    has_deferrable_keys = False
    keeps_comments = True
    has_enums = True

    def __init__(self, syntax: MySqlSyntax, state: TargetState) -> None:
        self._server = state.server if isinstance(state.server, MySqlServerFacts) else MySqlServerFacts()
        super().__init__(syntax, state, self._server.constraint_owners)
        self.replaces_tables = self._server.replaces_tables
        self._engine = syntax.engine
        self._exact_collation = exact_collation(syntax.engine)
        self._taken_names: set[tuple[TableName, str, str]] = set()  # of indexes and checks, in lower case
        self._rebuilt_columns: set[tuple[TableName, str]] = set()
        self._columns_from_other_storage: set[tuple[TableName, str]] = set()
        # The source's server has not shown that these tables are possible here: a column or the storage engine differs.
        self._changed_tables: set[TableName] = set()
        self._limits = InnoDbLimits(
            self._engine, self.findings, self._rebuilt_columns, self._columns_from_other_storage
        )

    def design(self, drafts: Sequence[Draft]) -> list[TableSchema]:
        # A table is never copied onto itself, so one that keeps its whole name goes to another server.
        self._is_another_server = any(draft.origin == draft.table.name for draft in drafts)
        return super().design(drafts)

    def _warn(
        self, code: str, table: TableName, problem: str, *remedies: Remedy | str, column: str | None = None
    ) -> None:
        self.findings.append(warning(code, table, problem, *remedies, column=column))

    # Types and defaults

    def parse_type(self, native: str) -> DataType:
        named = _CHARSET_OR_COLLATION.search(native)
        charset = charset_of(named[1].lower()) if named else None
        data_type = types.parse_type(_CHARSET_OR_COLLATION.sub("", native), self._engine, charset)
        return types.with_last_second(data_type, self._server.last_second)

    def map_type(self, source: DataType) -> DataType:
        return types.map_type(source, self._engine)

    def current_time_default(self, of: DataType) -> str:
        return "(CURRENT_DATE)" if of.kind is Kind.DATE else f"CURRENT_TIMESTAMP({of.scale or 0})"

    def literal_default(self, text: str, of: DataType) -> Default:
        return Default(f"b'{text}'", text) if of.kind is Kind.BITS else super().literal_default(text, of)

    # Columns that are rebuilt from the neutral model, or from the type that the user chose

    def enum_column(self, draft: Draft, column: Column) -> Column:
        found = self.enum_in_target(draft.table.name, column.name)
        labels = self.enum_labels(draft, column, (found.type.labels or ()) if found else ())
        if not labels:  # PostgreSQL allows that, and MySQL does not
            return self.rebuilt(draft, column, self.map_type(column.type))
        native = f"enum({','.join(map(self.syntax.literal, labels))})"
        return self.rebuilt(draft, column, types.parse_type(native, self._engine))

    def why_label_is_impossible(self, label: str) -> str | None:
        return "MySQL drops the spaces at the end of a label" if label.endswith(" ") else None

    def adjust_column(self, draft: Draft, column: Column) -> Column:
        table = draft.table.name
        self._changed_tables.add(table)
        if column.name not in draft.types:
            self._rebuilt_columns.add((table, column.name))
        elif column.type.kind is Kind.OTHER and column.type.base not in types.CHECKED_BY_SERVER:
            problem = (
                f"The stream gives column {column.name!r} the type {column.type.native}, whose values can't be checked."
            )
            remedy = "spell it as SHOW CREATE TABLE does, such as varchar(5) for nvarchar(5)"
            self.findings.append(error("type_unknown", table, problem, remedy, column=column.name))
        collation = self._chosen_collation(draft.types.get(column.name, ""))
        if collation is None and column.type.kind is Kind.TEXT:
            collation = self._exact_collation
        if column.autoincrement and (column.type.kind is not Kind.INTEGER or column.nullable):
            problem = f"Column {column.name!r} is copied without AUTO_INCREMENT, which needs a NOT NULL integer."
            self._warn("autoincrement_lost", table, problem, column=column.name)
            column = replace(column, autoincrement=False)
        return replace(column, collation=collation, folding=folding_of(collation))

    def _chosen_collation(self, chosen_type: str) -> str | None:
        """The collation that the user's type names. If it names a character set, that one's most exact collation."""
        named = _CHARSET_OR_COLLATION.findall(chosen_type)
        if not named:
            return None
        name: str = named[-1].lower()
        for candidate in (name, f"{name}_nopad_bin", f"{name}_0900_bin"):
            if candidate in self._server.collations:
                return candidate
        return name if "_" in name else f"{name}_bin"  # a character set's name has no underscore

    # Columns that come from MySQL or MariaDB

    def keep_column(self, draft: Draft, column: Column) -> Column:
        if not (self.is_native(draft) and draft.table.transactional):
            self._columns_from_other_storage.add((draft.table.name, column.name))
            self._changed_tables.add(draft.table.name)
        if column.type.kind is Kind.INSTANT:
            column = replace(column, type=types.with_last_second(column.type, self._server.last_second))
        if self.is_native(draft):
            column = self._from_same_engine(draft, column)
        elif column.type.kind in (Kind.UUID, Kind.OTHER, Kind.JSON):  # MySQL and MariaDB don't share these
            return self.rebuilt(draft, column, self.map_type(column.type))
        else:
            column = self._from_sibling_engine(draft, column)
        return self._with_usable_collation(draft, column)

    def _from_same_engine(self, draft: Draft, column: Column) -> Column:
        if column.default and column.default.literal is None:
            column = replace(column, default=self._expression_default(draft, column.name, column.default))
        if "STORED" in column.clause and depends_on_session(draft.table, column):
            problem = (
                f"Column {column.name!r} is generated by a formula that depends on the session's time zone or "
                "language. The copy holds its values, not its formula."
            )
            self._warn("formula_lost", draft.table.name, problem, column=column.name)
            column = _without_clause(replace(column, generated=None), "STORED")
        return column

    def _from_sibling_engine(self, draft: Draft, column: Column) -> Column:
        """From MySQL to MariaDB, or back. They share types and collations, but not their expressions."""
        table = draft.table.name
        if column.generated:
            plain = self.rebuilt(draft, column, column.type)
            column = replace(plain, collation=column.collation, folding=column.folding)
        elif column.default and (column.default.literal is None or column.default.sql.startswith("(")):
            column = replace(column, default=self.translated_default(draft.table, column, column.type))
        for clause in re.findall(r"SRID \d+|INVISIBLE", column.clause):
            problem = f"Column {column.name!r} is copied without {clause}."
            self._warn("column_clause_lost", table, problem, column=column.name)
            column = _without_clause(column, clause)
        return column

    def _with_usable_collation(self, draft: Draft, column: Column) -> Column:
        table, name = draft.table.name, column.name
        if column.collation and column.collation not in self._server.collations:
            if draft.is_upserted and name in draft.table.key:  # a near collation might take two keys for one
                substitute = self._exact_collation
            else:
                substitute = nearest_collation(column.collation, self._engine)
            problem = f"The target lacks the collation {column.collation}; column {name!r} gets {substitute}."
            self._warn("collation_replaced", table, problem, column=name)
            column = _in_utf8mb4(column, substitute)
        if has_equal_labels(column):
            problem = f"Column {name!r} gets {self._exact_collation}, since its collation takes two labels for one."
            self._warn("collation_replaced", table, problem, column=name)
            column = _in_utf8mb4(column, self._exact_collation)
        return column

    def _expression_default(self, draft: Draft, column_name: str, default: Default) -> Default | None:
        """The default, changed to call the copy's own sequence. None if it needs something that the copy lacks."""
        if reason := self._why_default_is_impossible(default):
            problem = f"The default of column {column_name!r}, {default.sql}, is left out: {reason}."
            self._warn("default_lost", draft.table.name, problem, column=column_name)
            return None
        if not default.needs:
            return default
        (sequence,) = default.needs
        copied = self._copied_sequence(draft, sequence)
        return replace(default, sql=default.sql.replace(sequence.spelling, copied.spelling), needs=(copied,))

    def _why_default_is_impossible(self, default: Default) -> str | None:
        for sequence in default.needs:
            if sequence.definition is None:
                return f"the account can't read the sequence {sequence.name}. Grant it SELECT on that"
        return "it calls several sequences" if len(default.needs) > 1 else None

    def _copied_sequence(self, draft: Draft, sequence: Dependency) -> Dependency:
        """It keeps its name, unless that could mean the source's own sequence, or one from another database."""
        name = TableName(draft.table.name.schema, sequence.name.name)
        may_be_the_sources = name == sequence.name and not self._is_another_server
        if may_be_the_sources or sequence.name.schema != draft.origin.schema:
            name = TableName(name.schema, derived(sequence.name.name, sequence.name.schema))
        return replace(sequence, name=name, spelling=self.syntax.table(name))

    # Indexes and names

    def keep_index(self, draft: Draft, index: Index) -> Index | None:
        has_expression = len(index.columns) < len(index.parts)
        is_portable = not has_expression and index.method != "vector"
        return index if self.is_native(draft) or is_portable else None

    def adjust_index(self, index: Index, table: TableSchema) -> Index | None:
        def without_needless_prefix(part: IndexPart) -> IndexPart:
            data_type = table.by_name[part.column or ""].type
            is_covered = bool(data_type.length and part.prefix and data_type.length <= part.prefix)
            if is_covered or data_type.kind not in (Kind.TEXT, Kind.BYTES):
                return replace(part, prefix=None)
            return part

        if len(index.parts) > _MOST_INDEX_PARTS:
            return None
        return replace(index, parts=tuple(map(without_needless_prefix, index.parts)))

    def fit(self, name: str) -> str:
        return shortened(name)

    def index_name(self, draft: Draft, index: Index) -> str:
        if index.primary:
            return ""
        is_reserved = index.name.lower() in _RESERVED_INDEX_NAMES
        name = derived(index.name or "key", *index.columns) if is_reserved else index.name
        return self._usable_name(draft.table.name, "index", name, index.columns)

    def foreign_key_name(self, draft: Draft, key: ForeignKey) -> str:
        return UNSTORABLE_CHARACTER.sub("_", self.free_name(draft, key.name, (*key.columns, key.parent.name)))

    def _usable_name(self, table: TableName, kind: str, name: str, details: Sequence[str]) -> str:
        """The name, unless the server would refuse it, or an earlier index or check of the table has it."""
        is_taken = (table, kind, name.lower()) in self._taken_names
        if is_taken or name != shortened(name) or UNSTORABLE_CHARACTER.search(name):
            name = UNSTORABLE_CHARACTER.sub("_", derived(name, *details))
        self._taken_names.add((table, kind, name.lower()))
        return name

    # Whole tables

    def adjust_tables(self, tables: list[TableSchema]) -> list[TableSchema]:
        if any(len(table.by_name) < len(table.columns) for table in tables):  # repeated names are refused already
            return tables
        by_name = {table.name: self._limits.with_bounded_keys(table) for table in tables}
        keys = [key for table in tables for key in table.foreign_keys]
        for _ in range(_FOREIGN_KEY_PASSES):
            for key in keys:
                by_name[key.table] = self._limits.with_types_of_parent(by_name[key.table], key, by_name[key.parent])
        return [self._finished(table, by_name) for table in by_name.values()]

    def _finished(self, table: TableSchema, tables: Mapping[TableName, TableSchema]) -> TableSchema:
        table = self._limits.with_short_rows(table)
        if table.name in self._changed_tables:
            table = replace(table, indexes=tuple(self._limits.prefixed_indexes(table)))
        table = self._with_one_auto_increment(table)
        table = replace(
            table,
            foreign_keys=tuple(self._enforceable_keys(table, tables)),
            checks=tuple(self._allowed_checks(table)),
            options=self._table_options(table),
        )
        return self.with_sequence_positions(self._with_storable_comments(table))

    def _with_one_auto_increment(self, table: TableSchema) -> TableSchema:
        """A table can have one AUTO_INCREMENT column, and that one must lead an index."""
        names = [column.name for column in table.columns if column.autoincrement]
        if not names:
            return table
        kept = next((name for name in names if name in table.primary_key), names[0])
        for name in names:
            if name != kept:
                problem = f"Column {name!r} is copied without AUTO_INCREMENT: a table can have only one such column."
                self._warn("autoincrement_lost", table.name, problem, column=name)
        indexes = table.indexes
        if not any(index.parts[0].column == kept for index in indexes):
            indexes += (index_on(derived(kept), [kept]),)
        columns = tuple(replace(column, autoincrement=column.name == kept) for column in table.columns)
        return replace(table, columns=columns, indexes=indexes)

    def _enforceable_keys(self, table: TableSchema, tables: Mapping[TableName, TableSchema]) -> Iterator[ForeignKey]:
        for key in table.foreign_keys:
            if _can_enforce(key, table, tables[key.parent]):
                yield key
            else:
                problem = f"The {key} is left out: MySQL can't enforce it on these columns."
                self._warn("foreign_key_lost", table.name, problem)

    def _allowed_checks(self, table: TableSchema) -> Iterator[Check]:
        barred = _columns_that_take_no_check(table)
        # MySQL names each check after its table.
        is_name_too_long = self._engine == "mysql" and len(f"{table.name.name}_chk_{len(table.checks)}") > NAME_LENGTH
        for check in table.checks:
            left_out = f"The check {check.name or check.sql} is left out"
            if table.name in self._changed_tables and mentioned(check.sql, self._engine, barred):
                self._warn("check_lost", table.name, f"{left_out}: MySQL allows none on that column.")
            elif is_name_too_long:
                remedy = Remedy("choose a shorter target_name", uses="target_name")
                self._warn("check_lost", table.name, f"{left_out}: the table's name is too long to name it.", remedy)
            else:
                yield replace(check, name=self._check_name(check, table))

    def _check_name(self, check: Check, table: TableSchema) -> str:
        # In MySQL a check's name must be unique in the schema. The ones that it makes up follow a renamed table.
        if self._engine == "mysql" or not check.name:
            return ""
        is_reserved = table.column(check.name) or check.name.lower() == "primary"  # a column's own check has its name
        name = derived(check.name, check.sql) if is_reserved else check.name
        return self._usable_name(table.name, "check", name, [check.sql])

    def _table_options(self, table: TableSchema) -> str:
        """The source's default character set and collation, if the target has them."""
        collation = table.options.partition("COLLATE=")[2]
        if table.options and (not collation or collation in self._server.collations):
            return table.options
        return f"DEFAULT CHARSET=utf8mb4 COLLATE={self._exact_collation}"

    def _with_storable_comments(self, table: TableSchema) -> TableSchema:
        def storable(comment: str | None, length: int, column: str | None = None) -> str | None:
            if not comment:
                return comment
            kept = UNSTORABLE_CHARACTER.sub("?", comment[:length])
            if kept != comment:
                owner = "the table" if column is None else f"column {column!r}"
                limits = f"it holds {length:,} characters, and no emoji"
                problem = f"The comment of {owner} is not copied whole: here {limits}."
                self._warn("comment_changed", table.name, problem, column=column)
            return kept

        columns = tuple(
            replace(column, comment=storable(column.comment, _COLUMN_COMMENT_LENGTH, column.name))
            for column in table.columns
        )
        return replace(table, columns=columns, comment=storable(table.comment, _TABLE_COMMENT_LENGTH))


def _without_clause(column: Column, clause: str) -> Column:
    return replace(column, clause=column.clause.replace(clause, "").strip())


def _in_utf8mb4(column: Column, collation: str) -> Column:
    return replace(column, type=replace(column.type, charset=None), collation=collation, folding=folding_of(collation))


def _can_enforce(key: ForeignKey, child: TableSchema, parent: TableSchema) -> bool:
    actions = (key.on_delete, key.on_update)
    if "SET DEFAULT" in actions or not parent.is_indexed(key.parent_columns):
        return False
    for name, parent_name in zip(key.columns, key.parent_columns, strict=True):
        column, referenced = child.by_name[name], parent.by_name[parent_name]
        has_same_type = column.type.kind is referenced.type.kind and column.type.bounds == referenced.type.bounds
        if not has_same_type or column.collation != referenced.collation or types.is_large(column.type):
            return False
        if "SET NULL" in actions and not column.nullable:
            return False
    return True


def _columns_that_take_no_check(table: TableSchema) -> list[str]:
    """Those whose values the server sets by itself: by AUTO_INCREMENT, or by the action of a foreign key."""
    names = [column.name for column in table.columns if column.autoincrement]
    for key in table.foreign_keys:
        if "SET NULL" in (key.on_delete, key.on_update) or key.on_update == "CASCADE":
            names += key.columns
    return names
