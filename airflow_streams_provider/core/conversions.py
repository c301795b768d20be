"""Which changes of a column's type leave its stored values intact."""

from typing import Final

from .types import DataType, Kind, Trait, holds

_PRINTED_ALIKE: Final = frozenset({Kind.INTEGER, Kind.DECIMAL, Kind.DATE, Kind.UUID})  # by every engine
_ANY_PRINTED_VALUE: Final = DataType(Kind.TEXT, "", length=70)


def converts_losslessly(old: DataType, new: DataType) -> bool:
    """Whether a server turns each old value into the new type, and loses nothing."""
    if old.kind in _PRINTED_ALIKE and new.kind is Kind.TEXT:
        return holds(new, _ANY_PRINTED_VALUE) and Trait.PADDED not in new.traits
    pads = Trait.PADDED in new.traits and Trait.PADDED not in old.traits  # 'a' and 'a ' would become one
    lost_values = old.traits & ~new.traits & (Trait.NUL | Trait.ZERO_DATES)
    return holds(new, old) and not pads and not lost_values


def only_widens(old: DataType, new: DataType) -> bool:
    """Whether the new type leaves each value as it is, and still takes whatever a source of the old type sends."""
    pads_text = old.kind is Kind.TEXT and Trait.PADDED in old.traits | new.traits
    return holds(new, old) and converts_losslessly(old, new) and not pads_text
