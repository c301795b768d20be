"""The types of a database of which we know nothing. Their names mean what the standard says, within probed limits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Final

from sqlalchemy import types as sa
from sqlalchemy.engine import Dialect
from sqlalchemy.exc import CompileError

from ....core.schema import Folding
from ....core.types import DataType, Kind, Trait
from .. import types
from ..collations import probed_folding
from ..probes import Probes
from ..type_system import TypeSystem

_EMOJI: Final = "\N{GRINNING FACE}"
# What a source's values may hold, whatever is declared. A decimal's precision may be only its least.
_UNDECLARED: Final = {Kind.TEXT: Trait.NUL, Kind.FLOAT: Trait.NAN | Trait.INFINITY, Kind.DECIMAL: Trait.LOOSE}


@dataclass(frozen=True, kw_only=True)
class StandardTypes(TypeSystem):
    # Where a probe has no answer, a source's values are taken to hold the most, and a target's columns the least.
    is_source: bool = False
    double: str = "DOUBLE PRECISION"  # the name of a float of 64 bits

    def reflected_type(self, reflected: sa.TypeEngine[Any], native: str, collation: str | None) -> DataType:
        """SQLAlchemy recognises text and bytes also where their declarations have clauses that we don't know."""
        of = self.parse_type(native)
        if of.kind is Kind.OTHER and isinstance(reflected, sa.String) and not isinstance(reflected, sa.Enum):
            like = "char" if isinstance(reflected, sa.CHAR | sa.NCHAR) else "varchar"
            of = replace(self.known[like], native=native, length=reflected.length)
        elif of.kind is Kind.OTHER and isinstance(reflected, sa.LargeBinary):
            of = replace(types.BYTES, native=native)
        if self.is_source:
            return replace(of, traits=of.traits | _UNDECLARED.get(of.kind, Trait.NONE))
        return of

    def kept_type(self, source: DataType) -> DataType:
        parsed = self.parse_type(source.native)
        if parsed.kind is not Kind.OTHER:
            return parsed
        if source.kind is not Kind.TEXT:
            return source
        like = self.known["char" if Trait.PADDED in source.traits else "varchar"]
        return replace(like, native=source.native, length=source.length)

    def native_for(self, source: DataType) -> str:
        return self.double if source.kind is Kind.FLOAT else super().native_for(source)

    def folding(self, collation: str | None) -> Folding:
        return self.default_folding | Folding.LETTERS if collation else self.default_folding


def probe_types(probes: Probes, alchemy: Dialect, *, is_source: bool) -> StandardTypes:
    known = _with_dialects_names(alchemy)
    known |= _probed_texts(probes, known, _compiled(sa.Unicode(9), alchemy), is_source=is_source)
    known |= _probed_floats(probes, is_source=is_source)
    known |= _probed_times(probes, known, is_source=is_source)
    doubles = (_compiled(sa.Double(), alchemy), "DOUBLE PRECISION", "DOUBLE", "FLOAT")
    digits = probes.decimal_digits()
    return StandardTypes(
        alchemy=alchemy,
        is_source=is_source,
        known=known,
        double=next((native for native in doubles if probes.float_bits(native) == 64), doubles[0]),
        most_digits=digits,
        unbounded_decimal=f"NUMERIC({digits},{digits // 3})" if digits else _compiled(sa.UnicodeText(), alchemy),
        default_folding=probed_folding(probes),
    )


def _compiled(of: sa.TypeEngine[Any], alchemy: Dialect) -> str:
    """The dialect's declaration of the type, or an empty text if it has none."""
    try:
        return of.compile(alchemy)
    except CompileError:
        return ""


def _with_dialects_names(alchemy: Dialect) -> dict[str, DataType]:
    """The standard's types, and the names that the dialect has for text and bytes."""
    known = dict(types.STANDARD)
    for sqlalchemy_type, of in (
        (sa.UnicodeText(), types.TEXT),
        (sa.Unicode(9), types.TEXT),
        (sa.LargeBinary(), types.BYTES),
        (sa.VARBINARY(9), types.BYTES),
        (sa.BINARY(9), types.padded(types.BYTES)),
    ):
        if name := types.bare_name(_compiled(sqlalchemy_type, alchemy)):
            known.setdefault(name, of)
    return known


def _probed_texts(
    probes: Probes, known: Mapping[str, DataType], varchar: str, *, is_source: bool
) -> dict[str, DataType]:
    """Every text type is taken to treat its values as `varchar` does."""
    traits = Trait.NONE
    if probes.keeps("a\0b", varchar):
        traits |= Trait.NUL
    if probes.stored("", varchar) is None:
        traits |= Trait.NO_EMPTY
    if probes.stored("a ", varchar) == "a":
        traits |= Trait.PADDED
    encoding = "ascii" if _replaces_characters(probes, varchar) and not is_source else None
    texts = {name: of for name, of in known.items() if of.kind is Kind.TEXT}
    return {name: replace(of, traits=of.traits | traits, encoding=encoding) for name, of in texts.items()}


def _replaces_characters(probes: Probes, native: str) -> bool:
    """Whether the type puts another character for one that it lacks, where it should fail."""
    found = probes.stored(_EMOJI, native)
    return isinstance(found, str) and found.rstrip(" ") != _EMOJI


def _probed_floats(probes: Probes, *, is_source: bool) -> dict[str, DataType]:
    assumed_bits = 64 if is_source else 32
    return {
        name: replace(types.DOUBLE, precision=probes.float_bits(name) or assumed_bits) for name in ("real", "float")
    }


def _probed_times(probes: Probes, known: Mapping[str, DataType], *, is_source: bool) -> dict[str, DataType]:
    assumed_digits = 6 if is_source else 0
    times = {}
    for name, of in known.items():
        if of.kind in types.WITH_SECONDS:
            digits = probes.second_digits(name, of.kind)
            times[name] = replace(of, scale=assumed_digits if digits is None else digits)
    return times
