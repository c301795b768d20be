"""Where files are: a path on any file system that fsspec reaches."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ...core.errors import ConfigError, StreamError, TransientError
from ...core.files import Files


@dataclass(frozen=True)
class Location:
    files: Files
    fs: Any  # an fsspec file system, connected
    path: str  # as `fs` spells it: absolute, with no scheme and no trailing slash
    origin: str = ""  # the scheme and host that stand before a path in a message
    protected: bool = False

    def shown(self, path: str) -> str:
        return self.origin + path


@contextmanager
def reaching(place: str) -> Iterator[None]:
    """Turns what a store raises into our errors."""
    try:
        yield
    except StreamError:
        raise
    except PermissionError as error:
        raise ConfigError(f"{place}: access is denied ({error}). Check the connection and its rights.") from error
    except (ConnectionError, TimeoutError) as error:
        raise TransientError(f"{place} can't be reached: {error}. Check the connection, or try again.") from error
    except Exception as error:  # each store's client has errors of its own
        raise StreamError(f"{place}: {type(error).__name__}: {error}") from error
