"""How a plan, a run or a verification ended."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from ..core.errors import PolicyError, StreamError
from ..core.findings import Finding
from ..core.plan import Phase, Plan, TablePlan
from ..core.review import Review
from ..core.spec import StreamSpec
from ..core.verification import MismatchError
from ..transfer.report import changes_of

Command = Literal["plan", "run", "verify"]


@dataclass
class Outcome:
    command: Command
    spec: StreamSpec
    phases: frozenset[Phase] = frozenset(Phase)
    about: Mapping[str, str] = field(default_factory=dict)  # the DAG, run, task and try
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    plans: Sequence[Plan] = ()
    result: Any = None
    error: BaseException | None = None

    @property
    def review(self) -> Review | None:
        return self.result if isinstance(self.result, Review) else None

    @property
    def report(self) -> Mapping[str, Any]:
        """Of what was committed, which an error may have followed."""
        found = self.result or getattr(self.error, "report", None)
        return found if isinstance(found, Mapping) and "tables" in found and "equal" not in found else {}

    @property
    def verification(self) -> Mapping[str, Any]:
        if isinstance(self.result, Mapping) and "equal" in self.result:
            return self.result
        return self.report.get("verification") or getattr(self.error, "verification", None) or {}

    @property
    def tables(self) -> dict[str, TablePlan]:
        """By target name. Of the plans for one table, the one that shaped it, else the last."""
        found: dict[str, TablePlan] = {}
        for table in (table for plan in self.plans for table in plan.tables):
            earlier = found.get(str(table.name))
            found[str(table.name)] = earlier if earlier and (earlier.is_new or earlier.changes) else table
        return found

    @property
    def moves_rows(self) -> bool:
        return Phase.WRITE in self.phases and not self.spec.structure_only

    def written(self) -> Iterator[tuple[TablePlan, Mapping[str, Any]]]:
        """Each table that was loaded, or that CDC changed, by this try or an earlier one; with its counts."""
        tables = self.tables
        if self.spec.write_sql or not self.moves_rows:  # the user's own statement may write anywhere
            return
        for counts in self.report.get("tables", ()):
            if self.spec.mode == "load" or counts.get("changed") or changes_of(counts):
                yield tables[counts["target"]], counts

    @property
    def findings(self) -> list[Finding]:
        return list(dict.fromkeys(finding for plan in self.plans for finding in plan.findings))

    @property
    def errors(self) -> list[str]:
        planned = self.review.errors if self.review else [error for plan in self.plans for error in plan.errors]
        if self.error is None:
            return planned if self.review else []
        if planned and isinstance(self.error, PolicyError):
            return planned
        if isinstance(self.error, MismatchError):
            return []  # the mismatches say it better
        if isinstance(self.error, KeyboardInterrupt):
            return ["It was stopped."]
        return [f"{type(self.error).__name__}: " * (not isinstance(self.error, StreamError)) + str(self.error)]

    @property
    def warnings(self) -> list[str]:
        said = [*self.report.get("warnings", ()), *self.verification.get("warnings", ())]
        planned = [] if self.report or self.verification else [w for plan in self.plans for w in plan.warnings]
        return list(dict.fromkeys(said + planned))

    @property
    def is_good(self) -> bool:
        return self.verdict not in ("Refused", "Failed", "Different")

    @property
    def verdict(self) -> str:
        if self.errors:
            return "Refused" if self.review or isinstance(self.error, PolicyError) else "Failed"
        if self.verification and not self.verification["equal"]:
            return "Different"
        return {"plan": "Ready", "run": "Done", "verify": "Equal"}[self.command]
