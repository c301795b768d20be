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
from .history import HistorySql
from .reshape import difference


class SqlDialect(HistorySql):
    """The `Dialect` of a SQL engine. It has no connection, so a plan can show each statement without running it."""

    capabilities: ClassVar[Capabilities]
    soft_delete_type: str  # the type of a soft-delete column: an instant, to the microsecond
    clears_in_place = False  # whether it implements `clear_column`; if not, such a column is dropped and added again
    drop_foreign_key_keywords = "DROP CONSTRAINT"  # how ALTER TABLE drops a foreign key
    cdc_transaction_setup: Sequence[str] = ()  # statements that start each transaction in which CDC applies changes
    fetches_bytes_as_hex = False  # whether `fetched` gives bytes as hex digits
    # How to set a savepoint, roll back to it and release it. `{}` is its name, and None says that there is no release.
    savepoint: tuple[str, str, str | None] = ("SAVEPOINT {}", "ROLLBACK TO SAVEPOINT {}", "RELEASE SAVEPOINT {}")
    ledger_types = ("varchar(32)", "text")  # of the ledger's two key columns, and of its content
    ledger_options = ""  # ends the ledger's CREATE TABLE
    ledger_upsert = "ON CONFLICT (subject, entry) DO UPDATE SET content = excluded.content"  # ends its INSERT

    server = ServerFacts()  # see `with_server`

    def with_server(self, server: ServerFacts) -> Self:
        """A copy that writes DDL for a server in this state: it creates only what that one lacks."""
        dialect = copy(self)
        dialect.server = server
        return dialect

    @abstractmethod
    def designer(self, state: TargetState) -> Designer:
        """A new designer of tables for a target in this state."""

    @abstractmethod
    def column_definition(self, column: Column) -> str:
        """The column, as it stands in CREATE TABLE or after ADD COLUMN."""

    @abstractmethod
    def create(self, tables: Sequence[TableSchema]) -> list[str]:
        """The statements that create the `bare` part of each table, after what it needs, such as its schema."""

    @abstractmethod
    def drop(self, step: p.Drop) -> list[str]:
        """The statements that drop the step's tables, and the foreign keys that refer to them."""

    @abstractmethod
    def alter_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        """The statements that change a column and keep its values."""

    @abstractmethod
    def add_constraints(self, step: p.AddConstraints) -> list[str]:
        """The statements that add the step's indexes, checks and foreign keys to its table."""

    @abstractmethod
    def bulk_load(self, step: p.Copy) -> str:
        """The statement that takes the step's rows, such as COPY or an INSERT with placeholders."""

    @abstractmethod
    def analyze(self, tables: Sequence[TableName]) -> list[str]:
        """The statements that update the statistics of these tables."""

    def design(self, drafts: Sequence[Draft], state: TargetState) -> tuple[list[TableSchema], list[Finding]]:
        """The tables as this engine would create them, column for column, and findings on what they would lack."""
        designer = self.designer(state)
        return designer.design(drafts), designer.findings

    def bare(self, table: TableSchema) -> TableSchema:
        """The part of a table that is created before its rows. The rest is faster to add afterwards."""
        return replace(table, indexes=(), checks=(), foreign_keys=())

    def soft_delete_column(self, name: str) -> Column:
        """The column in which a soft delete records its time."""
        return Column(name, DataType(Kind.INSTANT, self.soft_delete_type, scale=6))

    def can_alter(self, before: Column, after: Column) -> bool:
        """Whether `alter_column` can make this change."""
        return True

    def translate_filter(self, where: str, source: TableSchema, target: TableSchema) -> str | None:
        """The source's `where` in this engine's SQL. None unless it provably selects the same rows."""
        from .filters import translate_filter  # sqlglot is slow to import

        return translate_filter(where, source, target, self)

    def is_null(self, table: TableSchema, column: str, *, negated: bool = False) -> str | None:
        """The condition that a column of a target's table is NULL, or is not. None if there is no such column."""
        found = table.column(column)
        if found is None:
            return None
        return f"({self.quote(found.name)} {'IS NOT NULL' if negated else 'IS NULL'})"

    def statements(self, step: p.Step) -> list[str]:
        """The SQL of a step.

        `Restore`, `FillStaging`, `CreateStaging` and `Publish` are planned only for an engine that asks for them,
        and that engine spells them in its override.
        """
        match step:
            case p.Drop():
                return self.drop(step)
            case p.Create():
                return self.create(step.tables)
            case p.Alter():
                return [
                    sql for before, after in step.changes for sql in self.add_or_alter_column(step.table, before, after)
                ]
            case p.Reshape():
                return self.reshape(step)
            case p.Empty():
                deletes = [self._delete_all(step.within.get(table.name, p.Read(table))) for table in step.deleted]
                return self.truncate(step.truncated) + self.with_checks_at_end(deletes)
            case p.Copy():
                return self._copy_statements(step)
            case p.Merge() | p.Remove():
                changes = [change.sql for change in self.changes(step)]
                return self.preparation(step) + (self.with_checks_at_end(changes) if step.cyclic else changes)
            case p.SwitchTriggers():
                return [trigger.switch[step.on] for trigger in step.triggers if trigger.switch]
            case p.RunSql() | p.WriteSql():
                return [step.sql]
            case p.AddConstraints():
                return self.add_constraints(step)
            case p.Analyze():
                return self.analyze(step.tables)
            case p.CheckShrink() | p.CheckReferences():  # these change nothing
                return []
            case p.AdvanceSequences():  # its statements depend on what the target reads when it runs
                return []
            case _:
                raise NotImplementedError(f"{self.engine} has no statements for the step {type(step).__name__}")

    def _delete_all(self, rows: p.Read) -> str:
        sql = f"DELETE FROM {self.relation(rows.table)}"
        conditions = self.conditions(rows)
        return f"{sql} WHERE {' AND '.join(conditions)}" if conditions else sql

    def _copy_statements(self, step: p.Copy) -> list[str]:
        if not step.temporary:
            return [self.bulk_load(step)]
        if step.load.filled_staging:
            return []
        return [*self.create_temporary(step.load), self.bulk_load(step)]

    def preparation(self, step: p.Merge | p.Remove) -> list[str]:
        """The statements that must run before the step's `changes`."""
        if isinstance(step, p.Remove):
            return []
        return [sql for load in step.loads for sql in self.stage_changed_rows(load)]

    def add_or_alter_column(self, table: TableSchema, before: Column | None, after: Column) -> list[str]:
        """The statements that alter a column, or add it if there is no `before`."""
        if before:
            return self.alter_column(table, before, after)
        return [f"ALTER TABLE {self.table(table.name)} ADD COLUMN {self.column_definition(after)}"]

    def reshape(self, step: p.Reshape) -> list[str]:
        """The statements that give a table another definition, one change at a time."""
        table, change = step.before, difference(step)
        alter = f"ALTER TABLE {self.table(table.name)}"
        removed, added, cleared_in_place = list(change.removed), list(change.new), []
        for old, new in change.cleared:
            if self.clears_in_place and not (old.generated or new.generated):
                cleared_in_place.append((old, new))
            else:
                removed.append(old)
                added.append(new)
        # A generated column depends on others, so it is dropped before them and added after them.
        removed.sort(key=lambda column: not column.generated)
        added.sort(key=lambda column: bool(column.generated))

        statements = self.archive_and_empty(step) + self.drop_constraints(change.dropped)
        for column in removed:
            statements.append(f"{alter} DROP COLUMN {self.quote(column.name)}")
        for old_name, new_name in change.renamed.items():
            statements.append(f"{alter} RENAME COLUMN {self.quote(old_name)} TO {self.quote(new_name)}")
        for old, new in change.altered:
            statements += self.add_or_alter_column(table, old, new)
        for old, new in cleared_in_place:
            statements += self.clear_column(table, old, new)
        for column in added:
            statements += self.add_or_alter_column(table, None, column)
        return statements + self.add_constraints(change.add_constraints_step(step))

    def archive_and_empty(self, step: p.Reshape) -> list[str]:
        """The statements that archive and delete the table's rows first, as far as the step asks for that."""
        rows = self.relation(step.before)
        statements = []
        if step.archive:
            archived = self.select(step.archived_rows or p.Read(step.before), "*")
            statements.append(f"CREATE TABLE {self.table(step.archive)} AS {archived}")
        if step.empties:
            statements.append(f"DELETE FROM {rows}")
        return statements

    def drop_constraints(self, table: TableSchema) -> list[str]:
        """The statements that drop every foreign key, check and index that `table` lists."""
        alter = f"ALTER TABLE {self.table(table.name)}"
        statements = [f"{alter} {self.drop_foreign_key_keywords} {self.quote(key.name)}" for key in table.foreign_keys]
        statements += [f"{alter} DROP CONSTRAINT {self.quote(check.name)}" for check in table.checks]
        for index in table.indexes:
            if index.primary or index.constraint:
                statements.append(f"{alter} DROP CONSTRAINT {self.quote(index.name)}")
            else:
                statements.append(f"DROP INDEX {self.table(TableName(table.name.schema, index.name))}")
        return statements

    def clear_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        """The statements that redefine a column and discard its values. See `clears_in_place`."""
        raise NotImplementedError

    def truncate(self, tables: Sequence[TableSchema]) -> list[str]:
        """The statements that truncate these tables. There may be none."""
        return [f"TRUNCATE TABLE {self.relation(table)}" for table in tables]

    def with_checks_at_end(self, statements: list[str]) -> list[str]:
        """The statements, such that foreign keys are checked only after the last, if the engine has a way.

        An engine that joins them returns one query, whose one row has the number of rows that each has changed.
        """
        return statements

    def create_table(self, name: TableName, items: Sequence[str], options: str = "") -> str:
        """A CREATE TABLE with these definitions of columns and constraints."""
        return f"CREATE TABLE {self.table(name)} (\n  " + ",\n  ".join(items) + f"\n) {options}".rstrip()

    def index_parts(self, index: Index) -> str:
        """The index's columns and expressions, in parentheses."""
        parts = [f"{self.index_part(part)} DESC" if part.descending else self.index_part(part) for part in index.parts]
        return f"({', '.join(parts)})"

    def index_part(self, part: IndexPart) -> str:
        """One column or expression of an index, without its direction."""
        return self.quote(part.column) if part.column else f"({part.expression})"

    def create_index(self, table: TableName, index: Index) -> str:
        """A CREATE INDEX. The engine's own definition is used, if the index has one."""
        definition = index.definition
        if not definition:
            definition = self.index_parts(index)
            if index.where:
                definition += f" WHERE {index.where}"
        kind = "UNIQUE INDEX" if index.unique else "INDEX"
        return f"CREATE {kind} {self.quote(index.name)} ON {self.table(table)} {definition}"

    def constraint(self, name: str, definition: str) -> str:
        """The definition of a constraint, after its name if it has one."""
        return f"CONSTRAINT {self.quote(name)} {definition}" if name else definition

    def check_clause(self, check: Check) -> str:
        """The check, as it stands in CREATE TABLE or after ADD."""
        return self.constraint(check.name, f"CHECK ({check.sql})")

    def foreign_key_clause(self, key: ForeignKey) -> str:
        """The foreign key, as it stands in CREATE TABLE or after ADD."""
        words = [
            f"FOREIGN KEY ({self.names(key.columns)})",
            f"REFERENCES {self.table(key.parent)} ({self.names(key.parent_columns)})",
        ]
        if key.match_full:
            words.append("MATCH FULL")
        if key.on_delete != "NO ACTION":
            words.append(f"ON DELETE {key.on_delete}")
        if key.on_update != "NO ACTION":
            words.append(f"ON UPDATE {key.on_update}")
        if key.deferral:
            words.append(key.deferral)
        return self.constraint(key.name, " ".join(words))

    def ledger_ddl(self, name: TableName) -> str:
        """The statement that creates the ledger's table."""
        key, text = self.ledger_types
        columns = f"subject {key} NOT NULL, entry {key} NOT NULL, content {text} NOT NULL, PRIMARY KEY (subject, entry)"
        return f"CREATE TABLE IF NOT EXISTS {self.table(name)} ({columns}) {self.ledger_options}".rstrip()

    def ledger_setup(self, name: TableName) -> str:
        """What an administrator runs to create the ledger and let the account use it."""
        return f"{self.ledger_ddl(name)}; {self.grant('SELECT, INSERT, UPDATE, DELETE', self.table(name))}"
