"""The one writer of Parquet files."""

import io
from collections.abc import Iterable
from typing import Any, BinaryIO, Final

import pyarrow as pa
import pyarrow.compute as pc

_SAMPLE_ROWS: Final = 4096


class KeptOpen(io.RawIOBase):
    """Shields a file from Arrow, which closes what it wrote to. The store has yet to make the file durable."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(bytes(data))
        return len(data)


def write_parquet(file: BinaryIO, schema: pa.Schema, row_groups: Iterable[pa.Table], compression: str) -> None:
    """Writes a whole file, and leaves it open."""
    import pyarrow.parquet as pq

    groups = iter(row_groups)
    group = next(groups, pa.Table.from_batches([], schema))
    options = {"compression": compression, "use_dictionary": _with_repeats(group), "store_decimal_as_integer": True}
    with (
        pa.BufferedOutputStream(pa.PythonFile(KeptOpen(file), "w"), 2**20) as out,
        pq.ParquetWriter(out, schema, **options) as writer,
    ):
        while group is not None:
            writer.write_table(group)
            group = next(groups, None)


def _with_repeats(rows: pa.Table) -> list[str]:
    """The columns that are worth a dictionary. Trying one on distinct values is the slowest part of writing them."""
    paths = []
    for path, values in zip(rows.column_names, rows.slice(0, _SAMPLE_ROWS).columns, strict=True):
        if pa.types.is_list(values.type):
            path, values = f"{path}.list.element", pc.list_flatten(values)[:_SAMPLE_ROWS]
        can_be_counted = not (pa.types.is_nested(values.type) or isinstance(values.type, pa.BaseExtensionType))
        if can_be_counted and pc.count_distinct(values, mode="all").as_py() * 4 <= len(values):
            paths.append(path)
    return paths
