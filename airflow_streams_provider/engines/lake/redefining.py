"""What a change of a table's definition does to its files and its values."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from ...core import plan as p
from ...core.modes import APPEND
from ...core.schema import Column, TableSchema
from ..values.convert import BatchConverter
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


def only_adds_columns(step: p.Reshape) -> bool:
    """Whether the table's files can stay as they are. They lack the new columns, which readers take for NULL."""
    before, after = step.before, step.after
    kept, added = after.columns[: len(before.columns)], after.columns[len(before.columns) :]
    is_same_otherwise = (before.key, before.partition_by) == (after.key, after.partition_by)
    are_values_kept = not (step.cleared or step.renamed) and list(map(_stored, kept)) == list(
        map(_stored, before.columns)
    )
    return is_same_otherwise and are_values_kept and all(column.nullable for column in added)


def _stored(column: Column) -> tuple[object, ...]:
    return column.name, column.type.native, column.nullable


def extends(layout: Layout, earlier: Layout) -> bool:
    """Whether files of the earlier layout are files of this one too: each field has kept its name and its id."""
    fields = zip(earlier.arrow_schema, layout.arrow_schema, strict=False)
    return layout.location == earlier.location and all(old.equals(new, check_metadata=True) for old, new in fields)


def carried_columns(step: p.Reshape) -> list[tuple[Column, Column]]:
    """Each column that keeps its values, before and after."""
    pairs = ((old, step.after.by_name.get(step.renamed.get(old.name, old.name))) for old in step.before.columns)
    return [(old, new) for old, new in pairs if new and new.name not in step.cleared]


def converted(step: p.Reshape, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Fits travelling batches of the `carried_columns` to their new types, as exactly as a load would."""
    old, new = zip(*carried_columns(step), strict=True)
    label = step.after.key if set(step.after.key) <= {column.name for column in new} else ()
    load = p.Load(p.Read(step.before, old), step.after, new, APPEND, p.Read(step.after), label=label)
    return map(BatchConverter(load), batches)
