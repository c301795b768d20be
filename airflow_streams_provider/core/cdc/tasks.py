"""The two kinds of work that a CDC stream gives the planner: copying tables, and applying changes."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..column_map import Role
from ..modes import FIRST_COPY, RECOPY_BY_KEY, RECOPY_WITHOUT_KEY
from ..plan import ORDINARY_PHASES
from ..policies import SchemaPolicy
from ..schema import TableName
from ..table_job import TableJob
from ..task import Purpose, Task


def key_of(table: TableJob) -> tuple[str, ...]:
    """What identifies a changed row; nothing in an insert-only table."""
    return () if table.mode.only_adds else table.key


def target_key_of(table: TableJob) -> tuple[str, ...]:
    """What is unique in the target: the key, within the shard and for each version. In the source's names."""
    if not key_of(table):
        return ()
    shard = (column.source.name for column in table.columns.with_role(Role.SHARD))
    version = (column.source.name for column in table.columns.with_role(Role.VALID_FROM))
    return (*shard, *table.key, *version)


def for_copy(table: TableJob, *, is_new: bool, is_first_run: bool) -> TableJob:
    """A new table must be empty. Any other is made equal to its source, by key if it has one."""
    recopy = RECOPY_BY_KEY if table.key else RECOPY_WITHOUT_KEY
    if table.mode.keeps_history:  # the versions that it has must stay, also at a first copy
        recopy, is_new = table.mode.deleting_missing(), False
    # Once a stream runs, an empty source table is what its log has said, and no accident.
    allow_empty = table.allow_empty
    if allow_empty is None:
        allow_empty = not is_first_run
    return replace(table, mode=FIRST_COPY if is_new else recopy, allow_empty=allow_empty)


def copy_task(
    stream: Task, tables: Sequence[TableJob], replicated: Collection[TableName], *, is_first_run: bool
) -> Task:
    """`tables` are as `for_copy` gives them. The `replicated` tables stand at the snapshot's position already."""
    policy = stream.policy
    # What these two policies say of existing tables is meant for the stream's start, and not for its own tables.
    copies_again = not all(table.mode.needs_empty_table for table in tables)
    if policy is SchemaPolicy.FAIL_IF_EXISTS and (copies_again or not is_first_run):
        policy = SchemaPolicy.CREATE_MISSING_ONLY
    if policy is SchemaPolicy.DROP_AND_RECREATE and not is_first_run:
        policy = SchemaPolicy.CREATE_MISSING_ONLY
    return replace(
        stream,
        purpose=Purpose.CDC_COPY,
        phases=ORDINARY_PHASES,
        policy=policy,
        modes=frozenset(table.mode for table in tables),
        replicated=frozenset(replicated),
    )


def changes_task(stream: Task, *, validates_types: bool) -> Task:
    """Applying changes creates and alters nothing. Each value is checked, and with `validates_types` each type too."""
    policy = SchemaPolicy.VALIDATE_EXISTING if validates_types else SchemaPolicy.IGNORE
    return replace(stream, purpose=Purpose.CDC_CHANGES, phases=ORDINARY_PHASES, policy=policy)


def for_altering(task: Task) -> Task:
    """SQLite alters a table by dropping it, which under `cascade` would delete from the tables that refer to it."""
    return replace(task, cascade=False)
