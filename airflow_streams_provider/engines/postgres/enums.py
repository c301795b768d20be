"""The enum types of the columns for which the user chose "enum"."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Final

from ...core.dialect import Draft
from ...core.enums import is_enum
from ...core.names import cut, digest
from ...core.schema import Column, Dependency, TableName
from ...core.types import DataType, Kind
from .limits import NAME_BYTES
from .objects import NAME_BEFORE_SUFFIX
from .session import PostgresSession
from .syntax import SYNTAX

NEW_LABEL: Final = "pg_enum"  # the kind of a need whose definition follows ALTER TYPE and the type's name

_ENDING: Final = "_enum"  # a table can't take a type's name, and few tables have a name that ends so
_DIGEST_LENGTH: Final = 8
_TYPES: Final = f"""
SELECT nspname, typname, ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
WHERE nspname IN ({{schemas}}) AND strpos(typname, '{_ENDING}') > 0"""

Labels = tuple[str, ...]
_Place = tuple[TableName, str]  # a table, and one of its columns


def read_enum_names(session: PostgresSession, schemas: Collection[str]) -> dict[TableName, Labels]:
    """The types whose names ours could have, with their labels. One that is no enum has none."""
    rows = session.rows(_TYPES.format(schemas=SYNTAX.literals(schemas)))
    return {TableName(schema, name): tuple(labels) for schema, name, labels in rows}


def why_label_is_impossible(label: str) -> str | None:
    if len(label.encode()) > NAME_BYTES:
        return f"PostgreSQL's labels have at most {NAME_BYTES} bytes"
    return "PostgreSQL's labels can't hold a NUL character" if "\0" in label else None


def enum_type(need: Dependency, labels: Labels) -> DataType:
    return DataType(Kind.TEXT, need.spelling, length=max(map(len, labels), default=0), labels=labels)


def own_enum(column: Column) -> Dependency | None:
    """The column's type, if that is an enum and no domain over one."""
    if is_enum(column.type):
        return next((need for need in column.needs if need.kind == "pg_type"), None)
    return None


def with_new_labels(need: Dependency, old: Labels, new: Labels) -> Iterator[Dependency]:
    """What a column needs whose type exists with the `old` labels, and is to have the `new` ones."""
    yield Dependency(need.kind, need.name, need.spelling)
    for at, label in enumerate(new):
        if label in old:
            continue
        definition = f"ADD VALUE IF NOT EXISTS {SYNTAX.literal(label)}"
        if at:
            definition += f" AFTER {SYNTAX.literal(new[at - 1])}"
        elif old:
            definition += f" BEFORE {SYNTAX.literal(old[0])}"
        yield Dependency(NEW_LABEL, need.name, need.spelling, definition)


class EnumNames:
    """Names the new enum types of one plan."""

    def __init__(self, drafts: Sequence[Draft], existing: Mapping[TableName, Labels]) -> None:
        self._existing = existing
        self._taken: dict[TableName, Labels | None] = {**existing, **{draft.table.name: None for draft in drafts}}
        self._parents = dict(_links_between_enums(drafts))

    def referred_to(self, table: TableName, column: str) -> _Place:
        """The column at the end of this one's foreign keys, else itself. A foreign key needs one type at both ends."""
        path = [(table, column)]
        while path[-1] in self._parents:
            parent = self._parents[path[-1]]
            if parent in path:
                return min(path[path.index(parent) :])
            path.append(parent)
        return path[-1]

    def type_for(self, table: TableName, column: str, labels: Labels) -> Dependency:
        """It has a definition if it must be created. A type with other labels may be in use, and is left alone."""
        usual = _usual_name(table.name, column)
        name = TableName(table.schema, usual)
        if self._taken.setdefault(name, labels) != labels:
            name = TableName(table.schema, f"{usual}_{digest(*labels, length=_DIGEST_LENGTH)}")
        if name in self._existing:
            return Dependency("pg_type", name, SYNTAX.table(name))
        return Dependency("pg_type", name, SYNTAX.table(name), f"AS ENUM ({', '.join(map(SYNTAX.literal, labels))})")

    def labels_of(self, need: Dependency) -> Labels | None:
        """Those that the type has now, if it exists."""
        return self._existing.get(need.name)


def _links_between_enums(drafts: Sequence[Draft]) -> Iterator[tuple[_Place, _Place]]:
    labels = {
        (draft.table.name, name): draft.table.by_name[name].type.labels for draft in drafts for name in draft.enums
    }
    for draft in drafts:
        for key in draft.table.foreign_keys:
            for own, other in zip(key.columns, key.parent_columns, strict=True):
                child, parent = (key.table, own), (key.parent, other)
                if child in labels and labels[child] == labels.get(parent):
                    yield child, parent


def _usual_name(table: str, column: str) -> str:
    """It leaves room for a suffix."""
    stem = f"{table}_{column}"
    room = NAME_BEFORE_SUFFIX - len(_ENDING)
    if len(stem.encode()) > room:
        stem = f"{cut(stem, room - _DIGEST_LENGTH - 1)}_{digest(table, column, length=_DIGEST_LENGTH)}"
    return stem + _ENDING
