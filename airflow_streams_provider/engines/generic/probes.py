"""Finds out what a database keeps of a value, by sending it through a CAST. No table is read or written."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Final

from ...core.errors import StreamError, TransientError
from ...core.types import Kind
from .session import MARK, GenericSession

FAILED: Final = object()  # the answer to a probe that the database refused
_MOMENT: Final = datetime(2001, 2, 3, 4, 5, 6)
_USUAL_PRECISIONS: Final = (38, 31, 28, 18, 15)


class Probes:
    def __init__(self, session: GenericSession, *, rolls_back: bool) -> None:
        """With `rolls_back`, a probe that fails ends the transaction, as some databases need."""
        self._session = session
        self._rolls_back = rolls_back
        self._from_nothing = session.dialect.from_dual

    def answer(self, sql: str, parameters: Sequence[object] = ()) -> Any:
        """The first value, None if there is no row, or FAILED."""
        try:
            rows = self._session.rows(sql, parameters)
        except StreamError as error:
            self._recover_from(error)
            return FAILED
        return rows[0][0] if rows else None

    def _recover_from(self, error: StreamError) -> None:
        if isinstance(error, TransientError):  # it says nothing about what was asked
            raise error
        if self._rolls_back:
            self._session.run("ROLLBACK")

    def select(self, expression: str, parameters: Sequence[object] = ()) -> Any:
        return self.answer(f"SELECT {expression}{self._from_nothing}", parameters)

    def is_true(self, condition: str, parameters: Sequence[object] = ()) -> bool | None:
        """None if the database does not take the condition."""
        found = self.select(f"CASE WHEN {condition} THEN 1 ELSE 0 END", parameters)
        return None if found is FAILED else bool(found)

    def stored(self, value: object, native: str) -> Any:
        """What the type makes of the value, or FAILED."""
        return self.select(f"CAST({MARK} AS {native})", [value])

    def keeps(self, value: object, native: str) -> bool:
        return bool(self.stored(value, native) == value)

    def keeps_text(self, text: str, native: str) -> bool:
        """`text` must not end in a space, since the type may pad it."""
        found = self.stored(text, native)
        return isinstance(found, str) and found.rstrip(" ") == text

    def description(self, select: str) -> Sequence[Any] | None:
        """The driver's description of the one column that `select` gives."""
        try:
            with self._session.cursor() as cursor:
                cursor.execute(select)
                found = tuple(cursor.description[0])
                cursor.fetchall()
        except StreamError as error:
            self._recover_from(error)
            return None
        return found

    def second_digits(self, native: str, kind: Kind) -> int | None:
        """How many digits of a second the type tells apart, up to six. None if the database does not say."""
        whole = _MOMENT.replace(tzinfo=UTC) if kind is Kind.INSTANT else _MOMENT
        cast = f"CAST({MARK} AS {native})"
        for digits in range(6, 0, -1):
            moments = [whole, whole.replace(microsecond=10 ** (6 - digits))]
            values = [moment.time() if kind is Kind.TIME else moment for moment in moments]
            differ = self.is_true(f"{cast} <> {cast}", values)
            if differ is None:
                return None
            if differ:
                return digits
        return 0

    def decimal_digits(self) -> int:
        """How many digits the widest decimal keeps, or 0 if none is found."""
        for digits in _USUAL_PRECISIONS:
            longest = Decimal("9" * (digits - 2) + ".99")
            if any(self.keeps(longest, f"{name}({digits},2)") for name in ("NUMERIC", "DECIMAL")):
                return digits
        return 0

    def float_bits(self, native: str) -> int | None:
        found = self.stored(1 / 3, native)
        if not isinstance(found, float):
            return None
        return 64 if found == 1 / 3 else 32

    def survives_errors(self) -> bool:
        """Whether a transaction goes on after a statement has failed."""
        without_rollback = Probes(self._session, rolls_back=False)
        without_rollback.select("no_such_function()")
        survives = without_rollback.is_true("1 = 1") is True
        self._session.run("ROLLBACK")
        return survives
