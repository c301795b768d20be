"""The tables that a DuckDB target would create: columns and a recorded key, with no index to fill."""

import re
from contextlib import closing
from dataclasses import replace
from functools import cache

import duckdb
import pyarrow as pa

from ...core.dialect import Draft
from ...core.errors import ConfigError
from ...core.findings import error, warning
from ...core.remedies import Remedy
from ...core.schema import Column, Default, Index, TableSchema
from ...core.sqltext import enclosed
from ...core.types import DataType, Kind, is_list, list_element
from ..sql.design import Designer
from ..sql.duckdb import types
from ..sql.duckdb.connection import connect
from ..sql.duckdb.session import reason
from ..values.lists import split_lists


@cache
def chosen_type(spelled: str) -> DataType:
    """A type as the user wrote it. DuckDB itself resolves its many aliases."""
    if re.fullmatch(r"\s*(?:decimal|numeric|dec)\s*", spelled, re.I):  # DuckDB would take it for DECIMAL(18,3)
        return types.DECIMAL_TEXT
    try:
        with closing(connect(threads=1)) as empty:
            of = types.parse_type(str(empty.sqltype(enclosed(spelled, "duckdb")[1:-1])))
    except duckdb.Error as error:
        raise ConfigError(f"DuckDB has no type {spelled!r}: {reason(error)}.") from None
    if types.is_nested(of) or "COLLATE" in spelled.upper():
        raise ConfigError(f"A stream can't create a column as {spelled!r}. Use JSON, a list or a plain type.")
    return of


class DuckdbDesigner(Designer):
    family = frozenset()  # the tables of files have this engine's name too, so each column is mapped

    def fit(self, name: str) -> str:
        return name

    def is_native(self, draft: Draft) -> bool:
        return False

    def parse_type(self, native: str) -> DataType:
        return chosen_type(native)

    def map_type(self, source: DataType) -> DataType:
        return source if _is_own(source) else types.map_type(source)

    def current_time_default(self, of: DataType) -> str:
        return "current_date" if of.kind is Kind.DATE else "current_timestamp"

    def mapped(self, draft: Draft, column: Column) -> Column:
        source, of = column.type, self.map_type(column.type)
        if types.is_nested(source):
            problem = f"Column {column.name!r} ({source.native[:60]}) is copied as JSON."
            self.findings.append(warning("type_without_counterpart", draft.table.name, problem, column=column.name))
        elif of == types.DECIMAL_TEXT and not _is_own(source):
            problem = (
                f"Column {column.name!r} ({source.native[:60]}) is stored as text, since DuckDB's decimals have a "
                f"fixed scale and at most {types.MAX_DIGITS} digits."
            )
            remedy = Remedy("give it a type such as DECIMAL(38,10) with types", uses="types")
            self.findings.append(warning("decimal_as_text", draft.table.name, problem, remedy, column=column.name))
        if _is_own(source) or list_element(source) or of.kind is Kind.DECIMAL:  # the base class would warn of a loss
            return self.rebuilt(draft, column, of)
        return super().mapped(draft, column)

    def adjust_column(self, draft: Draft, column: Column) -> Column:
        is_matched = column.name in draft.table.key and (draft.is_updated or draft.is_cdc)
        listed = list_element(draft.table.by_name[column.name].type) if is_matched else None
        has_spellings = (column.type.element or column.type).kind is Kind.JSON or (
            listed and column.name not in draft.types and types.map_type(listed) == types.DECIMAL_TEXT
        )
        if is_matched and has_spellings:
            problem = f"Equal values of column {column.name!r} may differ in text, so it can't be a key."
            remedy = Remedy("give it another type with types=, such as VARCHAR to match by the text", uses="types")
            self.findings.append(error("key_type", draft.table.name, problem, remedy, column=column.name))
        return replace(column, autoincrement=False, comment=None)

    def literal_default(self, text: str, of: DataType) -> Default:
        """As a string, which DuckDB casts to the column's type."""
        if is_list(of):
            assert of.element
            elements = (
                "NULL" if element is None else self.literal_default(element, of.element).sql
                for element in split_lists(pa.array([text]))[0].as_py()
            )
            return Default(f"list_value({', '.join(elements)})", literal=text)
        spelled = text
        if of.kind is Kind.BYTES:
            spelled = re.sub("..", r"\\x\g<0>", text[2:])
        elif of.kind is Kind.FLOAT and of.precision == 32:  # the value that the catalog will show
            text = str(pa.scalar(float(text), pa.float32()).as_py())
        elif of.kind is Kind.INTERVAL:
            spelled = text.replace("+", "")
        elif of.kind is Kind.INSTANT and text[-1].isdigit():
            spelled = text.removesuffix("+00") + "+00"
        return Default(self.syntax.literal(spelled), literal=text)

    def adjust_index(self, index: Index, table: TableSchema) -> Index:
        parts = tuple(replace(part, prefix=None, descending=False) for part in index.parts)
        return replace(index, parts=parts)

    def index_name(self, draft: Draft, index: Index) -> str:
        return ""  # see `marks.is_recorded`


def _is_own(of: DataType) -> bool:
    """Whether it is a type of another DuckDB database, which a column can keep."""
    is_decimal_text = of == types.DECIMAL_TEXT and of.native == types.DECIMAL_TEXT.native
    is_known = of.kind is not Kind.OTHER or is_list(of) or of.native == "TIME WITH TIME ZONE"
    return is_decimal_text or (is_known and types.parse_type(of.native) == of and not types.is_nested(of))
