"""Reads indexes, checks, foreign keys and triggers from the catalog."""

import re
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from ...core.schema import Check, Event, ForeignKey, Index, IndexPart, TableName, Trigger
from .fragments import ENFORCED, HAS_PERIOD, MEMBERS
from .objects import Address, Objects
from .syntax import SYNTAX

INDEXES: Final = """
SELECT i.indrelid, i.indexrelid, k.oid, c.relname, i.indisunique, i.indisprimary, m.amname,
    pg_get_expr(i.indpred, i.indrelid), coalesce(pg_get_constraintdef(k.oid), pg_get_indexdef(i.indexrelid)),
    i.indrelid::regclass::text,
    ARRAY(SELECT ARRAY[a.attname::text, CASE WHEN a.attname IS NULL THEN pg_get_indexdef(i.indexrelid, n, false) END,
            (i.indoption[n - 1] & 1)::text]
        FROM generate_series(1, i.indnkeyatts) n
        LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[n - 1] ORDER BY n)
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am m ON m.oid = c.relam
LEFT JOIN pg_constraint k ON k.conrelid = i.indrelid AND k.conindid = i.indexrelid AND k.contype IN ('p', 'u', 'x')
WHERE i.indrelid IN ({oids}) AND i.indisvalid ORDER BY NOT i.indisprimary, i.indexrelid"""

CHECKS: Final = f"""
SELECT conrelid, oid, conname, pg_get_expr(conbin, conrelid), convalidated
FROM pg_constraint k WHERE conrelid IN ({{oids}}) AND contype = 'c' AND {ENFORCED} ORDER BY conname"""

# What a copy does not get. A foreign key with PERIOD compares ranges, where all of ours compare for equality.
UNCOPIED_CONSTRAINTS: Final = f"""
SELECT conrelid, conname, CASE WHEN NOT {ENFORCED} THEN 'NOT ENFORCED' WHEN contype = 'n' THEN 'NOT VALID'
    ELSE 'PERIOD' END
FROM pg_constraint k WHERE conrelid IN ({{oids}})
    AND (NOT {ENFORCED} OR contype = 'n' AND NOT convalidated OR contype = 'f' AND {HAS_PERIOD}) ORDER BY conname"""

_COLUMN_NAMES: Final = """ARRAY(SELECT attname::text FROM unnest({}) WITH ORDINALITY u (number, place)
    JOIN pg_attribute ON attrelid = {} AND attnum = number ORDER BY place)"""

# A key on or to a partition counts for the partition's root, unless the partition itself is selected.
FOREIGN_KEYS: Final = f"""
SELECT k.conname, cn.nspname, c.relname, {_COLUMN_NAMES.format("k.conkey", "k.conrelid")},
    pn.nspname, p.relname, {_COLUMN_NAMES.format("k.confkey", "k.confrelid")},
    pg_get_constraintdef(k.oid), k.convalidated, c.oid <> k.conrelid
FROM pg_constraint k
JOIN pg_class c ON c.oid = CASE WHEN k.conrelid IN ({{oids}}) THEN k.conrelid
    ELSE coalesce(pg_partition_root(k.conrelid), k.conrelid) END
JOIN pg_class p ON p.oid = CASE WHEN k.confrelid IN ({{oids}}) THEN k.confrelid
    ELSE coalesce(pg_partition_root(k.confrelid), k.confrelid) END
JOIN pg_namespace cn ON cn.oid = c.relnamespace JOIN pg_namespace pn ON pn.oid = p.relnamespace
WHERE k.contype = 'f' AND k.conparentid = 0 AND {ENFORCED} AND NOT {HAS_PERIOD} ORDER BY k.oid"""

