"""The option `type_map`: which of its keys covers a column of the source."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Final

from .enums import ENUM, is_enum
from .errors import ConfigError, suggest
from .findings import Finding, warning
from .schema import Column, Hash, TableSchema
from .selection import Selected
from .table_job import TableJob
from .type_spelling import TypeSpelling
from .types import DataType

_ANY_ENUM: Final = TypeSpelling(ENUM)


class TypeMap:
    """The option, for the columns of one table."""

    def __init__(self, choices: Mapping[str, str], source: TableSchema) -> None:
        """Refuses two keys that name one type of this source, and choose different types for it."""
        self._choices = choices
        self._source = source
        self._spellings = {key: TypeSpelling.parse(key, source.engine) for key in choices}
        first_keys: dict[TypeSpelling, str] = {}
        for key, spelling in self._spellings.items():
            first = first_keys.setdefault(spelling, key)
            if choices[first].casefold() != choices[key].casefold():
                raise ConfigError(f"type_map has {first!r} and {key!r}, which are one type in the source. Remove one.")

    def type_for(self, column: Column) -> str | None:
        """The choice of the most specific key that covers the column."""
        keys = self.keys_covering(column)
        return self._choices[keys[0]] if keys else None

    def keys_covering(self, column: Column) -> list[str]:
        """The most specific one comes first."""
        if isinstance(column.computed, Hash):
            return []
        declared = self._declared_type(column)
        spelling = TypeSpelling.of_column(declared.native, self._source.engine)
        keys = [key for key, own in self._spellings.items() if own.covers(spelling)]
        keys.sort(key=lambda key: self._spellings[key].specificity, reverse=True)
        if is_enum(declared):  # PostgreSQL spells one by its name alone
            keys += [key for key, own in self._spellings.items() if own == _ANY_ENUM and key not in keys]
        return keys

    def _declared_type(self, column: Column) -> DataType:
        """A log may spell the catalog's type in another way: a binlog has tinyint for tinyint(1)."""
        in_catalog = self._source.by_name.get(column.name)
        return in_catalog.type if in_catalog and in_catalog.type == column.type else column.type


def with_mapped_types(selected: Sequence[Selected], tables: Sequence[TableJob]) -> list[Selected]:
    """With what `type_map` chose written into `types`, so that a file's text is read straight into those types."""
    chosen = ({c.source.name: c.native_type for c in table.columns.columns if c.native_type} for table in tables)
    return [replace(item, types=types) for item, types in zip(selected, chosen, strict=True)]


def unused_keys(choices: Mapping[str, str], tables: Sequence[TableJob]) -> Iterator[Finding]:
    """A warning for each key that covers no column of a stream's tables. It is no error, as streams may share a map."""
    if not choices:
        return
    used: set[str] = set()
    natives: set[str] = set()
    for table in tables:
        type_map = TypeMap(choices, table.source)
        for column in table.source.columns:
            used.update(type_map.keys_covering(column))
            natives.add(ENUM if is_enum(column.type) else column.type.native)
    for key in choices:
        if key not in used:
            problem = f"type_map has {key!r}, and no column of the source is of that type."
            yield warning("type_map_key_unused", None, f"{problem} {suggest(key, sorted(natives))}".strip())
