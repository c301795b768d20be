"""Cuts the source's tables down to what was selected, before an engine designs their copies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Final

from .dialect import Draft
from .errors import ConfigError, suggest
from .findings import Finding, Severity
from .modes import WriteMode
from .names import derived
from .schema import Column, ForeignKey, Index, TableName, TableSchema, index_on
from .selection import Selected
from .spec import StreamSpec
from .sqltext import mentioned
from .types import Trait

_UPDATING: Final = (WriteMode.REPLACE, WriteMode.UPDATE, WriteMode.REPLACE_WINDOW)


def resolve_columns(item: Selected, source: TableSchema) -> Selected:
    """The selection with each column spelled as the source spells it."""
    options, kept = item.table, source

    def spell(option: str, name: str, among: TableSchema = source) -> str:
        if column := among.column(name):
            return column.name
        if among is kept and source.column(name):
            raise ConfigError(f"{source.name}: {option} names {name!r}, which columns leaves out. Add it there.")
        raise ConfigError(f"{source.name}: {option} names no column {name!r}. {suggest(name, among.by_name)}")

    if len(source.by_name) < len(source.columns):
        raise ConfigError(f"{source.name}: the query gives two columns the same name. Rename one with AS.")
    if not source.columns:
        raise ConfigError(f"{source.name} has no columns. Leave it out with exclude.")
    columns = options.columns and tuple(dict.fromkeys(spell("columns", name) for name in options.columns))
    kept = replace(source, columns=tuple(source.by_name[name] for name in columns)) if columns else source
    windowed = source.before_transform if source.input_columns else kept
    spelled = {
        "columns": columns,
        "primary_key": tuple(dict.fromkeys(spell("primary_key", name, kept) for name in options.primary_key)),
        "types": {spell("types", name, kept): native for name, native in options.types.items()},
        "window": options.window and spell("window", options.window, windowed),
        "version": options.version and spell("version", options.version, kept),
        "cursor": options.cursor and spell("cursor", options.cursor, source.before_transform),
    }
    return replace(item, table=options.model_copy(update=spelled))


def make_drafts(spec: StreamSpec, pairs: Sequence[tuple[Selected, TableSchema]]) -> tuple[list[Draft], list[Finding]]:
    findings: list[Finding] = []
    tables = {item.target: _project(spec, item, source, findings) for item, source in pairs}
    copies = {item.source.name: item for item, _ in pairs if not item.table.query}
    drafts = []
    for item, source in pairs:
        keys = []
        for key in source.foreign_keys if spec.foreign_keys else ():
            if reason := _why_not(spec, key, item, copies.get(key.parent), tables):
                findings.append(Finding(Severity.WARNING, item.target, f"The {key} is left out: {reason}."))
            else:
                keys.append(replace(key, table=item.target, parent=copies[key.parent].target))
        table = replace(tables[item.target], foreign_keys=tuple(keys))
        is_upserted = WriteMode.UPSERT in (spec.write_mode, spec.mode_of(item.table))
        is_updated = is_upserted or spec.mode_of(item.table) in _UPDATING
        drafts.append(Draft(table, source.name, item.table.types, is_upserted, is_updated))
    return drafts, findings


def _project(spec: StreamSpec, item: Selected, source: TableSchema, findings: list[Finding]) -> TableSchema:
    options = item.table
    kept = options.columns or tuple(source.by_name)
    omitted = source.by_name.keys() - kept

    def warn(message: str) -> None:
        findings.append(Finding(Severity.WARNING, item.target, message))

    def fits(*expressions: str | None) -> bool:
        """Whether these stay valid without the omitted columns, and with the overridden types."""
        return not any(sql and mentioned(sql, source.engine, omitted | options.types.keys()) for sql in expressions)

    def index_fits(index: Index) -> bool:
        if omitted & set(index.columns) or (index.definition and mentioned(index.definition, source.engine, omitted)):
            return False
        return fits(index.where, *(part.expression for part in index.parts))

    indexes = [index for index in source.indexes if index.unique or spec.indexes]
    lost = [f"index {index.name}" for index in indexes if not index_fits(index)]
    lost += [f"check {check.name or check.sql}" for check in source.checks if not fits(check.sql)]
    for what in lost:
        warn(f"The {what} is left out: it uses a column that columns omits or types changes.")
    for what in (*source.left_behind, *(f"trigger {trigger.name}" for trigger in source.triggers)):
        warn(f"The {what} is not copied.")
    indexes = list(filter(index_fits, indexes))
    for index in _forbidding_versions(indexes, options.primary_key):
        warn(
            f"The {_described(index)} is left out: primary_key=({', '.join(options.primary_key)}) lets the table keep "
            "several versions of a row, which that would refuse."
        )
        indexes.remove(index)
        if index.unique and index.columns != options.primary_key[: len(index.parts)]:
            indexes.append(_not_unique(index))  # lookups, and MySQL's auto-increment, still need it
    indexes = _with_primary_key(indexes, options.primary_key)
    has_window_index = any(index.parts[0].column == options.window for index in indexes)
    if options.window and options.window in kept and spec.indexes and not has_window_index:
        indexes.append(index_on(derived(item.target.name, options.window), [options.window]))
    key = next((index.columns for index in indexes if index.primary), ())
    if spec.soft_delete:  # a deleted row stays, and its values may be used again
        rows_key = key or source.key
        indexes = [_not_unique(i) if i.unique and i.columns != rows_key else i for i in indexes]

    def project(column: Column) -> Column:
        if column.generated and (column.name in options.types or not fits(column.generated.sql)):
            column = replace(column, generated=None, clause="")
        nulled = spec.zero_dates == "null" and Trait.ZERO_DATES in column.type.traits
        return replace(column, nullable=(column.nullable or nulled) and column.name not in key)

    return replace(
        source,
        name=item.target,
        columns=tuple(project(source.by_name[name]) for name in kept),
        indexes=tuple(indexes),
        checks=tuple(check for check in source.checks if fits(check.sql)),
        triggers=(),
        partitioned=False,
    )


def _forbidding_versions(indexes: Sequence[Index], key: tuple[str, ...]) -> list[Index]:
    """A key that extends one of the source's tells versions of a row apart. Those may repeat all other values."""
    if not any(index.is_key and set(index.columns) < set(key) for index in indexes):
        return []
    return [index for index in indexes if (index.unique or index.constraint) and not set(key) <= set(index.columns)]


