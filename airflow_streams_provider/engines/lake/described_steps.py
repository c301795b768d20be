"""What a plan shows for a lake's steps. They are no SQL that a user could run, so each is told in words."""

from collections.abc import Iterator

from ...core import plan as p
from ...core.schema import Column, TableSchema
from ..sql.reshape import difference
from .redefining import as_reshape, filled_columns, keeps_files


def described(step: p.Step) -> Iterator[str]:
    match step:
        case p.Drop():
            yield from (f"Take all files out of {name}. Its older versions keep them." for name in step.tables)
        case p.Create():
            for table in step.tables:
                yield f"Create {table.name}{_key_and_partitions(table)}:"
                yield from (f"  {_column(column)}" for column in table.columns)
        case p.Alter():
            yield from _reshaped(as_reshape(step, step.table))
        case p.Reshape():
            yield from _reshaped(step)
        case p.RemoveFiles():
            yield f"Remove {_rows(step.scope)}."
        case p.Copy() if step.temporary:
            yield f"Stage the source's rows for {step.load.name} on the worker."
        case p.Copy():
            yield f"Write the source's rows into new files of {step.load.name}."
            if step.load.may_repeat_keys:
                yield f"Fail if two of them have the same ({', '.join(step.load.key)})."
        case p.Merge():
            yield from map(_merged, step.loads)
        case p.Remove():
            yield from map(_removed, step.loads)


def _column(column: Column) -> str:
    return f"{column.name} {column.type}" if column.nullable else f"{column.name} {column.type} NOT NULL"


def _key_and_partitions(table: TableSchema) -> str:
    key = f", with the key ({', '.join(table.key)})" if table.key else ""
    return f"{key}, partitioned by {', '.join(table.partition_by)}" if table.partition_by else key


def _reshaped(step: p.Reshape) -> Iterator[str]:
    name, change = step.before.name, difference(step)
    if step.archive:
        yield f"Copy {_rows(step.archived_rows or p.Read(step.before))} into the new table {step.archive}."
    if step.empties:
        yield f"Remove all rows of {name}."
    yield from (f"Drop the column {column.name} of {name}." for column in change.removed)
    yield from (f"Rename the column {old} of {name} to {new}." for old, new in change.renamed.items())
    yield from (f"Change a column of {name} from {_column(old)} to {_column(new)}." for old, new in change.altered)
    yield from (f"Replace a column of {name} with an empty {_column(new)}." for _, new in change.cleared)
    yield from (f"Add to {name} the column {_column(column)}." for column in change.new)
    yield from (f"Give its rows the value {text!r} in {column.name}." for column, text in filled_columns(step).items())
    if step.before.key != step.after.key:
        yield f"Give {name} the key ({', '.join(step.after.key)})." if step.after.key else f"Leave {name} with no key."
    if step.before.partition_by != step.after.partition_by:
        yield f"Partition {name} by {', '.join(step.after.partition_by) or 'nothing'}."
    if not (step.empties or keeps_files(step)):
        yield f"This rewrites all files of {name}."


def _rows(rows: p.Read) -> str:
    limits = [f"{column.name} = {value}" for column, value in rows.equal]
    limits += map(str, filter(None, (rows.range, rows.where)))
    return f"the rows of {rows.table.name} with {' and '.join(limits)}" if limits else f"all rows of {rows.table.name}"


def _merged(load: p.Load) -> str:
    actions = []
    if load.refuses_present:
        actions.append("fail if it has one of their keys")
    if load.updates:
        actions.append(
            "give the rows that differ a new version" if load.keeps_history else "update the rows that differ"
        )
    if load.inserts:
        actions.append("insert the missing rows" if load.skips_present else "insert them")
    by_key = f" by ({', '.join(load.key)})" if load.key else ""
    rewriting = " Only files that hold a changed row are rewritten." if load.updates else ""
    return f"Match the staged rows with {load.name}{by_key}: {', and '.join(actions)}.{rewriting}"


def _removed(load: p.Load) -> str:
    verb = "Delete"
    if load.keeps_history:
        verb = "Close the current versions of"
    elif load.soft_delete:
        verb = f"Set {load.soft_delete} in"
    if load.removal is p.Removal.MATCHED:
        return f"{verb} the rows of {load.name} whose keys are staged."
    if load.removal is p.Removal.MISSING:
        return f"{verb} {_rows(load.scope)} whose keys are not staged."
    return f"{verb} {_rows(load.scope)}{', and any other whose key is staged' if load.key else ''}."
