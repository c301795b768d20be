"""Reads PostgreSQL's catalog, in a few queries however many tables there are."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Final

from ...core.schema import (
    Check,
    Column,
    Default,
    Dependency,
    Event,
    Folding,
    ForeignKey,
    Index,
    IndexPart,
    TableName,
    TableSchema,
    Trigger,
)
from ...core.types import DataType, Kind, Trait
from .collations import DEFAULT_COLLATION, read_collations
from .left_behind import OutsideValues, uncopied_features
from .limits import SYSTEM_COLUMNS
from .objects import SEQUENCE_OPTIONS, Objects, oid_list
from .sequences import find_counters, read_last_issued, with_last_issued
from .session import PostgresSession
from .syntax import SYNTAX
from .unreadable import hidden_columns, noted_if_hidden, why_unreadable

USER_SCHEMAS: Final = "n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'"
# Each table with itself and its partitions.
MEMBERS: Final = """(SELECT root, relid::oid AS member FROM unnest(ARRAY[{oids}]::oid[]) root, pg_partition_tree(root)
    UNION SELECT root, root FROM unnest(ARRAY[{oids}]::oid[]) root) members"""

_TABLES: Final = """
SELECT c.oid, n.nspname, c.relname, c.relkind::text, c.reltuples::bigint, obj_description(c.oid, 'pg_class'),
    c.relrowsecurity, EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) AND NOT c.relispartition
FROM {names} given JOIN pg_namespace n ON n.nspname = given.schema
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = given.name"""

# From PostgreSQL 18, NOT NULL may be NOT VALID, and older rows may then hold NULL.
_COLUMNS: Final = f"""
SELECT a.attrelid, a.attname, a.atttypid, format_type(a.atttypid, a.atttypmod), a.attnotnull AND NOT EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = a.attrelid AND contype = 'n' AND conkey[1] = a.attnum
        AND NOT convalidated), d.oid,
    pg_get_expr(d.adbin, d.adrelid), a.attgenerated::text,
    CASE WHEN a.attidentity <> '' THEN (
        SELECT concat('GENERATED ', CASE a.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END,
            ' AS IDENTITY (', {SEQUENCE_OPTIONS}, ')')
        FROM pg_depend JOIN pg_sequence ON seqrelid = objid WHERE classid = 'pg_class'::regclass
            AND refclassid = classid AND refobjid = a.attrelid AND refobjsubid = a.attnum AND deptype = 'i') END,
    CASE WHEN a.attcollation <> {DEFAULT_COLLATION} OR t.typcollation <> {DEFAULT_COLLATION}
        THEN nullif(a.attcollation, 0) END, c.description
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
LEFT JOIN pg_description c ON c.objoid = a.attrelid AND c.classoid = 'pg_class'::regclass AND c.objsubid = a.attnum
WHERE a.attrelid IN ({{oids}}) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attrelid, a.attnum"""

_INDEXES: Final = """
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

# From PostgreSQL 18, a constraint may be NOT ENFORCED. It then says nothing about any row, and never cascades.
ENFORCED: Final = "(k.convalidated OR to_jsonb(k)->>'conenforced' IS DISTINCT FROM 'false')"
HAS_PERIOD: Final = "coalesce(to_jsonb(k)->>'conperiod' = 'true', false)"

_CHECKS: Final = f"""
SELECT conrelid, oid, conname, pg_get_expr(conbin, conrelid), convalidated
FROM pg_constraint k WHERE conrelid IN ({{oids}}) AND contype = 'c' AND {ENFORCED} ORDER BY conname"""

# What a copy does not get. A foreign key with PERIOD compares ranges, where all of ours compare for equality.
_UNCOPIED_CONSTRAINTS: Final = f"""
SELECT conrelid, conname, CASE WHEN NOT {ENFORCED} THEN 'NOT ENFORCED' WHEN contype = 'n' THEN 'NOT VALID'
    ELSE 'PERIOD' END
FROM pg_constraint k WHERE conrelid IN ({{oids}})
    AND (NOT {ENFORCED} OR contype = 'n' AND NOT convalidated OR contype = 'f' AND {HAS_PERIOD}) ORDER BY conname"""

_NAMES_OF: Final = """ARRAY(SELECT attname::text FROM unnest({}) WITH ORDINALITY u (number, place)
    JOIN pg_attribute ON attrelid = {} AND attnum = number ORDER BY place)"""

