"""The replaceable way in which rows travel to and from PostgreSQL."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Protocol

import pyarrow as pa

from ...core.plan import Copy, Read
from ...core.schema import Column
from ..base import Chunk, Rows
from .copy_transport import CopyTransport
from .plain_transport import PlainTransport
from .session import PostgresSession


class RowTransport(Protocol):
    def raw_format(self, columns: Sequence[Column]) -> Hashable:
        """Equal on two connections if `write` on one takes what `read_raw` yields on the other."""

    def read(self, read: Read) -> Iterator[pa.RecordBatch]: ...

    def read_raw(self, read: Read) -> Iterator[Chunk]: ...

    def write(self, step: Copy, rows: Rows) -> int:
        """Returns the number of rows that the server took."""


def transport_for(session: PostgresSession) -> RowTransport:
    return CopyTransport(session) if session.endpoint.uses_bulk_protocol else PlainTransport(session)
