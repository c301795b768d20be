"""A database of which we know nothing. It gets standard SQL, and is trusted only as far as a probe bears it out."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Final

import sqlalchemy as sa
from sqlalchemy.engine import Dialect
from sqlalchemy.exc import CompileError

from ....core import plan as p
from ....core.errors import ConfigError
from ....core.schema import Column, Folding, TableName, TableSchema
from ....core.types import NUMBERS, DataType, Kind, Trait
from .. import types
from ..collations import names_unknown_collation, probed_folding
from ..ddl import GenericDialect
from ..facts import STANDARD_TRIGGERS
from ..probes import FAILED, Probes
from ..session import MARK, GenericSession

_SHORTEST_NAMES: Final = 30  # that a staging table's name can be cut to
_EMOJI: Final = "\N{GRINNING FACE}"
# Stands for a target's collation that only a probe shows, so that it is never taken for the source's.
_HIDDEN_COLLATION: Final = "unnamed"
_EARLIEST: Final = datetime(1, 1, 1)
# What a source's values may hold, whatever is declared. A decimal's precision may be only its least.
_UNDECLARED: Final = {Kind.TEXT: Trait.NUL, Kind.FLOAT: Trait.NAN | Trait.INFINITY, Kind.DECIMAL: Trait.LOOSE}


class Standard(GenericDialect):
    capabilities = replace(GenericDialect.capabilities, advances_sequences=False)
    is_unknown = True
    refers_across_types = False
    repeats_partly_null_keys = False
    indexes_descend = False

    def __init__(self, alchemy: Dialect) -> None:
        super().__init__(alchemy)
        self._types = dict(types.STANDARD)
        self._double = "DOUBLE PRECISION"
        self._has_fetch_first = True
        self._has_atan2 = False
        self._reads = self._has_bars = self._has_offsets = self._has_octet_length = self._survives_errors = False

    # Probing

    def introduce(self, session: GenericSession) -> None:
        if session.endpoint.database.schema and not getattr(self.alchemy, "supports_schemas", True):
            raise ConfigError(f"{session.subject} has no schemas. Leave schema= out of Database().")
        if self.alchemy.max_identifier_length < _SHORTEST_NAMES and not session.reads:
            raise ConfigError(f"{session.subject} has names too short for our staging tables. Export files instead.")
        self._reads = session.reads
        self.from_nothing = str(sa.select(sa.literal_column("1")).compile(dialect=self.alchemy)).partition("1")[2]
        self.has_booleans = self.alchemy.supports_native_boolean
        probes = Probes(session, rolls_back=True)
        session.holds("1 = 1")  # so that a probe fails only for what it asks
        self._survives_errors = probes.survives_errors()
        self._has_fetch_first = probes.answer(super().first(f"SELECT 1{self.from_nothing}", 1)) is not FAILED
        self._has_bars = probes.holds("'a' || 'b' = 'ab'") is True
        self._has_octet_length = probes.holds("OCTET_LENGTH('a ') = 2") is True
        if probes.answer(self.about(STANDARD_TRIGGERS, TableName("", ""))) is not FAILED:
            self.triggers = STANDARD_TRIGGERS
        self.default_folding = probed_folding(probes)
        self._probe_texts(probes)
        self._probe_numbers(probes)
        self._probe_times(probes)

    def _compiled(self, of: sa.types.TypeEngine[Any]) -> str:
        try:
            return of.compile(self.alchemy)
        except CompileError:
            return ""

    def _probe_texts(self, probes: Probes) -> None:
        spelled = (
            (sa.UnicodeText(), types.TEXT),
            (sa.Unicode(9), types.TEXT),
            (sa.LargeBinary(), types.BYTES),
            (sa.VARBINARY(9), types.BYTES),
            (sa.BINARY(9), types.padded(types.BYTES)),
        )
        for generic, of in spelled:
            self._types.setdefault(types.bare_name(self._compiled(generic)), of)
        self._types.pop("", None)
        varchar, traits = self._compiled(sa.Unicode(9)), Trait.NONE
        if probes.keeps("a\0b", varchar):
            traits |= Trait.NUL
        if probes.stored("", varchar) is None:
            traits |= Trait.NO_EMPTY
        if probes.stored("a ", varchar) == "a":
            traits |= Trait.PADDED
        encoding = "ascii" if _replaces_characters(probes, varchar) and not self._reads else None
        for name, of in self._types.items():
            if of.kind is Kind.TEXT:
                self._types[name] = replace(of, traits=of.traits | traits, encoding=encoding)

    def _probe_numbers(self, probes: Probes) -> None:
        digits = probes.decimal_digits()
        self.most_digits = digits, digits
        self.any_decimal = f"NUMERIC({digits},{digits // 3})" if digits else self._compiled(sa.UnicodeText())
        doubles = (self._compiled(sa.Double()), "DOUBLE PRECISION", "DOUBLE", "FLOAT")
        self._double = next((native for native in doubles if probes.float_bits(native) == 64), doubles[0])
        angle = f"ATAN2(CAST({MARK} AS {self._double}), -1)"
        self._has_atan2 = probes.holds(f"{angle} <> {angle}", [0.0, -0.0]) is not None
        for name in ("real", "float"):
            # Where the probe has no answer, a target is held to the narrower width, and a source given the wider.
            bits = probes.float_bits(name) or (64 if self._reads else 32)
            self._types[name] = replace(types.DOUBLE, precision=bits)

    def _probe_times(self, probes: Probes) -> None:
        for name, of in self._types.items():
            if of.kind in types.WITH_SECONDS:
                digits = probes.second_digits(name, zoned=of.kind is Kind.INSTANT, dated=of.kind is not Kind.TIME)
                if digits is None:
                    digits = 6 if self._reads else 0
                self._types[name] = replace(of, scale=digits)
        if not probes.keeps(_EARLIEST, "TIMESTAMP"):
            self.binds_timestamps_as_text = probes.stored(str(_EARLIEST), "TIMESTAMP") == _EARLIEST
        self._has_offsets = probes.select("CAST('2001-02-03 04:05:06+00:00' AS TIMESTAMP WITH TIME ZONE)") is not FAILED

    def examined(self, session: GenericSession, table: TableSchema) -> TableSchema:
        """A catalog may hide a collation, as that of a domain, and may have the type of an expression wrong."""
        if not self._survives_errors:
            return table
        probes = Probes(session, rolls_back=False)

        def examine(column: Column) -> Column:
            no_rows = f"SELECT {self.quote(column.name)} FROM {self.table(table.name)} WHERE 1 = 0"
            if column.type.kind in NUMBERS and (table.loose or column.generated):
                return replace(column, type=self._result_type(probes.description(no_rows)) or column.type)
            if column.type.kind is not Kind.TEXT:
                return column
            folding = probed_folding(probes, f"({no_rows})")
            if names_unknown_collation(column):
                folding |= Folding.LETTERS
            elif Folding.LETTERS in folding & ~self.default_folding and not self._reads:
                column = replace(column, collation=_HIDDEN_COLLATION)
            return replace(column, folding=folding)

        return replace(table, columns=tuple(map(examine, table.columns)))

    def _result_type(self, description: Sequence[Any] | None) -> DataType | None:
        """The type of a number with a fraction, where the driver describes its values by their class."""
        if description is None:
            return None
        _, given_as, _, _, precision, scale, *_ = description
        if given_as is float:
            return self.reflected_type(sa.Double(), self._double, None)
        if given_as is not Decimal:
            return None
        digits = precision or self.most_digits[0]
        # Some drivers give the scale as an exponent.
        native = f"NUMERIC({digits},{abs(scale)})" if digits and scale is not None else "NUMERIC"
        return self.reflected_type(sa.Numeric(), native, None)

    # Names

    def fit(self, name: str) -> str:
        return super().fit(name.strip()).rstrip() if name.strip() else name

    # Types

    def parse_type(self, native: str, collation: str | None = None) -> DataType:
        return types.parse_type(native, self._types)

    def reflected_type(self, generic: sa.types.TypeEngine[Any], native: str, collation: str | None) -> DataType:
        """SQLAlchemy tells text and bytes also where their names have clauses that we don't know."""
        of = self.parse_type(native)
        if of.kind is Kind.OTHER and isinstance(generic, sa.String) and not isinstance(generic, sa.Enum):
            like = "char" if isinstance(generic, sa.CHAR | sa.NCHAR) else "varchar"
            of = replace(self._types[like], native=native, length=generic.length)
        elif of.kind is Kind.OTHER and isinstance(generic, sa.LargeBinary):
            of = replace(types.BYTES, native=native)
        return replace(of, traits=of.traits | _UNDECLARED.get(of.kind, Trait.NONE)) if self._reads else of

    def kept_type(self, source: DataType) -> DataType:
        if (known := self.parse_type(source.native)).kind is not Kind.OTHER:
            return known
        if source.kind is not Kind.TEXT:
            return source
        like = self._types["char" if Trait.PADDED in source.traits else "varchar"]
        return replace(like, native=source.native, length=source.length)

    def native_for(self, source: DataType) -> str:
        return self._double if source.kind is Kind.FLOAT else super().native_for(source)

    def folding(self, collation: str | None) -> Folding:
        return self.default_folding | Folding.LETTERS if collation else self.default_folding

    def printing(self, sql: str, of: DataType) -> str:
        finer_than_python = of.kind in types.WITH_SECONDS and Trait.LOOSE in of.traits
        return f"CAST({sql} AS VARCHAR(60))" if finer_than_python and of.native else sql

    # Statements

    def first(self, select: str, count: int) -> str:
        return super().first(select, count) if self._has_fetch_first else f"{select} LIMIT {count}"

    def collated_type(self, column: Column) -> str:
        return column.type.native if column.collation == _HIDDEN_COLLATION else super().collated_type(column)

    def constant(self, text: str, of: DataType) -> str:
        if of.kind in types.WITH_SECONDS and "." in text:
            text = text.rstrip("0").rstrip(".")  # a type may refuse more digits than it keeps
        if of.kind is Kind.INSTANT and self._has_offsets:  # or the session's zone would apply
            text = f"{text} 00:00:00+00:00" if " " not in text else f"{text}+00:00"
        return super().constant(text, of)

    def in_range(self, within: p.Range) -> str:
        of = within.column.type
        return super().in_range(replace(within, start=_rounded_up(within.start, of), end=_rounded_up(within.end, of)))

    def clock(self, of: DataType) -> str:
        return "CURRENT_DATE" if of.kind is Kind.DATE else "CURRENT_TIMESTAMP"

    @property
    def now(self) -> str:  # type: ignore[override]
        """By our clock, since the server's would be stored in a zone that we don't know."""
        return self.constant(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}", types.INSTANT)

    def concatenated(self, first: str, second: str) -> str:
        return f"{first} || {second}" if self._has_bars else f"CONCAT({first}, {second})"

    def unequal(self, ours: str, theirs: str, column: Column) -> str:
        """A comparison takes -0 for 0, and may pad the shorter value, with spaces or with zeros."""
        if column.type.kind is Kind.FLOAT:
            signs_differ = f" AND ATAN2({ours}, -1) <> ATAN2({theirs}, -1)" if self._has_atan2 else ""
            return f"{ours} <> {theirs} OR {ours} = 0{signs_differ}"
        if column.type.kind in (Kind.TEXT, Kind.BYTES) and self._has_octet_length:
            return f"{ours} <> {theirs} OR OCTET_LENGTH({ours}) <> OCTET_LENGTH({theirs})"
        return f"{ours} <> {theirs}"

    def match(self, load: p.Load) -> str:
        tests = [super().match(load)]
        for ours, theirs in zip(load.key, load.old_key or load.key, strict=True):
            if load.target.by_name[ours].type.kind is Kind.BYTES and self._has_octet_length:
                tests.append(f"OCTET_LENGTH(t.{self.quote(ours)}) = OCTET_LENGTH(s.{self.quote(theirs)})")
        return " AND ".join(tests)

    def is_outdated(self, load: p.Load) -> str:
        """Unless each column provably shows every difference, every matched row is written."""
        return super().is_outdated(load) if all(map(self._shows_differences, self.updated_columns(load))) else "(1 = 1)"

    def _shows_differences(self, column: Column) -> bool:
        if column.type.kind in (Kind.TEXT, Kind.BYTES):
            return self._has_octet_length and Folding.LETTERS not in column.folding
        return column.type.kind not in (Kind.JSON, Kind.OTHER)

    def create_staging_table(self, name: TableName, columns: Sequence[Column], key: Sequence[str]) -> list[str]:
        """Without an index, a database may read the whole table once for each row of the target."""
        statements = super().create_staging_table(name, columns, key)
        if key and not any(self.is_large(column.type) for column in columns if column.name in key):
            index = self.quote(self.derived(name.name))
            statements.append(f"CREATE INDEX {index} ON {self.table(name)} ({self.names(key)})")
        return statements


def _replaces_characters(probes: Probes, native: str) -> bool:
    """Whether the type puts another character for one that it lacks, where it should fail."""
    found = probes.stored(_EMOJI, native)
    return isinstance(found, str) and found.rstrip(" ") != _EMOJI


def _rounded_up(bound: str | None, of: DataType) -> str | None:
    """The first value of the type from the bound on. It selects the same rows, and the server need not round it."""
    if bound is None or of.kind not in (Kind.TIMESTAMP, Kind.INSTANT) or of.scale not in range(6):
        return bound
    moment = datetime.fromisoformat(bound)
    return str(moment + timedelta(microseconds=-moment.microsecond % 10 ** (6 - (of.scale or 0))))
