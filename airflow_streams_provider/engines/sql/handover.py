"""Merges rows that take each other's unique values, which a server checks one row at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Final

from ...core import plan as p
from ...core.errors import DataError, StreamError, TransientError
from ...core.graph import acts_on_update
from ...core.schema import Column, Event, ForeignKey, Index, TableName, TableSchema
from ...core.sqltext import language, mentioned
from ..base import Counts
from .key_actions import KeyActions
from .parking import outside_index, parking_values, spare_values

if TYPE_CHECKING:
    from .target import SqlTarget

_LONGEST_CHAIN: Final = 20  # of rows that each wait for the next one's value; each link takes a statement
_MOST_STEPPING_ASIDE: Final = 20  # rows that hold a spare value at one time


class TransactionEnded(StreamError):
    """The server rolled everything back on an error, so no savepoint is left to return to."""


class _NoWay(StreamError):
    """One way of making room does not work for these rows."""


def _may_be_a_clash(error: DataError) -> bool:
    """Only some drivers say. These are the states of a unique and of an exclusion violation."""
    return getattr(error.__cause__, "sqlstate", None) in (None, "23000", "23505", "23P01")


def _clashing_indexes(load: p.Load) -> list[Index]:
    """Those in which two rows with different keys can clash."""
    exclusive = [i for i in load.target.indexes if i.unique or (i.definition or "").startswith("EXCLUDE")]
    return [index for index in exclusive if not (index.is_key and set(load.key) <= set(index.columns))]


def _indexed_columns(table: TableSchema, index: Index) -> list[Column]:
    """The stored columns that decide a row's entry."""
    names = set(index.columns)
    for sql in filter(None, (index.where, *(part.expression for part in index.parts))):
        names |= mentioned(sql, table.engine, table.by_name)
    for column in table.columns:
        if column.name in names and column.generated:
            names |= mentioned(column.generated.sql, table.engine, table.by_name)
    return [column for column in table.columns if column.name in names and not column.generated]


