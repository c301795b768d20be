"""SeaTunnel's file sources."""

import re
from typing import Any, Final

from ...core.errors import ConfigError
from ...core.files import Files
from ...core.secrecy import shown
from .block import Block
from .file_connectors import TUNING, UNSUPPORTED, read_file_settings
from .sources import Source, SourceTable

_ARCHIVES: Final = {"none": None, "zip": "zip", "gz": "gzip"}
_FORMATS_READ: Final = {  # with no option, since the year comes first
    "date_format": ("yyyy-MM-dd", "yyyy.MM.dd", "yyyy/MM/dd"),
    "datetime_format": ("yyyy-MM-dd HH:mm:ss", "yyyy.MM.dd HH:mm:ss", "yyyy/MM/dd HH:mm:ss"),
    "time_format": ("HH:mm:ss", "HH:mm:ss.SSS"),
}
_ONLY_DEFAULTS: Final = {
    "recursive_file_scan": ("true", "to read one folder alone, put a glob such as *.csv in path"),
    "discovery_mode": ("once", "each run reads the files that are there. Schedule it"),
    "sync_mode": ("full", "each run reads every file"),
    "post_sync_action": ("none", "a source's files are never moved or deleted"),
    "sort_files_by_modification_time": ("false", "files are read in the order of their names"),
}
_SOURCE_TUNING: Final = (*TUNING, "enable_file_split", "file_split_size", "schema.comment")
_SOURCE_UNSUPPORTED: Final = UNSUPPORTED | {
    "file_filter_modified_*": "files are not chosen by their age",
    **dict.fromkeys(("file_filter_pattern", "filename_extension"), "to choose files, put a glob such as *.csv in path"),
    "read_partitions": "to choose folders, put a glob in path",
    "schema.constraintKeys": "of a file's keys, only schema.primaryKey is created",
    **dict.fromkeys(
        ("schema.metadata_table_id", "schema.schema_url", "metalake_*"), "list the columns in schema.fields"
    ),
}
_UNUSED_DELIMITER: Final = "\x15"  # a control character that no text format uses, so that a line stays whole


def file_sources(block: Block, connector: str) -> list[Source]:
    entries = block.blocks("tables_configs")
    if entries:
        block.close(unsupported={"*": "beside tables_configs, write it into each entry"})
    return [_file_source(entry, connector) for entry in entries or [block]]


def _file_source(block: Block, connector: str) -> Source:
    path, format_type, options = read_file_settings(block, connector)
    fields = _fields(block)
    options |= _reading_options(block, format_type, fields)
    _check_fixed_settings(block)

    table = _source_table(block.text("schema.table"))
    block.text("schema.primaryKey.name")  # accepted, and not used
    table.options["primary_key"] = block.texts("schema.primaryKey.columnNames")
    file_columns, table_columns = _columns(block, path, options)
    options["column_names"] = file_columns
    table.options["columns"] = table_columns
    block.close(_SOURCE_TUNING, _SOURCE_UNSUPPORTED)
    return Source(Files(path, **options), [table])


def _reading_options(block: Block, format_type: str, fields: dict[str, str]) -> dict[str, Any]:
    """The options of `Files`. A key is read even for a format that it does not apply to, so that it is accepted."""
    options: dict[str, Any] = {
        "encoding": block.text("encoding"),
        "sheet": block.text("sheet_name"),
        "null_values": block.text("null_format"),
        "column_names": list(fields),
    }
    if archive := block.choice("archive_compress_codec", _ARCHIVES, "none"):
        options["compression"] = archive
    if format_type != "parquet":
        options["text_columns"] = [name for name, type_name in fields.items() if type_name == "string"] or None
    layout = _layout(block, format_type, fields)
    if format_type in ("text", "csv", "excel"):
        _check_flat(block, fields)
        options |= layout
    quoting = {"quote": block.text("quote_char"), "escape": block.text("escape_char")}
    if format_type == "csv":
        options |= quoting
    return options


