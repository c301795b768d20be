"""What differs between databases, apart from their statements. The defaults assume only standard SQL and SQLAlchemy."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Final

from sqlalchemy import types as sa
from sqlalchemy.engine import Dialect

from ...core.errors import ConfigError, DataError, PolicyError, StreamError, TransientError
from ...core.names import cut, derived
from ...core.schema import Column, Folding, Right, TableName, TableSchema
from ...core.types import DataType, Kind
from ..sql.syntax import Syntax
from . import types

if TYPE_CHECKING:
    from .session import GenericSession

STANDARD_TRIGGERS: Final = (
    "SELECT event_object_table, trigger_name, event_manipulation, CASE WHEN action_timing = 'AFTER' THEN 0 ELSE 1 END "
    "FROM information_schema.triggers WHERE event_object_schema = {schema_text} AND event_object_table IN ({names})"
)


class VendorConfig(Syntax):
    """In a query or statement, `{schema}` and `{table}` are quoted names, `{schema_text}`, `{name_text}` and
    `{table_text}` the same as constants, and `{names}` is a list of the constants of several tables.
    """

    is_unknown = False  # so its counts, its checks of foreign keys and what DDL it takes are not relied on

    # Connections

    settings: Sequence[str] = ()  # run once
    each_transaction: Sequence[str] = ()
    use_schema: str | None = None
    reader_isolation = "SERIALIZABLE"
    snapshot: Sequence[str] = ()
    hold = "SELECT 1 FROM {table} WHERE 1 = 0"  # keeps a table from being altered or truncated during the read
    # The default schema, the account, what tells the database from all others, and its name as SQL spells it.
    whereabouts: str | None = None
    database = ""
    errors: ClassVar[Mapping[type[StreamError], str]] = {  # patterns of codes, here of SQLSTATEs
        TransientError: "08...|40...|57...",
        PolicyError: "42501",
        DataError: "2[23]...",
        ConfigError: "28...|3[DF]...|42...",
    }

    # The catalog. Without a query, SQLAlchemy's reflection answers.

    keeps_schemas = False  # a source's schemas become the target's
    creates_schemas = True
    relations: str | None = None  # schema, name, kind, and whether it is readable. Kinds: see `catalog.KINDS`
    declarations: str | None = None  # of one schema: table, column, type as declared, collation
    checks: str | None = None  # of one schema: table, name, condition
    links: str | None = None  # of each foreign key: its schema and table, and its parent's
    triggers: str | None = None  # of one schema: table, name, events, whether it may rewrite rows
    trigger_switch: tuple[str, str] | None = None  # off and on, with `{trigger}`
    dependants: str | None = None  # what dropping a table would take along
    attachments: str | None = None  # of one schema: table, and each grant, policy or the like that a drop would lose
    counters: str | None = None  # of one schema: table, column, the last value issued, and whether the account sees it
    rights: ClassVar[Mapping[Right, tuple[str, str]]] = {}  # a condition that is false without it, and the remedy
    unseen_counter = "this database does not tell where its own stands. Restart the target's after the load."
    sees_references: tuple[str, str] | None = None  # the same, for seeing the tables that refer to a table

    # Types

    known_types: ClassVar[Mapping[str, DataType]] = types.STANDARD
    natives: ClassVar[Mapping[Kind, str]] = {}  # where SQLAlchemy's choice would lose something
    any_decimal = "NUMERIC(38,12)"  # for a source that sets no limit; each value is checked
    most_digits = (38, 38)  # in all, and after the point
    longest_text = 4000  # of a bounded type
    longest_key = 255  # characters or bytes in one index
    collation: str | None = None  # for new text columns
    default_folding = Folding.NONE
    refers_across_types = True
    repeats_partly_null_keys = True  # a unique key of several columns takes (1, NULL) twice
    indexes_descend = True
    lacks_actions: Collection[str] = ()  # of foreign keys
    cascades_once = False  # no two chains of actions may lead from one table to another, or back to it
    printed: ClassVar[Mapping[Kind, str]] = {}  # has the server print what the driver would round or parse slowly
    prints_decimals = True  # with no exponent, and a digit before the point

    def __init__(self, alchemy: Dialect) -> None:
        self.alchemy = alchemy

    @property
    def engine(self) -> str:
        return f"generic {self.alchemy.name}"

    # Names

    def stored(self, name: str) -> str:
        """As the catalog has it. Where unquoted names become upper case, we know them in lower case."""
        verbatim = getattr(name, "quote", False) or not self.alchemy.requires_name_normalize
        return name if verbatim else self.alchemy.denormalize_name(name)

    def known_as(self, stored: str) -> str:
        return self.alchemy.normalize_name(stored) if self.alchemy.requires_name_normalize else stored

    def reflected_name(self, column: str) -> str:
        return column

    def fit(self, name: str) -> str:
        return self.known_as(self.stored(cut(name, self.alchemy.max_identifier_length)))

    def derived(self, *parts: str) -> str:
        """A name that differs when any part does. It is cut before the hash at its end."""
        stem, _, unique = derived(*parts).rpartition("_")
        return self.fit(f"{cut(stem, self.alchemy.max_identifier_length - len(unique) - 1)}_{unique}")

    def fold(self, name: str) -> str:
        """Equal for two names that mean one table."""
        return name

    def quote(self, name: str) -> str:
        start, end = self.alchemy.identifier_preparer.initial_quote, self.alchemy.identifier_preparer.final_quote
        return start + self.stored(name).replace(end, end * 2) + end

    def about(self, template: str, *tables: TableName, **more: str) -> str:
        """Fill in a template for these tables, which share a schema."""
        first = tables[0]
        return template.format(
            schema=self.quote(first.schema),
            table=self.table(first),
            schema_text=self.literal(self.stored(first.schema)),
            name_text=self.literal(self.stored(first.name)),
            table_text=self.literal(self.table(first)),
            names=self.literals(self.stored(table.name) for table in tables),
            account=self.account,
            database=self.database,
            **more,
        )

    # Types

    def parse_type(self, native: str, collation: str | None = None) -> DataType:
        return types.parse_type(native, self.known_types)

    def reflected_type(self, generic: sa.TypeEngine[Any], native: str, collation: str | None) -> DataType:
        return self.parse_type(native, collation)

    def kept_type(self, source: DataType) -> DataType:
        """What a new column of a source's own type holds here."""
        return source

    def map_type(self, source: DataType) -> DataType:
        if source.kind is Kind.DECIMAL and source.precision is None:
            return self.parse_type(self.any_decimal)
        return self.parse_type(self.native_for(self._within_limits(source)))

    def _within_limits(self, source: DataType) -> DataType:
        if source.kind is Kind.INTEGER and source.bounds and source.bounds[1] >= 2**63 and self.most_digits[0] < 20:
            return replace(types.TEXT, length=20)
        if source.kind is Kind.DECIMAL:
            scale = max(source.scale or 0, 0)
            digits = max(source.whole_digits or 0, 0) + scale
            fits = digits <= self.most_digits[0] and scale <= self.most_digits[1]
            return replace(source, precision=digits, scale=scale) if fits else types.TEXT
        if source.kind is Kind.TEXT:
            return types.TEXT if source.labels is not None or (source.length or 0) > self.longest_text else source
        short = {Kind.UUID: 36, Kind.TIME: 15, Kind.DURATION: 24}
        if source.kind in short and source.kind not in self.natives:
            return replace(types.TEXT, length=short[source.kind])
        return source

    def native_for(self, source: DataType) -> str:
        if source.kind in self.natives and not (source.kind is Kind.TEXT and source.length):
            return self.natives[source.kind].format(seconds=6 if source.scale is None else source.scale)
        generic = types.generic_type(source)
        is_long_text = isinstance(generic, sa.Text) and Kind.TEXT in self.natives
        return self.natives[Kind.TEXT] if is_long_text else generic.compile(self.alchemy)

    def bounded(self, kind: Kind, length: int) -> str:
        """A text or binary type that an index can take."""
        return (sa.Unicode(length) if kind is Kind.TEXT else sa.VARBINARY(length)).compile(self.alchemy)

    def is_large(self, of: DataType) -> bool:
        """Whether no index can take it."""
        return of.kind in (Kind.TEXT, Kind.BYTES, Kind.JSON) and (of.length or 2**30) > self.longest_key

    def folding(self, collation: str | None) -> Folding:
        return self.default_folding

    def reflected(self, column: Column) -> Column:
        """The last word on a column of the catalog."""
        return column

    def printing(self, sql: str, of: DataType) -> str:
        return self.printed.get(of.kind, "{}").format(sql)

    def selected(self, column: Column) -> str:
        return self.printing(self.quote(column.name), column.type)

    # What takes a connection

    def configure(self, connection: Any) -> None:
        """Set up the driver's connection."""

    def introduce(self, session: "GenericSession") -> None:
        """Learn what depends on the server."""

    def examined(self, session: "GenericSession", table: TableSchema) -> TableSchema:
        """The table, with what the catalog leaves out and a probe finds."""
        return table

    def check_snapshots(self, session: "GenericSession") -> None:
        """Refuse a source on which `reader_isolation` won't work."""

    def identity(self, session: "GenericSession") -> str:
        return session.place

    def is_at(self, session: "GenericSession", identity: str) -> bool:
        return self.identity(session) == identity

    def query_types(self, session: "GenericSession", sql: str, cursor: Any) -> Sequence[str | None]:
        """The declared type of each column of the SELECT that the cursor ran. Where it is None, values decide."""
        return [None] * len(cursor.description)

    def lacking(
        self, session: "GenericSession", names: Sequence[TableName], existing: Collection[TableName]
    ) -> Iterator[tuple[Right, TableName, str]]:
        """The rights that the account lacks, each with its remedy."""
        for name in names if self.rights else ():
            tests = [f"CASE WHEN NOT ({self.about(test, name)}) THEN 1 ELSE 0 END" for test, _ in self.rights.values()]
            (row,) = session.rows(f"SELECT {', '.join(tests)}{self.from_nothing}")
            for lacks, (right, (_, remedy)) in zip(row, self.rights.items(), strict=True):
                if lacks:
                    yield right, name, self.about(remedy, name)

    def grant_to_see_references(self, session: "GenericSession", table: TableName) -> str | None:
        if not self.sees_references or session.holds(self.about(self.sees_references[0], table)):
            return None
        return self.about(self.sees_references[1], table)

    def try_lock(self, name: TableName | str) -> str | None:
        """A query that waits a while for the lock of a table or an attempt, and is true if it has it.

        Without one, writers take turns by a locked row.
        """
        return None

    def evict(self, session: "GenericSession", locks: Sequence[str]) -> None:
        """End the connections that hold these locks, where an account may. Else the next try waits for them."""

    def interrupt(self, session: "GenericSession") -> None:
        """Called from another thread. With a driver that can't, the running statement is the last."""
        getattr(session.connection, "cancel", lambda: None)()

    def advance(self, session: "GenericSession", table: TableSchema, column: Column, at_least: int) -> list[str]:
        """The statements that move a counter past the table's rows and past `at_least`, and never back."""
        return []

    def error_code(self, error: Exception) -> str:
        state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
        return str(state or next(iter(_arguments(error)), ""))

    def error_kind(self, error: Exception) -> type[StreamError] | None:
        return next((kind for kind, codes in self.errors.items() if re.fullmatch(codes, self.error_code(error))), None)

    def error_text(self, error: Exception) -> str:
        arguments = _arguments(error)
        text = arguments[1] if len(arguments) > 1 and isinstance(arguments[0], int) else error
        return text.decode(errors="replace") if isinstance(text, bytes) else str(text)


def _arguments(error: Exception) -> tuple[Any, ...]:
    """pymssql wraps those of a failed login in one more tuple."""
    return error.args[0] if error.args and isinstance(error.args[0], tuple) else error.args
