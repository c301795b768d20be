"""Our stream file format, which is a superset of DBConvert Streams'."""

import logging
from collections.abc import Collection
from typing import Any, Final

from pydantic.alias_generators import to_camel

from ..core.errors import ConfigError, suggest
from ..core.files import Files
from ..core.places import Database
from ..core.secrecy import shown
from ..core.spec import StreamSpec, Table

log = logging.getLogger(__name__)

STREAM_KEYS: Final = {
    to_camel(name): name for name in StreamSpec.model_fields if name not in ("source", "target", "tables", "transform")
}
TABLE_KEYS: Final = {to_camel(name): name for name in Table.model_fields}
FILES_KEYS: Final = {to_camel(name): name for name in Files.model_fields if name != "conn_id"}
DB_KEYS: Final = {"schemaPolicy": "schema_policy", "writeMode": "write_mode", "skipData": "structure_only"}
STRUCTURE_KEYS: Final = {"indexes": "indexes", "foreignKeys": "foreign_keys"}
NOTES: Final = ("$schema", "id", "description", "created")
TUNING: Final = ("dataBundleSize", "reportingInterval", "reportingIntervals", "workerPoolSize")
_UNSUPPORTED: Final = {
    "limits": "a run that stops early would leave a partial table",
    "operations": "a replica takes every change; to keep deleted rows, use softDelete",
    "filter": "write the condition as `where` and the columns as `columns`",
    "queries": "give each query as a table with a `name` and a `query`",
}


def read_streams(document: Any, stem: str) -> list[dict[str, Any]]:
    """The options of each stream in the file: one for each source connection."""
    top = _block(document, "the top level", [*STREAM_KEYS, "source", "target", *NOTES])
    source = _block(_required(top, "source", "the top level"), "source", ["connections", "options"])
    _block(source.get("options") or {}, "source.options", [])
    target = _block(_required(top, "target", "the top level"), "target", ["id", "spec"])
    spec = _block(target.get("spec") or {}, "target.spec", ["db", "files"])
    db = _block(spec.get("db") or {}, "target.spec.db", [*DB_KEYS, "database", "schema", "structureOptions"])
    structure = _block(db.get("structureOptions") or {}, "target.spec.db.structureOptions", STRUCTURE_KEYS)

    if "zeroDates" in top and top["zeroDates"] is None:  # the value "null", without its quotes
        top["zeroDates"] = "null"
    if top.get("mode") == "convert":  # DBConvert's earlier name for it
        top["mode"] = "load"
    options: dict[str, Any] = {}
    for block, keys in ((top, STREAM_KEYS), (db, DB_KEYS), (structure, STRUCTURE_KEYS)):
        for key in (key for key in keys if block.get(key) is not None):
            if options.setdefault(keys[key], block[key]) != block[key]:
                raise ConfigError(f"{key} contradicts the same option at the top level. Keep one.")
    if options.get("mode") == "cdc":
        options.setdefault("name", stem)
    options["target"] = _end(target, "id", db, spec.get("files"), "target")

    connections = _required(source, "connections", "source")
    if not isinstance(connections, list) or not connections:
        raise ConfigError("source.connections must be a list, with at least one connection.")
    return [options | _source(found, f"source.connections[{at}]") for at, found in enumerate(connections)]


def _source(value: Any, place: str) -> dict[str, Any]:
    block = _block(value, place, ["connectionId", "database", "schema", "files", "tables", "alias"])
    options: dict[str, Any] = {"source": _end(block, "connectionId", block, block.get("files"), place)}
    if "tables" in block:
        if not isinstance(block["tables"], list):
            raise ConfigError(f"{place}.tables must be a list. Leave it out to select all tables.")
        options["tables"] = [_table(table, f"{place}.tables[{at}]") for at, table in enumerate(block["tables"])]
    return options


def _table(value: Any, place: str) -> Table:
    block = _block({"name": value} if isinstance(value, str) else value, place, TABLE_KEYS)
    for key in ("where", "query", "columns"):
        if block.get(key, "") is None:  # as when a # has made a comment of it
            raise ConfigError(f"{key} in {place} has no value. Give one, or leave the key out to read everything.")
    try:
        return Table(**{TABLE_KEYS[key]: option for key, option in block.items()})
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None


def _end(block: dict[str, Any], id_key: str, location: dict[str, Any], files: Any, place: str) -> Database | Files:
    if files is None:
        return _database(block, id_key, location, place)
    if location.get("database") or location.get("schema"):
        raise ConfigError(f"{place} is files, which have no database or schema. Leave them out.")
    options = _block(files, f"the files of {place}", FILES_KEYS)
    for key in ("nullValues", "delimiter", "quote", "escape"):
        value = options.get(key, "")
        if value is None or (isinstance(value, list) and None in value):  # as YAML reads NULL, ~ and #N/A
            raise ConfigError(f'{key} in the files of {place} lacks a value. Put it in quotes, as in "NULL" or "#".')
    return Files(conn_id=block.get(id_key), **{FILES_KEYS[key]: option for key, option in options.items()})


def _database(block: dict[str, Any], id_key: str, location: dict[str, Any], place: str) -> Database:
    parts = {id_key: _required(block, id_key, place), **{key: location.get(key) for key in ("database", "schema")}}
    for key, part in parts.items():
        if not isinstance(part, str | None):
            raise ConfigError(f"{key} in {place} must be text.")
    return Database(*parts.values())


def _required(block: dict[str, Any], key: str, place: str) -> Any:
    if block.get(key) is None:
        raise ConfigError(f"{place} lacks the key {key!r}.")
    return block[key]


def _block(value: Any, place: str, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ConfigError(f'{place} must be a block of keys and values, such as {{"{next(iter(known), "key")}": ...}}.')
    for key in (key for key in value if key not in known):
        if key in TUNING:
            log.warning("%s in %s has no meaning here, and is ignored.", key, place)
        elif key in _UNSUPPORTED:
            raise ConfigError(f"{key} in {place} is not supported: {_UNSUPPORTED[key]}.")
        else:
            raise ConfigError(f"{place} has the unknown key {shown(key)}. {suggest(key, known)}")
    return {key: item for key, item in value.items() if key in known}
