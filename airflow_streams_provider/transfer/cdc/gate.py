"""Lets a logged change or a DDL statement pass only if the target, and what the stream knows, are ready for it."""

from collections.abc import Collection, Sequence

from ...core.cdc.definition import UnloggedChange, unexplained_columns
from ...core.errors import CopyNeeded, PolicyError
from ...core.schema import Column, TableName
from ...engines.changes import TableEvent
from .applier import Applier
from .tracker import Tracker


class Unexpected(PolicyError):
    """The log shows columns that the last look at the source's catalog did not."""

    def __init__(self, label: str, names: Collection[str], homeless: Sequence[Column] = ()) -> None:
        """`homeless` are logged columns that the target lacks, and whose values no copy would bring."""
        self.label, self.homeless = label, homeless
        reason = f"the log has its column {min(names)!r} in a form that the catalog does not"
        self.change = UnloggedChange(reason, frozenset(names))
        super().__init__(f"{label}: {reason}. Name it in full_refresh.")


class Gate:
    """Tables go by their labels."""

    def __init__(
        self,
        tracker: Tracker,
        *,
        blocked: Collection[str] = (),
        deferred: Collection[str] = (),
        excused: Collection[str] = (),
    ) -> None:
        """The user has yet to alter the `blocked` tables, and the stream the `deferred` ones.

        The `excused` ones are known to have unexpected columns.
        """
        self._tracker, self._blocked, self._excused = tracker, blocked, excused
        self.unfit = {*blocked, *deferred}

    def admit_columns(self, applier: Applier, table: TableName, columns: Sequence[Column]) -> None:
        tracker, name = self._tracker, self._tracker.survey.label_of_source[table]
        if name in tracker.stale and tracker.linking_columns(name) - {column.name for column in columns}:
            raise CopyNeeded(f"{name}: a change lacks a column of its keys.", tracker.survey.targets([name]))
        definition = tracker.definitions[name]
        taken = [column for column in columns if self._is_selected(name, column.name)]
        homeless = [c for c in taken if c.name not in definition.dropped and not applier.has_column(table, c.name)]
        if homeless and tracker.keeps_history(name):
            raise Unexpected(name, [column.name for column in homeless], homeless)
        unexplained = unexplained_columns(definition, columns)
        untracked = {column.name for column in taken} - definition.columns.keys() - definition.just_dropped
        self._refuse(name, unexplained | untracked | {column.name for column in homeless})

    def admit_event(self, applier: Applier, event: TableEvent) -> None:
        name = self._tracker.survey.label_of_source[event.table]
        if event.change and name in self._blocked:
            raise PolicyError(f"{name}: {event.change.reason}.")
        if event.definition and not event.change:
            added = event.definition.columns.keys() - self._tracker.definitions[name].columns.keys()
            taken = (column for column in added if self._is_selected(name, column))
            self._refuse(name, {column for column in taken if not applier.has_column(event.table, column)})

    def _is_selected(self, name: str, column: str) -> bool:
        table = self._tracker.survey.tables[name]
        return not table.has_fixed_columns or column in table.columns.by_source

    def _refuse(self, name: str, columns: Collection[str]) -> None:
        awaits_a_copy = name in self._tracker.stale | self._tracker.refreshed
        if columns and (name in self._blocked or not (awaits_a_copy or name in self._excused)):
            raise Unexpected(name, columns)
