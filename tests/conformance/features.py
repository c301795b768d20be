"""What a test may need, and which the generic engine or plain statements may lack."""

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
}
