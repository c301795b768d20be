"""The one place where policies are decided: (source, target, options) in, plan out."""

from collections.abc import Sequence
from dataclasses import replace

from .bulk_policies import check_bulk
from .dialect import Dialect
from .draft import make_drafts, resolve_columns
from .file_policies import check_files, refuse_row_work
from .findings import Finding, Severity
from .job import Job
from .left_behind import check_left_behind
from .plan import Plan, Step
from .prefill import check_split, with_parallel_staging
from .safety import check_safety, collateral, destruction
from .schema import TableSchema
from .selection import Selected
from .state import TargetState
from .steps import StepPlanner
from .table_plan import TablePlanner


def make_plan(
    job: Job,
    sources: Sequence[tuple[Selected, TableSchema]],
    state: TargetState,
    dialect: Dialect,
    warnings: Sequence[str] = (),
    creation_warnings: Sequence[str] = (),
) -> Plan:
    sources = [(resolve_columns(item, source), source) for item, source in sources]
    to_files = not dialect.capabilities.changes_rows
    if to_files:
        refuse_row_work(job, [item for item, _ in sources])
    drafts, draft_findings = make_drafts(job.spec, sources)
    designs, design_findings = dialect.design(drafts, state)
    findings = [Finding(Severity.WARNING, None, warning) for warning in warnings]
    if state.read_only:
        remedy = "Point the connection at a server that takes writes."
        findings.append(Finding(Severity.ERROR, None, f"The target {job.spec.target} is read-only. {remedy}"))
    if job.spec.write_sql and len(sources) > 1:
        findings.append(Finding(Severity.ERROR, None, "write_sql takes the rows of one table. Name it in tables."))

    # A foreign key to a table that is copied in part is not ours to create, nor to miss.
    whole = {item.target for item, _ in sources if not (item.table.where or item.table.window or item.table.query)}
    tables = []
    for (item, source), draft, wanted in zip(sources, drafts, designs, strict=True):
        planner = TablePlanner(job, state, dialect, item, source, draft)
        tables.append(planner.plan(wanted, whole))
        findings += planner.findings
        findings += check_files(job, state, tables[-1], wanted) if to_files else ()
        if not source.transactional and job.plans_rows:
            unsafe = "The source's storage engine has no snapshots, so it is read as it stands at that moment."
            findings.append(Finding(Severity.WARNING, item.target, unsafe))

    # What a copy would lack matters only when it is made.
    new = {table.name for table in tables if table.is_new}
    findings += [f for f in (*draft_findings, *design_findings) if f.table in new or f.severity is Severity.ERROR]
    findings += [Finding(Severity.WARNING, None, warning) for warning in creation_warnings if new]

    work = StepPlanner(job, state, dialect, tables)
    if lost := {name for name, x in work.loads.items() if name in work.emptied and x.cursor and x.cursor.position}:
        # A cascade takes the rows that these cursors have passed.
        afresh = [(replace(item, full_refresh=True) if item.target in lost else item, of) for item, of in sources]
        return make_plan(job, afresh, state, dialect, warnings, creation_warnings)
    steps: tuple[Step, ...] = tuple(work.steps())
    findings += check_safety(work, steps)
    findings += [finding for load in work.loads.values() for finding in check_left_behind(load, work.can)]
    if dialect.capabilities.only_loads:
        findings += check_bulk(job, state, [item for item, _ in sources], tables)
    findings += check_split(work) if job.split else ()
    if job.spec.fail_on_warning:
        findings = [_as_error(finding) if finding.severity is Severity.DRIFT else finding for finding in findings]
    destroys = (*destruction(work), *dict.fromkeys(collateral(work)))
    return Plan(tuple(tables), tuple(dict.fromkeys(findings)), with_parallel_staging(work, steps), destroys)


def _as_error(finding: Finding) -> Finding:
    return replace(
        finding, severity=Severity.ERROR, problem=f"{finding.message} (fail_on_warning is set.)", remedies=()
    )
