"""What a load leaves in the source although its values rest on it. Each load's plan says so."""

from collections.abc import Iterator

from ...dialect import Capabilities
from ...findings import Finding, warning
from ...plan import Load
from ...schema import Column


def check_left_behind(load: Load, can: Capabilities) -> Iterator[Finding]:
    pairs = list(zip(load.read.columns, load.columns, strict=True))
    for source, target in pairs:
        if source.left_behind and (load.inserts or load.updates):
            problem, remedy = source.left_behind
            yield warning("not_copied", load.name, f"Column {source.name!r} {problem}", remedy, column=target.name)
    for source, target in pairs:
        if load.inserts and target.uses_sequence and (risk := _sequence_risk(load, source, target, can)):
            problem = f"The sequence of column {target.name!r} {risk}"
            yield warning("sequence_not_advanced", load.name, problem, column=target.name)


def _sequence_risk(load: Load, source: Column, target: Column, can: Capabilities) -> str | None:
    if not can.advances_sequences:
        return "is not moved past the rows, so it may repeat their values. Restart it after the load."
    risk = "may repeat values that the source has used"
    if source.last_issued_unknown:
        return f"{risk}: {source.last_issued_unknown}"
    if source.last_issued is not None and source.last_issued > 0 and target.name not in load.last_issued:
        return f"{risk}: the source's stands at {source.last_issued:,}, which {target.type} can't hold."
    return None
