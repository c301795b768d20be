"""Sends batches to MySQL, by LOAD DATA LOCAL or by multi-row INSERT, and lets no warning pass."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import DataError
from ...core.plan import Copy
from ...core.schema import Column
from ...core.types import Kind, Trait
from ..sql.session import BAD_ROW
from ..values.conversion_errors import ConversionError, row_name
from ..values.forms import as_text, each, escaped, join, payload, tab_separated, to_hex
from .ddl import MySqlDialect
from .session import MySqlSession

_UNSAFE_FOR_STATEMENT_BINLOG: Final = "1592"
_TRUNCATED: Final = "1265"
_STRING_OR_FLOAT: Final = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(-?\d+(?:\.\d+)?[eE][-+]?\d+|-?\d+\.\d+|-?\d{21,})')


@dataclass(frozen=True)
class Parcel:
    """A batch, encoded."""

    batch: pa.RecordBatch
    before: int  # the rows that came earlier
    sql: bytes
    infile: memoryview | None


class BulkLoader:
    def __init__(self, session: MySqlSession, dialect: MySqlDialect, step: Copy) -> None:
        self._load, self._max_packet, self._infile = step.load, session.max_packet, session.local_infile
        names = dialect.names(column.name for column in step.load.columns)
        # IGNORE makes INSERT report as LOAD DATA LOCAL always does: in warnings, each with its row.
        self._insert = f"INSERT IGNORE INTO {dialect.table(step.into)} ({names}) VALUES ".encode()
        self._load_data = dialect.bulk_load(step).encode()

    def encode(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Parcel]:
        before = 0
        for batch in batches:
            yield from self._parcels(batch, before)
            before += batch.num_rows

    def _parcels(self, batch: pa.RecordBatch, before: int) -> Iterator[Parcel]:
        cells = [_cell(array, column) for array, column in zip(batch.columns, self._load.columns, strict=True)]
        # LOAD DATA with a SET clause takes a counter's 0 as a request for the next number, whatever the SQL mode.
        counters = (cell for cell, column in zip(cells, self._load.columns, strict=True) if column.autoincrement)
        if self._infile and not any(pc.any(pc.equal(cell, "0")).as_py() for cell in counters):
            yield Parcel(batch, before, self._load_data, tab_separated(cells))
            return
        sql = self._insert + _values(cells, self._load.columns)[:-1]
        if len(sql) < self._max_packet:
            yield Parcel(batch, before, sql, None)
        elif half := batch.num_rows // 2:
            yield from self._parcels(batch.slice(0, half), before)
            yield from self._parcels(batch.slice(half), before + half)
        else:
            raise DataError(
                f"{self._load.name}, {self._row(batch, 0, before)}: the row takes {len(sql):,} bytes in an INSERT. "
                "Raise max_allowed_packet on the target, or turn local_infile on."
            )

    def send(self, session: MySqlSession, parcel: Parcel) -> int:
        batch = parcel.batch
        for at, column in enumerate(self._load.columns):
            if column.type.kind is Kind.JSON and Trait.DOUBLES in column.type.traits:
                try:
                    respelled = _respelled_json(session, batch.column(at))
                except ConversionError as misfit:
                    place = f"column {column.name!r}, {self._row(batch, misfit.position, parcel.before)}"
                    raise DataError(
                        f"{self._load.name}, {place}: {misfit.reason}. Give it a text type (types=)."
                    ) from None
                batch = batch if respelled is None else batch.set_column(at, str(at), respelled)
        parcels = [parcel] if batch is parcel.batch else self._parcels(batch, parcel.before)
        return sum(self._send(session, one) for one in parcels)

    def _send(self, session: MySqlSession, parcel: Parcel) -> int:
        if parcel.infile is None:
            count = session.run(parcel.sql)
        else:
            with session.infile.offering(parcel.infile):
                count = session.run(parcel.sql)
        if total := session.connection.warning_count():
            self._check_warnings(session, parcel, total)
        return count

    def _check_warnings(self, session: MySqlSession, parcel: Parcel, total: int) -> None:
        # An enum stores '' as its entry 0, exactly, but warns of it.
        blanks = {
            column.name: pc.equal(array, "")
            for array, column in zip(parcel.batch.columns, self._load.columns, strict=True)
            if column.type.labels is not None and "" not in column.type.labels and Trait.SET not in column.type.traits
        }
        warnings = session.rows("SHOW WARNINGS")
        harmless = sum(code == _UNSAFE_FOR_STATEMENT_BINLOG for _, code, _ in warnings)
        # The count stops at 65,535, and a batch may have more blanks than that.
        if total < 65_535 and total == harmless + sum(pc.sum(blank).as_py() or 0 for blank in blanks.values()):
            return
        for _, code, message in warnings:
            place = re.search(r"(?: for column (?:.*[.])?[`'](.*)[`'])? at row (\d+)$", message)
            position = min(int(place[2]), parcel.batch.num_rows) - 1 if place else None
            is_blank = place and code == _TRUNCATED and place[1] in blanks and blanks[place[1]][position].as_py()
            if code != _UNSAFE_FOR_STATEMENT_BINLOG and not is_blank:
                where = f", column {place[1]!r}" if place and place[1] else ""
                where += "" if position is None else f", {self._row(parcel.batch, position, parcel.before)}"
                cause = message[: place.start()] if place else message
                raise DataError(f"{self._load.name}{where}: {cause}. {BAD_ROW}")
        raise DataError(
            f"{self._load.name}: the server changed a value in the rows from {parcel.before + 1}. {BAD_ROW}"
        )

    def _row(self, batch: pa.RecordBatch, position: int, before: int) -> str:
        return row_name(batch, position, [column.name for column in self._load.columns], self._load.label, before)


def _respelled_json(session: MySqlSession, documents: pa.Array) -> pa.Array | None:
    """MySQL's JSON parser can miss a long float's last bit. Find digits that it reads right; None if these are."""
    doubtful = pc.match_substring_regex(documents, r"[\d.]{16}|\d[eE][-+]?\d")
    found = [(at, _STRING_OR_FLOAT.findall(documents[at].as_py())) for at in pc.indices_nonzero(doubtful).to_pylist()]
    places = {number: at for at, numbers in reversed(found) for number in numbers if number}
    parsed = _parsed_as_json(session, list(places))
    options = {number: _spellings(float(number)) for number in places if parsed[number] != float(number)}
    if not options:
        return None
    parsed = _parsed_as_json(session, [spelling for spellings in options.values() for spelling in spellings])
    better = {}
    for number, spellings in options.items():
        better[number] = next((spelling for spelling in spellings if parsed[spelling] == float(number)), "")
        if not better[number]:
            raise ConversionError(places[number], f"MySQL's JSON would round {number}")
    return each(documents, lambda text: _STRING_OR_FLOAT.sub(lambda m: better.get(m[1], m[0]), text), pa.string())


def _spellings(number: float) -> list[str]:
    """The parser scales the digits by a power of ten, so each count of digits rounds in another way."""
    near = [value for step in (0, 1, -1) if math.isfinite(value := number + step * math.ulp(number))]
    printed = ((digits, f"{value:.{digits}e}".split("e")) for value in near for digits in range(15, 36))
    return [f"{mantissa.replace('.', '')}e{int(exponent) - digits}" for digits, (mantissa, exponent) in printed]


def _parsed_as_json(session: MySqlSession, numbers: Sequence[str]) -> dict[str, float]:
    parsed: dict[str, float] = {}
    for start in range(0, len(numbers), 10_000):
        some = numbers[start : start + 10_000]
        parsed.update(zip(some, json.loads(session.value(f"SELECT CAST('[{','.join(some)}]' AS JSON)")), strict=True))
    return parsed


def _cell(array: pa.Array, column: Column) -> pa.Array:
    if column.type.kind is Kind.BITS:
        return each(array, lambda bits: f"{int(bits, 2):0{-(-len(bits) // 8) * 2}x}", pa.string())
    if column.type.kind is Kind.BYTES:
        return to_hex(array)
    return as_text(array.cast(pa.int8()) if pa.types.is_boolean(array.type) else array)


def _values(cells: Sequence[pa.Array], columns: Sequence[Column]) -> memoryview:
    literals = []
    for cell, column in zip(cells, columns, strict=True):
        if column.type.kind in (Kind.BYTES, Kind.BITS):
            cell = join("x'", cell, "'")
        elif column.type.kind not in (Kind.BOOLEAN, Kind.INTEGER):
            cell = join("'", escaped(cell, {"\\": "\\\\", "'": "''", "\0": "\\0"}), "'")
        literals.append(cell)
    return payload(
        join("(", pc.binary_join_element_wise(*literals, ",", null_handling="replace", null_replacement="NULL"), "),")
    )
