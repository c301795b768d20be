"""Finds the way on after a change could not be applied: another look at the source, a new copy, or a stop."""

from collections.abc import Collection

from ...core.errors import CopyNeeded, DataError, PolicyError, StreamError, TransientError
from ...engines.changes import LogError, Position
from .evolution import Evolution
from .gate import Unexpected
from .tracker import Tracker
from .transaction import CheckpointedTransaction


class Recovery:
    """Tables go by their labels."""

    def __init__(self, transaction: CheckpointedTransaction) -> None:
        self._transaction = transaction
        self._failed_at: Position | None = None
        self.excused: set[str] = set()  # tables whose unexpected columns have been dealt with
        self.ripe: set[str] = set()  # tables whose log has come to the DDL that sets a column aside

    def recover(self, error: StreamError, involved: Collection[str], tracker: Tracker, evolution: Evolution) -> None:
        """Returns if a new pass can get further. `involved` are the tables of the transaction that failed."""
        if isinstance(error, TransientError):
            raise error
        tracker.reset()
        try:
            self._find_a_way(error, set(involved), tracker, evolution)
        finally:
            tracker.commit()

    def _find_a_way(self, error: StreamError, involved: set[str], tracker: Tracker, evolution: Evolution) -> None:
        if isinstance(error, CopyNeeded):
            named = {tracker.survey.label_of_target.get(table) for table in error.tables}
            due = set(tracker.to_copy_again)
            if suspects := [n for n in tracker.live if n in named and (tracker.is_whole_copy(n) or n in due)]:
                tracker.suspend(suspects, "a change can't be replayed on it")
                return
        if tracker.lost:
            return  # the next pass says so
        if not isinstance(error, LogError):
            if self._is_first_failure_here():
                return  # the source may have been altered since the survey
            if isinstance(error, Unexpected) and error.homeless:
                tracker.note(error.label, error.change)
                evolution.add_columns(error.label, error.homeless)
                return
            if isinstance(error, Unexpected) and error.label not in self.excused:
                self.excused.add(error.label)
                tracker.note(error.label, error.change)
                return
            if ripe := involved & evolution.deferred:
                self.ripe |= ripe
                return
            if advice := evolution.advice_about(involved):
                raise PolicyError(f"{evolution.fitted(error)}\n{advice}") from error
        if not (suspects := self._suspects(involved, tracker, evolution)):
            if evolution.drop_refusing_key(error):
                return
            raise evolution.explained(error, involved) if isinstance(error, DataError) else error
        tracker.suspend(suspects, "the target refuses a change that was logged around DDL")

    def _is_first_failure_here(self) -> bool:
        before, self._failed_at = self._failed_at, self._transaction.checkpoint.position
        return before != self._failed_at

    def _suspects(self, involved: set[str], tracker: Tracker, evolution: Evolution) -> list[str]:
        """The tables whose changes are best given up for a copy. Without DDL to explain it, a refusal stands."""
        waiting = set(tracker.to_copy_again) & set(tracker.live)
        copyable = {name for name in involved.intersection(tracker.live) if tracker.is_whole_copy(name)}
        unsettled = tracker.altered | set(tracker.to_copy_again)
        choices = (
            # Only `soft_delete` gains by the changes of a table that is to be copied anyway.
            waiting & involved if tracker.survey.spec.soft_delete or not waiting & involved else waiting,
            copyable & tracker.altered,
            copyable & evolution.linked_to(unsettled),
            waiting,
        )
        return sorted(next(filter(None, choices), ()))
