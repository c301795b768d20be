"""Where files are: a path on any file system that fsspec reaches."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from traceback import format_exception
from typing import Any, Final
from urllib.parse import quote, unquote

from ...core.errors import ConfigError, StreamError, TransientError
from ...core.files import Files
from ...core.hidden_values import without_covered_folders

_secrets: Final[set[str]] = set()


@dataclass(frozen=True)
class Location:
    files: Files
    fs: Any  # an fsspec file system, connected
    path: str  # as `fs` spells it: absolute, with no scheme and no trailing slash
    origin: str = ""  # the scheme and host that stand before a path in a message
    protected: bool = False

    def shown(self, path: str) -> str:
        """The path as a message names it."""
        return self.origin + without_covered_folders(path)


def hide_in_errors(secret: str) -> None:
    """Masks a secret in store errors from now on. A client may quote what it sent, such as a signed URL."""
    _secrets.update((secret, quote(secret, safe=""), unquote(secret), repr(secret)[1:-1]))


@contextmanager
def reaching(place: str) -> Iterator[None]:
    """Turns whatever a store's client raises into a `StreamError` that names `place` and holds no secret."""
    try:
        yield
    except StreamError:
        raise
    except Exception as error:  # each store's client has errors of its own
        trace = "".join(format_exception(error))
        shows_secret = _without_secrets(trace) != trace
        raise _as_stream_error(error, place) from (None if shows_secret else error)


def _as_stream_error(error: Exception, place: str) -> StreamError:
    reason = without_covered_folders(_without_secrets(str(error)))
    if isinstance(error, PermissionError):
        return ConfigError(f"{place}: access is denied ({reason}). Check the connection and its rights.")
    if isinstance(error, ConnectionError | TimeoutError):
        return TransientError(f"{place} can't be reached: {reason}. Check the connection, or try again.")
    if isinstance(error, FileNotFoundError):
        remedy = "Check the path and its bucket. To read what is left of an export, use a glob such as *.csv."
        return StreamError(f"{place} is not there. {remedy}")
    return StreamError(f"{place}: {type(error).__name__}: {reason}")


def _without_secrets(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
