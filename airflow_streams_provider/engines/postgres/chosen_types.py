"""What the types that a user chose stand for. Only the server knows each synonym, domain, enum and composite type."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Final

from ...core.enums import ENUM
from ...core.errors import ConfigError
from ...core.types import DataType, Kind
from .results import describe_fields
from .session import PostgresSession
from .types import parse_type

_LONE_NAME: Final = re.compile(r"\w+ ?(\([\d, ]*\))?(\[\])*")
_SERIALS: Final = {  # which are types only in CREATE TABLE
    **dict.fromkeys(("smallserial", "serial2"), "smallint"),
    **dict.fromkeys(("serial", "serial4"), "integer"),
    **dict.fromkeys(("bigserial", "serial8"), "bigint"),
}


def resolve_chosen_types(session: PostgresSession, spellings: Collection[str]) -> dict[str, DataType | None]:
    """For each spelling that only the server can explain, its type, or None if the server surely lacks it."""
    return {spelling: _resolve(session, spelling) for spelling in spellings if _must_be_probed(spelling)}


def _must_be_probed(spelling: str) -> bool:
    parsed = parse_type(spelling)
    may_be_missing = parsed.kind is Kind.OTHER or parsed.base == "citext"
    return may_be_missing and spelling.lower() != ENUM


def _resolve(session: PostgresSession, spelling: str) -> DataType | None:
    """The last words may be a clause of the column's definition, such as NOT NULL."""
    words = spelling.split()
    for count in range(len(words), 0, -1):
        name = " ".join(words[:count])
        query = f"SELECT CAST(NULL AS {_SERIALS.get(name.lower(), name)}) LIMIT 0"
        refusal = session.refusal_of(query)
        if refusal is None:
            (column,) = describe_fields(session, session.result_fields(query))
            return replace(column.type, native=spelling)
        if _LONE_NAME.fullmatch(spelling):
            if not isinstance(refusal, ConfigError):
                raise refusal
            return None
    return parse_type(spelling)  # only CREATE TABLE can judge these words
