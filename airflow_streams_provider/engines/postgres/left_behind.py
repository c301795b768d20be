"""What a source's tables have, or their values name, that no copy carries."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Final

from ...core.remedies import Remedy
from ...core.schema import Column, Dependency, LeftBehind
from ...core.types import DataType
from .fragments import oid_list
from .session import PostgresSession
from .syntax import SYNTAX

_NAMED_ROWS: Final = 10  # of an extension's table, in a warning
_NAMES_AN_OBJECT: Final = re.compile(
    r"reg(class|collation|config|dictionary|namespace|oper|operator|proc|procedure|role|type)|aclitem"
)

_FEATURES: Final = """
SELECT c.oid, found.* FROM pg_class c, LATERAL (
    SELECT 'grant to ' || string_agg(DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE pg_get_userbyid(grantee) END, ', ')
        FROM (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = c.oid) lists, aclexplode(relacl)
        WHERE grantee <> relowner AND pg_get_userbyid(grantee) <> current_user HAVING count(*) > 0
    UNION ALL SELECT 'storage parameter ' || option_name FROM pg_options_to_table(reloptions) WHERE relkind = 'r'
    UNION ALL SELECT 'setting UNLOGGED' WHERE relpersistence = 'u'
    UNION ALL SELECT 'place in tablespace ' || spcname FROM pg_tablespace WHERE oid = reltablespace
    UNION ALL SELECT 'policy ' || polname FROM pg_policy WHERE polrelid = c.oid
    UNION ALL SELECT 'statistics object ' || stxname FROM pg_statistic_ext WHERE stxrelid = c.oid
    UNION ALL SELECT 'security label of ' || pg_describe_object(classoid, objoid, objsubid) FROM pg_seclabel
        WHERE classoid = c.tableoid AND objoid = c.oid
    UNION ALL SELECT 'invalid index ' || indexrelid::regclass FROM pg_index WHERE indrelid = c.oid AND NOT indisvalid
    UNION ALL SELECT 'disabled trigger ' || tgname FROM pg_trigger
        WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled NOT IN ('O', 'A')
    UNION ALL SELECT 'disabled rule ' || rulename FROM pg_rewrite
        WHERE ev_class = c.oid AND ev_enabled NOT IN ('O', 'A')
    UNION ALL SELECT 'NOT VALID check ' || conname || ' of domain ' || contypid::regtype
        FROM pg_attribute JOIN pg_constraint ON contypid = atttypid WHERE attrelid = c.oid AND NOT convalidated
    UNION ALL SELECT 'collation of field ' || field.attname || ' of type ' || t.oid::regtype
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid JOIN pg_attribute field ON field.attrelid = t.typrelid
        JOIN pg_type held ON held.oid = field.atttypid
        WHERE a.attrelid = c.oid AND field.attcollation <> held.typcollation
    UNION ALL SELECT 'storage setting of column ' || attname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE attrelid = c.oid AND relkind = 'r' AND attnum > 0 AND attstorage <> typstorage
    UNION ALL SELECT 'comment on ' || pg_describe_object(classoid, objoid, 0) FROM pg_description JOIN (
            SELECT tableoid, oid FROM pg_constraint WHERE conrelid = c.oid
            UNION ALL SELECT c.tableoid, indexrelid FROM pg_index WHERE indrelid = c.oid
        ) part (class, object) ON classoid = class AND objoid = object
    UNION ALL SELECT 'sequence ' || objid::regclass || ', which no default uses,'
        FROM pg_depend d JOIN pg_sequence ON classid = c.tableoid AND seqrelid = objid
        WHERE refclassid = c.tableoid AND refobjid = c.oid AND deptype = 'a' AND NOT EXISTS (
            SELECT FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND refclassid = c.tableoid
            AND refobjid = d.objid)
) found WHERE c.oid IN ({oids})"""

# An extension marks the tables in which users may add rows, and says which rows are theirs.
_EXTENSION_TABLES: Final = """
SELECT extname, config::regclass::text, condition, quote_ident(attname)
FROM pg_extension, unnest(extconfig, extcondition) AS marked (config, condition)
JOIN pg_attribute ON attrelid = config AND attnum = 1 JOIN pg_class c ON c.oid = config
WHERE extname IN ({names}) AND relkind = 'r' AND has_table_privilege(config, 'SELECT')
    AND has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(config)"""


def uncopied_features(session: PostgresSession, tables: Collection[int]) -> dict[int, list[str]]:
    """What these tables have that no copy carries, by the OID of their table."""
    found = defaultdict(list)
    for oid, feature in session.rows(_FEATURES.format(oids=oid_list(tables))):
        found[oid].append(feature)
    return found


class OutsideValues:
    """Says, for any of these columns, what its values name outside their table."""

    def __init__(self, session: PostgresSession, columns: Sequence[Column]) -> None:
        holds_oids = any("oid" in _built_from(column.type) for column in columns)
        self._has_large_objects = holds_oids and session.value("SELECT EXISTS (TABLE pg_largeobject_metadata)")
        self._added_rows = _added_rows(session, {name for column in columns for name in _extensions(column.needs)})

    def noted(self, column: Column) -> Column:
        """The column, with a note in `left_behind` if it needs one."""
        note = self._note(column)
        return replace(column, left_behind=note) if note else column

    def _note(self, column: Column) -> LeftBehind | None:
        types = list(_built_from(column.type))
        if self._has_large_objects and "oid" in types:
            return LeftBehind(
                "may name large objects, which are not copied: only their numbers are.",
                Remedy(f"to copy their bytes, select lo_get({SYNTAX.quote(column.name)}) in a query", uses="query"),
            )
        if named := next(filter(_NAMES_AN_OBJECT.fullmatch, types), None):
            return LeftBehind(
                f"({named}) names objects of the source, which are not copied with it. A PostgreSQL target that "
                "lacks one fails the write.",
                Remedy(f"to copy just the names, set types={{{column.name!r}: 'text'}}", uses="types"),
            )
        if tables := [table for name in _extensions(column.needs) for table in self._added_rows.get(name, ())]:
            return LeftBehind(
                f"may depend on rows that were added to {' and '.join(dict.fromkeys(tables))}, which are not copied.",
                Remedy("add them to the target"),
            )
        return None


def _added_rows(session: PostgresSession, extensions: Collection[str]) -> dict[str, list[str]]:
    """For each extension, its tables to which users have added rows, each with the first few keys."""
    found: dict[str, list[str]] = defaultdict(list)
    if not extensions:
        return found
    for extension, table, condition, key in session.rows(_EXTENSION_TABLES.format(names=SYNTAX.literals(extensions))):
        added = f"SELECT {key}::text FROM (SELECT * FROM {table} {condition}) added ORDER BY added.{key}"
        keys = [str(value) for (value,) in session.rows(f"{added} LIMIT {_NAMED_ROWS + 1}")]
        if len(keys) > _NAMED_ROWS:
            keys[-1] = "..."
        if keys:
            found[extension].append(f"{table} ({key} {', '.join(keys)})")
    return found


def _built_from(of: DataType) -> Iterator[str]:
    """The name of a type, and of all that it holds."""
    yield of.base
    for member in of.members:
        yield from _built_from(member)
    if of.element:
        yield from _built_from(of.element)


def _extensions(needs: Sequence[Dependency]) -> Iterator[str]:
    for need in needs:
        if need.extension:
            yield need.extension
        yield from _extensions(need.needs)
