"""Decodes the rows of a query's answer a column at a time, in place of the client library."""

from collections.abc import Iterator
from typing import Final

import MySQLdb
import numpy as np
import pyarrow as pa

from ..base import batch_bytes
from ..changes import Integers
from ..values.forms import payload
from ..values.gather import Bytes
from ..values.wire import Framing

_NULL, _END, _ERROR = 0xFB, 0xFE, 0xFF
_CONTINUED: Final = 2**24 - 1  # the length of a packet whose contents go on in the next
_WIDTHS: Final = {0xFC: 2, 0xFD: 3, 0xFE: 8}  # of the length that follows such a byte
_CLASSIC_END: Final = 5  # its length
_LOST: Final = 2013


class _Packets(Framing):
    head = 4  # the length, and a number that rises by one

    def ends(self, data: Bytes, starts: Integers) -> Integers:
        return starts + 4 + data.little(starts, 3)

    def guesses(self, data: Bytes, start: int, stop: int) -> Integers:
        starts = start + np.flatnonzero(data.u8[start + 2 : stop + 2] == 0)
        following = np.minimum(self.ends(data, starts), data.size)
        return starts.compress((data.u8[following + 3] == data.u8[starts + 3] + 1) & (data.u8[following + 2] == 0))

    def may_be_last(self, tail: bytes) -> bool:
        return tail[-9:-6] == b"\5\0\0" or tail[-11:-8] == b"\7\0\0"

    def split(self, data: Bytes) -> tuple[Integers, int]:
        starts, end = super().split(data)
        while len(starts) and end - starts[-1] - self.head == _CONTINUED:
            starts, end = starts[:-1], int(starts[-1])
        return starts, end


def read_result(descriptor: int, width: int) -> Iterator[list[pa.Array]]:
    """The query has been sent. The answer has a count of columns, a packet for each, the rows, and an end."""
    heading, may_have_divider = width + 1, True
    try:
        for data, starts, ends in _Packets().messages(descriptor, batch_bytes(width)):
            starts = starts + _Packets.head
            if (ends - starts == _CONTINUED).any():
                data, starts, ends = _rejoined(data, starts, ends)
            kinds, last = data.u8[starts], data.u8[starts[-1] : ends[-1]][:1024].tobytes()
            if kinds[-1] == _ERROR:
                raise MySQLdb.OperationalError(int.from_bytes(last[1:3], "little"), last[9:].decode(errors="replace"))
            first = min(heading, len(starts))
            heading -= first
            if may_have_divider and first < len(starts):  # only where the client did not ask to have it left out
                may_have_divider = False
                first += kinds[first] == _END and ends[first] - starts[first] == _CLASSIC_END
            is_done = first < len(starts) and kinds[-1] == _END and ends[-1] - starts[-1] < _CONTINUED
            rows = slice(first, len(starts) - is_done)
            if rows.start < rows.stop:
                yield _columns(data, starts[rows], ends[rows], width)
            if is_done:
                return
    except OSError as lost:
        raise MySQLdb.OperationalError(_LOST, f"The connection was lost: {lost}") from lost


def _rejoined(data: Bytes, starts: Integers, ends: Integers) -> tuple[Bytes, Integers, Integers]:
    lengths = ends - starts
    ends = np.cumsum(lengths)[lengths != _CONTINUED]
    return Bytes(payload(data.slices(starts, lengths))), np.append(0, ends[:-1]), ends


def _columns(data: Bytes, at: Integers, ends: Integers, width: int) -> list[pa.Array]:
    arrays = []
    for _ in range(width):
        marks = data.u8[at]
        lengths, at, null = marks.astype(np.int64), at + 1, None
        if marks.max() >= _NULL:
            null = marks == _NULL
            lengths[null] = 0
            for mark, size in _WIDTHS.items() if marks.max() > _NULL else ():
                long = np.flatnonzero(marks == mark)
                lengths[long] = data.little(at[long], size)
                at[long] += size
        if (lengths.view(np.uint64) > np.maximum(ends - at, 0).view(np.uint64)).any() or (at > ends).any():
            raise ConnectionError("a value is longer than its row")
        arrays.append(data.slices(at, lengths, null))
        at += lengths
    if (at != ends).any():
        raise ConnectionError("a row is longer than its values")
    return arrays
