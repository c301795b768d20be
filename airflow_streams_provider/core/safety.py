"""Looks at the ordered steps as a whole: what they destroy, what they set off, and which rights they take."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

from . import plan as p
from .compare import lacking_checks, lacking_foreign_keys, lacking_indexes
from .findings import Finding, Severity
from .formulas import check_formulas
from .graph import reach
from .modes import WriteMode
from .plan import Phase
from .schema import Event, Right, TableName, TableSchema
from .selection import unselected_target_children
from .sqltext import tokens
from .steps import StepPlanner, swap_rights

_ENDS_TRANSACTION: Final = frozenset({"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT", "PREPARE"})
_STAYS_IN_TRANSACTION: Final = {"SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "DO", "("}


def _error(table: TableName | None, message: str) -> Finding:
    return Finding(Severity.ERROR, table, message)


def destruction(work: StepPlanner) -> Iterator[tuple[TableName, str]]:
    """What the selected tables lose."""
    for name, table in work.tables.items():
        load = table.load
        if table.action is p.Action.RECREATE:
            yield name, f"the table{' and all its rows' * table.had_rows}"
            old = work.state.tables[name].schema
            outdated = [a.name for a in old.attachments if a.is_replaced or (work.changed_columns(a) and not a.remedy)]
            if replaced := _not_in_new_table(old, table.target) + list(dict.fromkeys(outdated)):
                yield name, f"what the new table lacks: {', '.join(replaced)}"
        elif load and table.had_rows and load.empties:
            yield name, "all its rows"
        elif load and table.had_rows and load.removal:
            which = {p.Removal.MATCHED: " whose keys the source holds", p.Removal.MISSING: " that the source lacks"}
            scope = " and ".join(str(part) for part in (load.scope.range, load.scope.where) if part)
            bounded = scope and load.removal is not p.Removal.MATCHED
            yield name, f"its rows{which.get(load.removal, '')}{f', within {scope}' if bounded else ''}"


def _not_in_new_table(old: TableSchema, new: TableSchema) -> list[str]:
    """The parts of a definition that go when the source's takes its place."""
    lost = ["comment"] if old.comment and not new.comment else []
    for column in old.columns:
        successor = new.column(column.name)
        if successor is None:
            lost.append(f"column {column.name}")
            continue
        if (column.default or column.autoincrement) and not (successor.default or successor.autoincrement):
            lost.append(f"default of column {column.name}")
        if settings := [one for one in column.counter_settings if one not in successor.counter_settings]:
            lost.append(f"{' '.join(settings)} of the sequence of column {column.name}")
        if column.comment and not successor.comment:
            lost.append(f"comment of column {column.name}")
    backing = {key.columns for key in new.foreign_keys}  # MySQL indexes a foreign key by itself
    for index in lacking_indexes(old, new):
        if index.unique or index.columns not in backing:
            lost.append(f"index {index.name or ', '.join(index.columns)}")
    lost += [f"check {check.name or check.sql}" for check in lacking_checks(old, new)]
    return lost + [str(key) for key in lacking_foreign_keys(old, new)]


def _lost_with_drop(work: StepPlanner) -> Iterator[tuple[TableName, str]]:
    for name in work.dropped:
        old = work.state.tables[name]
        lost = [*old.dependants, *(f"trigger {trigger.name}" for trigger in old.schema.triggers)]
        lost += [a.name for a in old.schema.attachments if a.restore is None and not (a.remedy or a.is_replaced)]
        yield from ((name, f"the {what}") for what in lost)


def _forbidden_drops(work: StepPlanner) -> Iterator[Finding]:
    for name in work.dropped:
        for attachment in work.state.tables[name].schema.attachments:
            if attachment.remedy and not work.can_restore(attachment):
                changed = work.changed_columns(attachment)
                cause = f", as it would lack or change the column {', '.join(changed)}" if changed else ""
                yield _error(name, f"The new table can't keep the {attachment.name}{cause}. {attachment.remedy}")


