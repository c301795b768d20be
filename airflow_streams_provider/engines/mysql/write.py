"""MySQL as a target. DDL commits at once there, so new contents are staged and then swapped in."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Final
from uuid import uuid4

from ...core import plan as p
from ...core.errors import ConfigError, StreamError
from ...core.listing import Naming
from ...core.names import OWN_PREFIX, digest, staging_tables
from ...core.schema import Right, TableName, TableSchema
from ...core.state import TargetRequest, TargetState, TargetTable
from ..base import Counts, RawRows, Rows
from ..sql.session import Endpoint
from ..sql.target import SqlTarget, attempt_locks, with_attachments
from . import catalog, rehearsal, state
from .bulk import BulkLoader, Parcel
from .counters import Counters
from .ddl import MySqlDialect
from .deletes import BlindDeletes
from .design import NAME_LENGTH
from .errors import DEADLOCK, error_code
from .listing import scan_catalog
from .session import MySqlSession
from .swap import Swapper

log = logging.getLogger(__name__)
_FILLERS: Final = 3  # connections that fill one staging table; while one waits for its commit, two work

_NOT_IN_A_LIKENESS: Final = {
    "system versioning",
    "option DATA DIRECTORY",
    "option INDEX DIRECTORY",
    "option TABLESPACE",
}


class MySqlTarget(SqlTarget):
    session: MySqlSession
    dialect: MySqlDialect

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
        self.session = MySqlSession(endpoint)
        self.syntax = self.dialect = MySqlDialect(self.session.syntax.engine, self.session.syntax.account)
        if not self.session.database:
            raise ConfigError(f"{self.session.subject} names no database. Set its schema, or Database(..., database=).")
        self._swapper = Swapper(self.session, self.dialect, self.exists)
        self.dialect.last_second = self.session.last_second
        self._counters = Counters(self.session)
        self._attempt, self._checks_references = "", True
        self._blind_deletes: BlindDeletes | None = None
        self._fillers: list[MySqlSession] = []
        if endpoint.uses_bulk_protocol and not self.session.local_infile:
            log.info("local_infile is off on the target, so rows go in as INSERT statements, which is slower.")

    def default_schema(self) -> str:
        return self._folded(self.session.database)

    def _folded(self, name: str) -> str:
        return name.lower() if self.session.has_case_insensitive_names else name

    def naming(self) -> Naming:
        return Naming(self.default_schema(), False, lambda name: self._folded(name[:NAME_LENGTH].rstrip()), str)

    @cached_property
    def _mark(self) -> str:
        """Host names and server ids repeat, but only a connection to this very server sees this lock."""
        name = f"{OWN_PREFIX}{uuid4().hex}"
        self.session.rows(f"SELECT GET_LOCK('{name}', 0)")
        return name

    def identity(self) -> str:
        return self._mark

    def lock(self, tables: Sequence[TableName], request: TargetRequest) -> None:
        crew, earlier_crews = attempt_locks(request.attempt, [TableName("", "crew")])
        if not tables:  # a parallel writer takes a free seat, by which a later try finds it
            seats = [f"WHEN GET_LOCK('{OWN_PREFIX}{crew}{n}', 0) THEN 1" for n in range(request.connections)]
            self.session.rows(f"SELECT CASE {' '.join(seats)} END")
            return
        self._attempt, earlier = attempt_locks(request.attempt, tables)
        self._end_holders(earlier, _FILLERS + 1)
        self._end_holders(earlier_crews, request.connections)
        self._claim(self.session, 0)
        names = sorted(OWN_PREFIX + digest(*name) for name in tables)
        while names:
            # Each lock is tried only once all before it are held, so that two writers can't deadlock.
            tries = " ".join(
                f"WHEN COALESCE(GET_LOCK('{name}', 5), 0) = 0 THEN {at}" for at, name in enumerate(names[:100])
            )
            names = names[int(self.session.value(f"SELECT CASE {tries} ELSE 100 END")) :]
        self.session.run("COMMIT")

    def _end_holders(self, locks: Sequence[str], seats: int) -> None:
        for lock in locks:
            holders = ", ".join(f"IS_USED_LOCK('{OWN_PREFIX}{lock}{n}')" for n in range(seats))
            for holder in filter(None, self.session.rows(f"SELECT {holders}")[0]):
                with suppress(StreamError):  # it may have ended meanwhile
                    self.session.run(f"KILL {int(holder)}")

    def _claim(self, session: MySqlSession, number: int) -> None:
        session.rows(f"SELECT GET_LOCK('{OWN_PREFIX}{self._attempt}{number}', 0)")

    def inspect(
        self, tables: Sequence[TableName], sources: Sequence[TableSchema], request: TargetRequest
    ) -> TargetState:
        session, dialect = self.session, self.dialect
        ledger = self.ledger_name(request.ledger_schema)
        dialect.schemas = {name for (name,) in session.rows("SHOW DATABASES")}
        if self.default_schema() in dialect.schemas:
            session.run(f"USE {dialect.quote(self.default_schema())}")
        described = catalog.describe(session, [*tables, ledger])
        account = state.Grants(session)
        grants = dict(
            account.missing([*tables, ledger], described, links=any(source.foreign_keys for source in sources))
        )
        found = [described[name] for name in tables if name in described and not described[name].loose]
        grants |= account.missing_on_sequences(found)
        keys = [key for table in found for key in table.foreign_keys]
        if found and (request.changes_rows or request.drops_tables):
            # A missed table would lose the parents of its rows. Where none is deleted, one quick scan will do.
            deletes = request.deletes_rows or request.drops_tables
            scan = partial(scan_catalog, session, account) if deletes else session.rows
            keys += state.referring_keys(session, [table.name for table in found], scan)
        self._blind_deletes = None if request.allows_cascade or account.sees_all_keys else BlindDeletes(self, keys)
        if any(source.foreign_keys for source in sources):
            owners = state.constraint_owners(session, {name.schema for name in tables})
            leaving = staging_tables(owners.values(), tables)  # a killed writer's, which go before any is made
            dialect.constraint_owners = {name: table for name, table in owners.items() if table not in leaving}
        if any(source.engine in ("mysql", "mariadb") for source in sources):
            dialect.collations = self._collations()
        filled = set(self.filled([table for table in found if (Right.SELECT, table.name) not in grants]))
        session.run("COMMIT")  # frees the metadata locks, and the snapshot that the probes opened

        def swappable(table: TableSchema) -> bool:
            # CREATE TABLE ... LIKE copies no triggers, foreign keys, history or folder, and MySQL renames checks.
            renamed = dialect.engine == "mysql" and any(not re.search(r"_chk_\d+$", c.name) for c in table.checks)
            lacks = table.triggers or table.foreign_keys or renamed or _NOT_IN_A_LIKENESS & set(table.left_behind)
            return not lacks and (Right.SEE_TRIGGERS, table.name) not in grants

        def unseen_triggers(table: TableSchema) -> list[str]:
            # MariaDB names them to an account that may write the table, which a drop's account does.
            grant = dialect.engine == "mysql" and grants.get((Right.SEE_TRIGGERS, table.name))
            return [f"triggers, if any, that the account can't see (to see them: {grant})"] if grant else []

        return TargetState(
            {
                table.name: TargetTable(
                    with_attachments(table, *unseen_triggers(table)),
                    table.name in filled,
                    swappable=swappable(table),
                    grant_to_see_references=account.to_see(table.name.schema),
                )
                for table in found
            },
            ledger,
            ledger in described,
            tuple(key for key in keys if not key.table.name.startswith(OWN_PREFIX)),
            {name: "view" for name, table in described.items() if table.loose},
            grants,
            state.leftovers(session, tables),
            session.endpoint.protected,
            read_only=session.is_read_only and not account.overrides_read_only,
        )

    def obstacle(self, table: TableSchema) -> str | None:
        return rehearsal.obstacle(self.session, self.dialect, table)

    def _collations(self) -> set[str]:
        mariadb = self.dialect.engine == "mariadb"
        rows = self.session.rows("SELECT * FROM information_schema.collation_character_set_applicability")
        # MariaDB 10.10 and later give some collations their full name in a third column only.
        return {row[2] if mariadb and row[2:] else row[0] for row in rows}

    def create_ledger(self, name: TableName) -> None:
        if name.schema not in self.dialect.schemas:
            self.session.run(f"CREATE DATABASE IF NOT EXISTS {self.dialect.quote(name.schema)}")
        super().create_ledger(name)

    @contextmanager
    def without_reference_checks(self) -> Iterator[None]:
        if not self._checks_references:
            yield
            return
        self.session.run("SET foreign_key_checks = 0")
        self._checks_references = False
        try:
            yield
        finally:
            self._checks_references = True
            with suppress(StreamError):
                self.session.run("SET foreign_key_checks = 1")

    def write(self, step: p.Copy | p.WriteSql, rows: Rows) -> int:
        if isinstance(step, p.Copy) and step.temporary:  # it lives in the default database, which may be new
            self.session.run(f"USE {self.dialect.quote(self.default_schema())}")
        return super().write(step, rows)

    def copy(self, step: p.Copy, rows: Rows) -> int:
        assert not isinstance(rows, RawRows)
        loader = BulkLoader(self.session, self.dialect, step)
        idle: SimpleQueue[MySqlSession] = SimpleQueue()

        def send(parcel: Parcel) -> int:
            session = idle.get()
            try:
                return self._fill(loader, session, parcel) if step.shared else loader.send(session, parcel)
            finally:
                idle.put(session)

        # The next batch is read and encoded while the server takes this one.
        # A writer that holds no lock is one of several already.
        lanes, count = _FILLERS if step.shared and self._attempt else 1, 0
        sending: set[Future[int]] = set()
        with ThreadPoolExecutor(lanes) as pool:
            for number, parcel in enumerate(loader.encode(rows)):
                if number < lanes:
                    idle.put(self._filler(number) if number else self.session)
                if len(sending) > lanes:
                    sent, sending = wait(sending, return_when=FIRST_COMPLETED)
                    count += sum(future.result() for future in sent)
                sending.add(pool.submit(send, parcel))
            return count + sum(future.result() for future in sending)

    def _filler(self, number: int) -> MySqlSession:
        if len(self._fillers) < number:
            self._fillers.append(MySqlSession(self.session.endpoint))
            self._claim(self._fillers[-1], number)
        self._fillers[number - 1].subject = self.session.subject
        return self._fillers[number - 1]

    def _fill(self, loader: BulkLoader, session: MySqlSession, parcel: Parcel, tries: int = 5) -> int:
        """No one sees a staging table, so each batch commits, and never waits long for the other connection's."""
        try:
            count = loader.send(session, parcel)
        except StreamError as error:
            with suppress(StreamError):
                session.run("ROLLBACK")
            if error_code(error) != DEADLOCK or not tries:
                raise
            return self._fill(loader, session, parcel, tries - 1)
        session.run("COMMIT")
        return count

    def execute(self, step: p.Step) -> Counts:
        if isinstance(step, p.Remove) and self._blind_deletes and self._checks_references and not step.cyclic:
            return self._blind_deletes.run(step)
        if isinstance(step, p.Publish):
            for swap in step.swaps:
                self._counters.prepare_swap(swap)
            self._swapper.publish(step)
            return {}
        if isinstance(step, p.AdvanceSequences):
            for load in step.loads:
                if load.last_issued:
                    with self.session.about(load.name), self.without_reference_checks():
                        self._counters.advance(
                            replace(load.target, name=load.staging_table or load.name), load.last_issued
                        )
            return {}
        counts = super().execute(step)
        if isinstance(step, p.Empty):
            self._restore_counters(step.truncated)
        return counts

    def _restore_counters(self, truncated: Sequence[TableSchema]) -> None:
        for table in truncated:
            for column in table.columns:
                if column.autoincrement and column.last_issued:
                    with self.session.about(table.name), self.without_reference_checks():
                        self._counters.raise_to(table, column.last_issued)

    def commit(self) -> None:
        super().commit()
        self._counters.committed()

    def rollback(self) -> None:
        self._counters.rolled_back()
        super().rollback()

    def discard(self, tables: Collection[TableName]) -> None:
        self._swapper.discard(tables)

    def cancel(self) -> None:
        for session in (self.session, *self._fillers):
            session.cancel()

    def close(self) -> None:
        for session in (*self._fillers, self.session):
            session.close()
