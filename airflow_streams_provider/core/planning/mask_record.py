"""What the ledger remembers of a table's masks, and the loads that are refused for it. CDC has its own record."""

from dataclasses import asdict, dataclass, field, replace
from typing import Final

from ..column_map import Role
from ..dialect import Storage
from ..mask_changes import NO_VALUES, PLAIN, check_renamed, treatment_change, treatment_of
from ..masking import folded
from ..plan import Load, TablePlan
from ..remedies import Remedy
from ..schema import Hash
from ..state import TableHistory
from ..types import Kind, Trait
from .table_context import TableContext

OLD_VALUES_CODES: Final = ("mask_changed", "hashed_type_changed")
_WITHOUT_CATALOG: Final = ("duckdb", "records")  # the engines of files and frames, and of given changes
_MOST_STREAMS: Final = 16  # a stream with no name of its own gets a new one with each templated path


@dataclass
class _Record:
    """Of one shard of a table. It is stored in the ledger, so a change to its fields needs a migration."""

    # These two describe the rows, whichever stream wrote them, and go by the target's names.
    treatments: dict[str, str] = field(default_factory=dict)  # of the columns that are not PLAIN
    read_as: dict[str, str] = field(default_factory=dict)  # of hashed columns whose type was inferred from a file
    # For each stream, latest last: whether each column of its source was covered.
    sources: dict[str, dict[str, bool]] = field(default_factory=dict)


def with_mask_record(table: TableContext, plan: TablePlan) -> TablePlan:
    """Refuses a load that the record speaks against. The plan gets the record that will be true after its write."""
    # The record outlives the table, since a renamed column is no less secret in a new one.
    stored = table.state.records.get(table.name, TableHistory()).masks
    has_no_records = table.job.source.borrows_columns
    if table.task.follows_log or has_no_records or not (stored or table.job.source.covered):
        return replace(plan, masks=stored) if stored else plan
    record = _Record(**stored)
    record = replace(record, sources=_checked_sources(table, record))
    if plan.load and not table.task.write_sql:
        record = _checked_rows(table, plan, plan.load, record)
    return replace(plan, masks=asdict(record))


def remembered_columns(history: TableHistory) -> set[str]:
    """The source's columns in earlier runs that had masks."""
    return {name for columns in _Record(**history.masks).sources.values() for name in columns}


def _checked_sources(table: TableContext, record: _Record) -> dict[str, dict[str, bool]]:
    job, stream = table.job, table.task.stream
    now = {name: name in job.source.covered for name in job.source.by_name}
    # A stream that is new to the table may be the last one under another name.
    before = record.sources.get(stream) or next(reversed(record.sources.values()), {})
    renamed = check_renamed(
        table.name,
        job.mask_rules,
        covered_before=[name for name, is_covered in before.items() if is_covered],
        all_before=before,
        all_now=now,
        copied_now=[column.source.name for column in job.columns.with_role(Role.COPIED)],
    )
    if renamed:
        table.findings.append(renamed)
    # One delivery of files may lack columns that the next has again, so it makes the record forget none.
    if job.source.engine in _WITHOUT_CATALOG and set(map(folded, now)) <= set(map(folded, before)):
        now = before | now
    others = [(name, columns) for name, columns in record.sources.items() if name != stream]
    return dict([*others, (stream, now)][-_MOST_STREAMS:])


def _checked_rows(table: TableContext, plan: TablePlan, load: Load, record: _Record) -> _Record:
    written = _written_treatments(table, load)
    unwritten = {} if load.mode.only_deletes else _unwritten_treatments(table, plan, record)
    read_as = _inferred_forms(load)
    blank = {*plan.added_columns, *(name for of, name in table.state.blank_columns if of == table.name)}
    if load.starts_empty:
        record = replace(record, treatments={}, read_as={})
    else:
        rewrites_every_row = load.replaces_all_rows and not load.version
        for name, now in (unwritten if rewrites_every_row else written | unwritten).items():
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
    """42.50 has one hash as a number and another as text. An integer has the same as either."""
    forms = {}
    for source, target in zip(load.read.columns, load.columns, strict=True):
        of = source.computed.stored.type if isinstance(source.computed, Hash) else None
        if of and Trait.INFERRED in of.traits and of.kind is not Kind.INTEGER:
            forms[target.name] = "text" if of.kind is Kind.TEXT else "numbers, times or booleans"
    return forms


def _check_column(table: TableContext, load: Load, name: str, now: str, form: str | None, record: _Record) -> None:
    empty_it = "delete this shard's rows" if table.task.shard else "empty the table"
    remedies: list[Remedy | str] = ["restore the earlier rule and key", f"{empty_it} and load again"]
    is_key = name in (*load.key, *load.target.primary_key)
    if table.dialect.capabilities.storage is not Storage.FILES and not is_key:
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
