"""The rules that keep a column's values out of the target: `exclude_columns` and `mask`."""

import hmac
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Final, Literal, NamedTuple

from .column_map import MappedColumn
from .names import wildcard_pattern
from .schema import Column, Constant, Folding, Hash
from .types import DataType, Kind, Trait

MaskKind = Literal["hash", "null", "plain"]  # "plain" only says that a column holds nothing secret
RuleKind = Literal["exclude", "null", "hash"]

SHORTEST_KEY: Final = 16  # bytes
_HASH_TYPE: Final = DataType(Kind.TEXT, "varchar(64)", length=64)
_TEXT: Final = DataType(Kind.TEXT, "text")
_ADDRESS_TYPES: Final = ("inet", "inet4", "inet6")  # every server prints an IP address in the same way


class MaskKey(bytes):
    """The key of the hashes. It prints as nothing of itself, in whatever object or traceback it is."""

    def __repr__(self) -> str:
        return "<mask key>"

    __str__ = __repr__


def key_fingerprint(key: bytes) -> str:
    """Tells one key from another. It gives away no more of the key than the hash of a known value does."""
    return hmac.digest(key, b"\xffthe fingerprint of a mask key", "sha256").hex()[:16]


class MaskRule(NamedTuple):
    """One entry of `exclude_columns` or `mask`."""

    pattern: str
    kind: RuleKind | MaskKind
    table: str | None = None  # the name or pattern of the `Table` that has it; None for the stream's own

    @property
    def option(self) -> str:
        return "exclude_columns" if self.kind == "exclude" else "mask"

    def matches(self, column: str) -> bool:
        """Case and surrounding spaces are ignored, so that no other spelling of a name lets its values through."""
        return bool(wildcard_pattern(folded(self.pattern)).fullmatch(folded(column)))


def folded(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class MaskRules:
    """All rules that apply to one table. A column is covered if any but a "plain" one matches it."""

    rules: tuple[MaskRule, ...] = ()  # those of its own `Table` come first, and the stream's last

    def __bool__(self) -> bool:
        return bool(self.rules)

    def kind_of(self, column: str) -> RuleKind | None:
        """Any exclusion wins. Otherwise the first `mask` that covers the column counts, and within it "null" wins."""
        matching = [rule for rule in self.rules if rule.kind != "plain" and rule.matches(column)]
        if not matching:
            return None
        if any(rule.kind == "exclude" for rule in matching):
            return "exclude"
        kinds = {rule.kind for rule in matching if rule.table == matching[0].table}
        return "null" if "null" in kinds else "hash"

    def settles(self, column: str) -> bool:
        """Whether the user has said what is to become of the column: it is covered, or declared plain."""
        return any(rule.matches(column) for rule in self.rules)

    def covered(self, columns: Iterable[str]) -> frozenset[str]:
        return frozenset(filter(self.kind_of, columns)) if self.rules else frozenset()


def apply_masks(rules: MaskRules, key: bytes, column: MappedColumn) -> MappedColumn | None:
    """The column rule. A masked column keeps neither its default nor its comment, which may show a value."""
    stored = column.source
    match rules.kind_of(stored.name):
        case "exclude":
            return None
        case "null":
            return replace(column, source=_nulled(stored))
        case "hash":
            return replace(column, source=_hashed(stored, key))
    return column


def _nulled(stored: Column) -> Column:
    """It keeps its type, unless that lists its values. So may a user's own type, or it may refuse NULL."""
    if stored.type.labels is not None or any(need.kind in ("pg_type", "domain") for need in stored.needs):
        return Column(stored.name, _TEXT, computed=Constant(None))
    return Column(
        stored.name,
        stored.type,
        collation=stored.collation,
        folding=stored.folding,
        needs=tuple(need for need in stored.needs if not need.is_sequence),
        computed=Constant(None),
    )


def _hashed(stored: Column, key: bytes) -> Column:
    # Values that differ in case get different hashes. The folding tells the designer that a foreign key may not hold.
    ignores_only_padding = Trait.PADDED in stored.type.traits and Folding.LETTERS not in stored.folding
    has_one_spelling = ignores_only_padding or stored.type.labels is not None
    return Column(
        stored.name,
        _HASH_TYPE,
        stored.nullable,
        folding=Folding.NONE if has_one_spelling else stored.folding,
        computed=Hash(stored, MaskKey(key)),
        unreadable=stored.unreadable,
    )


def why_not_hashable(of: DataType) -> str | None:
    """Why equal values of this type could get different hashes on different routes. It continues a sentence."""
    if of.kind is Kind.JSON:
        return "one document can be written in many ways"
    if of.kind is Kind.FLOAT and of.precision == 32:
        return "a 32-bit float has other digits once it is copied into a 64-bit one"
    is_engines_own = of.kind in (Kind.OTHER, Kind.INTERVAL, Kind.BITS) or Trait.OPAQUE in of.traits
    if is_engines_own and of.base not in _ADDRESS_TYPES:
        return "each database and file format writes such values in its own way"
    return None