# A key on or to a partition counts for the partition's root, unless the partition itself is selected.
_FOREIGN_KEYS: Final = f"""
SELECT k.conname, cn.nspname, c.relname, {_NAMES_OF.format("k.conkey", "k.conrelid")},
    pn.nspname, p.relname, {_NAMES_OF.format("k.confkey", "k.confrelid")},
    pg_get_constraintdef(k.oid), k.convalidated, c.oid <> k.conrelid
FROM pg_constraint k
JOIN pg_class c ON c.oid = CASE WHEN k.conrelid IN ({{oids}}) THEN k.conrelid
    ELSE coalesce(pg_partition_root(k.conrelid), k.conrelid) END
JOIN pg_class p ON p.oid = CASE WHEN k.confrelid IN ({{oids}}) THEN k.confrelid
    ELSE coalesce(pg_partition_root(k.confrelid), k.confrelid) END
JOIN pg_namespace cn ON cn.oid = c.relnamespace JOIN pg_namespace pn ON pn.oid = p.relnamespace
WHERE k.contype = 'f' AND k.conparentid = 0 AND {ENFORCED} AND NOT {HAS_PERIOD} ORDER BY k.oid"""

_TRIGGERS: Final = f"""
SELECT root, 'TRIGGER', tgname, tgtype::int, tgenabled::text, member::regclass::text
FROM {MEMBERS} JOIN pg_trigger ON tgrelid = member WHERE NOT tgisinternal AND tgenabled IN ('O', 'A')
UNION ALL
SELECT ev_class, 'RULE', rulename, 3 + CASE ev_type WHEN '2' THEN 16 WHEN '3' THEN 4 ELSE 8 END, ev_enabled::text,
    ev_class::regclass::text
FROM pg_rewrite WHERE ev_class IN ({{oids}}) AND ev_type <> '1' AND ev_enabled IN ('O', 'A') ORDER BY 3"""

_ROW_SECURITY: Final = "row security"
_EVENT_BITS: Final = {4: Event.INSERT, 8: Event.DELETE, 16: Event.UPDATE, 32: Event.TRUNCATE}
_BEFORE_EACH_ROW: Final = 3
_USUAL_SEQUENCE: Final = {
    *("INCREMENT 1", "MINVALUE 1", "START 1", "CACHE 1"),
    *(f"MAXVALUE {2 ** (bits - 1) - 1}" for bits in (16, 32, 64)),
}
_LITERAL: Final = re.compile(r"""\(?(?:'((?:[^']|'')*)'|(-?[\d.]+|true|false))\)?(?:::[\w ."(),\[\]]+)?""", re.DOTALL)
_CLOCK: Final = re.compile(
    r"\(?(now\(\)|(statement|transaction|clock)_timestamp\(\)|(CURRENT_TIMESTAMP|LOCALTIMESTAMP)(\(\d\))?|CURRENT_DATE"
    r"|'now'::text)\)?(::[\w ]+)?"
)


@contextmanager
def qualified_names(session: PostgresSession) -> Iterator[None]:
    """Have the server print each name with its schema."""
    path = session.value("SELECT current_setting('search_path')")
    session.run("SET LOCAL search_path = ''")
    yield
    session.run(f"SELECT set_config('search_path', {SYNTAX.literal(path)}, true)")


