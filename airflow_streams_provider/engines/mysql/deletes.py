"""Deletes for an account that can't see every foreign key, since the catalog hides other databases from it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...core import plan as p
from ...core.errors import DataError
from ...core.remedies import SET_CASCADE
from ...core.schema import ForeignKey
from ..base import Counts
from ..sql.target import SqlTarget


@dataclass(frozen=True)
class NonCascadingDeletes:
    target: SqlTarget
    visible_keys: Sequence[ForeignKey]

    def run(self, step: p.Remove) -> Counts:
        """Delete twice. The first time is rolled back, and only lets a hidden foreign key forbid the delete.

        The second time has the foreign key checks off, so that no hidden key cascades.
        """
        session = self.target.session
        tables = {load.name for load in step.loads}
        cascading = [key for key in self.visible_keys if key.cascades and key.parent in tables]
        orphans_before = {key: self._count_orphans(key) for key in cascading}
        session.run("SAVEPOINT trial_delete")
        SqlTarget.execute(self.target, step)
        session.run("ROLLBACK TO SAVEPOINT trial_delete")
        with self.target.without_foreign_key_checks():
            counts = SqlTarget.execute(self.target, step)
        for key, before in orphans_before.items():
            if self._count_orphans(key) > before:
                raise DataError(
                    f"{key.table}: some of its rows refer to rows of {key.parent} that this run deletes.",
                    remedies=["delete them too", SET_CASCADE],
                )
        return counts

    def _count_orphans(self, key: ForeignKey) -> int:
        return int(self.target.session.value(self.target.dialect.orphans_query(key, {}, "count(*)")))
