"""The SQL of each step, as MySQL and MariaDB spell it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Final

from ...core import plan as p
from ...core.dialect import Capabilities
from ...core.names import derived
from ...core.schema import Column, Index, IndexPart, TableName, TableSchema, index_on
from ...core.state import TargetState
from ...core.types import MOMENTS, Kind
from ..sql.dialect import SqlDialect
from ..sql.reshape import Difference, difference
from .collations import charset_of
from .design import MySqlDesigner
from .syntax import MySqlSyntax
from .types import is_large

_STORAGE: Final = "ENGINE=InnoDB ROW_FORMAT=DYNAMIC"


class MySqlDialect(MySqlSyntax, SqlDialect):
    capabilities = Capabilities(
        transactional_ddl=False, truncates=True, checks_references_late=False, fills_in_parallel=True
    )
    checks_uniqueness_per_row = True
    subquery_can_read_changed_table = False
    fetches_bytes_as_hex = True  # the session decodes every value as text
    drop_temporary = "DROP TEMPORARY TABLE IF EXISTS"  # a plain DROP would commit
    now = "CURRENT_TIMESTAMP(6)"
    soft_delete_type = "datetime(6)"
    locking_read = " LOCK IN SHARE MODE"
    ledger_types = ("varchar(32)", "longtext")
    ledger_options = "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"
    ledger_upsert = "ON DUPLICATE KEY UPDATE content = VALUES(content)"

    def designer(self, state: TargetState) -> MySqlDesigner:
        return MySqlDesigner(self, state)

    def bare(self, table: TableSchema) -> TableSchema:
        """DDL after the rows would commit them, so the table starts with the keys and checks that they must obey."""
        auto_increments = {column.name for column in table.columns if column.autoincrement}
        indexes = tuple(index for index in table.indexes if index.unique or index.parts[0].column in auto_increments)
        return replace(table, indexes=indexes, foreign_keys=())

    def statements(self, step: p.Step) -> list[str]:
        match step:
            case p.FillStaging():
                return self._create_tables_to_fill(step)
            case p.CreateStaging():
                return self._create_tables_to_swap(step.swaps)
            case p.Publish():
                return [self.rename(self.renames(step))]
        return super().statements(step)

    # Columns and indexes

    def column_definition(self, column: Column) -> str:
        words = [self.quote(column.name), self._collated_type(column)]
        if column.generated:
            words += [f"GENERATED ALWAYS AS ({column.generated.sql})", column.clause]
            if not column.nullable and not self.is_mariadb:  # MariaDB has no NOT NULL for a generated column
                words.append("NOT NULL")
        else:
            words += ["NULL" if column.nullable else "NOT NULL", self._default_clause(column), column.clause]
            if column.autoincrement:
                words.append("AUTO_INCREMENT")
        if column.comment:
            words.append(f"COMMENT {self.literal(column.comment)}")
        return " ".join(filter(None, words))

    def _collated_type(self, column: Column) -> str:
        if not column.collation:
            return column.type.native
        return f"{column.type.native} CHARACTER SET {charset_of(column.collation)} COLLATE {column.collation}"

    def _default_clause(self, column: Column) -> str:
        if not column.default or not column.default.sql:
            return ""
        sql = column.default.sql
        if is_large(column.type) and not sql.startswith("("):  # MySQL takes only an expression for such a column
            return f"DEFAULT ({sql})"
        return f"DEFAULT {sql}"

    def index_part(self, part: IndexPart) -> str:
        sql = super().index_part(part)
        return f"{sql}({part.prefix})" if part.prefix else sql

    def _index_clause(self, index: Index) -> str:
        parts = self.index_parts(index)
        if index.primary:
            return f"PRIMARY KEY {parts}"
        clause = f"KEY {self.quote(index.name)} {parts}"
        if index.unique:
            return f"UNIQUE {clause}"
        return f"{index.method.upper()} {clause}" if index.method else clause

    # Creating and dropping tables

    def create(self, tables: Sequence[TableSchema]) -> list[str]:
        return [
            *self._create_schemas(tables),
            *self._create_sequences(column for table in tables for column in table.columns),
            *(self._create_bare(table, table.name) for table in tables),
        ]

    def _create_bare(self, table: TableSchema, name: TableName) -> str:
        bare = self.bare(table)
        items = [
            *map(self.column_definition, bare.columns),
            *map(self._index_clause, bare.indexes),
            *map(self.check_clause, bare.checks),
        ]
        last_issued = max((column.last_issued or 0 for column in table.columns if column.autoincrement), default=0)
        start = f" AUTO_INCREMENT={last_issued + 1}" if last_issued > 0 else ""  # it can't start below 1
        comment = f" COMMENT={self.literal(table.comment)}" if table.comment else ""
        return self.create_table(name, items, f"ENGINE=InnoDB{start} ROW_FORMAT=DYNAMIC {table.options}{comment}")

    def _create_schemas(self, tables: Sequence[TableSchema]) -> list[str]:
        missing = {table.name.schema for table in tables} - self.server.schemas
        return [f"CREATE DATABASE IF NOT EXISTS {self.quote(schema)}" for schema in sorted(missing)]

    def _create_sequences(self, columns: Iterable[Column]) -> list[str]:
        statements = []
        for column in columns:
            if not column.default:
                continue
            for sequence in column.default.needs:
                statements.append(f"CREATE SEQUENCE IF NOT EXISTS {sequence.spelling} {sequence.definition}")
                if column.last_issued is not None:
                    statements.append(f"DO SETVAL({sequence.spelling}, {column.last_issued})")
        return list(dict.fromkeys(statements))

    def create_for_trial(self, table: TableSchema) -> str:
        """Creates a temporary table with all of this one's definition that a temporary table can have."""
        columns = (
            replace(column, default=None) if column.default and column.default.needs else column
            for column in table.columns
        )
        # The server adds an index for each foreign key that has none.
        unindexed = dict.fromkeys(key.columns for key in table.foreign_keys if not table.is_indexed(key.columns))
        items = [
            *map(self.column_definition, columns),
            *(self._index_clause(index) for index in table.indexes if not index.method),
            *(f"KEY ({self.names(names)})" for names in unindexed),
            *map(self.check_clause, table.checks),
        ]
        return _as_temporary(self.create_table(table.name, items, f"{_STORAGE} {table.options}"))

    def drop(self, step: p.Drop) -> list[str]:
        drop_keys = [self.drop_foreign_key(key.table, key.name) for key in step.foreign_keys]
        return [*drop_keys, f"DROP TABLE {', '.join(map(self.table, step.tables))}"]

    def drop_foreign_key(self, table: TableName, name: str) -> str:
        return f"ALTER TABLE {self.table(table)} DROP FOREIGN KEY {self.quote(name)}"

    # Altering tables

    def add_or_alter_column(self, table: TableSchema, before: Column | None, after: Column) -> list[str]:
        sequences = [] if before else self._create_sequences([after])
        return sequences + super().add_or_alter_column(table, before, after)

    def alter_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        return [f"ALTER TABLE {self.table(table.name)} MODIFY COLUMN {self.column_definition(after)}"]

    def reshape(self, step: p.Reshape) -> list[str]:
        """One ALTER TABLE, since DDL commits, and since AUTO_INCREMENT and a foreign key must never lack an index."""
        change = difference(step)
        # With no rows, a column can take any type in place. It then keeps its place in a primary key.
        recreated = [(old, new) for old, new in change.cleared if old.generated or new.generated or not step.empties]
        modified = [new for old, new in (*change.altered, *change.cleared) if (old, new) not in recreated]
        dropped = [*change.removed, *(old for old, _ in recreated)]
        arriving = [*change.new, *(new for _, new in recreated)]
        added = [column for column in step.after.columns if column in arriving]
        keys = [*(index for index in change.added.indexes if index.unique), *_replacement_indexes(step)]
        clauses = [
            *self._drop_constraint_clauses(change.dropped),
            *(f"DROP COLUMN {self.quote(column.name)}" for column in dropped),
            *self._change_column_clauses(change, modified),
            *(self._add_column_clause(column, step.after) for column in added),
            *(f"ADD {self._index_clause(index)}" for index in keys),
        ]
        statements = self.archive_and_empty(step) + self._create_sequences(added)
        if clauses:
            statements.append(f"ALTER TABLE {self.table(step.before.name)} {', '.join(clauses)}")
        other_indexes = tuple(index for index in change.added.indexes if not index.unique)
        return statements + self.add_constraints(replace(change.add_constraints_step(step), indexes=other_indexes))

    def _drop_constraint_clauses(self, dropped: TableSchema) -> list[str]:
        return [
            *(f"DROP FOREIGN KEY {self.quote(key.name)}" for key in dropped.foreign_keys),
            *(f"DROP CONSTRAINT {self.quote(check.name)}" for check in dropped.checks if check.name),
            *(f"DROP INDEX {self.quote(index.name or 'PRIMARY')}" for index in dropped.indexes),
        ]

    def _change_column_clauses(self, change: Difference, modified: Sequence[Column]) -> list[str]:
        """CHANGE renames a column too, so RENAME COLUMN is for those whose definition stays."""
        old_names = {new: old for old, new in change.renamed.items()}
        clauses = []
        for column in modified:
            old_name = old_names.pop(column.name, column.name)
            clauses.append(f"CHANGE {self.quote(old_name)} {self.column_definition(column)}")
        return clauses + [f"RENAME COLUMN {self.quote(old)} TO {self.quote(new)}" for new, old in old_names.items()]

    def _add_column_clause(self, column: Column, table: TableSchema) -> str:
        at = table.columns.index(column)
        place = f"AFTER {self.quote(table.columns[at - 1].name)}" if at else "FIRST"
        return f"ADD COLUMN {self.column_definition(column)} {place}"

    def add_constraints(self, step: p.AddConstraints) -> list[str]:
        together = [
            *(self._index_clause(index) for index in step.indexes if not index.method),
            *map(self.check_clause, step.checks),
            *map(self.foreign_key_clause, step.foreign_keys),
        ]
        alter = f"ALTER TABLE {self.table(step.table.name)}"
        statements = [f"{alter} ADD {', ADD '.join(together)}"] if together else []
        # InnoDB builds one full-text index at a time.
        return statements + [f"{alter} ADD {self._index_clause(index)}" for index in step.indexes if index.method]

    def analyze(self, tables: Sequence[TableName]) -> list[str]:
        return [f"ANALYZE TABLE {', '.join(map(self.table, tables))}"]

    # Staging tables

    def _create_tables_to_swap(self, swaps: Sequence[p.Swap]) -> list[str]:
        statements = self._create_schemas([swap.table for swap in swaps])
        new_tables = [swap.table for swap in swaps if swap.created]
        statements += self._create_sequences(column for table in new_tables for column in table.columns)
        for swap in swaps:
            if swap.created:
                statements.append(self._create_bare(swap.table, swap.staged))
            else:
                statements.append(f"CREATE TABLE {self.table(swap.staged)} LIKE {self.table(swap.table.name)}")
        return statements

    def _create_tables_to_fill(self, step: p.FillStaging) -> list[str]:
        """Those that other connections fill, which therefore can't be temporary."""
        loads = [copy.load for copy in step.copies if copy.load.filled_staging]
        statements = [
            *self._create_schemas([load.target for load in loads]),
            *self._create_tables_to_swap(step.swaps),
            *map(self._create_table_to_merge, loads),
        ]
        return list(dict.fromkeys(statements))

    def create_temporary(self, load: p.Load) -> list[str]:
        return [_as_temporary(self._create_table_to_merge(load))]

    def _create_table_to_merge(self, load: p.Load) -> str:
        items = []
        for column in load.columns:
            nullability = "NOT NULL" if column.name in load.staged_key else "NULL"
            items.append(f"{self.quote(column.name)} {self._collated_type(column)} {nullability}")
        keys = (index for index in load.target.indexes if index.is_key and set(index.columns) == set(load.staged_key))
        key = next(keys, None)
        if key and load.keeps_history:  # its rows are looked up by the key alone too, so that must come first
            key = replace(key, parts=tuple(sorted(key.parts, key=lambda part: part.column not in load.key)))
        if key and _covers_whole_values(key, load.target) and not load.may_repeat_keys:
            items.append(f"PRIMARY KEY ({self.names(key.columns)})")
        else:  # some servers require a primary key
            items.append(f"{self.helper_column(load, 'row')} bigint AUTO_INCREMENT PRIMARY KEY")
            if key and (load.removal is p.Removal.MISSING or load.keeps_history):
                items.append(f"KEY {self.index_parts(key)}")
        return self.create_table(load.temporary_table, items, _STORAGE)

    def renames(self, step: p.Publish) -> list[tuple[TableName, TableName]]:
        """The old and the new name of each table, in the order in which they must be renamed."""
        retiring = [(swap.table.name, swap.retired) for swap in step.swaps if swap.retired]
        return retiring + [(swap.staged, swap.table.name) for swap in step.swaps]

    def rename(self, pairs: Sequence[tuple[TableName, TableName]]) -> str:
        return "RENAME TABLE " + ", ".join(f"{self.table(old)} TO {self.table(new)}" for old, new in pairs)

    # Rows

    def bulk_load(self, step: p.Copy) -> str:
        fields, decodings = [], []
        for at, column in enumerate(step.load.columns):
            name = self.quote(column.name)
            if column.type.kind in (Kind.BYTES, Kind.BITS):
                fields.append(f"@hex{at}")
                decodings.append(f"{name} = UNHEX(@hex{at})")
            else:
                fields.append(name)
        into = f"INTO TABLE {self.table(step.into)} CHARACTER SET utf8mb4 ({', '.join(fields)})"
        sql = f"LOAD DATA LOCAL INFILE 'batch' {into}"
        return f"{sql} SET {', '.join(decodings)}" if decodings else sql

    def differs(self, columns: Sequence[Column]) -> str:
        def exact(alias: str, column: Column) -> str:
            value = f"{alias}.{self.quote(column.name)}"
            return f"CAST({value} AS BINARY)" if column.type.kind in (Kind.TEXT, Kind.JSON) else value

        return "NOT (" + " AND ".join(f"{exact('t', column)} <=> {exact('s', column)}" for column in columns) + ")"

    def update(self, table: str, staged: str, assignments: Mapping[str, str], match: str, where: str) -> str:
        changes = ", ".join(f"t.{name} = {value}" for name, value in assignments.items())
        # Reading the staging table first locks only those of the target's rows that it matches.
        return f"UPDATE {staged} AS s STRAIGHT_JOIN {table} AS t ON {match} SET {changes} WHERE {where}"

    def update_target_with_join(self, table: str) -> str:
        return f"{table} AS t, (SELECT 1) AS one"  # only a join can use the staging table's keys to find its rows

    def delete(self, table: str) -> str:
        return f"DELETE t FROM {table} AS t"

    def fetched(self, column: Column) -> str:
        return f"HEX({self.quote(column.name)})" if column.type.kind is Kind.BYTES else self.selected(column)

    def temporary_values(self, column: Column) -> list[str]:
        name, data_type = self.quote(column.name), column.type
        if data_type.kind is Kind.TEXT and data_type.labels is None:
            return [f"left(sha2({name}, 256), {data_type.length or 64})"]
        if data_type.kind in MOMENTS:  # a TIMESTAMP has room for the shorter shifts only
            return [f"{name} + INTERVAL {days} DAY" for days in (146_097, -4_001, 1_001)]
        if data_type.kind is Kind.DURATION:
            return [f"{name} + INTERVAL 400 HOUR"]
        if data_type.kind is Kind.UUID:
            return ["uuid()"]
        if data_type.kind is Kind.BYTES:
            return [f"left(unhex(sha2({name}, 256)), {data_type.length or 32})"]
        return []


def _as_temporary(create_table: str) -> str:
    return create_table.replace("CREATE", "CREATE TEMPORARY", 1)


def _covers_whole_values(index: Index, table: TableSchema) -> bool:
    return not any(part.prefix or is_large(table.by_name[part.column or ""].type) for part in index.parts)


def _replacement_indexes(step: p.Reshape) -> list[Index]:
    """New indexes for each AUTO_INCREMENT column and each foreign key that the step would leave without one."""
    needing = [key.columns for key in step.after.foreign_keys if key in step.before.foreign_keys]
    needing += [(column.name,) for column in step.after.columns if column.autoincrement]
    old_names = [index.name for index in step.before.indexes]
    return [
        index_on(derived(*columns, *old_names), columns)
        for columns in dict.fromkeys(needing)
        if step.before.is_indexed(columns) and not step.after.is_indexed(columns)
    ]