# A rule is listed as a BEFORE ... FOR EACH ROW trigger, since it too can change what is written.
TRIGGERS: Final = f"""
SELECT root, 'TRIGGER', tgname, tgtype::int, tgenabled::text, member::regclass::text
FROM {MEMBERS} JOIN pg_trigger ON tgrelid = member WHERE NOT tgisinternal AND tgenabled IN ('O', 'A')
UNION ALL
SELECT ev_class, 'RULE', rulename, 3 + CASE ev_type WHEN '2' THEN 16 WHEN '3' THEN 4 ELSE 8 END, ev_enabled::text,
    ev_class::regclass::text
FROM pg_rewrite WHERE ev_class IN ({{oids}}) AND ev_type <> '1' AND ev_enabled IN ('O', 'A') ORDER BY 3"""

# The bits of pg_trigger.tgtype.
_EVENT_BITS: Final = {4: Event.INSERT, 8: Event.DELETE, 16: Event.UPDATE, 32: Event.TRUNCATE}
_BEFORE_EACH_ROW: Final = 3


class IndexRow(NamedTuple):
    """A row of `INDEXES`, after the OID of its table."""

    oid: int
    constraint_oid: int | None
    name: str
    unique: bool
    primary: bool
    method: str
    where: str | None
    definition: str  # the constraint's clause, or else the whole CREATE INDEX
    table: str  # as the definition spells it
    parts: Sequence[Sequence[str | None]]  # a column, an expression, and "1" if it descends

    @property
    def addresses(self) -> list[Address]:
        if self.constraint_oid:
            return [("pg_class", self.oid), ("pg_constraint", self.constraint_oid)]
        return [("pg_class", self.oid)]


class CheckRow(NamedTuple):
    """A row of `CHECKS`, after the OID of its table."""

    oid: int
    name: str
    sql: str
    validated: bool

    @property
    def address(self) -> Address:
        return "pg_constraint", self.oid


def as_index(row: IndexRow, objects: Objects) -> Index:
    after_table = row.definition.partition(f" {row.table} ")[2]
    return Index(
        row.name,
        tuple(IndexPart(column, expression, descending=order == "1") for column, expression, order in row.parts),
        unique=row.unique,
        primary=row.primary,
        where=row.where,
        method=None if row.method == "btree" else row.method,
        definition=row.definition if row.constraint_oid else after_table,
        constraint=bool(row.constraint_oid),
        needs=objects.needs(*row.addresses),
    )


def as_check(row: CheckRow, objects: Objects) -> Check:
    return Check(row.name, row.sql, row.validated, objects.needs(row.address))


def as_foreign_key(row: Sequence[Any]) -> ForeignKey:
    """From a row of `FOREIGN_KEYS`, without its last value, which tells whether the key is that of a partition."""
    name, schema, table, columns, parent_schema, parent, parent_columns, definition, validated = row

    def action(event: str) -> str:
        found = re.search(rf" ON {event} (CASCADE|RESTRICT|SET (?:NULL|DEFAULT)(?: \(.*?\))?)", definition)
        return found[1] if found else "NO ACTION"

    deferral = re.search(r" (DEFERRABLE(?: INITIALLY DEFERRED)?)(?: NOT VALID)?$", definition)
    return ForeignKey(
        name,
        TableName(schema, table),
        tuple(columns),
        TableName(parent_schema, parent),
        tuple(parent_columns),
        on_delete=action("DELETE"),
        on_update=action("UPDATE"),
        match_full=") MATCH FULL" in definition,
        deferral=deferral[1] if deferral else "",
        validated=validated,
    )


def as_trigger(row: Sequence[Any]) -> Trigger:
    """From a row of `TRIGGERS`, after the OID of its table."""
    kind, name, bits, enabled, table = row
    events = Event(sum(event.value for bit, event in _EVENT_BITS.items() if bits & bit))
    is_before_each_row = bits & _BEFORE_EACH_ROW == _BEFORE_EACH_ROW

    def switch(verb: str) -> str:
        return f"ALTER TABLE ONLY {table} {verb} {kind} {SYNTAX.quote(name)}"

    enable = "ENABLE ALWAYS" if enabled == "A" else "ENABLE"
    return Trigger(name, events, is_before_each_row, (switch("DISABLE"), switch(enable)))