def collateral(work: StepPlanner) -> Iterator[tuple[TableName, str]]:
    """What else would be lost, by the table that it depends on."""
    for key in work.severed:
        yield key.parent, f"the foreign key of {key.table} ({', '.join(key.columns)})"
    yield from _lost_with_drop(work)
    reloaded = {name for name, load in work.loads.items() if load.empties}
    for key in work.keys:
        if key.parent in work.emptied and key.table not in reloaded | work.replicated:
            yield key.parent, f"all rows of {key.table}, which refers to it"
    # The write fails before a cascade takes a row of a table that CDC keeps, or that is made equal to its source.
    cascading = [key for key in work.keys if key.cascades and key.table not in work.replicated]
    equal = {n for n, x in work.loads.items() if x.empties or (x.removal and not x.scope.range and not x.scope.where)}
    for name, load in work.loads.items():
        if not (load.starts_empty or load.soft_delete) and (load.removal or load.mode is WriteMode.REPLACE):
            reached = reach([name], ((key.parent, key.table) for key in cascading))
            for key in cascading:
                if key.parent in reached and (key.table not in equal or name not in equal):
                    yield name, f"rows of {key.table}, through ON DELETE {key.on_delete}"


def check_safety(work: StepPlanner, steps: Sequence[p.Step]) -> Iterator[Finding]:
    dropped = set(_lost_with_drop(work))
    for name, what in dict.fromkeys(collateral(work)):
        if work.spec.cascade:
            yield Finding(Severity.WARNING, name, f"cascade=True takes {what}.")
            continue
        if (name, what) in dropped:
            remedy = "To keep it, use evolve with truncate_and_load. To let it go, set cascade=True."
        else:
            remedy = "Treat the dependant in the same way, use a mode that deletes nothing, or set cascade=True."
        yield _error(name, f"This run would also take {what}. {remedy}")
    yield from _forbidden_drops(work)
    yield from _unreadable(work)
    yield from _inherited_rows(work)
    yield from _refused_changes(work, steps)
    for table in work.tables.values():
        yield from check_formulas(table)
    yield from _unvalidated(work)
    yield from _keyless_parents(work, steps)
    yield from _unseen_dependants(work)
    if work.state.protected:
        yield from _protection(work)
    yield from _atomicity(work, steps)
    yield from _triggers(work, steps)
    yield from _rights(work, steps)


def _unreadable(work: StepPlanner) -> Iterator[Finding]:
    for name, load in work.loads.items():
        obstacles = [load.read.table.unreadable, *(column.unreadable for column in load.read.columns)]
        yield from (_error(name, obstacle) for obstacle in obstacles if obstacle)


def _inherited_rows(work: StepPlanner) -> Iterator[Finding]:
    for name, load in work.loads.items():
        if work.tables[name].is_new or (load.mode is WriteMode.APPEND and not load.key):
            continue
        if problem := unselected_target_children(work.spec, load.target, work.job.replicated):
            yield _error(name, problem)


def _refused_changes(work: StepPlanner, steps: Sequence[p.Step]) -> Iterator[Finding]:
    for name, events in _events(steps).items():
        if name in work.tables and not work.tables[name].is_new:
            refuses = work.tables[name].target.refuses
            for reason in dict.fromkeys(refuses[event] for event in events if event in refuses):
                yield _error(name, f"The target would refuse to update or delete its rows: {reason}")


def _unvalidated(work: StepPlanner) -> Iterator[Finding]:
    for name, load in work.loads.items():
        for constraint in work.unvalidated(load):
            cause = f"The constraint {constraint.name} is NOT VALID, so the source's old rows may break it."
            if not work.state.may(Right.ALTER, name):
                grant = work.state.grants[Right.ALTER, name]
                effect = f"Only the table's owner can write those. Drop the constraint, or run on the target: {grant}"
            elif constraint.parent and constraint.parent not in work.loads:
                effect = f"So any row is written, even if {constraint.parent} lacks its parent. Load that table too."
            elif work.spec.keep_readable:
                effect = "If one is written, readers wait despite keep_readable. To avoid that, drop the constraint."
            else:
                continue
            yield Finding(Severity.WARNING, name, f"{cause} {effect}")


