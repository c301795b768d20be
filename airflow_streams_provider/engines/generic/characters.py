"""Catches a character set that stores another character for the one that it is given, with no error."""

from collections import defaultdict
from contextlib import closing
from typing import Final

import pyarrow as pa

from ...core.errors import DataError
from ...core.remedies import Remedy
from ...core.schema import Column, TableName
from ...core.types import DataType
from ..values.forms import as_text, value_bytes
from .collations import character_set
from .probes import Probes
from .session import GenericSession

_AT_ONCE: Final = 200  # characters in one probe


class CharacterCheck:
    """Sends each character through a CAST to its column's type, before the first value with it is written."""

    def __init__(self, writer: GenericSession) -> None:
        self._writer = writer
        self._checked: dict[str, set[str]] = defaultdict(lambda: {" "})  # by declared type; a space can't be probed

    def require_kept(self, array: pa.Array, column: Column, table: TableName) -> None:
        checked = self._checked[column.type.native]
        new = set(str(value_bytes(as_text(array)), "utf-8")) - checked
        if not new:
            return
        with closing(self._writer.another()) as session:  # a probe that fails may end its transaction
            changed = _first_changed(Probes(session, rolls_back=True), "".join(sorted(new)), column.type)
        if changed:
            raise DataError(
                f"{table}, column {column.name!r} ({column.type}): a value has the character {changed!r} "
                f"(U+{ord(changed):04X}), which does not come back unchanged from this type.",
                remedies=[
                    "give the column a Unicode character set",
                    Remedy("leave the row out with where", uses="where"),
                ],
            )
        checked |= new


def _first_changed(probes: Probes, characters: str, of: DataType) -> str | None:
    """The first of the characters that does not come back unchanged from the type."""
    if not character_set(of.native) and not probes.keeps_text("a", of.native):
        return None  # CAST does not take the type. It has the default character set, which was probed on connecting.
    size = min(of.length or _AT_ONCE, _AT_ONCE)
    for start in range(0, len(characters), size):
        group = characters[start : start + size]
        if probes.keeps_text(group, of.native):
            continue
        for character in group:  # together they may only have been too long
            if not probes.keeps_text(character, of.native):
                return character
    return None
