"""A SeaTunnel job: one source and one sink."""

from pathlib import Path
from typing import Any, Final

from ...core.errors import ConfigError, suggest
from ...core.secrecy import shown, unquoted
from .block import Block, is_near
from .file_connectors import CONNECTORS
from .file_source import file_sources
from .hocon_file import read_hocon
from .sinks import sink_options
from .sources import CDC_ENGINES, cdc_source, jdbc_source

_BLOCKS: Final = ("env", "source", "transform", "sink")
_ENV_TUNING: Final = (
    *("job.retry.*", "checkpoint.*", "execution.*", "read_limit.*", "spark.*", "flink.*", "tag_filter.*"),
    *("jars", "savemode.execute.location"),
)
_SOURCES: Final = ("Jdbc", "MySQL-CDC", "Postgres-CDC", *CONNECTORS)
_SINKS: Final = ("Jdbc", "Doris", *CONNECTORS)


def read_seatunnel(path: Path) -> list[dict[str, Any]]:
    """The options of each stream: one, or one for each of a file source's `tables_configs`."""
    document = read_hocon(path)
    _check_blocks(document)
    name = _job_name(Block("env", document.get("env") or {}))

    connector, block = _connector(document, "source", _SOURCES)
    if engine := CDC_ENGINES.get(connector.lower()):
        sources = [cdc_source(block, engine)]
        name = name or path.stem  # CDC keeps its position under the name
    elif connector == "Jdbc":
        sources = [jdbc_source(block)]
    else:
        sources = file_sources(block, connector)

    streams = []
    for source in sources:
        connector, block = _connector(document, "sink", _SINKS)  # a block can be read only once
        sink = sink_options(block, connector, source)
        streams.append({"name": name, "source": source.place, **source.options, **sink})
    if len(streams) > 1:
        _check_independent(streams)
    return streams


def _check_blocks(document: dict[str, Any]) -> None:
    for key, value in document.items():
        if key not in _BLOCKS and isinstance(value, dict):  # a plain value may be there to be substituted
            raise ConfigError(f"it has the unknown block {shown(key)}. {suggest(key, _BLOCKS)}")
    if document.get("transform"):
        raise ConfigError("transform is not supported. Write it as the source's query, or give transform= a function.")


def _job_name(env: Block) -> str | None:
    """The name is all that a stream takes from `env`. Its other keys are only checked."""
    name = env.text("job.name")
    env.choice("job.mode", {"BATCH": None, "STREAMING": None}, "BATCH")
    env.close(_ENV_TUNING, {"shade.*": "write passwords as ${VARIABLE}"})
    return name


def _check_independent(streams: list[dict[str, Any]]) -> None:
    """SeaTunnel empties a table once for the job, and each of our streams would do so again."""
    first = streams[0]  # they have one sink, and so the same policies
    if "pre_sql" in first:
        raise ConfigError("custom_sql would run again for each of tables_configs. Write a file for each.")
    empties = first.get("write_mode") == "truncate_and_load" or first.get("schema_policy") == "drop_and_recreate"
    if not empties:
        return
    names = [stream["tables"][0].target_name for stream in streams]
    if None in names or len({name.casefold() for name in names}) < len(names):
        raise ConfigError(
            "each of tables_configs would empty the table that another has filled. "
            'Give each its own schema.table, and the sink table = "${table_name}".'
        )


def _connector(document: dict[str, Any], role: str, known: tuple[str, ...]) -> tuple[str, Block]:
    """The name of the one connector in the source or sink block, as `known` spells it, and its keys."""
    found = document.get(role)
    if not isinstance(found, dict) or len(found) != 1:
        raise ConfigError(f"it needs a {role} block with one connector in it, as in {role} {{ Jdbc {{ ... }} }}.")
    ((name, values),) = found.items()
    for connector in known:
        if connector.lower() == name.lower():
            return connector, Block(f"{role}.{connector}", values)
    is_misspelled = is_near(name, known) and not name.lower().endswith("-cdc")  # Oracle-CDC is no slip for MySQL-CDC
    hint = f"{suggest(name, known)} " if is_misspelled else ""
    raise ConfigError(f"there is no engine for the {role} {unquoted(name)}. {hint}The {role}s are {', '.join(known)}.")
