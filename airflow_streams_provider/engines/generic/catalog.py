"""Reads a catalog: by SQLAlchemy's reflection, and by a vendor's queries for what that leaves out."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Final

from sqlalchemy.engine.reflection import ObjectKind
from sqlalchemy.exc import CompileError, SAWarning

from ...core.errors import ConfigError
from ...core.graph import reach
from ...core.schema import (
    Attachment,
    Check,
    Column,
    Default,
    Event,
    ForeignKey,
    Index,
    IndexPart,
    TableName,
    TableSchema,
    Trigger,
    index_on,
)
from ...core.sqltext import split
from ...core.types import DataType, Kind
from .session import GenericSession

# What a vendor's `relations` may call one, and what discovery takes it for. An "unsafe" table can't roll back.
KINDS: Final = {"table": "table", "partitioned": "table", "unsafe": "table", "partition": "partition", "view": "view"}
_CLOCK: Final = re.compile(
    r"(current_(timestamp|date)|localtimestamp|now|get(utc)?date|sys(utc)?date(time(offset)?)?|systimestamp)(\(\d?\))?",
    re.IGNORECASE,
)
_CONSTANT: Final = re.compile(r"N?'((?:[^']|'')*)'|([-+]?[\d.]+(?:e[-+]?\d+)?|true|false)", re.IGNORECASE)


class Catalog:
    def __init__(self, session: GenericSession) -> None:
        self._session, self._sql = session, session.dialect
        self._ambiguous: set[TableName] = set()

    @cached_property
    def schemas(self) -> set[str]:
        with self._session.reflection() as inspector, suppress(NotImplementedError):
            return set(inspector.get_schema_names())
        return {self._session.home}

    def relations(self, schemas: Collection[str] | None = None) -> dict[TableName, tuple[str, bool]]:
        """The kind of each, and whether the account may read it. By default, of every schema that one query lists."""
        if self._sql.relations:
            within = "" if schemas is None else f" WHERE home IN ({self._sql.literals(map(self._sql.stored, schemas))})"
            rows = self._session.rows(f"SELECT * FROM ({self._sql.relations}) r{within}")
            return self._by_name([(self._name(*name), kind, bool(readable)) for *name, kind, readable in rows])
        with self._session.reflection() as inspector:
            found = [
                (TableName(schema, name), kind, True)
                for schema in ([self._session.schema] if schemas is None else schemas)
                for kind, names in (("table", inspector.get_table_names), ("view", inspector.get_view_names))
                for name in (names(schema or None) if schema in self.schemas or not schema else ())
            ]
        return self._by_name(found)

    def _by_name(self, found: Sequence[tuple[TableName, str, bool]]) -> dict[TableName, tuple[str, bool]]:
        self._ambiguous |= _repeated(name for name, _, _ in found)
        return {name: (kind, readable) for name, kind, readable in found}

    def _name(self, schema: str, name: str) -> TableName:
        return TableName(self._sql.known_as(schema), self._sql.known_as(name))

    def _reflect(self, what: str, names: Collection[TableName]) -> dict[TableName, Any]:
        found: dict[TableName, Any] = {}
        with self._session.reflection() as inspector, warnings.catch_warnings(), suppress(NotImplementedError):
            warnings.simplefilter("ignore", SAWarning)  # of types that it does not know
            for schema, group in _by_schema(names):
                reflect = getattr(inspector, f"get_multi_{what}")
                reflected = reflect(schema or None, [name.name for name in group], ObjectKind.ANY)
                found |= {TableName(schema, name): self._respelled(one) for (_, name), one in reflected.items()}
        return found

    def _respelled(self, found: Any) -> Any:
        if isinstance(found, list):
            return list(map(self._respelled, found))
        names = {key: found[key] for key in ("column_names", "constrained_columns", "referred_columns") if key in found}
        lists = {key: [name and self._sql.reflected_name(name) for name in listed] for key, listed in names.items()}
        return found | lists | ({"name": self._sql.reflected_name(found["name"])} if "nullable" in found else {})

    def _ask(self, query: str | None, names: Collection[TableName]) -> dict[TableName, list[Any]]:
        found = defaultdict(list)
        for schema, group in _by_schema(names) if query else ():
            for table, *row in self._session.rows(self._sql.about(query or "", *group)):
                found[TableName(schema, self._sql.known_as(table))].append(row)
        return found

    def describe(self, kinds: Mapping[TableName, str]) -> dict[TableName, TableSchema]:
        plain = [name for name, kind in kinds.items() if kind != "view"]
        columns = self._reflect("columns", kinds)
        if lost := kinds.keys() - columns.keys():
            raise ConfigError(f"SQLAlchemy finds no columns in {min(lost)}. Leave it out, or read it with a query.")
        self._refuse_ambiguous_names(columns)
        declared, triggers = self._ask(self._sql.declarations, kinds), self._ask(self._sql.triggers, plain)
        keys, indexes, uniques, checks, comments = (
            self._reflect(what, plain)
            for what in ("pk_constraint", "indexes", "unique_constraints", "check_constraints", "table_comment")
        )
        for name, rows in self._ask(self._sql.checks, plain).items():
            checks[name] = [{"name": check, "sqltext": sql} for check, sql in rows]
        foreign_keys = self.foreign_keys(plain)
        counters = self._ask(self._sql.counters, plain if self._session.reads else ())
        tables = {}
        for name, kind in kinds.items():
            spelled = {self._sql.known_as(column): rest for column, *rest in declared[name]}
            key = keys.get(name, {}).get("constrained_columns")
            described = (self._column(found, *spelled.get(found["name"], ())) for found in columns[name])
            tables[name] = TableSchema(
                name,
                self._sql.engine,
                tuple(self._with_position(column, counters[name]) for column in described),
                tuple(_indexes(key, indexes.get(name, ()), uniques.get(name, ()))),
                tuple(key for key in foreign_keys if key.table == name),
                tuple(Check(check["name"] or "", check["sqltext"]) for check in checks.get(name, ())),
                tuple(self._trigger(name, *row) for row in triggers[name]),
                comment=comments.get(name, {}).get("text"),
                loose=kind == "view",
                partitioned=kind in ("partitioned", "view"),
                transactional=kind != "unsafe",
            )
        return {name: self._sql.examined(self._session, table) for name, table in tables.items()}

    def _refuse_ambiguous_names(self, columns: Mapping[TableName, Any]) -> None:
        """Where unquoted names become upper case, SQLAlchemy knows both ID and "id" as id."""
        for table, found in columns.items():
            names = {table.name} if table in self._ambiguous else _repeated(column["name"] for column in found)
            for name in names:
                raise ConfigError(
                    f'{table}: both {name.upper()} and "{name}" exist, and we know them by one name. '
                    "Rename one, or use a view or a query that does."
                )

    def _column(self, found: Mapping[str, Any], native: str = "", collation: str | None = None) -> Column:
        if not native:
            with suppress(CompileError):
                native, _, named = found["type"].compile(self._sql.alchemy).partition(" COLLATE ")
                collation = named or None
        of = self._sql.reflected_type(found["type"], native, collation)
        identity, computed = found.get("identity"), found.get("computed")
        default = None if computed else self._default(found.get("default"), of)
        counter = identity is not None or found.get("autoincrement") is True
        column = Column(found["name"], of, found["nullable"], None if counter else default, counter)
        column = replace(
            column, comment=found.get("comment"), clause="ALWAYS" * bool(identity and identity.get("always"))
        )
        if of.kind is Kind.TEXT:
            column = replace(column, collation=collation, folding=self._sql.folding(collation))
        if computed:
            clause = "STORED" * bool(computed.get("persisted"))
            column = replace(column, generated=Default(str(computed["sqltext"])), clause=clause)
        elif " ON UPDATE " in (found.get("default") or "").upper() and default and default.clock:
            column = replace(column, clause="ON UPDATE")
        return self._sql.reflected(column)

    def _with_position(self, column: Column, counters: Sequence[Any]) -> Column:
        if not (column.autoincrement and self._session.reads):
            return column
        for name, last_issued, is_seen in counters:
            if is_seen and self._sql.known_as(name) == column.name:
                return replace(column, last_issued=None if last_issued is None else int(last_issued))
        return replace(column, last_issued_unknown=self._sql.unseen_counter)

    def views_on(self, table: TableName) -> tuple[str, ...]:
        """Without a vendor's query, those of its schema whose definition has the table's name as a word."""
        if self._sql.dependants:
            return tuple(view for (view,) in self._session.rows(self._sql.about(self._sql.dependants, table)))
        if not self._sql.is_unknown:  # the others keep a view whose table is made again
            return ()
        word = re.compile(rf"(?<![\w$]){re.escape(table.name)}(?![\w$])", re.IGNORECASE)
        return tuple(f"view {view}" for view, sql in self.view_definitions([table.schema]).items() if word.search(sql))

    def view_definitions(self, schemas: Collection[str] | None) -> dict[TableName, str]:
        views = [name for name, (kind, readable) in self.relations(schemas).items() if kind == "view" and readable]
        with self._session.reflection() as inspector, suppress(NotImplementedError):
            return {name: inspector.get_view_definition(name.name, name.schema or None) or "" for name in views}
        return {}

    def attachments(self, tables: Collection[TableName]) -> dict[TableName, tuple[Attachment, ...]]:
        found = self._ask(self._sql.attachments, tables)
        return {table: tuple(Attachment(name) for (name,) in sorted(rows)) for table, rows in found.items()}

    def _default(self, sql: str | None, of: DataType) -> Default | None:
        bare = re.sub(r"(?i)::[\w ]+$| ON UPDATE [\w()]+$", "", (sql or "NULL").strip())
        while [len(item) for item in split(bare, self._sql.engine)] == [1] and bare[0] == "(":
            bare = bare[1:-1].strip()
        if sql is None or bare.upper() == "NULL":
            return None
        constant = _CONSTANT.fullmatch(bare)
        # What a backslash means, and how bytes are spelled, varies.
        if constant and "\\" not in bare and of.kind is not Kind.BYTES:
            return Default(bare, constant[2] or constant[1].replace("''", "'"))
        return Default(sql.strip(), clock=bool(_CLOCK.fullmatch(bare)))

    def _trigger(self, table: TableName, name: str, events: str, rewrites: object) -> Trigger:
        fired = Event(sum(event.value for event in Event if event.name and event.name in events.upper()))
        switch, quoted = self._sql.trigger_switch, self._sql.quote(self._sql.known_as(name))
        off, on = (self._sql.about(sql, table, trigger=quoted) for sql in switch or ("", ""))
        return Trigger(name, fired, bool(rewrites), (off, on) if switch else None)

    def foreign_keys(self, tables: Collection[TableName]) -> list[ForeignKey]:
        return [
            ForeignKey(
                key["name"] or "",
                table,
                tuple(key["constrained_columns"]),
                self._parent(table, key["referred_schema"], key["referred_table"]),
                tuple(key["referred_columns"]),
                (key.get("options", {}).get("ondelete") or "NO ACTION").upper(),
                (key.get("options", {}).get("onupdate") or "NO ACTION").upper(),
            )
            for table, keys in self._reflect("foreign_keys", tables).items()
            for key in keys
        ]

    def _parent(self, child: TableName, schema: str | None, name: str) -> TableName:
        """SQLAlchemy leaves out a schema that is the child's, or on the search path."""
        if schema or not self._sql.keeps_schemas:
            return TableName(schema or child.schema, name)
        return next(parent for table, parent in self._links if table == child and parent.name == name)

    @cached_property
    def _links(self) -> list[tuple[TableName, TableName]]:
        if self._sql.links:
            return [(self._name(*row[:2]), self._name(*row[2:])) for row in self._session.rows(self._sql.links)]
        schemas = {self._session.schema, *self.schemas} - {"information_schema", "INFORMATION_SCHEMA"}
        tables = [name for name, (kind, _) in self.relations(schemas).items() if kind != "view"]
        return [(key.table, key.parent) for key in self.foreign_keys(tables)]

    def references(self, tables: Collection[TableName]) -> list[ForeignKey]:
        """The foreign keys of other tables to these, and to those in turn."""
        reached = reach(tables, ((parent, child) for child, parent in self._links))
        return self.foreign_keys(reached - set(tables))


