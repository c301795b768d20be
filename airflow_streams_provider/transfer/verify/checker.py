"""Opens a snapshot of each side, and compares the selected tables in them."""

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace

from ...core.errors import StreamError, refusal
from ...core.inheritance import unselected_target_children
from ...core.job import Job
from ...core.plan import Phase
from ...core.schema import TableName, TableSchema
from ...core.selection import Selected, select_tables
from ...core.state import TableHistory, TargetState
from ...core.table_request import TableRequest
from ...core.verification import TableVerification, Verification
from ...core.wording import counted
from ...engines.base import Source, Target
from ...engines.schemaless import Expected, Rejects, SchemalessSource
from ..connections import Connections
from ..ledger import Ledger
from ..progress import Progress
from .audit import misjudged_rows
from .comparison import Comparison, Side
from .scope import Scope, Scoper
from .tally import Tally


def verify(job: Job, connections: Connections, progress: Progress) -> Verification:
    started, progress.phase = time.monotonic(), Phase.VERIFY
    with ExitStack() as stack:
        source = stack.enter_context(connections.source())
        listing = source.list_tables()
        with connections.target() as target:
            scoper = Scoper(job.task, target.dialect, target.naming())
            selected, warnings = select_tables(job.spec, listing, scoper.naming)
            with _snapshot(job, connections, progress, source, selected) as caveats:
                progress.start("Comparing schemas")
                state = _inspect(job, target, selected)
                _refuse_own_sources(connections, target, selected)
                copies = _open_copies(stack, connections, scoper, state, selected)
        if isinstance(source, SchemalessSource):
            kept = {name: Expected(table.schema) for name, table in state.tables.items()}
            source.expect(kept, job.spec.max_bad_rows)
        tables = []
        for item, table in zip(selected, source.describe(selected), strict=True):
            record = state.records.get(item.target, TableHistory())
            scope = scoper.scope(job.resolve(item, table), copies.tables.get(item.target), record)
            name = table.name.name if table.name.schema == listing.default_schema else str(table.name)
            ours = Side(source, scope.source, scope.spellers(of_source=True), Rejects(job.spec.max_bad_rows))
            reader = copies.reader if item.target in copies.readable else None
            scope = replace(scope, problems=(*scope.problems, *misjudged_rows(scope, reader, connections)))
            tables.append(_compare(name, item.target, scope, ours, copies, connections, progress))
        warnings += caveats
        for end in (source, copies.reader):
            warnings += end.warnings if isinstance(end, SchemalessSource) else []
    equal, seconds = all(table["equal"] for table in tables), round(time.monotonic() - started, 3)
    return Verification(equal=equal, tables=tables, warnings=warnings, seconds=seconds)


def _snapshot(
    job: Job, connections: Connections, progress: Progress, source: Source, selected: Sequence[Selected]
) -> AbstractContextManager[list[str]]:
    """Opens the source's. The target's is to be opened inside. Gives warnings."""
    if job.spec.mode == "cdc":
        from ..cdc.entry import level_with_source

        return level_with_source(job, connections, progress, source, selected)
    source.open_snapshot(selected)
    return nullcontext([])


def _inspect(job: Job, target: Target, selected: Sequence[Selected]) -> TargetState:
    names = [item.target for item in selected]
    target.lock([], job.request)
    state = target.inspect(names, [], job.request)
    if job.task.is_verified:  # the write's own plan has looked for inherited rows
        return Ledger(job.task, target, state, names).with_history()
    inherited = (unselected_target_children(found.schema, names, job.task.excluded) for found in state.tables.values())
    if problems := [str(finding) for finding in inherited if finding]:
        raise refusal(problems)
    return state


def _refuse_own_sources(connections: Connections, target: Target, selected: Sequence[Selected]) -> None:
    """A table equals itself, which would pass for proof of a copy."""
    fold = target.naming().fold
    namesakes = [i for i in selected if not i.query and [*map(fold, i.source.name)] == [*map(fold, i.target)]]
    if namesakes:
        with connections.source() as probe:  # asking may tie a source to the target's connection
            if probe.is_in(target):
                remedy = "Set another target, schema or target_name."
                raise refusal([f"{namesakes[0].target}: The source and the target are the same table. {remedy}"])


@dataclass(frozen=True)
class _Copies:
    """The target's tables, as a source."""

    reader: Source | None
    tables: Mapping[TableName, TableSchema]
    readable: frozenset[TableName] = frozenset()  # the others are folders with no rows


def _open_copies(
    stack: ExitStack, connections: Connections, scoper: Scoper, state: TargetState, selected: Sequence[Selected]
) -> _Copies:
    tables = {name: table.schema for name, table in state.tables.items()}
    is_database, fold = scoper.dialect.capabilities.matches_keys, scoper.naming.fold
    names = [name for name, table in state.tables.items() if is_database or table.has_rows] + list(state.others)
    if not names:
        return _Copies(None, tables)
    reader = stack.enter_context(connections.target_as_source())
    relations = reader.list_tables().relations
    by_name = {tuple(map(fold, relation.name)): relation for relation in relations}
    found = {name: by_name[folded] for name in names if (folded := tuple(map(fold, name))) in by_name}
    if not (is_database or found) and len(relations) == len(selected) == 1:  # a lone file goes by its own name
        found = {names[0]: relations[0]}
    if denied := [
        f"The account may not read {r.name}. Run on the target: {r.grant}" for r in found.values() if r.grant
    ]:
        raise refusal(denied)
    items = [TableRequest(source=relation, target=name) for name, relation in found.items()]
    reader.open_snapshot(items)
    return _Copies(reader, tables | dict(zip(found, reader.describe(items), strict=True)), frozenset(found))


def _check(connections: Connections) -> None:
    if connections.cancelled:
        raise StreamError("The run was stopped.")


def _compare(
    name: str,
    target: TableName,
    scope: Scope,
    ours: Side,
    copies: _Copies,
    connections: Connections,
    progress: Progress,
) -> TableVerification:
    started, problems = time.monotonic(), list(scope.problems)
    theirs = Side(copies.reader if target in copies.readable else None, scope.target, scope.spellers(of_source=False))
    if target in copies.tables and scope.source.columns:
        tally = Comparison(scope, ours, theirs, progress, lambda: _check(connections)).run()
    else:
        problems += ["the target has no such table"] * (target not in copies.tables)
        tally = Tally(scope)
        tally.counts["missing"] = ours.count()
        tally.counts["extra"] = theirs.count()
    # What the write set aside, beyond what the source sets aside as it is read, is known to be absent or outdated.
    if not tally.counts["extra"] and tally.counts.total() <= scope.rejected - len(ours.rejects.rows):
        tally = Tally(scope)
    if (bad := ours.rejects.rows) and not scope.follows_write:
        first = f"{bad[0].place}, {bad[0].position}"
        problems.append(f"the source has {counted(len(bad), 'bad row')} that no load copies; the first is {first}")
    if scope.unconfined and tally.counts["extra"]:
        problems.append(f"the extra rows may lie outside {scope.unconfined}")
    return TableVerification(
        name=name,
        target=str(target),
        equal=not (problems or tally.counts.total()),
        rows_source=ours.rows or 0,
        rows_target=theirs.rows or 0,
        missing=tally.counts["missing"],
        extra=tally.counts["extra"],
        differing=tally.counts["differing"],
        columns=dict(+tally.columns),
        examples=tally.examples,
        problems=problems,
        seconds=round(time.monotonic() - started, 3),
    )
