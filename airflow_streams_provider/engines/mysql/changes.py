"""The binlog as a source of changes: its snapshots and its positions. The server keeps nothing for a stream."""

from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from threading import Lock
from typing import Any, Final

from ...core.cdc.definition import Marks, cascading
from ...core.errors import StreamError
from ...core.names import digest
from ...core.schema import TableName, TableSchema
from ...core.table_request import TableRequest
from ..base import Source
from ..change_writer import Collations
from ..changes import INSERT, Followed, LogBatch, LogError, Position, SlotConfig
from ..sql.session import Endpoint
from ..sql.source import SqlSource
from .binlog.charsets import Charsets
from .binlog.dump import Dump
from .binlog.events import FORMAT_DESCRIPTION, Decoder, birth, position_at
from .collations import MySqlCollations
from .read_locks import writes_blocked
from .requirements import SETTINGS, Requirements, binlog_status
from .session import MySqlSession

_NATIVE_KEYS: Final = "innodb_native_foreign_keys"  # from MySQL 9.6; while it is off, cascades are logged
_LOCK_SECONDS: Final = 10  # writers queue behind a waiting LOCK TABLES


class MySqlLog:
    logs_generated = True
    logs_ddl = True

    def __init__(self, endpoint: Endpoint, slot_config: SlotConfig) -> None:
        self._endpoint, self._tap = endpoint, slot_config
        self._session = MySqlSession(endpoint)
        self._session.run("SET autocommit = 1")
        self._syntax = self._session.syntax
        self._is_mariadb = self._syntax.engine == "mariadb"
        self._turn = Lock()
        self._encrypted = bool(self._rows("SHOW SESSION STATUS LIKE 'Ssl_cipher'")[0][1])
        names = self._syntax.literals([*SETTINGS, _NATIVE_KEYS, "binlog_checksum", "server_id"])
        self._settings = dict(self._rows(f"SHOW GLOBAL VARIABLES WHERE variable_name IN ({names})"))
        self.logs_cascades = self._settings.get(_NATIVE_KEYS) == "OFF"
        self.collations: Collations | None = None if self.logs_cascades else MySqlCollations(self._rows)
        self._requirements = Requirements(self._session, self._settings, logs_cascades=self.logs_cascades)

    def _rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self._turn:  # the reading thread asks about character sets
            return self._session.rows(sql)

    def _status(self) -> tuple[Any, ...]:
        with self._turn:
            return binlog_status(self._session)

    def problems(self, tables: Sequence[TableSchema], keys: Mapping[TableName, Sequence[str]]) -> list[str]:
        with self._turn:
            found = list(self._requirements.problems(tables, keys))
        if self._tap.slot or self._tap.publication:
            found.append("slot and publication are PostgreSQL's. Remove them.")
        return list(dict.fromkeys(found))

    def warnings(self) -> list[str]:
        return list(self._requirements.warnings())

    def identity_keys(self, tables: Sequence[TableSchema]) -> Mapping[TableName, tuple[str, ...]]:
        return {}

    def unpublish_harmful(self) -> list[str]:
        return []

    def publish(self, tables: Collection[TableName]) -> None:
        pass

    def marks(self, tables: Sequence[TableSchema]) -> Mapping[TableName, Marks]:
        return {table.name: Marks() for table in tables}  # DDL is in the log

    def open_snapshot(self, source: Source, selected: Sequence[TableRequest], *, restart: bool) -> Position:
        assert isinstance(source, SqlSource)
        if self._is_mariadb:
            source.open_snapshot(selected)
            status = dict(source.session.rows("SHOW STATUS LIKE 'binlog_snapshot_%'"))
            file, offset = status["Binlog_snapshot_file"], status["Binlog_snapshot_position"]
        else:
            # With their writers finished and held off, the tables are the same in the snapshot as at the position.
            with writes_blocked(self._endpoint, {item.source.name for item in selected}, _LOCK_SECONDS):
                source.open_snapshot(selected)
                file, offset = self._status()[:2]
        with closing(Dump(self._endpoint, self._encrypted, file, int(offset), self._server_id())) as dump:
            events = (data[start:end] for data, spans in dump.events() for start, end in spans)
            first = next(event for event in events if event[4] == FORMAT_DESCRIPTION)
        return position_at(file, int(offset), birth(bytes(first), self._syntax.engine))

    def _server_id(self) -> int:
        """A server drops a reader when another comes with the same id."""
        if self._endpoint.server_id:
            return self._endpoint.server_id
        taken = {self._settings["server_id"]}
        with suppress(StreamError):  # it takes a further right on MariaDB
            taken |= {row[0] for row in self._rows("SHOW SLAVE HOSTS" if self._is_mariadb else "SHOW REPLICAS")}
        candidates = (2**31 | int(digest(self._tap.token, number, length=8), 16) for number in range(len(taken) + 1))
        return next(candidate for candidate in candidates if str(candidate) not in taken)

    def end(self) -> Position:
        file, offset = self._status()[:2]
        return position_at(file, int(offset))

    def read(self, start: Position, tables: Sequence[Followed]) -> Generator[LogBatch]:
        file = start.text.rpartition(":")[0]
        if file not in (name for name, *_ in self._rows("SHOW BINARY LOGS")):
            raise LogError(f"The source no longer has {file}, where the stream stands. Keep its logs for longer.")
        charsets = Charsets(self._rows, self._syntax.literal, self._syntax.engine)
        checksums = self._settings["binlog_checksum"] != "NONE"
        decoder = Decoder(start, tables, charsets, checksums=checksums, folds=self._session.has_case_insensitive_names)
        with closing(Dump(self._endpoint, self._encrypted, file, decoder.offset, self._server_id())) as dump:
            for data, spans in dump.events():
                for batch in decoder.decode(data, spans):
                    yield _with_logged_cascades(batch, tables) if self.logs_cascades else batch

    def acknowledge(self, position: Position) -> None:
        pass

    def retained(self, position: Position) -> int:
        file, _, offset = position.text.rpartition(":")
        sizes = [
            int(size)
            for name, size, *_ in self._rows("SHOW BINARY LOGS")
            if position_at(name, 0) >= position_at(file, 0)
        ]
        return max(0, sum(sizes) - int(offset))

    def release(self) -> list[str]:
        return []

    def cancel(self) -> None:
        self._session.cancel()

    def close(self) -> None:
        self._session.close()


def _with_logged_cascades(batch: LogBatch, tables: Sequence[Followed]) -> LogBatch:
    """A server that logs cascades still has none in what it logged before its upgrade, or took from an older source."""
    parents = {key.parent for followed in tables for key in cascading(followed.table.foreign_keys)}
    for changes in batch.changes:
        if changes.table in parents and changes.cascades is not None and changes.cascades[changes.ops != INSERT].any():
            raise LogError(
                f"A change to {changes.table} was logged without its cascades: before the source's upgrade to "
                f"MySQL 9.6, or with {_NATIVE_KEYS} on."
            )
    return replace(batch, changes=[replace(changes, cascades=None) for changes in batch.changes])
