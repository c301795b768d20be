"""What another program may have done to a table that keeps us from reading or writing it."""

from collections.abc import Mapping, Sequence

from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry
from pyiceberg.table.metadata import TableMetadata

from ....core.schema import TableSchema
from .fields import is_flat
from .folder import TableFolder
from .partitions import levels_of

_REWRITE = "Rewrite its files, for example with Spark's rewrite_data_files and the option rewrite-all"
_ELSEWHERE = "Load into another table."


def why_unreadable(
    metadata: TableMetadata,
    folder: TableFolder,
    data: Sequence[DataFile],
    deletes: Mapping[str, Sequence[ManifestEntry]],
) -> str | None:
    delete_files = {entry.data_file for entries in deletes.values() for entry in entries}
    for file in (*delete_files, *data):
        if file.content == DataFileContent.EQUALITY_DELETES:
            return f"It has equality deletes. {_REWRITE}."
        if file.file_format == FileFormat.PUFFIN:
            return f"It has deletion vectors. {_REWRITE}."
        if file.file_format != FileFormat.PARQUET:
            return f"It has {file.file_format.name} files. {_REWRITE}, with write.format.default set to parquet."
        if file.key_metadata:
            return "Its files are encrypted by Iceberg. Copy it into a table without encryption, and use that."
        if not folder.reaches(file.file_path):
            return f"Some of its files lie on another store than the table. {_REWRITE}."
    if data and not _maps_own_names(metadata):
        return (
            "Its name mapping gives a column another name in files that were imported without field ids. "
            f"{_REWRITE}, and then remove the property schema.name-mapping.default."
        )
    return None


def _maps_own_names(metadata: TableMetadata) -> bool:
    """Whether a file without field ids can be read by today's column names."""
    names = {field.field_id: field.name for field in metadata.schema().fields}
    for mapped in metadata.name_mapping() or ():
        if mapped.field_id in names:
            if list(mapped.names) != [names[mapped.field_id]]:
                return False
        elif not set(mapped.names).isdisjoint(names.values()):
            return False
    return True


def why_unwritable(metadata: TableMetadata, folder: TableFolder, table: TableSchema) -> str | None:
    if metadata.format_version == 1:
        return "It has Iceberg's format version 1. Set its property format-version to 2."
    if metadata.format_version != 2:
        return f"It has Iceberg's format version {metadata.format_version}, and only 2 is written. {_ELSEWHERE}"
    if "encryption.key-id" in metadata.properties:
        return f"It asks for Iceberg's encryption. {_ELSEWHERE}"
    schema = metadata.schema()
    for field, column in zip(schema.fields, table.columns, strict=True):
        if column.unreadable or not is_flat(field.field_type) or field.write_default is not None:
            return f"Its column {field.name!r} is nested, has a default or is of an unknown type. {_ELSEWHERE}"
    known = {level.position for level in levels_of(metadata.spec(), schema)}
    for position, partition in enumerate(metadata.spec().fields):
        if position not in known:
            return (
                f"It is partitioned by {partition.transform} of {schema.find_column_name(partition.source_id)!r}, and "
                "only identity, year, month, day and hour are written, and no float, uuid or binary value. Drop that "
                "partition field, or load into another table."
            )
    if data_folder(metadata, folder).startswith("/"):
        return "Its property write.data.path lies outside its location. Remove that property."
    return None


def data_folder(metadata: TableMetadata, folder: TableFolder) -> str:
    url = metadata.properties.get("write.data.path")
    return folder.path(f"{url.rstrip('/')}/").rstrip("/") if url else "data"
