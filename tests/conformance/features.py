"""What a test may need, and which an engine, or plain statements, may lack."""

import pytest

needs = pytest.mark.needs
LOAD_DATA = "LOAD DATA LOCAL"
ATOMIC_DROP = "DDL that rolls back, or one RENAME for several tables"
CYCLES = "a way to put off the checks of foreign keys that form a cycle"
SHARED_SQL = "triggers or generated columns as PostgreSQL, MySQL or SQLite spells them"
ANY_HANDOVER = "a way to pass on unique values when no other value is allowed"
SEEN_TRIGGERS = "a catalog that lists triggers"
LATE_CHECKS = "foreign keys that are checked at a statement's end"
ENUM_LABELS = "a catalog that lists the labels of an enum"
SWAP_AT_ONCE = "a way to swap unique values in one statement"
KNOWN_RIGHTS = "a catalog that tells rights, and a write that needs no right to create tables"
KNOWN_CATALOG = "what only the database's own catalog tells, such as partitions or how to disable a trigger"
KNOWN_LOCKS = "the database's own locks, by which a retry also ends an earlier try"
FOREIGN_KEYS = "foreign keys that are copied, and whose actions are taken"
ENFORCED_KEYS = "primary and unique keys that are copied as constraints"
INDEXES = "indexes that are copied"
TRIGGERS = "triggers, and columns that count or are generated"
CONSTRAINTS = "unique keys, checks and defaults in a table that its owner made"
LENGTHS = "text with a length"
USER_SQL = "a database that runs the user's SQL"
VIEWS = "views"
LEDGER_TABLE = "a ledger that is a table"
ONE_COMMIT = "one commit for all tables"
CONNECTION = "an Airflow connection"

_ANALYTIC_LACKS = {ENFORCED_KEYS, FOREIGN_KEYS, INDEXES, LENGTHS, TRIGGERS}
_LAKES_LACK = _ANALYTIC_LACKS | {CONSTRAINTS, LEDGER_TABLE, ONE_COMMIT, USER_SQL, VIEWS}

# What a database's own engine lacks with plain statements, and what the generic engine lacks on each database.
LACKS = {
    "plain": {LOAD_DATA},
    "standard": {
        ANY_HANDOVER,
        ATOMIC_DROP,
        CYCLES,
        ENUM_LABELS,
        KNOWN_CATALOG,
        KNOWN_LOCKS,
        KNOWN_RIGHTS,
        SHARED_SQL,
        SWAP_AT_ONCE,
    },
    "firebird": {ANY_HANDOVER, ATOMIC_DROP, CYCLES, LATE_CHECKS, SEEN_TRIGGERS, SHARED_SQL},
    "mssql": {ANY_HANDOVER, CYCLES, SHARED_SQL},
    "oracle": {ANY_HANDOVER, ATOMIC_DROP, CYCLES, SHARED_SQL},
    # What the analytic engines lack. test_analytic.py has what they do instead, and what they refuse.
    "duckdb": _ANALYTIC_LACKS,
    "delta": _LAKES_LACK | {CONNECTION},
    "iceberg": _LAKES_LACK,
}


def has(db, feature):
    return feature not in LACKS.get(db.engine, ())


def if_it_has(db, feature, count):
    """How many indexes or foreign keys to expect."""
    return count if has(db, feature) else 0
