"""What a table must be like for its changes to be applied, whichever engine logs them."""

from collections.abc import Iterator, Sequence
from typing import Final

from ..column_map import MappedColumn
from ..findings import Finding, error
from ..remedies import LEAVE_COLUMN_OUT, Remedy
from ..table_job import TableJob

_FOR_A_MISSING_KEY: Final = (
    Remedy("give it a primary key"),
    Remedy("set Table(..., primary_key=)", uses="primary_key"),
    Remedy("use write_mode='append' if it only grows", {"write_mode": "append"}),
)


def source_problems(tables: Sequence[TableJob], target_engine: str, *, logs_generated: bool) -> Iterator[Finding]:
    for table in tables:
        if not (table.mode.only_adds or table.key):
            problem = f"Its source {table.source.name} has no key."
            yield error("key_missing", table.target, problem, *filter(table.allows, _FOR_A_MISSING_KEY))
        if logs_generated:
            continue
        for column in table.columns.columns:
            target_may_compute_it = target_engine == table.source.engine and not column.native_type
            if column.source.generated and not target_may_compute_it:
                yield generated_column_not_logged(table, column)


def generated_column_not_logged(table: TableJob, column: MappedColumn) -> Finding:
    problem = (
        f"The log of {table.source.name} leaves out the generated column {column.source.name!r}, "
        "and the target can't compute it."
    )
    remedies = filter(table.allows, [LEAVE_COLUMN_OUT])
    return error("generated_column_not_logged", table.target, problem, *remedies, column=column.name)
