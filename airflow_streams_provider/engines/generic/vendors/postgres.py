"""PostgreSQL 15 and later. It takes the paths that SQL Server does: MERGE, named locks, DDL in the transaction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Final

import pyarrow as pa

from ....core import plan as p
from ....core.dialect import Capabilities
from ....core.errors import ConfigError, StreamError
from ....core.names import digest
from ....core.schema import Column, Right, TableName, TableSchema
from ....core.types import DataType, Kind, Trait
from ...sql.keyed import in_one_statement
from ...values.forms import as_text, join, tab_separated, to_hex
from .. import types
from ..ddl import GenericDialect
from ..session import GenericSession

_NON_FINITE: Final = Trait.NAN | Trait.INFINITY
_TABLES: Final = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
_CHOSEN: Final = "nspname = {schema_text} AND relname IN ({names})"
_GRANTEE: Final = "CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"
_OWNS: Final = (
    "(SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass({table_text}))",
    "ALTER TABLE {table} OWNER TO {account};",
)
_SEQUENCES: Final = (
    "pg_depend d JOIN pg_sequence ON seqrelid = objid WHERE classid = 'pg_class'::regclass "
    "AND refobjid = to_regclass({table_text})"
)
_SETTINGS: Final = (
    "client_encoding = 'UTF8'",
    "standard_conforming_strings = on",
    "timezone = 'UTC'",
    "datestyle = 'ISO, YMD'",
    "intervalstyle = postgres",
    "extra_float_digits = 3",
    "bytea_output = hex",
    "lc_monetary = 'C'",
    "row_security = off",  # fail, rather than copy the rows that a policy lets through
    "statement_timeout = 0",
    "jit = off",
)


class Postgres(GenericDialect):
    capabilities = Capabilities(transactional_ddl=True, truncates=False, checks_references_late=True, swaps=False)
    each_transaction = ("; ".join(f"SET LOCAL {setting}" for setting in _SETTINGS),)  # PgBouncer keeps no others
    use_schema = "SET LOCAL search_path = {schema}, public"
    reader_isolation = "REPEATABLE READ"
    whereabouts = (
        "SELECT coalesce(current_schema(), 'public'), quote_ident(current_user), "
        "concat(pg_postmaster_start_time(), ' ', inet_server_port(), ' ', current_database()), "
        "quote_ident(current_database())"
    )
    errors: ClassVar[Mapping[type[StreamError], str]] = {
        **GenericDialect.errors,
        ConfigError: "28...|3[DF]...|42...|(?s:.*(authentication failed|does not exist).*)",
    }

    keeps_schemas = True
    relations = (
        "SELECT nspname AS home, relname, CASE WHEN relkind IN ('v', 'm', 'f') THEN 'view' WHEN relispartition THEN "
        "'partition' WHEN relkind = 'p' THEN 'partitioned' ELSE 'table' END, has_table_privilege(c.oid, 'SELECT') "
        f"FROM {_TABLES} WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'"
    )
    declarations = (
        "SELECT relname, attname, format_type(atttypid, atttypmod), "
        "CASE WHEN attcollation <> 0 THEN nullif(attcollation::regcollation::text, '\"default\"') END "
        f"FROM {_TABLES} JOIN pg_attribute ON attrelid = c.oid WHERE {_CHOSEN} AND attnum > 0 AND NOT attisdropped"
    )
    links = (
        f"SELECT n.nspname, c.relname, m.nspname, r.relname FROM {_TABLES} JOIN pg_constraint ON conrelid = c.oid "
        "JOIN pg_class r ON r.oid = confrelid JOIN pg_namespace m ON m.oid = r.relnamespace"
    )
    triggers = (
        "SELECT relname, tgname, concat(CASE WHEN tgtype & 4 > 0 THEN 'INSERT' END, CASE WHEN tgtype & 8 > 0 THEN "
        "'DELETE' END, CASE WHEN tgtype & 16 > 0 THEN 'UPDATE' END), tgtype & 3 = 3 "
        f"FROM {_TABLES} JOIN pg_trigger ON tgrelid = c.oid WHERE {_CHOSEN} AND NOT tgisinternal AND tgenabled = 'O'"
    )
    trigger_switch = ("ALTER TABLE {table} DISABLE TRIGGER {trigger}", "ALTER TABLE {table} ENABLE TRIGGER {trigger}")
    dependants = (
        "SELECT DISTINCT o.type || ' ' || o.identity FROM pg_depend JOIN pg_rewrite r ON r.oid = objid, "
        "pg_identify_object('pg_class'::regclass, ev_class, 0) o WHERE classid = 'pg_rewrite'::regclass AND ev_type = "
        "'1' AND refobjid IN (SELECT {table_text}::regclass UNION SELECT relid FROM pg_partition_tree({table_text}))"
    )
    attachments = " UNION ".join(
        f"SELECT relname, {name} FROM {_TABLES}{joined} WHERE {_CHOSEN} AND {condition}"
        for name, joined, condition in (
            ("'row-level security'", "", "relrowsecurity"),
            ("'policy ' || polname", ", pg_policy", "polrelid = c.oid"),
            ("'rule ' || rulename", ", pg_rewrite", "ev_class = c.oid"),
            ("'trigger ' || tgname", ", pg_trigger", "tgrelid = c.oid AND NOT tgisinternal AND tgenabled <> 'O'"),
            ("'partitioning'", "", "(relkind = 'p' OR relispartition)"),
            (
                "'place in the publication ' || pubname",
                ", pg_publication_rel JOIN pg_publication b ON b.oid = prpubid",
                "prrelid = c.oid",
            ),
            (f"'grant to ' || {_GRANTEE}", ", aclexplode(relacl)", "grantee <> relowner"),
            (f"'grant to ' || {_GRANTEE}", ", pg_attribute, aclexplode(attacl)", "attrelid = c.oid"),
        )
    )
    counters = (
        "SELECT relname, attname, CASE WHEN is_seen THEN pg_sequence_last_value(seqrelid) END, is_seen "
        f"FROM {_TABLES} JOIN pg_attribute ON attrelid = c.oid "
        "JOIN pg_depend ON (refobjid, refobjsubid) = (c.oid, attnum) "
        "AND classid = 'pg_class'::regclass JOIN pg_sequence ON seqrelid = objid AND seqincrement > 0, "
        f"has_sequence_privilege(seqrelid, 'SELECT, USAGE') is_seen WHERE {_CHOSEN}"
    )
    unseen_counter = "the account may not read its sequence, or the column does not own one. Grant SELECT on it."
    rights: ClassVar[Mapping[Right, tuple[str, str]]] = {
        **{
            right: (
                f"has_table_privilege(to_regclass({{table_text}}), '{right.name}')",
                f"GRANT {right.name} ON {{table}} TO {{account}};",
            )
            for right in (Right.SELECT, Right.INSERT, Right.UPDATE, Right.DELETE)
        },
        Right.ALTER: _OWNS,
        Right.DROP: _OWNS,
        Right.CREATE: (
            "(SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = {schema_text})",
            "GRANT CREATE ON SCHEMA {schema} TO {account};",
        ),
        Right.TEMPORARY: (
            "has_database_privilege(current_database(), 'TEMP')",
            "GRANT TEMPORARY ON DATABASE {database} TO {account};",
        ),
        Right.SEQUENCES: (
            f"(SELECT bool_and(has_sequence_privilege(seqrelid, 'UPDATE')) FROM {_SEQUENCES})",
            "GRANT SELECT, UPDATE ON ALL SEQUENCES IN SCHEMA {schema} TO {account};",
        ),
    }

    known_types: ClassVar[Mapping[str, DataType]] = types.STANDARD | types.table_of(
        {
            "numeric, decimal": replace(types.DECIMAL, traits=_NON_FINITE),
            "real": replace(types.SINGLE, traits=_NON_FINITE),
            "double precision, float": replace(types.DOUBLE, traits=_NON_FINITE),
            "date": DataType(Kind.DATE, "", traits=Trait.INFINITY),
            "time, time without time zone": DataType(Kind.TIME, "", scale=6),
            "timestamp, timestamp without time zone": replace(types.TIMESTAMP, traits=Trait.INFINITY),
            "timestamp with time zone, timestamptz": replace(types.INSTANT, traits=Trait.INFINITY),
            "jsonb": DataType(Kind.JSON, "", traits=Trait.NORMALIZED),
        }
    )
    natives: ClassVar[Mapping[Kind, str]] = {
        Kind.TIME: "time({seconds})",
        Kind.TIMESTAMP: "timestamp({seconds})",
        Kind.INSTANT: "timestamptz({seconds})",
        Kind.UUID: "uuid",
        Kind.JSON: "json",
    }
    any_decimal, most_digits = "numeric", (1000, 1000)
    longest_text = longest_key = 10_485_760
    printed: ClassVar[Mapping[Kind, str]] = {
        **{kind: "{}::text" for kind in Kind if kind not in (Kind.BOOLEAN, Kind.INTEGER, Kind.BYTES, Kind.TEXT)},
        Kind.OTHER: "CASE WHEN num_nulls({0}) = 0 THEN format('%s', {0}) END",  # a cast may print otherwise
        Kind.FLOAT: "{}::float8",
        Kind.INSTANT: "({} AT TIME ZONE 'UTC')::text",
    }

    counter_clause = "GENERATED BY DEFAULT AS IDENTITY"
    overriding = " OVERRIDING SYSTEM VALUE"
    gather = "ANALYZE {table}"
    temporary = "CREATE TEMPORARY TABLE {} ON COMMIT DROP"
    rows_in_statement: int = 1000
    bytes_marks = ("'\\x", "'::bytea")

    def relation(self, table: TableSchema) -> str:
        return "ONLY " * (not table.partitioned) + self.table(table.name)

    def is_large(self, of: DataType) -> bool:
        return of.kind is Kind.JSON

    def unequal(self, ours: str, theirs: str, column: Column) -> str:
        of = column.type
        by_text = of.kind in (Kind.FLOAT, Kind.JSON, Kind.OTHER) or (of.kind is Kind.DECIMAL and of.scale is None)
        return f'{ours}::text <> {theirs}::text COLLATE "C"' if by_text or column.collation else f"{ours} <> {theirs}"

    def drop(self, step: p.Drop) -> list[str]:
        return [f"DROP TABLE {', '.join(map(self.table, step.tables))}{' CASCADE' * step.cascade}"]

    def merges_in(self, step: p.Merge) -> bool:
        return not (step.cyclic and len(step.loads) > 1)  # WITH takes MERGE only from version 17

    def together(self, statements: list[str]) -> list[str]:
        return in_one_statement(statements)

    def configure(self, connection: Any) -> None:
        if hasattr(connection, "prepare_threshold"):
            connection.prepare_threshold = None  # for PgBouncer

    def bulk_call(self, session: GenericSession, step: p.Copy, batch: pa.RecordBatch) -> Callable[[], int] | None:
        if batch.num_rows <= self.rows_in_statement or self.alchemy.driver != "psycopg":
            return None
        cells = [
            join("\\x", to_hex(array)) if pa.types.is_binary(array.type) else as_text(array) for array in batch.columns
        ]
        lines = tab_separated(cells)

        def send() -> int:
            with session.cursor() as cursor:
                with cursor.copy(f"COPY {self.destination(step)} FROM STDIN") as copy:
                    copy.write(lines)
                return int(cursor.rowcount)

        return send

    def query_types(self, session: GenericSession, sql: str, cursor: Any) -> Sequence[str | None]:
        columns = list(cursor.description)
        (names,) = session.rows("SELECT " + ", ".join(f"format_type({column[1]:d}, -1)" for column in columns))
        sized = (f"({column[4]},{column[5]})" if column[4] else "" for column in columns)
        return [name + size * (name == "numeric") for name, size in zip(names, sized, strict=True)]

    def _lock_id(self, name: TableName | str) -> int:
        """The same as the tuned engine's, so that the two take turns."""
        return int(digest("streams", name if isinstance(name, str) else self.table(name)), 16) >> 1

    def try_lock(self, name: TableName | str) -> str:
        return f"SELECT 1 FROM pg_advisory_xact_lock({self._lock_id(name)})"

    def evict(self, session: GenericSession, locks: Sequence[str]) -> None:
        session.rows(
            "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_database d ON d.oid = database "
            "WHERE locktype = 'advisory' AND objsubid = 1 AND datname = current_database() "
            f"AND (classid::bigint << 32 | objid::bigint) IN ({', '.join(str(self._lock_id(n)) for n in locks)})"
        )

    def advance(self, session: GenericSession, table: TableSchema, column: Column, at_least: int) -> list[str]:
        sequence = f"pg_get_serial_sequence({self.literal(self.table(table.name))}, {self.literal(column.name)})"
        reached = f"greatest(max({self.quote(column.name)})::bigint, {at_least:d})"
        return [
            f"SELECT setval({sequence}, {reached}) FROM {self.relation(table)} "
            f"HAVING {reached} > coalesce(pg_sequence_last_value({sequence}::regclass), 0)"
        ]
