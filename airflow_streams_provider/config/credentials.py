"""Connections that a job file spells out. A stream holds only their ids, so that it can be shown with no password."""

import json
from dataclasses import dataclass
from typing import Any, Final

from ..core.names import digest
from ..core.secrecy import as_connection_id


@dataclass(frozen=True, repr=False)
class InlineConnection:
    fields: dict[str, Any]  # as Airflow's Connection takes them
    secrets: tuple[str, ...]


_registered: Final[dict[str, InlineConnection]] = {}


def register(conn_type: str, *, password: str | None = None, extra: dict[str, Any] | None = None, **fields: Any) -> str:
    """Return the connection's id. The password is no part of it, since a stream's state is kept under that id."""
    place = ":".join(str(fields[name]) for name in ("host", "port", "schema") if fields.get(name)).replace("/", "_")
    fields |= {"conn_type": conn_type, "extra": json.dumps(extra or {}, sort_keys=True)}
    fields_digest = digest(*sorted(fields.items()), length=6)
    conn_id = ":".join(part for part in (conn_type, as_connection_id(place), fields_digest) if part)
    secrets = (password,) if password else ()
    _registered[conn_id] = InlineConnection(fields | {"password": password}, secrets)
    return conn_id


def find(conn_id: str) -> InlineConnection | None:
    return _registered.get(conn_id)
