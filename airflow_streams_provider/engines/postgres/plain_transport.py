"""Moves rows by SELECT and INSERT, for a connection that may not use COPY. Every value travels as its text."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, Final
from uuid import uuid4

import pyarrow as pa

from ...core.names import OWN_PREFIX
from ...core.plan import Copy, Read
from ...core.schema import Column
from ..base import Chunk, RawRows, Rows
from ..pipeline import write_behind
from ..values.forms import batch_of, bounded_fetches
from . import binary
from .session import PostgresSession
from .syntax import SYNTAX
from .text import from_text, to_text

_FETCH_ROWS: Final = 256  # at most; large rows are fetched in smaller numbers
_GATHERED: Final = f"pg_temp.{OWN_PREFIX}gathered"

# The type of each column, without its domains and its size. A cast to those would cut a long value in silence,
# while the INSERT itself refuses one, as COPY does.
_BASE_TYPES: Final = """
WITH RECURSIVE typed (name, type) AS (
    SELECT attname::text, atttypid FROM pg_attribute WHERE attrelid = {table}::regclass AND attnum > 0
    UNION ALL SELECT name, typbasetype FROM typed JOIN pg_type ON oid = type WHERE typtype = 'd')
SELECT name, format_type(type, -1) FROM typed JOIN pg_type ON oid = type WHERE typtype <> 'd'"""
_CASTS: Final = {"regclass": "bpchar::regclass"}  # its cast from text takes only names, and it may print a number


def insert_statement(step: Copy, rows: str = "SELECT ...") -> str:
    columns = SYNTAX.names(column.name for column in step.load.columns)
    return f"INSERT INTO {SYNTAX.table(step.into)} ({columns}) OVERRIDING SYSTEM VALUE {rows}"


class PlainTransport:
    def __init__(self, session: PostgresSession) -> None:
        self._session = session

    def raw_format(self, columns: Sequence[Column]) -> Hashable:
        return "printed by PostgreSQL", tuple(column.type for column in columns)

    def read(self, read: Read) -> Iterator[pa.RecordBatch]:
        for chunk in self.read_raw(read):
            texts = zip(chunk.data, read.columns, strict=True)
            yield batch_of([from_text(text, column.type) for text, column in texts])

    def read_raw(self, read: Read) -> Iterator[Chunk]:
        """The data of a chunk is a text array for each column."""
        session = self._session
        cursor = f"{OWN_PREFIX}{uuid4().hex}"
        row_type = pa.struct([(str(at), pa.string()) for at in range(len(read.columns))])

        def fetch(count: int) -> list[tuple[Any, ...]]:
            return session.printed_rows(f"FETCH {count} FROM {cursor}")

        with session.errors_about(f"{read.table.name} in the source"):
            session.script("SET LOCAL cursor_tuple_fraction = 1")  # plan for all rows, not for the first few
            session.run(f"DECLARE {cursor} NO SCROLL CURSOR FOR {SYNTAX.select(read)}")
            for rows in bounded_fetches(fetch, read.columns, at_once=_FETCH_ROWS):
                texts = pa.array(rows, row_type).flatten()
                yield Chunk(texts, len(rows), sum(text.nbytes for text in texts))
            session.run(f"CLOSE {cursor}")

    def write(self, step: Copy, rows: Rows) -> int:
        batches: Iterator[list[pa.Array]]
        if isinstance(rows, RawRows):
            batches = (chunk.data for chunk in rows.chunks)
        else:
            batches = ([to_text(array) for array in batch.columns] for batch in rows)
        casts = self._casts(step)
        unnested = [f"unnest(${number}::text[])" for number in range(1, len(casts) + 1)]

        if _refers_to_itself(step):
            first_batches = list(islice(batches, 2))
            batches = chain(first_batches, batches)
            if len(first_batches) > 1:
                return self._write_in_one_statement(step, unnested, casts, batches)
        return self._run_for_each(insert_statement(step, _select(unnested, casts)), batches)

    def _write_in_one_statement(
        self, step: Copy, unnested: Sequence[str], casts: Sequence[str], batches: Iterable[list[pa.Array]]
    ) -> int:
        """Foreign keys are checked after each statement, and a row's parent may come in a later batch."""
        names = [f"c{at}" for at in range(len(casts))]
        definitions = ", ".join(f"{name} text" for name in names)
        self._session.run(f"CREATE TEMP TABLE {_GATHERED} ({definitions}) ON COMMIT DROP")
        self._run_for_each(f"INSERT INTO {_GATHERED} SELECT {', '.join(unnested)}", batches)
        written = self._session.run(insert_statement(step, f"{_select(names, casts)} FROM {_GATHERED}"))
        self._session.run(f"DROP TABLE {_GATHERED}")
        return written

    def _casts(self, step: Copy) -> list[str]:
        """For each written column, the type that its text is cast to."""
        table = SYNTAX.literal(SYNTAX.table(step.into))
        base_types = dict(self._session.rows(_BASE_TYPES.format(table=table)))
        # If a column has been dropped meanwhile, the INSERT says so.
        types = [base_types.get(column.name, "text") for column in step.load.columns]
        return [_CASTS.get(name, name) for name in types]

    def _run_for_each(self, sql: str, batches: Iterable[list[pa.Array]]) -> int:
        """Run a statement once for each batch, whose columns are its parameters."""

        def run(parameters: list[bytes]) -> int:
            return self._session.run_with_binary(sql, parameters)

        return sum(write_behind(run, (list(map(binary.text_array, texts)) for texts in batches)))


def _select(texts: Sequence[str], casts: Sequence[str]) -> str:
    return "SELECT " + ", ".join(f"{text}::{cast}" for text, cast in zip(texts, casts, strict=True))


def _refers_to_itself(step: Copy) -> bool:
    """Whether the rows go straight into a table that has a foreign key to itself."""
    return any(key.parent == step.into for key in step.load.target.foreign_keys)
