"""Enums in the neutral model, and as a type that the user may choose."""

from typing import Final

from .types import DataType, Trait

ENUM: Final = "enum"  # as a chosen type: the target's own kind of enum, with the labels of the source's column


def is_enum(of: DataType) -> bool:
    return of.labels is not None and Trait.SET not in of.traits
