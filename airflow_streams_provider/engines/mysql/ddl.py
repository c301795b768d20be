"""MySQL's statements."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ...core import plan as p
from ...core.dialect import Capabilities
from ...core.names import derived
from ...core.schema import Column, Index, IndexPart, TableName, TableSchema, index_on
from ...core.state import TargetState
from ...core.types import Kind
from ..sql.dialect import SqlDialect
from ..sql.reshape import difference
from .design import MySqlDesigner, is_large
from .syntax import MySqlSyntax
from .types import LAST_SECOND


class MySqlDialect(MySqlSyntax, SqlDialect):
    capabilities = Capabilities(
        transactional_ddl=False, truncates=True, checks_references_late=False, fills_in_parallel=True
    )
    drop_temporary = "DROP TEMPORARY TABLE IF EXISTS"  # a plain DROP would commit
    now = "CURRENT_TIMESTAMP(6)"
    stamp_type = "datetime(6)"
    locking_read = " LOCK IN SHARE MODE"
    ledger_types = ("varchar(32)", "longtext")
    ledger_options = "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"
    ledger_upsert = "ON DUPLICATE KEY UPDATE content = VALUES(content)"

    schemas: Collection[str] = ()
    collations: Collection[str] = ()
    constraint_owners: Mapping[TableName, TableName] = {}
    last_second = LAST_SECOND

    def designer(self, state: TargetState) -> MySqlDesigner:
        return MySqlDesigner(self, state, self.constraint_owners, self.collations, self.last_second)

    def bare(self, table: TableSchema) -> TableSchema:
        """DDL would commit the rows, so the keys that they must obey come first."""
        counters = {column.name for column in table.columns if column.autoincrement}
        indexes = tuple(index for index in table.indexes if index.unique or index.parts[0].column in counters)
        return replace(table, indexes=indexes, foreign_keys=())

    def _collated_type(self, column: Column) -> str:
        if not column.collation:
            return column.type.native
        return f"{column.type.native} CHARACTER SET {column.collation.partition('_')[0]} COLLATE {column.collation}"

    def column_definition(self, column: Column) -> str:
        words = [self.quote(column.name), self._collated_type(column)]
        if column.generated:
            words += [f"GENERATED ALWAYS AS ({column.generated.sql})", column.clause]
            words += ["NOT NULL"] * (not column.nullable and self.engine == "mysql")
        else:
            words.append("NULL" if column.nullable else "NOT NULL")
            if default := column.default and column.default.sql:
                words.append(
                    f"DEFAULT ({default})" if is_large(column.type) and default[0] != "(" else f"DEFAULT {default}"
                )
            words += [column.clause, "AUTO_INCREMENT" * column.autoincrement]
        words += [f"COMMENT {self.literal(column.comment)}"] if column.comment else []
        return " ".join(filter(None, words))

    def index_part(self, part: IndexPart) -> str:
        return super().index_part(part) + f"({part.prefix})" * bool(part.prefix)

    def _index_clause(self, index: Index) -> str:
        kind = "UNIQUE " if index.unique else f"{index.method.upper()} " if index.method else ""
        return f"{'PRIMARY KEY' if index.primary else f'{kind}KEY {self.quote(index.name)}'} {self.index_parts(index)}"

    def _create(self, table: TableSchema, name: TableName) -> str:
        bare = self.bare(table)
        items = [*map(self.column_definition, bare.columns), *map(self._index_clause, bare.indexes)]
        comment = f" COMMENT={self.literal(table.comment)}" if table.comment else ""
        last_issued = max((c.last_issued or 0 for c in table.columns if c.autoincrement), default=0)
        start = f" AUTO_INCREMENT={last_issued + 1}" if last_issued > 0 else ""  # it counts from 1 at the least
        options = f"ENGINE=InnoDB{start} ROW_FORMAT=DYNAMIC {table.options}{comment}"
        return self.create_table(name, [*items, *map(self.check_clause, bare.checks)], options)

    def _create_schemas(self, tables: Sequence[TableSchema]) -> list[str]:
        missing = {table.name.schema for table in tables} - set(self.schemas)
        return [f"CREATE DATABASE IF NOT EXISTS {self.quote(schema)}" for schema in sorted(missing)]

    def _create_sequences(self, columns: Iterable[Column]) -> list[str]:
        statements = []
        for column in columns:
            for need in column.default.needs if column.default else ():
                statements.append(f"CREATE SEQUENCE IF NOT EXISTS {need.spelling} {need.definition}")
                if column.last_issued is not None:
                    statements.append(f"DO SETVAL({need.spelling}, {column.last_issued})")
        return list(dict.fromkeys(statements))

    def create(self, tables: Sequence[TableSchema]) -> list[str]:
        sequences = self._create_sequences(column for table in tables for column in table.columns)
        return self._create_schemas(tables) + sequences + [self._create(table, table.name) for table in tables]

    def change(self, table: TableSchema, before: Column | None, after: Column) -> list[str]:
        return self._create_sequences([] if before else [after]) + super().change(table, before, after)

    def rehearsal(self, table: TableSchema) -> str:
        """Creates a temporary table with all of this one's definition that a temporary table can have."""
        columns = (replace(c, default=None) if c.default and c.default.needs else c for c in table.columns)
        indexes = (index for index in table.indexes if not index.method)
        items = [*map(self.column_definition, columns), *map(self._index_clause, indexes)]
        unindexed = dict.fromkeys(key.columns for key in table.foreign_keys if not table.is_indexed(key.columns))
        items += [f"KEY ({self.names(names)})" for names in unindexed]  # which the server adds for a foreign key
        options = f"ENGINE=InnoDB ROW_FORMAT=DYNAMIC {table.options}"
        statement = self.create_table(table.name, [*items, *map(self.check_clause, table.checks)], options)
        return statement.replace("CREATE", "CREATE TEMPORARY", 1)

    def drop(self, step: p.Drop) -> list[str]:
        severed = [
            f"ALTER TABLE {self.table(k.table)} DROP FOREIGN KEY {self.quote(k.name)}" for k in step.foreign_keys
        ]
        return [*severed, f"DROP TABLE {', '.join(map(self.table, step.tables))}"]

    def alter_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        return [f"ALTER TABLE {self.table(table.name)} MODIFY COLUMN {self.column_definition(after)}"]

    def reshape(self, step: p.Reshape) -> list[str]:
        """One statement, since DDL commits, and since a counter and a foreign key must never be without an index."""
        change, places = difference(step), {}
        for previous, column in zip((None, *step.after.columns), step.after.columns, strict=False):
            places[column.name] = f"AFTER {self.quote(previous.name)}" if previous else "FIRST"
        former = {new: old for old, new in change.renamed.items()}
        # With no rows, a column can take any type. It then keeps its place in a primary key.
        remade = [(old, new) for old, new in change.cleared if old.generated or new.generated or not step.empties]
        modified = [new for old, new in (*change.altered, *change.cleared) if (old, new) not in remade]
        added = [c for c in step.after.columns if c in change.new or any(c == new for _, new in remade)]
        clauses = [f"DROP FOREIGN KEY {self.quote(key.name)}" for key in change.dropped.foreign_keys]
        clauses += [f"DROP CONSTRAINT {self.quote(check.name)}" for check in change.dropped.checks if check.name]
        clauses += [f"DROP INDEX {self.quote(index.name or 'PRIMARY')}" for index in change.dropped.indexes]
        clauses += [f"DROP COLUMN {self.quote(c.name)}" for c in (*change.removed, *(old for old, _ in remade))]
        clauses += [f"CHANGE {self.quote(former.get(c.name, c.name))} {self.column_definition(c)}" for c in modified]
        clauses += [
            f"RENAME COLUMN {self.quote(old)} TO {self.quote(new)}"
            for new, old in former.items()
            if not any(c.name == new for c in modified)
        ]
        clauses += [f"ADD COLUMN {self.column_definition(column)} {places[column.name]}" for column in added]
        keys = [*(index for index in change.added.indexes if index.unique), *self._backing_indexes(step)]
        clauses += [f"ADD {self._index_clause(index)}" for index in keys]
        alter = [f"ALTER TABLE {self.table(step.before.name)} {', '.join(clauses)}"] if clauses else []
        others = tuple(index for index in change.added.indexes if not index.unique)
        alter = self._create_sequences(added) + alter
        return self.emptying(step) + alter + self.extend(replace(change.extension(step), indexes=others))

    def _backing_indexes(self, step: p.Reshape) -> list[Index]:
        """In place of those that a counter or a foreign key loses."""
        needs = [key.columns for key in step.after.foreign_keys if key in step.before.foreign_keys]
        needs += [(column.name,) for column in step.after.columns if column.autoincrement]
        lost = [
            columns
            for columns in dict.fromkeys(needs)
            if step.before.is_indexed(columns) and not step.after.is_indexed(columns)
        ]
        return [
            index_on(derived(*columns, *(index.name for index in step.before.indexes)), columns) for columns in lost
        ]

    def extend(self, step: p.AddConstraints) -> list[str]:
        clauses = [self._index_clause(index) for index in step.indexes if not index.method]
        clauses += [*map(self.check_clause, step.checks), *map(self.foreign_key_clause, step.foreign_keys)]
        # InnoDB builds one full-text index at a time.
        groups = [", ADD ".join(clauses), *(self._index_clause(index) for index in step.indexes if index.method)]
        return [f"ALTER TABLE {self.table(step.table.name)} ADD {group}" for group in groups if group]

    def analyze(self, tables: Sequence[TableName]) -> list[str]:
        return [f"ANALYZE TABLE {', '.join(map(self.table, tables))}"]

    def statements(self, step: p.Step) -> list[str]:
        if isinstance(step, p.FillStaging):
            loads = [copy.load for copy in step.copies if copy.load.filled_staging]
            staging = self.statements(p.CreateStaging(step.phase, step.swaps)) + list(map(self._create_staging, loads))
            return list(dict.fromkeys(self._create_schemas([load.target for load in loads]) + staging))
        if isinstance(step, p.CreateStaging):
            new_columns = (column for swap in step.swaps if swap.created for column in swap.table.columns)
            return (
                self._create_schemas([swap.table for swap in step.swaps])
                + self._create_sequences(new_columns)
                + [
                    self._create(swap.table, swap.staged)
                    if swap.created
                    else f"CREATE TABLE {self.table(swap.staged)} LIKE {self.table(swap.table.name)}"
                    for swap in step.swaps
                ]
            )
        return [self.rename(self.renames(step))] if isinstance(step, p.Publish) else super().statements(step)

    def renames(self, step: p.Publish) -> list[tuple[TableName, TableName]]:
        retiring = [(swap.table.name, swap.retired) for swap in step.swaps if swap.retired]
        return retiring + [(swap.staged, swap.table.name) for swap in step.swaps]

    def rename(self, pairs: Sequence[tuple[TableName, TableName]]) -> str:
        return "RENAME TABLE " + ", ".join(f"{self.table(old)} TO {self.table(new)}" for old, new in pairs)

    def create_temporary(self, load: p.Load) -> list[str]:
        return [self._create_staging(load).replace("CREATE", "CREATE TEMPORARY", 1)]

    def _create_staging(self, load: p.Load) -> str:
        items = [
            f"{self.quote(c.name)} {self._collated_type(c)} {'NOT ' * (c.name in load.key)}NULL" for c in load.columns
        ]
        keys = (index for index in load.target.indexes if index.is_key and set(index.columns) == set(load.key))
        key = next(keys, None)
        whole = key and not any(
            part.prefix or is_large(load.target.by_name[part.column or ""].type) for part in key.parts
        )
        if key and whole and not load.may_repeat_keys:
            items.append(f"PRIMARY KEY ({self.names(key.columns)})")
        else:  # some servers require a primary key
            items.append(f"{self.own_column(load, 'row')} bigint AUTO_INCREMENT PRIMARY KEY")
            if key and load.removal is p.Removal.MISSING:
                items.append(f"KEY {self.index_parts(key)}")
        return self.create_table(load.temporary_table, items, "ENGINE=InnoDB ROW_FORMAT=DYNAMIC")

    def bulk_load(self, step: p.Copy) -> str:
        fields, decoded = [], []
        for at, column in enumerate(step.load.columns):
            name, in_hex = self.quote(column.name), column.type.kind in (Kind.BYTES, Kind.BITS)
            fields.append(f"@hex{at}" if in_hex else name)
            decoded += [f"{name} = UNHEX(@hex{at})"] * in_hex
        into = f"INTO TABLE {self.table(step.into)} CHARACTER SET utf8mb4 ({', '.join(fields)})"
        return f"LOAD DATA LOCAL INFILE 'batch' {into}" + f" SET {', '.join(decoded)}" * bool(decoded)

    def differs(self, columns: Sequence[Column]) -> str:
        def side(alias: str, column: Column) -> str:
            value = f"{alias}.{self.quote(column.name)}"
            return f"CAST({value} AS BINARY)" if column.type.kind in (Kind.TEXT, Kind.JSON) else value

        return "NOT (" + " AND ".join(f"{side('t', column)} <=> {side('s', column)}" for column in columns) + ")"

    def update(self, table: str, staged: str, assignments: Mapping[str, str], match: str, where: str) -> str:
        changes = ", ".join(f"t.{name} = {value}" for name, value in assignments.items())
        # Reading the staged rows first locks only the target's rows that they match.
        return f"UPDATE {staged} AS s STRAIGHT_JOIN {table} AS t ON {match} SET {changes} WHERE {where}"

    def stamping(self, table: str) -> str:
        return f"{table} AS t, (SELECT 1) AS one"  # only a join can use the staged keys to find its rows

    def delete(self, table: str) -> str:
        return f"DELETE t FROM {table} AS t"
