"""The errors and warnings of a plan."""

from dataclasses import dataclass
from enum import StrEnum, auto

from .remedies import Remedy, as_remedies, with_remedies
from .schema import TableName


class Severity(StrEnum):
    ERROR = auto()
    DRIFT = auto()  # a warning of validation, which `fail_on_warning` makes an error
    WARNING = auto()


@dataclass(frozen=True)
class Finding:
    severity: Severity
    table: TableName | None  # the target's
    problem: str  # whole sentences
    code: str  # the kind of problem, in snake_case, such as "column_missing"
    column: str | None = None  # the target's
    remedies: tuple[Remedy, ...] = ()

    @property
    def is_error(self) -> bool:
        return self.severity is Severity.ERROR

    @property
    def message(self) -> str:
        return with_remedies(self.problem, self.remedies)

    def __str__(self) -> str:
        return f"{self.table}: {self.message}" if self.table else self.message


def error(
    code: str, table: TableName | None, problem: str, *remedies: Remedy | str, column: str | None = None
) -> Finding:
    return Finding(Severity.ERROR, table, problem, code, column, as_remedies(remedies))


def drift(
    code: str, table: TableName | None, problem: str, *remedies: Remedy | str, column: str | None = None
) -> Finding:
    return Finding(Severity.DRIFT, table, problem, code, column, as_remedies(remedies))


def warning(
    code: str, table: TableName | None, problem: str, *remedies: Remedy | str, column: str | None = None
) -> Finding:
    return Finding(Severity.WARNING, table, problem, code, column, as_remedies(remedies))