class Catalog:
    """The relations of these names that exist. Needs `qualified_names`."""

    def __init__(self, session: PostgresSession, names: Sequence[TableName], *, is_source: bool = True) -> None:
        if session.takes_any_bytes:  # one at a time first, so that a comment that is not UTF-8 fails by its table
            for name in names:
                with session.about(f"The definition of {name}"):
                    self._read(session, [name])
        self._read(session, names)
        if is_source and self.oids:
            self._read_counters(session)
            self._note_left_behind(session)
            self._note_unreadable(session)

    def _read(self, session: PostgresSession, names: Sequence[TableName]) -> None:
        found = session.rows(_TABLES.format(names=SYNTAX.name_list(names)))
        self.oids: dict[TableName, int] = {TableName(row[1], row[2]): row[0] for row in found}
        self.kinds: dict[TableName, str] = {TableName(row[1], row[2]): row[3] for row in found}
        oids = oid_list(self.oids.values())

        def by_table(query: str) -> dict[int, list[tuple[Any, ...]]]:
            grouped = defaultdict(list)
            for oid, *row in session.rows(query.format(oids=oids)) if found else ():
                grouped[oid].append(tuple(row))
            return grouped

        columns, indexes, checks, triggers = map(by_table, (_COLUMNS, _INDEXES, _CHECKS, _TRIGGERS))
        uncopied = by_table(_UNCOPIED_CONSTRAINTS) if session.server_version >= 180000 else {}
        all_columns = [row for rows in columns.values() for row in rows]
        owners = [("pg_attrdef", row[4]) for row in all_columns if row[4]]
        owners += [address for rows in indexes.values() for row in rows for address in _index_addresses(row)]
        owners += [("pg_constraint", row[0]) for rows in checks.values() for row in rows]
        self._objects = Objects(session, {r[1] for r in all_columns}, owners, {r[8] for r in all_columns if r[8]})

        keys = [
            (_foreign_key(row), row[-1]) for row in (session.rows(_FOREIGN_KEYS.format(oids=oids)) if found else ())
        ]
        self.foreign_keys = tuple(key for key, _ in keys)
        own_keys = defaultdict(list)
        for key, on_partition in keys:
            own_keys[key.table].append((key, on_partition))

        self.tables: dict[TableName, TableSchema] = {}
        for oid, schema, table, kind, estimate, comment, secured, inherits in found:
            name = TableName(schema, table)
            features = {"partitioning": kind == "p", _ROW_SECURITY: secured, "inheritance": inherits}
            left_behind = [feature for feature, is_used in features.items() if is_used]
            left_behind += [f"{key} of some partitions" for key, on_partition in own_keys[name] if on_partition]
            left_behind += [f"{how} constraint {constraint}" for constraint, how in uncopied.get(oid, ())]
            self.tables[name] = TableSchema(
                name,
                SYNTAX.engine,
                tuple(map(self._column, columns[oid])),
                tuple(map(self._index, indexes[oid])),
                tuple(key for key, on_partition in own_keys[name] if not on_partition),
                tuple(
                    Check(row[1], row[2], row[3], self._objects.needs(("pg_constraint", row[0]))) for row in checks[oid]
                ),
                tuple(map(_trigger, triggers[oid])),
                comment,
                loose=kind in "vmf",
                partitioned=kind == "p",
                left_behind=tuple(dict.fromkeys(left_behind)),
                estimated_rows=estimate if estimate > 0 else None,
                locale=session.locale,
                substitutes=SYSTEM_COLUMNS,
            )

    def _change_columns(self, table: TableName, change: Callable[[Column], Column]) -> None:
        self.tables[table] = replace(self.tables[table], columns=tuple(map(change, self.tables[table].columns)))

    def _read_counters(self, session: PostgresSession) -> None:
        counted = [name for name, table in self.tables.items() if any(c.uses_sequence for c in table.columns)]
        counters = find_counters(session, [self.oids[name] for name in counted])
        issued = read_last_issued(session, [counter for found in counters.values() for counter in found])
        for name in counted:
            own = counters[self.oids[name]]
            self._change_columns(name, partial(with_last_issued, counters=own, issued=issued, user=session.account))

    def _note_left_behind(self, session: PostgresSession) -> None:
        features = uncopied_features(session, self.oids.values())
        outside = OutsideValues(session, [column for table in self.tables.values() for column in table.columns])
        for name, table in self.tables.items():
            self.tables[name] = replace(table, left_behind=(*table.left_behind, *features[self.oids[name]]))
            self._change_columns(name, outside.noted)

    def _note_unreadable(self, session: PostgresSession) -> None:
        hidden = hidden_columns(session, self.oids.values())
        for name, oid in self.oids.items():
            if _ROW_SECURITY in self.tables[name].left_behind or self.kinds[name] in "vm":
                self.tables[name] = replace(self.tables[name], unreadable=why_unreadable(session, name))
            if oid in hidden:
                self._change_columns(
                    name, partial(noted_if_hidden, table=name, hidden=hidden[oid], user=session.account)
                )

    def _column(self, row: tuple[Any, ...]) -> Column:
        name, type_oid, native, not_null, default_oid, sql, generated, identity, collation_oid, comment = row
        of = self._objects.data_type(type_oid, native)
        default = _default(sql, self._objects.needs(("pg_attrdef", default_oid))) if sql else None
        collation, exact = self._objects.collations.get(collation_oid, (None, True))
        return Column(
            name,
            of,
            nullable=not (not_null or self._objects.forbids_null(type_oid)),
            default=None if generated else default,
            autoincrement=bool(identity or (sql and re.fullmatch(r"nextval\('.*'::regclass\)", sql) and _counts(of))),
            generated=default if generated else None,
            clause=identity or {"s": "STORED", "v": "VIRTUAL"}.get(generated, ""),
            collation=collation.spelling if collation else None,
            folding=folding_of(of) if exact else Folding.LETTERS,
            comment=comment,
            counter_settings=_counter_settings(identity, default),
            needs=self._objects.type_needs(type_oid) + ((collation,) if collation else ()),
        )

    def _index(self, row: tuple[Any, ...]) -> Index:
        _, constraint, name, unique, primary, method, where, definition, table, parts = row
        return Index(
            name,
            tuple(IndexPart(column, expression, descending=order == "1") for column, expression, order in parts),
            unique,
            primary,
            where,
            None if method == "btree" else method,
            definition if constraint else definition.partition(f" {table} ")[2],
            bool(constraint),
            self._objects.needs(*_index_addresses(row)),
        )


