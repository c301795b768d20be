"""Which of the target's triggers a plan would fire."""

from collections.abc import Iterator, Sequence

from ...findings import Finding, drift, error, warning
from ...plan import Step
from ...remedies import Remedy
from ...schema import Right, TableName, Trigger
from ..work import Work
from .events import events_by_table


def check_triggers(work: Work, steps: Sequence[Step]) -> Iterator[Finding]:
    choice = work.task.triggers
    if choice == "fire":
        return
    events = events_by_table(steps)
    for name, load in work.loads.items():
        grant = work.state.grants.get((Right.SEE_TRIGGERS, name))
        if grant is not None and not work.tables[name].is_new:
            yield warning("triggers_unseen", name, f"The account can't see its triggers, if it has any: {grant}")
        for trigger in load.target.triggers:
            is_turned_off = choice == "disable" and trigger.switch
            if trigger.events & events[name] and not is_turned_off:
                yield _will_fire(name, trigger, choice)


def _will_fire(table: TableName, trigger: Trigger, choice: str | None) -> Finding:
    if choice == "disable":
        problem = f"This target can't disable the trigger {trigger.name}."
        return error("trigger_stays_on", table, problem, "drop it", Remedy("let it fire", {"triggers": "fire"}))
    if not trigger.rewrites:
        return drift("trigger_fires", table, f"The trigger {trigger.name} will fire.")
    remedies = [Remedy("set triggers='fire' to accept that", {"triggers": "fire"})]
    if trigger.switch:
        remedies.append(Remedy("set triggers='disable' to turn it off for the write", {"triggers": "disable"}))
    problem = f"The trigger {trigger.name} runs before each row and could rewrite it."
    return error("trigger_rewrites", table, problem, *remedies)
