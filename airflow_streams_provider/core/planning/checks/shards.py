"""The invariant of shared tables: no step deletes or changes a row outside the stream's own shard.

It is checked on the finished steps, and trusts nothing that planned them. A step passes only if it is known to leave
all rows alone, or is seen to be confined to the shard.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Final

from ... import plan as p
from ...findings import Finding, error
from ...graph import acts_on_update, reach
from ...policies import SchemaPolicy
from ...remedies import SET_TARGET_NAME, Remedy
from ...schema import Constant, Event, ForeignKey, TableName
from ...shards import Shard, column_set, shard_of, stays_in_shard
from ...types import Kind, Trait
from ..sharded_table import ONE_TYPE_FOR_ALL
from ..work import Work
from .events import events_by_table

# The user's own SQL is among these, since nothing can be said of it.
_LEAVE_ROWS_ALONE: Final = (
    *(p.CheckShrink, p.CheckReferences, p.Create, p.CreateStaging, p.FillStaging, p.Restore, p.Alter),
    *(p.AddConstraints, p.AdvanceSequences, p.Analyze, p.SwitchTriggers, p.RunSql, p.WriteSql),
)
_MIRROR: Final = Remedy("use upsert with delete_missing", {"write_mode": "upsert", "delete_missing": True})


def check_shards(work: Work, steps: Sequence[p.Step]) -> Iterator[Finding]:
    if work.task.shard:
        yield from _check_foreign_keys(work, steps)
        yield from _check_padding(work)
        for table in dict.fromkeys(table for step in steps for table in _reached_beyond_shard(work, step)):
            yield _beyond_shard(work, table)
    if work.state.shared_by:
        yield from _check_shared_tables(work)


# A stream that has a shard


def _reached_beyond_shard(work: Work, step: p.Step) -> Iterable[TableName]:
    shard = work.task.shard
    match step:
        case p.Drop():
            return step.tables
        case p.Publish():
            return [swap.table.name for swap in step.swaps if swap.retired]
        case p.Empty():
            whole = [t for t in step.deleted if not _is_within(step.within.get(t.name, p.Read(t)), shard)]
            return [table.name for table in (*step.truncated, *whole)]
        case p.RemoveFiles():
            return [] if _is_within(step.scope, shard) else [step.scope.table.name]
        case p.Reshape():
            keeps_rows = step.after.columns == step.before.columns and not (step.empties or step.cleared)
            return [] if keeps_rows else [step.before.name]
        case p.Copy():
            return [] if _is_confined(work, step.load) else [step.load.name]
        case p.Merge() | p.Remove():
            return [load.name for load in step.loads if not _is_confined(work, load)]
    return () if isinstance(step, _LEAVE_ROWS_ALONE) else work.tables


def _is_within(rows: p.Read, shard: Shard) -> bool:
    values = {name.casefold(): value for name, value in shard_of(rows.equal).items()}
    return all(values.get(name.casefold()) == str(value) for name, value in shard.items())


def _is_confined(work: Work, load: p.Load) -> bool:
    """Whether it writes the shard's values, and finds rows only by them."""
    shard = work.task.shard
    pairs = zip(load.read.columns, load.columns, strict=True)
    constants = tuple(
        (target, source.computed.text) for source, target in pairs if isinstance(source.computed, Constant)
    )
    if not (_is_within(load.scope, shard) and _is_within(p.Read(load.target, equal=constants), shard)):
        return False
    return all(column_set(shard) <= column_set(key) for key in _matching_keys(work, load))


def _matching_keys(work: Work, load: p.Load) -> list[tuple[str, ...]]:
    """A target without transactions overwrites by its own key, whatever the load's is."""
    own_key = load.target.key if work.can.only_loads else ()
    return [key for key in (load.key, own_key) if key]


def _beyond_shard(work: Work, table: TableName) -> Finding:
    columns = ", ".join(work.task.shard)
    load = work.loads.get(table)
    for key in _matching_keys(work, load) if load else ():
        if not column_set(work.task.shard) <= column_set(key):
            problem = f"Rows are matched by ({', '.join(key)}), which lacks {columns}, so another shard's could match."
            return error("shard_not_in_key", table, problem, f"make {columns} part of that key")
    problem = f"This run would delete or change its rows whatever their {columns}, also those of other shards."
    return error("shard_not_confined", table, problem, "use a mode that deletes nothing", SET_TARGET_NAME)


