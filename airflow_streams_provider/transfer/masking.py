"""Refuses a rule of `exclude_columns` or `mask` that matches no column, before any row is read."""

from collections.abc import Mapping, Sequence

from ..core.errors import ConfigError
from ..core.job import Job
from ..core.listing import Listing, TableFinder
from ..core.mask_selection import unmatched_problem, unmatched_rules
from ..core.masking import MaskRule
from ..core.planning.mask_record import remembered_columns
from ..core.schema import TableSchema
from ..core.state import TableHistory, TargetState
from ..core.table_job import TableJob
from ..core.table_request import TableRequest
from ..engines.base import Source, SqlDatabase


def check_rules(
    job: Job, source: Source, listing: Listing, selected: Sequence[TableRequest], described: Sequence[TableSchema]
) -> None:
    pairs = list(zip(selected, described, strict=True))
    unmatched = unmatched_rules((item.mask_rules, table.by_name) for item, table in pairs)
    # A delivery without records can't show whether a rule would match, and has no value to let through.
    unknown = {rule for item, table in pairs if table.borrows_columns for rule in item.mask_rules.rules}
    unmatched = {rule: columns for rule, columns in unmatched.items() if rule not in unknown}
    # Tasks that are mapped over tables share the stream's rules, and none knows the tables of the others.
    if job.attempt.is_mapped and isinstance(source, SqlDatabase) and any(rule.table is None for rule in unmatched):
        elsewhere = _all_columns(source, listing)
        for rule in [rule for rule in unmatched if rule.table is None]:
            unmatched[rule] |= elsewhere
            if any(map(rule.matches, elsewhere)):
                del unmatched[rule]
    _refuse(unmatched)


def check_rules_of_changes(table: TableJob, state: TargetState) -> None:
    """A batch of given changes may lack any column, so a rule may also match one that an earlier batch had."""
    earlier = remembered_columns(state.records.get(table.target, TableHistory()))
    _refuse(unmatched_rules([(table.mask_rules, {*table.source.by_name, *earlier})]))


def _refuse(unmatched: Mapping[MaskRule, set[str]]) -> None:
    if unmatched:
        raise ConfigError("\n".join(unmatched_problem(rule, columns) for rule, columns in unmatched.items()))


def _all_columns(source: Source, listing: Listing) -> set[str]:
    readable = [relation for relation in TableFinder(listing).discovered() if relation.visible and not relation.grant]
    tables = source.describe([TableRequest(source=relation, target=relation.name) for relation in readable])
    return {name for table in tables for name in table.by_name}
