"""The planned tables as a whole, with the foreign keys among them. The strategies and the checks start from this."""

from collections.abc import Sequence
from dataclasses import replace

from ..compare import lacking_checks, lacking_foreign_keys, lacking_indexes
from ..dialect import Dialect
from ..graph import parents_first, reach
from ..names import staging_name
from ..plan import Action, AddConstraints, Load, Phase, Read, TablePlan, Unvalidated
from ..schema import Attachment, Column, ForeignKey, Right, TableName, TableSchema
from ..shards import SHARD_MARK, Shard, shard_tag, stays_in_shard
from ..state import TargetState
from ..table_job import TableJob
from ..task import Task
from ..types import DataType, Kind
from .renamed_table import Renamer


class Work:
    """Tables go by their names in the target."""

    def __init__(
        self, task: Task, state: TargetState, dialect: Dialect, jobs: Sequence[TableJob], tables: Sequence[TablePlan]
    ) -> None:
        self.task, self.state, self.dialect = task, state, dialect
        self.can = dialect.capabilities
        self.jobs = {job.target: job for job in jobs}
        self.tables = {table.name: table for table in tables}
        self.loads = {table.name: table.load for table in tables if table.load}
        self.dropped = [table.name for table in tables if table.action is Action.RECREATE]
        # The tables that CDC keeps, and that this task does not write.
        self.replicated = task.replicated - self.loads.keys()

        gone = set(self.dropped)
        # The foreign keys of other tables that a drop takes along, and those that stand while rows are written.
        self.severed_keys = [key for key in state.foreign_keys if key.parent in gone and key.table not in gone]
        self.keys = [key for key in state.foreign_keys if not {key.table, key.parent} & gone]
        for table in tables:
            if table.is_new and table.built:
                self.keys += table.built.foreign_keys
        if task.shard:
            keys = (within_shard(key, task.shard) for key in self.keys)
            # Nothing can happen to an unselected table that has no row of this shard.
            without_rows = state.empty_shards - self.jobs.keys()
            self.keys = [key for key in keys if not (key.shard and key.table in without_rows)]
        self.groups = parents_first(list(self.loads), self.keys)

        # With the tables that must be emptied along with them, since they refer to them.
        to_children = ((key.parent, key.table) for key in self.keys if key.table not in self.replicated)
        self.emptied = reach((name for name, load in self.loads.items() if load.empties), to_children)

        # Whether a table that starts empty is sure to be so when its rows arrive.
        self._stays_empty = not task.pre_sql and not any(load.target.triggers for load in self.loads.values())

    def own_rows(self, table: TableSchema) -> Read:
        """What emptying takes of a selected table, or of one that refers to it: the shard's rows, or else all."""
        if table.name in self.jobs:
            return self.jobs[table.name].own_rows(table)
        shards = (key.shard for key in self.keys if key.table == table.name and key.parent in self.emptied)
        return Read(table, equal=next(shards, ()))

    def emptied_under_cursors(self) -> set[TableName]:
        """The tables that lose rows which their cursors have passed."""
        resumed = {name for name, load in self.loads.items() if load.cursor and load.cursor.position}
        return resumed & self.emptied

    def needs_merge(self, load: Load) -> bool:
        """Whether its rows pass through a temporary table. They need not if there are no rows to match."""
        if not load.key:
            return False
        is_plain_insert = load.inserts and not load.version and not any(column.generated for column in load.columns)
        checks_new_files = self.can.commits_files and self.can.matches_keys  # for repeated keys, before the commit
        has_nothing_to_match = (
            load.starts_empty and self._stays_empty and (checks_new_files or not load.may_repeat_keys)
        )
        return not (is_plain_insert and has_nothing_to_match)

    def staging_table(self, table: TableName, suffix: str = "") -> TableName:
        return staging_name(table, staging_token(self.task) + suffix, self.can.own_prefix)

    def lacking(self, table: TablePlan) -> AddConstraints:
        """What an unfinished table is still to get."""
        wanted, built = table.target, table.built or table.target
        indexes, checks = lacking_indexes(wanted, built), lacking_checks(wanted, built)
        return AddConstraints(Phase.FINALIZE, wanted, indexes, checks, lacking_foreign_keys(wanted, built))

    def can_restore(self, attachment: Attachment) -> bool:
        return attachment.restore is not None and not self.changed_columns(attachment)

    def changed_columns(self, attachment: Attachment) -> list[str]:
        """Those that it uses, and that a table which is created again lacks or has in another type."""
        changed = []
        for table, name in attachment.uses:
            if table in self.dropped:
                old = self.state.tables[table].schema.by_name[name]
                new = self.tables[table].target.by_name.get(name)
                if new is None or new.type != old.type:
                    changed.append(name)
        return changed

    def unvalidated(self, load: Load) -> list[Unvalidated]:
        """A constraint that the source lacks, or has validated, is the target's own rule, and is not among these."""
        table = self.tables[load.name]
        writes_rows = load.inserts or load.updates
        if not self.can.lifts_constraints or table.is_new or not writes_rows:
            return []
        source, target = load.read.table, table.built or table.target
        job = self.jobs[load.name]
        renamer = Renamer(job)
        names = {renamer.constraint(check.name) for check in source.checks if not check.validated}
        links = {(*job.shard, *renamer.names(key.columns)) for key in source.foreign_keys if not key.validated}
        checks = [check for check in target.checks if not check.validated and check.name in names]
        keys = [key for key in target.foreign_keys if not key.validated and key.columns in links]
        return [
            *(Unvalidated(load.name, check.name) for check in checks),
            *(Unvalidated(load.name, key.name, key.parent) for key in keys),
        ]


def within_shard(key: ForeignKey, shard: Shard) -> ForeignKey:
    """The key with its `shard`, if it stays within one."""
    if not stays_in_shard(key, shard):
        return key
    # The child may be a table that we know nothing else of. A quoted constant suits a column of any type.
    values = {name.casefold(): str(value) for name, value in shard.items()}
    columns = [Column(name, DataType(Kind.TEXT, "")) for name in key.columns if name.casefold() in values]
    return replace(key, shard=tuple((column, values[column.name.casefold()]) for column in columns))


def staging_token(task: Task) -> str:
    """A split load holds no lock while it fills its staging tables, so their names tell other shards to keep off."""
    if task.split and task.shard:
        return f"{task.attempt.token}{SHARD_MARK}{shard_tag(task.shard)}"
    return task.attempt.token


def swap_rights(load: Load) -> list[tuple[Right, TableName]]:
    """What it takes to fill a staging table and swap it in."""
    rights = [Right.CREATE, Right.DROP, Right.ALTER, Right.INSERT, Right.SELECT]
    if load.updates:
        rights.append(Right.UPDATE)
    return [(right, table) for right in rights for table in (load.name, staging_name(load.name, ""))]
