"""The traces that DDL leaves in PostgreSQL's catalog, since its log holds no DDL."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Final

from ...core.cdc.definition import Birth, ColumnMarks, Marks
from ...core.names import digest
from ...core.schema import TableName, TableSchema
from .objects import FIRST_USER_OID, oid_list
from .session import PostgresSession
from .syntax import SYNTAX

# Each named table as `r`, with itself and each of its partitions as `c`.
GIVEN: Final = """{names} given JOIN pg_namespace n ON n.nspname = given.schema
    JOIN pg_class r ON r.relnamespace = n.oid AND r.relname = given.name,
    LATERAL (SELECT relid::oid FROM pg_partition_tree(r.oid) UNION SELECT r.oid) member
    JOIN pg_class c ON c.oid = member.relid"""

# The first word of a mark names it in messages.
# Only a table that is listed in a publication can't become unlogged for a while, which rewrites it.
_TABLES: Final = f"""
SELECT given.schema, given.name, r.oid::text, r.relfilenode::text, r.relnatts,
    ARRAY(SELECT concat_ws(' ', 'publication', p.oid, p.xmin) FROM pg_publication p WHERE pubname = {{publication}}
        UNION ALL SELECT coalesce((
            SELECT 'publication entry ' || m.oid FROM pg_publication_rel m JOIN pg_publication p ON p.oid = prpubid
            WHERE prrelid = r.oid AND pubname = {{publication}}),
            concat_ws(' ', 'storage', r.relfilenode, (SELECT min(xmin::text) FROM pg_depend
                WHERE classid = 'pg_class'::regclass AND objid = r.oid AND refclassid = 'pg_namespace'::regclass)))),
    ARRAY(SELECT ARRAY[i.relname::text, coalesce(k.oid, i.oid)::text]
        FROM pg_index JOIN pg_class i ON i.oid = indexrelid
        LEFT JOIN pg_constraint k ON conrelid = indrelid AND conindid = indexrelid AND contype IN ('p', 'u')
        WHERE indrelid = r.oid AND indisunique),
    ARRAY(SELECT r.xmin::text UNION ALL SELECT concat_ws(' ', oid, xmin) FROM pg_constraint WHERE conrelid = r.oid
        UNION ALL SELECT indexrelid::text FROM pg_index WHERE indrelid = r.oid)
FROM {GIVEN} WHERE c.oid = r.oid"""

# A partition that is truncated gets a new file, and one that is attached a new row in pg_inherits.
# ATTACH also rewrites the catalog's row of each column, so a column that is as old as the table's system columns shows
# that it was a partition from the start. An attached one is known to be empty only if no VACUUM has shrunk it.
_PARTITIONS: Final = f"""
SELECT given.schema, given.name, c.oid, c.relfilenode, i.xmin::text, c.relfilenode NOT IN (0, c.oid) OR EXISTS (
    SELECT FROM pg_partition_ancestors(c.oid) above WHERE above.relid <> r.oid AND NOT EXISTS (
        SELECT FROM pg_attribute a JOIN pg_attribute born USING (attrelid)
        WHERE attrelid = above.relid AND a.attnum > 0 AND born.attnum = -1 AND a.xmin = born.xmin AND a.cmin = born.cmin
    )) AND c.relkind = 'r' AND (pg_relation_size(c.oid) > 0 OR c.reltuples >= 0)
FROM {GIVEN} JOIN pg_inherits i ON i.inhrelid = c.oid WHERE c.oid <> r.oid"""

_COLUMNS: Final = f"""
SELECT given.schema, given.name, a.attname, min(a.attnum) FILTER (WHERE c.oid = r.oid),
    min(a.xmin::text) FILTER (WHERE c.oid = r.oid), bool_or(a.atthasmissing), min(a.atttypid::bigint)
