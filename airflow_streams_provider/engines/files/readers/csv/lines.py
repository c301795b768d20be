"""Reads a text file as blocks of whole lines in UTF-8."""

import codecs
import re
from collections.abc import Iterator
from typing import Any, Final

import pyarrow as pa

from .....core.errors import DataError
from ..base import MAX_ROW_BYTES, encoding_error
from ..discovery import File
from .tokenizer import LINE, count_lines

_POSTGRES_END_MARK: Final = re.compile(rb"^\\\.\r?$", re.MULTILINE)
_DOS_END_MARK: Final = b"\x1a"


def is_dump(file: File) -> bool:
    """Whether the options are those for PostgreSQL's text format or MySQL's INTO OUTFILE."""
    return file.options.escape == "\\" and not file.options.quote


def decode(file: File, data: bytes, line: int) -> str:
    """Decodes text that starts on `line`. If it is not UTF-8, the error names the line at fault."""
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise encoding_error(file, line + count_lines(data[: error.start]), error) from None


def read_lines(file: File, block_bytes: int) -> Iterator[bytes]:
    """The whole file without its byte order mark, in blocks of about this size. Each ends with a line break."""
    with file.open() as raw:
        stream: Any = pa.transcoding_input_stream(pa.PythonFile(raw, "r"), file.options.encoding, "utf-8")
        rest = b""  # an unfinished line
        prefix = codecs.BOM_UTF8  # to remove from the first block
        try:
            # Within a long line, each read doubles what is held, so that the line is not copied for each block.
            while block := stream.read(max(block_bytes, min(len(rest), MAX_ROW_BYTES - len(rest)))):
                block = rest + block.removeprefix(prefix)
                prefix = b""
                # A CR at the very end may be the first half of a CRLF.
                end = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
                if end:
                    yield block[:end]
                rest = block[end:]
                if len(rest) > MAX_ROW_BYTES:
                    raise DataError(f"{file} has a line of over {MAX_ROW_BYTES >> 20} MB. Check its format.")
        except UnicodeError as error:
            raise encoding_error(file, None, error) from None
        if rest := rest.removesuffix(_DOS_END_MARK):
            yield rest if rest.endswith(b"\r") else rest + b"\n"


def read_lines_after(file: File, skipped: int, block_bytes: int) -> Iterator[bytes]:
    """Like `read_lines`, but without the first `skipped` lines, and without the mark that ends a dump."""
    blocks = read_lines(file, block_bytes)
    if is_dump(file):
        blocks = _until_end_mark(file, blocks)
    for block in blocks:
        start = 0
        while skipped and (line := LINE.match(block, start)):
            skipped -= 1
            start = line.end()
        if start < len(block):
            yield block[start:]


def _until_end_mark(file: File, blocks: Iterator[bytes]) -> Iterator[bytes]:
    for block in blocks:
        mark = _POSTGRES_END_MARK.search(block) if b"\\." in block else None
        if mark is None:
            yield block
            continue
        if block[mark.end() :].strip() or any(map(bytes.strip, blocks)):
            raise DataError(rf"{file} goes on after the line \. that ends a table. Keep one table in it.")
        yield block[: mark.start()]
        return
