"""Tells whether an open connection is encrypted."""

from typing import Any

from . import mysqlclient_internals


def uses_tls(connection: Any, *, uses_bulk_protocol: bool) -> bool:
    """The client library knows best, but only the bulk protocol may call it. Otherwise this asks the server."""
    if uses_bulk_protocol:
        return mysqlclient_internals.is_encrypted(connection)
    connection.query("SHOW SESSION STATUS LIKE 'Ssl_cipher'")
    return any(cipher for _, cipher in connection.store_result().fetch_row(maxrows=0))
