"""MariaDB and MySQL 8. They take the paths of a database whose DDL commits at once, as Oracle's does."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, ClassVar, Final
from uuid import uuid4

from ....core import plan as p
from ....core.dialect import Capabilities
from ....core.errors import ConfigError, DataError, PolicyError, StreamError, TransientError
from ....core.names import OWN_PREFIX, digest
from ....core.schema import Column, Folding, Index, Right, TableName, TableSchema
from ....core.types import DataType, Kind, Trait, integer
from .. import types
from ..ddl import GenericDialect
from ..facts import STANDARD_TRIGGERS
from ..session import GenericSession

_TEXT: Final = replace(types.TEXT, traits=Trait.NUL)
_SIZES: Final = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1, "long": None}
_BITS: Final = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "integer": 32, "bigint": 64}
_PRIVILEGES: Final = {
    **{right: right.name for right in Right if right not in (Right.TRUNCATE, Right.SEQUENCES)},
    Right.TEMPORARY: "CREATE TEMPORARY TABLES",
    Right.SEE_TRIGGERS: "TRIGGER",
}
_HELD: Final = " UNION ALL ".join(
    f"SELECT privilege_type, {place} FROM information_schema.{level}_privileges WHERE grantee = {{0}}"
    for level, place in (("user", "'%', NULL"), ("schema", "table_schema, NULL"), ("table", "table_schema, table_name"))
)
_UNSIGNED: Final = 32
# By the protocol's type codes. Those of text and of bytes are the same.
_RESULT_TYPES: Final = {
    **dict.fromkeys((1, 2, 3, 9, 13), "bigint"),
    8: "bigint{sign}",
    16: "bit({size})",
    4: "double",
    5: "double",
    7: "timestamp(6)",
    10: "date",
    11: "time(6)",
    12: "datetime(6)",
}


class MySql(GenericDialect):
    capabilities = Capabilities(transactional_ddl=False, truncates=False, checks_references_late=False)
    settings = (
        "SET NAMES utf8mb4, time_zone = '+00:00', net_write_timeout = 86400, wait_timeout = 604800, "
        "lock_wait_timeout = 300, sql_mode = CONCAT('STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES', "
        "IF(FIND_IN_SET('ANSI_QUOTES', @@sql_mode), ',ANSI_QUOTES', ''))",
        "SET autocommit = @@autocommit /*!80003 , information_schema_stats_expiry = 0 */",  # or counters are a day old
    )
    use_schema = "USE {schema}"
    reader_isolation = "REPEATABLE READ"
    snapshot = ("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",)
    whereabouts = (  # with the connection's id as its place, since `identity` needs none
        "SELECT DATABASE(), CONCAT(QUOTE(SUBSTRING_INDEX(CURRENT_USER(), '@', 1)), '@', "
        "QUOTE(SUBSTRING_INDEX(CURRENT_USER(), '@', -1))), CONNECTION_ID(), NULL"
    )
    errors: ClassVar[Mapping[type[StreamError], str]] = {
        TransientError: "1205|1213|1317|1927|20..",
        PolicyError: "1044|114[23]|1227",
        DataError: "126[45]|1292|136[46]|1406|3819|4025",
        ConfigError: "104[569]|105[24]|1060|1305|1698",
    }

    relations = (
        "SELECT table_schema AS home, table_name, CASE WHEN table_type = 'VIEW' THEN 'view' WHEN transactions = 'YES' "
        "THEN 'table' ELSE 'unsafe' END, 1 FROM information_schema.tables LEFT JOIN information_schema.engines USING "
        "(engine) WHERE table_schema NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema') "
        "AND table_type NOT IN ('SEQUENCE', 'TEMPORARY')"
    )
    declarations = (
        "SELECT table_name, column_name, CAST(column_type AS CHAR), collation_name FROM information_schema.columns "
        "WHERE table_schema = {schema_text} AND table_name IN ({names})"
    )
    links = (
        "SELECT DISTINCT table_schema, table_name, referenced_table_schema, referenced_table_name "
        "FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL "
        "AND table_schema NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema')"
    )
    triggers = STANDARD_TRIGGERS
    attachments = (  # grants go by name, and so outlive a drop
        "SELECT table_name, IF(table_type = 'SYSTEM VERSIONED', 'system versioning', 'partitioning') "
        "FROM information_schema.tables WHERE table_schema = {schema_text} AND table_name IN ({names}) "
        "AND (table_type = 'SYSTEM VERSIONED' OR create_options LIKE '%partitioned%')"
    )
    counters: str = (
        "SELECT t.table_name, c.column_name, NULLIF(t.auto_increment - 1, 0), 1 FROM information_schema.tables t "
        "JOIN information_schema.columns c ON BINARY c.table_name = BINARY t.table_name "
        "WHERE t.table_schema = {schema_text} AND t.table_name IN ({names}) AND c.table_schema = {schema_text} "
        "AND c.table_name IN ({names}) AND c.extra LIKE '%auto_increment%'"
    )

    known_types: ClassVar[Mapping[str, DataType]] = types.STANDARD | types.table_of(
        {
            **{name: integer("", bits) for name, bits in _BITS.items()},
            **{f"{name} unsigned": integer("", bits, signed=False) for name, bits in _BITS.items()},
            **{f"{size}text": replace(_TEXT, max_bytes=most) for size, most in _SIZES.items()},
            **{f"{size}blob": replace(types.BYTES, max_bytes=most) for size, most in _SIZES.items()},
            "decimal, numeric, decimal unsigned": replace(types.DECIMAL, precision=10, scale=0),
            "varchar": _TEXT,
            "char": types.padded(_TEXT),
            "bit": DataType(Kind.BITS, "", length=1, traits=Trait.PADDED),
            "date": DataType(Kind.DATE, "", traits=Trait.ZERO_DATES),
            "time": DataType(Kind.DURATION, "", scale=0),
            "datetime": replace(types.TIMESTAMP, scale=0, traits=Trait.ZERO_DATES),
            "timestamp": replace(types.INSTANT, bounds=(1, 2**31 - 1), scale=0, traits=Trait.ZERO_DATES),
            "json": DataType(Kind.JSON, "", traits=Trait.NORMALIZED | Trait.DOUBLES),
            "geometry, point, linestring, polygon": replace(types.BYTES, traits=Trait.OPAQUE),
        }
    )
    natives: ClassVar[Mapping[Kind, str]] = {
        Kind.BOOLEAN: "tinyint(1)",
        Kind.TEXT: "longtext",
        Kind.BYTES: "longblob",
        Kind.TIME: "time({seconds})",
        Kind.DURATION: "time({seconds})",
        Kind.TIMESTAMP: "datetime({seconds})",
        Kind.INSTANT: "datetime({seconds})",  # TIMESTAMP ends in 2038
    }
    any_decimal, most_digits = "decimal(65,30)", (65, 30)
    longest_text = longest_key = 750  # of 3,072 bytes in an index, with room for numbers
    refers_across_types = False
    printed: ClassVar[Mapping[Kind, str]] = {
        **dict.fromkeys((Kind.DECIMAL, Kind.DATE, Kind.JSON, Kind.OTHER, *types.WITH_SECONDS), "CAST({} AS CHAR)"),
        Kind.FLOAT: "{} + 0e0",  # else the server prints six digits
    }

    merges = False
    counter_clause = "AUTO_INCREMENT"
    reference_checks = ("SET foreign_key_checks = 0", "SET foreign_key_checks = 1")
    drop_reference = "DROP FOREIGN KEY"
    drop_temporary = "DROP TEMPORARY TABLE IF EXISTS"
    temporary = "CREATE TEMPORARY TABLE {}"
    gather = "ANALYZE TABLE {table}"
    now = "CURRENT_TIMESTAMP(6)"
    rows_in_statement = 10_000
    escapes: ClassVar[Mapping[str, str]] = {"\\": "\\\\", "'": "''", "\0": "\\0"}

    def fit(self, name: str) -> str:
        return name[:64].rstrip()

    def reflected_name(self, column: str) -> str:
        return column.replace("``", "`")  # SQLAlchemy leaves it as SHOW CREATE TABLE spells it

    def create_index(self, table: TableName, index: Index) -> str:
        """CREATE INDEX would take a right of its own."""
        return f"ALTER TABLE {self.table(table)} ADD INDEX {self.quote(index.name)} {self.index_parts(index)}"

    def first(self, select: str, count: int) -> str:
        return f"{select} LIMIT {count}"

    def printing(self, sql: str, of: DataType) -> str:
        return f"LPAD(BIN({sql}), {of.length}, '0')" if of.kind is Kind.BITS else super().printing(sql, of)

    def folding(self, collation: str | None) -> Folding:
        name = collation or ""
        spaces = Folding.NONE if "nopad" in name or "0900" in name else Folding.SPACES
        return spaces if name.endswith("_bin") else spaces | Folding.LETTERS

    def clock(self, of: DataType) -> str:
        return "(CURRENT_DATE)" if of.kind is Kind.DATE else f"CURRENT_TIMESTAMP({of.scale or 0})"

    def unequal(self, ours: str, theirs: str, column: Column) -> str:
        by_bytes = column.type.kind in (Kind.TEXT, Kind.JSON, Kind.OTHER)
        return f"CAST({ours} AS BINARY) <> CAST({theirs} AS BINARY)" if by_bytes else f"{ours} <> {theirs}"

    def alter_column(self, table: TableSchema, before: Column, after: Column) -> list[str]:
        return [f"ALTER TABLE {self.table(table.name)} MODIFY {self.column_definition(after)}"]

    def can_alter(self, before: Column, after: Column) -> bool:
        return super().can_alter(before, after) and not (before.clause or before.comment)  # MODIFY would lose them

    def update(self, table: str, staged: str, assignments: Mapping[str, str], match: str, where: str) -> str:
        changes = ", ".join(f"t.{name} = {value}" for name, value in assignments.items())
        return f"UPDATE {staged} s STRAIGHT_JOIN {table} t ON {match} SET {changes} WHERE {where}"

    def delete(self, table: str) -> str:
        return f"DELETE t FROM {table} t"

    def statements(self, step: p.Step) -> list[str]:
        if isinstance(step, p.CreateStaging):
            return [self.create_bare(swap.table, swap.staged) for swap in step.swaps]
        if isinstance(step, p.Publish):
            renames = [(swap.table.name, swap.retired) for swap in step.swaps if swap.retired]
            renames += [(swap.staged, swap.table.name) for swap in step.swaps]
            return ["RENAME TABLE " + ", ".join(f"{self.table(old)} TO {self.table(new)}" for old, new in renames)]
        return super().statements(step)

    def configure(self, connection: Any) -> None:
        getattr(connection, "set_character_set", str)("utf8mb4")

    def introduce(self, session: GenericSession) -> None:
        self.collation = "utf8mb4_nopad_bin" if getattr(self.alchemy, "is_mariadb", False) else "utf8mb4_0900_bin"
        self._held: list[tuple[Any, ...]] = []

    def identity(self, session: GenericSession) -> str:
        """Host names and server ids repeat, but only a connection to this very server sees this lock."""
        session.rows(self.try_lock(mark := uuid4().hex))
        return f"{OWN_PREFIX}{mark}0"

    def is_at(self, session: GenericSession, identity: str) -> bool:
        return session.holds(f"IS_USED_LOCK({self.literal(identity[:64])})")

    def query_types(self, session: GenericSession, sql: str, cursor: Any) -> Sequence[str | None]:
        flags = getattr(cursor, "description_flags", [0] * len(cursor.description))
        return [
            _RESULT_TYPES.get(code, "").format(size=size, sign=" unsigned" * bool(flag & _UNSIGNED)) or None
            for (_, code, _, size, *_), flag in zip(cursor.description, flags, strict=True)
        ]

    def lacking(
        self, session: GenericSession, names: Sequence[TableName], existing: Collection[TableName]
    ) -> Iterator[tuple[Right, TableName, str]]:
        self._held = session.rows(_HELD.format(self.literal(self.account)))
        for name in names:
            for right, privilege in _PRIVILEGES.items():
                if not self._has(privilege, name):
                    on = self.table(name) if name in existing and "CREATE" not in privilege else None
                    yield right, name, self.grant(privilege, on or f"{self.quote(name.schema)}.*")

    def advance(self, session: GenericSession, table: TableSchema, column: Column, at_least: int) -> list[str]:
        """It passes the rows by itself."""
        if not at_least or any(
            (reached or 0) >= at_least for _, _, reached, _ in session.rows(self.about(self.counters, table.name))
        ):
            return []
        return [f"ALTER TABLE {self.table(table.name)} AUTO_INCREMENT = {at_least + 1}"]

    def _has(self, wanted: str, name: TableName) -> bool:
        return any(
            privilege == wanted and table in (None, name.name) and re.fullmatch(_pattern(schemas), name.schema)
            for privilege, schemas, table in self._held
        )

    def grant_to_see_references(self, session: GenericSession, table: TableName) -> str | None:
        sees_all = self._has("SELECT", TableName(table.schema, ""))
        return None if sees_all else self.grant("SELECT", f"{self.quote(table.schema)}.*")

    def try_lock(self, name: TableName | str) -> str:
        """The names are the tuned engine's, so that the two take turns."""
        return f"SELECT GET_LOCK('{OWN_PREFIX}{f'{name}0' if isinstance(name, str) else digest(*name)}', 5)"

    def evict(self, session: GenericSession, locks: Sequence[str]) -> None:
        (holders,) = session.rows("SELECT " + ", ".join(f"IS_USED_LOCK('{OWN_PREFIX}{name}0')" for name in locks))
        for holder in filter(None, holders):
            with suppress(StreamError):  # it may have ended meanwhile
                session.run(f"KILL {holder:d}")

    def interrupt(self, session: GenericSession) -> None:
        with closing(session.another()) as other:
            other.run(f"KILL QUERY {int(session.place)}")


def _pattern(like: str) -> str:
    return "".join({"%": ".*", "_": "."}.get(part) or re.escape(part[-1]) for part in re.findall(r"\\?.", like))
