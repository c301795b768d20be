"""Finds out what the planner must know of a generic target."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Final

from ...core.errors import ConfigError
from ...core.names import staging_prefix
from ...core.remedies import Remedy
from ...core.schema import Right, TableName, TableSchema
from ...core.state import TargetRequest, TargetTable
from .catalog import Catalog
from .identifiers import Identifiers
from .session import GenericSession

_STAGING_PREFIX_LENGTH: Final = len(staging_prefix(TableName("", "")))


def refuse_other_case(identifiers: Identifiers, tables: Sequence[TableName], existing: Collection[TableName]) -> None:
    """Where names are case-insensitive, we would otherwise take a table with rows for a missing one."""
    by_folded_name = {tuple(map(identifiers.fold, name)): name for name in existing}
    for name in tables:
        other = by_folded_name.get(tuple(map(identifiers.fold, name)))
        if other and name not in existing:
            remedy = Remedy(f"set target_name={str(other)!r}", uses="target_name")
            raise ConfigError(f"{name} is spelled {other} in the target.", remedies=[remedy])


def missing_rights(session: GenericSession, tables: Sequence[TableName]) -> dict[tuple[Right, TableName], str]:
    """The statement that grants each right which the account lacks."""
    dialect = session.dialect
    rights = dialect.config.rights
    if not rights:
        return {}
    grants = {}
    for table in tables:
        tests = [f"CASE WHEN NOT ({dialect.fill(test.condition, table)}) THEN 1 ELSE 0 END" for test in rights.values()]
        (answers,) = session.rows(f"SELECT {', '.join(tests)}{dialect.from_dual}")
        for is_missing, (right, test) in zip(answers, rights.items(), strict=True):
            if is_missing:
                grants[right, table] = dialect.fill(test.grant, table)
    return grants


def grant_to_see_references(session: GenericSession, table: TableName) -> str | None:
    """None if the catalog shows the account every table that refers to this one."""
    dialect = session.dialect
    test = dialect.config.right_to_see_references
    if test is None or session.is_true(dialect.fill(test.condition, table)):
        return None
    return dialect.fill(test.grant, table)


def target_tables(
    session: GenericSession,
    catalog: Catalog,
    tables: Sequence[TableSchema],
    with_rows: Collection[TableName],
    request: TargetRequest,
) -> dict[TableName, TargetTable]:
    """Adds what a drop or a delete would affect, if the task may do either."""
    attachments = catalog.attachments([table.name for table in tables]) if request.drops_tables else {}
    may_destroy = request.drops_tables or request.changes_rows
    return {
        table.name: TargetTable(
            replace(table, attachments=attachments.get(table.name, ())),
            has_rows=table.name in with_rows,
            dependants=catalog.views_on(table.name) if request.drops_tables else (),
            grant_to_see_references=grant_to_see_references(session, table.name) if may_destroy else None,
        )
        for table in tables
    }


def staging_tables_of(tables: Sequence[TableName], existing: Collection[TableName]) -> set[TableName]:
    prefixes = {(name.schema, staging_prefix(name)) for name in tables}
    return {name for name in existing if (name.schema, name.name[:_STAGING_PREFIX_LENGTH]) in prefixes}
