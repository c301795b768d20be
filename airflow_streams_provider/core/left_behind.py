"""What a load leaves in the source although its values rest on it. Each load's plan says so."""

from collections.abc import Iterator

from .dialect import Capabilities
from .findings import Finding, Severity
from .plan import Load


def check_left_behind(load: Load, can: Capabilities) -> Iterator[Finding]:
    for message in (*_outside_the_rows(load), *_counters_not_carried(load, can)):
        yield Finding(Severity.WARNING, load.name, message)


def _outside_the_rows(load: Load) -> Iterator[str]:
    for column in load.read.columns:
        if column.left_behind and (load.inserts or load.updates):
            yield f"Column {column.name!r} {column.left_behind}"


def _counters_not_carried(load: Load, can: Capabilities) -> Iterator[str]:
    carried = load.last_issued
    for source, target in zip(load.read.columns, load.columns, strict=True):
        if not (load.inserts and target.uses_sequence):
            continue
        risk = f"The counter of column {target.name!r} may repeat values that the source has used"
        if not can.advances_sequences:
            yield (
                f"The counter of column {target.name!r} is not moved past the rows, so it may repeat their values. "
                "Restart it after the load."
            )
        elif source.last_issued_unknown:
            yield f"{risk}: {source.last_issued_unknown}"
        elif source.last_issued is not None and source.last_issued > 0 and target.name not in carried:
            yield f"{risk}: the source's stands at {source.last_issued:,}, which {target.type} can't hold."
