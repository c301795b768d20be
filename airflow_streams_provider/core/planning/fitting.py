"""Leaves out of each finding the remedies that would not work for this stream and this target."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ..dialect import Capabilities, Storage
from ..findings import Finding
from ..modes import KeyUse, rules_of
from ..policies import SchemaPolicy
from ..remedies import Remedy
from ..schema import TableName
from ..state import TargetState
from ..table_job import TableJob
from ..task import Task
from .lake_remedies import for_a_lake


def with_fitting_remedies(
    findings: Iterable[Finding], task: Task, jobs: Mapping[TableName, TableJob], state: TargetState, can: Capabilities
) -> list[Finding]:
    def fitted(finding: Finding) -> Finding:
        if can.storage is Storage.LAKE_TABLES:
            finding = for_a_lake(finding)
        if not finding.remedies:
            return finding
        table = jobs.get(finding.table) if finding.table else None
        options_allow = table.allows if table else task.allows
        kept = (remedy for remedy in finding.remedies if _target_allows(remedy, state, can) and options_allow(remedy))
        return replace(finding, remedies=tuple(kept))

    return list(map(fitted, findings))


def _target_allows(remedy: Remedy, state: TargetState, can: Capabilities) -> bool:
    policy, is_protected = remedy.sets.get("schema_policy"), state.protected
    if policy == SchemaPolicy.DROP_AND_RECREATE and is_protected:
        return False
    if policy == SchemaPolicy.EVOLVE and not can.evolves:
        return False
    if "write_mode" not in remedy.sets:
        return True
    mode = rules_of(str(remedy.sets["write_mode"]))
    if mode.key is KeyUse.REQUIRED and not can.matches_keys:
        return False
    return not (mode.is_destructive and is_protected)