def _keyless_parents(work: StepPlanner, steps: Sequence[p.Step]) -> Iterator[Finding]:
    if not work.can.checks_references_late:
        return
    for key in (key for step in steps if isinstance(step, p.AddConstraints) for key in step.foreign_keys):
        if not work.tables[key.parent].target.is_unique(key.parent_columns):
            yield _error(
                key.table,
                f"The {key} needs a unique key on ({', '.join(key.parent_columns)}), which the target's table lacks. "
                "Add that key, or set foreign_keys=False.",
            )


def _unseen_dependants(work: StepPlanner) -> Iterator[Finding]:
    for name, _ in destruction(work):
        load = work.loads.get(name)
        only_stamps = load and load.soft_delete and not load.starts_empty
        if (grant := work.state.tables[name].grant_to_see_references) and not work.spec.cascade and not only_stamps:
            # Where the checks can be turned off, emptying a table sets off no cascade.
            cascades = load and (load.removal or work.can.checks_references_late)
            yield Finding(
                Severity.ERROR if cascades else Severity.WARNING,
                name,
                f"The account can't see which tables refer to it. Set cascade=True, or run on the target: {grant}",
            )


def _protection(work: StepPlanner) -> Iterator[Finding]:
    spec = work.spec
    asked = [option for option in ("pre_sql", "check_sql", "write_sql") if getattr(spec, option)]
    missing = any(
        load.removal and load.mode is WriteMode.UPSERT and not load.soft_delete for load in work.loads.values()
    )
    asked += ["delete_missing" if not work.job.follows_log else "CDC's deletes, without soft_delete"] * missing
    asked += ["triggers='disable'"] * (spec.triggers == "disable") + ["drop_and_recreate"] * bool(work.dropped)
    deleting = {WriteMode.TRUNCATE_AND_LOAD, WriteMode.DELETE, WriteMode.REPLACE, WriteMode.REPLACE_WINDOW}
    asked += sorted({WriteMode.TRUNCATE_AND_LOAD if x.empties else x.mode for x in work.loads.values()} & deleting)
    if asked:
        yield _error(
            None,
            f"The connection {spec.target.conn_id!r} has streams_protected set, so it refuses {', '.join(asked)}. "
            "Use append or upsert, or ask the connection's owner.",
        )


def _atomicity(work: StepPlanner, steps: Sequence[p.Step]) -> Iterator[Finding]:
    for step in steps:
        if isinstance(step, p.RunSql | p.WriteSql):
            verb = next((token.word for token in tokens(step.sql, work.dialect.engine)), "")
            commits = not work.can.transactional_ddl and work.spec.atomic and verb not in _STAYS_IN_TRANSACTION
            if commits or verb in _ENDS_TRANSACTION:
                yield _error(
                    None,
                    f"{step.sql!r} could commit in the middle of the write. "
                    "Use DELETE in place of TRUNCATE, or run the statement in a task of its own.",
                )
    if work.swapping or not work.spec.atomic:
        return
    for name, load in work.loads.items():
        if not load.target.transactional:
            yield _error(name, "Its storage engine can't roll back. Convert it to InnoDB, or set atomic=False.")
    if work.dropped and work.loads and Phase.WRITE in work.job.phases and not work.can.transactional_ddl:
        what = "pre_sql and check_sql" if work.can.swaps else "an atomic write"
        remedy = "Use truncate_and_load, or set atomic=False."
        yield _error(None, f"This target can't roll back a drop, so {what} can't go with drop_and_recreate. {remedy}")


