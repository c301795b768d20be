"""Reads CSV and TSV. The text is cut into chunks of well-formed rows, and Arrow parses each chunk."""

import codecs
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from .....core.errors import DataError
from ....base import BATCH_BYTES
from ....frames.source import Piece
from ....schemaless import BadRow, Rejects
from ..base import MAX_COLUMNS, MAX_ROW_BYTES, blank_rows, encoding_error, without_blank_end
from ..discovery import File
from ..header import Header
from .lines import decode, is_dump, read_lines, read_lines_after
from .sniffer import Sample, dialect_warnings, sniff
from .tokenizer import NULL_MARK, Row, count_lines

_CHUNK_BYTES: Final = 2 * BATCH_BYTES
_SAMPLE_BYTES: Final = 2**16
_SEP_LINE: Final = re.compile(rb'"?sep=(.)"?\r?\n')  # Excel's way to declare the delimiter, on the first line
_BAD_QUOTE: Final = "A quoted value is not closed where it ends. Double each quote within it, or set quote or escape."
_BAD_ESCAPE: Final = (
    "A quoted value is not closed where it ends, or the escape character starts no known sequence. "
    "Correct the row, or change quote or escape."
)


class CsvReader:
    sparse = False

    def __init__(self, file: File) -> None:
        self.file = file
        self.types: dict[str, pa.DataType] = {}
        sample, delimiter = _sample_and_delimiter(file)
        preview = sniff(file, sample, delimiter)
        self._tokenizer = preview.tokenizer
        self._malformed_reason = _BAD_ESCAPE if self._tokenizer.escape else _BAD_QUOTE
        if preview.rows and not preview.rows[preview.top].well_formed:
            raise DataError(f"{file}, line {preview.rows[preview.top].line}: {self._malformed_reason}")

        self._header = header = Header(file, preview.texts, [row.line for row in preview.rows])
        self.names = header.names
        self.warnings = header.warnings
        self._lines_above_data = sample.line - 1 + sum(count_lines(row.data) for row in preview.rows[: header.start])

        # Spreadsheets use semicolons where the decimal mark is a comma, but so do other programs.
        self.decimal = None if self._tokenizer.delimiter == ";" and not file.is_export else "."
        self._marks_nulls = self._has_null_marks()
        self._skips_empty_lines = header.width > 1 and not file.options.keep_blank_rows
        self._refuses_gaps = len(self.names) == 1 and file.blank_rows_are_ambiguous and not self._marks_nulls

        values = [cell for cells in preview.cells[header.start :] for cell in cells if cell]
        self.quotes_all = self._marks_nulls or all(cell.startswith(file.options.quote.encode()) for cell in values)
        if not file.export:
            self.warnings += dialect_warnings(file, values)

    def _has_null_marks(self) -> bool:
        r"""Whether NULL is written as \N, as in a database's dump. Then an empty cell is the empty string."""
        if is_dump(self.file):
            return True
        if not self._tokenizer.escape:
            return False
        return any(map(self._tokenizer.has_null_mark, read_lines(self.file, _CHUNK_BYTES)))

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        pieces = self._pieces(rejects)
        return without_blank_end(pieces, self.file) if self._refuses_gaps else pieces

    def _pieces(self, rejects: Rejects) -> Iterator[Piece]:
        for chunk in self._chunks(rejects):
            if self._tokenizer.escape:  # an invalid byte could pass for one of the tokenizer's placeholders
                decode(self.file, chunk.data, chunk.line)
            try:
                arrays = self._parse(chunk.data)
            except pa.ArrowInvalid:  # either the text is not UTF-8, or some rows have the wrong width
                decode(self.file, chunk.data, chunk.line)
                if rows := [row for row in self._rows(chunk) if self._check_width(row, rejects)]:
                    arrays = self._parse(b"".join(row.data for row in rows))
                    yield self._piece(arrays, rows.copy, rejects)
            else:
                yield self._piece(arrays, partial(self._rows, chunk), rejects)

    def _chunks(self, rejects: Rejects) -> Iterator[Row]:
        """Runs of well-formed rows. The malformed rows between them go to `rejects`."""
        line = self._lines_above_data + 1
        unfinished = b""  # the start of a row that goes on in the next block
        wanted_bytes = 0  # so that a long row is not scanned again for each block
        blocks = read_lines_after(self.file, self._lines_above_data, _CHUNK_BYTES)
        while (block := next(blocks, b"")) or unfinished:
            data = unfinished + block
            if block and len(data) < wanted_bytes:
                unfinished = data
                continue
            if self._tokenizer.is_well_formed(data):
                yield Row(line, data)
                used_bytes = len(data)
                line += count_lines(data)
            else:
                used_bytes, line = yield from self._well_formed_runs(data, line, rejects, final=not block)
            unfinished = data[used_bytes:]
            if len(unfinished) > MAX_ROW_BYTES:
                limit = f"{MAX_ROW_BYTES >> 20} MB"
                raise DataError(f"{self.file}, line {line}: the row is over {limit}. Close its quote, or set quote.")
            wanted_bytes = min(2 * len(unfinished), MAX_ROW_BYTES)

    def _well_formed_runs(
        self, data: bytes, line: int, rejects: Rejects, *, final: bool
    ) -> Generator[Row, None, tuple[int, int]]:
        """Goes through the text row by row. Returns the offset and the line at which an unfinished row starts."""
        start = end = 0
        for row in self._tokenizer.rows(data, line, final=final):
            end += len(row.data)
            if not row.well_formed:
                if run := data[start : end - len(row.data)]:
                    yield Row(line, run)
                self._reject(row, self._malformed_reason, rejects)
                start = end
                line = row.line + 1
        if run := data[start:end]:
            yield Row(line, run)
        return end, line + count_lines(run)

    def _reject(self, row: Row, reason: str, rejects: Rejects) -> None:
        text = decode(self.file, row.data, row.line).rstrip("\r\n")
        rejects.add(BadRow(str(self.file), f"line {row.line}", None, reason, text))

    def _rows(self, chunk: Row) -> list[Row]:
        """The chunk's rows, one for each that Arrow makes of it."""
        rows = self._tokenizer.rows(chunk.data, chunk.line)
        if not self._skips_empty_lines:
            return list(rows)
        whitespace = b" \r\n" if self._tokenizer.padded else b"\r\n"
        return [row for row in rows if row.data.strip(whitespace)]

    def _check_width(self, row: Row, rejects: Rejects) -> bool:
        """Whether the row has the right number of cells. One that has not goes to `rejects`, unless it is blank."""
        count = len(self._tokenizer.cells(row))
        width = self._header.width
        if count == width:
            return True
        is_blank = width > 1 and not row.data.replace(self._tokenizer.delimiter.encode(), b"").strip()
        if not is_blank:
            found = count if count <= MAX_COLUMNS else f"over {MAX_COLUMNS:,}"
            first_row = "header" if self._header.start else "first"
            problem = f"The row has {found} values, and the {first_row} {width}."
            self._reject(row, f"{problem} Correct it, or set delimiter, quote, escape or skip_rows.", rejects)
        return False

    def _parse(self, data: bytes) -> list[pa.Array]:
        """A column of text for each cell of these rows."""
        tokenizer = self._tokenizer
        names = [str(at) for at in range(self._header.width)]
        data = tokenizer.for_arrow(data)
        starts_with_bom = data.startswith(codecs.BOM_UTF8)  # which Arrow would drop, unless a skipped line precedes
        table = csv.read_csv(
            pa.BufferReader(b"\n" + data if starts_with_bom else data),
            csv.ReadOptions(
                use_threads=False, block_size=len(data) + 2, column_names=names, skip_rows=int(starts_with_bom)
            ),
            csv.ParseOptions(
                delimiter=tokenizer.delimiter,
                quote_char=tokenizer.quote or False,
                escape_char=tokenizer.escape or False,
                newlines_in_values=True,
                ignore_empty_lines=self._skips_empty_lines,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[NULL_MARK if self._marks_nulls else b""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _piece(self, arrays: list[pa.Array], find_rows: Callable[[], list[Row]], rejects: Rejects) -> Piece:
        """The parsed columns under their names. `find_rows` is slow, and is called only to report a bad row."""
        rows = cache(find_rows)
        left_out = self._rows_to_leave_out(arrays, rows, rejects)
        positions: Any = range(len(arrays[0]))
        if left_out is not None:
            kept = pc.indices_nonzero(pc.invert(left_out))
            arrays = [array.take(kept) for array in arrays]
            positions = kept.to_numpy()
        named = {name: arrays[at] for name, at in zip(self.names, self._header.kept, strict=True)}
        return Piece(named, str(self.file), lambda position: f"line {rows()[positions[position]].line}")

    def _rows_to_leave_out(
        self, arrays: list[pa.Array], rows: Callable[[], list[Row]], rejects: Rejects
    ) -> pa.Array | None:
        """A mask of the blank rows, and of those with a value in a column that has no name. The latter are rejected."""
        keeps_blanks = self.file.keeps_blank_rows or self._marks_nulls or self._refuses_gaps
        left_out = None if keeps_blanks else blank_rows(arrays)
        if left_out is not None and self.file.blank_rows_are_ambiguous:
            rejects.blank_rows += left_out.true_count
        for at in self._header.unused:
            stray = pc.not_equal(pc.utf8_trim_whitespace(arrays[at]), "").fill_null(False)
            for position in pc.indices_nonzero(stray).to_pylist():
                self._reject(rows()[position], f"Column {at + 1} has a value and no name. Give it one.", rejects)
            left_out = stray if left_out is None else pc.or_(left_out, stray)
        return left_out


def _sample_and_delimiter(file: File) -> tuple[Sample, str | None]:
    """The file's first lines, and the delimiter if the options, an export's manifest or a sep= line state one."""
    sample = _read_sample(file)
    delimiter = file.options.delimiter
    if not delimiter and file.export:
        delimiter = file.export.delimiter
    sep_line = _SEP_LINE.match(sample.data)
    if sep_line and file.options.skip_rows is None:
        sample = replace(sample, data=sample.data[sep_line.end() :], line=2)
        delimiter = delimiter or sep_line[1].decode()
    return sample, delimiter


def _read_sample(file: File) -> Sample:
    skipped = file.options.skip_rows or 0
    data = b""
    is_whole_file = True
    for block in read_lines_after(file, skipped, _SAMPLE_BYTES):
        if len(data) >= _SAMPLE_BYTES // 2:
            is_whole_file = False
            break
        data += block
    if b"\0" in data.partition(b"\n")[0]:  # as in UTF-16
        raise encoding_error(file, 1, UnicodeError("it holds NUL bytes"))
    decode(file, data, skipped + 1)
    return Sample(data, skipped + 1, is_whole_file)
