"""The private API of PyMySQL that `engines/mysql/binlog/pymysql_internals.py` relies on."""

import socket

import pymysql
import pytest
from pymysql.constants import COMMAND

from airflow_streams_provider.engines.mysql.binlog import pymysql_internals as internals


def test_a_command_goes_out_on_the_socket_and_closing_sends_nothing():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        connection = pymysql.Connection(defer_connect=True, ssl_disabled=True)
        assert connection._sock is None
        connection._sock = ours
        assert internals.socket_of(connection) is ours
        internals.send_command(connection, COMMAND.COM_PING, b"ab")
        internals.close_socket(connection)
        assert theirs.recv(100) == b"\3\0\0\0\x0eab"
        assert theirs.recv(100) == b""


def test_no_password_is_sent_to_a_server_that_offers_no_tls():
    greeting = b"\x0a8.0.0\0" + bytes(31)  # the protocol and the version, and then no capability at all
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(len(greeting).to_bytes(4, "little") + greeting)
        connection = internals.TlsOnlyConnection(
            user="someone", password="secret", defer_connect=True, read_timeout=5, ssl_disabled=True
        )
        with pytest.raises(internals.TlsError, match="offers no TLS"):
            connection.connect(ours)
        assert theirs.recv(100) == b""
