"""Tries a plan's DDL on a staging table first, where we don't know what the database takes and can't roll it back."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Final

from ...core import plan as p
from ...core.errors import PolicyError, StreamError, TransientError
from ...core.remedies import Remedy
from ...core.schema import Column, TableName, TableSchema
from ...core.types import integer
from .ddl import GenericDialect
from .session import GenericSession

_TYPE_CHANGES: Final = ("SET DATA TYPE", "TYPE")  # the standard's words, and the older ones that many databases kept
_STAGING_NUMBER: Final = 255  # one that no write uses


def require_creatable(writer: GenericSession, table: TableSchema) -> None:
    trial = _under_free_names(writer, table)
    indexes = [writer.dialect.create_index(trial.name, index) for index in trial.indexes if not index.unique]
    if error := _error_of_trial(writer, table.name, trial, indexes):
        smaller_types = Remedy("give its columns smaller types with Table(..., types=)", uses="types")
        raise PolicyError(
            f"{error.problem} So the table can't be created, and nothing was changed.",
            remedies=[smaller_types, "create it yourself"],
        )


def require_alterable(writer: GenericSession, step: p.Alter) -> None:
    plain_columns = [column for column in step.table.columns if column.type.native and not column.generated]
    columns = tuple(replace(column, default=None) for column in plain_columns)
    names = {column.name for column in columns}
    keys = tuple(index for index in step.table.indexes if index.is_key and names.issuperset(index.columns))
    trial = _under_free_names(writer, replace(step.table, columns=columns, indexes=keys, checks=()))
    statements = writer.dialect.statements(replace(step, table=trial))
    if error := _error_of_trial(writer, step.table.name, trial, statements):
        changed = ", ".join(f"{after.name} to {after.type}" for _, after in step.changes)
        raise PolicyError(
            f"{error.problem} So evolve can't change {changed}, and nothing was changed.",
            remedies=["alter the table yourself"],
        )


def with_working_type_change(writer: GenericSession, table: TableSchema) -> GenericDialect:
    """The writer's dialect, with the words by which this database changes a column's type.

    The writer must hold the lock of `table`, after which the trial is named.
    """
    dialect = writer.dialect
    narrow = Column("n", dialect.types.map_type(integer("", 16)))
    wide = Column("n", dialect.types.map_type(integer("", 32)))
    trial = _under_free_names(writer, TableSchema(table.name, dialect.engine, (narrow,)))
    for words in _TYPE_CHANGES:
        dialect = dialect.replacing(config=replace(dialect.config, change_type=words))
        if _error_of_trial(writer, table.name, trial, dialect.alter_column(trial, narrow, wide)) is None:
            break
    return dialect


def _under_free_names(writer: GenericSession, table: TableSchema) -> TableSchema:
    dialect = writer.dialect
    name = dialect.numbered_staging(table.name, _STAGING_NUMBER)
    if name.schema not in dialect.server.schemas:  # it is yet to be created
        name = TableName(writer.schema, name.name)
    indexes = [
        replace(index, name=dialect.identifiers.derived(name.name, str(number)))
        for number, index in enumerate(table.indexes)
    ]
    checks = [replace(check, name="") for check in table.checks]
    return replace(table, name=name, indexes=tuple(indexes), checks=tuple(checks))


def _error_of_trial(
    writer: GenericSession, subject: TableName, trial: TableSchema, statements: Sequence[str]
) -> StreamError | None:
    """Creates the trial table, runs the statements, and drops it. An error names `subject`."""
    with closing(writer.another()) as session, session.errors_about(subject):
        try:
            for sql in (writer.dialect.create_bare(trial), *statements):
                session.commit_ddl(sql)
        except TransientError:
            raise
        except StreamError as error:
            return error
        finally:
            with suppress(StreamError):  # it may not exist. If it stays, the next writer drops it.
                session.run("ROLLBACK")
                session.commit_ddl(writer.dialect.drop_table(trial.name))
    return None
