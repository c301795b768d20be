"""CSV and TSV. Arrow parses the file in stretches that end with a row."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, Final

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from .....core.errors import DataError
from ....base import BATCH_BYTES
from ....frames.source import Piece
from ....schemaless import BadRow, Rejects
from ..base import MAX_COLUMNS, MAX_ROW_BYTES, blank_rows, undecodable, without_blank_end
from ..discovery import File
from ..header import Grid
from .sniffer import Sample, find_dialect, other_dialects
from .tokenizer import LINE, NULL_MARK, Row, count_lines

_STRETCH: Final = 2 * BATCH_BYTES
_SAMPLE_BYTES: Final = 2**16
_END_MARK: Final = re.compile(rb"^\\\.\r?$", re.MULTILINE)  # of PostgreSQL's text format
_BAD_QUOTE: Final = "A quoted value is not closed where it ends. Double each quote within it, or set quote or escape."
_BAD_ESCAPE: Final = (
    "A quoted value is not closed where it ends, or the escape character starts no known sequence. "
    "Correct the row, or change quote or escape."
)


def _is_dump(file: File) -> bool:
    """Whether the options are those for PostgreSQL's text format or MySQL's INTO OUTFILE."""
    return file.options.escape == "\\" and not file.options.quote


class DelimitedReader:
    sparse = False

    def __init__(self, file: File) -> None:
        self.file, options = file, file.options
        self.types: dict[str, pa.DataType] = {}
        self._skipped = options.skip_rows or 0
        sample = self._sample()
        delimiter = options.delimiter or (file.export.delimiter if file.export else None)
        if options.skip_rows is None and (declared := re.match(rb'"?sep=(.)"?\r?\n', sample.data)):  # Excel's own line
            sample = Sample(sample.data[declared.end() :], 2, sample.is_all)
            delimiter = delimiter or declared[1].decode()
        head = find_dialect(file, sample, delimiter)
        self._grammar = grammar = head.grammar
        self._malformed = _BAD_ESCAPE if grammar.escape else _BAD_QUOTE
        if head.rows and not head.rows[head.top].well_formed:
            raise DataError(f"{file}, line {head.rows[head.top].line}: {self._malformed}")
        self._grid = grid = Grid(file, head.texts, [row.line for row in head.rows])
        self.names, self.warnings = grid.names, grid.warnings
        self.decimal = None if grammar.delimiter == ";" and not file.is_export else "."
        self._skipped = sample.line - 1 + sum(count_lines(row.data) for row in head.rows[: grid.start])
        # A database's dump writes NULL as \N. There an empty cell is the empty string, and no row is decoration.
        self._marks_nulls = _is_dump(file)
        if grammar.escape and not self._marks_nulls:
            self._marks_nulls = any(map(grammar.has_null_mark, self._blocks(_STRETCH)))
        self._skips_empty_lines = grid.width > 1 and not options.keep_blank_rows
        self._doubts_blanks = len(grid.names) == 1 and file.doubts_blank_rows and not self._marks_nulls
        values = [cell for cells in head.cells[grid.start :] for cell in cells if cell]
        self.quotes_all = self._marks_nulls or all(cell.startswith(options.quote.encode()) for cell in values)
        self.warnings += [] if file.export else other_dialects(file, values)

    def _sample(self) -> Sample:
        data, is_all = b"", True
        for block in self._unskipped(_SAMPLE_BYTES):
            if len(data) >= _SAMPLE_BYTES // 2:
                is_all = False
                break
            data += block
        if b"\0" in data.partition(b"\n")[0]:
            raise undecodable(self.file, 1, UnicodeError("it holds NUL bytes"))
        self._decoded(data, self._skipped + 1)
        return Sample(data, self._skipped + 1, is_all)

    def _decoded(self, data: bytes, line: int) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            raise undecodable(self.file, line + count_lines(data[: error.start]), error) from None

    def _blocks(self, size: int) -> Iterator[bytes]:
        """UTF-8 in whole lines."""
        with self.file.open() as raw:
            stream: Any = pa.transcoding_input_stream(pa.PythonFile(raw, "r"), self.file.options.encoding, "utf-8")
            rest, start = b"", codecs.BOM_UTF8
            try:
                while block := stream.read(max(size, min(len(rest), MAX_ROW_BYTES - len(rest)))):
                    block, start = rest + block.removeprefix(start), b""
                    cut = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
                    if cut:
                        yield block[:cut]
                    if len(rest := block[cut:]) > MAX_ROW_BYTES:
                        raise DataError(f"{self.file} has a line of over {MAX_ROW_BYTES >> 20} MB. Check its format.")
            except UnicodeError as error:
                raise undecodable(self.file, None, error) from None
            if rest := rest.removesuffix(b"\x1a"):  # the end mark of old DOS programs
                yield rest + b"\n" * (not rest.endswith(b"\r"))

    def _unskipped(self, size: int) -> Iterator[bytes]:
        """The blocks from the first line that is not skipped."""
        left = self._skipped
        blocks = self._blocks(size)
        for block in self._until_end_mark(blocks) if _is_dump(self.file) else blocks:
            start = 0
            while left and (line := LINE.match(block, start)):
                left, start = left - 1, line.end()
            if start < len(block):
                yield block[start:]

    def _until_end_mark(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        for block in blocks:
            if b"\\." in block and (mark := _END_MARK.search(block)):
                if block[mark.end() :].strip() or any(map(bytes.strip, blocks)):
                    raise DataError(rf"{self.file} goes on after the line \. that ends a table. Keep one table in it.")
                yield block[: mark.start()]
                return
            yield block

    def _stretches(self, rejects: Rejects) -> Iterator[Row]:
        """Runs of well-formed rows."""
        line, held, wanted = self._skipped + 1, b"", 0
        blocks = self._unskipped(_STRETCH)
        while (block := next(blocks, b"")) or held:
            data = held + block
            if block and len(data) < wanted:  # a long value is not scanned again for each block
                held = data
                continue
            if self._grammar.is_whole(data):
                yield Row(line, data)
                line, held, wanted = line + count_lines(data), b"", 0
                continue
            start = end = 0
            for row in self._grammar.rows(data, line, final=not block):
                end += len(row.data)
                if not row.well_formed:
                    if run := data[start : end - len(row.data)]:
                        yield Row(line, run)
                    self._refuse(row, self._malformed, rejects)
                    start, line = end, row.line + 1
            if run := data[start:end]:
                yield Row(line, run)
            line, held = line + count_lines(run), data[end:]
            if len(held) > MAX_ROW_BYTES:
                limit = f"{MAX_ROW_BYTES >> 20} MB"
                raise DataError(f"{self.file}, line {line}: the row is over {limit}. Close its quote, or set quote.")
            wanted = min(2 * len(held), MAX_ROW_BYTES)

    def _refuse(self, row: Row, reason: str, rejects: Rejects) -> None:
        text = self._decoded(row.data, row.line).rstrip("\r\n")
        rejects.add(BadRow(str(self.file), f"line {row.line}", None, reason, text))

    def pieces(self, names: Sequence[str], rejects: Rejects) -> Iterator[Piece]:
        pieces = self._pieces(rejects)
        return without_blank_end(pieces, self.file) if self._doubts_blanks else pieces

    def _pieces(self, rejects: Rejects) -> Iterator[Piece]:
        for stretch in self._stretches(rejects):
            if self._grammar.escape:
                self._decoded(stretch.data, stretch.line)
            try:
                arrays = self._parse(stretch.data)
            except pa.ArrowInvalid:
                self._decoded(stretch.data, stretch.line)
                if rows := [row for row in self._rows(stretch) if self._is_full(row, rejects)]:
                    yield self._piece(self._parse(b"".join(row.data for row in rows)), rows.copy, rejects)
            else:
                yield self._piece(arrays, partial(self._rows, stretch), rejects)

    def _rows(self, stretch: Row) -> list[Row]:
        """Those that Arrow makes of it."""
        rows = self._grammar.rows(stretch.data, stretch.line)
        if not self._skips_empty_lines:
            return list(rows)
        nothing = b" \r\n" if self._grammar.padded else b"\r\n"
        return [row for row in rows if row.data.strip(nothing)]

    def _is_full(self, row: Row, rejects: Rejects) -> bool:
        cells, width = self._grammar.cells(row), self._grid.width
        is_blank = width > 1 and not row.data.replace(self._grammar.delimiter.encode(), b"").strip()
        if len(cells) != width and not is_blank:
            count = len(cells) if len(cells) <= MAX_COLUMNS else f"over {MAX_COLUMNS:,}"
            counted = f"The row has {count} values, and the {'header' if self._grid.start else 'first'} {width}."
            self._refuse(row, f"{counted} Correct it, or set delimiter, quote, escape or skip_rows.", rejects)
        return len(cells) == width

    def _parse(self, data: bytes) -> list[pa.Array]:
        grammar, names = self._grammar, [str(at) for at in range(self._grid.width)]
        data = grammar.for_arrow(data)
        starts_with_bom = data.startswith(codecs.BOM_UTF8)  # which Arrow would drop
        table = csv.read_csv(
            pa.BufferReader(b"\n" + data if starts_with_bom else data),
            csv.ReadOptions(
                use_threads=False, block_size=len(data) + 2, column_names=names, skip_rows=int(starts_with_bom)
            ),
            csv.ParseOptions(
                delimiter=grammar.delimiter,
                quote_char=grammar.quote or False,
                escape_char=grammar.escape or False,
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
        rows = cache(find_rows)  # their lines are worked out only for an error
        keeps_blanks = self.file.keeps_blank_rows or self._marks_nulls or self._doubts_blanks
        left_out = None if keeps_blanks else blank_rows(arrays)
        if left_out is not None and self.file.doubts_blank_rows:
            rejects.blank_rows += left_out.true_count
        for at in self._grid.spare:
            stray = pc.not_equal(pc.utf8_trim_whitespace(arrays[at]), "").fill_null(False)
            for position in pc.indices_nonzero(stray).to_pylist():
                self._refuse(rows()[position], f"Column {at + 1} has a value and no name. Give it one.", rejects)
            left_out = stray if left_out is None else pc.or_(left_out, stray)
        positions: Any = range(len(arrays[0]))
        if left_out is not None:
            kept = pc.indices_nonzero(pc.invert(left_out))
            arrays, positions = [array.take(kept) for array in arrays], kept.to_numpy()
        named = dict(zip(self.names, (arrays[at] for at in self._grid.kept), strict=True))
        return Piece(named, str(self.file), lambda position: f"line {rows()[positions[position]].line}")
