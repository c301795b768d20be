"""Which kinds of statement a plan runs on each table."""

from collections import defaultdict
from collections.abc import Sequence

from ... import plan as p
from ...schema import Event, TableName


def events_by_table(steps: Sequence[p.Step]) -> dict[TableName, Event]:
    events: dict[TableName, Event] = defaultdict(lambda: Event.NONE)
    for step in steps:
        match step:
            case p.Empty():
                for table in step.truncated:
                    events[table.name] |= Event.TRUNCATE
                for table in step.deleted:
                    events[table.name] |= Event.DELETE
            case p.Copy(temporary=False):
                events[step.load.name] |= Event.INSERT
            case p.Merge():
                for load in step.loads:
                    events[load.name] |= Event.INSERT if load.inserts else Event.NONE
                    events[load.name] |= Event.UPDATE if load.updates else Event.NONE
            case p.Remove():
                for load in step.loads:
                    events[load.name] |= Event.UPDATE if load.keeps_removed_rows else Event.DELETE
    return events