def _repeated(names: Iterable[Any]) -> set[Any]:
    return {name for name, count in Counter(names).items() if count > 1}


def _by_schema(names: Collection[TableName]) -> Iterator[tuple[str, list[TableName]]]:
    for schema in sorted({name.schema for name in names}):
        group = [name for name in names if name.schema == schema]
        yield from ((schema, group[start : start + 500]) for start in range(0, len(group), 500))  # Oracle's lists end


def _indexes(key: list[str] | None, indexes: Collection[Any], uniques: Collection[Any]) -> Iterator[Index]:
    found = [index_on("", key, primary=True)] if key else []
    for index in indexes:
        options = {name.partition("_")[2]: value for name, value in index.get("dialect_options", {}).items()}
        parts = tuple(
            IndexPart(column, None if column else sql, options.get("length", {}).get(column), descending)
            for column, sql in zip(
                index["column_names"], index.get("expressions") or index["column_names"], strict=True
            )
            for descending in ["desc" in index.get("column_sorting", {}).get(column, ())]
        )
        method = (
            options.get("using") or options.get("prefix") or ("columnstore" if options.get("columnstore") else None)
        )
        where = None if options.get("where") is None else str(options["where"])
        found += [Index(index["name"] or "", parts, bool(index["unique"]), False, where, method)] * bool(parts)
    yield from found
    for unique in uniques:  # some dialects list a constraint among the indexes too
        if not any(index.is_key and list(index.columns) == unique["column_names"] for index in found):
            yield replace(index_on(unique["name"] or "", unique["column_names"]), unique=True)
