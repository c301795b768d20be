"""The types, sequences, collations and functions that definitions refer to."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from ...core.schema import Dependency, TableName, TableSchema
from ...core.types import DataType, Kind
from .collations import read_collations
from .fragments import FIRST_USER_OID, SEQUENCE_OPTIONS, oid_list
from .session import PostgresSession
from .syntax import SYNTAX
from .types import parse_type

Address = tuple[str, int]  # a catalog, and an OID in it

# The extension that an object belongs to, given its catalog and its OID.
_EXTENSION: Final = """(SELECT extname FROM pg_depend e JOIN pg_extension x ON x.oid = e.refobjid
    WHERE e.classid = {} AND e.objid = {} AND e.deptype = 'e')"""

# Its columns are the fields of `_TypeRow`.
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

# What some definitions refer to, apart from built-in objects.
_REFERENCES: Final = f"""
SELECT d.classid::regclass::text, d.objid, d.refclassid::regclass::text, d.refobjid, a.object_names,
    quote_ident(a.object_names[1]) || '.' || CASE WHEN d.refclassid = 'pg_operator'::regclass
        THEN a.object_names[2] ELSE quote_ident(a.object_names[cardinality(a.object_names)]) END,
    quote_ident(a.object_names[cardinality(a.object_names) - 1]), {_EXTENSION.format("d.refclassid", "d.refobjid")},
    (SELECT concat('AS ', format_type(seqtypid, NULL), ' ', {SEQUENCE_OPTIONS})
        FROM pg_sequence WHERE d.refclassid = 'pg_class'::regclass AND seqrelid = d.refobjid),
    EXISTS (SELECT FROM pg_depend o JOIN pg_attrdef ad ON ad.adrelid = o.refobjid AND ad.adnum = o.refobjsubid
        WHERE o.classid = 'pg_class'::regclass AND o.objid = d.refobjid AND o.deptype = 'a' AND ad.oid = d.objid)
