"""One table or query that a source is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from .errors import ConfigError, suggest
from .hidden_values import values_are_hidden
from .listing import Relation
from .masking import MaskRules
from .schema import TableName, TableSchema


@dataclass(frozen=True, kw_only=True)
class TableRequest:
    """Columns are spelled as the user spelled them, until `spelled_as` has been called."""

    source: Relation
    target: TableName
    query: str | None = None
    where: str | None = None
    columns: tuple[str, ...] | None = None  # None is all of them
    primary_key: tuple[str, ...] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)
    mask_rules: MaskRules = field(default_factory=MaskRules)
    window: str | None = None
    cursor: str | None = None
    version: str | None = None

    def spelled_as(self, source: TableSchema) -> Self:
        """With each column spelled as the source spells it. Refuses a name that is none of its columns."""
        if len(source.by_name) < len(source.columns):
            raise ConfigError(f"{source.name}: the query gives two columns the same name. Rename one with AS.")
        if not source.columns:
            raise ConfigError(f"{source.name} has no columns. Leave it out with exclude.")

        def spell(option: str, name: str, among: TableSchema) -> str:
            if column := among.column(name):
                return column.name
            if among is copied and source.column(name):
                raise ConfigError(f"{source.name}: {option} names {name!r}, which columns leaves out. Add it there.")
            may_be_values = values_are_hidden() and source.engine == "duckdb"  # of a file that lacks its header
            advice = "Check the name, and the header." if may_be_values else suggest(name, among.by_name)
            raise ConfigError(f"{source.name}: {option} names no column {name!r}. {advice}")

        columns, copied = None, source
        if self.columns:
            columns = tuple(dict.fromkeys(spell("columns", name, source) for name in self.columns))
            copied = replace(source, columns=tuple(source.by_name[name] for name in columns))
        # A window and a cursor choose the input of a transform.
        windowed = source.before_transform if source.input_columns else copied
        return replace(
            self,
            columns=columns,
            primary_key=tuple(dict.fromkeys(spell("primary_key", name, copied) for name in self.primary_key)),
            types={spell("types", name, copied): native for name, native in self.types.items()},
            rename={spell("rename", old, copied): new for old, new in self.rename.items()},
            window=self.window and spell("window", self.window, windowed),
            cursor=self.cursor and spell("cursor", self.cursor, source.before_transform),
            version=self.version and spell("version", self.version, copied),
        )
