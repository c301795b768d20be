"""Temporary folders that a killed worker does not leave behind for long."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final

_PREFIX: Final = "streams-scratch-"


@contextmanager
def temporary_folder() -> Iterator[str]:
    """A temporary folder that is locked while it is in use. An unlocked one is abandoned, and is removed here."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(folder):
            shutil.rmtree(folder)
    with ExitStack() as stack:
        folder = _make_locked_folder(stack)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield str(folder)


def _make_locked_folder(stack: ExitStack) -> Path:
    """Tries again if another process takes the new folder for abandoned before it is locked."""
    while True:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        try:
            stack.enter_context(_locked(folder))
        except (BlockingIOError, FileNotFoundError):
            continue
        except OSError:  # this file system has no locks, so no other process will remove the folder
            pass
        if folder.exists():
            return folder


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
