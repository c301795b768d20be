"""Finds the commit of ours that a version builds on. RESTORE takes a table's files back, and leaves its token."""

from typing import Final, NamedTuple

from .log import Log

APPLICATION: Final = "airflow-streams"  # whose transaction version is our token
# The operations that remove files, and are known to start from the version before them.
_EDITS: Final = {"DELETE", "MERGE", "OPTIMIZE", "REORG", "STREAMING UPDATE", "TRUNCATE", "UPDATE", "WRITE"}


class OwnCommit(NamedTuple):
    version: int
    token: int


def last_own_commit(log: Log, version: int) -> OwnCommit | None:
    """None if there is none, or if the log does not prove it."""
    while version in log.commits and (actions := log.actions_by_kind(version)):
        info = next(iter(actions["commitInfo"]), {})
        if info.get("operation") == "RESTORE":
            restored = str((info.get("operationParameters") or {}).get("version"))  # a time does not tell for certain
            if not restored.isdecimal() or int(restored) >= version:
                return None
            version = int(restored)
        elif tokens := [each["version"] for each in actions["txn"] if each["appId"] == APPLICATION]:
            return OwnCommit(version, tokens[0])
        elif actions["remove"] and info.get("operation") not in _EDITS:
            return None
        else:
            version -= 1
    return None
