"""Where a cursor stands, where its next read starts, and when it starts over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any, NamedTuple, Self

from .masking import key_fingerprint
from .names import digest
from .schema import Column, Hash, TableSchema
from .types import MOMENTS


@dataclass(frozen=True)
class CursorSetting:
    """A table's cursor, as the user declared it."""

    column: Column
    lookback: timedelta | int | None = None
    zone: tzinfo | None = None  # of a column without a zone, if the user gave it
    origin: tuple[tuple[str, str], ...] = ()  # see `Cursor.origin`
    renamed: tuple[tuple[str, str], ...] = ()  # each column that has another name in the target, with that name


class Watermark(NamedTuple):
    """The source, just before its rows are read."""

    highest: str | None
    open_transactions: Sequence[str] | None = ()  # those that may yet commit a lower value; None if that is unknown


class Signature(NamedTuple):
    """Digests of what a position was read from. It counts only while all of them stay the same."""

    signature: str  # of the table's name, the cursor's column, the filter and the query
    columns: str
    write_mode: str


_CHANGES = Signature(
    signature="its table, column, filter or query has changed",
    columns="the columns have changed",
    write_mode="the write mode has changed",
)


@dataclass(frozen=True)
class Cursor:
    column: Column
    signature: Signature
    origin: Mapping[str, str]  # digests of the versions of the source's database and tables, which may come and go
    position: str | None = None  # the highest value that was read
    # For each transaction that was open at the last read, the lowest value that it may commit. None is any value.
    open_transactions: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def start(self) -> str | None:
        """The value from which rows may be new. None is the start of the table."""
        values = [self.position, *self.open_transactions.values()]
        known = [value for value in values if value is not None]
        return min(known, key=self._order) if len(known) == len(values) else None

    def _order(self, value: str) -> Any:
        return datetime.fromisoformat(value) if self.column.type.kind in MOMENTS else Decimal(value)

    def advanced(self, mark: Watermark) -> Self:
        """The cursor once the rows are written."""
        if mark.open_transactions is None:
            return self
        # A transaction that was not open at the last read took its values after the position of that read.
        lowest = {name: self.open_transactions.get(name, self.position) for name in mark.open_transactions}
        highest = max(filter(None, (self.position, mark.highest)), key=self._order, default=None)
        return replace(self, position=highest, open_transactions=lowest)

    def stored(self) -> dict[str, Any]:
        return {
            **self.signature._asdict(),
            "column": self.column.name,
            "origin": dict(self.origin),
            "position": self.position,
            "open_transactions": dict(self.open_transactions),
            "last_issued": self.column.last_issued,
        }

    def why_not_resume(self, stored: Mapping[str, Any]) -> str | None:
        """What an entry lacks, as those of 0.2.0 do, is taken to be unchanged."""
        for name, now, change in zip(Signature._fields, self.signature, _CHANGES, strict=True):
            if stored.get(name, now) != now:
                return change
        if any(self.origin.get(name, version) != version for name, version in stored.get("origin", {}).items()):
            return "the source is another one, or a table of it was truncated, altered or made anew"
        issued_then, issued_now = stored.get("last_issued"), self.column.last_issued
        if issued_then is not None and issued_now is not None and issued_now < issued_then:
            return f"the counter of {self.column.name!r} was set back"
        return None

    def resumed(self, stored: Mapping[str, Any]) -> Self:
        return replace(self, position=stored["position"], open_transactions=stored.get("open_transactions", {}))


def new_cursor(setting: CursorSetting, copied: TableSchema, where: str | None, query: str | None, mode: str) -> Cursor:
    """A cursor at the start of the table. `copied` is the source's table with only the columns that are copied."""
    column = setting.column
    # A file's types follow its values, and say nothing of the rows that were read before.
    columns = sorted((one.name, "" if copied.loose else str(one.type)) for one in copied.columns)
    masks = sorted(_mask_of(one) for one in copied.columns if one.name in copied.covered)
    signature = Signature(
        digest(copied.name, column.name, column.type.kind, where, query),
        columns=digest(*columns, *sorted(setting.renamed), *masks),
        write_mode=str(mode),
    )
    origin = {digest(name, length=8): digest(version, length=8) for name, version in setting.origin}
    return Cursor(column, signature, origin)


def _mask_of(column: Column) -> tuple[str, str]:
    return column.name, key_fingerprint(column.computed.key) if isinstance(column.computed, Hash) else "null"
