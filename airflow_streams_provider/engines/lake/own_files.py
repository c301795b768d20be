"""The form of the lake's own files: compressed JSON with a format number. The compression's checksum shows damage."""

import gzip
import json
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, Final, TypeVar
from uuid import uuid4

from pydantic import TypeAdapter

from ...core.errors import PolicyError
from ..storage.store import Store

SUFFIX: Final = ".json.gz"
FORMAT: Final = 1
T = TypeVar("T")
_adapter: Final[Callable[[Any], TypeAdapter[Any]]] = cache(TypeAdapter)


def read_value(store: Store, path: str, kind: type[T], remedy: str) -> T | None:
    """None if there is no file. `remedy` is a sentence for the user whose file is damaged."""
    content = store.read(path)
    if content is None:
        return None
    try:
        stored = json.loads(gzip.decompress(content))
        if stored["format"] > FORMAT:
            raise PolicyError(
                f"{store.full(path)} has format {stored['format']}, from a later release. Upgrade the provider."
            )
        value: T = _adapter(kind).validate_python(stored["value"])
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError):
        raise PolicyError(f"{store.full(path)} is damaged. {remedy}") from None
    return value


def write_value(store: Store, path: str, value: object) -> None:
    """Writes a file that no one reads before it is whole."""
    stored = {"format": FORMAT, "value": _adapter(type(value)).dump_python(value, mode="json")}
    with store.creating(path) as file:
        file.write(gzip.compress(json.dumps(stored).encode(), compresslevel=1, mtime=0))


def write_once(store: Store, path: str, value: object) -> None:
    """Creates a file in one step, unless it exists. All who race to create it must have the same value."""
    if store.kind(path):
        return
    if not store.has_folders:
        write_value(store, path, value)
        return
    store.make_folder(path.rpartition("/")[0])
    partial = f"{path}.{uuid4().hex[:8]}.tmp"
    write_value(store, partial, value)
    store.move(partial, path)
