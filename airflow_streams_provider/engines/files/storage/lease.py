"""Takes turns with other writers and commits, on stores that have neither locks nor transactions.

A writer leaves a claim that names its tables, then looks for others' claims; if one overlaps, it steps back. It
stages data files and manifests, and commits by making its commit file. Whoever finds a claim abandoned first sees to
it that its owner can never commit, and then finishes or discards what that owner left. The store decides between them:

- Where it can rename, the owner renames its permit to the commit file, and the other removes the permit.
- On an object store both write the commit file, on condition that there is none. The other's says "revoked".
"""

import json
import os
import posixpath
import random
import socket
import time
from collections.abc import Collection, Sequence
from itertools import count
from pathlib import Path
from threading import Event, Thread
from typing import Final
from uuid import uuid4

from ....core.attempt import Attempt
from ....core.errors import StreamError, TransientError
from ....core.names import digest
from .location import reaching
from .manifest import (
    COMMITTED,
    REVOKED,
    WORK,
    Manifest,
    is_committed,
    manifest_path,
    pending_path,
    work_files,
    work_path,
)
from .publish import LostFile, publish, record_arrivals
from .store import Store

LEASE_SECONDS = 120.0  # how long a writer may give no sign of life
_BEATS_A_LEASE: Final = 8
_NEW_TABLE: Final = ".new"
_LOST: Final = (
    "Another writer took this one's turn, as a later try of the task or because this one gave no sign of life "
    "for too long."
)


def _machine() -> str:
    """Equal for two processes only if each can see the other's id."""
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


