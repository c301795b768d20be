"""Counts and lists, as messages spell them."""

from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def first_few(items: Sequence[object], most: int) -> str:
    """Such as "a, b and 7 more"."""
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
