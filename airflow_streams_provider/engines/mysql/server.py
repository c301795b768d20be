"""What the design of tables depends on in a MySQL or MariaDB server."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...core.schema import TableName
from ...core.state import ServerFacts
from .types import LAST_SECOND


@dataclass(frozen=True)
class MySqlServerFacts(ServerFacts):
    collations: frozenset[str] = frozenset()
    # The table that has each foreign key, whose name must be unique in its database.
    constraint_owners: Mapping[TableName, TableName] = field(default_factory=dict)
    last_second: int = LAST_SECOND  # the latest Unix time that a TIMESTAMP holds
    replaces_tables: bool = False  # the task drops the tables that exist
