"""Finds out how an unknown database compares texts. A collation counts as exact only where that is shown."""

import re
from typing import Final

from ...core.schema import Column, Folding
from .probes import Probes

# Different texts that some collation takes for equal.
_LOOKALIKES: Final = (
    ("a", "A"),
    ("1", "01"),
    ("ab", "a b"),
    ("ab", "a-b"),
    ("ab", "a\x01b"),
    ("ab", "a\N{SOFT HYPHEN}b"),
    ("ab", "a\N{ZERO WIDTH JOINER}b"),
    ("a b", "a\N{NO-BREAK SPACE}b"),
    ("e", "\N{LATIN SMALL LETTER E WITH ACUTE}"),
    ("e\N{COMBINING ACUTE ACCENT}", "\N{LATIN SMALL LETTER E WITH ACUTE}"),
    ("ss", "\N{LATIN SMALL LETTER SHARP S}"),
    ("ae", "\N{LATIN SMALL LETTER AE}"),
    ("a", "\N{FULLWIDTH LATIN SMALL LETTER A}"),
    ("\N{HIRAGANA LETTER A}", "\N{KATAKANA LETTER A}"),
    ("\N{GRINNING FACE}", "\N{WINKING FACE}"),
)


def probed_folding(probes: Probes, null_value: str | None = None) -> Folding:
    """Which differences the collation of `null_value` ignores. That is an expression whose value is NULL.

    Without one, this probes the default collation.
    """

    def compared(left: str, operator: str, right: str) -> str:
        collated = f"COALESCE({null_value}, '{left}')" if null_value else f"'{left}'"
        return f"{collated} {operator} '{right}'"

    tests = [compared(left, "=", right) for left, right in _LOOKALIKES]
    ignores_letters = probes.is_true(" OR ".join(tests))
    if ignores_letters is None:
        # The character set may lack some of them. What can't be tried is trusted only if texts sort by their codes.
        sorts_by_code = probes.is_true(compared("B", "<", "a"))
        ignores_letters = not sorts_by_code or any(map(probes.is_true, tests))
    folding = Folding.LETTERS if ignores_letters else Folding.NONE
    if probes.is_true(compared("a", "=", "a ")) is not False:
        folding |= Folding.PADS
    return folding


def character_set(native: str) -> str | None:
    """The one that a type's declaration names."""
    found = re.search(r"CHARACTER SET (\w+)", native.upper())
    return found[1] if found else None


def names_unknown_collation(column: Column) -> bool:
    """Standard SQL has UCS_BASIC compare code points, and names a character set's plain collation after the set."""
    plain = ("UCS_BASIC", character_set(column.type.native))
    return column.collation is not None and column.collation.strip('"').upper() not in plain
