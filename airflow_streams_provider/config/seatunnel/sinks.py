"""SeaTunnel's sinks, translated into a stream's target, tables and policies."""

import re
from typing import Any, Final

from ...core.errors import ConfigError
from ...core.files import Files
from ...core.places import Database
from ...core.spec import Table, UpsertIfKeyed
from . import doris_sink
from .block import VARIABLE, Block
from .file_sink import read_file_sink
from .jdbc_url import UNSUPPORTED_ACCOUNTS, Server, read_server
from .sources import Source, SourceTable

_SCHEMA_MODES: Final = {
    "RECREATE_SCHEMA": "drop_and_recreate",
    "CREATE_SCHEMA_WHEN_NOT_EXIST": "create_missing_only",
    "ERROR_WHEN_SCHEMA_NOT_EXIST": "validate_existing",
    "IGNORE": "ignore",
}
_DATA_MODES: Final = {
    "DROP_DATA": "truncate_and_load",
    "APPEND_DATA": "append",
    "ERROR_WHEN_DATA_EXISTS": "fail_if_not_empty",
}
_CUSTOM: Final = "CUSTOM_PROCESSING"
_DATABASE_DATA_MODES: Final = _DATA_MODES | {_CUSTOM: _CUSTOM}  # `_resolve_write_mode` translates that one
_JDBC_TUNING: Final = (
    *("batch_size", "batch_interval_ms", "max_retries", "connection_check_timeout_sec", "*_timeout_ms"),
    *("is_exactly_once", "xa_data_source_class_name", "max_commit_attempts", "transaction_timeout_sec", "auto_commit"),
    *(
        "support_upsert_by_query_primary_key_exist",
        "is_primary_key_updated",
        "use_copy_statement",
        "oracle_insert_mode",
    ),
)
_JDBC_UNSUPPORTED: Final = {
    **UNSUPPORTED_ACCOUNTS,
    "multi_table_config.*": "primary_keys applies to all tables of a job. Write a file for each key",
    "table_options.*": "tables are created with the server's defaults. Create them first",
    **dict.fromkeys(("save_mode_create_template", "sink.enable-delete"), "it applies to Doris alone"),
}


def sink_options(block: Block, connector: str, source: Source) -> dict[str, Any]:
    """The options of a stream that writes `source` to this sink."""
    if connector == "Jdbc":
        return _jdbc_sink(block, source)
    if connector == "Doris":
        return _doris_sink(block, source)
    return _file_sink(block, connector, source)


def _save_modes(block: Block, source: Source, data_modes: dict[str, str]) -> dict[str, Any]:
    policy = block.choice("schema_save_mode", _SCHEMA_MODES, "CREATE_SCHEMA_WHEN_NOT_EXIST")
    if source.follows_schema_changes and policy == "create_missing_only":
        policy = "evolve"
    elif source.follows_schema_changes:
        block.warn("schema_save_mode", "keeps changes of columns from being applied, so one will stop the stream")
    return {"schema_policy": policy, "write_mode": block.choice("data_save_mode", data_modes, "APPEND_DATA")}


def _file_sink(block: Block, connector: str, source: Source) -> dict[str, Any]:
    if connector in ("ObsFile", "CosFile") and (block.has("schema_save_mode") or block.has("data_save_mode")):
        raise ConfigError(f"{block.name} takes no save mode. Remove it.")
    modes = _save_modes(block, source, _DATA_MODES)
    sink = read_file_sink(block, connector)
    return {"target": sink.root, "tables": _tables(source, sink.folder_pattern, columns=sink.columns), **modes}


def _jdbc_sink(block: Block, source: Source) -> dict[str, Any]:
    server = read_server(block)
    query = block.text("query")
    generates_sql = block.flag("generate_sink_sql")
    database = block.text("database")
    pattern = _table_pattern(block)
    key = _primary_key(block)
    upserts = block.flag("enable_upsert", default=True)
    custom_sql = block.text("custom_sql")
    skipped_by_query = [name for name in ("schema_save_mode", "data_save_mode") if block.has(name)]
    if custom_sql:
        skipped_by_query.append("custom_sql")
    options = _save_modes(block, source, _DATABASE_DATA_MODES)
    options["indexes"] = block.flag("create_index", default=True)
    block.allow_only("field_ide", "ORIGINAL", why="tables and columns keep the case of their names")
    block.allow_only("support_upsert_by_insert_only", "false", why="to only insert, set enable_upsert = false")
    block.close(_JDBC_TUNING, _JDBC_UNSUPPORTED)
    if generates_sql == bool(query):
        raise ConfigError(f"{block.name} needs either generate_sink_sql = true or a query, and not both.")

    target = _target(block, server, database, source)
    if query:
        for name in skipped_by_query:
            block.warn(name, "is skipped, since the query decides what is written")
        return {"target": target, "tables": _tables(source, pattern=None), "write_sql": query}
    table_class, options = _resolve_write_mode(block, source, options, custom_sql, upserts=upserts)
    return {"target": target, "tables": _tables(source, pattern, table_class, primary_key=key), **options}


