"""Ways to break the product in a worker, each with the trials in which it can show and what the soak then says."""

from airflow_streams_provider.engines.mysql import MySqlTarget
from airflow_streams_provider.engines.sql.target import SqlTarget
from airflow_streams_provider.engines.storage.lease import WriteLease
from airflow_streams_provider.transfer.ledger import Ledger


def commit_each_step():
    execute = SqlTarget.execute
    SqlTarget.execute = lambda self, step: (execute(self, step), self.commit(), self.session.run("BEGIN"))[0]


def forget_receipts():
    history = Ledger.with_history
    Ledger.with_history = lambda self: (state := history(self), state.receipts.clear())[0]


def keep_staging_tables():
    MySqlTarget.discard = lambda self, tables: None


def keep_dead_writers_files():
    WriteLease._end_lease_of = lambda self, writer: self._store.remove(f"_streams_ledger/work/{writer}.claim")
    WriteLease._remove_orphaned_files = lambda self, other: None


def _loads(trial, target, mode):
    scenario = trial.scenario
    return not scenario.is_cdc and (scenario.target, scenario.options["write_mode"]) == (target, mode)


PLANTS = {
    commit_each_step: (
        lambda trial: (
            _loads(trial, "sqlite", "truncate_and_load") and not trial.scenario.may_be_empty and trial.fault == "kill"
        ),
        "half-written|differs from a clean run",
    ),
    forget_receipts: (lambda trial: _loads(trial, "files", "append"), "differs from a clean run|was refused"),
    keep_staging_tables: (lambda trial: _loads(trial, "mariadb", "truncate_and_load"), "differs .* _streams_"),
    keep_dead_writers_files: (lambda trial: trial.scenario.target == "files", "is left in the target"),
}
