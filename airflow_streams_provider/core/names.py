"""Names that we derive."""

import re
from collections.abc import Iterable
from hashlib import blake2b
from typing import Final
from urllib.parse import unquote

from .schema import TableName

OWN_PREFIX: Final = "_streams_"
LEDGER: Final = f"{OWN_PREFIX}ledger"
_LONGEST: Final = 120  # bytes of a name, so that a key and a value fit one folder's 255


def digest(*parts: object, length: int = 16) -> str:
    return blake2b("\0".join(map(str, parts)).encode(), digest_size=length // 2).hexdigest()


def cut(name: str, max_bytes: int) -> str:
    return name.encode()[:max_bytes].decode(errors="ignore")


def derived(*parts: str) -> str:
    """A stable name that fits every engine, and differs when any part does."""
    return f"{cut('_'.join(parts), 54)}_{digest(*parts, length=8)}"


def path_name(text: str) -> str:
    """Any text as one step of a path, which no reader takes for a pattern, a partition or a hidden file."""

    def encode(found: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in found[0].encode())

    name = re.sub(r"^[._]|\.\Z|[^\w.-]", encode, text)
    if len(name.encode()) <= _LONGEST:
        return name
    return f"{cut(name, _LONGEST - 17).partition('%')[0]}~{digest(text)}"


def delta_folder(table: str) -> str:
    """As `path_name`, but with ~ for %. Delta's readers take a path for a URL, and many decode it once too often."""
    return path_name(table).replace("%", "~")


def delta_table(folder: str) -> str:
    """The table whose folder this is. One that another program named is its table's name as it stands."""
    name = unquote(folder.replace("~", "%"))
    return name if delta_folder(name) == folder else folder


def staging_prefix(table: TableName, own_prefix: str = OWN_PREFIX) -> str:
    """How the names of a table's staging tables start. Whoever holds its lock may drop them."""
    return f"{own_prefix}{digest(table.name)}_"


def staging_tables(found: Iterable[TableName], tables: Iterable[TableName]) -> frozenset[TableName]:
    """Of the names found in a catalog, those that writers of these tables made."""
    prefixes = {(table.schema, staging_prefix(table)) for table in tables}
    size = len(staging_prefix(TableName("", "")))
    return frozenset(name for name in found if (name.schema, name.name[:size]) in prefixes)


def staging_name(table: TableName, token: str, own_prefix: str = OWN_PREFIX) -> TableName:
    return TableName(table.schema, staging_prefix(table, own_prefix) + token)


def split_name(name: str) -> tuple[str | None, str]:
    """Read `table` or `schema.table`. Double quotes keep a dot inside a name."""
    match = re.fullmatch(r'(?:("[^"]+"|[^."]+)\.)?(.+)', name, re.DOTALL)
    assert match
    schema, table = (part and re.sub(r'^"([^"]+)"$', r"\1", part) for part in match.groups())
    return schema, table


def wildcard_pattern(text: str) -> re.Pattern[str]:
    """The pattern in which `*` stands for any characters, and `?` for one."""
    return re.compile(re.escape(text).replace(r"\*", ".*").replace(r"\?", "."), re.DOTALL)


def standard_quoted(name: str) -> str:
    """A name as standard SQL quotes it."""
    return '"' + name.replace('"', '""') + '"'


def is_duckdb_path(name: str) -> bool:
    """Whether what stands in the place of a connection's id is the path of a DuckDB file."""
    return name.lower().endswith(".duckdb") and "://" not in name
