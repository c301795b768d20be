"""What `partition_by` does to a lake table that exists. Without the option, a table keeps its partitions."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC

from ..findings import Finding, drift
from ..partitions import partitions
from ..plan import Action, TablePlan
from ..policies import SchemaPolicy
from ..remedies import Remedy
from ..schema import TableSchema
from .table_context import TableContext


def with_partitioning(table: TableContext, plan: TablePlan) -> TablePlan:
    """Under `evolve`, the table gets the partitions that the stream asks for."""
    task = table.task
    may_evolve = task.policy is SchemaPolicy.EVOLVE and task.applies_policy
    if not (may_evolve and _differs(table, plan.target)):
        return plan
    levels = partitions(table.wanted.partition_by, plan.target, UTC)
    return replace(plan, target=replace(plan.target, partition_by=tuple(map(str, levels))), action=Action.EVOLVE)


def compare_partitioning(table: TableContext, found: TableSchema) -> Iterator[Finding]:
    if not _differs(table, found):
        return
    has = f"is partitioned by {', '.join(found.partition_by)}" if found.partition_by else "has no partitions"
    problem = f"The table {has}, and stays so, though partition_by is {', '.join(table.wanted.partition_by)}."
    evolve = {"schema_policy": SchemaPolicy.EVOLVE}
    yield drift(
        "partitioning_differs",
        found.name,
        problem,
        Remedy("use evolve to rewrite it", evolve, mode="load"),
        Remedy("use evolve with full_refresh to rewrite it", mode="cdc"),
    )


def _differs(table: TableContext, found: TableSchema) -> bool:
    def spelled(of: TableSchema) -> list[str]:
        return [level.casefold() for level in of.partition_by]

    return bool(table.wanted.partition_by) and spelled(table.wanted) != spelled(found)
