"""A SeaTunnel job: one source and one sink."""

import re
from pathlib import Path
from typing import Any, Final

from ...core.errors import ConfigError, suggest
from ...core.fallback import UpsertIfKeyed
from ...core.files import Files
from ...core.places import Database
from ...core.secrecy import shown, unquoted
from ...core.spec import Table
from . import doris_sink
from .block import VARIABLE, Block
from .file_connectors import CONNECTORS, file_sink
from .file_source import file_sources
from .hocon_file import read_hocon
from .jdbc_url import UNSUPPORTED_ACCOUNTS, Server, read_server
from .sources import CDC_ENGINES, Origin, Source, cdc_source, jdbc_source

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
_BLOCKS: Final = ("env", "source", "transform", "sink")
_ENV_TUNING: Final = (
    *("job.retry.*", "checkpoint.*", "execution.*", "read_limit.*", "spark.*", "flink.*", "tag_filter.*"),
    *("jars", "savemode.execute.location"),
)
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


def read_seatunnel(path: Path) -> list[dict[str, Any]]:
    """The options of each stream: one, or one for each of a file source's `tables_configs`."""
    document = read_hocon(path)
    for key, value in document.items():
        if key not in _BLOCKS and isinstance(value, dict):  # a plain value may be there to be substituted
            raise ConfigError(f"it has the unknown block {shown(key)}. {suggest(key, _BLOCKS)}")
    if document.get("transform"):
        raise ConfigError("transform is not supported. Write it as the source's query, or give transform= a function.")
    env = Block("env", document.get("env") or {})
    name = env.text("job.name")
    env.choice("job.mode", {"BATCH": None, "STREAMING": None}, "BATCH")
    env.close(_ENV_TUNING, {"shade.*": "write passwords as ${VARIABLE}"})

    connector, block = _connector(document, "source", ("Jdbc", "MySQL-CDC", "Postgres-CDC", *CONNECTORS))
    if engine := CDC_ENGINES.get(connector.lower()):
        sources, name = [cdc_source(block, engine)], name or path.stem
    else:
        sources = [jdbc_source(block)] if connector == "Jdbc" else file_sources(block, connector)
    streams = [
        {"name": name, "source": source.place, **source.options, **_sink(document, source)} for source in sources
    ]
    _check_apart(streams)
    return streams


def _sink(document: dict[str, Any], source: Source) -> dict[str, Any]:
    connector, block = _connector(document, "sink", ("Jdbc", "Doris", *CONNECTORS))
    translate = {"Jdbc": _jdbc_sink, "Doris": _doris_sink}.get(connector)
    return translate(block, source) if translate else _file_sink(block, connector, source)


def _check_apart(streams: list[dict[str, Any]]) -> None:
    """SeaTunnel empties a table once for the job, and each of our streams would do so again."""
    first = streams[0]
    empties = first.get("write_mode") == "truncate_and_load" or first.get("schema_policy") == "drop_and_recreate"
    if len(streams) == 1 or not (empties or "pre_sql" in first):
        return
    if "pre_sql" in first:
        raise ConfigError("custom_sql would run again for each of tables_configs. Write a file for each.")
    names = [stream["tables"][0].target_name for stream in streams]
    if None in names or len({name.casefold() for name in names}) < len(names):
        raise ConfigError(
            "each of tables_configs would empty the table that another has filled. "
            'Give each its own schema.table, and the sink table = "${table_name}".'
        )


def _connector(document: dict[str, Any], role: str, known: tuple[str, ...]) -> tuple[str, Block]:
    found = document.get(role)
    if not isinstance(found, dict) or len(found) != 1:
        raise ConfigError(f"it needs a {role} block with one connector in it, as in {role} {{ Jdbc {{ ... }} }}.")
    ((name, values),) = found.items()
    for connector in known:
        if connector.lower() == name.lower():
            return connector, Block(f"{role}.{connector}", values)
    near = suggest(name, known) if not name.lower().endswith("-cdc") else ""
    hint = f"{near} " * near.startswith("Did")
    raise ConfigError(f"there is no engine for the {role} {unquoted(name)}. {hint}The {role}s are {', '.join(known)}.")


def _save_modes(block: Block, source: Source, data_modes: dict[str, str]) -> dict[str, Any]:
    policy = block.choice("schema_save_mode", _SCHEMA_MODES, "CREATE_SCHEMA_WHEN_NOT_EXIST")
    if source.evolves and policy == "create_missing_only":
        policy = "evolve"
    elif source.evolves:
        block.warn("schema_save_mode", "keeps changes of columns from being applied, so one will stop the stream")
    return {"schema_policy": policy, "write_mode": block.choice("data_save_mode", data_modes, "APPEND_DATA")}


def _file_sink(block: Block, connector: str, source: Source) -> dict[str, Any]:
    if connector in ("ObsFile", "CosFile") and (block.has("schema_save_mode") or block.has("data_save_mode")):
        raise ConfigError(f"{block.name} takes no save mode. Remove it.")
    modes = _save_modes(block, source, _DATA_MODES)
    files, folder, columns = file_sink(block, connector)
    tables = [_table(Table, source, origin, folder, columns=columns or None) for origin in source.tables]
    return {"target": files, "tables": tables, **modes}


