"""What the policies come to on a target that has no transactions, and whose rows change only by bulk loads.

Such a load adds rows, overwrites or deletes them by the table's one unique key, or fills a table that is swapped in.
"""

from collections.abc import Iterator
from typing import Final

from ...findings import Finding, error, warning
from ...plan import Load, Removal, TablePlan
from ...remedies import SET_ATOMIC_OFF, SET_CASCADE, Remedy, use_mode
from ...table_job import TableJob
from ..work import Work

NO_ALTER: Final = "This target alters columns in the background, so evolve does not. Alter the table, and run again."
_UNSUPPORTED: Final = "unsupported_by_target"


def check(work: Work) -> Iterator[Finding]:
    yield from _check_task(work)
    for name, table in work.tables.items():
        if table.changes:
            yield error("cannot_evolve", name, NO_ALTER)
        if table.load:
            yield from _check_load(work, work.jobs[name], table.load)
            yield from _check_swap(work, table, table.load)
            yield from _check_early_commit(work, table, table.load)


def _check_task(work: Work) -> Iterator[Finding]:
    task, loads = work.task, work.loads.values()
    if task.check_sql:
        problem = "In this target, check_sql can't see rows before they are committed."
        yield error(_UNSUPPORTED, None, problem, "run the check in a later task")
    if task.write_sql:
        yield error(_UNSUPPORTED, None, "In this target, write_sql would commit row by row.", "use a write mode")
    if any(job.soft_delete for job in work.jobs.values()):
        problem = "In this target, soft_delete needs an UPDATE, and this target takes only loads."
        yield error(_UNSUPPORTED, None, problem, "remove it")
    if task.pre_sql and task.atomic:
        remedy = Remedy("to accept that, set atomic=False", SET_ATOMIC_OFF.sets)
        yield error("sql_may_commit", None, "This target commits pre_sql at once, even if the load then fails.", remedy)
    if task.pre_sql and loads and any(table.done for table in work.tables.values()):
        problem = "This run has written some of the tables, and pre_sql could take their rows again."
        yield error("pre_sql_repeated", None, problem, "start a new run")
    deleting = [f"write_mode {load.mode.name}" for load in loads if load.removal is Removal.MATCHED]
    if (task.follows_log or deleting) and not work.state.takes_deletes:
        remedy = Remedy("to allow that, set sink.enable-delete to true in the target's connection")
        yield error(
            "deletes_disabled", None, f"{'CDC' if task.follows_log else deleting[0]} deletes rows by key.", remedy
        )


def _check_load(work: Work, job: TableJob, load: Load) -> Iterator[Finding]:
    name, mode, follows_log = load.name, load.mode, work.task.follows_log
    if follows_log and not load.target.key:
        problem = "CDC into this target needs a unique key in it, so that a change that comes twice does no harm."
        yield error("key_missing", name, problem)
    if job.version:
        remedy = Remedy("pick each key's last row in a query", uses="query")
        yield error(_UNSUPPORTED, name, "This target can't compare versions as it loads.", remedy)

    # A CDC stream owns its whole table, whatever its filter.
    is_whole_copy = follows_log and (load.replaces_all_rows or load.starts_empty)
    deletes_within = (load.scope.range or load.read.where) and not is_whole_copy
    # A stream must be able to follow a TRUNCATE and to copy its table again, so its first copy is refused already.
    may_empty_shard = load.empties or (follows_log and job.may_be_upserted)
    if mode.updates and not mode.inserts:
        problem = f"A load can't skip the keys that the table lacks, as write_mode {mode.name} must."
        yield error(_UNSUPPORTED, name, problem, use_mode("upsert"))
    elif job.shard and (may_empty_shard or load.removal in (Removal.MISSING, Removal.SCOPE)):
        problem = "This target can't delete one shard's rows and load them in one step."
        by_hand = Remedy("use upsert or append, with a DELETE of the shard in pre_sql and atomic=False", mode="load")
        yield error(_UNSUPPORTED, name, problem, by_hand, "give each shard a table of its own")
    elif load.removal in (Removal.MISSING, Removal.SCOPE) and deletes_within:
        problem = "This target can't delete a window or a filter's rows and load them in one step."
        yield error(_UNSUPPORTED, name, problem, "use upsert or append, with a DELETE in pre_sql and atomic=False")
    elif mode.appends and load.target.key and not follows_log:
        problem = f"A load overwrites a row that has the same unique key, which {mode.name} must not."
        yield error(_UNSUPPORTED, name, problem, use_mode("upsert"), "a table of the DUPLICATE KEY model")
    # SeaTunnel's sink overwrites whole rows, and its jobs expect that.
    elif (mode.upserts or follows_log) and not job.appends_if_keyless:
        written = {column.name for column in load.columns}
        if others := [c.name for c in load.target.columns if c.name not in written and not c.generated]:
            problem = f"A load would reset {', '.join(others)}, which upsert must keep."
            yield error("load_resets_columns", name, problem, use_mode("replace"), "copy those too")


def _check_swap(work: Work, table: TablePlan, load: Load) -> Iterator[Finding]:
    """What a staging table lacks. CDC swaps one in for a TRUNCATE, and when it copies a table afresh."""
    found = work.state.tables.get(table.name)
    may_swap = load.replaces_all_rows or work.task.follows_log
    lacking = found.dependants if found and not table.is_new else ()
    if not (may_swap and lacking):
        return
    loss = f"A table that takes its place lacks the {', '.join(lacking)}."
    if work.task.cascade:
        yield warning("cascade", table.name, loss)
    else:
        yield error("swap_loses_object", table.name, loss, Remedy("to accept that, set cascade=True", SET_CASCADE.sets))


def _check_early_commit(work: Work, table: TablePlan, load: Load) -> Iterator[Finding]:
    if not (load.target.key and table.name in work.state.one_phase_tables):
        return
    cause = "In storage-compute mode, a load into a merge-on-write table can't wait for the commit of the others."
    other_model = 'use a table with "enable_unique_key_merge_on_write" = "false"'
    if work.task.follows_log:
        yield error("load_commits_early", table.name, f"{cause} CDC needs that.", other_model)
    elif work.task.atomic and not (table.is_new or load.replaces_all_rows):
        remedy = Remedy("set atomic=False, so that each table commits by itself", SET_ATOMIC_OFF.sets)
        yield error("load_commits_early", table.name, cause, remedy, other_model)
