"""Lets one writer at a time change a table, and commit atomically, on stores that have no locks or transactions.

To acquire the lease, a writer leaves a claim that names its tables, and then looks for other claims. If one overlaps,
it withdraws its own and waits. With the lease, it stages what it will publish, and commits by making its commit
file. A writer that finds a claim abandoned first makes sure that its owner can never commit. Then it publishes or
discards what that owner left. If the two race, the store decides between them:

- Where it can rename, the owner renames its permit to the commit file, and the other removes the permit.
- On an object store both write the commit file, on condition that there is none. The other's says "revoked".
"""

import json
import os
import random
import socket
import time
from collections.abc import Collection
from itertools import count
from pathlib import Path
from threading import Event, Thread
from typing import Final, Protocol
from uuid import uuid4

from ...core.attempt import Attempt
from ...core.errors import StreamError, TransientError
from ...core.names import digest
from .store import Store
from .work_folder import (
    CLAIM,
    COMMIT,
    COMMITTED,
    HEARTBEAT,
    NEW_TABLE,
    PERMIT,
    REVOKED,
    WORK,
    is_committed,
    work_files,
    work_path,
)

LEASE_SECONDS = 120.0  # a lease expires after this long without a heartbeat
_HEARTBEATS_PER_LEASE: Final = 8
_CLAIM_TRIES: Final = 3
_LEASE_LOST: Final = (
    "Another writer took over this one's lease, either as a later try of the task or because the lease had expired."
)


def _machine_id() -> str:
    """An id that is equal for two processes only if each can see whether the other is running."""
    try:
        kernel = Path("/proc/sys/kernel/random/boot_id").read_text(), Path("/proc/self/ns/pid").readlink()
    except OSError:
        return digest(socket.gethostname(), length=8)
    return digest(*kernel, length=8)


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def _backoff_seconds(tries: int) -> float:
    """A wait that doubles with each try. It is partly random, so that two writers don't keep colliding."""
    longest = min(2.0, 0.05 * 2.0 ** min(tries, 6))
    return random.uniform(0.5, 1) * longest


class LeaseHeld(TransientError):
    """Another writer has the lease, and this one was not to wait."""


class Publisher(Protocol):
    def publish(self, store: Store, writer: str) -> None:
        """Finishes this writer's commit. Any writer may call it, also again, and several at the same time."""

    def has_table(self, store: Store, entry: str) -> bool:
        """Whether a commit to this table was ever published."""


