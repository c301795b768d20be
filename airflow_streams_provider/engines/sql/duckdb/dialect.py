"""The SQL with which DuckDB matches and changes rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from ....core import plan as p
from ....core.schema import Column, TableName, TableSchema
from ....core.types import Kind
from ..dialect import SqlDialect
from .syntax import DuckdbSyntax
from .types import array_size, parse_type

_INTERVAL: Final = r"([-+]?\d+ (year|mon|month|day)s? ?)*([-+]?\d+:\d\d(:\d\d(\.\d+)?)?)?"


class DuckdbSql(DuckdbSyntax, SqlDialect):
    """A subclass adds `capabilities`, `designer`, `create`, `drop`, `alter_column` and `add_constraints`."""

    soft_delete_type = "TIMESTAMP WITH TIME ZONE"
    now = "CAST(get_current_timestamp() AS TIMESTAMPTZ)"
    ledger_types = ("VARCHAR", "VARCHAR")

    def collated_type(self, column: Column) -> str:
        native = self.column_type(column.type)
        return f"{native} COLLATE {column.collation}" if column.collation else native

    def column_definition(self, column: Column) -> str:
        return f"{self.quote(column.name)} {self.collated_type(column)}"

    def analyze(self, tables: Sequence[TableName]) -> list[str]:
        return []  # DuckDB gathers its statistics as it writes

    def create_temporary(self, load: p.Load) -> list[str]:
        items = [f"{self.quote(column.name)} {self.collated_type(column)}" for column in load.columns]
        return [self.create_table(load.temporary_table, items).replace("CREATE", "CREATE OR REPLACE TEMP", 1)]

    def bulk_load(self, step: p.Copy) -> str:
        return self.insert_batches(self.table(step.into), step.load.columns)

    def insert_batches(self, table: str, columns: Sequence[Column]) -> str:
        """The INSERT that `transport.insert` runs. It reads Arrow batches whose columns are named by position."""
        values = ", ".join(self._received(f'"{at}"', column) for at, column in enumerate(columns))
        return f"INSERT INTO {table} ({self.names(c.name for c in columns)}) SELECT {values} FROM _streams_batches"

    def _received(self, sql: str, column: Column) -> str:
        native = self.column_type(column.type)
        if size := array_size(native):  # DuckDB's own error names no column
            problem = self.literal(f"column {column.name!r} ({native}) has a list whose length is not {size}")
            sql = f"CASE WHEN len({sql}) <> {size} THEN error({problem}) ELSE {sql} END"
        if native == "INTERVAL":
            return self._exact_interval(sql, column)
        if native.startswith("INTERVAL["):
            return f"list_transform({sql}, lambda e: {self._exact_interval('e', column)})"
        return sql

    def _exact_interval(self, sql: str, column: Column) -> str:
        """DuckDB would round 1.5 months, and refuses the plus sign that PostgreSQL prints after a negative field."""
        problem = self.literal(f"column {column.name!r} has a value that is not like '1 year 2 mons 3 days 04:05:06'")
        is_other = f"NOT regexp_full_match({sql}, '{_INTERVAL}')"
        return f"CASE WHEN {is_other} THEN error({problem}) ELSE replace({sql}, '+', '') END"

    def key_values(self, load: p.Load) -> str:
        return ", ".join(self._key_value(self.quote(name), load.target.by_name[name]) for name in load.key)

    def _key_value(self, sql: str, column: Column) -> str:
        return _shortest_decimal(sql) if self.is_decimal_text(column.type) else sql

    def respell_keys(self, load: p.Load) -> list[str]:
        """The statements that give each staged key the spelling that the table has for it, such as 1.0 for 1.00.

        All later statements can then match a decimal that is held as text by that text.
        """
        key = [load.target.by_name[name] for name in load.key]
        has_rows = not load.starts_empty or load.refuses_present
        if not (has_rows and any(self.is_decimal_text(column.type) for column in key)):
            return []
        stored = f"SELECT {self.names(load.key)} FROM {self.written_table(load)}"
        if load.keeps_history:
            current_first = f"{self.quote(load.valid_to.name)} DESC NULLS FIRST"
            stored += f" QUALIFY row_number() OVER (PARTITION BY {self.key_values(load)} ORDER BY {current_first}) = 1"
        return [self._respell(load, key, staged, stored) for staged in (load.key, load.old_key) if staged]

    def _respell(self, load: p.Load, key: Sequence[Column], staged: Sequence[str], stored: str) -> str:
        pairs = [(self.quote(name), column) for name, column in zip(staged, key, strict=True)]
        match = " AND ".join(
            f"{self._key_value(f's.{name}', c)} = {self._key_value(f't.{self.quote(c.name)}', c)}" for name, c in pairs
        )
        spelled = {name: f"t.{self.quote(c.name)}" for name, c in pairs if self.is_decimal_text(c.type)}
        assignments = ", ".join(f"{name} = {value}" for name, value in spelled.items())
        differs = " OR ".join(f"s.{name} <> {value}" for name, value in spelled.items())
        rows = self.temporary_table_sql(load)
        return f"UPDATE {rows} AS s SET {assignments} FROM ({stored}) t WHERE {match} AND ({differs})"

    def updates_in_place(self, table: TableSchema) -> bool:
        """Whether a changed row is not simply written again."""
        return False

    def updated_columns(self, load: p.Load) -> list[Column]:
        """A key that matches may still differ, as 0.0 does from -0.0, and 1 month from 30 days."""
        if not self.updates_in_place(load.target):
            kinds = {name: load.target.by_name[name].type.kind for name in load.key}
            load = replace(load, key=tuple(name for name in kinds if kinds[name] not in (Kind.FLOAT, Kind.INTERVAL)))
        return super().updated_columns(load)

    def differs(self, columns: Sequence[Column]) -> str:
        return f"({' OR '.join(map(self._differs_in, columns))})"

    def _differs_in(self, column: Column) -> str:
        stored, staged = f"t.{self.quote(column.name)}", f"s.{self.quote(column.name)}"
        native = self.column_type(column.type)
        kind = parse_type(native).kind
        is_unequal = f"{stored} IS DISTINCT FROM {staged}"
        if kind is Kind.FLOAT:  # -0.0 equals 0.0. NaN equals NaN, as it should here.
            return f"{is_unequal} OR coalesce({stored} = 0 AND signbit({stored}) <> signbit({staged}), false)"
        if kind in (Kind.TEXT, Kind.JSON, Kind.INTERVAL, Kind.OTHER):
            # A collation overlooks some differences, a month equals 30 days, and a list may hold -0.0.
            return f"encode(CAST({stored} AS VARCHAR)) IS DISTINCT FROM encode(CAST({staged} AS VARCHAR))"
        return is_unequal

    def fetched(self, column: Column) -> str:
        """As text, since the driver needs pytz for an instant, and turns infinity into the year 9999."""
        name = self.quote(column.name)
        return name if column.type.kind is Kind.BYTES else self.canonical_text(name, column.type)

    def concatenated(self, first: str, second: str) -> str:
        return f"{first} || {second}"


def _shortest_decimal(sql: str) -> str:
    """The one spelling that all equal decimals share."""
    text = rf"regexp_replace(lower({sql}), '^(-?)0*(\d|\.)', '\10\2')"  # .5 gets its zero
    text = rf"regexp_replace({text}, '(\.\d*[1-9])0+$|\.0*$', '\1')"
    text = rf"regexp_replace({text}, '^(-?)0(\d)', '\1\2')"
    return f"regexp_replace({text}, '^-0$', '0')"
