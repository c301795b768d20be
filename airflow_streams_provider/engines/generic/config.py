"""The data in which databases differ. The defaults assume only standard SQL and SQLAlchemy.

A query or a statement here is a template for `GenericDialect.fill`:

- `{schema}`, `{table}`, `{account}` and `{database}` are quoted names.
- `{schema_text}`, `{name_text}` and `{table_text}` are the schema, the table and both together, as string constants.
- `{names}` is a list of string constants, one for each of several tables in one schema.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from ...core.errors import ConfigError, DataError, PolicyError, StreamError, TransientError
from ...core.schema import Right
from ...core.types import Kind

_SQLSTATES: Final = {
    TransientError: "08...|40...|57...",
    PolicyError: "42501",
    DataError: "2[23]...",
    ConfigError: "28...|3[DF]...|42...",
}


class RightTest(NamedTuple):
    condition: str  # is false if the account lacks the right
    grant: str  # the statement that gives it


@dataclass(frozen=True, kw_only=True)
class VendorConfig:
    # We know nothing of the database, so its row counts, its checks of foreign keys and its DDL are not relied on.
    is_unknown: bool = False

    # Connections

    session_settings: Sequence[str] = ()  # run once on each connection
    use_schema: str | None = None  # makes `{schema}` the one in which unqualified names are looked up
    reader_isolation: str = "SERIALIZABLE"
    # Starts the snapshot, and keeps the table from being altered or truncated during the read.
    pin_table_query: str = "SELECT 1 FROM {table} WHERE 1 = 0"
    # One row: the default schema, the quoted account, a text that identifies the database, and its quoted name.
    identity_query: str | None = None
    # For each of our errors, a pattern of the server's codes.
    error_codes: Mapping[type[StreamError], str] = field(default_factory=lambda: _SQLSTATES)

    # The catalog. Without a query, SQLAlchemy's reflection answers, or the thing is not seen.

    keeps_schemas: bool = False  # a source's schemas become the target's
    creates_schemas: bool = True
    relations_query: str | None = None  # the schema (AS home), the name, "table" or "view", and whether it is readable
    column_types_query: str | None = None  # of `{names}`: table, column, type as declared, collation
    checks_query: str | None = None  # of `{names}`: table, name, condition
    triggers_query: str | None = None  # of `{names}`: table, name, events, whether it may rewrite rows
    attachments_query: str | None = None  # of `{names}`: table, and each grant, policy or the like that a drop loses
    sequences_query: str | None = None  # of `{names}`: table, column, the last value issued, whether that is visible
    references_query: str | None = None  # of every foreign key: its schema and table, and those of its parent
    # Completes the warning about an auto-increment column that `sequences_query` has no row for.
    why_sequence_is_unknown: str = (
        "this database does not tell the position of its sequence. Restart the target's sequence after the load."
    )
    rights: Mapping[Right, RightTest] = field(default_factory=dict)
    right_to_see_references: RightTest | None = None  # without it, the catalog may hide a table's children

    # What a new table may have

    autoincrement_clause: str | None = None
    refers_across_types: bool = True  # a foreign key's columns need not have exactly the types of its parent's
    repeats_partly_null_keys: bool = True  # a unique key of several columns takes (1, NULL) twice
    repeats_null_keys: bool = True  # a unique index takes NULL twice; otherwise it gets a filter
    has_descending_indexes: bool = True
    missing_actions: Collection[str] = ()  # of foreign keys, such as "UPDATE CASCADE"
    cascades_once: bool = False  # no two chains of actions may lead from one table to another, or back to it

    # Statements

    has_booleans: bool = True  # a condition is a value
    length_function: str | None = "char_length"  # None if no function counts a text's characters
    from_dual: str = ""  # what a SELECT of constants ends with
    # How to set a savepoint, roll back to it, and release it.
    savepoint: tuple[str, str, str | None] = ("SAVEPOINT {}", "ROLLBACK TO SAVEPOINT {}", "RELEASE SAVEPOINT {}")
    add_column: str = "ADD {}"
    change_type: str = "SET DATA TYPE"
    assigns_default: bool = True  # an UPDATE may set a column to DEFAULT
    trigger_switch: tuple[str, str] | None = None  # disables and enables `{trigger}`
    identity_insert: tuple[str, str] | None = None  # run before and after writing values into an auto-increment column
    # The start of a name that makes a table temporary. Without one, ordinary tables serve as staging tables.
    temporary_prefix: str | None = None

    # Reading values

    # For each kind, an expression that has the server print what the driver would round or parse slowly.
    printed: Mapping[Kind, str] = field(default_factory=dict)
    prints_plain_decimals: bool = True  # with no exponent, and with a digit before the point

    # Writing values

    # With this, values are written into multi-row INSERTs as constants. Otherwise the driver's executemany binds them.
    rows_in_statement: int | None = None
    text_prefix: str = ""
    bytes_marks: tuple[str, str] = ("X'", "'")  # around hexadecimal digits
    escapes: Mapping[str, str] = field(default_factory=lambda: {"'": "''"})
    binds_text: bool = False  # the server parses decimals, dates and times, as `session_settings` told it to
    binds_timestamps_as_text: bool = False  # the driver can't take some years as objects
