"""Embedded DuckDB. It only computes: it never reads a user's files, and never downloads anything."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import ConfigError, DataError, StreamError
from ...core.schema import TableSchema
from ...core.sqltext import enclosed
from ..sql.duckdb.connection import connect, quoted
from .typed import decimal_digits, exact_batch, is_wide


def with_numbers(origin: str, scales: Mapping[str, int]) -> str:
    """A SELECT in which the decimals that came as text are numbers."""
    if not scales:
        return f"SELECT * FROM {origin}"
    casts = ", ".join(f"{quoted(name)}::DECIMAL(38, {scale}) AS {quoted(name)}" for name, scale in scales.items())
    return f"SELECT * REPLACE ({casts}) FROM {origin}"


def scale_needed(text: pa.Array) -> int:
    """The digits after the point that these decimals need. The zeros that MySQL pads them with don't count."""
    return decimal_digits(pc.replace_substring_regex(text, r"(\.\d*?)0+$", r"\1"))[1]


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turns DuckDB's errors into ours. `what` is the subject of the message."""
    try:
        yield
    except duckdb.PermissionException as error:
        raise ConfigError(f"{what} reads only its inputs. Name the file there, as Files(path).") from error
    except duckdb.ProgrammingError as error:
        raise ConfigError(f"{what}: {error}\nCorrect its SQL, which is DuckDB's.") from error
    except duckdb.InterruptException:
        raise StreamError("The run was stopped.") from None
    except (duckdb.Error, OSError) as error:  # an error that comes with the rows is Arrow's
        raise DataError(f"{what}: {error}") from error


@cache
def _shared() -> Any:
    return connect(threads=1)


def matching(where: str, table: TableSchema, batch: pa.RecordBatch) -> pa.Array:
    """Which rows of a batch with all of the table's columns pass the filter."""
    rows = exact_batch(batch, table.columns, table.name, any_year=True)
    scales = {column.name: scale_needed(rows[column.name]) for column in table.columns if is_wide(column.type)}
    with explained(f"{table.name}: where"), _shared().cursor() as cursor:
        cursor.register("batch", pa.table(rows))
        origin = f"({with_numbers('batch', scales)}) AS {quoted(table.name.name)}"
        passed = cursor.sql(f"SELECT {enclosed(where, 'duckdb')} IS TRUE FROM {origin}").to_arrow_table()
    return passed.column(0).combine_chunks()
