"""Every keyed mode, composed from three statements: update what changed, insert what is missing, delete."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...core.plan import Load, Merge, Removal, Remove
from ...core.schema import Column, ForeignKey, TableName, TableSchema
from ...core.steps import temporary_name
from ...core.types import Kind
from .syntax import Syntax


class Change(NamedTuple):
    table: TableName
    counts_as: str
    sql: str


class KeyedSql(Syntax):
    """In these statements `t` is the target table, and `s` the rows from the source."""

    overriding = ""  # what lets an INSERT set an identity column
    locking_read = ""  # what makes a SELECT see, and hold, the latest rows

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

    def unclocked(self, table: TableSchema, changed: Collection[str] = ()) -> str:
        """The assignments that keep an UPDATE from moving the columns which follow the clock."""
        clocks = (self.quote(c.name) for c in table.columns if "ON UPDATE" in c.clause and c.name not in changed)
        return "".join(f", {name} = {name}" for name in clocks)

    def default_of(self, column: Column) -> str:
        return "DEFAULT"

    def can_update(self, column: Column) -> bool:
        return True

    def changes(self, step: Merge | Remove) -> Iterator[Change]:
        for load in step.loads:
            if isinstance(step, Remove):
                yield Change(load.name, "deleted", self._delete(load, step.spare))
                if load.removal is Removal.SCOPE and load.key:
                    yield Change(load.name, "deleted", self._delete(replace(load, removal=Removal.MATCHED), ()))
                continue
            if load.updates and (sql := self._update_changed(load)):
                yield Change(load.name, "updated", sql)
            if load.inserts:
                yield Change(load.name, "inserted", self._insert_missing(load))

    def staged(self, load: Load) -> str:
        """The source's rows; of those that share a key, the ones with the highest version."""
        rows = self.table(temporary_name(load))
        if not (load.version and load.may_repeat_keys):
            return rows
        version = self._version(load, "r")
        rank = f"RANK() OVER (PARTITION BY {self.names(load.key)} ORDER BY {version} IS NULL, {version} DESC)"
        return f"(SELECT * FROM (SELECT r.*, {rank} AS _streams_rank FROM {rows} AS r) AS r WHERE _streams_rank = 1)"

    def pending(self, load: Load) -> str:
        """The staged rows that an update or an insert looks at."""
        return self.staged(load)

    def narrow(self, load: Load) -> list[str]:
        """The statements that prepare `pending`."""
        return []

    def repeated_key(self, load: Load) -> str:
        key = self.names(load.key)
        return f"SELECT {key} FROM {self.staged(load)} AS s GROUP BY {key} HAVING count(*) > 1 LIMIT 1"

    def unchangeable(self, load: Load, column: Column) -> str:
        """The key of a row whose value differs in a column that no UPDATE may set."""
        joined = f"{self._written(load)} AS t JOIN {self.staged(load)} AS s ON {self.match(load)}"
        return f"SELECT {self.names(load.key, 's')} FROM {joined} WHERE {self.differs([column])} LIMIT 1"

    def orphans(self, key: ForeignKey, stand_ins: Mapping[TableName, TableName], select: str) -> str:
        child, parent = (self.table(stand_ins.get(name, name)) for name in (key.table, key.parent))
        present = " AND ".join(f"c.{self.quote(name)} IS NOT NULL" for name in key.columns)
        missing = f"NOT EXISTS (SELECT 1 FROM {parent} AS t WHERE {self.refers(key)}{self.locking_read})"
        return f"SELECT {select} FROM {child} AS c WHERE {present} AND {missing} LIMIT 1{self.locking_read}"

    def refers(self, key: ForeignKey) -> str:
        pairs = zip(key.parent_columns, key.columns, strict=True)
        return " AND ".join(f"t.{self.quote(parent)} = c.{self.quote(child)}" for parent, child in pairs)

    def _written(self, load: Load) -> str:
        return self.table(load.stand_in) if load.stand_in else self.relation(load.target)

    def match(self, load: Load) -> str:
        return " AND ".join(f"t.{name} = s.{name}" for name in map(self.quote, load.key))

    def _version(self, load: Load, alias: str) -> str:
        assert load.version
        return self.ordered(f"{alias}.{self.quote(load.version)}", load.target.by_name[load.version].type)

    def updated_columns(self, load: Load) -> list[Column]:
        # A key that matches under its collation may still be spelled differently.
        columns = (c for c in load.columns if (c.name not in load.key or c.folding) and not c.generated)
        return list(filter(self.can_update, columns))

    def is_outdated(self, load: Load) -> str:
        tests = [self.differs(columns)] if (columns := self.updated_columns(load)) else []
        tests += [f"t.{self.quote(load.soft_delete)} IS NOT NULL"] if load.soft_delete else []
        return f"({' OR '.join(tests)})"

    def unreferenced(self, key: ForeignKey) -> str:
        return f"NOT EXISTS (SELECT 1 FROM {self.table(key.table)} AS c WHERE {self.refers(key)})"

    def _update_changed(self, load: Load) -> str | None:
        columns = self.updated_columns(load)
        assignments = {self.quote(column.name): f"s.{self.quote(column.name)}" for column in columns}
        assignments |= {self.quote(column.name): self.default_of(column) for column in load.resets}
        assignments |= {self.quote(load.soft_delete): "NULL"} if load.soft_delete else {}
        if not assignments:
            return None
        where = "TRUE" if load.resets else self.is_outdated(load)
        if load.version:
            ours, theirs = self._version(load, "t"), self._version(load, "s")
            where += f" AND ({ours} IS NULL OR {theirs} >= {ours})"
        return self.update(self._written(load), self.pending(load), assignments, self.match(load), where)

    def _insert_missing(self, load: Load) -> str:
        names = [column.name for column in load.columns if not column.generated]
        into = f"INSERT INTO {self.table(load.stand_in or load.name)} ({self.names(names)}){self.overriding}"
        absent = f" WHERE NOT EXISTS (SELECT 1 FROM {self._written(load)} AS t WHERE {self.match(load)})"
        return f"{into} SELECT {self.names(names, 's')} FROM {self.pending(load)} AS s{absent * load.skips_present}"

    def _delete(self, load: Load, spare: Sequence[ForeignKey]) -> str:
        rows = self.table(temporary_name(load))
        if load.removal is Removal.MATCHED:
            exact = load.exact_keys and not all(column.type.kind is Kind.INTEGER for column in load.columns)
            keys = (
                f"SELECT {self.names(load.key, 's')} FROM {rows} AS s"
                + f" WHERE NOT {self.differs(load.columns)}" * exact
            )
            conditions = [f"({self.names(load.key, 't')}) IN ({keys})"]
        else:
            conditions = self.conditions(load.scope)
        if load.removal is Removal.MISSING:
            conditions.append(f"NOT EXISTS (SELECT 1 FROM {rows} AS s WHERE {self.match(load)})")
        if load.soft_delete:
            stamp = self.quote(load.soft_delete)
            where = " AND ".join([*conditions, f"t.{stamp} IS NULL"])
            return (
                f"UPDATE {self.stamping(self._written(load))} SET {stamp} = "
                f"{self.now}{self.unclocked(load.target)} WHERE {where}"
            )
        conditions += [self.unreferenced(key) for key in spare if key.parent == load.name]
        return f"{self.delete(self._written(load))} WHERE {' AND '.join(conditions) or 'TRUE'}"
