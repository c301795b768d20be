"""The SQL of each step. An engine overrides only what it spells differently."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import ClassVar, Self

from ...core import plan as p
from ...core.dialect import Capabilities, Draft
from ...core.findings import Finding
from ...core.schema import Check, Column, ForeignKey, Index, IndexPart, TableName, TableSchema
from ...core.state import ServerFacts, TargetState
from ...core.types import DataType, Kind
from .design import Designer
from .keyed import KeyedSql
from .reshape import difference


class SqlDialect(KeyedSql):
    capabilities: ClassVar[Capabilities]
    stamp_type: str
    clears_in_place = False  # else a column whose values are discarded is dropped and added again
    drop_reference = "DROP CONSTRAINT"
    before_changes: Sequence[str] = ()
    savepoint: tuple[str, str, str | None] = ("SAVEPOINT {}", "ROLLBACK TO SAVEPOINT {}", "RELEASE SAVEPOINT {}")
    ledger_types = ("varchar(32)", "text")
    ledger_options = ""
    ledger_upsert = "ON CONFLICT (subject, entry) DO UPDATE SET content = excluded.content"

    server = ServerFacts()

    def with_server(self, server: ServerFacts) -> Self:
        """A copy that writes DDL for a server in this state: it creates only what that one lacks."""
        dialect = copy(self)
        dialect.server = server
        return dialect

    @abstractmethod
    def designer(self, state: TargetState) -> Designer: ...

    @abstractmethod
    def column_definition(self, column: Column) -> str: ...

    @abstractmethod
    def create(self, tables: Sequence[TableSchema]) -> list[str]: ...

    @abstractmethod
    def drop(self, step: p.Drop) -> list[str]: ...

    @abstractmethod
    def alter_column(self, table: TableSchema, before: Column, after: Column) -> list[str]: ...

    @abstractmethod
    def extend(self, step: p.AddConstraints) -> list[str]: ...

    @abstractmethod
    def bulk_load(self, step: p.Copy) -> str: ...

    @abstractmethod
    def analyze(self, tables: Sequence[TableName]) -> list[str]: ...

    def design(self, drafts: Sequence[Draft], state: TargetState) -> tuple[list[TableSchema], list[Finding]]:
        designer = self.designer(state)
        return designer.design(drafts), designer.findings

    def bare(self, table: TableSchema) -> TableSchema:
        return replace(table, indexes=(), checks=(), foreign_keys=())

    def stamp_column(self, name: str) -> Column:
        return Column(name, DataType(Kind.INSTANT, self.stamp_type, scale=6))

    def can_alter(self, before: Column, after: Column) -> bool:
        return True

    def translate_filter(self, where: str, source: TableSchema, target: TableSchema) -> str | None:
        from .filters import translate_filter  # sqlglot is slow to import

        return translate_filter(where, source, target, self)

    def is_null(self, table: TableSchema, column: str, *, negated: bool = False) -> str | None:
        """The condition that a column of a target's table is NULL, or is not. None if there is no such column."""
        found = table.column(column)
        if found is None:
            return None
        return f"({self.quote(found.name)} {'IS NOT NULL' if negated else 'IS NULL'})"

    def statements(self, step: p.Step) -> list[str]:
        match step:
            case p.Drop():
                return self.drop(step)
            case p.Create():
                return self.create(step.tables)
            case p.Alter():
                return [sql for before, after in step.changes for sql in self.change(step.table, before, after)]
            case p.Reshape():
                return self.reshape(step)
            case p.Empty():
                deletes = [f"DELETE FROM {self.relation(table)}" for table in step.deleted]
                return self.truncate(step.truncated) + self.together(deletes)
            case p.Copy(temporary=True) if step.load.filled_staging:
                return []
            case p.Copy():
                return [*(self.create_temporary(step.load) if step.temporary else ()), self.bulk_load(step)]
            case p.Merge() | p.Remove():
                return self.preparation(step) + self.changing(step)
            case p.SwitchTriggers():
                return [trigger.switch[step.on] for trigger in step.triggers if trigger.switch]
            case p.RunSql() | p.WriteSql():
                return [step.sql]
            case p.AddConstraints():
                return self.extend(step)
            case p.Analyze():
                return self.analyze(step.tables)
        return []

    def preparation(self, step: p.Merge | p.Remove) -> list[str]:
        return [sql for load in step.loads for sql in self.narrow(load)] if isinstance(step, p.Merge) else []

    def changing(self, step: p.Merge | p.Remove) -> list[str]:
        statements = [change.sql for change in self.changes(step)]
        return self.together(statements) if step.cyclic else statements

    def change(self, table: TableSchema, before: Column | None, after: Column) -> list[str]:
        if before:
            return self.alter_column(table, before, after)
        return [f"ALTER TABLE {self.table(table.name)} ADD COLUMN {self.column_definition(after)}"]

    def reshape(self, step: p.Reshape) -> list[str]:
        table, change = step.before, difference(step)
        alter = f"ALTER TABLE {self.table(table.name)}"
        # A generated column rests on others, so it goes before they change and comes after.
        remade = [
            (old, new) for old, new in change.cleared if old.generated or new.generated or not self.clears_in_place
        ]
        removed = sorted([*change.removed, *(old for old, _ in remade)], key=lambda column: not column.generated)
        added = sorted([*change.new, *(new for _, new in remade)], key=lambda column: bool(column.generated))
        statements = self.emptying(step) + self.drop_constraints(change.dropped)
        statements += [f"{alter} DROP COLUMN {self.quote(column.name)}" for column in removed]
        statements += [f"{alter} RENAME COLUMN {self.quote(a)} TO {self.quote(b)}" for a, b in change.renamed.items()]
        statements += [sql for old, new in change.altered for sql in self.change(table, old, new)]
        statements += [
            sql for old, new in change.cleared if (old, new) not in remade for sql in self.clear(table, old, new)
        ]
        statements += [sql for column in added for sql in self.change(table, None, column)]
        return statements + self.extend(change.extension(step))

    def emptying(self, step: p.Reshape) -> list[str]:
        rows = self.relation(step.before)
        archiving = [f"CREATE TABLE {self.table(step.archive)} AS SELECT * FROM {rows}"] if step.archive else []
        return [*archiving, f"DELETE FROM {rows}"] if step.empties else archiving

    def drop_constraints(self, table: TableSchema) -> list[str]:
        """All that the table has, and its indexes."""
        alter = f"ALTER TABLE {self.table(table.name)}"
        statements = [f"{alter} {self.drop_reference} {self.quote(key.name)}" for key in table.foreign_keys]
        statements += [f"{alter} DROP CONSTRAINT {self.quote(check.name)}" for check in table.checks]
        for index in table.indexes:
            if index.primary or index.constraint:
                statements.append(f"{alter} DROP CONSTRAINT {self.quote(index.name)}")
            else:
                statements.append(f"DROP INDEX {self.table(TableName(table.name.schema, index.name))}")
        return statements

    def clear(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        """Gives a column a new definition, and discards its values. Only for a dialect that `clears_in_place`."""
        raise NotImplementedError

    def truncate(self, tables: Sequence[TableSchema]) -> list[str]:
        return [f"TRUNCATE TABLE {self.relation(table)}" for table in tables]

    def together(self, statements: list[str]) -> list[str]:
        """The statements, such that foreign keys are checked only after the last."""
        return statements

    def create_table(self, name: TableName, items: Sequence[str], options: str = "") -> str:
        return f"CREATE TABLE {self.table(name)} (\n  " + ",\n  ".join(items) + f"\n) {options}".rstrip()

    def index_parts(self, index: Index) -> str:
        return f"({', '.join(self.index_part(part) + ' DESC' * part.descending for part in index.parts)})"

    def index_part(self, part: IndexPart) -> str:
        return self.quote(part.column) if part.column else f"({part.expression})"

    def create_index(self, table: TableName, index: Index) -> str:
        definition = index.definition or self.index_parts(index) + f" WHERE {index.where}" * bool(index.where)
        return f"CREATE {'UNIQUE ' * index.unique}INDEX {self.quote(index.name)} ON {self.table(table)} {definition}"

    def constraint(self, name: str, definition: str) -> str:
        return f"CONSTRAINT {self.quote(name)} {definition}" if name else definition

    def check_clause(self, check: Check) -> str:
        return self.constraint(check.name, f"CHECK ({check.sql})")

    def foreign_key_clause(self, key: ForeignKey) -> str:
        actions = (("DELETE", key.on_delete), ("UPDATE", key.on_update))
        return self.constraint(
            key.name,
            f"FOREIGN KEY ({self.names(key.columns)}) REFERENCES {self.table(key.parent)} "
            f"({self.names(key.parent_columns)}){' MATCH FULL' * key.match_full}"
            + "".join(f" ON {event} {action}" for event, action in actions if action != "NO ACTION")
            + f" {key.deferral}".rstrip(),
        )

    def ledger_ddl(self, name: TableName) -> str:
        key, text = self.ledger_types
        columns = f"subject {key} NOT NULL, entry {key} NOT NULL, content {text} NOT NULL, PRIMARY KEY (subject, entry)"
        return f"CREATE TABLE IF NOT EXISTS {self.table(name)} ({columns}) {self.ledger_options}".rstrip()

    def ledger_setup(self, name: TableName) -> str:
        return f"{self.ledger_ddl(name)}; {self.grant('SELECT, INSERT, UPDATE, DELETE', self.table(name))}"
