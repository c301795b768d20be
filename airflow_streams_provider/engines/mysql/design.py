"""Designs MySQL tables, within InnoDB's limits on keys and rows."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Final

from ...core.dialect import Draft
from ...core.findings import Finding, Severity
from ...core.names import derived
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
from ...core.sqltext import mentioned, tokens
from ...core.state import TargetState
from ...core.types import DataType, Kind
from ..sql.design import Designer
from . import types
from .catalog import folding_of
from .formulas import depends_on_session
from .syntax import MySqlSyntax

NAME_LENGTH: Final = 64
_KEY_BYTES: Final = 3072
_KEY_PARTS: Final = 16
_ROW_BYTES: Final = 65_000
_PAGE_LIMIT: Final = 8_126
_PAGE_BYTES: Final = 7_900  # leaves room for InnoDB's own fields
_CHARSET_OR_COLLATION: Final = re.compile(r"\s+(?:CHARACTER SET|CHARSET|COLLATE)\s+(\w+)(?=[^')]*$)", re.IGNORECASE)
_EXACT_NUMBERS: Final = frozenset({Kind.INTEGER, Kind.DECIMAL})
_BEYOND_THE_CATALOG: Final = re.compile("[\0\U00010000-\U0010ffff]")  # which no name or comment can hold
_RESERVED_INDEX_NAMES: Final = frozenset({"", "primary", "gen_clust_index"})
_COLUMN_COMMENT_LENGTH: Final = 1024
_TABLE_COMMENT_LENGTH: Final = 2048


def exact_collation(engine: str) -> str:
    """It tells 'a', 'A' and 'a ' apart, as PostgreSQL and SQLite do."""
    return "utf8mb4_nopad_bin" if engine == "mariadb" else "utf8mb4_0900_bin"


def is_large(of: DataType) -> bool:
    """Whether it is stored outside the row, so that it takes no whole index and no plain default."""
    return of.kind is Kind.JSON or (of.kind in (Kind.TEXT, Kind.BYTES) and of.length is None)


def _width(of: DataType) -> int:
    """Bytes for each character."""
    return (
        {None: 4, "utf8mb3": 3, "utf8": 3, "latin1": 1, "ascii": 1}.get(of.charset, 4)
        if of.kind is not Kind.BYTES
        else 1
    )


def _bytes(of: DataType) -> int:
    if is_large(of):
        return 2**32
    if of.kind in (Kind.TEXT, Kind.BYTES) and of.labels is None:
        return (of.length or 0) * _width(of)
    return (of.precision or 0) // 2 + 2 if of.kind is Kind.DECIMAL else 8


def _has_equal_labels(column: Column) -> bool:
    """Only a lax SQL mode lets such an enum be created. The older collations take all emoji for one."""
    collation, labels = column.collation or "", list(column.type.labels or ())
    if collation.endswith("_ci"):
        labels = [label.lower() for label in labels]
        if not re.search("_(520|0900|uca1400)_", collation):
            labels = [_BEYOND_THE_CATALOG.sub("\N{REPLACEMENT CHARACTER}", label) for label in labels]
    return len(set(labels)) < len(set(column.type.labels or ()))


class MySqlDesigner(Designer):
    family = frozenset({"mysql", "mariadb"})
    indexes_expressions = False
    defers_references = False
    keeps_comments = True

    def __init__(
        self,
        syntax: MySqlSyntax,
        state: TargetState,
        owners: Mapping[TableName, TableName],
        collations: Collection[str],
        last_second: int,
    ) -> None:
        super().__init__(syntax, state, owners)
        self._collations, self._last_second = collations, last_second
        self._names: set[tuple[TableName, str, str]] = set()  # of indexes and checks, which ignore case
        self._rebuilt: set[tuple[TableName, str]] = set()  # columns whose size is ours to choose
        self._moved: set[tuple[TableName, str]] = set()  # kept columns from a storage engine with other limits
        self._foreign: set[TableName] = set()  # tables with such columns, or with overridden ones

    def design(self, drafts: Sequence[Draft]) -> list[TableSchema]:
        # A table is never copied onto itself, so one that keeps its whole name goes to another server.
        self._is_another_server = any(draft.origin == draft.table.name for draft in drafts)
        return super().design(drafts)

    def fit(self, name: str) -> str:
        return name[:NAME_LENGTH].rstrip()

    def parse_type(self, native: str) -> DataType:
        named = _CHARSET_OR_COLLATION.search(native)
        charset = named[1].lower().partition("_")[0] if named else None
        of = types.parse_type(_CHARSET_OR_COLLATION.sub("", native), self.syntax.engine, charset)
        return types.with_last_second(of, self._last_second)

    def map_type(self, source: DataType) -> DataType:
        return types.map_type(source, self.syntax.engine)

    def clock(self, of: DataType) -> str:
        return "(CURRENT_DATE)" if of.kind is Kind.DATE else f"CURRENT_TIMESTAMP({of.scale or 0})"

    def literal_default(self, text: str, of: DataType) -> Default:
        return Default(f"b'{text}'", text) if of.kind is Kind.BITS else super().literal_default(text, of)

    def adjust_column(self, draft: Draft, column: Column) -> Column:
        self._foreign.add(draft.table.name)
        if column.name not in draft.types:
            self._rebuilt.add((draft.table.name, column.name))
        collation = exact_collation(self.syntax.engine) if column.type.kind is Kind.TEXT else None
        if named := _CHARSET_OR_COLLATION.findall(draft.types.get(column.name, "")):
            last = named[-1].lower()
            candidates = (last, f"{last}_nopad_bin", f"{last}_0900_bin")
            assumed = last if "_" in last else f"{last}_bin"  # a character set's name has no underscore
            collation = next((name for name in candidates if name in self._collations), assumed)
        counter = column.autoincrement and column.type.kind is Kind.INTEGER and not column.nullable
        if column.autoincrement and not counter:
            self.warn(draft.table.name, f"Column {column.name!r} does not count here: only a NOT NULL integer does.")
        return replace(column, collation=collation, folding=folding_of(collation), autoincrement=counter)

    def keep_column(self, draft: Draft, column: Column) -> Column:
        table, of = draft.table.name, types.with_last_second(column.type, self._last_second)
        if of.kind is Kind.INSTANT:
            column = replace(column, type=of)
        if not (self.is_native(draft) and draft.table.transactional):
            self._moved.add((table, column.name))
            self._foreign.add(table)
        if self.is_native(draft) and column.default and column.default.literal is None:
            column = replace(column, default=self._own_default(draft, column.name, column.default))
        if self.is_native(draft) and "STORED" in column.clause and depends_on_session(draft.table, column):
            self.warn(
                table,
                f"Column {column.name!r} is generated by a formula that depends on the session's time zone or "
                "language. The copy holds its values, not its formula.",
            )
            column = replace(column, generated=None, clause=column.clause.replace("STORED", "").strip())
        if not self.is_native(draft):
            if of.kind in (Kind.UUID, Kind.OTHER, Kind.JSON):
                return self.rebuilt(draft, column, self.map_type(of))
            if column.generated:
                plain = self.rebuilt(draft, column, of)
                column = replace(plain, collation=column.collation, folding=column.folding)
            elif column.default and (column.default.literal is None or column.default.sql.startswith("(")):
                column = replace(column, default=self.translated_default(table, column, of))
            for own in re.findall(r"SRID \d+|INVISIBLE", column.clause):
                self.warn(table, f"Column {column.name!r} is copied without {own}.")
                column = replace(column, clause=column.clause.replace(own, "").strip())
        if column.collation and column.collation not in self._collations:
            is_matched = draft.is_upserted and column.name in draft.table.key
            nearest = exact_collation(self.syntax.engine) if is_matched else self._nearest(column.collation)
            self.warn(
                table, f"The target lacks the collation {column.collation}; column {column.name!r} gets {nearest}."
            )
            column = replace(column, type=replace(of, charset=None), collation=nearest, folding=folding_of(nearest))
        if _has_equal_labels(column):
            exact = exact_collation(self.syntax.engine)
            self.warn(table, f"Column {column.name!r} gets {exact}, since its collation takes two labels for one.")
            column = replace(column, type=replace(of, charset=None), collation=exact, folding=folding_of(exact))
        return column

    def _own_default(self, draft: Draft, name: str, default: Default) -> Default | None:
        """The expression, calling the copy's own sequences. None if it needs something that the copy lacks."""
        sql, needs = default.sql, tuple(self._own_sequence(draft, need) for need in default.needs)
        rest = sql
        for theirs, ours in zip(default.needs, needs, strict=True):
            sql, rest = sql.replace(theirs.spelling, ours.spelling), rest.replace(theirs.spelling, "")
        named = [token.name for token in tokens(rest, self.syntax.engine) if token.text[0] in '`"']
        if omitted := [column for column in named if not draft.table.column(column)]:
            reason = f"it uses the column {omitted[0]!r}, which columns omits"
        elif unreadable := [need.name for need in default.needs if need.definition is None]:
            reason = f"the account can't read the sequence {unreadable[0]}. Grant it SELECT on that"
        elif len(needs) > 1:
            reason = "it calls several sequences"
        else:
            return replace(default, sql=sql, needs=needs)
        self.warn(draft.table.name, f"The default of column {name!r}, {default.sql}, is left out: {reason}.")
        return None

    def _own_sequence(self, draft: Draft, need: Dependency) -> Dependency:
        """It keeps its name, unless that could be the source's own sequence, or another database's namesake."""
        name = TableName(draft.table.name.schema, need.name.name)
        may_be_the_sources = name == need.name and not self._is_another_server
        if may_be_the_sources or need.name.schema != draft.origin.schema:
            name = TableName(name.schema, derived(need.name.name, need.name.schema))
        return replace(need, name=name, spelling=self.syntax.table(name))

    def _nearest(self, collation: str) -> str:
        if not collation.endswith("_ci"):
            return exact_collation(self.syntax.engine)
        return "utf8mb4_unicode_520_nopad_ci" if self.syntax.engine == "mariadb" else "utf8mb4_0900_ai_ci"

    def keep_index(self, draft: Draft, index: Index) -> Index | None:
        portable = len(index.columns) == len(index.parts) and index.method != "vector"
        return index if self.is_native(draft) or portable else None

    def adjust_index(self, index: Index, table: TableSchema) -> Index | None:
        def part_for(part: IndexPart) -> IndexPart:
            of = table.by_name[part.column or ""].type
            whole = of.kind not in (Kind.TEXT, Kind.BYTES) or (of.length or 2**32) <= (part.prefix or 0)
            return replace(part, prefix=None) if whole else part

        if len(index.parts) > _KEY_PARTS:
            return None
        return replace(index, parts=tuple(map(part_for, index.parts)))

    def index_name(self, draft: Draft, index: Index) -> str:
        if index.primary:
            return ""
        is_reserved = index.name.lower() in _RESERVED_INDEX_NAMES
        name = derived(index.name or "key", *index.columns) if is_reserved else index.name
        return self._usable_name(draft.table.name, "index", name, index.columns)

    def _usable_name(self, table: TableName, kind: str, name: str, details: Sequence[str]) -> str:
        """The name, unless the server refuses it, or takes it for that of an earlier index or check."""
        if name != self.fit(name) or _BEYOND_THE_CATALOG.search(name) or (table, kind, name.lower()) in self._names:
            name = _BEYOND_THE_CATALOG.sub("_", derived(name, *details))
        self._names.add((table, kind, name.lower()))
        return name

    def foreign_key_name(self, draft: Draft, key: ForeignKey) -> str:
        return _BEYOND_THE_CATALOG.sub("_", self.free_name(draft, key.name, (*key.columns, key.parent.name)))

    def adjust_tables(self, tables: list[TableSchema]) -> list[TableSchema]:
        if any(len(table.by_name) < len(table.columns) for table in tables):  # refused already
            return tables
        by_name = {table.name: self._bound_keys(table) for table in tables}
        keys = [key for table in tables for key in table.foreign_keys]
        for _ in range(3):  # a key's column may itself be referred to
            for key in keys:
                by_name[key.table] = self._match_parent(key, by_name)
        finished = (self._with_possible_comments(self._finished(table, by_name)) for table in by_name.values())
        return list(map(self.with_counter_positions, finished))

    def _with_possible_comments(self, table: TableSchema) -> TableSchema:
        def fitted(comment: str, length: int, owner: str) -> str:
            kept = _BEYOND_THE_CATALOG.sub("?", comment[:length])
            if kept != comment:
                limits = f"it holds {length:,} characters, and no emoji"
                self.warn(table.name, f"The comment of {owner} is not copied whole: here {limits}.")
            return kept

        columns = tuple(
            replace(c, comment=fitted(c.comment, _COLUMN_COMMENT_LENGTH, f"column {c.name!r}")) if c.comment else c
            for c in table.columns
        )
        comment = table.comment and fitted(table.comment, _TABLE_COMMENT_LENGTH, "the table")
        return replace(table, columns=columns, comment=comment)

    def _resized(self, column: Column, length: int | None) -> Column:
        binary = column.type.kind is Kind.BYTES
        native = (
            ("longblob" if binary else "longtext")
            if length is None
            else f"var{'binary' if binary else 'char'}({length})"
        )
        collation = None if binary else exact_collation(self.syntax.engine)
        return replace(column, type=self.parse_type(native), collation=collation)

    def _shares(self, index: Index, columns: Mapping[str, Column]) -> dict[str, int]:
        """How many characters of each long column an index has room for."""
        sizes = {
            part.column: part.prefix * _width(columns[part.column].type)
            if part.prefix
            else _bytes(columns[part.column].type)
            for part in index.parts
            if part.column
        }
        room, shares = _KEY_BYTES, {}
        for left, (name, size) in zip(range(len(sizes), 0, -1), sorted(sizes.items(), key=lambda x: x[1]), strict=True):
            if size > room // left:
                shares[name] = room // left // _width(columns[name].type)
            room -= min(size, room // left)
        return shares

    def _bound_keys(self, table: TableSchema) -> TableSchema:
        columns = dict(table.by_name)
        for index in (index for index in table.indexes if index.unique):
            for name, length in self._shares(index, columns).items():
                if (table.name, name) in self._rebuilt:
                    columns[name] = self._resized(columns[name], length)
                    bounded = f"Column {name!r} is part of a key, so it becomes {columns[name].type}."
                    self.warn(table.name, f"{bounded} A longer value fails the write.")
        return replace(table, columns=tuple(columns.values()))

    def _match_parent(self, key: ForeignKey, tables: Mapping[TableName, TableSchema]) -> TableSchema:
        """MySQL joins only columns of one type."""
        child, parent = tables[key.table], tables[key.parent]
        columns = dict(child.by_name)
        for name, referred in zip(key.columns, map(parent.by_name.__getitem__, key.parent_columns), strict=True):
            of = columns[name].type
            too_long = of.kind is referred.type.kind and _bytes(of) > _KEY_BYTES
            # Even a narrower type loses nothing, since each value is one of the parent's.
            if (key.table, name) in self._rebuilt and (too_long or {of.kind, referred.type.kind} <= _EXACT_NUMBERS):
                columns[name] = replace(columns[name], type=referred.type, collation=referred.collation)
        return replace(child, columns=tuple(columns.values()))

    def _finished(self, table: TableSchema, tables: Mapping[TableName, TableSchema]) -> TableSchema:
        table = self._within_row_limits(table)
        indexes = list(self._prefixed(table))
        counters = [column.name for column in table.columns if column.autoincrement]
        counter = next((name for name in counters if name in table.primary_key), counters[0] if counters else None)
        if counter and not any(index.parts[0].column == counter for index in indexes):
            indexes.append(index_on(derived(counter), [counter]))
        for name in set(counters) - {counter}:
            self.warn(table.name, f"Column {name!r} does not count by itself here: a table has one such column.")
        collation = table.options.partition("COLLATE=")[2]
        options = "" if collation and collation not in self._collations else table.options
        return replace(
            table,
            columns=tuple(replace(column, autoincrement=column.name == counter) for column in table.columns),
            indexes=tuple(indexes),
            foreign_keys=tuple(self._joinable(table, tables)),
            checks=tuple(self._named(check, table) for check in table.checks if self._allowed(check, table, counter)),
            options=options or f"DEFAULT CHARSET=utf8mb4 COLLATE={exact_collation(self.syntax.engine)}",
        )

    def _named(self, check: Check, table: TableSchema) -> Check:
        # In MySQL a check's name must be unique in the schema. The ones that it makes up follow a renamed table.
        if self.syntax.engine == "mysql" or not check.name:
            return replace(check, name="")
        is_reserved = table.column(check.name) or check.name.lower() == "primary"  # a column's own check has its name
        name = derived(check.name, check.sql) if is_reserved else check.name
        return replace(check, name=self._usable_name(table.name, "check", name, [check.sql]))

    def _allowed(self, check: Check, table: TableSchema, counter: str | None) -> bool:
        acting = [
            key
            for key in table.foreign_keys
            if "SET NULL" in (key.on_delete, key.on_update) or key.on_update == "CASCADE"
        ]
        barred = [*filter(None, [counter]), *(name for key in acting for name in key.columns)]
        if table.name in self._foreign and mentioned(check.sql, self.syntax.engine, barred):
            self.warn(table.name, f"The check {check.name or check.sql} is left out: MySQL allows none on that column.")
            return False
        if self.syntax.engine == "mysql" and len(f"{table.name.name}_chk_{len(table.checks)}") > NAME_LENGTH:
            self.warn(table.name, f"The check {check.name or check.sql} is left out: it needs a shorter target_name.")
            return False
        return True

    def _prefixed(self, table: TableSchema) -> Iterator[Index]:
        for index in table.indexes:
            shares = {} if index.method or table.name not in self._foreign else self._shares(index, table.by_name)
            parts = (replace(p, prefix=min(shares[p.column], 255)) if p.column in shares else p for p in index.parts)
            if shares and index.unique:
                self.warn(table.name, f"The unique index {index.name} compares only the start of {', '.join(shares)}.")
            yield replace(index, parts=tuple(parts))

    def _joinable(self, table: TableSchema, tables: Mapping[TableName, TableSchema]) -> Iterator[ForeignKey]:
        for key in table.foreign_keys:
            parent = tables[key.parent]
            pairs = [
                (table.by_name[a], parent.by_name[b]) for a, b in zip(key.columns, key.parent_columns, strict=True)
            ]
            alike = all(
                a.type.kind is b.type.kind
                and a.type.bounds == b.type.bounds
                and a.collation == b.collation
                and not is_large(a.type)
                for a, b in pairs
            )
            nullable = "SET NULL" not in (key.on_delete, key.on_update) or all(a.nullable for a, _ in pairs)
            ordered = parent.is_indexed(key.parent_columns)
            if alike and nullable and ordered and "SET DEFAULT" not in (key.on_delete, key.on_update):
                yield key
            else:
                self.warn(table.name, f"The {key} is left out: MySQL can't enforce it on these columns.")

    def _within_row_limits(self, table: TableSchema) -> TableSchema:
        """Move the widest text columns out of the row until the rest fits."""
        columns = dict(table.by_name)
        keyed = {name for index in table.indexes if index.unique for name in index.columns}
        keyed |= {name for key in table.foreign_keys for name in key.columns}
        resizable = {name for owner, name in self._rebuilt | self._moved if owner == table.name} - keyed
        movable = [
            c for c in table.columns if c.name in resizable and c.type.native.startswith(("varchar", "varbinary"))
        ]
        movable.sort(key=lambda column: _bytes(column.type))
        while sum(12 if is_large(c.type) else _bytes(c.type) + 2 for c in columns.values()) > _ROW_BYTES and movable:
            widest = movable.pop()
            columns[widest.name] = self._outside_row(widest)
        # InnoDB never moves a column of up to 255 bytes off its page.
        outside = 21 if self.syntax.engine == "mariadb" else 41
        movable = [column for column in movable if outside < _bytes(column.type) <= 255]
        while (
            movable and sum(outside if (n := _bytes(c.type)) > 255 else n + 1 for c in columns.values()) > _PAGE_BYTES
        ):
            widest = movable.pop()
            columns[widest.name] = self._outside_row(widest)
        if outside * sum(_bytes(column.type) > 255 for column in columns.values()) > _PAGE_LIMIT:
            problem = "It has more long text or binary columns than InnoDB takes. Leave some out with columns."
            self.findings.append(Finding(Severity.ERROR, table.name, problem))
        if moved := [name for name, column in columns.items() if column is not table.by_name[name]]:
            self.warn(table.name, f"InnoDB's rows are too short for {', '.join(moved)}, which lose their length limit.")
        return replace(table, columns=tuple(columns.values()))

    def _outside_row(self, column: Column) -> Column:
        large = self._resized(column, None)
        return replace(large, type=replace(large.type, charset=column.type.charset), collation=column.collation)
