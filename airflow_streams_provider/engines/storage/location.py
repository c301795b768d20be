"""Where files are: a path on any file system that fsspec reaches."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from traceback import format_exception
from typing import Any, Final
from urllib.parse import quote, unquote

from ...core.errors import ConfigError, StreamError, TransientError
from ...core.files import Files
from ...core.hidden_values import without_covered_folders

_SECRET_NAME: Final = re.compile(
    r"secret|pass(word|phrase)|token|credential|authorization|connection.string|key$", re.IGNORECASE
)
_PUBLIC_NAMES: Final = ("host_key", "token-refresh-enabled", "token-exchange-enabled")
# A password in a URL, a shared access signature, and the key in an Azure connection string.
_SECRET_PART: Final = re.compile(r"://[^/:@]*:(?P<password>[^/]+)@|\b(?:sig|AccountKey)=(?P<key>[^&;]+)", re.IGNORECASE)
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


def secrets_in(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from secrets_in(value)
        elif isinstance(value, str) and value:
            if _SECRET_NAME.search(name) and name not in _PUBLIC_NAMES:
                yield value
                if name == "credential" and (secret := value.partition(":")[2]):  # an Iceberg catalog's id:secret
                    yield secret
            for found in _SECRET_PART.finditer(value):
                yield found["password"] or found["key"]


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
        shows_secret = without_secrets(trace) != trace
        raise _as_stream_error(error, place) from (None if shows_secret else error)


def _as_stream_error(error: Exception, place: str) -> StreamError:
    reason = without_covered_folders(without_secrets(str(error)))
    if isinstance(error, PermissionError):
        return ConfigError(f"{place}: access is denied ({reason}). Check the connection and its rights.")
    if isinstance(error, ConnectionError | TimeoutError):
        return TransientError(f"{place} can't be reached: {reason}. Check the connection, or try again.")
    if isinstance(error, FileNotFoundError):
        remedy = "Check the path and its bucket. To read what is left of an export, use a glob such as *.csv."
        return StreamError(f"{place} is not there. {remedy}")
    return StreamError(f"{place}: {type(error).__name__}: {reason}")


def without_secrets(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
