"""Prints single values that are too rare or too irregular to decode by the column, as the server prints them."""

import ipaddress
import struct
from typing import Final

_IPV4_MAPPED: Final = bytes(10) + b"\xff\xff"
_IPV4_COMPATIBLE: Final = bytes(12)


def duration(stored: int, scale: int) -> str:
    """A TIME, given as the big-endian number that its bytes make."""
    fraction_size = (scale + 1) // 2
    value = stored - (0x800000 << 8 * fraction_size)
    whole, fraction = divmod(abs(value), 1 << 8 * fraction_size)
    sign = "-" if value < 0 else ""
    if not scale:
        return sign + clock_time(whole)
    digits = f"{fraction:0{2 * fraction_size}}"
    return f"{sign}{clock_time(whole)}.{digits[:scale]}"


def clock_time(packed: int) -> str:
    """The minutes and the seconds take six bits each, and the hours the bits above."""
    return f"{packed >> 12:02}:{packed >> 6 & 63:02}:{packed & 63:02}"


def ip_address(stored: bytes) -> str:
    """MariaDB's INET4 and INET6."""
    if len(stored) == 4:
        return str(ipaddress.IPv4Address(stored))
    if stored.startswith(_IPV4_MAPPED):
        return f"::ffff:{ipaddress.IPv4Address(stored[12:])}"
    if stored.startswith(_IPV4_COMPATIBLE) and any(stored[12:14]):
        return f"::{ipaddress.IPv4Address(stored[12:])}"
    groups = ":" + ":".join(f"{group:x}" for group in struct.unpack("!8H", stored)) + ":"
    # The longest run of zero groups becomes "::". Unlike the standard, MariaDB shortens a single one too.
    for count in range(8, 0, -1):
        head, zeros, tail = groups.partition(":0" * count + ":")
        if zeros:
            return f"{head[1:]}::{tail[:-1]}"
    return groups[1:-1]
