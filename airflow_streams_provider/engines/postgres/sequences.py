"""The sequences that columns draw on: where a source's stand, and how a target's are advanced."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final

from ...core.plan import Load
from ...core.schema import Column, TableName
from ...core.types import Kind
from .fragments import oid_list
from .session import PostgresSession
from .syntax import SYNTAX

_READ_AT_ONCE: Final = 200  # each takes a lock, and a level of the server's stack

# A column draws on a sequence as an identity, through its default, or through its domain's default.
_USED_SEQUENCES: Final = """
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

# The last value that each of a table's sequences has issued, by its column and whether it ascends.
SequencePositions = dict[tuple[str, bool], int | None]


@dataclass(frozen=True)
class ColumnSequence:
    """A sequence, as one column uses it."""

    column: str
    oid: int
    name: str  # quoted, with its schema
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


def find_sequences(session: PostgresSession, tables: Collection[int]) -> dict[int, list[ColumnSequence]]:
    """The sequences that these tables use, by the OID of their table."""
    found: dict[int, list[ColumnSequence]] = defaultdict(list)
    if tables:
        for oid, *row in session.rows(_USED_SEQUENCES.format(oids=oid_list(tables))):
            found[oid].append(ColumnSequence(*row))
    return found


def read_last_issued(session: PostgresSession, by_table: Mapping[int, list[ColumnSequence]]) -> dict[int, int | None]:
    """The last value of each readable sequence, by its OID. Sequences ignore snapshots, so no row is ahead of it."""
    readable = [sequence for sequences in by_table.values() for sequence in sequences if sequence.is_readable]
    queries = list(set(map(_last_issued_query, readable)))
    found: dict[int, int | None] = {}
    for start in range(0, len(queries), _READ_AT_ONCE):
        session.script("SAVEPOINT sequences")
        rows = session.rows(" UNION ALL ".join(queries[start : start + _READ_AT_ONCE]))
        session.script("ROLLBACK TO sequences; RELEASE sequences")  # or our locks would hold up ALTER SEQUENCE
        found |= {oid: None if value is None else int(value) for oid, value in rows}
    return found


def _last_issued_query(sequence: ColumnSequence) -> str:
    if not sequence.may_select:
        return f"SELECT {sequence.oid}::oid, pg_sequence_last_value({sequence.oid})::numeric"
    # After START or RESTART, last_value is the next value, and not the last.
    last = f"CASE WHEN is_called THEN last_value ELSE last_value::numeric - ({sequence.increment}) END"
    return f"SELECT {sequence.oid}::oid, {last} FROM {sequence.name}"


def with_last_issued(
    column: Column, sequences: Sequence[ColumnSequence], issued: Mapping[int, int | None], account: str
) -> Column:
    """The column with the position of its sequence, or with why that is unknown. `sequences` are its table's."""
    own = [sequence for sequence in sequences if sequence.column == column.name]
    if not own:
        return column
    names = " and ".join(sequence.name for sequence in own)
    if len(own) > 1:
        return replace(column, last_issued_unknown=f"it draws on {names}. Move each with setval().")
    if own[0].is_unlogged_on_standby:
        return replace(column, last_issued_unknown=f"a standby can't read the unlogged {names}. Read the primary.")
    if not own[0].is_readable:
        grant = f"GRANT SELECT ON SEQUENCE {names} TO {account};"
        return replace(column, last_issued_unknown=f"the account may not read {names}. Run on the source: {grant}")
    return replace(column, last_issued=issued[own[0].oid])


def advance_sequences(session: PostgresSession, loads: Sequence[Load], oids: Mapping[TableName, int]) -> None:
    """Move each sequence past its table's rows and up to the source's position. `oids` are the tables'."""
    sequences = find_sequences(session, oids.values())
    statements: list[str] = []
    for load in loads:
        if load.name in oids:
            statements += _advancing_statements(load, sequences[oids[load.name]])
    if statements:
        session.script("; ".join(statements))


def _advancing_statements(load: Load, sequences: Sequence[ColumnSequence]) -> Iterator[str]:
    written = {column.name: column for column in load.columns}
    for sequence in sequences:
        column = written.get(sequence.column)
        if column is None:
            continue
        used = []
        if column.type.kind in (Kind.INTEGER, Kind.DECIMAL):
            name = SYNTAX.quote(column.name)
            extreme = "max" if sequence.ascends else "min"
            rows = f"{SYNTAX.relation(load.target)} WHERE {name} BETWEEN {sequence.low} AND {sequence.high}"
            used.append(f"(SELECT {extreme}({name})::bigint FROM {rows})")
        issued = load.last_issued.get(column.name)
        if sequence.can_issue(issued):
            used.append(str(issued))
        if used:
            yield _advancing_past(sequence, used)


def read_positions(session: PostgresSession, tables: Collection[int]) -> dict[int, SequencePositions]:
    """Where the sequences of these tables stand, by the OID of their table."""
    sequences = find_sequences(session, tables)
    issued = read_last_issued(session, sequences)
    return {
        table: {(sequence.column, sequence.ascends): issued.get(sequence.oid) for sequence in sequences[table]}
        for table in tables
    }


def restore_positions(session: PostgresSession, table: int, old: SequencePositions) -> None:
    """Advance a new table's sequences to where those of the table that it replaces stood."""
    for sequence in find_sequences(session, [table])[table]:
        issued = old.get((sequence.column, sequence.ascends))
        if sequence.may_set and sequence.can_issue(issued):
            session.run(_advancing_past(sequence, [str(issued)]))


def _advancing_past(sequence: ColumnSequence, used: Sequence[str]) -> str:
    """The statement after which a sequence issues none of the `used` values. It never moves one back."""
    furthest, beyond = ("greatest", ">") if sequence.ascends else ("least", "<")
    # OFFSET 0 has the sequence read after a table's scan, during which others may draw on it.
    return (
        f"SELECT setval({SYNTAX.literal(sequence.name)}, reached) "
        f"FROM (SELECT {furthest}({', '.join(used)})::bigint AS reached OFFSET 0) AS used WHERE EXISTS ("
        f"SELECT FROM {sequence.name} WHERE reached {beyond} last_value "
        "OR (reached = last_value AND NOT is_called) OFFSET 0)"
    )
