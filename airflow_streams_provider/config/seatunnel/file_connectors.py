"""The keys that SeaTunnel's file sources and file sinks share: the store, the path and the format."""

import re
from typing import Any, Final, NamedTuple

from ...core.errors import ConfigError
from ...core.options import refuse_secrets
from ..credentials import register
from .block import USE_OWN_CONNECTION, Block

CONNECTORS: Final = ("LocalFile", "S3File", "OssFile", "HdfsFile", "FtpFile", "SftpFile", "ObsFile", "CosFile")
_FORMATS: Final = {"text": "csv", "csv": "csv", "json": "jsonl", "parquet": "parquet", "excel": "xlsx"}
_DELIMITERS: Final = {"text": "\x01", "csv": ","}
_CODECS: Final = {name: name for name in ("none", "gzip", "zstd", "lz4", "snappy")}
TUNING: Final = (
    *("fs.s3a.aws.credentials.provider", "connection_mode", "remote_verification_enabled", "excel_engine"),
    *(f"hadoop_s3_properties.fs.s3a.{key}*" for key in ("buffer", "fast", "multipart", "threads", "path.style")),
    *(f"hadoop_s3_properties.fs.s3a.{key}*" for key in ("connection.max", "connection.timeout", "attempts", "retry")),
)
UNSUPPORTED: Final = {
    **dict.fromkeys(("kerberos_*", "krb5_path", "hdfs_site_path", "remote_user", "hadoop_*"), USE_OWN_CONNECTION),
    **dict.fromkeys(("xml_*", "binary_*"), "it applies to a format that is not read or written here"),
}
_ESCAPED_DELIMITERS: Final = {r"\001": "\x01", r"\u0001": "\x01", r"\x01": "\x01", r"\t": "\t"}


class FileSettings(NamedTuple):
    path: str
    format_type: str  # SeaTunnel's name for the format
    options: dict[str, Any]  # of `Files`


def read_file_settings(block: Block, connector: str) -> FileSettings:
    prefix, conn_id = _store(block, connector)
    path = block.required("path")
    refuse_secrets({"path": path})
    if prefix:
        path = prefix + path.lstrip("/")
    format_type = block.choice("file_format_type", {name: name for name in _FORMATS}, "csv")
    options: dict[str, Any] = {"conn_id": conn_id, "format": _FORMATS[format_type]}
    delimiter = block.text("field_delimiter", "delimiter")
    if format_type in _DELIMITERS:
        options["delimiter"] = _delimiter_character(block, delimiter) if delimiter else _DELIMITERS[format_type]
    if format_type == "text":
        options["quote"] = ""
    if block.has("compress_codec"):
        options["compression"] = block.choice("compress_codec", _CODECS, "none")
    return FileSettings(path, format_type, options)


def _store(block: Block, connector: str) -> tuple[str, str | None]:
    """What stands before a path in the store's URL, and the id of its connection."""
    if connector == "LocalFile":
        return "", None
    if connector == "HdfsFile":
        return block.required("fs.defaultFS").rstrip("/") + "/", None
    if connector in ("FtpFile", "SftpFile"):
        return _file_server(block, connector.removesuffix("File").lower())
    return _bucket(block, connector)


def _file_server(block: Block, scheme: str) -> tuple[str, str]:
    key_file = block.text("keyfile")
    conn_id = register(
        scheme,
        login=block.required("user", "username"),
        password=block.text("password"),
        host=block.required("host"),
        port=block.number("port"),
        extra={"key_file": key_file} if key_file else None,
    )
    return f"{scheme}:///", conn_id


def _bucket(block: Block, connector: str) -> tuple[str, str]:
    bucket = block.required("bucket").rpartition("://")[2].strip("/")
    login = block.text("access_key", "secret_id")
    password = block.text("secret_key", "access_secret")
    if connector == "OssFile":
        extra = {"endpoint": block.required("endpoint")}
        return f"oss://{bucket}/", register("oss", login=login, password=password, extra=extra)
    return f"s3://{bucket}/", register("aws", login=login, password=password, extra=_s3_extra(block, connector))


def _s3_extra(block: Block, connector: str) -> dict[str, Any]:
    extra: dict[str, Any] = {}
    if connector != "S3File":  # OBS and COS speak S3, with the bucket in the host's name
        extra["config_kwargs"] = {"s3": {"addressing_style": "virtual"}}
    endpoint: str | None
    if connector == "CosFile":
        endpoint = f"cos.{block.required('region')}.myqcloud.com"
    else:
        endpoint = block.text("fs.s3a.endpoint", "endpoint")
    if connector == "ObsFile" and not endpoint:
        endpoint = block.required("endpoint")
    if endpoint:
        extra["endpoint_url"] = endpoint if "://" in endpoint else f"https://{endpoint}"
    return extra


def _delimiter_character(block: Block, delimiter: str) -> str:
    """SeaTunnel splits by a regular expression, so jobs spell some characters as escapes."""
    character = _ESCAPED_DELIMITERS.get(delimiter) or re.sub(r"^\\(\W)$", r"\1", delimiter)
    if len(character) != 1 or not character.isascii():
        raise ConfigError(f"field_delimiter in {block.name} is not supported: a delimiter is one ASCII character.")
    return character
