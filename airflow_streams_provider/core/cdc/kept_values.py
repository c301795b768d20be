"""Refuses a reshaping that would cost values which are not the stream's to discard: other shards', or old versions.

It is checked on the finished reshaping, and trusts nothing that decided it.
"""

from ..findings import Finding, error
from ..remedies import SET_TARGET_NAME, Remedy
from ..table_job import TableJob
from .reshape import Reshaping
from .tasks import target_key_of


def lost_values(reshaping: Reshaping, job: TableJob, *, has_rows: bool) -> Finding | None:
    """The error of a table that can't follow its source in this way."""
    if job.mode.keeps_history and has_rows:
        for name, column in reshaping.columns.items():
            if column.generated and name not in reshaping.found.by_name:
                return _new_formula_error(job, name)
    if job.shard:
        whose = "other shards share the table"
        lost = reshaping.discarded | reshaping.renamed.keys()
    elif job.mode.keeps_history and has_rows:
        whose = "the table has old versions"
        lost = reshaping.discarded
    else:
        return None
    if lost:
        return _column_error(reshaping, job, min(lost), whose)
    return _key_error(job, whose) if reshaping.empties else None


def _new_formula_error(job: TableJob, name: str) -> Finding:
    return error(
        "history_column_changed",
        job.target,
        f"The log leaves out the new generated column {name!r}, and the target would compute it for the old versions "
        "too, which never had it.",
        Remedy("leave it out with exclude_columns", uses="exclude_columns"),
        SET_TARGET_NAME,
        column=name,
    )


def _column_error(reshaping: Reshaping, job: TableJob, name: str, whose: str) -> Finding:
    old, new = reshaping.found.by_name[name], reshaping.columns.get(name)
    remedies: list[Remedy | str]
    if new is None or old.generated or new.generated:
        problem = f"Column {name!r} is no longer computed as the target has it, and {whose}."
        remedies = ["change or rename that column in the target yourself"]
        if job.mode.keeps_history and new and new.generated:  # after a rename, it would be refused as a new column
            remedies = ["add it to the target again with the source's formula, which the old versions then get too"]
    else:
        problem = f"Column {name!r} is {old.type} in the target, and the source now needs {new.type}, but {whose}."
        streams = "each shard's stream" if job.shard else "the stream"
        remedies = [Remedy(f"give it a type that holds all values, and name that in types for {streams}", uses="types")]
    code = "shared_column_changed" if job.shard else "history_column_changed"
    return error(code, job.target, problem, *remedies, SET_TARGET_NAME, column=name)


def _key_error(job: TableJob, whose: str) -> Finding:
    key = ", ".join(map(job.columns.target_name, target_key_of(job)))
    return error(
        "shared_key_changed" if job.shard else "history_key_changed",
        job.target,
        f"Its rows must now be matched by ({key}), which is no unique key of the target. That takes emptying it, "
        f"but {whose}.",
        Remedy("keep the old key with Table(..., primary_key=) if it is still unique", uses="primary_key"),
        "give the target that unique key yourself",
        SET_TARGET_NAME,
    )
