"""Reads a catalog: by SQLAlchemy's reflection, and by a vendor's queries for what that leaves out."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Final, NamedTuple

from sqlalchemy.engine.reflection import ObjectKind
from sqlalchemy.exc import SAWarning

from ...core.errors import ConfigError
from ...core.graph import reach
from ...core.remedies import Remedy
from ...core.schema import Attachment, Check, Column, Event, ForeignKey, TableName, TableSchema, Trigger
from .reflected import Reflected, column_of, indexes_of
from .session import GenericSession

_NAMES_IN_A_QUERY: Final = 500  # Oracle takes at most 1,000 items in a list


class Listed(NamedTuple):
    kind: str  # "table" or "view"
    is_readable: bool


class Catalog:
    """It remembers some answers, so a new one is needed after DDL."""

    def __init__(self, session: GenericSession) -> None:
        self._session = session
        self._dialect = session.dialect
        self._config = session.dialect.config
        self._known_as = session.dialect.identifiers.known_as
        self._ambiguous: set[TableName] = set()  # each stands for two tables whose names differ only in case

    # Names

    @cached_property
    def schemas(self) -> set[str]:
        with self._session.reflection() as inspector, suppress(NotImplementedError):
            return set(inspector.get_schema_names())
        return {self._session.default_schema}

    def relations(self, schemas: Collection[str] | None = None) -> dict[TableName, Listed]:
        """The tables and views. Without `schemas`, all that a vendor's query lists, or else the session's schema."""
        if self._config.relations_query:
            found = self._queried_relations(self._config.relations_query, schemas)
        else:
            found = self._reflected_relations([self._session.schema] if schemas is None else schemas)
        self._ambiguous |= _repeated(name for name, _ in found)
        return dict(found)

    def _queried_relations(self, query: str, schemas: Collection[str] | None) -> list[tuple[TableName, Listed]]:
        sql = f"SELECT * FROM ({query}) r"
        if schemas is not None:
            sql += f" WHERE home IN ({self._dialect.literals(map(self._dialect.identifiers.stored, schemas))})"
        return [
            (self._name(schema, name), Listed(kind, bool(readable)))
            for schema, name, kind, readable in self._session.rows(sql)
        ]

    def _reflected_relations(self, schemas: Collection[str]) -> list[tuple[TableName, Listed]]:
        found = []
        with self._session.reflection() as inspector:
            for schema in schemas:
                if schema and schema not in self.schemas:
                    continue
                for kind, list_names in (("table", inspector.get_table_names), ("view", inspector.get_view_names)):
                    listed = Listed(kind, is_readable=True)
                    found += [(TableName(schema, name), listed) for name in list_names(schema or None)]
        return found

    def _name(self, schema: str, name: str) -> TableName:
        return TableName(self._known_as(schema), self._known_as(name))

    # The two ways to ask

    def _reflect(self, what: str, tables: Collection[TableName]) -> dict[TableName, Any]:
        """The answer of the inspector's `get_multi_<what>` for each table. Empty if the dialect has no such method."""
        found: dict[TableName, Any] = {}
        with self._session.reflection() as inspector, warnings.catch_warnings(), suppress(NotImplementedError):
            warnings.simplefilter("ignore", SAWarning)  # of types that it does not know
            for schema, group in _grouped_by_schema(tables):
                reflect = getattr(inspector, f"get_multi_{what}")
                answers = reflect(schema or None, [table.name for table in group], ObjectKind.ANY)
                found |= {TableName(schema, name): answer for (_, name), answer in answers.items()}
        return found

    def _query(self, template: str | None, tables: Collection[TableName]) -> dict[TableName, list[Any]]:
        """The rows of a vendor's query by table, which is their first column. Any other table has an empty list."""
        found: dict[TableName, list[Any]] = defaultdict(list)
        if template:
            for schema, group in _grouped_by_schema(tables):
                for table, *row in self._session.rows(self._dialect.fill(template, *group)):
                    found[TableName(schema, self._known_as(table))].append(row)
        return found

    # Tables

    def describe(self, kinds: Mapping[TableName, str]) -> dict[TableName, TableSchema]:
        """`kinds` says of each name whether it is a table or a view."""
        tables = [name for name, kind in kinds.items() if kind == "table"]
        columns = self._reflect("columns", kinds)
        if without_columns := kinds.keys() - columns.keys():
            remedies = [Remedy("leave it out"), Remedy("read it with a query", uses="query")]
            raise ConfigError(f"SQLAlchemy finds no columns in {min(without_columns)}.", remedies=remedies)
        self._refuse_ambiguous_names(columns)
        column_types = self._query(self._config.column_types_query, kinds)
        triggers = self._query(self._config.triggers_query, tables)
        primary_keys = self._reflect("pk_constraint", tables)
        indexes = self._reflect("indexes", tables)
        unique_constraints = self._reflect("unique_constraints", tables)
        checks = self._reflect("check_constraints", tables)
        comments = self._reflect("table_comment", tables)
        for name, rows in self._query(self._config.checks_query, tables).items():
            checks[name] = [{"name": check, "sqltext": sql} for check, sql in rows]
        foreign_keys = self.foreign_keys(tables)
        sequences = self._query(self._config.sequences_query if self._session.is_source else None, tables)

        described = {}
        for name, kind in kinds.items():
            primary_key = primary_keys.get(name, {}).get("constrained_columns")
            described[name] = TableSchema(
                name,
                self._dialect.engine,
                self._columns(columns[name], column_types[name], sequences[name]),
                indexes_of(primary_key, indexes.get(name, ()), unique_constraints.get(name, ())),
                tuple(key for key in foreign_keys if key.table == name),
                tuple(Check(check["name"] or "", check["sqltext"]) for check in checks.get(name, ())),
                tuple(self._trigger(name, *row) for row in triggers[name]),
                comment=comments.get(name, {}).get("text"),
                loose=kind == "view",
                partitioned=kind == "view",
            )
        return described

    def _refuse_ambiguous_names(self, columns: Mapping[TableName, Any]) -> None:
        """Where unquoted names become upper case, SQLAlchemy knows both ID and "id" as id."""
        for table, found in columns.items():
            ambiguous = {table.name} if table in self._ambiguous else _repeated(column["name"] for column in found)
            if ambiguous:
                name = min(ambiguous)
                raise ConfigError(
                    f'{table}: both {name.upper()} and "{name}" exist, and we know them by one name.',
                    remedies=["rename one", "use a view that does", Remedy("use a query that does", uses="query")],
                )

    def _columns(
        self, reflected: Sequence[Reflected], column_types: Sequence[Any], sequences: Sequence[Any]
    ) -> tuple[Column, ...]:
        declared = {self._known_as(name): (native, collation) for name, native, collation in column_types}
        columns = []
        for found in reflected:
            column = column_of(self._dialect, found, *declared.get(found["name"], ("", None)))
            if column.autoincrement and self._session.is_source:
                column = self._with_last_issued(column, sequences)
            columns.append(column)
        return tuple(columns)

    def _with_last_issued(self, column: Column, sequences: Sequence[Any]) -> Column:
        for name, last_issued, is_visible in sequences:
            if is_visible and self._known_as(name) == column.name:
                return replace(column, last_issued=None if last_issued is None else int(last_issued))
        return replace(column, last_issued_unknown=self._config.why_sequence_is_unknown)

    def _trigger(self, table: TableName, name: str, events: str, rewrites_rows: object) -> Trigger:
        fired_by = Event(sum(event.value for event in Event if event.name and event.name in events.upper()))
        switch = None
        if self._config.trigger_switch:
            quoted = self._dialect.quote(self._known_as(name))
            disable, enable = (self._dialect.fill(sql, table, trigger=quoted) for sql in self._config.trigger_switch)
            switch = (disable, enable)
        return Trigger(name, fired_by, bool(rewrites_rows), switch)

    # What a drop would affect

    def views_on(self, table: TableName) -> tuple[str, ...]:
        """The views of its schema whose definition has the table's name as a word."""
        if not self._config.is_unknown:  # SQL Server and Oracle keep a view whose table is created again
            return ()
        word = re.compile(rf"(?<![\w$]){re.escape(table.name)}(?![\w$])", re.IGNORECASE)
        return tuple(f"view {view}" for view, sql in self.view_definitions([table.schema]).items() if word.search(sql))

    def view_definitions(self, schemas: Collection[str] | None) -> dict[TableName, str]:
        relations = self.relations(schemas)
        views = [name for name, listed in relations.items() if listed.kind == "view" and listed.is_readable]
        with self._session.reflection() as inspector, suppress(NotImplementedError):
            return {name: inspector.get_view_definition(name.name, name.schema or None) or "" for name in views}
        return {}

    def attachments(self, tables: Collection[TableName]) -> dict[TableName, tuple[Attachment, ...]]:
        found = self._query(self._config.attachments_query, tables)
        return {table: tuple(Attachment(name) for (name,) in sorted(rows)) for table, rows in found.items()}

    # Foreign keys

    def foreign_keys(self, tables: Collection[TableName]) -> list[ForeignKey]:
        reflected = self._reflect("foreign_keys", tables)
        return [self._foreign_key(table, key) for table, keys in reflected.items() for key in keys]

    def foreign_keys_leading_to(self, tables: Collection[TableName]) -> list[ForeignKey]:
        """The foreign keys of the other tables that refer to these, directly or through more tables."""
        descendants = reach(tables, ((parent, child) for child, parent in self._children_and_parents))
        return self.foreign_keys(descendants - set(tables))

    def _foreign_key(self, table: TableName, found: Reflected) -> ForeignKey:
        options = found.get("options", {})
        return ForeignKey(
            found["name"] or "",
            table,
            tuple(found["constrained_columns"]),
            self._parent(table, found["referred_schema"], found["referred_table"]),
            tuple(found["referred_columns"]),
            on_delete=(options.get("ondelete") or "NO ACTION").upper(),
            on_update=(options.get("onupdate") or "NO ACTION").upper(),
        )

    def _parent(self, child: TableName, schema: str | None, name: str) -> TableName:
        """SQLAlchemy leaves out a schema that is the child's, or on the search path."""
        if schema or not self._config.keeps_schemas:
            return TableName(schema or child.schema, name)
        return next(parent for table, parent in self._children_and_parents if table == child and parent.name == name)

    @cached_property
    def _children_and_parents(self) -> list[tuple[TableName, TableName]]:
        """Of every foreign key in the database."""
        if self._config.references_query:
            rows = self._session.rows(self._config.references_query)
            return [(self._name(*row[:2]), self._name(*row[2:])) for row in rows]
        schemas = {self._session.schema, *self.schemas} - {"information_schema", "INFORMATION_SCHEMA"}
        tables = [name for name, listed in self.relations(schemas).items() if listed.kind == "table"]
        return [(key.table, key.parent) for key in self.foreign_keys(tables)]


def _repeated(names: Iterable[Any]) -> set[Any]:
    return {name for name, count in Counter(names).items() if count > 1}


def _grouped_by_schema(tables: Collection[TableName]) -> Iterator[tuple[str, list[TableName]]]:
    """Groups that are small enough for one query."""
    for schema in sorted({table.schema for table in tables}):
        group = [table for table in tables if table.schema == schema]
        for start in range(0, len(group), _NAMES_IN_A_QUERY):
            yield schema, group[start : start + _NAMES_IN_A_QUERY]
