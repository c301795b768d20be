"""What the policies come to on a target that has no transactions, and whose rows change only by bulk loads.

Such a load adds rows, overwrites or deletes them by the table's one unique key, or fills a table that is swapped in.
"""

from collections.abc import Iterator, Sequence
from typing import Final

from .fallback import UpsertIfKeyed
from .findings import Finding, Severity
from .job import Job
from .modes import WriteMode
from .plan import Load, Removal, TablePlan
from .selection import Selected
from .state import TargetState

NO_ALTER: Final = "This target alters columns in the background, so evolve does not. Alter the table, and run again."
_OPTIONS: Final = {
    "check_sql": "can't see rows before they are committed. Run the check in a later task",
    "write_sql": "would commit row by row. Use a write mode",
    "soft_delete": "needs an UPDATE, and this target takes only loads. Remove it",
}


def replaces_all(load: Load) -> bool:
    """Whether the source's rows take the place of all that the table has, so that a stand-in can."""
    return load.empties or (
        load.removal is Removal.MISSING and not (load.starts_empty or load.scope.range or load.read.where)
    )


def check_bulk(job: Job, state: TargetState, items: Sequence[Selected], tables: Sequence[TablePlan]) -> list[Finding]:
    findings = [Finding(Severity.ERROR, None, problem) for problem in _job_problems(job, state, tables)]
    for item, table in zip(items, tables, strict=True):
        findings += [Finding(Severity.ERROR, table.name, problem) for problem in _problems(job, item, table)]
        findings += _losses(job, state, table)
        findings += _early_commit(job, state, table)
    return findings


def _job_problems(job: Job, state: TargetState, tables: Sequence[TablePlan]) -> Iterator[str]:
    spec, loads = job.spec, [table.load for table in tables if table.load]
    yield from (f"In this target, {option} {why}." for option, why in _OPTIONS.items() if getattr(spec, option))
    if spec.pre_sql and spec.atomic:
        yield "This target commits pre_sql at once, even if the load then fails. To accept that, set atomic=False."
    if spec.pre_sql and loads and any(table.done for table in tables):
        yield "This run has written some of the tables, and pre_sql could take their rows again. Start a new run."
    if not state.takes_deletes and (job.follows_log or any(load.removal is Removal.MATCHED for load in loads)):
        asked = "CDC" if job.follows_log else "write_mode delete"
        yield f"{asked} deletes rows by key. To allow that, set sink.enable-delete to true in the target's connection."


def _problems(job: Job, item: Selected, table: TablePlan) -> Iterator[str]:
    if table.changes:
        yield NO_ALTER
    if not (load := table.load):
        return
    if job.follows_log and not load.target.key:
        yield "CDC into this target needs a unique key in it, so that a change that comes twice does no harm."
    if item.table.version:
        yield "This target can't compare versions as it loads. Pick each key's last row in a query."
    if load.mode is WriteMode.UPDATE:
        yield "A load can't skip the keys that the table lacks, as write_mode update must. Use upsert."
    elif load.removal in (Removal.MISSING, Removal.SCOPE) and (load.scope.range or load.read.where):
        yield (
            "This target can't delete a window or a filter's rows and load them in one step. "
            "Use upsert or append, with a DELETE in pre_sql and atomic=False."
        )
    elif load.mode is WriteMode.APPEND and load.target.key and not job.follows_log:
        yield (
            "A load overwrites a row that has the same unique key, which append must not. "
            "Use upsert, or a table of the DUPLICATE KEY model."
        )
    # SeaTunnel's sink overwrites whole rows, and its jobs expect that.
    elif (load.mode is WriteMode.UPSERT or job.follows_log) and not isinstance(item.table, UpsertIfKeyed):
        written = {column.name for column in load.columns}
        if others := [c.name for c in load.target.columns if c.name not in written and not c.generated]:
            yield f"A load would reset {', '.join(others)}, which upsert must keep. Use replace, or copy those too."


def _losses(job: Job, state: TargetState, table: TablePlan) -> Iterator[Finding]:
    """What a stand-in lacks. CDC swaps one in for a TRUNCATE, and when it copies a table afresh."""
    found, load = state.tables.get(table.name), table.load
    if found and found.dependants and load and not table.is_new and (replaces_all(load) or job.follows_log):
        loss = f"A table that takes its place lacks the {', '.join(found.dependants)}."
        if job.spec.cascade:
            yield Finding(Severity.WARNING, table.name, loss)
        else:
            yield Finding(Severity.ERROR, table.name, f"{loss} To accept that, set cascade=True.")


def _early_commit(job: Job, state: TargetState, table: TablePlan) -> Iterator[Finding]:
    load = table.load
    if not (load and load.target.key and table.name in state.one_phase_tables):
        return
    cause = "In storage-compute mode, a load into a merge-on-write table can't wait for the commit of the others."
    other_model = 'a table with "enable_unique_key_merge_on_write" = "false"'
    if job.follows_log:
        yield Finding(Severity.ERROR, table.name, f"{cause} CDC needs that. Use {other_model}.")
    elif job.spec.atomic and not (table.is_new or replaces_all(load)):
        remedy = f"Set atomic=False, so that each table commits by itself, or use {other_model}."
        yield Finding(Severity.ERROR, table.name, f"{cause} {remedy}")