FROM {GIVEN} JOIN pg_attribute a ON a.attrelid = c.oid WHERE a.attnum > 0 AND NOT a.attisdropped GROUP BY 1, 2, 3"""

# Each type with all that it is made of: the marks of what its values print as, and those of what it lets in.
_TYPES: Final = f"""
WITH RECURSIVE used (root, type) AS (
    SELECT oid, oid FROM pg_type WHERE oid IN ({{oids}})
    UNION
    SELECT root, part FROM used JOIN pg_type t ON t.oid = type, LATERAL (
        SELECT t.typbasetype UNION SELECT t.typelem
        UNION SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
        UNION SELECT rngsubtype FROM pg_range g WHERE t.oid::text IN (rngtypid::text, to_jsonb(g)->>'rngmultitypid')
    ) parts (part) WHERE part >= {FIRST_USER_OID})
SELECT root::bigint,
    ARRAY(SELECT concat_ws(' ', 'label', oid, xmin) FROM pg_enum WHERE enumtypid = type
        UNION ALL SELECT 'fields ' || string_agg(xmin::text, ' ' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = t.typrelid AND attnum > 0 GROUP BY attrelid),
    ARRAY(SELECT t.xmin::text UNION ALL SELECT oid::text FROM pg_constraint WHERE contypid = type)
FROM used JOIN pg_type t ON t.oid = type"""


def partition_mark(oid: int) -> str:
    """The log names a change's partition too, so one that came and went between two runs still leaves this."""
    return f"partition table {oid}"


def _first_writers(session: PostgresSession, table: TableSchema) -> dict[int, int]:
    """For each partition, the transaction that wrote the first row in its file."""
    name = SYNTAX.table(table.name)
    if not session.value(f"SELECT has_table_privilege({SYNTAX.literal(name)}, 'SELECT')"):
        return {}
    return dict(session.rows(f"SELECT tableoid::bigint, xmin::text::bigint FROM {name} WHERE ctid = '(0,1)'"))


def read_marks(session: PostgresSession, tables: Sequence[TableSchema], publication: str) -> dict[TableName, Marks]:
    def by_table(query: str, some: Sequence[TableSchema]) -> dict[TableName, list[list[Any]]]:
        found = defaultdict(list)
        sql = query.format(names=SYNTAX.name_list([t.name for t in some]), publication=SYNTAX.literal(publication))
        for schema, name, *row in session.rows(sql) if some else ():
            found[TableName(schema, name)].append(row)
        return found

    described = {table.name: table for table in tables}
    partitions = by_table(_PARTITIONS, [table for table in tables if table.partitioned])
    columns = by_table(_COLUMNS, tables)
    contents, rules = _type_marks(session, {row[-1] for rows in columns.values() for row in rows})
    marks = {table.name: Marks() for table in tables}  # of one that was dropped a moment ago
    for name, [(oid, storage, last_number, rows, keys, constraints)] in by_table(_TABLES, tables).items():
        filled, births = set(), {}
        writers = _first_writers(session, described[name]) if partitions[name] else {}
        for partition, file, attached, is_filled in partitions[name]:
            rows += [partition_mark(partition), f"partition {file}", f"partition attached {partition} {attached}"]
            births[partition_mark(partition)] = Birth(int(attached), writers.get(partition))
            if is_filled:
                filled.add(f"partition {file}")
        own = {
            column: ColumnMarks(number, version, frozenset(contents[type_oid]), backfilled)
            for column, number, version, backfilled, type_oid in columns[name]
        }
        versions = {*constraints, *(column.version for column in own.values())}
        versions |= {mark for *_, type_oid in columns[name] for mark in (*contents[type_oid], *rules[type_oid])}
        marks[name] = Marks(
            oid,
            frozenset(rows),
            frozenset(filled),
            storage,
            last_number,
            digest(*sorted(versions)),
            own,
            dict(keys),
            births,
        )
    return marks


def _type_marks(session: PostgresSession, oids: set[int]) -> tuple[dict[int, set[str]], dict[int, set[str]]]:
    contents: dict[int, set[str]] = defaultdict(set)
    rules: dict[int, set[str]] = defaultdict(set)
    if own := [oid for oid in oids if oid >= FIRST_USER_OID]:
        for oid, printed, checked in session.rows(_TYPES.format(oids=oid_list(own))):
            contents[oid].update(printed)
            rules[oid].update(checked)
    return contents, rules
