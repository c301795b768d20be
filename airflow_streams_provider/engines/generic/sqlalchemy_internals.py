"""Our uses of what SQLAlchemy does not document. tests/contracts/test_sqlalchemy.py holds each to its shape."""

from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy


def driver_row_fetcher(result: sqlalchemy.CursorResult[Any]) -> Callable[[int], Sequence[Any]]:
    """Fetches the driver's own rows, which Arrow takes whole. SQLAlchemy's would be taken apart value by value.

    The cursor can't be asked directly, since SQLAlchemy has already buffered the first row of a streamed result.
    """
    # The strategy is looked up for each fetch, since SQLAlchemy replaces it when it closes an exhausted cursor.
    return lambda count: result.cursor_strategy.fetchmany(result, result.cursor, count)


def close_on_invalidation(engine: sqlalchemy.Engine) -> None:
    """Makes `Connection.invalidate` just close. A dialect's own way to end a connection may be one its driver lacks."""
    engine.dialect.do_terminate = engine.dialect.do_close  # type: ignore[method-assign]
