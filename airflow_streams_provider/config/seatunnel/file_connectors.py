"""SeaTunnel's file sources and sinks."""

import posixpath
from typing import Any, Final

from ...core.errors import ConfigError
from ...core.files import Files
from ...core.names import path_name
from ..credentials import register
from .block import BY_CONNECTION, VARIABLE, Block
from .sources import Origin, Source

CONNECTORS: Final = ("LocalFile", "S3File", "OssFile", "HdfsFile", "FtpFile", "SftpFile", "ObsFile", "CosFile")
_FORMATS: Final = {"csv": "csv", "json": "jsonl", "parquet": "parquet", "excel": "xlsx"}
_CODECS: Final = {name: name for name in ("none", "gzip", "zstd", "lz4", "snappy")}
_SPELLINGS: Final = {"date_format": "yyyy-MM-dd", "datetime_format": "yyyy-MM-dd HH:mm:ss", "time_format": "HH:mm:ss"}
_TUNING: Final = ("fs.s3a.aws.credentials.provider", "hadoop_s3_properties.*", "connection_mode", "excel_engine")
_SINK_TUNING: Final = (
    *("tmp_path", "is_enable_transaction", "batch_size", "max_rows_in_memory", "filename_time_format"),
    *("create_empty_file_when_no_data", "is_partition_field_write_in_file"),
)
_UNSUPPORTED: Final = {
    **dict.fromkeys(("kerberos_*", "krb5_path", "hdfs_site_path", "remote_user"), BY_CONNECTION),
    **dict.fromkeys(("file_filter_*", "filename_extension"), "to choose files, put a glob such as *.csv in path"),
    "file_name_expression": "files are named by the stream",
    "sheet_name": "the sheet has its default name",
    "tables_configs": "write a file for each table",
}


def _store(block: Block, connector: str) -> tuple[str, str | None]:
    """What stands before a path, and the connection."""
    if connector == "LocalFile":
        return "", None
    if connector == "HdfsFile":
        return block.required("fs.defaultFS").rstrip("/") + "/", None
    if connector in ("FtpFile", "SftpFile"):
        kind = connector.removesuffix("File").lower()
        account = {"login": block.required("user", "username"), "password": block.text("password")}
        extra = {"key_file": key} if (key := block.text("keyfile")) else None
        return f"{kind}:///", register(
            kind, host=block.required("host"), port=block.number("port"), extra=extra, **account
        )
    bucket = block.required("bucket").rpartition("://")[2].strip("/")
    account = {"login": block.text("access_key", "secret_id"), "password": block.text("secret_key", "access_secret")}
    if connector == "OssFile":
        return f"oss://{bucket}/", register("oss", extra={"endpoint": block.required("endpoint")}, **account)
    # OBS and COS speak S3, with the bucket in the host's name.
    is_cos = connector == "CosFile"
    endpoint = f"cos.{block.required('region')}.myqcloud.com" if is_cos else block.text("fs.s3a.endpoint", "endpoint")
    options: dict[str, Any] = (
        {} if connector == "S3File" else {"config_kwargs": {"s3": {"addressing_style": "virtual"}}}
    )
    if endpoint or connector != "S3File":
        endpoint = endpoint or block.required("endpoint")
        options["endpoint_url"] = endpoint if "://" in endpoint else f"https://{endpoint}"
    return f"s3://{bucket}/", register("aws", extra=options, **account)


def _common(block: Block, connector: str) -> tuple[str, dict[str, Any]]:
    origin, conn_id = _store(block, connector)
    path = block.required("path")
    format = block.choice("file_format_type", _FORMATS, "csv")
    delimiter = block.text("field_delimiter", "delimiter")
    for key, default in (*_SPELLINGS.items(), ("row_delimiter", "\n")):
        block.only(key, default)
    options = {"conn_id": conn_id, "format": format, "delimiter": (delimiter or ",") if format == "csv" else None}
    if block.has("compress_codec"):
        options["compression"] = block.choice("compress_codec", _CODECS, "none")
    return origin + path.lstrip("/") if origin else path, options


def file_source(block: Block, connector: str) -> Source:
    path, options = _common(block, connector)
    skipped, has_header = block.number("skip_header_row_number") or 0, block.flag("csv_use_header_line", False)
    if options["format"] == "csv" and not (skipped or has_header):
        raise ConfigError(
            f"{block.name}: columns are matched by name. Add a header row, and csv_use_header_line = true."
        )
    if options["format"] == "csv" or skipped:
        options |= {"header": True, "skip_rows": max(0, skipped - 1)}
    names = {"encoding": "encoding", "sheet": "sheet_name", "null_values": "null_format"}
    options |= {option: block.text(key) for option, key in names.items()}
    if fields := list(block.below("schema.fields")):
        block.warn("schema.fields", "selects columns by name; their types come from the target or from their values")
    columns = block.texts("read_columns") or fields or None
    block.only("parse_partition_from_path", "true")
    block.close(_TUNING, _UNSUPPORTED | {"schema.*": "list the columns in schema.fields"})
    return Source(Files(path, **options), [Origin(None, options={"columns": columns})])


def file_sink(block: Block, connector: str) -> tuple[Files, str, list[str]]:
    """The root, the pattern of a table's folder, and the columns."""
    path, options = _common(block, connector)
    root, folder = posixpath.split(path.rstrip("/"))
    if "${" in root or not folder or root.endswith(":"):
        raise ConfigError(f"path in {block.name} must end in the table's folder, and only that may hold a placeholder.")
    if path_name(plain := VARIABLE.sub("x", folder)) != plain:
        raise ConfigError(
            f"path in {block.name} ends in {folder!r}, and a table's folder takes only letters, digits and -_. "
            "For folders such as day=..., use partition_by."
        )
    header, partition_by = block.flag("enable_header_write", False), block.texts("partition_by")
    if options["format"] == "csv":
        options["header"] = header
    if block.flag("have_partition", False):
        options["partition_by"] = partition_by
        block.warn("partition_by", "makes folders named COLUMN_value=VALUE, and the files keep the column")
    defaults = {"custom_filename": "false", "single_file_mode": "false", "encoding": "UTF-8"}
    for key, default in defaults.items():
        block.only(key, default)
    columns = block.texts("sink_columns")
    block.close(
        (*_TUNING, *_SINK_TUNING), _UNSUPPORTED | {"partition_dir_expression": "folders are named by the stream"}
    )
    return Files(f"{root.rstrip('/')}/" if root else "./", **options), folder, columns
