"""Matches the columns that a change was logged with to the target's."""

from collections.abc import Sequence
from dataclasses import replace

from ..dialect import Dialect
from ..draft import make_drafts, resolve_columns
from ..errors import PolicyError, refusal
from ..findings import Severity
from ..job import Job
from ..plan import Load
from ..policies import SchemaPolicy
from ..schema import Column, index_on
from ..state import TargetState
from ..table_plan import TablePlanner
from .jobs import Captured, as_load, in_use, key_of, named


def bind(
    job: Job, captured: Captured, columns: Sequence[Column], state: TargetState, dialect: Dialect, *, validates: bool
) -> Load:
    """How changes that have these columns are written. Each value is checked, and with `validates` each type too."""
    item, now = captured
    spec, found = job.spec, state.tables[item.target].schema
    options = resolve_columns(item, now).table
    kept = []
    for logged in columns:
        known = now.by_name.get(logged.name)
        if logged.name in (options.columns or [logged.name]):
            # Only the catalog knows NOT NULL, and it may be ahead.
            column = known if known and known.type == logged.type else replace(known or logged, type=logged.type)
            # A log without DDL names a user's type, but not what that held at the time. Its values will tell.
            ours = found.column(logged.name) if validates and logged.needs else None
            if ours and ours.needs and ours.type.kind is logged.type.kind:
                column = replace(column, type=ours.type)
            kept.append(replace(column, nullable=False))
    names = {column.name for column in kept}
    key = options.primary_key or now.key
    if lacking := set(key_of(spec, item, now)) - names:
        raise PolicyError(
            f"{now.name}: a change lacks the key column {min(lacking)!r}. Name the table in full_refresh."
        )
    indexes = (index_on("", key, primary=True),) if key and set(key) <= names else ()
    table = replace(now, columns=tuple(kept), indexes=indexes, foreign_keys=(), checks=())
    types = {name: native for name, native in options.types.items() if name in names}
    item = replace(
        item, table=named(item, spec.mode_of(options), columns=None, primary_key=(), types=types), full_refresh=False
    )
    job = as_load(job, [item.table], schema_policy=SchemaPolicy.VALIDATE_EXISTING if validates else SchemaPolicy.IGNORE)
    drafts, _ = make_drafts(job.spec, [(item, table)])
    planner = TablePlanner(job, in_use(state), dialect, item, table, drafts[0])
    plan = planner.plan(dialect.design(drafts, state)[0][0], ())
    if errors := [str(finding) for finding in planner.findings if finding.severity is Severity.ERROR]:
        raise refusal(errors)
    assert plan.load
    return plan.load