class WriteLease:
    def __init__(self, store: Store, attempt: Attempt, entries: Collection[str], cancelled: Event) -> None:
        self._store, self._entries, self._cancelled = store, {entry.casefold() for entry in entries}, cancelled
        self._machine, self._number = _machine(), attempt.number
        self._task = digest(attempt.run, attempt.task)
        self.writer = self._new_name()
        self._staged = count()
        self._signs: dict[str, tuple[bytes | None, float]] = {}  # others' last sign of life, and when we saw it
        self._made: list[str] = []
        self._over = Event()
        self._heart = Thread(target=self._beat, name="streams-lease", daemon=True)

    def _new_name(self) -> str:
        return f"{self._machine}-{os.getpid()}-{self._task}-{self._number}-{uuid4().hex[:12]}"

    def take(self) -> None:
        for tries in count():
            if not self._must_wait():
                self._claim()
                if not self._must_wait():
                    break
                self._store.remove(self._own("claim"))
                self._store.remove(self._own("permit"))
                self.writer = self._new_name()  # another writer may still be clearing away the old name's files
            if self._cancelled.wait(random.uniform(0.5, 1) * min(2, 0.05 * 2 ** min(tries, 6))):
                raise StreamError("The run was stopped.")
        self._heart.start()

    def staging_path(self) -> str:
        return self._own(f"{next(self._staged)}.tmp")

    def commit(self, manifests: Sequence[Manifest], overwritten: Collection[str]) -> None:
        """`overwritten` are the files whose names new ones take."""
        for manifest in manifests:
            # Whatever may be refused comes before the commit.
            folders = {posixpath.dirname(path) for path in manifest.arriving}
            for folder in sorted(folders):
                self._store.confine(folder)
                self._make_folder(folder)
            with self._store.creating(pending_path(self.writer, manifest.entry)) as file:
                file.write(manifest.encoded())
        record_arrivals(self._store, self.writer, manifests, overwritten)
        self._check_staged(manifests)
        self._decide()
        self._made.clear()
        try:
            with reaching(self._store.full("")):
                publish(self._store, self.writer)
        except LostFile:
            raise
        except StreamError as error:
            raise TransientError(
                f"The rows are committed, but not all files could be moved into place ({error}). "
                "A retry of the task, or the next writer, finishes that. A new run would write the rows again."
            ) from error

    def _check_staged(self, manifests: Sequence[Manifest]) -> None:
        present = work_files(self._store, self.writer)
        if self._own("permit") not in present:
            raise TransientError(f"{_LOST} Nothing was committed.")
        if lost := {staged for manifest in manifests for staged in manifest.arriving.values()} - present:
            raise TransientError(
                f"The staged file {self._store.full(min(lost))} was deleted, so nothing was committed. "
                f"Keep other programs out of {WORK}, and try again."
            )

    def _decide(self) -> None:
        """Returns only if this writer has committed."""
        store, permit, commit = self._store, self._own("permit"), self._own("commit")
        if store.has_folders:
            if not store.move(permit, commit):
                raise TransientError(f"{_LOST} Nothing was committed.")
            return
        store.write_if_absent(commit, COMMITTED)
        # A revocation may have come and gone. It begins with the permit, so if that is here, ours came first.
        if store.read(commit) != COMMITTED or not store.kind(permit):
            raise TransientError(
                f"{_LOST} That was at the moment of the commit, so all or none of the rows are written. "
                "A retry of the task finds out which."
            )

    def make_table_folder(self, entry: str) -> None:
        """Left by a killed writer, it would pass for a table, so a note has it removed with the staged files."""
        if not self._store.kind(entry):
            self._store.write(self._own(f"{next(self._staged)}{_NEW_TABLE}"), entry.encode())
            self._make_folder(entry)

    def _make_folder(self, path: str) -> None:
        self._made += self._store.make_folder(path)

    def end(self) -> None:
        self._over.set()
        if self._heart.is_alive():
            self._heart.join(10)
        self._settle(self.writer)
        for folder in reversed(self._made):
            self._store.remove_if_empty(folder)

    def _own(self, what: str) -> str:
        return work_path(self.writer, what)

    def _claim(self) -> None:
        for tries_left in (2, 1, 0):
            try:
                self._make_folder(WORK)
                # The permit comes first, so that whoever sees the claim can take the permit away.
                self._store.write(self._own("permit"), COMMITTED)
                self._store.write(self._own("claim"), json.dumps(sorted(self._entries)).encode())
                break
            except Exception:  # a writer that committed nothing removes the folders that it made
                if not tries_left:
                    raise

    def _beat(self) -> None:
        store = None
        while not self._over.wait(LEASE_SECONDS / _BEATS_A_LEASE):
            try:
                store = store or self._store.reconnected()
                store.write(self._own("beat"), uuid4().hex.encode())
            except Exception:  # if it lasts, the turn is lost and the commit says so
                store = None

    def _must_wait(self) -> bool:
        waits = False
        for other in sorted({name.partition(".")[0] for name in self._store.children(WORK)} - {self.writer}):
            if other.count("-") != self.writer.count("-"):
                continue
            claim = self._store.read(work_path(other, "claim"))
            if claim is None:
                self._sweep(other)
            elif self._overlaps(claim):
                if self._is_dead(other) or self._is_earlier_try(other) or self._is_silent(other):
                    self._settle(other)
                else:
                    waits = True
        return waits

    def _sweep(self, other: str) -> None:
        """Removes what a writer staged after it had lost its turn."""
        left = work_files(self._store, other) - {work_path(other, "claim")}
        if not self._is_dead(other) and not self._is_earlier_try(other):  # it may be about to write its claim
            left.discard(work_path(other, "permit"))
        if not self._store.kind(work_path(other, "claim")):
            for path in left:
                self._store.remove(path)

    def _overlaps(self, claim: bytes) -> bool:
        try:
            return not self._entries.isdisjoint(json.loads(claim))
        except ValueError:  # it is being written
            return True

    def _is_dead(self, other: str) -> bool:
        machine, pid, *_ = other.split("-")
        return machine == self._machine and not _is_running(int(pid))

    def _is_earlier_try(self, other: str) -> bool:
        _, _, task, number, _ = other.split("-")
        return task == self._task and int(number) < self._number

    def _is_silent(self, other: str) -> bool:
        """By our own clock, since the store's and the other writer's may differ from it."""
        sign = self._store.read(work_path(other, "beat"))
        if other not in self._signs or self._signs[other][0] != sign:
            self._signs[other] = sign, time.monotonic()
        return time.monotonic() - self._signs[other][1] > LEASE_SECONDS

    def _settle(self, writer: str) -> None:
        """Ends a turn: what it committed is published, and the rest is discarded."""
        store, claim, commit = self._store, work_path(writer, "claim"), work_path(writer, "commit")
        store.remove(work_path(writer, "permit"))
        if not store.has_folders:
            store.write_if_absent(commit, REVOKED)
        if is_committed(store, writer):
            publish(store, writer)
        for path in sorted(work_files(store, writer) - {claim, commit}):
            entry = (store.read(path) or b"").decode() if path.endswith(_NEW_TABLE) else ""
            if entry and not store.kind(manifest_path(entry)):
                store.confine(entry)
                store.prune(entry)
            store.remove(path)
        store.remove(claim)
        store.remove(commit)