def _events(steps: Sequence[p.Step]) -> dict[TableName, Event]:
    events: dict[TableName, Event] = defaultdict(lambda: Event.NONE)
    for step in steps:
        match step:
            case p.Empty():
                for tables, event in ((step.truncated, Event.TRUNCATE), (step.deleted, Event.DELETE)):
                    for table in tables:
                        events[table.name] |= event
            case p.Copy(temporary=False):
                events[step.load.name] |= Event.INSERT
            case p.Merge():
                for load in step.loads:
                    events[load.name] |= Event(Event.INSERT.value * load.inserts + Event.UPDATE.value * load.updates)
            case p.Remove():
                for load in step.loads:
                    events[load.name] |= Event.UPDATE if load.soft_delete else Event.DELETE
    return events


def _triggers(work: StepPlanner, steps: Sequence[p.Step]) -> Iterator[Finding]:
    choice, events = work.spec.triggers, _events(steps)
    for name, load in work.loads.items():
        if not work.tables[name].is_new and not work.state.may(Right.SEE_TRIGGERS, name) and choice != "fire":
            grant = work.state.grants[Right.SEE_TRIGGERS, name]
            yield Finding(Severity.WARNING, name, f"The account can't see its triggers, if it has any: {grant}")
        for trigger in load.target.triggers:
            fired = trigger.events & events[name]
            if not fired or choice == "fire" or (choice == "disable" and trigger.switch):
                continue
            if choice == "disable":
                yield _error(name, f"This target can't disable the trigger {trigger.name}. Drop it, or let it fire.")
            elif trigger.rewrites:
                off = ", or triggers='disable' to turn it off for the write" if trigger.switch else ""
                remedy = f"Set triggers='fire' to accept that{off}."
                yield _error(name, f"The trigger {trigger.name} runs before each row and could rewrite it. {remedy}")
            else:
                yield Finding(Severity.DRIFT, name, f"The trigger {trigger.name} will fire.")


def _needed_rights(steps: Sequence[p.Step]) -> Iterator[tuple[Right, TableName]]:
    for name, events in _events(steps).items():
        yield from ((Right[event.name], name) for event in events if event.name)
    for step in steps:
        match step:
            case p.Drop():
                yield from ((right, name) for name in step.tables for right in (Right.DROP, Right.SELECT))
            case p.Create():
                yield from ((Right.CREATE, table.name) for table in step.tables)
            case p.Alter():
                yield Right.ALTER, step.table.name
            case p.AddConstraints():
                yield Right.ALTER, step.table.name
                yield from ((Right.REFERENCES, key.parent) for key in step.foreign_keys)
            case p.Copy():
                yield Right.SELECT, step.load.name
                yield from [(Right.TEMPORARY, step.load.name)] * step.temporary
            case p.AdvanceSequences():
                yield from ((Right.SEQUENCES, load.name) for load in step.loads)


def _rights(work: StepPlanner, steps: Sequence[p.Step]) -> Iterator[Finding]:
    state = work.state
    needed = list(_needed_rights(steps))
    needed += [right for load in work.loads.values() if work.swapping for right in swap_rights(load)]
    if work.spec.triggers == "disable":
        needed += [(Right.ALTER, name) for name, load in work.loads.items() if load.target.triggers]
    for grant in dict.fromkeys(state.grants[right] for right in needed if right in state.grants):
        yield _error(None, f"The account lacks a right. Run on the target: {grant}")
    users = ["creating tables"] * any(table.is_new for table in work.tables.values())
    users += ["append"] * any(x.mode is WriteMode.APPEND and not x.skips_present for x in work.loads.values())
    users += ["a cursor"] * any(load.cursor for load in work.loads.values())
    if users and state.ledger_grants:
        remedy = " ".join(state.ledger_grants if state.has_ledger else [work.dialect.ledger_setup(state.ledger)])
        yield _error(
            None,
            f"The ledger {state.ledger} is needed for {' and '.join(users)}, and the account can't "
            f"{'write' if state.has_ledger else 'create'} it. Set ledger_schema, or run on the target: {remedy}",
        )
