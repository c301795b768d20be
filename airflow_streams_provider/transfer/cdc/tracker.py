"""Keeps each table's definition, and decides which tables the log alone no longer keeps equal to their sources."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from ...core.cdc.definition import Definition, UnloggedChange, cascade_rules, cascading, unlogged_changes
from ...core.policies import SchemaPolicy
from ...core.schema import ForeignKey
from ...core.table_job import TableJob
from ...engines.changes import ChangeLog
from .survey import Survey
from .transaction import CheckpointedTransaction

log = logging.getLogger(__name__)


class Tracker:
    """Tables go by their labels. What it is told lasts once `commit` has run."""

    def __init__(
        self, transaction: CheckpointedTransaction, change_log: ChangeLog, survey: Survey, warnings: list[str]
    ) -> None:
        self._transaction, self._log, self.survey, self._warnings = transaction, change_log, survey, warnings
        self.reset()

    def reset(self) -> None:
        """Forget what is not committed."""
        saved = self._transaction.checkpoint
        self.definitions = dict(self._transaction.definitions)
        self.stale, self.copying, self.altered = set(saved.stale), set(saved.copying), set(saved.altered)

    def commit(self, **changes: Any) -> None:
        selected = self.survey.tables.keys()
        stale, copying, altered = (sorted(labels & selected) for labels in (self.stale, self.copying, self.altered))
        checkpoint = replace(self._transaction.checkpoint, stale=stale, copying=copying, altered=altered, **changes)
        is_saved = checkpoint == self._transaction.checkpoint and self.definitions == self._transaction.definitions
        if self._transaction.in_transaction or not is_saved:
            self._transaction.commit(checkpoint, self.definitions)

    # Where each table stands

    @property
    def followed(self) -> list[str]:
        return [name for name in self.survey.tables if name in self.definitions and not self.definitions[name].retired]

    @property
    def live(self) -> list[str]:
        """Those whose changes are applied."""
        return [name for name in self.followed if name not in self.copying]

    @property
    def refreshed(self) -> set[str]:
        return {name for name, table in self.survey.tables.items() if table.full_refresh}

    @property
    def lost(self) -> list[str]:
        """Those that need a copy which only the user may ask for, since it would replace the target's own rows."""
        evolves = self.survey.spec.schema_policy is SchemaPolicy.EVOLVE
        stale = [name for name in self.followed if name in self.stale and name not in self.refreshed]
        return [name for name in stale if self.appends(name) or not (evolves or self.is_whole_copy(name))]

    @property
    def to_copy_again(self) -> list[str]:
        due = (self.stale | self.copying | self.refreshed) - set(self.lost)
        return [name for name in self.survey.tables if name in due]

    @property
    def to_copy_first(self) -> list[str]:
        known = {*self.followed, *self.to_copy_again}
        return [name for name in self.survey.tables if name not in known]

    def appends(self, name: str) -> bool:
        return self.survey.tables[name].mode.only_adds

    def is_whole_copy(self, name: str) -> bool:
        """Whether the target is meant to hold the source's rows and no others, so that a new copy loses nothing."""
        was_copied = name in self.definitions and self.definitions[name].is_copied
        return not self.appends(name) and (self.survey.spec.initial_load or was_copied)

    def keeps_history(self, name: str) -> bool:
        """Whether the target holds values that only the log can bring."""
        if name in self.refreshed:
            return False
        stamps = self.survey.spec.soft_delete and self.survey.spec.schema_policy is SchemaPolicy.EVOLVE
        return bool(stamps) or not self.is_whole_copy(name)

    # What happened to them

    def note(self, name: str, change: UnloggedChange) -> None:
        item = self.survey.tables[name]
        table = item.source
        if change.columns is not None and not self._is_copied(name, change.columns):
            return
        if change.columns is not None and not self.is_whole_copy(name):
            self._warnings.append(
                f"{item.target}: its earlier rows don't follow an ALTER, since {change.reason}. "
                "To copy them, use full_refresh."
            )
            return
        if name not in self.stale and not item.full_refresh:
            self._warnings.append(f"{item.target} needs a new copy: {change.reason}.")
            log.info("%s", self._warnings[-1])
        self.stale.add(name)
        if change.invalidates_log:
            self.copying.add(name)
        if not self._log.logs_cascades and (change.columns is None or change.columns & self.linking_columns(name)):
            for child in self.followed:
                if child not in self.stale and table.name in (key.parent for key in cascading(self._keys(child))):
                    self.note(child, UnloggedChange(f"cascades from {table.name} can't be replayed"))

    def suspend(self, names: Iterable[str], reason: str) -> None:
        """Pass over their changes, and copy them again."""
        for name in names:
            self.note(name, UnloggedChange(reason, invalidates_log=True))

    def _is_copied(self, name: str, columns: Collection[str]) -> bool:
        """Whether the stream takes one of these columns, or one that may be computed from them."""
        table = self.survey.tables[name]
        taken = table.columns.sources
        if not table.has_fixed_columns or any(column.generated for column in taken):
            return True
        return bool({column.name.casefold() for column in taken} & {name.casefold() for name in columns})

    def linking_columns(self, name: str) -> set[str]:
        """Those that replaying cascades rests on."""
        if self._log.logs_cascades:
            return set()
        table = self.survey.tables[name].source
        keys = [key for other in self.followed for key in cascading(self._keys(other))]
        own = {column for key in keys if key.table == table.name for column in key.columns}
        referred = {column for key in keys if key.parent == table.name for column in key.parent_columns}
        return {*own, *referred, *(self.definitions[name].key or ())}

    # Comparing with the catalog

    def take_stock(self) -> None:
        """Tables come and go, and a log without DDL leaves it to the catalog to show what happened to the others."""
        self._follow_selection()
        for name in self.followed:
            then, now = self.definitions[name], self.survey.definition(name)
            if not self._log.logs_ddl:
                self._note_differences(name, then, now)
            elif then.key is None:
                self.definitions[name] = replace(
                    then, key=now.key, key_index=now.key_index, charset=now.charset, stamp=now.stamp
                )
            elif set(then.key) != set(now.key or ()):  # the catalog may be ahead, but changes are applied by its key
                self.suspend([name], "its key has changed")
            if then.marks.version != now.marks.version or then.columns != now.columns:
                self.altered.add(name)

    def _follow_selection(self) -> None:
        present = {str(relation.name) for relation in self.survey.listing.relations if relation.kind == "table"}
        taken = {str(item.target) for item in self.survey.selected}
        returned = []
        for name, definition in list(self.definitions.items()):
            if name in self.survey.tables:
                returned += [name] if definition.retired else []
                self.definitions[name] = replace(definition, retired=False)
                continue
            if not definition.retired:
                self._warnings.append(f"{name} is no longer selected, and so no longer followed.")
            if definition.source in present or definition.target in taken:
                del self.definitions[name]
            else:  # its target is still ours, should a table of that name come back
                self.definitions[name] = replace(definition, retired=True)
        self.suspend(returned, "the source has a table of that name again")

    def _note_differences(self, name: str, then: Definition, now: Definition) -> None:
        for change in unlogged_changes(then, now):
            self.note(name, change)

    def pass_all_ddl(self) -> None:
        """The position is past all DDL that the survey has seen, so no change is left that DDL could explain."""
        self.altered.clear()
        self.definitions = {
            name: replace(known, just_dropped=frozenset(), just_made=frozenset())
            for name, known in self.definitions.items()
        }

    def adopt_catalog(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.stale:
                self.definitions[name] = self.definitions[name].updated_to(self.survey.definition(name))

    def check_against_catalog(self, names: Collection[str]) -> None:
        """Once a log with DDL is read past the survey, both must tell the same. DDL can be kept out of a log."""
        for name in names:
            then, now = self.definitions[name], self.survey.definition(name)
            self._note_differences(name, then, now)
            if then.foreign_keys is not None and cascade_rules(then.foreign_keys) != cascade_rules(now.foreign_keys):
                self.note(name, UnloggedChange("its foreign keys are not those that the log has shown"))
        self.adopt_catalog(names)

    # The foreign keys in force

    def _keys(self, name: str) -> tuple[ForeignKey, ...]:
        """At the stream's position, as far as the log tells."""
        known = self.definitions[name].foreign_keys
        return known if self._log.logs_ddl and known is not None else self.survey.tables[name].source.foreign_keys

    def _can_replay(self, key: ForeignKey) -> bool:
        child, parent = (self.survey.label_of_source.get(table) for table in (key.table, key.parent))
        if child is None or parent is None or parent in self.copying or parent not in self.definitions:
            return False
        sides = ((child, key.columns), (parent, key.parent_columns))
        return all(self._has_then_and_now(name, column) for name, columns in sides for column in columns)

    def _has_then_and_now(self, name: str, column: str) -> bool:
        return column in self.survey.tables[name].source.by_name and column not in self.definitions[name].dropped

    def check_cascades(self) -> None:
        for name in () if self._log.logs_cascades else self.live:
            for key in cascading(self._keys(name)):
                if not self._can_replay(key):
                    self.note(name, UnloggedChange(f"cascades from {key.parent} can't be replayed"))

    def cascades_in_force(self) -> object:
        return cascade_rules(
            [key for name in self.live for key in cascading(self._keys(name)) if self._can_replay(key)]
        )

    def captured(self) -> list[TableJob]:
        """The live tables, each with the foreign keys that were in force at the stream's position."""
        tables = []
        for name in self.live:
            table, keys = self.survey.tables[name], tuple(filter(self._can_replay, self._keys(name)))
            tables.append(replace(table, source=replace(table.source, foreign_keys=keys)))
        return tables