def _jdbc_sink(block: Block, source: Source) -> dict[str, Any]:
    server, query, generates = read_server(block), block.text("query"), block.flag("generate_sink_sql", False)
    database, pattern, key = block.text("database"), _table_pattern(block), _key(block)
    upserts, custom_sql = block.flag("enable_upsert", True), block.text("custom_sql")
    skipped = [name for name in ("schema_save_mode", "data_save_mode") if block.has(name)] + ["custom_sql"] * bool(
        custom_sql
    )
    options = _save_modes(block, source, _DATA_MODES | {_CUSTOM: _CUSTOM})
    options["indexes"] = block.flag("create_index", True)
    block.only("field_ide", "ORIGINAL", why="tables and columns keep the case of their names")
    block.only("support_upsert_by_insert_only", "false", why="to only insert, set enable_upsert = false")
    block.close(_JDBC_TUNING, _JDBC_UNSUPPORTED)
    if generates == bool(query):
        raise ConfigError(f"{block.name} needs either generate_sink_sql = true or a query, and not both.")
    target = _target(block, server, database, source)
    if query:
        for name in skipped:
            block.warn(name, "is skipped, since the query decides what is written")
        return {"target": target, "tables": [_table(Table, source, o, None) for o in source.tables], "write_sql": query}
    kind, options = _writing(block, source, options, custom_sql, upserts=upserts)
    tables = [_table(kind, source, origin, pattern, primary_key=key or None) for origin in source.tables]
    return {"target": target, "tables": tables, **options}


def _table_pattern(block: Block) -> str | None:
    """SeaTunnel takes the last two parts of `table` for the schema and the name, unless `schema` is given."""
    table, schema, prefix, suffix = (block.text(key) or "" for key in ("table", "schema", "tablePrefix", "tableSuffix"))
    if not (table or schema or prefix or suffix):
        return None
    *above, name = (table or "${table_name}").split(".")
    schemas = [schema] if schema else above[-1:]
    return ".".join([*schemas, prefix + name + suffix])


def _key(block: Block) -> list[str]:
    """No names stand for the source's own key."""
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
    pattern, custom_sql = block.text("table") or pattern, block.text("custom_sql")
    options = _save_modes(block, source, _DATA_MODES | {_CUSTOM: _CUSTOM})
    block.close(doris_sink.TUNING)
    # A load overwrites by a unique key, and adds to a table of any other model.
    upserts = not template or bool(re.search(r"(?i)\bUNIQUE\s+KEY\b", template))
    kind, options = _writing(block, source, options, custom_sql, upserts=upserts)
    if "pre_sql" in options:
        options["atomic"] = False
        block.warn("custom_sql", "is committed before the load, and stands even if that fails")
    if re.search(r"(?i)\bAGGREGATE\s+KEY\b|function_column\.sequence", template):
        options["triggers"] = "fire"  # the job itself asks for rows to be merged
    tables = [_table(kind, source, origin, pattern) for origin in source.tables]
    return {"target": _target(block, server, database, source), "tables": tables, **options}


def _target(block: Block, server: Server, database: str | None, source: Source) -> Database:
    databases = {_named(database, origin) for origin in source.tables} if database else {None}
    if len(databases) > 1:
        raise ConfigError(f"database in {block.name} differs from table to table. Write a file for each.")
    return server.at(databases.pop())


def _writing(
    block: Block, source: Source, options: dict[str, Any], custom_sql: str | None, *, upserts: bool
) -> tuple[type[Table], dict[str, Any]]:
    """The save modes' options with the write mode settled, and the kind of table that goes with it."""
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


def _named(pattern: str, origin: Origin) -> str:
    known = {"table_name": origin.table, "schema_name": origin.schema, "database_name": origin.database}
    known["schema_full_name"] = ".".join(filter(None, (origin.database, origin.schema)))
    known["table_full_name"] = origin.table and ".".join(filter(None, (known["schema_full_name"], origin.table)))

    def fill(found: Any) -> str:
        if not (value := known.get(found[1]) or found[2]):
            raise ConfigError(f"the sink uses ${{{found[1]}}}, and the source gives none. Write the name itself.")
        return str(value)

    return VARIABLE.sub(fill, pattern)


def _table(kind: type[Table], source: Source, origin: Origin, pattern: str | None, **of_sink: Any) -> Table:
    target_name = _named(pattern, origin) if pattern else origin.table
    if origin.table:
        name = (
            f"{origin.schema}.{origin.table}" if origin.schema and isinstance(source.place, Database) else origin.table
        )
    else:  # a query or some files, which take the name of their copy
        name = target_name.rpartition(".")[2] if target_name else "*" if isinstance(source.place, Files) else "query"
    options = {option: value for option, value in of_sink.items() if value} | {"target_name": target_name}
    return kind(name, **{"primary_key": (), **origin.options, **options})
