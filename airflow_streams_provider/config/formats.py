"""Tells which kind of job file a path holds, and has it read."""

from pathlib import Path
from typing import Any, Final

from ..core.errors import ConfigError
from . import load_yaml
from .document import read_document
from .stream_file import read_streams

_HOCON: Final = (".conf", ".config", ".hocon", ".template")
SUFFIXES: Final = (".json", ".yaml", ".yml", *_HOCON)


def read_job(path: Path, given: dict[str, Any]) -> list[dict[str, Any]]:
    """The options of each stream in the file, with those that were given in place of the file's."""
    if path.suffix.lower() in _HOCON:
        from .seatunnel.job import read_seatunnel

        return [read_seatunnel(path) | given]
    document = read_document(path)
    if load_yaml.describes(path, document):
        return [load_yaml.read_load(document, given)]
    return [options | given for options in read_streams(document, path.stem)]


def names_no_ends(path: Path) -> bool:
    """Whether source, target and tables must be given to read it."""
    try:
        return path.suffix.lower() not in _HOCON and load_yaml.describes(path, read_document(path))
    except ConfigError:  # reading it will say why
        return False
