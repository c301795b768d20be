"""SQLite's tables and statements."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...core import plan as p
from ...core.dialect import Capabilities, Draft
from ...core.names import derived, staging_name
from ...core.schema import Column, ForeignKey, Index, IndexPart, TableName, TableSchema
from ...core.state import TargetState
from ...core.types import DataType, Kind
from ..sql.design import Designer
from ..sql.dialect import SqlDialect
from ..sql.keyed import Change
from ..sql.reshape import difference
from . import types
from .session import SqliteSyntax


class SqliteDesigner(Designer):
    family = frozenset({"sqlite"})
    parse_type = staticmethod(types.parse_type)
    map_type = staticmethod(types.map_type)

    def fit(self, name: str) -> str:
        return name

    def clock(self, of: DataType) -> str:
        return "CURRENT_DATE" if of.kind is Kind.DATE else "CURRENT_TIMESTAMP"

    def keep_column(self, draft: Draft, column: Column) -> Column:
        column = replace(column, type=types.parse_type(column.type.native))
        return column if column.generated else self.adjust_column(draft, column)

    def adjust_column(self, draft: Draft, column: Column) -> Column:
        is_rowid = draft.table.primary_key == (column.name,) and column.type.native.upper() == "INTEGER"
        is_rowid &= "ROWID" not in draft.table.options.upper()
        if column.autoincrement and not is_rowid and not self.is_native(draft):
            self.warn(draft.table.name, f"Column {column.name!r} does not count by itself: only an INTEGER key does.")
        # Without AUTOINCREMENT, SQLite issues the id of a deleted last row again.
        never_repeats = column.autoincrement and not self.is_native(draft)
        clause = "AUTOINCREMENT" if never_repeats else column.clause
        return replace(column, autoincrement=is_rowid, clause=clause if is_rowid else "")

    def rebuilt(self, draft: Draft, column: Column, of: DataType) -> Column:
        rebuilt = super().rebuilt(draft, column, of)
        return replace(rebuilt, clause=column.clause) if rebuilt.autoincrement and self.is_native(draft) else rebuilt

    def adjust_tables(self, tables: list[TableSchema]) -> list[TableSchema]:
        return [self.with_counter_positions(self._with_kept_autoincrement(table)) for table in tables]

    def _with_kept_autoincrement(self, table: TableSchema) -> TableSchema:
        """Without that word, a table would issue the ids of the one that it replaces again."""
        replaced = self.state.tables.get(table.name)
        old = next((c for c in replaced.schema.columns if c.clause == "AUTOINCREMENT"), None) if replaced else None
        if old is None:
            return table
        columns = (
            replace(c, clause=old.clause) if c.autoincrement and c.name == old.name else c for c in table.columns
        )
        return replace(table, columns=tuple(columns))

    def index_name(self, draft: Draft, index: Index) -> str:
        name = super().index_name(draft, index)
        return f"index_{name}" if name.lower().startswith("sqlite_") else name  # which is reserved

    def foreign_key_name(self, draft: Draft, key: ForeignKey) -> str:
        return key.name


class SqliteDialect(SqliteSyntax, SqlDialect):
    capabilities = Capabilities(
        transactional_ddl=True,
        truncates=False,
        checks_references_late=False,
        checks_references=False,
        locks_tables=False,
    )
    stamp_type = "TIMESTAMPTZ"
    now = "strftime('%Y-%m-%d %H:%M:%f+00:00', 'now')"
    index_owners: Mapping[TableName, TableName] = {}

    def designer(self, state: TargetState) -> SqliteDesigner:
        return SqliteDesigner(self, state, self.index_owners)

    def bare(self, table: TableSchema) -> TableSchema:
        """No constraint can be added later."""
        return replace(table, indexes=tuple(index for index in table.indexes if index.primary))

    def _collated_type(self, column: Column) -> str:
        return column.type.native + f" COLLATE {column.collation}" * bool(column.collation)

    def column_definition(self, column: Column) -> str:
        words = [self.quote(column.name), self._collated_type(column), "NOT NULL" * (not column.nullable)]
        words += [f"DEFAULT {column.default.sql}"] if column.default else []
        words += [f"GENERATED ALWAYS AS ({column.generated.sql})"] if column.generated else []
        return " ".join(filter(None, [*words, "PRIMARY KEY" * column.autoincrement, column.clause]))

    def create(self, tables: Sequence[TableSchema]) -> list[str]:
        def create(table: TableSchema) -> str:
            items = list(map(self.column_definition, table.columns))
            if table.primary_key and not any(column.autoincrement for column in table.columns):
                items.append(f"PRIMARY KEY ({self.names(table.primary_key)})")
            items += [*map(self.check_clause, table.checks), *map(self.foreign_key_clause, table.foreign_keys)]
            # WITHOUT ROWID needs a key. STRICT must stay, or an ANY column would turn '007' into 7.
            options = table.options if table.primary_key else "STRICT" * ("STRICT" in table.options.upper())
            return self.create_table(table.name, items, options)

        starts = [sql for table in tables for c in table.columns for sql in self.advance(table.name, c, c.last_issued)]
        return [*map(create, tables), *starts]

    def advance(self, table: TableName, column: Column, last_issued: int | None) -> list[str]:
        """Moves an AUTOINCREMENT forward. Other keys have no counter: a new row takes the highest id plus one."""
        if column.clause != "AUTOINCREMENT" or not last_issued:
            return []
        this = f"type = 'table' AND name = {self.literal(table.name)} COLLATE NOCASE"
        name = f"(SELECT name FROM sqlite_master WHERE {this})"  # sqlite_sequence tells cases apart
        return [
            f"INSERT INTO sqlite_sequence SELECT {name}, 0 WHERE {name} NOT IN (SELECT name FROM sqlite_sequence)",
            f"UPDATE sqlite_sequence SET seq = max(seq, {last_issued}) WHERE name = {name}",
        ]

    def statements(self, step: p.Step) -> list[str]:
        if not isinstance(step, p.AdvanceSequences):
            return super().statements(step)
        positions = ((load, name, number) for load in step.loads for name, number in load.last_issued.items())
        return [sql for load, name, at in positions for sql in self.advance(load.name, load.target.by_name[name], at)]

    def drop(self, step: p.Drop) -> list[str]:
        return [f"DROP TABLE {self.table(name)}" for name in step.tables]

    def can_alter(self, before: Column, after: Column) -> bool:
        return types.affinity(before.type.native) == types.affinity(after.type.native) and not before.autoincrement

    def alter_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        return []  # SQLite has no statement for it: see `SqliteTarget._redefine`

    def reshape(self, step: p.Reshape) -> list[str]:
        """SQLite adds and renames columns, and adds and drops indexes. For all else the table is made again."""
        change = difference(step)
        indexes = (*change.dropped.indexes, *change.added.indexes)
        constraints = [(*table.checks, *table.foreign_keys) for table in (change.dropped, change.added)]
        inline = any(constraints) or any(index.primary or not index.name for index in indexes)
        if not (inline or change.removed or change.altered or change.cleared):
            return super().reshape(step)
        table = replace(step.after, columns=tuple(_as_rowid_only_in_key(c, step.after) for c in step.after.columns))
        named = tuple(replace(i, name=i.name or derived(table.name.name, *i.columns)) for i in table.indexes)
        name, saved = self.table(table.name), self.table(staging_name(table.name, "old"))
        sources = {step.renamed.get(c.name, c.name): c.name for c in step.before.columns if c.name not in step.cleared}
        kept = [column.name for column in table.columns if column.name in sources]
        return [
            "PRAGMA foreign_keys = OFF",  # else, run by hand, the DROP would cascade
            "SAVEPOINT remaking",
            *self.emptying(step),
            f"CREATE TEMP TABLE {saved} AS SELECT * FROM {name}",
            f"DROP TABLE {name} /* and its triggers, to be created again */"
            if table.triggers
            else f"DROP TABLE {name}",
            *self.create([table]),
            *self._refill(table, saved, {column: sources[column] for column in kept}),
            f"DROP TABLE {saved}",
            *self.extend(p.AddConstraints(step.phase, table, named)),
            "RELEASE remaking",
        ]

    def _refill(self, table: TableSchema, saved: str, sources: Mapping[str, str]) -> list[str]:
        stored = [name for name in sources if not table.by_name[name].generated]
        select = f"SELECT {self.names(sources[name] for name in stored)} FROM {saved}"
        return [f"INSERT INTO {self.table(table.name)} ({self.names(stored)}) {select}"] if stored else []

    def extend(self, step: p.AddConstraints) -> list[str]:
        return [self.create_index(step.table.name, index) for index in step.indexes if not index.primary]

    def index_part(self, part: IndexPart) -> str:
        return super().index_part(part) + f" COLLATE {part.collation}" * bool(part.collation)

    def analyze(self, tables: Sequence[TableName]) -> list[str]:
        return ["PRAGMA analysis_limit = 1000", *(f"ANALYZE {self.table(name)}" for name in tables)]

    def create_temporary(self, load: p.Load) -> list[str]:
        name = load.temporary_table
        # A STRICT table's ANY keeps what comes; in any other table that takes no type at all.
        items = [f"{self.quote(c.name)} {self._collated_type(c).removeprefix('ANY')}" for c in load.columns]
        statements = [self.create_table(name, items).replace("CREATE", "CREATE TEMP", 1)]
        if load.removal is p.Removal.MISSING:
            statements.append(self.create_index(name, Index(f"{name.name}_key", tuple(map(IndexPart, load.key)))))
        return statements

    def bulk_load(self, step: p.Copy, rows: int = 1) -> str:
        # OR ABORT overrides a table's own ON CONFLICT REPLACE or IGNORE, which would lose rows in silence.
        names = [column.name for column in step.load.columns]
        marks = ", ".join([f"({', '.join('?' * len(names))})"] * rows)
        return f"INSERT OR ABORT INTO {self.table(step.into)} ({self.names(names)}) VALUES {marks}"

    def changes(self, step: p.Merge | p.Remove) -> Iterator[Change]:
        for change in super().changes(step):
            yield change._replace(sql=re.sub("^(INSERT|UPDATE)", r"\1 OR ABORT", change.sql))

    def differs(self, columns: Sequence[Column]) -> str:
        ours = self.names((column.name for column in columns), "t")
        theirs = ", ".join(f"s.{self.quote(column.name)} COLLATE BINARY" for column in columns)
        return f"({ours}) IS NOT ({theirs})"

    def concatenated(self, first: str, second: str) -> str:
        return f"{first} || {second}"

    def default_of(self, column: Column) -> str:
        return column.default.sql if column.default else "NULL"


def _as_rowid_only_in_key(column: Column, table: TableSchema) -> Column:
    is_rowid = table.primary_key == (column.name,) and column.type.native.upper() == "INTEGER"
    return column if is_rowid or not column.autoincrement else replace(column, autoincrement=False, clause="")