class WriteLease:
    """The right to write some tables. `entries` are their folders or files, directly under the store's root."""

    def __init__(
        self, store: Store, attempt: Attempt, entries: Collection[str], cancelled: Event, publisher: Publisher
    ) -> None:
        self._store = store
        self._publisher = publisher
        self._entries = {entry.casefold() for entry in entries}  # some disks are case-insensitive
        self._cancelled = cancelled
        self._machine = _machine_id()
        self._task = digest(attempt.run, attempt.task)
        self._try_number = attempt.number
        self.writer = self._new_name()
        self._file_numbers = count()
        self._heartbeats: dict[str, tuple[bytes | None, float]] = {}  # each other writer's last, and when we saw it
        self._made_folders: list[str] = []  # which are removed again if nothing is committed
        self._released = Event()
        self._heartbeat_thread = Thread(target=self._send_heartbeats, name="streams-lease", daemon=True)

    def _new_name(self) -> str:
        """The name that starts this writer's work files. Other writers read its parts to see if it is abandoned."""
        return f"{self._machine}-{os.getpid()}-{self._task}-{self._try_number}-{uuid4().hex[:12]}"

    def take(self, *, waits: bool = True) -> None:
        """Acquires the lease. While another writer holds one on any of the tables, it waits or raises `LeaseHeld`."""
        for tries in count():
            if not self._must_wait():
                self._claim()
                if not self._must_wait():
                    break
                self._withdraw_claim()
            if not waits:
                raise LeaseHeld("Another writer holds the lease.")
            if self._cancelled.wait(_backoff_seconds(tries)):
                raise StreamError("The run was stopped.")
        self._heartbeat_thread.start()

    def staging_path(self) -> str:
        """A new path for a data file that waits for the commit."""
        return self._own(f"{next(self._file_numbers)}.tmp")

    def commit(self, staged: Collection[str]) -> None:
        """Commits what this writer has staged, of which these files must still be there. The caller publishes it."""
        self.check_staged(staged)
        self._make_commit_file()
        self._made_folders.clear()

    def check_staged(self, staged: Collection[str]) -> None:
        """Fails unless the lease is still held, and each staged file is still there."""
        present = work_files(self._store, self.writer)
        if self._own(PERMIT) not in present:
            raise TransientError(f"{_LEASE_LOST} Nothing was committed.")
        if lost := set(staged) - present:
            raise TransientError(
                f"The staged file {self._store.full(min(lost))} was deleted, so nothing was committed. "
                f"Keep other programs out of {WORK}, and try again."
            )

    def _make_commit_file(self) -> None:
        """This is the moment of the commit. It returns only if this writer has committed."""
        store = self._store
        permit, commit = self._own(PERMIT), self._own(COMMIT)
        if store.has_folders:
            if not store.move(permit, commit):
                raise TransientError(f"{_LEASE_LOST} Nothing was committed.")
            return
        store.write_if_absent(commit, COMMITTED)
        # A revocation may have come and gone. It begins by removing the permit, so if that is here, we came first.
        if store.read(commit) != COMMITTED or not store.kind(permit):
            raise TransientError(
                f"{_LEASE_LOST} That was at the moment of the commit, so all or none of the rows are written. "
                "A retry of the task finds out which."
            )

    def make_table_folder(self, entry: str) -> None:
        """Creates a table's folder, unless it exists.

        If this writer is killed, the empty folder would pass for a table. So a marker tells the next one to remove it.
        """
        if not self._store.kind(entry):
            self._store.write(self._own(f"{next(self._file_numbers)}.{NEW_TABLE}"), entry.encode())
            self.make_folder(entry)

    def make_folder(self, path: str) -> None:
        """Creates a folder that is removed again if nothing is committed."""
        self._made_folders += self._store.make_folder(path)

    def end(self) -> None:
        """Releases the lease, and discards whatever was not committed."""
        self._released.set()
        if self._heartbeat_thread.is_alive():
            self._heartbeat_thread.join(10)
        self._end_lease_of(self.writer)
        for folder in reversed(self._made_folders):
            self._store.remove_if_empty(folder)

    def _own(self, suffix: str) -> str:
        """The path of one of this writer's work files."""
        return work_path(self.writer, suffix)

    def _claim(self) -> None:
        for tries_left in reversed(range(_CLAIM_TRIES)):
            try:
                self.make_folder(WORK)
                # The permit comes first, so that whoever sees the claim can take the permit away.
                self._store.write(self._own(PERMIT), COMMITTED)
                self._store.write(self._own(CLAIM), json.dumps(sorted(self._entries)).encode())
                return
            except Exception:  # a writer that committed nothing may just have removed the work folder
                if not tries_left:
                    raise

    def _withdraw_claim(self) -> None:
        self._store.remove(self._own(CLAIM))
        self._store.remove(self._own(PERMIT))
        self.writer = self._new_name()  # another writer may still be removing the old name's files

    def _send_heartbeats(self) -> None:
        store = None
        while not self._released.wait(LEASE_SECONDS / _HEARTBEATS_PER_LEASE):
            try:
                if store is None:
                    store = self._store.reconnected()
                store.write(self._own(HEARTBEAT), uuid4().hex.encode())
            except Exception:  # if the failure lasts, the lease expires and the commit reports that
                store = None

    def _must_wait(self) -> bool:
        """Whether another live writer claims one of our tables. Cleans up after the abandoned ones that it finds."""
        must_wait = False
        for other in self._other_writers():
            claim = self._store.read(work_path(other, CLAIM))
            if claim is None:
                self._remove_orphaned_files(other)
            elif self._overlaps(claim):
                if self._is_dead(other) or self._is_earlier_try(other) or self._has_expired(other):
                    self._end_lease_of(other)
                else:
                    must_wait = True
        return must_wait

    def _other_writers(self) -> list[str]:
        """The names of those that have work files. A file that is not named like a writer's is ignored."""
        names = {name.partition(".")[0] for name in self._store.children(WORK)} - {self.writer}
        return sorted(name for name in names if name.count("-") == self.writer.count("-"))

    def _remove_orphaned_files(self, other: str) -> None:
        """Removes the work files of a writer that has no claim, such as those it staged after it lost its lease."""
        orphaned = work_files(self._store, other) - {work_path(other, CLAIM)}
        if not self._is_dead(other) and not self._is_earlier_try(other):  # it may be about to write its claim
            orphaned.discard(work_path(other, PERMIT))
        if not self._store.kind(work_path(other, CLAIM)):
            for path in orphaned:
                self._store.remove(path)

    def _overlaps(self, claim: bytes) -> bool:
        try:
            return not self._entries.isdisjoint(json.loads(claim))
        except ValueError:  # the claim is still being written
            return True

    def _is_dead(self, other: str) -> bool:
        machine, pid, *_ = other.split("-")
        return machine == self._machine and not _is_running(int(pid))

    def _is_earlier_try(self, other: str) -> bool:
        _, _, task, try_number, _ = other.split("-")
        return task == self._task and int(try_number) < self._try_number

    def _has_expired(self, other: str) -> bool:
        """Whether its heartbeat has stopped, by our own clock. The store's and the other writer's may differ."""
        heartbeat = self._store.read(work_path(other, HEARTBEAT))
        if other not in self._heartbeats or self._heartbeats[other][0] != heartbeat:
            self._heartbeats[other] = heartbeat, time.monotonic()
        _, first_seen = self._heartbeats[other]
        return time.monotonic() - first_seen > LEASE_SECONDS

    def _end_lease_of(self, writer: str) -> None:
        """Stops that writer from committing, publishes what it has committed already, and discards the rest."""
        store = self._store
        claim, commit = work_path(writer, CLAIM), work_path(writer, COMMIT)
        store.remove(work_path(writer, PERMIT))
        if not store.has_folders:
            store.write_if_absent(commit, REVOKED)
        if is_committed(store, writer):
            self._publisher.publish(store, writer)
        for path in sorted(work_files(store, writer) - {claim, commit}):
            if path.endswith(f".{NEW_TABLE}"):
                self._remove_uncommitted_table(path)
            store.remove(path)
        store.remove(claim)
        store.remove(commit)

    def _remove_uncommitted_table(self, marker: str) -> None:
        """Removes the empty folder that a marker of `make_table_folder` names, unless its table was committed."""
        entry = (self._store.read(marker) or b"").decode()
        if entry and not self._publisher.has_table(self._store, entry):
            self._store.confine(entry)
            self._store.prune(entry)