def _table_pattern(block: Block) -> str | None:
    """SeaTunnel takes the last two parts of `table` for the schema and the name, unless `schema` is given."""
    table, schema, prefix, suffix = (block.text(key) or "" for key in ("table", "schema", "tablePrefix", "tableSuffix"))
    if not any((table, schema, prefix, suffix)):
        return None
    *qualifiers, name = (table or "${table_name}").split(".")
    schemas = [schema] if schema else qualifiers[-1:]
    return ".".join([*schemas, prefix + name + suffix])


def _primary_key(block: Block) -> list[str]:
    """The columns of the key. An empty list means the source's own key."""
    names = block.texts("primary_keys")
    if names == ["${primary_key}"]:
        return []
    if any(map(VARIABLE.search, names)):
        raise ConfigError(f"primary_keys in {block.name} takes names of columns, or ${{primary_key}} alone. List them.")
    return names


def _doris_sink(block: Block, source: Source) -> dict[str, Any]:
    server, template = doris_sink.read_doris(block)
    database, _, pattern = (block.text("table.identifier") or "").partition(".")
    database = block.text("database") or database or "${database_name}"
    pattern = block.text("table") or pattern
    custom_sql = block.text("custom_sql")
    options = _save_modes(block, source, _DATABASE_DATA_MODES)
    block.close(doris_sink.TUNING)
    # A load overwrites by a unique key, and adds to a table of any other model.
    upserts = not template or bool(re.search(r"(?i)\bUNIQUE\s+KEY\b", template))
    table_class, options = _resolve_write_mode(block, source, options, custom_sql, upserts=upserts)
    if "pre_sql" in options:
        options["atomic"] = False
        block.warn("custom_sql", "is committed before the load, and stands even if that fails")
    if re.search(r"(?i)\bAGGREGATE\s+KEY\b|function_column\.sequence", template):
        options["triggers"] = "fire"  # the job itself asks for rows to be merged
    tables = _tables(source, pattern, table_class)
    return {"target": _target(block, server, database, source), "tables": tables, **options}


def _target(block: Block, server: Server, database: str | None, source: Source) -> Database:
    databases = {_fill_placeholders(database, table) for table in source.tables} if database else {None}
    if len(databases) > 1:
        raise ConfigError(f"database in {block.name} differs from table to table. Write a file for each.")
    return server.register(databases.pop())


def _resolve_write_mode(
    block: Block, source: Source, options: dict[str, Any], custom_sql: str | None, *, upserts: bool
) -> tuple[type[Table], dict[str, Any]]:
    """The class of the tables, and `options` with the write mode that the save mode and the sink amount to."""
    if options["write_mode"] == _CUSTOM:
        if not custom_sql or VARIABLE.search(custom_sql):
            raise ConfigError(
                f"{block.name} has data_save_mode = {_CUSTOM}, so it needs custom_sql, with no placeholder."
            )
        options = options | {"write_mode": "append", "pre_sql": custom_sql}
    elif custom_sql:
        block.warn("custom_sql", f"is skipped, since data_save_mode is not {_CUSTOM}")
    if source.options.get("initial_load") is False and options["write_mode"] == "fail_if_not_empty":
        raise ConfigError(
            f"data_save_mode = ERROR_WHEN_DATA_EXISTS in {block.name} is not supported with startup.mode = latest: "
            "only an initial load checks that the tables are empty. Remove one."
        )
    if source.options.get("mode") == "cdc" and options["write_mode"] != "truncate_and_load":
        return Table, options | {"write_mode": "upsert"}  # its initial load needs empty tables in any case
    if options["write_mode"] == "append" and upserts:
        return UpsertIfKeyed, options | {"write_mode": "upsert"}
    return Table, options


def _fill_placeholders(pattern: str, table: SourceTable) -> str:
    values = {
        "table_name": table.name,
        "schema_name": table.schema,
        "database_name": table.database,
        "schema_full_name": _dotted(table.database, table.schema),
        "table_full_name": _dotted(table.database, table.schema, table.name) if table.name else None,
    }

    def fill(placeholder: re.Match[str]) -> str:
        name = placeholder["name"]
        value = values.get(name) or placeholder["default"]
        if not value:
            raise ConfigError(f"the sink uses ${{{name}}}, and the source gives none. Write the name itself.")
        return value

    return VARIABLE.sub(fill, pattern)


def _dotted(*parts: str | None) -> str:
    return ".".join(part for part in parts if part)


def _tables(
    source: Source, pattern: str | None, table_class: type[Table] = Table, **sink_lists: list[str]
) -> list[Table]:
    """The stream's tables. `pattern` names their copies. `sink_lists` that are not empty override the source's."""
    overrides = {option: names for option, names in sink_lists.items() if names}
    tables = []
    for table in source.tables:
        target_name = _fill_placeholders(pattern, table) if pattern else table.name
        options = {"primary_key": (), **table.options, **overrides, "target_name": target_name}
        tables.append(table_class(_name_in_stream(source, table, target_name), **options))
    return tables


def _name_in_stream(source: Source, table: SourceTable, target_name: str | None) -> str:
    if table.name:
        return _dotted(table.schema, table.name) if isinstance(source.place, Database) else table.name
    if target_name:  # a query or some files take the name of their copy
        return target_name.rpartition(".")[2]
    return "*" if isinstance(source.place, Files) else "query"
