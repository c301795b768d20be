"""A PostgreSQL connection. It keeps no state outside a transaction, so it works through PgBouncer."""

import re
import select
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Final

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.rows import tuple_row
from psycopg.sql import quote

from ...core.errors import ConfigError, DataError, PolicyError, StreamError, TransientError
from ...core.names import cut
from ..base import Chunk
from ..sql.session import BAD_ROW, LOCK_WAIT_SECONDS, NO_RIGHT, RETRY, Endpoint, Session
from . import joins
from .types import TEXT_OID

_SETTINGS: Final = {
    "client_encoding": "'UTF8'",
    "standard_conforming_strings": "on",
    "timezone": "'UTC'",
    "datestyle": "'ISO, YMD'",
    "intervalstyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "'C'",
    "xmloption": "content",
    "row_security": "off",  # fail, rather than copy the rows that a policy lets through
    "synchronize_seqscans": "off",  # so that "row 7" means the same on each read
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "tcp_keepalives_idle": "60",  # a worker that vanishes must not keep its locks for hours
    "jit": "off",
    "array_nulls": "on",
    "quote_all_identifiers": "off",
}
_HIDDEN_ROWS: Final = "Use a role with BYPASSRLS, or the table's owner unless it has FORCE ROW LEVEL SECURITY."
_LONG_INDEX_ENTRY: Final = (
    "A B-tree takes about 2,700 bytes. If the index is not unique, set indexes=False. Otherwise create the table "
    "yourself with a unique index on md5(the_column), or read it with Table(..., query=, primary_key=), which copies "
    "no other key."
)
_NOT_UTF8: Final = (
    "The database's encoding is SQL_ASCII, and it holds text that is not UTF-8. Correct that text, or say what it is "
    "in a query, such as convert_from(convert(convert_to(the_column, 'SQL_ASCII'), 'LATIN1', 'UTF8'), 'UTF8')."
)
APPLICATION: Final = "airflow-streams"  # ends the application_name of each of our transactions
_OWN_NAME_BYTES: Final = 45
_WITHOUT_WAITING: Final = 1  # the `async` argument of PQgetCopyData
_LOCALE_FIELDS: Final = "encoding datcollate datctype datlocprovider daticulocale datlocale daticurules"
_FACTS: Final = f"""
SELECT quote_ident(current_user), quote_ident(current_database()), coalesce(current_schema(), 'public'),
    current_setting('search_path'), (SELECT setting::int FROM pg_settings WHERE name = 'lock_timeout'),
    concat(pg_postmaster_start_time(), ' ', inet_server_port(), ' ', current_database()), version() ~* 'linux',
    (SELECT string_agg(to_jsonb(d)->>field, ' ' ORDER BY place) FROM pg_database d,
        unnest(string_to_array('{_LOCALE_FIELDS}', ' ')) WITH ORDINALITY AS u (field, place)
        WHERE datname = current_database()),
    pg_is_in_recovery(), current_setting('default_transaction_read_only')::boolean"""


