"""The sequences that columns draw on: where a source's stand, and how a target's are moved on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Final

from ...core.plan import Load
from ...core.schema import Column
from ...core.types import Kind
from .objects import oid_list
from .session import PostgresSession
from .syntax import SYNTAX

_READ_AT_ONCE: Final = 200  # each takes a lock, and a level of the server's stack

# A column draws on a sequence as an identity, through its default, or through its domain's default.
_COUNTERS: Final = """
WITH uses (relation, number, sequence) AS (
    SELECT refobjid, refobjsubid, objid FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype = 'i' AND refobjid IN ({oids})
    UNION
    SELECT adrelid, adnum, refobjid FROM pg_attrdef a JOIN pg_depend ON objid = a.oid
    WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass AND adrelid IN ({oids})
    UNION
    SELECT attrelid, attnum, refobjid FROM pg_attribute JOIN pg_depend ON objid = atttypid
    WHERE classid = 'pg_type'::regclass AND refclassid = 'pg_class'::regclass AND attrelid IN ({oids})
        AND NOT atthasdef)
SELECT relation, attname, c.oid, quote_ident(nspname) || '.' || quote_ident(relname), seqincrement, seqmin, seqmax,
    has_sequence_privilege(sequence, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'),
    has_sequence_privilege(sequence, 'SELECT, USAGE'), has_sequence_privilege(sequence, 'UPDATE'),
    relpersistence = 'u' AND pg_is_in_recovery()
FROM uses JOIN pg_sequence ON seqrelid = sequence JOIN pg_attribute ON attrelid = relation AND attnum = number
JOIN pg_class c ON c.oid = sequence JOIN pg_namespace n ON n.oid = relnamespace ORDER BY 4"""

UNUSED_SEQUENCES: Final = """
SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind = 'S' AND relpersistence <> 't'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype IN ('a', 'i', 'e'))
    AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = c.tableoid AND refobjid = c.oid
        AND classid IN ('pg_attrdef'::regclass, 'pg_type'::regclass))"""

Positions = dict[tuple[str, bool], int | None]  # the last values of a table's sequences, by column and direction


@dataclass(frozen=True)
class Counter:
    """A sequence, as one column uses it."""

    column: str
    oid: int
    sequence: str
    increment: int
    low: int
    high: int
    may_select: bool
    may_see_last_value: bool
    may_update: bool
    is_unlogged_on_standby: bool

    @property
    def ascends(self) -> bool:
        return self.increment > 0

    def can_issue(self, value: int | None) -> bool:
        return value is not None and self.low <= value <= self.high

    @property
    def may_set(self) -> bool:
        return self.may_select and self.may_update

    @property
    def is_readable(self) -> bool:
        return self.may_see_last_value and not self.is_unlogged_on_standby


def find_counters(session: PostgresSession, tables: Collection[int]) -> dict[int, list[Counter]]:
    """By the OID of their table."""
    found = defaultdict(list)
    for oid, *row in session.rows(_COUNTERS.format(oids=oid_list(tables))) if tables else ():
        found[oid].append(Counter(*row))
    return found


def read_last_issued(session: PostgresSession, counters: Iterable[Counter]) -> dict[int, int | None]:
    """By the OID of each readable sequence. Snapshots don't apply to sequences, so no row that we read is ahead."""
    queries = list({_last_issued_query(counter) for counter in counters if counter.is_readable})
    found: dict[int, int | None] = {}
    for start in range(0, len(queries), _READ_AT_ONCE):
        session.script("SAVEPOINT sequences")
        rows = session.rows(" UNION ALL ".join(queries[start : start + _READ_AT_ONCE]))
        session.script("ROLLBACK TO sequences; RELEASE sequences")  # or our locks would hold up ALTER SEQUENCE
        found |= {oid: None if value is None else int(value) for oid, value in rows}
    return found


def _last_issued_query(counter: Counter) -> str:
    if not counter.may_select:
        return f"SELECT {counter.oid}::oid, pg_sequence_last_value({counter.oid})::numeric"
    # After START or RESTART, last_value is the next value, and not the last.
    last = f"CASE WHEN is_called THEN last_value ELSE last_value::numeric - ({counter.increment}) END"
    return f"SELECT {counter.oid}::oid, {last} FROM {counter.sequence}"


def with_last_issued(column: Column, counters: Sequence[Counter], issued: dict[int, int | None], user: str) -> Column:
    """`counters` are those of the column's table."""
    own = [counter for counter in counters if counter.column == column.name]
    if not own:
        return column
    names = " and ".join(counter.sequence for counter in own)
    if len(own) > 1:
        return replace(column, last_issued_unknown=f"it draws on {names}. Move each with setval().")
    if own[0].is_unlogged_on_standby:
        return replace(column, last_issued_unknown=f"a standby can't read the unlogged {names}. Read the primary.")
    if not own[0].is_readable:
        grant = f"GRANT SELECT ON SEQUENCE {names} TO {user};"
        return replace(column, last_issued_unknown=f"the account may not read {names}. Run on the source: {grant}")
    return replace(column, last_issued=issued[own[0].oid])


def advancing(load: Load, counters: Sequence[Counter]) -> Iterator[str]:
    """The statements that move each sequence past the table's rows and up to the source's, and never back."""
    written = {column.name: column for column in load.columns}
    for counter in counters:
        column = written.get(counter.column)
        if column is None:
            continue
        used = []
        if column.type.kind in (Kind.INTEGER, Kind.DECIMAL):
            name, extreme = SYNTAX.quote(column.name), "max" if counter.ascends else "min"
            rows = f"{SYNTAX.relation(load.target)} WHERE {name} BETWEEN {counter.low} AND {counter.high}"
            used.append(f"(SELECT {extreme}({name})::bigint FROM {rows})")
        if counter.can_issue(issued := load.last_issued.get(column.name)):
            used.append(str(issued))
        if used:
            yield _moving(counter, used)


def positions(session: PostgresSession, tables: Collection[int]) -> dict[int, Positions]:
    """By the OID of their table."""
    counters = find_counters(session, tables)
    issued = read_last_issued(session, [counter for found in counters.values() for counter in found])
    return {oid: {(c.column, c.ascends): issued.get(c.oid) for c in counters[oid]} for oid in tables}


def resume(session: PostgresSession, table: int, old: Positions) -> None:
    """Move a new table's sequences on to where those of the table that it replaces stood."""
    for counter in find_counters(session, [table])[table]:
        if counter.may_set and counter.can_issue(issued := old.get((counter.column, counter.ascends))):
            session.run(_moving(counter, [str(issued)]))


def _moving(counter: Counter, used: Sequence[str]) -> str:
    furthest, beyond = ("greatest", ">") if counter.ascends else ("least", "<")
    # OFFSET 0 has the sequence read after a table's scan, during which others may draw on it.
    return (
        f"SELECT setval({SYNTAX.literal(counter.sequence)}, reached) "
        f"FROM (SELECT {furthest}({', '.join(used)})::bigint AS reached OFFSET 0) AS used WHERE EXISTS ("
        f"SELECT FROM {counter.sequence} WHERE reached {beyond} last_value "
        "OR (reached = last_value AND NOT is_called) OFFSET 0)"
    )