def describe_query(session: PostgresSession, query: str) -> list[Column]:
    columns = describe_fields(session, session.result_columns(f"SELECT * FROM {query} AS q LIMIT 0"))
    columns = list(map(OutsideValues(session, columns).noted, columns))
    texts = [at for at, column in enumerate(columns) if column.type.kind is Kind.TEXT or column.type.element]
    if not texts:
        return columns
    # The result's description has no collations. A row of NULLs has them, and does not run the query.
    asked = ", ".join(f"pg_collation_for(c{at}::text)::regcollation::oid" for at in texts)
    aliases = ", ".join(f"c{at}" for at in range(len(columns)))
    nulls = f"(SELECT) one LEFT JOIN (SELECT * FROM {query} AS q LIMIT 0) q ({aliases}) ON true"
    oids = session.value(f"SELECT ARRAY[{asked}] FROM {nulls}")
    collations = read_collations(session, set(oids) - {None, DEFAULT_COLLATION})
    for at, oid in zip(texts, oids, strict=True):
        if oid in collations:
            (need, is_deterministic), column = collations[oid], columns[at]
            folding = column.folding if is_deterministic else Folding.LETTERS
            columns[at] = replace(column, collation=need.spelling, folding=folding, needs=(*column.needs, need))
    return columns


def describe_fields(session: PostgresSession, found: Sequence[tuple[str, int, int]]) -> list[Column]:
    """Each is a name, a type's OID and its modifier."""
    with qualified_names(session):
        natives = session.value(f"SELECT ARRAY[{', '.join(f'format_type({o}, {m})' for _, o, m in found)}]::text[]")
        objects = Objects(session, {oid for _, oid, _ in found}, [])
    types = [objects.data_type(oid, native) for (_, oid, _), native in zip(found, natives, strict=True)]
    return [
        Column(name, of, folding=folding_of(of), needs=objects.type_needs(oid))
        for (name, oid, _), of in zip(found, types, strict=True)
    ]


def folding_of(of: DataType) -> Folding:
    if of.base == "citext":
        return Folding.LETTERS
    return Folding.SPACES if of.kind is Kind.TEXT and Trait.PADDED in of.traits else Folding.NONE


def _counts(of: DataType) -> bool:
    return of.kind is Kind.INTEGER or (of.kind is Kind.DECIMAL and not of.scale)


def _counter_settings(identity: str | None, default: Default | None) -> tuple[str, ...]:
    owned = [need.definition or "" for need in default.needs if need.owned] if default else []
    settings = re.findall(r"[A-Z]+ -?\d+|CYCLE", " ".join([identity or "", *owned]))
    return tuple(setting for setting in settings if setting not in _USUAL_SEQUENCE)


def _index_addresses(row: tuple[Any, ...]) -> list[tuple[str, int]]:
    return [("pg_class", row[0])] + [("pg_constraint", row[1])] * bool(row[1])


def _default(sql: str, needs: tuple[Dependency, ...]) -> Default | None:
    if sql.startswith("NULL::"):
        return None
    match = _LITERAL.fullmatch(sql)
    literal = match and (match[2] or match[1].replace("''", "'"))
    clock = bool(_CLOCK.fullmatch(sql))
    return Default(sql, None if clock else literal, clock, needs)


def _foreign_key(row: tuple[Any, ...]) -> ForeignKey:
    name, schema, table, columns, parent_schema, parent, parent_columns, definition, validated, _ = row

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
        action("DELETE"),
        action("UPDATE"),
        ") MATCH FULL" in definition,
        deferral[1] if deferral else "",
        validated,
    )


def _trigger(row: tuple[Any, ...]) -> Trigger:
    kind, name, bits, enabled, table = row
    events = Event(sum(event.value for bit, event in _EVENT_BITS.items() if bits & bit))
    on = "ENABLE ALWAYS" if enabled == "A" else "ENABLE"
    off, back = (f"ALTER TABLE ONLY {table} {verb} {kind} {SYNTAX.quote(name)}" for verb in ("DISABLE", on))
    return Trigger(name, events, bits & _BEFORE_EACH_ROW == _BEFORE_EACH_ROW, (off, back))
