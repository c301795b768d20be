"""A DataFrame, an Arrow table or records as a source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ...core.schema import Column, TableName
from ...core.table_request import TableRequest
from ...core.types import DataType
from ..schemaless import Rejects
from .arrays import records_of, table_of
from .hashed_objects import refuse_mixed_objects
from .source import BatchSource, named_types, slices, table_name, typed_batches


class FrameSource(BatchSource):
    def __init__(self, frame: Any, name: str) -> None:
        super().__init__()
        self._name = name
        records = records_of(frame, name)
        self._frame = frame if records is None else records
        self._table = table_of(self._frame, name)
        self._types = named_types(self._table.schema, name)

    def table_names(self) -> Iterable[TableName]:
        return [table_name(self._name)]

    def column_names(self, item: TableRequest) -> Sequence[str]:
        return list(self._types)

    def own_types(self, item: TableRequest, names: Sequence[str]) -> Mapping[str, DataType]:
        refuse_mixed_objects(self._frame, self._table, item.mask_rules, self._name)
        return {name: self._types[name] for name in names}

    def scan(self, table: TableName, columns: Sequence[Column], rejects: Rejects) -> Iterator[pa.RecordBatch]:
        return typed_batches(slices(self._table), self._name, columns, rejects)
