"""What the ledger remembers of a table's masks, and the loads that are refused for it.

CDC keeps the same record, and checks it in `cdc/changed_options.py`.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Final

from ..column_map import Role
from ..mask_changes import NO_VALUES, PLAIN, treatment_change, treatment_of
from ..plan import Load, Removal, TablePlan
from ..remedies import Remedy
from ..schema import Folding, Hash
from ..state import TableHistory
from ..task import Purpose
from ..types import Kind, Trait
from .table_context import TableContext

OLD_VALUES_CODES: Final = ("mask_changed", "hashed_type_changed")


@dataclass
class _Record:
    """Of one shard of a table. It is stored in the ledger, so a change to its fields needs a migration."""

    # They describe the rows, whichever stream wrote them, and go by the target's names.
    treatments: dict[str, str] = field(default_factory=dict)  # of the columns that are not PLAIN
    read_as: dict[str, str] = field(default_factory=dict)  # of hashed columns whose type was inferred from a file


def recorded_treatments(history: TableHistory) -> dict[str, str]:
    return _Record(**history.masks).treatments


def with_treatments(masks: Mapping[str, Any], treatments: Mapping[str, str]) -> dict[str, Any]:
    """A stored record, with these treatments in place of its own."""
    covered = {name: now for name, now in treatments.items() if now != PLAIN}
    return asdict(replace(_Record(**masks), treatments=covered))


def with_mask_record(table: TableContext, plan: TablePlan) -> TablePlan:
    """Refuses a load that the record speaks against. The plan gets the record that will be true after its write."""
    stored = table.state.records.get(table.name, TableHistory()).masks
    has_no_records = table.job.source.borrows_columns
    if table.task.purpose is Purpose.CDC_CHANGES or has_no_records or not (stored or table.job.source.covered):
        return replace(plan, masks=stored) if stored else plan
    record = _Record(**stored)
    if plan.load and table.task.follows_log:
        kept = {} if plan.load.starts_empty else record.treatments
        return replace(plan, masks=with_treatments(stored, kept | _written_treatments(table, plan.load)))
    if plan.load and not table.task.write_sql:
        _check_key_spelling(table, plan.load)
        record = _checked_rows(table, plan, plan.load, record)
    return replace(plan, masks=asdict(record))


def _check_key_spelling(table: TableContext, load: Load) -> None:
    """To a source that ignores case, 'a' and 'A' are one key. Their hashes are two, so the old row must be removed."""
    removes_old_rows = load.removal in (Removal.MISSING, Removal.SCOPE) or load.empties or table.task.drops_tables
    if removes_old_rows or not (table.mode.upserts or load.keeps_history) or table.job.query:
        return
    for source, target in zip(load.read.columns, load.columns, strict=True):
        is_key = source.name in table.source_key or target.name in load.key
        if is_key and isinstance(source.computed, Hash) and Folding.LETTERS in source.folding:
            table.refuse(
                "hashed_key_ignores_case",
                f"Rows are matched by the hash of {source.name!r}, whose case the source ignores. "
                "A change of case there would leave the row twice in the target.",
                Remedy("set delete_missing=True", {"delete_missing": True}),
                "match rows by another key",
                "read the column in lower case, with Table(..., query=, primary_key=)",
                column=target.name,
            )


def _checked_rows(table: TableContext, plan: TablePlan, load: Load, record: _Record) -> _Record:
    written = _written_treatments(table, load)
    unwritten = {} if load.mode.only_deletes else _unwritten_treatments(table, plan, record)
    read_as = _inferred_forms(load)
    blank = {*plan.added_columns, *(name for of, name in table.state.blank_columns if of == table.name)}
    if load.starts_empty:
        record = replace(record, treatments={}, read_as={})
    else:
        for name, now in (unwritten if load.rewrites_own_rows else written | unwritten).items():
            if name not in blank:
                _check_column(table, load, name, now, read_as.get(name), record)
            elif record.treatments.get(name) == NO_VALUES and now != NO_VALUES:
                problem = f"Column {name!r} stays NULL in the rows that this run does not write."
                table.warn("older_rows_unfilled", problem, column=name)
    if load.mode.only_deletes:
        return record
    treatments = {name: now for name, now in (record.treatments | written | unwritten).items() if now != PLAIN}
    earlier = {name: form for name, form in record.read_as.items() if name not in blank}
    return replace(record, treatments=treatments, read_as=earlier | read_as)


def _written_treatments(table: TableContext, load: Load) -> dict[str, str]:
    copied = {column.source.name for column in table.job.columns.with_role(Role.COPIED)}
    pairs = zip(load.read.columns, load.columns, strict=True)
    return {target.name: treatment_of(source) for source, target in pairs if source.name in copied}


def _unwritten_treatments(table: TableContext, plan: TablePlan, record: _Record) -> dict[str, str]:
    """Of the target's columns that an earlier run may have filled from a column that is covered now.

    Such a column has the source's name for it, or its name by today's options, or one that a rule matches.
    """
    job = table.job
    bound = {column.found.name for column in plan.columns if column.found}
    names = (name for covered in job.source.covered for name in (covered, job.columns.target_name(covered)))
    of_covered = {column.name for column in map(plan.target.column, names) if column}
    found = {}
    for name in plan.target.by_name:
        if name in bound:
            continue
        if name in of_covered:
            found[name] = NO_VALUES
        elif job.mask_rules.kind_of(name) and name != job.soft_delete:  # the source has dropped it
            found[name] = record.treatments.get(name, NO_VALUES)
    return found


def _inferred_forms(load: Load) -> dict[str, str]:
    """42.50 has one hash as a number and another as text. Plain digits have the same as either."""
    forms = {}
    for source, target in zip(load.read.columns, load.columns, strict=True):
        of = source.computed.stored.type if isinstance(source.computed, Hash) else None
        if of and Trait.INFERRED in of.traits:
            forms[target.name] = "text" if of.kind is Kind.TEXT else "numbers, times or booleans"
    return forms


def _check_column(table: TableContext, load: Load, name: str, now: str, form: str | None, record: _Record) -> None:
    empty_it = "delete this shard's rows" if table.task.shard else "empty the table"
    remedies: list[Remedy | str] = ["restore the earlier rule and key", f"{empty_it} and load again"]
    is_key = name in (*load.key, *load.target.primary_key)
    if not (table.dialect.capabilities.commits_files or is_key):
        if table.task.shard:
            remedies.append("set the column to NULL in this shard's rows")
        else:
            again = " and have evolve add it again" if name in load.source_names else ""
            remedies += ["set the column to NULL in the target", f"drop the column{again}"]

    form_before = record.read_as.get(name, form)
    if problem := treatment_change(name, record.treatments.get(name, PLAIN), now):
        table.refuse("mask_changed", f"{problem} This load would leave those rows.", *remedies, column=name)
    elif form and form != form_before:
        keep_form = "name it in text_columns" if form_before == "text" else "correct the values or set null_values"
        table.refuse(
            "hashed_type_changed",
            f"Column {name!r} holds the hashes of {form_before}, and this file's values are read as {form}, "
            "so equal values could get other hashes.",
            keep_form,
            *remedies[1:],
            column=name,
        )
