"""Reads xz. Python's LZMAFile silently stops at padding or damage between two streams, and would lose the rest."""

import lzma
from io import RawIOBase
from typing import Any, Final

_BLOCK_BYTES: Final = 2**16


class XzReader(RawIOBase):
    def __init__(self, compressed: Any) -> None:
        self._compressed = compressed
        self._decompressor = lzma.LZMADecompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            block = b""
            if self._decompressor.eof:
                block = self._skip_padding(self._decompressor.unused_data)
                if not block:
                    return 0
                self._decompressor = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            elif self._decompressor.needs_input:
                block = self._compressed.read(_BLOCK_BYTES)
                if not block:
                    raise EOFError("the file ends within an xz stream. Check that it arrived whole.")
            if data := self._decompressor.decompress(block, len(buffer)):
                buffer[: len(data)] = data
                return len(data)

    def _skip_padding(self, block: bytes) -> bytes:
        """Returns the start of the next stream, or no bytes at the end of the file."""
        while not (rest := block.lstrip(b"\0")):
            block = self._compressed.read(_BLOCK_BYTES)
            if not block:
                break
        return rest
