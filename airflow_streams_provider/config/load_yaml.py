"""`load.yaml`, which says how rows are written, and names no source or target."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from ..core.errors import ConfigError, suggest
from ..core.secrecy import shown
from ..core.spec import StreamSpec, Table

_KEYS: Final = ("write_method", "primary_key")
_METHODS: Final = ("upsert", "insert", "replace", "update", "delete", "append", "truncate_and_load")
_DEFAULT_METHOD: Final = "upsert"


def is_load_yaml(path: Path, document: Any) -> bool:
    keys = set(document) if isinstance(document, dict) else set()
    if keys & {"source", "target"}:
        return False
    return path.stem.lower() == "load" or not keys.isdisjoint(_KEYS)


def read_options(document: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The options of the stream. `overrides` must hold its source and its target."""
    settings = _checked_settings(document)
    write_mode = _write_mode(settings.get("write_method", _DEFAULT_METHOD))
    for role in ("source", "target"):
        if role not in overrides:
            raise ConfigError(f"it names no {role}. Give one with {role}=, or --{role} in a shell.")
    options = {"schema_policy": "create_missing_only", "write_mode": write_mode, **overrides}
    if key := settings.get("primary_key"):
        tables = StreamSpec(**options).tables or [Table("*")]
        options["tables"] = [table if table.primary_key else table.replace(primary_key=key) for table in tables]
    return options


def _checked_settings(document: Any) -> dict[str, Any]:
    if document is None:  # an empty file
        return {}
    if not isinstance(document, dict):
        raise ConfigError("it must hold keys and values, such as `write_method: upsert`.")
    for key, value in document.items():
        if key not in _KEYS:
            raise ConfigError(f"it has the unknown key {shown(key)}. {suggest(key, _KEYS)}")
        if not value:  # as when a # has made a comment of it
            raise ConfigError(f"{key} has no value. Give one, or leave the key out.")
    return document


def _write_mode(method: object) -> str:
    if not isinstance(method, str):
        raise ConfigError(f"write_method must be one word, not {shown(method)}.")
    if method.lower() not in _METHODS:
        raise ConfigError(f"write_method {shown(method)} is unknown. {suggest(method[:40], _METHODS)}")
    return method.lower()