class PostgresSession(Session):
    driver_error = psycopg.Error

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        with self.guarded():
            self.connection: psycopg.Connection[Any] = endpoint.connect()
        self.connection.autocommit = True
        self.connection.prepare_threshold = None
        self.connection.row_factory = tuple_row
        self._is_on_linux = self._watches_joins = False
        self._application = self._application_name()
        self.begin("READ ONLY", locks=False)
        (facts,) = self.rows(_FACTS)
        self.account, self.database, self.current_schema, self.search_path = facts[:4]
        waits, self.identity, self._is_on_linux, self.locale = facts[4:8]
        self.is_standby, self.defaults_to_read_only = facts[8:]
        self.lock_wait_ms: int = waits or LOCK_WAIT_SECONDS * 1000
        self.script("COMMIT")

    def _application_name(self) -> str:
        own = (self.connection.pgconn.parameter_status(b"application_name") or b"").decode(errors="replace")
        return f"{cut(own, _OWN_NAME_BYTES)} {APPLICATION}".strip()

    @property
    def server_version(self) -> int:
        """As a number, such as 150004 for 15.4."""
        return self.connection.info.server_version

    @property
    def takes_any_bytes(self) -> bool:
        """Whether the database's texts, those in its catalog too, may be in any encoding."""
        return self.connection.pgconn.parameter_status(b"server_encoding") == b"SQL_ASCII"

    def settings(self) -> list[str]:
        version = self.server_version
        settings = [f"{name} = {value}" for name, value in _SETTINGS.items()]
        settings.append(f"application_name = {quote(self._application)}")
        if version >= 140000 and self._is_on_linux:  # Windows and some others refuse any value but 0
            settings.append("client_connection_check_interval = 1000")
        if version >= 170000:
            settings.append("transaction_timeout = 0")
        return settings

    def begin(self, mode: str, *, locks: bool = True) -> None:
        settings = self.settings()
        settings += [f"lock_timeout = {self.lock_wait_ms}"] if locks else []
        self.script(f"BEGIN {mode}; " + "".join(f"SET LOCAL {setting}; " for setting in settings))

    def script(self, sql: str) -> None:
        """Several statements of our own, in one round trip."""
        with self.guarded():
            self.connection.execute(sql.encode())

    def _execute(self, sql: str) -> psycopg.Cursor[Any]:
        with self.guarded():  # binary results need the extended protocol, which takes one statement and no more
            return self.connection.execute(sql.encode(), binary=True)

    @contextmanager
    def watching_joins(self, watches: bool) -> Iterator[None]:
        """In this block, a statement whose plan would take quadratic time runs without nested loops."""
        outer, self._watches_joins = self._watches_joins, watches
        try:
            yield
        finally:
            self._watches_joins = outer

    def _execute_watched(self, sql: str) -> psycopg.Cursor[Any]:
        if not (self._watches_joins and joins.MAY_JOIN.match(sql)):
            return self._execute(sql)
        (((explained,),),) = self._execute(f"EXPLAIN (FORMAT json) {sql}").fetchall()
        if not joins.scans_for_each_row(explained["Plan"]):
            return self._execute(sql)
        self.script("SET LOCAL enable_nestloop = off")
        cursor = self._execute(sql)
        self.script("SET LOCAL enable_nestloop TO DEFAULT")
        return cursor

    def run(self, sql: str) -> int:
        return self._execute_watched(sql).rowcount

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        cursor = self._execute_watched(sql)
        return cursor.fetchall() if cursor.description else []

    def run_each(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.guarded():
            self.connection.cursor().executemany(sql.encode(), rows)

    def result_columns(self, sql: str) -> list[tuple[str, int, int]]:
        result = self._execute(sql).pgresult
        assert result
        return [((result.fname(n) or b"").decode(), result.ftype(n), result.fmod(n)) for n in range(result.nfields)]

    def copy_out(self, sql: str, chunk_bytes: int) -> Iterator[Chunk]:
        """Run a COPY TO, and yield its messages in chunks. Each is a row, except for the binary format's trailer."""
        server = self.connection.pgconn
        with self.guarded():
            server.send_query_params(sql.encode(), None)
            self._expect_result(pq.ExecStatus.COPY_OUT)
            next_row = server.get_copy_data  # the loop runs once for each row, so it calls libpq directly
            data = bytearray()
            rows = 0
            while True:
                size, row = next_row(_WITHOUT_WAITING)
                if size > 0:
                    data += row
                    rows += 1
                    if len(data) >= chunk_bytes:
                        yield Chunk(memoryview(data), rows, len(data))
                        data = bytearray()
                        rows = 0
                elif size == 0:
                    self._wait_for_server()
                else:
                    break
            self._expect_result(pq.ExecStatus.COMMAND_OK)
            self._expect_end()
        if data:
            yield Chunk(memoryview(data), rows, len(data))

    def printed_rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Like `rows`, but each value is the text that the server prints for it, whatever its type."""
        with self.guarded():
            result = self.connection.pgconn.exec_params(sql.encode(), None)
            self._check_result(result, pq.ExecStatus.TUPLES_OK)
        loader = Transformer(self.connection)
        loader.set_pgresult(result, set_loaders=False)
        loader.set_loader_types([TEXT_OID] * result.nfields, pq.Format.TEXT)
        return loader.load_rows(0, result.ntuples, tuple)

    def run_with_binary(self, sql: str, parameters: Sequence[bytes]) -> int:
        """Like `run`, with parameters in the binary form of the types that the statement casts them to."""
        formats = [pq.Format.BINARY] * len(parameters)
        with self.guarded():
            result = self.connection.pgconn.exec_params(sql.encode(), parameters, param_formats=formats)
            self._check_result(result, pq.ExecStatus.COMMAND_OK)
        return result.command_tuples or 0

    def _wait_for_server(self, events: int = select.POLLIN) -> None:
        poll = select.poll()
        poll.register(self.connection.pgconn.socket, events)
        poll.poll(1000)
        self.connection.pgconn.consume_input()

    def _next_result(self) -> pq.abc.PGresult | None:
        server = self.connection.pgconn
        while server.flush():
            self._wait_for_server(select.POLLIN | select.POLLOUT)
        while server.is_busy():
            self._wait_for_server()
        return server.get_result()

    def _expect_result(self, expected: pq.ExecStatus) -> None:
        self._check_result(self._next_result(), expected)

    def _check_result(self, result: pq.abc.PGresult | None, expected: pq.ExecStatus) -> None:
        if result is None:
            raise psycopg.OperationalError("The server's answer ended early")
        if result.status == expected:
            return
        if result.status == pq.ExecStatus.FATAL_ERROR:
            with suppress(psycopg.OperationalError):  # the server may have closed the connection after its error
                self._expect_end()
        raise error_from_result(result)

    def _expect_end(self) -> None:
        """libpq takes no new statement until it has read to the end of the last answer."""
        if self._next_result() is not None:
            raise psycopg.OperationalError("The server sent more than one answer")

    def copy_in(self, sql: str, data: Iterable[Any]) -> int:
        cursor = self.connection.cursor()
        with self.guarded(), cursor.copy(sql.encode()) as copy:
            for chunk in data:
                copy.write(chunk)
        return cursor.rowcount

    def explain(self, error: psycopg.Error) -> StreamError:
        state, found = error.sqlstate or "", error.diag
        message = " ".join(filter(None, (f"{found.message_primary or error}.", found.message_detail)))
        message = " ".join(message.split())[:600]
        place = re.search(r"COPY .*?, line (\d+)(?:, column (.*?)(?::|$))?", found.context or "")
        where = self.subject + (f", column {place[2]!r}" * bool(place[2]) + f", row {place[1]}" if place else "")
        if not state and re.search("authentication failed|does not exist|invalid connection option", message):
            return ConfigError(f"{where}: {message} Correct the Airflow connection.")
        if not state or state[:2] in ("08", "40", "57") or state in ("55P03", "53300"):
            return TransientError(f"{where}: {message} {RETRY}")
        if state == "42501":
            remedy = _HIDDEN_ROWS if "row-level security" in message else NO_RIGHT
            return PolicyError(f"{where}: {message} {remedy}")
        if state == "22021" and self.takes_any_bytes:
            return DataError(f"{where}: {message} {_NOT_UTF8}")
        if state[:2] in ("22", "23"):
            return DataError(f"{where}: {message} {BAD_ROW}")
        if state == "54000" and "index row" in message:
            index = f" of index {found.constraint_name}" if found.constraint_name else ""
            return DataError(f"{where}: a value is too long for an entry{index}: {message} {_LONG_INDEX_ENTRY}")
        if state == "54000" and "row is too big" in message:
            return DataError(f"{where}: {message} Choose fewer columns with Table(..., columns=).")
        kind = ConfigError if state[:2] in ("42", "25") else StreamError
        return kind(f"{where}: {message} {found.message_hint or ''}".strip())

    def interrupt(self) -> None:
        with suppress(psycopg.Error):
            self.connection.cancel_safe(timeout=5)

    def close(self) -> None:
        self.connection.close()
