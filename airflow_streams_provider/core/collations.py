"""Whether a copied column compares texts as its source does."""

from typing import Final

from .schema import Column, Folding

COLLATED: Final = "collated"  # the `base` of a text type that DuckDB compares, or may compare, by a collation


def matches_as_loosely(copy: Column, source: Column) -> bool:
    """Whether any two values that the source takes for equal are provably equal in the copy too."""
    if not source.folding or source.type.labels is not None:  # a label has one spelling
        return True
    if Folding.LETTERS in source.folding:
        is_same_collation = copy.collation_rules == source.collation_rules and copy.type.base == source.type.base
        return is_same_collation and copy.folding == source.folding
    # The source ignores only trailing spaces.
    return bool(copy.folding & (Folding.SPACES | Folding.PADS))
