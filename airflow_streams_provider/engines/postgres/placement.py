"""Finds a place in the target for each type, sequence, collation and function that a copied definition needs."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Final

from ...core.dialect import Draft
from ...core.names import cut, digest
from ...core.schema import Dependency, TableName
from .facts import PostgresFacts
from .objects import NAME_BEFORE_SUFFIX
from .syntax import SYNTAX

BUILT_IN_SCHEMA: Final = "pg_catalog"

Placed = dict[str, Dependency]  # each need as the target will have it, by the source's spelling


class Placer:
    """A placed need has a definition if it must be created. A collation has one in any case."""

    def __init__(
        self, facts: PostgresFacts, tables: Collection[TableName], sequence_name: Callable[[Draft, str], str]
    ) -> None:
        """`tables` are those being designed, and `sequence_name` gives a free name for a column's own sequence."""
        self._facts = facts
        self._tables = tables
        self._sequence_name = sequence_name
        self._objects = dict(facts.objects)  # those that exist, and those that are placed so far

    def place(self, draft: Draft, needs: Sequence[Dependency]) -> Placed | None:
        """None if the target neither has one of the needs nor can be given it."""
        placed = {}
        for need in needs:
            found = self._place_one(draft, need)
            if found is None:
                return None
            placed[need.spelling] = found
        return placed

    def _place_one(self, draft: Draft, need: Dependency) -> Dependency | None:
        if need.extension:
            return self._in_extension(need, need.extension)
        schema = self._schema_for(draft, need)
        match need.kind:
            case "pg_class":
                name = self._sequence_name(draft, need.name.name) if need.owned else need.name.name
                return _moved(need, TableName(schema, name), need.definition)
            case "pg_collation":
                is_built_in = need.name.schema == BUILT_IN_SCHEMA
                return self._collation(need, draft.table.name.schema if is_built_in else schema)
            case "pg_type" | "domain":
                return self._type(draft, need, schema)
        # Functions, operators and the like are never created.
        for candidate in (TableName(schema, need.name.name), need.name):
            if (need.kind, candidate) in self._objects:
                return _moved(need, candidate)
        return None

    def _schema_for(self, draft: Draft, need: Dependency) -> str:
        """What stood beside the source table stands beside its copy, and so does what has no schema to go to."""
        own = need.name.schema
        if own in (draft.origin.schema, "public") or own not in self._facts.schemas:
            return draft.table.name.schema
        return own

    def _in_extension(self, need: Dependency, name: str) -> Dependency | None:
        extension = self._facts.extensions.get(name)
        if extension is None:
            return None
        moved = _moved(need, TableName(extension.schema, need.name.name))
        return moved if extension.is_installed else replace(moved, extension=name)

    def _type(self, draft: Draft, need: Dependency, schema: str) -> Dependency | None:
        placed = self.place(draft, need.needs)
        if placed is None or need.definition is None:
            return None
        definition = respelled(need.definition, placed)
        # A type of that name with other labels or checks may be in use, and ours then gets a suffix.
        for candidate in (need.name.name, _with_suffix(need.name.name, _unquoted(definition))):
            name = TableName(schema, candidate)
            if name in self._tables:  # as when a column holds the rows of another table
                continue
            existing = self._objects.setdefault(("pg_type", name), definition)
            if existing is not None and _unquoted(existing) == _unquoted(definition):
                break
        exists = ("pg_type", name) in self._facts.objects
        return replace(_moved(need, name, None if exists else definition), needs=tuple(placed.values()))

    def _collation(self, need: Dependency, schema: str) -> Dependency | None:
        """The target's own if it has the same definition. Else a new one, under another name if that is taken."""

        def named(name: TableName, definition: str | None) -> Dependency:
            return Dependency(need.kind, name, ".".join(map(self._as_printed, name)), definition)

        if need.name.schema == BUILT_IN_SCHEMA and (need.kind, need.name) in self._objects:
            return named(need.name, self._objects[need.kind, need.name])
        definition = self._facts.collations.get(need.definition or "")
        if definition is None:
            return None
        name = TableName(schema, need.name.name)
        for candidate in (name, need.name):
            if self._objects.get((need.kind, candidate)) == definition:
                return named(candidate, definition)
        if (need.kind, name) in self._objects:
            name = TableName(schema, _with_suffix(name.name, definition))
        return named(name, self._objects.setdefault((need.kind, name), definition))

    def _as_printed(self, name: str) -> str:
        """Quoted only where the server quotes it, so that a design and a catalog spell a collation alike."""
        is_plain = re.fullmatch("[a-z_][a-z0-9_]*", name) and name not in self._facts.keywords
        return name if is_plain else SYNTAX.quote(name)


def _moved(need: Dependency, name: TableName, definition: str | None = None) -> Dependency:
    own_name = name.name if need.kind == "pg_operator" else SYNTAX.quote(name.name)
    return Dependency(need.kind, name, f"{SYNTAX.quote(name.schema)}.{own_name}", definition, owned=need.owned)


def _with_suffix(name: str, definition: str) -> str:
    return f"{cut(name, NAME_BEFORE_SUFFIX)}_{digest(definition, length=8)}"


def _unquoted(definition: str) -> str:
    return definition.replace('"', "")


def respelled(sql: str, placed: Placed) -> str:
    """The SQL with the target's name for each object."""
    if not placed:
        return sql
    spellings = {old: need.spelling for old, need in placed.items()}
    # The name of a sequence stands inside a string.
    spellings |= {SYNTAX.literal(old): SYNTAX.literal(new) for old, new in spellings.items()}
    names = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.sub(rf"""(?<![\w"])(?:{names})(?![\w"])""", lambda found: spellings[found[0]], sql)
