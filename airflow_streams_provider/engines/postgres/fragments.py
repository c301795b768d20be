"""Pieces of SQL that several queries of the catalog share. What is in braces is filled in with `str.format`."""

from collections.abc import Iterable
from typing import Final

FIRST_USER_OID: Final = 16384  # lower ones are those of built-in objects
USER_SCHEMAS: Final = "n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'"

# Each table of `oids` as `root`, with itself and each of its partitions as `member`.
MEMBERS: Final = """(SELECT root, relid::oid AS member FROM unnest(ARRAY[{oids}]::oid[]) root, pg_partition_tree(root)
    UNION SELECT root, root FROM unnest(ARRAY[{oids}]::oid[]) root) members"""

# From PostgreSQL 18, a constraint `k` may be NOT ENFORCED. It then says nothing about any row, and never cascades.
ENFORCED: Final = "(k.convalidated OR to_jsonb(k)->>'conenforced' IS DISTINCT FROM 'false')"
HAS_PERIOD: Final = "coalesce(to_jsonb(k)->>'conperiod' = 'true', false)"

# Of a row of pg_sequence, as CREATE SEQUENCE takes them.
SEQUENCE_OPTIONS: Final = """concat('INCREMENT ', seqincrement, ' MINVALUE ', seqmin, ' MAXVALUE ', seqmax,
    ' START ', seqstart, ' CACHE ', seqcache, CASE WHEN seqcycle THEN ' CYCLE' END)"""


def named_relations(alias: str) -> str:
    """A FROM item with each relation of `{names}`, a `name_list`: its name as `given`, and its schema as `n`."""
    return f"""{{names}} given JOIN pg_namespace n ON n.nspname = given.schema
    JOIN pg_class {alias} ON {alias}.relnamespace = n.oid AND {alias}.relname = given.name"""


def named_tables_and_partitions(*, leaves_only: bool) -> str:
    """Like `named_relations`: each table as `r`, with itself and each of its partitions as `c`."""
    where = " WHERE isleaf" if leaves_only else ""
    return f"""{named_relations("r")},
    LATERAL (SELECT relid::oid FROM pg_partition_tree(r.oid){where} UNION SELECT r.oid) member
    JOIN pg_class c ON c.oid = member.relid"""


def oid_list(oids: Iterable[int]) -> str:
    """The contents of `IN (...)`. If there are no OIDs, it matches nothing."""
    return ", ".join(map(str, oids)) or "0"
