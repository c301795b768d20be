"""The statements that make and swap tables, and what a plan shows of each step."""

from collections.abc import Sequence
from typing import ClassVar

from ...core import plan as p
from ...core.bulk_policies import replaces_all
from ...core.dialect import Capabilities, Draft
from ...core.findings import Finding
from ...core.names import digest
from ...core.schema import Column, TableName, TableSchema
from ...core.state import TargetState
from .design import design, properties
from .session import OWN_PREFIX, DorisSyntax
from .settings import Settings
from .types import parse_type


def staging_table(table: TableName, token: str = "") -> TableName:
    """With no token, how the names of all the table's stand-ins start."""
    return TableName(table.schema, f"{OWN_PREFIX}{digest(table.name)}_{token}")


class DorisDialect(DorisSyntax):
    # No table is dropped or emptied: a stand-in takes its place at the commit.
    capabilities: ClassVar = Capabilities(
        transactional_ddl=True, truncates=False, checks_references_late=True, only_loads=True
    )

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def design(self, drafts: Sequence[Draft], state: TargetState) -> tuple[list[TableSchema], list[Finding]]:
        designs = [design(draft, self._settings, exists=draft.table.name in state.tables) for draft in drafts]
        return [table for table, _ in designs], [finding for _, findings in designs for finding in findings]

    def bare(self, table: TableSchema) -> TableSchema:
        return table

    def stamp_column(self, name: str) -> Column:
        return Column(name, parse_type("datetime(6)"))

    def can_alter(self, before: Column, after: Column) -> bool:
        return False

    def translate_filter(self, where: str, source: TableSchema, target: TableSchema) -> str | None:
        return None

    def create(self, name: TableName, table: TableSchema) -> str:
        return f"CREATE TABLE {self.table(name)} {table.options}"

    def create_like(self, name: TableName, table: TableName) -> str:
        return f"CREATE TABLE {self.table(name)} LIKE {self.table(table)}"

    def swap(self, staged: TableName, table: TableName, *, replaces: bool) -> str:
        if not replaces:
            return f"ALTER TABLE {self.table(staged)} RENAME {self.quote(table.name)}"
        replacement = f"REPLACE WITH TABLE {self.quote(staged.name)} PROPERTIES ('swap' = 'false')"
        return f"ALTER TABLE {self.table(table)} {replacement}"

    def statements(self, step: p.Step) -> list[str]:
        match step:
            case p.Create():
                return [self.create(table.name, table) for table in step.tables]
            case p.Copy() if replaces_all(step.load):
                staged, name = staging_table(step.load.name, "new"), step.load.name
                return [self.create_like(staged, name), self.swap(staged, name, replaces=True)]
            case p.RunSql():
                return [step.sql]
        return []

    def ledger_setup(self, name: TableName) -> str:
        columns = "`subject` varchar(32) NOT NULL, `entry` varchar(32) NOT NULL, `content` string NOT NULL"
        return (
            f"CREATE TABLE IF NOT EXISTS {self.table(name)} ({columns}) ENGINE=OLAP UNIQUE KEY (`subject`, `entry`) "
            f"DISTRIBUTED BY HASH (`subject`) BUCKETS 1 {properties(self._settings, keyed=True)}"
        )
