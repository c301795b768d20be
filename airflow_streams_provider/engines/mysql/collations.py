"""How MySQL's and MariaDB's collations compare texts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final

from ...core.schema import Column, Folding
from .names import UNSTORABLE_CHARACTER

_VALUES_PER_QUERY: Final = 500  # of up to 3 kB each, so that a statement fits the smallest usual max_allowed_packet
_KNOWS_EMOJI: Final = re.compile("_(520|0900|uca1400)_")


def charset_of(collation: str) -> str:
    return collation.partition("_")[0]


def folding_of(collation: str | None) -> Folding:
    """The differences that a collation ignores."""
    if collation is None or collation == "binary":
        return Folding.NONE
    folding = Folding.NONE
    if "nopad" not in collation and "_0900_" not in collation:
        folding |= Folding.SPACES
    if not collation.endswith("_bin"):
        folding |= Folding.LETTERS
    return folding


def exact_collation(engine: str) -> str:
    """The collation that tells 'a', 'A' and 'a ' apart, as PostgreSQL and SQLite do."""
    return "utf8mb4_nopad_bin" if engine == "mariadb" else "utf8mb4_0900_bin"


def nearest_collation(collation: str, engine: str) -> str:
    """A collation that every server of this engine has, and that is case-insensitive if the given one is."""
    if not collation.endswith("_ci"):
        return exact_collation(engine)
    return "utf8mb4_unicode_520_nopad_ci" if engine == "mariadb" else "utf8mb4_0900_ai_ci"


def has_equal_labels(column: Column) -> bool:
    """Whether the column's collation takes two labels of its enum for one. Only a lax SQL mode creates such an enum."""
    collation = column.collation or ""
    if not collation.endswith("_ci"):
        return False
    labels = set(column.type.labels or ())
    compared = {label.lower() for label in labels}
    if not _KNOWS_EMOJI.search(collation):  # the older collations take all emoji for one character
        compared = {UNSTORABLE_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", label) for label in compared}
    return len(compared) < len(labels)


@dataclass(frozen=True)
class MySqlCollations:
    """Asks the source which texts are equal in a column's collation."""

    query: Callable[[str], list[tuple[Any, ...]]]

    def sort_keys(self, column: Column, values: Sequence[str]) -> list[str]:
        collation = column.collation or "binary"
        if Folding.SPACES not in column.folding:
            return self._weights(collation, values)
        # WEIGHT_STRING keeps trailing spaces, and other characters that weigh the same, such as U+00A0.
        space, *weights = self._weights(collation, [" ", *(value.rstrip(" ") for value in values)])
        return [_without_trailing(weight, space) for weight in weights]

    def _weights(self, collation: str, values: Sequence[str]) -> list[str]:
        charset = charset_of(collation)

        def weight(value: str) -> str:
            text = f"CONVERT(_utf8mb4 x'{value.encode().hex()}' USING {charset})"
            return f"HEX(WEIGHT_STRING({text} COLLATE `{collation}`)) AS weight"

        weights: list[str] = []
        for start in range(0, len(values), _VALUES_PER_QUERY):
            some = values[start : start + _VALUES_PER_QUERY]
            weights += self.query(f"SELECT {', '.join(map(weight, some))}")[0]
        return weights


def _without_trailing(weight: str, space: str) -> str:
    while space and weight.endswith(space):
        weight = weight.removesuffix(space)
    return weight
