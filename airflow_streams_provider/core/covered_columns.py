"""What a stream remembers of a source table with covered columns, and which columns may now hold their values.

It outlives the target's table, a CDC stream's teardown, and a change of either table's name.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final, Self

from .column_map import Role
from .findings import Finding
from .hidden_values import unless_hidden
from .mask_changes import may_expose, vanished_problem
from .masking import folded
from .schema import Column, TableSchema
from .table_job import TableJob

_WITHOUT_CATALOG: Final = ("duckdb", "records")  # the engines of files and frames, and of given changes


@dataclass(frozen=True)
class SeenColumn:
    name: str
    type: str = ""
    number: int | None = None
    is_covered: bool = False
    doubt: str = ""  # why it may hold a covered column's values. It was not copied, so no one had to settle that.


@dataclass(frozen=True)
class SeenTable:
    """A source table as a run saw it. It is stored in the ledger, so a change to its fields needs a migration."""

    stream: str
    name: str
    columns: tuple[SeenColumn, ...]  # in the source's order
    has_places: bool  # a column keeps its place when it is renamed
    time: str = ""  # since when it has been so

    @property
    def names(self) -> set[str]:
        return {folded(column.name) for column in self.columns}

    @property
    def stored_doubts(self) -> dict[str, str]:
        return {column.name: column.doubt for column in self.columns if column.doubt}

    def renamed_to(self, table: TableSchema) -> Self:
        """The rules of a `Table` go by the table's name, so a rename may have taken them away."""
        columns = []
        for column in self.columns:
            doubt = (
                f"The source no longer has {self.name}, whose column {column.name!r} was masked or excluded, "
                f"and now has {table.name}, where it is not."
            )
            columns.append(replace(column, doubt=doubt) if column.is_covered else column)
        return replace(self, columns=tuple(columns))


def has_catalog(source: TableSchema) -> bool:
    """Files share their engine's name with a DuckDB database, whose tables are not loose."""
    return not (source.loose and source.engine in _WITHOUT_CATALOG)


def predecessor(table: TableJob, seen: Iterable[SeenTable], existing: Collection[str] | None) -> SeenTable | None:
    """For a table that is new to its target: the same source table under another target's name, or else one that is
    gone from the source and has half of its columns in common with it. `existing` are the source's tables, if known.
    """
    latest = {one.name: one for one in sorted(seen, key=lambda one: one.time)}
    if same := latest.get(str(table.source.name)):
        return same
    names = set(map(folded, table.source.by_name))

    def likeness(one: SeenTable) -> tuple[float, str]:
        return len(one.names & names) / max(len(one.names), len(names)), one.time

    gone = [one for name, one in latest.items() if existing is not None and name not in existing]
    likeliest = max(gone, key=likeness, default=None)
    return likeliest.renamed_to(table.source) if likeliest and likeness(likeliest)[0] >= 0.5 else None


def doubts(before: SeenTable, table: TableJob) -> dict[str, str]:
    """The columns that may hold the values of one that was covered, each with the reason."""
    now = [_seen(column) for column in table.source.columns]
    spelled = {folded(column.name): column.name for column in now}
    new = [name for key, name in spelled.items() if key not in before.names]
    # A file with none of the known names may lack its header, and then its names are values.
    quote = repr if len(new) < len(spelled) or has_catalog(table.source) else unless_hidden
    found: dict[str, str] = {}
    for old in before.columns:
        if not (old.is_covered or old.doubt):
            continue
        if folded(old.name) not in spelled:
            # A migration may also add a column, fill it, and drop the old one. So any new column may be this one.
            found |= {name: vanished_problem(repr(old.name), quote(name)) for name in new}
        elif old.doubt:
            found[spelled[folded(old.name)]] = old.doubt
        if before.has_places and _has_places(table):
            for column in _in_place_of(old, before.columns, now):
                problem = f"The source's column {column.name!r} stands where {old.name!r} stood"
                found.setdefault(column.name, f"{problem}, which was masked or excluded.")
    return found


def _in_place_of(old: SeenColumn, before: Sequence[SeenColumn], now: Sequence[SeenColumn]) -> Iterator[SeenColumn]:
    """The columns with another name that may be `old` itself."""
    by_number = old.number is not None and all(column.number is not None for column in now)
    candidates = (c for c in now if c.number == old.number) if by_number else _by_order(old, before, now)
    return (column for column in candidates if folded(column.name) != folded(old.name))


def _by_order(old: SeenColumn, before: Sequence[SeenColumn], now: Sequence[SeenColumn]) -> list[SeenColumn]:
    """Where columns have no numbers, adding or dropping one shifts the others, but keeps their order."""
    own = folded(old.name)
    types_before = {folded(column.name): column.type for column in before}
    names = [folded(column.name) for column in now]
    order_before = [name for name in types_before if name in names or name == own]
    order_now = [name for name in names if name in types_before]
    place = order_before.index(own)
    # It may have taken the name of a dropped column, which stood before or after it.
    neighbours = order_now[max(place - 1, 0) : place + 1]
    if own not in names:
        candidates = neighbours
    elif order_now[: order_now.index(own)] != order_before[:place]:  # another may have taken its name
        candidates = [*neighbours, *(name for name in names if name not in types_before)]
    else:  # it may have been renamed, and a new column with its name put behind it
        candidates = [name for name in names[: names.index(own)][-1:] if name not in types_before]

    def is_itself(column: SeenColumn) -> bool:
        return types_before.get(folded(column.name)) == column.type != old.type

    return [column for column in now if folded(column.name) in candidates and not is_itself(column)]


def exposure(table: TableJob, doubted: Mapping[str, str]) -> Finding | None:
    """An error if one of the doubted columns would be copied as it is."""
    copied = (name for name in _copied(table) if name in doubted and not table.mask_rules.settles(name))
    problems = dict.fromkeys(doubted[name] for name in copied)
    return may_expose("masked_column_vanished", table.target, " ".join(problems)) if problems else None


def seen_now(stream: str, table: TableJob, before: SeenTable | None) -> SeenTable:
    """What to remember once a run has not been refused."""
    doubted = doubts(before, table) if before else {}
    copied = set(_copied(table))
    columns = []
    for column in table.source.columns:
        is_settled = column.name in copied or table.mask_rules.settles(column.name)
        doubt = "" if is_settled else doubted.get(column.name, "")
        columns.append(replace(_seen(column), is_covered=column.name in table.source.covered, doubt=doubt))
    # One delivery of files may lack columns that the next has again, so it makes the stream forget none.
    by_name = {folded(column.name): column for column in columns}
    if before and not has_catalog(table.source) and by_name.keys() <= before.names:
        columns = [by_name.get(folded(column.name), column) for column in before.columns]
    return SeenTable(stream, str(table.source.name), tuple(columns), _has_places(table))


def _seen(column: Column) -> SeenColumn:
    of = column.type  # its full name may have an enum's labels, which are values
    return SeenColumn(column.name, f"{of.kind} {of.characters or of.whole_digits or ''}".strip(), column.number)


def _has_places(table: TableJob) -> bool:
    return has_catalog(table.source) and not table.query


def _copied(table: TableJob) -> list[str]:
    return [column.source.name for column in table.columns.with_role(Role.COPIED)]
