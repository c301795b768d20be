"""SeaTunnel's database sources."""

import re
from dataclasses import dataclass, field
from typing import Any, Final

from ...core.errors import ConfigError
from ...core.files import Files
from ...core.places import Database
from ...core.secrecy import shown
from .block import Block
from .jdbc_url import TYPES_ARE_KEPT, UNSUPPORTED_ACCOUNTS, ZONE_IS_READ, Server, read_server

CDC_ENGINES: Final = {"mysql-cdc": "mysql", "postgres-cdc": "postgres"}
_JDBC_TUNING: Final = (
    *("partition_num", "split.*", "split_type", "string_split_*", "use_select_count", "skip_analyze", "fetch_size"),
    *("enable_concurrent_read", "connection_check_timeout_sec", "*_timeout_ms"),
)
_CDC_TUNING: Final = (
    *("server-id", "exactly_once", "decoding.plugin.name", "incremental.parallelism", "enable_concurrent_read"),
    *("snapshot.split.*", "snapshot.fetch.*", "connect.*", "connection.*", "split.*"),
    *("chunk-key.*", "sample-sharding.*", "inverse-sampling.*"),
    *("debezium.heartbeat.interval.ms", "debezium.max.*", "debezium.poll.*", "debezium.snapshot.locking.mode"),
    *("debezium.snapshot.fetch.size", "debezium.database.server.name", "debezium.*.converter.schemas.enable"),
)
_NO_REGEX: Final = "tables are not chosen by regular expression. List them by name"
_CDC_UNSUPPORTED: Final = {
    "*-pattern": f"{_NO_REGEX} in table-names",
    "debezium.*": "it may change which rows or values arrive, and the log is read without Debezium. Remove it",
    "schema-changes.*": "a stream follows every change of a table's columns, or none",
    "startup.*": "a stream starts from a snapshot, or at the end of the log",
    "stop.*": "each run ends at the end of the log",
}
_STARTS: Final[dict[str, dict[str, Any]]] = {
    "initial": {"mode": "cdc", "initial_load": True},
    "latest": {"mode": "cdc", "initial_load": False},
    "snapshot-only": {},
}


@dataclass
class SourceTable:
    """A table of the source, before the sink has named its copy."""

    name: str | None  # None is a query with no table_path, or files with no schema.table
    schema: str | None = None
    database: str | None = None
    options: dict[str, Any] = field(default_factory=dict)  # of `Table`


@dataclass
class Source:
    """What a source connector reads."""

    place: Database | Files
    tables: list[SourceTable]
    options: dict[str, Any] = field(default_factory=dict)  # of `Stream`
    follows_schema_changes: bool = False


def jdbc_source(block: Block) -> Source:
    server = read_server(block)
    where = re.sub(r"(?i)^\s*where\b\s*", "", block.text("where_condition") or "")
    listed = block.blocks("table_list") or block.blocks("tables_configs")
    if listed and (block.has("table_path") or block.has("query")):
        raise ConfigError(f"{block.name} has a list of tables beside table_path or query. Keep one.")
    for key in ("decimal_type_narrowing", "int_type_narrowing"):
        block.ignore(key, TYPES_ARE_KEPT)
    block.allow_only("handle_blob_as_string", "false", why="bytes stay bytes. Convert them in the query")
    if listed:
        tables = [_jdbc_table(entry, server, where, is_listed=True) for entry in listed]
        _partition_condition(block, server, applies=False)
        _close_jdbc(block)
    else:
        tables = [_jdbc_table(block, server, where, is_listed=False)]
    return Source(_place(block, server, tables), tables, _stream_options(server))


def _jdbc_table(block: Block, server: Server, where: str, *, is_listed: bool) -> SourceTable:
    path = block.text("table_path")
    query = block.text("query")
    table = _source_table(path, server) if path else SourceTable(None, database=server.database)
    bounds = _partition_condition(block, server, applies=bool(query) and not is_listed)
    # The line break ends a comment that the user's condition may end in.
    condition = f"({where}\n) AND {bounds}" if where and bounds else where or bounds
    table.options = {"query": query, "where": condition}
    _close_jdbc(block)
    if not (path or query):
        raise ConfigError(f"{block.name} needs table_path, table_list or query.")
    return table


def _close_jdbc(block: Block) -> None:
    block.allow_only("use_regex", "false", why=f"{_NO_REGEX} in table_list")
    block.close(_JDBC_TUNING, UNSUPPORTED_ACCOUNTS)


