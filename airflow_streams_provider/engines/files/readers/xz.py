"""Reads xz. Python's LZMAFile stops in silence at padding or damage between two streams."""

import lzma
from io import RawIOBase
from typing import Any, Final

_BLOCK: Final = 2**16


class XzReader(RawIOBase):
    def __init__(self, packed: Any) -> None:
        self._packed, self._stream = packed, lzma.LZMADecompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            block = b""
            if self._stream.eof:
                if not (block := self._past_padding(self._stream.unused_data)):
                    return 0
                self._stream = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            elif self._stream.needs_input and not (block := self._packed.read(_BLOCK)):
                raise EOFError("the file ends within an xz stream. Check that it arrived whole.")
            if data := self._stream.decompress(block, len(buffer)):
                buffer[: len(data)] = data
                return len(data)

    def _past_padding(self, block: bytes) -> bytes:
        """The start of the next stream, or nothing at the end of the file."""
        while not (rest := block.lstrip(b"\0")):
            if not (block := self._packed.read(_BLOCK)):
                break
        return rest
