"""Runs the user's own SQL: `pre_sql`, `check_sql`, and `write_sql` with a row's values bound to its marks."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import pyarrow as pa

from ...core.errors import ConfigError, DataError, suggest
from ...core.plan import RunSql
from ...core.remedies import Remedy
from ...core.schema import Column
from ...core.sqltext import Token, tokens
from ...core.types import Kind
from ..values.conversion_errors import shown
from ..values.forms import as_text, as_typed
from .session import Session


def run_user_sql(session: Session, step: RunSql) -> None:
    """Run one statement. A check fails unless it returns rows, and all their values are true."""
    if not step.is_check:
        with session.errors_about("pre_sql"):
            session.run(step.sql)
        return
    with session.errors_about("check_sql"):
        rows = session.rows(step.sql)
    if not rows or not all(_is_true(value) for row in rows for value in row):
        found = f"returned {', '.join(map(shown, rows[0]))}" if len(rows) == 1 else "did not return only true"
        raise DataError(f"check_sql {step.sql!r} {found}, so the write was rolled back.")


def _is_true(value: object) -> bool:
    """Some drivers return every value as text, so "0" and "false" are false too."""
    return bool(value) and not re.fullmatch(r"-?0*\.?0*|false", str(value), re.IGNORECASE)


def bind_marks(sql: str, engine: str, columns: Sequence[str], placeholder: str) -> tuple[str, list[int]]:
    """The statement with the driver's placeholders, and the position in `columns` of the value for each.

    The user writes either `:name` for a column, or one `?` for each column in order.
    """
    words = list(tokens(sql, engine))
    marks = _named_marks(words, columns) or _positional_marks(words, columns)
    pieces, start = [], 0
    for mark, _ in marks:
        pieces.append(sql[start : mark.start])
        start = mark.end
    pieces.append(sql[start:])
    if placeholder == "%s":
        pieces = [piece.replace("%", "%%") for piece in pieces]
    return placeholder.join(pieces), [columns.index(name) for _, name in marks]


def _named_marks(words: Sequence[Token], columns: Sequence[str]) -> list[tuple[Token, str]]:
    marks = []
    for colon, word in pairwise(words):
        if colon.text != ":" or colon.end != word.start:
            continue
        name = word.name
        if name[0].isdigit() or name == "=":  # an array's slice, or an assignment
            continue
        if name not in columns:
            raise ConfigError(f"write_sql names :{name}, which is not a column. {suggest(name, columns)}")
        marks.append((Token(f":{word.text}", colon.start), name))
    return marks


def _positional_marks(words: Sequence[Token], columns: Sequence[str]) -> list[tuple[Token, str]]:
    marks = [word for word in words if word.text == "?"]
    if len(marks) != len(columns):
        raise ConfigError(
            f"write_sql has {len(marks)} ? marks, and a row has {len(columns)} values ({', '.join(columns)}).",
            remedies=[Remedy("choose them with columns", uses="columns"), "name them as :column"],
        )
    return list(zip(marks, columns, strict=True))


def python_rows(batch: pa.RecordBatch, columns: Sequence[Column], order: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """The batch's rows as parameters for a driver, with the columns at the positions `order`."""
    return zip(*(python_values(batch.column(at), columns[at]) for at in order), strict=True)


def python_values(array: pa.Array, column: Column) -> list[Any]:
    """Integers, floats, booleans and bytes as Python's own, and all other values as exact text."""
    typed = column.type.kind in (Kind.BOOLEAN, Kind.INTEGER, Kind.FLOAT, Kind.BYTES)
    return list((as_typed(array, column.type) if typed else as_text(array)).to_pylist())
