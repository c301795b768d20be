"""Turns a source's table into a Doris table, and says what can't be created or is not copied."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from ...core.dialect import Draft
from ...core.errors import ConfigError
from ...core.findings import Finding, error, warning
from ...core.remedies import LEAVE_COLUMN_OUT, RENAME_COLUMN, SET_TARGET_NAME
from ...core.schema import TableSchema
from ...core.types import Kind
from .session import OWN_PREFIX
from .settings import Settings
from .template import fill_template

_KEYED_TEMPLATE: Final = (
    "(${rowtype_primary_key}, ${rowtype_fields}) ENGINE=OLAP UNIQUE KEY (${rowtype_primary_key}) COMMENT '${comment}' "
    "DISTRIBUTED BY HASH (${rowtype_primary_key}) BUCKETS AUTO"
)
_KEYLESS_TEMPLATE: Final = "(${rowtype_fields}) ENGINE=OLAP COMMENT '${comment}' DISTRIBUTED BY RANDOM BUCKETS AUTO"
_TABLE_NAME: Final = re.compile(r"[A-Za-z][-\w]*", re.ASCII)
_BAD_COLUMN_NAME: Final = re.compile(r"[\x00-\x1f\x7f`]|(?i:^__DORIS_)")  # the names go into an HTTP header too
_LONGEST_TYPE_SHOWN: Final = 60


def properties(settings: Settings, *, keyed: bool) -> str:
    """The PROPERTIES clause of a table that is created without the user's template."""
    model = "enable_unique_key_merge_on_write" if keyed else "enable_duplicate_without_keys_by_default"
    values = {model: "true", "replication_num": settings.replicas}
    return "PROPERTIES (" + ", ".join(f'"{name}" = "{value}"' for name, value in values.items() if value) + ")"


def design(draft: Draft, settings: Settings, *, exists: bool) -> tuple[TableSchema, list[Finding]]:
    """The table as we would create it. Its `options` are what follows its name in CREATE TABLE."""
    source = draft.table
    findings = list(_check_names(source))
    if findings:
        return replace(source, engine="doris"), findings
    default_template = _KEYED_TEMPLATE if source.key else _KEYLESS_TEMPLATE
    table = fill_template(f"{default_template} {properties(settings, keyed=bool(source.key))}", draft)
    if settings.template:
        try:
            table = fill_template(settings.template[settings.template.index("(") :], draft)
        except ConfigError as cause:
            problem = f"save_mode_create_template does not fit it: {cause.problem}"
            if exists:
                findings.append(warning("template_does_not_fit", source.name, problem, *cause.remedies))
            else:
                findings.append(error("template_does_not_fit", source.name, problem, *cause.remedies))
    return table, [*findings, *_types_without_counterpart(draft, table), *_rules_left_out(source, table)]


def _check_names(table: TableSchema) -> Iterator[Finding]:
    if not _TABLE_NAME.fullmatch(table.name.name) or table.name.name.startswith(OWN_PREFIX):
        problem = f"In Doris, a table's name is a letter, then letters, digits, - and _, and {OWN_PREFIX} is reserved."
        yield error("table_name_invalid", table.name, problem, SET_TARGET_NAME)
    uses = Counter(column.name.lower() for column in table.columns)  # Doris's column names are case-insensitive
    for column in table.columns:
        if _BAD_COLUMN_NAME.search(column.name) or uses[column.name.lower()] > 1:
            problem = f"Doris can't have the column {column.name!r}, or tell it from another."
            remedies = RENAME_COLUMN, LEAVE_COLUMN_OUT, "rename it in the source"
            yield error("column_name_invalid", table.name, problem, *remedies, column=column.name)


def _types_without_counterpart(draft: Draft, table: TableSchema) -> Iterator[Finding]:
    for source, target in zip(draft.table.columns, table.columns, strict=True):
        if target.type.kind is Kind.BYTES:
            form = "hex digits"
        elif source.type.kind in (Kind.OTHER, Kind.INTERVAL) and source.name not in draft.types:
            form = "its text"
        else:
            continue
        native = source.type.native[:_LONGEST_TYPE_SHOWN]
        problem = f"Column {source.name!r} ({native}) has no counterpart here, and travels as {form}."
        yield warning("type_as_text", table.name, problem, column=target.name)


def _rules_left_out(source: TableSchema, table: TableSchema) -> Iterator[Finding]:
    left_out = [f"index {index.name}" for index in source.indexes if set(index.columns) != set(table.primary_key)]
    left_out += [f"check {check.name or check.sql}" for check in source.checks]
    left_out += map(str, source.foreign_keys)
    for column in source.columns:
        if column.default or column.autoincrement or column.generated:
            left_out.append(f"default of {column.name}")
    if left_out:
        problem = f"Its copy has at most one key, and no other rule. Left out: {', '.join(left_out)}."
        yield warning("rules_not_copied", table.name, problem)
