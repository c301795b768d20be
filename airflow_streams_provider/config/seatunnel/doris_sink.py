"""The connection that SeaTunnel's Doris sink spells out."""

import re
from typing import Final
from urllib.parse import urlsplit

from ...core.errors import ConfigError
from ...core.secrecy import unquoted
from .block import Block
from .jdbc_url import Server

TUNING: Final = (
    *("sink.enable-2pc", "sink.check-interval", "sink.max-retries", "sink.buffer-size", "sink.buffer-count"),
    *("doris.batch.size", "default-database"),
)
# Stream Load settings that say only how rows are sent. The engine decides that itself.
_TRANSPORT_SETTINGS: Final = frozenset(
    {"format", "read_json_by_line", "strip_outer_array", "column_separator", "line_delimiter", "row_delimiter"}
    | {"enclose", "escape", "trim_double_quotes", "num_as_string", "fuzzy_parse", "compress_type", "strict_mode"}
    | {"timeout", "exec_mem_limit", "send_batch_parallelism", "load_to_single_tablet", "memtable_on_sink_node"}
)


def read_doris(block: Block) -> tuple[Server, str]:
    """The server, and the template for new tables, which is "" if there is none."""
    frontends = block.required("fenodes")
    host = _first_host(frontends)
    if not host:
        raise ConfigError(f"fenodes in {block.name} must be host:port, with the account in username and password.")
    template = block.template("save_mode_create_template")
    extra = {
        "fenodes": frontends,
        "benodes": _backends(block),
        "save_mode_create_template": template,
        "replication_num": _replicas(template),
        "sink.label-prefix": block.text("sink.label-prefix"),
        "sink.enable-delete": block.flag("sink.enable-delete"),
    }
    _check_load_settings(block)
    fields = {
        "login": block.required("username"),
        "password": block.text("password"),
        "host": host,
        "port": block.number("query-port") or 9030,
        "extra": {name: value for name, value in extra.items() if value},
    }
    return Server("doris", database=None, schema=None, fields=fields), template


def _first_host(nodes: str) -> str | None:
    """None if the list is malformed, or has an account in it."""
    if "@" in nodes:
        return None
    first = nodes.partition(",")[0].strip()
    try:
        return urlsplit(first if "://" in first else f"//{first}").hostname
    except ValueError:
        return None


def _backends(block: Block) -> str | None:
    """As in SeaTunnel, `benodes` counts only with `direct_to_be`."""
    if block.flag("direct_to_be"):
        return block.required("benodes")
    block.text("benodes")
    return None


def _replicas(template: str) -> str | int | None:
    """How many replicas the ledger gets, which is as many as the tables. None is the cluster's default."""
    if not template:
        return 1  # as in SeaTunnel's own template
    found = re.search(r"""replication_(?:num|allocation)["']\s*=\s*["'][^"']*?(\d+)\s*["']""", template)
    return found[1] if found else None


def _check_load_settings(block: Block) -> None:
    block.allow_only("case_sensitive", "true", why="tables and columns keep the case of their names")
    block.allow_only("needs_unsupported_type_casting", "false", why="a value arrives exactly, or is refused")
    block.allow_only("sink.datetime-timezone", "UTC", "+00:00", "Z", why="instants are written in UTC")
    block.allow_only(
        "doris.config.max_filter_ratio", "0", why="Doris would drop rows. Remove it; a load takes max_bad_rows="
    )
    for key in block.nested("doris.config"):
        if key.lower() not in _TRANSPORT_SETTINGS:
            why = "it could change which rows and values arrive. Remove it; a load can select them in a query"
            raise ConfigError(f"doris.config.{unquoted(key)} in {block.name} is not supported: {why}.")
        block.warn(f"doris.config.{key}")
