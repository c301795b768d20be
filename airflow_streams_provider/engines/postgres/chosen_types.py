"""What the types that a user chose stand for. Only the server knows each synonym, domain, enum and composite type."""

from collections.abc import Collection
from dataclasses import replace
from typing import Final

from ...core.types import DataType, Kind
from .results import describe_fields
from .session import PostgresSession
from .types import parse_type

_SERIALS: Final = {  # which are types only in CREATE TABLE
    **dict.fromkeys(("smallserial", "serial2"), "smallint"),
    **dict.fromkeys(("serial", "serial4"), "integer"),
    **dict.fromkeys(("bigserial", "serial8"), "bigint"),
}


def resolve_chosen_types(session: PostgresSession, spellings: Collection[str]) -> dict[str, DataType]:
    """For each spelling that `parse_type` has no kind for, and that names a type of the server."""
    found = {spelling: _resolve(session, spelling) for spelling in spellings if parse_type(spelling).kind is Kind.OTHER}
    return {spelling: replace(of, native=spelling) for spelling, of in found.items() if of}


def _resolve(session: PostgresSession, spelling: str) -> DataType | None:
    """The last words may be a clause of the column's definition, such as NOT NULL."""
    words = spelling.split()
    for count in range(len(words), 0, -1):
        name = " ".join(words[:count])
        query = f"SELECT CAST(NULL AS {_SERIALS.get(name.lower(), name)}) LIMIT 0"
        if session.refusal_of(query) is None:
            (column,) = describe_fields(session, session.result_fields(query))
            return column.type
    return None
