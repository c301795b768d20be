"""The SQL of every write that matches rows by key.

The source's rows are first copied into a temporary table. Each keyed mode is then composed from three statements:
update the rows that differ, insert those that are missing, and delete.

All fragments use the same aliases: `t` is the target table, `s` the staged rows, and `c` the child of a foreign key.
A method that takes `table`, `rows` or `staged` as a string expects SQL, with its names quoted already.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...core.names import OWN_PREFIX
from ...core.plan import Load, Merge, Removal, Remove
from ...core.schema import Column, ForeignKey, TableName, TableSchema
from ...core.types import Kind
from .syntax import Syntax


class Change(NamedTuple):
    """One statement that changes the rows of a load's table."""

    load: Load
    counts_as: str  # "inserted", "updated" or "deleted"
    sql: str
    inserts: str | None = None  # for a MERGE: a query, to be run first, for how many of its rows will be new


def in_one_statement(statements: list[str]) -> list[str]:
    """PostgreSQL's way to have foreign keys checked only after the last statement. It selects the count of each."""
    if len(statements) < 2:
        return statements
    parts = ",\n".join(f"w{at} AS ({sql} RETURNING 1)" for at, sql in enumerate(statements))
    counts = ", ".join(f"(SELECT count(*) FROM w{at})" for at in range(len(statements)))
    return [f"WITH {parts}\nSELECT {counts}"]


