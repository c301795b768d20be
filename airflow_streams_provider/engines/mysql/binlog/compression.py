"""MariaDB's two forms of compression: of whole events, and of the values of COMPRESSED columns."""

import zlib
from typing import Final

_ZLIB_METHOD: Final = 8
_RAW_DEFLATE_FLAG: Final = 0x08
_LENGTH_SIZE_MASK: Final = 0x07


def inflate_event(data: bytes) -> bytes:
    """The data is a byte that gives the size of the length, the length, and a zlib stream."""
    length_size = data[0] - 0x80
    length = int.from_bytes(data[1 : 1 + length_size]) if 1 <= length_size <= 4 else 0
    inflater = zlib.decompressobj()
    plain = inflater.decompress(data[1 + length_size :], length + 1)
    if len(plain) != length or not inflater.eof:
        raise ValueError("a compressed event is not as long as it says")
    return plain


def inflate_value(stored: bytes) -> bytes:
    """The value is a header byte, and then the plain bytes if that is 0, or else a length and a deflate stream."""
    if not stored or stored[0] == 0:
        return stored[1:]
    header = stored[0]
    if header >> 4 != _ZLIB_METHOD:
        raise ValueError("an unknown compression method")
    start = 1 + (header & _LENGTH_SIZE_MASK)
    length = int.from_bytes(stored[1:start])
    inflater = zlib.decompressobj(-zlib.MAX_WBITS if header & _RAW_DEFLATE_FLAG else zlib.MAX_WBITS)
    value = inflater.decompress(stored[start:], length + 1)
    if len(value) != length or not inflater.eof:
        raise ValueError("a compressed value is not as long as it says")
    return value
