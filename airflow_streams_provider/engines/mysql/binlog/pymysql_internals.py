"""Every use of PyMySQL's private API.

`tests/contracts/test_pymysql.py` fails when a new release changes one of them.
"""

import socket
import ssl
from typing import Any

import pymysql
from pymysql.constants import CLIENT


class TlsError(Exception):
    """The server can't be reached as securely as the connection asks."""


class TlsOnlyConnection(pymysql.Connection):  # type: ignore[misc]
    """Raises TlsError before it sends a password to a server that offers no TLS. PyMySQL would go on without it."""

    def _request_authentication(self) -> None:
        if not self.server_capabilities & CLIENT.SSL:
            raise TlsError("the server offers no TLS")
        try:
            super()._request_authentication()
        except ssl.SSLCertVerificationError as error:
            raise TlsError(f"the server's certificate is not accepted ({error.verify_message})") from error


def send_command(connection: Any, command: int, arguments: bytes) -> None:
    """Send a command of the protocol, and leave its answer unread on the socket."""
    connection._execute_command(command, arguments)


def socket_of(connection: Any) -> socket.socket:
    """It decrypts what it receives, if the connection has TLS."""
    found: socket.socket = connection._sock
    return found


def close_socket(connection: Any) -> None:
    """Close the connection without the QUIT command, which a server that is sending its binlog does not read."""
    connection._force_close()
