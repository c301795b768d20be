"""Fills in a template of CREATE TABLE. Its placeholders are SeaTunnel's."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Final

from ...core.dialect import Draft
from ...core.errors import ConfigError, suggest
from ...core.remedies import Remedy
from ...core.schema import Column, TableSchema
from ...core.sqltext import span, split
from .catalog import Definition, key_clause, parse_table, split_definition
from .session import DorisSyntax
from .types import HEX, native_for

_SQL: Final = DorisSyntax()
_OTHER_COLUMNS: Final = "\0"  # stands for the columns that the template does not name


def fill_template(template: str, draft: Draft) -> TableSchema:
    """The table that the template gives, with its definition in `options`. The template starts at its list of columns.

    Raises a `ConfigError`, whose message continues a sentence about the table, if the template does not fit it.
    """
    source = draft.table
    filled = _fill_placeholders(template, source)
    definition = split_definition(filled)
    statements = split(filled, "doris", ";")
    if len(statements) > 1:
        raise ConfigError("it has several statements.", remedies=["keep only the CREATE TABLE"])
    after_columns = span(filled, statements[0])[len(f"({definition.list_text})") :]
    sql = "(\n  " + ",\n  ".join(_list_items(definition, draft)) + "\n)" + after_columns
    if _OTHER_COLUMNS in sql:
        raise ConfigError("${rowtype_fields} must stand between commas in the list of columns.")

    table = parse_table(source.name, sql)
    columns = tuple(filter(None, map(table.column, source.by_name)))
    if len(columns) < len(source.columns):
        raise ConfigError("some of its columns are left out.", remedies=["add ${rowtype_fields}"])
    if not set(table.primary_key) <= {column.name for column in columns}:
        table = replace(table, indexes=())  # the source has no values for that key
    return replace(table, columns=columns, options=sql, loose=source.loose)


def _fill_placeholders(template: str, source: TableSchema) -> str:
    unique_key = next((index.columns for index in source.indexes if index.is_key and not index.primary), ())
    values = {
        "database": _SQL.literal(source.name.schema)[1:-1],  # the template has the quotes
        "table": source.name.name,
        "table_name": source.name.name,
        "comment": _SQL.literal(source.comment or "")[1:-1],
        "rowtype_fields": _OTHER_COLUMNS,
        "rowtype_primary_key": _SQL.names(source.key),
        "rowtype_unique_key": _SQL.names(unique_key),
    }

    def value_of(found: re.Match[str]) -> str:
        placeholder, name = found[0], found[1]
        if name not in values:
            raise ConfigError(f"{placeholder} is not filled in. {suggest(name, values)}")
        if name.endswith("_key") and not values[name]:
            set_key = Remedy("set Table(..., primary_key=)", uses="primary_key")
            raise ConfigError(f"it has no key for {placeholder}.", remedies=[set_key, "use another template"])
        return values[name]

    return re.sub(r"\$\{(\w+)\}", value_of, template)  # in one pass, so no name or comment is read as a placeholder


def _list_items(definition: Definition, draft: Draft) -> list[str]:
    """The items of the template's list of columns, with a definition for each column that it leaves to us."""
    source = draft.table
    _, key_names = key_clause(definition.clauses)
    key = {name.lower() for name in key_names}
    named = {item[0].name.lower() for item in definition.items if item[0].word != "INDEX"}
    lines = []
    for item in definition.items:
        first = item[0]
        if len(item) > 1:  # the template defines it in full
            lines.append(span(definition.list_text, item))
        elif first.text == _OTHER_COLUMNS:
            others = (column for column in source.columns if column.name.lower() not in named)
            lines += [_column_definition(column, draft, key) for column in others]
        elif column := source.column(first.name):  # a name alone gives the column its place
            lines.append(_column_definition(column, draft, key))
        else:
            raise ConfigError(f"it has no column {first.name!r}. {suggest(first.name, source.by_name)}")
    return lines


def _column_definition(column: Column, draft: Draft, lowercase_key: Collection[str]) -> str:
    native = draft.types.get(column.name) or native_for(column.type, is_key=column.name.lower() in lowercase_key)
    comment = (column.comment or "").removesuffix(HEX.strip())
    if native.endswith(HEX):  # the mark moves from the type to the comment
        comment += HEX
    words = [_SQL.quote(column.name), native.removesuffix(HEX), "NULL" if column.nullable else "NOT NULL"]
    if comment.strip():
        words += ["COMMENT", _SQL.literal(comment.strip())]
    return " ".join(words)
