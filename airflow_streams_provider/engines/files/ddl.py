"""The pure side of files as a target: how a table would be written."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, tzinfo
from typing import ClassVar, Final

from ...core import plan as p
from ...core.dialect import Capabilities, Draft
from ...core.errors import ConfigError
from ...core.files import COMPRESSIONS, Files, split_extensions
from ...core.findings import Finding, Severity
from ...core.partitions import Partition, partitions
from ...core.schema import Column, TableName, TableSchema
from ...core.state import TargetState
from ...core.types import Kind, Trait
from .encoders import Delimited, Encoder, Json, Parquet, Unquoted
from .types import MAX_DIGITS, map_type, parse_type
from .writers.xlsx import MAX_COLUMNS, Spreadsheet

_OF_TEXT: Final = ("none", *COMPRESSIONS.values())
_COMPRESSIONS: Final = {"parquet": ("snappy", "none", "gzip", "zstd", "lz4"), "xlsx": ("none",)}  # the default first
_DELIMITERS: Final = {"csv": ",", "tsv": "\t"}
_WRITING_OPTIONS: Final = {"path", "conn_id", "format", "compression", "partition_by", "max_file_bytes"}


class FilesDialect:
    capabilities: ClassVar = Capabilities(
        transactional_ddl=True, truncates=False, checks_references_late=True, changes_rows=False
    )
    engine = "files"

    def __init__(self, files: Files) -> None:
        self.files = files
        self.zone: tzinfo = UTC
        _, by_name, packed = split_extensions(files.path) if files.is_one_file else ("", None, None)
        self.format = files.format or by_name or "parquet"
        choices = _COMPRESSIONS.get(self.format, _OF_TEXT)
        self.compression = files.compression or packed or choices[0]
        self.delimiter = files.delimiter or _DELIMITERS.get(self.format, "")
        self.header = files.header is not False
        self.is_quoted = files.quote != ""
        is_packed = self.format not in _COMPRESSIONS and self.compression != "none"
        self.extension = f".{self.format}" + "".join(
            f".{suffix}" for suffix, name in COMPRESSIONS.items() if is_packed and name == self.compression
        )
        honoured = _WRITING_OPTIONS | ({"delimiter", "header"} if self.format in _DELIMITERS else set())
        if self.format in _DELIMITERS and files.quote in ("", '"'):
            honoured.add("quote")
        if idle := sorted(files.given().keys() - honoured):
            raise ConfigError(f"{files}: {', '.join(idle)} can't apply to writing {self.format}. Remove it.")
        if self.compression not in choices:
            raise ConfigError(
                f"{files}: {self.format} takes no compression {self.compression}. Use {', '.join(choices)}."
            )
        if files.is_one_file and split_extensions(f"name{self.extension}")[1:] != (by_name, packed):
            raise ConfigError(f"{files}: the name belies what the file would hold. End it in {self.extension}.")
        if files.is_one_file and files.given().keys() & {"partition_by", "max_file_bytes"}:
            raise ConfigError(f"{files} is one file, and partition_by and max_file_bytes make many. Give a folder.")
        if "*" in files.path:
            raise ConfigError(f"{files}: a target can't be a pattern. Give a folder, and format=.")

    def partitions(self, table: TableSchema) -> tuple[Partition, ...]:
        return partitions(self.files.partition_by, table, self.zone)

    def layout(self, table: TableSchema) -> str:
        """What all files of a table must have in common, to be read as one."""
        words = [self.extension[1:]]
        words += [f"delimited by {self.delimiter!r}"] * (self.delimiter != _DELIMITERS.get(self.format, ""))
        words += ["with no header"] * (not self.header)
        if not self.is_quoted:
            words.append("unquoted")
        levels = " and ".join(map(str, self.partitions(table)))
        return ", ".join(words + [f"partitioned by {levels}"] * bool(levels))

    def encoder(self, columns: Sequence[Column]) -> Encoder:
        match self.format:
            case "parquet":
                return Parquet(columns, self.compression)
            case "xlsx":
                return Spreadsheet(columns)
            case "json" | "jsonl":
                return Json(columns, self.format, self.compression)
        encoder_class = Delimited if self.is_quoted else Unquoted
        return encoder_class(columns, self.format, self.compression, self.delimiter, self.header)

    def design(self, drafts: Sequence[Draft], state: TargetState) -> tuple[list[TableSchema], list[Finding]]:
        findings: list[Finding] = []
        return [self._table(draft, findings) for draft in drafts], findings

    def _table(self, draft: Draft, findings: list[Finding]) -> TableSchema:
        source, columns = draft.table, []

        def report(message: str, severity: Severity = Severity.WARNING) -> None:
            findings.append(Finding(severity, source.name, message))

        for column in source.columns:
            chosen = draft.types.get(column.name)
            of = parse_type(chosen) if chosen else map_type(column.type)
            columns.append(Column(column.name, of))
            named = f"Column {column.name!r} ({column.type.native[:60]})"
            if not chosen and (column.type.kind is Kind.OTHER or Trait.ANY in column.type.traits):
                report(f"{named} has no counterpart in a file, and is written as its {of}.")
            elif not chosen and of.kind is Kind.DECIMAL and not of.precision and self.format == "parquet":
                report(f"{named} may need over {MAX_DIGITS} digits, so it is written as text. Or set types=.")
            if self.header and not self.is_quoted and set(column.name) & {self.delimiter, "\r", "\n"}:
                problem = f"The name of column {column.name!r} holds the delimiter or a line break, which needs quotes."
                report(f'{problem} Set another delimiter or header=False, or remove quote="".', Severity.ERROR)
        for name, count in Counter(column.name.casefold() for column in columns).items():
            if count > 1:
                report(f"{count} columns are named {name!r} but for case, which some readers can't tell apart.")
        if self.format == "xlsx" and len(columns) > MAX_COLUMNS:
            report(f"A sheet has at most {MAX_COLUMNS:,} columns. Select some with columns.", Severity.ERROR)
        table = TableSchema(source.name, self.engine, tuple(columns))
        return TableSchema(source.name, self.engine, table.columns, options=self.layout(table), loose=source.loose)

    def bare(self, table: TableSchema) -> TableSchema:
        return table

    def stamp_column(self, name: str) -> Column:
        return Column(name, parse_type("timestamptz"))

    def can_alter(self, before: Column, after: Column) -> bool:
        return True

    def translate_filter(self, where: str, source: TableSchema, target: TableSchema) -> str | None:
        return None

    def statements(self, step: p.Step) -> list[str]:
        return []

    def ledger_setup(self, name: TableName) -> str:
        return f"mkdir {name}"
