"""Every keyed mode, composed from three statements: update what changed, insert what is missing, delete."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...core.names import OWN_PREFIX
from ...core.plan import Load, Merge, Removal, Remove
from ...core.schema import Column, ForeignKey, TableName, TableSchema
from ...core.types import Kind
from .syntax import Syntax


class Change(NamedTuple):
    load: Load
    counts_as: str
    sql: str
    inserts: str | None = None  # of a MERGE: the query for how many of its rows will be new ones


def in_one_statement(statements: list[str]) -> list[str]:
    """PostgreSQL's way to have foreign keys checked only after the last. It returns the count of each."""
    if len(statements) < 2:
        return statements
    parts = ",\n".join(f"w{at} AS ({sql} RETURNING 1)" for at, sql in enumerate(statements))
    return [f"WITH {parts}\nSELECT {', '.join(f'(SELECT count(*) FROM w{at})' for at in range(len(statements)))}"]


class KeyedSql(Syntax):
    """In these statements `t` is the target table, and `s` the rows from the source."""

    overriding = ""  # what lets an INSERT set an identity column
    locking_read = ""  # what makes a SELECT see, and hold, the latest rows
    merges = False  # one MERGE spells the update and the insert

    drop_temporary = "DROP TABLE IF EXISTS"
    now = "CURRENT_TIMESTAMP"

    @abstractmethod
    def create_temporary(self, load: Load) -> list[str]: ...

    @abstractmethod
    def differs(self, columns: Sequence[Column]) -> str:
        """Whether `t` and `s` differ in any bit, whatever a collation or `=` would say."""

    def update(self, table: str, staged: str, assignments: Mapping[str, str], match: str, where: str) -> str:
        changes = ", ".join(f"{name} = {value}" for name, value in assignments.items())
        return f"UPDATE {table} AS t SET {changes} FROM {staged} AS s WHERE {match} AND {where}"

    def delete(self, table: str) -> str:
        return f"DELETE FROM {table} AS t"

    def stamping(self, table: str) -> str:
        return f"{table} AS t"

    def update_own(self, table: str, assignments: str, where: str, *, joins: bool = False) -> str:
        """An UPDATE whose values come from no other table. With `joins`, its condition names one."""
        return f"UPDATE {self.stamping(table) if joins else f'{table} AS t'} SET {assignments} WHERE {where}"

    def when_matched(self, changes: str, where: str) -> str:
        return f"WHEN MATCHED AND {where} THEN UPDATE SET {changes}"

    def among(self, names: Sequence[str], rows: str, where: str = "", columns: Sequence[str] = ()) -> str:
        """Whether these columns of `t` equal those of a row of `rows`, which is `s` to `where`."""
        keys = f"SELECT {self.names(columns or names, 's')} FROM {rows} s" + f" WHERE {where}" * bool(where)
        return f"({self.names(names, 't')}) IN ({keys})"

    def unclocked(self, table: TableSchema, changed: Collection[str] = ()) -> str:
        """The assignments that keep an UPDATE from moving the columns which follow the clock."""
        clocks = (self.quote(c.name) for c in table.columns if "ON UPDATE" in c.clause and c.name not in changed)
        return "".join(f", {name} = {name}" for name in clocks)

    def concatenated(self, first: str, second: str) -> str:
        return f"CONCAT({first}, {second})"

    def default_of(self, column: Column) -> str:
        return "DEFAULT"

    def can_update(self, column: Column) -> bool:
        return True

    def changes(self, step: Merge | Remove) -> Iterator[Change]:
        for load in step.loads:
            if isinstance(step, Remove):
                yield Change(load, "deleted", self._delete(load, step.still_referenced_by))
                if load.removal is Removal.SCOPE and load.key:
                    yield Change(load, "deleted", self._delete(replace(load, removal=Removal.MATCHED), ()))
                continue
            assignments = self.assignments(load) if load.updates else {}
            if assignments and self.merges_in(step):
                yield self._merge(load, assignments)
                continue
            if assignments:
                tables = self._written(load), self.pending(load)
                yield Change(load, "updated", self.update(*tables, assignments, self.match(load), self.is_due(load)))
            if load.inserts:
                yield Change(load, "inserted", self._insert_missing(load))

    def merges_in(self, step: Merge) -> bool:
        return self.merges

    def staging(self, load: Load) -> str:
        """The table that the source's rows wait in."""
        return self.table(load.temporary_table)

    def staged(self, load: Load) -> str:
        """The source's rows; of those that share a key, the ones with the highest version."""
        rows = self.staging(load)
        if not (load.version and load.may_repeat_keys):
            return rows
        version = self._version(load, "r")
        order = f"CASE WHEN {version} IS NULL THEN 1 ELSE 0 END, {version} DESC"
        rank, name = (
            f"RANK() OVER (PARTITION BY {self.names(load.key)} ORDER BY {order})",
            self.own_column(load, "rank"),
        )
        return f"(SELECT * FROM (SELECT r.*, {rank} AS {name} FROM {rows} r) r WHERE {name} = 1)"

    def own_column(self, load: Load, purpose: str) -> str:
        """A name for a column of ours beside the staged ones."""
        name, taken = OWN_PREFIX + purpose, {column.name.lower() for column in load.columns}
        while name in taken:
            name += "_"
        return self.quote(name)

    def pending(self, load: Load) -> str:
        """The staged rows that an update or an insert looks at."""
        return self.staged(load)

    def narrow(self, load: Load) -> list[str]:
        """The statements that prepare `pending`."""
        return []

    def repeated_key(self, load: Load) -> str:
        key = self.names(load.key)
        return self.first(f"SELECT {key} FROM {self.staged(load)} s GROUP BY {key} HAVING count(*) > 1", 1)

    def unchangeable(self, load: Load, column: Column) -> str:
        """The key of a row whose value differs in a column that no UPDATE may set."""
        joined = f"{self._written(load)} t JOIN {self.staged(load)} s ON {self.match(load)}"
        return self.first(f"SELECT {self.names(load.key, 's')} FROM {joined} WHERE {self.differs([column])}", 1)

    def orphans(self, key: ForeignKey, staging_tables_for: Mapping[TableName, TableName], select: str) -> str:
        child, parent = (self.table(staging_tables_for.get(name, name)) for name in (key.table, key.parent))
        present = " AND ".join(f"c.{self.quote(name)} IS NOT NULL" for name in key.columns)
        missing = f"NOT EXISTS (SELECT 1 FROM {parent} t WHERE {self.refers(key)}{self.locking_read})"
        return self.first(f"SELECT {select} FROM {child} c WHERE {present} AND {missing}", 1) + self.locking_read

    def refers(self, key: ForeignKey) -> str:
        pairs = zip(key.parent_columns, key.columns, strict=True)
        return " AND ".join(f"t.{self.quote(parent)} = c.{self.quote(child)}" for parent, child in pairs)

    def _written(self, load: Load) -> str:
        return self.table(load.staging_table) if load.staging_table else self.relation(load.target)

    def match(self, load: Load) -> str:
        pairs = zip(load.key, load.old_key or load.key, strict=True)
        return " AND ".join(f"t.{self.quote(ours)} = s.{self.quote(theirs)}" for ours, theirs in pairs)

    def matched(self, load: Load) -> str:
        """The staged rows, joined to the target's."""
        return f"{self.staged(load)} s JOIN {self._written(load)} t ON {self.match(load)}"

    def is_matched(self, load: Load, where: str) -> str:
        """Whether `t` has a staged row for which `where` holds.

        The subquery has a `t` of its own, since PostgreSQL would run a correlated one for each row of the table.
        DISTINCT lets MySQL read the table that it changes.
        """
        keys = f"SELECT DISTINCT {self.names(load.key, 't')} FROM {self.matched(load)} WHERE {where}"
        return self.among(load.key, f"({keys})")

    def _version(self, load: Load, alias: str) -> str:
        assert load.version
        return self.ordered(f"{alias}.{self.quote(load.version)}", load.target.by_name[load.version].type)

    def updated_columns(self, load: Load) -> list[Column]:
        # A key that matches under its collation may still be spelled differently.
        columns = (c for c in load.columns if c.name not in load.key or c.folding or load.old_key)
        return [column for column in columns if self.can_update(column) and not column.generated]

    def is_outdated(self, load: Load) -> str:
        if load.stamps:
            return "(1 = 1)"
        tests = [self.differs(columns)] if (columns := self.updated_columns(load)) else []
        tests += [f"t.{self.quote(load.soft_delete)} IS NOT NULL"] if load.soft_delete else []
        return f"({' OR '.join(tests)})"

    def unreferenced(self, key: ForeignKey, load: Load) -> str:
        return f"NOT EXISTS (SELECT 1 FROM {self.table(key.table)} c WHERE {self.refers(key)})"

    def assignments(self, load: Load) -> dict[str, str]:
        assignments = {self.quote(column.name): f"s.{self.quote(column.name)}" for column in self.updated_columns(load)}
        assignments |= {self.quote(column.name): self.default_of(column) for column in load.resets}
        if load.soft_delete:
            assignments[self.quote(load.soft_delete)] = self.now if load.stamps else "NULL"
        clocks = [self.quote(name) for name in load.left_out if "ON UPDATE" in load.target.by_name[name].clause]
        return assignments | {name: f"t.{name}" for name in clocks if assignments}

    def is_due(self, load: Load) -> str:
        """Whether a matched row is to be updated."""
        where = "1 = 1" if load.resets else self.is_outdated(load)
        if load.version:
            ours, theirs = self._version(load, "t"), self._version(load, "s")
            where += f" AND ({ours} IS NULL OR {theirs} >= {ours})"
        return where

    def _inserted(self, load: Load) -> tuple[str, str]:
        """The list of columns, and their values."""
        names = [column.name for column in load.columns if not column.generated]
        values = self.names(names, "s")
        if load.soft_delete and load.stamps:
            names, values = [*names, load.soft_delete], f"{values}, {self.now}"
        return f"({self.names(names)}){self.overriding}", values

    def _missing(self, load: Load) -> str:
        absent = f" WHERE NOT EXISTS (SELECT 1 FROM {self._written(load)} t WHERE {self.match(load)})"
        return f"{self.pending(load)} s{absent * load.skips_present}"

    def _insert_missing(self, load: Load) -> str:
        columns, values = self._inserted(load)
        into = self.table(load.staging_table or load.name)
        return f"INSERT INTO {into} {columns} SELECT {values} FROM {self._missing(load)}"

    def _merge(self, load: Load, assignments: Mapping[str, str]) -> Change:
        changes = ", ".join(f"{name} = {value}" for name, value in assignments.items())
        sql = f"MERGE INTO {self._written(load)} t USING {self.pending(load)} s ON ({self.match(load)}) "
        sql += self.when_matched(changes, self.is_due(load))
        if not load.inserts:
            return Change(load, "updated", sql)
        columns, values = self._inserted(load)
        sql += f" WHEN NOT MATCHED THEN INSERT {columns} VALUES ({values})"
        return Change(load, "updated", sql, f"SELECT count(*) FROM {self._missing(load)}")

    def is_removed(self, load: Load, still_referenced_by: Sequence[ForeignKey] = ()) -> str:
        """Whether the load's removal takes the row `t`."""
        rows = self.staging(load)
        if load.removal is not Removal.MATCHED:
            conditions = self.conditions(load.scope)
        elif load.exact_keys and not all(column.type.kind is Kind.INTEGER for column in load.columns):
            conditions = [self.is_matched(load, f"NOT {self.differs(load.columns)}")]
        else:
            conditions = [self.among(load.key, rows)]
        if load.removal is Removal.MISSING:
            conditions.append(f"NOT EXISTS (SELECT 1 FROM {rows} s WHERE {self.match(load)})")
        if load.soft_delete:
            conditions.append(f"t.{self.quote(load.soft_delete)} IS NULL")
        else:
            conditions += [self.unreferenced(key, load) for key in still_referenced_by if key.parent == load.name]
        return " AND ".join(conditions) or "1 = 1"

    def _delete(self, load: Load, still_referenced_by: Sequence[ForeignKey]) -> str:
        where = self.is_removed(load, still_referenced_by)
        if load.soft_delete:
            assignments = f"{self.quote(load.soft_delete)} = {self.now}{self.unclocked(load.target)}"
            return self.update_own(self._written(load), assignments, where, joins=True)
        return f"{self.delete(self._written(load))} WHERE {where}"
