"""The types, sequences, collations and functions that definitions refer to."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, Final

from ...core.schema import Dependency, TableName
from ...core.types import DataType, Kind
from .collations import read_collations
from .session import PostgresSession
from .syntax import SYNTAX
from .types import parse_type

FIRST_USER_OID: Final = 16384
Address = tuple[str, int]  # a catalog, and an OID in it

_EXTENSION: Final = """(SELECT extname FROM pg_depend e JOIN pg_extension x ON x.oid = e.refobjid
    WHERE e.classid = {} AND e.objid = {} AND e.deptype = 'e')"""

_TYPES: Final = f"""
SELECT t.oid, n.nspname, t.typname, format_type(t.oid, NULL), t.typtype::text, t.typnotnull,
    {_EXTENSION.format("'pg_type'::regclass", "t.oid")},
    CASE WHEN t.typtype = 'd' THEN t.typbasetype WHEN t.typcategory = 'A' THEN t.typelem ELSE 0 END,
    format_type(t.typbasetype, t.typtypmod),
    ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
    CASE t.typtype
    WHEN 'e' THEN 'AS ENUM (' || coalesce((SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
        FROM pg_enum WHERE enumtypid = t.oid), '') || ')'
    WHEN 'd' THEN concat('AS ', format_type(t.typbasetype, t.typtypmod), ' COLLATE ' || own_collation.spelling,
        ' DEFAULT ' || pg_get_expr(t.typdefaultbin, 0), CASE WHEN t.typnotnull THEN ' NOT NULL' END,
        (SELECT string_agg(' CONSTRAINT ' || quote_ident(conname) || ' ' || pg_get_constraintdef(oid), ''
            ORDER BY conname) FROM pg_constraint WHERE contypid = t.oid AND contype = 'c' AND convalidated))
    WHEN 'c' THEN (SELECT 'AS (' || string_agg(quote_ident(attname) || ' ' || format_type(atttypid, atttypmod), ', '
        ORDER BY attnum) || ')' FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped)
    WHEN 'r' THEN (SELECT 'AS RANGE (subtype = ' || format_type(rngsubtype, NULL) || ')'
        FROM pg_range WHERE rngtypid = t.oid)
    END,
    ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
        UNION SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid),
    ARRAY(SELECT oid FROM pg_constraint WHERE contypid = t.oid), own_collation.oid,
    ARRAY(SELECT ARRAY[attname::text, atttypid::text, format_type(atttypid, atttypmod)] FROM pg_attribute
        WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
LEFT JOIN LATERAL (SELECT c.oid, c.collnamespace::regnamespace || '.' || quote_ident(c.collname) AS spelling
    FROM pg_collation c JOIN pg_type base ON base.oid = t.typbasetype
    WHERE c.oid = t.typcollation AND c.oid <> base.typcollation) own_collation ON true
WHERE t.oid IN ({{}})"""

_REFERENCES: Final = f"""
SELECT d.classid::regclass::text, d.objid, d.refclassid::regclass::text, d.refobjid, a.object_names,
    quote_ident(a.object_names[1]) || '.' || CASE WHEN d.refclassid = 'pg_operator'::regclass
        THEN a.object_names[2] ELSE quote_ident(a.object_names[cardinality(a.object_names)]) END,
    quote_ident(a.object_names[cardinality(a.object_names) - 1]), {_EXTENSION.format("d.refclassid", "d.refobjid")},
    (SELECT concat('AS ', format_type(seqtypid, NULL), ' ', {{sequence}})
        FROM pg_sequence WHERE d.refclassid = 'pg_class'::regclass AND seqrelid = d.refobjid),
    EXISTS (SELECT FROM pg_depend o JOIN pg_attrdef ad ON ad.adrelid = o.refobjid AND ad.adnum = o.refobjsubid
        WHERE o.classid = 'pg_class'::regclass AND o.objid = d.refobjid AND o.deptype = 'a' AND ad.oid = d.objid)
FROM pg_depend d, pg_identify_object_as_address(d.refclassid, d.refobjid, 0) a
WHERE ({{owners}}) AND d.deptype = 'n' AND d.refobjid >= {FIRST_USER_OID} AND d.refobjsubid = 0
    AND a.type IN ('type', 'function', 'operator', 'operator class', 'collation', 'sequence',
        'text search configuration', 'text search dictionary')"""

SEQUENCE_OPTIONS: Final = """concat('INCREMENT ', seqincrement, ' MINVALUE ', seqmin, ' MAXVALUE ', seqmax,
    ' START ', seqstart, ' CACHE ', seqcache, CASE WHEN seqcycle THEN ' CYCLE' END)"""

# The catalogs that a need's kind is named after, each with its columns for the name and the schema.
_NAMED_IN: Final = {
    "pg_type": ("typname", "typnamespace"),
    "pg_class": ("relname", "relnamespace"),
    "pg_proc": ("proname", "pronamespace"),
    "pg_operator": ("oprname", "oprnamespace"),
    "pg_opclass": ("opcname", "opcnamespace"),
    "pg_collation": ("collname", "collnamespace"),
    "pg_ts_config": ("cfgname", "cfgnamespace"),
    "pg_ts_dict": ("dictname", "dictnamespace"),
}
_RENAMED: Final = ("pg_type", "pg_collation")  # a copy gets a suffix if its name is taken


def oid_list(oids: Iterable[int]) -> str:
    return ", ".join(map(str, oids)) or "0"


class Objects:
    """Loads, in a few queries, all that some types and definitions depend on. Needs an empty search path."""

    def __init__(
        self,
        session: PostgresSession,
        types: Iterable[int],
        owners: Iterable[Address],
        collations: Collection[int] = (),
    ) -> None:
        self._session = session
        self._types: dict[int, tuple[Any, ...]] = {}
        self._references: dict[Address, list[Dependency | int]] = defaultdict(list)
        self.collations = read_collations(session, collations)
        pending, addresses = set(types), list(owners)
        while True:
            pending |= self._load_references(addresses)
            pending = {oid for oid in pending if oid >= FIRST_USER_OID} - self._types.keys()
            if not pending:
                break
            rows = session.rows(_TYPES.format(oid_list(pending)))
            self._types |= {row[0]: row for row in rows}
            pending = {oid for row in rows for oid in (row[7], *row[11])}
            addresses = [("pg_constraint", oid) for row in rows for oid in row[12]]
            addresses += [("pg_type", row[0]) for row in rows if row[4] == "d"]
        self._load_collations(row[13] for row in self._types.values() if row[13])

    def _load_collations(self, oids: Iterable[int]) -> None:
        self.collations |= read_collations(self._session, set(oids) - self.collations.keys())

    def _load_references(self, addresses: Collection[Address]) -> set[int]:
        """Returns the types among them."""
        by_catalog = defaultdict(list)
        for catalog, oid in addresses:
            by_catalog[catalog].append(oid)
        owners = " OR ".join(
            f"d.classid = '{c}'::regclass AND d.objid IN ({oid_list(o)})" for c, o in by_catalog.items()
        )
        types = set()
        for row in self._session.rows(_REFERENCES.format(owners=owners, sequence=SEQUENCE_OPTIONS)) if owners else ():
            catalog, oid, kind, referred, names, spelling, schema, extension, definition, owned = row
            if kind == "pg_type":
                types.add(referred)
                self._references[catalog, oid].append(referred)
                continue
            if kind == "pg_collation" and not extension:
                self._load_collations([referred])
                definition = self.collations[referred][0].definition
            if kind == "pg_opclass":  # its address starts with the index method
                spelling = f"{schema}.{spelling.partition('.')[2]}"
            need = Dependency(kind, TableName(*names[-2:]), spelling, definition, extension, owned)
            self._references[catalog, oid].append(need)
        return types

    def needs(self, *addresses: Address) -> tuple[Dependency, ...]:
        found = (item for address in addresses for item in self._references.get(address, ()))
        return tuple(need for item in found for need in (self.type_needs(item) if isinstance(item, int) else [item]))

    def type_needs(self, oid: int) -> tuple[Dependency, ...]:
        if oid not in self._types:
            return ()
        _, schema, name, spelling, kind, _, extension, inner, _, _, *rest = self._types[oid]
        definition, parts, checks, collation, _ = rest
        if inner and kind != "d":
            return self.type_needs(inner)
        needs = tuple(need for part in parts for need in self.type_needs(part))
        needs += self.needs(("pg_type", oid), *(("pg_constraint", check) for check in checks))
        if collation:  # the server records no dependency on a built-in one
            needs += (self.collations[collation][0],)
        catalog = "domain" if kind == "d" else "pg_type"
        return (Dependency(catalog, TableName(schema, name), spelling, definition, extension, needs=needs),)

    def data_type(self, oid: int, native: str) -> DataType:
        if oid not in self._types:
            return parse_type(native)
        _, _, _, _, kind, _, extension, inner, base, labels, *_, fields = self._types[oid]
        if kind == "d":
            return replace(self.data_type(inner, base), native=native)
        if kind == "e":
            return DataType(Kind.TEXT, native, length=max(map(len, labels), default=0), labels=tuple(labels))
        parsed = parse_type(native)
        # These go by what they hold, since a copy of one may need another name, and an altered one keeps its own.
        if kind == "c" and not extension:
            members = tuple(self.data_type(int(field_oid), spelled) for _, field_oid, spelled in fields)
            base = " ".join(["composite", *(name for name, *_ in fields)])
            return DataType(Kind.OTHER, native, base=base, members=members)
        if inner in self._types and not self._types[inner][6]:
            return replace(parsed, base="array", members=(self.data_type(inner, native.removesuffix("[]")),))
        # A type of the user's may share its name with a built-in one.
        return parsed if extension or parsed.kind is Kind.OTHER else DataType(Kind.OTHER, native, base=native)

    def forbids_null(self, oid: int) -> bool:
        row = self._types.get(oid)
        return bool(row and row[4] == "d" and (row[5] or self.forbids_null(row[7])))


def find_existing(session: PostgresSession, needs: Collection[Dependency]) -> dict[tuple[str, TableName], str | None]:
    """Which objects of these names exist in any schema, and how the types and collations are defined."""
    if not needs:
        return {}
    names = SYNTAX.literals({need.name.name for need in needs})
    prefixes = f"ARRAY[{SYNTAX.literals({need.name.name[:54] + '_' for need in needs})}]"
    rows = session.rows(
        " UNION ALL ".join(
            f"SELECT '{catalog}', o.oid, nspname, {name} FROM {catalog} o JOIN pg_namespace n ON n.oid = {schema} "
            f"WHERE {name} IN ({names}) OR {catalog in _RENAMED} AND {name}::text ^@ ANY ({prefixes})"
            for catalog, (name, schema) in _NAMED_IN.items()
        )
    )
    types = Objects(session, [oid for catalog, oid, *_ in rows if catalog == "pg_type"], [])
    definitions = {(c, oid): need.definition for c, oid, *_ in rows if c == "pg_type" for need in types.type_needs(oid)}
    collations = read_collations(session, [oid for catalog, oid, *_ in rows if catalog == "pg_collation"])
    definitions |= {("pg_collation", oid): need.definition for oid, (need, _) in collations.items()}
    return {(c, TableName(schema, name)): definitions.get((c, oid)) for c, oid, schema, name in rows}