def _check_fixed_settings(block: Block) -> None:
    """A stream has no choice in these."""
    for key, values in _FORMATS_READ.items():
        block.allow_only(key, *values, why=f"the formats that are read are {', '.join(values)}")
    for key, (default, why) in _ONLY_DEFAULTS.items():
        block.allow_only(key, default, why=why)
    block.allow_only("row_delimiter", "\n", "\r\n", why="a row ends where its line does")


def _fields(block: Block) -> dict[str, str]:
    """The type of each column that the job declares, in their order."""
    fields = {}
    for path, type_name in block.nested("schema.fields").items():
        name, is_nested, _ = path.partition(".")
        fields[name] = "row" if is_nested else str(type_name).strip().lower()
    for column in block.blocks("schema.columns"):
        name = column.required("name")
        fields[name] = "row" if column.nested("type") else column.required("type").strip().lower()
        column.close(("columnLength", "columnScale", "nullable", "comment"), {"defaultValue": "set it in the target"})
    return fields


def _check_flat(block: Block, fields: dict[str, str]) -> None:
    for name, type_name in fields.items():
        if type_name.startswith(("array", "map", "row", "bytes")):
            raise ConfigError(
                f"The type of {shown(name)} in the schema of {block.name} is not supported: SeaTunnel's own spelling "
                "of arrays, maps, rows and bytes is not read. Declare it as string to load it as it is written."
            )


def _layout(block: Block, format_type: str, fields: dict[str, str]) -> dict[str, Any]:
    """SeaTunnel guesses nothing: every line that it does not skip is a row, and `schema` names columns by position."""
    skipped = block.number("skip_header_row_number") or 0
    has_header = block.flag("csv_use_header_line")
    options: dict[str, Any] = {"total_row": False}
    if format_type == "excel":
        options["keep_blank_rows"] = False
    elif fields or format_type == "text":
        options["keep_blank_rows"] = True  # a row of NULLs is written as delimiters alone, or as an empty line
    if fields and not (has_header and format_type == "csv"):
        return options | {"header": False, "skip_rows": skipped, "decimal": "."}
    if format_type == "text":
        whole_lines = {"delimiter": _UNUSED_DELIMITER, "column_names": ["content"], "text_columns": ["content"]}
        return options | {"header": False, "skip_rows": skipped, **whole_lines}
    if format_type == "csv" and not (skipped or has_header):
        raise ConfigError(
            f"{block.name} does not name its columns. List them in schema.fields, "
            "or set csv_use_header_line = true if the files have a header row."
        )
    if format_type == "csv" or skipped:
        return options | {"header": True, "skip_rows": max(0, skipped - 1)}
    return options


def _columns(block: Block, path: str, options: dict[str, Any]) -> tuple[list[str] | None, list[str] | None]:
    """
    The columns of the files, and those of the table.

    For the files, None is whatever they hold. For the table, it is the files' columns and those of partition folders.
    """
    declared = options["column_names"] or None
    chosen = block.texts("read_columns") or None
    if not block.flag("parse_partition_from_path", default=True):
        if not (chosen or declared):
            raise ConfigError(f"parse_partition_from_path = false in {block.name} needs the columns in read_columns.")
        return declared, chosen or declared
    if _is_within_partition_folder(path):
        raise ConfigError(
            f"path in {block.name} is within a folder such as day=1, of which SeaTunnel makes a column, and only those "
            "below it give one here. Write a glob, as in day=[1]/*, or set parse_partition_from_path = false."
        )
    if chosen and options.get("header") is False:
        block.warn("read_columns", "is all that is read, so list the columns of partition folders there too")
        return declared, chosen
    return chosen or declared, None


def _is_within_partition_folder(path: str) -> bool:
    folders_before_glob = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
    ends_in_partition_folder = re.search(r"=[^/.*?\[]*$", path)
    return "=" in folders_before_glob or bool(ends_in_partition_folder)


def _source_table(table_path: str | None) -> SourceTable:
    """The path is table, database.table or database.schema.table."""
    if not table_path:
        return SourceTable(None)
    *qualifiers, name = table_path.split(".")
    database = qualifiers[0] if qualifiers else None
    schema = qualifiers[-1] if len(qualifiers) > 1 else None
    return SourceTable(name, schema, database)
