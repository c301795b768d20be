"""Names that we derive."""

from hashlib import blake2b
from typing import Final

from .schema import TableName

OWN_PREFIX: Final = "_streams_"
LEDGER: Final = f"{OWN_PREFIX}ledger"


def digest(*parts: object, length: int = 16) -> str:
    return blake2b("\0".join(map(str, parts)).encode(), digest_size=length // 2).hexdigest()


def cut(name: str, max_bytes: int) -> str:
    return name.encode()[:max_bytes].decode(errors="ignore")


def derived(*parts: str) -> str:
    """A stable name that fits every engine, and differs when any part does."""
    return f"{cut('_'.join(parts), 54)}_{digest(*parts, length=8)}"


def scratch_prefix(table: TableName) -> str:
    """How the names of a table's staging tables start. Whoever holds its lock may drop them."""
    return f"{OWN_PREFIX}{digest(table.name)}_"


def scratch(table: TableName, token: str) -> TableName:
    return TableName(table.schema, scratch_prefix(table) + token)
