"""A database of which we know nothing. It gets standard SQL, and is trusted only as far as a probe bears it out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Final

import sqlalchemy as sa
from sqlalchemy.engine import Dialect

from ....core import plan as p
from ....core.errors import ConfigError
from ....core.schema import Column, Folding, TableName, TableSchema
from ....core.types import NUMBERS, DataType, Kind, Trait
from .. import types
from ..collations import names_unknown_collation, probed_folding
from ..config import VendorConfig
from ..ddl import GenericDialect
from ..identifiers import Identifiers
from ..probes import FAILED, Probes
from ..session import MARK, GenericSession
from ..vendor import Vendor
from .standard_types import StandardTypes, probe_types

_SHORTEST_NAMES: Final = 30  # that a staging table's name can be cut to
# Stands for a target's collation that only a probe shows, so that it is never taken for the source's.
_HIDDEN_COLLATION: Final = "unnamed"
_EARLIEST: Final = datetime(1, 1, 1)
_TRIGGERS_QUERY: Final = (
    "SELECT event_object_table, trigger_name, event_manipulation, CASE WHEN action_timing = 'AFTER' THEN 0 ELSE 1 END "
    "FROM information_schema.triggers WHERE event_object_schema = {schema_text} AND event_object_table IN ({names})"
)


@dataclass(frozen=True, kw_only=True)
class Features:
    """The parts of standard SQL that probes have found."""

    survives_errors: bool = False  # a transaction goes on after a statement has failed
    has_fetch_first: bool = True
    has_concatenation_operator: bool = False
    has_octet_length: bool = False
    has_atan2: bool = False
    has_zone_offsets: bool = False  # in the constant of a timestamp


class StandardDialect(GenericDialect):
    capabilities = replace(GenericDialect.capabilities, advances_sequences=False)
    types: StandardTypes
    features = Features()

    def printed(self, sql: str, of: DataType) -> str:
        is_finer_than_python = of.kind in types.WITH_SECONDS and Trait.LOOSE in of.traits
        return f"CAST({sql} AS VARCHAR(60))" if is_finer_than_python and of.native else sql

    def limited(self, select: str, count: int) -> str:
        return super().limited(select, count) if self.features.has_fetch_first else f"{select} LIMIT {count}"

    def collated_type(self, column: Column) -> str:
        return column.type.native if column.collation == _HIDDEN_COLLATION else super().collated_type(column)

    def constant(self, text: str, of: DataType) -> str:
        if of.kind in types.WITH_SECONDS and "." in text:
            text = text.rstrip("0").rstrip(".")  # a type may refuse more digits than it keeps
        if of.kind is Kind.INSTANT and self.features.has_zone_offsets:  # otherwise the session's zone would apply
            text = f"{text}+00:00" if " " in text else f"{text} 00:00:00+00:00"
        return super().constant(text, of)

    def in_range(self, within: p.Range) -> str:
        of = within.column.type
        return super().in_range(replace(within, start=_rounded_up(within.start, of), end=_rounded_up(within.end, of)))

    @property
    def now(self) -> str:  # type: ignore[override]
        """By our clock, since the server's would be stored in a zone that we don't know."""
        return self.constant(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}", types.INSTANT)

    def concatenated(self, first: str, second: str) -> str:
        return f"{first} || {second}" if self.features.has_concatenation_operator else f"CONCAT({first}, {second})"

    def unequal(self, ours: str, theirs: str, column: Column) -> str:
        """A comparison takes -0 for 0, and may pad the shorter value, with spaces or with zeros."""
        if column.type.kind is Kind.FLOAT and self.features.has_atan2:
            return f"{ours} <> {theirs} OR {ours} = 0 AND ATAN2({ours}, -1) <> ATAN2({theirs}, -1)"
        if column.type.kind is Kind.FLOAT:  # nothing shows the sign of a zero, so every zero is written
            return f"{ours} <> {theirs} OR {ours} = 0"
        if column.type.kind in (Kind.TEXT, Kind.BYTES) and self.features.has_octet_length:
            return f"{ours} <> {theirs} OR OCTET_LENGTH({ours}) <> OCTET_LENGTH({theirs})"
        return f"{ours} <> {theirs}"

    def keys_match(self, load: p.Load) -> str:
        """A comparison of bytes may overlook trailing zeros."""
        tests = [super().keys_match(load)]
        for ours, theirs in zip(load.key, load.old_key or load.key, strict=True):
            if load.target.by_name[ours].type.kind is Kind.BYTES and self.features.has_octet_length:
                tests.append(f"OCTET_LENGTH(t.{self.quote(ours)}) = OCTET_LENGTH(s.{self.quote(theirs)})")
        return " AND ".join(tests)

    def shows_differences(self, column: Column) -> bool:
        if column.type.kind in (Kind.TEXT, Kind.BYTES):
            return self.features.has_octet_length and Folding.LETTERS not in column.folding
        return column.type.kind not in (Kind.JSON, Kind.OTHER)

    def create_staging_table(self, name: TableName, columns: Sequence[Column], key: Sequence[str]) -> list[str]:
        """Without an index, a database may read the whole table once for each row of the target."""
        statements = super().create_staging_table(name, columns, key)
        if key and not any(self.types.is_large(column.type) for column in columns if column.name in key):
            index = self.quote(self.identifiers.derived(name.name))
            statements.append(f"CREATE INDEX {index} ON {self.table(name)} ({self.names(key)})")
        return statements


class Standard(Vendor):
    config = VendorConfig(
        is_unknown=True,
        refers_across_types=False,
        repeats_partly_null_keys=False,
        has_descending_indexes=False,
    )

    def dialect(self, alchemy: Dialect) -> StandardDialect:
        return StandardDialect(self.config, StandardTypes(alchemy=alchemy), Identifiers(alchemy, trims_spaces=True))

    def probe(self, session: GenericSession) -> StandardDialect:
        _refuse_unusable(session)
        alchemy = session.dialect.alchemy
        from_dual = str(sa.select(sa.literal_column("1")).compile(dialect=alchemy)).partition("1")[2]
        config = replace(self.config, from_dual=from_dual, has_booleans=alchemy.supports_native_boolean)
        session.dialect = session.dialect.replacing(config=config)  # the probes need `from_dual`
        session.is_true("1 = 1")  # if even this fails, the error must not pass for the answer to a probe

        probes = Probes(session, rolls_back=True)
        probed_types = probe_types(probes, alchemy, is_source=session.is_source)
        if probes.answer(session.dialect.fill(_TRIGGERS_QUERY, TableName("", ""))) is not FAILED:
            config = replace(config, triggers_query=_TRIGGERS_QUERY)
        if not probes.keeps(_EARLIEST, "TIMESTAMP"):
            config = replace(config, binds_timestamps_as_text=probes.stored(str(_EARLIEST), "TIMESTAMP") == _EARLIEST)

        dialect = StandardDialect(config, probed_types, session.dialect.identifiers)
        dialect.features = _probe_features(probes, from_dual, probed_types.double)
        return dialect

    def examine(self, session: GenericSession, table: TableSchema) -> TableSchema:
        """A catalog may hide a collation, as that of a domain, and may have the type of an expression wrong."""
        dialect = session.dialect
        assert isinstance(dialect, StandardDialect)
        if not dialect.features.survives_errors:  # a probe that failed would end the transaction
            return table
        probes = Probes(session, rolls_back=False)
        columns = []
        for column in table.columns:
            no_rows = f"SELECT {dialect.quote(column.name)} FROM {dialect.table(table.name)} WHERE 1 = 0"
            if column.type.kind in NUMBERS and (table.loose or column.generated):
                column = replace(column, type=_result_type(dialect.types, probes.description(no_rows)) or column.type)
            elif column.type.kind is Kind.TEXT:
                column = _with_probed_folding(dialect.types, column, probed_folding(probes, f"({no_rows})"))
            columns.append(column)
        return replace(table, columns=tuple(columns))


def _refuse_unusable(session: GenericSession) -> None:
    alchemy = session.dialect.alchemy
    if session.endpoint.database.schema and not getattr(alchemy, "supports_schemas", True):
        raise ConfigError(f"{session.subject} has no schemas. Leave schema= out of Database().")
    if alchemy.max_identifier_length < _SHORTEST_NAMES and not session.is_source:
        raise ConfigError(f"{session.subject} has names too short for our staging tables. Export files instead.")


def _probe_features(probes: Probes, from_dual: str, double: str) -> Features:
    angle = f"ATAN2(CAST({MARK} AS {double}), -1)"
    return Features(
        survives_errors=probes.survives_errors(),
        has_fetch_first=probes.answer(f"SELECT 1{from_dual} FETCH FIRST 1 ROWS ONLY") is not FAILED,
        has_concatenation_operator=probes.is_true("'a' || 'b' = 'ab'") is True,
        has_octet_length=probes.is_true("OCTET_LENGTH('a ') = 2") is True,
        has_atan2=probes.is_true(f"{angle} <> {angle}", [0.0, -0.0]) is not None,
        has_zone_offsets=probes.select("CAST('2001-02-03 04:05:06+00:00' AS TIMESTAMP WITH TIME ZONE)") is not FAILED,
    )


def _with_probed_folding(known: StandardTypes, column: Column, folding: Folding) -> Column:
    if names_unknown_collation(column):
        return replace(column, folding=folding | Folding.LETTERS)
    has_hidden_collation = Folding.LETTERS in folding and Folding.LETTERS not in known.default_folding
    if has_hidden_collation and not known.is_source:
        return replace(column, folding=folding, collation=_HIDDEN_COLLATION)
    return replace(column, folding=folding)


def _result_type(known: StandardTypes, description: Sequence[Any] | None) -> DataType | None:
    """The type of a number with a fraction, where the driver describes its values by their class."""
    if description is None:
        return None
    _, given_as, _, _, precision, scale, *_ = description
    if given_as is float:
        return known.reflected_type(sa.Double(), known.double, None)
    if given_as is not Decimal:
        return None
    digits = precision or known.most_digits
    # Some drivers give the scale as an exponent.
    native = f"NUMERIC({digits},{abs(scale)})" if digits and scale is not None else "NUMERIC"
    return known.reflected_type(sa.Numeric(), native, None)


def _rounded_up(bound: str | None, of: DataType) -> str | None:
    """The first value of the type from the bound on. It selects the same rows, and the server need not round it."""
    if bound is None or of.kind not in (Kind.TIMESTAMP, Kind.INSTANT) or of.scale not in range(6):
        return bound
    moment = datetime.fromisoformat(bound)
    step = 10 ** (6 - (of.scale or 0))  # in microseconds
    return str(moment + timedelta(microseconds=-moment.microsecond % step))
