"""Compares a table's masks and columns with those of an earlier run. Loads and CDC each store what it takes."""

from collections.abc import Collection, Iterable
from typing import Final

from .findings import Finding, error
from .masking import MaskRules, folded, key_fingerprint
from .schema import Column, Hash, TableName
from .table_job import TableJob

# A column's treatment is a text that says what the target holds of its values, and that is safe to store.
PLAIN: Final = ""
NO_VALUES: Final = "null"  # it is excluded, or masked with NULL
_HASHED: Final = "hash "  # and then the key's fingerprint


def treatment_of(column: Column) -> str:
    """For a column of a `ColumnMap` that comes from the source."""
    if isinstance(column.computed, Hash):
        return _HASHED + key_fingerprint(column.computed.key)
    return NO_VALUES if column.computed else PLAIN


def treatments(table: TableJob) -> dict[str, str]:
    """Of each covered column, by the source's name. Any other column is PLAIN."""
    mapped = table.columns.by_source
    covered = sorted(table.source.covered)
    return {name: treatment_of(mapped[name].source) if name in mapped else NO_VALUES for name in covered}


def treatment_change(column: str, before: str, now: str) -> str | None:
    """The sentence that says why the rows of earlier runs can't stay beside new ones. None if they can."""
    if before == now:
        return None
    if before.startswith(_HASHED) and now.startswith(_HASHED):
        return f"Column {column!r} holds hashes that were made with another mask_key."
    holds = {PLAIN: "may hold unmasked values", NO_VALUES: "was written without its values"}.get(before, "holds hashes")
    rule = {PLAIN: "no rule covers it", NO_VALUES: "it is excluded or masked with NULL"}.get(now, "it is hashed")
    return f"Column {column!r} {holds} from earlier runs, and now {rule}."


def check_renamed(
    target: TableName,
    rules: MaskRules,
    *,
    covered_before: Collection[str],
    all_before: Collection[str],
    all_now: Collection[str],
    copied_now: Iterable[str],
) -> Finding | None:
    """An error if a covered column has vanished, and a new one that no rule covers would be copied.

    The names are the source's. It takes no catalog's word that the two are different columns, since a migration may
    also add a column, fill it, and drop the old one.
    """
    known, present = set(map(folded, all_before)), set(map(folded, all_now))
    vanished = sorted(name for name in covered_before if folded(name) not in present)
    appeared = [name for name in copied_now if folded(name) not in known and not rules.settles(name)]
    if not (vanished and appeared):
        return None
    gone, new = (", ".join(map(repr, names)) for names in (vanished, appeared))
    return may_expose("masked_column_vanished", target, vanished_problem(gone, new))


def vanished_problem(gone: str, new: str) -> str:
    return f"The source no longer has {gone}, which was masked or excluded, and now has {new}, which is not."


def may_expose(code: str, target: TableName, problem: str) -> Finding:
    """The error for a column that may be a covered one under another name."""
    return error(
        code,
        target,
        problem,
        "if it has the same values, add the new name to mask or exclude_columns",
        "if it holds nothing secret, give it the mask 'plain' for one run, or exclude it for one run",
    )
