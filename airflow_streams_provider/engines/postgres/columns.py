"""Reads columns from the catalog, with their defaults and identities."""

import re
from typing import Final, NamedTuple

from ...core.schema import Column, Default, Dependency
from ...core.types import DataType, Kind
from .collations import DEFAULT_COLLATION
from .fragments import SEQUENCE_OPTIONS
from .objects import Objects
from .types import folding_of

# From PostgreSQL 18, NOT NULL may be NOT VALID, and older rows may then hold NULL.
COLUMNS: Final = f"""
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
        THEN nullif(a.attcollation, 0) END, c.description, a.attnum
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
LEFT JOIN pg_description c ON c.objoid = a.attrelid AND c.classoid = 'pg_class'::regclass AND c.objsubid = a.attnum
WHERE a.attrelid IN ({{oids}}) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attrelid, a.attnum"""

_GENERATED_CLAUSES: Final = {"s": "STORED", "v": "VIRTUAL"}
_NEXT_VALUE: Final = re.compile(r"nextval\('.*'::regclass\)")
_USUAL_SEQUENCE_SETTINGS: Final = {
    *("INCREMENT 1", "MINVALUE 1", "START 1", "CACHE 1"),
    *(f"MAXVALUE {2 ** (bits - 1) - 1}" for bits in (16, 32, 64)),
}
_LITERAL: Final = re.compile(r"""\(?(?:'((?:[^']|'')*)'|(-?[\d.]+|true|false))\)?(?:::[\w ."(),\[\]]+)?""", re.DOTALL)
_CLOCK: Final = re.compile(
    r"\(?(now\(\)|(statement|transaction|clock)_timestamp\(\)|(CURRENT_TIMESTAMP|LOCALTIMESTAMP)(\(\d\))?|CURRENT_DATE"
    r"|'now'::text)\)?(::[\w ]+)?"
)


class ColumnRow(NamedTuple):
    """A row of `COLUMNS`, after the OID of its table."""

    name: str
    type_oid: int
    native_type: str
    not_null: bool
    default_oid: int  # if it has a `default_sql`
    default_sql: str | None  # or the formula of a generated column
    generated: str  # pg_attribute.attgenerated
    identity_clause: str | None
    collation_oid: int | None
    comment: str | None
    number: int


def as_column(row: ColumnRow, objects: Objects) -> Column:
    of = objects.data_type(row.type_oid, row.native_type)
    expression = None
    if row.default_sql:
        expression = _as_default(row.default_sql, objects.needs(("pg_attrdef", row.default_oid)))
    is_serial = bool(_NEXT_VALUE.fullmatch(row.default_sql or "")) and _holds_whole_numbers(of)
    column = Column(
        row.name,
        of,
        nullable=not (row.not_null or objects.forbids_null(row.type_oid)),
        default=None if row.generated else expression,
        autoincrement=bool(row.identity_clause) or is_serial,
        generated=expression if row.generated else None,
        clause=row.identity_clause or _GENERATED_CLAUSES.get(row.generated, ""),
        folding=folding_of(of),
        comment=row.comment,
        sequence_settings=_unusual_sequence_settings(row.identity_clause, expression),
        needs=objects.type_needs(row.type_oid),
        number=row.number,
    )
    if row.collation_oid in objects.collations:
        return objects.collations[row.collation_oid].applied_to(column)
    return column


def _holds_whole_numbers(of: DataType) -> bool:
    return of.kind is Kind.INTEGER or (of.kind is Kind.DECIMAL and not of.scale)


def _unusual_sequence_settings(identity_clause: str | None, default: Default | None) -> tuple[str, ...]:
    definitions = [identity_clause or ""]
    if default:
        definitions += [need.definition or "" for need in default.needs if need.owned]
    settings = re.findall(r"[A-Z]+ -?\d+|CYCLE", " ".join(definitions))
    return tuple(setting for setting in settings if setting not in _USUAL_SEQUENCE_SETTINGS)


def _as_default(sql: str, needs: tuple[Dependency, ...]) -> Default | None:
    if sql.startswith("NULL::"):
        return None
    if _CLOCK.fullmatch(sql):
        return Default(sql, clock=True, needs=needs)
    if constant := _LITERAL.fullmatch(sql):
        quoted, bare = constant.groups()
        return Default(sql, literal=bare or quoted.replace("''", "'"), needs=needs)
    return Default(sql, needs=needs)