def _check_padding(work: Work) -> Iterator[Finding]:
    """Had this shard run first, the column would have kept its values as they are."""
    for table in work.tables.values():
        if not (table.load and table.wanted) or table.wanted.loose or work.task.policy is not SchemaPolicy.EVOLVE:
            continue
        for column in table.columns:
            wanted, found = column.wanted, column.found
            is_plain_text = wanted.type.kind is Kind.TEXT and not column.source.computed
            if found and is_plain_text and Trait.PADDED in found.type.traits & ~wanted.type.traits:
                problem = (
                    f"Column {found.name!r} is {found.type}, which pads values, and the source needs {wanted.type}."
                )
                yield error("shared_column_pads", table.name, problem, ONE_TYPE_FOR_ALL, column=found.name)


def _check_foreign_keys(work: Work, steps: Sequence[p.Step]) -> Iterator[Finding]:
    """What the steps do to one shard, a foreign key may pass on to another."""
    columns = ", ".join(work.task.shard)
    acting = _acting_keys(work, steps)
    emptying = [key for key in work.keys if key.parent in work.emptied]
    for key in dict.fromkeys([*acting, *emptying]):
        if not stays_in_shard(key, work.task.shard):
            problem = (
                f"Its {key} lacks {columns}, so what this run does to {key.parent} could reach another shard's rows."
            )
            remedies = [f"add {columns} to both sides of that key", "drop the key"]
            yield error(
                "shard_not_in_foreign_key", key.table, problem, *remedies, *([] if key in acting else [_MIRROR])
            )
        elif any(_resets_shard(action, work.task.shard) for action in acting.get(key, ())):
            problem = f"The action of its {key} would reset {columns} too, and so take rows out of their shard."
            yield error("shard_reset_by_foreign_key", key.table, problem, "give that key NO ACTION")


def _acting_keys(work: Work, steps: Sequence[p.Step]) -> dict[ForeignKey, list[str]]:
    """The keys whose actions the steps, or the changes that follow a CDC copy, can set off."""
    events = events_by_table(steps)

    def undergoes(table: TableName, event: Event) -> bool:
        return event in events[table] or (work.task.follows_log and table in work.tables)

    def writes_referenced_columns(key: ForeignKey) -> bool:
        load = work.loads.get(key.parent)
        return load is None or any(column.name in key.parent_columns for column in (*load.columns, *load.resets))

    on_delete = [key for key in work.keys if key.cascades]
    on_update = [key for key in work.keys if acts_on_update(key) and writes_referenced_columns(key)]
    deleted = _reached(on_delete, [key.parent for key in on_delete if undergoes(key.parent, Event.DELETE)])
    updated = [key.parent for key in on_update if undergoes(key.parent, Event.UPDATE)]
    updated += [key.table for key in on_delete if key.parent in deleted and key.on_delete != "CASCADE"]
    changed = _reached(on_update, updated)

    acting = {key: [key.on_delete] for key in on_delete if key.parent in deleted}
    for key in on_update:
        if key.parent in changed:
            acting.setdefault(key, []).append(key.on_update)
    return acting


def _reached(keys: Iterable[ForeignKey], tables: Iterable[TableName]) -> set[TableName]:
    return reach(tables, ((key.parent, key.table) for key in keys))


def _resets_shard(action: str, shard: Collection[str]) -> bool:
    """SET NULL and SET DEFAULT set all columns of the key, unless they list some, as PostgreSQL allows."""
    if not action.startswith("SET "):
        return False
    listed = action.partition("(")[2].rstrip(")")
    return not listed or bool(column_set(name.strip(' "') for name in listed.split(",")) & column_set(shard))


# A stream that meets the shards of other streams


def _check_shared_tables(work: Work) -> Iterator[Finding]:
    changed = _tables_with_changed_rows(work)
    for table, columns in work.state.shared_by.items():
        has_other_columns = bool(work.task.shard) and table in work.tables
        if column_set(columns) != column_set(work.task.shard) and (has_other_columns or table in changed):
            example = ", ".join(f"{name!r}: ..." for name in columns)
            yield error(
                "table_has_shards",
                table,
                f"Other streams share it by {', '.join(columns)}, and this one could delete or change their rows.",
                f"set shard={{{example}}}" if table in work.tables else "do without cascade=True",
                "empty or drop the table yourself if those rows are to go",
            )


def _tables_with_changed_rows(work: Work) -> set[TableName]:
    """Those in which a row that is there may be deleted or changed, also by a cascade."""
    deleted = {*work.dropped, *work.emptied, *(name for name, load in work.loads.items() if load.removal)}
    updated = {name for name, load in work.loads.items() if load.updates}
    if work.task.follows_log:
        deleted |= work.tables.keys()
    return updated | _reached((key for key in work.keys if key.cascades), deleted)