class KeyedSql(Syntax):
    """The part of `SqlDialect` that writes rows. An engine usually overrides only the first two sections."""

    identity_override = ""  # follows an INSERT's list of columns, and lets it set an identity column
    locking_read = ""  # ends a SELECT that must see and lock the latest rows, and not those of its snapshot
    uses_merge = False  # whether one MERGE takes the place of the UPDATE and the INSERT
    drop_temporary = "DROP TABLE IF EXISTS"  # drops the temporary table that follows, without a commit
    now = "CURRENT_TIMESTAMP"  # the value that a soft delete writes

    # What `unique_conflicts` must know of the engine.
    checks_uniqueness_per_row = False  # if not, it checks at the end of a statement
    can_rebuild_unique_indexes = False  # whether its target implements `drop_indexes`
    subquery_can_read_changed_table = True  # whether an UPDATE's subquery may name the updated table

    # What each engine must spell

    @abstractmethod
    def create_temporary(self, load: Load) -> list[str]:
        """The statements that create the load's temporary table with its columns, without a commit."""

    @abstractmethod
    def differs(self, columns: Sequence[Column]) -> str:
        """The condition that `t` and `s` differ in any bit of these columns, whatever a collation or `=` would say."""

    # What some engines spell differently

    def update(self, table: str, staged: str, assignments: Mapping[str, str], match: str, where: str) -> str:
        """An UPDATE of `table` from the `staged` rows, which `match` joins to it. `assignments` are by quoted name."""
        return f"UPDATE {table} AS t SET {_set_list(assignments)} FROM {staged} AS s WHERE {match} AND {where}"

    def update_in_place(self, table: str, assignments: str, where: str, *, joins: bool = False) -> str:
        """An UPDATE whose values come from no other table. `joins` says that `where` reads another table."""
        updated = self.update_target_with_join(table) if joins else f"{table} AS t"
        return f"UPDATE {updated} SET {assignments} WHERE {where}"

    def update_target_with_join(self, table: str) -> str:
        """What follows UPDATE when a subquery of its condition reads another table. It must call the table `t`."""
        return f"{table} AS t"

    def delete(self, table: str) -> str:
        """A DELETE up to its WHERE. It must call the table `t`."""
        return f"DELETE FROM {table} AS t"

    def when_matched(self, changes: str, where: str) -> str:
        """The clause of a MERGE that applies `changes` to the matched rows which meet `where`."""
        return f"WHEN MATCHED AND {where} THEN UPDATE SET {changes}"

    def failing_on_conflict(self, statement: str) -> str:
        """The statement, such that a violated constraint is an error even if the table declares another outcome."""
        return statement

    def is_in_rows(self, names: Sequence[str], rows: str, where: str = "", columns: Sequence[str] = ()) -> str:
        """The condition that the columns `names` of `t` equal those of some row of `rows`.

        `where` narrows those rows, and calls them `s`. `columns` are their names there, if those differ.
        """
        keys = f"SELECT {self.names(columns or names, 's')} FROM {rows} s"
        if where:
            keys += f" WHERE {where}"
        return f"({self.names(names, 't')}) IN ({keys})"

    def without_match(self, table: str, match: str) -> str:
        """What follows the rows `s` in a FROM, to keep those that `match` joins to no row `t` of `table`."""
        return f"WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {match})"

    def concatenated(self, first: str, second: str) -> str:
        """The expression that joins two texts."""
        return f"CONCAT({first}, {second})"

    def default_of(self, column: Column) -> str:
        """What an UPDATE assigns to give the column its default."""
        return "DEFAULT"

    def can_update(self, column: Column) -> bool:
        """False for a column that no UPDATE may set, such as an identity that is GENERATED ALWAYS."""
        return True

    def shows_differences(self, column: Column) -> bool:
        """False if `differs` could overlook a difference in the column. Every matched row is then updated."""
        return True

    def fetched(self, column: Column) -> str:
        """The expression by which `Session.rows` gives a column in a form that `from_driver` takes."""
        return self.selected(column)

    def temporary_values(self, column: Column) -> list[str]:
        """Expressions that turn the column's distinct values into other distinct values of its type, such as hashes.

        `unique_conflicts` tries them in order. It shifts numbers itself, and first tries to lengthen a text.
        """
        return []

    def key_values(self, load: Load) -> str:
        """A list of expressions in which two staged rows are equal if they have the same key."""
        return self.names(load.key)

    def stage_changed_rows(self, load: Load) -> list[str]:
        """The statements that fill `changed_rows`, for an engine that first sets the unchanged rows aside."""
        return []

    def changed_rows(self, load: Load) -> str:
        """The staged rows that an update or an insert looks at. Unchanged ones may be left out."""
        return self.staged_rows(load)

    # The statements of a step

    def changes(self, step: Merge | Remove) -> Iterator[Change]:
        """The statements that change rows, in the order in which they must run."""
        for load in step.loads:
            if isinstance(step, Remove):
                yield from self._deletes(load, step.still_referenced_by)
            else:
                yield from self._updates_and_inserts(load)

    def _updates_and_inserts(self, load: Load) -> Iterator[Change]:
        assignments = self.assignments(load) if load.updates else {}
        if assignments and self.uses_merge:
            yield self._merge_statement(load, assignments)
            return
        if assignments:
            sql = self.update(
                self.written_table(load),
                self.changed_rows(load),
                assignments,
                self.keys_match(load),
                self.needs_update(load),
            )
            yield Change(load, "updated", sql)
        if load.inserts:
            yield Change(load, "inserted", self.insert_statement(load))

    def _deletes(self, load: Load, still_referenced_by: Sequence[ForeignKey]) -> Iterator[Change]:
        yield Change(load, "deleted", self._delete_statement(load, still_referenced_by))
        if load.removal is Removal.SCOPE and load.key:  # a row outside the scope may have the key of a new one
            yield Change(load, "deleted", self._delete_statement(replace(load, removal=Removal.MATCHED), ()))

    def insert_statement(self, load: Load) -> str:
        columns, _ = self._inserted_columns_and_values(load)
        return f"INSERT INTO {self.table(load.staging_table or load.name)} {columns} {self.select_inserted(load)}"

    def select_inserted(self, load: Load) -> str:
        """Selects the `inserted_names` of the rows to insert."""
        return f"SELECT {self._inserted_columns_and_values(load)[1]} FROM {self._rows_to_insert(load)}"

    def _merge_statement(self, load: Load, assignments: Mapping[str, str]) -> Change:
        sql = f"MERGE INTO {self.written_table(load)} t USING {self.changed_rows(load)} s ON ({self.keys_match(load)}) "
        sql += self.when_matched(_set_list(assignments), self.needs_update(load))
        if not load.inserts:
            return Change(load, "updated", sql)
        columns, values = self._inserted_columns_and_values(load)
        sql += f" WHEN NOT MATCHED THEN INSERT {columns} VALUES ({values})"
        return Change(load, "updated", sql, inserts=f"SELECT count(*) FROM {self._rows_to_insert(load)}")

    def _delete_statement(self, load: Load, still_referenced_by: Sequence[ForeignKey]) -> str:
        where = self.is_removed(load, still_referenced_by)
        if load.soft_delete:
            values = {load.soft_delete: self.now, **self.times_written(load)}
            assignments = self.assignments_in_place(load.target, values)
            return self.update_in_place(self.written_table(load), assignments, where, joins=True)
        return f"{self.delete(self.written_table(load))} WHERE {where}"

    # The tables and rows that the statements read

    def temporary_table_sql(self, load: Load) -> str:
        """The temporary table that holds the source's rows."""
        return self.table(load.temporary_table)

    def staged_rows(self, load: Load) -> str:
        """The source's rows, as a table or a subquery. Of rows with one key, it has those of the highest version."""
        rows = self.temporary_table_sql(load)
        if not (load.version and load.may_repeat_keys):
            return rows
        version = self._version(load, "r")
        highest_first = f"CASE WHEN {version} IS NULL THEN 1 ELSE 0 END, {version} DESC"
        rank = f"RANK() OVER (PARTITION BY {self.key_values(load)} ORDER BY {highest_first})"
        rank_column = self.helper_column(load, "rank")
        return f"(SELECT * FROM (SELECT r.*, {rank} AS {rank_column} FROM {rows} r) r WHERE {rank_column} = 1)"

    def staged_joined_to_target(self, load: Load) -> str:
        """What follows FROM to join the staged rows to the target's rows with the same key."""
        return f"{self.staged_rows(load)} s JOIN {self.written_table(load)} t ON {self.keys_match(load)}"

    def helper_column(self, load: Load, purpose: str) -> str:
        """A quoted name for a helper column, which none of the staged columns has."""
        taken = {column.name.lower() for column in load.columns}
        name = OWN_PREFIX + purpose
        while name in taken:
            name += "_"
        return self.quote(name)

    def written_table(self, load: Load) -> str:
        """The table that the statements change: the target's own, or the staging table that will replace it."""
        return self.table(load.staging_table) if load.staging_table else self.relation(load.target)

    def _rows_to_insert(self, load: Load) -> str:
        rows = f"{self.changed_rows(load)} s"
        if load.skips_present:
            rows += " " + self.without_match(self.written_table(load), self.keys_match(load))
        return rows

    # The columns and values that they write

    def updated_columns(self, load: Load) -> list[Column]:
        """The columns that an update sets from the staged rows."""
        updated = []
        for column in load.columns:
            # A key that matches under its collation may still be spelled differently, such as in another case.
            may_differ = column.name not in load.key or column.folding or load.old_key
            if may_differ and self.can_update(column) and not column.generated:
                updated.append(column)
        return updated

    def compared_columns(self, load: Load) -> list[Column]:
        """The columns in which a row must differ to be updated."""
        return [column for column in self.updated_columns(load) if column.name != load.loaded_at]

    def incomparable_columns(self, load: Load) -> list[Column]:
        return [column for column in self.compared_columns(load) if not self.shows_differences(column)]

    def assignments(self, load: Load) -> dict[str, str]:
        """What an update assigns, by quoted column name. It is empty if there is nothing to update."""
        assignments = {self.quote(column.name): f"s.{self.quote(column.name)}" for column in self.updated_columns(load)}
        assignments |= {self.quote(column.name): self.default_of(column) for column in load.resets}
        if load.soft_delete:
            assignments[self.quote(load.soft_delete)] = self.now if load.stamps else "NULL"
        if assignments:
            assignments |= {self.quote(name): time for name, time in self.times_written(load).items()}
            for name in load.left_out:
                if _is_update_timestamp(load.target.by_name[name]):
                    assignments[self.quote(name)] = f"t.{self.quote(name)}"
        return assignments

    def times_written(self, load: Load) -> dict[str, str]:
        """The constants for the columns that hold the write's time. Rows that other tasks staged have another."""
        if not (load.loaded_at and load.time):
            return {}
        return {load.loaded_at: self.constant(load.time, load.target.by_name[load.loaded_at].type)}

    def only_assigning(self, table: TableSchema, values: Mapping[str, str]) -> dict[str, str]:
        """Assignments of these values, by quoted name, with which ON UPDATE CURRENT_TIMESTAMP changes nothing else."""
        kept = {column.name: f"t.{self.quote(column.name)}" for column in table.columns if _is_update_timestamp(column)}
        return {self.quote(name): value for name, value in {**kept, **values}.items()}

    def assignments_in_place(self, table: TableSchema, values: Mapping[str, str]) -> str:
        """The SET list for an `update_in_place` that changes only these columns."""
        return _set_list(self.only_assigning(table, values))

    def inserted_names(self, load: Load) -> list[str]:
        names = [column.name for column in load.columns if not column.generated]
        return [*names, load.soft_delete] if load.soft_delete and load.stamps else names

    def _inserted_columns_and_values(self, load: Load) -> tuple[str, str]:
        names, times = self.inserted_names(load), self.times_written(load)
        if load.soft_delete and load.stamps:
            times = {**times, load.soft_delete: self.now}
        values = ", ".join(times.get(name) or f"s.{self.quote(name)}" for name in names)
        return f"({self.names(names)}){self.identity_override}", values

    # Conditions

    def keys_match(self, load: Load) -> str:
        """The condition that `t` and `s` are the same row. A row whose key changes is found by its old key."""
        pairs = zip(load.key, load.old_key or load.key, strict=True)
        return " AND ".join(f"t.{self.quote(stored)} = s.{self.quote(staged)}" for stored, staged in pairs)

    def is_matched(self, load: Load, where: str) -> str:
        """The condition that `t` has a staged row for which `where` holds.

        The subquery has a `t` of its own, since PostgreSQL would run a correlated one for each row of the table.
        DISTINCT lets MySQL read the table that it changes.
        """
        keys = f"SELECT DISTINCT {self.names(load.key, 't')} FROM {self.staged_joined_to_target(load)} WHERE {where}"
        return self.is_in_rows(load.key, f"({keys})")

    def is_outdated(self, load: Load) -> str:
        """The condition that `t` differs from `s`, or is soft-deleted and must be restored."""
        if load.stamps or self.incomparable_columns(load):
            return "(1 = 1)"
        tests = []
        if columns := self.compared_columns(load):
            tests.append(self.differs(columns))
        if load.soft_delete:
            tests.append(f"t.{self.quote(load.soft_delete)} IS NOT NULL")
        return f"({' OR '.join(tests) or '1 = 0'})"

    def needs_update(self, load: Load) -> str:
        """The condition that a matched row is to be updated: it is outdated, and its version is not the higher one."""
        where = "1 = 1" if load.resets else self.is_outdated(load)
        if load.version:
            stored, staged = self._version(load, "t"), self._version(load, "s")
            is_not_older = f"{stored} IS NULL OR {staged} >= {stored}"
            if load.soft_delete and not load.stamps:  # a deleted row's version does not count, as if it were gone
                is_not_older += f" OR t.{self.quote(load.soft_delete)} IS NOT NULL"
            where += f" AND ({is_not_older})"
        return where

    def is_removed(self, load: Load, still_referenced_by: Sequence[ForeignKey] = ()) -> str:
        """The condition that the load deletes `t`. A row stays while one of `still_referenced_by` refers to it."""
        rows = self.temporary_table_sql(load)
        if load.removal is not Removal.MATCHED:
            conditions = self.conditions(load.scope)
        elif load.exact_keys and not all(column.type.kind is Kind.INTEGER for column in load.columns):
            conditions = [self.is_matched(load, f"NOT {self.differs(load.columns)}")]
        else:
            conditions = [self.is_in_rows(load.key, rows)]
        if load.removal is Removal.MISSING:
            conditions.append(f"NOT EXISTS (SELECT 1 FROM {rows} s WHERE {self.keys_match(load)})")
        if load.soft_delete:
            conditions.append(f"t.{self.quote(load.soft_delete)} IS NULL")
        else:
            conditions += [self.is_unreferenced(key, load) for key in still_referenced_by if key.parent == load.name]
        return " AND ".join(conditions) or "1 = 1"

    def child_refers_to_parent(self, key: ForeignKey) -> str:
        """The condition that the child `c` refers to the parent `t`."""
        pairs = zip(key.parent_columns, key.columns, strict=True)
        return " AND ".join(f"t.{self.quote(parent)} = c.{self.quote(child)}" for parent, child in pairs)

    def is_unreferenced(self, key: ForeignKey, load: Load) -> str:
        """The condition that no row refers to `t`, a row of the load's table, through this key."""
        return f"NOT EXISTS (SELECT 1 FROM {self.table(key.table)} c WHERE {self.child_refers_to_parent(key)})"

    def _version(self, load: Load, alias: str) -> str:
        assert load.version
        return self.ordered(f"{alias}.{self.quote(load.version)}", load.target.by_name[load.version].type)

    # Queries that look for a reason to refuse the write

    def repeated_key_query(self, load: Load) -> str:
        """Selects one key that several staged rows share, if there is one."""
        key = self.key_values(load)
        return self.limited(f"SELECT {key} FROM {self.staged_rows(load)} s GROUP BY {key} HAVING count(*) > 1", 1)

    def present_key_query(self, load: Load) -> str:
        """Selects one key of the staged rows that the target has too, if there is one."""
        return self.limited(f"SELECT {self.names(load.key, 's')} FROM {self.staged_joined_to_target(load)}", 1)

    def differing_row_query(self, load: Load, column: Column) -> str:
        """Selects the key of one row whose staged value in this column differs from the target's, if there is one."""
        joined = f"{self.written_table(load)} t JOIN {self.staged_rows(load)} s ON {self.keys_match(load)}"
        return self.limited(f"SELECT {self.names(load.key, 's')} FROM {joined} WHERE {self.differs([column])}", 1)

    def orphans_query(self, key: ForeignKey, staging_tables_for: Mapping[TableName, TableName], select: str) -> str:
        """Selects one row of `select`, such as count(*), from the children `c` that refer to no parent.

        A table that is in `staging_tables_for` is read from its staging table.
        """
        child = self.table(staging_tables_for.get(key.table, key.table))
        parent = self.table(staging_tables_for.get(key.parent, key.parent))
        in_shard = self.has_values(key.shard)
        has_reference = " AND ".join([*in_shard, *(f"c.{self.quote(name)} IS NOT NULL" for name in key.columns)])
        lacks_parent = (
            f"NOT EXISTS (SELECT 1 FROM {parent} t WHERE {self.child_refers_to_parent(key)}{self.locking_read})"
        )
        query = f"SELECT {select} FROM {child} c WHERE {has_reference} AND {lacks_parent}"
        return self.limited(query, 1) + self.locking_read


def _set_list(assignments: Mapping[str, str]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in assignments.items())


def _is_update_timestamp(column: Column) -> bool:
    """Whether the column has MySQL's ON UPDATE CURRENT_TIMESTAMP."""
    return "ON UPDATE" in column.clause
