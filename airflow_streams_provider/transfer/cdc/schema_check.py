"""Stops the log consumer at a change or a DDL statement that the target, or the stored definition, isn't ready for.

The catalog is read at the start of a pass, so it may be ahead of the log or behind it. `recovery` deals with a stop.
"""

from collections.abc import Collection, Sequence

from ...core.cdc.definition import Definition, UnloggedChange, are_in_order, unexplained_columns
from ...core.cdc.shaping import Shaping, aliases
from ...core.errors import CopyNeeded, PolicyError
from ...core.schema import Column, TableName
from ...engines.changes import TableEvent
from .applier import Applier
from .tracker import TableTracker


class UnexpectedColumns(PolicyError):
    """The log shows columns that the source's catalog did not have when it was last read."""

    def __init__(self, table_id: str, names: Collection[str], missing_in_target: Sequence[Column] = ()) -> None:
        """`missing_in_target` are logged columns that the target lacks, and whose values no copy would bring."""
        reason = f"the log has its column {min(names)!r} in a form that the catalog does not"
        super().__init__(f"{table_id}: {reason}.", remedies=["name it in full_refresh"])
        self.table_id = table_id
        self.missing_in_target = missing_in_target
        self.change = UnloggedChange(reason, frozenset(names))


class UnvettedColumns(PolicyError):
    """The log shows columns under whose names a masked or excluded one may have gone for a while."""

    def __init__(self, table_id: str) -> None:
        self.table_id = table_id
        self.reason = "the log has columns that no catalog has shown, and they may hold masked or excluded values"
        super().__init__(f"{table_id}: {self.reason}.", remedies=["name it in full_refresh"])


class SecretRenamed(PolicyError):
    """A statement in the log renames a masked or excluded column, and this pass's rules don't know of that."""

    def __init__(self, table_id: str, shaping: Shaping) -> None:
        super().__init__(f"{table_id}: a masked or excluded column was renamed.", remedies=["run the stream again"])
        self.table_id = table_id
        self.shaping = shaping  # the table's, with that rename


class SchemaCheck:
    def __init__(
        self,
        tracker: TableTracker,
        *,
        blocked: Collection[str] = (),
        deferred: Collection[str] = (),
        tolerated: Collection[str] = (),
    ) -> None:
        """The user has yet to alter the `blocked` tables, and the stream the `deferred` ones.

        The unexpected columns of the `tolerated` tables have been dealt with already.
        """
        self._tracker = tracker
        self._blocked = blocked
        self._tolerated = tolerated
        self.unaltered = {*blocked, *deferred}

    def check_columns(self, applier: Applier, table: TableName, columns: Sequence[Column]) -> None:
        """Raises if changes that were logged with these columns must not be applied to the source table's target."""
        tracker = self._tracker
        name = tracker.catalog.id_of_source[table]
        if name in tracker.stale and tracker.cascade_columns(name) - {column.name for column in columns}:
            raise CopyNeeded(f"{name}: a change lacks a column of its keys.", tracker.catalog.targets([name]))

        definition = tracker.definitions[name]
        selected = [column for column in columns if self._is_selected(name, column.name)]
        missing = [
            column
            for column in selected
            if column.name not in definition.dropped and not applier.target_has_column(table, column.name)
        ]
        missing_names = {column.name for column in missing}
        unknown = {column.name for column in selected} - definition.columns.keys() - definition.just_dropped
        if definition.shaping and definition.shaping.has_secrets:
            # A column that only the log has may be a copy of a covered one, so it is never written.
            unseen = {column.name for column in selected} - definition.shaping.columns.keys()
            missing = [column for column in missing if column.name not in unseen]
            self._refuse_unvetted(applier, table, definition, columns, unseen | unknown)
        if missing and tracker.needs_all_logged_values(name):
            raise UnexpectedColumns(name, missing_names, missing)
        left_out = {column.name for column in columns} - {column.name for column in selected}
        self._refuse_unexpected(name, unexplained_columns(definition, columns, left_out) | unknown | missing_names)

    def check_event(self, applier: Applier, event: TableEvent) -> None:
        """Raises if the stream must not move past this DDL yet."""
        name = self._tracker.catalog.id_of_source[event.table]
        if event.definition and (shaping := event.definition.shaping) and shaping.earlier_names:
            catalog = self._tracker.catalog
            table = catalog.tables[name]
            if aliases(shaping, table) - aliases(catalog.stored[name].shaping or Shaping(), table):
                raise SecretRenamed(name, shaping)
        if event.change and name in self._blocked:
            raise PolicyError(f"{name}: {event.change.reason}.")
        if event.definition and not event.change:
            added = event.definition.columns.keys() - self._tracker.definitions[name].columns.keys()
            selected = (column for column in added if self._is_selected(name, column))
            missing = {column for column in selected if not applier.target_has_column(event.table, column)}
            self._refuse_unexpected(name, missing)

    def _refuse_unvetted(
        self,
        applier: Applier,
        table: TableName,
        definition: Definition,
        logged: Sequence[Column],
        unknown: Collection[str],
    ) -> None:
        """Raises if the target would take a value from a column that may be a covered one under another name."""
        catalog = self._tracker.catalog
        name = catalog.id_of_source[table]
        source = catalog.tables[name].source
        names = {column.name for column in logged}
        # In a log without DDL, a covered column that is missing may be there under the name of a dropped one.
        may_have_alias = bool(definition.marks.columns and source.covered - names)
        suspects = names if may_have_alias else set(unknown)
        only_in_log = [column for column in suspects - source.by_name.keys() if self._is_selected(name, column)]
        are_swapped = not (are_in_order(logged, definition.marks) or are_in_order(logged, catalog.markers[table]))
        if are_swapped or any(applier.target_has_column(table, column) for column in only_in_log):
            raise UnvettedColumns(name)

    def _is_selected(self, name: str, column: str) -> bool:
        return self._tracker.catalog.tables[name].columns.find(column) is not None

    def _refuse_unexpected(self, name: str, columns: Collection[str]) -> None:
        if not columns:
            return
        awaits_copy = name in self._tracker.stale | self._tracker.refreshed
        is_dealt_with = awaits_copy or name in self._tolerated
        if name in self._blocked or not is_dealt_with:
            raise UnexpectedColumns(name, columns)
