"""The tables that a generic target creates."""

from dataclasses import replace
from typing import TYPE_CHECKING, Final

from ...core.dialect import Draft
from ...core.graph import reach
from ...core.names import digest
from ...core.schema import Check, Column, Default, ForeignKey, Index, TableName, TableSchema
from ...core.state import TargetState
from ...core.types import MOMENTS, NUMBERS, DataType, Kind, Trait
from ..sql.design import Designer
from .types import WITH_SECONDS

if TYPE_CHECKING:
    from .ddl import GenericDialect

_FIXED: Final = NUMBERS | MOMENTS | {Kind.BOOLEAN}  # these take next to nothing of a key's length


class GenericDesigner(Designer):
    indexes_expressions = False
    defers_references = False

    def __init__(self, dialect: "GenericDialect", state: TargetState) -> None:
        super().__init__(dialect, state, {})
        self._sql, self.family = dialect, frozenset({dialect.engine})
        self._cascades: dict[str, list[tuple[TableName, TableName]]] = {"DELETE": [], "UPDATE": []}
        self.counts_decimals = dialect.map_type(DataType(Kind.INTEGER, "", (0, 2**63 - 1))).kind is Kind.DECIMAL

    def fit(self, name: str) -> str:
        return self._sql.fit(name)

    def parse_type(self, native: str) -> DataType:
        return self._sql.parse_type(native)

    def map_type(self, source: DataType) -> DataType:
        return self._sql.map_type(source)

    def clock(self, of: DataType) -> str:
        return self._sql.clock(of)

    def keep_column(self, draft: Draft, column: Column) -> Column:
        """A type that we don't know may be the source database's own."""
        if column.type.kind is Kind.OTHER or Trait.OPAQUE in column.type.traits or not column.type.native:
            return self.mapped(draft, column)
        if column.generated:
            return column
        kept = self.rebuilt(draft, column, self._sql.kept_type(column.type))
        return replace(kept, collation=column.collation, folding=column.folding)

    def mapped(self, draft: Draft, column: Column) -> Column:
        mapped, source = super().mapped(draft, column), column.type
        named, of = f"Column {column.name!r} ({source.native[:60]})", mapped.type
        if of.kind in WITH_SECONDS and (of.scale or 0) < (source.scale or 0):
            self.warn(
                draft.table.name,
                f"{named} becomes {of}, which keeps {of.scale} digits of a second. A finer value fails the write. "
                "To keep such values, give the column a text type (types=).",
            )
        elif source.kind is Kind.DECIMAL and source.precision is None and of.precision is not None:
            self.warn(
                draft.table.name,
                f"{named} has no limit on its digits, and becomes {of}. A value with more digits fails the write. "
                "To keep such values, give the column another type (types=).",
            )
        elif source.kind in NUMBERS and of.kind is Kind.TEXT:
            self.warn(draft.table.name, f"{named} has more digits than a number here, and travels as its text.")
        return mapped

    def adjust_column(self, draft: Draft, column: Column) -> Column:
        sql, table, of = self._sql, draft.table, column.type
        keys = [index.columns for index in table.indexes if index.unique] + [key.columns for key in table.foreign_keys]
        own = [key for key in keys if column.name in map(self.fit, key)]
        share = sql.longest_key // max(
            [1, *(sum(table.by_name[n].type.kind not in _FIXED for n in key) for key in own)]
        )
        if own and of.kind in (Kind.TEXT, Kind.BYTES) and (sql.is_large(of) or (of.length or 0) > share):
            of = sql.parse_type(sql.bounded(of.kind, share))
            self.warn(table.name, f"Column {column.name!r} is in a key, so it becomes {of}. A longer value fails.")
        # Some databases have one counter to a table, which must start a key.
        first = next((key[0] for key in keys if key and table.by_name[key[0]].autoincrement), "")
        counts = column.autoincrement and bool(sql.counter_clause) and column.name == self.fit(first)
        if column.autoincrement and not counts:
            self.warn(table.name, f"Column {column.name!r} does not count by itself here, as it does in the source.")
        column = replace(column, type=of, autoincrement=counts, nullable=column.nullable and not counts)
        if of.kind is not Kind.TEXT:
            return column
        return replace(column, collation=sql.collation, folding=sql.folding(sql.collation))

    def literal_default(self, text: str, of: DataType) -> Default:
        if of.kind is Kind.BYTES:
            return Default(self._sql.spelled(bytes.fromhex(text[2:])), text)
        if of.kind is Kind.BOOLEAN:
            return Default(text.upper() if self._sql.has_booleans else str(int(text == "true")), text)
        return super().literal_default(text, of)

    def translated_default(self, table: TableName, column: Column, of: DataType) -> Default | None:
        default = super().translated_default(table, column, of)
        return None if default and default.literal == "" and Trait.NO_EMPTY in of.traits else default

    def _index(self, draft: Draft, table: TableSchema, index: Index) -> Index | None:
        partly_null = len(index.columns) > 1 and any(draft.table.by_name[name].nullable for name in index.columns)
        stricter_here = not (self._sql.repeats_partly_null_keys or self.is_native(draft))
        if index.is_key and not index.primary and partly_null and stricter_here:
            self.warn(
                table.name,
                f"The unique index on ({', '.join(index.columns)}) is copied as a plain index, since this database "
                "may take two rows such as (1, NULL) for a repeat, and the source does not.",
            )
            index = replace(index, unique=False, constraint=False)
        return super()._index(draft, table, index)

    def keep_index(self, draft: Draft, index: Index) -> Index | None:
        return None  # so it is rebuilt

    def adjust_index(self, index: Index, table: TableSchema) -> Index | None:
        columns = [table.by_name[name] for name in index.columns]
        size = sum(column.type.length or 0 for column in columns)
        if size > self._sql.longest_key or any(self._sql.is_large(column.type) for column in columns):
            return None
        may_descend = self._sql.indexes_descend and not index.unique
        parts = tuple(replace(part, prefix=None, descending=part.descending and may_descend) for part in index.parts)
        return replace(index, parts=parts, where=self._sql.index_filter(index, columns))

    def index_name(self, draft: Draft, index: Index) -> str:
        return "" if index.primary else self._sql.derived(draft.table.name.name, index.name or "_".join(index.columns))

    def foreign_key_name(self, draft: Draft, key: ForeignKey) -> str:
        return self._sql.derived(key.table.name, *key.columns, key.parent.name, key.name)

    def can_refer(self, child: Column, parent: Column) -> bool:
        kinds = {child.type.kind, parent.type.kind}
        similar = self._sql.refers_across_types and (len(kinds) == 1 or kinds <= NUMBERS)
        return similar or child.type == parent.type

    def adjust_tables(self, tables: list[TableSchema]) -> list[TableSchema]:
        for table in tables:
            if table.name in self.state.tables and not self._sql.attachments:  # shown only if it is made again
                self.warn(
                    table.name,
                    "The drop loses any grants, policies and triggers of the table, which we can't see in this "
                    "database. To keep them, use truncate_and_load.",
                )
        return [
            replace(
                table,
                indexes=_distinct(table.indexes),
                checks=tuple(dict.fromkeys(self._named(table, check) for check in table.checks)),
                foreign_keys=tuple(map(self._with_possible_actions, table.foreign_keys)),
            )
            for table in tables
        ]

    def _named(self, table: TableSchema, check: Check) -> Check:
        """A name must be free in the whole schema, which before a swap it is not."""
        name = self._sql.derived(table.name.name, "check", digest(check.sql, length=4))
        return replace(check, name="" if self._sql.capabilities.swaps else name)

    def _with_possible_actions(self, key: ForeignKey) -> ForeignKey:
        return replace(
            key,
            on_delete=self._action(key, "DELETE", key.on_delete),
            on_update=self._action(key, "UPDATE", key.on_update),
        )

    def _action(self, key: ForeignKey, event: str, wanted: str) -> str:
        if wanted in ("NO ACTION", "RESTRICT"):
            return "NO ACTION"
        paths = self._cascades[event]
        above = reach([key.parent], ((child, parent) for parent, child in paths))
        doubles = self._sql.cascades_once and reach(above, paths) & reach([key.table], paths)
        if doubles or f"{event} {wanted}" in self._sql.lacks_actions:
            self.warn(key.table, f"The {key} is copied without ON {event} {wanted}.")
            return "NO ACTION"
        paths.append((key.parent, key.table))
        return wanted


def _distinct(indexes: tuple[Index, ...]) -> tuple[Index, ...]:
    """Oracle refuses a second index on the same columns, and no one needs it."""
    kept: dict[object, Index] = {}
    for index in sorted(indexes, key=lambda index: (not index.primary, not index.unique)):
        kept.setdefault(index.parts, index)
    return tuple(kept.values())
