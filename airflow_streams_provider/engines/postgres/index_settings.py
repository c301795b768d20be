"""What an index has besides its definition, and must get back when it is rebuilt."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from ...core.schema import Index, TableName
from .session import PostgresSession
from .syntax import SYNTAX

# Each row is a statement for the time without the index, if one is needed, and the statement that restores a setting.
_SETTINGS: Final = """
SELECT found.* FROM pg_index JOIN pg_class c ON c.oid = indexrelid,
LATERAL (SELECT indrelid::regclass AS tab, indexrelid::regclass AS ind) names, LATERAL (
    -- A published table takes no updates without a replica identity.
    SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', tab),
        format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I', tab, relname) WHERE indisreplident
    UNION ALL SELECT NULL, format('ALTER TABLE %s CLUSTER ON %I', tab, relname) WHERE indisclustered
    UNION ALL SELECT NULL, format('ALTER INDEX %s SET (%s = %L)', ind, option_name, option_value)
        FROM pg_options_to_table(reloptions)
    UNION ALL SELECT NULL, format('ALTER INDEX %s SET TABLESPACE %I', ind, spcname) FROM pg_tablespace
        WHERE oid = reltablespace
    UNION ALL SELECT NULL, format('ALTER INDEX %s ALTER %s SET STATISTICS %s', ind, attnum, attstattarget)
        FROM pg_attribute WHERE attrelid = c.oid AND attstattarget >= 0
    UNION ALL SELECT NULL, format('COMMENT ON INDEX %s IS %L', ind, description) FROM pg_description
        WHERE classoid = c.tableoid AND objoid = c.oid
    UNION ALL SELECT NULL, format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, tab, description)
        FROM pg_constraint k JOIN pg_description ON classoid = k.tableoid AND objoid = k.oid
        WHERE conindid = c.oid AND contype <> 'f'
) found WHERE indexrelid = ANY (ARRAY[{names}]::regclass[])"""


class IndexSettings(NamedTuple):
    """The statements that carry the settings of some indexes over their rebuild."""

    before_drop: list[str]
    after_rebuild: list[str]


def read_index_settings(session: PostgresSession, table: TableName, indexes: Sequence[Index]) -> IndexSettings:
    names = [SYNTAX.table(TableName(table.schema, index.name)) for index in indexes]
    rows = session.rows(_SETTINGS.format(names=SYNTAX.literals(names)))
    return IndexSettings([before for before, _ in rows if before], [after for _, after in rows])
