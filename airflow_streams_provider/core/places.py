"""The places that a stream reads or writes, besides `Files`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from .errors import ConfigError
from .options import refuse_secrets
from .secrecy import shown


@dataclass(frozen=True)
class Database:
    """An Airflow connection, optionally pointed at another database or schema. All three are templated.

    A path that ends in .duckdb may stand in the place of the connection's id.
    """

    conn_id: str
    database: str | None = None
    schema: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.conn_id, str) or not self.conn_id:
            raise ConfigError(f"A connection id is needed, not {shown(self.conn_id)}.")
        refuse_secrets(vars(self))

    def __str__(self) -> str:
        return "/".join(part for part in (self.conn_id, self.database, self.schema) if part)

    def rendered(self, render: Callable[[Any], Any]) -> Self:
        parts = {name: render(value) for name, value in vars(self).items()}
        # Native rendering makes a number of a schema such as 20270101.
        return replace(self, **{name: str(part) if isinstance(part, int) else part for name, part in parts.items()})


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """Rows that the user holds. They never show in a log or a rendered field, and are not copied with a task."""

    rows: Any

    def __repr__(self) -> str:
        return "a frame"

    def __deepcopy__(self, memo: object) -> Self:
        return self


def framed(value: Any) -> Any:
    """A DataFrame, an Arrow table or a list of records as a `Frame`; anything else as it is."""
    records = isinstance(value, list) and all(isinstance(record, Mapping) for record in value)
    return Frame(value) if records or hasattr(type(value), "iloc") or hasattr(type(value), "column_names") else value
