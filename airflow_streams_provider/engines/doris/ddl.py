"""The statements that make and swap tables, and what a plan shows of each step."""

from collections.abc import Sequence
from typing import ClassVar

from ...core import plan as p
from ...core.dialect import Capabilities, Draft, Storage
from ...core.findings import Finding
from ...core.schema import Column, TableName, TableSchema
from ...core.state import TargetState
from .design import design, properties
from .session import OWN_PREFIX, DorisSyntax
from .settings import Settings
from .types import parse_type


class DorisDialect(DorisSyntax):
    capabilities: ClassVar = Capabilities(storage=Storage.BULK_LOADS, advances_sequences=False, own_prefix=OWN_PREFIX)

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def design(self, drafts: Sequence[Draft], state: TargetState) -> tuple[list[TableSchema], list[Finding]]:
        drafts = [draft.with_enums(()) for draft in drafts]  # Doris has none
        designs = [design(draft, self._settings, exists=draft.table.name in state.tables) for draft in drafts]
        return [table for table, _ in designs], [finding for _, findings in designs for finding in findings]

    def bare(self, table: TableSchema) -> TableSchema:
        """A table has its one key from the start, so nothing is added after the rows."""
        return table

    def soft_delete_column(self, name: str) -> Column:
        return Column(name, parse_type("datetime(6)"))

    def can_alter(self, before: Column, after: Column) -> bool:
        return False

    def translate_filter(self, where: str, source: TableSchema, target: TableSchema) -> str | None:
        return None

    def is_null(self, table: TableSchema, column: str, *, negated: bool = False) -> str | None:
        return None

    def create_staging(self, swap: p.Swap) -> str:
        definition = swap.table.options if swap.created else f"LIKE {self.table(swap.table.name)}"
        return f"CREATE TABLE {self.table(swap.staged)} {definition}"

    def swap(self, staged: TableName, table: TableName, *, replaces: bool) -> str:
        """Gives the staging table the table's name. With `replaces`, the same statement drops the old table."""
        if not replaces:
            return f"ALTER TABLE {self.table(staged)} RENAME {self.quote(table.name)}"
        replacement = f"REPLACE WITH TABLE {self.quote(staged.name)} PROPERTIES ('swap' = 'false')"
        return f"ALTER TABLE {self.table(table)} {replacement}"

    def statements(self, step: p.Step) -> list[str]:
        match step:
            case p.CreateStaging():
                return list(map(self.create_staging, step.swaps))
            case p.Publish():
                return [self.swap(one.staged, one.table.name, replaces=one.retired is not None) for one in step.swaps]
            case p.RunSql():
                return [step.sql]
        return []

    def ledger_setup(self, name: TableName) -> str:
        columns = "`subject` varchar(32) NOT NULL, `entry` varchar(32) NOT NULL, `content` string NOT NULL"
        return (
            f"CREATE TABLE IF NOT EXISTS {self.table(name)} ({columns}) ENGINE=OLAP UNIQUE KEY (`subject`, `entry`) "
            f"DISTRIBUTED BY HASH (`subject`) BUCKETS 1 {properties(self._settings, keyed=True)}"
        )