class Handover:
    """If a merge fails, the rows that give up unique values let go of them first, and it is tried again."""

    def __init__(self, target: "SqlTarget", step: p.Merge) -> None:
        self._target, self._session, self._sql, self._step = target, target.session, target.dialect, step
        self._tables: dict[TableName, list[p.Load]] = defaultdict(list)
        self._leaving = [load for load in step.leaving if not load.soft_delete]
        for load in step.loads:
            if load.key and not load.starts_empty and load.target.transactional and _clashing_indexes(load):
                self._tables[load.name].append(load)
        self._counts: dict[TableName, Counter[str]] = defaultdict(Counter)
        self._afterwards: dict[TableName, Callable[[], None]] = {}

    def merge(self) -> Counts:
        if not self._tables:
            return self._target.change_rows(self._step)
        try:
            return self._merge_after(None)
        except TransactionEnded as error:
            raise (error.__cause__ or error) from None
        except DataError as error:
            if not _may_be_a_clash(error):
                raise
            failure = error
        for make_room in (self._park, self._reinsert, self._pass_on, self._drop_indexes):
            try:
                return self._merge_after(make_room)
            except (TransientError, TransactionEnded):
                raise
            except StreamError:  # such as a lacking right, or a check that a parked value breaks
                continue
        raise failure

    def _merge_after(self, make_room: Callable[[Sequence[p.Load]], bool] | None) -> Counts:
        self._counts.clear()
        self._afterwards.clear()
        with self._target.attempt():
            if make_room:
                made = [make_room(loads) for loads in self._tables.values()]
                if not any(made):
                    raise _NoWay
            for name, counted in self._target.change_rows(self._step).items():
                self._counts[name].update(counted)
            waiting = {load.name for load in self._step.leaving} & self._afterwards.keys()
            for name in self._afterwards.keys() - waiting:
                self._afterwards[name]()
        self._target.after_removal |= {name: self._afterwards[name] for name in waiting}
        return self._counts

    def _gives_up(self, load: p.Load, columns: Sequence[Column]) -> str | None:
        """The condition under which the merge changes a row in one of these columns, if it can."""
        changing = [column for column in self._sql.updated_columns(load) if column in columns]
        return f"{self._sql.is_due(load)} AND {self._sql.differs(changing)}" if load.updates and changing else None

    def _final_values(self, load: p.Load) -> dict[str, str]:
        """What the merge assigns, but for a new key and for defaults."""
        return self._sql.assignments(replace(load, resets=(), old_key=()))

    def _count_updates(self, load: p.Load, count: int) -> None:
        if not (load.resets or load.old_key or load.stamps):  # else the merge updates them again, and counts them
            self._counts[load.name]["updated"] += count

    def _leaving_from(self, table: TableSchema) -> list[p.Load]:
        return [load for load in self._leaving if load.name == table.name]

    # The first way: each such row holds another value until the merge.

    def _park(self, loads: Sequence[p.Load]) -> bool:
        parked = 0
        for index in _clashing_indexes(loads[0]):
            for statements in self._parkings(loads, index):
                if (count := self._try(statements)) is not None:
                    parked += count
                    break
        return parked > 0

    def _try(self, updates: Sequence[str]) -> int | None:
        """How many rows they changed. None if the server refused one, which undoes them all."""
        try:
            with self._target.attempt():
                return sum(self._session.run(self._aborting(update)) for update in updates)
        except (TransientError, TransactionEnded):
            raise
        except StreamError:
            return None

    def _aborting(self, update: str) -> str:
        """In SQLite, a table's own ON CONFLICT REPLACE would lose rows in silence."""
        return update.replace("UPDATE", "UPDATE OR ABORT", 1) if self._sql.engine == "sqlite" else update

    def _parkings(self, loads: Sequence[p.Load], index: Index) -> Iterator[list[str]]:
        """For each value worth trying, the statements that park the rows on it."""
        sql, table, keys = self._sql, loads[0].target, self._step.enforced
        indexed = _indexed_columns(table, index)
        referring = {name for key in keys if key.table == table.name for name in key.columns}
        followed = {
            name for key in keys if key.parent == table.name and acts_on_update(key) for name in key.parent_columns
        }
        filtered = mentioned(index.where or "", table.engine, table.by_name)
        reserved = {*loads[0].key, loads[0].version, loads[0].soft_delete}
        for column in sorted(indexed, key=lambda column: column.name in referring | followed):
            # The merge must put the final value back, and children must not follow a value that stays.
            writing = [load for load in loads if column in sql.updated_columns(load)]
            watched = [column] if column.name in followed else indexed
            rows = [sql.is_matched(load, due) for load in writing if (due := self._gives_up(load, watched))]
            if column.name not in followed:
                rows += map(sql.is_removed, self._leaving_from(table))
            if column.name in reserved or not rows:
                continue
            values = ["NULL"] if column.nullable and column.name not in followed else []
            if column.name in filtered:
                values += [outside_index(sql, load, index, column) for load in writing]
            for value in chain(values, parking_values(self._session, sql, loads, column)):
                assignment = f"{sql.quote(column.name)} = {value}{sql.unclocked(table, [column.name])}"
                yield [sql.update_own(sql.relation(table), assignment, where, joins=True) for where in rows]

    # The second way: they are deleted and inserted again, where no trigger and no foreign key would act on that.

    def _reinsert(self, loads: Sequence[p.Load]) -> bool:
        sql, table, can = self._sql, loads[0].target, self._sql.capabilities
        if any(trigger.events & (Event.INSERT | Event.DELETE) for trigger in table.triggers):
            return False
        indexed = [column for index in _clashing_indexes(loads[0]) for column in _indexed_columns(table, index)]
        saving = [(load, *self._save(load, due)) for load in loads if (due := self._gives_up(load, indexed))]
        saved = [rows for _, rows, count in saving if count]
        deleted = [replace(rows, removal=p.Removal.MATCHED) for rows in saved]
        keys = [key for key in self._step.enforced if table.name in (key.table, key.parent)]
        turns_checks_off = can.checks_references and not can.checks_references_late
        leaving = self._leaving_from(table) if turns_checks_off or not keys else []
        if not saved and not leaving:
            return False
        KeyActions(self._target).check_updates(loads, keys)  # no child would follow a row that is inserted again
        if turns_checks_off:
            self._afterwards[table.name] = partial(self._check_orphans, {key: self._orphans(key) for key in keys})
        elif any(
            KeyActions(self._target).has_children(key, rows)
            for key in keys
            for rows in deleted
            if key.parent == table.name and key.cascades
        ):
            return False
        if leaving:
            gone = self._target.change_rows(p.Remove(self._step.phase, tuple(leaving), cyclic=True))
            self._counts[table.name].update(gone[table.name])
        deletes = sql.changes(p.Remove(self._step.phase, tuple(deleted), cyclic=True))
        inserts = sql.changes(p.Merge(self._step.phase, tuple(saved), cyclic=True))
        self._target.run_changes([*deletes, *inserts], as_one=True)
        for load, _, count in saving:
            self._count_updates(load, count)
        return True

    def _save(self, load: p.Load, where: str) -> tuple[p.Load, int]:
        """Stage whole rows as the merge will leave them, under their present keys."""
        sql = self._sql
        columns = tuple(column for column in load.target.columns if column.name in load.key or not column.generated)
        read = replace(load.read, columns=columns)
        saved = p.Load(read, load.target, columns, load.mode, load.scope, load.key, stage=f"{load.stage}_saved")
        saved = replace(saved, may_repeat_keys=True)
        new = self._final_values(load)
        names = [sql.quote(column.name) for column in columns]
        values = ", ".join(new.get(name, f"t.{name}") for name in names)
        self._target.drop_staging(saved)
        self._target.create_staging(saved)
        count = self._session.run(
            f"INSERT INTO {sql.staging(saved)} ({', '.join(names)}) "
            f"SELECT {values} FROM {sql.matched(load)} WHERE {where}"
        )
        return saved, count

    def _orphans(self, key: ForeignKey) -> int:
        return int(self._session.value(self._sql.orphans(key, {}, "count(*)")))

    def _check_orphans(self, before: dict[ForeignKey, int]) -> None:
        for key, orphans in before.items():
            if self._orphans(key) > orphans:
                raise DataError(
                    f"{key.table}: some of its rows would refer to no row of {key.parent}. Load both tables together."
                )

    # The third way: a row whose new values are free takes them first, which frees its own for the next row.

    def _pass_on(self, loads: Sequence[p.Load]) -> bool:
        sql, table, indexes = self._sql, loads[0].target, _clashing_indexes(loads[0])
        is_last_way = language(sql.engine) in ("mysql", "mariadb", "sqlite")
        if not is_last_way and "postgres" not in sql.engine:  # the others check uniqueness at a statement's end
            return False
        indexed = [column for index in indexes for column in _indexed_columns(table, index)]
        waiting = [(load, due) for load in loads if (due := self._gives_up(load, indexed))]
        links = aside = 0
        while is_last_way or links < _LONGEST_CHAIN:
            if sum(self._update_free_rows(load, due) for load, due in waiting):
                links, aside = links + 1, 0
            elif is_last_way and aside < _MOST_STEPPING_ASIDE and any(self._step_aside(*x, aside) for x in waiting):
                aside += 1
            else:
                break
        return links > 0

    def _update_free_rows(self, load: p.Load, due: str) -> int:
        sql = self._sql
        where = " AND ".join([due, *(self._is_free(load, index) for index in _clashing_indexes(load) if index.is_key)])
        tables = sql.relation(load.target), sql.staged(load)
        count = self._session.run(self._aborting(sql.update(*tables, self._final_values(load), sql.match(load), where)))
        self._count_updates(load, count)
        return count

    def _is_free(self, load: p.Load, index: Index) -> str:
        """Whether no other row holds the values that `t` is about to get."""
        sql, new = self._sql, self._final_values(load)
        same = " AND ".join(f"o.{name} = {new.get(name, f't.{name}')}" for name in map(sql.quote, index.columns))
        other = " OR ".join(f"o.{name} <> t.{name}" for name in map(sql.quote, load.key))
        rows = sql.relation(load.target)
        if language(sql.engine) in ("mysql", "mariadb"):  # DISTINCT lets it read the table that it changes
            rows = f"(SELECT DISTINCT {sql.names(dict.fromkeys((*index.columns, *load.key)))} FROM {rows})"
        return f"NOT EXISTS (SELECT 1 FROM {rows} o WHERE {same} AND ({other}))"

    def _step_aside(self, load: p.Load, due: str, skipped: int) -> bool:
        """Opens a ring of rows that all wait for each other, by giving one of them spare values."""
        sql, table, key = self._sql, load.target, self._sql.names(load.key, "t")
        row = f"SELECT {key} FROM {sql.matched(load)} WHERE {due} ORDER BY {key} LIMIT 1 OFFSET {skipped}"
        if not self._session.rows(row):
            return False
        reserved, where = {*load.key, load.version}, sql.among(load.key, f"({row})")

        def takes(column: Column, value: str) -> bool:
            assignment = f"{sql.quote(column.name)} = {value}{sql.unclocked(table, [column.name])}"
            return bool(self._try([sql.update_own(sql.relation(table), assignment, where, joins=True)]))

        moved = False
        for index in _clashing_indexes(load):
            columns = [c for c in sql.updated_columns(load) if c.name in index.columns and c.name not in reserved]
            moved |= any(takes(column, value) for column in columns for value in spare_values(sql, column))
        return moved

    # The last way, which keeps readers waiting: the table does without the indexes until its rows are written.

    def _drop_indexes(self, loads: Sequence[p.Load]) -> bool:
        table = loads[0].target
        referenced = [set(key.parent_columns) for key in self._step.enforced if key.parent == table.name]
        indexes = tuple(index for index in _clashing_indexes(loads[0]) if set(index.columns) not in referenced)
        if not (self._step.whole and indexes and self._target.drop_indexes(table, indexes)):
            return False
        self._afterwards[table.name] = partial(self._restore, p.AddConstraints(self._step.phase, table, indexes))
        return True

    def _restore(self, step: p.AddConstraints) -> None:
        self._target.execute(step)
