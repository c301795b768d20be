"""A replication connection. psycopg has no API for one, but libpq's COPY calls are all that it takes."""

import select
import struct
import time
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import psycopg
from psycopg import pq

from ...core.errors import TransientError
from ..changes import LOG_BYTES, LOG_FILL_SECONDS, LOG_WAIT_SECONDS
from ..sql.session import Endpoint
from .session import PostgresSession


class Replication(PostgresSession):
    def __init__(self, endpoint: Endpoint) -> None:
        assert endpoint.connect_to_log
        super().__init__(replace(endpoint, connect=endpoint.connect_to_log))
        self.acknowledged = 0
        # Values are printed by this session, and it may wait long for a slow target.
        self.script("; ".join(f"SET {setting}" for setting in [*self.settings(), "wal_sender_timeout = 0"]))

    def _execute(self, sql: str) -> psycopg.Cursor[Any]:
        with self.guarded():  # a replication connection speaks only the simple protocol
            return self.connection.execute(sql.encode())

    def messages(self, command: str) -> Generator[tuple[bytearray, list[int]]]:
        """Batches of whole messages, and their sizes. The first is empty, and comes once the stream has started."""
        server = self.connection.pgconn
        with self.guarded():
            server.send_query(command.encode())
            self._expect_result(pq.ExecStatus.COPY_BOTH)
        try:
            yield bytearray(), []
            while True:
                with self.guarded():
                    batch = self._next_batch()
                yield batch
        finally:
            with suppress(psycopg.Error):
                self._finish()

    def _next_batch(self) -> tuple[bytearray, list[int]]:
        server, data = self.connection.pgconn, bytearray()
        sizes: list[int] = []
        next_message, note = server.get_copy_data, sizes.append
        deadline, seen = time.monotonic() + LOG_WAIT_SECONDS, 0
        self._report()
        while True:
            size, message = next_message(1)
            if size > 0:
                data += message
                note(size)
                continue
            if size < 0:
                self._expect_result(pq.ExecStatus.COMMAND_OK)
                raise TransientError(f"{self.subject}: the server ended replication. Try again.")
            if len(data) >= LOG_BYTES or not self._has_input(deadline):
                return data, sizes
            # The server sends each message by itself. Letting them pile up saves a wake-up for each, on both sides.
            if len(data) - seen < 4096:
                time.sleep(0.002)
            seen = len(data)
            server.consume_input()

    def _has_input(self, deadline: float) -> bool:
        poll = select.poll()
        poll.register(self.connection.pgconn.socket, select.POLLIN)
        patience = deadline - time.monotonic()
        return patience > -LOG_FILL_SECONDS and bool(poll.poll(max(patience * 1000, 5)))

    def _report(self) -> None:
        """Confirm what the target has committed, and ask how far the server has read."""
        done = self.acknowledged
        self.connection.pgconn.put_copy_data(struct.pack("!cQQQq?", b"r", done, done, done, 0, True))
        self.connection.pgconn.flush()

    def _finish(self) -> None:
        """Give the server a moment to take in the last confirmation. A lost one only keeps some log for longer."""
        server, deadline = self.connection.pgconn, time.monotonic() + 1
        self._report()
        server.put_copy_end()
        server.flush()
        while time.monotonic() < deadline and (size := server.get_copy_data(1)[0]) >= 0:
            if size == 0 and self._has_input(time.monotonic()):
                server.consume_input()
