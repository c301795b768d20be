"""What changes when a PostgreSQL table is truncated, altered or made anew, after which a cursor starts over."""

from collections.abc import Collection
from typing import Final

from ...core.schema import TableName
from .fragments import named_relations
from .session import PostgresSession
from .syntax import SYNTAX

# TRUNCATE, and an ALTER that rewrites the rows, give a table a new file. A new column gets a new number.
_VERSIONS: Final = f"""
WITH RECURSIVE read (oid) AS (
    SELECT c.oid FROM {named_relations("c")}
    UNION
    SELECT below.oid FROM read, LATERAL (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = read.oid
        UNION
        SELECT d.refobjid FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
        WHERE r.ev_class = read.oid AND r.ev_type = '1' AND d.refclassid = 'pg_class'::regclass
    ) below (oid)
)
SELECT c.relnamespace::regnamespace || '.' || c.relname, concat_ws(' ', c.oid,
    CASE WHEN c.relkind IN ('v', 'm') THEN pg_get_viewdef(c.oid) ELSE c.relfilenode::text END,
    (SELECT string_agg(attname, ' ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0))
FROM read JOIN pg_class c USING (oid) ORDER BY c.relispartition, c.oid DESC LIMIT 200"""


def table_versions(session: PostgresSession, names: Collection[TableName]) -> dict[str, str]:
    """A version for each of these tables, for the tables behind views, and for the newest partitions."""
    return dict(session.rows(_VERSIONS.format(names=SYNTAX.name_list(names))))
