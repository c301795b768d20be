"""Where files are: a path on any file system that fsspec reaches."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from traceback import format_exception
from typing import Any, Final
from urllib.parse import quote, unquote

from ....core.errors import ConfigError, StreamError, TransientError
from ....core.files import Files

_secrets: Final[set[str]] = set()


@dataclass(frozen=True)
class Location:
    files: Files
    fs: Any  # an fsspec file system, connected
    path: str  # as `fs` spells it: absolute, with no scheme and no trailing slash
    origin: str = ""  # the scheme and host that stand before a path in a message
    protected: bool = False

    def shown(self, path: str) -> str:
        return self.origin + path


def hide_in_errors(secret: str) -> None:
    """A store's client may quote what it sent, such as a URL with its signature."""
    _secrets.update((secret, quote(secret, safe=""), unquote(secret), repr(secret)[1:-1]))


@contextmanager
def reaching(place: str) -> Iterator[None]:
    """Turns what a store raises into our errors."""
    try:
        yield
    except StreamError:
        raise
    except Exception as error:  # each store's client has errors of its own
        said = _without_secrets(str(error))
        trace = "".join(format_exception(error))
        cause = error if _without_secrets(trace) == trace else None
        if isinstance(error, PermissionError):
            raise ConfigError(f"{place}: access is denied ({said}). Check the connection and its rights.") from cause
        if isinstance(error, ConnectionError | TimeoutError):
            raise TransientError(f"{place} can't be reached: {said}. Check the connection, or try again.") from cause
        if isinstance(error, FileNotFoundError):
            remedy = "Check the path and its bucket. To read what is left of an export, use a glob such as *.csv."
            raise StreamError(f"{place} is not there. {remedy}") from cause
        raise StreamError(f"{place}: {type(error).__name__}: {said}") from cause


def _without_secrets(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
