"""Respells the source's names, as the options `naming` and `rename` ask."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Literal

from .column_map import ColumnMap, MappedColumn, Role
from .errors import ConfigError
from .schema import TableName

NameStyle = Literal["lower", "snake_case"]


def respelled(name: str, style: NameStyle | None) -> str:
    """Respelling the result changes nothing. Targets keep these names, so the rules must never change."""
    if style is None:
        return name
    return _snake_case(name) if style == "snake_case" else name.lower()


def _snake_case(name: str) -> str:
    result = ""
    for is_word, characters in groupby(name, _is_part_of_word):
        if not is_word:
            continue
        word = "".join(characters)
        if result and not result.endswith("_") and not word.startswith("_"):
            result += "_"
        result += re.sub(r"[^_]+", lambda found: _split_at_capitals(found[0]), word)
    return (result or name).lower()


def _is_part_of_word(character: str) -> bool:
    """Letters, their accents and vowel signs, digits, and the underscore."""
    return character == "_" or unicodedata.category(character)[0] in "LMN"


def _is_capital(character: str) -> bool:
    return character != character.lower()


def _split_at_capitals(word: str) -> str:
    result = ""
    last_letter = ""
    for at, character in enumerate(word):
        if at and _is_capital(character):
            follows_small_letter = last_letter and not _is_capital(last_letter)
            if follows_small_letter or _starts_with_small_letters(word[at + 1 :]):
                result += "_"
        if character.isalpha():
            last_letter = character
        result += character
    return result


def _starts_with_small_letters(rest: str) -> bool:
    """A lone s does not count, since it makes the plural of an acronym, as in IDs."""
    is_plural = rest[:1] == "s" and not rest[1:2].islower()
    return rest[:1].islower() and not is_plural


def rename_column(
    names: Mapping[str, str], style: NameStyle | None, fit: Callable[[str], str], column: MappedColumn
) -> MappedColumn:
    """The column rule. `fit` makes a name one that the target can have, so that rewritten SQL has the final one."""
    name = names.get(column.source.name) or respelled(column.name, style)
    return column if name == column.name else replace(column, name=fit(name))


def refuse_equal_names(table: TableName, columns: ColumnMap) -> None:
    """Names that differ only in case are left to the target's engine, since some tell them apart."""
    first: dict[str, MappedColumn] = {}
    for column in columns.columns:
        other = first.setdefault(column.name, column)
        if other is column:
            continue
        is_copied = Role.COPIED in (other.role, column.role)
        remedy = "Give one another name with Table(..., rename=)." if is_copied else "Give one another name."
        raise ConfigError(
            f"{table}: {_described(other)} and {_described(column)} would both be named {column.name!r} "
            f"in the target. {remedy}"
        )


def _described(column: MappedColumn) -> str:
    if column.role is Role.COPIED:
        return f"the source's column {column.source.name!r}"
    option = {Role.SHARD: "shard", Role.LOADED_AT: "loaded_at"}.get(column.role, "write_mode='history'")
    return f"the column that {option} adds"
