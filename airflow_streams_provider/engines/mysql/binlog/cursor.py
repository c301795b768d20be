"""Reads the fields of one event, one after the other."""

from typing import Final

_LARGEST_SINGLE_BYTE: Final = 250
_PACKED_SIZES: Final = {252: 2, 253: 3, 254: 8}


class Cursor:
    """It is true while bytes are left, and raises IndexError at a read past the end."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data = data
        self.at = at

    def __bool__(self) -> bool:
        return self.at < len(self.data)

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise IndexError(size)
        return self.data[self.at - size : self.at]

    def number(self, size: int = 1) -> int:
        """An unsigned little-endian integer."""
        return int.from_bytes(self.take(size), "little")

    def packed(self) -> int:
        """A length-encoded integer: its first byte is the number, or says how many bytes hold it."""
        first = self.number()
        return first if first <= _LARGEST_SINGLE_BYTE else self.number(_PACKED_SIZES[first])

    def length_prefixed(self) -> bytes:
        return self.take(self.packed())
