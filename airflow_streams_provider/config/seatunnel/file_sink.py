"""SeaTunnel's file sinks."""

import posixpath
from typing import Final, NamedTuple

from ...core.errors import ConfigError
from ...core.files import Files
from ...core.names import path_name
from ...core.secrecy import shown
from .block import VARIABLE, Block
from .file_connectors import TUNING, UNSUPPORTED, read_file_settings

_ISO_FORMATS: Final = {"date_format": "yyyy-MM-dd", "datetime_format": "yyyy-MM-dd HH:mm:ss", "time_format": "HH:mm:ss"}
_SINK_TUNING: Final = (
    *("tmp_path", "is_enable_transaction", "batch_size", "max_rows_in_memory", "filename_time_format"),
    *("create_empty_file_when_no_data", "is_partition_field_write_in_file", "sheet_max_rows"),
)
_NAMED_BY_US: Final = "files are named by the stream"
_SINK_UNSUPPORTED: Final = {
    "filename_extension": _NAMED_BY_US,
    "sheet_name": "the sheet has its default name",
    "parquet_avro_*": "INT96 is not written",
    "archive_compress_codec": "use compress_codec",
}


class FileSink(NamedTuple):
    root: Files
    folder_pattern: str  # the name of a table's folder, which may have placeholders
    columns: list[str]  # to write; all, if it is empty


def read_file_sink(block: Block, connector: str) -> FileSink:
    path, _, options = read_file_settings(block, connector)
    root, folder_pattern = _split_path(block, path)
    has_header = block.flag("enable_header_write")
    if options["format"] == "csv":
        options["header"] = has_header
    partition_by = block.texts("partition_by")
    if block.flag("have_partition"):
        options["partition_by"] = partition_by
        block.warn("partition_by", "makes folders named COLUMN_value=VALUE, and the files keep the column")
    _check_fixed_settings(block)
    columns = block.texts("sink_columns")
    block.close((*TUNING, *_SINK_TUNING), UNSUPPORTED | _SINK_UNSUPPORTED)
    return FileSink(Files(root, **options), folder_pattern, columns)


def _split_path(block: Block, path: str) -> tuple[str, str]:
    """SeaTunnel's path names the table's own folder, and ours the folder above it."""
    root, folder = posixpath.split(path.rstrip("/"))
    if "${" in root or not folder or root.endswith(":"):
        raise ConfigError(f"path in {block.name} must end in the table's folder, and only that may hold a placeholder.")
    sample = VARIABLE.sub("x", folder)
    if path_name(sample) != sample:
        raise ConfigError(
            f"path in {block.name} ends in {shown(folder)}, and a table's folder takes only letters, digits and -_. "
            "For folders such as day=..., use partition_by."
        )
    return f"{root.rstrip('/')}/" if root else "./", folder


def _check_fixed_settings(block: Block) -> None:
    """A stream has no choice in these."""
    for key, default in _ISO_FORMATS.items():
        block.allow_only(key, default, why="dates and times are written as ISO 8601 has them")
    block.allow_only("row_delimiter", "\n", why="a line feed ends each row")
    block.allow_only("custom_filename", "false", why=_NAMED_BY_US)
    block.ignore("file_name_expression", _NAMED_BY_US)  # as SeaTunnel does without custom_filename
    block.ignore("partition_dir_expression", "folders are named by the stream")
    block.allow_only("single_file_mode", "false", why="a table that outgrows a file gets another")
    block.allow_only("encoding", "UTF-8", "UTF8", why="files are written in UTF-8")
    block.allow_only("csv_string_quote_mode", "ALL", "MINIMAL", why="for no quotes, set file_format_type = text")
