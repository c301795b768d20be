"""Binds a row's values to the marks of a user's statement."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import pyarrow as pa

from ...core.errors import ConfigError, suggest
from ...core.schema import Column
from ...core.sqltext import Token, tokens
from ...core.types import Kind
from ..values.forms import as_text, as_typed


def bind_marks(sql: str, engine: str, columns: Sequence[str], placeholder: str) -> tuple[str, list[int]]:
    """The statement in the driver's style, and the column for each mark: `:name`, or `?` for each in turn."""
    found = list(tokens(sql, engine))
    named = [(Token(":" + b.text, a.start), b.name) for a, b in pairwise(found) if a.text == ":" and a.end == b.start]
    named = [(mark, name) for mark, name in named if not name[0].isdigit() and name != "="]
    marks = named or list(zip((token for token in found if token.text == "?"), columns, strict=False))
    if not named and (count := sum(token.text == "?" for token in found)) != len(columns):
        raise ConfigError(
            f"write_sql has {count} ? marks, and a row has {len(columns)} values ({', '.join(columns)}). "
            "Choose them with columns, or name them as :column."
        )
    for _, name in marks:
        if name not in columns:
            raise ConfigError(f"write_sql names :{name}, which is not a column. {suggest(name, columns)}")
    edges = [0, *(edge for mark, _ in marks for edge in (mark.start, mark.end)), len(sql)]
    pieces = [sql[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    if placeholder == "%s":
        pieces = [piece.replace("%", "%%") for piece in pieces]
    return placeholder.join(pieces), [columns.index(name) for _, name in marks]


def python_rows(batch: pa.RecordBatch, columns: Sequence[Column], order: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    return zip(*(python_values(batch.column(at), columns[at]) for at in order), strict=True)


def python_values(array: pa.Array, column: Column) -> list[Any]:
    """Numbers, booleans and bytes as such, and all else as exact text."""
    typed = column.type.kind in (Kind.BOOLEAN, Kind.INTEGER, Kind.FLOAT, Kind.BYTES)
    return list((as_typed(array, column.type) if typed else as_text(array)).to_pylist())
