"""Turns a source's table into a Doris definition, through a template with SeaTunnel's placeholders."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from ...core.dialect import Draft
from ...core.errors import ConfigError, suggest
from ...core.findings import Finding, Severity
from ...core.schema import Column, TableSchema
from ...core.sqltext import span, split
from ...core.types import Kind
from .catalog import key_clause, parse_table, parts
from .session import OWN_PREFIX, DorisSyntax
from .settings import Settings
from .types import HEX, native_for

_SQL: Final = DorisSyntax()
_FIELDS: Final = "\0"  # stands for the columns that the template does not name
_KEYED: Final = (
    "(${rowtype_primary_key}, ${rowtype_fields}) ENGINE=OLAP UNIQUE KEY (${rowtype_primary_key}) COMMENT '${comment}' "
    "DISTRIBUTED BY HASH (${rowtype_primary_key}) BUCKETS AUTO"
)
_KEYLESS: Final = "(${rowtype_fields}) ENGINE=OLAP COMMENT '${comment}' DISTRIBUTED BY RANDOM BUCKETS AUTO"


def properties(settings: Settings, *, keyed: bool) -> str:
    model = "enable_unique_key_merge_on_write" if keyed else "enable_duplicate_without_keys_by_default"
    values = {model: "true", "replication_num": settings.replicas}
    return "PROPERTIES (" + ", ".join(f'"{name}" = "{value}"' for name, value in values.items() if value) + ")"


def design(draft: Draft, settings: Settings, *, exists: bool) -> tuple[TableSchema, list[Finding]]:
    """The table's `options` are what follows its name in CREATE TABLE."""
    source, keyed = draft.table, bool(draft.table.key)
    findings = [Finding(Severity.ERROR, source.name, problem) for problem in _bad_names(source)]
    if findings:
        return replace(source, engine="doris"), findings
    table = _filled(f"{_KEYED if keyed else _KEYLESS} {properties(settings, keyed=keyed)}", draft)
    if settings.template:
        try:
            table = _filled(settings.template[settings.template.index("(") :], draft)
        except ConfigError as error:
            severity = Severity.WARNING if exists else Severity.ERROR
            findings.append(Finding(severity, source.name, f"save_mode_create_template does not fit it: {error}"))
    return table, findings + [Finding(Severity.WARNING, source.name, loss) for loss in _losses(draft, table)]


def _bad_names(table: TableSchema) -> Iterator[str]:
    if not re.fullmatch(r"[A-Za-z][-\w]*", table.name.name, re.ASCII) or table.name.name.startswith(OWN_PREFIX):
        yield (
            f"In Doris, a table's name is a letter, then letters, digits, - and _, and {OWN_PREFIX} is reserved. "
            "Set Table(..., target_name=)."
        )
    folded = [column.name.lower() for column in table.columns]
    for column in table.columns:
        # The names go into an HTTP header too.
        if re.search(r"[\x00-\x1f\x7f`]|(?i:^__DORIS_)", column.name) or folded.count(column.name.lower()) > 1:
            yield f"Doris can't have the column {column.name!r}, or tell it from another. Rename it in a query."


def _filled(template: str, draft: Draft) -> TableSchema:
    source = draft.table
    unique = next((index.columns for index in source.indexes if index.is_key and not index.primary), ())
    values = {
        "database": _SQL.literal(source.name.schema)[1:-1],
        "table": source.name.name,
        "table_name": source.name.name,
        "comment": _SQL.literal(source.comment or "")[1:-1],
        "rowtype_fields": _FIELDS,
        "rowtype_primary_key": _SQL.names(source.key),
        "rowtype_unique_key": _SQL.names(unique),
    }

    def fill(found: re.Match[str]) -> str:
        if found[1] not in values:
            raise ConfigError(f"{found[0]} is not filled in. {suggest(found[1], values)}")
        if found[1].endswith("_key") and not values[found[1]]:
            raise ConfigError(f"it has no key for {found[0]}. Set Table(..., primary_key=), or use another template.")
        return values[found[1]]

    sql = re.sub(r"\$\{(\w+)\}", fill, template)  # in one pass, so a name or a comment is never read as a placeholder
    inner, items, clauses = parts(sql)
    if len(statements := split(sql, "doris", ";")) > 1:
        raise ConfigError("it has several statements. Keep the CREATE TABLE.")
    key = {name.lower() for name in key_clause(clauses)[1]}
    named = {item[0].name.lower() for item in items if item[0].word != "INDEX"}

    def definition(column: Column) -> str:
        native = draft.types.get(column.name) or native_for(column.type, is_key=column.name.lower() in key)
        comment = ((column.comment or "").removesuffix(HEX.strip()) + HEX * native.endswith(HEX)).strip()
        spelled = f"{_SQL.quote(column.name)} {native.removesuffix(HEX)} {'NULL' if column.nullable else 'NOT NULL'}"
        return spelled + f" COMMENT {_SQL.literal(comment)}" * bool(comment)

    lines = []
    for item in items:
        if item[0].text == _FIELDS and len(item) == 1:
            lines += [definition(column) for column in source.columns if column.name.lower() not in named]
        elif len(item) > 1:
            lines.append(span(inner, item))
        elif column := source.column(item[0].name):  # a name alone gives the column its place
            lines.append(definition(column))
        else:
            raise ConfigError(f"it has no column {item[0].name!r}. {suggest(item[0].name, source.by_name)}")
    sql = "(\n  " + ",\n  ".join(lines) + "\n)" + span(sql, statements[0])[len(inner) + 2 :]
    if _FIELDS in sql:
        raise ConfigError("${rowtype_fields} must stand between commas in the list of columns.")
    table = parse_table(source.name, sql)
    columns = tuple(filter(None, map(table.column, source.by_name)))
    if len(columns) < len(source.columns):
        raise ConfigError("some of its columns are left out. Add ${rowtype_fields}.")
    if not set(table.primary_key) <= {column.name for column in columns}:
        table = replace(table, indexes=())  # the source has no values for that key
    return replace(table, columns=columns, options=sql, loose=source.loose)


def _losses(draft: Draft, table: TableSchema) -> Iterator[str]:
    source = draft.table
    for before, after in zip(source.columns, table.columns, strict=True):
        named = f"Column {before.name!r} ({before.type.native[:60]})"
        if after.type.kind is Kind.BYTES:
            yield f"{named} has no counterpart here, and travels as hex digits."
        elif before.type.kind in (Kind.OTHER, Kind.INTERVAL) and before.name not in draft.types:
            yield f"{named} has no counterpart here, and travels as its text."
    lost = [f"index {index.name}" for index in source.indexes if set(index.columns) != set(table.primary_key)]
    lost += [f"check {check.name or check.sql}" for check in source.checks] + list(map(str, source.foreign_keys))
    lost += [f"default of {c.name}" for c in source.columns if c.default or c.autoincrement or c.generated]
    if lost:
        yield f"Its copy has at most one key, and no other rule. Left out: {', '.join(lost)}."
