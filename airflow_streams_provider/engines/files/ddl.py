"""The pure side of files as a target: how a table would be written."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, tzinfo
from typing import ClassVar, Final

from ...core import plan as p
from ...core.dialect import Capabilities, Draft, Storage
from ...core.errors import ConfigError
from ...core.files import COMPRESSIONS, Files, split_extensions
from ...core.findings import Finding, error, warning
from ...core.names import path_name
from ...core.partitions import Partition, partitions
from ...core.remedies import Remedy
from ...core.schema import Column, TableName, TableSchema
from ...core.state import TargetState
from ...core.types import DataType, Kind, Trait, is_list
from ..values.forms import MAX_DIGITS
from .encoders import Delimited, Encoder, Json, Parquet, Unquoted
from .types import map_type, parse_type
from .writers.xlsx import MAX_COLUMNS, XlsxEncoder

_OF_TEXT: Final = ("none", *COMPRESSIONS.values())
_COMPRESSIONS: Final = {"parquet": ("snappy", "none", "gzip", "zstd", "lz4"), "xlsx": ("none",)}  # the default first
_DELIMITERS: Final = {"csv": ",", "tsv": "\t"}
_WRITING_OPTIONS: Final = {"path", "conn_id", "format", "compression", "partition_by", "max_file_bytes"}


def folder_name(partition: Partition, label: str | None) -> str:
    """The folder of the rows with this label. None stands for those with no value."""
    return f"{path_name(partition.key)}={path_name('NULL' if label is None else label)}"


class FilesDialect:
    capabilities: ClassVar = Capabilities(storage=Storage.FILES)
    engine = "files"

    def __init__(self, files: Files, zone: tzinfo = UTC) -> None:
        """`zone` is that of partitions by day or hour."""
        self.files, self.zone = files, zone
        _, named_format, named_compression = split_extensions(files.path) if files.is_one_file else ("", None, None)
        self.format = files.format or named_format or "parquet"
        self.compression = files.compression or named_compression or self._compressions[0]
        self.delimiter = files.delimiter or _DELIMITERS.get(self.format, "")
        self.header = files.header is not False
        self.is_quoted = files.quote != ""
        self.extension = f".{self.format}"
        if self.format not in _COMPRESSIONS:  # which compress inside the file
            self.extension += "".join(f".{suffix}" for suffix, name in COMPRESSIONS.items() if name == self.compression)
        self._check_options()
        if files.is_one_file and split_extensions(f"name{self.extension}")[1:] != (named_format, named_compression):
            raise ConfigError(f"{files}: the name belies what the file would hold. End it in {self.extension}.")

    @property
    def _compressions(self) -> tuple[str, ...]:
        return _COMPRESSIONS.get(self.format, _OF_TEXT)

    def _check_options(self) -> None:
        files, honoured = self.files, set(_WRITING_OPTIONS)
        if self.format in _DELIMITERS:
            honoured |= {"delimiter", "header"}
            if files.quote in ("", '"'):
                honoured.add("quote")
        if idle := sorted(files.given().keys() - honoured):
            raise ConfigError(f"{files}: {', '.join(idle)} can't apply to writing {self.format}. Remove it.")
        if self.compression not in self._compressions:
            choices = ", ".join(self._compressions)
            raise ConfigError(f"{files}: {self.format} takes no compression {self.compression}. Use {choices}.")
        if files.is_one_file and files.given().keys() & {"partition_by", "max_file_bytes"}:
            raise ConfigError(f"{files} is one file, and partition_by and max_file_bytes make many. Give a folder.")
        if "*" in files.path:
            raise ConfigError(f"{files}: a target can't be a pattern. Give a folder, and format=.")

    def partitions(self, table: TableSchema) -> tuple[Partition, ...]:
        return partitions(table.partition_by or self.files.partition_by, table, self.zone)

    def layout(self, table: TableSchema) -> str:
        """What all files of a table must have in common, to be read as one."""
        words = [self.extension[1:]]
        if self.delimiter != _DELIMITERS.get(self.format, ""):
            words.append(f"delimited by {self.delimiter!r}")
        if not self.header:
            words.append("with no header")
        if not self.is_quoted:
            words.append("unquoted")
        if levels := self.partitions(table):
            words.append(f"partitioned by {' and '.join(map(str, levels))}")
        return ", ".join(words)

    def encoder(self, columns: Sequence[Column]) -> Encoder:
        match self.format:
            case "parquet":
                return Parquet(columns, self.compression)
            case "xlsx":
                return XlsxEncoder(columns)
            case "json" | "jsonl":
                return Json(columns, self.format, self.compression)
        encoder_class = Delimited if self.is_quoted else Unquoted
        return encoder_class(columns, self.format, self.compression, self.delimiter, self.header)

    def design(self, drafts: Sequence[Draft], state: TargetState) -> tuple[list[TableSchema], list[Finding]]:
        drafts = [draft.with_enums(()) for draft in drafts]  # files have none
        tables = list(map(self._table, drafts))
        findings = [finding for pair in zip(drafts, tables, strict=True) for finding in self._findings(*pair)]
        return tables, findings

    def _table(self, draft: Draft) -> TableSchema:
        columns = []
        for column in draft.table.columns:
            chosen = draft.types.get(column.name)
            of = parse_type(chosen) if chosen else map_type(column.type, has_lists=self.format == "parquet")
            columns.append(Column(column.name, of))
        table = TableSchema(draft.table.name, self.engine, tuple(columns), loose=draft.table.loose)
        table = replace(table, partition_by=draft.table.partition_by)
        return replace(table, options=self.layout(table))

    def _findings(self, draft: Draft, table: TableSchema) -> Iterator[Finding]:
        for source, written in zip(draft.table.columns, table.columns, strict=True):
            if source.name not in draft.types:
                yield from self._changed_type(table.name, source, written.type)
            if self.header and not self.is_quoted and set(source.name) & {self.delimiter, "\r", "\n"}:
                problem = f"The name of column {source.name!r} holds the delimiter or a line break, which needs quotes."
                remedies = "set another delimiter or header=False", 'remove quote=""'
                yield error("column_name", table.name, problem, *remedies, column=source.name)
        for name, count in Counter(column.name.casefold() for column in table.columns).items():
            if count > 1:
                problem = f"{count} columns are named {name!r} but for case, which some readers can't tell apart."
                yield warning("column_name", table.name, problem)
        if self.format == "xlsx" and len(table.columns) > MAX_COLUMNS:
            remedy = Remedy("select some with columns", uses="columns")
            yield error("too_many_columns", table.name, f"A sheet has at most {MAX_COLUMNS:,} columns.", remedy)

    def _changed_type(self, table: TableName, source: Column, written: DataType) -> Iterator[Finding]:
        named = f"Column {source.name!r} ({source.type.native[:60]})"
        is_listed = is_list(source.type) or is_list(written)
        written = written.element or written
        if (source.type.kind is Kind.OTHER and not is_listed) or Trait.ANY in source.type.traits:
            problem = f"{named} has no counterpart in a file, and is written as its {written}."
            yield warning("type_as_text", table, problem, column=source.name)
        elif written.kind is Kind.DECIMAL and not written.precision and self.format == "parquet":
            problem = f"{named} may need over {MAX_DIGITS} digits, so it is written as text."
            remedy = Remedy("to write it as a number, set types=", uses="types")
            yield warning("type_as_text", table, problem, remedy, column=source.name)

    def bare(self, table: TableSchema) -> TableSchema:
        return table

    def soft_delete_column(self, name: str) -> Column:
        return Column(name, parse_type("timestamptz"))

    def can_alter(self, before: Column, after: Column) -> bool:
        return True

    def translate_filter(self, where: str, source: TableSchema, target: TableSchema) -> str | None:
        return None

    def is_null(self, table: TableSchema, column: str, *, negated: bool = False) -> str | None:
        return None

    def statements(self, step: p.Step) -> list[str]:
        return []

    def ledger_setup(self, name: TableName) -> str:
        return f"mkdir {name}"