def _partition_condition(block: Block, server: Server, *, applies: bool) -> str | None:
    """The condition that a partition's bounds amount to. Both are inclusive."""
    column = block.text("partition_column")
    bounds = {key: block.text(key) for key in ("partition_lower_bound", "partition_upper_bound")}
    given = [key for key, bound in bounds.items() if bound]
    if not given:
        if column:
            block.warn("partition_column")
        return None
    if not (applies and column and len(given) == 2):
        raise ConfigError(
            f"{given[0]} in {block.name} is not supported here: SeaTunnel applies the bounds only if both stand beside "
            "a top-level query and its partition_column. Remove them to read every row, or write where_condition."
        )
    for key, bound in bounds.items():
        if not re.fullmatch(r"-?[0-9]+(?:\.[0-9]+)?", bound or ""):
            raise ConfigError(f"{key} in {block.name} must be a number. Write any other bound as where_condition.")
    quote = "`" if server.engine in ("mysql", "sqlite") else '"'
    lower, upper = bounds.values()
    return f"{quote}{column.replace(quote, quote + quote)}{quote} BETWEEN {lower} AND {upper}"


def _stream_options(server: Server) -> dict[str, Any]:
    return {"zero_dates": "null"} if server.nulls_zero_dates else {}


def cdc_source(block: Block, engine: str) -> Source:
    server = read_server(block)
    if server.engine != engine:
        raise ConfigError(f"url in {block.name} is that of another kind of database. Correct it.")
    tables = _cdc_tables(block, server)
    options = block.choice("startup.mode", _STARTS, "initial", _CDC_UNSUPPORTED["startup.*"]) | _stream_options(server)
    block.allow_only("stop.mode", "never", "latest", why=_CDC_UNSUPPORTED["stop.*"])
    block.allow_only("format", "DEFAULT", why="changes are applied to tables, and not written as messages")
    block.ignore("server-time-zone", ZONE_IS_READ)
    block.ignore("int_type_narrowing", TYPES_ARE_KEPT)
    block.ignore("slot.name", "the stream makes its own slot. Drop SeaTunnel's, which holds back the log")
    older_setting = block.flag("debezium.include.schema.changes")
    follows_schema_changes = block.flag("schema-changes.enabled", default=older_setting)
    block.close(_CDC_TUNING, _CDC_UNSUPPORTED)
    if not tables:
        raise ConfigError(f"{block.name} lacks the key 'table-names'.")
    return Source(_place(block, server, tables), tables, options, follows_schema_changes)


def _cdc_tables(block: Block, server: Server) -> list[SourceTable]:
    tables = {path: _source_table(path, server) for path in block.texts("table-names")}
    for entry in block.blocks("table-names-config"):
        path = entry.required("table")
        if path not in tables:
            raise ConfigError(f"{entry.name} is about {shown(path)}, which table-names lacks. Add it there.")
        tables[path].options["primary_key"] = entry.texts("primaryKeys")
        entry.close(["snapshotSplitColumn"])
    databases = block.texts("database-names")
    schemas = block.texts("schema-names")
    for path, table in tables.items():
        if databases and table.database not in databases:
            raise ConfigError(f"database-names in {block.name} leaves out {shown(path)} of table-names. Correct one.")
        if schemas and table.schema and table.schema not in schemas:
            raise ConfigError(f"schema-names in {block.name} leaves out {shown(path)} of table-names. Correct one.")
    return list(tables.values())


def _source_table(path: str, server: Server) -> SourceTable:
    has_schemas = server.engine in ("postgres", "mssql", "oracle")
    match path.split("."):
        case [name]:
            return SourceTable(name, database=server.database)
        case [schema, name] if has_schemas:
            return SourceTable(name, schema, server.database)
        case [database, name]:
            return SourceTable(name, database=database)
        case [database, schema, name] if has_schemas:
            return SourceTable(name, schema, database)
    raise ConfigError(f"The table path {shown(path)} has too many parts. Write database[.schema].table.")


def _place(block: Block, server: Server, tables: list[SourceTable]) -> Database:
    database, *others = dict.fromkeys(table.database for table in tables)
    if others:
        raise ConfigError(
            f"{block.name} reads {1 + len(others)} databases, and a stream reads one. Write a file for each."
        )
    return server.register(database)
