"""Respells the floats in JSON that MySQL would misread. Its JSON parser can miss the last bit of a long float."""

import json
import math
import re
from collections.abc import Sequence
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from ..values.conversion_errors import ConversionError
from ..values.forms import each
from .session import MySqlSession

# Group 1 is the float. Strings are matched too, so that digits inside them are passed over.
_STRING_OR_FLOAT: Final = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(-?\d+(?:\.\d+)?[eE][-+]?\d+|-?\d+\.\d+|-?\d{21,})')
_MAY_HOLD_LONG_FLOAT: Final = r"[\d.]{16}|\d[eE][-+]?\d"
_NUMBERS_IN_QUERY: Final = 10_000


def respell_floats(session: MySqlSession, documents: pa.Array) -> pa.Array | None:
    """The documents with digits that the server reads as the same floats, or None if it reads these right.

    Raises a ConversionError for a float that it misreads in every spelling.
    """
    first_positions = _doubtful_floats(documents)
    parsed = _parse_on_server(session, list(first_positions))
    candidates = {number: _spellings(float(number)) for number in first_positions if parsed[number] != float(number)}
    if not candidates:
        return None
    parsed = _parse_on_server(session, [spelling for spellings in candidates.values() for spelling in spellings])
    better: dict[str, str] = {}
    for number, spellings in candidates.items():
        exact = next((spelling for spelling in spellings if parsed[spelling] == float(number)), None)
        if exact is None:
            raise ConversionError(first_positions[number], f"MySQL's JSON would round {number}")
        better[number] = exact

    def respell(document: str) -> str:
        return _STRING_OR_FLOAT.sub(lambda found: better.get(found[1], found[0]), document)

    return each(documents, respell, pa.string())


def _doubtful_floats(documents: pa.Array) -> dict[str, int]:
    """The floats of the documents that may hold a long one, each with the position of its first document."""
    doubtful = pc.indices_nonzero(pc.match_substring_regex(documents, _MAY_HOLD_LONG_FLOAT)).to_pylist()
    first_positions: dict[str, int] = {}
    for position in reversed(doubtful):
        for number in _STRING_OR_FLOAT.findall(documents[position].as_py()):
            if number:
                first_positions[number] = position
    return first_positions


def _spellings(number: float) -> list[str]:
    """Digits to try for a float. The parser scales them by a power of ten, so each length rounds differently."""
    spellings = []
    for step in (0, 1, -1):
        neighbour = number + step * math.ulp(number)
        if not math.isfinite(neighbour):
            continue
        for digits in range(15, 36):
            mantissa, exponent = f"{neighbour:.{digits}e}".split("e")
            spellings.append(f"{mantissa.replace('.', '')}e{int(exponent) - digits}")
    return spellings


def _parse_on_server(session: MySqlSession, numbers: Sequence[str]) -> dict[str, float]:
    parsed: dict[str, float] = {}
    for start in range(0, len(numbers), _NUMBERS_IN_QUERY):
        some = numbers[start : start + _NUMBERS_IN_QUERY]
        answer = session.value(f"SELECT CAST('[{','.join(some)}]' AS JSON)")
        parsed.update(zip(some, json.loads(answer), strict=True))
    return parsed