def _described(index: Index) -> str:
    if not index.unique:
        return f"exclusion constraint {index.name}"
    return f"unique key ({', '.join(part.column or part.expression or '' for part in index.parts)})"


def _not_unique(index: Index) -> Index:
    if index.primary:
        return Index("", index.parts)
    return replace(index, unique=False, constraint=False, definition=None if index.constraint else index.definition)


def _with_primary_key(indexes: Iterable[Index], key: tuple[str, ...]) -> list[Index]:
    found = list(indexes)
    if not key or any(index.primary and set(index.columns) == set(key) for index in found):
        return found
    others = [replace(i, name="", primary=False, definition=None) if i.primary else i for i in found]
    return [index_on("", key, primary=True), *(i for i in others if not (i.is_key and i.columns == key))]


def _why_not(
    spec: StreamSpec, key: ForeignKey, child: Selected, parent: Selected | None, tables: Mapping[TableName, TableSchema]
) -> str | None:
    if parent is None:
        return "that table is not selected"
    if not set(key.columns) <= tables[child.target].by_name.keys():
        return "its columns are not selected"
    if not tables[parent.target].is_unique(key.parent_columns):
        return "the columns that it refers to are not a unique key of the copy"
    if parent.table.where or parent.table.window:
        return "only some rows of that table are copied"
    if spec.mode_of(parent.table) is WriteMode.TRUNCATE_AND_LOAD is not spec.mode_of(child.table):
        return "each run empties that table and not this one"
    return None
