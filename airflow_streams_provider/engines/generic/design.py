"""The tables that a generic target creates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from ...core.dialect import Draft
from ...core.findings import warning
from ...core.graph import reach
from ...core.names import digest
from ...core.remedies import Remedy
from ...core.schema import Check, Column, Default, ForeignKey, Index, TableName, TableSchema
from ...core.state import TargetState
from ...core.types import MOMENTS, NUMBERS, DataType, Kind, Trait
from ..sql.design import Designer
from ..sql.syntax import Syntax
from .config import VendorConfig
from .identifiers import Identifiers
from .type_system import TypeSystem
from .types import WITH_SECONDS

_FIXED_WIDTH: Final = NUMBERS | MOMENTS | {Kind.BOOLEAN}  # these take next to nothing of a key's length


class GenericDesigner(Designer):
    has_expression_indexes = False
    has_deferrable_keys = False

    def __init__(
        self, syntax: Syntax, state: TargetState, config: VendorConfig, types: TypeSystem, identifiers: Identifiers
    ) -> None:
        super().__init__(syntax, state, {})
        self._config = config
        self._types = types
        self._identifiers = identifiers
        self.family = frozenset({syntax.engine})
        bigint = DataType(Kind.INTEGER, "", (0, 2**63 - 1))
        self.has_decimal_autoincrement = types.map_type(bigint).kind is Kind.DECIMAL
        # For each event, the parent and the child of each foreign key that has kept an action so far.
        self._cascades: dict[str, list[tuple[TableName, TableName]]] = {"DELETE": [], "UPDATE": []}

    def fit(self, name: str) -> str:
        return self._identifiers.fit(name)

    def parse_type(self, native: str) -> DataType:
        return self._types.parse_type(native)

    def map_type(self, source: DataType) -> DataType:
        return self._types.map_type(source)

    def current_time_default(self, of: DataType) -> str:
        return self._types.current_time_default(of)

    # Columns

    def keep_column(self, draft: Draft, column: Column) -> Column:
        """A type that we don't know is not kept, since it may exist only in the source's database."""
        if column.type.kind is Kind.OTHER or Trait.OPAQUE in column.type.traits or not column.type.native:
            return self.mapped(draft, column)
        if column.generated:
            return column
        kept = self.rebuilt(draft, column, self._types.kept_type(column.type))
        return replace(kept, collation=column.collation, folding=column.folding)

    def mapped(self, draft: Draft, column: Column) -> Column:
        mapped = super().mapped(draft, column)
        source, target = column.type, mapped.type
        named = f"Column {column.name!r} ({source.native[:60]})"

        def warn(code: str, problem: str, *remedies: Remedy) -> None:
            self.findings.append(warning(code, draft.table.name, problem, *remedies, column=mapped.name))

        if target.kind in WITH_SECONDS and (target.scale or 0) < (source.scale or 0):
            warn(
                "fewer_second_digits",
                f"{named} becomes {target}, which keeps {target.scale} digits of a second. "
                "A finer value fails the write.",
                Remedy("to keep such values, give the column a text type (types=)", uses="types"),
            )
        elif source.kind is Kind.DECIMAL and source.precision is None and target.precision is not None:
            warn(
                "decimal_bounded",
                f"{named} has no limit on its digits, and becomes {target}. A value with more digits fails the write.",
                Remedy("to keep such values, give the column another type (types=)", uses="types"),
            )
        elif source.kind in NUMBERS and target.kind is Kind.TEXT:
            warn("number_as_text", f"{named} has more digits than a number here, and travels as its text.")
        return mapped

    def adjust_column(self, draft: Draft, column: Column) -> Column:
        table = draft.table
        keys = [index.columns for index in table.indexes if index.unique] + [key.columns for key in table.foreign_keys]
        column = self._short_enough_for_keys(table, column, keys)
        column = self._with_possible_autoincrement(table, column, keys)
        if column.type.kind is not Kind.TEXT:
            return column
        return replace(column, collation=self._types.collation, folding=self._types.folding(self._types.collation))

    def _short_enough_for_keys(self, table: TableSchema, column: Column, keys: Sequence[Sequence[str]]) -> Column:
        """The text and binary columns of a key get equal shares of the longest key that the database takes."""
        own_keys = [key for key in keys if column.name in map(self.fit, key)]
        of = column.type
        if not own_keys or of.kind not in (Kind.TEXT, Kind.BYTES):
            return column
        sharing = [sum(table.by_name[name].type.kind not in _FIXED_WIDTH for name in key) for key in own_keys]
        share = self._types.longest_key // max(1, *sharing)
        if not self._types.is_large(of) and (of.length or 0) <= share:
            return column
        shorter = self.parse_type(self._types.bounded(of.kind, share))
        problem = f"Column {column.name!r} is in a key, so it becomes {shorter}. A longer value fails."
        self.findings.append(warning("key_column_shortened", table.name, problem, column=column.name))
        return replace(column, type=shorter)

    def _with_possible_autoincrement(self, table: TableSchema, column: Column, keys: Sequence[Sequence[str]]) -> Column:
        """Some databases take one auto-increment column in a table, and only at the start of a key."""
        if not column.autoincrement:
            return column
        chosen = next((key[0] for key in keys if key and table.by_name[key[0]].autoincrement), "")
        if self._config.autoincrement_clause and column.name == self.fit(chosen):
            return replace(column, nullable=False)
        problem = f"Column {column.name!r} is auto-increment in the source, and can't be here."
        self.findings.append(warning("autoincrement_not_copied", table.name, problem, column=column.name))
        return replace(column, autoincrement=False)

    def literal_default(self, text: str, of: DataType) -> Default:
        if of.kind is Kind.BYTES:
            digits = text.removeprefix("\\x")
            return Default(digits.join(self._config.bytes_marks), text)
        if of.kind is Kind.BOOLEAN and not self._config.has_booleans:
            return Default("1" if text == "true" else "0", text)
        return super().literal_default(text, of)

    def translated_default(self, table: TableSchema, column: Column, of: DataType) -> Default | None:
        default = super().translated_default(table, column, of)
        would_be_null = default is not None and default.literal == "" and Trait.NO_EMPTY in of.traits
        return None if would_be_null else default

    # Indexes

    def _index(self, draft: Draft, table: TableSchema, index: Index) -> Index | None:
        if self._would_refuse_partly_null_rows(draft, index):
            problem = (
                f"The unique index on ({', '.join(index.columns)}) is copied as a plain index, since this database "
                "may take two rows such as (1, NULL) for duplicates, and the source does not."
            )
            self.findings.append(warning("unique_index_not_unique", table.name, problem))
            index = replace(index, unique=False, constraint=False)
        return super()._index(draft, table, index)

    def _would_refuse_partly_null_rows(self, draft: Draft, index: Index) -> bool:
        if self._config.repeats_partly_null_keys or self.is_native(draft):
            return False
        is_composite_unique_key = index.is_key and not index.primary and len(index.columns) > 1
        return is_composite_unique_key and any(draft.table.by_name[name].nullable for name in index.columns)

    def keep_index(self, draft: Draft, index: Index) -> Index | None:
        """No index is kept as it is. Each is rebuilt from the neutral model."""
        return None

    def adjust_index(self, index: Index, table: TableSchema) -> Index | None:
        columns = [table.by_name[name] for name in index.columns]
        size = sum(column.type.length or 0 for column in columns)
        if size > self._types.longest_key or any(self._types.is_large(column.type) for column in columns):
            return None
        may_descend = self._config.has_descending_indexes and not index.unique
        parts = tuple(replace(part, prefix=None, descending=part.descending and may_descend) for part in index.parts)
        return replace(index, parts=parts, where=self._null_filter(index, columns))

    def _null_filter(self, index: Index, columns: Sequence[Column]) -> str | None:
        """What a unique index needs to take NULL any number of times, as it does in other databases."""
        if self._config.repeats_null_keys or not index.unique:
            return None
        tests = [f"{self.syntax.quote(column.name)} IS NOT NULL" for column in columns if column.nullable]
        return " AND ".join(tests) or None

    def index_name(self, draft: Draft, index: Index) -> str:
        if index.primary:
            return ""
        return self._identifiers.derived(draft.table.name.name, index.name or "_".join(index.columns))

    # Foreign keys

    def foreign_key_name(self, draft: Draft, key: ForeignKey) -> str:
        return self._identifiers.derived(key.table.name, *key.columns, key.parent.name, key.name)

    def can_refer(self, child: Column, parent: Column) -> bool:
        if child.type == parent.type:
            return True
        kinds = {child.type.kind, parent.type.kind}
        return self._config.refers_across_types and (len(kinds) == 1 or kinds <= NUMBERS)

    def _with_possible_actions(self, key: ForeignKey) -> ForeignKey:
        return replace(
            key,
            on_delete=self._possible_action(key, "DELETE", key.on_delete),
            on_update=self._possible_action(key, "UPDATE", key.on_update),
        )

    def _possible_action(self, key: ForeignKey, event: str, wanted: str) -> str:
        if wanted in ("NO ACTION", "RESTRICT"):
            return "NO ACTION"
        is_missing = f"{event} {wanted}" in self._config.missing_actions
        if is_missing or (self._config.cascades_once and self._adds_second_path(key, event)):
            problem = f"The {key} is copied without ON {event} {wanted}."
            self.findings.append(warning("foreign_key_action_not_copied", key.table, problem))
            return "NO ACTION"
        self._cascades[event].append((key.parent, key.table))
        return wanted

    def _adds_second_path(self, key: ForeignKey, event: str) -> bool:
        """Whether an action of this key would reach a table that the same change reaches already."""
        downwards = self._cascades[event]
        ancestors = reach([key.parent], ((child, parent) for parent, child in downwards))
        return bool(reach(ancestors, downwards) & reach([key.table], downwards))

    # Whole tables

    def adjust_tables(self, tables: list[TableSchema]) -> list[TableSchema]:
        for table in tables:
            # The planner shows a table's findings only if it creates the table.
            if table.name in self.state.tables and not self._config.attachments_query:
                problem = "The drop loses any grants, policies and triggers of the table, which we can't see here."
                remedy = Remedy(
                    "to keep them, use truncate_and_load",
                    {"schema_policy": "create_missing_only", "write_mode": "truncate_and_load"},
                )
                self.findings.append(warning("attachments_not_visible", table.name, problem, remedy))
        return [
            replace(
                table,
                indexes=_distinct(table.indexes),
                checks=tuple(dict.fromkeys(self._renamed_check(table, check) for check in table.checks)),
                foreign_keys=tuple(map(self._with_possible_actions, table.foreign_keys)),
            )
            for table in tables
        ]

    def _renamed_check(self, table: TableSchema, check: Check) -> Check:
        """The name of a check must be free in the whole schema."""
        return replace(check, name=self._identifiers.derived(table.name.name, "check", digest(check.sql, length=4)))


def _distinct(indexes: tuple[Index, ...]) -> tuple[Index, ...]:
    """The strongest index on each list of columns. Oracle refuses a second one, and no database needs it."""
    kept: dict[object, Index] = {}
    for index in sorted(indexes, key=lambda index: (not index.primary, not index.unique)):
        kept.setdefault(index.parts, index)
    return tuple(kept.values())
