"""Positions in the binlog, as the ledger stores them.

A position's text is "file:offset". Its proof shows later that the file is still the same one. The proof is the file's
identity, followed by the size and the checksum of the event that ends at the position, if those are known.
"""

from ...changes import Position
from .event_types import HEADER


def position_at(file: str, offset: int, proof: str = "") -> Position:
    file_number = int(file.rpartition(".")[2])
    return Position(file_number << 40 | offset, f"{file}:{offset}", proof)


def file_and_offset(position: Position) -> tuple[str, int]:
    file, _, offset = position.text.rpartition(":")
    return file, int(offset)


def file_identity(first_event: bytes, engine: str) -> str:
    """Which server began the file, and when. After a reset of the log, a file of the same name differs in this."""
    time, _, server_id, *_ = HEADER.unpack_from(first_event)
    return f"{engine}:{server_id}@{time}"
