"""What a change of a table's definition does to its files and its values."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from ...core import plan as p
from ...core.modes import APPEND
from ...core.schema import Column, TableSchema
from ..sql.reshape import difference
from ..values.convert import BatchConverter
from ..values.defaults import default_value
from ..values.forms import batch_of
from .catalog import Layout


def as_reshape(step: p.Alter, table: TableSchema) -> p.Reshape:
    """The same change of `table`, which may or may not show it already."""
    before = table.by_name | {old.name: old for old, _ in step.changes if old}
    added = {new.name for old, new in step.changes if old is None}
    after = before | {new.name: new for _, new in step.changes}
    return p.Reshape(
        step.phase,
        replace(table, columns=tuple(column for column in before.values() if column.name not in added)),
        replace(table, columns=tuple(after.values())),
    )


def keeps_files(step: p.Reshape) -> bool:
    """Whether the table's files can stay as they are: columns only come to allow NULL, or are new and all NULL."""
    before, after = step.before, step.after
    kept, added = after.columns[: len(before.columns)], after.columns[len(before.columns) :]
    is_same_otherwise = (before.key, before.partition_by) == (after.key, after.partition_by)
    are_values_kept = len(kept) == len(before.columns) and all(map(_takes_files_of, kept, before.columns))
    are_added_null = all(column.nullable for column in added) and not filled_columns(step)
    return is_same_otherwise and are_values_kept and are_added_null and not (step.cleared or step.renamed)


def _takes_files_of(new: Column, old: Column) -> bool:
    return (new.name, new.type.native) == (old.name, old.type.native) and new.nullable >= old.nullable


def extends(layout: Layout, earlier: Layout) -> bool:
    """Whether files of the earlier layout are files of this one too: each field has kept its name and its id."""
    fields = zip(earlier.arrow_schema, layout.arrow_schema, strict=False)
    return layout.location == earlier.location and all(
        old.with_nullable(old.nullable or new.nullable).equals(new, check_metadata=True) for old, new in fields
    )


def without_defaults(table: TableSchema) -> TableSchema:
    """The table as a lake stores it."""
    return replace(table, columns=tuple(replace(column, default=None) for column in table.columns))


def filled_columns(step: p.Reshape) -> dict[Column, str]:
    """The new columns that have a constant default, which the table's rows get."""
    return {
        column: column.default.literal
        for column in difference(step).new
        if column.default and column.default.literal is not None
    }


def carried_columns(step: p.Reshape) -> list[tuple[Column, Column]]:
    """Each column that keeps its values, before and after."""
    pairs = ((old, step.after.by_name.get(step.renamed.get(old.name, old.name))) for old in step.before.columns)
    return [(old, new) for old, new in pairs if new and new.name not in step.cleared]


def converted(step: p.Reshape, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Fits travelling batches of the `carried_columns` to their new types, and appends the `filled_columns`."""
    old, new = zip(*carried_columns(step), strict=True)
    label = step.after.key if set(step.after.key) <= {column.name for column in new} else ()
    load = p.Load(p.Read(step.before, old), step.after, new, APPEND, p.Read(step.after), label=label)
    constants = [default_value(text, column.type, column.type)[0] for column, text in filled_columns(step).items()]
    for batch in map(BatchConverter(load), batches):
        yield batch_of([*batch.columns, *(pa.repeat(constant, batch.num_rows) for constant in constants)])
