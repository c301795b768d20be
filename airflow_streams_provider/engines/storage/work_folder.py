"""The folder in which writers keep what they have under way. Each file in it is named `WRITER.SUFFIX`.

Besides the files below, a writer stages there what its commit will publish. `lease.py` explains the protocol.
"""

from typing import Final

from ...core.names import LEDGER
from .store import Store

WORK: Final = f"{LEDGER}/work"

# The suffixes of a writer's files.
CLAIM: Final = "claim"  # lists the tables that it writes
PERMIT: Final = "permit"  # lets it commit; another writer removes this to take over
HEARTBEAT: Final = "beat"  # changes regularly while it is alive
COMMIT: Final = "commit"  # decides whether it has committed
EXPECTED: Final = "expected"  # the versions of the files that its commit replaces
NEW_TABLE: Final = "new"  # names a table's folder that it has created

# What a commit file may hold.
COMMITTED: Final = b"1"
REVOKED: Final = b"revoked"  # written by another writer, so that the owner can't create the file


def work_path(writer: str, suffix: str) -> str:
    return f"{WORK}/{writer}.{suffix}"


def work_files(store: Store, writer: str) -> set[str]:
    """The paths of all of one writer's files."""
    return {f"{WORK}/{name}" for name in store.children(WORK) if name.startswith(f"{writer}.")}


def is_committed(store: Store, writer: str) -> bool:
    """Whether the writer has committed, and its commit is not yet fully published.

    A revocation is deleted after the claim. So a commit file that a stale writer makes later has no claim, and is void.
    """
    return store.read(work_path(writer, COMMIT)) == COMMITTED and store.kind(work_path(writer, CLAIM)) is not None