FROM pg_depend d, pg_identify_object_as_address(d.refclassid, d.refobjid, 0) a
WHERE ({{dependants}}) AND d.deptype = 'n' AND d.refobjid >= {FIRST_USER_OID} AND d.refobjsubid = 0
    AND a.type IN ('type', 'function', 'operator', 'operator class', 'collation', 'sequence',
        'text search configuration', 'text search dictionary')"""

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
# A copy of one of these gets a suffix if its name is taken, after the name is cut to this length.
_RENAMED: Final = ("pg_type", "pg_collation")
NAME_BEFORE_SUFFIX: Final = 54
_DOMAIN, _ENUM, _COMPOSITE = "dec"  # pg_type.typtype


class _TypeRow(NamedTuple):
    oid: int
    schema: str
    name: str
    spelling: str
    kind: str
    not_null: bool
    extension: str | None
    inner_oid: int  # of a domain's base type or an array's element; else 0
    base_spelling: str  # of a domain's base type
    labels: Sequence[str]
    definition: str | None  # what follows its name in CREATE TYPE or CREATE DOMAIN
    part_oids: Sequence[int]  # of the types of a composite's fields, or of a range's bounds
    check_oids: Sequence[int]
    collation_oid: int | None  # of a domain that has its own
    fields: Sequence[Sequence[str]]  # of a composite: a name, a type's OID, and its spelling

    @property
    def check_addresses(self) -> list[Address]:
        return [("pg_constraint", oid) for oid in self.check_oids]


class Objects:
    """All that some types and definitions depend on, read in a few queries inside `session.qualified_names()`."""

    def __init__(
        self,
        session: PostgresSession,
        *,
        types: Iterable[int],
        definitions: Collection[Address] = (),
        collations: Collection[int] = (),
    ) -> None:
        """`definitions` are the addresses of defaults, indexes and constraints."""
        self._session = session
        self._types: dict[int, _TypeRow] = {}  # that are not built in
        self._references: dict[Address, list[Dependency | int]] = defaultdict(list)  # a number is a type's OID
        self.collations = read_collations(session, collations)
        self._load_types({*types, *self._load_references(definitions)})
        self._load_collations(row.collation_oid for row in self._types.values() if row.collation_oid)

    def _load_types(self, oids: set[int]) -> None:
        """These types, and then those that they are made of or refer to."""
        missing = {oid for oid in oids if oid >= FIRST_USER_OID} - self._types.keys()
        if not missing:
            return
        used: set[int] = set()
        definitions: list[Address] = []
        for row in map(_TypeRow._make, self._session.rows(_TYPES.format(oid_list(missing)))):
            self._types[row.oid] = row
            used.update((row.inner_oid, *row.part_oids))
            definitions += row.check_addresses
            if row.kind == _DOMAIN:  # it may have a default
                definitions.append(("pg_type", row.oid))
        self._load_types(used | self._load_references(definitions))

    def _load_collations(self, oids: Iterable[int]) -> None:
        self.collations |= read_collations(self._session, set(oids) - self.collations.keys())

    def _load_references(self, definitions: Collection[Address]) -> set[int]:
        """Note what these definitions refer to. Returns the OIDs of the types among that."""
        if not definitions:
            return set()
        by_catalog = defaultdict(list)
        for catalog, oid in definitions:
            by_catalog[catalog].append(oid)
        dependants = " OR ".join(
            f"d.classid = '{catalog}'::regclass AND d.objid IN ({oid_list(oids)})"
            for catalog, oids in by_catalog.items()
        )
        types = set()
        for row in self._session.rows(_REFERENCES.format(dependants=dependants)):
            catalog, oid, kind, referred, names, spelling, schema, extension, definition, owned = row
            if kind == "pg_type":
                types.add(referred)
                self._references[catalog, oid].append(referred)
                continue
            if kind == "pg_collation" and not extension:
                self._load_collations([referred])
                definition = self.collations[referred].need.definition
            if kind == "pg_opclass":  # its address starts with the index method
                spelling = f"{schema}.{spelling.partition('.')[2]}"
            need = Dependency(kind, TableName(*names[-2:]), spelling, definition, extension, owned)
            self._references[catalog, oid].append(need)
        return types

    def needs(self, *definitions: Address) -> tuple[Dependency, ...]:
        """The objects that must exist before these definitions can."""
        found: list[Dependency] = []
        for address in definitions:
            for referred in self._references.get(address, ()):
                if isinstance(referred, int):
                    found += self.type_needs(referred)
                else:
                    found.append(referred)
        return tuple(found)

    def type_needs(self, oid: int) -> tuple[Dependency, ...]:
        """The type that must be created for a column of this type. There is none if it is built in."""
        row = self._types.get(oid)
        if row is None:
            return ()
        if row.inner_oid and row.kind != _DOMAIN:  # an array comes with its element
            return self.type_needs(row.inner_oid)
        needs = tuple(need for part in row.part_oids for need in self.type_needs(part))
        needs += self.needs(("pg_type", oid), *row.check_addresses)
        if row.collation_oid:  # the server records no dependency on a built-in one
            needs += (self.collations[row.collation_oid].need,)
        kind = "domain" if row.kind == _DOMAIN else "pg_type"
        name = TableName(row.schema, row.name)
        base = self._base_of(row) if row.kind == _DOMAIN else None
        return (Dependency(kind, name, row.spelling, row.definition, row.extension, needs=needs, base=base),)

    def _base_of(self, domain: _TypeRow) -> tuple[str, tuple[Dependency, ...]]:
        inner = self._types.get(domain.inner_oid)
        if inner and inner.kind == _DOMAIN:
            return self._base_of(inner)
        return domain.base_spelling, self.type_needs(domain.inner_oid)

    def data_type(self, oid: int, native: str) -> DataType:
        row = self._types.get(oid)
        if row is None:
            return parse_type(native)
        if row.kind == _DOMAIN:
            return replace(self.data_type(row.inner_oid, row.base_spelling), native=native)
        if row.kind == _ENUM:
            return DataType(Kind.TEXT, native, length=max(map(len, row.labels), default=0), labels=tuple(row.labels))

        # Composites and arrays are compared by what they hold: a copy may need another name, and ALTER keeps the name.
        if row.kind == _COMPOSITE and not row.extension:
            members = tuple(self.data_type(int(field_oid), spelling) for _, field_oid, spelling in row.fields)
            base = " ".join(["composite", *(name for name, *_ in row.fields)])
            return DataType(Kind.OTHER, native, base=base, members=members)
        parsed = parse_type(native)
        element = self._types.get(row.inner_oid)
        if element and not element.extension:
            return replace(parsed, base="array", members=(self.data_type(element.oid, native.removesuffix("[]")),))

        if row.extension or parsed.kind is Kind.OTHER:
            return parsed
        return DataType(Kind.OTHER, native, base=native)  # the user's type, which shares its name with a built-in one

    def forbids_null(self, oid: int) -> bool:
        row = self._types.get(oid)
        if row is None or row.kind != _DOMAIN:
            return False
        return row.not_null or self.forbids_null(row.inner_oid)


def find_existing(session: PostgresSession, needs: Collection[Dependency]) -> dict[tuple[str, TableName], str | None]:
    """The objects of these names in any schema, by catalog and name. Types and collations have their definitions."""
    if not needs:
        return {}
    names = SYNTAX.literals({need.name.name for need in needs})
    prefixes = SYNTAX.literals({need.name.name[:NAME_BEFORE_SUFFIX] + "_" for need in needs})
    rows = session.rows(
        " UNION ALL ".join(
            f"SELECT '{catalog}', o.oid, nspname, {name} FROM {catalog} o JOIN pg_namespace n ON n.oid = {schema} "
            f"WHERE {name} IN ({names}) OR {catalog in _RENAMED} AND {name}::text ^@ ANY (ARRAY[{prefixes}])"
            for catalog, (name, schema) in _NAMED_IN.items()
        )
    )
    type_oids = [oid for catalog, oid, *_ in rows if catalog == "pg_type"]
    collation_oids = [oid for catalog, oid, *_ in rows if catalog == "pg_collation"]

    types = Objects(session, types=type_oids)
    definitions = {("pg_type", oid): need.definition for oid in type_oids for need in types.type_needs(oid)}
    for oid, collation in read_collations(session, collation_oids).items():
        definitions["pg_collation", oid] = collation.need.definition
    return {(catalog, TableName(schema, name)): definitions.get((catalog, oid)) for catalog, oid, schema, name in rows}


def needs_of(table: TableSchema) -> list[Dependency]:
    """All that a table's definition needs, each after what it needs itself."""
    direct: list[Dependency] = []
    for column in table.columns:
        direct += column.needs
        for expression in (column.default, column.generated):
            if expression:
                direct += expression.needs
    for index in table.indexes:
        direct += index.needs
    for check in table.checks:
        direct += check.needs
    return list(with_indirect_needs(direct))


def with_indirect_needs(needs: Iterable[Dependency]) -> Iterator[Dependency]:
    for need in needs:
        yield from with_indirect_needs(need.needs)
        yield need
