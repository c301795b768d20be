"""The loads that a CDC stream asks of the planner."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..draft import resolve_columns
from ..findings import Finding, Severity
from ..job import Job
from ..modes import WriteMode
from ..plan import Plan
from ..policies import SchemaPolicy
from ..schema import Column, TableSchema
from ..selection import Selected
from ..spec import StreamSpec, Table
from ..state import TargetState

Captured = tuple[Selected, TableSchema]


def key_of(spec: StreamSpec, item: Selected, table: TableSchema) -> tuple[str, ...]:
    """What identifies a changed row; nothing in an insert-only table."""
    if spec.mode_of(item.table) is WriteMode.APPEND:
        return ()
    return resolve_columns(item, table).table.primary_key or table.key


def selected_columns(item: Selected, table: TableSchema) -> list[Column]:
    return [table.by_name[name] for name in resolve_columns(item, table).table.columns or table.by_name]


def without_cascade(job: Job) -> Job:
    """SQLite alters a table by dropping it, which under `cascade` would delete from the tables that refer to it."""
    return replace(job, spec=job.spec.model_copy(update={"cascade": False}))


def source_problems(
    spec: StreamSpec, captured: Sequence[Captured], engine: str, *, logs_generated: bool
) -> Iterator[str]:
    for item, table in captured:
        if spec.mode_of(item.table) is WriteMode.UPSERT and not key_of(spec, item, table):
            yield f"{table.name} has no key. Set Table(..., primary_key=), or write_mode='append' if it only grows."
        for column in selected_columns(item, table):
            name = column.name
            if column.generated and not logs_generated and (engine != table.engine or name in item.table.types):
                yield f"{table.name}: the log leaves out the generated column {name!r}. Leave it out with columns."


def as_load(job: Job, tables: Sequence[Table], **options: Any) -> Job:
    """A load of some of the stream's tables."""
    spec = job.spec.model_copy(update={"mode": "load", "tables": tuple(tables), "full_refresh": (), **options})
    return Job(spec, job.attempt, follows_log=True, replicated=job.replicated)


def snapshot_job(job: Job, new: Sequence[Captured], again: Sequence[Captured], *, first: bool) -> Job:
    """New tables must be empty. The others are made equal to the source in place, so what refers to them stays."""
    spec, policy = job.spec, job.spec.schema_policy
    if (again or not first) and policy in (SchemaPolicy.FAIL_IF_EXISTS, SchemaPolicy.DROP_AND_RECREATE):
        policy = policy if first and policy is SchemaPolicy.DROP_AND_RECREATE else SchemaPolicy.CREATE_MISSING_ONLY
    tables = [named(item, WriteMode.FAIL_IF_NOT_EMPTY) for item, _ in new]
    tables += [
        named(item, WriteMode.UPSERT if item.table.primary_key or table.key else WriteMode.TRUNCATE_AND_LOAD)
        for item, table in again
    ]
    return as_load(job, tables, schema_policy=policy, delete_missing=True, allow_empty=spec.allow_empty or not first)


def named(item: Selected, mode: WriteMode, **options: Any) -> Table:
    return item.table.model_copy(update={"name": str(item.source.name), "write_mode": mode, **options})


def in_use(state: TargetState) -> TargetState:
    return replace(state, tables={name: replace(table, has_rows=True) for name, table in state.tables.items()})


def with_errors(plan: Plan, errors: Sequence[str]) -> Plan:
    return replace(plan, findings=(*plan.findings, *(Finding(Severity.ERROR, None, error) for error in errors)))
