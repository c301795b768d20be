"""Finds a masked or excluded column whose values may be about to arrive under another name."""

from collections.abc import Collection, Mapping

from ..findings import Finding
from ..mask_changes import check_renamed, may_expose
from ..table_job import TableJob
from .definition import Definition, TableMarkers
from .shaping import Shaping, covered_among


def renamed_secret(then: Definition, job: TableJob, markers: TableMarkers) -> Finding | None:
    """The error of a table whose catalog, which has these markers, shows such a column."""
    shaping = then.shaping or Shaping()
    if not (job.mask_rules or shaping.has_secrets):
        return None
    before = shaping.source_columns or then.columns.keys()
    vanished = check_renamed(
        job.target,
        job.mask_rules,
        covered_before=covered_among(before, shaping, job),
        all_before=before,
        all_now=job.source.by_name,
        copied_now=_plain_columns(job),
    )
    # A renamed column does not vanish if another takes its old name.
    names_then = {column.number: name for name, column in then.marks.columns.items()}
    by_number = {name: [names_then[c.number]] for name, c in markers.columns.items() if c.number in names_then}
    return vanished or _exposed_by_rename({**shaping.earlier_names, **by_number}, shaping, job)


def _exposed_by_rename(earlier_names: Mapping[str, Collection[str]], shaping: Shaping, job: TableJob) -> Finding | None:
    """An error if a column that is copied as it is once had a covered name."""
    for name in _plain_columns(job):
        if covered := covered_among([old for old in earlier_names.get(name, ()) if old != name], shaping, job):
            problem = f"The source has renamed {covered[0]!r}, which was masked or excluded, to {name!r}, which is not."
            return may_expose("masked_column_renamed", job.target, problem)
    return None


def _plain_columns(job: TableJob) -> list[str]:
    return [
        column.name for column in job.columns.sources if not (column.computed or job.mask_rules.settles(column.name))
    ]
